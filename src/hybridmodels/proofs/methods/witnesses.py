"""Look for values and a time at which a claim plainly fails."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import islice
from typing import NamedTuple

import numpy as np

from hybridmodels.equations import System
from hybridmodels.expressions import Expr, Name, Num, names
from hybridmodels.expressions.builders import add, call, div, mul, sub
from hybridmodels.expressions.polynomials import decimal
from hybridmodels.proofs.arithmetic.enclosures import enclose
from hybridmodels.proofs.arithmetic.floats import float_function, float_values
from hybridmodels.proofs.arithmetic.interval import HUGE, TINY, Interval, between, point
from hybridmodels.proofs.arithmetic.regions import Fact, Region
from hybridmodels.proofs.arithmetic.rewriting import write_out
from hybridmodels.proofs.dynamics import Dynamics

from .bisection import bisect
from .float_solutions import FloatSolution, has_thresholds, solve
from .lsoda import CAREFUL, ROUGH
from .signs import DIRECT, THOROUGH, prove
from .trial_points import admits, at, trial_points

_MARGIN = 20  # times the difference between two solves, by which a claim has to fail
_SECOND = ROUGH._replace(most_steps=CAREFUL.most_steps)
_MOST_PATHS = 5  # that fail, and are followed up
_WAYPOINTS = (1, 16)  # along a path. The last alone serves where noise moves the state itself.
_RTOL, _ATOL = 1e-6, 1e-8  # the doubt in a state: relative to it, and to its peak so far
_CLEAR = 1e3  # a failure by this many times its doubt is as good as any larger one
_SOON = 100  # rows after the first clear failure, among which a larger one is preferred

_Path = tuple[dict[str, int], np.ndarray, np.ndarray]
Paths = Callable[[dict[str, float]], Sequence[_Path]]
"""Stochastic paths at these values: what selects each one, its times and its states."""


class Witness(NamedTuple):
    """Where a claim fails: the constants and inputs in `values`, the time and states in `now`."""

    values: dict[str, float]
    now: dict[str, float]
    path: dict[str, int] | None = None


def fails_at(fact: Fact, values: Mapping[str, float]) -> bool:
    """Whether the fact is proved to fail at this point, in exact or interval arithmetic."""
    return any(prove(side.opposite, at(values), DIRECT) for side in fact.sides)


def point_against(
    fact: Fact, region: Region, guesses: Sequence[dict[str, float]]
) -> dict[str, float] | None:
    """A point of the region at which the fact fails. Each guess gives every name a value."""

    def points() -> Iterator[dict[str, float]]:
        """Candidates in turn: the first guess, what bisection finds, other guesses, range ends."""
        yield from guesses[:1]
        for side in fact.sides:
            found = bisect(side.expr, region, strict=False, effort=THOROUGH).against
            if found:
                for digits in (3, 6, 17):  # a short number reads better
                    yield guesses[0] | {n: float(f"{x:.{digits}g}") for n, x in found.items()}
        yield from guesses[1:]
        for name in names(fact.expr):
            ends = region.ranges.get(name, ())[:2]
            yield from (guesses[0] | {name: float(end)} for end in ends if abs(end) < HUGE)

    found = points() if guesses else ()
    return next((p for p in found if fails_at(fact, p) and admits(region, p)), None)


class WitnessSearch:
    """Looks for a solution that breaks a fact. Runs are solved as needed, and kept for the next."""

    def __init__(self, dynamics: Dynamics, space: Region, paths: Paths | None) -> None:
        self.dynamics, self.space, self.paths = dynamics, space, paths
        self._runs: list[FloatSolution] = []
        self._paths: Sequence[_Path] | None = None

    @cached_property
    def points(self) -> list[dict[str, float]]:
        return list(trial_points(self.dynamics, self.space, {"t", *self.dynamics.states}))

    def runs(self, most: int | None = None) -> Iterator[FloatSolution]:
        """The solution at each trial point, or at the first `most`. There are none under `sde`."""
        if self.dynamics.calculus == "sde" or not self.dynamics.system.states:
            return
        for i, values in enumerate(self.points[:most]):
            if i == len(self._runs):
                self._runs.append(solve(self.dynamics, values))
            yield self._runs[i]

    def at_start(self, fact: Fact) -> Witness | None:
        """Values of the constants and inputs at which the fact fails at time 0, or None."""
        dynamics = self.dynamics
        expr = write_out(fact.expr, dynamics.starts | {"t": Num(0)})
        values = point_against(Fact(expr, fact.relation), self.space, self.points)
        if values is None:
            return None
        if any(values[name] != values[initial] for name, initial in dynamics.initial_of.items()):
            return None  # a witness has one value for each input
        starts = [dynamics.starts[state] for state in dynamics.system.states]
        return self._witness(values, 0.0, float_values(starts, values))

    def later(self, fact: Fact, most: int | None = None) -> Witness | None:
        """Values and a time after 0 at which a simulation confirms that the fact fails, or None.

        It looks in the runs at the first `most` trial points, or at all. A stochastic model has its
        paths searched instead, in the call with `most` only.
        """
        if self.paths and self.points:
            return self._on_a_path(fact, self.paths) if most else None  # all are tried at once
        for run in self.runs(most):
            row = self._failing_row(fact, run)
            if row is None:
                continue
            exact = float(run.times[row])
            rounded = float(f"{exact:.3g}") if self.dynamics.calculus == "ode" else exact
            for time in dict.fromkeys([rounded, exact]):
                states = self._confirmed(fact, run, time)
                if states is not None:
                    return self._witness(run.values, time, states)
        return None

    def reversal(self, rising: Expr) -> list[Witness] | None:
        """Two moments of one simulation between which `rising` is confirmed to fall, or None.

        They refute the claim that the expression never decreases in time.
        """
        for run in self.runs():
            function = float_function([rising], ["t", *self.dynamics.system.states], run.values)
            rows = np.flatnonzero(np.diff(run.times, prepend=-1) > 0)
            values = np.nan_to_num([function([run.times[i], *run.states[i]])[0] for i in rows])
            drop = np.maximum.accumulate(values) - values
            if not drop.max():
                continue
            trough = int((drop >= drop.max() / 2).argmax())
            peak = int(values[: trough + 1].argmax())
            early, late = float(run.times[rows[peak]]), float(run.times[rows[trough]])
            # Each must lie clearly on its own side of a value between them.
            above = Fact(sub(rising, Num(values[peak] / 2 + values[trough] / 2)))
            before = self._confirmed(above.opposite, run, early)
            after = self._confirmed(above, run, late)
            if before is not None and after is not None:
                return [
                    self._witness(run.values, early, before),
                    self._witness(run.values, late, after),
                ]
        return None

    def _witness(self, values: dict[str, float], time: float, states: np.ndarray) -> Witness:
        return Witness(
            values, {"t": time} | dict(zip(self.dynamics.system.states, states.tolist()))
        )

    def _confirmed(
        self,
        fact: Fact,
        rough: FloatSolution,
        time: float,
        waypoints: Mapping[float, np.ndarray] = {},
    ) -> np.ndarray | None:
        """The states at `time`, if the fact fails there by far more than the solver's error.

        The run `rough` is solved again carefully, and the error is estimated from rough solves that
        are slightly disturbed. `waypoints` maps times to states towards which noise steers the
        solution.
        """
        solve_again = partial(
            solve,
            self.dynamics,
            rough.values,
            time,
            usual=rough.states[rough.times <= time],
            points=1,
            waypoints=waypoints,
        )
        careful, error = solve_again(accuracy=CAREFUL), 0.0

        def fails() -> bool:
            return careful.complete and self._failure(fact, careful, error)[0][-1] > 0

        for lean in (1, -1) if has_thresholds(self.dynamics) else (1,):
            if not fails():
                return None
            other = solve_again(accuracy=_SECOND, lean=lean)
            if not other.complete:
                return None
            error = np.maximum(error, _MARGIN * np.abs(other.states[-1] - careful.states[-1]))
        return careful.states[-1] if fails() else None

    def _on_a_path(self, fact: Fact, paths: Paths) -> Witness | None:
        """A witness on a simulated stochastic path that breaks the fact, or None.

        A path can fail merely through its time steps. So it counts only if an accurate solution,
        steered along it as far as the noise allows, fails too.
        """
        values = self.points[0]
        if self._paths is None:
            self._paths = paths(free_values(self.dynamics, values))
        runs = ((label, FloatSolution(values, times, rows)) for label, times, rows in self._paths)
        failing = (
            (x, run, i) for x, run in runs if (i := self._failing_row(fact, run)) is not None
        )
        for label, run, i in islice(failing, _MOST_PATHS):
            time = float(run.times[i])
            for count in _WAYPOINTS:
                marks = np.searchsorted(run.times, time * np.arange(count, 0, -1) / count)
                waypoints = {float(run.times[j]): run.states[j] for j in np.minimum(marks, i)}
                if self._confirmed(fact, run, time, waypoints) is not None:
                    return self._witness(values, time, run.states[i])._replace(path=label)
        return None

    def _failing_row(self, fact: Fact, run: FloatSolution) -> int | None:
        """The index of a row of the run at which the fact clearly fails, or None if none does.

        An early row is preferred to the very worst, since the solver's errors grow with time.
        """
        relative_miss, miss = self._failure(fact, run, 0.0)
        relative_miss[1:][np.diff(run.times) == 0] = 0  # a sample is taken before the dose
        if not relative_miss.max() > 0:
            return None
        first = int((relative_miss >= min(relative_miss.max(), _CLEAR)).argmax())
        soon = np.where(relative_miss > 0, miss, 0)[first : first + _SOON]
        return first + int((soon >= soon.max() / 2).argmax())

    def _failure(
        self, fact: Fact, run: FloatSolution, error: float | np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """How far the fact fails in each row of the run: (relative to its uncertainty, absolute).

        Both are [rows], and above 0 only if it fails for all states within the tolerances plus
        `error`.
        """
        size = np.abs(run.states)
        slack = error + _RTOL * size + _ATOL * np.maximum.accumulate(size)
        box = {name: between(decimal(x), decimal(x)) for name, x in run.values.items()}
        box["t"] = point(run.times)
        for i, name in enumerate(self.dynamics.system.states):
            box[name] = Interval(run.states[:, i] - slack[:, i], run.states[:, i] + slack[:, i])
        found = enclose(fact.expr, box.__getitem__)
        with np.errstate(all="ignore"):
            miss = np.maximum(-found.hi, found.lo if fact.relation == "==" else -np.inf)
            miss = np.where((found.hi == 0) & (found.lo == 0) & (fact.relation == ">"), 1.0, miss)
            miss = np.nan_to_num(miss) + np.zeros(len(run.times))
            return np.nan_to_num(miss / (found.hi - found.lo + TINY)), miss


def free_values(dynamics: Dynamics, values: Mapping[str, float]) -> dict[str, float]:
    """Those of the values that `simulate` has to be told: unsettled constants, and inputs."""
    system, ranges = dynamics.system, dynamics.ranges
    free = [n for n in system.constants if ranges[n].lo < ranges[n].hi or n in dynamics.given.local]
    return {name: values[name] for name in (*free, *system.inputs)}


def stand_in(dynamics: Dynamics, values: Mapping[str, float]) -> str | None:
    """The model as text with each unfitted function replaced by its constant in `values`.

    The constant fades with each input that the function vanishes with. A user can simulate the text
    to reproduce a counterexample. It is None if no function is unfitted.
    """
    system = dynamics.system
    if not dynamics.levels:
        return None
    widths: dict[str, Expr] = {n: Num(x) for n, x in values.items() if n in dynamics.widths}
    choices: dict[str, Expr] = {}
    for name, level in dynamics.levels.items():
        choices[name] = Num(values[level])
        for key, width in dynamics.fading_widths(name).items():
            amount = call("max", Name(key), 0)
            choices[name] = div(mul(choices[name], amount), add(amount, widths[width]))
    reactions = tuple(
        replace(reaction, rate=write_out(dynamics.gated(reaction, reaction.rate), widths))
        for reaction in system.reactions
    )
    changed: System = replace(
        system,
        reactions=reactions,
        learned={},
        definitions=choices | system.definitions,
    )
    return changed.to_text()
