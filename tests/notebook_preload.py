"""The start-up work of a notebook, done once in the server from which each notebook is forked."""

import gc
import importlib
import pkgutil

import numba

import umax_fic

LIBRARIES = """pytest nbdev.test IPython.core.completerlib cvxpy seaborn networkx
sklearn.linear_model statsmodels.api statsmodels.formula.api nilearn.image nilearn.maskers
nilearn.plotting matplotlib.backends.backend_agg matplotlib.backends.backend_pdf""".split()
MODULES = [module.name for module in pkgutil.walk_packages(umax_fic.__path__, "umax_fic.")]

for name in LIBRARIES + MODULES:
    if not name.endswith("__main__"):
        importlib.import_module(name)

numba.njit(lambda: 0)()  # the first call of any kernel loads numba's own implementations

# Otherwise a fork's first full collection writes to every object, and so copies the server's heap.
gc.freeze()
