"""No subject can be rebuilt from an exported map, by lookup or by subtraction."""

import json

import nibabel as nib
import numpy as np
import pandas as pd
import pytest

import umax_fic as uf
from umax_fic.io.result_store import write_result

OPTIONS = {"folds": 3, "inner_folds": 2, "resamples": 0, "repeats": 1, "baselines": False}
OPTIONS |= {"progress": False, "target": "case"}
COUNT = 60
IDS = [f"sub-{k:03}" for k in range(COUNT)]
IS_CASE = np.arange(COUNT) % 2
SITES = ["North"] * 30 + ["South"] * 29 + ["Lonely"]
TABLE = pd.DataFrame({"participant_id": IDS, "case": IS_CASE, "site": SITES})


def simulate_table(rng, directory=None):
    values = rng.normal(2.5, 0.15, (COUNT, 150))
    values[:, :3] += 0.2 * IS_CASE[:, None]
    return {"features": pd.DataFrame(values, IDS).add_suffix("_thickness")}, values


def to_images(volumes):
    images = [nib.Nifti1Image(volume.astype("f4"), np.diag([8.0, 8, 8, 1])) for volume in volumes]
    return {"images": dict(zip(IDS, images, strict=True))}


def simulate_volumes(rng, directory):
    volumes = rng.normal(5, 1, (COUNT, 5, 5, 6))
    volumes[:, 1:3, 1:3, 1:3] += IS_CASE[:, None, None, None]
    return to_images(volumes), volumes.reshape(COUNT, -1)


def simulate_surfaces(rng, directory):
    values = rng.normal(2.5, 0.2, (COUNT, 642)).astype("f4")
    values[:, :5] += 0.3 * IS_CASE[:, None]
    for name, row in zip(IDS, values, strict=True):
        image = nib.MGHImage(row[:, None, None], np.eye(4))
        image.to_filename(directory / f"{name}_lh.thickness.mgh")
    return {"images": str(directory / "*.mgh"), "mesh": "fsaverage5"}, values


def simulate_series(rng, directory):
    runs = rng.normal(size=(COUNT, 80, 18))
    runs[..., 1] += 0.6 * IS_CASE[:, None] * runs[..., 0]
    frames = {name: pd.DataFrame(run).add_prefix("R") for name, run in zip(IDS, runs, strict=True)}
    edges = np.array([np.corrcoef(run.T)[np.triu_indices(18, 1)] for run in runs])
    return {"series": frames}, edges


def simulate_connectomes(rng, directory):
    inputs, edges = simulate_series(rng, directory)
    return {"connectomes": {name: run.corr() for name, run in inputs["series"].items()}}, edges


def simulate_multimodal(rng, directory):
    (first, values), (second, _) = simulate_table(rng), simulate_connectomes(rng, directory)
    return first | second, values


def export_study(study, directory):
    return write_result(directory, study.kind, study._remove_subject_data().to_files())


def read_vectors(files, size):
    """Every numeric vector of `size` values in the arrays of `files`."""
    arrays = [array for name in files if name.endswith(".npz") for array in files[name].values()]
    return np.vstack(
        [
            np.reshape(each, (-1, size))
            for each in arrays
            if each.shape[-1:] == (size,) and each.dtype.kind == "f"
        ]
    )


def measure_leaks(study, X):
    """The share of each subject's deviation that any linear combination of saved vectors gives."""
    vectors = read_vectors(study.to_files(), len(study.weights)).astype(float)
    vectors = vectors[:, : X.shape[1]]  # without a diagonal, or a second kind
    vectors = vectors[np.isfinite(vectors).all(1) & vectors.any(1)]
    basis = np.linalg.svd(vectors / np.linalg.norm(vectors, axis=1, keepdims=True), False)
    deviations = (X - X.mean(0)) / np.linalg.norm(X - X.mean(0), axis=1, keepdims=True)
    return np.sum((deviations @ basis.Vh[basis.S > 1e-6].T) ** 2, axis=1)


@pytest.mark.parametrize(
    "simulate",
    [
        simulate_table,
        simulate_volumes,
        simulate_surfaces,
        simulate_series,
        simulate_connectomes,
        simulate_multimodal,
    ],
)
def test_only_subject_of_a_site_cannot_be_rebuilt(simulate, tmp_path):
    inputs, X = simulate(np.random.default_rng(0), tmp_path)
    study = uf.biomarker_study(TABLE, **inputs, sites="site", **OPTIONS)
    model = uf.load(export_study(study, tmp_path / "model"))
    assert measure_leaks(study, X)[-1] > 0.7 and measure_leaks(model, X).max() < 0.45
    for path in (tmp_path / "model").iterdir():
        content = path.read_bytes() if path.suffix != ".npz" else str(dict(np.load(path))).encode()
        assert b"Lonely" not in content and b"sub-0" not in content, path.name
    inputs.pop("mesh", None)
    expected, actual = (each.predict(participants=TABLE, **inputs) for each in (study, model))
    assert np.allclose(
        actual["score"][:-1], expected["score"][:-1], atol=0.1 * expected["score"].std()
    )
    assert actual["predicted"].isna().tolist() == [False] * 59 + [True]


@pytest.mark.parametrize(
    "column",
    [["right"] * 30 + ["left"] * 29 + ["Lonely"], [0] * 59 + [37.25]],
    ids=["level", "number"],
)
def test_only_subject_with_a_covariate_cannot_be_rebuilt(column):
    inputs, X = simulate_table(np.random.default_rng(0))
    table = TABLE.assign(site=["North", "North", "South"] * 20, trait=column)
    study = uf.biomarker_study(table, **inputs, sites="site", confounds=["trait"], **OPTIONS)
    model = study._remove_subject_data()
    assert measure_leaks(study, X)[-1] > 0.9 and measure_leaks(model, X).max() < 0.45
    expected, actual = (each.predict(participants=table[:-1], **inputs) for each in (study, model))
    assert np.allclose(actual["score"], expected["score"], atol=0.1 * expected["score"].std())


def test_small_site_target_is_in_no_offset_table_or_report(tmp_path):
    inputs, X = simulate_table(np.random.default_rng(0))
    table = TABLE.assign(age=100 * X[:, :3].mean(1))
    study = uf.biomarker_study(table, **inputs, sites="site", **OPTIONS | {"target": "age"})
    directory = study.export_model(tmp_path / "model")
    saved = json.loads((directory / "model.json").read_bytes())
    effects = [
        saved,
        saved["training"]["gap_correction"],
        saved["covariate_model"]["covariate_effect"],
    ]
    effects += [saved["outcome_model"][name] for name in ("covariate_effect", "expected_score")]
    for effect in effects:  # the weighted sum would be minus the small site's offset
        offsets = effect["offsets"]["site"]
        assert list(offsets) == ["North", "South"]
        assert 30 * offsets["North"] + 29 * offsets["South"] == pytest.approx(0, abs=1e-6)
    assert list(uf.load(directory).prediction_metrics["site"]) == ["all", "North"]
    assert "Lonely" not in (directory / "report.html").read_text(encoding="utf-8")
    assert not {"scores.pdf", "calibration.pdf"} & {path.name for path in directory.glob("*/*")}
    errors = (study.scores["observed"] - study.scores["predicted"]).abs()
    assert not np.isclose(errors, study.scorer.training.conformal_quantiles[0], atol=1e-6).any()


def test_rare_table_values_are_not_exported():
    inputs, _ = simulate_table(np.random.default_rng(0))
    inputs["features"]["lesion_volume"] = [0] * 58 + [12.5, 3]
    study = uf.biomarker_study(TABLE, **inputs, sites=False, select="*", **OPTIONS)
    assert study.scorer.transformers[0].mean_[-1] == pytest.approx(15.5 / 60)
    files = study._remove_subject_data().to_files()
    del files["model.npz"]["allowed"], files["maps.npz"]["parcels"]
    assert not read_vectors(files, 151)[:, -1].any()


def test_lesion_counts_below_ten_are_not_exported(tmp_path):
    rng, voxels = np.random.default_rng(0), np.moveaxis(np.indices((10, 10, 10)), 0, -1)
    centres = rng.normal(4.5, 1, (COUNT, 3)) + IS_CASE[:, None]
    masks = np.linalg.norm(voxels - centres[:, None, None, None], axis=-1) < rng.uniform(
        2, 3, (COUNT, 1, 1, 1)
    )
    study = uf.biomarker_study(TABLE, **to_images(masks), sites=False, **OPTIONS)
    model = uf.load(export_study(study, tmp_path / "model"))
    is_rare = masks.sum(0)[study.scorer.grid.mask] < 10
    assert is_rare.any() and not model.scorer.grid.mean[is_rare].any()
    assert not model.maps["pattern"][is_rare].any()
    assert model.predict(**to_images(masks)).equals(study.predict(**to_images(masks)))
    study = uf.biomarker_study(TABLE, **to_images(masks), sites=False, min_overlap=1, **OPTIONS)
    with pytest.raises(uf.InputError, match="outline their scans"):
        study.export_model(tmp_path / "outlines")


@pytest.mark.parametrize(
    "columns, options, message",
    [
        ({"case": [0] * 52 + [1] * 8}, {"sites": False}, "as few as 8"),
        ({"person": np.arange(COUNT) // 8}, {"sites": False, "groups": "person"}, "as few as 8"),
        (
            {"site": ["North"] * 30 + ["South"] * 30, "coil": ["old"] * 31 + ["new"] * 29},
            {"sites": "site", "confounds": ["coil"]},
            "single out",
        ),
    ],
)
def test_map_of_too_few_people_is_not_exported(columns, options, message, tmp_path):
    inputs, _ = simulate_table(np.random.default_rng(0))
    study = uf.biomarker_study(TABLE.assign(**columns), **inputs, **options, **OPTIONS)
    with pytest.raises(uf.InputError, match=message):
        study.export_model(tmp_path / "model")
    assert not (tmp_path / "model").exists()
