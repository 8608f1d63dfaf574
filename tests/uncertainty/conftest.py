from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import hybridmodels as hm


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
