"""The `plot_*` methods of both studies, their saved files, and what an export leaves out."""

import re
from dataclasses import replace
from pathlib import Path

import matplotlib as mpl
import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.text import Text

import umax_fic as uf
from umax_fic.brain.features.base import Regions
from umax_fic.brain.features.volume import VolumeSpace
from umax_fic.brain.volume.grid import Grid
from umax_fic.report import map_brains, surface_plots
from umax_fic.report.brain_views import PixelImage
from umax_fic.studies.biomarker.figures import plot_lesion_counts, plot_maps
from umax_fic.studies.biomarker.regions import build_region_table
from umax_fic.studies.biomarker.report import list_key_results
from umax_fic.studies.graph.report import list_key_results as list_graph_results

SAVED = Path(__file__).parent / "data" / "saved"
OPTIONS = {
    "folds": 2,
    "inner_folds": 2,
    "repeats": 1,
    "resamples": 1,
    "baselines": False,
    "progress": False,
}
IDS = [f"sub-zq{index}" for index in range(40)]


def check_journal_format(figure):
    """The figure is a column wide, and all drawn text is 6 pt or more and inside it."""
    assert round(figure.get_figwidth() * 25.4) in (89, 183) and figure.caption
    drawn, draw = [], Text.draw

    def record_text(text, renderer):
        if text.get_visible() and text.get_text():
            drawn.append((text.get_text(), text.get_fontsize(), text.get_window_extent(renderer)))
        draw(text, renderer)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Text, "draw", record_text)
        FigureCanvasAgg(figure).draw()
    bounds = figure.bbox.padded(1)
    assert drawn
    for text, size, box in drawn:
        assert 6 <= size <= 8 and bounds.contains(*box.min) and bounds.contains(*box.max), text


def build_two_kind_study():
    """A simulated study of a table and connectomes, with invented optional parts."""
    rng, is_case = np.random.default_rng(0), np.arange(40) % 2
    features = pd.DataFrame(rng.normal(size=(40, 3)), IDS, ["volume", "thickness", "area"])
    features["thickness"] += 2 * is_case
    series = rng.normal(size=(40, 60, 4))
    series[..., 1] += 0.5 * is_case[:, None] * series[..., 0]
    matrices = {
        name: pd.DataFrame(run, columns=list("ABCD")).corr()
        for name, run in zip(IDS, series, strict=True)
    }
    regions = pd.DataFrame({"name": list("ABCD"), "x": [-40, 40, 0, 0], "y": [0, 0, 40, -60]})
    study = uf.biomarker_study(
        pd.DataFrame({"participant_id": IDS, "case": is_case}),
        features=features * [1000, 1, 1],
        connectomes=matrices,
        regions=regions.assign(z=10),
        target="case",
        **OPTIONS,
    )
    null = pd.DataFrame({"method": ["UMAX"], "metric": "null_agreement", "value": -0.12})
    performance = study.performance.query("metric != 'null_agreement'")
    maps = {
        "folds": np.arange(26.0).reshape(2, 13),
        "pattern_correlation": np.linspace(0.1, 0.5, 13),
    }
    return replace(
        study,
        summary=study.summary | {"umax": study.summary["umax"] | {"prior": "invented prior"}},
        maps=study.maps | maps,
        performance=pd.concat([performance, null], ignore_index=True),
        regions=study.regions.assign(null_stability=0.987),
        fold_settings=pd.DataFrame({"fold": [0, 1], "rho": [0.3, 0.7]}),
        baseline_scores=pd.DataFrame({"participant_id": IDS, "ridge": rng.normal(size=40)}),
        mixture=pd.DataFrame({"rho": [0.3, 1], "weight": [0.625, 0.375]}),
    )


@pytest.fixture(scope="module")
def study():
    return build_two_kind_study()


@pytest.mark.parametrize(
    "kind, expected",
    [
        (
            "map",
            "baselines map method_overlap pattern performance permutations regions relaxation "
            "scores shared_regions stability",
        ),
        ("graph", "coefficients focus graph performance stability"),
    ],
)
def test_format_1_results_have_journal_figures(kind, expected):
    with mpl.rc_context({"font.size": 20, "xtick.labelsize": 3}):
        figures = uf.load(SAVED / kind)._draw_figures()
        assert list(figures) == expected.split() and mpl.rcParams["font.size"] == 20
        for figure in figures.values():
            check_journal_format(figure)


def test_saving_draws_each_figure_once_and_loads_the_optional_parts(study, tmp_path, monkeypatch):
    calls, plot = [], type(study).plot_performance
    monkeypatch.setattr(type(study), "plot_performance", lambda s: calls.append(s) or plot(s))
    directory = study.save(tmp_path / "result")
    pdfs = {path.stem: path.read_bytes() for path in (directory / "figures").iterdir()}
    assert len(pdfs) == study.report.count("<img") and len(calls) == 1
    assert {"map-table", "map-connectome", "connections", "scores"} < set(pdfs)
    for pdf in pdfs.values():
        points = float(re.search(rb"/MediaBox \[ 0 0 ([\d.]+)", pdf)[1])
        assert round(points / 72 * 25.4, 1) in (89, 183) and b"/Font" in pdf
        assert b"/FontFile2" in pdf and b"/Type3" not in pdf  # embedded TrueType only
    for text in ["invented prior", ">0.625<", ">0.987<", "permuted targets give -0.12"]:
        assert text in study.report
    loaded = uf.load(directory)
    assert loaded.plot_map("connectome").to_pdf() == pdfs["map-connectome"]
    for name in ["fold_settings", "baseline_scores", "mixture", "fold_maps"]:
        pd.testing.assert_frame_equal(getattr(loaded, name), getattr(study, name))
        assert getattr(uf.load(SAVED / "map"), name) is None


def test_export_has_no_figure_or_table_of_subjects(study, tmp_path):
    directory = study.export_model(tmp_path / "model")
    names, model = {path.stem for path in (directory / "figures").iterdir()}, uf.load(directory)
    assert "performance" in names and not names & {"scores", "calibration"}
    assert not any(b"sub-zq" in path.read_bytes() for path in directory.rglob("*.*"))
    assert model.baseline_scores is None and model.fold_maps is None and len(model.mixture) == 2
    for plot in model.plot_scores, model.plot_calibration, model.plot_lesion_overlap:
        with pytest.raises(uf.InputError, match="not an exported model"):
            plot()


def test_fold_maps_have_a_column_per_class_and_fold(study):
    assert study.fold_maps.index.equals(study.weights.index)
    assert list(study.fold_maps[1]) == list(range(13, 26))
    summary = study.summary | {"classes": dict.fromkeys("abc", 1)}
    three = replace(study, summary=summary, maps={"folds": np.arange(78.0).reshape(3, 2, 13)})
    assert list(three.fold_maps["b", 1]) == list(range(39, 52))


def test_missing_figures_and_kinds_are_named(study):
    with pytest.raises(uf.InputError, match="needs `permutations`"):
        study.plot_permutations()
    with pytest.raises(uf.InputError, match="binary masks"):
        study.plot_lesion_overlap()
    with pytest.raises(uf.InputError, match="`kind` must be one of .*'table'"):
        study.plot_map("surface")


def test_pattern_is_drawn_as_correlations(study):
    check_journal_format(figure := study.plot_pattern("table"))
    expected = study.maps["pattern_correlation"][study.weights.reset_index()["kind"] == "table"]
    widths = [bar.get_width() for bar in figure.axes[1].patches]
    np.testing.assert_allclose(sorted(widths), expected / expected.max())
    assert f"at most {expected.max():.2f} in size" in figure.caption


def test_a_kind_with_small_weights_is_drawn_at_its_own_scale(study):
    is_table = study.weights.reset_index()["kind"] == "table"
    weights = np.ones(len(is_table))
    weights[is_table] = [0.002, -0.004, 0.001]
    contributions = study.contributions.assign(
        score_share=lambda rows: np.where(rows["kind"] == "table", 0.3, 0.7)
    )
    figure = replace(study, maps={"map": weights}, contributions=contributions).plot_map("table")
    assert [bar.get_width() for bar in figure.axes[0].patches] == [-1, 0.5, 0.25]
    assert "own peak" in figure.caption and "30% of the score's variance" in figure.caption


def test_null_agreement_shares_the_panel_of_agreement(study):
    check_journal_format(figure := study.plot_performance())
    (ax,) = [ax for ax in figure.axes if "agreement" in ax.get_xlabel()]
    assert ax.lines[0].get_xydata().tolist() == [[-0.12, 0]] and ax.get_xlim()[0] < -0.12


def test_report_summary_values():
    study, graph = uf.load(SAVED / "map"), uf.load(SAVED / "graph")
    values = [value for _, value, _ in list_key_results(study.summary, study._tables)]
    assert values == ["AUC 1.00", "0.85", "90 subjects"]
    comparison = pd.DataFrame({"role": ["ours", "baseline", "baseline"], "mspe": [0.6, 0.5, 0.8]})
    tables = graph._tables | {"comparison": comparison}
    assert next(list_graph_results(graph.summary, tables))[1] == "25% less error"


def test_region_table_does_not_repeat_a_features_name():
    regions = Regions(np.array([1, 2]), {1: "a", 2: "b"})
    weights = np.array([0.6, 0.8])
    assert "feature" not in build_region_table(weights, regions, pd.DataFrame({"feature": [*"ab"]}))
    assert "feature" in build_region_table(weights, regions, pd.DataFrame({"feature": [*"cd"]}))


def get_slice_pixels(figure, index=-1):
    return np.asarray(figure.findobj(PixelImage)[index].pixels, int)


@pytest.mark.parametrize("is_recorded", [True, False])
def test_lesion_overlap_counts_scans(is_recorded):
    masks = np.random.default_rng(0).random((30, 25)) < 0.3
    grid = Grid(np.ones((5, 5, 1), bool), np.eye(4), mean=masks.mean(0), binary=is_recorded)
    pixels = get_slice_pixels(plot_lesion_counts(VolumeSpace(grid), 30))
    counts = masks.sum(0)
    expected = np.rint(255 * mpl.colormaps["viridis"](counts / counts.max())[:, :3])
    assert set(map(tuple, pixels.reshape(-1, 3))) == {*map(tuple, expected), (255, 255, 255)}


def test_left_hemisphere_lesions_are_drawn_on_the_left_of_the_template():
    template = map_brains.load_template().slicer[::-4, ::4, ::4]  # stored right to left
    x = nib.affines.apply_affine(template.affine, np.moveaxis(np.indices(template.shape), 0, -1))
    mask = (template.get_fdata() > 0) & (x[..., 0] < -25)
    grid = Grid(mask, template.affine, mean=np.full(mask.sum(), 0.5), binary=True)
    check_journal_format(figure := plot_lesion_counts(VolumeSpace(grid), 10))
    assert "MNI152" in figure.caption
    for pixels in np.array_split(get_slice_pixels(figure), map_brains.SLICE_COUNT, axis=1):
        columns = np.flatnonzero(np.ptp(pixels, axis=2).any(0))  # the anatomy is grey
        assert 0 < columns.max() < 0.4 * pixels.shape[1]


@pytest.mark.parametrize(
    "shape, angle", [((6, 5, 1), 0.3), ((1, 6, 5), 0), ((6, 1, 1), 0), ((4, 5, 6), 0.3)]
)
def test_a_single_voxel_is_visible_on_any_grid(shape, angle):
    rotation = nib.eulerangles.euler2mat(angle, angle / 2)
    affine, count = nib.affines.from_matvec(rotation * [-3, 3, 4], [5, -8, 2]), np.prod(shape)
    space = VolumeSpace(Grid(np.ones(shape, bool), affine, mean=np.linspace(-1, 1, count)))
    figure = plot_maps(space, {"map": -np.eye(count)[3], "empty": np.zeros(count)}, "weight")
    expected = np.rint(255 * np.array(mpl.colormaps["RdBu_r"](0.0)[:3]))
    is_drawn = [(get_slice_pixels(figure, k) == expected).all(axis=2).any() for k in (-2, -1)]
    assert is_drawn == [True, False]


def test_a_surface_view_shows_the_nearer_side():
    coordinates = np.array([[x, y, z] for x in (-1, 1) for y, z in [(-1, -1), (1, -1), (0, 1)]])
    views = surface_plots.build_surface_views({"left": (coordinates, np.arange(6).reshape(2, 3))})
    assert [view.faces[view.face_indices[200, 280], 0] for view in views] == [0, 3]
    assert views[0].face_indices[0, 0] == -1
