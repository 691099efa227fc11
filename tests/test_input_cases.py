"""Inputs as labs produce them: IDs and hemispheres in names, unused columns, changed regions."""

import numpy as np
import pandas as pd
import pytest

from umax_fic.brain.cohort import plan_scoring, read_cohort
from umax_fic.brain.features.base import ReadContext
from umax_fic.brain.features.registry import build_scoring_reader, load_feature_space
from umax_fic.brain.features.table import find_pattern_columns
from umax_fic.brain.features.table_columns import select_columns
from umax_fic.brain.repeats import find_duplicate_images
from umax_fic.core.errors import InputError
from umax_fic.io import numeric_tables
from umax_fic.io.feature_tables import FeatureTable
from umax_fic.io.matrices import read_matrix
from umax_fic.io.participants import read_target
from umax_fic.io.spec import InputSpec
from umax_fic.io.subject_matching import match_ids
from umax_fic.io.surfaces import pair_hemispheres
from umax_fic.io.tables import read_table
from umax_fic.model_selection.screening import compute_scale_limits
from umax_fic.studies.biomarker.config import BiomarkerConfig
from umax_fic.studies.biomarker.plan import plan_biomarker_study

COUNT = 120  # more rows than the head of a table, so that pandas parses a file
IDS = [f"sub-{index:03}" for index in range(1, COUNT + 1)]
TABLE = pd.DataFrame({"participant_id": IDS, "case": np.arange(COUNT) % 2})
RNG = np.random.default_rng(0)
THICKNESS = pd.DataFrame(
    RNG.normal(2.6, 0.1, (COUNT, 12)).round(2),
    pd.Index(IDS, name="SubjID"),
    [f"lh_region{index}_thickness" for index in range(12)],
)
NAMES, UPPER = [f"Vis_{letter}" for letter in "ABCDEF"], np.triu_indices(6, 1)
CORRELATIONS = np.array([np.corrcoef(run) for run in RNG.normal(size=(20, 6, 50))])


def load_cohort(participants=TABLE, **options):
    config = BiomarkerConfig(participants, target="case", **options)
    return read_cohort(plan_biomarker_study(config).cohort)


def load_new_subjects(cohort, participants=None, weights=None, **inputs):
    space = load_feature_space(cohort.space.kind, cohort.space.to_arrays())
    options = dict.fromkeys(["images", "features", "connectomes", "series", "resample"]) | inputs
    weights = np.ones(cohort.X.shape[1]) if weights is None else weights
    reader = build_scoring_reader(space, options, weights)
    spec = InputSpec.from_dict(cohort.spec.to_dict())
    return read_cohort(plan_scoring(reader, participants, spec=spec))


def label_matrices(names, order=range(6)):
    frames = [pd.DataFrame(matrix, names, names).iloc[order, order] for matrix in CORRELATIONS]
    return dict(zip(IDS[:20], frames, strict=True))


@pytest.mark.parametrize(
    "template",
    [
        "schaefer_100/conn_{}_7_networks.csv",
        "conn/{}_schaefer_100_parcels_2_mm.csv",
        "site_{site}/P{}_fwhm_6.nii.gz",
        "{}/2019-0{site}-12/reho.nii",
        "maps/{}_2019_0{site}_1{site}.nii",
        "ROICorrelation_FisherZ_Sub_{:03}.txt",
        "/data/study_12/freesurfer/{:04}/",
        "sub-{:02}/freesurfer",
        "derivatives/sub-99_template/sub-{:02}_acq-{site}_map.nii",
        "mwp1sub-{:03}_T1w.nii",
        "batch-2/{}.long.{site}00_base",
    ],
)
def test_ids_are_not_taken_from_other_numbers_in_a_path(template):
    numbers = [*range(1, 14), 100]
    paths = [template.format(number, site=number % 3 + 1) for number in numbers]
    assert match_ids(list(map(str, numbers)), paths) == list(map(str, numbers))


@pytest.mark.parametrize(
    "template",
    [
        "LH_{number}_{lh}.thickness.mgh",
        "rh_{number}/surf/{lh}.thickness",
        "rh.{number}/{lh}.thickness.mgh",
        "{lh}.thickness.rh.{number}.mgh",
        "left_TLE_{number}_{L}.shape.gii",
        "{number}_{L}_right_hand_tapping.func.gii",
        "{number}_thickness_{left}.gii",
        "{number}.{L}.lh_seed.func.gii",
        "{number}_{lh}_seed-rh.amygdala.mgh",
        "{lh}/{number}_right_hand.mgh",
        "{left}_{number}_vs_left.gii",
        "{number}_L_{lh}.mgh",
    ],
)
def test_hemisphere_is_the_part_of_a_name_in_which_two_files_differ(template):
    sides = {"left": ("lh", "L", "left"), "right": ("rh", "R", "right")}
    expected = [
        {
            side: template.format(number=number, lh=short, L=letter, left=word)
            for side, (short, letter, word) in sides.items()
        }
        for number in ("01", "02")
    ]
    assert pair_hemispheres([path for scan in expected for path in scan.values()]) == expected


UNUSED_COLUMNS = {
    "notes": ['moved, "a lot"\nrescanned', ""] * 60,
    "scan_date": pd.date_range("2020-01-01", periods=COUNT),
    "dose": ["1,234", "987"] * 60,
    "ratio": [np.inf, 1e300] * 60,
    "passed_qc": [True, False] * 60,
    "hemisphere": ["left"] * COUNT,
    "name": [f"person {index}" for index in range(COUNT)],
    "tract_density": np.r_[np.zeros(30), RNG.normal(5.5, 0.1, 90)],
    "comment_de": ["2,5", "3,75"] * 60,
    "Subj ID": IDS,
}


@pytest.mark.parametrize("row_count", [30, COUNT])
@pytest.mark.parametrize("form", ["frame", "csv"])
def test_unselected_columns_do_not_stop_a_read(form, row_count, tmp_path):
    features = THICKNESS.assign(**UNUSED_COLUMNS)[:row_count]
    if form == "csv":
        features.to_csv(features := tmp_path / "table.csv")
    cohort = load_cohort(features=features, select="*_thickness")
    np.testing.assert_allclose(cohort.X, THICKNESS[:row_count], rtol=1e-6)
    np.testing.assert_array_equal(load_new_subjects(cohort, features=features).X, cohort.X)


def test_unused_participant_columns_do_not_stop_a_read():
    extra = pd.DataFrame(UNUSED_COLUMNS)
    repeated = pd.DataFrame([list("123456")] * COUNT, columns=["visit", "Site", "rid"] * 2)
    cohort = load_cohort(pd.concat([TABLE, extra, repeated], axis=1), features=THICKNESS)
    np.testing.assert_allclose(cohort.X, THICKNESS, rtol=1e-6)


LONG_FORMS = {
    "title": lambda text: "Thickness, by region\n\n" + text,
    "decimal commas": lambda text: text.replace(",", ";").replace(".", ","),
    "spaces": lambda text: text.replace(",", "  "),
    "padding": lambda text: text.replace(",", " , ").replace("sub-119", "\u200bsub-119"),
    "trailing separators": lambda text: text.replace("\n", ",,\r\n") + ",,,\n\n",
    "repeated header": lambda text: text.replace("sub-110", text.splitlines()[0] + "\nsub-110"),
    "quoted decimal commas": lambda text: (
        '"' + text.replace(",", '","').replace(".", ",").strip().replace("\n", '"\n"') + '"'
    ),
}


@pytest.mark.parametrize("form", LONG_FORMS)
def test_long_files_are_parsed_in_blocks(form, tmp_path, monkeypatch):
    monkeypatch.setattr(numeric_tables, "MAX_BLOCK_CELL_COUNT", 600)
    (path := tmp_path / "table.csv").write_bytes(LONG_FORMS[form](THICKNESS.to_csv()).encode())
    cohort = load_cohort(features=path)
    assert cohort.ids == IDS
    np.testing.assert_allclose(cohort.X, THICKNESS, rtol=1e-6)


@pytest.mark.parametrize(
    "old, new, message",
    [
        ("sub-115,", "sub-115,2,", "line 116 has more cells"),
        ("sub-115,", "sub-115,2,3,", "cannot be parsed"),
        ("sub-115,", 'sub-115,"', "cannot be parsed"),
    ],
)
def test_invalid_rows_below_the_head_are_errors(old, new, message, tmp_path):
    (path := tmp_path / "table.csv").write_text(THICKNESS.to_csv().replace(old, new))
    with pytest.raises(InputError, match=message):
        load_cohort(features=path)


def test_limits_are_checked_before_any_number_is_parsed(tmp_path, monkeypatch):
    monkeypatch.setattr(pd, "read_csv", None)
    (path := tmp_path / "table.csv").write_text("id" + ",a" * 100_001 + "\n1" + ",1" * 100_001)
    with pytest.raises(InputError, match="100,001 columns, and the limit is 100,000"):
        load_cohort(features=path)
    path.write_text("id,a,b\n" + "1,2,3\n" * 100_001)
    with pytest.raises(InputError, match="100,001 rows, and the limit is 100,000"):
        load_cohort(features=path)
    path.write_bytes((b"1," * 1500 + b"\n") * 200 + b"\xff")  # invalid only at its end
    with pytest.raises(InputError, match="1,500 regions, and the limit is 1,000"):
        read_matrix(path, "matrix")
    path.write_bytes(b"1,2,3,4\n" * 9000 + b"\xff")
    with pytest.raises(InputError, match="lines, and the limit is 1,000"):
        read_matrix(path, "matrix")


def test_new_table_is_matched_by_column_name():
    cohort = load_cohort(features=THICKNESS)
    new = THICKNESS.iloc[:, ::-1].assign(rh_region0_thickness=9.0)
    np.testing.assert_array_equal(load_new_subjects(cohort, features=new).X, cohort.X)
    with pytest.raises(InputError, match="lacks the map's columns lh_region3_thickness"):
        load_new_subjects(cohort, features=THICKNESS.drop(columns="lh_region3_thickness"))


def test_one_new_subject_may_have_an_excluded_structure():
    cohort, new = load_cohort(features=THICKNESS), THICKNESS[:1].astype(object)
    new.iloc[0, 3] = "x"
    X = load_new_subjects(cohort, features=new).X
    np.testing.assert_array_equal(X[0], np.where(np.arange(12) == 3, np.nan, cohort.X[0]))


def test_new_table_has_its_ids_in_the_training_column():
    features = THICKNESS.reset_index(names="scan_label").assign(ID=np.arange(COUNT)[::-1] + 1)
    table = TABLE.rename(columns={"participant_id": "scan_label"})
    cohort = load_cohort(table, features=features, id_column="scan_label")
    new = load_new_subjects(cohort, TABLE, features=features)
    np.testing.assert_allclose(new.X, THICKNESS, rtol=1e-6)


def test_swapped_tables_of_two_hemispheres_keep_their_columns(tmp_path):
    paths = [tmp_path / "lh.csv", tmp_path / "rh.csv"]
    for path, part in zip(paths, [THICKNESS.iloc[:, :6], THICKNESS.iloc[:, 6:]], strict=True):
        part.set_axis([f"region{k}_thickness" for k in range(6)], axis=1).to_csv(path)
    cohort = load_cohort(features=paths)
    np.testing.assert_allclose(load_new_subjects(cohort, features=paths[::-1]).X, THICKNESS, 1e-6)


@pytest.mark.parametrize(
    "names", [NAMES, [name.lower().replace("_", ".") for name in NAMES]], ids=["same", "respelt"]
)
def test_new_matrices_are_aligned_by_region_name(names):
    cohort = load_cohort(connectomes=label_matrices(NAMES))
    new = load_new_subjects(cohort, connectomes=label_matrices(names, [5, 3, 1, 0, 2, 4]))
    np.testing.assert_allclose(new.X[:, :15], CORRELATIONS[:, *UPPER], atol=1e-6)


@pytest.mark.parametrize(
    "training, new",
    [
        (NAMES, [f"Default_{letter}" for letter in "ABCDEF"]),
        ([f"{code}" for code in range(2001, 2007)], [f"{code}" for code in range(4001, 4007)]),
        (NAMES, [*NAMES[:5], "Vis_G"]),
    ],
)
def test_new_matrices_of_another_atlas_are_refused(training, new):
    cohort = load_cohort(connectomes=label_matrices(training))
    with pytest.raises(InputError, match="other regions"):
        load_new_subjects(cohort, connectomes=label_matrices(new))


def test_training_matrices_without_names_do_not_mix_orders_of_named_ones():
    frames = label_matrices(NAMES)
    cohort = load_cohort(connectomes={name: frame.to_numpy() for name, frame in frames.items()})
    frames[IDS[3]] = frames[IDS[3]].iloc[::-1, ::-1]
    new = load_new_subjects(cohort, connectomes=frames)
    np.testing.assert_array_equal(new.X, np.delete(cohort.X, 3, axis=0))


def test_new_vectors_are_unfolded_as_in_training():
    rng = np.random.default_rng(0)
    runs = rng.normal(size=(20, 6, 200))
    runs[:, 3:] += 2 * rng.normal(size=(20, 1, 200))
    vectors = np.array([np.corrcoef(run)[UPPER] for run in runs])
    cohort = load_cohort(TABLE[:20], connectomes=vectors)
    assert cohort.spec.features["connectomes"]["triangle"]["side"] == "upper"
    unstructured = CORRELATIONS[:2, *UPPER]
    new = load_new_subjects(cohort, connectomes=unstructured)
    np.testing.assert_allclose(new.X[:, :15], unstructured, atol=1e-6)


def test_series_of_each_visit_are_separate_scans_in_a_study_of_change():
    runs = np.random.default_rng(0).normal(size=(12, 2, 40, 6))
    series = {
        name: {"ses-1": pair[0], "ses-2": pair[1]} for name, pair in zip(IDS, runs, strict=False)
    }
    table = TABLE[:12].merge(pd.DataFrame({"session": [1, 2]}), how="cross")
    cohort = load_cohort(table, series=series, change=True)
    expected = [np.corrcoef(run.T)[UPPER] for pair in runs for run in pair]
    np.testing.assert_allclose(cohort.X[:, :15], expected, atol=1e-6)
    np.testing.assert_array_equal(load_new_subjects(cohort, table, series=series).X, cohort.X)


@pytest.mark.parametrize("row_count", [COUNT, 3000])
def test_copies_of_the_target_are_found_among_rounded_columns(row_count):
    rng = np.random.default_rng(0)
    y = rng.integers(18, 90, row_count).astype(float)
    columns = {f"roi{k}": rng.normal(2.5, 0.1, row_count).round(2) + y * k / 500 for k in range(4)}
    columns["roi_log"] = np.log(y) + rng.normal(0, 1e-3, row_count)
    columns["roi_gaps"] = np.where(rng.random(row_count) < 0.3, np.nan, 12 * y)
    frame = pd.DataFrame(columns)
    table = FeatureTable(frame, [], {}, [])
    names, _ = select_columns(table, frame, ReadContext(y), [])
    assert names == ["roi0", "roi1", "roi2", "roi3"]
    labels = rng.integers(4, size=row_count)
    frame["roi_log"], frame["roi_gaps"] = np.array([7, 2, 9, 4])[labels], 3.0
    assert select_columns(table, frame, ReadContext(1.0 * labels), [])[0] == names


def test_scale_limits_are_a_factor_of_six_unless_the_cohort_varies():
    np.testing.assert_allclose(compute_scale_limits(np.full(9, 3.0)), [0.5, 18])
    np.testing.assert_allclose(compute_scale_limits(np.repeat([1.0, 7], [5, 4])), [1 / 6, 6])
    np.testing.assert_allclose(compute_scale_limits(np.repeat([1.0, 7], [4, 5])), [7 / 6, 42])
    np.testing.assert_allclose(compute_scale_limits(2.0 ** np.arange(9)), [1 / 6, 6 * 256])


def test_stated_codes_and_infinity_are_missing_in_a_table():
    features = THICKNESS.astype(object)
    features.iloc[0, :4] = [2.555, "excluded", np.inf, -999]
    cohort = load_cohort(features=features, missing_codes=["2.555", "excluded"])
    assert np.argwhere(np.isnan(cohort.X)).tolist() == [[0, 0], [0, 1], [0, 2], [0, 3]]
    assert not cohort.problems


def test_copies_are_found_in_a_partitioned_cohort():
    X = np.random.default_rng(0).normal(size=(2600, 40)).astype(np.float32)
    X[-20:] = 2 * X[:20] + 1
    labels = find_duplicate_images(X, binary=False)
    assert labels.tolist() == [*range(2580), *range(20)]


def test_a_point_among_decimal_commas_is_ambiguous(tmp_path):
    volumes = ["1.234", *["987"] * (COUNT - 1)]
    THICKNESS.assign(lh_volume=volumes).to_csv(path := tmp_path / "t.csv", sep=";", decimal=",")
    with pytest.raises(InputError, match="'1.234' .line 2.*thousands or decimals"):
        load_cohort(features=path)


def test_labels_with_a_few_numbers_are_a_text_column():
    cohort = load_cohort(features=THICKNESS.assign(lh_rating=["good", "fair", "3"] * 40))
    assert "Not features (text): lh_rating." in [guess.text for guess in cohort.guesses]


def test_matrix_rows_are_ordered_by_their_labels(tmp_path):
    frame = pd.DataFrame(CORRELATIONS[0], NAMES, NAMES)
    (path := tmp_path / "m.csv").write_text("Connectivity\n" + frame[::-1].to_csv())
    values, names = read_matrix(path, "matrix")
    assert names == NAMES and np.array_equal(values, CORRELATIONS[0])


def test_offset_of_a_small_site_is_not_a_scan_in_other_units():
    table = TABLE.assign(site=np.where(np.arange(COUNT) < 3, "new", "old"))
    features = THICKNESS.add(np.where(table["site"] == "new", 2, 0), axis=0)
    assert load_cohort(table, features=features).ids == IDS
    assert load_cohort(table, features=features, sites=False).ids == IDS[3:]


def test_merged_classes_share_an_index():
    table = read_table(pd.DataFrame({"dx": ["CON", "SIB", "SCZ", "BP"]}))
    y, classes = read_target(table, "dx", "SCZ", ["SCZ", "CON+SIB"])
    np.testing.assert_array_equal(y, [0, 0, 1, np.nan])
    assert classes == ("CON+SIB", "SCZ")


def test_complementary_missing_cells_are_one_pattern():
    rows = np.arange(40)
    is_missing = np.column_stack([rows < 12, rows >= 12, rows % 5 == 0, rows < 2])
    assert find_pattern_columns(is_missing) == [0, 2]


def test_new_series_are_read_by_the_training_regions():
    runs = np.random.default_rng(0).normal(size=(12, 40, 6))
    series = {name: pd.DataFrame(run, columns=NAMES) for name, run in zip(IDS, runs, strict=False)}
    cohort = load_cohort(series=series)
    signal = np.r_[999, runs[0, 1:, 0]]
    extended = {name: run.iloc[:, ::-1].assign(Extra=signal) for name, run in series.items()}
    np.testing.assert_allclose(load_new_subjects(cohort, series=extended).X, cohort.X, atol=1e-6)
    reduced = {name: run.drop(columns=NAMES[5]) for name, run in series.items()}
    expected = np.where(UPPER[1] == 5, np.nan, cohort.X[:, :15])
    np.testing.assert_allclose(
        load_new_subjects(cohort, series=reduced).X[:, :15], expected, atol=1e-6
    )


@pytest.mark.parametrize(
    "pattern",
    ["site{label}/P{number}_con.nii", "site_{label}_P{number}.nii", "P{number}_tp{label}.nii"],
)
def test_number_of_a_site_or_visit_is_not_an_id(pattern):
    numbers = [1, 2, 101, 102, 103, 104]
    paths = [pattern.format(label=number % 3 + 1, number=number) for number in numbers]
    assert match_ids(list("123456"), paths) == ["1", "2", None, None, None, None]


@pytest.mark.parametrize(
    "ids, prefix",
    [
        (["007", "008"], "smwc1"),
        (["AD01", "HC01"], "sw"),
        (["site1_07", "site2_07"], "con_"),
        (["5", "6"], "smooth_"),
    ],
)
def test_id_follows_a_shared_prefix(ids, prefix):
    assert match_ids(ids, [f"data/{prefix}{name}_T1.nii" for name in ids[::-1]]) == ids[::-1]


def test_prefix_of_some_files_is_part_of_their_names():
    assert match_ids(["MCI01", "MCI02"], ["aMCI01.nii", "MCI02.nii"]) == [None, "MCI02"]
