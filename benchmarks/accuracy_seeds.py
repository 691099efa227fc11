"""How much a small study depends on its seed, with one draw of the folds and with the default.

    python benchmarks/accuracy_seeds.py [--seeds 10] [--subjects 60]

The subjects are a fixed random sample of `cobre`, half of each class.
"""

import argparse

import numpy as np
import pandas as pd
from harness import real_data

import umax_fic as uf

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--subjects", type=int, default=60)
    options, directory = parser.parse_args(), real_data() / "cobre"
    table = pd.read_csv(directory / "participants.tsv", sep="\t")
    table = table.groupby("group").sample(options.subjects // 2, random_state=0)
    print("| Repeats | Mean AUC | Its standard deviation | Range of p |\n|---|--:|--:|--:|")
    for repeats in (1, "auto"):
        summaries = [
            uf.biomarker_study(
                table,
                connectomes=str(directory / "connectomes/*"),
                target="group",
                positive="schizophrenia",
                repeats=repeats,
                seed=seed,
                baselines=False,
                resamples=0,
                progress=False,
            ).summary
            for seed in range(options.seeds)
        ]
        auc, p = np.transpose(
            [(summary["auc"], summary["sequential_p_value"]) for summary in summaries]
        )
        cells = f"{auc.mean():.3f} | {auc.std(ddof=1):.3f} | {p.min():.2g} to {p.max():.2g}"
        print(f"| {repeats} | {cells} |", flush=True)
