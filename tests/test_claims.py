"""A study reports no finding that the sites, the seed or a technical variable made."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm
from sklearn.metrics import roc_auc_score

import umax_fic as uf
from umax_fic.model_selection.targets import BINARY
from umax_fic.studies.biomarker.config import BiomarkerConfig
from umax_fic.studies.biomarker.duration import MAX_TRIAL_SUBJECTS, estimate_map_seconds
from umax_fic.studies.biomarker.plan import plan_biomarker_study
from umax_fic.validation import sequential_test
from umax_fic.validation.audit import audit_variables
from umax_fic.validation.baselines import build_baseline_methods
from umax_fic.validation.cohort_arrays import CohortArrays
from umax_fic.validation.metrics import ACCOUNTS, INSEPARABLE, REMOVED
from umax_fic.validation.nested_cv import run_nested_cv

QUICK = dict(folds=3, inner_folds=2, repeats=1, resamples=0, baselines=False, progress=False)
RIDGE = {"ridge": build_baseline_methods(BINARY)["ridge"]}


def run_study(values, columns, **options):
    ids = pd.Index([f"sub-{index:03}" for index in range(len(values))], name="participant_id")
    features = pd.DataFrame(values, ids).add_prefix("roi")
    return uf.biomarker_study(pd.DataFrame(columns, ids), features=features, **QUICK | options)


@pytest.fixture(scope="module", params=[False, True], ids=["mixed folds", "leave site out"])
def site_studies(request):
    """Two studies whose targets differ only by a constant at each site."""
    rng, sites = np.random.default_rng(0), np.repeat(list("ABCD"), 40)
    latent = rng.normal(size=160)
    values = rng.normal(size=(160, 20)) + 0.6 * np.outer(latent, np.arange(20) < 4)
    options = {"target": "age", "sites": "site", "leave_site_out": request.param}
    return [
        run_study(values, {"age": 40 + 5 * latent + offsets, "site": sites}, **options)
        for offsets in (0, np.repeat([-9, -3, 3, 9], 40))
    ]


def test_r2_is_the_gain_over_site_means(site_studies):
    for study in site_studies:
        scores = study.scores
        deviations = scores["observed"] - scores.groupby("site")["observed"].transform("mean")
        errors = scores["observed"] - scores["predicted"]
        assert study.summary["r2"] == pytest.approx(1 - (errors**2).sum() / (deviations**2).sum())
        assert errors.groupby(scores["site"]).mean().abs().max() < 1
    first, second = (study.summary["r2"] for study in site_studies)
    assert first > 0.4 and second == pytest.approx(first, abs=0.07)


def test_scatter_plot_shows_the_stated_correlation(site_studies):
    study = site_studies[1]
    points = study.plot_scores().axes[0].collections[0].get_offsets()
    assert np.corrcoef(points.T)[0, 1] == pytest.approx(study.summary["r"])


def simulate_missing_pattern(seed):
    """Only a pattern of missing values, which comes with an offset, goes with the class."""
    rng, y = np.random.default_rng(seed), np.arange(140) % 2
    is_new_version = rng.random(140) < np.where(y, 0.85, 0.1)
    values = rng.normal(5, 1, (140, 30)) + np.outer(is_new_version, rng.normal(size=30))
    values[is_new_version, :2] = np.nan
    return values, {"group": y}


def test_pattern_of_missing_values_is_removed():
    values, columns = simulate_missing_pattern(0)
    study = run_study(values, columns, target="group")
    unadjusted = run_study(values, columns, target="group", remove_technical=False)
    assert study.summary["sequential_p_value"] > 0.05 and study.summary["auc"] < 0.62
    assert REMOVED in set(study.audit["verdict"]) and "Technical differences" in study.headline
    assert study.added_value is None
    assert roc_auc_score(columns["group"], study.scores["probability"]) < 0.65
    assert unadjusted.summary["auc"] > 0.75 and "accounts for this result" in unadjusted.headline

    new_values, new_columns = simulate_missing_pattern(0)
    features = pd.DataFrame(new_values, [f"new-{k:03}" for k in range(140)]).add_prefix("roi")
    scores = study.predict(features=features)["score"]
    assert abs(roc_auc_score(new_columns["group"], scores) - 0.5) < 0.25


def test_audit_blames_a_confounder_and_not_a_consequence():
    rng, y = np.random.default_rng(1), np.arange(160) % 2
    motion = 1.5 * y + rng.normal(size=160)
    columns = {
        "group": y,
        "motion": np.exp(motion / 2),
        "symptoms": 2 * y + rng.normal(size=160),
        "code": np.where(y, "F20", "Z00"),
        "hand": rng.choice(["left", "right"], 160),
    }
    noise = rng.normal(size=(160, 20))
    confounded = run_study(noise + motion[:, None], columns, target="group")
    verdicts = confounded.audit.set_index("variable")["verdict"]
    assert list(verdicts.index[verdicts == ACCOUNTS]) == ["motion"]
    assert verdicts["code"] == INSEPARABLE and "'motion' accounts for" in confounded.headline
    real = run_study(noise + 0.5 * y[:, None], columns, target="group")
    assert ACCOUNTS not in set(real.audit["verdict"]) and real.summary["auc"] > 0.85


def test_audit_counts_repeated_scans_once():
    rng, groups = np.random.default_rng(0), np.arange(200) // 5
    arrays = CohortArrays(np.empty((200, 0)), groups % 2, BINARY, groups=groups)
    unused = pd.DataFrame(rng.normal(size=(40, 300))[groups])
    audit = audit_variables(arrays, rng.normal(size=40)[groups], pd.DataFrame(), unused)
    assert (audit["n"] == 40).all()
    assert 0.02 < np.mean(audit[["target_p", "score_p"]].to_numpy() <= 0.05) < 0.08


def test_repeats_reduce_the_dependence_on_the_seed():
    rng, y = np.random.default_rng(0), np.arange(40) % 2
    arrays = CohortArrays(rng.normal(size=(40, 50)) + 0.3 * y[:, None], y, BINARY)
    options = {"folds": 3, "inner_folds": 2}
    spreads = [
        np.std(
            [
                run_nested_cv(arrays, RIDGE, **options, repeats=repeats, seed=seed).scores["ridge"]
                for seed in range(5)
            ],
            axis=0,
        ).mean()
        for repeats in (1, 6)
    ]
    assert spreads[1] < 0.55 * spreads[0]


def test_combined_statistic_has_unit_variance(monkeypatch):
    """With the correlation that the chapter derives, the combined p-value is uniform."""
    rng, y = np.random.default_rng(0), np.arange(20) % 2
    covariance = 0.8 + 0.2 * np.eye(4)
    draws = iter(rng.multivariate_normal(np.zeros(4), covariance, 1500).ravel())
    monkeypatch.setattr(sequential_test, "_compute_sequential_z", lambda *_: next(draws))
    arrays = CohortArrays(np.empty((20, 0)), y, BINARY)
    results = [sequential_test.run_sequential_test(arrays, None, repeats=4) for _ in range(1500)]
    z = norm.isf([result["sequential_p_value"] for result in results])
    assert z.std() == pytest.approx(1, abs=0.04)


@pytest.mark.parametrize("count, expected", [(24, 8), (60, 8), (100, 4), (240, 2), (241, 1)])
def test_small_cohorts_repeat_their_folds_by_default(count, expected):
    assert BiomarkerConfig("", target="").count_repeats(count) == expected


def test_large_inputs_get_fewer_repeats():
    counts = [BiomarkerConfig("", target="").count_repeats(60, 60 * n) for n in (6e4, 2e5, 1e6)]
    assert counts == [8, 2, 1]


def test_summary_states_the_share_that_was_left_out():
    rng, y = np.random.default_rng(0), np.arange(80) % 2
    ages = np.where(np.arange(80) < 20, np.nan, rng.normal(40, 5, 80))
    columns = {"group": y, "age": ages}
    study = run_study(rng.normal(size=(80, 8)), columns, target="group", confounds=["age"])
    assert "20 of 80 subjects (25%) were left out" in study.headline


@pytest.mark.parametrize("lead_high, is_caution", [(0.02, False), (-0.01, True)])
def test_report_opens_with_the_finding(site_studies, lead_high, is_caution):
    study = site_studies[0]
    rival = study.performance[:1].assign(method="ridge", value=0.99, lead_high=lead_high)
    study = replace(study, performance=pd.concat([study.performance, rival], ignore_index=True))
    page = study._render_report(dict.fromkeys(["map", "pattern"], study.plot_scores()))
    top = page[page.index("</h1>") : page.index('<div class="keys">')]
    assert top.split("<p>")[1].startswith("Predicting age in 160 subjects")
    assert ("ridge" in top) == is_caution and "ridge" in study.headline


def test_dry_run_samples_a_cohort_larger_than_its_trial():
    rng, count = np.random.default_rng(0), MAX_TRIAL_SUBJECTS + 30
    ids = pd.Index([f"UM_{k % 2}_{k:04}" for k in range(count)], name="participant_id")
    table = pd.DataFrame(
        {"age": rng.normal(40, 5, count), "site": rng.choice(["A", "B"], count)}, ids
    )
    features = pd.DataFrame(rng.normal(size=(count, 6)), ids).add_prefix("roi")
    config = BiomarkerConfig(table, features=features, target="age", baselines=False)
    assert estimate_map_seconds(plan_biomarker_study(config)) > 0


def test_one_changed_connection_outweighs_the_diagonal():
    rng, y = np.random.default_rng(0), np.arange(36) % 2
    series = rng.normal(size=(36, 150, 10)) + rng.normal(size=(36, 150, 2)) @ rng.normal(
        0, 0.5, (2, 10)
    )
    series[:, :, 1] += 0.8 * y[:, None] * series[:, :, 0]
    matrices = {f"sub-{k:02}": np.corrcoef(run.T) for k, run in enumerate(series)}
    table = pd.DataFrame({"participant_id": list(matrices), "group": y})
    weights = uf.biomarker_study(table, connectomes=matrices, target="group", **QUICK).map
    assert weights.iloc[0, 1] > 0.7
