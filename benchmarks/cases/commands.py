"""Whole commands in a new process, and `save` alone, beside an earlier checkout.

To add the earlier checkout as a contender, name its directory in UMAX_FIC_BASELINE.
"""

import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from harness import case, real_data

RUN_COMMAND = "from umax_fic.cli import app; app()"
TIME_SAVE = """
import sys, time
import umax_fic as uf
study = uf.biomarker_study("participants.tsv", "sub-*.nii.gz", target="group", positive="case")
start = time.perf_counter()
study.save("result", overwrite=True)
first = time.perf_counter() - start
study = uf.load("result")
start = time.perf_counter()
study.save("result", overwrite=True)
print(f"first save {first:.2f} s, second {time.perf_counter() - start:.2f} s", end="")
"""


def run_python(checkout, directory, code, arguments, is_cold):
    """Run `code` on the package in `checkout`. If `is_cold`, every cache starts empty."""
    with tempfile.TemporaryDirectory() as cache, tempfile.TemporaryDirectory() as output:
        environment = os.environ | {"PYTHONPATH": str(checkout)}
        if is_cold:
            names = "NUMBA_CACHE_DIR", "PYTHONPYCACHEPREFIX", "MPLCONFIGDIR"
            environment |= dict.fromkeys(names, cache)
        output_flag = ["--out", Path(output, "result")] if arguments else []
        command = [sys.executable, "-c", code, *map(str, [*arguments, *output_flag])]
        options = {"check": True, "capture_output": True, "text": True}
        run = subprocess.run(command, cwd=directory.name, env=environment, **options)
    return None if arguments else run.stdout


def build_contenders(directory, code, *arguments, is_cold=False):
    checkouts = {"ours": Path(__file__).resolve().parents[2]}
    if "UMAX_FIC_BASELINE" in os.environ:
        checkouts["earlier checkout"] = os.environ["UMAX_FIC_BASELINE"]
    return {
        name: partial(run_python, checkout, directory, code, arguments, is_cold)
        for name, checkout in checkouts.items()
    }


def write_small_cohort(seed):
    """A temporary directory with 60 simulated images of 476 voxels."""
    import umax_fic as uf

    directory = tempfile.TemporaryDirectory()
    table, images, _ = uf.simulate_cohort(30, 30, resolution=16, seed=seed)
    table.to_csv(Path(directory.name, "participants.tsv"), sep="\t", index=False)
    for subject, image in images.items():
        image.to_filename(Path(directory.name, f"{subject}_con.nii.gz"))
    return directory


@case("command: map of 60 small images", sizes=("small",))
def time_small_map(size, seed):
    arguments = "map participants.tsv --images sub-*.nii.gz --target group --positive case".split()
    return build_contenders(write_small_cohort(seed), RUN_COMMAND, *arguments)


@case("command: save alone, in the column `reached`", sizes=("small",))
def time_save(size, seed):
    return build_contenders(write_small_cohort(seed), TIME_SAVE)


@case("command: graph of one scan", sizes=("small",))
def time_single_scan_graph(size, seed):
    data = real_data() / "ds000220"
    arguments = data / "sub-07_timeseries.tsv.gz", "--regions", data / "regions.tsv"
    directory = tempfile.TemporaryDirectory()
    return build_contenders(directory, RUN_COMMAND, "graph", *arguments, "--focus", "DefaultMode")


@case("command: demo with empty caches", sizes=("small",))
def time_first_demo(size, seed):
    return build_contenders(tempfile.TemporaryDirectory(), RUN_COMMAND, "demo", is_cold=True)
