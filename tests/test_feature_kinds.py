"""Tables, connectomes, series, surfaces and several classes, from files to a saved model."""

import io
import re
from pathlib import Path
from types import SimpleNamespace

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from scipy.io import savemat
from sklearn.metrics import confusion_matrix, roc_auc_score
from typer.testing import CliRunner

import umax_fic as uf
from umax_fic.brain.cohort import plan_cohort, read_cohort
from umax_fic.brain.features.connectome_readers import ConnectomeReader, SeriesConnectomeReader
from umax_fic.brain.features.multimodal import MultimodalReader
from umax_fic.brain.features.surface import SurfaceReader
from umax_fic.brain.features.table import TableReader
from umax_fic.cli import app
from umax_fic.io import matrices as matrices_io
from umax_fic.io.surfaces import load_meshes
from umax_fic.validation.harmonisation import SiteHarmoniser

OPTIONS = {"folds": 3, "inner_folds": 2, "resamples": 0, "baselines": False, "progress": False}
OPTIONS["repeats"] = 1
IDS = [f"sub-{index:03}" for index in range(1, 61)]
IS_CASE = np.arange(60) % 2
TABLE = pd.DataFrame({"participant_id": IDS, "case": IS_CASE})
NAMES = [f"R{index}" for index in range(8)]
REGIONS = pd.DataFrame({"name": NAMES, "network": ["front"] * 4 + ["back"] * 4})


def run_command(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def read_matrix(reader, table=TABLE):
    return read_cohort(plan_cohort(table, reader, target="case", folds=2))


def simulate_features(seed=0, effect=1.5, column_count=12):
    values = np.random.default_rng(seed).normal(size=(60, column_count))
    values[:, :2] += effect * IS_CASE[:, None]
    return pd.DataFrame(values, IDS).add_prefix("area")


def simulate_series(seed=0):
    """In cases, R0 shares a signal with R1 and with R2."""
    values = np.random.default_rng(seed).normal(size=(60, 80, 8))
    values[..., 1:3] += 0.6 * IS_CASE[:, None, None] * values[..., :1]
    return {name: pd.DataFrame(run, columns=NAMES) for name, run in zip(IDS, values, strict=True)}


def simulate_connectomes(seed=0):
    return {name: run.corr() for name, run in simulate_series(seed).items()}


def check_round_trip(study, directory, **inputs):
    """The exported model has no ID, the same weights, and scores alone as in a batch."""
    model = uf.load(study.export_model(directory))
    for path in [*directory.glob("*.json"), *directory.glob("*.tsv"), directory / "report.html"]:
        assert not re.search(r"sub-0\d\d", path.read_text(encoding="utf-8")), path.name
    pd.testing.assert_frame_equal(model.weights, study.weights)
    result = model.predict(participants=TABLE, **inputs)
    pd.testing.assert_frame_equal(result, study.predict(participants=TABLE, **inputs))
    alone = model.predict(participants=TABLE[7:8], **inputs)
    assert alone["score"][0] == pytest.approx(result["score"][7], abs=1e-4)
    assert result.attrs["auc"] > 0.85


def test_freesurfer_tables_give_only_regional_measures(tmp_path):
    features, head_size = simulate_features(), np.random.default_rng(1).normal(1.5e6, 1e5, 60)
    left = features.iloc[:, :6].assign(eTIV=head_size).rename_axis("lh.aparc.thickness")
    aseg = features.iloc[:, 6:].assign(EstimatedTotalIntraCranialVol=head_size, Empty=0.0)
    aseg = aseg.assign(Age=head_size % 50, recoded=2 - IS_CASE).rename_axis("Measure:volume")
    left.to_csv(tmp_path / "lh.tsv", sep="\t")
    aseg[::-1].rename(lambda name: name[4:]).to_csv(tmp_path / "aseg.csv")
    cohort = read_matrix(TableReader([tmp_path / "lh.tsv", tmp_path / "aseg.csv"]))
    assert cohort.space.names == list(features) and np.allclose(cohort.X, features, atol=1e-6)


TOTALS = """eTIV sTIV TIV ICV IntraCranialVol SegmentedTotalIntracranialVol total_intracranial
ICV_mm3 BrainSegVol BrainSegVolNotVentSurf BrainSegVol-to-eTIV SupraTentorialVol MaskVol
SupraTentorialVolNotVent TotalGrayVol SubCortGrayVol CortexVol lhCortexVol rhCerebralWhiteMatterVol
CorticalWhiteMatterVol lh_WhiteSurfArea_area LSurfArea lhSurfaceHoles total_brain_volume""".split()
REGIONAL_MEASURES = """Left-Cerebellum-Cortex Left-Cerebellum-White-Matter Brain-Stem CSF
lh_insula_area L_insula_surfavg lh_MeanThickness_thickness WM-hypointensities""".split()


def test_whole_brain_totals_are_features_only_if_selected_by_name():
    names = TOTALS + REGIONAL_MEASURES
    values = np.random.default_rng(0).normal(1000, 50, (60, len(names)))
    features = pd.DataFrame(values, simulate_features().index, names)
    assert read_matrix(TableReader(features)).space.names == REGIONAL_MEASURES
    selected = read_matrix(TableReader(features, ["*", "CortexVol"]))
    assert selected.space.names == ["CortexVol", *REGIONAL_MEASURES]


def test_a_word_in_a_region_name_is_not_a_measure():
    thickness = [f"L_Area_{k}_thickness" for k in range(6)]
    areas = [f"lh_region{k}_area" for k in range(5)]
    volumes = ["Left-Accumbens-area", "Right-Accumbens-area", "Left-Putamen", "Right-Putamen"]
    for names, expected in [
        (thickness + areas, ["thickness"] * 6 + ["area"] * 5),
        (thickness + volumes, ["thickness"] * 6 + ["other"] * 4),
    ]:
        values = np.random.default_rng(0).normal(1000, 50, (60, len(names)))
        reader = TableReader(pd.DataFrame(values, simulate_features().index, names))
        assert read_matrix(reader).space.get_feature_blocks().tolist() == expected


def test_a_class_that_is_not_listed_is_not_called_missing():
    features = simulate_features()
    groups = ["a", "b", "c"] * 19 + ["a", "b", None]
    table = pd.DataFrame({"participant_id": features.index, "group": groups})
    plan = plan_cohort(
        table, TableReader(features), target="group", classes=["a", "b"], positive="b"
    )
    counts = plan.dropped["reason"].value_counts().to_dict()
    assert counts == {"group is not one of the classes": 19, "missing group": 1}


def test_feature_rows_are_matched_by_visit_id():
    features = simulate_features().reset_index(drop=True)
    keys = {"participant_id": [f"sub-{k // 2}" for k in range(60)], "visit_id": ["a", "b"] * 30}
    table, reader = pd.DataFrame(keys).assign(case=IS_CASE), TableReader(features.assign(**keys))
    cohort = read_cohort(plan_cohort(table, reader, target="case", groups="participant_id"))
    assert np.allclose(cohort.X, features, atol=1e-6) and np.array_equal(cohort.y, IS_CASE)


def test_one_table_can_hold_participants_and_features():
    table = simulate_features().reset_index(names="SubjID").assign(case=IS_CASE, Sex=[1, 1, 2] * 20)
    assert read_matrix(TableReader(table), table).space.names == list(simulate_features())
    selected = read_matrix(TableReader(table, ["area1*", "!area10"]), table)
    assert selected.space.names == ["area1", "area11"]


def test_off_scale_table_cell_is_missing_and_named():
    features = simulate_features()
    features.iloc[4, 3] = 999
    cohort = read_matrix(TableReader(features))
    assert np.argwhere(np.isnan(cohort.X)).tolist() == [[4, 3]]
    assert str(cohort.problems[0]).startswith("sub-005: 999 in 'area3'")


def test_table_study_imputes_inside_the_fold(tmp_path):
    features = simulate_features()
    features.iloc[:5, 0] = np.nan
    study = uf.biomarker_study(TABLE, features=features, target="case", **OPTIONS)
    assert set(study.weights["1"].nlargest(2).index) == {"area0", "area1"}
    check_round_trip(study, tmp_path / "model", features=simulate_features(1).iloc[:, ::-1])

    changed, same_fold = features.copy(), study.scores["fold"] == study.scores["fold"][0]
    changed.iloc[same_fold.to_numpy().nonzero()[0][-1], 0] += 2
    repeated = uf.biomarker_study(TABLE, features=changed, target="case", **OPTIONS)
    assert repeated.scores["score"][0] == pytest.approx(study.scores["score"][0])
    with pytest.raises(uf.InputError, match="lacks the map's columns area0"):
        study.predict(features=features.drop(columns="area0"))


def write_pconn(path, frame):
    parcels = [nib.cifti2.BrainModelAxis.from_surface([k], 8, "cortex_left") for k in range(8)]
    axis = nib.cifti2.ParcelsAxis.from_brain_models(list(zip(NAMES, parcels, strict=True)))
    nib.Cifti2Image(frame.to_numpy(), (axis, axis)).to_filename(path)


MATRIX_WRITERS = {
    "relmat.tsv": lambda path, frame: frame.rename_axis("Node").to_csv(path, sep="\t"),
    "plain.txt": np.savetxt,
    "semicolons.csv": lambda path, frame: frame.to_csv(path, sep=";", decimal=",", index=False),
    "numbered.csv": lambda path, frame: pd.DataFrame(frame.to_numpy()).to_csv(path),
    "matlab.mat": lambda path, frame: savemat(path, {"r": frame.to_numpy(), "tr": 2.0}),
    "fisher.npy": lambda path, frame: np.save(path, np.arctanh(frame.clip(upper=1 - 1e-15))),
    "upper.npy": lambda path, frame: np.save(path, np.triu(frame, 1)),
    "cifti.pconn.nii": write_pconn,
}


@pytest.mark.parametrize("suffix", MATRIX_WRITERS)
def test_matrix_formats_give_the_same_features(suffix, tmp_path):
    connectomes = dict(list(simulate_connectomes().items())[:8])
    for name, frame in connectomes.items():
        MATRIX_WRITERS[suffix](tmp_path / f"{name}_{suffix}", frame)
    cohort = read_matrix(ConnectomeReader(str(tmp_path / "sub-*"), {"regions": REGIONS}))
    expected = [frame.to_numpy()[np.triu_indices(8, 1)] for frame in connectomes.values()]
    assert (
        np.allclose(cohort.X[:, :28], expected, atol=1e-6)
        and list(cohort.space.regions["name"]) == NAMES
    )


def test_regions_are_aligned_by_name_and_may_be_missing():
    connectomes = simulate_connectomes()
    expected = read_matrix(ConnectomeReader(connectomes)).X[:, :28]
    connectomes[IDS[1]] = connectomes[IDS[1]].iloc[::-1, ::-1]
    connectomes[IDS[2]] = connectomes[IDS[2]].iloc[1:, 1:]
    connectomes[IDS[3]].iloc[0] = connectomes[IDS[3]].iloc[:, 0] = 0
    expected[2:4, :7] = np.nan
    np.testing.assert_allclose(
        read_matrix(ConnectomeReader(connectomes)).X[:, :28], expected, atol=1e-6
    )


def test_structural_counts_are_log_transformed():
    counts = np.triu(np.random.default_rng(0).poisson(200, (60, 8, 8)), 1)
    cohort = read_matrix(ConnectomeReader(dict(zip(IDS, counts, strict=True))))
    assert np.allclose(cohort.X, np.log1p(counts[:, *np.triu_indices(8, 1)]))
    counts[3] *= 100
    (problem,) = read_matrix(ConnectomeReader(dict(zip(IDS, counts, strict=True)))).problems
    assert re.match("sub-004.*another scale", str(problem))


def test_series_study_certifies_the_planted_connections(tmp_path):
    options = OPTIONS | {"repeats": 1, "resamples": 1, "regions": REGIONS, "target": "case"}
    study = uf.biomarker_study(TABLE, series=simulate_series(), **options)
    assert set(study.weights["1"].nlargest(2).index) == {("R0", "R1"), ("R0", "R2")}
    assert study.regions["region"][0] == "R0" and study.regions["share"].sum() == pytest.approx(1)
    certified = set(study.certificates.query("certified")["regions"])
    assert certified == {"R0 – R1", "R0 – R2"} and study.regions["certified"][0] == "yes"
    assert study.focus().regions[0] == "R0"
    from_matrices = uf.biomarker_study(TABLE, connectomes=simulate_connectomes(), **options)
    assert np.allclose(from_matrices.weights, study.weights, atol=0.01)
    check_round_trip(study, tmp_path / "model", connectomes=simulate_connectomes(1))


def test_censored_volumes_do_not_enter_the_connectome():
    series = simulate_series()
    study = uf.biomarker_study(TABLE, series=series, target="case", **OPTIONS)
    run, flags = series[IDS[0]].copy(), np.arange(80) < 10
    run[:10] = 3.0 * (-1.0) ** np.arange(10)[:, None] + 0.1 * run[:10]
    censored = study.predict(series={"new": run}, censor={"new": flags})
    expected = study.predict(connectomes={"new": run[10:].corr()})
    assert censored["score"][0] == pytest.approx(expected["score"][0], abs=1e-3)


def write_surfaces(directory, file_format, seed=0):
    """Cases are thicker at a left vertex and its neighbours. The last 42 are the medial wall."""
    faces = load_meshes(None, {"left": 642})["left"][1]
    patch = np.setdiff1d(faces[(faces == 5).any(1)], np.arange(600, 642))
    values = np.random.default_rng(seed).normal(2.5, 0.2, (60, 2, 642)).astype("f4")
    values[:, 0, patch] += 0.4 * IS_CASE[:, None]
    values[..., 600:] = 0
    directory.mkdir()
    for name, (left, right) in zip(IDS, values, strict=True):
        if file_format == "cifti":
            first, second = (
                nib.cifti2.BrainModelAxis.from_surface(np.arange(600), 642, f"cortex_{side}")
                for side in ("left", "right")
            )
            axes = nib.cifti2.ScalarAxis(["thickness"]), first + second
            image = nib.Cifti2Image(np.r_[left[:600], right[:600]][None], axes)
            image.to_filename(directory / f"{name}.dscalar.nii")
        for side, part in {"L": left, "R": right}.items():
            if file_format == "gifti":
                image = nib.GiftiImage(darrays=[nib.gifti.GiftiDataArray(part)])
                image.to_filename(directory / f"{name}_hemi-{side}_thickness.shape.gii")
            elif file_format == "mgh":
                image = nib.MGHImage(part[:, None, None], np.eye(4))
                image.to_filename(directory / f"{name}_{side.lower()}h.thickness.mgh")
    return str(directory / "sub-*"), patch


@pytest.mark.parametrize(
    "file_format, file_name",
    [("mgh", "lh.map.mgh"), ("gifti", "map_hemi-L.shape.gii"), ("cifti", "map.dscalar.nii")],
)
def test_surface_study_finds_the_patch_and_saves_its_format(file_format, file_name, tmp_path):
    pattern, patch = write_surfaces(tmp_path / "training", file_format)
    study = uf.biomarker_study(TABLE, pattern, target="case", mesh="fsaverage5", **OPTIONS)
    assert len(study.weights) == 1200 and np.sum(study.map["left"][patch] ** 2) > 0.6
    assert study.regions["hemisphere"][0] == "left" and study.regions["vertex"][0] in patch
    check_round_trip(
        study, tmp_path / "model", images=write_surfaces(tmp_path / "new", file_format, 1)[0]
    )
    image = nib.load(tmp_path / "model" / file_name)
    saved = image.agg_data() if file_format == "gifti" else image.get_fdata()
    assert np.allclose(saved.ravel()[:600], study.map["left"][:600])


def test_annot_atlas_names_surface_regions(tmp_path):
    pattern, patch = write_surfaces(tmp_path / "training", "mgh")
    codes = np.where(np.isin(np.arange(642), patch), 1, 2 * (np.arange(642) < 590))
    for side in ("lh", "rh"):
        colours = np.array([[1, 0, 0, 0], [2, 0, 0, 0], [3, 0, 0, 0]])
        nib.freesurfer.write_annot(
            tmp_path / f"{side}.aparc.annot", codes, colours, ["unknown", "insula", "rest"]
        )
    study = uf.biomarker_study(
        TABLE, pattern, target="case", atlas=str(tmp_path / "*.annot"), mesh="fsaverage5", **OPTIONS
    )
    assert tuple(study.regions.loc[0, ["region", "certified"]]) == ("left insula", "yes")
    assert len(study.weights) == 2 * np.count_nonzero(codes)
    (tmp_path / "training" / "sub-004_rh.thickness.mgh").unlink()
    (problem,) = read_matrix(SurfaceReader(pattern, "fsaverage5")).problems
    assert str(problem) == "sub-004: the surface of one hemisphere is missing."


@pytest.mark.parametrize("informative_kind", ["table", "connectome"])
def test_contributions_name_the_informative_kind(informative_kind, tmp_path):
    def simulate(seed):
        noise = np.random.default_rng(seed).normal(size=(60, 30, 80))
        if informative_kind == "table":
            connectomes = dict(zip(IDS, map(np.corrcoef, noise), strict=True))
            return {"features": simulate_features(seed), "connectomes": connectomes}
        return {
            "features": simulate_features(seed, 0, 400),
            "connectomes": simulate_connectomes(seed),
        }

    study = uf.biomarker_study(TABLE, target="case", **simulate(0), **OPTIONS)
    shares = study.contributions.set_index("kind")["score_share"]
    assert shares[informative_kind] > 0.7 and shares.sum() == pytest.approx(1)
    check_round_trip(study, tmp_path / "model", **simulate(1))


def test_three_classes_from_the_command_line(tmp_path):
    rng, index = np.random.default_rng(0), np.arange(60) % 3
    labels = np.array(["AD", "FTD", "control"])[index]
    TABLE.assign(dx=labels, age=rng.normal(70, 5, 60)).to_csv(tmp_path / "table.csv", index=False)
    features = simulate_features(effect=0) + 3 * np.eye(3, 12)[index]
    features.rename_axis("SubjID").to_csv(tmp_path / "features.csv")
    inputs, out = ["--features", tmp_path / "features.csv"], tmp_path / "result"
    arguments = ["map", tmp_path / "table.csv", *inputs, "--target", "dx", "--confounds", "age"]
    assert "20 AD, 20 FTD, 20 control" in run_command(*arguments, "--dry-run").stdout
    quick = "--folds 3 --inner-folds 2 --repeats 1 --resamples 1 --no-baselines".split()
    assert run_command(*arguments, *quick, "--out", out).exit_code == 0
    study = uf.load(out)
    assert list(study.weights.idxmax()) == ["area0", "area1", "area2"]
    aucs = [roc_auc_score(labels == name, study.scores[f"score_{name}"]) for name in study.weights]
    assert study.summary["auc"] == pytest.approx(np.mean(aucs)) and min(aucs) > 0.9
    expected = confusion_matrix(labels, study.scores["predicted"])
    assert np.array_equal(study.confusion.iloc[:, 1:], expected)
    assert study.summary["balanced_accuracy"] == pytest.approx(np.trace(expected) / 60)

    run = run_command("predict", out, *inputs, "--participants", tmp_path / "table.csv")
    result = pd.read_csv(io.StringIO(run.stdout), sep="\t")
    assert np.allclose(result.filter(like="probability").sum(axis=1), 1)
    assert (result["predicted"] == labels).mean() > 0.85 and "AUC" in run.stderr


def test_p_values_are_corrected_over_classes():
    table = TABLE.assign(dx=np.array(["AD", "FTD", "control"])[np.arange(60) % 3])
    features = simulate_features(effect=0, column_count=80)
    features["area0"] += 4 * (table["dx"] == "AD").to_numpy()
    study = uf.biomarker_study(table, features=features, target="dx", permutations=5, **OPTIONS)
    claim = study.certificates.iloc[0]
    assert tuple(claim[["class", "regions", "certified"]]) == ("AD", "area0", True)
    assert claim["p_value"] == pytest.approx(3 / 200) and study.summary["p_value"] == 3 / 6


def test_coded_diagnoses_are_not_a_score_unasked():
    table, features = TABLE.assign(dx=1 + IS_CASE * (1 + np.arange(60) // 30)), simulate_features()
    with pytest.raises(uf.InputError, match="`ordered=True`.*`classes`"):
        uf.biomarker_study(table, features=features, target="dx", **OPTIONS)
    options = OPTIONS | {"features": features, "target": "dx"}
    merged = uf.biomarker_study(table, classes=["1", "2+3"], positive="2+3", **options)
    assert merged.summary["classes"] == {"1": 30, "2+3": 30}
    stages = table.assign(dx=table["dx"].map({1: "mild", 2: "moderate", 3: "severe"}))
    ordered = uf.biomarker_study(
        stages, classes=["mild", "moderate", "severe"], ordered=True, **options
    )
    assert list(ordered.scores["observed"]) == list(table["dx"] - 1)
    assert ordered.predict(participants=stages, features=features).attrs["r"] > 0.6


def test_classifier_handles_three_classes():
    rng, index = np.random.default_rng(0), np.arange(120) % 3
    X, y = rng.normal(size=(120, 20)) + 3 * np.eye(3, 20)[index], np.array(list("cab"))[index]
    model = uf.UMAXClassifier(cv=3).fit(X[:60], y[:60])
    assert list(model.coef_.argmax(1)) == [1, 2, 0] and model.score(X[60:], y[60:]) > 0.9
    assert np.array_equal(model.classes_[model.predict_proba(X).argmax(1)], model.predict(X))
    assert model.certificate_[0].verify_bounds(X[:60], y[:60] == "a")


def test_harmonisation_matches_neurocombat():
    data = pd.read_csv(Path(__file__).parent / "data" / "oracles" / "combat" / "values.csv")
    X, confounds = data.filter(like="raw").to_numpy(), data[["site", "age", "sex"]]
    harmonised = SiteHarmoniser("site").fit(X, None, confounds, None).transform(X, confounds)
    np.testing.assert_allclose(harmonised, data.filter(like="harmonised"), atol=1e-4)


def test_harmonisation_invents_no_signal_from_site_prevalence(tmp_path):
    is_b, aucs = np.arange(60) >= 30, []
    table = TABLE.assign(site=np.where(is_b, "B", "A"), case=1 * ((np.arange(60) % 5 == 0) ^ is_b))
    for seed in range(8):
        features = simulate_features(seed, 0, 40).mul(1 + is_b, axis=0).add(3 * is_b, axis=0)
        study = uf.biomarker_study(table, features=features, target="case", sites="site", **OPTIONS)
        aucs.append((study.summary["auc"], roc_auc_score(table["case"], study.scores["score"])))
    assert np.allclose(np.mean(aucs, 0), 0.5, atol=0.1)
    inputs = {"participants": table, "features": features}
    result = uf.load(study.save(tmp_path / "result")).predict(**inputs)
    assert result.equals(study.predict(**inputs)) and "ComBat" in study.report


def test_named_atlas_and_masker(monkeypatch):
    from nilearn import datasets
    from nilearn.maskers import NiftiMasker

    volumes, codes = np.random.default_rng(0).normal(size=(4, 4, 4, 60)), np.full((4, 4, 4), 2002)
    volumes[0, 0, :2] += 2 * IS_CASE
    codes[:2] = 2001
    lut = pd.DataFrame({"index": [0, 2001, 2002], "name": ["Background", "Insula_L", "Insula_R"]})
    atlas = SimpleNamespace(maps=nib.Nifti1Image(codes.astype("i2"), np.eye(4)), lut=lut)
    monkeypatch.setattr(datasets, "fetch_atlas_aal", lambda **_: atlas)
    masker = NiftiMasker(nib.Nifti1Image((np.indices((4, 4, 4))[1] < 3).astype("u1"), np.eye(4)))
    study = uf.biomarker_study(TABLE, volumes, target="case", atlas="aal", mask=masker, **OPTIONS)
    assert study.regions["region"][0] == "Insula_L" and len(study.weights) == 48

    def raise_connection_error(**_):
        raise ConnectionError

    monkeypatch.setattr(datasets, "fetch_atlas_aal", raise_connection_error)
    with pytest.raises(uf.InputError, match="offline"):
        uf.biomarker_study(TABLE, volumes, target="case", atlas="aal")


@pytest.mark.parametrize(
    "parameter, name, expected",
    [
        ("images", "sub-001_relmat.tsv", "is a table.*`connectomes`"),
        ("images", "sub-001.dtseries.nii", "dense time series"),
        ("images", "sub-001.mnc", "unsupported format"),
        ("connectomes", "sub-001.nii.gz", "is an image.*`images`"),
        ("features", "sub-001.npy", "is a matrix"),
    ],
)
def test_file_of_another_kind_is_named(parameter, name, expected, tmp_path):
    (tmp_path / name).write_text("1")
    with pytest.raises(uf.InputError, match=expected):
        uf.biomarker_study(TABLE, target="case", **{parameter: str(tmp_path / "sub-*")})


def test_option_of_another_kind_is_refused():
    with pytest.raises(uf.InputError, match="`resolution` does not apply to features"):
        uf.biomarker_study(TABLE, features=simulate_features(), target="case", resolution=3)


def read_new_matrix(space, **inputs):
    reader = space.build_reader({"connectomes": None, "series": None} | inputs, None)
    return read_matrix(reader).X


def set_diagonal(matrix, value):
    return np.where(np.eye(len(matrix), dtype=bool), value, matrix)


def test_clinical_and_counter_columns_are_not_features():
    features, rng = simulate_features(), np.random.default_rng(0)
    extra = {"X": range(1, len(TABLE) + 1), "PANSS_total": rng.normal(60, 9, len(TABLE))}
    extra["dose"] = IS_CASE * rng.uniform(100, 600, len(TABLE))
    assert read_matrix(TableReader(features.assign(**extra))).space.names == list(features)
    with pytest.raises(uf.InputError, match="'!typo' matches no numeric column"):
        read_matrix(TableReader(features, ["!typo"]))


def test_rounded_copies_of_table_rows_share_a_group():
    features = simulate_features(column_count=30)
    features.iloc[1] = features.iloc[0].round(2)
    groups = read_matrix(TableReader(features)).groups
    assert groups[0] == groups[1] and len(set(groups)) == len(TABLE) - 1


def test_chance_matches_of_binary_columns_are_not_duplicates():
    features = 1.0 * (simulate_features(column_count=10) > 0.6)
    assert features.duplicated().any()
    assert read_matrix(TableReader(features)).groups is None


@pytest.mark.parametrize("column_count", [3, 30])
def test_small_connectomes_share_a_group_only_if_copied(column_count):
    features = simulate_features(column_count=column_count)
    series = np.random.default_rng(0).normal(size=(len(TABLE), 4, 60))
    matrices = dict(zip(TABLE["participant_id"], map(np.corrcoef, series), strict=True))
    reader = MultimodalReader([TableReader(features), ConnectomeReader(matrices)])
    assert read_matrix(reader).groups is None
    first, second, *_ = matrices
    matrices[second] = matrices[first].round(4)
    groups = read_matrix(reader).groups
    assert groups[0] == groups[1] and len(set(groups)) == len(TABLE) - 1


def test_zero_thickness_is_missing():
    features = 2.5 + 0.1 * simulate_features()
    features.iloc[3, 4] = 0
    assert np.argwhere(np.isnan(read_matrix(TableReader(features)).X)).tolist() == [[3, 4]]


def test_row_positions_are_not_ids():
    table = TABLE.assign(participant_id=range(1, len(TABLE) + 1))
    features = simulate_features().reset_index(drop=True).drop(20)
    with pytest.raises(uf.InputError, match="no column of IDs"):
        read_matrix(TableReader(features), table)


def test_unnamed_matrices_follow_the_training_files_order():
    frames = simulate_connectomes()
    regions = pd.DataFrame({"name": list(next(iter(frames.values())))[::-1]})
    cohort = read_matrix(ConnectomeReader(frames, {"regions": regions}))
    arrays = {name: frame.to_numpy() for name, frame in frames.items()}
    assert np.array_equal(read_new_matrix(cohort.space, connectomes=arrays), cohort.X)
    regions.iloc[0, 0] = "misspelt"
    with pytest.raises(uf.InputError, match="Spell the names alike"):
        read_matrix(ConnectomeReader(frames, {"regions": regions}))


def test_numeric_region_codes_are_aligned():
    frames = simulate_connectomes()
    first = next(iter(frames))
    options = {"regions": pd.DataFrame({"name": list(frames[first])})}
    codes = np.arange(1, len(frames[first]) + 1)
    coded = {name: pd.DataFrame(frame.to_numpy(), codes, codes) for name, frame in frames.items()}
    coded[first] = coded[first].iloc[::-1, ::-1]
    expected = read_matrix(ConnectomeReader(frames)).X
    assert np.array_equal(read_matrix(ConnectomeReader(coded, options)).X, expected)


@pytest.mark.parametrize("diagonal", [0, 1])
def test_fisher_z_is_not_mixed_with_correlations(diagonal):
    frames = simulate_connectomes()
    space = read_matrix(ConnectomeReader(frames)).space
    matrices = {name: set_diagonal(frame, diagonal) for name, frame in frames.items()}
    first = next(iter(matrices.values()))
    first[0, 1] = first[1, 0] = 1.3
    reader = space.build_reader({"connectomes": matrices, "series": None}, None)
    (problem,) = read_matrix(reader).problems
    assert problem.subject == IDS[0] and "unlike the study's correlation" in problem.reason


def test_self_connections_do_not_make_a_covariance():
    rng = np.random.default_rng(0)
    halves = {name: rng.lognormal(3, 0.5, (8, 8)) for name in TABLE["participant_id"]}
    matrices = {k: set_diagonal(m + m.T, rng.uniform(900, 2000, 8)) for k, m in halves.items()}
    assert read_matrix(ConnectomeReader(matrices)).space.measure == "structural"


@pytest.mark.parametrize("missing, line_end", [("nan", ""), ("n/a", ""), ("", ""), ("0", ",")])
def test_counts_are_not_a_header(missing, line_end, tmp_path):
    half = np.random.default_rng(0).integers(1, 900, (9, 9))
    cells = set_diagonal((half + half.T).astype(str), missing)
    (tmp_path / "m.csv").write_text("".join(",".join(row) + line_end + "\n" for row in cells))
    values, names = matrices_io.read_matrix(tmp_path / "m.csv", "m")
    assert names is None and np.array_equal(set_diagonal(values, 0), set_diagonal(half + half.T, 0))
    (tmp_path / "m.csv").write_text("".join(",".join(row) + "\n" for row in cells[:-1]))
    with pytest.raises(uf.InputError, match="square matrix"):
        matrices_io.read_matrix(tmp_path / "m.csv", "m")


def test_new_series_need_the_training_censoring():
    series = simulate_series()
    censor = {name: np.arange(len(run)) < 5 for name, run in series.items()}
    space = read_matrix(SeriesConnectomeReader(series, {"censor": censor})).space
    with pytest.raises(uf.InputError, match="read with `censor`"):
        read_new_matrix(space, series=series)
