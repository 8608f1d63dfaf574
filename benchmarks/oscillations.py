"""Whether default fits follow long oscillations.

    python benchmarks/oscillations.py [PATTERN] [SEEDS] [FIRST_SEED]

A seed draws the noise and the starts. It counts as fitted if the residuals of every quantity are
within 1.1 times the noise that was added. Times are those of the processor.
"""

import re
import sys
import time
from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from scipy.integrate import solve_ivp

import hybridmodels as hm


class Process(NamedTuple):
    field: Callable
    starts: list
    """The states of each experiment at time 0."""
    measured: str
    """A letter for each of the leading states."""
    end: float
    samples: int = 241

    def table(self, seed):
        """With noise of 5% of each quantity's mean size; and the size of the noise as drawn."""
        rng, times = np.random.default_rng(seed), np.linspace(0, self.end, self.samples)
        solutions = [
            solve_ivp(lambda t, y: self.field(t, *y), (0, self.end), y0, "LSODA", times, rtol=1e-10)
            for y0 in self.starts
        ]
        clean = np.array([solution.y[: len(self.measured)] for solution in solutions])
        noise = rng.normal(0, 0.05 * np.abs(clean).mean(axis=(0, 2), keepdims=True), clean.shape)
        runs = [
            hm.Experiment(times, dict(zip(self.measured, values)), {"x0": y0[0], "y0": y0[1]})
            for values, y0 in zip(clean + noise, self.starts)
        ]
        return runs, dict(zip(self.measured, np.sqrt((noise**2).mean(axis=(0, 2)))))


def predation(t, x, y):
    return 1.3 * x - 0.9 * x * y, 0.8 * x * y - 1.8 * y


def in_python(predictors, ts, inputs, y0, solver):
    def field(t, state, *_):
        a, b, c, d = (predictors[name]() for name in "abcd")
        x, y = state
        return jnp.array([a * x - b * x * y, c * x * y - d * y])

    return solver.solve(field, ts, y0)


TWELVE = Process(predation, [(0.4425, 4.628)], "xy", 60)
RUNS = Process(predation, [(0.4425, 4.628), (1, 1), (3, 2)], "xy", 40, 81)
RELAXING = Process(lambda t, x, v: (v, 2 * (1 - x * x) * v - 1.5 * x), [(0.5, 0)], "x", 70)
BRUSSELS = Process(lambda t, x, y: (1 - 4 * x + x * x * y, 3 * x - x * x * y), [(1, 1)], "xy", 80)
PENDULUM = Process(lambda t, x, v: (v, -4 * np.sin(x) - 0.03 * v), [(2, 0)], "x", 50)

STARTS = "\nx(0) = x0\ny(0) = y0"
MECHANISM = "x' = a*x - b*x*y\ny' = c*x*y - d*y" + STARTS
HYBRID = "x' = a*x - r1\ny' = r2 - d*y\nlearn r1(x, y), r2(x, y)" + STARTS
REACTIONS = "-> x : a*x\nx -> : r1\n-> y : r2\ny -> : d*y\nlearn r1(x, y), r2(x, y)" + STARTS
GIVEN = "\na = 1.3\nd = 1.8"
CASES = {
    "Twelve periods, mechanism": (TWELVE, MECHANISM + "\nfit a, b, c, d"),
    "Twelve periods, hybrid": (TWELVE, HYBRID + GIVEN),
    "Twelve periods, hybrid as reactions": (TWELVE, REACTIONS + GIVEN),
    "Twelve periods, hybrid with a and d fitted": (TWELVE, HYBRID + "\nfit a, d"),
    "Twelve periods, all starts at 1": (TWELVE, MECHANISM + "\nfit a = 1, b = 1, c = 1, d = 1"),
    "Twelve periods, in Python": (
        TWELVE,
        hm.Model(
            {name: hm.Parameter(1.0, (0, None)) for name in "abcd"},
            in_python,
            ["x", "y"],
            y0=[0.4425, 4.628],
        ),
    ),
    "Twelve periods, starts of states fitted": (
        TWELVE,
        MECHANISM.replace("0\n", "1\n").replace("y0", "y1") + "\nfit a, b, c, d, x1, y1",
    ),
    "Twelve periods, predator hidden": (
        TWELVE._replace(measured="x"),
        MECHANISM + "\nfit a, b, c, d",
    ),
    "Three runs, mechanism": (RUNS, MECHANISM + "\nfit a, b, c, d"),
    "Three runs, hybrid": (RUNS, HYBRID + GIVEN),
    "Van der Pol": (RELAXING, "x'' = m*(1 - x^2)*x' - k*x\nx(0) = x0\nfit m, k"),
    "Van der Pol, learned damping": (
        RELAXING,
        "x'' = g*x' - k*x\nx(0) = x0\nfit k\nlearn g(x) in [-inf, inf]",
    ),
    "Brusselator": (
        BRUSSELS,
        "x' = a - (b + d)*x + c*x^2*y\ny' = b*x - c*x^2*y\nfit a, b, c, d" + STARTS,
    ),
    "Pendulum, learned force": (
        PENDULUM,
        "x'' = f - c*x'\nx(0) = x0\nfit c\nlearn f(x) in [-inf, inf]",
    ),
}

if __name__ == "__main__":
    pattern, count, first = [*sys.argv[1:], *("", 10, 0)[len(sys.argv) - 1 :]]
    print(
        "| Case | Fitted | Residuals / noise, worst | Seconds, first / later |\n" + "|---" * 4 + "|"
    )
    for name, (process, model) in CASES.items():
        if not re.search(pattern, name):
            continue
        model = hm.Model.parse(model) if isinstance(model, str) else model
        ratios, seconds = [], []
        for seed in range(int(first), int(first) + int(count)):
            runs, noise = process.table(seed)
            start = time.process_time()
            fit = hm.fit(model, runs, seed=seed)
            seconds.append(time.process_time() - start)
            ratios.append(max(fit.metrics[name]["rmse"] / sd for name, sd in noise.items()))
        print(
            f"| {name} | {sum(ratio < 1.1 for ratio in ratios)} of {count} | {max(ratios):.2f} "
            f"| {seconds[0]:.1f} / {np.median(seconds[1:]):.1f} |",
            flush=True,
        )
