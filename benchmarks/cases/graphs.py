"""FICGraph, and graphs of many subjects."""

import warnings
from importlib.util import find_spec

import numpy as np
import pandas as pd
from harness import case, pick, real_data


def simulate_scans(p, volumes, seed, subjects=1):
    from umax_fic.brain.simulate_series import random_graph

    truth = random_graph(p, seed)
    return {k: truth.sample(volumes, seed + k) for k in range(subjects + 1)}


def build_glasso_comparison(scan, new, include_glasso=True):
    from sklearn.covariance import GraphicalLassoCV

    from umax_fic import FICGraph, Network
    from umax_fic.graphs.chain_graph import compute_regression_coefficients

    def run_fic_graph():
        return f"MSPE {FICGraph(Network(scan.columns[:8])).fit(scan).mspe(new):.3f}"

    def run_glasso():
        X, Y = (((x - scan.mean()) / scan.std(ddof=0)).to_numpy() for x in (scan, new[1:]))
        with warnings.catch_warnings(action="ignore"):
            B = compute_regression_coefficients(GraphicalLassoCV().fit(X).precision_)
        return f"MSPE {np.mean((Y - Y @ B.T) ** 2):.3f}"

    return {"ours": run_fic_graph} | ({"GraphicalLassoCV": run_glasso} if include_glasso else {})


@case("FICGraph.fit")
def time_fic_graph(size, seed):
    p, volumes = pick(size, (68, 240), (448, 240), (1000, 1200))
    return build_glasso_comparison(
        *simulate_scans(p, volumes, seed).values(), include_glasso=size != "large"
    )


@case("FICGraph.fit on ds000220", sizes=["usual"])
def time_real_fic_graph(size, seed):
    file = real_data() / f"ds000220/sub-{seed % 12 + 1:02d}_timeseries.tsv.gz"
    scan = pd.read_csv(file, sep="\t").iloc[:, 32:]
    return build_glasso_comparison(scan[:108], scan[108:])


@case("FICGraph.fit with two lags")
def time_two_lags(size, seed):
    from accuracy_directed import compute_two_lag_f1, run_pcmci_plus, simulate_two_lags

    from umax_fic import FICGraph

    scan, arrows = simulate_two_lags(*pick(size, (10, 200), (20, 300), (40, 500)), seed)
    methods = {"ours": lambda: FICGraph(n_lags=2).fit(scan).granger_}
    if find_spec("tigramite"):
        methods["PCMCI+"] = lambda: run_pcmci_plus(scan, 0.01)
    return {
        name: lambda fit=fit: f"F1 {compute_two_lag_f1(fit(), arrows):.2f}"
        for name, fit in methods.items()
    }


@case("FICGraph.fit with a penalty")
def time_penalised_pilots(size, seed):
    from umax_fic import FICGraph

    scan, new = simulate_scans(pick(size, 28, 68, 448), 240, seed).values()
    return {
        name: lambda name=name: f"MSPE {FICGraph(penalty=name).fit(scan).mspe(new):.3f}"
        for name in ("l2", "l1", "scad")
    }


@case("graph baselines", sizes=("small", "usual"))
def time_baselines(size, seed):
    from umax_fic import FICGraph
    from umax_fic.graphs.baselines import build_baseline_graphs

    scan, new = simulate_scans(pick(size, 28, 150, None), 240, seed).values()
    graphs = {"ours": FICGraph()} | build_baseline_graphs(seed)
    return {
        name: lambda graph=graph: f"MSPE {graph.fit(scan).mspe(new):.3f}"
        for name, graph in graphs.items()
    }


@case("fit_group")
def time_fit_group(size, seed):
    from umax_fic import FICGraph
    from umax_fic.graphs.multi_subject import fit_group

    scans = simulate_scans(68, 240, seed, pick(size, 3, 12, 120))
    new = scans.pop(0)
    return {"ours": lambda: f"MSPE {fit_group(FICGraph(), scans).subjects[1].mspe(new):.3f}"}


@case("compare_edges")
def time_compare_edges(size, seed):
    from umax_fic import FICGraph
    from umax_fic.graphs.group_tests import compare_edges
    from umax_fic.graphs.multi_subject import build_subject_pairs, pool_lag_pairs

    scans = simulate_scans(68, 240, seed, pick(size, 7, 39, 399))
    graph, cases = (
        FICGraph().fit(pool_lag_pairs(build_subject_pairs(scans))),
        {k: k % 2 for k in scans},
    )
    return {"ours": lambda: f"{compare_edges(graph, scans, cases).significant.sum()} false"}


def fit_simulated_graph(size, seed):
    from umax_fic import FICGraph

    scan = simulate_scans(pick(size, 28, 68, 448), 240, seed)[0]
    return FICGraph().fit(scan), scan


@case("edge_stability")
def time_edge_stability(size, seed):
    from umax_fic.graphs.stability import compute_edge_stability

    graph, scan = fit_simulated_graph(size, seed)
    return {"ours": lambda: f"mean stability {compute_edge_stability(graph, scan).mean():.2f}"}


@case("focus_intervals")
def time_focus_intervals(size, seed):
    from umax_fic.graphs.uncertainty import compute_focus_intervals

    graph, scan = fit_simulated_graph(size, seed)
    return {
        "ours": lambda: (
            f"width {compute_focus_intervals(graph, scan).eval('high - low').mean():.2f}"
        )
    }
