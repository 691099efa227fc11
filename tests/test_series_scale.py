"""Spikes are censored, runs in other units are rejected, and heavy tails are kept."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from umax_fic import InputError
from umax_fic.brain.series import read_series
from umax_fic.graphs.lagged_design import screen_series
from umax_fic.graphs.series_scale import find_spikes
from umax_fic.model_selection.screening import screen_table

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def make_run(seed=0, region_count=5):
    values = np.random.default_rng(seed).normal(size=(100, region_count))
    return pd.DataFrame(values, columns=list("ABCDE")[:region_count])


def list_censored_volumes(series, **options):
    (run,) = read_series(series, **options)[0].runs
    return list(run.index[run.isna().all(axis=1)])


@pytest.mark.parametrize("value", [999, -9999, 1e30, np.inf, np.nan])
@pytest.mark.parametrize("region_count", [2, 5])
@pytest.mark.parametrize("cells", [np.s_[40:41, 1], np.s_[40:41, :], np.s_[40:60, 1]])
def test_volume_with_an_invalid_value_is_censored(value, region_count, cells):
    run = make_run(region_count=region_count)
    run.iloc[cells] = value
    is_invalid = np.isin(np.arange(100), np.arange(100)[cells[0]])
    for confounds in (None, make_run(1)):
        (actual,) = read_series(run, confounds=confounds)
        (expected,) = read_series(make_run(0, region_count), confounds=confounds, censor=is_invalid)
        assert_allclose(actual.runs[0], expected.runs[0])


def test_zero_cell_in_raw_signal_is_censored_unless_its_region_is_excluded():
    run = 10_000 + 50 * make_run()
    run.loc[40, "B"] = 0
    assert list_censored_volumes(run) == [40]
    assert_allclose(read_series(run, select="!B")[0].runs[0], run.drop(columns="B"))


def test_dropout_of_a_fifth_of_a_raw_signal_is_censored():
    run = 10_000 + 50 * make_run()
    run.loc[40:59, "B"] = 0
    assert list_censored_volumes(run) == list(range(40, 60))


def test_motion_spike_is_censored():
    run = make_run()
    run.loc[40] += [40, -12, 8, 15, 3]
    with pytest.warns(UserWarning, match="spike"):
        assert list_censored_volumes(run) == [40]


def test_heavy_tails_are_kept():
    rng = np.random.default_rng(0)
    skewed = rng.lognormal(0, 1, (200, 5))
    for values in (skewed, rng.standard_t(4, (200, 5)), skewed * (rng.random((200, 5)) < 0.7)):
        assert not find_spikes(values).any()


def test_range_screen_misses_no_spike():
    rng, spike_count = np.random.default_rng(0), 0
    for _ in range(200):
        values = rng.normal(size=(rng.integers(20, 400), 3))
        values[0, 0] = rng.uniform(-40, 40)
        spike_count += (has_spike := screen_table(values)[1].any())
        assert find_spikes(values).any() == has_spike
    assert spike_count > 50


@pytest.mark.parametrize("factor", [10, 100, 0.01, [1, 1, 1000, 1, 1]])
def test_run_in_other_units_is_rejected(factor):
    runs = [make_run(0), make_run(1) * factor, make_run(2)]
    with pytest.raises(InputError, match="run 2 of subject.* different scales"):
        read_series(runs)
    with pytest.raises(InputError, match=r"\(run 2\).* different scales"):
        read_series(pd.concat(runs))


def test_baselines_and_subjects_may_differ_in_scale():
    assert read_series([make_run(0), 2 * make_run(1) + 1000])[0].n_pairs == 198
    assert len(read_series({"a": make_run(0), "b": 100 * make_run(1)})) == 2


@pytest.mark.parametrize(
    ("pattern", "subject_count"),
    [
        ("ds000220/sub-*.tsv.gz", 12),
        ("nitime/fmri_timeseries.tsv", 1),
        ("abide_series/series/sub-005118[36]_*", 2),
    ],
)
def test_real_scans_are_accepted(real_data, pattern, subject_count):
    assert len(read_series(real_data / pattern)) == subject_count


def test_screen_series_validates_direct_input():
    first, second = make_run(0), make_run(1)
    screen_series([first, 2 * second + 1000])
    with pytest.raises(InputError, match="Run 2 and Run 1 are on different scales"):
        screen_series([first, 100 * second])
