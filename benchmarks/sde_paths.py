"""10,000 Langevin paths of a five-species network, against a vectorised NumPy loop."""

import time

import numpy as np

import hybridmodels as hm

PATHS, DT, SIZE = 10_000, 0.01, 1000.0
TIMES = np.arange(1.0, 11.0)
MODEL = """
2 A -> B   : 0.1 * A^2
A -> C     : 0.2 * A
C -> D     : 0.13 * C
B + D -> E : 0.3 * B * D
A(0) = 1
B(0) = 0.5
"""
CHANGE = np.array(
    [[-2, 1, 0, 0, 0], [-1, 0, 1, 0, 0], [0, 0, -1, 1, 0], [0, -1, 0, -1, 1]], float
).T


def with_numpy(seed):
    """Euler-Maruyama with species in rows, and NumPy's fastest generator."""
    rng, kept = np.random.Generator(np.random.SFC64(seed)), []
    x = np.repeat([[1.0], [0.5], [0.0], [0.0], [0.0]], PATHS, axis=1)
    for _ in TIMES:
        for _ in range(round(1 / DT)):
            a, b, c, d = np.maximum(x[:4], 0)
            events = np.array([0.1 * DT * a * a, 0.2 * DT * a, 0.13 * DT * c, 0.3 * DT * b * d])
            events += np.sqrt(events / SIZE) * rng.standard_normal(events.shape)
            x += CHANGE @ events
        kept.append(x.copy())
    return kept[-1]


def with_hybridmodels(seed):
    found = hm.simulate(
        hm.Model.parse(MODEL), times=TIMES, calculus="sde", dt=DT, system_size=SIZE, paths=PATHS,
        seed=seed,
    )  # fmt: skip
    return np.array([found[name][found["time"] == TIMES[-1]] for name in "ABCDE"])


def timed(function, seed):
    start = time.perf_counter()
    return function(seed), time.perf_counter() - start


if __name__ == "__main__":
    print(f"first call, with compilation: {timed(with_hybridmodels, 0)[1]:.2f} s")
    runs = [(timed(with_numpy, seed), timed(with_hybridmodels, seed)) for seed in range(1, 8)]
    theirs, ours = np.median([[seconds for _, seconds in run] for run in runs], axis=0)
    (x, _), (y, _) = runs[0]
    assert np.all(np.abs(x.mean(1) - y.mean(1)) < 5 * x.std(1) * np.sqrt(2 / PATHS))
    assert np.allclose(x.std(1), y.std(1), rtol=0.05)
    print(f"NumPy {theirs:.3f} s, hybridmodels {ours:.3f} s: {theirs / ours:.1f} times as fast")
