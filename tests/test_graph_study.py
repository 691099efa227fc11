"""The graph study from end to end, through Python and the command line."""

import html
import json
import re
import warnings
from dataclasses import replace
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import umax_fic as uf
from umax_fic.brain.simulate_series import random_graph
from umax_fic.cli import app
from umax_fic.graphs import evaluation
from umax_fic.studies.graph.config import GraphConfig
from umax_fic.studies.graph.plan import plan_graph_study

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

DATA = Path(__file__).parent / "data"
INPUTS = DATA / "inputs"
TRUTH = random_graph(8)
FAST_OPTIONS = {"baselines": False, "n_boot": 0, "progress": False}


def build_plan(series, **options):
    return plan_graph_study(GraphConfig(series, progress=False, **options))


def run_command(*arguments):
    arguments = [INPUTS / each if (INPUTS / str(each)).is_file() else each for each in arguments]
    return CliRunner().invoke(app, ["graph", *map(str, arguments)], catch_exceptions=False)


def simulate_subjects(subject_count=8, volume_count=120):
    return {f"sub-{k:02}": TRUTH.sample(volume_count, seed=k) for k in range(1, subject_count + 1)}


@pytest.mark.parametrize(
    "arguments, pair_count",
    [
        ("xcpd_censored_timeseries.tsv --censor xcpd_outliers.tsv", 54),
        (
            "expected.tsv --confounds fmriprep_desc-confounds_timeseries.tsv --confound-column csf",
            54,
        ),
        ("abide_rois_aal.1D --labels labels_aal_spm.txt", 59),
        ("afni_labelled_000.netts --labels labels_freesurfer_lut.txt", 59),
        (
            "fslmeants_transposed.txt --labels labels_schaefer_order.txt",
            59,
        ),
        ("ROI_Subject001_Condition001.mat --variable atlas", 58),
        ("cifti.ptseries.nii --run-length 30 --run-length 30", 58),
        ("bold.nii.gz --atlas atlas_codes.nii.gz --labels labels_aal.xml --select *_L", 59),
    ],
)
def test_dry_run_of_each_form(arguments, pair_count):
    run = run_command(*arguments.split(), "--focus", "precentral_l", "--dry-run")
    assert run.exit_code == 0, run.output
    assert f"with {pair_count} lag pairs" in run.stdout and "Focus: 1 (Precentral_L)" in run.stdout


def test_the_command_finds_the_planted_arrows(tmp_path):
    warnings.simplefilter("always", UserWarning)
    run = run_command(
        "bold.nii.gz",
        "--atlas",
        "atlas_codes.nii.gz",
        "--labels",
        "labels_aal.xml",
        "--censor",
        "xcpd_outliers.tsv",
        "--focus",
        "Precentral_*",
        "--out",
        tmp_path / "g",
    )
    assert run.exit_code == 0 and "not denoised" in run.stderr
    summary = json.loads((tmp_path / "g/summary.json").read_text())
    assert (summary["n_regions"], summary["n_pairs"]) == (5, 54)
    edges = pd.read_csv(tmp_path / "g/edges.tsv", sep="\t")
    arrows = edges.query("kind == 'lag' and granger").set_index(["source", "target"])["weight"]
    assert arrows["Precentral_L", "Precentral_R"] > 0
    assert arrows["Frontal_Sup_L", "Frontal_Sup_R"] < 0
    assert nx.read_graphml(tmp_path / "g/graph.graphml").number_of_edges() == len(edges)
    page = (tmp_path / "g/report.html").read_text(encoding="utf-8")
    assert "We censored 3 volumes" in page and "not denoised" in page
    assert not re.search(r"<(script|link|img)\b[^>]*(src|href)=.https?:", html.unescape(page))


def test_errors_are_collected_before_any_output(tmp_path):
    run = run_command(
        "expected.tsv",
        "--focus",
        "Precentrl_L",
        "--focus",
        "Frontal_Sub_R",
        "--target",
        "dx",
        "--out",
        tmp_path / "g",
    )
    assert run.exit_code == 1 and not list(tmp_path.iterdir())
    for text in ["3 problems", "Precentral_L", "Frontal_Sup_R", "--participants"]:
        assert text in run.stderr


def test_the_study_is_the_estimator_and_its_error_is_held_out():
    run, focus = TRUTH.sample(200), uf.Network(["R1", "R2"])
    study = uf.graph_study(run, focus, **FAST_OPTIONS)
    pd.testing.assert_frame_equal(
        study.edges.drop(columns=["effect", "directed"]), uf.FICGraph(focus).fit(run).edges_
    )
    training_fit = uf.FICGraph(focus).fit(run[:150])
    assert study.summary["mspe"] == pytest.approx(training_fit.mspe(run[150:], focus))
    assert study.comparison["mspe_all"][0] == pytest.approx(training_fit.mspe(run[150:]))


def test_the_columns_of_an_array_count_from_zero_as_in_the_estimator():
    run, focus = TRUTH.sample(100).to_numpy(), uf.Network([0, 3])
    study = uf.graph_study(run, focus, **FAST_OPTIONS)
    np.testing.assert_array_equal(study.model["instant"], uf.FICGraph(focus).fit(run).instant_)
    with pytest.raises(uf.InputError, match="FICGraph"):
        build_plan(run, focus=uf.Coefficient("0"))


def test_results_are_invariant_to_units_names_and_column_order():
    run = TRUTH.sample(200)
    other = (run * np.logspace(-4, 4, 8) + 1e3).add_prefix("x").iloc[:, ::-1]
    first, second = (
        uf.graph_study(run, "R1", **FAST_OPTIONS),
        uf.graph_study(other, "xR1", **FAST_OPTIONS),
    )
    for key in ["instant", "lag"]:
        np.testing.assert_allclose(first.model[key], second.model[key][::-1, ::-1], atol=1e-4)
    assert first.summary["mspe"] == pytest.approx(second.summary["mspe"], rel=1e-3)
    np.testing.assert_allclose(
        first.regions["ambiguity"], second.regions["ambiguity"][::-1], rtol=0.01
    )


def test_results_are_independent_of_jobs():
    from joblib import parallel_config

    options = FAST_OPTIONS | {"n_boot": 4, "focus": "R1"}
    with parallel_config(backend="threading"):
        serial, parallel = (
            uf.graph_study(simulate_subjects(3), jobs=jobs, **options) for jobs in (1, 2)
        )
    for table in ["edges", "regions", "comparison", "subject_edges"]:
        pd.testing.assert_frame_equal(getattr(serial, table), getattr(parallel, table))


def test_noise_is_reported_as_chance_level(tmp_path):
    noise = np.random.default_rng(0).normal(size=(300, 4))
    study = uf.graph_study(noise, **FAST_OPTIONS | {"n_boot": 3})
    assert "no better than chance" in study.headline
    page = (study.save(tmp_path / "g") / "report.html").read_text(encoding="utf-8")
    assert page.index("no better than chance") < page.index("<img")


def test_a_better_baseline_is_named(monkeypatch):
    from umax_fic.studies.graph import graph_stages

    monkeypatch.setattr(
        graph_stages,
        "compare_graphs",
        lambda _, *rest: evaluation.compare_graphs(EdgelessGraph(), *rest),
    )

    class EdgelessGraph(evaluation.AR1Baseline):
        focus = None

    study = uf.graph_study(TRUTH.sample(300), n_boot=0, progress=False)
    best = study.comparison.loc[study.comparison["mspe"].idxmin(), "method"]
    assert re.search(f"did better.*{re.escape(best)}", study.headline)


def test_slow_baselines_and_short_series_are_reported(monkeypatch):
    monkeypatch.setitem(evaluation.MAX_BASELINE_REGIONS, "TSCGM (BIC)", 7)
    study = uf.graph_study(TRUTH.sample(100), n_boot=0, progress=False)
    assert "too slow" in study.dropped.set_index("left_out")["reason"]["TSCGM (BIC)"]
    assert study.comparison["mspe"].isna().sum() == 1
    short = uf.graph_study(TRUTH.sample(24), "R1", **FAST_OPTIONS)
    assert "untested" in short.headline and "Prediction of held-out" not in short.report


def test_band_passed_series_are_flagged():
    from nilearn.signal import clean

    noise = np.random.default_rng(0).normal(size=(200, 10))
    filtered = clean(noise, t_r=2, low_pass=0.08, high_pass=0.01, detrend=False, standardize=None)
    assert "band-passed" in uf.graph_study(filtered, **FAST_OPTIONS).headline


def test_groups_are_joined_by_id_and_the_changed_edge_is_found(tmp_path):
    target, source = np.argwhere(TRUTH.lag_edges)[0]
    flipped = TRUTH.lag.copy()
    flipped[target, source] *= -0.2
    patient_truth = replace(TRUTH, lag=flipped)
    series = {
        f"sub-{k:02}": (patient_truth if k > 8 else TRUTH).sample(400, k) for k in range(1, 18)
    }
    series["sub-03"]["R8"] = 0.0
    table = pd.DataFrame({"id": range(1, 17), "dx": ["well"] * 8 + ["<ill>"] * 8})[::-1]
    study = uf.graph_study(
        series, "R1", participants=table, target="dx", positive="<ill>", **FAST_OPTIONS
    )
    top = study.edges.loc[study.edges["p_value"].idxmin()]
    assert (top["source"], top["target"]) == (f"R{source + 1}", f"R{target + 1}")
    assert top["significant"] and top["difference"] * TRUTH.lag[target, source] < 0
    assert "sub-17" in list(study.dropped["left_out"]) and study.summary["n_subjects"] == 17
    assert "R8" not in study.subject_edges.query("subject == 'sub-03'")[["source", "target"]].values
    errors = study.comparison.set_index("method")["mspe"]
    assert errors["FIC graph"] < errors["FIC, each subject alone"]
    assert "&lt;ill&gt; minus well" in uf.load(study.save(tmp_path / "g")).report


def test_a_positive_group_without_a_target_is_refused():
    with pytest.raises(uf.InputError, match="`positive` names a group"):
        build_plan(simulate_subjects(2), positive="patient")


def test_positions_in_file_names_are_not_ids(tmp_path):
    files = [f"dr_stage1_subject0000{k}.txt" for k in range(6)]
    for file, run in zip(files, simulate_subjects(6).values(), strict=True):
        np.savetxt(tmp_path / file, run)
    table = pd.DataFrame({"participant_id": range(6), "group": ["control", "patient"] * 3})
    with pytest.raises(uf.InputError, match="column 'series'"):
        build_plan(tmp_path / "*.txt", participants=table, target="group")
    plan = build_plan(
        tmp_path / "*.txt", participants=table.assign(series=files[::-1]), target="group"
    )
    assert list(plan.design.groups.values()) == ["patient", "control"] * 3


@pytest.mark.parametrize(
    "ids, values, message",
    [
        ([1, 2, 3, 4, 5, 6, 6], ["case", "control"] * 3 + ["case"], "several rows"),
        (range(1, 7), ["case"] * 6, "one class"),
        (range(1, 7), [20, 31] + [None] * 4, "positive"),
        (range(1, 7), [20, 31, 42] + [None] * 3, "2 columns"),
        (range(1, 7), ["case"] + ["control"] * 5, "3 of each"),
    ],
)
def test_unusable_groups(ids, values, message):
    with pytest.raises(uf.InputError, match=message):
        build_plan(
            simulate_subjects(6), participants=pd.DataFrame({"id": ids, "y": values}), target="y"
        )


def test_weights_and_biomarkers_as_the_focus():
    class Biomarker:
        def __init__(self, **weights):
            self.focus = lambda: uf.Network(weights)

    run = TRUTH.sample(100)
    for focus in [
        {"R1": -2, "r2": 1},
        pd.Series({"R1": 2, "R2": 1}),
        Biomarker(R1=-2, r2=1, elsewhere=1),
    ]:
        study = uf.graph_study(run, focus, **FAST_OPTIONS)
        assert list(study.regions["focus"][:3]) == [1, 0.5, 0]
    assert "75% of its weight" in study.headline
    with pytest.raises(uf.InputError, match="same atlas"):
        build_plan(run, focus=Biomarker(R1=1, elsewhere=3))
    with pytest.raises(uf.InputError, match="no signal in any focus"):
        build_plan(run.assign(R1=0.0), focus="R1")


def test_a_saved_map_is_a_focus_on_the_command_line(tmp_path):
    from umax_fic.brain.simulate import demo_atlas, simulate_cohort

    table, images, _ = simulate_cohort(20, 20, resolution=20)
    options = {
        "baselines": False,
        "folds": 2,
        "inner_folds": 2,
        "repeats": 1,
        "resamples": 0,
        "progress": False,
    }
    biomarker = uf.biomarker_study(table, images, target="group", atlas=demo_atlas(20), **options)
    regions = demo_atlas(20).table
    replace(random_graph(len(regions)), regions=regions).sample(60).to_csv(tmp_path / "rest.csv")
    directory, expected = biomarker.save(tmp_path / "map"), biomarker.focus()
    assert build_plan(tmp_path / "rest.csv", focus=directory).focus == expected
    run = run_command(tmp_path / "rest.csv", "--focus", directory, "--dry-run")
    assert f"Focus: {len(expected.regions)} ({expected.regions[0]}" in run.stdout


def test_a_study_that_would_not_fit_in_memory_is_refused(monkeypatch):
    monkeypatch.setattr("umax_fic.core.memory.get_available_memory", lambda: 1e5)
    with pytest.raises(uf.InputError, match="memory.*`select`"):
        uf.graph_study(simulate_subjects(), progress=False)


@pytest.mark.parametrize("has_coordinates", [True, False])
def test_region_names_are_escaped_in_every_output(has_coordinates, tmp_path):
    names = [
        "=1+1",
        "</script><i>x</i>",
        "a \"b\" 'c'",
        "Précunéus",
        "$\\bad{$",
        "{{ 7 }}&amp;",
        "007",
        "n/a",
    ]
    TRUTH.sample(200).set_axis(names, axis=1).to_csv(tmp_path / "=é.csv", index=False)
    regions = pd.DataFrame({"name": names, "network": "<u>net</u>"})
    regions = (
        regions.assign(x=np.arange(8) * 9.0 - 30, y=0.0, z=10.0) if has_coordinates else regions
    )
    study = uf.graph_study(tmp_path / "=é.csv", names[:6], regions=regions, **FAST_OPTIONS)
    directory = study.save(tmp_path / "g")
    loaded, page = uf.load(directory), (directory / "report.html").read_text(encoding="utf-8")
    assert (
        list(loaded.regions["name"]) == list(nx.read_graphml(directory / "graph.graphml")) == names
    )
    pd.testing.assert_frame_equal(loaded.edges, study.edges)
    assert list(loaded.subjects["subject"]) == ["=é"]
    assert not re.search("<i>|<u>|</script>", page)
    assert all(f">{name}<" in html.unescape(page) for name in names)
    for file in directory.glob("*.tsv"):
        assert not re.search(r'(^|\t)"?=', file.read_text(encoding="utf-8"), re.MULTILINE)


def test_prediction_from_files_frames_and_arrays(tmp_path):
    study, new = uf.graph_study(TRUTH.sample(200), **FAST_OPTIONS), TRUTH.sample(50, seed=1)
    expected = uf.FICGraph().fit(TRUTH.sample(200)).predict(new)
    new.assign(spare=1.0).iloc[:, ::-1].to_csv(tmp_path / "new.csv", index=False)
    for series in [new, new.to_numpy(), tmp_path / "new.csv"]:
        pd.testing.assert_frame_equal(study.predict(series), expected)
    assert len(study.predict(new, censor=np.arange(50) == 9)) == 47
    both = study.predict({"a": new, "b": TRUTH.sample(40, seed=2)})
    np.testing.assert_allclose(both.loc["a"], expected)
    with pytest.raises(uf.InputError, match="lacks.*R8"):
        study.predict(new.drop(columns="R8"))


def test_prediction_splits_a_long_table_by_id():
    study, subjects = uf.graph_study(TRUTH.sample(200), **FAST_OPTIONS), simulate_subjects(2, 40)
    subjects["sub-02"] += 3
    table = pd.concat([run.assign(subject=name) for name, run in subjects.items()])
    predicted = study.predict(table.reset_index(drop=True))
    assert len(predicted) == 2 * 39
    for name, run in subjects.items():
        np.testing.assert_allclose(predicted.loc[name], study.predict(run))


@pytest.mark.parametrize("volume_count", [15, 60])
@pytest.mark.parametrize("convert", [pd.DataFrame, np.array])
def test_prediction_censors_a_spike(convert, volume_count):
    study = uf.graph_study(TRUTH.sample(200), **FAST_OPTIONS)
    run = TRUTH.sample(volume_count, seed=1)
    assert len(study.predict(convert(run))) == volume_count - 1
    run.iloc[7, 2] = 9999
    predicted = study.predict(convert(run))
    run.iloc[7] = np.nan
    pd.testing.assert_frame_equal(predicted, study.predict(convert(run)))


def test_prediction_accepts_more_regions_than_volumes():
    truth = random_graph(30)
    study, run = uf.graph_study(truth.sample(100), **FAST_OPTIONS), truth.sample(25, seed=1)
    expected = uf.FICGraph().fit(truth.sample(100)).predict(run)
    np.testing.assert_allclose(study.predict(run.to_numpy()), expected, atol=1e-12)


def test_invalid_options_are_reported_together():
    with pytest.raises(uf.InputError, match="(?s)`n_boot`.*`seed`.*`jobs`"):
        uf.graph_study(TRUTH.sample(50), seed=-1, n_boot=2.5, jobs=0, progress=False)


def test_a_result_of_format_1_still_opens_and_predicts():
    study = uf.load(DATA / "saved" / "graph")
    series = pd.read_csv(INPUTS / "expected.tsv", sep="\t")
    with np.load(DATA / "saved" / "graph" / "model.npz") as model:
        z = ((series - model["center"]) / model["scale"]).to_numpy()
        expected = z[1:] @ model["instant"].T + z[:-1] @ model["lag"].T
        np.testing.assert_allclose(
            study.predict(series), model["center"] + model["scale"] * expected
        )
    assert study.predict(series)["Precentral_R"].corr(series["Precentral_R"].shift(-1)) > 0.5
    assert "Precentral_L → Precentral_R" in study.headline and "<h2>Methods" in study.report


def test_real_scans(real_data):
    directory = real_data / "ds000220"
    study = uf.graph_study(
        directory / "sub-0[1-4]_timeseries.tsv.gz",
        "DefaultMode",
        regions=directory / "regions.tsv",
        select="!n/a",
        **FAST_OPTIONS,
    )
    assert (study.summary["n_regions"], study.summary["n_pairs"]) == (32, 4 * 143)
    errors = study.comparison.set_index("method")["mspe"]
    assert errors["FIC graph"] < 0.8 * errors[evaluation.NO_EDGES]
    assert study.regions["ambiguity"].gt(0).all()
    pairs = set(
        study.edges.query("kind == 'instant'")[["source", "target"]].itertuples(index=False)
    )
    assert ("DefaultMode.LP_L", "DefaultMode.LP_R") in pairs
