"""Covariates, scores, several groups and visits; network tests; each scan's own numbers."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy.io import savemat
from scipy.signal import lfilter
from typer.testing import CliRunner

import umax_fic as uf
from umax_fic.brain.series import read_series
from umax_fic.brain.simulate_series import random_graph
from umax_fic.cli import app
from umax_fic.graphs.connectivity import compute_scan_correlations
from umax_fic.graphs.designs import Design, estimate_effect
from umax_fic.graphs.network_tests import build_test_family, compare_networks
from umax_fic.studies.graph.config import GraphConfig
from umax_fic.studies.graph.plan import plan_graph_study

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

NAMES = [f"R{k}" for k in range(1, 9)]
FOCUS = NAMES[:3]
REGIONS = pd.DataFrame({"name": NAMES, "network": None, "focus": [1.0] * 3 + [0.0] * 5})
OPTIONS = {"baselines": False, "n_boot": 0, "n_subject_graphs": 2, "progress": False}


def simulate_scan(seed, coupling=0.0):
    """The focus regions share a signal: their correlation is `coupling`."""
    signals = lfilter([1], [1, -0.5], np.random.default_rng(seed).standard_normal((120, 9)), 0)
    signals[:, :3] += np.sqrt(coupling / (1 - coupling)) * signals[:, 8:]
    return pd.DataFrame(signals[:, :8], columns=NAMES)


def build_plan(series, table, **options):
    return plan_graph_study(GraphConfig(series, participants=table, progress=False, **options))


def run_focus_test(series, table, **options):
    plan = build_plan(series, table, **options)
    visits = {each.subject: each.split_visits() for each in plan.series}
    runs = [[run.to_numpy() for run in visits[name][visit]] for name, visit in plan.design.scans]
    tests, _ = compare_networks(
        plan.design.model, list(map(compute_scan_correlations, runs)), REGIONS
    )
    return tests.set_index("label").loc["within focus"]


def test_a_covariate_removes_a_confounded_effect():
    is_case = np.arange(40) < 20
    site = is_case ^ (np.arange(40) % 5 == 0)
    series = {k: simulate_scan(k, 0.1 + 0.4 * site[k]) for k in range(40)}
    table = pd.DataFrame({"id": range(40), "y": 1 * is_case, "site": 1 * site})[::-1]
    assert run_focus_test(series, table, target="y", sites=False).p_value < 0.01
    adjusted = run_focus_test(series, table, target="y")
    assert adjusted.p_value > 0.2 and adjusted.low < 0 < adjusted.high


def test_a_score_and_three_groups_recover_their_effects():
    score = np.linspace(0, 40, 30)
    series = {k: simulate_scan(k, score[k] / 100) for k in range(30)}
    table = pd.DataFrame({"id": range(30), "score": score, "group": np.repeat(["b", "a", "c"], 10)})
    slope = run_focus_test(series, table, target="score")
    assert slope.p_value < 0.01 and slope.low < 0.01 < slope.high
    groups = run_focus_test(series, table, target="group")
    assert groups.p_value < 0.01 and groups.contrast == "c − b"
    assert groups.low < (score[20] - score[0]) / 100 < groups.high


@cache
def simulate_visits():
    """Subjects differ widely. The 12 cases' coupling rises by 0.25 at the second visit."""
    baselines = np.tile(np.linspace(0, 0.6, 12), 2)
    series = {
        f"sub-zq{k}": {
            "pre": simulate_scan(k, base),
            "post": simulate_scan(50 + k, base + 0.25 * (k < 12)),
        }
        for k, base in enumerate(baselines)
    }
    table = pd.DataFrame(
        {"id": np.repeat(list(series), 2), "session": ["ses-pre", "ses-post"] * 24}
    )
    return series, table.assign(group=np.repeat(["case", "control"], 24))


def test_visits_are_compared_within_subjects():
    series, table = simulate_visits()
    paired = run_focus_test(series, table[:24], target="session", positive="ses-post")
    assert paired.p_value < 0.01 and paired.low < 0.25 < paired.high < paired.low + 0.15
    change = run_focus_test(series, table, target="group", time="session")
    assert change.contrast == "case − control, change from ses-pre to ses-post"
    assert change.p_value < 0.01 and change.low < 0.25 < change.high
    assert run_focus_test(series, table[24:], target="session", positive="ses-post").p_value > 0.1


def test_a_long_table_keeps_its_visits():
    keys = [(subject, visit) for subject in ("a", "b") for visit in (10, 2)]
    scans = {key: simulate_scan(seed) for seed, key in enumerate(keys)}
    table = pd.concat(scans, names=["subject", "session", "volume"]).reset_index()
    visits = read_series(table)[1].split_visits()
    assert list(visits) == ["2", "10"]
    np.testing.assert_allclose(visits["10"][0], scans["b", 10])


@pytest.mark.filterwarnings("error")
def test_effects_equal_those_of_a_statsmodels_formula():
    table = pd.DataFrame(np.random.default_rng(0).standard_normal((30, 3)), columns=list("xyz"))
    table.loc[3, "y"] = np.nan
    nuisance = np.column_stack([np.ones(30), table.z, table.index == 7])
    design = Design(table[["x"]].to_numpy(), nuisance, np.arange(30), {"x": np.ones(1)})
    effect = estimate_effect(design, table.y.to_numpy())
    expected = (
        smf.ols("y ~ x + z", table.drop(7)).fit(cov_type="HC3", use_t=True).conf_int().loc["x"]
    )
    np.testing.assert_allclose([effect["low"], effect["high"]], expected)


def test_level_holds_under_unequal_noise_length_and_regions():
    truth, rng = random_graph(8), np.random.default_rng(0)
    scans = [truth.sample(200, seed).to_numpy() for seed in range(400)]
    degraded = [
        s[:60] + s.std() * np.linspace(1, 0, 8) * rng.standard_normal((60, 8)) for s in scans[200:]
    ]
    for scan in degraded[::2]:
        scan[:, 1] = np.nan
    pools = [
        [compute_scan_correlations([scan]) for scan in pool] for pool in (degraded, scans[:200])
    ]
    design = Design(
        1.0 * (np.arange(45) < 15)[:, None], np.ones((45, 1)), np.arange(45), {"": np.ones(1)}
    )
    rejection_count = 0
    for seed in range(30):
        sample = [
            pool[k]
            for pool, n in zip(pools, (15, 30), strict=True)
            for k in rng.permutation(200)[:n]
        ]
        rejection_count += (
            compare_networks(design, sample, REGIONS, seed, 199)[0].p_value.min() <= 0.05
        )
    assert rejection_count <= 4


def test_a_region_that_a_whole_group_lacks_is_not_tested():
    scans = [simulate_scan(k).assign(**{"R1": np.nan} if k < 8 else {}) for k in range(16)]
    design = Design(
        np.repeat([[1.0], [0]], 8, 0), np.ones((16, 1)), np.arange(16), {"": np.ones(1)}
    )
    correlations = [compute_scan_correlations([scan.to_numpy()]) for scan in scans]
    tests, edges = compare_networks(design, correlations, REGIONS)
    assert edges.p_value.isna().equals(edges.source == "R1")
    assert tests.set_index("label").region_pairs["within focus"] == 1


def test_the_family_is_restricted_to_the_focus():
    regions = REGIONS.assign(network=["A", "A", "B", "B", "C", "C", None, None])
    family = build_test_family(regions)
    assert len(family) == 28 - 10 and "B – C" not in set(family.networks)
    assert {"within A", "A – focus", "focus – B", "A – other"} < set(family.networks)
    assert set(build_test_family(REGIONS.assign(focus=0.0)).networks) == {"within all regions"}


def test_scan_tables_are_saved_and_never_exported(tmp_path):
    series, table = simulate_visits()
    study = uf.graph_study(
        series, FOCUS, participants=table, target="group", time="session", **OPTIONS
    )
    alone = uf.graph_study(series["sub-zq3"]["post"], **OPTIONS).connectivity
    assert study.connectivity.shape == (48, 28) and "q_value" not in study.edges
    np.testing.assert_array_equal(study.connectivity.loc[("sub-zq3", "post")], alone.iloc[0])
    assert study.subject_edges.subject.nunique() == 2 and study.summary["n_pairs"] == 48 * 119
    loaded, exported = uf.load(study.save(tmp_path / "a")), study.export_model(tmp_path / "b")
    for name in ["connectivity", "graph_metrics", "reliability", "network_tests", "edge_tests"]:
        pd.testing.assert_frame_equal(getattr(loaded, name), getattr(study, name))
    assert all(
        text in study.report for text in ["Test-retest", "within focus", "random sample of 2"]
    )
    assert not any(b"sub-zq" in path.read_bytes() for path in exported.rglob("*.*"))
    assert uf.load(exported).connectivity.empty and len(uf.load(exported).network_tests)


def test_command_line_reads_visits_and_covariates(tmp_path):
    series, table = simulate_visits()
    for subject in list(series)[8:16]:
        for visit, scan in series[subject].items():
            scan.to_csv(tmp_path / f"{subject}_ses-{visit}_timeseries.csv", index=False)
    table.assign(age=np.r_[np.arange(31), [np.nan] * 17]).to_csv(
        tmp_path / "people.csv", index=False
    )
    arguments = ["graph", f"{tmp_path}/sub-*", "--participants", f"{tmp_path}/people.csv"]
    result = CliRunner().invoke(
        app, [*arguments, "--target", "group", "--covariates", "age", "--dry-run"]
    )
    text = " ".join(result.stdout.split())
    assert "between subjects, in 15 visits, adjusted for age" in text
    assert "sub-zq15, visit post (no value of age" in text


@pytest.mark.parametrize(
    "options, message",
    [
        ({"covariates": "copy"}, "does not vary once `covariates` and `sites` .copy"),
        ({"covariates": "agee"}, "agee"),
        ({"time": "age"}, "repeated visits"),
        ({"visit": "age"}, "ses- label"),
    ],
)
def test_invalid_designs_are_refused(options, message):
    table = pd.DataFrame({"id": range(8), "y": [0, 1] * 4, "copy": ["a", "b"] * 4, "age": range(8)})
    with pytest.raises(uf.InputError, match=message):
        build_plan({k: simulate_scan(k) for k in range(8)}, table, target="y", **options)


@pytest.mark.parametrize("focus", ["DefaultMode", "networks.DefaultMode"])
def test_conn_network_names_are_a_focus(tmp_path, focus):
    names = ["DefaultMode.MPFC (1,55,-3)", "DefaultMode.PCC (1,-61,38)", "Salience.ACC (0,22,35)"]
    scan = simulate_scan(0).iloc[:, :5].set_axis([*names, "FP r", "FP l"], axis=1)
    assert build_plan(scan, None, focus=focus).focus.regions == tuple(names[:2])
    cells = {
        "names": [f"networks.{name}" for name in names] + ["atlas.FP r", "atlas.FP l"],
        "data": list(scan.to_numpy().T),
        "xyz": list(np.ones((5, 3))),
    }
    variables = {key: pd.Series(values, dtype=object).to_numpy() for key, values in cells.items()}
    savemat(path := tmp_path / "ROI_Subject001_Session001.mat", variables)
    assert len(read_series(path)[0].regions) == 2
    assert build_plan(path, None, focus=focus).focus.regions == tuple(names[:2])
