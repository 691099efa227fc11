import ast
import subprocess
import sys
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import pytest

import umax_fic

PACKAGE = Path(umax_fic.__file__).parent
MODULES = sorted(PACKAGE.glob("*/**/*.py"))
ORDER = """core solvers model_selection unambiguous focused graphs validation io brain report
studies cli""".split()
PLOTTING = ["matplotlib", "seaborn", "nilearn.plotting"]
NEVER = {
    "core": ["pandas", "nilearn", *PLOTTING],
    "solvers": ["pandas", "nilearn", *PLOTTING],
    "model_selection": ["nilearn", *PLOTTING],
    "unambiguous": ["pandas", "nilearn", *PLOTTING],
    "focused": ["umax_fic.unambiguous", "nilearn", *PLOTTING],
    "graphs": ["umax_fic.unambiguous", "nilearn", *PLOTTING],
    "validation": ["nilearn", *PLOTTING],
    "io": PLOTTING,
    "brain": PLOTTING,
    "report": ["umax_fic.brain"],
}
HEAVY = {"numpy", "scipy", "pandas", "sklearn", "numba", "cvxpy", "nibabel", "matplotlib"}


def list_imports(source, package):
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)


def find_violations(source, path):
    layer = path.parts[1].removesuffix(".py")
    later = [f"umax_fic.{name}" for name in ORDER[ORDER.index(layer) + 1 :]]
    banned = tuple(f"{name}." for name in [*later, *NEVER.get(layer, []), "nbdev", "fastcore"])
    names = list_imports(source, ".".join(path.parent.parts))
    return [name for name in names if f"{name}.".startswith(banned)]


def list_loaded_modules(code):
    report = "import atexit, sys; atexit.register(lambda: print(*sys.modules, file=sys.stderr))"
    command = [sys.executable, "-c", f"{report}; {code}"]
    return set(subprocess.run(command, capture_output=True, text=True, check=True).stderr.split())


def test_imports_follow_the_layers():
    violations = {
        str(path): find_violations(
            path.read_text(encoding="utf-8"), path.relative_to(PACKAGE.parent)
        )
        for path in MODULES
    }
    assert violations and not {path: names for path, names in violations.items() if names}


def test_imports_have_no_cycle():
    modules = {".".join(p.relative_to(PACKAGE.parent).with_suffix("").parts): p for p in MODULES}
    graph = {}
    for name, path in modules.items():
        targets = list(list_imports(path.read_text(encoding="utf-8"), name.rpartition(".")[0]))
        parents = [target.rpartition(".")[0] for target in targets]
        graph[name] = {*targets, *parents, *(f"{p}.__init__" for p in parents)} & modules.keys()
    assert "umax_fic.core.errors" in graph["umax_fic.cli.base"]
    TopologicalSorter(graph).prepare()


@pytest.mark.parametrize(
    "source",
    ["from ..report import page", "from .. import unambiguous", "def f():\n import seaborn"],
)
def test_a_wrong_import_is_noticed(source):
    assert find_violations(source, Path("umax_fic/focused/graph.py"))


@pytest.mark.parametrize(
    "code", ["import umax_fic", "from umax_fic.cli import app; app(['--help'])"]
)
def test_starting_loads_nothing_heavy(code):
    loaded = list_loaded_modules(code)
    assert "umax_fic" in loaded and not loaded & HEAVY


def test_scoring_one_image_loads_no_solver():
    saved = Path(__file__).parent / "data" / "saved"
    image, table = (
        saved / "map_new_subjects" / name for name in ("sub-001.nii.gz", "participants.tsv")
    )
    words = list(map(str, ["predict", saved / "map", image, "--participants", table]))
    loaded = list_loaded_modules(f"from umax_fic.cli import app; app({words})")
    assert "nibabel" in loaded and not loaded & {"sklearn", "numba", "scipy.stats", "matplotlib"}


@pytest.mark.parametrize("name", umax_fic.__all__)
def test_each_public_name_loads_and_is_documented(name):
    assert getattr(umax_fic, name).__doc__
