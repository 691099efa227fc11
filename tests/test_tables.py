"""Table formats, and the IDs in paths."""

import gzip

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from umax_fic.core.errors import InputError
from umax_fic.io.participants import (
    encode_known_confound,
    encode_known_target,
    read_confound,
    read_target,
)
from umax_fic.io.subject_matching import ID_NAMES, derive_ids_from_paths, find_id_column, match_ids
from umax_fic.io.tables import read_numeric_column, read_table, read_text_column

CLEAN = """participant_id,group,age,site
007,patient,23.5,NA
012,control,41,Zürich
013,patient,n/a,NA
020,control,58.25,None
"""
SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")
FORMS = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "spaces": CLEAN.replace(",", "   "),
    "semicolons and decimal commas": SEMICOLONS,
    "tabs and decimal commas": SEMICOLONS.replace(";", "\t"),
    "BOM and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old Mac": CLEAN.replace("\n", "\r"),
    "title": "Pilot study, spring\nExported, by hand, twice, or more\n\n" + SEMICOLONS,
    "padded title": "Participant,,,\n,,,\n" + CLEAN,
    "separator hint": "sep=;\n" + SEMICOLONS,
    "empty rows": CLEAN.replace("\n", "\n\n,,,\n"),
    "trailing separators": CLEAN.replace("\n", ",,\n"),
    "padding": CLEAN.replace(",", " ,\u00a0"),
    "case": CLEAN.replace("participant_id,group", "Participant ID,GROUP").replace("3,p", "3,P"),
    "quotes": "".join('"' + line.replace(",", '","') + '"\n' for line in CLEAN.splitlines()),
    "NA as a number": CLEAN.replace("n/a", "NA"),
    "repeated header": CLEAN.replace("013", CLEAN.splitlines()[0] + "\n013"),
    "invisible characters": CLEAN.replace("rich", "rich\0").replace("007", "\u200b007"),
}


def write_file(tmp_path, text, name="table.csv"):
    (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return tmp_path / name


def make_column_table(*cells):
    return read_table(pd.DataFrame({"x": cells}))


def assert_is_the_clean_table(table):
    assert list(read_text_column(table, find_id_column(table))) == ["007", "012", "013", "020"]
    assert list(read_target(table, "group")[0]) == [1, 0, 1, 0]
    np.testing.assert_array_equal(read_confound(table, "age"), [23.5, 41, np.nan, 58.25])
    assert list(read_confound(table, "site")) == ["NA", "Zürich", "NA", "None"]


@pytest.mark.parametrize("expected_names", [(), ID_NAMES], ids=["no_names", "id_names"])
@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_clean_table(tmp_path, form, expected_names):
    assert_is_the_clean_table(
        read_table(write_file(tmp_path, FORMS[form]), expected_names=expected_names)
    )


def test_compressed_workbook_and_frame(tmp_path):
    assert_is_the_clean_table(
        read_table(write_file(tmp_path, gzip.compress(CLEAN.encode()), "t.tsv.gz"))
    )
    frame = pd.read_csv(write_file(tmp_path, CLEAN), dtype=str, keep_default_na=False)
    frame["age"] = [23.5, 41, None, 58.25]
    assert_is_the_clean_table(read_table(frame))
    assert_is_the_clean_table(read_table(frame.set_index("participant_id")))
    assert_is_the_clean_table(read_table(frame.set_index("participant_id").rename_axis(None)))
    with pd.ExcelWriter(tmp_path / "t.xlsx") as book:
        pd.DataFrame({"Read me": ["first"]}).to_excel(book, sheet_name="Notes", index=False)
        frame.to_excel(book, sheet_name="People", index=False, startrow=2, startcol=1)
        book.sheets["People"]["A1"] = "Pilot study"
    table = read_table(tmp_path / "t.xlsx", expected_names=ID_NAMES)
    assert_is_the_clean_table(table)
    assert table.attrs["form"] == "sheet 'People', header on line 3"


def test_a_single_column_is_not_split_at_decimal_commas(tmp_path):
    table = read_table(write_file(tmp_path, "motion\n0,5\n1,25\n0,75\n"))
    assert list(read_numeric_column(table, "motion")) == [0.5, 1.25, 0.75]


@pytest.mark.parametrize(
    "content, message",
    [
        ("", "is empty"),
        ("participant_id,age\n", "no rows"),
        (CLEAN.replace("23.5", "23,5"), "line 2 has more cells"),
        (CLEAN.replace("012,c", '012,"c'), "quote is left open"),
        (CLEAN.encode("utf-16"), "CSV UTF-8"),
        (CLEAN.replace("site", "age"), "2 columns named 'age'"),
        (CLEAN.replace("age", "ages"), "Did you mean ages"),
        (CLEAN.replace("41", "89+"), r"'89\+' \(line 3\)"),
        (CLEAN.replace("41", "inf"), "'inf'"),
    ],
)
def test_a_bad_table_names_its_file_and_the_cause(tmp_path, content, message):
    with pytest.raises(InputError, match=f"table.csv.*{message}"):
        read_confound(read_table(write_file(tmp_path, content), expected_names=ID_NAMES), "age")


@pytest.mark.parametrize(
    "cells, values",
    [
        (["1,234", "2,5"], [1.234, 2.5]),
        (["1.234", "987"], [1.234, 987]),
        (["1,523,456", "1,234.5", "1.234,5", "1\u00a0234,5"], [1523456, 1234.5, 1234.5, 1234.5]),
        (["\N{MINUS SIGN}2", "1e3", ".5", "#N/A"], [-2, 1000, 0.5, np.nan]),
        (["98", "-9999", "110"], [98, np.nan, 110]),
        (["-5", "-999", "110"], [-5, -999, 110]),
    ],
)
def test_number_formats(cells, values):
    np.testing.assert_array_equal(read_confound(make_column_table(*cells), "x"), values)


@pytest.mark.parametrize(
    "cells",
    [
        ["1,234", "987"],
        ["1.234", "2,5"],
        ["45%", "50%", "7%"],
        [f"{n} y" for n in range(20, 30)] * 3,
    ],
)
def test_ambiguous_numbers_never_become_categories(cells):
    with pytest.raises(InputError, match="`categorical="):
        read_confound(make_column_table(*cells), "x")


@pytest.mark.parametrize(
    "cells, positive, classes",
    [
        (["0", "1.0", "1"], None, ("0", "1")),
        ([False, True, True], None, ("False", "True")),
        (["control", "case", "case"], None, ("control", "case")),
        (["case", "control", "control"], "Control", ("case", "control")),
        (["control", "autism", "autism"], "autism", ("control", "autism")),
        ([2, 1, 1], "1", ("2", "1")),
        (["0", "2+", "2+"], "2+", ("0", "2+")),
    ],
)
def test_the_positive_class(cells, positive, classes):
    y, actual_classes = read_target(make_column_table(*cells), "x", positive)
    assert list(y) == [0, 1, 1] and actual_classes == classes
    assert list(encode_known_target(make_column_table(cells[1]), "x", actual_classes)) == [1]


@pytest.mark.parametrize(
    "cells, positive, message",
    [
        (["autism", "control"], None, "`positive`"),
        ([1, 2], None, "`positive`"),
        (["a", "b"], "c", "no class 'c'"),
        (["patient", "Patient ", "n/a"], None, "only one class"),
        (["patient", "control", "contrl"], None, "'contrl' "),
        ([1, 2, 3], 1, "3 values"),
        (["n/a", ""], None, "no values"),
    ],
)
def test_classes_are_never_guessed(cells, positive, message):
    with pytest.raises(InputError, match=message):
        read_target(make_column_table(*cells), "x", positive)


def test_new_subjects_are_read_by_the_rules_of_training():
    assert list(encode_known_confound(make_column_table("1"), "x", ["1", "2", "B"])) == ["1"]
    assert list(encode_known_confound(make_column_table("b", "C"), "x", ["1", "2", "B"])) == [
        "B",
        "C",
    ]
    with pytest.raises(InputError, match="sibling"):
        encode_known_target(make_column_table("case", "sibling"), "x", ("control", "case"))


@pytest.mark.parametrize(
    "ids, paths, matched_ids",
    [
        (["sub-007"], ["007.nii"], ["sub-007"]),
        (["7"], ["swsub-007_ses-1.nii.gz"], ["7"]),
        (["sub-1", "sub-2"], ["sub-10.nii", "sub-1b.nii", "sub-2.nii"], [None, None, "sub-2"]),
        (["1", "01"], ["sub-01.nii", "sub-1.nii"], ["01", "1"]),
        (["sub-1", "sub-01"], ["001.nii"], [None]),
        (["7"], ["007.nii", "7.nii"], [None, "7"]),
        (["1", "7"], ["7/con_0001.nii"], ["7"]),
        (["2", "7"], ["study_2/new.nii"], [None]),
        (["2", "7"], ["study_2/007.nii"], ["7"]),
        (["1", "7"], ["9/con_0001.nii", "7/con_0001.nii"], [None, "7"]),
        (["1", "2"], ["sub-9/ses-1/a.nii", "sub-2/ses-1/a.nii"], [None, "2"]),
        (["1", "P2"], ["P2.feat/reg_standard/stats/cope1.nii.gz"], ["P2"]),
        (["1", "A_1"], ["A_1_map.nii", "1_map.nii"], ["A_1", "1"]),
        (["sub-01_ses-1", "sub-01_ses-2"], ["sub-01_ses-2_map.nii"], ["sub-01_ses-2"]),
        (["sub-1_a", "sub-1_b"], ["sub-1_b/con_0001.nii"], ["sub-1_b"]),
        (["0", "1"], ["dr_stage2_subject00001.nii.gz"], [None]),
        (["<b>é</b>", "=1+1"], ["=1+1", "<b>é</b>"], ["=1+1", "<b>é</b>"]),
    ],
)
def test_ids_in_paths(ids, paths, matched_ids):
    assert match_ids(ids, paths) == matched_ids


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    numbers=st.lists(st.integers(1, 120), min_size=4, max_size=12, unique=True),
    in_table=st.sampled_from(["{}", "{:03}", "sub-{}", "sub-{:04}"]),
    in_path=st.sampled_from(
        [
            "data/2/{:03}/con_0001.nii",
            "sub-{0:02}/ses-1/sub-{0:02}_run-2_map.nii.gz",
            "s{}.feat/stats/cope3.nii.gz",
            "UM_1_{:07}_reho.nii.gz",
        ]
    ),
)
def test_each_file_finds_its_own_row_or_none(numbers, in_table, in_path):
    ids = [in_table.format(n) for n in sorted(numbers[1:])]
    matched_ids = match_ids(ids, [in_path.format(n) for n in numbers[:-1]])
    assert matched_ids == [None, *(in_table.format(n) for n in numbers[1:-1])]


def test_directory_of_the_whole_cohort_is_not_a_subject_label():
    ids = list(map(str, range(1, 13)))
    assert match_ids(ids, [f"sub-study/{name:0>3}/con_0001.nii" for name in ids]) == ids


def test_files_without_a_table_get_distinct_names():
    assert derive_ids_from_paths(["x/a/map.nii", "x/b/map.nii"]) == ["a", "b"]
    assert len(set(derive_ids_from_paths(["sub-1_ses-1.nii", "sub-1_ses-2.nii"]))) == 2
    assert len(set(derive_ids_from_paths(["a/b.nii", "b/a.nii"]))) == 2
