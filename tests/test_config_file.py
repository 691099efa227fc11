"""A saved study runs again from its `study.toml`."""

import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import umax_fic as uf
from umax_fic.brain.simulate_series import random_graph
from umax_fic.cli import app
from umax_fic.studies.graph.config import GraphConfig

GRAPH_OPTIONS = {"baselines": False, "n_boot": 0, "progress": False}


def run_command(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def read_toml(directory):
    return tomllib.loads(Path(directory, "study.toml").read_text(encoding="utf-8"))


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    """A working directory with glob characters in its name. Reports are not rendered."""
    directory = tmp_path / "projet [é]"
    (directory / "data").mkdir(parents=True)
    monkeypatch.chdir(directory)
    monkeypatch.setattr("umax_fic.studies.base.StudyResult._rendered_files", {})
    return directory


@pytest.fixture
def series():
    frame = random_graph(5, seed=0).sample(240, seed=0).set_axis("V1 V2 A B C".split(), axis=1)
    frame[:120].to_csv("data/sub-01_timeseries.tsv", sep="\t", index=False)
    frame[120:].to_csv("data/sub-02_timeseries.tsv", sep="\t", index=False)
    return frame


def test_map_reruns_from_another_directory(working_directory, tmp_path, monkeypatch):
    table, images, _ = uf.simulate_cohort(14, 14, resolution=20)
    table.to_csv("data/participants.tsv", sep="\t", index=False)
    for subject, image in images.items():
        image.to_filename(f"data/{subject}_con.nii")
    options = {"folds": 2, "inner_folds": 2, "resamples": 0, "baselines": False, "seed": 3}
    options["repeats"] = 1
    study = uf.biomarker_study(
        Path("data/participants.tsv"), "data/*.nii", target="group", positive="case", **options
    )
    result = study.save("result")
    monkeypatch.chdir(tmp_path)
    run = run_command("map", "--config", result / "study.toml", "--out", "again")
    assert run.exit_code == 0, run.output
    for name in ("scores.tsv", "performance.tsv", "study.toml"):
        assert Path("again", name).read_bytes() == (result / name).read_bytes()
    np.testing.assert_array_equal(uf.load("again").maps["map"], study.maps["map"])

    model = uf.load("again").export_model("model")
    assert not (model / "study.toml").exists()
    assert not [path for path in model.iterdir() if b"projet" in path.read_bytes()]


def test_flags_override_the_file(series, tmp_path, monkeypatch):
    Path("Volumes.txt").touch()  # `focus` matches this file, and must remain a pattern of regions
    arguments = ["data/*.tsv", "--focus", "V*", "--no-baselines", "--bootstrap", 0, "--seed", 4]
    assert run_command("graph", *arguments, "--out", tmp_path / "first").exit_code == 0
    monkeypatch.chdir(tmp_path)
    run = run_command("graph", "--config", "first", "--seed", 0, "--out", "second")
    assert run.exit_code == 0, run.output
    assert read_toml("first")["seed"] == 4 and read_toml("first")["focus"] == ["V*"]
    assert read_toml("second") == read_toml("first") | {"seed": 0}
    again = uf.run_study("first", progress=False)
    pd.testing.assert_frame_equal(again.edges, uf.load("first").edges, check_dtype=False)


def test_in_memory_input_must_be_given_again(series):
    study = uf.graph_study(series, select=series.columns[:4], **GRAPH_OPTIONS)
    study.save("result")
    with pytest.raises(uf.InputError, match='series = "<DataFrame>".*Give `series` again'):
        uf.run_study("result")
    again = uf.run_study("result", series=series, progress=False)
    assert len(again.regions) == 4 and again.edges.equals(study.edges)


def test_mapping_of_paths_is_recorded(series, working_directory):
    parameters = GraphConfig({"a": ["data/sub-01_timeseries.tsv"]}, {"V1": 2.0}).to_parameters()
    assert parameters["series"] == {"a": [str(working_directory / "data/sub-01_timeseries.tsv")]}
    assert parameters["focus"] == {"V1": 2.0}


def test_directory_named_like_a_focus_or_atlas_is_not_a_path():
    Path("Default").mkdir()
    Path("aal").mkdir()
    parameters = GraphConfig("x.tsv", "Default", atlas="aal").to_parameters()
    assert (parameters["focus"], parameters["atlas"]) == ("Default", "aal")


def test_relative_path_is_relative_to_the_file(series):
    text = 'study = "graph"\r\nseries = "sub-01*.tsv"\r\nn_boot = 0\r\nbaselines = false\r\n'
    Path("data/mine.toml").write_bytes(text.encode("utf-8-sig"))
    assert uf.run_study("data/mine.toml", progress=False).summary["n_pairs"] == 119


@pytest.mark.parametrize(
    "text, expected",
    [
        ('series = "a"\nfocus_wieght = 2', "Did you mean focus_weight"),
        ('series = "a"\nbaselines = "false"', "baselines must be true or false"),
        ('series = "a"\nfocus_weight = "2"', "focus_weight must be a number"),
        ("seed = 1", "lacks the required option series"),
        ('study = "map"', "study = 'map'"),
        ("series = a.tsv", "not valid TOML"),
    ],
)
def test_invalid_file_is_an_error(text, expected):
    Path("study.toml").write_text(text)
    run = run_command("graph", "--config", "study.toml", "--out", "result")
    assert run.exit_code == 1 and expected in run.stderr


@pytest.mark.parametrize("arguments", [["map", "a.tsv"], ["map", "--target", "x"], ["graph"]])
def test_required_option_without_config_is_a_usage_error(arguments):
    run = run_command(*arguments, "--out", "result")
    assert run.exit_code == 2 and "Missing" in run.stderr
