"""Predictions with covariates, sites, lesion masks, region tables and exported models."""

import html
import json
import os
import re
from pathlib import Path
from types import SimpleNamespace

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.metrics import r2_score, roc_auc_score
from typer.testing import CliRunner

import umax_fic as uf
from umax_fic.cli import app
from umax_fic.model_selection.targets import CONTINUOUS
from umax_fic.validation.metrics import COVARIATES_ONLY, compute_performance

AFFINE = np.diag([4.0, 4.0, 4.0, 1.0])
OPTIONS = {
    "folds": 3,
    "inner_folds": 3,
    "repeats": 1,
    "resamples": 0,
    "baselines": False,
    "progress": False,
}
SAVED = Path(__file__).parent / "data" / "saved"


def build_cohort(volumes, **columns):
    ids = [f"sub-{index + 1:03d}" for index in range(len(volumes))]
    images = [nib.Nifti1Image(volume.astype("f4"), AFFINE) for volume in volumes]
    return pd.DataFrame({"participant_id": ids, **columns}), dict(zip(ids, images, strict=True))


def simulate_volumes(rng, signal):
    volumes = rng.normal(size=(len(signal), 6, 6, 6))
    volumes[:, 2:4, 2:4, 2:4] += np.reshape(signal, (-1, 1, 1, 1))
    return volumes


def simulate_age_cohort(seed, subject_count=150, image_effect=2):
    """Age explains 70% of the outcome, and the image 23%."""
    rng = np.random.default_rng(seed)
    age, signal = rng.uniform(20, 80, subject_count), rng.normal(size=subject_count)
    outcome = 0.2 * age + image_effect * signal + rng.normal(size=subject_count)
    return build_cohort(simulate_volumes(rng, signal), age=age, outcome=outcome)


def simulate_site_cohort(seed, prevalences, offsets, effect, site_size=60):
    rng = np.random.default_rng(seed)
    site = np.repeat(np.arange(len(offsets)), site_size)
    label = np.concatenate([np.arange(site_size) < share * site_size for share in prevalences])
    volumes = simulate_volumes(rng, effect * label + np.array(offsets)[site])
    return build_cohort(volumes, group=label.astype(int), site=[f"site{k}" for k in site])


def simulate_lesions(seed, subject_count, location_effect):
    rng = np.random.default_rng(seed)
    voxels = np.moveaxis(np.indices((14, 14, 14)), 0, -1)
    centres, radii = rng.normal(6.5, 1.5, (subject_count, 3)), rng.uniform(1, 5, subject_count)
    volumes = np.linalg.norm(voxels - centres[:, None, None, None], axis=-1)
    volumes = volumes <= radii[:, None, None, None]
    outcome = np.sqrt(volumes.sum((1, 2, 3))) + rng.normal(0, 3, subject_count)
    outcome += location_effect * volumes[:, 4:6, 6:8, 6:8].mean((1, 2, 3))
    return *build_cohort(volumes, outcome=outcome), volumes


def run_command(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def get_accuracy(table, method, metric):
    return table.set_index(["method", "metric"]).loc[method, metric]


@pytest.fixture(scope="module")
def age_study():
    return uf.biomarker_study(
        *simulate_age_cohort(0), target="outcome", confounds=["age"], **OPTIONS
    )


@pytest.fixture(scope="module")
def site_study():
    cohort = simulate_site_cohort(0, [0.85, 0.15], [0, 2], effect=1)
    return uf.biomarker_study(*cohort, target="group", sites="site", **OPTIONS)


def test_predicted_number_includes_the_covariates(age_study, tmp_path):
    table, images = simulate_age_cohort(1)
    result = uf.load(age_study.save(tmp_path / "result")).predict(images, table)
    assert result.attrs["r2"] == pytest.approx(r2_score(table["outcome"], result["predicted"]))
    assert result.attrs["r2"] > 0.85 and abs(result["score"].corr(table["age"])) < 0.2
    scores = age_study.scores
    assert age_study.summary["r2"] == pytest.approx(r2_score(scores.observed, scores.predicted))
    assert age_study.summary["mae"] == pytest.approx(abs(scores.observed - scores.predicted).mean())
    assert age_study.summary["r2"] > 0.85


def test_added_value_matches_the_simulation(age_study):
    values = age_study.added_value.set_index("method")
    expected = {"confounds and map": 0.95, "confounds only": 0.84, "UMAX": 0.45}
    assert values["value"].to_dict() == pytest.approx(expected, abs=0.06)
    assert values.loc["confounds only", "lead_low"] > 0.04
    assert "Imaging adds to" in age_study.headline and "map alone" in age_study.headline


def test_noise_images_add_nothing():
    cohort = simulate_age_cohort(2, image_effect=0)
    study = uf.biomarker_study(*cohort, target="outcome", confounds=["age"], **OPTIONS)
    assert abs(get_accuracy(study.added_value, "confounds only", "r")["lead"]) < 0.01
    assert "Imaging is not shown to add" in study.headline


def test_probability_matches_the_true_posterior():
    def simulate(seed):
        rng = np.random.default_rng(seed)
        age = rng.normal(size=300)
        label = (rng.random(300) < expit(2 * age - 1)).astype(int)
        volumes = simulate_volumes(rng, 0.8 * label + age)
        evidence = 0.8 * (volumes[:, 2:4, 2:4, 2:4].sum((1, 2, 3)) - 8 * (age + 0.4))
        return *build_cohort(volumes, age=age, group=label), expit(2 * age - 1 + evidence)

    study = uf.biomarker_study(*simulate(0)[:2], target="group", confounds=["age"], **OPTIONS)
    table, images, expected = simulate(1)
    result = study.predict(images, table)
    assert np.abs(result["probability"] - expected).mean() < 0.08
    prevalence = (study.scores["observed"] == "1").mean()
    assert list(result["predicted"] == "1") == list(result["probability"] > prevalence)


@pytest.mark.parametrize("option", [{"sites": "site"}, {"confounds": ["site"]}])
def test_probability_ignores_site_prevalence(option):
    cohort = simulate_site_cohort(0, [0.9, 0.1], [0, 1], effect=0)
    study = uf.biomarker_study(*cohort, target="group", **option, **OPTIONS)
    table, images = simulate_site_cohort(1, [0.5, 0.5], [0, 1], effect=0)
    means = study.predict(images, table)["probability"].groupby(table["site"]).mean()
    assert np.allclose(means, 0.5, atol=0.06)
    assert get_accuracy(study.performance, "site only", "auc")["value"] > 0.8


def test_equal_subjects_get_equal_probabilities_at_every_site(site_study):
    table, images = simulate_site_cohort(1, [0.5, 0.5], [0, 2], effect=1, site_size=200)
    result = site_study.predict(images, table)
    assert np.allclose(result["probability"].groupby(table["site"]).mean(), 0.5, atol=0.1)
    assert (result["predicted"] == result["observed"]).mean() >= 0.8


def test_leave_site_out_is_measured_within_sites():
    cohort = simulate_site_cohort(0, [0.5] * 3, [0, 6, 12], effect=1, site_size=40)
    study = uf.biomarker_study(
        *cohort, target="group", sites="site", leave_site_out=True, **OPTIONS
    )
    sites = study.scores.groupby("site")
    expected = [roc_auc_score(rows["observed"] == "1", rows["score"]) for _, rows in sites]
    assert np.allclose(study.site_performance["value"], expected)
    assert study.summary["auc"] == pytest.approx(np.mean(expected)) and min(expected) > 0.85
    assert study.summary["balanced_accuracy"] > 0.8 and "site2 " in study.headline
    assert np.allclose(sites["probability"].mean(), 0.5, atol=0.1)


def test_new_site_needs_reference_subjects(site_study):
    table, images = simulate_site_cohort(2, [0.3], [5], effect=1, site_size=100)
    table["site"], controls = "new", list(table["participant_id"][-20:])
    result = site_study.predict(images, table)
    assert result[["predicted", "probability"]].isna().all(axis=None)
    assert result.attrs["auc"] > 0.9 and "balanced_accuracy" not in result.attrs
    calibrated = site_study.predict(images, table, reference=controls)
    assert calibrated["score"].equals(result["score"])
    assert (calibrated["predicted"] == calibrated["observed"]).mean() > 0.8
    assert "these 80 scans" in str(calibrated.attrs["notes"])
    with pytest.raises(uf.InputError, match="names 2 subjects of site new"):
        site_study.predict(images, table, reference=controls[:2])
    with pytest.raises(uf.InputError, match="sub-999"):
        site_study.predict(images, table, reference=["sub-999"])
    with pytest.raises(uf.InputError, match="no target"):
        site_study.predict(images, table.drop(columns="group"), reference=controls)


def test_lesion_size_alone_certifies_no_region():
    table, images, volumes = simulate_lesions(0, 200, location_effect=0)
    study = uf.biomarker_study(table, images, target="outcome", **OPTIONS)
    assert not study.certificates["certified"].any() and "not shown to add" in study.headline
    assert np.array_equal(study.scorer.grid.mask, (volumes.sum(0) >= 5) & ~volumes.all(0))
    uncontrolled = uf.biomarker_study(
        table, images, target="outcome", control_volume=False, **OPTIONS
    )
    assert uncontrolled.added_value is None and uncontrolled.summary["r"] > 0.7


def test_lesion_prediction_uses_location_and_whole_volume(tmp_path):
    table, images, _ = simulate_lesions(1, 200, location_effect=15)
    mask = np.zeros((14, 14, 14))
    mask[:7] = 1
    study = uf.biomarker_study(table, images, target="outcome", mask=mask, **OPTIONS)
    assert study.map.get_fdata()[4:6, 6:8, 6:8].sum() > 1 and "Imaging adds" in study.headline
    table, images, volumes = simulate_lesions(2, 100, location_effect=15)
    result = uf.load(study.export_model(tmp_path / "model")).predict(images)
    assert r2_score(table["outcome"], result["predicted"]) > 0.85

    # The recipe of the format's reference page, with voxels of 0.064 ml.
    model = json.loads((tmp_path / "model" / "model.json").read_bytes())
    arrays, volume = np.load(tmp_path / "model" / "model.npz"), 0.064 * volumes[0].sum()
    (slope,), (bends,), z = model["slopes"].values(), model["bends"].values(), np.cbrt(volume)
    curve = slope * z + sum(weight * max(z - knot, 0) for knot, weight in bends)
    expected = volumes[0][arrays["mask"]] / volume**0.25 @ arrays["coef"] + model["intercept"]
    assert result["score"][0] == pytest.approx(expected + curve, rel=1e-4)


def test_weight_outside_the_atlas_has_a_row():
    table, images = simulate_age_cohort(0)
    codes = np.zeros((6, 6, 6), "i2")
    codes[:3], codes[4:] = 1, 2
    codes[2, 2:4, 3] = 0
    atlas = {"atlas": nib.Nifti1Image(codes, AFFINE), "labels": {1: "left", 2: "right"}}
    study = uf.biomarker_study(table, images, target="outcome", confounds="age", **atlas, **OPTIONS)
    first, weights = study.regions.iloc[0], study.map.get_fdata()
    assert (first["region"], first["certified"]) == ("outside the atlas", "no")
    assert first["share"] == pytest.approx(np.sum(weights[codes == 0] ** 2), rel=1e-5)
    assert study.regions["share"].sum() == pytest.approx(1)
    assert "The largest shares of the weight: outside the atlas" in study.headline
    assert set(study.focus().regions) <= {"left", "right"}


def test_region_stability_separates_signal_from_noise():
    codes = np.ones((6, 6, 6), "i2")
    codes[4:] = 2
    options = OPTIONS | {"repeats": 1, "resamples": 4, "atlas": nib.Nifti1Image(codes, AFFINE)}
    stabilities = []
    for image_effect in (0, 2):
        cohort = simulate_age_cohort(3, image_effect=image_effect)
        study = uf.biomarker_study(*cohort, target="outcome", confounds="age", **options)
        stabilities.append(study.regions.set_index("code")["stability"])
    assert stabilities[0].max() < 0.25 and stabilities[1][1] > 0.6 > 0.25 > stabilities[1][2]


def test_report_and_export_hold_no_subject_data(tmp_path):
    directory = tmp_path / "private-directory"
    directory.mkdir()
    table, images = simulate_age_cohort(0, 40)
    images["sub-017"].dataobj[0] = np.nan
    for name, image in images.items():
        image.to_filename(directory / f"{name}.nii")
    table.loc[3, "age"] = np.nan
    table[:-1].to_csv(directory / "participants.tsv", sep="\t", index=False)
    atlas = nib.Nifti1Image(np.ones((6, 6, 6), "i2"), AFFINE)
    atlas.to_filename(directory / "atlas.nii.gz")
    inputs = directory / "participants.tsv", directory / "sub-*.nii"
    study = uf.biomarker_study(
        *inputs, target="outcome", confounds="age", atlas=directory / "atlas.nii.gz", **OPTIONS
    )
    result, model = study.save(tmp_path / "result"), tmp_path / "model"
    assert run_command("export", result, "--out", model).exit_code == 0
    assert run_command("export", result, "--out", result, "--overwrite").exit_code == 1
    assert "sub-017" in str(uf.load(result).summary["notes"]) and "missing age" in study.report
    paths = [path for path in model.iterdir() if path.suffix in (".json", ".tsv", ".html")]
    for path in [result / "report.html", *paths]:
        text = html.unescape(path.read_text(encoding="utf-8"))
        assert not re.search(r"sub-0\d\d|private-directory", text), path.name
    new_table, new_images = simulate_age_cohort(1, 10)
    expected = study.predict(new_images, new_table)
    pd.testing.assert_frame_equal(uf.load(model).predict(new_images, new_table), expected)


def test_format_1_result_exports_and_has_no_covariate_model(tmp_path):
    study, directory = uf.load(SAVED / "map"), SAVED / "map_new_subjects"
    inputs = directory / "sub-*.nii.gz", directory / "participants.tsv"
    result = uf.load(study.export_model(tmp_path / "model")).predict(*inputs)
    assert result["score"].equals(study.predict(*inputs)["score"])
    assert "probability" not in result and "run the study again" in str(result.attrs["notes"])


@pytest.mark.parametrize(
    "arguments",
    [
        "map table.tsv --target a --target b",
        "map table.tsv --target a --seed 1 --seed=2",
        "predict result x.nii --participants a --participants b",
        "graph x.tsv --regions a --regions b",
        "export result --out a --out b",
        "demo --out a --out b",
    ],
)
def test_repeated_single_value_option_is_an_error(arguments):
    run = run_command(*arguments.split())
    assert run.exit_code == 2 and "was given more than once" in run.stderr


def test_patterns_are_not_expanded_on_windows(tmp_path, monkeypatch):
    table, images = simulate_age_cohort(0, 12)
    for name, image in images.items():
        image.to_filename(tmp_path / f"{name}.nii")
    table.to_csv(tmp_path / "participants.csv", index=False)
    monkeypatch.chdir(tmp_path)
    windows = SimpleNamespace(**vars(os) | {"name": "nt"})
    monkeypatch.setattr("typer.core.os", windows)
    arguments = "umax-fic map participants.csv --target outcome --images sub-*.nii --dry-run"
    monkeypatch.setattr("sys.argv", arguments.split())
    with pytest.raises(SystemExit, match="0"):
        app()


def test_gain_over_covariates_below_chance_is_the_gain_over_chance():
    y, noise = np.random.default_rng(0).normal(size=(2, 80))
    combined = y + noise
    for covariates, expected in [
        (noise - y, 0),
        (2 * noise + y, np.corrcoef(2 * noise + y, y)[0, 1]),
    ]:
        table = compute_performance(y, {"both": combined, COVARIATES_ONLY: covariates}, CONTINUOUS)
        lead = table.query("metric == 'r'")["lead"].iloc[1]
        assert lead == pytest.approx(np.corrcoef(combined, y)[0, 1] - expected)


@pytest.mark.parametrize("effect", [0, 3])
def test_predictions_of_a_chance_map_say_so(effect, tmp_path):
    rng = np.random.default_rng(1)
    ids = pd.Index([f"s{k}" for k in range(50)], name="participant_id")
    features = pd.DataFrame(rng.normal(size=(50, 5)), ids, list("abcde"))
    participants = (effect * features["a"] + rng.normal(size=50)).reset_index(name="outcome")
    options = {"baselines": False, "repeats": 1, "resamples": 0, "progress": False}
    study = uf.biomarker_study(participants, features=features, target="outcome", **options)
    notes = (
        uf.load(study.export_model(tmp_path / "model")).predict(features=features).attrs["notes"]
    )
    assert any("told from chance" in note for note in notes) == (effect == 0)
