"""The map study from files to a saved result and back, through Python and the command line."""

import html
import io
import json
import os
import re
import shutil
from html.parser import HTMLParser
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score
from typer.testing import CliRunner

import umax_fic as uf
from umax_fic.cli import app

SHAPE, AFFINE = (6, 6, 4), np.diag([-4.0, 4, 4, 1])
CASE, CONTROL, TARGET = '<i>"ill"</i> $\\x$', "=témoin", "l'état <b>"
REGIONS = ["=1+1", "<u>V1</u> & $\\frac$", "NA", "007"]
QUICK = {
    "folds": 3,
    "inner_folds": 2,
    "repeats": 1,
    "resamples": 0,
    "baselines": False,
    "progress": False,
}
SAVED = Path(__file__).parent / "data" / "saved"


def write_cohort(directory, n, seed, effect=2.0, shape=SHAPE):
    """Cases have more signal in the atlas's first quarter and less in its second."""
    rng = np.random.default_rng(seed)
    is_case = np.arange(n) % 2 == 0
    table = pd.DataFrame({"participant_id": [f"{k + 1:03}" for k in range(n)]})
    table[TARGET] = np.where(is_case, CASE, CONTROL)
    table["age"] = rng.uniform(20, 70, n).round(1)
    table["site"] = np.array(["NA", "EU", "=x"])[np.arange(n) // 2 % 3]
    table["severity"] = (50 + 10 * is_case + rng.normal(size=n)).round(2)
    directory.mkdir(exist_ok=True)
    for k, row in table.iterrows():
        volume = rng.normal(size=shape) + row["age"] / 20 + (row["site"] == "EU")
        volume[:2, :2, :2] += effect * is_case[k]
        volume[:2, 4:, :2] -= effect * is_case[k]
        image = nib.Nifti1Image(volume.astype("float32"), AFFINE)
        image.to_filename(directory / f"sub-{row['participant_id']}_con.nii")
    table.to_csv(directory / "participants.tsv", sep="\t", index=False)
    codes = np.empty(shape, "int16")
    codes[:3, :3], codes[:3, 3:], codes[3:, :3], codes[3:, 3:] = 11, 12, 21, 22
    nib.Nifti1Image(codes, AFFINE).to_filename(directory / "atlas.nii.gz")
    labels = pd.DataFrame({"index": [11, 12, 21, 22], "name": REGIONS})
    labels.to_csv(directory / "labels.tsv", sep="\t", index=False)
    return table


def run_command(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def build_map_arguments(directory):
    inputs = [directory / "participants.tsv", "--images", directory / "sub-*.nii"]
    return ["map", *inputs, "--target", TARGET, "--positive", CASE]


def run_study(directory, **options):
    options = {"target": TARGET, "positive": CASE} | QUICK | options
    return uf.biomarker_study(directory / "participants.tsv", directory / "sub-*.nii", **options)


@pytest.fixture(scope="module")
def cohort(tmp_path_factory):
    directory = tmp_path_factory.mktemp("cohort")
    table = write_cohort(directory, 38, seed=0)
    table.loc[36, TARGET] = "n/a"
    table.to_csv(directory / "participants.tsv", sep="\t", index=False)
    (directory / "sub-038_con.nii").unlink()
    return directory


@pytest.fixture(scope="module")
def external(tmp_path_factory):
    directory = tmp_path_factory.mktemp("external")
    write_cohort(directory, 20, seed=1)
    return directory


@pytest.fixture(scope="module")
def full_result(cohort, tmp_path_factory):
    """One run of the command with everything on."""
    out = tmp_path_factory.mktemp("full") / "[red] map"
    run = run_command(
        *build_map_arguments(cohort),
        *["--confounds", "age", "--confounds", "site", "--out", out],
        *["--atlas", cohort / "atlas.nii.gz", "--labels", cohort / "labels.tsv"],
        *["--folds", 3, "--inner-folds", 2, "--resamples", 1, "--repeats", 2],
    )
    assert run.exit_code == 0, run.output
    assert CASE in run.stdout and "[red] map" in run.stdout
    return out


@pytest.fixture(scope="module")
def default_study(cohort):
    return run_study(cohort)


def test_files_hold_the_planted_signal(full_result):
    summary, study = json.loads((full_result / "summary.json").read_bytes()), uf.load(full_result)
    assert summary["n_subjects"] == 36 and summary["balanced_accuracy"] > 0.8
    assert summary["parameters"]["seed"] == 0 and summary["libraries"]["numpy"] == np.__version__
    is_case = study.scores["observed"] == CASE
    assert summary["auc"] == pytest.approx(roc_auc_score(is_case, study.scores["score"]), abs=0.03)
    assert summary["auc"] > 0.9
    image = nib.load(full_result / "map.nii.gz")
    c = image.get_fdata()
    assert np.array_equal(image.affine, AFFINE) and np.linalg.norm(c) == pytest.approx(1)
    assert c[:2, :2, :2].sum() > 0.5 and c[:2, 4:, :2].sum() < -0.5
    regions = study.regions.set_index("region")
    assert list(regions.loc[REGIONS[:2], "sign"]) == ["positive", "negative"]
    assert regions.loc[REGIONS[1], "weight"] == pytest.approx(c[:3, 3:].sum(), abs=1e-5)
    assert regions["share"].sum() == pytest.approx(1)
    assert {"UMAX", "lasso", "ridge", "confounds only"} <= set(study.performance["method"])
    assert sorted(study.dropped["participant_id"]) == ["037", "038"]


def test_relaxation_curves_rise_and_respect_the_certificate(full_result):
    study = uf.load(full_result)
    curves = study.relaxation.pivot(index="delta", columns="method", values="width")
    assert curves.shape[1] == 10 and (curves.diff().iloc[1:] > 0).all(axis=None)
    umax = study.summary["umax"]
    assert curves.loc[umax["delta"], "UMAX"] == pytest.approx(umax["eps"], rel=0.03)


def test_names_come_back_as_typed(full_result):
    study = uf.load(full_result)
    assert set(study.regions["region"]) == set(REGIONS)
    assert set(study.scores["observed"]) == {CASE, CONTROL}
    assert "007" in list(study.scores["participant_id"])
    for table in full_result.glob("*.tsv"):
        assert not re.search(r'(^|\t)"?=', table.read_text(encoding="utf-8"), re.MULTILINE)
    weights = dict(zip(study.focus().regions, study.focus().weights, strict=True))
    assert weights[REGIONS[0]] > 0 > weights[REGIONS[1]]


def test_report_is_inert_and_self_contained(full_result):
    page, tags = (full_result / "report.html").read_text(encoding="utf-8"), []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append(tag)
    parser.feed(page)
    assert not {"i", "u", "b", "script", "link"} & set(tags) and tags.count("img") >= 9
    text = html.unescape(page)
    assert all(name in text for name in [CASE, CONTROL, TARGET, *REGIONS[:2]])
    assert not re.search(r"""(src|href)=["']?(https?:)?//""", text)


def test_a_subject_scores_the_same_alone_or_in_a_batch(full_result, external):
    study, table = uf.load(full_result), external / "participants.tsv"
    batch = study.predict(external / "sub-*.nii", table).set_index("participant_id")
    alone = study.predict(external / "sub-007_con.nii", table)
    assert list(alone["score"]) == [batch.loc["007", "score"]]
    assert (batch["predicted"] == batch["observed"]).mean() > 0.8
    assert batch.attrs["auc"] == roc_auc_score(batch["observed"] == CASE, batch["score"]) > 0.9

    run = run_command(
        "predict", full_result, *sorted(external.glob("sub-*")), "--participants", table
    )
    printed = pd.read_csv(io.StringIO(run.stdout), sep="\t", dtype={"participant_id": str})
    assert np.allclose(printed["score"], batch["score"][printed["participant_id"]])
    assert f"AUC {batch.attrs['auc']:.2f}" in run.stderr


def test_predict_asks_for_the_confounds(full_result, external):
    run = run_command("predict", full_result, external / "sub-001_con.nii")
    assert run.exit_code == 1 and "age" in run.stderr and not run.stdout


def test_order_of_rows_and_files_changes_nothing(cohort, default_study):
    table = pd.read_csv(cohort / "participants.tsv", sep="\t", dtype=str, keep_default_na=False)
    files = np.random.default_rng(0).permutation(sorted(map(str, cohort.glob("sub-*")))).tolist()
    shuffled = table.sample(frac=1, random_state=0)
    repeated = uf.biomarker_study(shuffled, files, target=TARGET, positive=CASE, **QUICK)
    pd.testing.assert_frame_equal(repeated.scores, default_study.scores)
    assert np.array_equal(repeated.map.get_fdata(), default_study.map.get_fdata())


def test_naming_the_other_class_flips_the_map(cohort, default_study):
    flipped = run_study(cohort, positive=CONTROL)
    assert np.sum(flipped.map.get_fdata() * default_study.map.get_fdata()) < -0.8
    assert f"points to {CONTROL}" in flipped.headline


def test_without_an_atlas_clusters_have_both_signs(cohort, default_study):
    assert set(default_study.regions["sign"][:2]) == {"positive", "negative"}
    with pytest.raises(uf.InputError, match="atlas"):
        default_study.focus()
    assert REGIONS[0] in default_study.focus(cohort / "atlas.nii.gz", cohort / "labels.tsv").regions


def test_a_continuous_target_on_one_slice_by_site(tmp_path):
    write_cohort(tmp_path, 36, seed=2, shape=(6, 6, 1))
    by_site = {"sites": "site", "leave_site_out": True}
    study = run_study(tmp_path, target="severity", positive=None, confounds=["age"], **by_site)
    assert study.summary["r"] > 0.7 and "auc" not in study.summary
    assert study.scores.groupby("fold").size().tolist() == [12, 12, 12]
    assert abs(study.scores["score"].mean() - 55) < 2
    repeated = uf.load(study.save(tmp_path / "out"))
    assert "on sites that it had not seen" in repeated._repr_html_()


def test_noise_is_called_chance_in_the_report_summary(tmp_path):
    write_cohort(tmp_path, 30, seed=3, effect=0)
    study = run_study(tmp_path, permutations=4)
    assert study.summary["p_value"] >= 0.2 and len(study.permutations) == 4
    page = (study.save(tmp_path / "out") / "report.html").read_text(encoding="utf-8")
    assert "cannot be told from chance" in page[: page.index("<img")]
    assert "cannot be told from chance" in study.headline


def test_dry_run_describes_and_writes_nothing(cohort, tmp_path):
    run = run_command(*build_map_arguments(cohort), "--dry-run", "--out", tmp_path / "out")
    assert run.exit_code == 0 and CASE in run.stdout and "memory" in run.stdout.lower()
    assert os.listdir(tmp_path) == []


def test_all_problems_are_reported_together_before_any_fit(cohort, tmp_path):
    directory = shutil.copytree(cohort, tmp_path / "cohort")
    cut = directory / "sub-005_con.nii"
    cut.write_bytes(cut.read_bytes()[:500])
    options = ["--confounds", "[bold]weight", "--atlas", directory / "none.nii", "--out", directory]
    run = run_command(*build_map_arguments(directory), *options)
    assert run.exit_code == 1 and "Traceback" not in run.output and "Reading" not in run.output
    for part in ["sub-005_con.nii", "[bold]weight", "none.nii", "never replaced"]:
        assert part in run.stderr


@pytest.mark.parametrize(
    "option", [{"inner_folds": 1}, {"permutations": -1}, {"jobs": 0}, {"seed": -1}, {"folds": 30}]
)
def test_bad_options_are_named(cohort, option):
    with pytest.raises(uf.InputError, match=next(iter(option))):
        run_study(cohort, **option)


def test_too_many_jobs_for_the_memory_are_refused(cohort, monkeypatch):
    monkeypatch.setattr("umax_fic.core.memory.get_available_memory", lambda: 700_000_000)
    run = run_command(*build_map_arguments(cohort), "--dry-run")
    assert run.exit_code == 0, run.stderr
    run = run_command(*build_map_arguments(cohort), "--dry-run", "--jobs", 8)
    assert run.exit_code == 1 and "fewer --jobs" in run.stderr


def test_an_earlier_result_is_kept(cohort, full_result):
    before = (full_result / "manifest.json").read_bytes()
    run = run_command(*build_map_arguments(cohort), "--out", full_result)
    assert run.exit_code == 1 and "--overwrite" in run.stderr and "Reading" not in run.stderr
    assert (full_result / "manifest.json").read_bytes() == before


def test_an_unquoted_pattern_is_explained(cohort):
    run = run_command(*build_map_arguments(cohort), "sub-002_con.nii")
    assert run.exit_code == 2 and "in quotes" in run.stderr


def test_a_result_saved_in_format_1_still_predicts(tmp_path):
    """Never regenerate these files: they stand for the results that users have saved."""
    study, new = uf.load(SAVED / "map"), SAVED / "map_new_subjects"
    predictions = study.predict(new / "sub-*.nii.gz", new / "participants.tsv")
    expected = pd.read_csv(new / "participants.tsv", sep="\t")["expected_score"]
    assert np.allclose(predictions["score"], expected, atol=1e-5)
    assert "=1+1" in study.focus().regions
    assert uf.load(study.save(tmp_path / "again")).summary == study.summary


def test_a_cluster_gives_the_same_result(cohort, default_study):
    distributed = pytest.importorskip("distributed", reason="the dask extra is not installed")
    local = {"processes": False, "protocol": "tcp", "host": "127.0.0.1", "dashboard_address": None}
    with distributed.LocalCluster(n_workers=1, threads_per_worker=2, **local) as cluster:
        repeated = run_study(cohort, scheduler=cluster.scheduler_address)
        assert cluster.scheduler.n_tasks >= QUICK["folds"] + 1
    pd.testing.assert_frame_equal(repeated.scores, default_study.scores)


def test_interrupted_permutations_resume(cohort, tmp_path, monkeypatch):
    from umax_fic.validation import significance

    runs, statistics = [], significance._compute_statistics

    def count_calls(*arguments):
        runs.append(None)
        if len(runs) == 4:  # the real labels and two permutations are done
            raise KeyboardInterrupt
        return statistics(*arguments)

    monkeypatch.setattr(significance, "_compute_statistics", count_calls)
    quick = ["--folds", 2, "--inner-folds", 2, "--repeats", 1, "--resamples", 0, "--no-baselines"]
    arguments = [
        *build_map_arguments(cohort),
        *quick,
        "--permutations",
        3,
        "--out",
        tmp_path / "out",
    ]
    stopped = run_command(*arguments)
    assert stopped.exit_code == 130 and "will take about" in stopped.stderr
    assert os.listdir(tmp_path) == [".out.permutations"]
    assert run_command(*arguments).exit_code == 0 and len(runs) == 6
    assert os.listdir(tmp_path) == ["out"] and len(uf.load(tmp_path / "out").permutations) == 3
