"""The sequential test against a closed form and simulated truth, and its use in the narrative."""

from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm, zscore

import umax_fic as uf
from umax_fic.model_selection.targets import BINARY, CONTINUOUS
from umax_fic.model_selection.transformers import MeanImputer
from umax_fic.studies.biomarker.narrative import describe_cautions, describe_finding
from umax_fic.unambiguous.grid import UMAXGrid
from umax_fic.validation.baselines import Baseline, build_baseline_methods
from umax_fic.validation.cohort_arrays import CohortArrays
from umax_fic.validation.sequential_test import STEP_COUNT, run_sequential_test

SAVED_MAP = Path(__file__).parent / "data" / "saved" / "map"
RIDGE = build_baseline_methods(BINARY)["ridge"]


def simulate_arrays(effect=1.0, seed=0):
    y = np.arange(60) % 2
    X = np.random.default_rng(seed).normal(size=(60, 20))
    return CohortArrays(X + effect * y[:, None], y, BINARY)


def get_p_value(arrays, method=RIDGE):
    return run_sequential_test(arrays, method)["sequential_p_value"]


def test_umax_detects_signal_and_reports_progress():
    calls, method = [], UMAXGrid(anchors=[0.5], rhos=[1, 0.5])
    result = run_sequential_test(simulate_arrays(), method, 0, lambda: calls.append(1))
    assert list(result) == ["sequential_p_value"] and result["sequential_p_value"] < 1e-4
    assert len(calls) == STEP_COUNT


def test_fixed_map_matches_closed_form():
    """With balanced folds and one feature, each contrast is the centred target of its fold."""
    arrays = simulate_arrays(0.3)
    arrays = replace(arrays, X=arrays.X[:, :1])
    fold, terms, variances = arrays.assign_folds(5, np.random.default_rng([0, 3])), [], []
    for step in range(1, 5):
        rows = fold >= step
        contrast = np.sqrt(step) * (arrays.y[rows] - 0.5) * (fold[rows] == step)
        products = contrast * zscore(arrays.X[rows, 0], ddof=1)
        terms.append(products.sum())
        variances.append([contrast @ contrast, products @ products / (1 - 1 / rows.sum())])
    expected = norm.sf(sum(terms) / np.sqrt(np.sum(variances, axis=0).max()))
    method = Baseline(lambda fold, grid: np.ones((1, 1)), {})
    assert get_p_value(arrays, method) == pytest.approx(expected, rel=1e-4)


def test_confound_effect_and_units_do_not_change_p_value():
    age = np.random.default_rng(1).normal(size=60)
    arrays = replace(simulate_arrays(0.3), target=CONTINUOUS, confounds=pd.DataFrame({"age": age}))
    result = run_sequential_test(arrays, RIDGE)
    assert result["added_value_p_value"] == result["sequential_p_value"]
    shifted = replace(arrays, X=1e-3 * (arrays.X + 3 * age[:, None]) + 1, y=50 * arrays.y + 9)
    assert run_sequential_test(shifted, RIDGE) == pytest.approx(result, rel=1e-2)


def test_duplicated_scans_add_no_evidence():
    arrays, rows = simulate_arrays(0.3), np.repeat(np.arange(60), 3)
    repeated = CohortArrays(arrays.X[rows], arrays.y[rows], BINARY, groups=rows)
    method = build_baseline_methods(BINARY)["correlation map"]
    assert get_p_value(repeated, method) == pytest.approx(get_p_value(arrays, method), rel=1e-3)


def test_noisier_small_class_is_rarely_significant():
    y = np.arange(60) < 10
    studies = [simulate_arrays(0, seed) for seed in range(100)]
    p_values = [get_p_value(replace(s, X=s.X * (1 + 2 * y[:, None]), y=y)) for s in studies]
    assert np.sum(np.less(p_values, 0.05)) <= 10 and 0.4 < np.mean(p_values) < 0.6


def test_transformers_are_applied():
    arrays = simulate_arrays()
    arrays.X[::7, 3] = np.nan
    assert get_p_value(replace(arrays, transformers=[MeanImputer()])) < 1e-4


def test_untestable_designs_have_no_p_value():
    arrays = simulate_arrays()
    for change in [{"sites": arrays.y}, {"groups": np.arange(60) // 20}, {"X": 0 * arrays.X}]:
        assert run_sequential_test(replace(arrays, **change), RIDGE) == {}


@pytest.mark.parametrize(
    ("entries", "is_at_chance", "expected"),
    [
        ({}, True, "is not shown to add"),
        ({"sequential_p_value": 0.2}, True, "sequential test, p = 0.2."),
        ({"sequential_p_value": 1e-9}, False, "sequential test, p < 0.0001."),
        ({"sequential_p_value": 0.01, "added_value_p_value": 0.01}, False, "Imaging adds"),
        ({"sequential_p_value": 0.01, "p_value": 0.3, "n_permutations": 99}, True, "p = 0.3."),
        ({"sequential_p_value": 0.01, "p_value": 0.1, "n_permutations": 9}, False, "p = 0.01."),
    ],
)
def test_narrative_uses_reference_p_value(entries, is_at_chance, expected):
    row = {"metric": "r", "value": 0.2, "low": -0.1, "high": 0.4, "lead": 0.1}
    row |= {"lead_low": -0.1, "lead_high": 0.2}
    methods = ["confounds and map", "confounds only", "UMAX"]
    accuracy = pd.DataFrame([row | {"method": name} for name in methods])
    tables = {"performance": accuracy[2:], "added_value": accuracy}
    tables["regions"] = pd.DataFrame({"code": [1], "region": ["insula"], "share": [1.0]})
    tables["certificates"] = pd.DataFrame(
        {"regions": ["insula"], "certified": [True], "sign": "positive"}
    )
    summary = {"target": "score", "n_subjects": 60, "classes": None, "confounds": ["age"]}
    summary |= {"parameters": dict.fromkeys(["leave_site_out", "groups", "atlas"]), "warnings": []}
    summary |= {"p_value": None, "n_permutations": 0} | entries
    scorer = SimpleNamespace(covariate_names=["age"], space=uf.load(SAVED_MAP).scorer.space)
    text = " ".join(describe_finding(summary, tables, scorer))
    assert expected in text and ("insula" not in text) == is_at_chance
    assert ("from chance" in str(describe_cautions(summary, tables))) == is_at_chance
