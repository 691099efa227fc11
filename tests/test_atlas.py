"""Label tables in every form, atlases on other grids, clusters, and the simulated cohort."""

from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
import pytest

from umax_fic.brain.simulate import build_brain_grid, demo_atlas, simulate_cohort
from umax_fic.brain.volume.grid import Grid, find_adjacent_regions, find_clusters
from umax_fic.core.errors import InputError
from umax_fic.io.atlas import read_atlas
from umax_fic.io.labels import read_labels

INPUTS = Path(__file__).parent / "data/inputs"
CODES = [2001, 2002, 2101, 2102, 2111]
NAMES = ["Precentral_L", "Precentral_R", "Frontal_Sup_L", "Frontal_Sup_R", "Frontal_Sup_Orb_L"]
TABLES = [
    ("atlas_codes", "labels_aal_spm.txt"),
    ("atlas_codes", "labels_freesurfer_lut.txt"),
    ("atlas_codes", "labels_dseg.tsv"),
    ("atlas_codes", "labels_aal_mricron.nii.txt"),
    ("atlas_1to5", "labels_aal_mricron.nii.txt"),
    ("atlas_1to5", "labels_schaefer_order.txt"),
]
TEXT_VARIANTS = {
    "as it is": lambda text: text,
    "BOM and CRLF": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "old Mac": lambda text: text.replace("\n", "\r"),
    "semicolons": lambda text: text.replace("\t", ";"),
    "commas and padding": lambda text: text.replace("\t", " , "),
    "title and empty rows": lambda text: "Regions of our atlas\n" + text.replace("\n", "\n\n"),
    "header in capitals": lambda text: text.replace("index\tname", "INDEX \t Name"),
    "a total": lambda text: text + "Total\t\t12\n" * text.startswith("FAG"),
    "decimal points": lambda text: text.replace("1\t", "1.0\t"),
}


@pytest.mark.parametrize("variant", TEXT_VARIANTS)
@pytest.mark.parametrize("image, labels", TABLES)
def test_label_tables(tmp_path, image, labels, variant):
    (tmp_path / labels).write_bytes(TEXT_VARIANTS[variant]((INPUTS / labels).read_text()).encode())
    atlas = read_atlas(INPUTS / f"{image}.nii.gz", tmp_path / labels)
    assert atlas.names == NAMES and labels in atlas.source


def test_other_kinds_of_label_table(tmp_path):
    frame = pd.DataFrame({"Label": CODES, "Region": NAMES}).iloc[::-1]
    frame.to_excel(tmp_path / "labels.xlsx", index=False, startrow=1)
    by_code = dict(zip(CODES, NAMES, strict=True))
    for labels in [INPUTS / "labels_aal.xml", frame, tmp_path / "labels.xlsx", by_code]:
        assert read_labels(labels, CODES) == by_code
    (tmp_path / "names.txt").write_text("\n".join(NAMES))
    for labels in [NAMES, ["Background", *NAMES], tmp_path / "names.txt"]:
        assert read_atlas(INPUTS / "atlas_1to5.nii.gz", labels).names == NAMES


@pytest.mark.parametrize(
    "name, text, names",
    [
        ("a.txt", "1 Frontal pole 9 9 9\n2 Area 4 9 9 9\n", ["Frontal pole", "Area 4"]),
        ("a.txt", "Frontal pole\nInsular cortex\n", ["Frontal pole", "Insular cortex"]),
        ("a.txt", "Gyrus, anterior\nGyrus, posterior\n", ["Gyrus, anterior", "Gyrus, posterior"]),
        ("a.txt", '1 255 0 0 1 1 1 "Left side"\n2 0 9 0 1 1 1 "NA"\n', ["Left side", "NA"]),
        ("a.csv", "index,name\n1,pole\n2,pole\n", ["pole (1)", "pole (2)"]),
        ("a.csv", "index,name\n1,=A1\n2,<b>$é$\n", ["=A1", "<b>$é$"]),
        (
            "fsl.xml",
            "<atlas><header><type>Probabilistic</type></header>"
            '<data><label index="0">Pole</label><label index="1">Insula</label></data></atlas>',
            ["Pole", "Insula"],
        ),
    ],
)
def test_names_are_not_split(tmp_path, name, text, names):
    (tmp_path / name).write_text(text, encoding="utf-8")
    assert read_labels(tmp_path / name, {1, 2}) == {1: names[0], 2: names[1]}


@pytest.mark.parametrize(
    "labels, message",
    [
        (dict(zip([2001, 2002, 2101, 2102, 2801], NAMES, strict=True)), "code 2111"),
        (INPUTS / "labels_schaefer_order.txt", "code 2001, 2002"),
        (NAMES, "no codes"),
        (pd.DataFrame({"index": [*CODES, 2001], "name": [*NAMES, "other"]}), "several names"),
        (pd.DataFrame({"index": CODES, "name": "n/a"}), "no name"),
        (INPUTS / "absent.xml", "cannot be read"),
    ],
)
def test_a_table_of_another_atlas_is_refused(labels, message):
    with pytest.raises(InputError, match=message):
        read_atlas(INPUTS / "atlas_codes.nii.gz", labels)


@pytest.mark.parametrize(
    "values, message",
    [
        (np.full((3, 3, 3), 0.5), "whole numbers"),
        (np.zeros((3, 3, 3)), "no regions"),
        (np.ones((3, 3, 3, 2)), "3D image"),
    ],
)
def test_images_that_are_not_atlases(values, message):
    with pytest.raises(InputError, match=message):
        read_atlas(nib.Nifti1Image(values, np.eye(4)))


def test_an_atlas_on_another_grid_agrees_with_nilearn():
    from nilearn.image import resample_to_img

    volume = np.random.default_rng(0).integers(1, 9, (12, 14, 12), dtype=np.int16) * 100
    image = nib.Nifti1Image(volume, nib.affines.from_matvec(np.diag([-2.0, 2, 2]), [11, -13, -11]))
    grid = Grid(np.ones((6, 6, 6), bool), nib.affines.from_matvec(3 * np.eye(3), [-7.7] * 3))
    expected = resample_to_img(image, grid.to_image(np.ones(216)), interpolation="nearest")
    np.testing.assert_array_equal(
        read_atlas(image).label_voxels(grid.space, grid.mask), expected.get_fdata().ravel()
    )


@pytest.mark.parametrize("affine", [np.diag([5.0, 5, 5, 1]), np.diag([50.0, 50, 50, 1])])
def test_an_atlas_in_another_space_is_refused(affine):
    atlas = read_atlas(nib.Nifti1Image(demo_atlas().volume, affine))
    grid = build_brain_grid()
    with pytest.raises(InputError, match="another space"):
        atlas.check_space(grid.space)
    with pytest.raises(InputError, match="another space"):
        atlas.label_voxels(grid.space, grid.mask)


def test_a_real_atlas_has_its_published_centres(real_data):
    directory = real_data / "schaefer2018"
    atlas = read_atlas(next(directory.glob("*.nii.gz")), directory / "regions.tsv")
    regions = pd.read_csv(directory / "regions.tsv", sep="\t")
    assert atlas.names == list(regions["name"])
    np.testing.assert_allclose(atlas.coordinates, regions[["x", "y", "z"]], atol=0.06)
    grid = build_brain_grid()
    assert len(np.unique(atlas.label_voxels(grid.space, grid.mask))) == 301


def test_neighbours_against_every_pair_of_voxels():
    rng = np.random.default_rng(0)
    grid = Grid(rng.random((5, 4, 3)) < 0.7, np.eye(4))
    labels = rng.integers(0, 12, grid.n_voxels)
    is_adjacent = abs(grid.coordinates[:, None] - grid.coordinates).sum(axis=2) == 1
    pairs = {
        (labels[i], labels[j]) for i, j in np.argwhere(is_adjacent) if 0 < labels[i] < labels[j]
    }
    assert find_adjacent_regions(labels, grid) == sorted(pairs)


def test_adjacent_clusters_of_opposite_sign_are_separate():
    grid = Grid(np.ones((8, 8, 8), bool), np.eye(4))
    weights = np.zeros((8, 8, 8))
    weights[2:4, 2:4, 2:4], weights[4:6, 2:4, 2:5] = 1, -1
    clusters = find_clusters(weights.ravel(), grid)
    labels = clusters.label_voxels(grid.space, grid.mask)
    assert [weights.ravel()[labels == code].sum() for code in clusters.codes] == [-12, 8]
    assert "negative" in clusters.names[0] and find_adjacent_regions(labels, grid) == [(1, 2)]


@pytest.mark.parametrize("signal", ["focal", "medium", "diffuse"])
def test_the_simulated_classes_differ_by_the_truth(signal):
    participants, images, truth = simulate_cohort(300, 300, signal, resolution=14, seed=1)
    X = np.array([images[name].get_fdata() for name in participants["participant_id"]])
    is_case, true_effect = (participants["group"] == "case").to_numpy(), truth.get_fdata()
    error = X[is_case].mean(axis=0) - X[~is_case].mean(axis=0) - true_effect
    assert true_effect.max() > 0.4 and true_effect.min() < -0.4
    assert abs(error[true_effect != 0]).max() < 4 * np.sqrt(2 / 300)
