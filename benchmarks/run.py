"""Time every public function, estimator and command, each beside its peers.

    uv run python benchmarks/run.py [PATTERN ...] [--sizes small usual large] [--seed N] [--cold]

Inputs are built first. Each contender then runs in a process of its own, on one thread. `first` is
its first call there, with imports and the loading of compiled code (with --cold, compiling too).
`best` is the fastest of the calls that fit in about two seconds; `ratio` is `best` over ours.
`memory` is how far that process's peak rose above its inputs. Needs Linux.
"""

import argparse
import importlib
import multiprocessing
import os
import re
import resource
import tempfile
import time
import warnings
from pathlib import Path

from harness import CASES, SIZES, Skip


def run_in_child(function, *arguments):
    """Call `function` in a fork of this process, so that it leaves nothing warm behind."""
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    child = context.Process(target=lambda: sender.send(function(*arguments)))
    child.start()
    sender.close()
    try:
        return receiver.recv()
    finally:
        child.join()


def get_peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def measure_contender(contender):
    warnings.simplefilter("ignore")
    before, times = get_peak_megabytes(), []
    while len(times) < 2 or (sum(times[1:]) < 2 and len(times) < 20):
        start_time = time.perf_counter()
        accuracy = contender()
        times.append(time.perf_counter() - start_time)
        if len(times) == 1:
            memory = get_peak_megabytes() - before
        if times[0] > 10:
            break
    return times[0], min(times), memory, accuracy if isinstance(accuracy, str) else ""


def run_case(name, size, seed):
    try:
        contenders, ours = CASES[name][0](size, seed), None
    except Skip as reason:
        return print(f"| {name} | {size} | skipped: {reason} | | | | | |", flush=True)
    for contender_name, contender in contenders.items():
        first, best, memory, accuracy = run_in_child(measure_contender, contender)
        ours = ours or best
        figures = f"{first:.3g} | {best:.3g} | {best / ours:.1f} | {memory:.0f} | {accuracy}"
        print(f"| {name} | {size} | {contender_name} | {figures} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("patterns", nargs="*", help="regular expressions for the cases' names")
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=SIZES)
    parser.add_argument("--seed", type=int, default=int(time.time()) % 100_000)
    parser.add_argument("--cold", action="store_true", help="start each case with nothing compiled")
    options, failed = parser.parse_args(), []
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", MPLBACKEND="Agg")
    for path in sorted((Path(__file__).parent / "cases").glob("*.py")):
        importlib.import_module(f"cases.{path.stem}")
    print(f"Seed {options.seed}.\n")
    print("| case | size | contender | first (s) | best (s) | ratio | memory (MB) | reached |")
    print("|---" * 8 + "|", flush=True)
    for name, (_, sizes) in CASES.items():
        if options.patterns and not any(re.search(p, name) for p in options.patterns):
            continue
        for size in (size for size in options.sizes if size in sizes):
            with tempfile.TemporaryDirectory() as cache:
                if options.cold:
                    os.environ["NUMBA_CACHE_DIR"] = cache
                try:
                    run_in_child(run_case, name, size, options.seed)
                except EOFError:
                    failed.append(f"{name} ({size})")
    if failed:
        raise SystemExit("Failed: " + "; ".join(failed))


if __name__ == "__main__":
    main()
