"""The prose and tables of the reports, rendered without figures."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import umax_fic as uf
from umax_fic.report.html import render_table
from umax_fic.report.style import create_figure
from umax_fic.studies.biomarker.report import _format_regions

SAVED = Path(__file__).parent / "data" / "saved"


def render_page(study):
    """The report of `study` with blank figures, and with whitespace collapsed."""
    names = ["map", "pattern", "graph", "coefficients"]
    page = study._render_report(dict.fromkeys(names, create_figure(0.1)))
    return " ".join(page.split())


@pytest.fixture(scope="module")
def three_class_study():
    ids, labels = [f"sub-{index}" for index in range(45)], np.tile(["a", "b", "c"], 15)
    values = np.random.default_rng(0).normal(size=(45, 6)) + 2 * np.tile(np.eye(3, 6), (15, 1))
    return uf.biomarker_study(
        pd.DataFrame({"participant_id": ids, "group": labels}),
        features=pd.DataFrame(values, ids).add_prefix("area"),
        target="group",
        folds=2,
        inner_folds=2,
        repeats=1,
        resamples=0,
        baselines=False,
        progress=False,
    )


@pytest.mark.parametrize(
    "counts, priors, expected",
    [
        ([6, 6, 6], "xxx", ["uses all 6 features", "Every class's certificate assumes"]),
        ([4, 4, 4], "xxx", ["uses 4 of 6 features"]),
        ([5, 2, 6], "xyx", ["uses between 2 and 6 of 6", "For a, c, the cert", "For b, the cert"]),
    ],
)
def test_classes_share_their_sentences(three_class_study, counts, priors, expected):
    summary = three_class_study.summary
    settings = {
        label: summary["umax_by_class"][label]
        | {"n_nonzero": count, "prior": prior, "score_low": low}
        for label, count, prior, low in zip("abc", counts, priors, [0.125, -0.25, 0.5], strict=True)
    }
    page = render_page(replace(three_class_study, summary=summary | {"umax_by_class": settings}))
    page = page.replace("&#39;", "'")
    assert [text for text in expected if text not in page] == []
    assert page.count("assumes the prior") == len(set(priors)) and page.count("It is proved") == 1
    assert re.findall(r">(0.125|-0.25|0.5)</td>(?:<td class=[^/]*/td>){3}<td>(\w+)", page) == [
        ("0.125", "yes"),
        ("-0.25", "no"),
        ("0.5", "yes"),
    ]


@pytest.mark.parametrize("has_clusters, remainder_peak", [(True, ""), (False, "2662")])
def test_vertex_indices_have_no_separator(has_clusters, remainder_peak):
    regions = pd.DataFrame({"code": [0, 1], "region": ["rest", "first"], "share": 0.5})
    regions = regions.assign(voxels=[7114, 392], vertex=[2662.0, 9358.0], certified="no")
    table = _format_regions(regions, has_clusters)
    assert list(table["peak vertex"]) == [remainder_peak, "9358"]
    assert ">7,114<" in render_table(table)


@pytest.mark.parametrize("has_named_regions", [True, False])
def test_the_remainder_row_is_identified_by_its_code(has_named_regions):
    study = uf.load(SAVED / "map")
    regions = study.regions.head(2).assign(code=[0, 1], region=["renamed remainder", "first"])
    summary = study.summary | {"has_named_regions": has_named_regions}
    headline = replace(study, summary=summary, regions=regions).headline
    assert "first" in headline and ("renamed remainder" in headline) == has_named_regions


def test_only_the_strongest_edges_are_printed():
    study = uf.load(SAVED / "graph")
    edge = study.edges.iloc[[0] * 100].assign(kind="instant")
    edges = edge.assign(source=study.summary["focus"][0], weight=np.arange(1, 101) / 100)
    page = render_page(replace(study, edges=edges.reset_index(drop=True)))
    section = re.search(r"<h2>Edges.*?<h2>", page)[0]
    printed = re.findall(r'<tr><td>.*?<td class="number">([\d.]+)<', section)
    assert list(map(float, printed)) == [count / 100 for count in range(100, 70, -1)]
    assert section.count('<tr class="screen">') == 70
    assert "The full table is <code>edges.tsv</code>" in section
