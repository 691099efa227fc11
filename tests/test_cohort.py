"""Images and a table, in every form that labs have them, give the same cohort."""

import gzip
import subprocess
import sys
import tracemalloc

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from typer.testing import CliRunner

from umax_fic.brain.cohort import plan_cohort, plan_scoring, read_cohort
from umax_fic.brain.features.volume import NewVolumeReader, VolumeReader, VolumeSpace
from umax_fic.brain.volume.grid import Grid
from umax_fic.cli import app
from umax_fic.core import memory
from umax_fic.core.errors import InputError
from umax_fic.io.nifti import Space
from umax_fic.io.resampling import Resampler, build_isotropic_space

COUNT = 12
AFFINE = nib.affines.from_matvec(2 * np.eye(3), [-8, -10, -6])
BRAIN = np.pad(np.ones((6, 8, 4), bool), 2)
DATA = np.random.default_rng(0).normal(size=(COUNT, *BRAIN.shape)).astype(np.float32) * BRAIN
IDS = [f"sub-{k + 1}" for k in range(COUNT)]
Y = np.arange(COUNT) % 2


def build_table(**columns):
    groups = np.where(Y, "patient", "control")
    return pd.DataFrame({"participant_id": IDS, "group": groups, **columns})


def build_image(volume, affine=AFFINE, **options):
    return nib.Nifti1Image(volume, affine, **options)


def write_images(directory, name="{id}.nii.gz", data=DATA, build=build_image):
    paths = [directory / name.format(id=IDS[k], n=k + 1) for k in range(len(data))]
    for path, volume in zip(paths, data, strict=True):
        path.parent.mkdir(parents=True, exist_ok=True)
        nib.save(build(volume), path)
    return paths


def load_cohort(participants, images=None, jobs=1, target="group", **options):
    reader_options = {key: options.pop(key, None) for key in ("mask", "resolution", "zeros")}
    reader = VolumeReader(images, **reader_options)
    return read_cohort(plan_cohort(participants, reader, target=target, **options), jobs=jobs)


def plan_new_scans(images, grid, participants=None, resample=False, **options):
    reader = NewVolumeReader(images, VolumeSpace(grid), resample=resample)
    return plan_scoring(reader, participants, **options)


def assert_cohort_matches(cohort, atol=0):
    assert (cohort.space.grid.mask == BRAIN).all() and list(cohort.y) == list(Y)
    assert cohort.X.dtype == np.float32 and cohort.X.flags.f_contiguous
    np.testing.assert_allclose(cohort.X, DATA[:, BRAIN], rtol=0, atol=atol)


def build_spm_image(volume):
    return build_image(np.where(BRAIN, volume, np.float32("nan")))


@pytest.mark.parametrize(
    "name, pattern, build",
    [
        ("{id}/anat/{id}_map.nii.gz", "**/*.nii.gz", build_image),
        ("{n:03}/con_0001.nii", "*/con_0001.nii", build_spm_image),
        ("{n:03}/con_0001.img", "*/con_0001.*", lambda v: nib.Nifti1Pair(v, AFFINE)),
        ("{id}.feat/reg_standard/stats/cope1.nii.gz", "*/reg_standard/stats/cope1", build_image),
        ("maps [new]/{id}.nii", "maps [new]", lambda v: nib.Nifti2Image(v, AFFINE)),
        ("{id}.mgz", "*", lambda v: nib.MGHImage(v, AFFINE)),
        ("{id}.nii", "*", lambda v: build_image(v[..., None] if v.sum() > 0 else v)),
        ("{id}.nii", "*", lambda v: build_image(v, header=nib.Nifti1Header(endianness=">"))),
    ],
    ids=["BIDS", "SPM", "pair", "FSL", "directory", "MGH", "spare axis", "big-endian"],
)
def test_file_layouts(tmp_path, name, pattern, build):
    write_images(tmp_path, name, build=build)
    cohort = load_cohort(build_table(), str(tmp_path / pattern), jobs=2)
    assert_cohort_matches(cohort)
    assert cohort.ids == IDS and cohort.dropped.empty


def test_scaled_integers_keep_their_values_and_their_background(tmp_path):
    paths = write_images(tmp_path, build=lambda v: build_image(v, dtype="int16"))
    assert nib.load(paths[0]).get_fdata()[0, 0, 0] != 0
    cohort = load_cohort(build_table(), paths)
    assert_cohort_matches(cohort, atol=2e-4)
    assert cohort.space.grid.to_image(cohort.X[0]).get_data_dtype() == np.float32


@pytest.mark.parametrize(
    "images, mask",
    [
        ([build_image(v) for v in DATA], None),
        (dict(zip(IDS[::-1], map(build_image, DATA[::-1]), strict=True)), None),
        (build_image(np.moveaxis(DATA, 0, 3)), None),
        (np.moveaxis(DATA, 0, 3), None),
        (list(DATA), BRAIN),
        ([build_image(v + ~BRAIN * k) for k, v in enumerate(DATA.astype(float))], BRAIN),
        (DATA[:, BRAIN], build_image(BRAIN.astype(np.uint8))),
    ],
    ids=["list", "mapping", "4D image", "4D array", "arrays", "array mask", "matrix"],
)
def test_objects_from_python(images, mask):
    assert_cohort_matches(load_cohort(build_table(), images, mask=mask))


def test_a_column_of_paths_is_relative_to_the_table(tmp_path):
    write_images(tmp_path, "maps/scan{n}x.nii")
    rows = build_table(image=[f"maps\\scan{k + 1}x.nii" for k in range(COUNT)])
    rows.iloc[::-1].to_csv(tmp_path / "people.csv", index=False)
    assert_cohort_matches(load_cohort(tmp_path / "people.csv"))
    assert_cohort_matches(load_cohort(tmp_path / "people.csv", "image"))
    rows.loc[1, "image"], rows.loc[2, "image"] = rows.loc[0, "image"], "maps/gone.nii"
    rows.to_csv(tmp_path / "people.csv", index=False)
    with pytest.raises(InputError, match="(?s)sub-1, sub-2.*sub-3: .*gone.nii does not exist"):
        load_cohort(tmp_path / "people.csv")


def test_a_4d_file_is_counted_before_any_row_is_dropped(tmp_path):
    nib.save(build_image(np.moveaxis(DATA[::-1], 0, 3)), tmp_path / "all.nii.gz")
    rows = build_table().iloc[::-1].copy()
    rows.loc[4, "group"] = "n/a"
    cohort = load_cohort(rows, tmp_path / "all.nii.gz")
    np.testing.assert_array_equal(cohort.X, np.delete(DATA, 4, axis=0)[:, BRAIN])
    assert any("order of the table" in note for note in cohort.notes)
    with pytest.raises(InputError, match="12 volumes and the table has 11 rows"):
        load_cohort(rows.drop(4), tmp_path / "all.nii.gz")


def test_abide_table_records_exclusions(tmp_path):
    write_images(tmp_path, "UM_1_00500{n:02}_reho.nii.gz")
    rows = pd.DataFrame(
        {"": range(13), "SUB_ID": range(50002, 50015), "DX_GROUP": [1, 2] * 6 + [1], "FIQ": 100}
    )
    rows["FIQ"] += np.arange(13)
    rows.loc[0, "FIQ"] = -9999
    rows.to_csv(tmp_path / "pheno.csv", index=False)
    options = {"target": "DX_GROUP", "positive": 1, "confounds": ["fiq"]}
    plan = plan_cohort(tmp_path / "pheno.csv", VolumeReader(tmp_path), **options)
    cohort = read_cohort(plan)
    np.testing.assert_array_equal(cohort.X, DATA[2:, BRAIN])
    assert list(cohort.y) == list(Y[2:]) and list(cohort.confounds["fiq"]) == list(range(101, 111))
    assert dict(cohort.dropped.to_numpy()) == {
        "50002": "missing fiq",
        "50013": "no image",
        "50014": "no image",
        "UM_1_0050001_reho": "no row in the table",
    }
    for expected in [
        "5 1 (positive)",
        "no image (2)",
        "192 voxels",
        "commas, header on line 1",
    ]:
        assert expected in plan.describe_inputs()


def test_fsl_pattern_matches_only_the_contrast(tmp_path):
    for name in ["cope1", "varcope1", "cope10"]:
        write_images(
            tmp_path, f"{{id}}.feat/stats/{name}.nii.gz", DATA if name == "cope1" else DATA * 2
        )
    assert_cohort_matches(load_cohort(build_table(), f"{tmp_path}/*/stats/cope1"))
    for groups in [None, "participant_id"]:
        with pytest.raises(InputError, match="sub-1: 3 images match"):
            load_cohort(build_table(), f"{tmp_path}/*/stats/*cope1*", groups=groups)
    write_images(tmp_path, "{id}.feat/reg_standard/stats/cope1.nii.gz")
    with pytest.raises(InputError, match="own space: use .*reg_standard"):
        load_cohort(build_table(), f"{tmp_path}/*/stats/cope1")


def test_repeated_measures(tmp_path):
    write_images(tmp_path, "{id}_ses-01.nii")
    write_images(tmp_path, "{id}_ses-02.nii", -DATA)
    rows = pd.concat(
        [build_table(session=2, group="patient"), build_table(session=1, group="control")]
    )
    with pytest.raises(InputError, match="sub-1: it is on lines 1, 13.*`groups='participant_id'`"):
        load_cohort(rows, tmp_path)
    cohort = load_cohort(rows, tmp_path, groups="participant_id")
    assert cohort.ids == list(cohort.groups) == list(np.repeat(IDS, 2))
    np.testing.assert_array_equal(cohort.X[cohort.y == 1], -DATA[:, BRAIN])
    assert list(load_cohort(build_table(), tmp_path, groups="participant_id").y) == list(
        np.repeat(Y, 2)
    )
    with pytest.raises(InputError, match="in several groups"):
        load_cohort(rows, tmp_path, groups="session")
    with pytest.raises(InputError, match="nothing says which"):
        load_cohort(rows.drop(columns="session"), tmp_path, groups="participant_id")


@settings(max_examples=10, deadline=None, derandomize=True)
@given(
    st.permutations(range(COUNT)),
    st.permutations(range(COUNT)),
    st.sampled_from([2.0**-20, 1, 2.0**20]),
)
def test_order_units_and_labels_do_not_change_the_matrix(rows, files, unit):
    images = {IDS[k]: build_image(DATA[k] * np.float32(unit)) for k in files}
    cohort = load_cohort(
        build_table(group=np.where(Y[files], "case", "control")).iloc[rows], images
    )
    assert cohort.ids == IDS and list(cohort.y) == list(Y[files])
    np.testing.assert_array_equal(cohort.X / unit, DATA[:, BRAIN])


@pytest.mark.parametrize("fill_value", [0, np.nan, np.inf])
def test_mask_is_the_intersection_of_valid_voxels(fill_value):
    data = DATA.copy()
    data[4, 2] = np.where(BRAIN[2], fill_value, 0)
    cohort = load_cohort(build_table(), list(data))
    assert not cohort.space.grid.mask[2].any() and cohort.space.grid.n_voxels == BRAIN[3:].sum()
    assert "32 voxels were lost" in cohort.notes[-1] and "sub-5" in cohort.notes[-1]
    if fill_value == 0:
        assert (
            load_cohort(build_table(), list(data), zeros="data").space.grid.n_voxels == BRAIN.sum()
        )


def test_zeros_in_lesions_are_data_and_one_voxel_survives():
    lesions = np.zeros((COUNT, 9, 9, 9), np.uint8)
    for k in range(1, COUNT):
        lesions[k].flat[61 * k] = 1
    cohort = load_cohort(build_table(), list(lesions), resolution=3)
    np.testing.assert_allclose(27 * cohort.X.sum(axis=1), [0] + [1] * (COUNT - 1), rtol=1e-6)


def test_background_is_not_averaged_into_the_edge():
    data = BRAIN * (100 + DATA / 100)
    cohort = load_cohort(build_table(), [build_image(v) for v in data], resolution=5)
    assert abs(cohort.X - 100).max() < 0.1


def test_other_grids_are_refused_or_resampled_on_request():
    images = [build_image(v) for v in DATA]
    images[0] = images[0].as_reoriented([[1, -1], [2, 1], [0, -1]])
    images[3] = images[3].as_reoriented([[0, -1], [1, 1], [2, 1]])  # the same shape
    with pytest.raises(InputError, match="(?s)sub-1: .*another grid.*sub-4: .*`resolution`"):
        load_cohort(build_table(), images)
    cohort = load_cohort(build_table(), images, resolution=2)
    assert_cohort_matches(cohort, atol=1e-6)
    assert "Resampled from another grid: sub-1, sub-4." in cohort.notes


@pytest.mark.parametrize("angle", [0, 0.3])
@pytest.mark.parametrize("resolution", [1.0, 2.5, 4.0])
def test_resampling_keeps_mass_and_its_centre(angle, resolution):
    rotation = nib.eulerangles.euler2mat(z=angle, x=angle / 2)
    source = Space((20, 22, 18), nib.affines.from_matvec(rotation * [-1, 1.5, 2], [9, -15, -18]))
    target = build_isotropic_space(
        Space((50,) * 3, nib.affines.from_matvec(np.eye(3), [-25] * 3)), resolution
    )
    volume = np.zeros(source.shape, np.uint8)
    volume[6:12, 8:13, 7:11] = 1
    means = np.nan_to_num(Resampler(source, target)(volume))
    assert means.sum() * resolution**3 == pytest.approx(volume.sum() * 3, rel=0.02)
    centre = np.average(np.argwhere(means > 0), 0, means[means > 0])
    expected = nib.affines.apply_affine(source.affine, [8.5, 10, 8.5])
    np.testing.assert_allclose(nib.affines.apply_affine(target.affine, centre), expected, atol=0.35)


def test_all_problems_are_reported_together(tmp_path):
    paths = write_images(tmp_path)
    paths[0].write_bytes(paths[0].read_bytes()[:-100])
    paths[1].write_text("not an image")
    nib.save(build_image(DATA[2, 1:]), paths[2])
    nib.save(build_image(np.moveaxis(DATA, 0, 3)), paths[3])
    rows = build_table(age=[0, 1, 2, 3, "89+", *range(COUNT - 5)], group="patient")
    with pytest.raises(InputError) as caught:
        load_cohort(
            rows,
            tmp_path,
            confounds=["age", "sex"],
            mask=build_image(np.zeros(BRAIN.shape, np.uint8)),
        )
    causes = [
        "sub-1.nii.gz is truncated",
        "sub-2.nii.gz is truncated or",
        "sub-3.nii.gz is on another",
        "sub-4.nii.gz has 12 volumes",
        "only one class",
        "sub-5: column 'age' has '89+' (line 5)",
        "no column 'sex'",
        "is empty",
    ]
    assert [cause for cause in causes if cause not in str(caught.value)] == []
    assert len(caught.value.problems) == len(causes)


def test_corruption_is_detected_in_each_format(tmp_path):
    plain = write_images(tmp_path / "plain", "{id}.nii")
    content = plain[0].read_bytes()
    plain[0].write_bytes(content[:-4])
    with pytest.raises(InputError, match="sub-1.nii is truncated"):
        plan_cohort(build_table(), VolumeReader(plain), target="group")
    compressed = write_images(tmp_path / "packed")
    compressed[0].write_bytes(gzip.compress(content[:999]) + gzip.compress(content[999:]))
    assert_cohort_matches(load_cohort(build_table(), compressed))
    damaged = bytearray(gzip.compress(content, compresslevel=0))
    damaged[2000] ^= 1
    compressed[0].write_bytes(damaged)
    with pytest.raises(InputError, match="sub-1: .*sub-1.nii.gz is (damaged|truncated)"):
        load_cohort(build_table(), compressed)


DISTANT_AFFINE = nib.affines.from_matvec(2 * np.eye(3), [200, 0, 0])


@pytest.mark.parametrize(
    "rows, images, options, message",
    [
        (build_table()[:8], DATA[:8], {}, "at least"),
        (
            build_table(age=np.nan),
            DATA,
            {"confounds": ["age"]},
            r"No subject is left \(missing age",
        ),
        (build_table(), DATA, {"confounds": ["Group"]}, "both .*target.* confound|both `target`"),
        (
            build_table(),
            DATA,
            {"mask": build_image(BRAIN.astype(np.uint8), DISTANT_AFFINE)},
            "covers no voxel",
        ),
        (build_table(), DATA[[0] * COUNT], {}, "no voxel differs"),
        (
            build_table(),
            DATA * (np.arange(COUNT) != 6)[:, None, None, None],
            {},
            "sub-7: its image is nearly empty",
        ),
        (build_table(), DATA * np.nan, {}, "mask is empty"),
        (build_table(), DATA, {"resolution": -1}, "voxel size"),
        (build_table(), DATA.astype(np.complex64), {}, "complex"),
    ],
)
def test_infeasible_studies_are_refused(rows, images, options, message):
    with pytest.raises(InputError, match=message):
        load_cohort(rows, [build_image(v) for v in images], **options)


def test_files_are_never_joined_by_order(tmp_path):
    write_images(tmp_path, "scan{n}x.nii")
    with pytest.raises(InputError, match="No ID of"):
        load_cohort(build_table(), tmp_path)
    with pytest.raises(InputError, match="`id_column`"):
        load_cohort(build_table().rename(columns={"participant_id": "code"}), tmp_path)
    with pytest.raises(InputError, match="Most rows have no image"):
        load_cohort(build_table(), write_images(tmp_path / "one")[0])
    with pytest.raises(InputError, match="No image matches"):
        load_cohort(build_table(), tmp_path / "*.nii.gz")


@pytest.mark.parametrize("resolution", [None, 3])
def test_new_subjects_are_read_as_in_training(tmp_path, resolution):
    paths = write_images(tmp_path)
    cohort = load_cohort(build_table(), paths, resolution=resolution)
    np.savez(tmp_path / "grid.npz", **cohort.space.grid.to_arrays())
    grid = Grid.from_arrays(np.load(tmp_path / "grid.npz"))
    batch = read_cohort(plan_new_scans(paths[::-1], grid, target="group"))
    assert batch.ids == IDS and batch.y is None
    np.testing.assert_array_equal(batch.X, cohort.X)
    np.testing.assert_array_equal(read_cohort(plan_new_scans(paths[4], grid)).X[0], cohort.X[4])
    np.testing.assert_array_equal(read_cohort(plan_new_scans(list(DATA), grid)).X, cohort.X)
    with pytest.raises(InputError, match="has no affine"):
        plan_new_scans([DATA[0, 1:]], grid, resample=True)

    rows = build_table(sex="f", group=["n/a"] + ["Patient"] * (COUNT - 1))
    known = {"classes": cohort.classes, "confounds": {"sex": ["F", "M"]}}
    pair = read_cohort(plan_new_scans(paths[:2], grid, rows, target="group", **known))
    np.testing.assert_array_equal(pair.y, [np.nan, 1])
    assert list(pair.confounds["sex"]) == ["F", "F"]
    with pytest.raises(InputError, match="`participants`"):
        plan_new_scans(paths, grid, **known)


def test_new_images_that_differ_from_training():
    cohort = load_cohort(build_table(), [build_image(v) for v in DATA])
    incomplete = DATA[0].copy()
    incomplete[2, 2, 2] = 0
    scored = read_cohort(plan_new_scans([build_image(incomplete)], cohort.space.grid))
    assert (
        scored.X[0, 0] == pytest.approx(DATA[:, 2, 2, 2].mean()) and "1 missing" in scored.notes[-1]
    )
    flipped = build_image(DATA[0]).as_reoriented([[0, -1], [1, 1], [2, 1]])
    with pytest.raises(InputError, match="`resample=True`"):
        plan_new_scans([flipped], cohort.space.grid)
    scored = read_cohort(plan_new_scans([flipped], cohort.space.grid, resample=True))
    np.testing.assert_allclose(scored.X[0], cohort.X[0], atol=1e-6)
    with pytest.raises(InputError, match="no value at 192 of"):
        read_cohort(
            plan_new_scans([build_image(DATA[0], DISTANT_AFFINE)], cohort.space.grid, resample=True)
        )


def write_sparse_image(path, shape, zoom):
    """A valid image of zeros that is a sparse file."""
    header = nib.Nifti1Header()
    header.set_data_shape(shape)
    header.set_data_dtype("uint8")
    header.set_sform(np.diag([zoom, zoom, zoom, 1]), 2)
    header.set_data_offset(352)
    with open(path, "wb") as file:
        header.write_to(file)
        file.truncate(352 + int(np.prod(shape)))
    return path


def build_large_table(row_count):
    return pd.DataFrame({"id": range(row_count), "group": np.arange(row_count) % 2})


@pytest.mark.parametrize(
    "shape, message",
    [
        ((600, 600, 600, 1), "coarser resolution"),
        ((300, 300, 300, 12), "coarser `resolution`"),
    ],
)
def test_limits_are_checked_from_headers(tmp_path, shape, message):
    with pytest.raises(InputError, match=message):
        plan_cohort(
            build_large_table(shape[3]),
            VolumeReader(write_sparse_image(tmp_path / "a.nii", shape, 0.5)),
            target="group",
        )


def test_scan_count_is_limited_before_any_scan_is_opened():
    paths = {f"sub-{index}": "absent.nii" for index in range(100_001)}
    with pytest.raises(InputError, match="limit is 100,000"):
        plan_cohort(build_table(), VolumeReader(paths), target="group")


def test_two_thousand_subjects_at_2_mm_are_within_the_limits(tmp_path, monkeypatch):
    monkeypatch.setattr(memory, "get_available_memory", lambda: 12e9)
    path = write_sparse_image(tmp_path / "a.nii", (91, 109, 91, 2000), 2)
    assert (
        plan_cohort(build_large_table(2000), VolumeReader(path), target="group").n_subjects == 2000
    )


MEMORY_LIMIT_SCRIPT = """
import resource, sys, pandas, psutil
from umax_fic.brain.cohort import plan_cohort
from umax_fic.brain.features.volume import VolumeReader
cap = psutil.Process().memory_info().vms + 700_000_000
resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
table = pandas.DataFrame({"id": range(500), "group": [0, 1] * 250})
try:
    plan_cohort(table, VolumeReader(sys.argv[1]), target="group")
except ValueError as error:
    print(error)
print(plan_cohort(table, VolumeReader(sys.argv[1], resolution=6), target="group").n_subjects, "fit")
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs a cap on the address space")
def test_suggested_resolution_fits_the_memory_limit(tmp_path):
    path = write_sparse_image(tmp_path / "a.nii", (91, 109, 91, 500), 2)
    run = subprocess.run(
        [sys.executable, "-c", MEMORY_LIMIT_SCRIPT, path], capture_output=True, text=True
    )
    assert "GB of memory" in run.stdout and "coarser `resolution`" in run.stdout, run.stderr
    assert "500 fit" in run.stdout, run.stderr


@pytest.mark.parametrize(
    "line, mount, limit, stat",
    [
        ("0::/jobs/7", "", "memory.max", "anon 300\nfile 9999"),
        ("4:memory:/jobs/7", "memory", "memory.limit_in_bytes", "total_rss 300\ntotal_cache 9999"),
    ],
)
def test_a_parent_control_group_caps_the_memory(tmp_path, line, mount, limit, stat):
    (tmp_path / "proc/self").mkdir(parents=True)
    (tmp_path / "proc/self/cgroup").write_text(f"1:cpu:/\n{line}\n")
    for group, value in [("jobs", "1000\n"), ("jobs/7", "max\n")]:
        directory = tmp_path / "sys/fs/cgroup" / mount / group
        directory.mkdir(parents=True)
        (directory / limit).write_text(value)
        (directory / "memory.stat").write_text(stat)
    assert memory._get_cgroup_available_bytes(tmp_path) == [700]


def test_reading_takes_little_more_memory_than_the_matrix(tmp_path):
    brain = np.pad(np.ones((16, 16, 16), np.float32), 6)
    data = np.random.default_rng(0).random((*brain.shape, 400), np.float32) * brain[..., None]
    nib.save(build_image(data), tmp_path / "all.nii")
    plan = plan_cohort(build_large_table(400), VolumeReader(tmp_path / "all.nii"), target="group")
    tracemalloc.start()
    cohort = read_cohort(plan)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.25 * cohort.X.nbytes


def test_real_lesions_keep_their_volume(real_data):
    files = sorted((real_data / "soop/lesions").glob("*.nii.gz"))[:30]
    options = {"target": "nihss", "confounds": ["lesion_ml"], "resolution": 3}
    cohort = load_cohort(real_data / "soop/participants.tsv", files, **options)
    assert not cohort.space.grid.background and len(cohort.dropped) == 914
    # The outermost voxels overhang the image by a millimetre.
    edges = np.pad(np.ones(np.array(cohort.space.grid.mask.shape) - [2, 0, 2]), [(1,), (0,), (1,)])
    is_interior = ~cohort.X[:, edges[cohort.space.grid.mask] == 0].any(axis=1)
    volumes, listed = 0.027 * cohort.X.sum(axis=1), cohort.confounds["lesion_ml"]
    assert is_interior.sum() > 20
    np.testing.assert_allclose(volumes[is_interior], listed[is_interior], rtol=1e-4)


def test_a_site_that_determines_the_class_is_reported():
    def get_notes(site):
        return " ".join(
            plan_cohort(
                build_table(site=site), VolumeReader(list(DATA)), target="group", sites="site"
            ).notes
        )

    assert "Site determines class" in get_notes(np.arange(COUNT) % 4)
    assert "Site determines class" not in get_notes(np.arange(COUNT) % 3)


@pytest.mark.parametrize(
    "table_name, images",
    [
        ("people.xlsx", ["--images", "*/con_0001.*"]),
        ("people.csv", ["--images", "*.feat/stats/cope1"]),
        ("people.csv", ["--images", "all.nii"]),
        ("people.csv", []),
    ],
    ids=["SPM", "FSL", "4D", "column"],
)
def test_the_command_line_takes_each_form(tmp_path, monkeypatch, table_name, images):
    monkeypatch.chdir(tmp_path)
    write_images(tmp_path, "{n:03}/con_0001.img", build=lambda v: nib.Nifti1Pair(v, AFFINE))
    write_images(tmp_path, "{id}.feat/stats/cope1.nii.gz")
    nib.save(build_image(np.moveaxis(DATA, 0, 3)), "all.nii")
    rows = build_table(
        age=np.arange(COUNT) + 20.5, image=[f"{k + 1:03}/con_0001.img" for k in range(COUNT)]
    )
    rows.to_excel("people.xlsx", index=False, startrow=2)
    rows.to_csv("people.csv", index=False, sep=";", decimal=",", encoding="utf-8-sig")
    options = "--target Group --confounds age --folds 2 --inner-folds 2 --dry-run".split()
    run = CliRunner().invoke(app, ["map", table_name, *images, *options])
    assert run.exit_code == 0, run.output
    for expected in ["6 patient (positive), 6 control", "age (numeric)", "192 voxels"]:
        assert expected in run.output
