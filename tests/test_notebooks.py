"""`nbdev_test` on every notebook, each in a process of its own."""

import multiprocessing
import os
from pathlib import Path

import pytest

NBS = Path(__file__).parents[1] / "nbs"
NOTEBOOKS = sorted(p for p in NBS.rglob("*.ipynb") if ".ipynb_checkpoints" not in p.parts)

# Most notebooks take longer to start than to run, so they are forked from a server that is ready.
context = multiprocessing.get_context("spawn" if os.name == "nt" else "forkserver")
context.set_forkserver_preload(["notebook_preload"])


def run_notebook(path, log):
    from nbdev.test import nbdev_test

    os.chdir(NBS)
    with log.open("w") as file:
        os.dup2(file.fileno(), 1), os.dup2(file.fileno(), 2)
    nbdev_test.__wrapped__(path=str(path), n_workers=0)


@pytest.mark.parametrize(
    "path", NOTEBOOKS, ids=lambda p: p.relative_to(NBS).with_suffix("").as_posix()
)
def test_notebook(path, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parent), prepend=os.pathsep)
    process = context.Process(target=run_notebook, args=(path, log := tmp_path / "log"))
    process.start()
    process.join()
    # A mistyped path also exits 0, so look for the verdict.
    assert process.exitcode == 0 and "Success." in log.read_text(), log.read_text()
    if "UMAX_FIC_DATA" in path.read_text(encoding="utf-8") and "UMAX_FIC_DATA" not in os.environ:
        pytest.skip("its real-data part did not run: UMAX_FIC_DATA is unset")
