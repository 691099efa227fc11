"""A time to an event as the target of a study."""

import numpy as np
import pandas as pd
import pytest
from statsmodels.duration.hazard_regression import PHReg

import umax_fic as uf
from umax_fic.model_selection.targets import SURVIVAL
from umax_fic.validation.baselines import build_baseline_methods
from umax_fic.validation.cohort_arrays import CohortArrays
from umax_fic.validation.sequential_test import run_sequential_test

QUICK = dict(folds=3, inner_folds=2, repeats=1, resamples=1, baselines=False, progress=False)


def simulate_cohort(seed, count=200):
    """The first feature and age each raise the log hazard by one for each standard deviation."""
    rng = np.random.default_rng(seed)
    ids = pd.Index([f"sub-{seed}{index:03}" for index in range(count)], name="participant_id")
    features = pd.DataFrame(rng.normal(size=(count, 12)), ids).add_prefix("roi")
    age = rng.normal(60, 10, count)
    log_hazards = features["roi0"].to_numpy() + (age - 60) / 10
    times, limits = rng.exponential(24 * np.exp(-log_hazards)), rng.uniform(0, 60, count)
    columns = {"months": np.minimum(times, limits).round(1), "relapsed": 1 * (times < limits)}
    return pd.DataFrame(columns | {"age": age}, ids), features, log_hazards


def count_concordance(times, events, scores):
    times, events, scores = map(np.asarray, (times, events, scores))
    is_later = (times > times[:, None]) | ((times == times[:, None]) & (events == 0))
    return (scores[:, None] > scores)[is_later & (events[:, None] == 1)].mean()


@pytest.fixture(scope="module")
def study():
    table, features, _ = simulate_cohort(0)
    return uf.biomarker_study(
        table, features=features, target="months", event="relapsed", confounds=["age"], **QUICK
    )


def test_c_index_is_that_of_the_out_of_fold_scores(study):
    scores, table = study.scores, simulate_cohort(0)[0]
    assert np.allclose(scores[["observed", "event"]], table[["months", "relapsed"]])
    expected = count_concordance(scores["observed"], scores["event"], scores["score"])
    assert study.summary["c_index"] == pytest.approx(expected) and expected > 0.63
    assert study.summary["sequential_p_value"] < 0.001
    assert study.weights["months"].idxmax() == "roi0" and "earlier event" in study.headline
    assert list(study.certificates.query("certified")["regions"]) == ["roi0"]


def test_saved_model_predicts_calibrated_log_hazards(study, tmp_path):
    table, features, log_hazards = simulate_cohort(1, 600)
    loaded = uf.load(study.save(tmp_path / "result"))
    predicted = loaded.predict(features=features, participants=table)["predicted"]
    assert np.corrcoef(predicted, log_hazards)[0, 1] > 0.93
    slope = PHReg(table["months"], predicted.to_numpy(), table["relapsed"]).fit().params[0]
    assert 0.75 < slope < 1.35
    assert "Kaplan-Meier" in loaded.report and "C-index" in loaded.report


def test_censoring_alone_gives_no_finding():
    rng, ridge = np.random.default_rng(0), build_baseline_methods(SURVIVAL)["ridge"]
    p_values = []
    for _ in range(60):
        X = rng.normal(size=(100, 5))
        times, limits = rng.exponential([np.ones(100), np.exp(-1.5 * X[:, 0])])
        y = SURVIVAL.encode_times(np.minimum(times, limits), times < limits)
        p_values += run_sequential_test(CohortArrays(X, y, SURVIVAL), ridge).values()
    assert np.mean(np.array(p_values) <= 0.05) <= 0.1 and 0.4 < np.mean(p_values) < 0.6
