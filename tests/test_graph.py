"""FICGraph: accuracy against known truth, invariances, and awkward series."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.signal import butter, sosfiltfilt
from sklearn.base import clone

from umax_fic import Coefficient, ConditionalMean, FICGraph, InputError, Network, Quantile
from umax_fic.brain.simulate_series import compute_edge_f1, random_graph
from umax_fic.focused.penalties import PENALTIES
from umax_fic.graphs.baselines import GlassoGraph, NeighbourhoodGraph

ORACLE = Path(__file__).parent / "data/oracles/graphs"
TRUTH = random_graph(16, seed=7)
SCAN, NEW = TRUTH.sample(200, seed=7), TRUTH.sample(600, seed=8)
FOCUS = Network(["R2", "R5"])


def stack_coefficients(graph):
    return np.stack([graph.instant_, graph.lag_])


def select_incident_edges(graph, region):
    return graph.edges_[(graph.edges_.source == region) | (graph.edges_.target == region)]


def test_accuracy_exceeds_the_r_packages_on_their_series():
    def read_matrix(name, rows, columns):
        table, values = pd.read_csv(ORACLE / name), np.zeros((68, 68))
        values[table[rows], table[columns]] = table["value"]
        return values

    series, holdout = (pd.read_csv(ORACLE / name) for name in ("series.csv", "holdout.csv"))
    graph, K = FICGraph().fit(series), read_matrix("true_K.csv", "i", "j")
    assert compute_edge_f1(graph.instant_ != 0, K + K.T != 0) > 0.9  # graphicalVAR: 0.859
    assert (
        compute_edge_f1(graph.granger_, read_matrix("true_Gamma.csv", "target", "source") != 0)
        > 0.76
    )
    assert graph.mspe(holdout) < 0.861 / 1.3  # GraphicalLassoCV: 0.861


def test_a_long_series_recovers_the_true_coefficients():
    scan = TRUTH.sample(20_000, seed=9)
    graph, K, sd = FICGraph().fit(scan), TRUTH.precision, scan.std().to_numpy()
    true = np.stack([np.eye(16) - K, K @ TRUTH.lag]) * sd / sd[:, None]
    np.testing.assert_allclose(stack_coefficients(graph), true, atol=0.04)
    is_one_way = ~(TRUTH.lag_edges & TRUTH.lag_edges.T)  # opposite arrows cancel in lag asymmetry
    assert compute_edge_f1(graph.granger_ & is_one_way, TRUTH.lag_edges & is_one_way) == 1


@pytest.mark.parametrize(("volumes", "p"), [(200, 68), (100, 120), (200, 12)])
def test_band_passed_noise_has_almost_no_edges(volumes, p):
    band = butter(4, [0.01, 0.08], "bandpass", fs=0.5, output="sos")
    white = np.random.default_rng(p).standard_normal((volumes, p))
    graph = FICGraph().fit(sosfiltfilt(band, white, axis=0))
    density = graph.edges_.kind.value_counts() / (p * (p - 1))
    assert density.get("lag", 0) <= 0.02 and 2 * density.get("instant", 0) <= 0.05
    assert 0.18 < graph.effective_n_ / volumes < 0.38  # twice the bandwidth times the TR is 0.28


@pytest.mark.parametrize("seed", range(3))
def test_units_names_and_order_change_nothing(seed):
    rng = np.random.default_rng(seed)
    order, gain = rng.permutation(16), 10 ** rng.uniform(-6, 6, 16)
    offset = gain * rng.uniform(-1e3, 1e3, 16)

    def transform_scan(scan):
        return (scan * gain + offset).iloc[:, order].rename(columns=lambda name: f"<{name[::-1]}>")

    graph = FICGraph(FOCUS).fit(SCAN)
    other = FICGraph(Network(["<2R>", "<5R>"])).fit(transform_scan(SCAN))
    expected = stack_coefficients(graph)[:, order][:, :, order]
    np.testing.assert_allclose(stack_coefficients(other), expected, atol=1e-6)
    assert other.fic_ == pytest.approx(graph.fic_)
    errors = other.predict(transform_scan(NEW)) - transform_scan(graph.predict(NEW))
    assert np.abs(errors / gain[order]).max().max() < 1e-5


def test_no_pair_crosses_a_run_or_a_censored_volume():
    censored = SCAN[:100].copy()
    censored.iloc[[20, 21, 50]] = np.nan
    graph = FICGraph().fit(censored)
    assert graph.n_pairs_ == len(graph.predict(censored)) == 94
    runs = [SCAN[:50], SCAN[50:100]]
    graph, moved = FICGraph().fit(runs), FICGraph().fit([runs[0], runs[1].iloc[:, ::-1] + 900])
    assert graph.n_pairs_ == len(graph.predict(runs)) == 98
    np.testing.assert_allclose(stack_coefficients(moved), stack_coefficients(graph), atol=1e-8)
    assert moved.mspe(NEW - 300) == pytest.approx(graph.mspe(NEW), rel=0.1)


def test_prediction_is_independent_of_the_predicted_value():
    graph, changed = FICGraph().fit(SCAN), NEW.copy()
    changed.loc[30, "R3"] += 5
    np.testing.assert_allclose(
        graph.predict(changed).loc[29, "R3"], graph.predict(NEW).loc[29, "R3"]
    )


@pytest.mark.parametrize("graph", [FICGraph(), GlassoGraph(0.1), NeighbourhoodGraph(lam=0.1)])
@pytest.mark.parametrize("volume_count", [12, 300])
def test_offsets_of_new_runs_shift_predictions_and_change_no_error(graph, volume_count):
    graph, run = clone(graph).fit(SCAN), NEW[:volume_count]
    offset = np.r_[100, 1.5, -0.3, np.zeros(13)]
    expected = pd.concat([graph.predict(run), graph.predict(run) + offset])
    np.testing.assert_allclose(graph.predict([run, run + offset]), expected, atol=1e-9)
    assert graph.mspe([run, run + offset], FOCUS) == pytest.approx(graph.mspe([run, run], FOCUS))


def test_centring_a_short_run_does_not_lower_the_error_on_noise():
    rng = np.random.default_rng(0)
    graph = FICGraph().fit(rng.normal(size=(5000, 4)))
    assert 1.05 < graph.mspe(list(rng.normal(size=(500, 11, 4)))) < 1.2  # 1 + 1/8; own mean: 0.91


def test_a_run_too_short_to_centre_keeps_the_training_means_or_is_refused():
    graph = FICGraph().fit(SCAN)
    z = ((NEW[:2] - graph.center_) / graph.scale_).to_numpy()
    expected = graph.center_ + graph.scale_ * (graph.instant_ @ z[1] + graph.lag_ @ z[0])
    np.testing.assert_allclose(graph.predict(NEW[:2]).iloc[0], expected)
    with pytest.raises(InputError, match="too few to centre"):
        graph.predict(NEW[:2].assign(R1=100.0))


@pytest.mark.parametrize("value", [0.0, 0.1, 1e9 / 3, np.nan])
def test_an_empty_region_is_named_and_unconnected(value):
    scan = SCAN.copy()
    scan.insert(3, "Outside", value)
    graph = FICGraph(Network(["R2", "R5", "Outside"]), protected=["Outside"]).fit(scan)
    assert graph.empty_ == ["Outside"] and select_incident_edges(graph, "Outside").empty
    pd.testing.assert_frame_equal(graph.edges_, FICGraph(FOCUS).fit(SCAN).edges_)
    assert graph.to_networkx().degree["Outside"] == 0
    with pytest.raises(InputError, match="all empty"):
        FICGraph(Network("Outside")).fit(scan)


@pytest.mark.parametrize("penalty", [None, "l1", "l2"])
def test_duplicated_and_collinear_regions(penalty):
    def add_collinear_regions(scan):
        return scan.assign(Copy=-2 * scan.R1, Sum=scan.R3 + scan.R4)

    graph = FICGraph(penalty=penalty).fit(add_collinear_regions(SCAN))
    assert graph.edges_.weight.abs().max() < 2
    assert graph.edges_.query("source == 'R1' and target == 'Copy'").weight.min() < -0.5
    assert graph.mspe(add_collinear_regions(NEW)) < FICGraph(penalty=penalty).fit(SCAN).mspe(NEW)


@pytest.mark.parametrize(("p", "volumes"), [(150, 40), (30, 21), (2, 21)])
def test_few_volumes(p, volumes):
    truth = random_graph(max(p, 4), seed=1)
    scan, new = (truth.sample(n, seed=n).iloc[:, :p] for n in (volumes, 300))
    graph = FICGraph().fit(scan)
    assert np.isfinite(graph.fic_)
    assert graph.mspe(new) < np.mean(((new - scan.mean()) / graph.scale_) ** 2)


def test_rules_and_protected_terms():
    noisy = TRUTH.sample(80, seed=3)
    either, both = (FICGraph(FOCUS, rule=rule).fit(noisy).instant_ != 0 for rule in ("or", "and"))
    assert (either >= both).all() and either.sum() > both.sum() and (both == both.T).all()
    plain = FICGraph(rule="and").fit(SCAN)
    j = np.flatnonzero((plain.instant_[0] == 0) & (plain.lag_[0] == 0))[-1]
    graph = FICGraph(protected={"R1": [f"R{j + 1}", f"R{j + 1}[t-1]"]}, rule="and").fit(SCAN)
    assert graph.instant_[0, j] != 0 and graph.instant_[j, 0] != 0 and graph.lag_[0, j] != 0
    assert np.count_nonzero(FICGraph(protected="R4").fit(SCAN).instant_[:, 3]) == 15


@pytest.mark.parametrize("penalty", PENALTIES)
def test_every_penalty_finds_the_graph(penalty):
    graph = clone(FICGraph(FOCUS, penalty=penalty)).fit(SCAN)
    assert compute_edge_f1(graph.instant_ != 0, TRUTH.instant_edges) > 0.7
    assert graph.mspe(NEW) < 1.15 * FICGraph(FOCUS).fit(SCAN).mspe(NEW)


def test_network_weights_count_by_relative_size():
    weighted = FICGraph(Network({"R2": -7.0, "R5": 7.0, "R9": 0.0})).fit(SCAN)
    np.testing.assert_allclose(
        stack_coefficients(weighted), stack_coefficients(FICGraph(FOCUS).fit(SCAN))
    )


def test_the_slides_focuses():
    mean = FICGraph(ConditionalMean(SCAN[:20])).fit(SCAN)
    quantile = FICGraph(Quantile(0.9, SCAN[:20])).fit(SCAN)
    np.testing.assert_allclose(stack_coefficients(quantile), stack_coefficients(mean))
    assert (quantile.nodes_.se > mean.nodes_.se).all()
    values = FICGraph(Coefficient("R1")).fit(SCAN).instant_[:, 0]
    assert (values[TRUTH.instant_edges[0]] != 0).all()


@pytest.mark.parametrize(
    ("settings", "series", "message"),
    [
        ({"focus": Network(["r2", "R99"])}, SCAN, r"(?s)2 problems.*Did you mean R2"),
        ({"focus": ["R2"]}, SCAN, "pass Network"),
        ({"focus": ConditionalMean({"R1": np.nan})}, SCAN, "missing value"),
        ({"protected": {"R1": "R2[t-2]"}}, SCAN, r"Did you mean R2\[t-1\]"),
        ({"rule": "xor"}, SCAN, "'or' or 'and'"),
        ({"penalty": "l3"}, SCAN, "Unknown penalty"),
        ({}, SCAN[:10], "20 pairs"),
        ({}, SCAN * np.nan, "20 pairs"),
        ({}, SCAN.R1, "volumes x regions"),
        ({}, [], "volumes x regions"),
        ({}, SCAN.assign(R3="x"), "numbers only"),
        ({}, SCAN.assign(R3=np.inf), "inf for region 'R3'"),
        ({}, SCAN.rename(columns={"R2": "R1"}), "repeats"),
        ({}, [SCAN, SCAN.drop(columns="R4")], "Run 2.*R4"),
    ],
)
def test_bad_input_names_its_cause(settings, series, message):
    with pytest.raises(InputError, match=message):
        FICGraph(**settings).fit(series)
