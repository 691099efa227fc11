"""The summary of a graph study agrees with its tables, and its export describes no individual."""

import re

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

import umax_fic as uf

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

OPTIONS = {"baselines": False, "n_boot": 0, "n_subject_graphs": 2, "progress": False}
NAMES = list("ABCDEF")


def run_study(scans, case_count, **options):
    series = {f"sub-{k}": pd.DataFrame(scan, columns=NAMES) for k, scan in enumerate(scans)}
    table = pd.DataFrame({"participant_id": list(series), "age": np.arange(len(scans)) % 7})
    table["group"] = np.where(table.index < case_count, "patient", "control")
    return uf.graph_study(series, participants=table, target="group", **OPTIONS, **options)


@pytest.mark.parametrize(("covariates", "lag"), [(None, 1), ("age", 2)])
def test_a_reversed_arrow_is_the_finding(covariates, lag):
    scans = np.random.default_rng(0).normal(size=(24, 150, 6))
    scans[:12, lag:, 0] += 0.5 * scans[:12, :-lag, 1]
    scans[12:, lag:, 1] += 0.5 * scans[12:, :-lag, 0]
    study = run_study(scans, 12, covariates=covariates, n_lags=lag)
    found = study.directed_edge_tests.nsmallest(2, "p_value").set_index(["source", "target", "lag"])
    expected = 0.5 / np.hypot(1, 0.5)
    assert found["effect"]["B", "A", lag] == pytest.approx(expected, abs=0.1)
    assert found["effect"]["A", "B", lag] == pytest.approx(-expected, abs=0.1)
    assert study.headline.startswith("Connectivity is related to group")
    assert re.search(r"related to the target\?</span><strong>Yes", study.report)


def test_the_headline_counts_every_table():
    signals = lfilter([1], [1, -0.5], np.random.default_rng(0).normal(size=(24, 150, 7)), axis=1)
    signals[:12, :, :4] += 0.6 * signals[:12, :, 6:]
    study = run_study(signals[:, :, :6], 12)
    assert (study.edge_tests["q_value"] <= 0.05).sum() >= 6
    for noun, values in {
        "region pairs": study.edge_tests["q_value"],
        "network tests": study.network_tests["p_value"],
        "directed connections": study.directed_edge_tests["q_value"],
        "pooled edge weights": study.edges["q_value"],
    }.items():
        assert f"{(values <= 0.05).sum()} of {values.count()} {noun}" in study.headline


def test_excluded_subjects_are_counted_and_not_named():
    scans = np.random.default_rng(0).normal(size=(11, 60, 3))
    series = {f"sub-zq{k}": scan[: 60 if k else 8] for k, scan in enumerate(scans)}
    study = uf.graph_study(series, **OPTIONS)
    assert "1 of 11 subjects were left out" in study.headline
    assert "sub-zq0" in list(study.dropped["left_out"]) and "sub-zq" not in study.report


def test_the_report_of_a_diary_has_no_words_of_imaging():
    rng, names = np.random.default_rng(0), ["sad", "tired", "calm"]
    index = pd.MultiIndex.from_product(
        [range(12), range(10), range(6)], names=["id", "day", "beep"]
    )
    diary = pd.DataFrame(rng.integers(1, 8, (720, 3)), index, names).reset_index()
    table = pd.DataFrame({"id": range(12), "group": ["control", "patient"] * 6})
    study = uf.graph_study(diary, "sad", participants=table, target="group", **OPTIONS)
    page = study.report.partition("<main>")[2].partition('<ul class="note">')[0]
    text = re.sub(r"<code>.*?</code>|<[^>]+>|regions\.tsv", " ", page)
    assert not re.findall(r".{20}\b(?:region|volume|brain|scan|blood)", text) and "3 items" in text


@pytest.mark.parametrize("subject_count", [1, 9])
def test_a_graph_of_few_people_is_not_exported(subject_count, tmp_path):
    scans = np.random.default_rng(0).normal(size=(subject_count, 60, 3))
    with pytest.raises(uf.InputError, match="needs 10 people"):
        uf.graph_study(dict(enumerate(scans)), **OPTIONS).export_model(tmp_path / "model")
    assert not list(tmp_path.iterdir())


def test_no_subject_can_be_rebuilt_from_an_export(tmp_path):
    """Only the first subject has region F, and only three subjects are patients."""
    scans = np.random.default_rng(0).normal(size=(14, 80, 6))
    scans[0, :, 5] = 777 + 30 * scans[0, :, 0] + scans[0, :, 5]
    scans[1:, :, 5] = np.nan
    study = run_study(scans, 3)
    assert study.model["center"][5] == pytest.approx(scans[0, :, 5].mean())  # the result has it
    assert study.model["dense"][5, 0] > 0 and study.edge_tests["effect"].notna().any()

    model = uf.load(study.export_model(tmp_path / "model"))
    assert (model.model["center"][5], model.model["scale"][5]) == (0, 1)
    for name in ("instant", "lag", "dense"):
        assert not model.model[name][5].any() and not model.model[name][:, 5::6].any()
    assert "F" not in model.edges[["source", "target"]].to_numpy()
    assert model.regions.loc[5, ["terms", "bias", "se", "fic"]].isna().all()
    assert "difference" not in model.edges and model.summary["mspe"] is None
    for name in (
        "network_tests",
        "edge_tests",
        "directed_tests",
        "directed_edge_tests",
        "comparison",
    ):
        assert getattr(model, name).empty and name in list(model.dropped["left_out"])
    assert "patient" not in model.report and "untested" not in model.report
    np.testing.assert_array_equal(model.model["lag"][:5, :5], study.model["lag"][:5, :5])
