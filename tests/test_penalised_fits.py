"""Optimality of the penalised fits, on designs with duplicate columns, zero columns or k > n."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from umax_fic.focused.penalties import PENALTIES, penalised_fit
from umax_fic.solvers.gram_lasso import solve_gram_lasso, solve_graphical_lasso

HYPOTHESIS_SETTINGS = settings(max_examples=40, deadline=None, derandomize=True, database=None)
DESIGN_STRATEGIES = {
    "n": st.integers(5, 40),
    "k": st.integers(3, 40),
    "factor_scale": st.sampled_from([0, 1, 30]),
}


def make_design(n, k, factor_scale):
    rng = np.random.default_rng([n, k])
    Z = rng.standard_normal((n, k)) + factor_scale * rng.standard_normal((n, 1))
    Z[:, 1] = -Z[:, 0]
    return (Z - Z.mean(0)) / Z.std(0), rng.standard_normal(n)


@HYPOTHESIS_SETTINGS
@given(**DESIGN_STRATEGIES, lam=st.sampled_from([1e-3, 0.05, 2.0]))
def test_gram_lasso_has_zero_duality_gap(n, k, factor_scale, lam):
    Z, y = make_design(n, k, factor_scale)
    Z[:, 2] = 0
    b = solve_gram_lasso(Z.T @ Z / n, y[None] @ Z / n, lam, tol=1e-9)[0]
    residual = y - Z @ b
    dual = residual / max(1, np.abs(residual @ Z).max() / (n * lam))
    primal = residual @ residual / (2 * n) + lam * np.abs(b).sum()
    assert primal - (dual @ y - dual @ dual / 2) / n < 1e-5 and b[2] == 0


@HYPOTHESIS_SETTINGS
@given(**DESIGN_STRATEGIES, lam=st.sampled_from([0.01, 0.2, 2.0]))
def test_graphical_lasso_meets_optimality_conditions(n, k, factor_scale, lam):
    S = np.corrcoef(make_design(n, k, factor_scale)[0].T)
    K = solve_graphical_lasso(S, lam, tol=1e-10).K
    excess, edges = np.linalg.inv(K) - S, (np.abs(K) > 1e-3) & ~np.eye(k, dtype=bool)
    assert np.linalg.eigvalsh(K).min() > 0 and np.abs(excess).max() < lam + 1e-3
    assert_allclose(excess[edges], lam * np.sign(K[edges]), atol=1e-3)


@pytest.mark.parametrize("name", PENALTIES)
@pytest.mark.parametrize("k", [6, 40])
def test_penalised_fit_is_local_minimum(name, k):
    Z, noise = make_design(20, k, 1)
    y = 2 * Z[:, 3] + noise
    y = (y - y.mean()) / y.std()
    penalty = PENALTIES[name].adapt_weights(np.ones(k))
    X, protected = np.c_[np.ones(20), Z, np.zeros(20)], np.arange(k + 2) == 0
    assert penalised_fit(X, y, name, protected).coef[-1] == 0  # a zero column

    def compute_objective(gamma):
        return np.mean((y - Z @ gamma) ** 2) / 2 + penalty.value(np.abs(gamma), 0.1).sum()

    gamma = penalised_fit(X[:, :-1], y, penalty, protected[:-1], lam=0.1).coef[1:]
    perturbations = 0.01 * np.vstack([np.eye(k), -np.eye(k)])
    assert (
        min(compute_objective(gamma + perturbation) for perturbation in perturbations)
        > compute_objective(gamma) - 1e-5
    )
