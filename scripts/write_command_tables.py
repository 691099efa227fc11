"""Rewrite the tables of flags in nbs/reference/commands.qmd from the program's own declarations.

Each table lies between `<!-- flags: COMMAND -->` and `<!-- end -->`. The options that several
commands share are listed once, under the names `shared` and `series`.
"""

import inspect
import re
from pathlib import Path

from typer.main import get_command

from umax_fic.brain.series_options import SeriesOptions
from umax_fic.cli import app
from umax_fic.core.options import list_options
from umax_fic.studies.biomarker.config import BiomarkerConfig
from umax_fic.studies.config import StudyConfig
from umax_fic.studies.graph.config import GraphConfig

PAGE = Path(__file__).parents[1] / "nbs" / "reference" / "commands.qmd"
CONFIGS = {"map": BiomarkerConfig, "graph": GraphConfig}
COMMANDS = get_command(app).commands
SHARED_SECTIONS = "shared", "series"
CAPTIONS = {  # by declaring class; any other class gives the first sentence of its docstring
    "_InputFiles": "The inputs",
    "BiomarkerConfig": "The target, the design and the method",
    "InputOptions": "How to read the inputs",
    "GraphSeriesOptions": "Confounds, tasks and visits",
}


def format_usage(parameter, option):
    if not parameter.opts[0].startswith("--"):
        return f"`{parameter.metavar or parameter.name.upper()}`"
    if parameter.is_flag:
        return ", ".join(f"`{flag}`" for flag in parameter.opts + parameter.secondary_opts)
    first, *others = parameter.metavar.split("|") if parameter.metavar else option.item_members
    return " or ".join([f"`{parameter.opts[0]} {first}`", *(f"`{value}`" for value in others)])


def format_row(parameter, option):
    """One row of a table. `option` is the config's declaration of `parameter`, or None."""
    meaning = re.sub(r"(?<![`\w-])--[a-z-]+", r"`\g<0>`", parameter.help)
    if parameter.default is not None and parameter.default is not False:
        meaning += f" Default: {'on' if parameter.default is True else parameter.default}."
    if option and option.details:
        meaning += f" {option.details}"
    if option and option.flag:
        meaning += f" In Python, `{option.name}`."
    return f"| {format_usage(parameter, option)} | {meaning} |"


def get_section(config_class, name):
    """The shared section, or else the caption of the table, that lists the option `name`."""
    base = next((b for b in config_class.__mro__ if name in inspect.get_annotations(b)), None)
    if base in (None, StudyConfig, SeriesOptions):
        return "series" if base is SeriesOptions else "shared"
    return CAPTIONS.get(base.__name__) or base.__doc__.split(".")[0]


def format_table(rows):
    return "\n".join(
        ["| Option | Meaning |", "|---|---|", *rows, "", ': {tbl-colwidths="[32,68]"}']
    )


def format_study_tables(command):
    """The tables of the flags of `command`, by section."""
    options, sections = {option.name: option for option in list_options(CONFIGS[command])}, {}
    for parameter in COMMANDS[command].params:
        rows = sections.setdefault(get_section(CONFIGS[command], parameter.name), [])
        rows.append(format_row(parameter, options.get(parameter.name)))
    return {section: format_table(rows) for section, rows in sections.items()}


def format_tables(name):
    if name in SHARED_SECTIONS:
        return format_study_tables("graph")[name]
    if name in CONFIGS:
        tables = format_study_tables(name).items()
        return "\n\n".join(
            f"### {key}\n\n{table}" for key, table in tables if key not in SHARED_SECTIONS
        )
    reading = {option.name for option in list_options(BiomarkerConfig) if option.is_for_prediction}
    parameters = COMMANDS[name].params
    table = format_table(
        [format_row(parameter, None) for parameter in parameters if parameter.name not in reading]
    )
    flags = ", ".join(
        f"`{parameter.opts[0]}`" for parameter in parameters if parameter.name in reading
    )
    return (
        f"{table}\n\nThese flags read the new subjects as for [`map`](#map): {flags}."
        if flags
        else table
    )


def format_page():
    """The page's text with current tables."""
    return re.sub(
        r"(?s)<!-- flags: (\w+) -->.*?<!-- end -->",
        lambda match: f"<!-- flags: {match[1]} -->\n\n{format_tables(match[1])}\n\n<!-- end -->",
        PAGE.read_text(encoding="utf-8"),
    )


if __name__ == "__main__":
    PAGE.write_text(format_page(), encoding="utf-8")
