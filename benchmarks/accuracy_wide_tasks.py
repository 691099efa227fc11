"""The default estimators against `RidgeCV` with a wide grid, on 14 real tasks as bare arrays.

    python benchmarks/accuracy_wide_tasks.py [--seeds 20 21 22]

Each cell is the AUC or r, as a mean over five folds and the seeds. All scaling and tuning is inside
the folds. The data are found through UMAX_FIC_DATA.
"""

import argparse

import numpy as np
import pandas as pd
from map_datasets import read_wide_tasks
from sklearn.linear_model import RidgeCV
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from umax_fic import UMAXClassifierCV, UMAXRegressorCV
from umax_fic.model_selection.splits import to_splits
from umax_fic.unambiguous.posterior import fit_posterior_map

RIDGE_PENALTIES = np.logspace(-4, 7, 34)


def score_methods(arrays, train, test):
    """Each method's scores of the subjects `test`."""
    X, y, is_binary = arrays.X, arrays.y, bool(arrays.target.classes)
    umax = UMAXClassifierCV() if is_binary else UMAXRegressorCV()
    umax.fit(X[train], y[train], groups=arrays.group_indices[train])
    ridge = make_pipeline(StandardScaler(), RidgeCV(RIDGE_PENALTIES))
    fold = arrays.build_fold(train)
    return {
        "UMAX": (umax.decision_function if is_binary else umax.predict)(X[test]),
        "RidgeCV": ridge.fit(X[train].astype(float), y[train]).predict(X[test].astype(float)),
        "Posterior alone": X[test] @ (fit_posterior_map(fold) / fold.scale),
    }


def measure_task(arrays, seed):
    """Each method's accuracy, as a mean over five folds."""
    measure = roc_auc_score if arrays.target.classes else lambda *pair: np.corrcoef(*pair)[0, 1]
    rows = []
    for train, test in to_splits(arrays.assign_folds(5, np.random.default_rng(seed))):
        scores = score_methods(arrays, train, test)
        rows.append({name: measure(arrays.y[test], values) for name, values in scores.items()})
    return pd.DataFrame(rows).mean()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seeds", type=int, nargs="+", default=[20, 21, 22])
    seeds = parser.parse_args().seeds
    accuracies = {
        name: sum(measure_task(arrays, seed) for seed in seeds) / len(seeds)
        for name, arrays in read_wide_tasks().items()
    }
    table = pd.DataFrame(accuracies).T
    table["Lead over RidgeCV"] = paired_difference = table["UMAX"] - table["RidgeCV"]
    print(pd.concat([table, table.mean().to_frame("mean").T]).round(4).to_string())
    print(f"Standard error of the mean lead, over tasks: {paired_difference.sem():.4f}")


if __name__ == "__main__":
    main()
