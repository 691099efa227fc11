"""What a benchmark case looks like. `run.py` finds and times them.

A case is a function of a size and a seed. It builds its inputs, which is not timed, and returns the
contenders by name, ours first. Each contender is called with no arguments, and may return a short
text on the accuracy that it reached:

    @case("ambiguity")
    def time_ambiguity(size, seed):
        S, c = ...  # sized by pick(size, 2_000, 40_000, 400_000)
        return {"ours": lambda: f"gap {uf.ambiguity(S, c).gap:.0e}", "CVXPY": lambda: ...}

Import heavy libraries inside the case, and leave out a peer at a size where it takes minutes.
"""

import os
from pathlib import Path

SIZES = ("small", "usual", "large")  # large is ten times the usual
CASES = {}


class Skip(Exception):
    """The case cannot run here, for the reason given."""


def case(name, sizes=SIZES):
    def register(build):
        CASES[name] = build, sizes
        return build

    return register


def pick(size, small, usual, large):
    return {"small": small, "usual": usual, "large": large}[size]


def real_data():
    if "UMAX_FIC_DATA" not in os.environ:
        raise Skip("UMAX_FIC_DATA does not name a directory of real data")
    return Path(os.environ["UMAX_FIC_DATA"])
