"""A fitted model under other conditions, as a function of the unknowns of its fit."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

import numpy as np

from hybridmodels.data.labels import find_places, read_labels
from hybridmodels.equations.declarations import EXPERIMENT
from hybridmodels.expressions import Expr, Num
from hybridmodels.models.effects import without_effects
from hybridmodels.models.values import Values, split
from hybridmodels.simulation.batches import Samples
from hybridmodels.simulation.columns import Columns
from hybridmodels.simulation.endpoints import Endpoints
from hybridmodels.simulation.overrides import places_of_constants
from hybridmodels.simulation.runs import Run, Setting, conditions_and_reach
from hybridmodels.simulation.trajectories import check_values, solver_at
from hybridmodels.solvers import SolveError

from .problem import Problem
from .unknowns import local_label

_LONGER = (8, 64)

Effects = Literal["all", "of groups", "none"]
"""Which of the random effects that the fit knows are used."""
Solve = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""From `Forecast.arguments` to `(samples, outputs, 1 + sensitivities)`."""


@dataclass(frozen=True, eq=False)
class Forecast:
    """`columns` may have another table than `problem`, and a model with other starts or numbers."""

    problem: Problem
    x: np.ndarray
    columns: Columns
    effects: Effects = "all"
    held: Mapping[str, float] = field(default_factory=dict)
    """Fitted constants that are set to other values, and so have no error."""

    def _values_at(self, x: np.ndarray) -> Values:
        model = self.problem.model_at(x)
        if self.effects != "all":
            model = without_effects(model, None if self.effects == "none" else EXPERIMENT)
        return split(model.predictors)

    @cached_property
    def values(self) -> Values:
        """As fitted, without what is `held`."""
        return self._values_at(self.x)

    @cached_property
    def _set(self) -> np.ndarray:
        """For each shared and then local value what it is held at, or NaN."""
        values = self.problem.values
        found = np.full(self.problem.unknowns.model_size + len(values.local), np.nan)
        for name, place in places_of_constants(values, self.held).items():
            found[place] = self.held[name]
        return found

    @property
    def moves(self) -> np.ndarray:
        """Which of those values have an error."""
        return np.isnan(self._set)

    @cached_property
    def places(self) -> np.ndarray:
        """`(experiments, local)`: the place of each value, or its typical one, among unknowns."""
        data, unknowns = self.columns.data, self.problem.unknowns
        found = np.zeros((len(data), len(self.values.local)), int)
        is_set = ~self.moves[unknowns.model_size :]
        local = np.where(is_set, 0.0, self.values.local_matrix(data))
        check_values(self.columns.model, self.values, local, data)
        for column, entry in zip(found.T, self.values.local):
            known = entry.experiments or entry.labels
            if entry.name in self.held:
                continue
            if not known:
                column[:] = unknowns.index[entry.name]
                continue
            own = find_places(read_labels(data, entry.per or EXPERIMENT), known)
            column[:] = [unknowns.index[local_label(entry.name, known[i])] for i in own]
        return found

    @cached_property
    def fitted(self) -> np.ndarray:
        """For each experiment, the fitted one whose own constants it has; else 0."""
        size, count = self.problem.unknowns.shared_size, len(self.values.local)
        own = (self.places.max(axis=1, initial=0) - size) // max(count, 1)
        index = {name: i for i, name in enumerate(self.problem.data.names)}
        return np.where(own >= 0, own, [index.get(name, 0) for name in self.columns.data.names])

    def arguments(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The model's shared values, and a row of local ones for each experiment."""
        size, local = self.problem.unknowns.model_size, x[self.places]
        if self.problem.population and self.effects != "none":
            values = self.values if x is self.x else self._values_at(x)
            local = values.local_matrix(self.columns.data)
        if not self.held:
            return x[:size], local
        shared = np.where(self.moves[:size], x[:size], self._set[:size])
        return shared, np.where(self.moves[size:], local, self._set[size:])

    def solver(self, outputs: Sequence[Expr], samples: Samples) -> Solve:
        problem = self.problem
        solve = solver_at(self.columns, problem.values, outputs, samples, problem.solver)
        counts = np.append(True, self.moves)
        return lambda shared, local: np.where(counts, solve(shared, local, True), 0.0)

    def by_unknowns(self, table: np.ndarray, experiment: int) -> np.ndarray:
        """From values with sensitivities to those with gradients, at fixed random effects of 0.

        A gradient is by the shared unknowns, and then by the local ones of the `fitted` experiment.
        """
        unknowns, own = self.problem.unknowns, self.places[experiment]
        size, count = unknowns.shared_size, len(own)
        local = np.where(own < size, own, size + np.arange(count))
        found = np.zeros((*table.shape[:-1], 1 + size + count))
        found[..., 0] = table[..., 0]
        columns = np.append(np.arange(unknowns.model_size), local)[self.moves]
        found[..., 1 + columns] = table[..., 1:][..., self.moves]
        return found


class ForecastEndpoints:
    """Expressions with endpoints, in each experiment of a `Forecast`."""

    def __init__(self, forecast: Forecast, expressions: Sequence[Expr]) -> None:
        data, plan = forecast.columns.data, Endpoints(expressions, Num(0))
        self.forecast, self._plan = forecast, plan
        self._ends = data.time[data.offsets[1:] - 1].clip(0)
        self._lay_out(1)
        if plan.times is not None or np.isinf(self._reach).all():
            return
        # Doses that never end are given for longer, if that answers more.
        answered = {1: self._answers()}
        for factor in _LONGER:
            if answered[max(answered)].all():
                break
            with suppress(ValueError, SolveError):  # as there may be too many
                self._lay_out(factor)
                answered[factor] = self._answers()
        self._lay_out(max(answered, key=lambda factor: answered[factor].sum()))

    def _answers(self) -> np.ndarray:
        return np.isfinite(self(self.forecast.x, range(len(self._ends)))[..., 0])

    def _lay_out(self, factor: int) -> None:
        """With room for the doses of a run that is so many times as long."""
        columns, problem, outputs = self.forecast.columns, self.forecast.problem, self._plan.outputs
        ends = factor * np.maximum(self._ends, self._plan.latest)
        self._conditions, self._reach = conditions_and_reach(columns, outputs, ends)
        shared, local = self.forecast.arguments(self.forecast.x)
        like, held = Setting(shared, local[0], self._conditions[0]), frozenset(columns.model.hold)
        self._run = Run(columns, problem.values, problem.solver, outputs, like, held)
        sizes = np.abs(np.append(shared, np.abs(local).max(axis=0)))
        self._units = np.where(sizes > 0, sizes, problem.unknowns.typical)
        self._directions = self._run.directions(np.diag(self._units))

    def with_sensitivities(
        self, x: np.ndarray, experiments: Sequence[int], only: int | None = None
    ) -> np.ndarray:
        """`(experiments, expressions, 1 + shared and local values)`; or `only` one expression."""
        shared, local = self.forecast.arguments(x)
        known, found = {}, []
        for e in experiments:
            numbers = self._run.flat(Setting(shared, local[e], self._conditions[e]))
            end = np.append(self._ends[e], 0 * self._units)
            if (key := (numbers.tobytes(), end[0])) not in known:
                table = self._plan(self._run, numbers, self._directions, end, self._reach[e], only)
                known[key] = np.array(table) / np.append(1.0, self._units)
            found.append(known[key])
        return np.array(found)

    def __call__(
        self, x: np.ndarray, experiments: Sequence[int], only: int | None = None
    ) -> np.ndarray:
        """The same with gradients, as `Forecast.by_unknowns` gives them."""
        tables = self.with_sensitivities(x, experiments, only)
        return np.array(list(map(self.forecast.by_unknowns, tables, experiments)))
