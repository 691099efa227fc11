"""The benchmarks are too slow for CI, but their imports must stay valid."""

import ast
import importlib
from pathlib import Path

import pytest

DIRECTORY = Path(__file__).parents[1] / "benchmarks"
OPTIONAL_PACKAGES = {"hidimstat", "sksurv", "tigramite"}


@pytest.mark.parametrize("path", sorted(DIRECTORY.rglob("*.py")), ids=lambda path: path.stem)
def test_imported_names_exist(path, monkeypatch):
    monkeypatch.syspath_prepend(DIRECTORY)
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom) and node.module.split(".")[0] not in OPTIONAL_PACKAGES:
            module = importlib.import_module(node.module)
            for alias in node.names:
                assert hasattr(module, alias.name) or importlib.import_module(
                    f"{node.module}.{alias.name}"
                )
