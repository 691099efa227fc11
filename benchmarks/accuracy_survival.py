"""The C-index on the `survival` cohorts, beside scikit-survival's tuned Coxnet.

    uv run --with scikit-survival python benchmarks/accuracy_survival.py [--seeds 3]

Both methods get the same five outer folds, and are tuned on the other outer folds. The C-index is
the mean over folds and seeds, from scikit-survival. Coxnet is tuned over its path of penalties and
three mixing ratios, by the inner C-index, on features that are scaled inside each training set.
"""

import argparse
import warnings

import numpy as np
from harness import real_data
from sklearn.preprocessing import StandardScaler
from sksurv.linear_model import CoxnetSurvivalAnalysis
from sksurv.metrics import concordance_index_censored
from sksurv.util import Surv

from umax_fic.model_selection.splits import to_splits
from umax_fic.model_selection.targets import SURVIVAL
from umax_fic.unambiguous.grid import UMAXGrid
from umax_fic.validation.cohort_arrays import CohortArrays
from umax_fic.validation.nested_cv import run_nested_cv

L1_RATIOS = 0.05, 0.5, 1.0
PENALTY_COUNT = 20


def measure_c_index(y, scores):
    return concordance_index_censored(y["event"], y["time"], scores)[0]


def score_coxnet_path(X, y, train, test, **options):
    """The test scores at each penalty, and the penalties."""
    scaler = StandardScaler().fit(X[train])
    model = CoxnetSurvivalAnalysis(n_alphas=PENALTY_COUNT, alpha_min_ratio=0.1, **options)
    model.fit(scaler.transform(X[train]), y[train])
    return model.coef_.T @ scaler.transform(X[test]).T, model.alphas_


def score_tuned_coxnet(X, y, fold, train, test):
    candidates = []
    for ratio in L1_RATIOS:
        scores, penalties = score_coxnet_path(X, y, train, test, l1_ratio=ratio)
        totals = np.zeros(len(penalties))
        for inner_train, inner_test in to_splits(fold[train]):
            rows = train[inner_train], train[inner_test]
            path = score_coxnet_path(X, y, *rows, l1_ratio=ratio, alphas=penalties)[0]
            totals[: len(path)] += [measure_c_index(y[rows[1]], scores) for scores in path]
        candidates += zip(totals, scores, strict=True)
    return max(candidates, key=lambda candidate: candidate[0])[1]


def compare_methods(data, seed):
    X, y = data["X"].astype(float), Surv.from_arrays(data["event"] > 0, data["time"])
    arrays = CohortArrays(X, SURVIVAL.encode_times(y["time"], y["event"]), SURVIVAL)
    nested = run_nested_cv(arrays, {"UMAX": UMAXGrid()}, seed=seed)
    return [
        (
            measure_c_index(y[test], nested.scores["UMAX"][test]),
            measure_c_index(y[test], score_tuned_coxnet(X, y, nested.fold, train, test)),
        )
        for train, test in to_splits(nested.fold)
    ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    seeds = range(parser.parse_args().seeds)
    warnings.simplefilter("ignore")  # Coxnet warns of the empty model at the start of each path
    print("| Cohort | UMAX | Coxnet |\n|---|--:|--:|")
    for path in sorted((real_data() / "survival").glob("*.npz")):
        means = np.mean([compare_methods(np.load(path), seed) for seed in seeds], axis=(0, 1))
        print(f"| {path.stem} | {means[0]:.3f} | {means[1]:.3f} |", flush=True)
