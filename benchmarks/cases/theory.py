"""The theory's public functions, and region certificates."""

from dataclasses import replace

import numpy as np
from cases.tuning import build_fold, simulate_for_size, simulate_smooth_images
from harness import case, pick


def build_lasso_set(X, y):
    """The set that the estimators use, its anchor, and the anchor's direction."""
    from umax_fic import SolutionSet
    from umax_fic.solvers.elastic_net import solve_lasso_path

    fold = build_fold(X, y)
    anchor = solve_lasso_path(fold.A, fold.b, 0.5 * fold.largest_penalty)[0].x
    S = SolutionSet(fold.A, fold.b, 2 * np.abs(anchor).sum(), 0)
    return replace(S, alpha2=S.misfit(anchor)), anchor, anchor / np.linalg.norm(anchor)


@case("in_rowspace and the rowspace component")
def time_rowspace_component(size, seed):
    from umax_fic import in_rowspace
    from umax_fic.unambiguous.relatives import rowspace_component

    S, anchor, _ = build_lasso_set(*simulate_for_size(size, seed))
    return {"ours": lambda: f"in the rowspace: {in_rowspace(S.A, rowspace_component(S.A, anchor))}"}


@case("relaxation curve, 6 points")
def time_relaxation_curve(size, seed):
    from umax_fic import relaxation_curve
    from umax_fic.unambiguous.statements import support

    S, _, c = build_lasso_set(*simulate_for_size(size, seed))
    deltas = np.linspace(0, S.alpha1, 6)

    def run_reference():
        for relaxed_set in (replace(S, alpha1=S.alpha1 + delta) for delta in deltas):
            width = c @ (support(relaxed_set, c)[0] - support(relaxed_set, -c)[0])
        return f"last width {width:.4f}"

    runners = {"ours": lambda: f"last width {relaxation_curve(S, c, deltas)[-1]:.4f}"}
    return runners | ({"CVXPY": run_reference} if size == "small" else {})


@case("ambiguity and UMAX under a group prior")
def time_group_prior(size, seed):
    from umax_fic import ambiguity, umax
    from umax_fic.unambiguous.norms import GroupLasso

    S, anchor, c = build_lasso_set(
        *simulate_smooth_images(seed, 50, pick(size, 200, 1_000, 10_000))
    )
    prior = GroupLasso(np.arange(len(c)) // 20)
    S = replace(S, prior=prior, alpha1=1.3 * prior.value(anchor))
    return {"ours": lambda: f"gap {umax(S, anchor, 0.5 * ambiguity(S, c).width).gap:.0e}"}


@case("minimax component")
def time_minimax_component(size, seed):
    from umax_fic.unambiguous.relatives import minimax_component

    S, anchor, _ = build_lasso_set(
        *simulate_smooth_images(seed, 50, pick(size, 200, 1_000, 10_000))
    )
    return {"ours": lambda: f"score {minimax_component(S) @ anchor:.4f}"}


@case("region certificates, 199 null targets")
def time_region_certificates(size, seed):
    from umax_fic.unambiguous.candidates import build_candidates, build_neighbourhood_atoms
    from umax_fic.unambiguous.region_certificates import certify_regions

    fold, rng = build_fold(*simulate_for_size(size, seed)), np.random.default_rng(seed)
    (m, n), permuted = fold.matrix.shape, np.array([rng.permutation(fold.b) for _ in range(199)])
    atoms = build_neighbourhood_atoms([(k, k + 1) for k in range(n - 1)], n)

    def run_package():
        candidates = build_candidates(fold.matrix, [atoms])
        claims, _ = certify_regions(candidates, fold.b, permuted, degrees_of_freedom=m - 1)
        return f"{sum(claim.certified for claim in claims)} certified"

    return {"ours": run_package}
