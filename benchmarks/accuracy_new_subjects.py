"""What `predict` promises of new subjects, on real cohorts that are split at random.

    uv run python benchmarks/accuracy_new_subjects.py [--splits 4]

Each split trains on two thirds of a cohort. On the other third it measures the coverage of the 90%
intervals or sets, the age gap's correlation with age, and how often predictions are withheld: of
the subjects as they are, of the half with the higher target alone, and after a simulated offset.
"""

import argparse

import numpy as np
import pandas as pd
from harness import real_data

import umax_fic as uf
from umax_fic.validation.conformal import find_covered_scans

OPTIONS = {"baselines": False, "resamples": 0, "repeats": 1, "progress": False}
OFFSETS = 0.05, 0.15  # mm of cortical thickness


def read_freesurfer_table(pattern):
    paths = sorted((real_data() / "abide_freesurfer").glob(pattern))
    table = pd.concat([pd.read_csv(path, sep="\t", index_col=0) for path in paths], axis=1)
    return table.loc[:, ~table.columns.str.contains("Mean|WhiteSurf")].replace(0, np.nan)


def iterate_tasks():
    """Each task's name, participants, inputs and options."""
    participants = pd.read_csv(real_data() / "abide_freesurfer" / "participants.tsv", sep="\t")
    thickness, area = map(read_freesurfer_table, ["*thickness.tsv", "*area.tsv"])
    yield "age from thickness", participants, {"features": thickness}, {"target": "age"}
    yield "sex from area", participants, {"features": area}, {"target": "sex", "positive": "M"}
    participants = pd.read_csv(real_data() / "cobre" / "participants.tsv", sep="\t")
    inputs = {"connectomes": real_data() / "cobre" / "connectomes"}
    yield "cobre", participants, inputs, {"target": "group", "positive": "schizophrenia"}


def measure_split(participants, inputs, options, seed):
    test = participants.sample(frac=1 / 3, random_state=seed)
    study = uf.biomarker_study(participants.drop(test.index), **inputs, **options, **OPTIONS)
    result, target = study.predict(participants=test, **inputs), test[options["target"]]
    unlabelled = test.drop(columns=options["target"])
    higher = unlabelled[target.rank() > len(test) / 2]
    row = {
        "subjects": len(result),
        "coverage": find_covered_scans(result.dropna(subset="predicted")).mean(),
        "withheld": result["predicted"].isna().mean(),
        "withheld, higher half": study.predict(None, higher, **inputs)["predicted"].isna().mean(),
    }
    if "age_gap" in result:
        row["raw gap r"] = (result["predicted"] - result["observed"]).corr(result["observed"])
        row["gap r"] = result["age_gap"].corr(result["observed"])
        for offset in OFFSETS:
            features = inputs["features"] + offset
            blind, shifted = (
                study.predict(None, cohort, features=features) for cohort in (unlabelled, test)
            )
            row[f"withheld, {offset} mm, no targets"] = blind["predicted"].isna().mean()
            row[f"withheld, {offset} mm"] = shifted["predicted"].isna().mean()
            row[f"bias, {offset} mm"] = shifted.attrs["calibration_offset"]
    return row


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--splits", type=int, default=4)
    seeds = range(parser.parse_args().splits)
    for name, *task in iterate_tasks():
        rows = pd.DataFrame(measure_split(*task, seed) for seed in seeds)
        print(name, rows.mean().round(3).to_string(), sep="\n", flush=True)


if __name__ == "__main__":
    main()
