"""Task regressors equal nilearn's, and stay aligned with each run and its censoring."""

import numpy as np
import pandas as pd
import pytest
from nilearn.glm.first_level import compute_regressor
from numpy.testing import assert_allclose

from umax_fic import InputError
from umax_fic.brain.series import read_series

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

EVENTS = pd.DataFrame({"onset": [4, 30, 60], "duration": 10, "trial_type": ["go", "stop", "go"]})


def make_run(seed=0, volume_count=50):
    values = np.random.default_rng(seed).normal(size=(volume_count, 3))
    return pd.DataFrame(values, columns=list("ABC"))


def compute_expected(onsets, tr=2.0, volume_count=50):
    condition = np.array([onsets, [10] * len(onsets), [1] * len(onsets)])
    return compute_regressor(condition, "glover", tr * np.arange(volume_count))[0].ravel()


def test_bids_events_find_their_runs_and_repetition_time(tmp_path):
    (func := tmp_path / "raw" / "sub-01" / "func").mkdir(parents=True)
    (tmp_path / "raw" / "task-x_bold.json").write_text('{"RepetitionTime": 2}')
    for number, events in [(1, EVENTS), (2, EVENTS[:1].assign(onset=20))]:
        make_run(number).to_csv(tmp_path / f"sub-01_task-x_run-{number}.csv", index=False)
        events.to_csv(func / f"sub-01_task-x_run-0{number}_events.tsv", sep="\t", index=False)
    (series,) = read_series(tmp_path / "*.csv", events=func / "*_events.tsv")
    first, second = series.inputs
    assert series.tr == 2 and list(first) == list(second) == ["go", "stop"]
    assert_allclose(first["go"], compute_expected([4, 60]))
    assert_allclose(second, np.column_stack([compute_expected([20]), np.zeros(50)]))
    (stated,) = read_series(tmp_path / "*.csv", events=func / "*_events.tsv", tr=3)
    assert_allclose(stated.inputs[0]["stop"], compute_expected([30], tr=3))


def test_removed_volumes_do_not_shift_the_task():
    drop = np.isin(np.arange(50), [0, 1, 10, 11, 12])
    regressor = compute_expected([4, 60])
    for events in (EVENTS, pd.DataFrame({"go": regressor}), pd.DataFrame({"go": regressor[~drop]})):
        (series,) = read_series(make_run().to_numpy()[~drop], censor=drop, events=events, tr=2)
        assert series.inputs[0].notna().all(axis=None)
        assert_allclose(series.inputs[0]["go"][~drop], regressor[~drop])


def test_one_table_serves_all_subjects_and_a_dict_each(tmp_path):
    runs, regressor = {"sub-1": make_run(1), "sub-2": make_run(2)}, compute_expected([4, 60])
    np.savetxt(path := tmp_path / "task.txt", regressor)
    for events in (path, regressor):
        assert_allclose(
            [s.inputs[0]["task"] for s in read_series(runs, events=events)], [regressor] * 2
        )
    first, second = read_series(runs, events={"sub-1": None, "sub-2": regressor})
    assert_allclose([first.inputs[0]["task"], second.inputs[0]["task"]], [0 * regressor, regressor])
    EVENTS.to_csv(path := tmp_path / "sub-1_events.tsv", sep="\t", index=False)
    with pytest.raises(InputError, match="sub-2 has no `events` table"):
        read_series(runs, events=path, tr=2)


def test_joined_runs_take_a_table_each():
    events = [EVENTS, EVENTS.assign(onset=EVENTS["onset"] + 8)]
    (series,) = read_series(make_run(0, 100), run_lengths=[50, 50], events=events, tr=2)
    expected = [compute_expected([30]), compute_expected([38])]
    assert_allclose([task["stop"] for task in series.inputs], expected)


def test_confounds_leave_the_task_response_whole():
    regressor = compute_expected([4, 60])
    motion = regressor + make_run(1)["A"] / 2
    run = make_run() / 1000 + (3 * regressor + motion).to_numpy()[:, None]
    (series,) = read_series(run, confounds=motion.to_frame("motion"), events=regressor)
    assert_allclose(np.polyfit(regressor, series.runs[0], 1)[0], 3, atol=0.01)


@pytest.mark.parametrize(
    "options, message",
    [
        ({"events": EVENTS}, "`tr`"),
        ({"events": EVENTS, "tr": 2000}, "`tr` must be"),
        ({"events": EVENTS.assign(onset=1000 * EVENTS["onset"]), "tr": 2}, "after the run's end"),
        ({"events": EVENTS.drop(columns="duration"), "tr": 2}, "duration"),
        ({"events": np.arange(49.0)}, "49 rows.*50 volumes"),
    ],
)
def test_events_that_do_not_fit_are_rejected(options, message):
    with pytest.raises(InputError, match=message):
        read_series(make_run(), **options)


def test_column_of_the_series_is_a_regressor(tmp_path):
    task = np.arange(50) // 10 % 2
    signals = np.array([make_run(0), make_run(1)])
    np.savez(path := tmp_path / "a.npz", X=signals, task=1.0 * task, names=list("ABC"))
    table = pd.concat([make_run(k).assign(id=k + 1, task=task) for k in (0, 1)])
    for source in (path, table):
        _, series = read_series(source, events="task")
        pd.testing.assert_frame_equal(series.runs[0], make_run(1))
        assert_allclose(series.inputs[0]["task"], task)
    assert list(read_series(path)[0].runs[0]) == list("ABC")
    with pytest.raises(InputError, match="no file and no column"):
        read_series(table, events="tusk")


def test_real_task_study_keeps_its_regressor(real_data):
    subjects = read_series(path := real_data / "directed_series" / "rhyme_task.npz", events="task")
    assert_allclose([series.inputs[0]["task"] for series in subjects], np.load(path)["task"])
