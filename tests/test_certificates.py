"""Certified sets, the focal Bayes factor and the significant pattern, against planted truth."""

from dataclasses import replace
from functools import partial

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy.ndimage import gaussian_filter, gaussian_filter1d
from scipy.stats import zscore

import umax_fic as uf
from umax_fic.brain.features.connectome import ConnectomeSpace
from umax_fic.brain.features.surface import SurfaceSpace
from umax_fic.model_selection.targets import CONTINUOUS
from umax_fic.solvers.column_products import DenseMatrix
from umax_fic.studies.biomarker.locations import (
    build_space_candidates,
    compute_significant_pattern,
    describe_extent,
    measure_features,
)
from umax_fic.unambiguous.candidates import build_candidates
from umax_fic.unambiguous.region_certificates import certify_regions
from umax_fic.validation.cohort_arrays import CohortArrays
from umax_fic.validation.wild_bootstrap import build_association_problem

QUICK = dict(baselines=False, folds=2, inner_folds=2, repeats=1, resamples=0, progress=False)


def simulate_arrays(seed, strength=1.0, feature_count=60):
    rng = np.random.default_rng(seed)
    X = zscore(gaussian_filter1d(rng.normal(size=(80, feature_count)), 1.5, axis=1, mode="wrap"))
    y = strength * (X[:, 13] - X[:, 45]) + 0.7 * rng.normal(size=80)
    return CohortArrays(X, y, CONTINUOUS)


def find_evidence(arrays, **options):
    matrix, b, null_targets, count = build_association_problem(arrays, 39)
    candidates = build_candidates(matrix)
    return certify_regions(candidates, b, null_targets, degrees_of_freedom=count, **options)


def list_certified(arrays):
    return [claim for claim in find_evidence(arrays).certificates if claim.certified]


def test_sets_hold_the_planted_features_in_any_order_and_units():
    arrays, order = simulate_arrays(0), np.random.default_rng(0).permutation(60)
    changed = replace(arrays, X=1e4 * arrays.X[:, order] + 3, y=1e-5 * arrays.y)
    for cohort, columns in [(arrays, np.arange(60)), (changed, order)]:
        found = {claim.sign: set(columns[claim.features]) for claim in list_certified(cohort)}
        assert 13 in found[1] and 45 in found[-1] and len(found[1] | found[-1]) <= 5


def test_sets_cover_weak_effects_at_their_stated_rate():
    claims = [claim for seed in range(30) for claim in list_certified(simulate_arrays(seed, 0.45))]
    is_true = [(13 if claim.sign > 0 else 45) in claim.features for claim in claims]
    assert len(claims) > 40 and np.mean(is_true) >= 0.93
    assert 1 < np.median([len(claim.features) for claim in claims]) <= 4


def test_noise_is_rarely_certified():
    assert sum(bool(list_certified(simulate_arrays(seed, 0))) for seed in range(100)) <= 8


def test_diffuse_effect_gets_no_claim():
    for seed in range(5):
        arrays, rng = simulate_arrays(seed, 0), np.random.default_rng([seed, 1])
        y = arrays.y + 2 * zscore(arrays.X @ rng.normal(size=60))
        evidence = find_evidence(replace(arrays, y=y))
        assert evidence.is_diffuse and not evidence.certificates


def test_repeated_scans_add_no_evidence():
    arrays, rows = simulate_arrays(0), np.repeat(np.arange(80), np.arange(80) % 3 + 1)
    repeated = CohortArrays(arrays.X[rows], arrays.y[rows], CONTINUOUS, groups=rows)
    once, several = (find_evidence(item).focal_log_bayes_factor for item in (arrays, repeated))
    assert once > 5 and several == pytest.approx(once, abs=1)


def test_effect_within_subjects_is_found_under_large_subject_offsets():
    arrays, groups = simulate_arrays(0), np.arange(80) // 2
    offsets = 10 * np.random.default_rng(1).normal(size=(40, 60))[groups]
    claims = list_certified(replace(arrays, X=arrays.X + offsets, groups=groups))
    assert sorted(claim.features[0] for claim in claims) == pytest.approx([13, 45], abs=1)


@pytest.mark.parametrize("feature_count", [1, 2, 3])
def test_noise_free_target_of_very_few_features(feature_count):
    X = np.random.default_rng(0).normal(size=(30, feature_count))
    (claim,) = list_certified(CohortArrays(X, -X[:, -1], CONTINUOUS))
    assert (claim.features.tolist(), claim.sign) == ([feature_count - 1], -1)


def test_significant_pattern_is_the_partial_correlation():
    arrays, age = simulate_arrays(0), np.arange(80) % 2
    arrays = replace(arrays, y=arrays.y + 3 * age, confounds=pd.DataFrame({"age": age}))
    pattern = compute_significant_pattern(build_association_problem(arrays, 99), 0.05)
    t = sm.OLS(arrays.y, sm.add_constant(np.c_[age, arrays.X[:, 45]])).fit().tvalues[-1]
    assert pattern[45] == pytest.approx(t / np.sqrt(t**2 + 77), abs=1e-4)
    assert pattern[13] > 0 and not pattern[20:38].any()


@pytest.mark.parametrize("level", [0.01, 5])
def test_unreachable_level_is_an_error(level):
    candidates = build_candidates(DenseMatrix(np.eye(3) - 1 / 3))
    with pytest.raises(uf.InputError, match=f"`level={level:g}`.*39 rows"):
        certify_regions(candidates, np.ones(3), np.ones((39, 3)), degrees_of_freedom=2, level=level)


def test_vertex_areas_add_up_to_the_mesh():
    space = object.__new__(SurfaceSpace)
    corners = np.array([[0, 0, 0], [30, 0, 0], [0, 20, 0], [30, 20, 0.0]])
    vars(space).update(coordinates=corners, faces=np.array([[0, 1, 2], [1, 3, 2]]))
    vars(space)["mask"] = np.ones(4, bool)
    areas, unit = measure_features(space)
    assert unit == "cm²" and areas == pytest.approx([1, 2, 2, 1])


def test_effect_on_all_connections_of_a_region_is_named_by_that_region():
    regions = pd.DataFrame({"name": list("ABCDEFGHIJ"), "network": None})
    space = ConnectomeSpace(regions, "correlation", [], 1.0, [], has_diagonal=True)
    is_planted = (space.describe_features() == "C").any(axis=1).to_numpy()
    rng = np.random.default_rng(0)
    X = rng.normal(size=(100, len(is_planted)))
    arrays = CohortArrays(X, X @ is_planted + 2 * rng.normal(size=100), CONTINUOUS)
    matrix, b, null_targets, count = build_association_problem(arrays, 39)
    candidates = build_space_candidates(matrix, space)
    claim = certify_regions(candidates, b, null_targets, degrees_of_freedom=count).certificates[0]
    assert claim.certified and describe_extent(space, claim.features)[:2] == (["C"], 10)
    assert describe_extent(space, np.array([0, 54])).names == ["A – B", "J (diagonal)"]


def run_volume_study(weights, **options):
    rng = np.random.default_rng(0)
    volumes = gaussian_filter(rng.normal(size=(*weights.shape, 120)), (0.7, 0.7, 0.7, 0))
    signal = zscore(np.tensordot(weights, volumes, 3))
    ids = [f"sub-{index:03}" for index in range(120)]
    table = pd.DataFrame({"participant_id": ids, "outcome": 2 * signal + rng.normal(size=120)})
    to_image = partial(nib.Nifti1Image, affine=np.diag([10.0, 10, 10, 1]))
    if "atlas" in options:
        options["atlas"] = to_image(options["atlas"])
    images = to_image(np.float32(volumes))
    return uf.biomarker_study(table, images, target="outcome", **QUICK, **options)


def test_single_voxel_is_certified_and_saved_with_its_size_and_region():
    weights, atlas = np.zeros((6, 6, 4)), np.ones((6, 6, 4), np.int16)
    weights[4, 1, 2], atlas[3:] = -1, 2
    study = run_volume_study(weights, atlas=atlas, labels={1: "front", 2: "back"})
    (claim,) = study.certificates.query("certified").itertuples()
    assert (claim.regions, claim.sign, claim.peak) == ("back", "negative", "40 10 20")
    assert (claim.size, claim.unit) == (pytest.approx(1), "ml")
    assert np.array_equal(study.to_files()["claims.nii.gz"].get_fdata(), weights)
    assert study.regions.set_index("region")["certified"].to_dict() == {
        "back": "yes",
        "front": "no",
    }
    assert study.summary["focal_log_bayes_factor"] > 2 and "back (negative, 1 ml)" in study.headline


def test_diffuse_study_reports_its_pattern_and_no_region():
    study = run_volume_study(np.ones((6, 6, 4)) * (np.arange(4) < 2))
    assert study.summary["focal_log_bayes_factor"] < -2 and study.certificates.empty
    pattern = study.significant_pattern.get_fdata()
    assert pattern.max() > 0 and not pattern[..., 3].any() and not study.maps["claims"].any()
    assert "is diffuse" in study.headline and f"{np.count_nonzero(pattern)} ml" in study.headline
