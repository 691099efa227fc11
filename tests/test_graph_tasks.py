"""Task regressors as protected inputs, their effects on connections, and one named connection."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy.signal import lfilter

import umax_fic as uf
from umax_fic.graphs.column_blocks import TaskSeries
from umax_fic.graphs.connection import estimate_connection
from umax_fic.graphs.lagged_design import build_lag_pairs

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

OPTIONS = {"baselines": False, "n_boot": 0, "n_subject_graphs": 2, "progress": False}
TASK = pd.DataFrame({"go": 1.0 * (np.arange(300) // 10 % 2)})


def simulate_task_scan(seed, effect=0.0):
    """The task drives four autoregressions, and changes the coefficient of A in B by `effect`."""
    innovations, task = np.random.default_rng(seed).normal(size=(300, 4)), TASK["go"].to_numpy()
    innovations[:, 1] += effect * (task - 0.5) * innovations[:, 0]
    coefficients = zip("ABCD", [0.3, 0.3, 0.6, 0.8], innovations.T, strict=True)
    return pd.DataFrame({name: lfilter([1], [1, -a], e + 3 * task) for name, a, e in coefficients})


@pytest.mark.parametrize("n_lags", [1, 2])
def test_co_activation_makes_no_edge(n_lags):
    scan = simulate_task_scan(0)
    assert (uf.FICGraph(n_lags=n_lags).fit(scan).edges_["kind"] != "self").sum() >= 4
    graph = uf.FICGraph(n_lags=n_lags).fit(scan, inputs=TASK)
    assert set(graph.edges_["kind"]) == {"self"} and graph.task_edges_.empty


def test_inputs_follow_their_runs_and_censored_volumes():
    scan = simulate_task_scan(1, 1.0)
    scan.iloc[[30, 31, 200]] = np.nan
    runs, inputs = [scan[:175], scan[175:]], [TASK[:175], TASK[175:]]
    graph = uf.FICGraph().fit(runs, inputs=inputs)
    assert graph.task_edges_[["lag", "source", "target"]].iloc[0].tolist() == [0, "A", "B"]
    swapped = uf.FICGraph().fit(runs[::-1], inputs=[1000 * each + 5 for each in inputs[::-1]])
    np.testing.assert_allclose(swapped.coef_, graph.coef_, atol=1e-8)


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        (TASK[1:], "299 rows"),
        (TASK.shift(), "finite"),
        (TASK.assign(go="x"), "numbers"),
        (np.eye(300), "degrees of freedom"),
    ],
)
def test_invalid_inputs_name_their_cause(inputs, message):
    with pytest.raises(uf.InputError, match=message):
        uf.FICGraph().fit(simulate_task_scan(0), inputs=inputs)


def test_the_wide_estimate_of_a_connection_is_least_squares():
    pairs = build_lag_pairs(simulate_task_scan(0))
    for connection, columns, index in [
        ("A ~ C", pairs.Z[:, 1:], 1),
        ("A ~ C[t-1]", pairs.before, 2),
    ]:
        table = estimate_connection(pairs, connection).set_index("method")
        expected = sm.OLS(pairs.now[:, 0], columns).fit().params[index]
        assert table["estimate"]["wide model"] == pytest.approx(expected, abs=1e-5)


def test_a_task_effect_is_within_its_interval():
    series = TaskSeries.from_inputs(simulate_task_scan(2, 0.8), TASK)
    row = estimate_connection(pairs := build_lag_pairs(series), "B ~ A:go").iloc[0]
    assert 0.3 < row["low"] < 0.8 * pairs.scale[0] / pairs.scale[1] < row["high"]


def test_a_study_tests_task_effects_within_and_between_groups():
    series = {f"sub-{k}": simulate_task_scan(k, 0.8 * (k % 2)) for k in range(20)}
    table = pd.DataFrame({"participant_id": list(series), "group": ["control", "patient"] * 10})
    study = uf.graph_study(series, events=TASK, participants=table, target="group", **OPTIONS)
    assert not study.edges["directed"].any()
    for tests in (study.task_effects, study.directed_edge_tests):
        top = tests.nsmallest(1, "p_value").squeeze()
        assert top[["source", "target", "lag", "condition"]].tolist() == ["A", "B", 0, "go"]
        assert top["q_value"] < 0.05 and top["effect"] > 0
    assert "A – B by go" in study.headline and study.connectivity.mean().abs().max() < 0.05
