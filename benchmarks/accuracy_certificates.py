"""How often region certificates find planted regions, and how often they pass false ones.

    python benchmarks/accuracy_certificates.py [--repeats 100] [--seed 1000] [--lesions]
        [--match TEXT]

The images are simulated: 150 subjects and 48 x 48 pixels of smooth noise. A certificate is false if
its set holds no planted pixel of its sign. With --lesions the images are 300 of SOOP's real lesion
maps at 5 mm, and only the phenotype is simulated. --match selects the scenarios whose name contains
TEXT.
"""

import argparse

import numpy as np
import pandas as pd
from harness import real_data
from scipy.ndimage import gaussian_filter
from scipy.spatial import KDTree

from umax_fic.brain.features.volume import VolumeReader
from umax_fic.model_selection.targets import BINARY, CONTINUOUS
from umax_fic.unambiguous.candidates import build_candidates, build_neighbourhood_atoms
from umax_fic.unambiguous.dictionaries import build_gaussian_atoms
from umax_fic.unambiguous.region_certificates import certify_regions
from umax_fic.validation.cohort_arrays import CohortArrays
from umax_fic.validation.wild_bootstrap import build_association_problem

IMAGE_SIZE, SUBJECT_COUNT, DRAW_COUNT = 48, 150, 199
# Each blob is (row, column, sign).
SCENARIOS = {
    "pure noise": ([], 0.0),
    "one blob": ([(14.5, 14.5, 1)], 0.3),
    "one weak blob": ([(14.5, 17.5, 1)], 0.12),
    "three blobs": ([(8.5, 8.5, 1), (35.5, 14.5, -1), (23.5, 35.5, 1)], 0.6),
    "three blobs, two classes": ([(8.5, 8.5, 1), (35.5, 14.5, -1), (23.5, 35.5, 1)], 0.7),
    "a blob with a distant twin": ([(14.5, 14.5, 1)], 0.3),
    "an unmeasured cause that marks a region": ([], 0.0),
    "a noisier small class": ([], 0.0),
    "a noisier large class": ([], 0.0),
    "a noisier small class, with confounds, sites and groups": ([], 0.0),
    "noisier extremes of a number": ([], 0.0),
    "one blob, a small class": ([(14.5, 14.5, 1)], 0.7),
    "age drives the images and two classes": ([], 0.0),
    "age drives the images and a number, along a curve": ([], 0.0),
}


def build_dictionaries(coordinates, spacing):
    """Each pixel with its neighbours, and Gaussian atoms that are two pixels wide."""
    pairs = KDTree(coordinates).query_pairs(1.01 * spacing, output_type="ndarray")
    neighbourhoods = build_neighbourhood_atoms(pairs, len(coordinates))
    return [neighbourhoods, build_gaussian_atoms(coordinates, 2 * spacing)]


def simulate_scenario(scenario, rng):
    """The study, the pixels' coordinates, and a signed map for each blob."""
    blobs, explained = SCENARIOS[scenario]
    images = gaussian_filter(
        rng.normal(size=(SUBJECT_COUNT, IMAGE_SIZE, IMAGE_SIZE)), (0, 2, 2), mode="wrap"
    )
    images /= images.std()
    noise = rng.normal(size=SUBJECT_COUNT)
    if "twin" in scenario:
        images[:, 30:42, 30:42] = images[:, 6:18, 6:18] + 0.1 * images[:, 30:42, 30:42]
    if "cause" in scenario:
        images[:, 12:18, 12:18] += 0.7 * noise[:, None, None]
    A = images.reshape(SUBJECT_COUNT, -1)
    coordinates = np.argwhere(np.ones((IMAGE_SIZE, IMAGE_SIZE)))
    planted = [sign * (np.hypot(*(coordinates - (i, j)).T) <= 2.6) for i, j, sign in blobs]
    b = simulate_phenotype(A, planted, explained, noise)
    is_binary = "class" in scenario
    if "age drives" in scenario:
        return add_age_effect(A, b, is_binary, rng), coordinates, planted
    if is_binary:
        b = 1.0 * (b > (0 if "two classes" in scenario else np.quantile(b, 0.88)))
    if "noisier" in scenario:
        A = A * (1 + 1.5 * np.abs(b - ("large" in scenario)))[:, None]
    arrays = (
        add_design(A, b, rng)
        if "confounds" in scenario
        else CohortArrays(A, b, BINARY if is_binary else CONTINUOUS)
    )
    return arrays, coordinates, planted


def add_age_effect(A, noise, is_binary, rng):
    """A target and images that are independent, given the confounds age and sex."""
    confounds = pd.DataFrame(
        {"age": rng.normal(size=len(A)), "sex": rng.choice(["F", "M"], len(A))}
    )
    effect = confounds["age"].to_numpy() if is_binary else np.tanh(confounds["age"].to_numpy())
    A, y = A + np.outer(effect, 1 + rng.normal(size=A.shape[1])), 1.5 * effect + noise
    return CohortArrays(
        A, y > 0 if is_binary else y, BINARY if is_binary else CONTINUOUS, confounds
    )


def add_design(A, labels, rng):
    """Two similar scans of each subject, with site and age effects; cases are older."""
    age, site = labels + rng.normal(size=len(A)), rng.integers(3, size=len(A))
    A = A + np.outer(age, rng.normal(size=A.shape[1])) + rng.normal(size=(3, A.shape[1]))[site]
    subject = np.repeat(np.arange(len(A)), 2)
    scans = A[subject] + 0.3 * rng.normal(size=(len(subject), A.shape[1]))
    confounds = pd.DataFrame({"age": age, "site": site.astype(str)}).iloc[subject]
    return CohortArrays(scans, labels[subject], BINARY, confounds, subject, site[subject])


def simulate_phenotype(A, planted, explained, noise):
    if not planted:
        return noise
    signal = A @ sum(planted).astype(A.dtype)
    return np.sqrt(explained) * signal / signal.std() + np.sqrt(1 - explained) * noise


def run_trial(arrays, dictionaries, planted, rng):
    """The share of blobs found, whether anything false passed, and the sizes of the sets."""
    matrix, b, null_targets, count = build_association_problem(
        arrays, DRAW_COUNT, rng.integers(2**31)
    )
    candidates = build_candidates(matrix, dictionaries)
    claims, _ = certify_regions(candidates, b, null_targets, degrees_of_freedom=count)
    certified = [claim for claim in claims if claim.certified]
    hits = np.array(
        [[claim.sign in blob[claim.features] for blob in planted] for claim in certified], bool
    ).reshape(len(certified), len(planted))
    power = hits.any(0).mean() if planted else np.nan
    return power, not hits.any(1).all(), [len(claim.features) for claim in certified]


def print_row(name, trials):
    power, false, sizes = zip(*trials, strict=True)
    detected = "" if np.isnan(power[0]) else f"{np.mean(power):.0%}"
    size = f"{np.mean(sum(sizes, [])):.1f}" if any(sizes) else ""
    print(f"| {name} | {detected} | {sum(false)} of {len(false)} | {size} |", flush=True)


def run_simulated_images(options):
    for k, scenario in enumerate(SCENARIOS):
        if options.match not in scenario:
            continue
        trials = []
        for repeat in range(options.repeats):
            rng = np.random.default_rng([options.seed, k, repeat])
            arrays, coordinates, planted = simulate_scenario(scenario, rng)
            trials.append(run_trial(arrays, build_dictionaries(coordinates, 1), planted, rng))
        print_row(scenario, trials)


def simulate_size_study(masks, noise):
    """A target that depends on lesion volume alone, with the volume as a confound."""
    size = np.cbrt(masks.sum(1))
    scaled = masks / np.sqrt(np.linalg.norm(masks, axis=1, keepdims=True).clip(1e-9))
    confounds = pd.DataFrame({"size": size, "squared_size": size**2})
    return CohortArrays(scaled, size + size * noise / 2, CONTINUOUS, confounds)


def run_lesion_maps(options):
    from umax_fic.brain.cohort import plan_cohort, read_cohort

    soop = real_data() / "soop"
    images = str(soop / "lesions/*.nii.gz")
    cohort = read_cohort(
        plan_cohort(
            soop / "participants.tsv",
            VolumeReader(images, resolution=5),
            target="nihss",
        )
    )
    coordinates, common = cohort.space.grid.coordinates, np.flatnonzero(cohort.X.mean(0) > 0.05)
    dictionaries = build_dictionaries(coordinates, 5)
    scenarios = {
        "pure noise": 0,
        "one blob": 1,
        "three blobs": 3,
        "a small class": 0,
        "size alone": 0,
    }
    for name, count in scenarios.items():
        if options.match not in name:
            continue
        trials = []
        for repeat in range(options.repeats):
            rng = np.random.default_rng([options.seed, count, repeat])
            A = cohort.X[rng.choice(len(cohort.X), 300, replace=False)]
            centres = coordinates[rng.choice(common, count)]
            planted = [1.0 * (np.linalg.norm(coordinates - mm, axis=1) <= 8) for mm in centres]
            b = simulate_phenotype(A, planted, 0.4, rng.normal(size=300))
            arrays = (
                CohortArrays(A, 1.0 * (b > 1.2), BINARY)
                if "class" in name
                else CohortArrays(A, b, CONTINUOUS)
            )
            arrays = simulate_size_study(A, b) if "size" in name else arrays
            trials.append(run_trial(arrays, dictionaries, planted, rng))
        print_row(f"lesion maps, {name}", trials)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=100)
    parser.add_argument("--seed", type=int, default=1000)
    parser.add_argument("--lesions", action="store_true")
    parser.add_argument("--match", default="")
    options = parser.parse_args()
    print("| Scene | Planted blobs found | Studies with a false certificate | Mean set size |")
    print("|---|---|---|---|")
    (run_lesion_maps if options.lesions else run_simulated_images)(options)


if __name__ == "__main__":
    main()
