"""Level, power and cost of the sequential test, as Markdown tables.

    python benchmarks/accuracy_sequential_test.py level [--studies 1000] [--umax] [--match TEXT]
    python benchmarks/accuracy_sequential_test.py power [--studies 1000] [--umax] [--match TEXT]
    python benchmarks/accuracy_sequential_test.py real [--studies 1000] [--umax]

`level` and `power` simulate 100 subjects with 100 features, of which 10 carry the effect unless the
design says otherwise. The learner is a grid of ridge and lasso maps, or UMAX's with --umax.
--permutations compares with the statistic of `run_permutation_test` (5 by 3 folds) on the same
studies; one null distribution, from two permutations of each study, serves them all.
`real` tests real cohorts with their own target, and then with permuted ones.
"""

import argparse
import re
from dataclasses import replace
from time import process_time

import numpy as np
import pandas as pd
from harness import real_data

from umax_fic.brain.cohort import plan_cohort, read_cohort
from umax_fic.brain.features.connectome_readers import ConnectomeReader
from umax_fic.brain.features.table import TableReader
from umax_fic.model_selection.targets import BINARY, CONTINUOUS, SURVIVAL
from umax_fic.model_selection.tuning import LinearMethod
from umax_fic.studies.biomarker.config import BiomarkerConfig
from umax_fic.unambiguous.grid import UMAXGrid
from umax_fic.validation.baselines import fit_elastic_net, fit_ridge
from umax_fic.validation.cohort_arrays import CohortArrays, NestedSplitter
from umax_fic.validation.nested_cv import run_nested_cv
from umax_fic.validation.sequential_test import run_sequential_test
from umax_fic.validation.significance import _compute_statistics, draw_permuted_targets

# The effect of each design gives the permutation test a power near one half.
EFFECTS = {
    "plain": 0.4,
    "one informative feature": 0.95,
    "24 subjects": 0.85,
    "40 subjects, two confounds": 0.7,
    "unequal classes": 0.55,
    "unequal classes and variances": 1.4,
    "strong confound": 0.6,
    "number": 0.2,
    "number, quadratic confound": 0.22,
    "number, saturating confound": 0.22,
    "skewed number and features": 0.2,
    "sites": 0.47,
    "between groups": 0.7,
    "within groups": 0.42,
    "time, censoring by the features": 0.6,
}


class RidgeAndLasso(LinearMethod):
    def build_grid(self):
        return [{"fit": fit_ridge, "penalty": value} for value in (30, 1)] + [
            {"fit": fit_elastic_net, "penalty": value} for value in (0.8, 0.5)
        ]

    def __call__(self, fold, grid):
        if not fold.largest_penalty:
            return np.zeros((len(grid), fold.A.shape[1]))
        return np.vstack([params["fit"](fold, [params]) for params in grid])


def simulate_study(design, effect, seed):
    rng = np.random.default_rng([seed, list(EFFECTS).index(design)])
    count = int(design[:2]) if "subjects" in design else 100
    X, rows, options = rng.normal(size=(count, 100)), np.arange(count), {}
    age, noise = rng.normal(size=(2, count))
    y, target = (noise, CONTINUOUS) if "number" in design else (rows % 2, BINARY)
    if "confound" in design:
        options["confounds"] = pd.DataFrame({"age": age})
    if "censoring" in design:
        X[:, :20] += age[:, None]  # `age` is not a confound here, and only the censoring has it
        X[:, :10] += effect * noise[:, None]
        times, limits = rng.exponential([np.exp(-1.5 * noise), np.exp(-1.5 * age)])
        return CohortArrays(
            X, SURVIVAL.encode_times(np.minimum(times, limits), times < limits), SURVIVAL
        )
    if "unequal" in design:
        y = rows < 15
        X[y] *= 3 if "variances" in design else 1
    elif "two confounds" in design:
        options["confounds"]["sex"] = rng.choice(["F", "M"], count)
        X, y = X + age[:, None], age + rng.logistic(size=count) > 0
    elif design == "strong confound":
        X, y = X + 2 * age[:, None], 3 * age + rng.logistic(size=count) > 0
    elif "confound" in design:
        curve = age**2 if "quadratic" in design else 2 * np.tanh(2 * age)
        X, y = X + curve[:, None], curve + noise
    elif "skewed" in design:
        X, y = np.exp(0.6 * X + 0.6 * age[:, None]) / 2, np.exp(noise) / 2
    elif design == "sites":
        sites = rows % 4
        options = {"sites": sites, "site_column": "site"}
        options["confounds"] = pd.DataFrame({"site": sites.astype(str)})
        X = X * (0.7 + 0.2 * sites[:, None]) + rng.normal(size=(4, 100))[sites]
        y = rng.random(count) < 0.2 + 0.2 * sites
    elif "groups" in design:
        options["groups"] = groups = rows // 2
        X, y = X + rng.normal(size=(50, 100))[groups], groups % 2 if "between" in design else y
    is_informative = np.arange(100) < (1 if "one" in design else 10)
    return CohortArrays(X + effect * np.outer(y, is_informative), y, target, **options)


def count_default_repeats(arrays):
    config = BiomarkerConfig("", target="")
    return config.count_repeats(arrays.group_indices.max() + 1)


def measure_rejection_rate(studies, method, repeats=None):
    results = [
        run_sequential_test(arrays, method, seed, repeats=repeats or count_default_repeats(arrays))
        for seed, arrays in enumerate(studies)
    ]
    return np.mean([result.get("sequential_p_value", 1) <= 0.05 for result in results])


def measure_permutation_power(studies, method):
    statistics, labels = [], np.zeros(100, int)
    for seed, arrays in enumerate(studies):
        arrays = arrays.to_response_arrays()
        splitter, targets = NestedSplitter(5, 3, seed), draw_permuted_targets(arrays, 2, seed)
        statistics.append(
            [
                _compute_statistics(arrays, y, method, splitter, labels)[1, 0]
                for y in [arrays.y, *targets]
            ]
        )
    statistics = np.array(statistics)
    return np.mean(statistics[:, 0] > np.quantile(statistics[:, 1:], 0.95))


def load_real_cohorts():
    cobre, abide = real_data() / "cobre", real_data() / "abide_freesurfer"
    connectomes = ConnectomeReader(str(cobre / "connectomes/*"))
    thickness = TableReader([abide / f"{side}h.aparc_table_thickness.tsv" for side in "lr"])
    for directory, reader, options in [
        (cobre, connectomes, {"positive": "schizophrenia", "confounds": ["age", "sex"]}),
        (
            abide,
            thickness,
            {"positive": "autism", "confounds": ["age", "sex", "site"], "sites": "site"},
        ),
    ]:
        plan = plan_cohort(directory / "participants.tsv", reader, target="group", **options)
        cohort = read_cohort(plan)
        design = cohort.confounds, cohort.groups, cohort.sites, options.get("sites")
        transformers = cohort.space.build_transformers()
        yield directory.name, CohortArrays(cohort.X, cohort.y, BINARY, *design, transformers)


def print_real_cohorts(options, method):
    print("| Cohort | p | Partial r | Time over the nested run's | Level |\n|---|--:|--:|--:|--:|")
    for name, arrays in load_real_cohorts():
        targets = draw_permuted_targets(arrays, options.studies)
        level = measure_rejection_rate((replace(arrays, y=y) for y in targets), method)
        start = process_time()
        p_value = run_sequential_test(arrays, method)["sequential_p_value"]
        middle = process_time()
        table = run_nested_cv(arrays, {"map": method}, jobs=1).performance
        cost = (middle - start) / (process_time() - middle)
        r = table.query("method == 'map' and metric == 'partial_r'")["value"].item()
        print(f"| {name} | {p_value:.2g} | {r:.2f} | {cost:.2f} | {level:.3f} |", flush=True)


def print_simulations(options, method):
    is_level = options.table == "level"
    headings = ["Level"] if is_level else ["Power", "With one order"]
    headings += ["Permutation test's power"] if options.permutations else []
    print("| Design |", *(f"{heading} |" for heading in headings))
    print("|---|" + "--:|" * len(headings))
    for design in (name for name in EFFECTS if re.search(options.match, name)):
        effect = 0 if is_level else EFFECTS[design]
        studies = [simulate_study(design, effect, seed) for seed in range(options.studies)]
        rates = [measure_rejection_rate(studies, method)]
        rates += [] if is_level else [measure_rejection_rate(studies, method, repeats=1)]
        rates += [measure_permutation_power(studies, method)] if options.permutations else []
        print(f"| {design} |", *(f"{rate:.3f} |" for rate in rates), flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=["level", "power", "real"])
    parser.add_argument("--studies", type=int, default=1000)
    parser.add_argument("--umax", action="store_true")
    parser.add_argument("--permutations", action="store_true")
    parser.add_argument("--match", default="")
    options = parser.parse_args()
    print_table = print_real_cohorts if options.table == "real" else print_simulations
    print_table(options, UMAXGrid() if options.umax else RidgeAndLasso())
