"""A fold is the same matrix in sparse and in dense form, and every method gives the same maps."""

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest

from umax_fic import InputError, UMAXRegressor, build_gaussian_atoms
from umax_fic.core.arrays import normalise_rows
from umax_fic.model_selection import preprocessing
from umax_fic.model_selection.preprocessing import build_training_fold
from umax_fic.model_selection.targets import BINARY, CONTINUOUS
from umax_fic.solvers.column_products import DenseMatrix
from umax_fic.solvers.sparse_matrix import SparseMatrix
from umax_fic.unambiguous.grid import UMAXGrid, fit_rowspace_maps
from umax_fic.validation.baselines import build_baseline_methods
from umax_fic.validation.cohort_arrays import CohortArrays
from umax_fic.validation.confounds import build_confound_design


def simulate_lesions(seed, subject_count=70, voxel_count=300):
    """Intervals of damage with partial values; the last voxels are never damaged."""
    rng, position = np.random.default_rng(seed), np.arange(voxel_count)
    centres, radii = rng.uniform([[0], [2]], [[voxel_count - 40], [14]], (2, subject_count))
    X = (radii[:, None] - np.abs(position - centres[:, None])).clip(0, 1)
    y = X[:, 100:130].sum(1) / 5 + rng.normal(size=subject_count)
    confounds = pd.DataFrame({"volume": X.sum(1), "site": rng.choice(["a", "b"], subject_count)})
    return X, y, confounds


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("offset, matrix_class", [(0, SparseMatrix), (10, DenseMatrix)])
def test_fold_holds_the_scaled_least_squares_residuals(dtype, offset, matrix_class):
    X, y, confounds = simulate_lesions(0)
    X[:, 7] = confounds["site"] == "a"
    X, rows, weights = (X + offset).astype(dtype), np.arange(5, 65), np.linspace(1, 2, 300)
    fold = CohortArrays(X, y, CONTINUOUS, confounds, feature_weights=weights).build_fold(rows)
    Z = np.c_[np.ones(70), build_confound_design(confounds, rows)][rows]
    expected = X[rows] - Z @ np.linalg.lstsq(Z, X[rows].astype(float))[0]
    assert type(fold.matrix) is matrix_class
    np.testing.assert_allclose(fold.A * fold.scale, expected, atol=1e-5)
    np.testing.assert_allclose(fold.center, X[rows].mean(0, dtype=float), atol=1e-6)
    assert not fold.A[:, 7].any() and not fold.A[:, -10:].any()


@pytest.mark.parametrize("seed, has_confounds", [(1, False), (2, True)])
def test_every_method_gives_the_same_maps_in_both_forms(seed, has_confounds, monkeypatch):
    X, y, confounds = simulate_lesions(seed)
    arrays = CohortArrays(X, y > np.median(y), BINARY, confounds if has_confounds else None)
    sparse = arrays.build_fold()
    monkeypatch.setattr(preprocessing, "MAX_DENSITY", 0)
    dense = arrays.build_fold()
    assert (type(sparse.matrix), type(dense.matrix)) == (SparseMatrix, DenseMatrix)
    umax = UMAXGrid(priors={"smooth": build_gaussian_atoms(np.arange(300)[:, None], 4)})
    for name, method in (build_baseline_methods(BINARY) | {"UMAX": umax}).items():
        actual, expected = (normalise_rows(method(f, method.build_grid())) for f in (sparse, dense))
        assert (actual * expected).sum(1).min() > 0.99, name


def test_certificate_of_sparse_data_matches_cvxpy():
    X, y, _ = simulate_lesions(3)
    certificate = UMAXRegressor().fit(X, y).certificate_
    S, x = certificate.build_solution_set(X, y), cp.Variable(300)
    constraints = [cp.norm1(x) <= S.alpha1, cp.norm2(S.A @ x - S.b) <= S.alpha2]
    ends = [
        cp.Problem(sense(certificate.component @ x), constraints).solve(cp.CLARABEL)
        for sense in (cp.Minimize, cp.Maximize)
    ]
    assert np.allclose(ends, [certificate.low, certificate.high], atol=2e-4 * certificate.high)
    assert certificate.gap <= 1e-4 and certificate.verify_bounds(X, y)


def test_column_with_a_large_offset_keeps_its_precision_among_sparse_columns():
    X, y, _ = simulate_lesions(4)
    X[:, 0] = 1e9 + y
    assert np.allclose(build_training_fold(X, y).A[:, 0], (y - y.mean()) / y.std(), atol=1e-5)


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_nonfinite_value_in_sparse_data_is_named(value):
    X, y, _ = simulate_lesions(5)
    X[3, 17] = value
    with pytest.raises(InputError, match="Column 17"):
        build_training_fold(X, y)


@pytest.mark.parametrize("shape", [(400, 900), (400, 150), (5, 900), (60, 1)])
@pytest.mark.parametrize("scale", [1, 30])
def test_rowspace_maps_match_the_singular_value_decomposition(shape, scale):
    rng = np.random.default_rng(6)
    X = rng.normal(size=shape) + scale / 10 * rng.normal(size=(shape[0], 1))
    fold, ridges = build_training_fold(X, X[:, 0] + rng.normal(size=shape[0])), [6, 0.2, 0.02]
    U, s, Vt = np.linalg.svd(fold.A.astype(float), full_matrices=False)
    penalties = np.sum(s**2) / shape[0] * np.c_[ridges]
    expected = normalise_rows(fold.b @ U * s**3 / (s**4 + penalties**2) @ Vt)
    np.testing.assert_allclose(normalise_rows(fit_rowspace_maps(fold, ridges)), expected, atol=5e-4)
