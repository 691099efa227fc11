"""UMAX against the tuned baselines, in nested cross-validation with default settings.

    python benchmarks/accuracy_maps.py [--seeds 0 1 2] [--data focal soop] [--output FILE]

A seed draws a simulated cohort, or SOOP's subjects, and the folds. Each data set counts once in
the means. The real data are found through UMAX_FIC_DATA. With --output, finished runs are kept in
that TSV file and not repeated. --umax-only leaves out the other methods and rules.
"""

import argparse
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path

import numpy as np
import pandas as pd
from harness import Skip, real_data
from map_datasets import DATASETS, load_dataset
from nilearn.connectome import ConnectivityMeasure
from scipy.stats import zscore
from sklearn.base import BaseEstimator
from sklearn.linear_model import LogisticRegressionCV
from sklearn.metrics import roc_auc_score

from umax_fic.core.arrays import normalise_rows
from umax_fic.model_selection import selection
from umax_fic.model_selection.splits import to_splits
from umax_fic.model_selection.tangent import to_matrices
from umax_fic.model_selection.tuning import LinearMethod
from umax_fic.unambiguous.dictionaries import fit_on_priors
from umax_fic.unambiguous.grid import UMAXGrid
from umax_fic.validation.baselines import build_baseline_methods
from umax_fic.validation.nested_cv import run_nested_cv
from umax_fic.validation.stability import run_split_half

AGREEMENT_DATASETS = list(DATASETS[:5])
PLAIN, SAME_PRIORS = "UMAX, plain", "elastic net, same priors"
NILEARN = "nilearn tangent, logistic"


def select_most_accurate(results):
    accuracy = selection.estimate_accuracy(results)[0]
    return np.eye(len(accuracy))[accuracy.argmax()]


def select_most_frequent(results):
    weights = selection.compute_setting_weights(results)
    return np.eye(len(weights))[weights.argmax()]


def average_most_accurate(results):
    accuracy, covariance = selection.estimate_accuracy(results)
    draws = np.random.default_rng(0).multivariate_normal(accuracy, covariance, 2000, "ignore")
    return np.bincount(draws.argmax(1), minlength=len(accuracy)) / len(draws)


RULES = {
    "rule: one standard error, no posterior share": partial(
        selection.compute_setting_weights, margins=1
    ),
    "rule: its leading setting": select_most_frequent,
    "rule: most accurate": select_most_accurate,
    "rule: average of the most accurate": average_most_accurate,
}


@lru_cache(1)
def fit_whole_grid(method, fold):
    return method(fold, method.build_grid())


@dataclass
class Reweighted(LinearMethod):
    """`method` with another selection `rule`. All rules share the maps of a fold."""

    method: LinearMethod
    rule: object

    def build_grid(self):
        return self.method.build_grid()

    def __call__(self, fold, grid):
        return fit_whole_grid(self.method, fold)[list(map(self.build_grid().index, grid))]

    def select_weights(self, results):
        return self.rule(results)


@dataclass
class OnPriors(LinearMethod):
    """`method` on single features and on each of `priors`."""

    method: LinearMethod
    priors: dict

    def build_grid(self):
        grid = self.method.build_grid()
        return grid + [params | {"prior": name} for name in self.priors for params in grid]

    def __call__(self, fold, grid):
        return fit_on_priors(self.method, fold, grid, self.priors)


class PrecomputedCovariance(BaseEstimator):
    def fit(self, matrix):
        self.covariance_ = 0.999 * matrix + 0.001 * np.eye(len(matrix))  # undoes rounding
        return self


def score_nilearn_tangent(name, arrays, fold):
    """The AUC of nilearn's tangent space with a tuned logistic regression, on the same folds."""
    if name == "cobre":
        pair_count = arrays.X.shape[1] - arrays.transformers[-1].region_count
        inputs = to_matrices(arrays.X[:, :pair_count], 1)
        options = {"cov_estimator": PrecomputedCovariance()}
    else:
        ids = pd.read_csv(real_data() / name / "participants.tsv", sep="\t")["participant_id"]
        paths = [next((real_data() / name / "series").glob(f"{subject}*")) for subject in ids]
        inputs, options = [pd.read_table(path).to_numpy(float) for path in paths], {}
        inputs = [np.nan_to_num(zscore(scan, nan_policy="omit")) for scan in inputs]
    scores = np.empty(len(fold))
    for train, test in to_splits(fold):
        measure = ConnectivityMeasure(kind="tangent", vectorize=True, **options)
        features = measure.fit_transform([inputs[row] for row in train])
        model = LogisticRegressionCV(scoring="roc_auc", max_iter=500).fit(features, arrays.y[train])
        weights = model.coef_[0] / (features @ model.coef_[0]).std()
        scores[test] = (
            measure.transform([inputs[row] for row in test]) - features.mean(0)
        ) @ weights
    return roc_auc_score(arrays.y, scores)


def build_methods(dataset, target, is_umax_only):
    grid = UMAXGrid(priors=dataset.priors, blocks=dataset.blocks)
    if is_umax_only:
        return {"UMAX": grid}
    rules, baselines = {"UMAX": grid.select_weights} | RULES, build_baseline_methods(target)
    methods = {label: Reweighted(grid, rule) for label, rule in rules.items()} | baselines
    return methods | {
        PLAIN: UMAXGrid(plain=True),
        SAME_PRIORS: OnPriors(baselines["elastic net"], dataset.priors),
    }


def measure_methods(name, arrays, dataset, seed, is_umax_only):
    """Each method's accuracy, its split-half agreement, and its correlation with the truth."""
    methods = build_methods(dataset, arrays.target, is_umax_only)
    run = run_nested_cv(arrays, methods, seed=seed)
    metric = "auc" if arrays.target.classes else "r"
    columns = {
        "accuracy": run.performance.query(f"metric == '{metric}'").set_index("method")["value"]
    }
    if name in AGREEMENT_DATASETS:
        halves = run_split_half(arrays, methods, run.fits, null_repeats=2, seed=seed)
        for column, result in {"agreement": halves, "null agreement": halves.null_result}.items():
            columns[column] = result.agreement.set_index("method")["value"]
    if dataset.truth is not None:
        truth = normalise_rows(dataset.truth)
        columns["truth"] = pd.Series({key: fit.component @ truth for key, fit in run.fits.items()})
    table = pd.DataFrame(columns).loc[list(methods)]
    if name in ("cobre", "abide_series") and not is_umax_only:
        table.loc[NILEARN, "accuracy"] = score_nilearn_tangent(name, arrays, run.fold)
    return table


def print_table(title, table):
    print(f"\n| {title} | {' | '.join(table.columns)} |\n|---{'|--:' * table.shape[1]}|")
    for name, row in table.iterrows():
        cells = [cell if isinstance(cell, str) else f"{cell:.3f}" for cell in row]
        print(f"| {name} | {' | '.join(cells)} |".replace("nan", ""))


def print_results(results):
    tables = {
        key: results.pivot_table(key, "method", "data", sort=False)
        for key in results.columns.drop(["method", "data", "seed"])
    }
    for key, table in tables.items():
        print_table(key, table.assign(mean=table.mean(axis=1, skipna=False)))
    accuracy = tables["accuracy"]
    if len(accuracy) == 1:
        return
    baselines = accuracy.drop(["UMAX", *RULES, PLAIN, SAME_PRIORS])
    leads = {"over the set's best baseline": accuracy.loc["UMAX"] - baselines.max()}
    print_table("UMAX's lead", pd.DataFrame(leads).T)
    print(
        "\nMean lead over each baseline:",
        (accuracy.loc["UMAX"] - baselines).mean(axis=1).round(4).to_dict(),
    )
    rules = accuracy.loc[["UMAX", *RULES]]
    chosen = {name: rules.drop(columns=name).mean(axis=1).idxmax() for name in rules}
    left_out = np.mean([rules.loc[rule, name] for name, rule in chosen.items()])
    print(
        f"The most accurate rule on the other sets gives {left_out:.4f} on the set left out:",
        chosen,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--data", choices=DATASETS, nargs="+", default=DATASETS)
    parser.add_argument("--output", type=Path)
    parser.add_argument("--umax-only", action="store_true")
    options, columns = parser.parse_args(), ["method", "data", "seed"]
    is_resumed = options.output and options.output.exists()
    results = pd.read_table(options.output) if is_resumed else pd.DataFrame(columns=columns)
    for seed in options.seeds:
        for name in sorted(set(options.data) - set(results["data"][results["seed"] == seed])):
            try:
                dataset = load_dataset(name, seed)
            except Skip as reason:
                print(f"Skipped {name}: {reason}.")
                continue
            tables = [
                measure_methods(name, arrays, dataset, seed, options.umax_only)
                for arrays in dataset.problems
            ]
            mean = (sum(tables) / len(tables)).reset_index(names="method")
            results = pd.concat([results, mean.assign(data=name, seed=seed)])
            if options.output:
                results.to_csv(options.output, sep="\t", index=False)
    if len(results):
        print("Means over the seeds (focal, medium and diffuse are simulated).")
        print_results(
            results.sort_values("data", key=lambda names: names.map(DATASETS.index), kind="stable")
        )


if __name__ == "__main__":
    main()
