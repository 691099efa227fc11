"""More subjects than features: every method sees compressed rows, and must not notice."""

import tracemalloc

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from sklearn.decomposition import PCA
from sklearn.linear_model import Lasso, LogisticRegression, Ridge
from typer.testing import CliRunner

import umax_fic as uf
from umax_fic.cli import app
from umax_fic.core.arrays import normalise_rows
from umax_fic.model_selection.preprocessing import TrainingFold, build_training_fold
from umax_fic.model_selection.targets import BINARY
from umax_fic.unambiguous.grid import UMAXGrid
from umax_fic.validation.baselines import build_baseline_methods


def simulate_table(row_count, column_count=12, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(row_count, column_count)) + rng.normal(size=(row_count, 1))
    return X, X[:, :4] @ [1.0, -1.0, 0.5, 0.3] + 2 * rng.normal(size=row_count)


def test_baselines_match_scikit_learn_on_all_rows():
    X, y = simulate_table(2400)
    fold, methods = build_training_fold(X, y > 0), build_baseline_methods(BINARY)
    A, b, labels = fold.A.astype(float), fold.b, y > 0
    penalty = 0.2 * np.abs(b @ A).max()
    pca = PCA(2).fit(A)
    logistic = LogisticRegression(
        solver="saga", C=0.4 / (penalty * labels.std()), l1_ratio=0.4, tol=1e-8, max_iter=1000
    )
    cases = {
        "ridge": ({"penalty": 100}, Ridge(100 * np.sum(A**2) / 2400).fit(A, b).coef_),
        "lasso": ({"penalty": 0.2}, Lasso(penalty / 2400, tol=1e-10).fit(A, b).coef_),
        "PCA": ({"components": 2}, np.linalg.lstsq(pca.transform(A), b)[0] @ pca.components_),
        "logistic elastic net": (
            {"penalty": 0.2, "l1_ratio": 0.4},
            logistic.fit(A, labels).coef_[0],
        ),
    }
    for name, (params, expected) in cases.items():
        actual = normalise_rows(methods[name](fold, [params])[0])
        assert np.allclose(actual, normalise_rows(expected), atol=0.01), name


def test_compression_does_not_change_any_setting_of_umax(monkeypatch):
    X, y = simulate_table(150)
    X[:, 11] = X[:, 10]
    method = UMAXGrid(blocks=np.arange(12) // 6)
    compressed = method(build_training_fold(X, y), method.build_grid(), 1e-4)
    monkeypatch.setattr(TrainingFold, "is_tall", False)
    expected = method(build_training_fold(X, y), method.build_grid(), 1e-4)
    assert np.allclose(normalise_rows(compressed), normalise_rows(expected), atol=5e-3)


@pytest.mark.parametrize("column_spread", [1, 1e-3])
def test_certificate_has_the_bounds_of_cvxpy_on_all_rows(column_spread):
    X, y = simulate_table(300)
    X[:, 5] = X[:, 4] + column_spread * X[:, 5]
    certificate = uf.UMAXRegressorCV().fit(X, y).certificate_
    S, x = certificate.build_solution_set(X, y), cp.Variable(12)
    constraints = [cp.norm1(x) <= S.alpha1, cp.norm2(S.A.astype(float) @ x - S.b) <= S.alpha2]
    low, high = (
        cp.Problem(objective(certificate.component @ x), constraints).solve("CLARABEL")
        for objective in (cp.Minimize, cp.Maximize)
    )
    assert certificate.verify_bounds(X, y) and certificate.gap <= 1e-4
    assert np.allclose([certificate.low, certificate.high], [low, high], atol=2e-4 * S.alpha1)


def test_study_allocates_no_matrix_of_subjects_by_subjects():
    X, y = simulate_table(7000)
    ids = pd.Index([f"sub-{row}" for row in range(len(y))], name="participant_id")
    participants = pd.DataFrame({"outcome": y}, ids).reset_index()
    features = pd.DataFrame(X, ids).add_prefix("region_")
    options = {"target": "outcome", "folds": 2, "inner_folds": 2, "resamples": 1, "progress": False}
    uf.biomarker_study(participants[:60], features=features[:60], repeats=1, **options)  # imports
    tracemalloc.start()
    study = uf.biomarker_study(participants, features=features, **options)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 2 * len(y) ** 2  # half of one such matrix in single precision
    signal_variance = 1 + 1 + 0.25 + 0.09 + 0.8**2
    expected_r = np.sqrt(signal_variance / (signal_variance + 4))
    assert study.summary["r"] == pytest.approx(expected_r, abs=0.02)


def test_dry_run_samples_a_large_cohort(tmp_path):
    X, y = simulate_table(900)
    ids = pd.Index([f"sub-{row}" for row in range(len(y))], name="participant_id")
    pd.DataFrame({"outcome": y}, ids).to_csv(participants := tmp_path / "participants.csv")
    pd.DataFrame(X, ids).add_prefix("region_").to_csv(features := tmp_path / "features.csv")
    arguments = ["map", participants, "--features", features, "--target", "outcome", "--dry-run"]
    run = CliRunner().invoke(app, list(map(str, arguments)))
    assert run.exit_code == 0, run.output
    assert "Subjects: 900" in run.stdout and "Time: about" in run.stdout
