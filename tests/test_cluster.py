"""A study on a local Dask cluster survives the loss of a worker process."""

import numpy as np
import pandas as pd
import psutil
import pytest

import umax_fic as uf
from umax_fic.validation import significance

distributed = pytest.importorskip("distributed", reason="the dask extra is not installed")


def run_study(**options):
    rng = np.random.default_rng(0)
    ids = pd.Index([f"sub-{k:02}" for k in range(40)], name="participant_id")
    features = pd.DataFrame(rng.standard_normal((40, 6)), ids, list("abcdef"))
    participants = (2 * features["a"] + rng.standard_normal(40)).rename("outcome").reset_index()
    options |= {"folds": 2, "inner_folds": 2, "repeats": 1, "resamples": 0, "baselines": False}
    return uf.biomarker_study(
        participants, features=features, target="outcome", permutations=7, progress=False, **options
    )


def test_permutations_are_unchanged_when_a_worker_is_killed(monkeypatch):
    expected, run_parallel, killed = run_study(), significance.run_parallel, []
    loopback = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0"}

    def run_and_kill_worker(*arguments, **options):
        for index, result in enumerate(run_parallel(*arguments, **options)):
            if index == 1 and not killed:  # while later permutations are running
                nanny = max(
                    cluster.workers.values(),
                    key=lambda nanny: len(cluster.scheduler.workers[nanny.worker_address].has_what),
                )
                killed.append(psutil.Process(nanny.pid))
                killed[0].kill()
            yield result

    monkeypatch.setattr(significance, "run_parallel", run_and_kill_worker)
    with distributed.LocalCluster(n_workers=2, threads_per_worker=1, **loopback) as cluster:
        actual = run_study(scheduler=cluster.scheduler_address)
        assert len(killed) == 1 and not killed[0].is_running()
    assert (
        len(actual.permutations) == 7 and actual.summary["p_value"] == expected.summary["p_value"]
    )
    pd.testing.assert_frame_equal(actual.permutations, expected.permutations, check_exact=True)
    pd.testing.assert_frame_equal(actual.scores, expected.scores, check_exact=True)
    np.testing.assert_array_equal(actual.maps["map"], expected.maps["map"])
