"""Simulated diaries give the same lag pairs in every layout, and none crosses a night or a gap."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import umax_fic as uf
from umax_fic.brain.series import read_series

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

ITEMS = ["sad", "anxious", "tired", "calm"]
KEYS = ["id", "day", "beep"]


def make_diary(subject_count=3, day_count=14):
    """Ratings from 0 to 6 at 6 prompts a day, of which a fifth are not answered."""
    rng = np.random.default_rng(0)
    levels = [range(1, subject_count + 1), range(1, day_count + 1), range(1, 7)]
    table = pd.MultiIndex.from_product(levels, names=KEYS).to_frame(index=False)
    table[ITEMS] = rng.integers(0, 7, (len(table), len(ITEMS))).astype(float)
    table.loc[rng.random(len(table)) < 0.2, ITEMS] = np.nan
    return table


def list_expected_pairs(table):
    """Each complete answer beside that of the previous prompt of the same day, by a self-join."""
    complete = table.dropna(subset=ITEMS)
    pairs = complete.merge(complete.assign(beep=complete["beep"] + 1), on=KEYS)
    return sorted(map(tuple, pairs[[f"{item}_{side}" for side in "xy" for item in ITEMS]].values))


def list_pairs(subjects):
    assert all(series.is_diary and sorted(series.runs[0]) == sorted(ITEMS) for series in subjects)
    runs = [run[ITEMS] for series in subjects for run in series.runs]
    pairs = pd.concat([pd.concat([run, run.shift()], axis=1).dropna() for run in runs])
    return sorted(map(tuple, pairs.values))


def get_times(table):
    """Prompts every 3 hours from 9:30, so that the last is after midnight."""
    hours = 24 * table["day"] + 6.5 + 3 * table["beep"]
    return pd.Timestamp("2024-03-01") + pd.to_timedelta(hours, "h")


def format_times(table, pattern):
    return table[["id", *ITEMS]].assign(timestamp=get_times(table).dt.strftime(pattern)).dropna()


LAYOUTS = {
    "every_prompt": lambda t: t,
    "answered_only": lambda t: t.dropna(),
    "shuffled": lambda t: t.dropna().sample(frac=1, random_state=0),
    "other_names": lambda t: t.set_axis(["subjno", "dayno", "beepno", *ITEMS], axis=1).dropna(),
    "unknown_names": lambda t: t.rename(columns={"day": "Tag", "beep": "Piep"}).dropna(),
    "no_day": lambda t: t.drop(columns="day"),
    "no_beep": lambda t: t.drop(columns="beep"),
    "beep_as_session": lambda t: t.rename(columns={"beep": "session"}).dropna(),
    "cumulative_beep": lambda t: t.assign(beep=6 * t["day"] + t["beep"]).dropna(),
    "beep_as_hour": lambda t: t.assign(beep=6 + 3 * t["beep"]).dropna(),
    "weekday": lambda t: t.assign(day=(t["day"] % 7).map(dict(enumerate("MTWRFSU")))).dropna(),
    "date": lambda t: t.assign(day=t["day"].map("{:02}/03/2024".format)).dropna(),
    "datetime": lambda t: t[["id", *ITEMS]].assign(sent=get_times(t)).dropna(),
    "iso_time_zone": lambda t: format_times(t, "%Y-%m-%dT%H:%M:%S+01:00"),
    "day_first": lambda t: format_times(t, "%d.%m.%Y %H:%M"),
    "unix_time": lambda t: t[["id", *ITEMS]].assign(
        timeStampSent=(get_times(t) - pd.Timestamp(0)).dt.total_seconds()
    ),
    "repeated_answers": lambda t: pd.concat([t, t[:10].assign(sad=np.nan)]),
    "row_per_item": lambda t: t.melt(KEYS, var_name="item").dropna(),
    "other_columns": lambda t: t.assign(
        obs_n=t.groupby("id").cumcount(),
        week=t["day"] // 7,
        age=20 + t["id"],
        answered=t["sad"].notna(),
        note=np.resize(["home", "work, late", "", "3 km"], len(t)),
        location_index=np.resize([3, 1, 2, 2, 1], len(t)),
        evening_stress=t["sad"].where(t["beep"] == 6),
    ),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layout_gives_the_pairs_of_adjacent_prompts(layout, tmp_path):
    table, expected = LAYOUTS[layout](make_diary()), list_expected_pairs(make_diary())
    table.to_csv(path := tmp_path / "diary.csv", index=False)
    for source in (table, path):
        subjects = read_series(source)
        assert [len(series.runs) for series in subjects] == [1, 1, 1]
        assert list_pairs(subjects) == expected


def test_one_file_per_person(tmp_path):
    for subject, rows in make_diary().groupby("id"):
        rows.drop(columns="id").to_csv(tmp_path / f"p{subject}.csv", index=False, sep=";")
    assert list_pairs(read_series(tmp_path / "*.csv")) == list_expected_pairs(make_diary())


@pytest.mark.parametrize("has_id", [True, False])
def test_item_called_patient_is_not_an_id(has_id):
    table = make_diary(3 if has_id else 1).rename(columns={"calm": "patient"})
    subjects = read_series(table if has_id else table.drop(columns="id"))
    assert len(subjects) == table["id"].nunique() and "patient" in subjects[0].runs[0]


def test_stated_columns_need_no_usual_name():
    table = make_diary().set_axis(["a", "b", "c", *ITEMS], axis=1).sample(frac=1, random_state=0)
    subjects = read_series(table, subject_column="a", day_column="b", beep_column="c")
    assert list_pairs(subjects) == list_expected_pairs(make_diary())


@pytest.mark.parametrize("cell", [np.nan, -999, 99, "refused"])
def test_skipped_item_censors_its_prompt(cell):
    table, expected = make_diary().astype({"sad": object}), make_diary()
    table.loc[::17, "sad"], expected.loc[::17, "sad"] = cell, np.nan
    assert list_pairs(read_series(table)) == list_expected_pairs(expected)


def test_rarely_answered_item_costs_no_prompt():
    table = make_diary()
    subjects = read_series(table.assign(craving=table["sad"].where(table.index % 3 == 0)))
    assert [series.empty for series in subjects] == [["craving"]] * 3
    assert sum(series.n_pairs for series in subjects) == len(list_expected_pairs(table))


def test_prompt_rated_zero_throughout_is_an_answer():
    table = make_diary()
    table[ITEMS] += 0.5
    table.loc[8, ITEMS] = 0
    assert list_pairs(read_series(table)) == list_expected_pairs(table)


def test_daily_diary_pairs_adjacent_days():
    table = make_diary(1).assign(day=range(84)).drop(columns="beep")
    dated = table.assign(day=pd.date_range("2024-01-01", periods=84))
    for source in (table.dropna(), dated.dropna()):
        (series,) = read_series(source)
        assert_array_equal(series.runs[0], table.loc[: table.dropna().index[-1], ITEMS])


def test_nights_do_not_count_as_censored():
    (series,) = read_series(table := make_diary(1))
    assert series.volume_count == 84
    assert series.censored_share == pytest.approx(table["sad"].isna().mean())


def test_people_with_few_answers_are_left_out():
    table = make_diary(5)
    table.loc[(table["id"] > 3) & (table["day"] > 2), ITEMS] = np.nan
    with pytest.warns(UserWarning, match="Left out: 4: .* usable lag pairs"):
        assert [series.subject for series in read_series(table)] == ["1", "2", "3"]
    with pytest.raises(uf.InputError, match="2 of the 3 subjects"):
        read_series(table[table["id"] > 2])


def test_study_has_no_index_column_and_no_centring_bias():
    from scipy.signal import lfilter

    table = make_diary(20)
    noise = np.random.default_rng(1).normal(size=(20, 84, 4))
    table[ITEMS] = table[ITEMS] * 0 + lfilter([1], [1, -0.4], noise, axis=1).reshape(-1, 4)
    options = {"baselines": False, "n_boot": 0, "n_subject_graphs": 2, "progress": False}
    study = uf.graph_study(table.dropna(), **options)
    assert list(study.regions["name"]) == ITEMS
    assert study.summary["n_pairs"] == len(list_expected_pairs(table))
    assert study.edges.query("kind == 'self'")["weight"].mean() == pytest.approx(0.4, abs=0.06)


def test_real_diary_keeps_every_answer(real_data):
    path = real_data / "directed_series" / "mpath_esm.npz"
    data, subjects = np.load(path), read_series(path)
    assert list(subjects[0].runs[0]) == list(data["item_names"])
    is_answered = np.isfinite(data["X"][:, 0]).reshape(18, 10, 10)
    expected = (is_answered[:, :, 1:] & is_answered[:, :, :-1]).sum(axis=(1, 2))
    assert [series.n_pairs for series in subjects] == list(expected)
