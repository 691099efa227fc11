"""How often a location that one half of a real cohort shows is shown by the other half too.

    python benchmarks/accuracy_location_recurrence.py [--splits 10] [--seed 3000] [--match TEXT]

The images and the targets are real. A claim recurs if the other half certifies a set of the same
sign that shares a feature with it. The last column is the fraction of one half's significant
pattern that is significant, with the same sign, in the other.
"""

import argparse
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
from accuracy_region_inference import read_images
from harness import real_data

from umax_fic.brain.features.volume import VolumeSpace
from umax_fic.brain.volume.grid import Grid
from umax_fic.model_selection.targets import CONTINUOUS
from umax_fic.studies.biomarker import locations
from umax_fic.studies.biomarker.plan import build_problem_arrays
from umax_fic.unambiguous.region_certificates import MIN_FOCAL_LOG_BAYES_FACTOR, certify_regions
from umax_fic.validation.cohort_arrays import CohortArrays
from umax_fic.validation.wild_bootstrap import build_association_problem


def read_study(participants, **options):
    cohort = read_images(participants, **options)
    return build_problem_arrays(cohort, None, False)[0], cohort.space


def read_soop(**options):
    participants = pd.read_table((directory := real_data() / "soop") / "participants.tsv")
    images = [directory / path for path in participants.pop("image")]
    return read_study(participants, images=images, target="nihss", resolution=6, **options)


def read_aphasia(control_volume):
    data = np.load(real_data() / "wide_tasks/arc_aphasia.npz")
    confounds = pd.DataFrame({"volume": data["lesion_volume_ml"]}) if control_volume else None
    arrays = CohortArrays(np.float32(data["X"]), data["y"], CONTINUOUS, confounds)
    return arrays, VolumeSpace(Grid(data["mask"], data["affine"]))


def read_ages(name, confounds=(), **patterns):
    directory = real_data() / name
    inputs = {key: str(directory / pattern) for key, pattern in patterns.items()}
    return read_study(directory / "participants.tsv", target="age", confounds=confounds, **inputs)


COHORTS = {
    "soop, given lesion volume": read_soop,
    "soop": partial(read_soop, control_volume=False),
    "arc_aphasia, given lesion volume": partial(read_aphasia, True),
    "arc_aphasia": partial(read_aphasia, False),
    "abide_freesurfer, thickness": partial(
        read_ages, "abide_freesurfer", ["site"], features="*thickness.tsv"
    ),
    "abide_freesurfer, all tables": partial(
        read_ages, "abide_freesurfer", ["site"], features="*_table*.tsv"
    ),
    "surface_thickness": partial(read_ages, "surface_thickness", images="thickness/*.mgh"),
}


def analyse_half(arrays, space, rows):
    """The certified claims, the log Bayes factor and the signs of the significant pattern."""
    parts = {"X": arrays.X[rows], "y": arrays.y[rows], "confounds": arrays.get_confounds(rows)}
    half = replace(arrays, **parts, groups=None, sites=None).apply_transformers()[0]
    problem = build_association_problem(half, locations.MIN_DRAW_COUNT)
    claims, factor = certify_regions(
        locations.build_space_candidates(problem.matrix, space),
        problem.b,
        problem.null_targets,
        degrees_of_freedom=problem.degrees_of_freedom,
    )
    pattern = np.sign(locations.compute_significant_pattern(problem, locations.LEVEL))
    return [claim for claim in claims if claim.certified], factor, pattern


def print_row(name, options):
    arrays, space = COHORTS[name]()
    rng, recurs, factors, pattern_recurs = np.random.default_rng(options.seed), [], [], []
    for _ in range(options.splits):
        halves = np.array_split(rng.permutation(len(arrays.y)), 2)
        results = [analyse_half(arrays, space, np.sort(rows)) for rows in halves]
        for (claims, factor, pattern), (others, _, other_pattern) in (results, results[::-1]):
            recurs += [
                any(c.sign == o.sign and np.isin(c.features, o.features).any() for o in others)
                for c in claims
            ]
            factors.append(factor)
            pattern_recurs += list((pattern == other_pattern)[pattern != 0])
    diffuse_count = np.sum(np.array(factors) <= MIN_FOCAL_LOG_BAYES_FACTOR)
    pattern_cell = f"{np.mean(pattern_recurs):.0%}" if pattern_recurs else ""
    print(
        f"| {name} | {np.median(factors):.1f} | {diffuse_count} of {len(factors)} "
        f"| {sum(recurs)} of {len(recurs)} | {pattern_cell} |",
        flush=True,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--splits", type=int, default=10)
    parser.add_argument("--seed", type=int, default=3000)
    parser.add_argument("--match", default="")
    options = parser.parse_args()
    print("| Cohort | Median log Bayes factor | Diffuse halves | Claims that recur | Pattern |")
    print("|---|--:|--:|--:|--:|")
    for name in COHORTS:
        if options.match in name:
            print_row(name, options)
