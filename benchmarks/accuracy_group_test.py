"""False discoveries and power of the group test of edges, as a Markdown table.

    python benchmarks/accuracy_group_test.py [simulated] [ds000220] [abide]

The method was developed on seeds below 1000. Real data is found by UMAX_FIC_DATA.
"""

import argparse
import re
from dataclasses import replace
from functools import cache, partial

import numpy as np
import pandas as pd
from harness import Skip, real_data

from umax_fic import FICGraph
from umax_fic.brain.simulate_series import random_graph
from umax_fic.graphs.group_tests import compare_edges
from umax_fic.graphs.multi_subject import build_subject_pairs, pool_lag_pairs


def add_noise(scan, noise_sd, rng):
    return scan + noise_sd * scan.std(axis=0) * rng.standard_normal(scan.shape)


def blank_regions(scan, region_mask):
    return np.where(region_mask, np.nan, scan)


def censor_blocks(scan, rng):
    is_kept = rng.permutation(len(scan) // 6 + 1) < max(len(scan) // 40, 6)
    return np.where(is_kept.repeat(6)[: len(scan), None], scan, np.nan)


def truncate_scan(scan):
    return scan[: max(len(scan) // 10, 22)]


# Each maps (scan, is_case, rng) to the scan as it is observed.
NUISANCES = {
    "none": lambda x, case, rng: x,
    "2 regions missing in cases": lambda x, case, rng: blank_regions(
        x, case & (np.arange(x.shape[1]) >= x.shape[1] - 2)
    ),
    "regions missing at random, 25% against 3%": lambda x, case, rng: blank_regions(
        x, rng.random(x.shape[1]) < (0.25 if case else 0.03)
    ),
    "noise of 0.5 SD in cases": lambda x, case, rng: add_noise(x, 0.5 * case, rng),
    "noise of 0 to 1 SD by region": lambda x, case, rng: add_noise(
        x, case * (np.arange(x.shape[1]) % 3) / 2, rng
    ),
    "noise by subject and region, overlapping": lambda x, case, rng: add_noise(
        x, rng.uniform(0, 1.4 if case else 0.7) * rng.random(x.shape[1]), rng
    ),
    "cases a tenth as long": lambda x, case, rng: truncate_scan(x) if case else x,
    "cases heavily censored": lambda x, case, rng: censor_blocks(x, rng) if case else x,
    "all three, in 80% of cases and 20% of controls": lambda x, case, rng: (
        blank_regions(
            add_noise(truncate_scan(x), 0.5, rng), np.arange(x.shape[1]) == x.shape[1] - 1
        )
        if rng.random() < (0.8 if case else 0.2)
        else x
    ),
}


def compare_groups(scans, case_count, nuisance, seed):
    rng, cases = np.random.default_rng(seed), {k: k < case_count for k in range(len(scans))}
    observed = {k: NUISANCES[nuisance](scans[k], case, rng) for k, case in cases.items()}
    pooled = FICGraph().fit(pool_lag_pairs(build_subject_pairs(observed)))
    return compare_edges(pooled, observed, cases)


@cache
def simulate_cohort(seed, change):
    """40 scans, an edge that is weaker by `change` in 20 of them, and the difference's sign."""
    truth = random_graph(12, seed)
    source, target = np.argwhere(truth.instant_edges[:10, :10])[0]
    precision, sign = truth.precision.copy(), np.sign(truth.precision[source, target])
    precision[[source, target], [target, source]] -= sign * change
    changed = replace(truth, precision=precision)
    scans = [(changed if k < 20 else truth).sample(300, 40 * seed + k) for k in range(40)]
    order = (-1) ** seed  # the cases have the weaker edge for even seeds, the controls for odd
    return [scan.to_numpy() for scan in scans[::order]], {source, target}, sign * order


def detect_change(seed, nuisance):
    """Whether the test finds the changed edge with the correct sign."""
    scans, ends, sign = simulate_cohort(seed, 0.15)
    table = compare_groups(scans, 20, nuisance, seed)
    rows = table.query("significant and kind == 'instant'").itertuples()
    return any({row.source, row.target} == ends and row.difference * sign > 0 for row in rows)


def measure_null(cohorts, nuisance, seeds):
    """The rates of studies with a discovery and of p < 0.05. Odd seeds split groups 1 to 3."""
    discoveries, rejections = [], []
    for scans, seed in zip(cohorts, seeds, strict=True):
        table = compare_groups(scans, len(scans) // (4 if seed % 2 else 2), nuisance, seed)
        discoveries.append(table["significant"].any())
        rejections.append((table["p_value"].dropna() < 0.05).mean())
    return f"{np.mean(discoveries):.3f} | {np.mean(rejections):.3f}"


def measure_simulated(seeds):
    for nuisance in NUISANCES:
        null = measure_null([simulate_cohort(seed, 0)[0] for seed in seeds], nuisance, seeds)
        power = np.mean([detect_change(seed, nuisance) for seed in seeds])
        yield f"simulated | {nuisance} | {null} | {power:.3f}"


def measure_real(name, pattern, step, seeds):
    files = sorted((real_data() / name).glob(pattern))
    scans = [pd.read_csv(file, sep="\t").to_numpy()[:, -100:] for file in files[::step]]
    cohorts = []
    for rng in map(np.random.default_rng, seeds):
        columns = rng.integers(84) + np.arange(16)
        cohorts.append([scans[k][:, columns] for k in rng.permutation(len(scans))[:40]])
    for nuisance in NUISANCES:
        yield f"{name} | {nuisance} | {measure_null(cohorts, nuisance, seeds)} |"


if __name__ == "__main__":
    parts = {
        "simulated": measure_simulated,
        "ds000220": partial(measure_real, "ds000220", "sub-*.tsv.gz", 1),
        "abide": partial(measure_real, "abide_series", "series/sub-*.tsv.gz", 3),
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--studies", type=int, default=40)
    parser.add_argument("--first-seed", type=int, default=1000)
    parser.add_argument("--nuisance", default="", help="a regular expression that selects rows")
    options = parser.parse_args()
    NUISANCES = {k: v for k, v in NUISANCES.items() if re.search(options.nuisance, k)}
    print("| Data | Nuisance | Null studies with a discovery | Null p < 0.05 | Power |")
    print("|---|---|--:|--:|--:|")
    for part in options.parts:
        try:
            for row in parts[part](range(options.first_seed, options.first_seed + options.studies)):
                print("|", row, "|", flush=True)
        except Skip as reason:
            print(f"| {part} | skipped: {reason} | | | |")
