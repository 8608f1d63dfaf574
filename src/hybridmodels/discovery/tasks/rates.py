"""Formulas for the learned functions of a model: how to refit one, and how to linearise it."""

from collections.abc import Iterable, Mapping
from copy import copy
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from hybridmodels.discovery.library.forms import (
    CRYSTALLINE,
    EMPIRICAL,
    KINETIC,
    MECHANICAL,
    Variable,
    own_forms,
    waves_in_time,
)
from hybridmodels.discovery.library.formula_space import FormulaSpace
from hybridmodels.discovery.library.interpreter import TooLong, lower
from hybridmodels.discovery.library.terms import Formula
from hybridmodels.discovery.search.descent import Step, box_around
from hybridmodels.discovery.search.pilots import farthest_points
from hybridmodels.discovery.search.ranking import FLOOR, Trial, marginal, series_of
from hybridmodels.discovery.search.regression import Response, compressed
from hybridmodels.inference.arrowhead import Arrowhead
from hybridmodels.inference.problem import Failure, Point, Problem
from hybridmodels.inference.transforms import ParameterSpace
from hybridmodels.models import Model
from hybridmodels.models.gates import without_gate_widths
from hybridmodels.optimizers.levenberg_marquardt import minimise
from hybridmodels.predictors import Parameter, freeze
from hybridmodels.simulation.program import Tolerances
from hybridmodels.uncertainty.metrics import sum_of_squares
from hybridmodels.uncertainty.short_columns import guarded

from .flow import padded
from .refitting import Coordinates, placeholders, with_placeholders
from .standins import Setting, StandIn, Visits, replace_learned, warped

_NODES, _INSTRUCTIONS = 48, 40


class _Function(NamedTuple):
    """A learned function among the others: its outputs, its variables and its points."""

    outputs: slice
    variables: list[int]
    points: slice
    warp: np.ndarray


class Refit(NamedTuple):
    """A fit of the whole model. `covariance` is of the shared constants beside the formula's."""

    point: Point
    covariance: np.ndarray


def whitened(problem: Problem, point: Point) -> tuple[np.ndarray, np.ndarray]:
    """Residuals of unit variance under any noise model, and the weights that make them so."""
    each = problem.observations.derivatives(point.mean, point.sigma, expected=True)
    weights = np.sqrt(each.mean_weight) + 1e-150
    return -each.by_mean / weights, weights


def _nodes(inputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Rows that cover the visited region, each as far as can be from those before it."""
    origin, span = inputs.min(0), np.ptp(inputs, axis=0)
    knee = np.clip(np.median(inputs - origin, axis=0), span / 100, None) + (span == 0)
    warp = np.array([origin, knee, np.arcsinh(span / knee) + (span == 0)])
    return farthest_points(warped(inputs, warp), _NODES), warp


def _variables(visits: Iterable[Visits]) -> list[Variable]:
    ranges: dict[str, list[float]] = {}
    for each in visits:
        for name, x in zip(each.layout.inputs, each.inputs.T):
            ranges.setdefault(name, []).extend([x.min(), x.max()])
    # A solver's trial steps overshoot zero a little.
    return [
        Variable(n, 0.0 if 0 > min(x) > -0.02 * max(x) else min(x), max(x))
        for n, x in ranges.items()
    ]


class Rates:
    """The task of replacing every learned function of a fitted model by a formula."""

    stages = 1

    def __init__(
        self, fitted: Problem, model: Model, visits: Mapping[str, Visits], forms: Iterable[str]
    ) -> None:
        variables = _variables(visits.values())
        names = [x.name for x in variables]
        self.outputs = [n for name, each in visits.items() for n in each.output_names(name)]
        self._functions: dict[str, _Function] = {}
        uses = np.zeros((len(self.outputs), len(names)), bool)
        points, values, first = [], [], 0
        for name, each in visits.items():
            rows, warp = _nodes(each.inputs)
            own = slice(first, first := first + each.outputs.shape[1])
            places, before = list(map(names.index, each.layout.inputs)), sum(map(len, points))
            self._functions[name] = _Function(own, places, slice(before, before + len(rows)), warp)
            uses[own, places] = True
            points.append(np.tile([(x.low + x.high) / 2 for x in variables], (len(rows), 1)))
            points[-1][:, places] = each.inputs[rows]
            values.append(np.full((len(rows), len(self.outputs)), np.nan))
            values[-1][:, own] = each.outputs[rows]
        self.points = np.maximum(np.vstack(points), [x.low for x in variables]).T
        self._own = np.isfinite(np.vstack(values)).T  # which points belong to which output
        self._learned = np.nan_to_num(np.vstack(values)).T
        self.typical = np.array(
            [np.median(np.abs(x[own])) for x, own in zip(self._learned, self._own)]
        )
        self._positive = self._learned.min(1) >= 0
        library = [*own_forms(forms, names), *KINETIC, *CRYSTALLINE, *EMPIRICAL, *waves_in_time()]
        library += [] if self._positive.all() else MECHANICAL
        self.space = FormulaSpace(
            variables, len(self.outputs), library, uses, most_terms=4, ties=False, per_term=3.0
        )
        self._size = min(6 + 4 * len(self.outputs), 24)
        self._model = self._with_stand_ins(model, visits)
        self._bind(fitted)

    def on(self, fitted: Problem) -> "Rates":
        """This task, with the same formulas to choose from, for the model on other data."""
        other = copy(self)
        other._bind(fitted)
        return other

    def _bind(self, fitted: Problem) -> None:
        built = Problem.build(self._model, fitted.data, fitted.solver)
        self.problem = guarded(built.with_observations(exact=fitted.observations.exact))
        unknowns, names = self.problem.unknowns, self._functions
        self._slots = np.array(
            [[unknowns.index[f"{name}.tuning[{i}]"] for i in range(self._size)] for name in names]
        )
        self._others = np.setdiff1d(np.arange(len(unknowns)), self._slots)
        self.others = self._others[self._others < unknowns.shared_size]
        """Where the shared constants are that belong to no formula."""
        cells = self.problem.observations
        self.series = series_of(cells.experiment, cells.quantity, self.problem.data.time[cells.row])
        self.fingerprint = self.problem, self.space, self.points, self._own, self._learned

    def _with_stand_ins(self, model: Model, visits: Mapping[str, Visits]) -> Model:
        settings = self._settings(Formula())

        def stand_in(name: str, predictor: Any) -> Any:
            if name not in visits:
                return freeze(predictor)
            tuning = Parameter(np.zeros(self._size), warp="linear")
            return StandIn(tuning, freeze(settings[name]), visits[name].layout)

        predictors = replace_learned(model.predictors, stand_in)
        if model.equations:
            # Formulas are not gated in a model's text, so they must do without here too.
            model = Model.from_equations(replace(model.equations, reactions=()))
            predictors = without_gate_widths(predictors)
        return model.with_predictors(predictors)

    def _settings(self, formula: Formula, probe: int | None = None) -> dict[str, Setting]:
        """`probe` counts off the bumps, as many at a time as a stand-in has constants."""
        if len(formula.constants) > self._size:
            raise TooLong(f"There is room for {self._size} constants.")
        sums, heights = with_placeholders(formula, self.space), self._heights(formula)[0]
        found = {}
        for name, (outputs, variables, points, warp) in self._functions.items():
            arguments = [*(self.space.names[i] for i in variables), *placeholders(self._size)]
            count, nodes = len(sums[outputs]), warped(self.points[variables, points].T, warp)
            bumps = np.zeros((count, _NODES, self._size))
            if probe is not None:
                chosen = np.eye(count * len(nodes), self._size, -probe * self._size)
                bumps[:, : len(nodes)] = chosen.reshape(count, len(nodes), -1)
            found[name] = Setting(
                lower(sums[outputs], arguments, _INSTRUCTIONS * count),
                padded(formula.constants * (probe is not None), self._size),
                np.array(probe is None, float), bumps, padded(nodes - 1e3, _NODES) + 1e3, warp,
                heights[:, outputs],
            )  # fmt: skip
        return found

    def _heights(self, formula: Formula) -> tuple[np.ndarray, np.ndarray]:
        """Bumps in proportion to a positive rate, since that may range over decades."""
        values = np.nan_to_num(formula.at(self.points, len(self.outputs))) * self._own
        heights = np.array(
            [self._positive, np.where(self._positive, 1e-2, 1.0) * self.typical + 1e-100]
        )
        return heights, values

    def _problem(self, formula: Formula, probe: int | None = None) -> Problem:
        """The same compiled problem, with other data in its stand-ins."""
        settings = self._settings(formula, probe)
        predictors = replace_learned(
            self.problem.model.predictors,
            lambda name, old: StandIn(old.tuning, freeze(settings[name]), old.layout),
        )
        return self.problem.with_frozen_values(predictors)

    def _effort(self, near: Trial | None) -> Tolerances:
        full = self.problem.tolerances
        if near is None:
            return Tolerances(FLOOR / 10, min(full.max_steps, 5000))
        prediction = near.state.point.prediction
        return prediction.tolerances._replace(
            max_steps=min(full.max_steps, 1000 + 5 * prediction.steps)
        )

    def refit(self, formula: Formula, near: Trial | None, stage: int, rival: float) -> Trial | None:
        try:
            problem = self._problem(formula)
        except TooLong:
            return None
        coordinates, tolerances = Coordinates(formula, signed=True), self._effort(near)
        count, base = len(coordinates.start), near.state.point.x if near else problem.unknowns.start
        shared = problem.unknowns.shared_size

        def evaluate(v: np.ndarray) -> Step | None:
            constants, slope = coordinates.constants(coordinates.start + v[:count])
            x = np.zeros(len(base))
            x[self._slots[:, :count]], x[self._others] = constants, v[count:]
            if isinstance(point := problem.evaluate(x, tolerances), Failure):
                return None
            chain = np.zeros((shared, count + len(self.others)))
            chain[self._slots[:, :count], np.arange(count)] = slope
            chain[self.others, count + np.arange(len(self.others))] = 1
            whole, cross, local = point.gauss_newton
            gauss_newton = Arrowhead(
                chain.T @ whole @ chain, None if cross is None else cross @ chain, local
            )
            gradient = np.append(point.gradient[:shared] @ chain, point.gradient[shared:])
            return Step(v, point.value, gradient, gauss_newton, point, point.resolution)

        own = box_around(coordinates.start, coordinates.lower, coordinates.upper)
        box = ParameterSpace(
            *(np.append(a, b[self._others]) for a, b in zip(own, problem.searched))
        )
        found = minimise(
            evaluate, np.append(np.zeros(count), base[self._others]), box, steps=8, tolerance=0.02
        ).point
        if found and found.value < rival + 25:
            found = minimise(evaluate, found.x, box, steps=60, tolerance=0.005).point
        return found and self._trial(coordinates, found, box)

    def _trial(self, coordinates: Coordinates, found: Step, box: ParameterSpace) -> Trial | None:
        count = len(coordinates.start)
        z = coordinates.start + found.x[:count]
        formula = coordinates.formula(z)
        values = self._heights(formula)[1]
        if np.any(self._positive & (values.min(1) < -0.01 * np.abs(values).max(1))):
            return None
        gauss_newton = marginal(found.gauss_newton)
        unit = (box.unit(found.x) * box.free)[: len(gauss_newton)]
        unit[:count] = 1
        scaled = gauss_newton * np.outer(unit, unit) + np.diag(
            1e-8 * (np.arange(len(unit)) >= count)
        )
        beside = Arrowhead(
            scaled[:count, :count], scaled[None, count:, :count], scaled[None, count:, count:]
        )
        cost, covariance = coordinates.price(z, beside)
        whole = np.linalg.inv(scaled + np.diag(1e-13 * np.diag(scaled) + 1e-12)) * np.outer(
            unit, unit
        )
        return Trial(
            formula, found.value, cost + self.space.cost(formula.terms), covariance,
            whitened(self.problem, found.extra)[0], sum_of_squares(self.problem, found.extra),
            Refit(found.extra, whole[count:, count:]),
        )  # fmt: skip

    def linearise(self, trial: Trial | None, stage: int) -> Response:
        """About a fit. To begin with, formulas only have to resemble the learned functions."""
        probed = trial and self._probe(trial)
        if trial is None or probed is None:
            sizes = np.abs(self._learned)
            doubt = 0.02 * (
                sizes + 0.1 * sizes.sum(1, keepdims=True) / self._own.sum(1, keepdims=True)
            )
            operators = np.zeros((len(sizes), self._own.sum(), sizes.shape[1]))
            outputs, points = np.nonzero(self._own)
            operators[outputs, np.arange(len(points)), points] = 1 / (doubt[self._own] + 1e-100)
            return Response(self.points, self._learned, operators, np.zeros(len(points)), 20.0, 20)
        (heights, values), point = self._heights(trial.formula), trial.state.point
        residuals, weights = whitened(self.problem, point)
        probed /= (heights[0, :, None] * np.abs(values) + heights[1, :, None])[self._own]
        whole = np.column_stack([probed * weights[:, None], residuals])
        jacobian, size = (
            point.prediction.mean[:, 1:] * weights[:, None],
            self.problem.unknowns.model_size,
        )
        whole = np.hstack([jacobian[:, self.others[self.others < size]], whole])
        count = whole.shape[1] - probed.shape[1] - 1
        experiments = self.problem.observations.experiment
        for e in np.unique(experiments) if jacobian.shape[1] > size else ():
            rows = experiments == e
            whole[rows] = _without(whole[rows], jacobian[rows, size:])
        both, rest, hidden = compressed(_without(whole[:, count:], whole[:, :count]))
        operators = np.zeros((len(both), *self._own.shape))
        operators[:, self._own] = both[:, :-1]
        floor = np.median(FLOOR * self.problem.observations.size / point.sigma) ** 2
        return Response(
            self.points, values, operators.swapaxes(0, 1), both[:, -1], rest, hidden, floor
        )

    def _probe(self, trial: Trial) -> np.ndarray | None:
        """The slope of every measured value in the height of every bump."""
        x, tables = trial.state.point.x.copy(), []
        x[self._slots] = 0.0
        counts = [int(self._own[f.outputs].sum()) for f in self._functions.values()]
        for probe in range(-(-max(counts) // self._size)):
            prediction = self._problem(trial.formula, probe).predict(x, self._effort(trial))
            if isinstance(prediction, Failure):
                return None
            tables.append(prediction.mean[:, 1 + self._slots])
        joined = np.nan_to_num(np.concatenate(tables, axis=2))
        return np.hstack([joined[:, i, :count] for i, count in enumerate(counts)])


def _without(columns: np.ndarray, nuisance: np.ndarray) -> np.ndarray:
    """What is left of the columns when the nuisance columns have taken all that they can."""
    nuisance = nuisance / (np.linalg.norm(nuisance, axis=0) + 1e-300)
    return columns - nuisance @ np.linalg.lstsq(nuisance, columns, rcond=1e-9)[0]
