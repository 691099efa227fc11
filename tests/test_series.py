"""Every form of time series reads to the same values, runs and gaps, or to a clear error."""

import gzip
import json
import shutil
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.io import loadmat, savemat

from umax_fic.brain.series import read_series
from umax_fic.core.errors import InputError
from umax_fic.graphs.lagged_design import to_runs

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

INPUTS = Path(__file__).parent / "data" / "inputs"
EXPECTED = pd.read_csv(INPUTS / "expected.tsv", sep="\t")
NAMES = list(EXPECTED)
FLAGS = INPUTS / "xcpd_outliers.tsv"
FMRIPREP = INPUTS / "fmriprep_desc-confounds_timeseries.tsv"
AAL = INPUTS / "labels_aal.xml"


def read_subject(series, **options):
    (result,) = read_series(INPUTS / series if isinstance(series, str) else series, **options)
    return result


def assert_expected(result, censored=()):
    values = pd.concat(result.runs, ignore_index=True).drop(columns="Uncovered", errors="ignore")
    expected = EXPECTED.copy()
    expected.loc[list(censored)] = np.nan
    np.testing.assert_allclose(values, expected, atol=1e-6)


def write_table(path, frame, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    frame.to_csv(path, **{"sep": "\t", "index": False} | options)
    return path


def make_noise(seed=0, volumes=50):
    return pd.DataFrame(np.random.default_rng(seed).normal(size=(volumes, 5)), columns=NAMES)


@pytest.mark.parametrize(
    "file, options, pairs",
    [
        ("expected.tsv", {}, 59),
        ("cifti.ptseries.nii", {}, 59),
        ("abide_rois_aal.1D", {"labels": AAL}, 59),
        ("abide_rois_aal.1D", {"labels": INPUTS / "labels_aal_mricron.nii.txt"}, 59),
        ("afni_labelled_000.netts", {"labels": INPUTS / "labels_dseg.tsv"}, 59),
        ("afni_000.netts", {"atlas": INPUTS / "atlas_codes.nii.gz", "labels": AAL}, 59),
        ("fslmeants_transposed.txt", {"regions": pd.DataFrame({"name": NAMES})}, 59),
        ("dr_stage1_subject00000.txt", {"labels": INPUTS / "labels_schaefer_order.txt"}, 59),
        ("ROISignals_sub01.mat", {"regions": pd.DataFrame({"name": NAMES})}, 59),
        ("ROISignals_sub01.txt", {"regions": pd.DataFrame({"name": NAMES})}, 59),
        ("ROI_Subject001_Session001.mat", {}, 59),
        ("ROI_Subject001_Condition000.mat", {}, 58),
        ("ROI_Subject001_Condition001.mat", {}, 58),
        ("bold.nii.gz", {"atlas": INPUTS / "atlas_codes.nii.gz", "labels": AAL}, 59),
        (
            "bold.nii.gz",
            {"atlas": INPUTS / "atlas_1to5.nii.gz", "labels": INPUTS / "labels_schaefer_order.txt"},
            59,
        ),
    ],
)
def test_every_form_gives_the_reference(file, options, pairs):
    result = read_subject(file, **options)
    assert_expected(result)
    assert list(result.regions["name"]) == list(result.runs[0]) == NAMES
    assert result.n_pairs == pairs


@pytest.mark.parametrize(
    "file, censor, pairs",
    [
        ("xcpd_interpolated_timeseries.tsv", FLAGS, 54),
        ("xcpd_censored_timeseries.tsv", FLAGS, 54),
        ("expected.tsv", FMRIPREP, 54),
        ("ROI_Subject001_Condition001.mat", INPUTS / "ROI_Subject001_Condition001.mat", 53),
        ("expected.tsv", np.isin(np.arange(60), [20, 21, 50]), 54),
    ],
)
def test_censoring(file, censor, pairs):
    result = read_subject(file, censor=censor)
    assert_expected(result, [20, 21, 50])
    assert result.n_pairs == pairs


def test_flags_are_selected_by_name_and_afni_ones_are_retained(tmp_path):
    flags = pd.read_csv(FLAGS, sep="\t").assign(exact_30=1).iloc[:, ::-1]
    assert read_subject("expected.tsv", censor=write_table(tmp_path / "o.tsv", flags)).n_pairs == 54
    np.savetxt(tmp_path / "motion_censor.1D", 1 - flags["framewise_displacement"], "%d")
    assert_expected(
        read_subject("expected.tsv", censor=tmp_path / "motion_censor.1D"), [20, 21, 50]
    )


def test_flags_of_unknown_meaning_or_length_are_refused(tmp_path):
    flags = pd.read_csv(FLAGS, sep="\t")
    with pytest.raises(InputError, match="drop.*keep"):
        read_subject("expected.tsv", censor=write_table(tmp_path / "a.txt", flags, header=False))
    with pytest.raises(InputError, match="60 volumes.*58 rows"):
        read_subject("expected.tsv", censor=flags[:58])


def test_fmriprep_table_without_outliers_censors_nothing():
    table = pd.read_csv(FMRIPREP, sep="\t").filter(regex="^(?!motion_outlier)")
    assert read_subject("expected.tsv", censor=table).n_pairs == 59


def test_xcpd_without_flags_warns_and_an_uncovered_parcel_drops_no_rows():
    with pytest.warns(UserWarning) as caught:
        result = read_subject("xcpd_censored_timeseries.tsv")
    messages = " ".join(str(warning.message) for warning in caught)
    assert "gaps" in messages and "Uncovered" in messages
    assert result.n_pairs == 56 and result.runs[0]["Uncovered"].isna().all()


def test_confounds_are_removed_as_nilearn_removes_them():
    from nilearn.signal import clean

    table = pd.read_csv(FMRIPREP, sep="\t")
    result = read_subject("expected.tsv", confounds=FMRIPREP, confound_columns=["csf", "trans_x*"])
    assert result.confounds == ("csf", "trans_x", "trans_x_derivative1")
    kept = ~np.isin(np.arange(60), [20, 21, 50])
    selected = table[list(result.confounds)].bfill().to_numpy()
    nilearn_result = clean(
        EXPECTED.to_numpy()[kept], confounds=selected[kept], detrend=False, standardize=None
    )
    np.testing.assert_allclose(result.runs[0][kept], nilearn_result, atol=1e-8)
    assert result.n_pairs == 54


def test_default_confounds_and_wrong_ones():
    used = read_subject("expected.tsv", confounds=FMRIPREP).confounds
    assert len(used) == 8 and "global_signal" not in used
    with pytest.raises(InputError, match="trans_x"):
        read_subject("expected.tsv", confounds=FMRIPREP, confound_columns=["trans_q"])
    with pytest.raises(InputError, match="57 volumes.*60 rows"):
        read_subject("xcpd_censored_timeseries.tsv", confounds=make_noise(volumes=60))


def test_runs_share_a_subject_and_find_their_own_flags(tmp_path):
    for k, name in enumerate(["sub-1_run-1", "sub-1_run-2", "sub-10_run-1"]):
        write_table(tmp_path / f"{name}_timeseries.tsv", make_noise(k))
        write_table(
            tmp_path / f"{name}_outliers.tsv", pd.DataFrame({"drop": np.arange(50) == 10 + k})
        )
    plain = read_series(tmp_path / "*_timeseries.tsv")
    assert [(s.subject, s.n_pairs) for s in plain] == [("sub-1", 98), ("sub-10", 49)]
    tables = sorted(tmp_path.glob("*_outliers.tsv"))[::-1]
    result = read_series(sorted(tmp_path.glob("*_timeseries.tsv"))[::-1], censor=tables)
    assert [run.isna().all(axis=1).argmax() for s in result for run in s.runs] == [10, 11, 12]
    with pytest.raises(InputError, match="sub-10_run-1_timeseries.tsv"):
        read_series(tmp_path / "*_timeseries.tsv", censor=tmp_path / "sub-1_*_outliers.tsv")


def test_concatenated_xcpd_file_is_skipped_or_requires_run_lengths(tmp_path):
    runs = [make_noise(0), make_noise(1)]
    joined = write_table(tmp_path / "sub-1_task-rest_timeseries.tsv", pd.concat(runs))
    sources = [f"sub-1_task-rest_run-{k}_timeseries.tsv" for k in (1, 2)]
    joined.with_suffix(".json").write_text(json.dumps({"Sources": sources}))
    with pytest.raises(InputError, match="`run_lengths`"):
        read_subject(joined)
    assert read_subject(joined, run_lengths=[50, 50]).n_pairs == 98
    with pytest.raises(InputError, match="add up to 90"):
        read_subject(joined, run_lengths=[50, 40])
    for name, run in zip(sources, runs, strict=True):
        write_table(tmp_path / name, run)
    assert read_subject(tmp_path / "*.tsv").n_pairs == 98


def test_one_scan_never_counts_twice(tmp_path):
    assert (
        read_subject([INPUTS / "ROISignals_sub01.mat", INPUTS / "ROISignals_sub01.txt"]).n_pairs
        == 59
    )
    with pytest.raises(InputError, match="same values"):
        read_series([INPUTS / "expected.tsv", shutil.copy(INPUTS / "expected.tsv", tmp_path)])
    for k, space in enumerate(["MNI", "fsLR"]):
        write_table(tmp_path / f"sub-1_task-rest_space-{space}_timeseries.tsv", make_noise(k))
    with pytest.raises(InputError, match="same scan"):
        read_series(tmp_path / "sub-1*")


def test_equal_file_names_are_distinguished_by_directory(tmp_path):
    files = [
        write_table(tmp_path / name / "ts.tsv", make_noise(k))
        for k, name in enumerate(["007", "008"])
    ]
    assert [s.subject for s in read_series(files)] == ["007", "008"]


def test_later_cpac_header_and_dpabi_key(tmp_path):
    codes = [2001, 2002, 2101, 2102, 2111]
    header = "#" + ",".join(f"Mean_{code}  " for code in codes)
    np.savetxt(tmp_path / "roi.1D", EXPECTED, delimiter=",", header=header, comments="")
    assert list(read_subject(tmp_path / "roi.1D", labels=AAL).runs[0]) == NAMES
    file = Path(shutil.copy(INPUTS / "ROISignals_sub01.mat", tmp_path))
    key = pd.DataFrame({"Order": range(1, 6), "Label in Mask": codes})
    write_table(tmp_path / "ROI_OrderKey_sub01.tsv", key)
    assert list(read_subject(file, labels=AAL).runs[0]) == NAMES


def test_fslmeants_has_a_column_for_every_code(tmp_path):
    values = np.zeros((60, 8))
    values[:, [0, 1, 4, 5, 7]] = EXPECTED
    np.savetxt(tmp_path / "means.txt", values, "%g", delimiter="  ", newline="  \n")
    result = read_subject(
        tmp_path / "means.txt",
        regions=pd.DataFrame({"index": [8, 1, 2, 5, 6], "name": list("eabcd")}),
    )
    assert list(result.runs[0]) == list("abcde")
    assert_expected(result)
    assert read_subject(tmp_path / "means.txt").runs[0].isna().all().sum() == 3


def test_voxels_and_connectivity_matrices_are_not_series(tmp_path):
    voxel_indices = np.array([[3, 4, 5, 6, 7], [9, 9, 9, 9, 9], [2, 2, 2, 3, 3]])
    np.savetxt(tmp_path / "all.txt", np.vstack([voxel_indices, EXPECTED]), "%g")
    np.savetxt(tmp_path / "r.txt", np.corrcoef(make_noise().to_numpy()))
    savemat(tmp_path / "resultsROI_Subject001_Condition001.mat", {"Z": np.ones((30, 31))})
    with pytest.raises(InputError) as caught:
        read_series(tmp_path / "*")
    *problems, count = caught.value.problems
    assert "3 of the 3 subjects" in count
    assert [("holds voxels" in p, "connectivity matrix" in p) for p in problems] == [
        (True, False),
        (False, True),
        (False, True),
    ]


def test_other_mat_files(tmp_path):
    savemat(tmp_path / "a.mat", {"tc": EXPECTED.to_numpy(), "TR": 2.0})
    assert_expected(read_subject(tmp_path / "a.mat"))
    savemat(tmp_path / "b.mat", {"tc": EXPECTED.to_numpy(), "motion": np.ones((60, 6))})
    with pytest.raises(InputError, match="tc.*motion"):
        read_subject(tmp_path / "b.mat")
    assert_expected(read_subject(tmp_path / "b.mat", variable="tc"))
    (tmp_path / "c.mat").write_bytes(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\x02IM" + bytes(400))
    with pytest.raises(InputError, match="-v7"):
        read_subject(tmp_path / "c.mat")


def test_conn_atlases_conditions_and_raw_sessions(tmp_path):
    conn = {
        k: v for k, v in loadmat(INPUTS / "ROI_Subject001_Condition001.mat").items() if k[0] != "_"
    }
    conn["names"][0, 3], conn["names"][0, 4] = np.array(["networks.A"]), np.array(["networks.B"])
    conn["conditionweights"][0, 0][10:15] = 0
    savemat(file := tmp_path / "ROI_Subject001_Condition001.mat", conn)
    assert list(read_subject(file).runs[0]) == NAMES[2:]
    result = read_subject(file, variable="networks")
    assert list(result.runs[0]) == ["A", "B"] and result.n_pairs == 58 - 6
    assert result.regions.loc[0, ["x", "y", "z"]].tolist() == [-40, -6, 50]
    with pytest.warns(UserWarning, match="not denoised"):
        read_subject("ROI_Subject001_Session001.mat")


def test_cifti_keeps_its_repetition_time():
    assert read_subject("cifti.ptseries.nii").tr == 2


def test_bold_on_another_grid_reports_an_empty_region():
    bold, atlas = nib.load(INPUTS / "bold.nii.gz"), nib.load(INPUTS / "atlas_codes.nii.gz")
    fine = np.kron(np.asarray(atlas.dataobj), np.ones((3, 3, 3))).astype("int16")
    fine[0, 0, 0] = 2112
    affine = atlas.affine @ nib.affines.from_matvec(np.eye(3) / 3, [-1 / 3] * 3)
    with pytest.warns(UserWarning, match="no signal"):
        result = read_subject(bold, atlas=nib.Nifti1Image(fine, affine), labels=AAL)
    np.testing.assert_allclose(result.runs[0][NAMES], EXPECTED, atol=1e-6)
    assert result.runs[0].iloc[:, 5].isna().all() and result.regions["x"].notna().all()


def test_invalid_bold_is_rejected(tmp_path):
    atlas = nib.load(INPUTS / "atlas_codes.nii.gz")
    with pytest.raises(InputError, match="`atlas`"):
        read_subject("bold.nii.gz")
    far = nib.Nifti1Image(np.asarray(atlas.dataobj), atlas.affine + np.eye(4, k=3) * 500)
    with pytest.raises(InputError, match="space"):
        read_subject("bold.nii.gz", atlas=far)
    (tmp_path / "cut.nii").write_bytes(
        gzip.decompress((INPUTS / "bold.nii.gz").read_bytes())[:-900]
    )
    with pytest.raises(InputError, match="cut.nii"):
        read_subject(tmp_path / "cut.nii", atlas=atlas)


def test_a_code_without_a_name_is_an_error():
    with pytest.raises(InputError, match="2111"):
        read_subject(
            "abide_rois_aal.1D",
            regions=pd.DataFrame({"index": [2001, 2002, 2101, 2102, 2801], "name": NAMES}),
        )


def test_orientation_never_comes_from_the_shape(tmp_path):
    with pytest.raises(InputError, match="`orientation"):
        read_subject("fslmeants_transposed.txt")
    assert_expected(read_subject("fslmeants_transposed.txt", orientation="regions-by-volumes"))
    wide = np.random.default_rng(0).normal(size=(30, 40))
    with pytest.warns(UserWarning, match="`orientation"):
        assert read_subject(wide).runs[0].shape == (30, 40)


FORMS = {
    "semicolons.csv": lambda f: f.to_csv(sep=";", decimal=",", index=False),
    "bom.csv": lambda f: "\ufeff" + f.to_csv(index=False, lineterminator="\r\n"),
    "title.csv": lambda f: "Resting state\n\n" + f.to_csv(index=False) + ",,,,\n\n",
    "padded.csv": lambda f: f.to_csv(index=False).replace(",", " , "),
    "index.csv": lambda f: f.to_csv(),
    "time.tsv": lambda f: f.assign(time=2.5 * f.index).to_csv(sep="\t", index=False),
    "rows.csv": lambda f: f.T.to_csv(),
    "bare_rows.csv": lambda f: f.T.to_csv(header=False),
    "spaces.txt": lambda f: f.to_string(index=False),
}


@pytest.mark.parametrize("name", FORMS)
def test_table_formats_give_the_reference(name, tmp_path):
    (tmp_path / name).write_text(FORMS[name](EXPECTED), encoding="utf-8", newline="")
    result = read_subject(tmp_path / name)
    assert_expected(result)
    assert list(result.runs[0]) == NAMES


def test_workbooks_archives_and_arrays(tmp_path):
    EXPECTED.to_excel(tmp_path / "a.xlsx", index=False)
    np.save(tmp_path / "a.npy", EXPECTED.to_numpy())
    numbered = write_table(tmp_path / "a.csv", pd.DataFrame(EXPECTED.to_numpy()), sep=",")
    files = [tmp_path / "a.xlsx", tmp_path / "a.npy", write_table(tmp_path / "a.tsv.gz", EXPECTED)]
    for series in [*files, numbered, EXPECTED, EXPECTED.to_numpy()]:
        assert_expected(read_subject(series))
    assert read_subject([make_noise(0), make_noise(1)]).n_pairs == 98
    result = read_series({"b": [make_noise(0), make_noise(1)], "a": INPUTS / "expected.tsv"})
    assert [(s.subject, s.n_pairs) for s in result] == [("a", 59), ("b", 98)]


def test_missing_row_is_a_gap(tmp_path):
    gaps = EXPECTED.copy()
    gaps.loc[[20, 21, 50]] = np.nan
    with pytest.raises(InputError, match="line 22, 23, 52.*n/a"):
        read_subject(write_table(tmp_path / "a.csv", gaps, sep=","))
    assert_expected(
        read_subject(write_table(tmp_path / "a.csv", gaps.dropna(), index=True)), [20, 21, 50]
    )
    for blank in ["n/a", "NaN", "0"]:
        assert_expected(
            read_subject(write_table(tmp_path / "a.csv", gaps, sep=",", na_rep=blank)), [20, 21, 50]
        )


@pytest.mark.parametrize("cells", [["#DIV/0!"], ["(2.3)", "(1.1)", "0.6", "(1.2)"]])
def test_invalid_first_volume_is_not_a_header(cells, tmp_path):
    corrupted = EXPECTED.astype(object)
    corrupted.iloc[0, : len(cells)] = cells
    with pytest.warns(UserWarning, match="Precentral_L.*line 2"):
        assert_expected(read_subject(write_table(tmp_path / "a.tsv", corrupted)), [0])


def test_column_of_many_invalid_cells_is_an_error_only_if_selected(tmp_path):
    table = EXPECTED.assign(extra=["(2.3)", "0.5", "1.5"] * 20, other=make_noise(1, 60)[NAMES[0]])
    path = write_table(tmp_path / "a.tsv", table.rename(columns={"other": "extra"}))
    with pytest.raises(InputError, match="extra"):
        read_subject(path)
    assert_expected(read_subject(path, select=NAMES))


@pytest.mark.parametrize(
    "name", [name for name in FORMS if name.startswith(("semi", "bom", "tit", "pad"))]
)
def test_auxiliary_table_formats(name, tmp_path):
    confounds = pd.read_csv(FMRIPREP, sep="\t").rename(
        columns=lambda c: c.replace("_", " ").title()
    )
    tables = {
        "confounds": confounds,
        "censor": pd.read_csv(FLAGS, sep="\t").assign(exact_30=0),
        "regions": pd.DataFrame({"name": ["007", "NA", *NAMES[2:]], "x": 1.5, "y": 2.0, "z": 3.0}),
    }
    for option, table in tables.items():
        (tmp_path / name).write_text(FORMS[name](table), encoding="utf-8", newline="")
        clean, saved = (
            read_subject(EXPECTED.to_numpy(), **{option: t}) for t in (table, tmp_path / name)
        )
        pd.testing.assert_frame_equal(saved.runs[0], clean.runs[0])
        pd.testing.assert_frame_equal(saved.regions, clean.regions)
    assert list(saved.runs[0])[:2] == ["007", "NA"]
    assert len(read_subject(EXPECTED, confounds=confounds).confounds) == 8


def test_generators_dicts_and_tables_in_the_order_given(tmp_path):
    files = [
        write_table(tmp_path / f"{name}.tsv", make_noise(k)) for k, name in enumerate(["s10", "s9"])
    ]
    assert [s.subject for s in read_series(tmp_path.glob("*.tsv"))] == ["s9", "s10"]
    flags = [np.arange(50) == 10, np.arange(50) == 9]
    for censor in [flags, {"s9": flags[1], "s10": flags[0]}]:
        result = read_series(files, censor=censor)
        assert [s.runs[0].isna().all(axis=1).argmax() for s in result] == [9, 10]


def test_a_header_of_names_that_look_like_numbers(tmp_path):
    names = ["007", "NA", "12", "n/a", "V1"]
    result = read_subject(write_table(tmp_path / "a.tsv", EXPECTED.set_axis(names, axis=1)))
    assert list(result.runs[0]) == names
    assert_expected(result)


def write_with_header_rows(path, rows, separator="\t", table=EXPECTED):
    header = "".join(separator.join(row) + "\n" for row in rows)
    path.write_text(header + table.to_csv(sep=separator, index=False, header=False), "utf-8")
    return path


@pytest.mark.parametrize("separator", ["\t", ",", " "])
@pytest.mark.parametrize(
    "annotation",
    [["a.u."] * 5, ["%", "z", "AU", "[mm]", "(µV)"], ["DMN", "DMN", "VIS", "VIS", "SAL"], NAMES],
)
@pytest.mark.parametrize("order", [1, -1])
def test_annotation_row_is_not_the_header(separator, annotation, order, tmp_path):
    path = write_with_header_rows(tmp_path / "a.txt", [NAMES, annotation][::order], separator)
    pd.testing.assert_frame_equal(read_subject(path).runs[0], EXPECTED)


@pytest.mark.parametrize("units", [["s", *["a.u."] * 5], ["", *["%"] * 5], ["s", *[""] * 5]])
def test_units_row_keeps_the_time_column(units, tmp_path):
    table = EXPECTED.drop(index=[20, 21, 50]).reset_index()
    path = write_with_header_rows(tmp_path / "a.csv", [["time", *NAMES], units], ",", table)
    result = read_subject(path)
    assert list(result.runs[0]) == NAMES
    assert_expected(result, [20, 21, 50])


@pytest.mark.parametrize(
    "second_row, message",
    [
        (list("ABCDE"), r"two header rows: line 1 \(Precentral_L.* line 2 \(A"),
        ([*"ABCD", ""], "two header rows"),
        (list("12345"), "line 2 has only integers.*second header row"),
        (["-40", "40", "0", "0", "12"], "line 2 has only integers"),
    ],
)
def test_ambiguous_second_header_row_is_refused(second_row, message, tmp_path):
    with pytest.raises(InputError, match=message):
        read_subject(write_with_header_rows(tmp_path / "a.tsv", [NAMES, second_row]))


@pytest.mark.parametrize("level_names", [None, ["region", "unit"]])
def test_two_column_levels_saved_by_pandas(level_names, tmp_path):
    columns = pd.MultiIndex.from_arrays([NAMES, ["a.u."] * 5], names=level_names)
    EXPECTED.set_axis(columns, axis=1).to_csv(tmp_path / "a.csv")
    pd.testing.assert_frame_equal(read_subject(tmp_path / "a.csv").runs[0], EXPECTED)


def test_integer_first_volume_is_not_a_header(tmp_path):
    fractional = EXPECTED.copy()
    fractional.iloc[0] = [0.0, 1.0, 2.0, 3.0, 4.0]
    for table in [fractional, (100 * EXPECTED + 1000).astype(int)]:
        path = write_with_header_rows(tmp_path / "a.tsv", [NAMES], table=table)
        assert np.allclose(read_subject(path).runs[0], table)


def test_all_errors_are_raised_together(tmp_path):
    with_text, with_nan = make_noise(0).astype(object), make_noise(1)
    with_text.iloc[7:17, 1], with_nan.iloc[::3, 2] = "89+", np.nan
    write_table(tmp_path / "sub-1.tsv", with_text)
    write_table(tmp_path / "sub-2.tsv", with_nan)
    write_table(tmp_path / "sub-3.tsv", make_noise(2).set_axis([NAMES[0], *NAMES[:4]], axis=1))
    (tmp_path / "sub-4.tsv").touch()
    with pytest.raises(InputError) as caught:
        read_series([tmp_path / "sub-*.tsv", tmp_path / "absent.tsv"])
    for text in ["89+", "Frontal_Sup_L", "sub-3.tsv", "sub-4.tsv", "absent.tsv"]:
        assert text in str(caught.value)


def test_regions_stay_aligned_across_subjects():
    result = read_series(
        {
            "a": make_noise(0),
            "b": make_noise(1).iloc[:, :0:-1],
            "c": make_noise(2).assign(Precentral_R=3.0),
        }
    )
    assert all(list(s.runs[0]) == NAMES for s in result)
    np.testing.assert_array_equal(result[1].runs[0][NAMES[1:]], make_noise(1)[NAMES[1:]])
    assert [s.empty for s in result] == [[], ["Precentral_L"], ["Precentral_R"]]
    with pytest.raises(InputError, match="same atlas"):
        read_series({"a": make_noise(0), "b": make_noise(1).add_prefix("x")})
    with pytest.raises(InputError, match="same atlas.*`orientation="):
        read_series({"a": make_noise(0).to_numpy(), "b": make_noise(1).to_numpy()[:, 1:]})


def test_regions_table_and_selection():
    table = pd.DataFrame(
        {" Name ": NAMES, "X": range(5), "Y": 0, "Z": 0, "Network": ["M", "M", "F", "F", "n/a"]}
    )
    result = read_subject(EXPECTED, regions=table[::-1], select=["F", "*_L", "!*Orb*"])
    assert result.regions["x"].tolist() == [0, 2, 3]
    assert list(read_subject(EXPECTED, regions=table, select="!M").runs[0]) == NAMES[2:]
    assert list(read_subject(EXPECTED, regions=table[:3]).runs[0]) == NAMES[:3]
    with pytest.raises(InputError, match="Precentral_L"):
        read_subject(EXPECTED, select="Precentrl_L")
    with pytest.raises(InputError, match="Precentrl_L"):
        read_subject(EXPECTED, regions=table.replace("Precentral_L", "Precentrl_L"))


def test_limits_are_refused_from_the_header(tmp_path):
    header = nib.Nifti1Header()
    header.set_data_shape((10, 10, 10, 32_000))
    (tmp_path / "long.nii").write_bytes(header.binaryblock + bytes(4))
    with pytest.raises(InputError, match="32,000 volumes.*limit"):
        read_subject(tmp_path / "long.nii", atlas=INPUTS / "atlas_codes.nii.gz")
    with pytest.raises(InputError, match="limit"):
        read_subject(np.broadcast_to(0.0, (300, 90_000)))


@settings(max_examples=10, deadline=None, derandomize=True)
@given(st.sets(st.integers(0, 59), max_size=12))
def test_removed_and_flagged_volumes_agree(flagged):
    drop = np.isin(np.arange(60), list(flagged))
    masked, restored = (
        read_subject(EXPECTED, censor=drop),
        read_subject(EXPECTED[~drop], censor=drop),
    )
    pd.testing.assert_frame_equal(masked.runs[0], restored.runs[0])
    assert masked.n_pairs == sum(t not in flagged and t + 1 not in flagged for t in range(59))


@pytest.mark.parametrize("step", [1, 0.72])
def test_reader_and_estimators_expand_a_time_index_identically(step):
    rows = np.r_[0:30, 530:560]
    frame = make_noise(volumes=100).set_axis(step * np.r_[rows, 0:40])
    expected = [np.full((560, 5), np.nan), frame.to_numpy()[60:]]
    expected[0][rows] = frame.to_numpy()[:60]
    for runs in (to_runs(frame)[0], read_subject(frame).runs):
        for run, expected_run in zip(runs, expected, strict=True):
            np.testing.assert_array_equal(run, expected_run)


@pytest.mark.parametrize("read", [to_runs, read_series])
def test_time_index_with_an_oversized_gap_is_rejected(read):
    with pytest.raises(InputError, match="skips 1,000,000 volumes"):
        read(make_noise().set_axis(np.r_[0:25, 1_000_025:1_000_050]))


@pytest.mark.parametrize("separator", ["\t", ",", ";", " "])
def test_oversized_text_is_rejected_before_parsing(tmp_path, separator):
    (path := tmp_path / "a.txt").write_text((separator.join(["0.5"] * 2500) + "\n") * 2100)
    with pytest.raises(InputError, match="2,099 regions"):
        read_series(path)
