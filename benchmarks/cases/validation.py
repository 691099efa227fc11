"""Confound removal, nested cross-validation, permutations and stability."""

import numpy as np
from harness import case, pick


def simulate_arrays(size, seed):
    """A simulated study with 40 informative voxels, and age and site as confounds."""
    import pandas as pd
    from scipy.ndimage import gaussian_filter1d

    from umax_fic.model_selection.targets import BINARY
    from umax_fic.validation.cohort_arrays import CohortArrays

    m, n = pick(size, (80, 1_000), (208, 40_000), (208, 400_000))
    rng = np.random.default_rng(seed)
    X, y = gaussian_filter1d(rng.standard_normal((n, m), np.float32), 3, axis=0).T, np.arange(m) % 2
    X[y == 1, :40] += 0.25
    confounds = pd.DataFrame({"age": rng.uniform(20, 70, m), "site": rng.choice(list("ABC"), m)})
    return CohortArrays(X, y, BINARY, confounds)


def build_methods():
    from umax_fic.unambiguous.grid import UMAXGrid

    return {"UMAX": UMAXGrid()}


def fit_methods(arrays):
    from umax_fic.validation.nested_cv import run_nested_cv

    return run_nested_cv(arrays, build_methods(), folds=3, inner_folds=2).fits


@case("removing confounds")
def time_confound_removal(size, seed):
    from sklearn.linear_model import LinearRegression

    from umax_fic.validation.confounds import ConfoundModel, build_confound_design

    arrays = simulate_arrays(size, seed)
    X, Z, model = arrays.X, arrays.design, ConfoundModel.from_table(arrays.confounds)
    expanded = build_confound_design(arrays.confounds)
    return {
        "ours": lambda: str(model.fit(X, Z).transform(X, Z).dtype),
        "scikit-learn": lambda: str(
            (X - LinearRegression().fit(expanded, X).predict(expanded)).dtype
        ),
    }


@case("nested cross-validation, two jobs against one", sizes=("small", "usual"))
def time_parallel_nested_cv(size, seed):
    from umax_fic.validation.nested_cv import run_nested_cv

    arrays = simulate_arrays(size, seed)

    def run_with_jobs(jobs):
        return (
            f"AUC {run_nested_cv(arrays, build_methods(), jobs=jobs).performance['value'][0]:.3f}"
        )

    return {"ours": lambda: run_with_jobs(2), "one job": lambda: run_with_jobs(1)}


@case("metrics with intervals")
def time_metrics(size, seed):
    from umax_fic.model_selection.targets import BINARY
    from umax_fic.validation.metrics import compute_performance

    y, rng = np.arange(pick(size, 50, 208, 40_000)) % 2, np.random.default_rng(seed)
    scores = {str(k): y + rng.normal(size=len(y)) for k in range(10)}
    return {"ours": lambda: f"AUC {compute_performance(y, scores, BINARY)['value'][0]:.3f}"}


@case("permutation test, three permutations", sizes=("small", "usual"))
def time_permutation_test(size, seed):
    from umax_fic.validation.significance import run_permutation_test

    arrays, method = simulate_arrays(size, seed), build_methods()["UMAX"]
    options = {"n_permutations": 3, "labels": np.arange(arrays.X.shape[1]) // 200 + 1}
    return {
        "ours": lambda: f"partial r {run_permutation_test(arrays, method, **options).observed:.3f}"
    }


@case("19 permutations of 208 x 4,000, two jobs against one", sizes=("usual",))
def time_parallel_permutations(size, seed):
    from dataclasses import replace

    from umax_fic.validation.significance import run_permutation_test

    arrays, method = simulate_arrays(size, seed), build_methods()["UMAX"]
    arrays = replace(arrays, X=arrays.X[:, :4_000].copy())

    def run_with_jobs(jobs):
        return f"p {run_permutation_test(arrays, method, n_permutations=19, jobs=jobs).p_value:.2f}"

    return {"ours": lambda: run_with_jobs(2), "one job": lambda: run_with_jobs(1)}


@case("999 permuted targets", sizes=("small", "usual"))
def time_permuted_targets(size, seed):
    from umax_fic.validation.significance import draw_permuted_targets

    arrays = simulate_arrays(size, seed)
    return {"ours": lambda: f"{(draw_permuted_targets(arrays, 999) != arrays.y).mean():.0%} moved"}


@case("split-half agreement and stability")
def time_split_half(size, seed):
    from umax_fic.validation.stability import run_split_half

    arrays = simulate_arrays(size, seed)
    fits = fit_methods(arrays)
    return {
        "ours": lambda: (
            f"r {run_split_half(arrays, build_methods(), fits).agreement['value'][0]:.2f}"
        )
    }


@case("activation pattern")
def time_activation_pattern(size, seed):
    from umax_fic.validation.stability import compute_activation_pattern

    arrays = simulate_arrays(size, seed)
    fit = fit_methods(arrays)["UMAX"]
    return {"ours": lambda: f"peak at voxel {compute_activation_pattern(arrays, fit)[0].argmax()}"}
