"""Time and peak memory of whole commands, beside what their dry runs estimate.

    python benchmarks/whole_studies.py [PATTERN ...] [--seed N]

Each study runs once in a new process, with default settings and one thread for each job. Memory is
the largest sum of the proportional set sizes of that process and its workers. Needs Linux.
"""

import argparse
import os
import re
import sys
import tempfile
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
from harness import Skip, real_data

GROUP_FLAGS = ["--target", "group", "--positive", "case"]
FACTOR_COUNT = 30


def write_participants(directory, is_case, **columns):
    ids = pd.Index([f"sub-{row:05}" for row in range(len(is_case))], name="participant_id")
    table = pd.DataFrame({"group": np.where(is_case, "case", "control"), **columns}, ids)
    table.to_csv(directory / "participants.tsv", sep="\t")
    return ids


def write_table_study(row_count, column_count, directory, seed):
    """Correlated columns, a diffuse effect, age as a confound, and four sites."""
    rng = np.random.default_rng(seed)
    loadings = rng.normal(size=(FACTOR_COUNT, column_count)) * 0.4
    loadings /= np.sqrt(np.arange(1, FACTOR_COUNT + 1))[:, None]
    X = rng.standard_normal((row_count, column_count), np.float32)
    X += rng.standard_normal((row_count, FACTOR_COUNT), np.float32) @ np.float32(loadings)
    signal = X @ np.float32(rng.normal(size=column_count) * (rng.random(column_count) < 0.3))
    is_case = signal / signal.std() + rng.normal(size=row_count) > 0
    age, site = rng.normal(60, 8, row_count).round(1), rng.choice(list("abcd"), row_count)
    ids = write_participants(directory, is_case, age=age, site=site)
    row_format = "%s" + ",%.4f" * column_count + "\n"
    with (directory / "features.csv").open("w") as file:
        print("participant_id", *(f"f{j}" for j in range(column_count)), sep=",", file=file)
        file.writelines(row_format % (name, *row) for name, row in zip(ids, X, strict=True))
    flags = ["--features", "features.csv", "--confounds", "age", *GROUP_FLAGS]
    return ["map", "participants.tsv", *flags]


def write_image_study(subject_count, resolution, directory, seed):
    from umax_fic import simulate_cohort

    counts = subject_count // 2, subject_count // 2
    table, images, _ = simulate_cohort(*counts, resolution=resolution, seed=seed)
    table.to_csv(directory / "participants.tsv", sep="\t", index=False)
    for subject, image in images.items():
        image.to_filename(directory / f"{subject}_con.nii")
    return ["map", "participants.tsv", "--images", "sub-*.nii", *GROUP_FLAGS]


def write_connectome_study(subject_count, region_count, directory, seed):
    """Correlation matrices of 1,200 volumes; in cases, 20 regions share a signal."""
    rng, is_case = np.random.default_rng(seed), np.arange(subject_count) % 2 == 1
    for name, weight in zip(write_participants(directory, is_case), 0.3 * is_case, strict=True):
        series = rng.normal(size=(region_count, 1200)) + 0.5 * rng.normal(size=1200)
        series[:20] += weight * rng.normal(size=1200)
        np.save(directory / f"{name}.npy", np.float32(np.corrcoef(series)))
    return ["map", "participants.tsv", "--connectomes", "sub-*.npy", *GROUP_FLAGS]


def format_real_study(cohort, command, directory, seed):
    """The words of `command`, in which "{}" stands for the directory of the real `cohort`."""
    return [word.format(real_data() / cohort) for word in command.split()]


REAL_STUDIES = {
    "abide_freesurfer": "map {}/participants.tsv --features {}/*_table*.tsv --target age",
    "cobre": "map {}/participants.tsv --connectomes {}/connectomes/*.gz --target group "
    "--positive schizophrenia",
    "surface_thickness": "map {}/participants.tsv --images {}/thickness/*.mgh --target age",
    "abide_series": "map {}/participants.tsv --series {}/series/*.gz --regions {}/regions.tsv "
    "--target group --positive autism",
    "soop": "map {}/participants.tsv --images {}/lesions/*.nii.gz --target nihss --resolution 3",
    "ds000220": "graph {}/sub-*_timeseries.tsv.gz --regions {}/regions.tsv --focus DefaultMode",
}
STUDIES = {
    "images, 60 at 16 mm": partial(write_image_study, 60, 16),
    "images, 208 at 5 mm": partial(write_image_study, 208, 5),
    "images, 208 at 2.3 mm": partial(write_image_study, 208, 2.3),
    "images, 2,080 at 5 mm": partial(write_image_study, 2080, 5),
    "connectomes, 40 of 1,000 regions": partial(write_connectome_study, 40, 1000),
    "table, 500 x 20,000": partial(write_table_study, 500, 20_000),
    "table, 5,000 x 2,000": partial(write_table_study, 5000, 2000),
    "table, 40,000 x 2,000": partial(write_table_study, 40_000, 2000),
    **{name: partial(format_real_study, name, text) for name, text in REAL_STUDIES.items()},
    "soop, two jobs": partial(format_real_study, "soop", REAL_STUDIES["soop"] + " --jobs 2"),
}


def run_command(words, directory):
    """The seconds, the peak bytes and the output of `umax-fic` with these `words`."""
    command = [sys.executable, "-c", "from umax_fic.cli import app; app()", *words]
    start, peak_bytes, log = time.perf_counter(), 0, directory / "log.txt"
    with log.open("w") as file:
        process = psutil.Popen(command, cwd=directory, stdout=file, stderr=file)
        while process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                family = [process, *process.children(recursive=True)]
                peak_bytes = max(peak_bytes, sum(p.memory_full_info().pss for p in family))
            time.sleep(0.2)
    if process.returncode:
        raise RuntimeError(log.read_text())
    return time.perf_counter() - start, peak_bytes, log.read_text()


def measure_study(name, directory, seed):
    words = STUDIES[name](directory, seed)
    plan = run_command([*words, "--dry-run"], directory)[2]
    estimates = re.findall(r"(?m)^(?:Memory|Time): about ([\d.,]+ \w+)", plan)
    seconds, peak_bytes, _ = run_command([*words, "--out", "result"], directory)
    return f"{seconds:.1f} s | {peak_bytes / 1e9:.2f} GB | {', '.join(estimates)}"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("patterns", nargs="*", help="regular expressions for the studies' names")
    parser.add_argument("--seed", type=int, default=int(time.time()) % 100_000)
    options = parser.parse_args()
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
    print(f"Seed {options.seed}.\n\n| study | time | peak memory | dry run |\n|---|---|---|---|")
    for name in STUDIES:
        if not options.patterns or any(re.search(text, name) for text in options.patterns):
            with tempfile.TemporaryDirectory() as directory, suppress(Skip):
                print(
                    f"| {name} | {measure_study(name, Path(directory), options.seed)} |", flush=True
                )


if __name__ == "__main__":
    main()
