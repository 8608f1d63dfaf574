"""`discover` on the largest tables that it takes, with default settings.

python benchmarks/discovery_large.py
"""

import time

import numpy as np
from scipy.integrate import odeint
from timing import one_core

import hybridmodels as hm


def network(y, t):
    a, b, c, d, e, g = y
    r = 0.8 * a * b, 0.5 * c, 0.9 * d / (0.5 + d), 0.3 * e, 0.2 * g
    return [-r[0], r[1] - r[0], r[0] - r[1], r[1] - r[2], r[2] - r[3], r[3] - r[4]]


def predation(y, t):
    return [y[0] * (1.5 - y[1]), y[1] * (y[0] - 2)]


def table(field, names, experiments, rows):
    """Random starts, and noise of 0.01."""
    rng, times = np.random.default_rng(0), np.linspace(0, 8, rows)
    starts = rng.uniform(0.3, 2, (experiments, len(names)))
    values = rng.normal(np.vstack([odeint(field, start, times) for start in starts]), 0.01)
    labels = {"experiment": np.arange(experiments).repeat(rows), "t": np.tile(times, experiments)}
    return labels | dict(zip(names, values.T))


if __name__ == "__main__":
    one_core()
    for label, data, reactions in [
        ("500 experiments of 6 states, 20 rows each", table(network, "ABCDEG", 500, 20), False),
        ("the same with 40 rows, as reactions", table(network, "ABCDEG", 500, 40), True),
        ("2 oscillating runs of 10,000 rows", table(predation, "xy", 2, 10_000), False),
    ]:
        began = time.perf_counter()
        found = hm.discover(data, reactions=reactions)
        print(f"{label}: {time.perf_counter() - began:.0f} s", found.findings.cut_by or "")
        print(found.best.model, flush=True)
