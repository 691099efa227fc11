"""---
title: Python API
description: Every public name, with its parameters.
toc-depth: 3
---"""

# nbdev runs this file when it builds the site, and what it prints becomes api.qmd.
import inspect
import re
import textwrap
from functools import cached_property
from pathlib import Path
from pkgutil import resolve_name

import umax_fic as uf

EXTENSION_NAMES = """brain.features.base:FeatureSpace brain.features.base:Regions
brain.features.base:FeatureReader brain.features.base:NamedSource brain.features.base:ScanEntry
brain.features.base:ReadContext brain.features.base:FeatureMatrix
brain.features.registry:register_feature_space studies.biomarker.figures:plot_maps
report.style:create_figure focused.focus:Focus focused.focus:Design focused.focus:check_focus"""
GROUPS = {
    "Studies": "biomarker_study graph_study run_study load compare_maps",
    "What studies return": "studies.biomarker.result:MapStudy studies.graph.result:GraphStudy "
    "studies.biomarker.validation:MapValidation",
    "UMAX estimators": "UMAXClassifierCV UMAXRegressorCV UMAXClassifier UMAXRegressor "
    "build_gaussian_atoms",
    "UMAX on arrays": "in_rowspace SolutionSet ambiguity unambiguous.ambiguity:Ambiguity umax "
    "umax_path unambiguous.umax:Umax relaxation_curve",
    "Norms": "L1 L2 LInf GroupLasso Elastic",
    "The FIC for a regression": "fic_table smoothed_fic fic_plot",
    "Focuses": "ConditionalMean Coefficient Quantile CategoryProbability SurvivalProbability "
    "FunctionFocus Network",
    "Graphs": "FICGraph graphs.base:NodewiseGraph GlassoGraph NeighbourhoodGraph TSCGMGraph "
    "brain.series:read_series brain.series:Series",
    "Simulated data": "simulate_cohort brain.simulate:demo_atlas brain.simulate_series:demo_graph "
    "brain.simulate_series:random_graph brain.simulate_series:ChainGraph",
    "Errors": "InputError ConvergenceError",
    "Extensions": EXTENSION_NAMES,
}
INTRODUCTIONS = {
    "Extensions": "The tutorials on adding [a feature kind](../tutorials/60_adding_a_feature_kind"
    ".ipynb) and [a focus](../tutorials/62_adding_a_focus.ipynb) are the examples of these names."
}
FIELDS = ("Parameters", "Attributes", "Returns", "Raises", "See Also")


def render_docstring(docstring):
    """A numpydoc docstring, with each section of fields as a table."""
    summary, *sections = re.split(r"(?m)^(\w[\w ]+)\n-{3,}\n", docstring)
    yield summary
    for title, body in zip(sections[::2], sections[1::2], strict=True):
        if title not in FIELDS:
            yield f"**{title}**\n\n" + (f"```python\n{body}\n```" if ">>>" in body else body)
            continue
        rows = [f"| {title} | |", "|---|-------|"]
        for head, text in re.findall(r"(?m)^(\S.*)((?:\n +.*)*)", body):
            name, _, kind = head.partition(" : ")
            text = " ".join(text.split())
            rows.append(f"| `{name}` | {f'*{kind}*. ' if kind else ''}{text} |")
        yield "\n".join(rows) + '\n\n: {tbl-colwidths="[24,76]"}'


def format_signature(name, value):
    """How it is called, without the annotations that the tables repeat."""
    signature = inspect.signature(value)
    parameters = [p.replace(annotation=p.empty) for p in signature.parameters.values()]
    parameters = inspect.Signature([p for p in parameters if p.name != "self"])
    return f"```python\n{textwrap.fill(f'{name}{parameters}', 88, subsequent_indent='    ')}\n```"


def list_members(cls, listed):
    """The package's own documented methods and properties, unless a listed base has them."""
    inherited = {c for base in cls.__mro__[1:] if base in listed for c in base.__mro__}
    attributes = {}
    for base in reversed(cls.__mro__):
        if base.__module__.startswith("umax_fic") and base not in inherited:
            attributes |= {
                n: getattr(cls, n) for n in vars(base) if n[0] != "_" and hasattr(cls, n)
            }
    return {
        name: member
        for name, member in attributes.items()
        if isinstance(member, property | cached_property)
        or (inspect.isroutine(member) and "umax_fic" in member.__module__)
        if member.__doc__
    }


def render_members(cls, listed):
    for name, member in list_members(cls, listed).items():
        if isinstance(member, property | cached_property):
            yield f"#### `.{name}`"
        else:
            yield f"#### `.{name}()`\n\n{format_signature(name, member)}"
        yield from render_docstring(inspect.getdoc(member))


def render_entry(name, value, listed):
    source = Path(inspect.getfile(inspect.unwrap(value))).read_text(encoding="utf-8")
    notebook = re.search(r"File to edit: .*nbs/(\S+ipynb)", source)[1]
    yield f"### {value.__name__} {{#{name.replace(':', '.')}}}"
    if name in uf.__all__ and not name.endswith("Error"):
        yield format_signature(f"uf.{name}", value)
    elif inspect.isfunction(value):
        yield format_signature(value.__name__, value)
    yield from render_docstring(inspect.getdoc(value))
    if inspect.isclass(value):
        yield from render_members(value, listed)
    yield f"[Defined and explained](../{notebook}) in `{value.__module__}`."


names = " ".join(GROUPS.values()).split()
assert not (missing := set(uf.__all__) - set(names)), f"Add {missing} to GROUPS."
values = {n: resolve_name(f"umax_fic.{n}" if ":" in n else f"umax_fic:{n}") for n in names}

print("`import umax_fic as uf` gives each name that is shown with `uf.` before it.")
print("Import any other from the module that its entry names.\n")
for group, group_names in GROUPS.items():
    print(f"## {group}\n\n{INTRODUCTIONS.get(group, '')}\n")
    for name in group_names.split():
        print(*render_entry(name, values[name], list(values.values())), sep="\n\n", end="\n\n")
