"""Certificates and permutation p-values when only the images' variance depends on the target."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

from umax_fic.core.arrays import normalise_rows
from umax_fic.model_selection.targets import BINARY, CONTINUOUS
from umax_fic.studies.biomarker.locations import compute_significant_pattern
from umax_fic.unambiguous.candidates import build_candidates
from umax_fic.unambiguous.dictionaries import build_region_atoms
from umax_fic.unambiguous.region_certificates import certify_regions
from umax_fic.validation.baselines import build_baseline_methods
from umax_fic.validation.cohort_arrays import CohortArrays
from umax_fic.validation.significance import _studentize_correlations, run_permutation_test
from umax_fic.validation.wild_bootstrap import build_association_problem, draw_wild_targets

LABELS = np.arange(100) // 5 + 1


def simulate_arrays(seed, target=BINARY, effect=0.0, excess_noise=1.5):
    rng = np.random.default_rng(seed)
    y = 1.0 * (np.arange(120) < 15) if target.classes else rng.normal(size=120)
    X = rng.normal(size=(120, 100)) * (1 + excess_noise * y**2)[:, None]
    return CohortArrays(X + effect * np.outer(y, LABELS == 3), y, target)


def find_certified_regions(arrays, labels=LABELS):
    matrix, b, null_targets, count = build_association_problem(arrays, 39)
    candidates = build_candidates(matrix, [build_region_atoms(labels[None])])
    claims, _ = certify_regions(candidates, b, null_targets, degrees_of_freedom=count)
    return [(set(labels[claim.features]), claim.sign) for claim in claims if claim.certified]


@pytest.mark.parametrize("target", [BINARY, CONTINUOUS])
def test_unequal_variance_is_rarely_certified(target):
    """Permuted targets certify a region in many of these simulated studies."""
    cohorts = [simulate_arrays(seed, target) for seed in range(20)]
    assert sum(bool(find_certified_regions(arrays)) for arrays in cohorts) <= 3


def test_mean_difference_in_a_noisier_class_is_certified():
    assert find_certified_regions(simulate_arrays(0, effect=1.5, excess_noise=0.3)) == [({3}, 1)]


def test_significant_pattern_ignores_a_much_noisier_class():
    def find_pattern(seed, effect):
        problem = build_association_problem(simulate_arrays(seed, effect=effect), 99)
        return compute_significant_pattern(problem, 0.05)

    assert sum(find_pattern(seed, 0).any() for seed in range(100)) <= 10
    assert set(LABELS[find_pattern(1, 3) > 0]) == {3}


def test_lesion_size_alone_is_rarely_certified():
    voxels, certified_count = np.indices((12, 12, 12)).reshape(3, -1).T, 0
    labels = voxels // 4 @ [9, 3, 1] + 1
    for seed in range(20):
        rng = np.random.default_rng(seed)
        centers, radii = rng.normal(5.5, 1.5, (200, 1, 3)), rng.uniform(1, 5, (200, 1))
        masks = np.linalg.norm(voxels - centers, axis=-1) <= radii
        volume = masks.sum(1)
        confounds = pd.DataFrame({"size": np.cbrt(volume), "squared": np.cbrt(volume) ** 2})
        y = np.sqrt(volume) + rng.normal(0, 3, 200)
        arrays = CohortArrays(masks / volume[:, None] ** 0.25, y, CONTINUOUS, confounds)
        certified_count += bool(find_certified_regions(arrays, labels=labels))
    assert certified_count <= 3


def test_wild_targets_preserve_the_design():
    rng, subject = np.random.default_rng(0), np.repeat(np.arange(40), 2)
    age, site = rng.normal(size=40)[subject], subject % 3
    y = age + site + rng.normal(size=40)[subject]
    arrays = CohortArrays(
        rng.normal(size=(80, 5)), y, CONTINUOUS, pd.DataFrame({"age": age}), subject, site
    )
    draws, design = draw_wild_targets(arrays, arrays.X, 30), np.c_[age, np.eye(3)[site]]
    assert np.allclose(draws @ design, y @ design) and np.allclose(draws.std(1), y.std())
    assert np.allclose(draws[:, ::2], draws[:, 1::2]) and draws.std(0).min() > 0
    assert np.allclose(draws[:5], draw_wild_targets(arrays, arrays.X, 5))


def test_wild_targets_keep_group_means_if_the_target_varies_within_groups():
    y, groups = np.random.default_rng(0).normal(size=30), np.arange(30) // 10
    draws = draw_wild_targets(
        CohortArrays(np.eye(30), y, CONTINUOUS, groups=groups), np.eye(30), 200
    )
    assert np.allclose(draws @ np.eye(3)[groups], y @ np.eye(3)[groups])
    assert len(np.unique(draws.round(6), axis=0)) == 200


def test_studentized_correlation_matches_cluster_robust_regression():
    part, target = normalise_rows(np.random.default_rng(0).normal(size=(2, 60)))
    item = np.arange(60) // 3
    options = {"groups": item, "use_correction": False}
    expected = sm.OLS(part, target).fit(cov_type="cluster", cov_kwds=options).tvalues
    assert _studentize_correlations(part[None], target, item) == pytest.approx(expected)


def test_unequal_variance_rarely_gives_a_significant_region():
    method = build_baseline_methods(BINARY)["correlation map"]
    options = {"folds": 2, "inner_folds": 2}
    tests = [
        run_permutation_test(
            simulate_arrays(seed), method, n_permutations=9, labels=LABELS, **options
        )
        for seed in range(20)
    ]
    assert sum(test.regions["p_value"].min() <= 0.1 for test in tests) <= 5
