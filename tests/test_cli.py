"""The command line as a whole. `test_map_study.py` covers `map` and `predict` on files."""

import json
import re
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from typer.main import get_command
from typer.testing import CliRunner

import umax_fic as uf
from umax_fic.brain.simulate_series import random_graph
from umax_fic.cli import app


def run_command(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def test_version():
    assert run_command("--version").stdout == f"umax-fic {version('umax-fic')}\n"


def test_help_imports_nothing_heavy():
    code = (
        "import sys; from umax_fic.cli import app; app(['map', '-h'], standalone_mode=False); "
        "print({'numpy', 'pandas', 'matplotlib'} & set(sys.modules))"
    )
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert "--target" in run.stdout and run.stdout.endswith("set()\n")


def test_reference_names_every_flag_and_no_other():
    """If this fails, run scripts/write_command_tables.py."""
    page = Path(__file__).parents[1] / "nbs" / "reference" / "commands.qmd"
    options = {"--help", "--version"}
    for one in get_command(app).commands.values():
        options |= {name for p in one.params for name in p.secondary_opts + p.opts if "--" in name}
    assert set(re.findall(r"--[a-z][a-z-]+", page.read_text(encoding="utf-8"))) <= options


def test_demo_finds_the_truth_and_a_second_run_keeps_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert run_command("demo").exit_code == 0
    out = tmp_path / "umax-fic-demo"
    study, graph = uf.load(out / "map"), uf.load(out / "graph")
    assert study.summary["classes"] == {"control": 116, "case": 92} and study.summary["auc"] > 0.7
    assert np.corrcoef(study.map.get_fdata().ravel(), study.truth.get_fdata().ravel())[0, 1] > 0.5
    assert graph.summary["n_pairs"] == 399 and (out / "graph" / "graph.graphml").exists()
    assert "simulated" in (out / "map" / "report.html").read_text(encoding="utf-8")

    written = {path: path.stat().st_mtime_ns for path in out.rglob("*")}
    again = run_command("demo")
    assert again.exit_code == 0 and "--overwrite" in again.stdout
    assert {path: path.stat().st_mtime_ns for path in out.rglob("*")} == written

    wrong = run_command("predict", out / "graph", "any.nii")
    assert wrong.exit_code == 1 and "holds a graph" in wrong.stderr


def test_demo_checks_both_directories_first(tmp_path):
    (tmp_path / "graph").mkdir()
    (tmp_path / "graph" / "mine.txt").write_text("keep")
    run = run_command("demo", "--out", tmp_path, "--overwrite")
    assert run.exit_code == 1 and "mine.txt" in run.stderr and not (tmp_path / "map").exists()


@pytest.fixture
def series(tmp_path):
    names = ["[bold]PCC", "=mPFC", "Précuneus $x$", "V1", "V2", "V3"]
    path = tmp_path / "sub-01_timeseries.tsv"
    frame = random_graph(6, seed=0).sample(120, seed=0).set_axis(names, axis=1)
    frame.to_csv(path, sep="\t", index=False)
    return path


def test_graph_from_a_file(series, tmp_path):
    arguments = ["graph", series, "--focus", "=mPFC", "--focus", "V*", "--select", "!V3"]
    dry_run = run_command(*arguments, "--dry-run")
    assert dry_run.exit_code == 0 and re.search(r"Time: about [\d.]+ \w+, from a", dry_run.stdout)
    run = run_command(*arguments, "--no-baselines", "--bootstrap", 2, "--out", tmp_path / "out")
    assert run.exit_code == 0, run.output
    summary = json.loads((tmp_path / "out" / "summary.json").read_bytes())
    assert (summary["n_regions"], summary["n_pairs"]) == (5, 119)
    assert set(summary["focus"]) == {"=mPFC", "V1", "V2"}
    assert "stability" in pd.read_csv(tmp_path / "out" / "edges.tsv", sep="\t")


def test_errors_show_names_as_typed_and_all_at_once(series):
    run = run_command("graph", series, "--focus", "[bold]PC")
    assert run.exit_code == 1 and not run.stdout
    assert "[bold]PCC" in run.stderr and "--out" in run.stderr


def test_ctrl_c_ends_quietly_and_saves_nothing(series, tmp_path, monkeypatch):
    def raise_interrupt(**_):
        raise KeyboardInterrupt

    monkeypatch.setattr("umax_fic.studies.graph.pipeline.graph_study", raise_interrupt)
    run = run_command("graph", series, "--out", tmp_path / "out")
    assert (run.exit_code, run.stderr) == (130, "Interrupted.\n")
    assert not (tmp_path / "out").exists()
