"""Level and power of the network tests, and identification of subjects, on real scans.

    python benchmarks/accuracy_network_tests.py [level] [power] [identification] [--splits 200]

Prints Markdown tables. Real data is found by UMAX_FIC_DATA. The focus is the default-mode network.
"""

import argparse
from fnmatch import fnmatchcase
from functools import cache

import numpy as np
import pandas as pd
from harness import real_data
from scipy.stats import false_discovery_control, ttest_ind

from umax_fic.brain.series import Series
from umax_fic.graphs.baselines import GlassoGraph
from umax_fic.graphs.connectivity import (
    compute_connectivity,
    compute_identification_rate,
    compute_scan_correlations,
)
from umax_fic.graphs.designs import Design
from umax_fic.graphs.network_tests import compare_networks
from umax_fic.studies.graph.config import GraphConfig
from umax_fic.studies.graph.design import build_study_design

FOCUS = ["Frontal_Sup_Medial_*", "Frontal_Med_Orb_*", "Cingulum_Post_*", "Precuneus_*", "Angular_*"]
SUBJECT_COUNT, DRAW_COUNT, PLANTED_SD = 60, 399, 0.4
ABIDE = real_data() / "abide_series"
TABLE = pd.read_csv(ABIDE / "participants.tsv", sep="\t").dropna(
    subset="mean_fd", ignore_index=True
)
REGIONS = pd.read_csv(ABIDE / "regions.tsv", sep="\t").assign(network=None)
REGIONS["focus"] = [float(any(fnmatchcase(n, term) for term in FOCUS)) for n in REGIONS["name"]]
IS_FOCUS = REGIONS["focus"].to_numpy() > 0
NOISE_SD = np.random.default_rng(0).uniform(0, 0.7, len(REGIONS))


@cache
def read_scan(index):
    path = ABIDE / "series" / f"{TABLE.participant_id[index]}_timeseries.tsv.gz"
    return pd.read_csv(path, sep="\t").to_numpy()


@cache
def compute_correlations(index, half=None, change=None):
    """One subject's correlations. A degraded scan is shorter, noisier and may lack 5 regions."""
    scan, rng = read_scan(index), np.random.default_rng(index)
    scan = scan.copy() if half is None else np.array_split(scan.copy(), 2)[half]
    if change == "degraded":
        scan = scan[: len(scan) * 2 // 3]
        scan += NOISE_SD * rng.standard_normal(scan.shape)
        if rng.random() < 0.7:
            scan[:, [*np.flatnonzero(IS_FOCUS)[[0, 5]], 0, 40, 90]] = np.nan
    elif change == "planted":  # a shared signal with the spectrum of the first region
        spectrum = np.fft.rfft(np.nan_to_num(scan[:, 0]))
        phases = np.exp(2j * np.pi * rng.random(len(spectrum)))
        scan[:, IS_FOCUS] += PLANTED_SD * np.fft.irfft(spectrum * phases, len(scan))[:, None]
    return compute_scan_correlations([scan])


def draw_null_study(kind, is_confounded, rng):
    """A design and its correlations. If confounded, the target depends on site and motion."""
    table = TABLE.iloc[rng.choice(len(TABLE), SUBJECT_COUNT, replace=False)]
    table = table.assign(index=table.index, half=None, session="")
    score = table.site.isin(rng.choice(TABLE.site.unique(), 3, replace=False))
    score = is_confounded * (score + 2 * table.mean_fd.rank(pct=True))
    score = (score + rng.standard_normal(len(table))).rank(pct=True)
    groups = np.digitize(score, [0.4, 0.7]) if kind == "three groups" else 1 * (score > 0.7)
    table["y"] = score if kind == "continuous" else np.array(["control", "case", "other"])[groups]
    is_degraded = score.to_numpy() > 0.7
    options = {"covariates": ["age", "sex", "site", "mean_fd"]} if is_confounded else {}
    if kind in ("paired", "group x time"):  # the halves of a scan, in random order, as visits
        first = rng.integers(2, size=len(table))
        visits = [
            table.assign(session="pre", half=first),
            table.assign(session="post", half=1 - first),
        ]
        table = pd.concat(visits)
        is_degraded = np.r_[np.zeros(SUBJECT_COUNT, bool), is_degraded | (kind == "paired")]
        options |= (
            {"target": "session", "positive": "post"} if kind == "paired" else {"time": "session"}
        )
    labels = tuple(table.session.unique())
    series = [
        Series(name, [None] * len(labels), REGIONS, visits=labels)
        for name in table.participant_id.unique()
    ]
    design = build_study_design(
        GraphConfig(None, participants=table, **{"target": "y"} | options), series
    )
    rows = zip(table.itertuples(), is_degraded & is_confounded, strict=True)
    scans = {
        (row.participant_id, row.session): compute_correlations(
            row.index, row.half, "degraded" if flag else None
        )
        for row, flag in rows
    }
    return design.model, [scans[key] for key in design.scans]


def measure_level(split_count):
    print("| Design | Splits | Any network test | A network pair | A component | A region pair |")
    print("|---|---|---|---|---|---|")
    kinds = ["two groups", "continuous", "three groups", "paired", "group x time"]
    for kind, is_confounded in [("two groups", False), *((kind, True) for kind in kinds)]:
        rejections = []
        for seed in range(split_count):
            study = draw_null_study(kind, is_confounded, np.random.default_rng(seed))
            tests, edges = compare_networks(*study, REGIONS, seed, DRAW_COUNT)
            found = set(tests.kind[tests.p_value <= 0.05])
            rejections.append(
                [
                    bool(found),
                    "network pair" in found,
                    "component" in found,
                    edges.q_value.min() <= 0.05,
                ]
            )
        rates = " | ".join(f"{rate:.1%}" for rate in np.mean(rejections, axis=0))
        splits = "unequal site, motion, regions, noise, length" if is_confounded else "random"
        print(f"| {kind} | {splits} | {rates} |", flush=True)


def measure_power(split_count):
    """Edgewise FDR succeeds if it finds any planted pair, by Welch's tests of all region pairs."""
    print("| Subjects | Focused test, within focus | Edgewise FDR |\n|---|---|---|")
    i, j = np.triu_indices(len(REGIONS), 1)
    complete = [index for index in TABLE.index if np.isfinite(read_scan(index)).all()]
    for n in (30, 60, 90, 120, 180):
        is_case, successes = np.arange(n) < n // 2, []
        design = Design(
            1.0 * is_case[:, None], np.ones((n, 1)), np.arange(n), {"cases": np.ones(1)}
        )
        for seed in range(split_count // 5):
            rows = zip(
                np.random.default_rng(seed).choice(complete, n, replace=False), is_case, strict=True
            )
            scans = [
                compute_correlations(int(k), None, "planted" if case else None) for k, case in rows
            ]
            values = np.array([scan[i, j] for scan in scans])
            p_values = ttest_ind(values[is_case], values[~is_case], equal_var=False).pvalue
            tests = compare_networks(design, scans, REGIONS, seed, DRAW_COUNT)[0].set_index("label")
            q_values = false_discovery_control(p_values)[IS_FOCUS[i] & IS_FOCUS[j]]
            successes.append([tests.p_value["within focus"] <= 0.05, q_values.min() <= 0.05])
        print("| {} | {:.0%} | {:.0%} |".format(n, *np.mean(successes, axis=0)), flush=True)


def estimate_glasso_connectivity(runs):
    precision = GlassoGraph().fit(runs).precision_
    scale = np.sqrt(precision.diagonal())
    return (-precision / np.outer(scale, scale))[np.triu_indices(len(scale), 1)]


def measure_identification(_):
    print("| Halves of | `connectivity` | Tuned graphical lasso |\n|---|---|---|")
    files = sorted((real_data() / "ds000220").glob("sub-*.tsv.gz"))
    abide = [read_scan(index) for index in TABLE.index[TABLE.site == "UCLA_1"]]
    cohorts = {
        "ds000220": [pd.read_csv(file, sep="\t").to_numpy()[:, 32:123] for file in files],
        "ABIDE, UCLA_1": [scan for scan in abide if np.isfinite(scan).all()][:20],
    }
    for name, scans in cohorts.items():
        halves = list(zip(*(np.array_split(scan, 2) for scan in scans), strict=True))
        rates = [
            compute_identification_rate(
                *(np.array([estimate([run]) for run in half]) for half in halves)
            )
            for estimate in (compute_connectivity, estimate_glasso_connectivity)
        ]
        print("| {} ({}) | {:.0%} | {:.0%} |".format(name, len(scans), *rates), flush=True)


if __name__ == "__main__":
    parts = {
        "level": measure_level,
        "power": measure_power,
        "identification": measure_identification,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--splits", type=int, default=200)
    arguments = parser.parse_args()
    for part in arguments.parts:
        parts[part](arguments.splits)
