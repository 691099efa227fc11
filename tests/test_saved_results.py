"""Results in earlier formats open whole and predict as they did.

The samples are simulated. Never regenerate them: they stand for results that users have saved.
"""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import umax_fic as uf
from umax_fic.io.result_store import read_result, write_result
from umax_fic.studies.migrations import migrate_result

FORMAT_2 = Path(__file__).parent / "data" / "saved" / "format2"
INPUT_PATTERNS = {
    "volume/result": {"images": "sub-*.nii.gz"},
    "lesion/result": {"images": "sub-*.nii.gz"},
    "surface/result": {"images": "sub-*.mgz"},
    "table/result": {"features": "features.tsv"},
    "table/export": {"features": "features.tsv"},
    "classes/result": {"features": "features.tsv"},
    "connectome/result": {"connectomes": "sub-*_relmat.tsv"},
    "structural/result": {"connectomes": "sub-*_counts.csv"},
    "series/result": {"series": "sub-*_timeseries.tsv"},
    "multimodal/result": {"features": "features.tsv", "connectomes": "sub-*_relmat.tsv"},
}
GRAPH_SAMPLES = ["graph/result", "graph/export"]


def predict_new_subjects(study, sample):
    directory = (FORMAT_2 / sample).with_name("new_subjects")
    if sample in GRAPH_SAMPLES:
        series = pd.read_csv(directory / "sub-101_timeseries.tsv", sep="\t")
        return pd.DataFrame(study.predict(series)).reset_index(drop=True)
    inputs = {name: str(directory / pattern) for name, pattern in INPUT_PATTERNS[sample].items()}
    return study.predict(participants=directory / "participants.tsv", **inputs)


def assert_predictions_unchanged(study, sample):
    expected = pd.read_csv((FORMAT_2 / sample).with_name("expected.tsv"), sep="\t")
    actual = predict_new_subjects(study, sample)[list(expected)]
    pd.testing.assert_frame_equal(actual, expected, check_dtype=False, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("sample", [*INPUT_PATTERNS, *GRAPH_SAMPLES])
def test_format_2_predictions_are_unchanged_and_survive_saving(sample, tmp_path):
    study = uf.load(FORMAT_2 / sample)
    assert_predictions_unchanged(study, sample)
    assert study.headline
    output_directory = write_result(tmp_path / "result", study.kind, study.to_files())
    assert_predictions_unchanged(uf.load(output_directory), sample)


@pytest.mark.parametrize("sample", [*INPUT_PATTERNS, *GRAPH_SAMPLES])
def test_format_2_tables_open_whole(sample):
    manifest = json.loads((FORMAT_2 / sample / "manifest.json").read_bytes())
    files = uf.load(FORMAT_2 / sample).to_files()
    assert manifest["umax_fic_format"] == 2 and manifest["files"].keys() <= files.keys()
    for name in (name for name in manifest["files"] if name.endswith(".tsv")):
        expected = pd.read_csv(FORMAT_2 / sample / name, sep="\t").select_dtypes("number")
        assert np.allclose(files[name][list(expected)].astype(float), expected, equal_nan=True), (
            name
        )


@pytest.mark.parametrize("sample", ["table/result", "graph/result"])
def test_format_2_report_is_rendered(sample):
    assert "<figure>" in uf.load(FORMAT_2 / sample).report


def test_format_2_connectome_keeps_its_scale_limits():
    saved = read_result(FORMAT_2 / "structural/result")
    (name,) = [name for name in saved["model.npz"] if name.endswith("typical_value")]
    limits = migrate_result(saved)["model.npz"][name.replace("typical_value", "scale_limits")]
    assert limits / saved["model.npz"][name] == pytest.approx([0.1, 10])
