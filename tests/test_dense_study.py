"""`n_factors` and the dense estimate in a graph study, its saved files and the command line."""

from pathlib import Path

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from test_dense_graph import NEW, SCAN
from typer.testing import CliRunner

import umax_fic as uf
from umax_fic.cli import app
from umax_fic.graphs.lagged_design import build_lag_pairs
from umax_fic.graphs.uncertainty import select_focus_volumes
from umax_fic.studies.graph.graph_stages import compute_focus_ambiguity


@pytest.mark.parametrize(("text", "n_factors"), [("6", 6), ("auto", "auto")])
def test_saved_study_predicts_as_the_estimator(tmp_path, text, n_factors):
    SCAN.to_csv(path := tmp_path / "rest.tsv", sep="\t", index=False)
    options = ["--factors", text, "--no-baselines", "--bootstrap", "2", "--out", tmp_path / "out"]
    result = CliRunner().invoke(app, list(map(str, ["graph", path, *options])))
    assert result.exit_code == 0, result.output
    study, graph = uf.load(tmp_path / "out"), uf.FICGraph(n_factors=n_factors).fit(SCAN)
    assert f"departures from {graph.n_factors_} shared factors" in study.report
    for dense in (False, True):
        assert_allclose(study.predict(NEW, dense=dense), graph.predict(NEW, dense=dense), atol=1e-6)


@pytest.mark.parametrize("text", ["-1", "2.5", "many", "30"])
def test_dry_run_refuses_an_invalid_factor_count(tmp_path, text):
    SCAN.to_csv(path := tmp_path / "rest.tsv", sep="\t", index=False)
    result = CliRunner().invoke(app, ["graph", str(path), "--factors", text, "--dry-run"])
    assert result.exit_code == 1 and "--factors must be" in result.output


def test_result_without_a_dense_estimate_is_refused():
    study = uf.load(Path(__file__).parent / "data/saved/graph")
    with pytest.raises(uf.InputError, match="`dense=True` needs"):
        study.predict(NEW, dense=True)


def test_plausible_range_around_factors_matches_cvxpy():
    focus, pairs = uf.Network(["R1", "R2"]), build_lag_pairs(SCAN)
    graph = uf.FICGraph(focus, n_factors=6).fit(SCAN)
    A, b, x = pairs.Z[:, 1:], pairs.Z[:, 0], cp.Variable(59)
    z = A[select_focus_volumes(focus, pairs)[:, 0]].mean(axis=0)
    fitted, null = graph.coef_[0, 1:], graph.null_coef_[0, 1:]
    max_rss = np.sum((A @ fitted - b) ** 2) * (1 + np.sqrt(2 / graph.effective_n_))
    constraints = [
        cp.norm1(x - null) <= np.abs(fitted - null).sum(),
        cp.norm2(A @ x - b) <= np.sqrt(max_rss),
    ]
    expected = [cp.Problem(goal(z @ x), constraints).solve() for goal in (cp.Minimize, cp.Maximize)]
    assert_allclose(compute_focus_ambiguity(graph, SCAN, ["R1"]).iloc[0, :2], expected, atol=3e-3)
