"""Processes with a known rate law, for judging learned rates on runs that a fit never saw.

SciPy solves the truth. Runs for fitting and for the test inside are Latin hypercubes over the same
ranges of the conditions. Those outside take corners of a wider box.
"""

from collections.abc import Callable
from itertools import product
from typing import NamedTuple

import numpy as np
from numpy import exp, log, sin, sqrt, tanh
from scipy.integrate import solve_ivp

import hybridmodels as hm

TEST_RUNS = 8


class Process(NamedTuple):
    model: str
    field: Callable
    """(t, *states, **conditions) -> derivatives."""
    starts: dict
    """For each state a number, or the name of a condition."""
    conditions: dict
    """name -> (low, high) inside, then (low, high) outside."""
    noise: dict
    """measured state -> (share of the value, added to it)."""
    end: float
    samples: int = 12
    runs: int = 8
    design: tuple = ()
    """The conditions of the runs for fitting, in place of a Latin hypercube."""

    def text(self):
        """The model, with its starts and the form of its noise. The noise's size is fitted."""
        lines = [line.strip() for line in self.model.strip().splitlines()]
        lines += [f"{state}(0) = {start}" for state, start in self.starts.items()]
        for name, (share, floor) in self.noise.items():
            if share:
                lines += [f"noise {name} = normal(s_{name} * (abs({name}) + {floor / share:g}))"]
                lines += [f"fit s_{name}"]
        return "\n".join(lines)

    def truth(self, conditions):
        times = np.linspace(0, self.end, self.samples + 1)[1:]
        start = [conditions.get(x, x) for x in self.starts.values()]
        solution = solve_ivp(
            lambda t, y: self.field(t, *y, **conditions),
            (0, self.end),
            start,
            "LSODA",
            times,
            rtol=1e-9,
            atol=1e-12,
            max_step=self.end / 200,
        )
        states = dict(zip(self.starts, solution.y))
        return times, {name: states[name] for name in self.noise}

    def sd(self, name, values):
        share, floor = self.noise[name]
        return share * np.abs(values) + floor

    def inside(self, count, rng):
        shares = (
            rng.permuted(np.tile(np.arange(count), (len(self.conditions), 1)), axis=1).T
        ) + 0.5
        low, high = np.array([ranges[:2] for ranges in self.conditions.values()]).T
        return [dict(zip(self.conditions, low + (high - low) * row / count)) for row in shares]

    def outside(self, rng):
        corners = list(product(*(ranges[2:] for ranges in self.conditions.values())))
        chosen = rng.permutation(len(corners))[:TEST_RUNS]
        return [dict(zip(self.conditions, corners[i])) for i in chosen]

    def table(self, runs, rng=None):
        """The runs, with noise if there is a generator."""
        experiments = []
        for i, conditions in enumerate(runs):
            times, values = self.truth(conditions)
            if rng is not None:
                values = {n: x + self.sd(n, x) * rng.normal(size=len(x)) for n, x in values.items()}
            experiments.append(hm.Experiment(times, values, conditions, name=f"run{i + 1}"))
        return hm.read_data(experiments)

    def tables(self, seed):
        """Noisy runs to fit, and clean ones inside and outside their range."""
        rng = np.random.default_rng(seed)
        design = [dict(zip(self.conditions, row)) for row in self.design]
        fitted = self.table(design or self.inside(self.runs, rng), rng)
        return fitted, self.table(self.inside(TEST_RUNS, rng)), self.table(self.outside(rng))


def arrhenius(energy, kelvin, reference):
    return exp(-energy / 8.314462618 * (1 / kelvin - 1 / reference))


def fed_batch(growth):
    def field(t, X, S, P, V, F, T, **_):
        S, dilution = max(S, 0), F / V * (t < 20)
        mu, q = growth(S, P, T), 0.12 * arrhenius(30e3, T, 305) * S / (1.5 + S)
        uptake = (mu / 0.5 + q / 0.8) * X
        return (
            (mu - dilution) * X,
            dilution * (100 - S) - uptake,
            q * X - dilution * P,
            dilution * V,
        )

    return field


FED_BATCH = Process(
    """
    X' = mu*X - D*X
    S' = -mu*X/0.5 - q*X/0.8 + D*(100 - S)
    P' = q*X - D*P
    V' = D*V
    D = if(t < 20, F/V, 0)
    learn mu(S, P, T), q(S, T)
    """,
    fed_batch(
        lambda S, P, T: 0.45 * arrhenius(45e3, T, 305) * S / (0.8 + S + S**2 / 25) / (1 + P / 6)
    ),
    {"X": "X0", "S": "S0", "P": 0, "V": 1},
    {
        "S0": (5, 25, 3, 32),
        "F": (0.005, 0.025, 0.003, 0.032),
        "T": (300, 310, 297, 313),
        "X0": (0.2, 0.6, 0.2, 0.6),
    },
    {"X": (0.05, 0.02), "S": (0.05, 0.05), "P": (0.05, 0.02)},
    end=30,
)

GIVEN = {
    "fed-batch": FED_BATCH,
    "fed-batch, as reactions": FED_BATCH._replace(
        model="""
        2 S -> X : mu*X
        1.25 S -> P : q*X
        -> S : 100*D
        X -> : D*X
        S -> : D*S
        P -> : D*P
        V' = D*V
        D = if(t < 20, F/V, 0)
        learn mu(S, P, T), q(S, T)
        """
    ),
    "fed-batch, with an optimum": FED_BATCH._replace(
        field=fed_batch(
            lambda S, P, T: (
                0.4 * exp(-(((T - 307) / 10) ** 2)) * (1 - exp(-S / 1.2)) * exp(-S / 45 - P / 9)
            )
        )
    ),
    "Langmuir-Hinshelwood": Process(
        "A + B -> C : r\nlearn r(A, B, T)",
        lambda t, A, B, C, T, **_: (
            np.array([-1, -1, 1]) * arrhenius(60e3, T, 350) * A * B / (1 + 2 * A + 0.6 * B) ** 2
        ),
        {"A": "A0", "B": "B0", "C": 0},
        {"A0": (1, 3, 1, 4), "B0": (1, 3, 1, 4), "T": (335, 365, 325, 375)},
        dict.fromkeys("ABC", (0.03, 0.005)),
        end=50,
        samples=10,
        design=tuple((*start, T) for T in (335, 350, 365) for start in ((1, 1.2), (3, 1), (1, 3))),
    ),
}


def cure(t, U, T, **_):
    """Kamal and Sourour's law in the uncured share U, slowed by diffusion near vitrification."""
    cured, kelvin = max(1 - U, 0), T + 273.15
    first, second = 0.004 * arrhenius(70e3, kelvin, 393), 0.09 * arrhenius(55e3, kelvin, 393)
    slowed = 1 + exp(20 * (cured - 0.8 - 0.002 * (T - 120)))
    return [-(first + second * cured**0.8) * max(U, 0) ** 1.4 / slowed]


def ping_pong(t, A, B, P, E, **_):
    rate = E * 2.0 * A * B / (0.8 * B + 2.5 * A + A * B + 1e-12)
    return -rate, -rate, rate


def toggle(t, u, v, inducer, **_):
    return 0.1 + 4 / (1 + max(v, 0) ** 2.5) - u, 3 / (1 + (u / (1 + inducer)) ** 3) - 0.8 * v


def deactivation(t, A, B, a, T, **_):
    rate = a * 0.25 * arrhenius(80e3, T, 550) * max(A, 0) ** 0.6 / (1 + 0.5 * B)
    return 0.1 * (4 - A) - rate, rate - 0.1 * B, -0.01 * arrhenius(120e3, T, 550) * a**2 * A


# The laws were written before any setting of the predictor was chosen.
DEVELOPED_WITH = {
    "enzyme, competitive inhibition": Process(
        "S -> P : E*r\nlearn r(S, P, stirring)",
        lambda t, S, P, E, **_: np.array([-1, 1]) * E * 1.2 * S / (1.5 * (1 + P / 2) + S),
        {"S": "S0", "P": "P0"},
        {
            "S0": (2, 12, 1, 16),
            "P0": (0, 4, 0, 5.5),
            "E": (0.6, 1.4, 0.5, 1.7),
            "stirring": (200, 600, 100, 800),
        },
        {"S": (0, 0.15), "P": (0, 0.15)},
        end=25,
    ),
    "curing, with vitrification": Process(
        "U' = -r\ncured = 1 - U\nlearn r(U, T)",
        cure,
        {"U": 1},
        {"T": (105, 135, 98, 142)},
        {"U": (0, 0.015)},
        end=120,
        samples=20,
        runs=6,
    ),
    "gene switch, Hill exponent 6": Process(
        "m' = r - 0.5*m\np' = m - 0.2*p\ninducer' = -0.08*inducer\nlearn r(inducer, batch)",
        lambda t, m, p, inducer, **_: (
            0.05 + 2 * inducer**6 / (3**6 + inducer**6) - 0.5 * m,
            m - 0.2 * p,
            -0.08 * inducer,
        ),
        {"m": 0, "p": 0, "inducer": "inducer0"},
        {"inducer0": (2, 9, 1, 12), "batch": (1, 5, 0.5, 6)},
        {"m": (0.04, 0.04), "p": (0.04, 0.1), "inducer": (0.02, 0.02)},
        end=24,
    ),
    "pharmacokinetics, two routes": Process(
        "gut' = -ka*gut\nC' = ka*gut/20 - r\nfit ka\nlearn r(C, weight)",
        lambda t, gut, C, weight, **_: (
            -0.9 * gut,
            0.9 * gut / 20 - (weight / 70) ** 0.75 * (1.1 * C / (1.5 + C) + 0.04 * C),
        ),
        {"gut": "dose", "C": 0},
        {"dose": (100, 400, 60, 550), "weight": (50, 95, 40, 115)},
        {"C": (0.06, 0.05)},
        end=18,
    ),
    "Duffing, with quadratic drag": Process(
        "x' = v\nv' = f\nlearn f(x, v) in [-inf, inf]",
        lambda t, x, v, **_: (v, -x - 0.4 * x**3 - 0.15 * v * abs(v)),
        {"x": "x0", "v": "v0"},
        {"x0": (0.4, 2, 0.2, 2.4), "v0": (-1, 1, -1.3, 1.3)},
        {"x": (0, 0.04), "v": (0, 0.04)},
        end=10,
        samples=25,
        runs=5,
    ),
    "catalyst that deactivates": Process(
        "A' = 0.1*(4 - A) - a*r\nB' = a*r - 0.1*B\na' = -d\nlearn r(A, B, T), d(a, A, T)",
        deactivation,
        {"A": "A0", "B": 0, "a": 1},
        {"A0": (1, 4, 0.5, 5), "T": (535, 565, 527, 573)},
        {"A": (0.03, 0.02), "B": (0.03, 0.02)},
        end=60,
        samples=15,
    ),
}

KEPT_ASIDE = {
    "enzyme, ping-pong": Process(
        "A + B -> P : E*r\nlearn r(A, B)",
        ping_pong,
        {"A": "A0", "B": "B0", "P": 0},
        {"A0": (2, 10, 1, 13), "B0": (2, 10, 1, 13), "E": (0.3, 0.8, 0.25, 1)},
        {"A": (0.02, 0.08), "P": (0.02, 0.08)},
        end=20,
    ),
    "enzyme, optimum in pH": Process(
        "S -> P : r\nlearn r(S, pH, salt)",
        lambda t, S, P, pH, **_: (
            np.array([-1, 1]) * 1.1 * S / (2 + S) / (1 + 10 ** (6 - pH) + 10 ** (pH - 8))
        ),
        {"S": "S0", "P": 0},
        {"S0": (3, 12, 2, 16), "pH": (5.4, 8.6, 5.2, 8.8), "salt": (0.05, 0.3, 0.02, 0.4)},
        {"S": (0, 0.2), "P": (0, 0.2)},
        end=20,
        runs=10,
    ),
    "crystal growth, spiral": Process(
        "L' = G\nc' = -0.004*L^2*G\ns = c - 1\nlearn G(s, T)",
        lambda t, L, c, T, **_: (
            np.array([1, -0.004 * L**2])
            * (1.2 * arrhenius(35e3, T + 273.15, 298) * (c - 1) ** 2 * tanh(0.3 / (c - 1)))
        ),
        {"L": "L0", "c": "c0"},
        {"L0": (3, 6, 2.5, 7), "c0": (1.4, 2.2, 1.25, 2.5), "T": (15, 35, 10, 40)},
        {"L": (0.02, 0.03), "c": (0, 0.015)},
        end=30,
    ),
    "toggle switch": Process(
        "u' = f - u\nv' = g - k*v\nfit k\nlearn f(v), g(u, inducer)",
        toggle,
        {"u": "u0", "v": "v0"},
        {"u0": (0.2, 4, 0.1, 5), "v0": (0.2, 4, 0.1, 5), "inducer": (0, 2, 0, 2.5)},
        {"u": (0.04, 0.04), "v": (0.04, 0.04)},
        end=5,
        runs=10,
    ),
    "pendulum, with friction": Process(
        "x' = v\nv' = f\nlearn f(x, v, humidity) in [-inf, inf]",
        lambda t, x, v, **_: (v, -2 * sin(x) - 0.1 * v - 0.08 * tanh(3 * v)),
        {"x": "x0", "v": 0},
        {"x0": (0.5, 2.3, 0.3, 2.55), "humidity": (30, 70, 20, 85)},
        {"x": (0, 0.04)},
        end=10,
        samples=30,
        runs=6,
    ),
    "reversible, with an isotherm": Process(
        "A <-> B : r\nlearn r(A, B, T) in [-inf, inf]",
        lambda t, A, B, T, **_: (
            np.array([-1, 1])
            * (0.3 * arrhenius(40e3, T, 400) * (A - B / (2 * arrhenius(-20e3, T, 400))))
            / (1 + 0.5 * sqrt(A) + 0.2 * log(1 + B))
        ),
        {"A": "A0", "B": "B0"},
        {"A0": (0.3, 3, 0.2, 3.7), "B0": (0.3, 3, 0.2, 3.7), "T": (385, 415, 378, 422)},
        {"A": (0, 0.04), "B": (0, 0.04)},
        end=12,
        runs=10,
    ),
}

PROCESSES = GIVEN | DEVELOPED_WITH | KEPT_ASIDE
