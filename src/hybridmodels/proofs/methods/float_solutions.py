"""Solve the equations in plain floats, to look for witnesses and to guess at invariants."""

import warnings
from collections.abc import Collection, Iterator, Mapping, Sequence
from fractions import Fraction
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from hybridmodels.expressions import COMPARISONS, Call, Expr, Num, names, nodes, reduce_trees
from hybridmodels.expressions.builders import add, call, mul
from hybridmodels.expressions.polynomials import decimal
from hybridmodels.proofs.arithmetic.derivatives import derivative
from hybridmodels.proofs.arithmetic.floats import float_function, float_values
from hybridmodels.proofs.arithmetic.regions import INF, Range, Region
from hybridmodels.proofs.arithmetic.rewriting import gap
from hybridmodels.proofs.claims import exact_range
from hybridmodels.proofs.dynamics import Dynamics
from hybridmodels.runtime.deadline import check_time

from .lsoda import ROUGH, Accuracy, Integrator
from .resolution import Resolution
from .signs import show
from .steering import steer

_HORIZON, _DISCRETE_STEPS, _RUNS = 1e12, 4000, 24
_NUDGE = 1e-13  # of a start: far above rounding, and below any tolerance
_SHIFT = 1e-9  # of a state's size: far above what a careful solve overshoots by


class FloatSolution(NamedTuple):
    """A row for each time. The time of a dose has two: before it and after it."""

    values: dict[str, float]
    times: np.ndarray
    states: np.ndarray
    complete: bool = True
    doses: Sequence[tuple[float, int]] = ()  # the time of each, and which it is


def samples(dynamics: Dynamics, space: Region, skip: Collection[str]) -> Iterator[dict[str, float]]:
    """Values for the names that have a range: the usual ones first, then all sorts."""
    rng, seen = np.random.default_rng(0), []
    spans = {n: r for n, r in space.ranges.items() if n not in skip}
    starts = {n: c.start for n, c in dynamics.system.constants.items() if c.start is not None}
    for attempt in range(20 * _RUNS):
        values = {name: _draw(span, starts.get(name), attempt, rng) for name, span in spans.items()}
        for name in values:
            if name.startswith("gate of ") and spans[name].lo < spans[name].hi:
                values[name] = 1e-3
            values[name] = values.get(name.removesuffix(" at 0"), 0.0)
        if values not in seen and admits(space, values):
            seen.append(values)
            yield values
        if len(seen) == _RUNS or all(span.lo == span.hi for span in spans.values()):
            return


def admits(space: Region, values: Mapping[str, float]) -> bool:
    spans = {name: space.ranges.get(name, Range()) for name in values}
    exact = {name: decimal(value) for name, value in values.items()}
    if any(not s.lo <= exact[n] <= s.hi or (s.nonzero and not exact[n]) for n, s in spans.items()):
        return False
    return all(show(fact, at(values), 0) for fact, _ in space.facts)


def at(values: Mapping[str, float]) -> Region:
    """The region that is this one point."""
    ranges = {name: exact_range(value, value) for name, value in values.items()}
    return Region(ranges, {name: span.lo for name, span in ranges.items()})


def _draw(span: Range, start: float | None, attempt: int, rng: np.random.Generator) -> float:
    lo, hi = float(span.lo), float(span.hi)
    usual = (lo + hi) / 2 if span.finite else min(max(1.0, lo + abs(lo)), hi - abs(hi) / 2)
    usual = start if start is not None and lo <= start <= hi else usual
    if attempt == 0 or lo == hi:
        return usual
    size = (abs(usual) or 1.0) * 10 ** rng.uniform(-2, 2)
    anywhere = rng.uniform(lo, hi) if span.finite else size * rng.choice([1, -1] if lo < 0 else [1])
    ends = [end for end in (lo, hi) if abs(end) < INF and (end or not span.nonzero)]
    value = rng.choice(ends) if ends and rng.random() < 0.2 * len(ends) else anywhere
    return float(min(max(float(f"{value:.3g}") if value not in ends else value, lo), hi))


def solve(
    dynamics: Dynamics,
    values: dict[str, float],
    until: float | None = None,
    *,
    accuracy: Accuracy = ROUGH,
    usual: np.ndarray | None = None,
    points: int = 2,
    lean: int = 0,
    waypoints: Mapping[float, np.ndarray] = {},
) -> FloatSolution:
    """Go `until` a time or as far as the budget allows, with this many points in each step.

    `usual` has rows of states that show their sizes. A `lean` of 1 or -1 disturbs the start and the
    thresholds, to show whether rounding decides the outcome. At each of the `waypoints`, noise
    takes the states towards those given.
    """
    arguments = ["t", *dynamics.system.states]
    amounts = float_function([jump.amount for jump in dynamics.jumps], arguments, values)
    y = float_values([dynamics.starts[state] for state in arguments[1:]], values)
    y = y * (1 + lean * _NUDGE)
    discrete, end = dynamics.calculus == "discrete", _HORIZON if until is None else until
    dt = decimal(dynamics.given.dt or 1)
    doses = [
        (float(round(time / dt) * dt) if discrete else time, i)
        for i, jump in enumerate(dynamics.jumps)
        for time in (float_values(jump.times, values) if jump.times else [0.0])
    ]
    stops = {time for time, _ in doses} | (set() if discrete else _switches(dynamics, values))
    times, rows, complete = [0.0], [y], all(time >= 0 for time, _ in doses)
    sizes = np.abs(y if usual is None else usual).reshape(-1, len(y)).max(0)
    sizes = np.where(sizes > 0, sizes, sizes[sizes > 0].min(initial=1.0) * 1e-3)
    rates = _shifted(dynamics, lean, sizes) if lean else list(dynamics.field.values())
    slope = float_function(rates, arguments, values)
    integrate = (
        partial(_march, slope, dt=dt)
        if discrete
        else Integrator(slope, Resolution(dynamics, rates, values), sizes, accuracy, points)
    )
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        for stop in [*sorted(time for time in {*stops, *waypoints} if 0 <= time < end), end]:
            if complete and stop > times[-1]:
                for time, row in integrate(times[-1], rows[-1], stop):
                    check_time()
                    if not np.abs(row).max() < 1e100:
                        break
                    times.append(time)
                    rows.append(row)
                complete = times[-1] == stop
            if complete and stop in waypoints:
                rows[-1] = steer(dynamics, values, stop, rows[-1], waypoints[stop])
            if complete and stop < end and (due := [i for time, i in doses if time == stop]):
                y, given = rows[-1].copy(), amounts([stop, *rows[-1]])
                for i in due:
                    y[arguments.index(dynamics.jumps[i].state) - 1] += given[i]
                times.append(stop)
                rows.append(y)
    return FloatSolution(values, np.array(times), np.array(rows), complete, doses)


def _march(slope: Any, t: float, y: np.ndarray, stop: float, dt: Fraction) -> Iterator[Any]:
    first, last = round(t / dt), round(stop / dt)
    for step in range(first, min(last, first + _DISCRETE_STEPS)):
        new = y + float(dt) * slope([float(step * dt), *y])
        yield float((step + 1) * dt), new
        if stop == _HORIZON and step > first + 500 and np.allclose(new, y, 1e-12, 1e-30):
            return
        y = new


def _shifted(dynamics: Dynamics, lean: int, sizes: np.ndarray) -> list[Expr]:
    """The rates, with each condition on a state a little easier to meet (`lean` 1) or harder."""
    usual = dict(zip(dynamics.system.states, sizes))

    def visit(node: Expr, args: list[Expr]) -> Expr:
        if not isinstance(node, Call):
            return node
        new = Call(node.op, tuple(args))
        if node.op not in COMPARISONS:
            return new
        own = [name for name in names(node) if name in usual]
        slopes = [mul(Num(usual[n]), call("abs", derivative(gap(node), n))) for n in own]
        return call(">", gap(new), mul(Num(-lean * _SHIFT), add(*slopes))) if own else new

    return reduce_trees(dynamics.field.values(), visit)


def has_thresholds(dynamics: Dynamics) -> bool:
    """Whether a condition in the rates involves a state."""
    found = [
        n for n in nodes(*dynamics.field.values()) if isinstance(n, Call) and n.op in COMPARISONS
    ]
    return not set(dynamics.system.states).isdisjoint(names(*found))


def _switches(dynamics: Dynamics, values: Mapping[str, float]) -> set[float]:
    """The times at which the rates jump or bend, so that no pulse is stepped over."""
    gaps: list[Expr] = []
    for node in nodes(*dynamics.field.values()):
        if isinstance(node, Call) and node.op in (*COMPARISONS, "abs"):
            gaps.append(node.args[0] if node.op == "abs" else gap(node))
    found = set()
    for expr in gaps:
        if "t" in names(expr):
            poly = at(values).expand(expr)
            if poly.names == ["t"] and poly.degree == 1:
                found.add(float(-poly.get((), 0) / poly["t",]))
    return found
