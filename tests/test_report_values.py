"""The values that reports draw and print, from invented inputs whose truth is known."""

import html
import json
import re
from itertools import pairwise
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from IPython.core.pylabtools import print_figure
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize

import umax_fic as uf
from umax_fic.report import feature_plots, graph_brains, map_brains, map_plots
from umax_fic.report.brain_views import PixelImage, add_colour_bar, add_glass_brain
from umax_fic.report.graph_plots import plot_network_effects
from umax_fic.report.privacy import count_exclusions
from umax_fic.report.style import create_figure
from umax_fic.report.validation_plots import plot_errors
from umax_fic.studies.biomarker import validation_report
from umax_fic.studies.biomarker.narrative import is_value_added
from umax_fic.studies.biomarker.report import _format_regions
from umax_fic.studies.graph.report import list_key_results

BIOBANK_SIZE = 40_000
SAVED_GRAPH = Path(__file__).parent / "data" / "saved" / "graph"


def render_pixels(figure):
    """The RGB pixels of `figure`, bottom row first."""
    (canvas := FigureCanvasAgg(figure)).draw()
    return np.asarray(canvas.buffer_rgba())[::-1, :, :3].astype(int)


@pytest.mark.parametrize("view, expected", [("l", [40, 30]), ("y", [-50, 30]), ("z", [-50, 40])])
def test_glass_brain_renders_a_voxel_at_its_coordinates(view, expected):
    values, affine = np.zeros((17, 21, 17)), np.diag([10.0, 10, 10, 1])
    values[3, 15, 10], affine[:3, 3] = 1, [-80, -110, -70]  # at (-50, 40, 30) mm
    layer = nib.Nifti1Image(values, affine), ScalarMappable(Normalize(0, 1), "Reds")
    figure = create_figure(2, 2, layout=None)
    ax = add_glass_brain(figure, (0, 0, 1, 1), view, 0.4, 6, layer)[view]
    pixels = render_pixels(figure)
    centre = np.argwhere(pixels[..., 0] > pixels[..., 2] + 50).mean(axis=0)[::-1]
    np.testing.assert_allclose(ax.transData.inverted().transform(centre), expected, atol=2)


def test_colour_bar_labels_lie_below_their_colours():
    figure, scale = create_figure(1, 4, layout=None), ScalarMappable(Normalize(0, 47), "gray")
    add_colour_bar(figure, (0.1, 0.5, 0.8, 0.2), scale, "scans")
    row = render_pixels(figure)[90, :, 0]
    labels = {text.get_text(): text.get_position()[0] for text in figure.texts}
    for value in (10, 20, 40):
        assert row[round(labels[str(value)] * len(row))] == pytest.approx(255 * value / 47, abs=3)


def test_slices_are_labelled_with_their_coordinates():
    values = np.zeros((9, 9, 9))
    values[1, 6, 3] = 1
    image = nib.Nifti1Image(values, nib.affines.from_matvec(10 * np.eye(3), [-40, -40, -40]))
    figure = map_brains.plot_slices(dict.fromkeys("abc", image), None, "weight")
    labels = [text.get_text() for text in figure.texts[-5:]]
    assert labels == ["x = -30", "y = 20", "z = -10", "L", "R"]
    left, right = (text.get_position()[0] for text in figure.texts[-2:])
    assert left < right and len(figure.findobj(PixelImage)) == 4  # with the colour bar


def test_ipython_displays_a_figure_of_slices():
    image = nib.Nifti1Image(np.ones((3, 3, 3)), np.eye(4))
    assert print_figure(map_brains.plot_slices({"map": image}, image, "")).startswith(b"\x89PNG")


def test_only_nonzero_connections_are_drawn_between_their_regions():
    coordinates, matrix = np.array([[-40.0, 5, 10], [40, 0, 20], [0, 50, 30]]), np.zeros((3, 3))
    matrix[0, 2] = matrix[2, 0] = -1
    lines = feature_plots.plot_connections({"map": matrix}, coordinates, "").axes[-1].collections[0]
    assert np.array(lines.get_segments()).tolist() == [[[-40, 5], [0, 50]]]
    ((red, _, blue, _),) = lines.get_colors()
    assert blue > red


def test_graph_viewer_has_each_arrow_from_its_source():
    regions = pd.DataFrame({"name": list("ABC"), "x": [np.nan, -40, 40], "y": 0.0, "z": 0.0})
    regions = regions.assign(focus=0.0, empty=False)
    edges = pd.DataFrame({"source": ["C", "A"], "target": "B", "kind": "lag", "weight": 0.3})
    arrows = graph_brains.panels(edges.assign(granger=True), regions)["2 arrows"]
    page = html.unescape(graph_brains.embed_graph_viewer(arrows, regions))
    nodes, (edge,) = map(json.loads, re.search(r"nodes = (.*), edges = (.*);", page).groups())
    assert [nodes[edge[end]]["name"] for end in ("source", "target")] == ["C", "B"]


def test_figures_of_a_biobank_stay_small():
    rng = np.random.default_rng(0)
    scores = pd.DataFrame(rng.random((BIOBANK_SIZE, 2)), columns=["observed", "predicted"])
    scores["event"] = rng.integers(2, size=BIOBANK_SIZE)
    predictions = map_plots.plot_predictions(scores, "age", {"predicted": ""})
    assert predictions.axes[0].collections[0].get_rasterized()
    assert plot_errors(scores, "age").axes[1].lines[0].get_rasterized()
    for ticks in map_plots.plot_survival(scores, "years", "relapse").axes[0].lines[1::2]:
        times = sorted(ticks.get_xdata())
        assert len(times) < 400 and max(b - a for a, b in pairwise([0, *times, 1])) < 0.01


def test_exclusions_of_a_biobank_are_counted_in_few_rows():
    reasons = [f"motion of {index} mm" for index in range(3000)] + ["missing age"] * 70
    counts = count_exclusions(reasons, [f"sub-{index}" for index in range(BIOBANK_SIZE)])
    assert len(counts) < 20 and counts["count"].sum() == 3070
    assert counts.set_index("reason")["count"]["missing age"] == 70


def test_region_table_keeps_the_large_and_the_certified():
    regions = pd.DataFrame({"region": range(60), "share": [0.05] * 19 + [1e-5] * 41, "voxels": 2})
    regions["certified"] = np.where(regions["region"] == 55, "yes", "no")
    assert list(_format_regions(regions, False)["region"]) == [*range(19), 55]


@pytest.mark.parametrize(
    "q_values, answer, counts",
    [([0.01, 0.3, 0.6, np.nan], "Yes", "1 of 3"), ([0.06], "Not shown", "0 of 1")],
)
def test_task_graph_summary_counts_the_significant_effects(q_values, answer, counts):
    study = uf.load(SAVED_GRAPH)
    tables = study._tables | {"task_effects": pd.DataFrame({"q_value": q_values})}
    _, value, explanation = next(list_key_results(study.summary, tables))
    assert value == answer and explanation.startswith(counts)


def test_graph_summary_admits_a_larger_error():
    study = uf.load(SAVED_GRAPH)
    comparison = pd.DataFrame({"role": ["ours", "baseline"], "mspe": [0.6, 0.5]})
    results = list_key_results(study.summary, study._tables | {"comparison": comparison})
    assert next(results)[1] == "20% more error"


def test_roc_curve_weights_a_site_by_its_size():
    """The site of 30 scans has AUC 1, and that of 10 has AUC 0."""
    is_case, is_large = np.arange(40) % 2 == 0, np.arange(40) < 30
    scores = pd.DataFrame({"observed": np.where(is_case, "case", "control"), "site": is_large})
    scores["score"] = 1.0 * (is_case == is_large)
    x, y = map_plots.plot_scores(scores, "group", ["control", "case"]).axes[1].lines[0].get_data()
    assert np.trapezoid(y, x) == pytest.approx(0.75, abs=0.002)


def test_only_significant_network_effects_are_filled():
    tests = pd.DataFrame({"label": list("abc"), "p_value": [0.05, 0.06, 0.4], "contrast": "x"})
    figure = plot_network_effects(tests.assign(effect=0.1, low=0.0, high=0.2))
    is_white = (figure.axes[0].collections[1].get_facecolors() == 1).all(axis=1)
    assert is_white.tolist() == [False, True, True]


@pytest.mark.parametrize(
    "p_value, gain, expected", [(0.01, 0.02, True), (0.01, -0.02, False), (0.2, 0.02, False)]
)
def test_added_value_needs_significance_and_a_gain(p_value, gain, expected):
    summary = {"p_value": None, "sequential_p_value": p_value, "added_value_p_value": p_value}
    table = pd.DataFrame({"method": ["combined", "covariates"], "metric": "auc", "lead": [0, gain]})
    assert is_value_added(summary, table) is expected


def test_validation_summary_gives_sensitivity_before_specificity():
    metrics = pd.DataFrame({"metric": ["sensitivity", "specificity"], "value": [0.9, 0.6]})
    summary = {"classes": {"control": 5, "case": 5}, "event": None, "n_training": 50, "n_scans": 10}
    tables = {"metrics": metrics.assign(subset="all"), "internal": metrics}
    _, value, explanation = next(validation_report._list_key_results(summary, tables))
    assert value == "90% and 60%" and explanation.startswith("Of the scans of “case” (sensitivity)")
