"""The accuracy of arrows, of one connection's estimate, and of the directed and task tests.

    python benchmarks/accuracy_directed.py [lags] [skewness] [halves] [connection] [level] [task]
                                           [power] [scan]

The defaults were chosen on simulation seeds below 150, on the even and odd subjects of
abide_series, and on the feedback networks of directed_series. The seeds here start at 1000.
`lags` needs tigramite, which is under the GPL and is no dependency of the package. Real data is
found through UMAX_FIC_DATA.
"""

from functools import cache
from time import process_time

import numpy as np
import pandas as pd
from accuracy_graphs import format_mean, print_measurements
from harness import Skip, real_data
from scipy.signal import lfilter
from scipy.stats import gamma, ttest_1samp

from umax_fic import FICGraph
from umax_fic.brain.simulate_series import random_graph
from umax_fic.graphs.column_blocks import TaskSeries
from umax_fic.graphs.connection import estimate_connection
from umax_fic.graphs.connectivity import compute_lagged_correlations
from umax_fic.graphs.designs import Design
from umax_fic.graphs.directed_tests import (
    build_directed_family,
    compare_directed,
    compute_task_tests,
    estimate_task_effects,
)
from umax_fic.graphs.direction import orient_by_skewness
from umax_fic.graphs.lagged_design import build_lag_pairs
from umax_fic.graphs.multi_subject import build_pooled_pairs, build_subject_pairs, pool_lag_pairs

NULL_STUDY_COUNT = 200


def simulate_two_lags(region_count, volume_count, seed):
    """A scan of a random chain graph with half of its arrows moved to lag 2, and its arrows."""
    truth, rng = random_graph(region_count, seed), np.random.default_rng(seed)
    is_late = truth.lag_edges & (rng.random(truth.lag.shape) < 0.5)
    X = rng.multivariate_normal(
        np.zeros(region_count), np.linalg.inv(truth.precision), volume_count + 200
    )
    for t in range(2, len(X)):
        X[t] += (truth.lag * ~is_late) @ X[t - 1] + (truth.lag * is_late) @ X[t - 2]
    return X[200:], np.hstack([truth.lag_edges & ~is_late, is_late])


def run_pcmci_plus(scan, level):
    """The lagged links of PCMCI+ with partial correlations, in the layout of `granger_`."""
    try:
        from tigramite.data_processing import DataFrame
        from tigramite.independence_tests.parcorr import ParCorr
        from tigramite.pcmci import PCMCI
    except ImportError as error:
        raise Skip("tigramite is not installed") from error
    graph = PCMCI(DataFrame(scan), ParCorr()).run_pcmciplus(tau_max=2, pc_alpha=level)["graph"]
    return np.hstack([graph[:, :, lag].T == "-->" for lag in (1, 2)])


def compute_two_lag_f1(estimate, arrows):
    estimate = estimate & ~np.tile(np.eye(len(arrows), dtype=bool), 2)
    return 2 * np.sum(estimate & arrows) / (estimate.sum() + arrows.sum())


def measure_lags():
    methods = {"FICGraph(n_lags=2)": lambda scan: FICGraph(n_lags=2).fit(scan).granger_}
    for level in (0.001, 0.01, 0.05):
        methods[f"PCMCI+, pc_alpha={level}"] = lambda scan, level=level: run_pcmci_plus(scan, level)
    for size in [(10, 200), (10, 500)]:
        cases = [simulate_two_lags(*size, seed) for seed in range(1000, 1010)]
        label = "10 simulations, {} x {}".format(*size)
        for name, fit in methods.items():
            start = process_time()
            scores = [compute_two_lag_f1(fit(scan), arrows) for scan, arrows in cases]
            seconds = (process_time() - start) / len(cases)
            yield f"{label}, {name}: F1; CPU seconds", f"{format_mean(scores)}; {seconds:.2f}", ""
        orders = [FICGraph(n_lags="auto").fit(scan).n_lags_ for scan, _ in cases]
        yield f"{label}: n_lags='auto' selects 2", f"{orders.count(2)} of 10", ""


@cache
def read_abide():
    files = sorted((real_data() / "abide_series/series").glob("*.tsv.gz"))
    return [pd.read_csv(file, sep="\t").to_numpy() for file in files]


def orient_edges(scans):
    """The [source, target] mask of the edges that skewness orients, and the number of edges."""
    pairs = build_pooled_pairs(dict(enumerate(scans)), None)
    first, second = np.nonzero(np.triu(pairs.drop_empty_regions(FICGraph().fit(pairs).instant_)))
    signs = orient_by_skewness(pairs, first, second)
    oriented = np.zeros((pairs.blocks.region_count,) * 2, bool)
    oriented[first, second], oriented[second, first] = signs > 0, signs < 0
    return oriented, len(first)


def measure_skewness():
    counts = []
    for file in sorted((real_data() / "directed_series").glob("feedback_*.npz")):
        with np.load(file) as data:
            oriented, truth = orient_edges(data["X"].astype(float))[0], data["graph"] != 0
        one_way = truth & ~truth.T
        masks = one_way, oriented & one_way, oriented.T & one_way, oriented & ~truth & ~truth.T
        counts.append([mask.sum() for mask in masks])
    total, right, wrong, indirect = np.sum(counts, axis=0)
    label = f"{len(counts)} feedback networks, 20 subjects"
    yield f"{label}: one-way edges right, wrong", f"{right}, {wrong} of {total}", "90%, at most 3%"
    yield f"{label}: oriented pairs without a true edge", str(indirect), ""
    oriented, edge_count = orient_edges(read_abide()[::4])
    yield "A quarter of abide_series: edges oriented", f"{oriented.sum()} of {edge_count}", "0"


def fit_arrows(scans):
    arrows = FICGraph().fit(build_pooled_pairs(dict(enumerate(scans)), None)).granger_
    return arrows & ~np.eye(len(arrows), dtype=bool)


def measure_halves():
    scans, counts = read_abide(), []
    for seed in range(1000, 1002):
        order = np.random.default_rng(seed).permutation(len(scans))
        first, second = ([scans[k] for k in half] for half in np.array_split(order, 2))
        arrows, other = fit_arrows(first), fit_arrows(second)
        gram, p = build_pooled_pairs(dict(enumerate(second)), None).gram, len(arrows)
        leads = np.sign(gram[:p, :p]) * (gram[:p, p:] - gram[p:, :p]) > 0
        masks = arrows, other, other.T, leads, fit_arrows([scan[::-1] for scan in first])
        counts.append([np.sum(arrows & mask) for mask in masks])
    total, same, opposite, leading, reversed_count = np.sum(counts, axis=0)
    label = f"2 random halvings of abide_series, {total} arrows"
    yield f"{label}: same, opposite arrow in the other half", f"{same}, {opposite}", "90% the same"
    yield f"{label}: same sign of lag asymmetry there", f"{leading / total:.1%}", "at least 90%"
    yield f"{label}: kept when time is reversed", str(reversed_count), "0"


def iterate_connection_cases(region_count, volume_count, factor_count, seeds):
    """Lag pairs, a connection, its kind and its true coefficient, with shared factors if any."""
    for seed in seeds:
        truth, rng = random_graph(region_count, seed), np.random.default_rng(seed)
        loadings = rng.normal(0, 0.7, (factor_count, region_count))
        X = truth.sample(volume_count + 20_000, seed)
        X += lfilter([1], [1, -0.4], rng.normal(size=(len(X), factor_count)), axis=0) @ loadings
        pairs, gram = build_lag_pairs(X[:volume_count]), build_lag_pairs(X[volume_count:]).gram
        K, p = np.linalg.inv(gram), region_count
        instant = -K[:p, :p] / K.diagonal()[:p, None]
        lagged = gram[:p, p:] @ np.linalg.inv(gram[p:, p:])
        kinds = {
            "an edge": (truth.instant_edges, instant, ""),
            "an absent edge": (truth.precision == 0, instant, ""),
            "an arrow": (truth.lag_edges, lagged, "[t-1]"),
        }
        for kind, (mask, coef, suffix) in kinds.items():
            i, j = rng.choice(np.argwhere(mask))
            yield pairs, f"R{i + 1} ~ R{j + 1}{suffix}", kind, coef[i, j]


def measure_connection(seeds=range(1000, 1100)):
    for setting in [(10, 400, 0), (30, 150, 0), (30, 150, 5)]:
        tables = [
            estimate_connection(pairs, connection).assign(kind=kind, expected=expected)
            for pairs, connection, kind, expected in iterate_connection_cases(*setting, seeds)
        ]
        rows = pd.concat(tables).eval(
            "error = 1000 * (estimate - expected) ** 2 \n covers = low <= expected <= high"
        )
        for kind, table in rows.groupby("kind"):
            means = table.groupby("method", sort=False)[["error", "covers"]].mean()
            label = "{} simulations, {} x {}, {} factors".format(len(seeds), *setting)
            errors = ", ".join(f"{value:.1f}" for value in means["error"])
            coverage = ", ".join(f"{value:.0%}" for value in means["covers"][:3])
            yield (
                f"{label}, {kind}: 1000 MSE; coverage",
                f"{errors}; {coverage}",
                ", ".join(means.index),
            )


def draw_scans(rng, subject_count, region_count):
    """Random subjects of abide_series with the same adjacent regions, 176 volumes each."""
    scans = [scan for scan in read_abide() if len(scan) >= 176 and np.isfinite(scan[0]).all()]
    start = rng.integers(90 - region_count)
    return [
        scans[k][:176, start : start + region_count]
        for k in rng.choice(len(scans), subject_count, False)
    ]


def run_directed_test(correlations, effects, seed):
    """Whether a network test, and whether a region pair, is significant between the two halves."""
    n, p = len(correlations), correlations[0].shape[1]
    design = Design(
        1.0 * (np.arange(n) < n / 2)[:, None], np.ones((n, 1)), np.arange(n), {"": np.ones(1)}
    )
    regions = pd.DataFrame(
        {"name": range(p), "network": np.where(np.arange(p) < p / 2, "a", "b"), "focus": 0.0}
    )
    family = build_directed_family(regions, 1, pd.Index(["task"] if effects else []))
    tests, edges = compare_directed(
        design, family, regions["name"], correlations, effects, seed, 399
    )
    return tests["p_value"].min() <= 0.05, edges["q_value"].min() <= 0.05


def measure_level():
    changes = {
        "unchanged": lambda scan, rng: scan,
        "halved": lambda scan, rng: scan[:88],
        "with white noise": lambda scan, rng: (
            scan + rng.normal(size=scan.shape) * np.linspace(0, 0.7, 16)
        ),
    }
    for name, change in changes.items():
        rejections = []
        for seed in range(1000, 1000 + NULL_STUDY_COUNT):
            scans = draw_scans(rng := np.random.default_rng(seed), 40, 16)
            scans[:20] = [change(scan, rng) for scan in scans[:20]]
            correlations = [compute_lagged_correlations([scan], 1) for scan in scans]
            rejections.append(run_directed_test(correlations, [], seed))
        label = f"{NULL_STUDY_COUNT} null splits, one group {name}: directed networks, pairs"
        yield label, "{:.1%}, {:.1%}".format(*np.mean(rejections, axis=0)), "at most 5%"


def add_task(scans, rng, effect=0.0):
    """`scans` whose regions all respond to a block design, each with its own delay and size.

    The task changes the coefficient of region 0 in region 1 by `effect`.
    """
    blocks, seconds = (np.arange(176) + rng.integers(20)) // 10 % 2, np.arange(0, 32, 2)
    task, p = lfilter(2 * gamma.pdf(seconds, 6), 1, blocks), scans[0].shape[1]
    responses = np.transpose(
        [lfilter(2 * gamma.pdf(seconds, peak), 1, blocks) for peak in rng.uniform(4.5, 7.5, p)]
    )
    subjects = {}
    for index, scan in enumerate(scans):
        scan = scan + responses * rng.normal(2, 0.5, p)
        scan[:, 1] += effect * (task - task.mean()) * scans[index][:, 0]
        subjects[index] = TaskSeries.from_inputs(scan, pd.DataFrame({"task": task}))
    return subjects


def run_gppi(subjects):
    """The p-value of a t-test over the subjects' interaction coefficients, from region 0 to 1."""
    coefficients = []
    for subject in subjects.values():
        scan, task = subject.runs[0], subject.conditions[0]["task"].to_numpy()
        columns = np.column_stack(
            [np.ones(len(task)), task, scan[:, 0], (task - task.mean()) * scan[:, 0]]
        )
        coefficients.append(np.linalg.lstsq(columns, scan[:, 1])[0][-1])
    return ttest_1samp(coefficients, 0).pvalue


def run_task_study(seed, effect):
    rng = np.random.default_rng(seed)
    subjects = add_task(draw_scans(rng, 16, 8), rng, effect)
    members = build_subject_pairs(subjects)
    pooled, pairs = pool_lag_pairs(members), list(members.values())
    coef = FICGraph().fit(pooled).coef_
    tests = compute_task_tests(pooled, pairs, coef)
    p_values = {
        "gPPI": run_gppi(subjects),
        "the focused test": estimate_connection(pooled, "1 ~ 0:task")["p_value"][0],
        "that pair in task_effects": tests.query("lag == 0 and source == 0 and target == 1")[
            "p_value"
        ].item(),
        "any pair in task_effects": tests["q_value"].min(),
    }
    results = {name: value <= 0.05 for name, value in p_values.items()}
    if not effect:
        correlations = [
            compute_lagged_correlations([scan_pairs.volumes], 1) for scan_pairs in pairs
        ]
        effects = [estimate_task_effects(scan_pairs, coef)[0] for scan_pairs in pairs]
        results["two groups, networks"], results["two groups, pairs"] = run_directed_test(
            correlations, effects, seed
        )
    return results


def report_task_studies(effect, study_count, target):
    seeds = range(1000, 1000 + study_count)
    for name, rate in pd.DataFrame([run_task_study(s, effect) for s in seeds]).mean().items():
        label = f"{study_count} studies of 16 real scans with co-activation, effect {effect}"
        yield f"{label}: {name}", f"{rate:.1%}", target


def measure_task():
    yield from report_task_studies(0.0, NULL_STUDY_COUNT, "at most 5%")


def measure_power():
    yield from report_task_studies(0.15, 60, "at least gPPI's")


def measure_scan():
    p_values = []
    for seed in range(1000, 1000 + NULL_STUDY_COUNT):
        rng = np.random.default_rng(seed)
        pairs = build_lag_pairs(add_task(draw_scans(rng, 1, 8), rng)[0])
        tests = compute_task_tests(pairs, [pairs], FICGraph().fit(pairs).coef_)
        focused = estimate_connection(pairs, "1 ~ 0:task")["p_value"][0]
        p_values.append([focused, tests["q_value"].min()])
    label = f"{NULL_STUDY_COUNT} single real scans with co-activation: the focused test, any pair"
    yield label, "{:.1%}, {:.1%}".format(*np.mean(np.array(p_values) <= 0.05, 0)), "at most 5%"


if __name__ == "__main__":
    arrows = [measure_lags, measure_skewness, measure_halves, measure_connection]
    print_measurements([*arrows, measure_level, measure_task, measure_power, measure_scan])
