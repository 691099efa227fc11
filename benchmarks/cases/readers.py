"""Reading tables, images and atlases, and simulating a cohort."""

import tempfile
from pathlib import Path

from harness import case, pick, real_data


@case("read and resample SOOP to 3 mm", sizes=("small", "usual"))
def _(size, seed):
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
def _(size, seed):
    from umax_fic.brain.cohort import plan_cohort
    from umax_fic.brain.features.volume import VolumeReader

    table = real_data() / "soop/participants.tsv"
    return {
        "ours": lambda: (
            f"{plan_cohort(table, VolumeReader(resolution=3), target='nihss').n_subjects} scans"
        )
    }


@case("read contrast maps")
def _(size, seed):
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
def _(size, seed):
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
def _(size, seed):
    from umax_fic.brain.simulate import simulate_cohort

    class_size = pick(size, 10, 104, 1_040)
    return {
        "ours": lambda: f"{len(simulate_cohort(class_size, class_size, seed=seed).images)} images"
    }
