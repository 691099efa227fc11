"""The cohorts on which maps are measured, read as a default study reads them, but without sites."""

from functools import cache
from typing import NamedTuple

import nibabel as nib
import numpy as np
import pandas as pd
from harness import real_data
from scipy.stats import zscore

from umax_fic.brain.cohort import read_cohort
from umax_fic.brain.simulate import simulate_cohort
from umax_fic.model_selection.targets import BINARY, CONTINUOUS
from umax_fic.studies.biomarker.config import BiomarkerConfig
from umax_fic.studies.biomarker.plan import build_problem_arrays, plan_biomarker_study
from umax_fic.unambiguous.dictionaries import build_smooth_priors
from umax_fic.unambiguous.posterior import encode_blocks
from umax_fic.validation.cohort_arrays import CohortArrays

SIMULATED = ("focal", "medium", "diffuse")
OPTIONS = {  # a value with "*" or "." is a path in the cohort's directory
    "cobre": {"connectomes": "connectomes/*.gz", "target": "group", "positive": "schizophrenia"},
    "abide_series": {
        "series": "series/*.gz",
        "regions": "regions.tsv",
        "target": "group",
        "positive": "autism",
        "sites": False,
    },
    "abide_freesurfer": {"features": "*_table*.tsv", "target": "age", "sites": False},
    "ds000115": {
        "features": "thickness.tsv",
        "target": "group",
        "classes": ["CON+CON-SIB+SCZ-SIB", "SCZ"],
        "positive": "SCZ",
    },
    "surface_thickness": {"images": "thickness/*.mgh", "target": "age"},
    "ds000107": {"target": "contrast", "groups": "participant_id"},
}
DATASETS = (*SIMULATED, "soop", "haxby", "soop_nihss", *OPTIONS)


class Dataset(NamedTuple):
    """The arrays of each one-against-rest problem, the priors, and a simulation's true map."""

    problems: list
    priors: dict
    truth: np.ndarray | None = None
    blocks: np.ndarray | None = None


def read_dataset(participants, truth=None, **options):
    cohort = read_cohort(plan_biomarker_study(BiomarkerConfig(participants, **options)).cohort)
    truth = truth and truth.get_fdata()[cohort.space.grid.mask]
    blocks = encode_blocks(cohort.space.get_feature_blocks(), cohort.X.shape[1])
    problems = build_problem_arrays(cohort, None, False)
    return Dataset(problems, cohort.space.build_priors(), truth, blocks)


@cache
def read_real_cohort(name):
    directory = real_data() / name
    options = {
        key: str(directory / value) if "." in str(value) else value
        for key, value in OPTIONS[name].items()
    }
    return read_dataset(directory / "participants.tsv", **options)


def read_soop(seed, count, target):
    """`count` random patients at 3 mm. The target "above" is whether NIHSS exceeds its median."""
    directory = real_data() / "soop"
    table = pd.read_csv(directory / "participants.tsv", sep="\t")
    table = table.assign(above=1 * (table["nihss"] > table["nihss"].median()))
    table = table.sample(count, random_state=seed)
    images = [directory / name for name in table.pop("image")]
    options = {"resolution": 3} | (
        {} if target == "nihss" else {"control_volume": False, "positive": 1}
    )
    return read_dataset(table, images=images, target=target, **options)


def read_haxby():
    """Faces against houses, standardised within each run and split by run."""
    directory = real_data() / "haxby_slice"
    bold, mask = (nib.load(directory / f"{name}.nii.gz") for name in ("bold", "mask"))
    label, run = pd.read_csv(directory / "labels.tsv", sep="\t")[["label", "run"]].to_numpy().T
    is_inside, rows = mask.get_fdata() > 0, np.isin(label, ["face", "house"])
    X = bold.get_fdata()[is_inside].T
    for number in set(run):
        X[run == number] = zscore(X[run == number])
    arrays = CohortArrays(np.float32(X[rows]), label[rows] == "face", BINARY, groups=run[rows])
    coordinates = nib.affines.apply_affine(mask.affine, np.argwhere(is_inside))
    return Dataset([arrays], build_smooth_priors(coordinates))


def load_dataset(name, seed):
    if name in SIMULATED:
        table, images, truth = simulate_cohort(signal=name, seed=seed)
        return read_dataset(table, truth, images=images, target="group", positive="case")
    if name.startswith("soop"):
        return read_soop(seed, *((300, "above") if name == "soop" else (450, "nihss")))
    return read_haxby() if name == "haxby" else read_real_cohort(name)


def read_wide_tasks():
    """Each of `wide_tasks` as bare arrays, by name. A missing value takes its column's mean."""
    tasks = {}
    for path in sorted((real_data() / "wide_tasks").glob("*.npz")):
        with np.load(path) as arrays:
            X, y = arrays["X"].astype(np.float32), arrays["y"]
            groups = arrays["subject"] if path.stem == "dpsp_pain" else None
        values, indices = np.unique(y, return_inverse=True)
        target = (indices, BINARY) if len(values) == 2 else (y, CONTINUOUS)
        X = np.where(np.isnan(X), np.nanmean(X, axis=0), X)
        tasks[path.stem] = CohortArrays(X, *target, groups=groups)
    return tasks
