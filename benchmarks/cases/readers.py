"""Reading tables, images and atlases, and simulating a cohort."""

import tempfile
from pathlib import Path

from harness import case, pick, real_data


@case("read and resample SOOP to 3 mm", sizes=("small", "usual"))
def time_soop_reading(size, seed):
    import nibabel as nib
    from nilearn.maskers import NiftiMasker

    from umax_fic.brain.cohort import plan_cohort, read_cohort
    from umax_fic.brain.features.volume import VolumeReader

    directory = real_data() / "soop"
    files = sorted(map(str, (directory / "lesions").glob("*.nii.gz")))[: pick(size, 40, 944, None)]

    def load_cohort():
        reader = VolumeReader(files, resolution=3)
        return read_cohort(plan_cohort(directory / "participants.tsv", reader, target="nihss"))

    # NiftiMasker is given the mask, which `read_cohort` has to compute.
    grid = load_cohort().space.grid
    mask = nib.Nifti1Image(grid.mask.astype("uint8"), grid.affine)

    def format_lost_count(X):
        return f"{(~X.any(axis=1)).sum()} lesions lost"

    def run_masker():
        masker = NiftiMasker(mask, dtype="float32", standardize=None, reports=False)
        return format_lost_count(masker.fit().transform(files))

    return {"ours": lambda: format_lost_count(load_cohort().X), "NiftiMasker": run_masker}


@case("plan a cohort (dry run)", sizes=("usual",))
def time_dry_run(size, seed):
    from umax_fic.brain.cohort import plan_cohort
    from umax_fic.brain.features.volume import VolumeReader

    table = real_data() / "soop/participants.tsv"
    return {
        "ours": lambda: (
            f"{plan_cohort(table, VolumeReader(resolution=3), target='nihss').n_subjects} scans"
        )
    }


@case("read contrast maps")
def time_contrast_maps(size, seed):
    import nibabel as nib
    from nilearn.maskers import NiftiMasker

    from umax_fic.brain.cohort import plan_cohort, read_cohort
    from umax_fic.brain.features.volume import VolumeReader
    from umax_fic.brain.simulate import build_brain_grid, simulate_cohort

    class_size = pick(size, 10, 100, 1_000)
    participants, images, _ = simulate_cohort(class_size, class_size, resolution=4, seed=seed)
    directory = tempfile.TemporaryDirectory()
    for name, image in images.items():
        nib.save(image, Path(directory.name) / f"{name}.nii.gz")
    grid = build_brain_grid(4)
    masker = NiftiMasker(nib.Nifti1Image(grid.mask.astype("uint8"), grid.affine), standardize=None)

    def run_umax_fic():
        return str(
            read_cohort(
                plan_cohort(participants, VolumeReader(directory.name), target="group")
            ).X.shape
        )

    def run_masker():
        return str(masker.fit().transform(sorted(Path(directory.name).iterdir())).shape)

    return {"ours": run_umax_fic, "NiftiMasker": run_masker}


@case("atlas, neighbours and clusters")
def time_atlas_regions(size, seed):
    import numpy as np

    from umax_fic.brain.simulate import build_brain_grid, demo_atlas
    from umax_fic.brain.volume.grid import find_adjacent_regions, find_clusters

    grid, atlas = build_brain_grid(pick(size, 8, 3.5, 1.6)), demo_atlas(2)
    weights = np.random.default_rng(seed).normal(size=grid.n_voxels)

    def run_umax_fic():
        pairs = find_adjacent_regions(atlas.label_voxels(grid.space, grid.mask), grid)
        return f"{len(pairs)} pairs, {len(find_clusters(weights, grid).codes)} clusters"

    return {"ours": run_umax_fic}


@case("simulate_cohort")
def time_simulation(size, seed):
    from umax_fic.brain.simulate import simulate_cohort

    class_size = pick(size, 10, 104, 1_040)
    return {
        "ours": lambda: f"{len(simulate_cohort(class_size, class_size, seed=seed).images)} images"
    }


def write_feature_table(directory, row_count, column_count, seed):
    """Write simulated participants, and thicknesses with four decimals; return both paths."""
    import numpy as np
    import pandas as pd

    rng, ids = np.random.default_rng(seed), [f"sub-{index:06}" for index in range(row_count)]
    participants = pd.DataFrame({"participant_id": ids, "age": rng.uniform(20, 80, row_count)})
    participants["group"] = rng.choice(["case", "control"], row_count)
    participants["site"] = rng.choice(list("ABCD"), row_count)
    paths = Path(directory, "participants.csv"), Path(directory, "features.csv")
    participants.to_csv(paths[0], index=False)
    cells = np.array([b",%.4f" % value for value in rng.normal(2.5, 0.2, 60_000)])
    with paths[1].open("wb") as file:
        names = [f"roi{index}_thickness" for index in range(column_count)]
        file.write(",".join(["participant_id", *names]).encode() + b"\n")
        for name in ids:
            file.write(name.encode() + rng.choice(cells, column_count).tobytes() + b"\n")
    return paths


def build_table_contenders(row_count, column_count, seed):
    """Reading and checking as `biomarker_study(features=...)` does, and `pandas.read_csv`."""
    import pandas as pd

    from umax_fic.brain.cohort import read_cohort
    from umax_fic.studies.biomarker.config import BiomarkerConfig
    from umax_fic.studies.biomarker.plan import plan_biomarker_study

    directory = tempfile.TemporaryDirectory()
    participants, features = write_feature_table(directory.name, row_count, column_count, seed)
    config = BiomarkerConfig(participants, features=features, target="group", confounds=["age"])

    def run_umax_fic():
        return str(read_cohort(plan_biomarker_study(config).cohort).X.shape)

    def run_pandas():
        return str(pd.read_csv(Path(directory.name, features.name)).shape)

    return {"ours": run_umax_fic, "pandas.read_csv": run_pandas}


@case("read and check a table of 20,000 columns")
def time_wide_table(size, seed):
    """The small size has 2,000 columns."""
    return build_table_contenders(*pick(size, (60, 2_000), (500, 20_000), (2_000, 20_000)), seed)


@case("read and check a table of 100,000 columns", sizes=("large",))
def time_widest_table(size, seed):
    return build_table_contenders(200, 100_000, seed)


@case("read and check a table of 2,000 columns", sizes=("usual", "large"))
def time_long_table(size, seed):
    return build_table_contenders(pick(size, None, 5_000, 40_000), 2_000, seed)
