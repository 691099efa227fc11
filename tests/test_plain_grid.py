"""The fast paths of `read_series` give the results and the refusals of the general ones."""

import gzip
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest

import umax_fic as uf
from umax_fic.brain.series import read_series
from umax_fic.brain.series.formats import SeriesReader
from umax_fic.brain.series.text import parse_plain_grid, read_bounded_bytes
from umax_fic.brain.series_options import SeriesOptions

VALUES = np.random.default_rng(0).normal(size=(24, 4)).round(6)
HEADERS = [None, "a,b,c,d", '"a","b","c","d"', "#1,#2,#4,#7", "1,2,4,7", ",b,c,d", "time,b,c,d"]
HEADERS += ["subject,b,c,d", "a,b,c", "a,b,c,", "# a,b,c,d", "Mean_1,Max_1,Mean_2,Max_2", "a,2,c,d"]
CELLS = ["", " ", "n/a", "NaN", "-nan", "inf", "1e999", "True", "0,5", '"1"', "1 2", "1\t2", "1|2"]
CELLS += ["1\n2", "1\r2", "1\n", "1\0", "1_0", "1e", "007", " 1 ", "#", "\N{MINUS SIGN}1"]


def format_rows(rows, separator="\t", line_end="\n"):
    return "".join(separator.join(map(str, row)) + line_end for row in rows).encode()


def read_plain_grid(path):
    return parse_plain_grid(*read_bounded_bytes(path, SeriesOptions()))


def get_outcome(path, orientation=None, is_fast=True):
    """The fields of each `Scan` in `path`, or the message of the refusal."""
    reader = SeriesReader(SeriesOptions(orientation=orientation))
    read_grid = parse_plain_grid if is_fast else lambda head, content: None
    try:
        with patch("umax_fic.brain.series.text.parse_plain_grid", read_grid):
            return [vars(load()) for load in reader.open_source("x", path).loaders.values()]
    except uf.InputError as error:
        return str(error)


@pytest.mark.parametrize("separator", ["\t", ",", ";", " ", "   ", ", "])
@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_program_output_takes_fast_path(tmp_path, separator, line_end):
    path = tmp_path / "run.txt.gz"
    rows = [list("abcd"), *([*row[:3], "n/a"] for row in VALUES)]
    path.write_bytes(gzip.compress(format_rows(rows, separator, line_end).replace(b" n/a", b" 0")))
    header, values = read_plain_grid(path)
    assert header == list("abcd") and np.array_equal(values[:, :3], VALUES[:, :3])


def test_trailing_separator_takes_fast_path(tmp_path):
    (path := tmp_path / "run.txt").write_bytes(format_rows(VALUES, "\t", "\t\r\n"))
    header, values = read_plain_grid(path)
    assert header is None and np.array_equal(values, VALUES)


def test_fast_path_equals_general_reader(tmp_path):
    rng, path, fast_count = np.random.default_rng(0), tmp_path / "run.txt", 0
    for _ in range(120):
        rows, header = VALUES.tolist(), HEADERS[rng.integers(len(HEADERS))]
        if rng.random() < 0.4:
            rows = [[index + (index > 9), *row[1:]] for index, row in enumerate(rows)]
        index = rng.choice([0, 1, 12, 23])
        match rng.integers(7):
            case 0 | 1:
                rows[index][rng.integers(4)] = CELLS[rng.integers(len(CELLS))]
            case 2:
                rows[index] = [CELLS[rng.integers(4)]] * rng.choice([1, 4])
            case 3:  # the cell count is unchanged
                rows[index - 1].append(rows[index].pop())
        separator = rng.choice(["\t", ",", ";", " "])
        line_end = rng.choice(["\n", "\n", "\r\n", separator + "\n"])
        rows = [header.split(","), *rows] if header else rows
        path.write_bytes(format_rows(rows, separator, line_end))
        orientation = "regions-by-volumes" if rng.random() < 0.2 else None
        fast_count += read_plain_grid(path) is not None
        actual, expected = get_outcome(path, orientation), get_outcome(path, orientation, False)
        np.testing.assert_equal(actual, expected, err_msg=repr(path.read_bytes()))
    assert 20 < fast_count < 100


def test_sample_files_are_read_alike_by_both_paths():
    inputs = Path(__file__).parent / "data" / "inputs"
    paths = [path for path in inputs.iterdir() if path.suffix in (".tsv", ".csv", ".txt", ".1D")]
    assert len(paths) > 5
    for path in paths:
        actual, expected = get_outcome(path), get_outcome(path, is_fast=False)
        np.testing.assert_equal(actual, expected, err_msg=path.name)


def test_missing_value_code_in_plain_grid_is_censored(tmp_path):
    values = VALUES.copy()
    values[7, 1] = 999
    (path := tmp_path / "run.tsv").write_bytes(format_rows([list("abcd"), *values]))
    with pytest.warns(UserWarning, match="another scale"):
        (series,) = read_series(path)
    assert np.flatnonzero(series.runs[0].isna().any(axis=1)).tolist() == [7]
