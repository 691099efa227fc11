"""Arrows, lags and skewness; short runs and linearly dependent regions."""

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

import umax_fic as uf
from umax_fic.brain.simulate_series import compute_edge_f1, random_graph
from umax_fic.graphs.multi_subject import build_pooled_pairs

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

OPTIONS = {"baselines": False, "n_boot": 0, "n_subject_graphs": 2, "progress": False}


def fit_pooled(subjects):
    return uf.FICGraph().fit(build_pooled_pairs(dict(enumerate(subjects)), None))


def list_arrows(graph):
    arrows = graph.edges_.query("kind == 'lag' and granger")
    return set(arrows[["source", "target", "lag"]].itertuples(index=False, name=None))


def simulate_reversible(rng, volume_count):
    """Four pairs of correlated regions, without any delay."""
    covariance = np.kron(np.eye(4), [[1, 0.6], [0.6, 1]])
    innovations = rng.multivariate_normal(np.zeros(8), covariance, volume_count + 30)
    return lfilter([0.7], [1, -0.7], innovations, axis=0)[30:]


@pytest.mark.parametrize(("subject_count", "volume_count"), [(20, 240), (3, 1500)])
@pytest.mark.parametrize("noise_autocorrelation", [0.0, 0.3])
def test_measurement_noise_makes_no_arrows(subject_count, volume_count, noise_autocorrelation):
    rng = np.random.default_rng(0)
    noise = rng.normal(size=(subject_count, volume_count, 8)) * np.tile([0, 0.8], 4)
    noise = lfilter([1], [1, -noise_autocorrelation], noise, axis=1)
    graph = fit_pooled([simulate_reversible(rng, volume_count) + each for each in noise])
    assert list_arrows(graph) == set() and graph.instant_[[0, 2, 4, 6], [1, 3, 5, 7]].min() > 0.2


def test_no_arrow_of_real_scans_survives_time_reversal(real_data):
    files = sorted((real_data / "abide_series/series").glob("*.tsv.gz"))[:60]
    scans = [pd.read_csv(file, sep="\t").to_numpy()[:, 40:70] for file in files]
    forward, backward = (list_arrows(fit_pooled([s[::step] for s in scans])) for step in (1, -1))
    assert len(forward) >= 5 and not forward & backward


def simulate_two_lags(seed, volume_count=300):
    scan = pd.DataFrame(
        np.random.default_rng(seed).normal(size=(volume_count, 4)), columns=[*"ABCD"]
    )
    scan["B"] += 0.8 * scan["A"].shift(2, fill_value=0)
    scan["D"] -= 0.6 * scan["C"].shift(1, fill_value=0)
    return scan


@pytest.mark.parametrize(
    "options", [{"n_lags": "auto"}, {"n_lags": 3}, {"n_lags": 2, "penalty": "l1", "n_factors": 1}]
)
def test_each_arrow_is_found_at_its_lag(options):
    graph, new = uf.FICGraph(**options).fit(simulate_two_lags(0)), simulate_two_lags(1, 1000)
    assert list_arrows(graph) == {("A", "B", 2), ("C", "D", 1)}
    assert graph.to_networkx().number_of_edges() == len(graph.edges_)
    changed = new.copy()
    changed.loc[50, "B"] += 3
    row = 50 - graph.n_lags_
    assert graph.predict(changed)["B"][row] == pytest.approx(graph.predict(new)["B"][row])
    assert np.var(graph.predict(new)["B"] - new["B"][graph.n_lags_ :].to_numpy()) < 1.15


def test_a_study_with_two_lags_is_saved_and_predicts(tmp_path):
    series = {f"sub-{k}": simulate_two_lags(k, 120) for k in range(3)}
    series["sub-2"].iloc[np.r_[2:80:3, 92:120]] = np.nan  # under 20 pairs have both lags
    study = uf.graph_study(series, "A", n_lags=2, **OPTIONS | {"n_boot": 2, "baselines": True})
    arrow = study.edges.query("directed and lag == 2").squeeze()
    assert arrow["effect"] == pytest.approx(0.8 / np.hypot(1, 0.8), abs=0.1)
    assert "A → B at lag 2" in study.headline and study.comparison["mspe"].notna().all()
    loaded, new = uf.load(study.save(tmp_path / "graph")), simulate_two_lags(9)
    assert np.corrcoef(loaded.predict(new)["B"], new["A"][:-2])[0, 1] > 0.9


@pytest.mark.parametrize(
    "options",
    [{"n_lags": 0}, {"n_lags": 1.5}, {"n_lags": 500}, {"direction": "up"}, {"rule": "xor"},
     {"penalty": "l3"}, {"connection": "A"}, {"connection": "A ~ A[t-1]"}, {"connection": "A ~ E"}],
)  # fmt: skip
def test_invalid_graph_options_are_named(options):
    with pytest.raises(uf.InputError, match=next(iter(options))):
        uf.graph_study(simulate_two_lags(0), **options, **OPTIONS)


def test_penalty_rule_and_protected_terms_reach_the_estimator():
    scan = random_graph(8).sample(80)
    options = {"penalty": "scad", "rule": "and", "protected": ["R3", "R4[t-1]"]}
    study = uf.graph_study(scan, **options, **OPTIONS)
    np.testing.assert_array_equal(study.model["lag"], uf.FICGraph(**options).fit(scan).lag_)
    assert study.model["lag"][:, 3].all()


@pytest.mark.parametrize(
    ("distribution", "expected"), [("exponential", {("C", "B"), ("B", "A")}), ("normal", set())]
)
def test_skewness_orients_only_skewed_series(distribution, expected):
    sources = getattr(np.random.default_rng(0), distribution)(size=(1500, 3))
    scan = pd.DataFrame(sources, columns=[*"ABC"])
    scan["B"] += 0.6 * scan["C"]
    scan["A"] -= 0.4 * scan["B"]
    study = uf.graph_study(scan, direction="skewness", **OPTIONS)
    arrows = study.edges.query("directed")[["source", "target"]]
    assert set(arrows.itertuples(index=False, name=None)) == expected
    assert (
        "no hidden common cause" in study.headline and f"{len(expected)} arrows" in study.headline
    )


@pytest.mark.parametrize(("run_count", "run_length"), [(14, 6), (25, 4), (1, 22)])
def test_short_runs_with_their_own_baselines_give_the_true_autoregressions(run_count, run_length):
    rng, expected = np.random.default_rng(0), [0.7, 0.1, 0.4, 0.4]
    shape = 4000 // (run_count * run_length), run_count, run_length + 30, 4
    innovations = rng.normal(size=shape)
    innovations[..., 1] += innovations[..., 0]
    runs = np.stack(
        [lfilter([1], [1, -a], innovations[..., k]) for k, a in enumerate(expected)], -1
    )
    runs = runs[:, :, 30:] + rng.normal(0, 2, (*shape[:2], 1, 4))
    graph = fit_pooled([list(subject) for subject in runs])
    np.testing.assert_allclose(graph.lag_.diagonal(), expected, atol=0.08)
    assert list_arrows(graph) == set()


def remove_mean(values):
    return values - values.mean(axis=1, keepdims=True)


def remove_components(values):
    basis = np.linalg.qr(np.random.default_rng(1).normal(size=(values.shape[1], 2)))[0]
    return values - values @ basis @ basis.T


def regress_out_mean(values):
    mean = values.mean(axis=1, keepdims=True)
    return values - mean @ np.linalg.lstsq(mean, values)[0]


PROJECTIONS = {
    "average reference": remove_mean,
    "rounded and standardised": lambda x: (remove_mean(x) / remove_mean(x).std(axis=0)).round(2),
    "two references": lambda x: np.hstack([remove_mean(half) for half in np.hsplit(x, 2)]),
    "global signal regression": regress_out_mean,
    "removed components": remove_components,
}


@pytest.mark.parametrize("projection", PROJECTIONS)
def test_a_projection_adds_no_edges(projection):
    rng, truth = np.random.default_rng(0), random_graph(20, 1)
    independent = rng.normal(size=(2000, 20)) * rng.uniform(0.7, 1.4, 20)
    assert np.count_nonzero(uf.FICGraph().fit(PROJECTIONS[projection](independent)).instant_) <= 4
    graph = uf.FICGraph().fit(PROJECTIONS[projection](truth.sample(2000).to_numpy()))
    assert compute_edge_f1(graph.instant_ != 0, truth.instant_edges) > 0.8


def test_referenced_subjects_with_fewer_volumes_than_regions_have_few_edges():
    scans = np.random.default_rng(0).normal(size=(12, 28, 30))
    assert np.count_nonzero(fit_pooled(map(remove_mean, scans)).instant_) <= 10


def test_a_total_column_gets_no_edges_and_changes_no_others():
    scan = random_graph(6).sample(300)
    study = uf.graph_study(scan.assign(total=scan.sum(axis=1)), **OPTIONS)
    np.testing.assert_allclose(study.edges["weight"], uf.FICGraph().fit(scan).edges_["weight"])
    assert "sum of other" in study.dropped.set_index("left_out")["reason"]["total"]
