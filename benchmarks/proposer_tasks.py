"""The frozen test sets of the proposer: how they were drawn, and how an answer is scored.

    python benchmarks/proposer_tasks.py FILE SEED COUNT

The equations come from the generator of the training data, on a stream of random numbers that no
training run uses. SciPy then makes the measurements and does the scoring.
"""

import gzip
import json
import sys
from functools import reduce
from pathlib import Path
from random import Random

import numpy as np
from scipy.integrate import solve_ivp

from hybridmodels.discovery.proposer.sketches import sketch_of
from hybridmodels.discovery.proposer.training import random_systems, tasks
from hybridmodels.discovery.proposer.words import VARIABLES, words_of
from hybridmodels.equations import parse_expression
from hybridmodels.expressions import Call, Name, Num, fold, reduce_tree, to_text

FROZEN = Path(__file__).with_suffix(".json.gz")
TIERS = ("algebraic", "first order", "second order", "coupled", "kinetic")
RUNS, SAMPLES, NOISE = 3, 40, 0.01


def variables(task):
    states = [name + "'" * n for n in range(task["order"]) for name in task["truth"]]
    return [*states, *task["unseen"]["inputs"]]


def predict(task, equations, run, tolerance=1e-7):
    """The measured columns of one run under these equations, or None."""
    rates, order, time = [parse_expression(e) for e in equations], task["order"], run["time"]
    inputs, calls = np.reshape(list(run["inputs"].values()), (-1, len(time))), iter(range(50_000))

    def values(point):
        point = np.maximum(point, 0) if task["amounts"] else point
        return np.array(
            [fold(e, dict(zip(variables(task), map(float, point)))) for e in rates], float
        )

    def field(t, y):
        found = values([*y, *(np.interp(t, time, u) for u in inputs)])
        if next(calls, None) is None or not np.isfinite(found).all():
            raise ArithmeticError
        return [*y[len(rates) :], *found]

    if not order:
        return np.transpose([values(point) for point in inputs.T])
    try:
        found = solve_ivp(
            field, (time[0], time[-1]), run["start"], "LSODA", time,
            rtol=tolerance, atol=tolerance / 100,
        )  # fmt: skip
    except ArithmeticError:
        return None
    return found.y[: len(rates)] if found.success else None


def structure(task, equation):
    """The terms of an equation, without their constants."""
    places = dict(zip(variables(task), map(Name, VARIABLES)))

    def visit(node, args):
        if isinstance(node, Name):
            return places.get(node.name, Name("c"))
        if isinstance(node, Num):
            return node if node.value in (1, 2) else Name("c")
        if (
            node.op == "^"
            and isinstance(power := node.args[1], Num)
            and power.value in range(3, 20)
        ):
            return reduce(lambda a, b: Call("*", (a, b)), args[:1] * int(power.value))
        return Call(node.op, tuple(args))

    return sketch_of(words_of(reduce_tree(parse_expression(equation), visit)))


def score(task, candidate):
    """Whether R^2 on the unseen run is above 0.99 for every column, and the structure exact."""
    if candidate is None:
        return False, False
    truth = np.array(task["unseen"]["values"])
    found = predict(task, candidate["equations"].values(), task["unseen"])
    correct = found is not None and np.all(np.mean((found - truth) ** 2, 1) < 0.01 * truth.var(1))
    pairs = zip(candidate["expressions"].values(), task["structure"])
    exact = all("arrhenius" not in a and structure(task, a) == structure(task, b) for a, b in pairs)
    return bool(correct), exact


def _rounded(array):
    return [float(f"{value:.5g}") for value in array]


def _draw(rng, tier):
    layout = random_systems.draw_layout(Random(int(rng.integers(2**62))), tier)
    plan = tasks.draw_plan(rng, layout, RUNS, SAMPLES)
    systems = tasks.draw_systems(rng, layout, plan, 1)
    if not (systems := [s for s in systems if len(s.clear) == layout.equations]):
        return None
    formula, points, _ = systems[0]
    names = list("xyzabd"[: layout.equations]) if layout.order else ["y"]
    task = {"tier": tier, "order": layout.order, "amounts": layout.amounts}
    task |= {"truth": dict.fromkeys(names)}
    runs = [
        {
            "time": _rounded(plan.time[run]),
            "start": _rounded(points[: layout.states, run.start]),
            "inputs": {name: _rounded(u) for name, u in zip("uvw", plan.inputs[run].T)},
        }
        for run in (*plan.runs, slice(plan.seen, None))
    ]
    task["unseen"] = runs[-1]

    def written(constants):
        products = formula.products(variables(task), constants)
        return list(map(to_text, formula.sums(products, [1.0] * len(products), len(names))))

    task["truth"] = dict(zip(names, written([Num(c) for c in formula.constants.tolist()])))
    task["structure"] = written([Name(f"c{i}") for i in range(len(formula.constants))])
    clean = [predict(task, task["truth"].values(), run, 1e-10) for run in runs]
    if any(values is None for values in clean):
        return None
    task["unseen"]["values"] = list(map(_rounded, clean.pop()))
    noisy = tasks.with_noise(rng, np.hstack(clean), NOISE)
    task["table"] = {
        "experiment": [i for i in range(RUNS) for _ in range(SAMPLES)],
        "time": [t for run in runs[:-1] for t in run["time"]],
        **{u: [v for run in runs[:-1] for v in run["inputs"][u]] for u in runs[0]["inputs"]},
        **dict(zip(names, map(_rounded, noisy))),
    }
    return task


def draw(seed, count):
    for number, tier in enumerate(TIERS):
        rng = np.random.default_rng([seed, number, 2**40])  # training uses [seed, round]
        for _ in range(count):
            while (task := _draw(rng, tier)) is None:
                pass
            yield task


def read(path=FROZEN):
    return json.loads(gzip.decompress(Path(path).read_bytes()))


if __name__ == "__main__":
    text = json.dumps(list(draw(*map(int, sys.argv[2:]))), separators=(",", ":"))
    Path(sys.argv[1]).write_bytes(gzip.compress(text.encode(), mtime=0))
