"""Validation metrics match other libraries, and their intervals cover the truth."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy.special import expit

from umax_fic.model_selection.targets import BINARY, CONTINUOUS
from umax_fic.validation.audit import audit_variables
from umax_fic.validation.clinical import compute_prediction_metrics
from umax_fic.validation.cohort_arrays import CohortArrays
from umax_fic.validation.fingerprints import Fingerprints
from umax_fic.validation.metrics import compute_performance


def simulate_scores(target, rng, count):
    """A score table whose predictions are too extreme and too high."""
    linear = rng.normal(size=count)
    if target is BINARY:
        y = 1.0 * (rng.random(count) < expit(linear - 0.3))
    else:
        y = linear - 0.3 + rng.normal(size=count)
    predictions = 1.3 * linear[None]
    columns = target.build_score_columns(predictions, predictions, np.zeros(1))
    return y, pd.DataFrame(columns | target.decode_columns(y))


def compute_true_values(target):
    y, scores = simulate_scores(target, np.random.default_rng(1), 400_000)
    if target is CONTINUOUS:
        return {
            "r": 0.5**0.5,
            "r2": 1 - 1.18 / 2,
            "mae": np.abs(y - scores["predicted"]).mean(),
            "calibration_slope": 1 / 1.3,
            "calibration_offset": -0.3,
        }
    ranks = scores["score"].rank(pct=True)
    return {
        "auc": 0.5 + ranks[y == 1].mean() - ranks[y == 0].mean(),
        "sensitivity": (scores["score"][y == 1] > 0).mean(),
        "specificity": (scores["score"][y == 0] <= 0).mean(),
        "brier": np.mean((scores["probability"] - y) ** 2),
        "calibration_slope": 1 / 1.3,
        "calibration_offset": np.mean(y - scores["probability"]),
    }


@pytest.mark.parametrize("target", [CONTINUOUS, BINARY], ids=["number", "classes"])
def test_intervals_cover_92_to_98_percent_of_500_validations(target):
    expected, rng, hits = compute_true_values(target), np.random.default_rng(0), []
    for _ in range(500):
        y, scores = simulate_scores(target, rng, 100)
        row = compute_prediction_metrics(scores, target.classes, cross_validated=False).iloc[0]
        columns = {"": scores["score"].to_numpy()}
        first = compute_performance(y, columns, target, cross_validated=False).iloc[0]
        bounds = row.to_dict() | {f"{first['metric']}_{end}": first[end] for end in ("low", "high")}
        hits.append(
            {k: bounds[f"{k}_low"] <= v <= bounds[f"{k}_high"] for k, v in expected.items()}
        )
    coverages = pd.DataFrame(hits).mean()
    print(coverages.to_dict())
    assert coverages.between(0.92, 0.98).all(), coverages


def test_cox_slope_matches_statsmodels():
    rng = np.random.default_rng(0)
    predicted, sites = rng.normal(size=120), np.arange(120) % 2
    times = np.ceil(5 * rng.exponential(np.exp(-0.7 * predicted - sites)))
    events = 1.0 * (rng.random(120) < 0.7)
    scores = pd.DataFrame({"observed": times, "event": events, "predicted": predicted})
    row = compute_prediction_metrics(scores.assign(site=sites), (), cross_validated=False).iloc[0]
    fit = sm.PHReg(times, predicted[:, None], events, strata=sites).fit()
    assert row["calibration_slope"] == pytest.approx(fit.params[0], abs=1e-6)
    bounds = row[["calibration_slope_low", "calibration_slope_high"]].to_list()
    assert bounds == pytest.approx(fit.conf_int()[0], abs=0.06)


def test_separated_classes_have_no_calibration_slope():
    log_odds = np.linspace(-3, 3, 20)[None]
    columns = BINARY.build_score_columns(log_odds, log_odds, np.zeros(1))
    scores = pd.DataFrame(columns | BINARY.decode_columns(1.0 * (log_odds[0] > 0)))
    row = compute_prediction_metrics(scores, BINARY.classes).iloc[0]
    assert np.isnan(row["calibration_slope"])
    assert row["sensitivity"] == 1 and 0.6 < row["sensitivity_low"] < 0.8


def test_cox_interval_equals_refits_without_each_subject():
    rng = np.random.default_rng(0)
    predicted = rng.normal(size=(25, 1))
    times, events = rng.exponential(np.exp(-predicted[:, 0])), 1.0 * (rng.random(25) < 0.7)
    slopes = [
        sm.PHReg(times[rows], predicted[rows], events[rows]).fit().params[0]
        for rows in ~np.eye(25, dtype=bool)
    ]
    scores = pd.DataFrame({"observed": times, "event": events, "predicted": predicted[:, 0]})
    row = compute_prediction_metrics(scores, (), cross_validated=False).iloc[0]
    expected = 2.0639 * np.sqrt(24 * np.var(slopes))  # Student's quantile on 24 degrees of freedom
    assert row["calibration_slope_high"] - row["calibration_slope"] == pytest.approx(expected, 1e-4)


def test_metrics_of_50000_subjects_need_little_memory():
    y, scores = simulate_scores(BINARY, np.random.default_rng(0), 50_000)
    tracemalloc.start()
    auc = compute_performance(y, {"": scores["score"].to_numpy()}, BINARY, cross_validated=False)
    metrics = compute_prediction_metrics(scores, BINARY.classes)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 1000 * len(y)
    assert metrics["calibration_slope"][0] == pytest.approx(1 / 1.3, abs=0.03)
    # Hanley and McNeil's standard error is 0.0022 for an AUC of 0.74 at this size.
    assert auc["high"][0] - auc["low"][0] == pytest.approx(2 * 1.96 * 0.0022, rel=0.1)


def test_partial_r_interval_matches_its_definition_with_many_covariates():
    """With 20 covariates and 60 subjects, the variance of r at chance is 1 / 39, not 1 / 59."""
    rng, half_widths = np.random.default_rng(0), []
    for _ in range(100):
        (y, scores), covariates = rng.normal(size=(2, 60)), rng.normal(size=(60, 20))
        options = {"covariates": covariates, "cross_validated": False}
        row = compute_performance(y, {"": scores}, CONTINUOUS, **options).iloc[-1]
        half_widths.append((row["high"] - row["low"]) / 2)
    assert np.mean(half_widths) == pytest.approx(1.96 / np.sqrt(39), rel=0.07)


def test_audit_p_values_match_their_definitions_in_statsmodels():
    rng = np.random.default_rng(0)
    age, y, motion = rng.normal(size=(3, 30))
    scores = y + motion + rng.normal(size=30)
    arrays = CohortArrays(rng.normal(size=(30, 2)), y, CONTINUOUS, pd.DataFrame({"age": age > 0}))
    unused = pd.DataFrame({"motion": motion})
    row = audit_variables(arrays, scores, pd.DataFrame(), unused).iloc[0]
    for name, given in {"score_p": [age > 0], "direct_p": [age > 0, y]}.items():
        design = np.column_stack([np.ones(30), *given])
        full = sm.OLS(scores, np.c_[design, motion, unused.rank()]).fit()
        assert row[name] == pytest.approx(full.compare_f_test(sm.OLS(scores, design).fit())[1])


def test_equal_rows_of_a_discrete_table_are_not_copies_by_definition():
    training, new = np.random.default_rng(0).integers(3, size=(2, 100, 3)).astype(float)
    ids, new_ids = ([f"{prefix}-{index}" for index in range(100)] for prefix in ("sub", "new"))
    assert not Fingerprints.from_features(training).find_seen_scans(new, new_ids, ids).any()
