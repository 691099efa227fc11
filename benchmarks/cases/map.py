"""The map study, its report, its saved form and the commands."""

import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from harness import case, pick, real_data

QUICK = {"folds": 2, "inner_folds": 2, "repeats": 1, "resamples": 1}


def run_command(*words):
    program = Path(sys.executable).with_name("umax-fic")
    subprocess.run([program, *map(str, words)], check=True, capture_output=True)


def simulate_inputs(size, seed):
    """The paper's 208 subjects, at about 2,000, 15,000 and 150,000 voxels."""
    from umax_fic.brain.simulate import demo_atlas, simulate_cohort

    resolution = pick(size, 10, 5, 2.3)
    table, images, _ = simulate_cohort(resolution=resolution, seed=seed)
    inputs = {"participants": table, "images": images, "atlas": demo_atlas(resolution)}
    return inputs | {"target": "group", "positive": "case", "progress": False}


@case("biomarker_study")
def time_biomarker_study(size, seed):
    import umax_fic as uf

    inputs = simulate_inputs(size, seed)

    def run(**options):
        return f"AUC {uf.biomarker_study(**inputs, **options).summary['auc']:.2f}"

    return {"ours": run, "without baselines": lambda: run(baselines=False)}


@case("biomarker_study, SOOP at 3 mm", sizes=("usual",))
def time_lesion_study(size, seed):
    import umax_fic as uf

    soop = real_data() / "soop"
    inputs = soop / "participants.tsv", soop / "lesions" / "*.nii.gz"
    options = {"target": "nihss", "resolution": 3, "seed": seed, "progress": False}

    def run(jobs):
        return f"r {uf.biomarker_study(*inputs, **options, jobs=jobs).summary['r']:.2f}"

    return {"ours": lambda: run(2), "one job": lambda: run(1)}


@case("biomarker_study, abide_series", sizes=("usual",))
def time_series_study(size, seed):
    import umax_fic as uf

    abide = real_data() / "abide_series"
    inputs = {"series": str(abide / "series" / "*.gz"), "regions": abide / "regions.tsv"}
    options = {"target": "group", "positive": "autism", "seed": seed, "progress": False}

    def run():
        study = uf.biomarker_study(abide / "participants.tsv", **inputs, **options)
        return f"AUC {study.summary['auc']:.2f}"

    return {"ours": run}


@case("biomarker_study, 5,000 subjects", sizes=("large",))
def time_large_study(size, seed):
    import umax_fic as uf

    table, images, _ = uf.simulate_cohort(2_500, 2_500, "diffuse", resolution=10, seed=seed)
    options = {"target": "group", "positive": "case", "progress": False}
    return {
        "ours": lambda: f"AUC {uf.biomarker_study(table, images, **options).summary['auc']:.2f}"
    }


@case("map report and save")
def time_map_saving(size, seed):
    import umax_fic as uf

    study = uf.biomarker_study(**simulate_inputs(size, seed), **QUICK)
    work = tempfile.TemporaryDirectory()

    def save():
        replace(study).save(work.name, overwrite=True)  # a copy has not drawn its report yet

    return {"ours": save}


@case("load and predict, 208 images")
def time_loading_and_prediction(size, seed):
    import umax_fic as uf

    new, work = simulate_inputs(size, seed + 1), tempfile.TemporaryDirectory()
    uf.biomarker_study(**simulate_inputs(size, seed), **QUICK, baselines=False).save(work.name)

    def predict():
        scores = uf.load(work.name).predict(new["images"], new["participants"])
        return f"AUC {scores.attrs['auc']:.2f}"

    return {"ours": predict}


@case("umax-fic --help", sizes=("small",))
def time_help_command(size, seed):
    return {"ours": lambda: run_command("--help")}


@case("umax-fic predict, one image", sizes=("small",))
def time_predict_command(size, seed):
    saved = Path(__file__).resolve().parents[2] / "tests" / "data" / "saved"
    new = saved / "map_new_subjects"
    words = saved / "map", new / "sub-001.nii.gz", "--participants", new / "participants.tsv"
    return {"ours": lambda: run_command("predict", *words)}


@case("umax-fic demo", sizes=("small",))
def time_demo_command(size, seed):
    work = tempfile.TemporaryDirectory()
    return {"ours": lambda: run_command("demo", "--out", work.name, "--overwrite")}
