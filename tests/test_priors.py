"""Dictionaries, the rowspace end, and the average of settings."""

import cvxpy as cp
import numpy as np
import pytest
from scipy import sparse
from sklearn.base import clone

import umax_fic as uf
from umax_fic.core.arrays import normalise_rows
from umax_fic.model_selection import tuning
from umax_fic.model_selection.preprocessing import build_training_fold
from umax_fic.unambiguous.dictionaries import build_gaussian_atoms, build_region_atoms
from umax_fic.unambiguous.grid import UMAXGrid, fit_rowspace_maps

POSITIONS = np.arange(120)[:, None]
ATOMS = build_gaussian_atoms(POSITIONS, 5)
PATCH = np.exp(-(((POSITIONS[:, 0] - 50) / 8) ** 2))
QUICK = {
    "folds": 3,
    "inner_folds": 2,
    "repeats": 1,
    "resamples": 0,
    "baselines": False,
    "progress": False,
}


def simulate_regression(truth, noise, seed=0, count=60):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(count, len(truth)))
    return X, X @ truth + noise * rng.normal(size=count)


@pytest.mark.parametrize("seed", range(4))
def test_average_has_the_bounds_that_cvxpy_finds(seed):
    X, y = simulate_regression(PATCH, 3, seed)
    model = uf.UMAXRegressorCV(priors={"smooth": ATOMS}).fit(X, y)
    certificate, fold = model.certificate_, build_training_fold(X, y)
    assert len(model.mixture_) > 1 and certificate.prior == "smooth" and certificate.gap <= 1e-4
    s = cp.Variable(ATOMS.shape[1])
    constraints = [
        cp.norm1(s) <= certificate.alpha1,
        cp.norm2(fold.A @ ATOMS @ s - fold.b) <= certificate.alpha2,
    ]
    ends = [
        cp.Problem(sense(model.component_ @ ATOMS @ s), constraints).solve(cp.CLARABEL)
        for sense in (cp.Minimize, cp.Maximize)
    ]
    assert np.allclose(ends, [certificate.low, certificate.high], atol=3e-4 * certificate.high)
    assert certificate.verify_bounds(X, y)


def test_cross_validation_keeps_a_focal_signal_on_single_features():
    X, y = simulate_regression(1.0 * (POSITIONS[:, 0] == 50), 0.5)
    model = uf.UMAXRegressorCV(priors={"smooth": ATOMS}).fit(X, y)
    assert model.certificate_.prior == "single features" and model.component_[50] > 0.95


def test_component_is_the_weighted_mean_of_its_settings():
    X, y = simulate_regression(PATCH, 3)
    model = uf.UMAXRegressorCV().fit(X, y)
    total = sum(
        weight * uf.UMAXRegressor(**params).fit(X, y).component_
        for params, weight in model.mixture_
    )
    assert len(model.mixture_) > 1 and normalise_rows(total) @ model.component_ > 0.99


def test_leading_setting_with_a_prior_fits_the_fixed_estimator():
    X, y = simulate_regression(PATCH, 1)
    model = clone(uf.UMAXRegressorCV(priors={"smooth": ATOMS.toarray()})).fit(X, y)
    fixed = uf.UMAXRegressor(**model.params_).fit(X, y)
    assert fixed.certificate_.dictionary.shape == ATOMS.shape
    assert fixed.component_ @ model.component_ > 0.9


def test_plain_method_is_one_solution_of_the_umax_problem():
    X, y = simulate_regression(PATCH, 3)
    model = uf.UMAXRegressorCV(plain=True).fit(X, y)
    ((params, weight),) = model.mixture_
    S, anchor = model.certificate_.build_solution_set(X, y), model.certificate_.anchor
    eps = params["rho"] * uf.ambiguity(S, normalise_rows(anchor)).width
    assert weight == 1 and normalise_rows(uf.umax(S, anchor, eps).c) @ model.component_ > 0.999


@pytest.mark.parametrize("shape", [(30, 80), (80, 12)])
def test_rowspace_end_tends_to_the_least_norm_solution(shape):
    X, y = simulate_regression(np.ones(shape[1]), 1, count=shape[0])
    fold = build_training_fold(X, y)
    expected = np.linalg.pinv(fold.A.astype(float), 1e-5) @ fold.b
    actual = fit_rowspace_maps(fold, [1e-4])[0]
    assert np.allclose(normalise_rows(actual), normalise_rows(expected), atol=1e-4)


def test_subset_of_the_grid_gives_the_maps_of_the_whole_grid():
    fold = build_training_fold(*simulate_regression(PATCH, 3))
    method = UMAXGrid(priors={"smooth": ATOMS})
    grid = method.build_grid()
    expected, actual = method(fold, grid)[4::5], method(fold, grid[4::5])
    assert ((normalise_rows(expected) * normalise_rows(actual)).sum(1) > 0.99).all()


def test_sketch_keeps_the_correlation_of_maps():
    maps = np.random.default_rng(0).normal(size=(3, 5 * tuning.SKETCH_SIZE)).cumsum(0) + 1
    maps = normalise_rows(maps)
    sketch = tuning._sketch_maps(maps).astype(float)
    assert np.allclose(sketch @ sketch.T, maps @ maps.T, atol=0.02)


def test_mesh_atoms_do_not_cross_a_gap():
    coordinates = np.c_[np.tile(np.arange(20), 2), np.repeat([0, 3], 20)]
    chain = sparse.eye_array(20, k=1)
    atoms = build_gaussian_atoms(coordinates, 2, sparse.block_diag([chain, chain])).toarray()
    assert (atoms[:20].any(0) != atoms[20:].any(0)).all() and atoms.any(1).all()


def test_node_atoms_hold_the_connections_of_a_region():
    atoms = build_region_atoms(np.array(np.triu_indices(3, 1)) + 1).toarray()
    assert np.allclose(
        atoms, np.c_[np.eye(3), np.array([[1, 1, 0], [1, 0, 1], [0, 1, 1]]) / 2**0.5]
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"priors": ATOMS}, "map a name"),
        ({"priors": {"a": ATOMS.T}}, "a row for each of the 120"),
        ({"priors": {"a": np.zeros((120, 2))}}, "not all zero"),
        ({"priors": {"a": np.full((120, 2), np.nan)}}, "finite"),
        ({"priors": {"a": ATOMS}, "plain": True}, "no `priors`"),
        ({"ridges": [0]}, "above 0"),
    ],
)
def test_invalid_options_are_refused(options, message):
    with pytest.raises(uf.InputError, match=message):
        uf.UMAXRegressorCV(**options).fit(*simulate_regression(PATCH, 1))


def test_study_of_smooth_patches_is_closer_to_the_truth_than_the_plain_method():
    rng, voxels = np.random.default_rng(0), np.indices((16, 16, 16))
    truth = np.exp(-((voxels - 7) ** 2).sum(0) / 40)
    table = uf.simulate_cohort(30, 30, resolution=16)[0]
    images = 5 + rng.normal(size=(16, 16, 16, 60))
    images += 0.35 * truth[..., None] * (table["group"] == "case").to_numpy()
    default, plain = (
        uf.biomarker_study(table, images, target="group", positive="case", plain=plain, **QUICK)
        for plain in (False, True)
    )
    correlations = [
        np.corrcoef(study.map.get_fdata().ravel(), truth.ravel())[0, 1]
        for study in (default, plain)
    ]
    assert correlations[0] > correlations[1] + 0.3
    assert default.summary["umax"]["prior"].startswith("smooth")
    assert plain.summary["umax"]["prior"] == "single features"


def test_rowspace_end_refuses_a_sparsity_penalty():
    with pytest.raises(uf.InputError, match="needs `eta=0`"):
        uf.UMAXRegressor(rho=0, eta=0.5).fit(*simulate_regression(PATCH, 1))


def test_certificates_of_three_classes_verify_on_the_labels():
    X, y = simulate_regression(PATCH, 1)
    labels = np.array(["low", "middle", "high"])[y.argsort().argsort() // 20]
    model = uf.UMAXClassifier().fit(X, labels)
    assert all(certificate.verify_bounds(X, labels) for certificate in model.certificate_)
