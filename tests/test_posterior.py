"""The default map has no blind spot against ridge, and blocks are weighted by their evidence."""

import numpy as np
import pytest
from sklearn.linear_model import RidgeCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import umax_fic as uf
from umax_fic.core.arrays import normalise_rows
from umax_fic.model_selection.preprocessing import build_training_fold
from umax_fic.model_selection.selection import CrossValidationResults
from umax_fic.model_selection.targets import CONTINUOUS
from umax_fic.unambiguous import posterior
from umax_fic.unambiguous.grid import UMAXGrid
from umax_fic.validation.block_contributions import compare_feature_blocks
from umax_fic.validation.cohort_arrays import CohortArrays

TEST_COUNT = 1000


def simulate_ill_conditioned(rng, row_count, feature_count):
    """The signal lies in eigenvalues of about 1e-6 of the largest."""
    factors, scales = rng.normal(size=(row_count, 30)), np.geomspace(1, 3e-4, 30)
    X = factors * scales @ rng.normal(size=(30, feature_count))
    return X, factors[:, 22:26].sum(1)


def simulate_heavy_tailed(rng, row_count, feature_count):
    factors = rng.normal(size=(row_count, 10)) @ rng.normal(size=(10, feature_count)) / 4
    X = np.exp(factors + rng.normal(size=factors.shape) / 2)
    return X, X @ rng.normal(size=feature_count)


def simulate_binary(rng, row_count, feature_count):
    factors = rng.normal(size=(row_count, 10)) @ rng.normal(size=(10, feature_count)) / 2
    X = 1.0 * (factors + rng.normal(size=factors.shape) > 2.8)
    return X, X @ rng.normal(size=feature_count)


def simulate_low_rank(rng, row_count, feature_count):
    factors = rng.normal(size=(row_count, 3))
    noise = rng.normal(size=(row_count, feature_count))
    return factors @ rng.normal(size=(3, feature_count)) + noise, factors.sum(1)


@pytest.mark.parametrize(
    "simulate, shape",
    [
        (simulate_ill_conditioned, (100, 300)),
        (simulate_ill_conditioned, (150, 50)),
        (simulate_heavy_tailed, (100, 200)),
        (simulate_binary, (100, 200)),
        (simulate_low_rank, (15, 100)),
    ],
)
def test_default_map_reaches_tuned_ridge(simulate, shape):
    (train_count, feature_count), accuracies = shape, []
    for seed in range(3):
        rng = np.random.default_rng(seed)
        X, signal = simulate(rng, train_count + TEST_COUNT, feature_count)
        y = signal + 0.5 * signal.std() * rng.normal(size=len(X))
        train, test = slice(train_count), slice(train_count, None)
        ridge = make_pipeline(StandardScaler(), RidgeCV(np.logspace(-8, 6, 29)))
        models = [model.fit(X[train], y[train]) for model in (uf.UMAXRegressorCV(), ridge)]
        assert models[0].certificate_.verify_bounds(X[train], y[train])
        accuracies.append([np.corrcoef(model.predict(X[test]), y[test])[0, 1] for model in models])
    actual, expected = np.mean(accuracies, axis=0)
    assert expected > 0.5 and actual > expected - 0.02


def test_screening_keeps_the_posterior_map(monkeypatch):
    rng = np.random.default_rng(0)
    X, signal = simulate_low_rank(rng, 80, 3000)
    fold = build_training_fold(X, signal + X[:, 7] - X[:, 900] + rng.normal(size=80))
    screened = posterior.fit_posterior_map(fold)
    monkeypatch.setattr(posterior, "CANDIDATE_COUNT", 3000)
    assert normalise_rows(screened) @ normalise_rows(posterior.fit_posterior_map(fold)) > 0.99


def test_posterior_weight_falls_with_the_noise_of_cross_validation():
    rng, method, weights = np.random.default_rng(0), UMAXGrid(), []
    count = len(method.build_grid())
    for subject_count in (30, 300, 10_000):
        y, noise = rng.normal(size=(2, subject_count))
        scores = np.tile(y + noise, (count, 1))
        results = CrossValidationResults(y, CONTINUOUS, scores, np.linspace(0.5, 1, count))
        weights.append(method.select_weights(results))
    assert np.allclose(np.sum(weights, axis=1), 1)
    assert weights[0][-1] > 0.6 > weights[1][-1] > 0.1 > weights[2][-1]


def test_posterior_setting_refits_without_tuning():
    rng = np.random.default_rng(0)
    X, signal = simulate_low_rank(rng, 20, 50)
    tuned = uf.UMAXRegressorCV().fit(X, y := signal + 3 * rng.normal(size=20))
    assert tuned.params_["posterior"]
    expected = normalise_rows(posterior.fit_posterior_map(build_training_fold(X, y)))
    assert np.allclose(uf.UMAXRegressor(**tuned.params_).fit(X, y).component_, expected, atol=1e-5)


@pytest.mark.parametrize("options", [{"plain": True}, {"posterior": False}])
def test_posterior_can_be_excluded(options):
    assert not any("posterior" in params for params in UMAXGrid(**options).build_grid())


def test_blocks_protect_a_small_modality_from_a_large_one():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(100 + TEST_COUNT, 1540))
    y = X[:, :40].sum(1) + 3 * rng.normal(size=len(X))
    labels = np.repeat(["thickness", "connectivity"], [40, 1500])
    models = [uf.UMAXRegressorCV(blocks=each).fit(X[:100], y[:100]) for each in (labels, None)]
    weighted, unweighted = (np.corrcoef(each.predict(X[100:]), y[100:])[0, 1] for each in models)
    assert weighted > unweighted + 0.3 and models[0].certificate_.verify_bounds(X[:100], y[:100])
    with pytest.raises(uf.InputError, match="`blocks` needs a label for each of the 1,540"):
        uf.UMAXRegressorCV(blocks=labels[1:]).fit(X[:100], y[:100])


def test_redundant_block_is_rarely_significant():
    labels, p_values = np.repeat(["copy", "source"], 10), []
    for seed in range(20):
        rng = np.random.default_rng(seed)
        source, noise = rng.normal(size=(2, 100, 10))
        y = source.sum(1) + 2 * rng.normal(size=100)
        arrays = CohortArrays(np.c_[source + 2 * noise, source], y, CONTINUOUS)
        p_values.append(compare_feature_blocks(arrays, labels, folds=3)["p_value"])
    false_rate, power = (np.array(p_values) < 0.05).mean(0)
    assert false_rate <= 0.05 and power > 0.8


def test_constant_block_adds_nothing():
    rng = np.random.default_rng(0)
    X = np.c_[rng.normal(size=(40, 5)), np.ones((40, 3))]
    arrays = CohortArrays(X, X[:, 0] + rng.normal(size=40), CONTINUOUS)
    table = compare_feature_blocks(arrays, np.repeat(["varying", "constant"], [5, 3]))
    assert abs(table.set_index("block")["gain"]["constant"]) < 1e-4
