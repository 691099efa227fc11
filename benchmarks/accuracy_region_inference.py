"""Region certificates against nilearn's permuted_ols and hidimstat's clustered desparsified lasso.

    python benchmarks/accuracy_region_inference.py [--repeats 100] [--seed 2000] [--data lesions]
        [--truths none three] [--methods certificates]

The images are real and the target is simulated: a signal plus Gaussian noise. The signal of one or
three blobs is the sum of their standardised means. A diffuse signal has a Gaussian weight on every
feature, and a global one has equal weights on half of them. The truth "confounded" has no effect:
a feature's mean drives both the target and its variance, and is passed as a confound.

All methods see the same studies, at a family-wise level of 5%. A claim is a certified set, a region
with a significant voxel, or a significant cluster. It is false if it holds no planted feature of
its sign. Sizes are counts of features. hidimstat is skipped unless it is installed.
"""

import argparse
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from harness import real_data
from nilearn.mass_univariate import permuted_ols
from scipy.stats import zscore
from sklearn.cluster import FeatureAgglomeration
from sklearn.linear_model import LassoCV
from sklearn.neighbors import kneighbors_graph

from umax_fic.brain.cohort import read_cohort
from umax_fic.model_selection.targets import CONTINUOUS
from umax_fic.studies.biomarker.config import BiomarkerConfig
from umax_fic.studies.biomarker.locations import MIN_DRAW_COUNT, build_space_candidates
from umax_fic.studies.biomarker.plan import plan_biomarker_study
from umax_fic.unambiguous.region_certificates import certify_regions
from umax_fic.validation.cohort_arrays import CohortArrays
from umax_fic.validation.wild_bootstrap import build_association_problem

BLOB_RADIUS_MM, CLUSTER_COUNT = 9, 200
BLOB_COUNTS = {"one": 1, "three": 3}
TRUTHS = "none", "confounded", "one", "three", "diffuse", "weak-diffuse", "global"
EXPLAINED = {  # the fraction of the target's variance that a weak and a strong signal explain
    "lesions": (0.06, 0.4),
    "surface": (0.17, 0.6),
    "table": (0.08, 0.4),
    "narrow-table": (0.08, 0.4),
}


class Images(NamedTuple):
    X: Any
    space: Any
    coordinates: Any
    labels: Any


def read_images(participants, **options):
    return read_cohort(plan_biomarker_study(BiomarkerConfig(participants, **options)).cohort)


def read_thickness_table(subject_count, column_count, rng):
    directory = real_data() / "abide_freesurfer"
    paths = [directory / f"{side}.aparc_table_thickness.tsv" for side in ("lh", "rh")]
    table = pd.concat([pd.read_table(path, index_col=0).iloc[:, :34] for path in paths], axis=1)
    table = table[(table > 0).all(axis=1)].sample(subject_count, random_state=rng)
    features = table.iloc[:, :column_count].rename_axis("participant_id")
    participants = pd.DataFrame({"y": rng.normal(size=len(table))}, features.index).reset_index()
    return read_images(participants, features=features, target="y")


def load_images(name, rng):
    if name == "lesions":
        directory = real_data() / "soop"
        participants = pd.read_table(directory / "participants.tsv").sample(300, random_state=rng)
        images = [directory / path for path in participants.pop("image")]
        options = {"resolution": 6, "control_volume": False}
        cohort = read_images(participants, images=images, target="nihss", **options)
        coordinates = cohort.space.grid.coordinates
    elif name == "surface":
        directory = real_data() / "surface_thickness"
        images = str(directory / "thickness/*.mgh")
        cohort = read_images(directory / "participants.tsv", images=images, target="age")
        coordinates = cohort.space.coordinates[cohort.space.mask]
    else:
        cohort = read_thickness_table(*((230, 68) if name == "table" else (150, 12)), rng)
        coordinates = 100 * np.eye(cohort.X.shape[1])
    X = np.ascontiguousarray(cohort.X)
    return Images(X, cohort.space, coordinates, cohort.space.get_fixed_regions().labels)


def simulate_study(images, truth, explained_fractions, rng):
    """The arrays of one study, and a mask for each planted blob."""
    X, (weak, strong) = images.X, explained_fractions
    noise, blobs = rng.normal(size=len(X)), np.zeros((0, X.shape[1]), bool)
    if truth == "none":
        return CohortArrays(X, noise, CONTINUOUS), blobs
    if truth == "confounded":
        mean = zscore(X.mean(1, float))
        y = mean + noise * (0.5 + np.abs(mean))
        return CohortArrays(X, y, CONTINUOUS, pd.DataFrame({"mean": mean})), blobs
    if truth in BLOB_COUNTS:
        centres = rng.choice(np.flatnonzero(X.mean(0) > 0.05), BLOB_COUNTS[truth], replace=False)
        offsets = images.coordinates - images.coordinates[centres, None]
        blobs = np.linalg.norm(offsets, axis=2) <= BLOB_RADIUS_MM
        signal = zscore(X @ blobs.T).sum(1)
    elif truth == "global":
        positions = images.coordinates @ rng.normal(size=images.coordinates.shape[1])
        signal = X @ (positions > np.median(positions))
    else:
        signal = X @ rng.normal(size=X.shape[1])
    explained = {"one": weak, "weak-diffuse": strong / 2}.get(truth, strong)
    y = np.sqrt(explained) * zscore(signal) + np.sqrt(1 - explained) * noise
    return CohortArrays(X, y, CONTINUOUS), blobs


# Each method is built for one set of images. It returns its claims about a study, as pairs of a
# mask of features and a sign.
def build_certificates(images):
    cache = {}  # the candidates and the spectrum depend on the confounds, but not on the target

    def run_certificates(arrays, seed):
        problem = build_association_problem(arrays, MIN_DRAW_COUNT, seed)
        if (key := arrays.confounds is None) not in cache:
            cache[key] = build_space_candidates(problem.matrix, images.space)
        options = {"degrees_of_freedom": problem.degrees_of_freedom, "seed": seed}
        claims, _ = certify_regions(cache[key], problem.b, problem.null_targets, **options)
        indices = np.arange(arrays.X.shape[1])
        return [(np.isin(indices, c.features), c.sign) for c in claims if c.certified]

    return run_certificates


def group_claims(labels, signs):
    pairs = set(zip(labels[signs != 0], signs[signs != 0], strict=True))
    return [(labels == label, sign) for label, sign in pairs]


def build_permuted_ols(images):
    def run_permuted_ols(arrays, seed):
        options = {"n_perm": 39, "random_state": seed}
        result = permuted_ols(arrays.y[:, None], images.X, arrays.covariates, **options)
        is_significant = result["logp_max_t"][0] >= -np.log10(0.05) - 1e-9
        return group_claims(images.labels, np.sign(result["t"][0]) * is_significant)

    return run_permuted_ols


def build_desparsified_lasso(images, **options):
    """The steps of hidimstat's ClusterImportance, with one Ward clustering for all targets."""
    from hidimstat import DesparsifiedLasso

    A, count = zscore(images.X), min(CLUSTER_COUNT, images.X.shape[1])
    connectivity = kneighbors_graph(images.coordinates, 6)
    ward = FeatureAgglomeration(count, connectivity=connectivity).fit(A)
    reduced = ward.transform(A).astype(float)

    def run_desparsified_lasso(arrays, seed):
        lasso = LassoCV(eps=0.05, alphas=10, fit_intercept=False, tol=1e-3)
        model = DesparsifiedLasso(lasso, random_state=seed, **options)
        model.fit_importance(reduced, arrays.adjust_target())
        signs = np.sign(model.importances_) * (model.pvalues_ <= 0.05 / count)
        return group_claims(ward.labels_, signs[ward.labels_])

    return run_desparsified_lasso


def format_scores(claims_by_study, blobs_by_study):
    """The cells of one row: studies with a claim, blobs found, false claims and median size."""
    found, is_false, sizes = [], [], []
    for claims, blobs in zip(claims_by_study, blobs_by_study, strict=True):
        hits = np.array([(blobs & mask).any(1) & (sign > 0) for mask, sign in claims], bool)
        hits = hits.reshape(len(claims), len(blobs))
        found += list(hits.any(0))
        is_false += list(~hits.any(1))
        sizes += [mask.sum() for mask, _ in claims]
    cells = [f"{np.mean([len(claims) > 0 for claims in claims_by_study]):.0%}", "", "", ""]
    if found and sizes:
        false_claims = f"{sum(is_false)} of {len(is_false)}"
        cells[1:] = f"{np.mean(found):.0%}", false_claims, f"{np.median(sizes):.0f}"
    return " | ".join(cells)


def simulate_studies(images, name, truth, options):
    rng = np.random.default_rng([options.seed, TRUTHS.index(truth)])
    studies = [simulate_study(images, truth, EXPLAINED[name], rng) for _ in range(options.repeats)]
    return zip(*studies, strict=True)


def print_rows(name, options):
    images = load_images(name, np.random.default_rng(options.seed))
    builders = {"certificates": build_certificates, "permuted_ols": build_permuted_ols}
    if find_spec("hidimstat"):
        # hidimstat 0.4.0 applies its `alpha_max_fraction` only with this option. By default the
        # nodewise penalty is 1, at which no standardised cluster is adjusted for any other.
        nodewise = {"preconfigure_model_x_path": None} if options.nodewise else {}
        builders["hidimstat"] = lambda images: build_desparsified_lasso(images, **nodewise)
    methods = {key: build(images) for key, build in builders.items() if key in options.methods}
    for truth in options.truths:
        studies, blobs = simulate_studies(images, name, truth, options)
        for method, find_claims in methods.items():
            claims = [find_claims(arrays, seed) for seed, arrays in enumerate(studies)]
            print(f"| {name} | {truth} | {method} | {format_scores(claims, blobs)} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    method_names = ["certificates", "permuted_ols", "hidimstat"]
    parser.add_argument("--repeats", type=int, default=100)
    parser.add_argument("--seed", type=int, default=2000)
    parser.add_argument("--data", nargs="+", choices=EXPLAINED, default=list(EXPLAINED))
    parser.add_argument("--truths", nargs="+", choices=TRUTHS, default=TRUTHS)
    parser.add_argument("--methods", nargs="+", choices=method_names, default=method_names)
    parser.add_argument(
        "--nodewise", action="store_true", help="hidimstat's small nodewise penalty"
    )
    options = parser.parse_args()
    print("| Images | Truth | Method | Any claim | Blobs found | False claims | Median size |")
    print("|---|---|---|--:|--:|--:|--:|")
    for name in options.data:
        print_rows(name, options)
