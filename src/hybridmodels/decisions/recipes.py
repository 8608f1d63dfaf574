"""What a recipe may vary, and its objective and limits as functions of that, with derivatives."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from hybridmodels.expressions import Expr, Num
from hybridmodels.models.values import Values
from hybridmodels.simulation.columns import Columns
from hybridmodels.simulation.dose_tables import DoseRows
from hybridmodels.simulation.endpoints import END, Along, Endpoints
from hybridmodels.simulation.overrides import places_of_constants
from hybridmodels.simulation.runs import (
    Conditions,
    Course,
    Directions,
    Run,
    Setting,
    check_may_vary,
    conditions_and_reach,
)
from hybridmodels.solvers import Solver

UNTIL = "until"
_DECADES = 30  # one number whose range spans this factor moves by factors
_SEGMENTS = 16  # at least, in each of which a limit along the run is a constraint
_INSIDE = 1e-12  # of a range: at 0 itself, a rate's root of an input counts as having no slope
_MANY = 40  # directions for each output, from which reverse mode is faster


class Varied(NamedTuple):
    name: str
    low: float
    high: float
    stages: int = 1


class Limit(NamedTuple):
    """A part of the `claim` of this number: `excess <= 0`, or if it `is_equality`, `= 0`."""

    claim: int
    excess: Expr
    is_along: bool
    is_equality: bool = False


class RecipeProblem:
    """A recipe is a vector u in the unit cube, with an entry for each stage of all that is varied.

    Its *rows* are the objective, which is to be small, and then the constraints of the limits.
    """

    def __init__(
        self,
        columns: Columns,
        values: Values,
        solver: Solver,
        constants: np.ndarray,
        varied: Sequence[Varied],
        until: float,
        objective: Expr,
        limits: Sequence[Limit],
    ) -> None:
        """The first experiment of `columns` gives what is not varied, and `constants` the model's.

        Further experiments only make room for their doses. `until` is the latest end.
        """
        self.columns, self.constants, self.varied, self.until = columns, constants, varied, until
        counts = [each.stages for each in varied]
        self.low, self.high = (np.repeat([x[i] for x in varied], counts) for i in (1, 2))
        self._by_factors = (np.repeat(counts, counts) == 1) & (self.low * _DECADES <= self.high)
        self._by_factors &= self.low > 0
        self._places = places_of_constants(values, [each.name for each in varied])
        self._shared_size = len(constants) - len(values.local)
        self._is_free = UNTIL in (each.name for each in varied)

        self.limits = sorted(limits, key=lambda limit: limit.is_along)
        segments = max(counts) * -(-_SEGMENTS // max(counts))
        numbers = [objective, *(limit.excess for limit in self.limits if not limit.is_along)]
        paths = [Along(limit.excess, segments) for limit in self.limits if limit.is_along]
        self._plan = Endpoints(numbers, END if self._is_free else Num(until), paths)
        sizes = [2 * segments if limit.is_along else 1 for limit in self.limits]
        self.limit_of_rows = np.repeat(np.arange(len(sizes)), sizes)
        """For each row but the first."""

        ends = np.full(len(columns.data), max(until, self._plan.latest))
        [self._template, *_], reach = conditions_and_reach(columns, self._plan.outputs, ends)
        like = self.setting(self.low)
        check_may_vary(columns.dependencies.as_constants, like.conditions.varying)
        held = {*columns.model.hold, *(each.name for each in varied)}
        self.run = Run(columns, values, solver, self._plan.outputs, like, frozenset(held))
        self._reach = float(reach[0])
        # A setting is linear in what is varied.
        self._origin = self.run.flat(self.setting(0 * self.low))
        with np.errstate(invalid="ignore"):  # padding lies at infinity
            changes = [self.run.flat(self.setting(x)) - self._origin for x in np.eye(len(self.low))]
        outputs = len(self._plan.outputs) * len(
            self._plan.times if self._plan.times is not None else self.low
        )
        self._by_recipe = self.run.directions(
            np.nan_to_num(changes), len(self.low) > _MANY * outputs / 2
        )
        self._end = np.repeat([float(each.name == UNTIL) for each in varied], counts)

    def amounts(self, u: np.ndarray) -> np.ndarray:
        """A recipe in the user's units."""
        low, high = self.low, self.high
        ratio = np.where(self._by_factors, high, 1.0) / np.where(self._by_factors, low, 1.0)
        found = np.where(self._by_factors, low * ratio**u, low + u * (high - low))
        return np.where(u >= 1, high, np.clip(found, low, high))

    def named(self, amounts: np.ndarray) -> dict[str, np.ndarray]:
        ends = np.cumsum([each.stages for each in self.varied])
        return dict(zip((each.name for each in self.varied), np.split(amounts, ends[:-1])))

    def setting(self, amounts: np.ndarray) -> Setting:
        named, constants = self.named(amounts), self.constants.copy()
        end = named.get(UNTIL, [self.until])[0]
        for name, place in self._places.items():
            constants[place] = named[name][0]
        steps = {
            name: Course(end * np.arange(len(x)) / len(x), x)
            for name, x in named.items()
            if len(x) > 1
        }
        constant, varying, doses = self._template
        doses = list(doses)
        for i, (dose, arrays) in enumerate(zip(self.columns.model.doses, doses)):
            if dose.column in steps:
                doses[i] = arrays._replace(rows=DoseRows(None, *steps[dose.column]))
            elif dose.column in named and arrays.rows is not None:
                cells = np.where(np.isfinite(arrays.rows.time), named[dose.column][0], 1.0)
                doses[i] = arrays._replace(rows=arrays.rows._replace(cell=cells))
        read = {*constant, *varying}
        levels = {name: x[0] for name, x in named.items() if name in read and name not in steps}
        varying = {n: x for n, x in (varying | steps).items() if n in read and n not in levels}
        constant = {n: x for n, x in (constant | levels).items() if n not in steps}
        shared, local = np.split(constants, [self._shared_size])
        return Setting(shared, local, Conditions(constant, varying, tuple(doses)))

    def end_of(self, amounts: np.ndarray) -> float:
        return float(self._end @ amounts) if self._is_free else self.until

    def rows(self, u: np.ndarray, change: np.ndarray | None = None) -> np.ndarray:
        """Each row with its gradient by u, under constants that differ by this `change`."""
        amounts = self.amounts(np.maximum(u, _INSIDE))
        logarithms = np.log(
            np.where(self._by_factors, self.high, 1.0) / np.where(self._by_factors, self.low, 1.0)
        )
        slopes = np.where(self._by_factors, amounts * logarithms, self.high - self.low)
        directions = self._by_recipe._replace(matrix=self._by_recipe.matrix * slopes[:, None])
        return self._rows(amounts, change, directions, self._end * slopes)

    @cached_property
    def _by_constants(self) -> tuple[Directions, np.ndarray]:
        units = np.where(self.constants != 0, np.abs(self.constants), 1.0)
        return self.run.directions(np.diag(units)), np.append(1.0, units)

    def rows_by_constants(self, u: np.ndarray, change: np.ndarray | None = None) -> np.ndarray:
        """The same with their gradients by the model's shared and then local values."""
        directions, units = self._by_constants
        return self._rows(self.amounts(u), change, directions, 0 * units[1:]) / units

    def _rows(
        self,
        amounts: np.ndarray,
        change: np.ndarray | None,
        directions: Directions,
        of_end: np.ndarray,
    ) -> np.ndarray:
        numbers = self.run.moved(self._origin, self._by_recipe, amounts)
        if change is not None:
            numbers[: len(change)] += change
        end = np.append(self.end_of(amounts), of_end)
        return np.vstack(self._plan(self.run, numbers, directions, end, self._reach))
