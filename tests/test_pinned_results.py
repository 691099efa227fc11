"""Seeded end-to-end results. A refactoring must not change them; a change of method updates them.

`python tests/test_pinned_results.py` rewrites the expected values.
"""

import json
from pathlib import Path

import numpy as np
import pytest
from sklearn.model_selection import KFold

import umax_fic as uf
from umax_fic.brain.simulate_series import demo_graph

EXPECTED_PATH = Path(__file__).parent / "data" / "pinned_results.json"
OPTIONS = {"folds": 3, "inner_folds": 3, "resamples": 2, "repeats": 1, "progress": False}


def summarise_map(study, *new_cohort):
    return {
        "scores": study.scores.select_dtypes("number")[:12],
        "performance": study.performance[["value", "low", "high"]],
        "regions": study.regions[["weight", "share", "stability"]][:3],
        "certificates": study.certificates[["price", "p_value"]][:3],
        "predictions": study.predict(*new_cohort).select_dtypes("number"),
    }


def run_classification():
    table, images, _ = uf.simulate_cohort(30, 30, "focal", resolution=16)
    new_table, new_images, _ = uf.simulate_cohort(3, 3, "focal", resolution=16, seed=1)
    study = uf.biomarker_study(table, images, target="group", confounds=["age", "sex"], **OPTIONS)
    return summarise_map(study, new_images, new_table)


def run_lesion_regression():
    rng, voxels = np.random.default_rng(0), np.indices((10, 10, 10))[..., None]
    distances = np.linalg.norm(voxels - rng.normal(4.5, 1.5, (3, 1, 1, 1, 80)), axis=0)
    masks = (distances < rng.uniform(2, 4, 80)).astype("uint8")
    severity = np.cbrt(masks.sum((0, 1, 2))) + 3 * masks[3, 4, 4] + rng.normal(size=80)
    table = uf.simulate_cohort(40, 40, resolution=16)[0].assign(severity=severity)
    options = OPTIONS | {"baselines": False, "permutations": 2}
    study = uf.biomarker_study(table, masks, target="severity", **options)
    return summarise_map(study, masks[..., :4]) | {"permutations": study.permutations}


def run_graph():
    truth = demo_graph()
    options = {"regions": truth.regions, "n_boot": 3, "baselines": False, "progress": False}
    study = uf.graph_study(truth.sample(200), "Default", **options)
    return {
        "edges": study.edges[["weight", "stability"]][:30],
        "regions": study.regions[["estimate", "low", "high", "ambiguity"]][:5],
        "comparison": study.comparison["mspe"],
    }


def run_estimator():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(60, 80))
    model = uf.UMAXRegressorCV(cv=KFold(3)).fit(X, X[:, :3].sum(1) + rng.normal(size=60))
    return {"coef": model.coef_[:10], "bounds": [model.certificate_.low, model.certificate_.high]}


CASES = [run_classification, run_lesion_regression, run_graph, run_estimator]


@pytest.mark.parametrize("run", CASES)
def test_results_are_unchanged(run):
    expected = json.loads(EXPECTED_PATH.read_text())[run.__name__]
    for name, values in run().items():
        np.testing.assert_allclose(np.ravel(values), expected[name], 1e-2, 2e-3, err_msg=name)


if __name__ == "__main__":
    results = {
        run.__name__: {name: np.ravel(values).round(5).tolist() for name, values in run().items()}
        for run in CASES
    }
    EXPECTED_PATH.write_text(json.dumps(results) + "\n")
