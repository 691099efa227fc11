"""How accurate FICGraph is with default settings, as a Markdown table.

    python benchmarks/accuracy_graphs.py [simulated] [focus] [noise] [inference] [real]
                                         [baselines] [discount] [arrows]

The defaults were chosen on simulation seeds below 100, on subjects 1 to 6 of ds000220 and on the
nitime scan. The seeds here start at 1000. Real data is found through UMAX_FIC_DATA.
"""

import sys
import warnings
from itertools import product

import numpy as np
import pandas as pd
from harness import Skip, real_data
from scipy.signal import butter, sosfiltfilt
from sklearn.covariance import GraphicalLassoCV

from umax_fic import FICGraph, Network
from umax_fic.brain.simulate_series import compute_edge_f1, random_graph
from umax_fic.graphs.base import GraphEstimate, NodewiseGraph, select_active_volumes
from umax_fic.graphs.baselines import build_baseline_graphs
from umax_fic.graphs.chain_graph import compute_regression_coefficients
from umax_fic.graphs.group_tests import compare_edges
from umax_fic.graphs.lagged_design import build_lag_pairs
from umax_fic.graphs.multi_subject import build_subject_pairs, fit_group, pool_lag_pairs
from umax_fic.graphs.stability import compute_edge_stability
from umax_fic.graphs.uncertainty import compute_focus_intervals, select_focus_volumes
from umax_fic.studies.graph.narrative import MIN_ARROW_STABILITY

FOCUSES = {
    "default mode": "MedFC|PC|Precuneous|AG_.|PaCiG_.",
    "prefrontal": "MedFC|(FP|SFG|MidFG|IFG_tri|IFG_oper|FOrb)_.",
}


class SklearnGlassoGraph(NodewiseGraph):
    """scikit-learn's GraphicalLassoCV with its defaults, scored as any other graph."""

    def _estimate_graph(self, pairs):
        with warnings.catch_warnings(action="ignore"):
            B = compute_regression_coefficients(GraphicalLassoCV().fit(pairs.volumes).precision_)
        return GraphEstimate(B, 0 * B, 0 * B != 0)


def format_mean(values, digits=3):
    error = np.std(values, ddof=1) / np.sqrt(len(values))
    return f"{np.mean(values):.{digits}f} ± {error:.{digits}f}"


def count_edges(graph, kind="instant"):
    return (graph.edges_.kind == kind).sum()


def compute_true_means(truth, series):
    X, K = series.to_numpy(), truth.precision
    return X[1:] - (X[1:] - X[:-1] @ truth.lag.T) @ K / K.diagonal()


def measure_simulated():
    rows = []
    for seed in range(1000, 1020):
        truth = random_graph(68, seed)
        scan, new = truth.sample(240, seed), truth.sample(500, seed + 1000)
        graph = FICGraph().fit(scan)
        edges = compute_edge_f1(graph.instant_ != 0, truth.instant_edges)
        arrows = compute_edge_f1(graph.granger_, truth.lag_edges)
        rows.append([edges, arrows, SklearnGlassoGraph().fit(scan).mspe(new) / graph.mspe(new)])
    names = "F1 of undirected edges", "F1 of Granger edges", "GraphicalLassoCV's MSPE / ours"
    for name, values, target in zip(names, np.transpose(rows), (0.9, 0.76, 1.3), strict=True):
        yield f"20 simulations, 68 x 240: {name}", format_mean(values), f"at least {target}"


def measure_focus():
    rows = []
    for seed in range(1000, 1040):
        truth = random_graph(68, seed)
        scan, new = truth.sample(240, seed), truth.sample(4000, seed + 1000)
        networks = [np.arange(68) // 10 == k for k in (0, 1)]
        graphs = [FICGraph(Network(scan.columns[members])).fit(scan) for members in networks]
        errors = [
            ((g.predict(new) - compute_true_means(truth, new)) / g.scale_) ** 2 for g in graphs
        ]
        for k, members in enumerate(networks):
            volumes = select_active_volumes((new / new.std()).to_numpy()[1:], members)
            focused, other = (errors[j].to_numpy()[volumes] for j in (k, 1 - k))
            rows.append(
                [
                    other[:, members].mean() / focused[:, members].mean(),
                    other.mean() / focused.mean(),
                ]
            )
    for k, name in enumerate("AB"):
        ratios = np.transpose(rows[k::2])
        for scope, ratio in zip((f"{name}'s regions", "all regions"), ratios, strict=True):
            label = f"MSE on {scope} when {name} is active, other focus / focus {name}"
            yield (
                f"40 simulations: {label}",
                f"{format_mean(ratio)}; above 1 in {np.sum(ratio > 1)}",
                "above 1",
            )


def measure_noise():
    for volumes, p, tr in [(200, 68, 2), (120, 116, 2), (600, 40, 0.72), (200, 10, 2)]:
        band, densities = butter(4, [0.01, 0.08], "bandpass", fs=1 / tr, output="sos"), []
        for seed in range(1000, 1010):
            white = np.random.default_rng(seed).standard_normal((volumes, p))
            graph = FICGraph().fit(sosfiltfilt(band, white, axis=0))
            densities.append(
                np.array([count_edges(graph, "lag"), 2 * count_edges(graph)]) / (p * (p - 1))
            )
        label = (
            f"10 scans of band-passed noise, {p} x {volumes}, TR {tr} s: arrows, undirected edges"
        )
        yield label, "{:.2%}, {:.2%}".format(*np.mean(densities, axis=0)), "at most 2%, 5%"


def measure_inference():
    covered, has_discovery = [], []
    for seed in range(1000, 1040):
        truth = random_graph(68, seed)
        scan = truth.sample(240, seed)
        graph = FICGraph(Network(scan.columns[:10])).fit(scan)
        exact = (compute_true_means(truth, scan) - graph.center_) / graph.scale_
        mu = exact.mean(axis=0, where=select_focus_volumes(graph.focus, build_lag_pairs(scan)))
        table = compute_focus_intervals(graph, scan)
        covered.append(np.mean((table.low <= mu) & (mu <= table.high)))
    yield "40 simulations: coverage of 95% intervals for the focus", format_mean(covered), "0.95"
    for seed in range(1000, 1200):
        truth, cases = random_graph(15, seed), {k: k < 10 for k in range(20)}
        scans = {k: truth.sample(100 if cases[k] else 200, 20 * seed + k) for k in cases}
        tests = compare_edges(
            FICGraph().fit(pool_lag_pairs(build_subject_pairs(scans))), scans, cases
        )
        has_discovery.append(tests.significant.any())
    yield (
        "200 null studies with unequal scan lengths: any discovery",
        format_mean(has_discovery),
        "at most 0.05",
    )


def read_ds000220():
    """The scans of the anatomical regions, and the FOCUSES as networks."""
    files = sorted((real_data() / "ds000220").glob("sub-*_timeseries.tsv.gz"))
    scans = [pd.read_csv(file, sep="\t").iloc[:, 32:] for file in files]
    names = scans[0].columns
    return scans, {key: Network(names[names.str.fullmatch(text)]) for key, text in FOCUSES.items()}


def measure_baselines():
    scans, rows = read_ds000220()[0], {}
    for name, graph in ({"FIC graph": FICGraph()} | build_baseline_graphs()).items():
        rows[name] = np.array(
            [[graph.fit(x[:108]).mspe(x[108:]), count_edges(graph)] for x in scans]
        )
        error, edge_count = rows[name].mean(axis=0)
        excess = format_mean(rows["FIC graph"][:, 0] - rows[name][:, 0])
        result = f"{error:.3f}, {edge_count:.0f}; ours minus this {excess}"
        yield f"ds000220, {name}: MSPE, undirected edges", result, ""


def measure_discount():
    (scans, focuses), rows = read_ds000220(), {1: [], 10: []}
    for scan in scans:
        unfocused = FICGraph().fit(scan[:108])
        for network, focus_weight in product(focuses.values(), rows):
            graphs = FICGraph(network, focus_weight=focus_weight).fit(scan[:108]), unfocused
            members = scan.columns.isin(network.regions)
            terms = [np.hstack([g.instant_, g.lag_])[members] != 0 for g in graphs]
            residuals = [(g.predict(scan[108:]) - scan[109:].to_numpy()) / g.scale_ for g in graphs]
            errors = [np.mean(values.to_numpy()[:, members] ** 2) for values in residuals]
            rows[focus_weight].append([np.sum(terms[0] != terms[1]), terms[1].sum(), *errors])
    for focus_weight, values in rows.items():
        changed_count, term_count, focused_error, unfocused_error = np.mean(values, axis=0)
        yield (
            f"ds000220, focus_weight {focus_weight}: focus regions' terms changed; MSPE / no focus",
            f"{changed_count:.0f} of {term_count:.0f}; {focused_error / unfocused_error:.3f}",
            "",
        )


def measure_arrows():
    tables = []
    for seed in range(1000, 1010):
        truth = random_graph(40, seed)
        graph = FICGraph().fit(scan := truth.sample(150, seed))
        is_true = graph.gather_edge_values(truth.instant_edges, truth.lag_edges)
        edges = graph.edges_.assign(is_true=is_true, stability=compute_edge_stability(graph, scan))
        tables.append(edges.query("kind == 'lag' and granger"))
    arrows = pd.concat(tables)
    for is_drawn, rows in arrows.groupby(arrows["stability"] >= MIN_ARROW_STABILITY):
        name = f"10 simulations, 40 x 150: true among the arrows {'' if is_drawn else 'not '}drawn"
        yield name, f"{rows['is_true'].sum()} of {len(rows)}", ""


def measure_real():
    (scans, focuses), rows = read_ds000220(), []
    group = fit_group(FICGraph(), {k: scan[:108] for k, scan in enumerate(scans)})
    for k, scan in enumerate(scans):
        glasso, new, row = SklearnGlassoGraph().fit(scan[:108]), scan[108:], {}
        for name, network in (focuses | {"no": None}).items():
            graph = FICGraph(network).fit(scan[:108])
            row[f"{name} focus: MSPE / GraphicalLassoCV's", "at most 0.97"] = (
                graph.mspe(new, network),
                glasso.mspe(new, network),
            )
            row[f"{name} focus: edges / GraphicalLassoCV's", "at most 0.6"] = (
                count_edges(graph),
                count_edges(glasso),
            )
        alone = graph.mspe(new)
        row["MSPE borrowing from the others / alone", "at most 0.9"] = (
            group.subjects[k].mspe(new),
            alone,
        )
        row["MSPE of the one pooled graph / alone", ""] = group.pooled.mspe(new), alone
        rows.append(row)
    for name, target in rows[0]:
        values = np.array([row[name, target] for row in rows])
        ratios = [np.divide(*values[start:].mean(axis=0)) for start in (0, 6)]
        yield f"ds000220, {name}", "{:.3f} (subjects 7 to 12: {:.3f})".format(*ratios), target

    scan = pd.read_csv(real_data() / "nitime/fmri_timeseries.tsv", sep="\t").iloc[:, 3:]
    fic_graph, glasso = FICGraph().fit(scan[:187]), SklearnGlassoGraph().fit(scan[:187])
    ratios = (
        fic_graph.mspe(scan[187:]) / glasso.mspe(scan[187:]),
        count_edges(fic_graph) / count_edges(glasso),
    )
    yield "nitime: MSPE and edges / GraphicalLassoCV's", "{:.3f}, {:.3f}".format(*ratios), ""


def print_measurements(functions):
    """Print the rows of the `functions` that the command line names; by default, of all."""
    parts = {function.__name__.removeprefix("measure_"): function for function in functions}
    print("| Measure | Result (± standard error) | Target |\n|---|---|---|")
    for name in sys.argv[1:] or parts:
        try:
            for row in parts[name]():
                print("|", " | ".join(row), "|", flush=True)
        except Skip as reason:
            print(f"| {name} | skipped: {reason} | |")


if __name__ == "__main__":
    functions = [measure_simulated, measure_focus, measure_noise, measure_inference, measure_real]
    print_measurements([*functions, measure_baselines, measure_discount, measure_arrows])
