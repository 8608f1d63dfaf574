import gc
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import settings

import hybridmodels as hm

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")
gc.set_threshold(100_000, 20, 100)  # tracing makes many objects, and few of them are garbage


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Keep compiled programs out of the developer's own cache folder."""
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def reference():
    """The folder of public reference data, which is not ours to redistribute."""
    folder = os.environ.get("HYBRIDMODELS_REFERENCE")
    if not folder:
        pytest.skip("HYBRIDMODELS_REFERENCE does not name the folder of reference data")
    return Path(folder)


@pytest.fixture(scope="session")
def fit():
    """Fit model text to columns."""
    return lambda text, **columns: hm.fit(hm.Model.parse(text), pd.DataFrame(columns))


@pytest.fixture(scope="session")
def line():
    """A straight line, whose least-squares theory is exact: the fit, and X, estimates and s^2."""
    time = np.arange(10.0)
    y = 1 + 0.5 * time + np.random.default_rng(0).normal(0, 0.3, 10)
    model = hm.Model.parse(
        "y = a + b * t\nfit a = 1 in [-inf, inf], b = 1 in [-inf, inf], sigma\n"
        "noise y = normal(sigma)\nend = a + 9 * b"
    )
    x = np.column_stack([np.ones(10), time])
    best, (squares,), *_ = np.linalg.lstsq(x, y)
    return hm.fit(model, pd.DataFrame({"time": time, "y": y})), x, best, squares / 8
