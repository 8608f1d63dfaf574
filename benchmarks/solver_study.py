"""Solve random models with default settings, and compare values and gradients with CVODES.

    python benchmarks/solver_study.py [--events] [--large] [FIRST_SEED [COUNT]]   (needs casadi)

With `--events` the models have events and algebraic states, and the reference is SciPy's LSODA.
With `--large` each lies beside a stiff chain of 20 species, and so gets the sparse solver.

Errors are relative to each state's largest value at the samples, or to a thousandth of its unit if
that is more. A gradient is the change for a change of the constant by its own size, and is compared
with central differences of its solutions.
"""

import sys
from collections import Counter
from typing import NamedTuple

import jax
import numpy as np
import random_events
import random_models
from peers import cvodes, lsoda_events
from peers.cvodes import Unsolved

import hybridmodels as hm
from hybridmodels.inference.point import Failure
from hybridmodels.inference.problem import Problem
from hybridmodels.inference.traced import TracedObjective, arrays_of
from hybridmodels.solvers.status import SolveOutcome, Status, describe

VALUE, GRADIENT = 1e-4, 2e-3  # beyond these errors, a result is wrong
# The tolerances of CVODES, each with the range over which it has roots rounded off. That must vary
# too: a species that is hardly fed can stay within it, and then takes the wrong share of a flux.
SETTINGS = (
    (1e-9, 1e-11),
    (1e-11, 1e-14),
    (1e-10, 1e-17),
    (1e-12, 1e-15),
    (1e-8, 1e-19),
    (1e-9, 1e-13),
)
STEPS = (1e-4, 3e-5), (1e-3, 3e-4)  # of the differences. The second pair amplifies noise less
REVERSE = 10  # one model in so many is also differentiated in reverse mode, which compiles slowly
REVERSE_WITH_EVENTS = 4


class Result(NamedTuple):
    """Each error is None where the reference gave nothing to compare with."""

    verdict: str
    value: float | None = None
    forward: float | None = None
    reverse: float | None = None
    note: str = ""


def trusted(case):
    """The solution, the scale of each state, and the solver; if two settings agree."""
    units, last = np.array([*case.units.values()]), np.nan
    solver = (lsoda_events if case.events or case.algebraic else cvodes).solver
    for rtol, width in SETTINGS:
        try:
            found = (solve := solver(case, rtol, width))()
        except Unsolved:
            continue
        # Under an even Hill exponent, a species that one step takes below 0 runs away.
        if (found < -1e-2 * units)[:, [name.startswith("X") for name in case.units]].any():
            continue
        scale = np.maximum(np.abs(found).max(axis=0), 1e-3 * units)
        if (np.abs(found - last) < 0.1 * VALUE * scale).all():
            return found, scale, solve
        last = found
    raise Unsolved


def differences(case, change, scale, solve):
    """Along one change of all constants; None unless five solutions lie on one smooth curve.

    The slopes of two step sizes must agree, and so must their curvatures. Slopes alone can agree by
    chance where the solutions are noisy, and always do across a kink, on the mean of its sides.
    """

    def at(share):
        values = {name: value + share * change[name] for name, (value, _) in case.fitted.items()}
        return solve(values) / scale

    for steps in STEPS:
        try:
            middle = at(0)
            sides = [(at(step) - middle, middle - at(-step), step) for step in steps]
        except Unsolved:
            continue
        wide, narrow = ((ahead + behind) / (2 * step) for ahead, behind, step in sides)
        curvatures = [(ahead - behind) / step**2 for ahead, behind, step in sides]
        kink = (curvatures[1] - curvatures[0]) * steps[1] / 2  # what it adds to one side's slope
        if max(error(narrow, wide), error(wide + kink, wide)) < 0.2 * GRADIENT:
            return wide
    return None


def error(found, expected):
    return float((np.abs(found - expected) / np.maximum(np.abs(expected).max(axis=0), 1)).max())


def by_reverse_mode(problem, variant, weights):
    """The gradient of a weighted sum of all states, as Optax gets it; or a `Failure`."""
    traced, arrays = TracedObjective(problem, variant, reverse=True), arrays_of(problem)

    def total(x):
        table, status = traced.outputs(x, arrays, arrays.buckets[0])
        return (table[0] * weights).sum(), status

    gradient, status = jax.jit(jax.grad(total, has_aux=True))(problem.unknowns.start)
    if (needed := variant.after(float(status))) != variant:
        return by_reverse_mode(problem, needed, weights)
    if status != Status.SOLVED:
        outcome = SolveOutcome(float(status), np.nan, 0)
        return Failure(lambda: f"The reverse solve failed {describe(outcome)}.")
    return np.asarray(gradient)


def draw(seed, events):
    return (random_events if events else random_models).draw(seed)


def stiff_chain(time):
    """Lines of a model that the rest does not read. `time` is the unit of time."""
    steps = (f"z{i} <-> z{i + 1} : {10 ** (i % 7) / time!r} * (z{i} - z{i + 1})" for i in range(19))
    return "\n".join(["", "z0(0) = 1", *steps])


def check(seed, reverse=None, events=False, large=False):
    case, rng = draw(seed, events), np.random.default_rng(seed)
    text = case.text() + large * stiff_chain(case.time)
    problem = Problem.build(hm.Model.parse(text), hm.read_data(case.table()))
    order = [list(problem.noise).index(name) for name in case.units]
    plain = problem.predict(problem.unknowns.start, derivatives=False)
    found = [plain, problem.predict(problem.unknowns.start, getattr(plain, "tolerances", None))]
    failures = [each.reason() for each in found if isinstance(each, Failure)]
    try:
        expected, scale, solve = trusted(case)
    except Unsolved:
        return Result(
            "both fail" if failures else "only the reference fails", note=" ".join(failures)
        )
    if failures:
        return Result("FAILS", note=failures[0])
    tables = [x.mean.reshape(*expected.shape, -1)[:, order] / scale[:, None] for x in found]
    value = max(error(table[..., 0], expected / scale) for table in tables)

    change = {name: size * rng.uniform(0.5, 1) for name, (_, size) in case.fitted.items()}
    direction = np.zeros(len(problem.unknowns))
    direction[[problem.unknowns.index[name] for name in change]] = [*change.values()]
    forward = backward = None
    if (slopes := differences(case, change, scale, solve)) is not None:
        forward = error(tables[1][..., 1:] @ direction[: problem.unknowns.model_size], slopes)
        if seed % (REVERSE_WITH_EVENTS if events else REVERSE) == 0 if reverse is None else reverse:
            shares = rng.uniform(0.5, 1, slopes.shape) / np.maximum(np.abs(slopes).max(axis=0), 1)
            weights = (shares / scale)[:, np.argsort(order)]
            gradient = by_reverse_mode(problem, found[0].tolerances.variant, weights)
            if isinstance(gradient, Failure):
                failures.append(gradient.reason())
            else:
                backward = float(abs(gradient @ direction - (shares * slopes).sum()) / len(slopes))
    right = value < VALUE and all(x is None or x < GRADIENT for x in (forward, backward))
    if right and failures:
        return Result("FAILS", value, forward, note=failures[0])
    note = ", ".join(f"{x.steps} steps {x.tolerances.variant.name}" for x in found)
    return Result("right" if right else "WRONG", value, forward, backward, note)


if __name__ == "__main__":
    events, large = "--events" in sys.argv, "--large" in sys.argv
    numbers = [int(x) for x in sys.argv[1:] if x.isdigit()]
    first, count = [*numbers, *(0, 1000)[len(numbers) :]]
    results = []
    for seed in range(first, first + count):
        results.append(result := check(seed, events=events, large=large))
        errors = " ".join("-" if x is None else f"{x:.0e}" for x in result[1:4])
        print(seed, result.verdict, errors, result.note, *draw(seed, events).parts, flush=True)
        if seed % 20 == 0:
            jax.clear_caches()
    print(dict(Counter(result.verdict for result in results)))
    for name in ("value", "forward", "reverse"):
        errors = [x for result in results if (x := getattr(result, name)) is not None]
        if errors:
            print(f"{name}: {len(errors)}, median {np.median(errors):.0e}, worst {max(errors):.0e}")
