"""False findings of a graph study's tests when one group's real scans are half as long.

    python benchmarks/accuracy_scan_length.py [--splits 200] [--region-step 5]

Prints a Markdown table. Real data is found by UMAX_FIC_DATA. Labels are random, so every finding
is false. By default every fifth region is used.
"""

import argparse
import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
from harness import real_data

from umax_fic.brain.series import read_series
from umax_fic.graphs.connectivity import compute_lagged_correlations, get_scan_correlations
from umax_fic.graphs.directed_tests import build_directed_family, compare_directed
from umax_fic.graphs.network_tests import compare_networks
from umax_fic.studies.graph.config import DesignOptions
from umax_fic.studies.graph.design import build_study_design

SUBJECT_COUNT, LEVEL = 200, 0.05
ABIDE = real_data() / "abide_series"


def run_tests(series, table, regions, cut_scans):
    """Whether the undirected and the directed network tests find anything."""
    options = DesignOptions(participants=table, target="label", cut_scans=cut_scans)
    design = build_study_design(options, series)
    lagged = [compute_lagged_correlations([scan.runs[0].to_numpy()], 1) for scan in design.series]
    undirected, _ = compare_networks(
        design.model, [*map(get_scan_correlations, lagged)], regions, 0
    )
    family = build_directed_family(regions, 1, pd.Index([]))
    directed, _ = compare_directed(design.model, family, regions["name"], lagged, [], 0)
    return [(tests["p_value"] <= LEVEL).any() for tests in (undirected, directed)]


def main(split_count, region_step):
    names = list(pd.read_csv(ABIDE / "regions.tsv", sep="\t")["name"][::region_step])
    with warnings.catch_warnings(action="ignore"):
        cohort = read_series(ABIDE / "series" / "*", select=names)
    sites = pd.read_csv(ABIDE / "participants.tsv", sep="\t").set_index("participant_id")["site"]
    regions, findings = cohort[0].regions.assign(focus=0.0), {True: [], False: []}
    for seed in range(split_count):
        indices = np.random.default_rng(seed).permutation(len(cohort))[:SUBJECT_COUNT]
        series = [cohort[index] for index in indices]
        series[1::2] = [replace(s, runs=[s.runs[0][: len(s.runs[0]) // 2]]) for s in series[1::2]]
        table = sites[[scan.subject for scan in series]].reset_index()
        table["label"] = np.arange(SUBJECT_COUNT) % 2
        for cut_scans, results in findings.items():
            results.append(run_tests(series, table, regions, cut_scans))
    print(f"| cut_scans | Undirected, of {split_count} | Directed |\n|---|---|---|")
    for cut_scans, results in findings.items():
        print(f"| {cut_scans} | {' | '.join(map(str, np.sum(results, axis=0)))} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--splits", type=int, default=200)
    parser.add_argument("--region-step", type=int, default=5)
    arguments = parser.parse_args()
    main(arguments.splits, arguments.region_step)
