"""Look for values and a time at which a claim plainly fails."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from hybridmodels.equations import System
from hybridmodels.expressions import Expr, Num, names
from hybridmodels.expressions.builders import sub
from hybridmodels.expressions.polynomials import decimal
from hybridmodels.proofs.arithmetic.enclosures import enclose
from hybridmodels.proofs.arithmetic.floats import float_function, float_values
from hybridmodels.proofs.arithmetic.interval import Interval, between, point
from hybridmodels.proofs.arithmetic.regions import Fact, Region
from hybridmodels.proofs.arithmetic.rewriting import write_out
from hybridmodels.proofs.dynamics import Dynamics

from .bisection import bisect
from .float_solutions import FloatSolution, admits, at, has_thresholds, samples, solve
from .lsoda import CAREFUL, ROUGH
from .signs import THOROUGH, show

_MARGIN = 20  # times the difference between two solves, by which a claim has to fail
_SECOND = ROUGH._replace(most_steps=CAREFUL.most_steps)
_MOST_PATHS = 5  # that fail, and are followed up
_WAYPOINTS = (1, 16)  # along a path. The last alone serves where noise moves the state itself.

Paths = Callable[[dict[str, float]], Sequence[tuple[dict[str, int], np.ndarray, np.ndarray]]]
"""Stochastic paths at these values: what selects each one, its times and its states."""


class Witness(NamedTuple):
    """`values` holds the constants and inputs, and `now` the time and the states."""

    values: dict[str, float]
    now: dict[str, float]
    path: dict[str, int] | None = None


def fails_at(fact: Fact, values: Mapping[str, float]) -> bool:
    """Proved, in exact or interval arithmetic."""
    return any(show(side.opposite, at(values), 0) for side in fact.sides)


def point_against(
    fact: Fact, region: Region, guesses: Sequence[dict[str, float]]
) -> dict[str, float] | None:
    """A point of the region at which the fact fails. Each guess gives every name a value."""

    def points() -> Iterator[dict[str, float]]:
        yield from guesses[:1]
        for side in fact.sides:
            if found := bisect(side.expr, region, False, THOROUGH).against:
                for digits in (3, 6, 17):
                    yield guesses[0] | {n: float(f"{x:.{digits}g}") for n, x in found.items()}
        yield from guesses[1:]
        for name in names(fact.expr):
            ends = region.ranges.get(name, ())[:2]
            yield from (guesses[0] | {name: float(end)} for end in ends if abs(end) < 1e300)

    found = points() if guesses else ()
    return next((p for p in found if fails_at(fact, p) and admits(region, p)), None)


class WitnessSearch:
    """Runs are solved as they are needed, and kept for the next claim."""

    def __init__(self, dynamics: Dynamics, space: Region, paths: Paths | None) -> None:
        self.dynamics, self.space, self.paths = dynamics, space, paths
        self._runs: list[FloatSolution] = []
        self._paths: Any = None

    @cached_property
    def samples(self) -> list[dict[str, float]]:
        return list(samples(self.dynamics, self.space, {"t", *self.dynamics.states}))

    def runs(self, most: int | None = None) -> Iterator[FloatSolution]:
        if self.dynamics.calculus == "sde" or not self.dynamics.system.states:
            return
        for i, values in enumerate(self.samples[:most]):
            if i == len(self._runs):
                self._runs.append(solve(self.dynamics, values))
            yield self._runs[i]

    def at_start(self, fact: Fact) -> Witness | None:
        dynamics, states = self.dynamics, self.dynamics.system.states
        first = {name: f"{name} at 0" for name in dynamics.varying}
        starts = dynamics.starts | {"t": Num(0)}
        expr = write_out(fact.expr, starts)
        values = point_against(Fact(expr, fact.relation), self.space, self.samples)
        if values is None or any(values.get(b, values[a]) != values[a] for a, b in first.items()):
            return None
        now = float_values([starts[state] for state in states], values)
        return Witness(values, {"t": 0.0} | dict(zip(states, now.tolist())))

    def later(self, fact: Fact, most: int | None = None) -> Witness | None:
        states = self.dynamics.system.states
        if self.paths and self.samples:
            return self._on_a_path(fact, self.paths) if most else None  # all are tried at once
        for run in self.runs(most):
            if (i := self._worst(fact, run)) is None:
                continue
            time = float(run.times[i])
            shorter = [float(f"{time:.3g}")] * (self.dynamics.calculus == "ode")
            for time in dict.fromkeys([*shorter, time]):  # noqa: B020
                if (now := self._confirmed(fact, run, time)) is not None:
                    return Witness(run.values, dict(zip(["t", *states], [time, *now.tolist()])))
        return None

    def reversal(self, rising: Expr) -> list[Witness] | None:
        """Two moments of one run, between which this falls."""
        arguments = ["t", *self.dynamics.system.states]
        for run in self.runs():
            function = float_function([rising], arguments, run.values)
            rows = np.flatnonzero(np.diff(run.times, prepend=-1) > 0)
            values = np.nan_to_num([function([run.times[i], *run.states[i]])[0] for i in rows])
            drop = np.maximum.accumulate(values) - values
            low = int((drop >= drop.max() / 2).argmax())
            high = int(values[: low + 1].argmax())
            # Each must lie clearly on its own side of a value between them.
            middle = Fact(sub(rising, Num(values[high] / 2 + values[low] / 2)))
            ends = (
                (middle.opposite, float(run.times[rows[high]])),
                (middle, float(run.times[rows[low]])),
            )
            found = (
                [self._confirmed(fact, run, time) for fact, time in ends] if drop.max() else [None]
            )
            if all(now is not None for now in found):
                nows = [[time, *now.tolist()] for (_, time), now in zip(ends, found)]  # pyright: ignore[reportOptionalMemberAccess]
                return [Witness(run.values, dict(zip(arguments, now))) for now in nows]
        return None

    def _confirmed(
        self,
        fact: Fact,
        rough: FloatSolution,
        time: float,
        waypoints: Mapping[float, np.ndarray] = {},
    ) -> np.ndarray | None:
        """The states at this time, if the claim fails by far more than they are in doubt.

        A careful solve is compared with rough ones that are slightly disturbed. Intervals show that
        none of them has passed over anything.
        """
        again = partial(
            solve, self.dynamics, rough.values, time,
            usual=rough.states[rough.times <= time], points=1, waypoints=waypoints,
        )  # fmt: skip
        careful, error = again(accuracy=CAREFUL), 0.0

        def fails() -> bool:
            return careful.complete and self._failure(fact, careful, error)[0][-1] > 0

        for lean in (1, -1) if has_thresholds(self.dynamics) else (1,):
            if not fails() or not (other := again(accuracy=_SECOND, lean=lean)).complete:
                return None
            error = np.maximum(error, _MARGIN * np.abs(other.states[-1] - careful.states[-1]))
        return careful.states[-1] if fails() else None

    def _on_a_path(self, fact: Fact, paths: Paths) -> Witness | None:
        """A simulated path that fails, if exact paths can be steered to fail there too."""
        values, arguments = self.samples[0], ["t", *self.dynamics.system.states]
        if self._paths is None:
            self._paths = paths(free_values(self.dynamics, values))
        runs = ((label, FloatSolution(values, times, rows)) for label, times, rows in self._paths)
        failing = ((x, run, i) for x, run in runs if (i := self._worst(fact, run)) is not None)
        for label, run, i in islice(failing, _MOST_PATHS):
            time = float(run.times[i])
            for count in _WAYPOINTS:
                marks = np.searchsorted(run.times, time * np.arange(count, 0, -1) / count)
                waypoints = {float(run.times[j]): run.states[j] for j in np.minimum(marks, i)}
                if self._confirmed(fact, run, time, waypoints) is not None:
                    return Witness(
                        values, dict(zip(arguments, [time, *run.states[i].tolist()])), label
                    )
        return None

    def _worst(self, fact: Fact, run: FloatSolution) -> int | None:
        """An early row at which the failure is clear, since errors grow with time."""
        failure, miss = self._failure(fact, run, 0.0)
        failure[1:][np.diff(run.times) == 0] = 0  # a sample is taken before the dose
        if not failure.max() > 0:
            return None
        first = int((failure >= min(failure.max(), 1e3)).argmax())
        soon = np.where(failure > 0, miss, 0)[first : first + 100]
        return first + int((soon >= soon.max() / 2).argmax())

    def _failure(self, fact: Fact, run: FloatSolution, error: Any) -> tuple[np.ndarray, np.ndarray]:
        """How far the fact fails in each row: in units of its uncertainty, and as it is."""
        size = np.abs(run.states)
        slack = error + 1e-6 * size + 1e-8 * np.maximum.accumulate(size)
        box = {name: between(decimal(x), decimal(x)) for name, x in run.values.items()}
        box["t"] = point(run.times)
        for i, name in enumerate(self.dynamics.system.states):
            box[name] = Interval(run.states[:, i] - slack[:, i], run.states[:, i] + slack[:, i])
        found = enclose(fact.expr, box.__getitem__)
        with np.errstate(all="ignore"):
            miss = np.maximum(-found.hi, found.lo if fact.relation == "==" else -np.inf)
            miss = np.where((found.hi == 0) & (found.lo == 0) & (fact.relation == ">"), 1.0, miss)
            miss = np.nan_to_num(miss) + np.zeros(len(run.times))
            return np.nan_to_num(miss / (found.hi - found.lo + 1e-300)), miss


def free_values(dynamics: Dynamics, values: Mapping[str, float]) -> dict[str, float]:
    """What `simulate` has to be told beyond what it knows."""
    system, ranges = dynamics.system, dynamics.ranges
    free = [n for n in system.constants if ranges[n].lo < ranges[n].hi or n in dynamics.given.local]
    return {name: values[name] for name in (*free, *system.inputs)}


def stand_in(dynamics: Dynamics, values: Mapping[str, float]) -> str | None:
    """Before a fit: the model with one possible choice for each learned function, as text."""
    system = dynamics.system
    if not (free := [name for name in system.learned if name not in dynamics.networks]):
        return None
    widths: dict[str, Expr] = {n: Num(x) for n, x in values.items() if n.startswith("gate of ")}
    reactions = tuple(
        replace(reaction, rate=write_out(dynamics.gated(reaction, reaction.rate), widths))
        for reaction in system.reactions
    )
    changed: System = replace(
        system,
        reactions=reactions,
        learned={},
        definitions={name: Num(values[name]) for name in free} | system.definitions,
    )
    return changed.to_text()
