"""Output of XCP-D, AFNI, FSL, CONN, DPABI and fMRIPrep, simulated in each program's layout."""

import json

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import umax_fic as uf
from umax_fic.brain.series import read_series
from umax_fic.io.labels import read_labels

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

REGION_NAMES = ["Insula", "Cuneus", "Putamen"]
REGION_CODES = [11, 12, 17]
MOTION_COLUMNS = ["trans_x", "trans_y", "trans_z", "rot_x", "rot_y", "rot_z"]
# RAS affine that centers a 6 x 6 x 6 grid of 2 mm voxels on the origin.
AFFINE = nib.affines.from_matvec(2 * np.eye(3), [-5, -5, -5])


def make_signals(column_count=3, seed=0):
    return np.random.default_rng(seed).normal(size=(60, column_count))


def write_table(path, values, columns):
    separator = "," if path.suffix == ".csv" else "\t"
    pd.DataFrame(values, columns=columns).to_csv(path, sep=separator, index=False)
    return path


def write_labeled_netts(path, signals):
    rows = np.column_stack([REGION_CODES, signals.T])
    np.savetxt(path, rows, fmt=["%d"] + ["%.3e"] * len(signals), delimiter="\t")
    return path


def write_image(path, data, affine=AFFINE, **header_fields):
    image = nib.Nifti1Image(data.astype(np.float32), affine)
    for field, value in header_fields.items():
        image.header[field] = value
    image.to_filename(path)
    return path


def make_atlas_data():
    return np.ones((6, 6, 6), int) * np.repeat([1, 2, 3], 2)[:, None, None]


def make_bold_data(signals):
    return signals.T[make_atlas_data() - 1]


def write_xcpd_scans(directory):
    """Write the dir-AP, dir-PA and concatenated series; return the concatenated file's path."""
    runs = {"_dir-AP": make_signals(seed=1), "_dir-PA": make_signals(seed=2)}
    template = "sub-01_task-rest{}_space-fsLR_seg-Gordon_stat-mean_timeseries.tsv"
    for entity, signals in runs.items():
        write_table(directory / template.format(entity), signals, REGION_NAMES)
    path = write_table(directory / template.format(""), np.vstack([*runs.values()]), REGION_NAMES)
    sources = [f"bids::sub-01/func/{template.format(entity)}" for entity in runs]
    path.with_suffix(".json").write_text(json.dumps({"Sources": sources}))
    return path


def read_single_run(source, **options):
    (series,) = read_series(source, **options)
    (run,) = series.runs
    return run


def test_xcpd_concatenated_file_is_not_an_extra_run(tmp_path):
    """XCP-D also writes a concatenated file for scans that differ only in the `dir-` entity."""
    write_xcpd_scans(tmp_path)
    (series,) = read_series(str(tmp_path / "*_timeseries.tsv"))
    assert [len(run) for run in series.runs] == [60, 60]


def test_xcpd_concatenated_file_requires_run_lengths(tmp_path):
    """A sidecar whose `Sources` lists dir-AP and dir-PA describes 2 concatenated runs."""
    path = write_xcpd_scans(tmp_path)
    with pytest.raises(uf.InputError, match="`run_lengths`"):
        read_series(path)
    assert read_series(path, run_lengths=[60, 60])[0].n_pairs == 118


def test_netts_label_column_is_detected_with_integer_signals(tmp_path):
    """3dNetCorr prints %.3e, so signals >= 1000 are integers like the `-ts_label` column."""
    signals = np.round(5000 + 100 * make_signals())
    run = read_single_run(write_labeled_netts(tmp_path / "sub-01_000.netts", signals))
    assert (len(run), list(run)) == (60, ["11", "12", "17"])
    assert_allclose(run, signals)


def test_netts_accepts_leading_zero_volumes(tmp_path):
    """AFNI writes censored volumes as 0, including those right after the `-ts_label` column."""
    signals = make_signals()
    signals[:2] = 0
    run = read_single_run(write_labeled_netts(tmp_path / "sub-01_000.netts", signals))
    assert list(run) == ["11", "12", "17"]
    assert run.head(2).isna().all(axis=None)
    assert_allclose(run.tail(58), signals[2:], rtol=1e-3)


def test_3droistats_leading_tab_is_not_a_region(tmp_path):
    """`3dROIstats -quiet` prints no header and a tab before each value."""
    path, signals = tmp_path / "sub-01.1D", make_signals()
    np.savetxt(path, signals, fmt="\t%f" * 3)
    run = read_single_run(path)
    assert list(run) == ["1", "2", "3"]
    assert_allclose(run, signals, atol=1e-6)


def test_afni_all_ones_censor_file_keeps_every_volume(tmp_path):
    """An AFNI censor file has no header and contains only 1 when no volume is censored."""
    path = write_table(tmp_path / "sub-01.tsv", make_signals(), REGION_NAMES)
    censor_path = tmp_path / "censor_sub-01_combined_2.1D"
    censor_path.write_text("1\n" * 60)
    assert_allclose(read_single_run(path, censor=censor_path), make_signals())


def test_xcpd_motion_table_is_rejected_as_censor(tmp_path):
    """XCP-D's `*_motion.tsv` contains motion parameters and no censoring flags."""
    name = "sub-01_task-rest_seg-Gordon_stat-mean_timeseries.tsv"
    path = write_table(tmp_path / name, make_signals(), REGION_NAMES)
    motion_path = tmp_path / "sub-01_task-rest_motion.tsv"
    columns = [*MOTION_COLUMNS, "framewise_displacement"]
    write_table(motion_path, 0.3 * np.abs(make_signals(7, seed=1)), columns)
    with pytest.raises(uf.InputError, match="not the motion itself"):
        read_series(path, censor=motion_path)


def test_legacy_fmriprep_confounds_match_current_names(tmp_path):
    """Pre-2018 fMRIPrep writes X, RotX and WhiteMatter for trans_x, rot_x and white_matter."""
    path = write_table(tmp_path / "sub-01.tsv", make_signals(), REGION_NAMES)
    current_columns = [*MOTION_COLUMNS, "csf", "white_matter", "cosine00", "global_signal"]
    legacy_columns = "X Y Z RotX RotY RotZ CSF WhiteMatter Cosine00 GlobalSignal".split()
    values = make_signals(10, seed=1)
    current_path = tmp_path / "sub-01_desc-confounds_timeseries.tsv"
    legacy_path = tmp_path / "sub-01_bold_confounds.tsv"
    expected = read_single_run(path, confounds=write_table(current_path, values, current_columns))
    actual = read_single_run(path, confounds=write_table(legacy_path, values, legacy_columns))
    assert_allclose(actual, expected, atol=1e-9)


def test_conn_csv_is_split_into_runs(tmp_path):
    """CONN writes `SessionNumber`, then each `<name>_<component>` without quotes or commas."""
    names = [
        "FP r (Frontal Pole Right)",
        "IFG tri r (Inferior Frontal Gyrus pars tri)",
        "Brain-Stem",
    ]
    tissue_columns = ["Grey Matter_1", "White Matter_1", "White Matter_2", "CSF_1"]
    columns = ["SessionNumber", *tissue_columns, "networks.DefaultMode.MPFC (155-3)_1"]
    header = ",".join([*columns, *(f"atlas.{name}_1" for name in names)])
    values = np.column_stack([np.repeat([1, 2], 30), make_signals(8).round(8)])
    np.savetxt(path := tmp_path / "dROI_Subject001.csv", values, "%.15g", ",", "\n", header, "", "")
    (series,) = read_series(path)
    assert [run.shape for run in series.runs] == [(30, 3), (30, 3)]
    assert list(series.runs[0]) == names and series.visits == ("", "")
    assert_allclose(np.vstack(series.runs), values[:, -3:])


def test_dpabi_order_key_accepts_column_labels(tmp_path):
    """DPABI writes `Column 1`, `Column 2`, ... under `Label in Mask` for a text-file ROI."""
    path = tmp_path / "ROISignals_sub01.txt"
    np.savetxt(path, make_signals(), delimiter="\t")
    rows = [(index, f"Column {index}", "seeds.txt") for index in (1, 2, 3)]
    columns = ["Order", "Label in Mask", "ROI Definition"]
    write_table(tmp_path / "ROI_OrderKey_sub01.tsv", rows, columns)
    assert_allclose(read_single_run(path), make_signals())


def test_fsl_probabalistic_type_offsets_indices(tmp_path):
    """In FSL atlas XML of type `Probabalistic` (sic), a voxel's code is the label index + 1."""
    names = [*REGION_NAMES, "Thalamus"]  # code 4 does not occur in the atlas image
    labels = "".join(f'<label index="{index}">{name}</label>' for index, name in enumerate(names))
    labels_path = tmp_path / "atlas.xml"
    labels_path.write_text(
        f"<atlas><header><type>Probabalistic</type></header><data>{labels}</data></atlas>"
    )
    bold_path = write_image(tmp_path / "bold.nii.gz", make_bold_data(make_signals()))
    atlas_path = write_image(tmp_path / "atlas.nii.gz", make_atlas_data())
    assert list(read_single_run(bold_path, atlas=atlas_path, labels=labels_path)) == REGION_NAMES


def test_label_table_accepts_numeric_names(tmp_path):
    """The `name` column of a label table can be numeric, as with Brodmann areas."""
    path = write_table(tmp_path / "sub-01.tsv", make_signals(), REGION_CODES)
    rows = {"index": REGION_CODES, "name": [44, 45, 46]}
    labels_path = write_table(tmp_path / "labels.tsv", rows, list(rows))
    assert list(read_single_run(path, labels=labels_path)) == ["44", "45", "46"]


def test_regions_table_accepts_duplicate_names(tmp_path):
    """A label table passed as `regions` can repeat a name, such as once per hemisphere."""
    path = write_table(tmp_path / "sub-01.tsv", make_signals(), REGION_CODES)
    names = ["Insula", "Insula", "Putamen"]
    rows = {"index": REGION_CODES, "name": names}
    run = read_single_run(path, regions=write_table(tmp_path / "labels.tsv", rows, list(rows)))
    assert run.columns.is_unique
    assert all(name in column for name, column in zip(names, run, strict=True))
    assert_allclose(run, make_signals())


def test_residual_image_accepts_leading_zero_volumes(tmp_path):
    """Censored volumes of a 4D residual image are 0 in every voxel and can be the first 2."""
    signals = make_signals()
    signals[:2] = 0
    path = write_image(tmp_path / "errts.nii.gz", make_bold_data(signals))
    run = read_single_run(path, atlas=write_image(tmp_path / "atlas.nii", make_atlas_data()))
    assert run.head(2).isna().all(axis=None)
    assert_allclose(run.tail(58), signals[2:], atol=1e-5)


@pytest.mark.parametrize("zero_volumes", [[0], [0, 1], [20, 21], list(range(12))])
def test_zero_volumes_are_censored_among_integer_signals(tmp_path, zero_volumes):
    signals = np.round(5000 + 100 * make_signals())
    signals[zero_volumes] = 0
    run = read_single_run(write_labeled_netts(tmp_path / "sub-01_000.netts", signals))
    assert_allclose(run, np.where(signals == 0, np.nan, signals))


def test_unlabeled_netts_keeps_an_integer_first_volume(tmp_path):
    signals = 990 + 5 * make_signals()
    signals[0] = [1001, 1002, 1003]
    np.savetxt(path := tmp_path / "sub-01_000.netts", signals.T, "%.3e", "\t")
    assert_allclose(read_single_run(path), signals, rtol=1e-3)


def write_roistats(path, datasets, statistics=("Mean",)):
    """Write one block of 60 sub-bricks per data set; the last of `statistics` holds the signal."""
    names = [f"{statistic}_{code}  " for code in REGION_CODES for statistic in statistics]
    lines = ["\t".join(["File", "Sub-brick", *names])]
    for seed, dataset in enumerate(datasets):
        values = make_signals(len(names), seed=9)
        values[:, len(statistics) - 1 :: len(statistics)] = make_signals(seed=seed)
        lines += [
            "\t".join([dataset, f"{index}[#{index}]", *map("{:f}".format, row)])
            for index, row in enumerate(values)
        ]
    path.write_text("\n".join(lines) + "\n")
    return path


@pytest.mark.parametrize("statistics", [["Mean"], ["NZMean"], ["Sigma", "NZMean", "Mean"]])
def test_3droistats_default_output_yields_region_means(tmp_path, statistics):
    run = read_single_run(write_roistats(tmp_path / "means.1D", ["bold.nii.gz"], statistics))
    assert list(run) == ["11", "12", "17"]
    assert_allclose(run, make_signals(), atol=1e-6)


def test_3droistats_data_sets_are_runs_or_subjects_by_name(tmp_path):
    path = tmp_path / "means.1D"
    (series,) = read_series(write_roistats(path, ["pb04.r01+tlrc", "pb04.r02+tlrc"]))
    assert series.n_pairs == 118
    subjects = read_series(write_roistats(path, ["sub-1_bold.nii", "sub-2_bold.nii"]))
    assert [(s.subject, s.n_pairs) for s in subjects] == [("sub-1", 59), ("sub-2", 59)]
    with pytest.raises(uf.InputError, match="runs or subjects"):
        read_series(write_roistats(path, ["a.nii", "b.nii"]))


def write_1dformat(path, datasets, labels=REGION_CODES, sub_brick="[?]", has_nzmean=False):
    """Write what the format strings of 3dROIstats.c print for `-1Dformat`."""
    statistics = ["\tMean_{0}  ", "\tNZMean_{0}"][: 1 + has_nzmean]
    text = "#File\tSub-brick\n\t\t#" + "".join(s.format(k) for k in labels for s in statistics)
    for seed, dataset in enumerate(datasets):
        for index, row in enumerate(make_signals(seed=seed)):
            text += f"\n#{dataset}\t{index}{sub_brick}\n\t\t"
            text += "".join(f"\t{value:f}" + "\t0.5" * has_nzmean for value in row)
    path.write_text(text + "\n")
    return path


@pytest.mark.parametrize(
    "options",
    [{}, {"has_nzmean": True}, {"sub_brick": ""}, {"labels": REGION_NAMES, "has_nzmean": True}],
)
def test_3droistats_1dformat_yields_region_means(tmp_path, options):
    run = read_single_run(write_1dformat(tmp_path / "means.1D", ["bold.nii"], **options))
    assert list(run) == list(map(str, options.get("labels", REGION_CODES)))
    assert_allclose(run, make_signals(), atol=1e-6)


def test_3droistats_1dformat_keeps_data_sets_apart(tmp_path):
    (series,) = read_series(write_1dformat(tmp_path / "a.1D", ["pb04.r01.nii", "pb04.r02.nii"]))
    assert_allclose(series.runs, [make_signals(seed=0), make_signals(seed=1)], atol=1e-6)
    subjects = read_series(write_1dformat(tmp_path / "b.1D", ["sub-01.nii", "sub-02.nii"]))
    assert [(s.subject, s.n_pairs) for s in subjects] == [("sub-01", 59), ("sub-02", 59)]


@pytest.mark.parametrize("volumes", [[7], [7, 30]])
def test_fsl_motion_outliers_matrix_censors_its_volumes(tmp_path, volumes):
    np.savetxt(path := tmp_path / "outliers.txt", np.eye(60)[:, volumes], "%d", "   ", "   \n")
    run = read_single_run(make_signals(), censor=path)
    assert list(run.index[run.isna().all(axis=1)]) == volumes


def test_drop_column_is_used_in_a_motion_table():
    table = pd.DataFrame(make_signals(6), columns=MOTION_COLUMNS).assign(drop=np.arange(60) == 7)
    assert read_series(make_signals(), censor=table)[0].n_pairs == 57


@pytest.mark.parametrize("dropped", [[0, 1, 30], [30, 59], []])
@pytest.mark.parametrize("convert", [np.asarray, list, pd.Series])
def test_sample_mask_retains_its_indices(dropped, convert):
    expected, sample_mask = make_signals(), np.delete(np.arange(60), dropped)
    expected[dropped] = np.nan
    assert_allclose(read_single_run(make_signals(), censor=convert(sample_mask)), expected)
    restored = read_single_run(make_signals()[sample_mask], censor=convert(sample_mask))
    assert_allclose(restored, expected[: sample_mask[-1] + 1])


def test_sample_mask_is_none_for_a_run_without_censoring():
    runs, sample_mask = [make_signals(), make_signals(seed=1)], np.arange(2, 60)
    assert read_series(runs, censor=[None, sample_mask])[0].n_pairs == 59 + 57
    subjects = read_series({"a": runs[0], "b": runs[1]}, censor={"b": None, "a": sample_mask})
    assert [s.n_pairs for s in subjects] == [57, 59]
    with pytest.raises(uf.InputError, match="no entry for b"):
        read_series({"a": runs[0], "b": runs[1]}, censor={"a": sample_mask})


@pytest.mark.parametrize("indices", [[20, 21, 50], range(5, 61), range(59, 0, -1)])
def test_invalid_sample_mask_is_rejected(indices):
    with pytest.raises(uf.InputError, match="sample_mask"):
        read_series(make_signals(), censor=indices)


def test_legacy_fmriprep_columns_match_current_patterns():
    table = pd.DataFrame(make_signals(4), columns=["X", "RotX", "aCompCor00", "GlobalSignal"])
    patterns = ["a_comp_cor_*", "global_signal", "X"]
    (series,) = read_series(make_signals(seed=1), confounds=table, confound_columns=patterns)
    assert series.confounds == ("X", "aCompCor00", "GlobalSignal")


def test_numeric_names_are_looked_up_by_code():
    frame = pd.DataFrame(make_signals(), columns=[1, 2, 3])
    labels = pd.DataFrame({"index": [1, 2, 3], "name": [3, 1, 2]})
    assert list(read_single_run(frame, labels=labels)) == ["3", "1", "2"]


@pytest.mark.parametrize(
    "labels",
    [
        np.array([b"left", b"right"]),
        [b"Background", b"left", b"right"],
        {1: b"left", 2: b"right"},
        pd.Series({2: b"right", 1: b"left"}),
        pd.DataFrame({"index": [1, 2], "name": [b"left", b"right"]}),
    ],
)
def test_byte_string_labels_are_decoded(labels):
    assert read_labels(labels, [1, 2]) == {1: "left", 2: "right"}
