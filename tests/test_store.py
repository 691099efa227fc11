"""A result directory is written atomically, and reads back as written."""

import errno
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from umax_fic.core.errors import InputError
from umax_fic.io import result_store
from umax_fic.io.result_store import (
    check_output_directory,
    read_result,
    write_result,
)

OLD = {"summary.json": {"run": "old"}, "report.html": "old"}
NEW = {"summary.json": {"run": "new"}, "scores.tsv": pd.DataFrame({"score": [1.0]})}
requires_posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals and limits")


def read_contents(directory):
    return {p.name: p.read_bytes() for p in directory.iterdir()}


@pytest.fixture
def existing_result(tmp_path):
    return write_result(tmp_path / "out", "map", OLD)


names = st.text("=+-@' \t\r\n\"\\<>$é07.", min_size=1, max_size=4) | st.sampled_from(
    ["n/a", "'n/a", "NA", "007", "None", "nan", "True", "=1+1"]
)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.lists(names, min_size=1, max_size=6), names)
def test_tables_round_trip(tmp_path_factory, texts, header):
    row_count = len(texts) + 1
    table = pd.DataFrame(
        {
            header: [*texts, None],
            "count": np.arange(row_count),
            "value": [*np.random.default_rng(0).normal(size=row_count - 2), np.inf, np.nan],
            "flag": np.arange(row_count) % 2 == 0,
        }
    )
    output_directory = write_result(tmp_path_factory.mktemp("table"), "map", {"t.tsv": table})
    pd.testing.assert_frame_equal(read_result(output_directory)["t.tsv"], table, check_exact=True)
    cells = pd.read_csv(
        output_directory / "t.tsv", sep="\t", dtype=str, keep_default_na=False, header=None
    )
    assert not cells[0].str.match(r"\s*[=@]|[+-].*[=@$<]").any()


def test_empty_table_keeps_its_column_types(tmp_path):
    table = pd.DataFrame({"certified": [True], "count": [1], "value": [0.5]})[:0]
    output_directory = write_result(tmp_path / "out", "map", {"t.tsv": table})
    assert read_result(output_directory)["t.tsv"].dtypes.equals(table.dtypes)


def test_summary_is_strict_json(tmp_path):
    summary = {"auc": np.float32(0.5), "p": np.nan, "n": np.int64(3), "mask": Path("m.nii")}
    output_directory = write_result(tmp_path / "a" / "b", "map", {"summary.json": summary})
    assert read_result(output_directory)["summary.json"] == {
        "auc": 0.5,
        "p": None,
        "n": 3,
        "mask": "m.nii",
    }
    assert (
        json.loads((output_directory / "manifest.json").read_text())["libraries"]["numpy"]
        == np.__version__
    )


def test_earlier_result_is_replaced_only_on_request(existing_result):
    with pytest.raises(InputError, match="`overwrite=True`"):
        write_result(existing_result, "map", NEW)
    assert read_result(existing_result)["summary.json"] == {"run": "old"}
    write_result(existing_result, "map", NEW, overwrite=True)
    assert set(read_contents(existing_result)) == {"manifest.json", *NEW}
    assert os.listdir(existing_result.parent) == ["out"]


@pytest.mark.parametrize("name", ["notes.txt", "scores.tsv", ".hidden"])
def test_other_files_are_never_replaced(existing_result, name):
    (existing_result / name).write_text("mine")
    before = read_contents(existing_result)
    with pytest.raises(InputError, match=name):
        write_result(existing_result, "map", NEW, overwrite=True)
    assert read_contents(existing_result) == before


@pytest.mark.parametrize("name", ["summary.json", "manifest.json"])
def test_foreign_directory_is_not_replaced(tmp_path, name):
    (tmp_path / name).write_text('{"files": {}}')
    with pytest.raises(InputError, match="not part of a result"):
        write_result(tmp_path, "map", NEW, overwrite=True)
    assert os.listdir(tmp_path) == [name]


def test_invalid_directories_are_refused_without_side_effects(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    (tmp_path / "empty").mkdir()
    monkeypatch.chdir(tmp_path / "empty")
    for directory, message in [
        ("../file", "is a file"),
        ("../file/x", "Cannot write"),
        (".", "own"),
    ]:
        with pytest.raises(InputError, match=message):
            check_output_directory(directory)
    check_output_directory("new/deep")
    assert os.listdir() == []


def test_a_link_keeps_pointing_at_the_result(existing_result):
    link = existing_result.with_name("link")
    link.symlink_to(existing_result)
    write_result(link, "map", NEW, overwrite=True)
    assert link.is_symlink() and read_result(existing_result)["summary.json"] == {"run": "new"}


WRITER_SCRIPT = """
import os, resource, signal, sys
from umax_fic.io.result_store import write_result

class Files(dict):
    def items(self):
        yield "summary.json", {"run": "new"}
        if sys.argv[2] == "full":
            resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
        else:
            os.kill(os.getpid(), getattr(signal, sys.argv[2]))
        yield "report.html", "x" * 100_000

signal.signal(signal.SIGINT, signal.default_int_handler)
write_result(sys.argv[1], "map", Files(), overwrite=True)
"""


@requires_posix
@pytest.mark.parametrize("failure", ["SIGKILL", "SIGINT", "full"])
def test_failed_write_preserves_the_existing_result(existing_result, failure):
    before = read_contents(existing_result)
    run = subprocess.run(
        [sys.executable, "-c", WRITER_SCRIPT, existing_result, failure], capture_output=True
    )
    if failure == "full":
        assert b"InputError: Cannot write" in run.stderr
    else:
        assert run.returncode == -getattr(signal, failure)
    assert read_contents(existing_result) == before
    if failure != "SIGKILL":
        assert os.listdir(existing_result.parent) == ["out"]
    write_result(existing_result, "map", NEW, overwrite=True)


def test_a_failed_first_write_leaves_nothing(tmp_path, monkeypatch):
    def raise_disk_full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(result_store.os, "fsync", raise_disk_full)
    with pytest.raises(InputError, match="No space left"):
        write_result(tmp_path / "out", "map", NEW)
    assert os.listdir(tmp_path) == []


def test_ctrl_c_between_the_renames_restores_the_earlier_result(existing_result, monkeypatch):
    before, rename = read_contents(existing_result), Path.rename

    def interrupt_rename(source, target):
        if "partial" in source.name:
            raise KeyboardInterrupt
        return rename(source, target)

    monkeypatch.setattr(Path, "rename", interrupt_rename)
    with pytest.raises(KeyboardInterrupt):
        write_result(existing_result, "map", NEW, overwrite=True)
    assert read_contents(existing_result) == before and os.listdir(existing_result.parent) == [
        "out"
    ]


@pytest.mark.parametrize(
    "name, text, message",
    [
        ("manifest.json", None, "not a saved result"),
        ("manifest.json", '{"umax_fic_fo', "damaged"),
        ("manifest.json", "[]", "damaged"),
        ("manifest.json", '{"umax_fic_format": 99}', "format 99 by a newer"),
        ("summary.json", None, "summary.json is missing"),
        ("summary.json", '{"run": "odd"}', "summary.json has changed"),
    ],
)
def test_damaged_and_newer_results_are_named(existing_result, name, text, message):
    (existing_result / name).unlink() if text is None else (existing_result / name).write_text(text)
    with pytest.raises(InputError, match=message):
        read_result(existing_result)["summary.json"]


def test_next_format_version_is_refused(existing_result):
    path, version = existing_result / "manifest.json", result_store.FORMAT_VERSION + 1
    path.write_text(json.dumps(json.loads(path.read_text()) | {"umax_fic_format": version}))
    with pytest.raises(InputError, match=f"format {version} by a newer"):
        read_result(existing_result)


def test_verify_files_exempts_only_the_report(existing_result):
    (existing_result / "report.html").unlink()
    read_result(existing_result).verify_files()
    (existing_result / "summary.json").write_text("{}")
    with pytest.raises(InputError, match="summary.json has changed"):
        read_result(existing_result).verify_files()


def test_subdirectory_with_a_listed_name_is_not_replaced(existing_result):
    subdirectory = existing_result / "report.html"
    subdirectory.unlink()
    subdirectory.mkdir()
    with pytest.raises(InputError, match=r"not part of a result.*\(report.html\)"):
        write_result(existing_result, "map", NEW, overwrite=True)
    assert subdirectory.is_dir()


def test_figures_are_replaced_and_free_to_move(tmp_path):
    directory = write_result(tmp_path / "out", "map", OLD | {"figures/a.pdf": b"%PDF\xff"})
    assert read_result(directory)["figures/a.pdf"] == b"%PDF\xff"
    write_result(directory, "map", NEW | {"figures/b.pdf": b""}, overwrite=True)
    assert os.listdir(directory / "figures") == ["b.pdf"]
    (directory / "figures" / "b.pdf").unlink()
    read_result(directory).verify_files()


@pytest.mark.parametrize("files", [OLD, OLD | {"figures/a.pdf": b""}])
def test_a_users_file_among_the_figures_is_never_replaced(tmp_path, files):
    directory = write_result(tmp_path / "out", "map", files)
    (directory / "figures").mkdir(exist_ok=True)
    (directory / "figures" / "edited.pdf").touch()
    with pytest.raises(InputError, match=r"\(figures/edited.pdf\)"):
        write_result(directory, "map", NEW, overwrite=True)
    assert (directory / "figures" / "edited.pdf").exists()


def test_loaded_image_does_not_depend_on_its_file(tmp_path):
    expected = np.arange(8, dtype=np.float32).reshape(2, 2, 2)
    files = {"map.nii.gz": nib.Nifti1Image(expected, np.eye(4))}
    directory = write_result(tmp_path / "out", "map", files)
    image = read_result(directory)["map.nii.gz"]
    write_result(directory, "map", NEW, overwrite=True)
    np.testing.assert_array_equal(image.get_fdata(), expected)
