"""Repeated scans are grouped, and scans or cells on another scale are converted or refused."""

import gzip

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from scipy import ndimage

import umax_fic as uf
from umax_fic.brain.cohort import plan_cohort, plan_scoring, read_cohort
from umax_fic.brain.features.volume import NewVolumeReader, VolumeReader, VolumeSpace
from umax_fic.brain.repeats import find_duplicate_images
from umax_fic.brain.volume.grid import Grid
from umax_fic.core.errors import InputError
from umax_fic.io.nifti import open_image
from umax_fic.model_selection.screening import screen_table

COUNT = 60
AFFINE = np.diag([4.0, 4.0, 4.0, 1.0])
IDS = [f"sub-{index:02d}" for index in range(COUNT)]
SUBJECTS = np.arange(COUNT) // 2
SCORES = np.random.default_rng(1).normal(20, 3, COUNT).round(2)
STUDY_OPTIONS = {
    "folds": 3,
    "inner_folds": 2,
    "resamples": 0,
    "repeats": 1,
    "baselines": False,
    "progress": False,
}


def simulate_noise(seed=0, count=COUNT):
    volumes = np.random.default_rng(seed).normal(size=(count, 8, 8, 8))
    volumes = ndimage.gaussian_filter(volumes, (0, 0.7, 0.7, 0.7), mode="wrap")
    return volumes / volumes.std()


def simulate_lesions():
    rng = np.random.default_rng(0)
    centres, radii = rng.uniform(3, 11, (COUNT, 3)), rng.uniform(2, 4, COUNT)
    voxels = np.moveaxis(np.indices((14, 14, 14)), 0, -1)
    distances = np.linalg.norm(voxels - centres[:, None, None, None], axis=-1)
    return 1.0 * (distances < radii[:, None, None, None])


def build_images(volumes, dtype="f4"):
    return [nib.Nifti1Image(volume.astype(dtype), AFFINE) for volume in volumes]


def build_table(**columns):
    return pd.DataFrame({"participant_id": IDS, "score": SCORES} | columns)


def read_training(volumes, table=None, dtype="f4", **options):
    table = build_table() if table is None else table
    reader_options = {key: options.pop(key, None) for key in ("mask", "resolution", "zeros")}
    reader = VolumeReader(build_images(volumes, dtype), **reader_options)
    return read_cohort(plan_cohort(table, reader, target="score", **options))


def read_new(volumes, grid, table=None, weights=None, **options):
    space = VolumeSpace(Grid.from_arrays(grid.to_arrays()))
    reader = NewVolumeReader(build_images(volumes), space, weights)
    return read_cohort(plan_scoring(reader, table, **options))


def get_reasons(cohort):
    return dict(cohort.dropped.to_numpy())


def to_format_1(grid):
    return Grid(grid.mask, grid.affine, grid.background, grid.mean, grid.native)


def assert_groups_equal(cohort, ids, expected):
    groups = pd.Series(cohort.groups, cohort.ids)[ids]
    np.testing.assert_array_equal(pd.factorize(groups)[0], pd.factorize(np.array(expected))[0])


@pytest.mark.parametrize(
    "template, visits",
    [
        ("sub-{:02d}_ses-{}", "12"),
        ("sub-{:02d}_ses-{}_task-rest", ["pre", "post"]),
        ("sub-{:02d}_run-{}", "12"),
        ("P{}_visit{}", "12"),
        ("P{}{}", ["", "_visit2"]),
        ("P{}_T{}", "12"),
        ("P{}V{}", "12"),
        ("{}_{}", ["baseline", "followup"]),
        ("OAS2_{:04d}_MR{}", "12"),
        ("S{}{}", "ab"),
        ("{}-{}", "12"),
    ],
)
def test_session_ids_are_grouped(template, visits):
    ids = [template.format(subject, visit) for subject in range(COUNT // 2) for visit in visits]
    volumes = simulate_noise() + simulate_noise(1)[SUBJECTS]
    cohort = read_training(volumes, build_table(participant_id=ids))
    assert_groups_equal(cohort, ids, SUBJECTS)
    assert "60 scans form 30 groups" in cohort.notes[-1]


@pytest.mark.parametrize(
    "template", ["site{0}_{1:02d}", "sub-{0}-{1}", "run{1}", "{0}_S_{1}", "sub-{1}_ses-1", "T{1}"]
)
def test_distinct_subjects_are_not_grouped(template):
    ids = [template.format(index % 3, index) for index in range(COUNT)]
    table = build_table(participant_id=ids, patient=["yes", "no"] * (COUNT // 2))
    assert read_training(simulate_noise(), table).groups is None


def test_subject_column_is_grouped_unless_groups_are_stated():
    table = build_table(subject=SUBJECTS)
    assert_groups_equal(read_training(simulate_noise(), table), IDS, SUBJECTS)
    table["family"] = [0, 1, 1, *range(3, COUNT)]
    cohort = read_training(simulate_noise(), table, groups="family")
    assert_groups_equal(cohort, IDS, table["family"])


def test_subject_label_in_file_names_is_grouped(tmp_path):
    paths = [tmp_path / f"sub-{index // 2}_ses-{index % 2}.nii" for index in range(COUNT)]
    for path, image in zip(paths, build_images(simulate_noise()), strict=True):
        nib.save(image, path)
    plan = plan_cohort(build_table(image=paths), VolumeReader(), target="score")
    assert_groups_equal(plan, IDS, SUBJECTS)


def test_runs_of_a_single_subject_keep_their_groups():
    ids = [f"sub-1_run-{index // 10}_trial-{index}" for index in range(COUNT)]
    table = build_table(participant_id=ids, run=np.arange(COUNT) // 10)
    assert_groups_equal(read_training(simulate_noise(), table, groups="run"), ids, table["run"])


def test_too_few_subjects_for_the_folds_names_groups():
    with pytest.raises(InputError, match="3 groups for 5 folds.*`groups`"):
        read_training(simulate_noise(), build_table(subject=np.arange(COUNT) % 3))


@pytest.mark.parametrize("gain, offset, noise", [(1, 0, 0), (2, 1, 0), (1, 0, 0.3)])
@pytest.mark.parametrize("anatomy", [0, 50])
def test_duplicate_images_are_grouped(gain, offset, noise, anatomy):
    volumes = simulate_noise() + anatomy * simulate_noise(2, 1)
    volumes[1:8:2] = gain * volumes[0:8:2] + offset + noise * simulate_noise(1, 4)
    if anatomy and gain > 1:
        volumes[1:8:2] *= 0.6  # within the gain that sites may differ by
    assert_groups_equal(read_training(volumes), IDS, [*SUBJECTS[:8], *range(8, COUNT)])


def test_only_large_identical_lesions_are_grouped():
    volumes = simulate_lesions()
    volumes[:6] = 0
    volumes[3:6, 7, 7, 5:9] = 1
    assert read_training(volumes).groups is None
    volumes[11] = 255 * volumes[10]
    assert_groups_equal(read_training(volumes), IDS, [*range(11), 10, *range(12, COUNT)])


def test_shared_effects_are_not_duplicates():
    effects = np.random.default_rng(0).normal(size=(COUNT, 1, 1, 1)) * simulate_noise(1, 1)
    assert read_training(simulate_noise() + 2 * effects).groups is None
    sites = simulate_noise(1, 3)[np.arange(COUNT) % 3]
    assert read_training(simulate_noise() + 10 * sites).groups is None


@pytest.mark.parametrize("count", [12, 40, 150])
@pytest.mark.parametrize("feature_count, rank", [(6, 6), (10, 10), (300, 1), (300, 2), (300, 4)])
def test_only_copies_are_duplicates_in_few_dimensions(count, feature_count, rank):
    for seed in range(5):
        rng = np.random.default_rng(seed)
        X = np.float32(rng.normal(size=(count, rank)) @ rng.normal(size=(rank, feature_count)))
        X[-1] = X[0]
        assert find_duplicate_images(X, binary=False).tolist() == [*range(count - 1), 0]


def test_duplicates_do_not_leak_into_held_out_accuracy():
    volumes, scores = np.tile(simulate_noise(count=20), (3, 1, 1, 1)), np.tile(SCORES[:20], 3)
    study = uf.biomarker_study(
        build_table(score=scores), build_images(volumes), target="score", **STUDY_OPTIONS
    )
    assert study.summary["r"] < 0.5


@pytest.mark.parametrize("gain, offset", [(100, 0), (0.01, 0), (10, 0), (1, 100), (1, -100)])
@pytest.mark.parametrize("baseline", [0, 50])
@pytest.mark.parametrize("count", [1, 8])
def test_scans_on_another_scale_are_left_out_or_stop_the_study(gain, offset, baseline, count):
    volumes = simulate_noise() + baseline
    grid = read_training(volumes).space.grid
    volumes[3 : 3 + count] = gain * volumes[3 : 3 + count] + offset
    if count == 1:
        cohort = read_training(volumes)
        assert "another intensity scale" in get_reasons(cohort)["sub-03"]
        np.testing.assert_allclose(cohort.X, np.delete(volumes, 3, 0).reshape(59, -1), rtol=1e-6)
    else:
        with pytest.raises(InputError, match="(?s)sub-03: .*intensity scale.*8 of the 60"):
            read_training(volumes)
    with pytest.raises(InputError, match="image-1: .*another intensity scale"):
        read_new(volumes[3 : 3 + count], grid)


@pytest.mark.parametrize("gain, offset", [(100, 0), (1, 100)])
def test_half_of_a_cohort_on_another_scale_is_refused(gain, offset):
    volumes = simulate_noise()
    volumes[::2] = gain * volumes[::2] + offset
    with pytest.raises(InputError, match="another intensity scale"):
        read_training(volumes)


@pytest.mark.parametrize("baseline, gain, offset", [(0, 2.5, 0), (0, 1, 6), (1000, 1.3, 0)])
def test_site_differences_pass(baseline, gain, offset):
    volumes = simulate_noise() + baseline * (1 + simulate_noise(1, 1) / 10)
    grid = read_training(volumes).space.grid
    volumes[:8] = gain * volumes[:8] + offset
    np.testing.assert_allclose(read_training(volumes).X, volumes.reshape(COUNT, -1), rtol=1e-6)
    np.testing.assert_allclose(read_new(volumes[:8], grid).X, volumes[:8, grid.mask], rtol=1e-6)


def test_isolated_offset_on_a_large_baseline_is_left_out():
    volumes = simulate_noise() + 1000
    grid = read_training(volumes).space.grid
    volumes[3] += 100
    assert list(get_reasons(read_training(volumes))) == ["sub-03"]
    assert list(get_reasons(read_new(volumes, grid))) == ["image-4"]


def test_offset_of_a_declared_site_passes():
    volumes = simulate_noise()
    volumes[:20] += 100
    cohort = read_training(volumes, build_table(site=np.arange(COUNT) // 20), sites="site")
    np.testing.assert_array_equal(read_new(volumes, cohort.space.grid).X, cohort.X)


def test_format_1_grid_checks_new_scans_against_its_mean():
    grid = to_format_1(read_training(simulate_noise()).space.grid)
    assert read_new(simulate_noise(1, 2) + 5, grid).n_subjects == 2
    for volumes in (100 * simulate_noise(1, 2), 100 + simulate_noise(1, 2)):
        with pytest.raises(InputError, match="another intensity scale"):
            read_new(volumes, grid)


def test_probabilistic_lesions_pass_unless_their_scales_differ():
    volumes = ndimage.gaussian_filter(simulate_lesions(), (0, 1, 1, 1))
    assert not read_training(volumes, zeros="data").space.grid.binary
    volumes[5] *= 255
    assert list(get_reasons(read_training(volumes, zeros="data"))) == ["sub-05"]


@pytest.mark.parametrize("resolution", [None, 6])
@pytest.mark.parametrize("dtype", ["u1", "f4"])
def test_binary_masks_are_read_as_0_and_1(resolution, dtype):
    volumes = simulate_lesions()
    expected = read_training(volumes, resolution=resolution)
    volumes[::6] *= 255
    if dtype == "f4":
        volumes[1::3] = [ndimage.affine_transform(v, np.eye(3)) for v in volumes[1::3]]
    cohort = read_training(volumes, dtype=dtype, resolution=resolution)
    assert Grid.from_arrays(cohort.space.grid.to_arrays()).binary
    np.testing.assert_array_equal(cohort.X, expected.X)
    for grid in (cohort.space.grid, to_format_1(cohort.space.grid)):
        np.testing.assert_array_equal(read_new(volumes[:2], grid).X, expected.X[:2])


def test_continuous_image_among_binary_masks_is_left_out():
    volumes = simulate_lesions()
    grid = read_training(volumes).space.grid
    volumes[7] = ndimage.gaussian_filter(volumes[7], 1)
    assert "not a binary mask" in get_reasons(read_training(volumes))["sub-07"]
    with pytest.raises(InputError, match="not a binary mask"):
        read_new(volumes[7:8], grid)


def test_mask_residue_is_outside_and_probabilities_are_refused():
    cube = np.pad(np.ones((4, 4, 4)), 2)
    residue = ndimage.affine_transform(cube, np.eye(3))
    assert (residue > 0).sum() > cube.sum()
    labels = cube * np.arange(8)
    for mask in (residue, 255 * residue, np.where(cube, 1, np.nan), labels, cube * 3.1 + labels):
        cohort = read_training(simulate_noise(), mask=build_images([mask])[0])
        np.testing.assert_array_equal(cohort.space.grid.mask, cube)
    with pytest.raises(InputError, match="mask .* is not binary"):
        read_training(simulate_noise(), mask=ndimage.gaussian_filter(cube, 1))


def test_missing_voxels_are_limited_by_their_weight():
    grid = read_training(simulate_noise()).space.grid
    weights = np.zeros(grid.mask.shape)
    weights[:2, :2, :2] = -1
    volumes = simulate_noise(1, 2)
    volumes[0, -1], volumes[1, 0, :2, :2] = np.nan, 0
    assert read_new(volumes[:1], grid, weights=weights[grid.mask]).n_subjects == 1
    with pytest.raises(InputError, match="4 voxels that carry 50% of the map's weight"):
        read_new(volumes[1:], grid, weights=weights[grid.mask])


@pytest.mark.parametrize(
    "shift, value, count",
    [(0, 999, 1), (0, 99, 6), (0, 9999, 2), (-20, 999, 2), (0, -99, 1), (0, 215, 1), (0, 3e6, 2)],
)
@pytest.mark.parametrize("name", ["score", "age"])
def test_implausible_cells_are_missing(shift, value, count, name):
    table = build_table(score=SCORES + shift, age=SCORES[::-1] + shift)
    reader = VolumeReader(build_images(simulate_noise()))
    plan = plan_cohort(table, reader, target="score", confounds=["age"])
    grid = read_cohort(plan).space.grid
    options = {"target": "score", "confounds": {"age": None}, "column_limits": plan.column_limits}
    table.loc[4 : 3 + count, name] = value
    cohort = read_training(simulate_noise(), table, confounds=["age"])
    assert list(get_reasons(cohort)) == IDS[4 : 4 + count]
    assert f"column '{name}' has '{value:.0f}' (line 5)" in get_reasons(cohort)["sub-04"]
    new = read_new(simulate_noise(1, 2), grid, table[3:5], **options)
    assert "far outside the training values" in new.problems[0].reason
    assert new.ids == IDS[3:4] if name == "age" else np.isnan(new.y).tolist() == [False, True]


def test_negative_code_in_a_signed_target_is_missing():
    cohort = read_training(simulate_noise(), build_table(score=[-999, *SCORES[1:] - 20]))
    assert "'-999'" in get_reasons(cohort)["sub-00"]


def test_code_in_a_two_class_target_is_refused():
    with pytest.raises(InputError, match="'99'"):
        read_training(simulate_noise(), build_table(score=[0, 1, 1, 0, 99] * (COUNT // 5)))


@pytest.mark.parametrize("sigma, zero_fraction", [(1, 0), (2, 0), (1, 0.7)])
def test_skewed_columns_are_rarely_refused(sigma, zero_fraction):
    rng = np.random.default_rng(0)
    columns = rng.lognormal(0, sigma, (300, 100)) * (rng.random((300, 100)) >= zero_fraction)
    assert np.mean([screen_table(column[:, None])[1].any() for column in columns]) <= 0.01


def test_real_outliers_pass(real_data):
    soop = pd.read_csv(real_data / "soop/participants.tsv", sep="\t")
    for name in ("nihss", "lesion_ml", "bmi"):
        assert not screen_table(soop[[name]].to_numpy())[1].any()
    table = real_data / "ds000107/participants.tsv"
    maps = pd.read_csv(table, sep="\t").assign(score=np.arange(96) % 4 / 2)
    maps["image"] = [table.parent / path for path in maps["image"]]
    cohort = read_cohort(plan_cohort(maps, VolumeReader(), target="score", groups="participant_id"))
    assert list(cohort.groups) == cohort.ids


@pytest.mark.parametrize(
    "name, shape",
    [
        ("lh.func.gii", None),
        ("thickness.dscalar.nii", None),
        ("lh.thickness", None),
        ("rh.aparc.annot", None),
        ("lh.thickness.mgh", (2562, 1, 1)),
        ("thickness.mgz", (5001, 1, 1)),
        ("thickness.nii.gz", (27307, 1, 6)),
    ],
)
def test_surface_files_are_refused_in_a_volume_study(tmp_path, name, shape):
    path = tmp_path / f"sub-00_{name}"
    if shape:
        nib.save(nib.Nifti1Image(np.ones(shape, "f4"), np.eye(4)), path)
    else:
        path.write_bytes(b"\xff\xff\xff")
    volumes = build_images(simulate_noise())
    inputs = [{"images": volumes, option: path} for option in ("mask", "atlas")]
    for options in inputs:
        with pytest.raises(InputError, match="surface") as caught:
            uf.biomarker_study(build_table(), target="score", **options)
        assert name in str(caught.value)


def test_nifti_needs_an_sform_or_a_qform(tmp_path):
    image = nib.Nifti1Image(np.ones((3, 3, 3), "f4"), None)
    nib.save(image, tmp_path / "none.nii")
    with pytest.raises(InputError, match="none.nii has no orientation"):
        open_image(tmp_path / "none.nii")
    image.set_qform(AFFINE, 4)
    nib.save(image, tmp_path / "qform.nii")
    assert open_image(tmp_path / "qform.nii").space.sform_code == 4


def test_uppercase_extension_and_undefined_unit_bits_are_read(tmp_path):
    volumes = simulate_noise().astype("f4")
    for subject_id, image in zip(IDS, build_images(volumes), strict=True):
        image.header["xyzt_units"] = 130
        (tmp_path / f"{subject_id}.NII.GZ").write_bytes(gzip.compress(image.to_bytes()))
    cohort = read_cohort(plan_cohort(build_table(), VolumeReader(tmp_path), target="score"))
    np.testing.assert_array_equal(cohort.X, volumes.reshape(COUNT, -1))


def test_saved_images_keep_the_sform_code(tmp_path):
    images = build_images(simulate_noise())
    for image in images:
        image.set_sform(AFFINE, "mni")
    options = STUDY_OPTIONS | {"resolution": 8, "baselines": True}
    uf.biomarker_study(build_table(), images, target="score", **options).save(tmp_path / "first")
    study = uf.load(tmp_path / "first")
    study.save(tmp_path / "second")
    codes = [int(nib.load(path).header["sform_code"]) for path in tmp_path.glob("*/*.nii.gz")]
    assert len(codes) >= 8 and set(codes) == {4}
    assert study.scorer.grid.to_image(study.scorer.grid.mean).header["sform_code"] == 4
