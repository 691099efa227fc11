import gc
import os
from pathlib import Path

import pytest

# One thread each: the tests run in parallel, on small matrices.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("MPLBACKEND", "Agg")


def pytest_collection_finish():
    """Exclude the imported libraries from garbage collection, which would scan them repeatedly."""
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="session")
def real_data():
    if "UMAX_FIC_DATA" not in os.environ:
        pytest.skip("UMAX_FIC_DATA does not name a directory of real data")
    return Path(os.environ["UMAX_FIC_DATA"])
