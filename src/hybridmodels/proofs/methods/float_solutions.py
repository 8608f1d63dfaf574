"""Solve the equations in plain floats, to look for witnesses and to guess at invariants."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from fractions import Fraction
from functools import partial
from typing import NamedTuple

import numpy as np

from hybridmodels.expressions import (
    COMPARISONS,
    Call,
    Expr,
    Num,
    is_call,
    names,
    nodes,
    reduce_trees,
)
from hybridmodels.expressions.builders import add, call, mul
from hybridmodels.expressions.polynomials import decimal
from hybridmodels.proofs.arithmetic.derivatives import derivative
from hybridmodels.proofs.arithmetic.floats import FloatFunction, float_function, float_values
from hybridmodels.proofs.arithmetic.rewriting import gap
from hybridmodels.proofs.dynamics import Dynamics
from hybridmodels.runtime.deadline import check_time

from .lsoda import ROUGH, Accuracy, Integrator
from .resolution import Resolution
from .steering import steer
from .trial_points import at

_HORIZON = 1e12  # the end of a solve that is to go on for as long as its steps last
_DISCRETE_STEPS = 4000  # between two stops
_LEAST_STEPS = 500  # discrete ones, before states that no longer change end the solve
_BLOWN_UP = 1e100
_NUDGE = 1e-13  # of a start: far above rounding, and below any tolerance
_SHIFT = 1e-9  # of a state's size: far above what a careful solve overshoots by


class FloatSolution(NamedTuple):
    """The states at `times`, for these `values` of the constants and inputs.

    The time of a dose has two rows: before it and after it.
    """

    values: dict[str, float]
    times: np.ndarray
    states: np.ndarray
    complete: bool = True
    doses: Sequence[tuple[float, int]] = ()  # the time of each, and which it is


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
    """Simulate the model in floats from time 0, with its doses, at these `values` of the constants.

    It goes `until` a time, or else as far as the budget of steps allows, and records `points` rows
    in each step. `usual` [rows, states] has typical states, which scale the absolute tolerance. A
    `lean` of 1 or -1 slightly disturbs the start and the thresholds, to show whether rounding
    decides the outcome. `waypoints` maps times to states, towards which noise then moves the
    solution.
    """
    arguments = ["t", *dynamics.system.states]
    amounts = float_function([jump.amount for jump in dynamics.jumps], arguments, values)
    y = float_values([dynamics.starts[state] for state in arguments[1:]], values)
    y = y * (1 + lean * _NUDGE)
    discrete = dynamics.calculus == "discrete"
    end = _HORIZON if until is None else until
    dt = decimal(dynamics.given.dt or 1)
    doses = _dose_times(dynamics, values)
    stops = {time for time, _ in doses} | set(waypoints)
    if not discrete:
        stops |= _switch_times(dynamics, values)
    times, rows = [0.0], [y]
    complete = all(time >= 0 for time, _ in doses)
    sizes = np.abs(y if usual is None else usual).reshape(-1, len(y)).max(0)
    sizes = np.where(sizes > 0, sizes, sizes[sizes > 0].min(initial=1.0) * 1e-3)
    rates = (
        _with_shifted_thresholds(dynamics, lean, sizes) if lean else list(dynamics.field.values())
    )
    slope = float_function(rates, arguments, values)
    integrate = (
        partial(_discrete_steps, slope, dt=dt)
        if discrete
        else Integrator(slope, Resolution(dynamics, rates, values), sizes, accuracy, points)
    )
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        for stop in [*sorted(time for time in stops if 0 <= time < end), end]:
            if complete and stop > times[-1]:
                for time, row in integrate(times[-1], rows[-1], stop):
                    check_time()
                    if not np.abs(row).max() < _BLOWN_UP:
                        break
                    times.append(time)
                    rows.append(row)
                complete = times[-1] == stop
            if complete and stop in waypoints:
                rows[-1] = steer(dynamics, values, stop, rows[-1], waypoints[stop])
            due = [i for time, i in doses if time == stop]
            if complete and stop < end and due:
                y, dose_amounts = rows[-1].copy(), amounts([stop, *rows[-1]])
                for i in due:
                    y[arguments.index(dynamics.jumps[i].state) - 1] += dose_amounts[i]
                times.append(stop)
                rows.append(y)
    return FloatSolution(values, np.array(times), np.array(rows), complete, doses)


def _dose_times(dynamics: Dynamics, values: Mapping[str, float]) -> list[tuple[float, int]]:
    """The time of each dose, with its place in `jumps`. One from a column is given once, at 0."""
    dt = decimal(dynamics.given.dt or 1)
    doses = []
    for i, jump in enumerate(dynamics.jumps):
        for time in float_values(jump.times, values) if jump.times else [0.0]:
            on_a_step = dynamics.calculus == "discrete"
            doses.append((float(round(time / dt) * dt) if on_a_step else time, i))
    return doses


def _discrete_steps(
    slope: FloatFunction, t: float, y: np.ndarray, stop: float, dt: Fraction
) -> Iterator[tuple[float, np.ndarray]]:
    """The times and states of the steps y + dt * slope(t, y), from t up to `stop`.

    If `stop` stands for "no end", it ends early once the states no longer change.
    """
    first, last = round(t / dt), round(stop / dt)
    for step in range(first, min(last, first + _DISCRETE_STEPS)):
        new = y + float(dt) * slope([float(step * dt), *y])
        yield float((step + 1) * dt), new
        if (
            stop == _HORIZON
            and step > first + _LEAST_STEPS
            and np.allclose(new, y, rtol=1e-12, atol=1e-30)
        ):
            return
        y = new


def _with_shifted_thresholds(dynamics: Dynamics, lean: int, sizes: np.ndarray) -> list[Expr]:
    """The rates, with each condition on a state a little easier to meet (`lean` 1) or harder.

    A threshold moves by as much as a change of `_SHIFT` times the states' typical `sizes` would
    move it.
    """
    usual = dict(zip(dynamics.system.states, sizes))

    def visit(node: Expr, args: list[Expr]) -> Expr:
        """The node with its new `args`, and with its threshold moved if it compares states."""
        if not isinstance(node, Call):
            return node
        new = Call(node.op, tuple(args))
        if node.op not in COMPARISONS:
            return new
        states_read = [name for name in names(node) if name in usual]
        slopes = [mul(Num(usual[n]), call("abs", derivative(gap(node), n))) for n in states_read]
        return call(">", gap(new), mul(Num(-lean * _SHIFT), add(*slopes))) if states_read else new

    return reduce_trees(dynamics.field.values(), visit)


def has_thresholds(dynamics: Dynamics) -> bool:
    """Whether a condition in the rates involves a state."""
    found = [node for node in nodes(*dynamics.field.values()) if is_call(node, *COMPARISONS)]
    return not set(dynamics.system.states).isdisjoint(names(*found))


def _switch_times(dynamics: Dynamics, values: Mapping[str, float]) -> set[float]:
    """The times at which the rates jump or bend, so that no pulse is stepped over.

    Only conditions and `abs` whose argument is linear in t, at these `values` of the constants, are
    found.
    """
    gaps: list[Expr] = []
    for node in nodes(*dynamics.field.values()):
        if is_call(node, *COMPARISONS, "abs"):
            gaps.append(node.args[0] if node.op == "abs" else gap(node))
    found = set()
    for expr in gaps:
        if "t" in names(expr):
            poly = at(values).expand(expr)
            if poly.names == ["t"] and poly.degree == 1:
                found.add(float(-poly.get((), 0) / poly["t",]))
    return found
