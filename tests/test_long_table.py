"""A simulated long table reads to the same subjects and runs as separate arrays."""

from itertools import cycle, product

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from umax_fic import InputError
from umax_fic.brain.series import read_series

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

REGIONS = ["Sub", "T", "V1"]  # the first two are also names of key columns
SIGNALS = np.random.default_rng(0).normal(size=(3, 2, 30, 3))  # subject, run, volume, region
KEYS = ["participant_id", "session", "time"]


def make_table(ids=(1, 2, 10)):
    index = pd.MultiIndex.from_product([ids, ["pre", "post"], 0.72 * np.arange(30)], names=KEYS)
    return pd.DataFrame(SIGNALS.reshape(-1, 3), index, REGIONS).reset_index()


def assert_signals(subjects, ids=(1, 2, 10), expected=SIGNALS):
    assert [series.subject for series in subjects] == list(map(str, ids))
    for series, runs in zip(subjects, expected, strict=True):
        assert sorted(series.runs[0]) == REGIONS
        actual = [run[REGIONS].to_numpy() for run in series.runs]
        assert_allclose(*(sorted(r, key=np.nansum) for r in (actual, runs)))


ID_SPELLINGS = [(1, 2, 10), ("007", "008", "010"), ("sub-a", "sub-b", "sub-c")]
LAYOUTS = {
    "stacked": lambda table: table,
    "no_time": lambda table: table.drop(columns="time"),
    "no_session": lambda table: table.drop(columns="session"),
    "interleaved": lambda table: table.sort_values("time", kind="stable"),
    "shuffled": lambda table: table.sample(frac=1, random_state=0),
    "label_case": lambda table: table.assign(
        session=table["session"].mask(table.index == 5, "PRE")
    ),
    "keys_last": lambda table: table[REGIONS + KEYS],
    "metadata": lambda table: table.assign(group="control", age=np.repeat([31, 45, 52], 60), TR=2),
    "two_counters": lambda table: table.assign(volume=np.arange(180) % 30),
    "numeric_run": lambda table: table.drop(columns="session").assign(Run=np.arange(180) // 30 % 2),
    "row_per_region": lambda table: table.melt(KEYS, var_name="region"),
}


@pytest.mark.parametrize(
    "layout, ids", [*zip(LAYOUTS, cycle(ID_SPELLINGS)), *product(["stacked"], ID_SPELLINGS[1:])]
)
def test_long_table_is_split_into_subjects_and_runs(tmp_path, layout, ids):
    table, path = LAYOUTS[layout](make_table(ids)), tmp_path / "long.csv"
    assert_signals(read_series(table), ids)
    for options in [{"index": False}, {}, {"index": False, "sep": ";", "decimal": ","}]:
        table.to_csv(path, **options)
        assert_signals(read_series(path), ids)


def test_keys_in_the_frame_index():
    assert_signals(read_series(make_table().set_index(KEYS)))
    assert_signals(read_series(make_table().set_index("participant_id")))
    runs = pd.concat({k: pd.DataFrame(run, columns=REGIONS) for k, run in enumerate(SIGNALS[0])})
    assert_signals(read_series(runs), ["subject"], SIGNALS[:1])


def test_deleted_rows_are_gaps():
    expected, table = SIGNALS.copy(), make_table().drop(index=70)
    expected[1, 0, 10] = np.nan
    assert_signals(read_series(table), expected=expected)
    assert_signals(read_series(table.drop(columns="time")), expected=expected)


def test_header_of_atlas_codes_after_an_id_column(tmp_path):
    table = make_table().drop(columns=["session", "time"]).set_axis(["id", 11, 12, 17], axis=1)
    table.to_csv(path := tmp_path / "long.csv", index=False)
    subjects = read_series(path, labels={11: "Sub", 12: "T", 17: "V1"}, run_lengths=[30, 30])
    assert_signals(subjects)


def test_censoring_tables_are_matched_to_subject_ids(tmp_path):
    flags = {subject: np.arange(60) == subject for subject in (10, 2, 1)}
    for subject, drop in flags.items():
        pd.DataFrame({"drop": drop}).to_csv(tmp_path / f"sub-{subject}_flags.csv", index=False)
    for censor in (flags, tmp_path / "*_flags.csv"):
        subjects = read_series(make_table(), censor=censor)
        assert [s.runs[0].isna().all(axis=1).argmax() for s in subjects] == [1, 2, 10]


def test_volume_limit_applies_to_each_run(tmp_path):
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(21_000, 2)), columns=["A", "B"])
    table.assign(subject=np.arange(21_000) // 7000).to_csv(path := tmp_path / "a.csv", index=False)
    assert [series.n_pairs for series in read_series(path)] == [6999] * 3


def test_ambiguous_tables_are_rejected():
    table = make_table()
    with pytest.raises(InputError, match="'participant_id' is empty on line 6"):
        read_series(table.assign(participant_id=table["participant_id"].drop(5)))
    with pytest.raises(InputError, match="subject IDs 1, 2, 10"):
        read_series({"site": table})
    with pytest.raises(InputError, match="'Kennung' may label subjects or runs"):
        read_series(table.rename(columns={"participant_id": "Kennung"}))
    with pytest.raises(InputError, match="'time' has a missing time"):
        read_series(table[["time", *REGIONS]][:30].drop(index=5).reindex(range(30)))


def test_stated_columns_override_names():
    table = make_table().rename(columns={"participant_id": "A", "session": "B", "time": "C"})
    options = {"subject_column": "A", "visit_column": "B", "time_column": "C"}
    subjects = read_series(table.sample(frac=1, random_state=0).assign(subject=1), **options)
    assert_signals(subjects)
    assert sorted(subjects[0].visits) == ["post", "pre"]
    as_runs = read_series(make_table(), run_column="session")
    assert [series.visits for series in as_runs] == [("", "")] * 3


def test_selected_column_is_a_signal_whatever_its_name():
    table = make_table().assign(task=np.random.default_rng(0).integers(1, 8, 180))
    series, *_ = read_series(table, select=["task", "V1"])
    assert_allclose(pd.concat(series.runs), table[["V1", "task"]][:60])


@pytest.mark.parametrize(
    "column",
    [
        {"trial": np.arange(180) % 30},
        {"obs": np.arange(180)},
        {"clock": 1e3 + np.cumsum(np.random.default_rng(0).uniform(1, 2, 180))},
        {"acquired": pd.date_range("2024-01-01", periods=180, freq="2s")},
        {"stimulus_id": np.random.default_rng(0).integers(100, size=180)},
        {"date": np.repeat(["2024-01-01", "2024-03-01"] * 3, 30)},
        {"condition": ["rest", "task", "task"] * 60},
    ],
    ids=lambda column: next(iter(column)),
)
@pytest.mark.parametrize("has_time", [True, False])
def test_counter_or_label_with_any_name_is_not_a_region(column, has_time):
    table = make_table().assign(**column)
    assert_signals(read_series(table if has_time else table.drop(columns="time")))


def test_timepoint_with_long_stretches_labels_visits():
    table = (
        make_table().drop(columns=["session", "time"]).assign(timepoint=np.arange(180) // 30 % 2)
    )
    subjects = read_series(table)
    assert_signals(subjects)
    assert subjects[0].visits == ("0", "1")


def test_time_column_without_a_header_is_not_a_region():
    (series,) = read_series(np.column_stack([2.0 * np.arange(30), SIGNALS[0, 0]]))
    assert_allclose(series.runs[0], SIGNALS[0, 0])
