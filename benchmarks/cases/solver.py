"""The cone solver: against CVXPY and against the hardware."""

import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
from cases.theory import build_lasso_set
from cases.tuning import simulate_for_size
from harness import case, pick, real_data


def load_lesion_problem(seed, m, n):
    """Return S and the NIHSS anchor: `m` SOOP subjects, `n` 3 mm voxels with 5 or more lesions."""
    from umax_fic.brain.cohort import plan_cohort, read_cohort
    from umax_fic.brain.features.volume import VolumeReader

    soop, cache_path = real_data() / "soop", Path(tempfile.gettempdir()) / "umax-fic-soop-3mm.npz"
    if not cache_path.exists():
        images = str(soop / "lesions" / "*.nii.gz")
        cohort = read_cohort(
            plan_cohort(
                soop / "participants.tsv",
                VolumeReader(images, resolution=3),
                target="nihss",
            )
        )
        np.savez(cache_path, X=cohort.X, y=cohort.y)
    rng, data = np.random.default_rng(seed), np.load(cache_path)
    rows = rng.permutation(len(data["y"]))[:m]
    X, b = data["X"][rows], data["y"][rows].astype(float)
    X = X[:, np.sort(rng.permutation(np.flatnonzero((X > 0).sum(axis=0) >= 5))[:n])].astype(float)
    return build_problem(np.asfortranarray((X - X.mean(axis=0)) / X.std(axis=0)), b - b.mean())


def build_problem(A, b):
    from umax_fic import SolutionSet
    from umax_fic.solvers.elastic_net import solve_lasso_path

    anchor = solve_lasso_path(A, b, 0.5 * np.abs(b @ A).max())[0].x
    return SolutionSet(A, b, 2 * np.abs(anchor).sum(), np.linalg.norm(A @ anchor - b)), anchor


def compute_width(S, anchor):
    from umax_fic import ambiguity

    return ambiguity(S, anchor / np.linalg.norm(anchor)).width


def build_umax_run(S, anchor, eps, eta=0.0):
    from umax_fic import umax

    def run():
        u = umax(S, anchor, eps, eta)
        return f"objective {u.objective:.6g}, gap {u.gap:.0e}, {np.count_nonzero(u.c)} voxels"

    return run


@case("one UMAX solve, 208 x 2,000 SOOP voxels", sizes=("usual",))
def time_single_solve(size, seed):
    import cvxpy as cp

    S, anchor = load_lesion_problem(seed, 208, 2_000)
    eps, k, A = 0.4 * compute_width(S, anchor), np.linalg.norm(anchor), S.A / np.sqrt(208)
    b, alpha2 = S.b / (k * np.sqrt(208)), S.alpha2 / (k * np.sqrt(208))

    def build_cvxpy_run(solver, **accuracy):
        def run():
            c, y = cp.Variable(len(anchor)), cp.Variable((2, 208))
            width_bound = sum(
                b @ y[i] + S.alpha1 / k * cp.norm_inf(s * c - y[i] @ A) + alpha2 * cp.norm2(y[i])
                for i, s in enumerate([1, -1])
            )
            problem = cp.Problem(
                cp.Maximize(anchor / k @ c), [width_bound <= eps / k, cp.norm2(c) <= 1]
            )
            problem.solve(solver, **accuracy)
            excess = max(width_bound.value * k / eps, np.linalg.norm(c.value), 1)
            return f"objective {anchor @ c.value / excess:.6g} once made feasible"

        return run

    return {
        "ours": build_umax_run(S, anchor, eps),
        "CVXPY, Clarabel": build_cvxpy_run(
            "CLARABEL", tol_gap_rel=1e-4, tol_gap_abs=1e-5, tol_feas=1e-5
        ),
        "CVXPY, SCS": build_cvxpy_run("SCS", eps=1e-5),
        "CVXPY, SCS, looser": build_cvxpy_run("SCS", eps=1e-4),
    }


@case("ambiguity")
def time_ambiguity(size, seed):
    from umax_fic import ambiguity

    S, _, c = build_lasso_set(*simulate_for_size(size, seed))
    return {"ours": lambda: f"gap {ambiguity(S, c).gap:.0e}"}


@case("UMAX, without and with eta")
def time_umax(size, seed):
    S, anchor, _ = build_lasso_set(*simulate_for_size(size, seed))
    eps = 0.4 * compute_width(S, anchor)
    return {
        "ours": build_umax_run(S, anchor, eps),
        "with eta": build_umax_run(S, anchor, eps, 0.02 * abs(anchor).max()),
    }


@case("UMAX with alpha2 = 0")
def time_exact_fit_umax(size, seed):
    from umax_fic.solvers.cone.support_function import solve_basis_pursuit

    rng = np.random.default_rng(seed)
    A = rng.choice([-1.0, 1.0], pick(size, (20, 100), (100, 2_000), (100, 20_000)))
    S, _ = build_problem(np.asfortranarray(A), A[:, : len(A) // 4].sum(axis=1))
    anchor = solve_basis_pursuit(S.A, S.b, 0.0)
    S = replace(S, alpha1=1.2 * np.abs(anchor).sum(), alpha2=0.0)
    return {"ours": build_umax_run(S, anchor, 0.4 * compute_width(S, anchor))}


@case("the solver's scan of 208 x 400,000 voxels", sizes=("usual",))
def time_column_scan(size, seed):
    from umax_fic.solvers.column_products import DenseMatrix

    rng = np.random.default_rng(seed)
    At, y = rng.standard_normal((400_000, 208), np.float32), rng.standard_normal(208)
    columns, matrix, y_float32 = np.arange(len(At)), DenseMatrix(At.T), y.astype(np.float32)
    return {
        "ours": lambda: matrix.correlate_columns(columns, y),
        "BLAS, in single precision": lambda: At @ y_float32,
        "reading the memory": lambda: At.view(np.int64).sum(),
    }


@case("the solver's Gram matrix of 208 x 8,000 voxels", sizes=("usual",))
def time_gram_matrix(size, seed):
    from umax_fic.solvers.column_products import DenseMatrix, GramUpdater

    At = np.random.default_rng(seed).standard_normal((8_000, 208))
    return {
        "ours": lambda: GramUpdater(DenseMatrix(At.T)).update_gram(np.arange(8_000)),
        "BLAS": lambda: At.T @ At,
    }
