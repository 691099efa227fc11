"""Lasso anchors, the baselines, and the tuned estimators against nilearn's decoders."""

import warnings
from functools import partial
from importlib.util import find_spec

import numpy as np
from harness import case, pick, real_data


def simulate_smooth_images(seed, m, n):
    """Smooth simulated images of `n` voxels; the classes differ in the first 40."""
    from scipy.ndimage import gaussian_filter

    side, y = int(np.ceil(n ** (1 / 3))), np.arange(m) % 2
    noise = np.random.default_rng(seed).standard_normal((m, side, side, side), np.float32)
    X = gaussian_filter(noise, (0, 1.5, 1.5, 1.5), mode="wrap").reshape(m, -1)[:, :n]
    X = X / X.std()
    X[:, :40] += 0.7 * y[:, None]
    return X, y


def simulate_for_size(size, seed):
    return simulate_smooth_images(seed, *pick(size, (100, 2_000), (208, 40_000), (208, 400_000)))


def build_fold(X, y):
    from umax_fic.model_selection.preprocessing import build_training_fold

    return build_training_fold(X, y)


@case("scaling a fold")
def time_fold_scaling(size, seed):
    from sklearn.preprocessing import StandardScaler

    X, y = simulate_for_size(size, seed)
    return {
        "ours": lambda: str(build_fold(X, y).A.shape),
        "scikit-learn": lambda: str(StandardScaler().fit_transform(X).shape),
    }


def build_path_case(size, seed, ratio):
    from sklearn.linear_model import enet_path

    from umax_fic.solvers.elastic_net import solve_elastic_net_path
    from umax_fic.solvers.losses import SquaredLoss

    fold = build_fold(*simulate_for_size(size, seed))
    A, b = fold.A, fold.b
    l1s = fold.largest_penalty * np.array([0.6, 0.3, 0.1])
    l2s = l1s * (1 / ratio - 1)

    def format_objective(x):
        misfit = np.sum((A @ x.astype(np.float32) - b) ** 2) / 2
        return f"objective {misfit + l1s[-1] * np.abs(x).sum() + l2s[-1] * (x @ x) / 2:.4f}"

    def run_umax_fic():
        return format_objective(
            list(solve_elastic_net_path(A, SquaredLoss(b), l1s, l2s, tol=1e-4))[-1].x
        )

    def run_sklearn():
        alphas = (l1s + l2s) / len(b)
        return format_objective(
            enet_path(A, b.astype(np.float32), l1_ratio=ratio, alphas=alphas)[1][:, -1]
        )

    return {"ours": run_umax_fic, "scikit-learn": run_sklearn}


@case("lasso anchors")
def time_lasso_path(size, seed):
    return build_path_case(size, seed, 1.0)


@case("dense elastic net")
def time_dense_elastic_net(size, seed):
    return build_path_case(size, seed, 0.002)


@case("all baselines, one fold")
def time_baselines(size, seed):
    from umax_fic.model_selection.targets import BINARY
    from umax_fic.validation.baselines import build_baseline_methods

    X, y = simulate_smooth_images(seed, *pick(size, (133, 15_000), (600, 50_000), (600, 500_000)))

    def run_umax_fic():
        fold, methods = build_fold(X, y), build_baseline_methods(BINARY).values()
        return f"{sum(len(method(fold, method.build_grid())) for method in methods)} maps"

    return {"ours": run_umax_fic}


@case("the four estimators")
def time_estimators(size, seed):
    import umax_fic as uf

    X, y = simulate_for_size(size, seed)
    names = ["UMAXClassifier", "UMAXRegressor", "UMAXClassifierCV", "UMAXRegressorCV"]

    def build_fit_runner(name):
        return lambda: f"gap {getattr(uf, name)().fit(X, y).certificate_.gap:.0e}"

    return {name: build_fit_runner(name) for name in names}


def build_nilearn_comparison(cohort, y, seed, n_train):
    """Each estimator fits `n_train` subjects with five folds, and scores up to 200 others."""
    import nibabel as nib
    from nilearn.decoding import Decoder, SpaceNetClassifier
    from sklearn.metrics import roc_auc_score

    from umax_fic import UMAXClassifierCV

    order = np.random.default_rng(seed).permutation(len(y))
    parts, grid = (order[:n_train], order[n_train : n_train + 200]), cohort.space.grid
    arrays = [cohort.X[rows] for rows in parts]
    images = [nib.concat_images([grid.to_image(row) for row in X]) for X in arrays]
    shared = {"mask": nib.Nifti1Image(grid.mask.astype(np.uint8), grid.affine), "cv": 5}

    def build_runner(estimator_factory, train, test):
        def run():
            with warnings.catch_warnings(action="ignore"):
                scores = estimator_factory().fit(train, y[parts[0]]).decision_function(test)
            return f"held-out AUC {roc_auc_score(y[parts[1]], np.ravel(scores)):.3f}"

        return run

    return {
        "ours": build_runner(UMAXClassifierCV, *arrays),
        "SpaceNetClassifier": build_runner(
            lambda: SpaceNetClassifier(verbose=0, **shared), *images
        ),
        "Decoder": build_runner(lambda: Decoder("logistic_l1", **shared), *images),
    }


def build_logistic_comparison(X, y, X_new, y_new):
    from sklearn.linear_model import LogisticRegressionCV
    from sklearn.metrics import roc_auc_score

    from umax_fic import UMAXClassifierCV

    def build_runner(estimator_class):
        def run():
            scores = estimator_class().fit(X, y).decision_function(X_new)
            return f"held-out AUC {roc_auc_score(y_new, scores):.3f}"

        return run

    return {
        "ours": build_runner(UMAXClassifierCV),
        "LogisticRegressionCV": build_runner(LogisticRegressionCV),
    }


@case("UMAXClassifierCV.fit, connectomes", sizes=("usual",))
def time_connectome_fit(size, seed):
    from map_datasets import read_real_cohort

    arrays = read_real_cohort("abide_series").problems[0]
    test, train = np.split(np.random.default_rng(seed).permutation(len(arrays.y)), [69])
    X = arrays.apply_transformers(train)[0].X
    return build_logistic_comparison(X[train], arrays.y[train], X[test], arrays.y[test])


def fit_adelie(X, y):
    """adelie's cross-validated logistic elastic net on standardised features, and its refit."""
    import adelie

    scaled = np.asfortranarray((X - X.mean(0)) / X.std(0).clip(1e-12), float)
    family = adelie.glm.binomial(y)
    options = {"alpha": 0.5, "progress_bar": False}
    adelie.cv_grpnet(scaled, family, seed=0, **options).fit(scaled, family, **options)


def build_wide_comparison(name, size, seed):
    from map_datasets import read_wide_tasks

    from umax_fic.model_selection.splits import to_splits

    arrays = read_wide_tasks()[name]
    train, test = to_splits(arrays.assign_folds(5, np.random.default_rng(seed)))[0]
    X, y = arrays.X, arrays.y
    contenders = build_logistic_comparison(X[train], y[train], X[test], y[test])
    return contenders | (
        {"adelie": partial(fit_adelie, X[train], y[train])} if find_spec("adelie") else {}
    )


BINARY_WIDE_TASKS = """alon_colon barcelona_ms chin_breast dpsp_pain gravier_breast phenyl_spectra
sarica_als singh_prostate tian_myeloma""".split()
for task_name in BINARY_WIDE_TASKS:
    register = case(f"UMAXClassifierCV.fit, wide task {task_name}", sizes=("usual",))
    register(partial(build_wide_comparison, task_name))


@case("UMAXClassifierCV.fit, 200 and 2,000 subjects", sizes=("usual", "large"))
def time_subject_scaling(size, seed):
    m = pick(size, None, 200, 2_000)
    X, y = simulate_smooth_images(seed, m + 500, 5_000)
    return build_logistic_comparison(X[:m], y[:m], X[m:], y[m:])


@case("UMAXClassifierCV.fit, SOOP", sizes=("small", "usual"))
def time_lesion_fit(size, seed):
    from umax_fic.brain.cohort import plan_cohort, read_cohort
    from umax_fic.brain.features.volume import VolumeReader

    soop = real_data() / "soop"
    cohort = read_cohort(
        plan_cohort(
            soop / "participants.tsv",
            VolumeReader(str(soop / "lesions" / "*.nii.gz"), resolution=pick(size, 10, 3, None)),
            target="nihss",
        )
    )
    severe = (cohort.y > np.median(cohort.y)).astype(int)
    return build_nilearn_comparison(cohort, severe, seed, pick(size, 80, 208, None))


@case("UMAXClassifierCV.fit, smooth simulated images", sizes=("small", "usual"))
def time_image_fit(size, seed):
    from umax_fic.brain.cohort import plan_cohort, read_cohort
    from umax_fic.brain.features.volume import VolumeReader
    from umax_fic.brain.simulate import simulate_cohort

    resolution = pick(size, 10, 3, None)
    participants, images, _ = simulate_cohort(180, 228, resolution=resolution, seed=seed)
    cohort = read_cohort(
        plan_cohort(participants, VolumeReader(images), target="group", positive="case")
    )
    return build_nilearn_comparison(cohort, cohort.y.astype(int), seed, pick(size, 80, 208, None))
