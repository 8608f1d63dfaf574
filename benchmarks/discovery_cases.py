"""The cases on which equation discovery is scored, and the scoring. SciPy does all the solving."""

import json
import os
import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import random_kinetics
from scipy.integrate import ODEintWarning, odeint

from hybridmodels.equations import parse_expression
from hybridmodels.expressions import Call, Name, Num, fold, reduce_tree


@dataclass(frozen=True)
class Case:
    """`starts` are the first measured start, and one that is never measured."""

    truth: dict[str, str]
    table: dict[str, np.ndarray]
    times: np.ndarray
    starts: tuple
    reactions: bool = False
    structure: bool = False  # whether the exact structure is scored

    @property
    def states(self):
        return tuple(self.truth)


def solve(equations, start, times, tolerance=1e-11, steps=50_000):
    """The solution of equations in the model language, or None."""
    rates = [parse_expression(text) for text in equations.values()]

    def field(y, t):
        values = dict(zip(equations, y))
        return [fold(rate, values) for rate in rates]

    with warnings.catch_warnings():
        warnings.simplefilter("error", ODEintWarning)
        try:
            path = odeint(field, start, times, rtol=tolerance, atol=tolerance / 100, mxstep=steps)
        except ODEintWarning:
            return None
    return path if np.isfinite(path).all() else None


def as_table(states, times, runs):
    runs = np.asarray(runs)
    return {
        "experiment": np.repeat([f"run{i + 1}" for i in range(len(runs))], len(times)),
        "time": np.tile(times, len(runs)),
        **{name: runs[:, :, i].ravel() for i, name in enumerate(states)},
    }


def odebench(number, noise, seed=0):
    """150 points on [0, 10] from the first start, each value times 1 + noise * N(0, 1)."""
    path = Path(os.environ["HYBRIDMODELS_REFERENCE"]) / "data" / "odebench.json"
    system = json.loads(path.read_text())["systems"][number - 1]
    texts = [text.replace("Abs", "abs").replace("cot(", "1/tan(") for text in system["equations"]]
    truth, times = {f"x_{i}": text for i, text in enumerate(texts)}, np.linspace(0, 10, 150)
    clean = solve(truth, system["initial_conditions"][0], times)
    measured = clean * (1 + noise * np.random.default_rng([seed, number]).normal(size=clean.shape))
    return Case(truth, as_table(truth, times, [measured]), times, system["initial_conditions"])


def random_system(seed):
    network, runs = random_kinetics.generate(seed)
    names, terms = network.names, {name: [] for name in network.names}
    for r in network.reactions:
        above = "".join(f"*{name}^{n}" for name, n in zip(names, r.orders) if n)
        below = "".join(f" + ({names[i]}/{constant!r})^{n}" for i, n, constant in r.below)
        for name, n in zip(names, r.change):
            terms[name] += [f"{n * r.k!r}{above}" + (f"/(1{below})" if below else "")] * bool(n)
    truth = {name: " + ".join(parts) for name, parts in terms.items()}
    table = as_table(names, random_kinetics.TIMES, runs)
    return Case(truth, table, random_kinetics.TIMES, network.starts[[0, -1]], True, True)


ADOK = {
    "isomerisation": (
        {"A": "-(7*A - 3*B)/(4*A + 2*B + 6)", "B": "(7*A - 3*B)/(4*A + 2*B + 6)"},
        [(2, 0), (10, 0), (2, 2), (10, 2), (10, 1)],
    ),
    "nitrous_oxide": (
        {name: f"{n}*N2O^2/(1 + 5*N2O)" for name, n in (("N2O", -2), ("N2", 2), ("O2", 1))},
        [(5, 0, 0), (10, 0, 0), (5, 2, 0), (5, 0, 3), (0, 2, 3)],
    ),
    "toluene": (
        {name: f"{n}*T*H/(1 + 9*B + 5*T)" for name, n in zip("THBM", (-2, -2, 2, 2))},
        [(1, 8, 2, 3), (5, 8, 0, 0.5), (5, 3, 0, 0.5), (1, 3, 0, 3), (1, 8, 2, 0.5)],
    ),
}
NETWORK = {
    "A": "-0.2*A^2 - 0.2*A",
    "B": "0.1*A^2 - 0.3*B*D",
    "C": "0.2*A - 0.13*C",
    "D": "0.13*C - 0.3*B*D",
    "E": "0.3*B*D",
}


def kinetics(name, seed):
    """One of `ADOK`, with noise of sd 0.2, or the five-species "network", with 5% noise."""
    rng = np.random.default_rng(seed)
    if name == "network":
        truth, times = NETWORK, np.linspace(0, 40, 100)
        starts = np.pad(rng.uniform(0.2, 1.2, (20, 2)), [(0, 0), (0, 3)])
    else:
        (truth, starts), times = ADOK[name], np.linspace(0, 10, 30)
    clean = np.array([solve(truth, start, times) for start in starts])
    noise = (0.05 * clean if name == "network" else 0.2) * rng.normal(size=clean.shape)
    table = as_table(truth, times, clean + noise)
    return Case(truth, table, times, (starts[0], np.mean(starts, axis=0)), True, True)


def soil(seed):
    """Carbon that decays at 5 temperatures and 6 moistures, with 1% noise."""
    time, heat, moisture = (
        axis.T.ravel()
        for axis in np.meshgrid(
            np.linspace(0, 10, 20),
            [5, 10, 15, 20, 25],
            [0.05, 0.1, 0.2, 0.4, 0.7, 1],
            indexing="ij",
        )
    )
    rate = 0.4 * 2 ** ((heat - 15) / 10) * moisture**0.7 / (0.3 + moisture**0.7)
    carbon = 10 * np.exp(-rate * time) * np.random.default_rng(seed).normal(1, 0.01, len(time))
    experiment = np.arange(len(time)) // 20
    return {"experiment": experiment, "time": time, "T": heat, "M": moisture, "C": carbon}


def structure(equations):
    """For each equation, its terms as (powers above the line, set of powers below it).

    None if an equation is not a sum of such terms.
    """
    one = (0,) * len(equations)

    def add(a, b):
        return tuple(i + j for i, j in zip(a, b))

    def times(left, right):
        return {
            (add(a, b), frozenset(add(c, d) for c in below for d in under))
            for a, below in left
            for b, under in right
        }

    def visit(node, args):
        constant = {(one, frozenset([one]))}
        if isinstance(node, Num) or (isinstance(node, Call) and fold(node) is not None):
            return constant
        if isinstance(node, Name):
            return {(tuple(int(name == node.name) for name in equations), frozenset([one]))}
        if None in args:
            return None
        if node.op in ("+", "-", "neg"):
            return set().union(*args)
        if node.op == "*":
            return times(*args)
        if node.op == "/" and all(below == {one} for _, below in args[1]):
            return times(args[0], {(one, frozenset(above for above, _ in args[1]))})
        if node.op == "^" and fold(node.args[1]) in (1, 2, 3, 4, 5):
            for _ in range(int(fold(node.args[1]))):
                constant = times(constant, args[0])
            return constant
        return None

    return [reduce_tree(parse_expression(text), visit) for text in equations.values()]


def r_squared(case, equations, start):
    """Variance-weighted, against the clean solution."""
    found = solve(equations, start, case.times, 1e-9, 1000)
    clean = solve(case.truth, start, case.times)
    return -np.inf if found is None else 1 - np.mean((found - clean) ** 2) / clean.var(0).mean()


def score(case, candidates):
    """How the first candidate does, and where the true structure stands in the list."""
    exact = [case.structure and structure(c) == structure(case.truth) for c in candidates]
    first, second = (
        bool(candidates) and bool(r_squared(case, candidates[0], start) > 0.9)
        for start in case.starts
    )
    rank = exact.index(True) + 1 if any(exact) else None
    return {"reconstructed": first, "generalised": second, "rank": rank}
