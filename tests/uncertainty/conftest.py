from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import hybridmodels as hm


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


@pytest.fixture(scope="session")
def enzyme():
    """A learned rate whose truth is S / (2 + S), followed by a step with k = 0.3."""
    rows = pd.DataFrame({"experiment": [1, 2, 3], "S0": [2, 5, 10]})
    rows = rows.merge(pd.DataFrame({"time": np.linspace(1, 12, 12)}), how="cross")
    text = "S -> P : rate\nP -> : k * P\nS(0) = S0\nfit k = 0.3\n"
    clean = hm.simulate(hm.Model.parse(text + "rate = S / (2 + S)"), rows)

    def fitted(seed):
        rng = np.random.default_rng(seed)
        data = rows.assign(S=rng.normal(clean["S"], 0.05), P=rng.normal(clean["P"], 0.05))
        return hm.fit(hm.Model.parse(text + "learn rate(S)"), data)

    return fitted


@pytest.fixture(scope="session")
def cases():
    """The folder of small tables with awkward noise."""
    return Path(__file__).parent / "cases"
