"""What a graph's report draws and discloses, its exported model, and `focus_weight`."""

import shutil
from dataclasses import replace
from pathlib import Path

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from matplotlib.colors import to_rgb
from matplotlib.text import Annotation, Text

import umax_fic as uf
from umax_fic.brain.simulate_series import demo_graph, random_graph
from umax_fic.graphs.multi_subject import build_pooled_pairs
from umax_fic.graphs.uncertainty import select_focus_volumes
from umax_fic.report import graph_brains, graph_plots
from umax_fic.studies.graph.graph_stages import compute_focus_ambiguity
from umax_fic.studies.graph.narrative import select_focus_edges
from umax_fic.studies.graph.report import _format_tables

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

SAVED_GRAPH = Path(__file__).parent / "data" / "saved" / "graph"
TRUTH = random_graph(8)
FAST_OPTIONS = {"baselines": False, "n_boot": 0, "progress": False}


def test_report_and_export_hold_no_participant_id_or_path(tmp_path):
    input_directory = tmp_path / "private clinic"
    input_directory.mkdir()
    for index in range(12):
        scan = TRUTH.sample(80, index).assign(**({"R8": 0.0} if index == 2 else {}))
        scan.to_csv(input_directory / f"sub-zq{index}_timeseries.tsv", sep="\t", index=False)
    table = pd.DataFrame({"participant_id": [f"sub-zq{index}" for index in range(1, 13)]})
    table.assign(group=list("aaaaaabbbbbb")).to_csv(input_directory / "people.csv", index=False)
    study = uf.graph_study(
        input_directory / "sub-*.tsv",
        "R1",
        participants=input_directory / "people.csv",
        target="group",
        positive="a",
        run_lengths=[79, 1],
        **FAST_OPTIONS,
    )
    assert "sub-zq2" in " ".join(study.summary["notes"])
    saved, exported = study.save(tmp_path / "saved"), study.export_model(tmp_path / "exported")
    assert "sub-zq2" in (saved / "subjects.tsv").read_text()
    assert {"sub-zq0", "sub-zq12"} <= set(uf.load(saved).dropped["left_out"])
    assert "1 of 12 subject(s): Regions with no signal" in study.report
    files = [saved / "report.html", *exported.rglob("*.*")]
    texts = [path.read_bytes().decode(errors="ignore") for path in files]
    for text in [*texts, study.headline, uf.load(exported).report]:
        assert not any(word in text for word in ["sub-zq", "private clinic", tmp_path.name])
    model, new = uf.load(exported), TRUTH.sample(50, 99)
    assert len(model.subjects) == 1 and model.subject_edges.empty
    pd.testing.assert_frame_equal(model.predict(new), study.predict(new))
    with pytest.raises(uf.InputError, match="overwrite"):
        study.export_model(exported)
    assert study.export_model(exported, overwrite=True) == exported


def test_one_subjects_arrows_are_drawn_only_with_resampling_support():
    study = uf.graph_study(random_graph(20).sample(200), **FAST_OPTIONS | {"n_boot": 20})
    arrows = study.edges.query("kind == 'lag' and granger")
    drawn = select_focus_edges(study.summary, vars(study)).query("kind == 'lag'")
    assert 0 < len(drawn) < len(arrows)
    assert set(drawn.index) == set(arrows.index[arrows["stability"] >= 0.7])
    assert f"and {len(drawn)} arrow" in study.headline and "Not drawn" in study.headline
    unsampled = replace(study, edges=study.edges.drop(columns=["stability", "directed"]))
    assert "and 0 arrows" in unsampled.headline and "<td>arrow</td>" not in unsampled.report


def test_a_few_missing_coordinates_keep_the_brain_figure():
    truth = demo_graph()
    regions = truth.regions.copy()
    regions.loc[[0, 9], ["x", "y", "z"]] = np.nan
    report = uf.graph_study(truth.sample(150), "Default", regions=regions, **FAST_OPTIONS).report
    assert (
        "in three dimensions" in report and f"MNI coordinates: PCC, {regions['name'][9]}." in report
    )


def test_focus_weight_sets_the_discount_and_is_recorded():
    scan, focus = random_graph(30, 1).sample(200), uf.Network(["R1", "R2", "R3", "R4"])
    graphs = {weight: uf.FICGraph(focus, focus_weight=weight).fit(scan) for weight in (1, 10)}
    assert graphs[1].nodes_["terms"][:4].sum() < graphs[10].nodes_["terms"][:4].sum()
    np.testing.assert_array_equal(uf.FICGraph(focus).fit(scan).lag_, graphs[10].lag_)
    study = uf.graph_study(scan, focus, focus_weight=1, **FAST_OPTIONS)
    np.testing.assert_array_equal(study.model["lag"], graphs[1].lag_)
    assert study.summary["parameters"]["focus_weight"] == 1 and "no discount" in study.report


@pytest.mark.parametrize("focus_weight", [0, 0.1, -1, np.nan, np.inf, "10", None])
def test_invalid_focus_weight_is_refused(focus_weight):
    with pytest.raises(uf.InputError, match="focus_weight"):
        uf.FICGraph(focus_weight=focus_weight).fit(TRUTH.sample(50))
    with pytest.raises(uf.InputError, match="focus_weight"):
        uf.graph_study(TRUTH.sample(50), focus_weight=focus_weight, **FAST_OPTIONS)


@pytest.fixture
def invented_study():
    """A saved study with hand-written edges, regions and errors."""
    edges = pd.DataFrame(
        [
            ["A", "B", "instant", 0.2, False, np.nan, 0.9],
            ["B", "A", "lag", -0.1, True, 0.5, 0.7],
            ["A", "C", "lag", 0.6, True, 0.6, 0.65],
            ["C", "A", "lag", 0.8, False, np.nan, 1.0],
            ["B", "C", "instant", -0.9, False, np.nan, 0.4],
        ],
        columns=["source", "target", "kind", "weight", "granger", "effect", "stability"],
    )
    regions = pd.DataFrame({"name": list("ABC"), "focus": [1, 0.1, 0], "empty": False})
    comparison = pd.DataFrame(
        {"method": ["FIC graph", "dense", "lasso", "no edges"], "mspe": [0.6, 0.7, 0.57, 0.9]}
    ).assign(role=["ours", *["baseline"] * 3], se=[0, 0.02, 0.02, 0.02], note=None, mspe_all=1.0)
    comparison = comparison.assign(undirected=[2, 3, 1, 0], arrows=0, lagged=0)
    study = uf.load(SAVED_GRAPH)
    summary = study.summary | {"n_edges": {"undirected": 2, "arrows": 2, "lagged": 3}}
    return replace(study, summary=summary, edges=edges, regions=regions, comparison=comparison)


def test_values_in_the_headline(invented_study):
    for expected in [
        "2 undirected edges and 1 arrow.",
        "at the focus: B → A (+0.50); A – B (+0.20).",
        "0.600, against 0.900 with no edges and 0.570 for the best baseline, lasso.",
        "lasso is 5.0% lower, within two standard errors",
        "takes 1 undirected edges to the FIC graph's 2.",
    ]:
        assert expected in invented_study.headline


def test_values_in_the_group_table(invented_study):
    p_values = np.linspace(0.001, 0.03, 30)[::-1]
    edges = pd.concat([invented_study.edges] * 6, ignore_index=True)
    edges = edges.assign(p_value=p_values, q_value=4 * p_values, t=1.0, difference=0.1)
    table = _format_tables(invented_study.summary, vars(invented_study) | {"edges": edges})[
        "groups"
    ]
    np.testing.assert_allclose(table["p_value"], np.arange(1, 13) / 1000)
    assert list(table["kind"][:3]) == ["undirected", "lagged term", "arrow"]


def test_values_in_the_plots(invented_study):
    error_bars = graph_plots.comparison_plot(invented_study.comparison).axes[0].collections
    np.testing.assert_allclose(error_bars[2].get_segments()[0][:, 0], [0.53, 0.61])
    points = graph_plots.plot_edge_stability(invented_study.edges).axes[0].collections
    np.testing.assert_allclose(points[0].get_offsets(), [[0.2, 0.9], [0.9, 0.4]])
    np.testing.assert_allclose(points[1].get_offsets(), [[0.5, 0.7], [0.6, 0.65]])  # effects
    regions = invented_study.regions.assign(estimate=[0.5, 0.1, -0.8], low=-1, high=1, ambiguity=1)
    regions = regions.assign(plausible_low=[0.2, 0, -0.9], plausible_high=[0.7, 0.3, -0.4])
    ax = graph_plots.focus_plot(regions, most=2).axes[0]
    assert [label.get_text() for label in ax.get_yticklabels()] == ["C", "A"]
    ranges = np.array(ax.collections[0].get_segments())[..., 0]
    np.testing.assert_allclose(ranges, [[-0.9, -0.4], [0.2, 0.7]])


def test_values_of_edge_colours(invented_study):
    regions = invented_study.regions.assign(network="all")
    figure = graph_brains.plot_circle_graph(
        graph_brains.panels(invented_study.edges, regions), regions
    )
    positive, negative = (to_rgb(line.get_color()) for line in figure.legends[0].get_lines()[:2])
    assert [line.get_edgecolor()[:3] for line in figure.axes[0].patches] == [negative, positive]


def test_values_of_the_plausible_range_match_cvxpy():
    run, focus = TRUTH.sample(100), uf.Network(["R1", "R2"])
    graph = uf.FICGraph(focus).fit(run)
    pairs = build_pooled_pairs(run, graph.regions_)
    A, b = pairs.Z[:, 1:], pairs.Z[:, 0]
    z = np.average(A, axis=0, weights=select_focus_volumes(focus, pairs)[:, 0])
    fitted, x = np.r_[graph.instant_[0, 1:], graph.lag_[0]], cp.Variable(15)
    max_rss = np.sum((A @ fitted - b) ** 2) * (1 + np.sqrt(2 / graph.effective_n_))
    constraints = [cp.norm1(x) <= np.abs(fitted).sum(), cp.norm2(A @ x - b) <= np.sqrt(max_rss)]
    expected = [cp.Problem(goal(z @ x), constraints).solve() for goal in (cp.Minimize, cp.Maximize)]
    ranges = compute_focus_ambiguity(graph, run, ["R1"])
    np.testing.assert_allclose(ranges.loc["R1"], [*expected, np.ptp(expected)], atol=3e-3)


def test_values_of_exported_totals(invented_study):
    subjects = pd.concat([invented_study.subjects] * 3)
    totals = replace(invented_study, subjects=subjects)._anonymize_tables().subjects
    assert totals.to_dict("records") == [{"runs": 3, "volumes": 180, "censored": 9, "pairs": 162}]


def test_values_of_saved_files_are_verified_on_loading(tmp_path):
    directory = shutil.copytree(SAVED_GRAPH, tmp_path / "graph")
    (directory / "edges.tsv").write_text("source\ttarget\n")
    with pytest.raises(uf.InputError, match="edges.tsv has changed"):
        uf.load(directory)


def test_subjects_that_are_pooled_but_not_tested_are_a_caution():
    series = {f"sub-{k}": TRUTH.sample(60, k) for k in range(8)}
    table = pd.DataFrame({"participant_id": list(series), "group": list("abababab")})
    options = {"target": "group", "positive": "a", **FAST_OPTIONS}
    partial, complete = (uf.graph_study(series, participants=table[:n], **options) for n in (6, 8))
    assert "pools 8 subjects, but only 6" in partial.headline and "pools" not in complete.headline


def test_labels_of_a_midline_focus_do_not_overlap():
    truth = demo_graph()
    regions = truth.regions.assign(focus=1.0 * (np.arange(28) < 6), empty=False)
    regions.loc[:5, ["x", "y"]] = [[-5, -43], [7, -42], [-7, -50], [10, -52], [-44, -56], [46, -55]]
    regions.loc[:5, "name"] = [f"Cingulum_Posterior{k}" for k in range(6)]
    edges = pd.DataFrame(columns=["source", "target", "size"])
    figure = graph_brains.glass_graph({"edges": edges}, regions)
    figure.draw_without_rendering()
    labels = [text for text in figure.findobj(Annotation) if "Cingulum" in text.get_text()]
    boxes = [Text.get_window_extent(label) for label in labels]
    assert len(boxes) == 6 and all(box.count_overlaps(boxes) == 1 for box in boxes)
    assert all(box.x1 <= figure.bbox.x1 for box in boxes)
