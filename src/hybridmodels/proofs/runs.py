"""Solve the equations in plain floats, to look for witnesses and to guess at invariants."""

import warnings
from collections.abc import Collection, Iterator, Mapping, Sequence
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from hybridmodels.equations import COMPARISONS, Call, Expr

from .claims import exact_range
from .clock import check_time
from .regions import INF, Range, Region
from .setting import Setting
from .signs import show
from .trees import decimal, gap, nodes, numeric, variables

_HORIZON, _STEPS, _DISCRETE_STEPS, _RUNS = 1e12, 1200, 4000, 24


class Run(NamedTuple):
    """A row for each time. The time of a dose has two: before it and after it."""

    values: dict[str, float]
    times: np.ndarray
    states: np.ndarray
    complete: bool = True
    doses: Sequence[tuple[float, int]] = ()  # the time of each, and which it is


def samples(setting: Setting, space: Region, skip: Collection[str]) -> Iterator[dict[str, float]]:
    """Values for the names that have a range: the usual ones first, then all sorts."""
    rng, seen = np.random.default_rng(0), []
    spans = {n: r for n, r in space.ranges.items() if n not in skip}
    starts = {n: c.start for n, c in setting.system.constants.items() if c.start is not None}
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
    setting: Setting,
    values: dict[str, float],
    until: float | None = None,
    rough: Run | None = None,
    points: int = 2,
) -> Run:
    """Go as far as the budget allows, with this many points in each step of the solver.

    Given a `rough` run, go `until` a time, far more carefully.
    """
    names = ["t", *setting.system.states]
    slope = numeric(setting.field.values(), names, values)
    amounts = numeric([jump.amount for jump in setting.jumps], names, values)
    y = numeric([setting.starts[state] for state in names[1:]], [], values)([])
    discrete, end = setting.calculus == "discrete", _HORIZON if until is None else until
    dt = decimal(setting.given.dt or 1)
    doses = [
        (float(round(time / dt) * dt) if discrete else time, i)
        for i, jump in enumerate(setting.jumps)
        for time in (numeric(jump.times, [], values)([]) if jump.times else [0.0])
    ]
    stops = {time for time, _ in doses} | (set() if discrete else _switches(setting, values))
    times, rows, complete = [0.0], [y], all(time >= 0 for time, _ in doses)
    sizes = np.abs(y if rough is None else rough.states).reshape(-1, len(y)).max(0)
    sizes = np.where(sizes > 0, sizes, sizes[sizes > 0].min(initial=1.0) * 1e-3)
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        for stop in [*sorted(time for time in stops if 0 <= time < end), end]:
            if complete and stop > times[-1]:
                steps = (
                    _march(slope, times[-1], rows[-1], stop, dt)
                    if discrete
                    else _integrate(slope, times[-1], rows[-1], stop, sizes, bool(rough), points)
                )
                for time, row in steps:
                    check_time()
                    if not np.abs(row).max() < 1e100:
                        break
                    times.append(time)
                    rows.append(row)
                complete = times[-1] == stop
            if complete and stop < end and (due := [i for time, i in doses if time == stop]):
                y, given = rows[-1].copy(), amounts([stop, *rows[-1]])
                for i in due:
                    y[names.index(setting.jumps[i].state) - 1] += given[i]
                times.append(stop)
                rows.append(y)
    return Run(values, np.array(times), np.array(rows), complete, doses)


def _march(slope: Any, t: float, y: np.ndarray, stop: float, dt: Fraction) -> Iterator[Any]:
    first, last = round(t / dt), round(stop / dt)
    for step in range(first, min(last, first + _DISCRETE_STEPS)):
        new = y + float(dt) * slope([float(step * dt), *y])
        yield float((step + 1) * dt), new
        if stop == _HORIZON and step > first + 500 and np.allclose(new, y, 1e-12, 1e-30):
            return
        y = new


def _integrate(
    slope: Any, t: float, y: np.ndarray, stop: float, sizes: np.ndarray, careful: bool, points: int
) -> Iterator[Any]:
    from scipy.integrate import LSODA

    early, late = np.nextafter(t, stop), np.nextafter(stop, t)  # the rates may jump at either end
    if not np.isfinite(rate := slope([early, *y])).all() or not np.isfinite(y).all():
        return
    atol: Any = sizes * (1e-14 if careful else 1e-12)
    first = min(1e-6 * np.fmin.reduce(sizes / np.abs(rate), initial=1.0), (stop - t) / 1000)
    solver = LSODA(
        lambda t, y: slope([min(max(t, early), late), *y]), t, y, stop,
        first_step=min(max(first, 1e-14 * t), stop - t),
        rtol=1e-11 if careful else 1e-8, atol=atol,
        max_step=stop / 300 if careful else INF,
    )  # fmt: skip
    for _ in range(_STEPS * (10 if careful else 1)):
        if solver.status != "running" or solver.step() is not None or solver.t == t:
            return
        if points > 1:
            between = np.linspace(t, solver.t, points + 1)[1:-1]
            yield from zip(between.tolist(), solver.dense_output()(between).T)
        t = solver.t
        yield t, solver.y.copy()


def _switches(setting: Setting, values: Mapping[str, float]) -> set[float]:
    """The times at which the rates jump or bend, so that no pulse is stepped over."""
    gaps: list[Expr] = []
    for node in nodes(*setting.field.values()):
        if isinstance(node, Call) and node.op in (*COMPARISONS, "abs"):
            gaps.append(node.args[0] if node.op == "abs" else gap(node))
    found = set()
    for expr in gaps:
        if "t" in variables(expr):
            poly = at(values).expand(expr)
            if poly.names == ["t"] and poly.degree == 1:
                found.add(float(-poly.get((), 0) / poly["t",]))
    return found
