"""The baseline graphs against R's packages, and on series that are ill-conditioned."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.signal import butter, sosfiltfilt
from sklearn.base import clone

from umax_fic import ConvergenceError, InputError
from umax_fic.brain.simulate_series import compute_edge_f1, random_graph
from umax_fic.graphs.baselines import (
    GlassoGraph,
    NeighbourhoodGraph,
    TSCGMGraph,
    build_baseline_graphs,
)
from umax_fic.graphs.lagged_design import build_lag_pairs
from umax_fic.graphs.undirected import compute_edge_instability, compute_second_moment, fit_chain
from umax_fic.solvers.gram_lasso import compute_deviance, solve_graphical_lasso

ORACLES = Path(__file__).parent / "data/oracles/graphs"


def read_matrix(name, rows="i", columns="j"):
    entries, full = pd.read_csv(ORACLES / f"{name}.csv"), np.zeros((68, 68))
    full[entries[rows], entries[columns]] = entries.get("value", 1.0)
    return full + np.triu(full, 1).T if rows == "i" else full


def build_adjacency(graph):
    edges, adjacency = graph.edges_.query("kind == 'instant'"), np.zeros((68, 68), bool)
    adjacency[edges.source, edges.target] = True
    return adjacency | adjacency.T


@pytest.fixture(scope="module")
def series():
    return pd.read_csv(ORACLES / "series.csv").to_numpy()


@pytest.mark.parametrize("lam", ["0.10", "0.25"])
def test_glasso_matches_r(series, lam):
    expected = read_matrix(f"peers/glasso_{lam}_K")
    assert_allclose(
        solve_graphical_lasso(np.corrcoef(series.T), float(lam), tol=1e-13).K, expected, atol=1e-6
    )
    graph = GlassoGraph(float(lam)).fit(series)
    assert_allclose(graph.precision_, expected, atol=1e-3)
    assert compute_edge_f1(build_adjacency(graph), expected != 0) > 0.995


def test_cross_validation_agrees_with_scikit_learn(series):
    graph = GlassoGraph().fit(series)
    assert graph.lam_ == pytest.approx(0.10164, rel=0.1)
    held_out = compute_second_moment(
        (pd.read_csv(ORACLES / "holdout.csv").to_numpy() - graph.center_) / graph.scale_
    )
    expected = compute_deviance(held_out, read_matrix("peers/sklearn_cv_K"))
    assert compute_deviance(held_out, graph.precision_) < expected + 0.1


def test_stars_agrees_with_huge(series):
    expected = pd.read_csv(ORACLES / "peers/huge_glasso_stars_path.csv")[8:20:3]
    actual = list(
        compute_edge_instability(build_lag_pairs(series).volumes, expected.iloc[:, 0].to_numpy())
    )
    assert_allclose(
        actual, expected.variability / 2, rtol=0.15
    )  # huge's is twice Liu's instability
    graph = GlassoGraph("stars").fit(series)
    assert (
        0.20320 * 0.95 < graph.lam_ < 0.21999
    )  # huge's grid points on either side of the crossing


@pytest.mark.parametrize("rule", ["and", "or"])
def test_neighbourhood_selection_matches_huge(series, rule):
    graph = NeighbourhoodGraph(rule, lags=False, lam=0.2).fit(series)
    assert_allclose(
        graph.instant_, read_matrix("peers/huge_mb_coef", "response", "predictor"), atol=1e-4
    )
    assert np.array_equal(build_adjacency(graph), read_matrix(f"peers/huge_mb_{rule}_edges") != 0)


def test_tscgm_is_as_good_as_the_r_packages(series):
    graph = TSCGMGraph().fit(series)
    true_lag = read_matrix("true_Gamma", "target", "source") != 0
    assert compute_edge_f1(graph.granger_, true_lag) > 0.654  # SparseTSCGM's default
    assert (
        compute_edge_f1(build_adjacency(graph), read_matrix("peers/sparsetscgm_default_K") != 0)
        > 0.8
    )
    assert build_adjacency(graph)[np.triu(read_matrix("true_K"), 1) != 0].mean() > 0.95

    Z = (pd.read_csv(ORACLES / "holdout.csv").to_numpy() - graph.center_) / graph.scale_
    deviance = compute_deviance(
        compute_second_moment(Z[1:] - Z[:-1] @ graph.chain_.lag.T), graph.chain_.precision.K
    )
    density = -(deviance + 68 * np.log(2 * np.pi)) / 2 - np.log(graph.scale_).sum()
    assert density > -105.59  # SparseTSCGM's default; the truth gives -101.14


def test_a_chain_fit_is_optimal_in_each_matrix():
    import cvxpy as cp

    Z = build_lag_pairs(random_graph(8, seed=0).sample(60)).Z
    fit = fit_chain(compute_second_moment(Z), len(Z), 0.05, 0.08, tol=1e-5)
    now, before, off = Z[:, :8], Z[:, 8:], 1 - np.eye(8)
    lag, K = cp.Variable((8, 8)), cp.Variable((8, 8), PSD=True)
    error = cp.sum_squares((now - before @ lag.T) @ np.linalg.cholesky(fit.precision.K)) / len(Z)
    cp.Problem(cp.Minimize(error + 2 * 0.08 * cp.sum(cp.abs(cp.multiply(off, lag))))).solve(
        "CLARABEL"
    )
    E = compute_second_moment(now - before @ fit.lag.T)
    loss = cp.trace(E @ K) - cp.log_det(K) + 0.05 * cp.sum(cp.abs(cp.multiply(off, K)))
    cp.Problem(cp.Minimize(loss)).solve("CLARABEL")
    assert_allclose(fit.lag, lag.value, atol=1e-3)
    assert_allclose(fit.precision.K, K.value, atol=1e-3)


def simulate_ill_conditioned_series(kind):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((200, 24))
    if kind == "band-passed":
        return sosfiltfilt(butter(5, [0.01, 0.08], "band", fs=1 / 0.8, output="sos"), X, axis=0)
    if kind == "band-passed, with shared sources":
        X = X + 3 * rng.standard_normal((200, 3)) @ rng.standard_normal((3, 24))
        return sosfiltfilt(butter(5, [0.01, 0.08], "band", fs=1 / 0.8, output="sos"), X, axis=0)
    if kind == "more regions than volumes":
        return rng.standard_normal((25, 50)) + 3 * rng.standard_normal((25, 1))
    if kind == "duplicates":
        return np.c_[X, X[:, :2], -X[:, :1], X.sum(axis=1)]
    if kind == "delayed copy and a trend":
        return np.c_[X[1:], X[:-1, 0], np.arange(199), (-1.0) ** np.arange(199)]
    if kind == "one spike":
        return np.c_[X, np.arange(200) == 7]
    return X[:21, :2]


@pytest.mark.parametrize("name", build_baseline_graphs())
@pytest.mark.parametrize(
    "kind",
    [
        "band-passed",
        "band-passed, with shared sources",
        "more regions than volumes",
        "duplicates",
        "delayed copy and a trend",
        "one spike",
        "minimum size",
    ],
)
def test_ill_conditioned_series_give_finite_graphs(name, kind):
    X = simulate_ill_conditioned_series(kind)
    graph = build_baseline_graphs()[name].fit(X)
    centring_inflation = (graph.n_pairs_ / (graph.n_pairs_ - 2)) ** 2  # 2 pairs are left out
    assert np.isfinite(graph.edges_.weight).all() and graph.mspe(X) <= 1.05 * centring_inflation
    assert not graph.instant_.diagonal().any()


@pytest.mark.parametrize("name", build_baseline_graphs())
def test_order_units_and_empty_regions_do_not_matter(name):
    frame = random_graph(10, seed=2).sample(120)
    frame.iloc[50] = np.nan
    other = (frame * np.geomspace(1e-6, 1e6, 10)).iloc[:, ::-1].assign(flat=0 * frame.iloc[:, 0])
    first, second = (clone(build_baseline_graphs()[name]).fit(X) for X in (frame, other))
    assert second.empty_ == ["flat"] and second.n_pairs_ == 117
    assert_allclose(second.instant_[9::-1, 9::-1], first.instant_, atol=0.01)
    assert_allclose(second.lag_[9::-1, 9::-1], first.lag_, atol=0.01)


def test_an_unconverged_fit_is_an_error(series):
    with pytest.raises(ConvergenceError, match="gap"):
        solve_graphical_lasso(np.corrcoef(series[:, :5].T), 0.01, tol=-1)
    with pytest.raises(ConvergenceError, match="did not converge"):
        fit_chain(build_lag_pairs(series[:, :3]).gram, 239, 0.9, 0.01, tol=-1e-3)


@pytest.mark.parametrize(
    "graph",
    [GlassoGraph("bic"), GlassoGraph(0), NeighbourhoodGraph("xor"), NeighbourhoodGraph(lam=-1)],
)
def test_bad_options_are_named(series, graph):
    with pytest.raises(InputError, match="`lam` must be|'or' or 'and'"):
        graph.fit(series)
