"""Tables, matrices and surfaces, laid out as other programs write them, give the right values."""

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from nilearn.connectome import sym_matrix_to_vec
from scipy.io import savemat

import umax_fic as uf
from umax_fic.brain.cohort import plan_scoring, read_cohort
from umax_fic.brain.features.registry import build_scoring_reader, load_feature_space
from umax_fic.core.errors import InputError
from umax_fic.io.atlas import read_atlas
from umax_fic.io.matrices import read_matrix
from umax_fic.io.surfaces import pair_hemispheres
from umax_fic.studies.biomarker.config import BiomarkerConfig
from umax_fic.studies.biomarker.plan import plan_biomarker_study

COUNT = 40
IDS = [f"sub-{index:03}" for index in range(1, COUNT + 1)]
IS_CASE = np.arange(COUNT) % 2
TABLE = pd.DataFrame({"participant_id": IDS, "case": IS_CASE})
RNG = np.random.default_rng(0)
THICKNESS = pd.DataFrame(RNG.normal(2.6, 0.1, (COUNT, 12)).round(3), pd.Index(IDS, name="SubjID"))
THICKNESS.columns = [f"lh_region{index}_thickness" for index in range(12)]
NAMES, UPPER = [f"parcel_{letter}" for letter in "ABCDEF"], np.triu_indices(6, 1)
COUNTS = np.triu(RNG.poisson(200, (COUNT, 6, 6)), 1)
COUNTS += COUNTS.transpose(0, 2, 1)
CORRELATIONS = np.array([np.corrcoef(run) for run in RNG.normal(size=(COUNT, 6, 50))])


def load_cohort(participants=TABLE, **options):
    config = BiomarkerConfig(participants, target="case", **options)
    return read_cohort(plan_biomarker_study(config).cohort)


def load_new_subjects(cohort, **inputs):
    space = load_feature_space(cohort.space.kind, cohort.space.to_arrays())
    options = dict.fromkeys(["images", "features", "connectomes", "series", "resample"]) | inputs
    reader = build_scoring_reader(space, options, np.ones(cohort.X.shape[1]))
    return read_cohort(plan_scoring(reader, TABLE))


def write_description_row(directory):
    table = THICKNESS.reset_index()
    descriptions = pd.DataFrame([[f"Value of {name}" for name in table]], columns=table.columns)
    pd.concat([descriptions, table]).to_csv(directory / "nda.txt", sep="\t", index=False, quoting=1)


def write_decimal_commas(directory):
    table = THICKNESS.map(lambda value: f"{value:.3f}".replace(".", ",")).assign(age="23,5")
    table.to_csv(directory / "table.csv", sep=";")


def write_metadata(directory):
    extra = ["interview_age", "smri_id", "FS_InterCranial_Vol", "FS_Total_GM_Vol", "YMRS"]
    columns = pd.DataFrame(np.random.default_rng(1).normal(900, 9, (COUNT, 5)), IDS, extra)
    THICKNESS.join(columns).rename_axis("SubjID").to_csv(directory / "table.csv")


@pytest.mark.parametrize("write", [write_description_row, write_decimal_commas, write_metadata])
def test_table_layouts_give_the_same_features(write, tmp_path):
    write(tmp_path)
    cohort = load_cohort(features=tmp_path)
    assert cohort.space.names == list(THICKNESS)
    np.testing.assert_allclose(cohort.X, THICKNESS, rtol=1e-6)


@pytest.mark.parametrize("has_ids", [True, False])
def test_tables_of_single_subjects_are_stacked(has_ids, tmp_path):
    for name in IDS:
        THICKNESS.loc[[name]].to_csv(tmp_path / f"{name}_volumes.csv", index=has_ids)
    np.testing.assert_allclose(load_cohort(features=tmp_path).X, THICKNESS, rtol=1e-6)


@pytest.mark.parametrize("has_subject_files", [False, True])
def test_tables_with_a_row_for_each_region_are_widened(has_subject_files, tmp_path):
    rows = THICKNESS.stack().rename_axis(["subjectID", "StructName"]).rename("mean").reset_index()
    for name, part in rows.groupby("subjectID") if has_subject_files else [("nodes", rows)]:
        part.iloc[:, int(has_subject_files) :].to_csv(tmp_path / f"{name}.csv", index=False)
    cohort = load_cohort(features=tmp_path)
    assert cohort.space.names == [f"{name} mean" for name in THICKNESS]
    np.testing.assert_allclose(cohort.X, THICKNESS, rtol=1e-6)


def test_ids_come_from_the_heading_and_not_from_row_positions():
    frame = THICKNESS.reset_index(names="Measure:volume")[20:]
    np.testing.assert_allclose(load_cohort(features=frame).X, THICKNESS[20:], rtol=1e-6)
    guids = [f"NDAR_INV{index:03}X" for index in range(COUNT)]
    table = TABLE.assign(participant_id=["sub-" + name.replace("_", "") for name in guids])
    np.testing.assert_allclose(
        load_cohort(table, features=THICKNESS.set_axis(guids)[::-1]).X, THICKNESS, rtol=1e-6
    )


@pytest.mark.parametrize("padding_count", [0, 3500])
def test_text_cells_are_missing_and_unselected_columns_are_ignored(padding_count, tmp_path):
    table = THICKNESS.astype(object).assign(dose=["1,234", "987"] * 20)
    table.iloc[3, 5] = "x"
    names = [f"mean_curvature_in_schaefer_parcel_{index:06}" for index in range(padding_count)]
    table = pd.concat([table, pd.DataFrame(0.125, table.index, names)], axis=1)
    table.rename(columns={table.columns[1]: table.columns[0]}).to_csv(tmp_path / "table.csv")
    cohort = load_cohort(features=tmp_path / "table.csv", select="*_thickness*")
    assert np.argwhere(np.isnan(cohort.X)).tolist() == [[3, 5]]
    np.testing.assert_allclose(cohort.X[4:], THICKNESS[4:], rtol=1e-6)


def test_one_table_with_other_scores_needs_select():
    table = THICKNESS.assign(case=IS_CASE, YMRS=np.arange(COUNT) % 7 + 3 * IS_CASE).reset_index()
    with pytest.raises(InputError, match=r"YMRS may be clinical.*`select='\*"):
        load_cohort(table, features=table)
    assert load_cohort(table, features=table, select="*thickness").space.names == list(THICKNESS)


def test_selected_names_are_features():
    features = THICKNESS.assign(CDR2=THICKNESS.iloc[:, 0] ** 2, dose=IS_CASE * THICKNESS.iloc[:, 1])
    assert load_cohort(
        features=features, select=["*", "CDR2", "dose"], zeros="data"
    ).space.names == list(features)


def test_zeros_are_missing_sizes_or_real_counts():
    rng, is_new_version = np.random.default_rng(0), np.arange(COUNT) % 5 < 2
    features = THICKNESS.assign(tract=rng.poisson(400, COUNT) * (np.arange(COUNT) % 8 > 0))
    features["Left-Thalamus-Proper"] = rng.normal(7300, 600, COUNT) * ~is_new_version
    features["Left-Thalamus"] = rng.normal(7300, 600, COUNT) * is_new_version
    cohort = load_cohort(features=features)
    np.testing.assert_array_equal(cohort.X[:, 12], features["tract"])
    np.testing.assert_array_equal(cohort.technical.iloc[:, 0], is_new_version)
    pd.testing.assert_frame_equal(
        load_new_subjects(cohort, features=features).technical, cohort.technical
    )
    features["tract"] /= 1000
    with pytest.raises(InputError, match="tract has zeros.*`zeros='missing'`"):
        load_cohort(features=features)
    assert not np.isnan(load_cohort(features=features, zeros="data").X).any()


def test_new_tables_may_spell_the_columns_otherwise():
    cohort = load_cohort(features=THICKNESS)
    renamed = THICKNESS.rename(columns=lambda name: name.replace("_", ".").title())
    np.testing.assert_array_equal(load_new_subjects(cohort, features=renamed).X, cohort.X)


def test_sparse_lesion_loads_are_kept():
    rng = np.random.default_rng(0)
    loads = rng.lognormal(6, 2, (COUNT, 20)).round() * (rng.random((COUNT, 20)) < 0.3)
    loads[:, 0] = [1, 5302] + [0] * (COUNT - 2)
    np.testing.assert_array_equal(
        load_cohort(features=pd.DataFrame(loads, IDS).add_prefix("roi")).X, loads
    )
    assert np.isfinite(uf.UMAXRegressor(rho=1, cv=2).fit(loads, rng.normal(size=COUNT)).coef_).all()


@pytest.mark.parametrize("gain, offset", [(0.001, 0), (0, 999), (0, -1)])
def test_rows_in_other_units_or_of_codes_are_left_out(gain, offset):
    features = 1500 * THICKNESS
    clean = load_cohort(features=features)
    features.iloc[:4] = gain * features.iloc[:4] + offset
    assert (
        load_cohort(features=features).ids
        == load_new_subjects(clean, features=features).ids
        == IDS[4:]
    )
    features.iloc[4:12] = gain * features.iloc[4:12] + offset
    with pytest.raises(InputError, match="12 of the 40 subjects"):
        load_cohort(features=features)


def write_connectogram(path, matrix):
    sizes = 2 * matrix.sum(axis=1)
    rows = [["data", "data", *sizes], ["data", "data", *NAMES]]
    rows += [[size, name, *row] for size, name, row in zip(sizes, NAMES, matrix, strict=True)]
    path.write_text("".join("\t".join(map(str, row)) + "\t\n" for row in rows))


def write_conn_results(path, matrix):
    names = {"names": np.array(NAMES, object), "names2": np.array([*NAMES, "CSF"], object)}
    savemat(path, {"Z": np.c_[matrix, np.ones(6)], "SE": np.ones((6, 7)), **names})


def write_dsi_studio(path, matrix):
    names = np.frombuffer("".join(f"{name}\n" for name in NAMES).encode(), np.uint8)[None]
    savemat(path, {"connectivity": matrix.astype("f4"), "name": names}, format="4")


def write_gifti_matrix(path, matrix):
    nib.GiftiImage(darrays=[nib.gifti.GiftiDataArray(np.triu(matrix).astype("f4"))]).to_filename(
        path
    )


def write_edge_list(path, matrix):
    rows = [f"{NAMES[a]} {NAMES[b]} {matrix[a, b]}\n" for a, b in zip(*UPPER, strict=True)]
    path.write_text("".join(rows))


def write_r_table(path, matrix):
    pd.DataFrame(matrix, NAMES, NAMES).to_csv(path, sep=" ", index_label=False)


@pytest.mark.parametrize(
    "name, write",
    [
        ("a.connectogram.txt", write_connectogram),
        ("resultsROI.mat", write_conn_results),
        ("a.connectivity.mat", write_dsi_studio),
        ("a.shape.gii", write_gifti_matrix),
        ("r.txt", write_r_table),
        ("dti.edgelist", write_edge_list),
    ],
)
def test_matrix_layouts_give_their_values_and_names(name, write, tmp_path):
    write(tmp_path / name, COUNTS[0])
    values, names = read_matrix(tmp_path / name, name)
    assert np.array_equal(values, COUNTS[0]) and names == (None if "gii" in name else NAMES)


@pytest.mark.parametrize("discard_diagonal", [True, False])
def test_vectorised_connectomes_are_unfolded(discard_diagonal):
    cohort = load_cohort(connectomes=sym_matrix_to_vec(CORRELATIONS, discard_diagonal))
    np.testing.assert_allclose(cohort.X[:, :15], CORRELATIONS[:, *UPPER], atol=1e-6)


def test_stated_measure_overrides_the_guess():
    tangent = CORRELATIONS - np.diag([1.1, 0.9] * 3)
    cohort = load_cohort(connectomes=tangent)
    assert cohort.space.measure == "tangent" and len(cohort.space.build_transformers()) == 1
    cohort = load_cohort(connectomes=CORRELATIONS, measure="fisher-z")
    np.testing.assert_allclose(cohort.X[:, :15], np.tanh(CORRELATIONS[:, *UPPER]), atol=1e-6)
    assert "measure" not in [guess.topic for guess in cohort.guesses]


def test_directed_matrices_are_averaged_only_on_request():
    directed = np.random.default_rng(0).uniform(0.1, 0.9, (COUNT, 6, 6)) * (1 - np.eye(6))
    with pytest.raises(InputError, match="not symmetric.*`measure`"):
        load_cohort(connectomes=directed)
    expected = (directed + directed.transpose(0, 2, 1))[:, *UPPER] / 2
    np.testing.assert_allclose(
        load_cohort(connectomes=directed, measure="structural").X, expected, rtol=1e-6
    )


def test_new_subject_with_other_regions_is_left_out():
    frames = {
        name: pd.DataFrame(m, NAMES, NAMES) for name, m in zip(IDS, CORRELATIONS, strict=True)
    }
    cohort, other = load_cohort(connectomes=frames), [*NAMES[:5], "parcel_Z"]
    frames[IDS[0]] = pd.DataFrame(CORRELATIONS[0], other, other)
    new = load_new_subjects(cohort, connectomes=frames)
    assert new.ids == IDS[1:] and "parcel_Z and not parcel_F" in new.problems[0].reason


def test_two_patterns_of_the_same_subjects_are_modalities(tmp_path):
    for name, counts, correlations in zip(IDS, COUNTS, CORRELATIONS, strict=True):
        np.save(tmp_path / f"{name}_sc.npy", counts * (1000 if name == IDS[0] else 1))
        np.save(tmp_path / f"{name}_fc.npy", correlations)
    patterns = [str(tmp_path / "*_sc.npy"), str(tmp_path / "*_fc.npy")]
    for inputs in (patterns, dict(zip(["structural", "functional"], patterns, strict=True))):
        cohort = load_cohort(connectomes=inputs)
        assert cohort.ids == IDS[1:] and len(cohort.space.to_files("map", cohort.X[0])) == 2
        expected = np.c_[np.log1p(COUNTS[1:, *UPPER]), CORRELATIONS[1:, *UPPER]]
        np.testing.assert_allclose(cohort.X[:, :30], expected, atol=1e-6)
        np.testing.assert_array_equal(load_new_subjects(cohort, connectomes=inputs).X, cohort.X)
    assert list(cohort.space.get_parts()) == ["structural", "functional"]
    halves = [str(tmp_path / "sub-0[01]*_fc.npy"), str(tmp_path / "sub-0[234]*_fc.npy")]
    assert load_cohort(connectomes=halves).space.kind == "connectome"


@pytest.mark.parametrize(
    "template",
    [
        "left_handed/sub-01_hemi-{0}_thickness.shape.gii",
        "sub-01_hemi-{0}_task-right_beta.func.gii",
        "RH_01/surf/{1}.thickness",
        "{1}.thickness.sub-LH.mgh",
        "{1}/01_{1}.mgh",
        "32074_{1}2fsaverage5_20.mgh",
        "right_handers/100307.{0}.thickness.32k_fs_LR.shape.gii",
    ],
)
def test_hemisphere_comes_from_the_most_explicit_part_of_a_path(template):
    left, right = template.format("L", "lh"), template.format("R", "rh")
    assert pair_hemispheres([right, left]) == [{"left": left, "right": right}]


def test_surface_layouts_give_the_same_vertices(tmp_path):
    values = np.random.default_rng(0).normal(2.5, 0.2, (COUNT, 1284)).astype("f4")
    for name, row in zip(IDS, values, strict=True):
        (tmp_path / name).mkdir()
        for side, part in zip(("lh", "rh"), np.split(row, 2), strict=True):
            nib.freesurfer.write_morph_data(tmp_path / name / f"{side}.pial_lgi", part)
        image = nib.GiftiImage(darrays=[nib.gifti.GiftiDataArray(row)])
        image.to_filename(tmp_path / f"s12.mesh.thickness.resampled.{name}_T1w.gii")
    hemispheres = [str(tmp_path / f"*/{side}.pial_lgi") for side in ("lh", "rh")]
    with pytest.raises(InputError, match="order differently.*`mesh`"):
        load_cohort(images=hemispheres)
    for images in (hemispheres, str(tmp_path / "*.gii")):
        np.testing.assert_array_equal(load_cohort(images=images, mesh="fsaverage5").X, values)


def test_cifti_subcortex_is_a_modality(tmp_path):
    from_mask = nib.cifti2.BrainModelAxis.from_mask
    axis = from_mask(np.ones(642), "cortex_left") + from_mask(np.ones(642), "cortex_right")
    axis += from_mask(np.ones((4, 4, 4)), "thalamus_left", np.eye(4))
    values = np.random.default_rng(0).normal(2.5, 0.2, (COUNT, 1, len(axis))).astype("f4")
    for name, row in zip(IDS, values, strict=True):
        nib.Cifti2Image(row, (nib.cifti2.ScalarAxis(["alff"]), axis)).to_filename(
            tmp_path / f"{name}.dscalar.nii"
        )
    cohort = load_cohort(images=tmp_path)
    np.testing.assert_array_equal(cohort.X, values[:, 0])
    np.testing.assert_array_equal(load_new_subjects(cohort, images=tmp_path).X, cohort.X)
    assert list(cohort.space.to_native(cohort.X[0])) == ["left", "right", "subcortex"]
    assert "subcortex: thalamus left" in cohort.space.get_fixed_regions().names.values()


def test_bids_directory_gives_its_one_kind_of_map(tmp_path):
    volumes = np.random.default_rng(0).normal(size=(COUNT, 4, 4, 4)).astype("f4")

    def write_images(suffix, gain):
        for name, volume in zip(IDS, volumes, strict=True):
            (directory := tmp_path / name / "anat").mkdir(parents=True, exist_ok=True)
            nib.Nifti1Image(gain * volume, np.eye(4)).to_filename(
                directory / f"{name}_{suffix}.nii"
            )

    write_images("space-MNI_label-GM_probseg", 1)
    write_images("label-GM_probseg", 2)
    write_images("space-MNI_desc-brain_mask", 3)
    np.testing.assert_array_equal(load_cohort(images=tmp_path).X, volumes.reshape(COUNT, -1))
    write_images("space-MNI_label-WM_probseg", 4)
    with pytest.raises(InputError, match="several kinds.*label-GM.*label-WM"):
        load_cohort(images=tmp_path)


def test_scaled_atlas_codes_are_rounded(tmp_path):
    codes = np.repeat([0.0, 1, 2, 12], 16).reshape(4, 4, 4)
    nib.Nifti1Image(codes, np.eye(4), dtype="uint8").to_filename(tmp_path / "atlas.nii")
    assert np.array_equal(read_atlas(tmp_path / "atlas.nii").volume, codes)
