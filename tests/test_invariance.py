"""Results are invariant to the order of runs and tables, dropped rows, the rest of a batch."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import umax_fic as uf
from umax_fic.brain.series import read_series
from umax_fic.brain.simulate_series import demo_graph
from umax_fic.graphs.multi_subject import fit_group
from umax_fic.unambiguous.norms import L2, LInf

INPUTS = Path(__file__).parent / "data" / "inputs"


@pytest.fixture(scope="module")
def series():
    return demo_graph(0).sample(300, 1).iloc[:, :10]


@pytest.fixture(scope="module")
def graph(series):
    return uf.FICGraph().fit(series[:200])


def test_the_order_of_runs_and_of_subjects_changes_no_edge(series):
    a, b, c = series[:90], series[90:180], series[180:]
    first, second = (uf.FICGraph().fit(runs).edges_ for runs in ([a, b, c], [c, b, a]))
    pd.testing.assert_frame_equal(first, second)
    groups = [fit_group(uf.FICGraph(), dict(enumerate(runs))) for runs in ([a, b, c], [b, c, a])]
    pd.testing.assert_frame_equal(groups[0].pooled.edges_, groups[1].pooled.edges_)
    pd.testing.assert_frame_equal(groups[0].subjects[0].edges_, groups[1].subjects[2].edges_)


@pytest.mark.parametrize("step", [1, 0.72])
def test_no_pair_crosses_rows_dropped_from_a_frame(series, step):
    run = series[:100].set_axis(np.arange(100) * step)
    dropped, censored = run.drop(run.index[[20, 21, 50]]), run.to_numpy(copy=True)
    censored[[20, 21, 50]] = np.nan
    graph = uf.FICGraph().fit(dropped)
    assert graph.n_pairs_ == len(graph.predict(dropped)) == 94
    np.testing.assert_allclose(graph.lag_, uf.FICGraph().fit(censored).lag_, atol=1e-9)


def test_no_pair_crosses_concatenated_frames(series):
    runs = [series[:50], series[50:100].reset_index(drop=True) + 100]
    assert uf.FICGraph().fit(pd.concat(runs)).n_pairs_ == 98


@pytest.mark.parametrize("drift", [0, 1.5])
def test_a_single_pair_keeps_the_training_means(graph, series, drift):
    new = series[200:202] + drift * graph.scale_
    previous, current = ((new - graph.center_) / graph.scale_).to_numpy()
    expected = graph.center_ + graph.scale_ * (graph.instant_ @ current + graph.lag_ @ previous)
    np.testing.assert_allclose(graph.predict(new).iloc[0], expected)


def test_prediction_ignores_the_regions_current_value(graph, series):
    changed = series[200:].copy()
    changed.iloc[-1, 0] += 3 * graph.scale_[0]
    expected = graph.predict(series[200:]).iloc[-1, 0]
    assert graph.predict(changed).iloc[-1, 0] == pytest.approx(expected)


def test_run_with_offset_is_centred_or_rejected(graph, series):
    new = series[200:] - series[200:].mean() + graph.center_
    np.testing.assert_allclose(graph.predict(new + 1e3), graph.predict(new) + 1e3)
    with pytest.raises(uf.InputError, match="too few to centre"):
        graph.predict(new[:5] + 1e3)


@pytest.mark.parametrize("names", [("s1", "s10", "s2"), ("anna", "ann", "bo")])
def test_censoring_tables_follow_the_names_of_their_series(tmp_path, series, names):
    for k, name in enumerate(names):
        series[60 * k : 60 * k + 60].to_csv(tmp_path / f"{name}.tsv", sep="\t", index=False)
        flags = pd.DataFrame({"framewise_displacement": (np.arange(60) == 10 + k).astype(int)})
        flags.to_csv(tmp_path / f"{name}_outliers.csv", index=False)
    tables = sorted(tmp_path.glob("*.csv"))
    for censor in (tables, tables[::-1]):
        for subject_series in read_series(tmp_path / "*.tsv", censor=censor):
            assert (
                subject_series.runs[0].iloc[10 + names.index(subject_series.subject)].isna().all()
            )


def test_invalid_atlas_gives_one_error():
    atlas, labels = INPUTS / "atlas_1to5.nii.gz", INPUTS / "labels_dseg.tsv"
    with pytest.raises(uf.InputError, match="no name for") as error:
        read_series(INPUTS / "bold.nii.gz", atlas=atlas, labels=labels)
    assert len(error.value.problems) == 1


def test_norms_by_name():
    S = uf.SolutionSet(np.eye(2), [1, 1], 3, 0.5, prior="l2", noise="linf")
    assert (S.prior, S.noise) == (L2(), LInf())
    assert uf.ambiguity(S, [1, 1]).width == pytest.approx(2, rel=1e-4)


def test_lag_edge_is_reported_with_its_predictive_sign():
    noise = np.random.default_rng(0).multivariate_normal([0, 0], [[1, 0.8], [0.8, 1]], 3000)
    x = np.zeros_like(noise)
    for t in range(1, len(x)):
        x[t] = np.array([[0.8, 0.0], [0.4, 0.5]]) @ x[t - 1] + noise[t]
    frame = pd.DataFrame(x, columns=["A", "B"])
    study = uf.graph_study(frame, baselines=False, n_boot=10, progress=False)
    lag_edge = study.edges.set_index(["source", "target", "kind"]).loc["A", "B", "lag"]
    assert lag_edge["weight"] < 0  # 0.4 - 0.8 * 0.8, given A's present value
    z = (x - x.mean(axis=0)) / x.std(axis=0)
    assert lag_edge["effect"] == pytest.approx(np.linalg.lstsq(z[:-1], z[1:, 1])[0][0])
    assert f"A → B (+{lag_edge['effect']:.2f})" in study.headline


def test_large_variable_gain_is_not_reported_as_chance(series):
    study = uf.graph_study(series, baselines=False, n_boot=0, progress=False)
    study.comparison[["mspe", "se"]] = [[0.26, 0.0], [0.75, 0.3]]
    assert "by 65%, but unevenly" in study.headline and "chance" not in study.headline


@pytest.mark.parametrize("option", [{"confounds": ["site"]}, {"sites": "site"}])
def test_a_confound_that_is_the_target_is_named_before_any_fit(option):
    table = pd.DataFrame({"dx": [0, 1] * 15, "site": ["a", "b"] * 15})
    images = np.random.default_rng(0).normal(size=(3, 3, 3, 30))
    with pytest.raises(uf.InputError, match="wholly determined by site"):
        uf.biomarker_study(table, images, target="dx", **option)
