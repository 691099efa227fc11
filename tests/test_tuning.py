"""Folds, the tuning loop and the baselines."""

import tracemalloc

import numpy as np
import pytest
from scipy.special import expit
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import KFold

from umax_fic.core.errors import InputError
from umax_fic.model_selection.preprocessing import build_training_fold
from umax_fic.model_selection.selection import calibrate_scores
from umax_fic.model_selection.targets import BINARY, CONTINUOUS
from umax_fic.model_selection.tuning import tune_methods
from umax_fic.validation.baselines import build_baseline_methods

RIDGE = {"ridge": build_baseline_methods(BINARY)["ridge"]}


class ResidualTransformer:
    """Removes the confounds by least squares, and records the rows that it was fitted to."""

    def fit(self, X, confounds):
        self.training_values = confounds[:, 0].copy()
        self.effect = np.linalg.pinv(np.c_[np.ones(len(X)), confounds]).astype(X.dtype) @ X

    def transform(self, X, confounds):
        assert np.isin(confounds[:, 0], self.training_values).mean() in (0, 1)
        return X - np.c_[np.ones(len(X)), confounds] @ self.effect


def simulate_cohort(seed=0, m=60, n=80, effect=1.0):
    rng = np.random.default_rng(seed)
    y = 1.0 * (np.arange(m) % 3 == 0)
    return rng.normal(size=(m, n)) + effect * np.outer(y, np.arange(n) < 5), y


def run_tuning(X, y, methods=RIDGE, target=BINARY, **options):
    splits = KFold(3).split(options.get("rows", y))
    return tune_methods(methods, X, y, target=target, splits=splits, **options)


def test_other_rows_are_never_used():
    X, y = simulate_cohort()
    age, rows = np.random.default_rng(1).normal(size=(60, 1)), np.arange(59, 14, -1)
    expected_fit = run_tuning(
        X[rows], y[rows], confounds=age[rows], transformer=ResidualTransformer()
    )["ridge"]
    X[:15], y[:15], age[:15] = np.nan, np.nan, np.nan
    fit = run_tuning(X, y, rows=rows, confounds=age, transformer=ResidualTransformer())["ridge"]
    assert np.allclose(fit.score(X, age, rows), expected_fit.score(X[rows], age[rows]))


def test_a_target_driven_by_a_removed_confound_is_not_predicted():
    X, _ = simulate_cohort(m=600, effect=0)
    rng = np.random.default_rng(1)
    age = rng.normal(size=(600, 1))
    X, y, rows = X + age, age[:, 0] + rng.normal(size=600), np.arange(90)
    kept = run_tuning(X, y, target=CONTINUOUS, rows=rows)["ridge"].score(X[90:])
    fit = run_tuning(
        X, y, target=CONTINUOUS, rows=rows, confounds=age, transformer=ResidualTransformer()
    )["ridge"]
    assert np.corrcoef(kept, y[90:])[0, 1] > 0.6
    assert abs(np.corrcoef(fit.score(X[90:], age[90:]), y[90:])[0, 1]) < 0.2


def test_voxels_that_the_transformer_removes_entirely_stay_zero():
    X, y = simulate_cohort()
    age = np.random.default_rng(1).normal(size=(60, 1))
    X[:, 10], X[:, 11] = 0.1, 3 * age[:, 0] + 7
    A = build_training_fold(X, y, confounds=age, transformer=ResidualTransformer()).A
    assert np.flatnonzero(~A.any(0)).tolist() == [10, 11]


def test_every_baseline_ignores_units_offsets_and_constant_voxels():
    X, y = simulate_cohort()
    X[:, 20] = 0.1
    rescaled = X * np.geomspace(1e-6, 1e6, 80) + 1e3
    methods = build_baseline_methods(BINARY)
    fits, others = run_tuning(X, y, methods), run_tuning(rescaled, y, methods)
    fold = build_training_fold(X, y)
    for name, fit in fits.items():
        assert fit.coef[20] == 0 and fit.params == others[name].params
        # In log-odds. The logistic solver stops at another point within its gap, which reorders
        # tied validation scores and so moves weight between similar settings.
        tolerance = 0.1 if name == "logistic elastic net" else 1e-3
        assert np.allclose(fit.score(X), others[name].score(rescaled), atol=tolerance), name
        assert np.allclose(methods[name].average_maps(fold, fit.mixture), fit.component)


@pytest.mark.parametrize("target", [BINARY, CONTINUOUS])
@pytest.mark.parametrize("shape", [(6, 1), (6, 300), (90, 2)])
def test_every_baseline_fits_any_shape(shape, target):
    X, y = simulate_cohort(0, *shape)
    X += 8 * y[:, None]
    fits = run_tuning(X, y, build_baseline_methods(target), target)
    assert ("logistic elastic net" in fits) == (target is BINARY)
    for name, fit in fits.items():
        assert roc_auc_score(y, fit.score(X)) > 0.8, name


def test_noise_gives_a_map_whose_probabilities_stay_near_the_base_rate():
    X, y = simulate_cohort(m=900, n=200, effect=0)
    for name, fit in run_tuning(X, y, build_baseline_methods(BINARY), rows=np.arange(90)).items():
        p = expit(fit.score(X[90:]))
        assert np.linalg.norm(fit.component) == pytest.approx(1)
        assert abs(roc_auc_score(y[90:], p) - 0.5) < 0.07, name
        assert abs(p.mean() - 1 / 3) < 0.05 and p.std() < 0.15, name


def test_constant_images_give_the_base_rate():
    X, y = simulate_cohort()
    for fit in run_tuning(0 * X + 2, y, build_baseline_methods(BINARY)).values():
        assert not fit.component.any() and np.allclose(expit(fit.score(X)), 1 / 3)


def test_separated_classes_get_finite_odds():
    y = 1.0 * (np.arange(40) < 10)
    slope, intercept = calibrate_scores(y, y, BINARY)
    assert 0.9 < expit(slope + intercept) < 0.9999 and expit(intercept) < 0.05


def test_jobs_change_nothing():
    X, y = simulate_cohort()
    assert np.array_equal(run_tuning(X, y, jobs=2)["ridge"].coef, run_tuning(X, y)["ridge"].coef)


def test_tuning_needs_under_twice_the_memory_of_the_images():
    X, y = simulate_cohort(m=300, n=30_000)
    X = X.astype(np.float32)
    run_tuning(X[:, :9], y)  # compile
    tracemalloc.start()
    run_tuning(X, y, build_baseline_methods(CONTINUOUS))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2 * X.nbytes


def test_bad_input_names_its_cause():
    X, y = simulate_cohort()
    all_rows = np.arange(60)
    with pytest.raises(InputError, match="disjoint"):
        tune_methods(RIDGE, X, y, target=BINARY, splits=[(all_rows, all_rows)])
    with pytest.raises(InputError, match="every class"):
        run_tuning(X, 0 * y)
    with pytest.raises(InputError, match="class indices"):
        run_tuning(X, y + 1)
    with pytest.raises(InputError, match="without a `transformer`"):
        run_tuning(X, y, confounds=X[:, :1])
    X[3, 17] = np.nan
    with pytest.raises(InputError, match="Column 17"):
        run_tuning(X, y)
