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
    OPTIMUM,
    Celsius,
    Form,
    Temperature,
    Variable,
    waves_in_time,
)
from hybridmodels.discovery.library.formula_space import FormulaSpace
from hybridmodels.discovery.library.interpreter import TooLong, lower
from hybridmodels.discovery.library.terms import Formula, Powers
from hybridmodels.discovery.search.ranking import FAR_BEHIND, FLOOR, FormulaFit
from hybridmodels.discovery.search.regression import Response, compressed
from hybridmodels.discovery.search.subsample import farthest_points
from hybridmodels.inference.arrowhead import Arrowhead
from hybridmodels.inference.autocorrelation import series_of, whitened
from hybridmodels.inference.point import Failure, Point
from hybridmodels.inference.problem import Problem
from hybridmodels.inference.transforms import ParameterSpace
from hybridmodels.models import Model
from hybridmodels.models.gates import without_gate_widths
from hybridmodels.optimizers.levenberg_marquardt import minimise
from hybridmodels.predictors import Parameter, freeze
from hybridmodels.simulation.program import Tolerances
from hybridmodels.uncertainty.short_columns import guarded

from .formula_constants import FormulaConstants, placeholders
from .refitting import scored
from .standins import StandIn, StandInState, Visits, replace_learned, warped

_NODES, _INSTRUCTIONS = 48, 40  # for each function, and for each of its outputs
_OVERSHOOT = 0.02  # of its range: how far a solver's trial steps may take an amount below zero
LEARNED_ERROR = 0.02
"""The relative error that is supposed of a learned rate, or of a measurement of one."""
_PER_TERM = 3.0  # nats more than in `discover`: a rate law seldom has many terms
_POWER_OF_TEMPERATURE = 4.0  # nats: a rate seldom has one, and in Celsius it means nothing
_WITNESSES = 20  # residuals of unit size, which stand for the learned rates' own error
# A fit takes a few steps, to a gain in nats far below a tie. If it has hope, it takes many more.
_FIRST_STEPS, _FIRST_TOLERANCE, _STEPS, _TOLERANCE = 8, 0.02, 60, 0.005


class _Function(NamedTuple):
    """A learned function among the others: its outputs, its variables and its points."""

    outputs: slice
    variables: list[int]
    points: slice
    warp: np.ndarray


class _Tied(NamedTuple):
    """A point in terms of one set of the formula's constants, and then the other unknowns."""

    x: np.ndarray
    value: float
    gradient: np.ndarray
    gauss_newton: Arrowhead
    resolution: float
    whole: Point


def _padded(array: np.ndarray, size: int, value: float = 0.0) -> np.ndarray:
    whole = np.full((size, *array.shape[1:]), value)
    whole[: len(array)] = array
    return whole


def _nodes(inputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Rows that cover the visited region, and the warp in which they are evenly spread."""
    origin, span = inputs.min(0), np.ptp(inputs, axis=0)
    knee = np.clip(np.median(inputs - origin, axis=0), span / 100, None) + (span == 0)
    warp = np.array([origin, knee, np.arcsinh(span / knee) + (span == 0)])
    return farthest_points(warped(inputs, warp), _NODES), warp


def _variables(visits: Iterable[Visits], temperatures: Mapping[str, str]) -> list[Variable]:
    """The inputs of the learned functions, with the ranges that were visited."""
    ranges: dict[str, list[float]] = {}
    for each in visits:
        for name, x in zip(each.signature.inputs, each.inputs.T):
            ranges.setdefault(name, []).extend([x.min(), x.max()])
    found: list[Variable] = []
    for name, ends in ranges.items():
        low, high = min(ends), max(ends)
        if name in temperatures:
            found.append((Celsius if temperatures[name] == "C" else Temperature)(name, low, high))
        else:
            found.append(Variable(name, 0.0 if 0 > low > -_OVERSHOOT * high else low, high))
    return found


class _RateLaws(FormulaSpace):
    """Formulas for positive rates, in which a temperature seldom stands as a power."""

    def _monomial_cost(self, powers: Powers) -> float:
        raised = [x for x, n in zip(self.variables, powers) if n and isinstance(x, Temperature)]
        return super()._monomial_cost(powers) + _POWER_OF_TEMPERATURE * len(raised)


class Rates:
    """The task of replacing every learned function of a fitted model by a formula."""

    stages = 1

    def __init__(
        self,
        fitted: Problem,
        model: Model,
        visits: Mapping[str, Visits],
        forms: Iterable[Form],
        temperatures: Mapping[str, str],
    ) -> None:
        variables = _variables(visits.values(), temperatures)
        names = [x.name for x in variables]
        self.outputs = [n for name, each in visits.items() for n in each.output_names(name)]
        self._functions: dict[str, _Function] = {}
        uses = np.zeros((len(self.outputs), len(names)), bool)
        points, values, first = [], [], 0
        for name, each in visits.items():
            rows, warp = _nodes(each.inputs)
            own = slice(first, first + each.outputs.shape[1])
            first = own.stop
            places, before = list(map(names.index, each.signature.inputs)), sum(map(len, points))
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
        # Whether a known temperature is in Celsius or kelvin makes Arrhenius' law no less likely.
        kinetic = [replace(f, cost=0.0) if "arrhenius" in f.text else f for f in KINETIC]
        library = [*forms, *kinetic, *CRYSTALLINE, *EMPIRICAL, OPTIMUM, *waves_in_time()]
        library += [] if self._positive.all() else MECHANICAL
        self.space = (_RateLaws if self._positive.all() else FormulaSpace)(
            variables,
            len(self.outputs),
            library,
            uses,
            most_terms=4,
            ties=False,
            per_term=_PER_TERM,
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
        """Build the problem of the model with stand-ins, on the data of `fitted`.

        With random effects, `fitted` must start from its optimum.
        """
        built = Problem.build(self._model, fitted.data, fitted.solver)
        self.problem = guarded(built.with_observations(exact=fitted.observations.exact))
        if fitted.mixed:
            self.problem = _with_variances_held(self.problem, fitted)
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
        """The model with a `StandIn` for each function that was visited, and the others frozen."""
        states = self._states(Formula())

        def stand_in(name: str, predictor: Any) -> Any:
            if name not in visits:
                return freeze(predictor)
            tuning = Parameter(np.zeros(self._size), warp="linear")
            return StandIn(tuning, freeze(states[name]), visits[name].signature)

        predictors = replace_learned(model.predictors, stand_in)
        if model.equations:
            # Formulas are not gated in a model's text, so they must do without here too.
            model = Model.from_equations(replace(model.equations, reactions=()))
            predictors = without_gate_widths(predictors)
        return replace(model, predictors=predictors)

    def _states(self, formula: Formula, probe: int | None = None) -> dict[str, StandInState]:
        """What each stand-in needs to compute the formula.

        `probe` counts off the bumps, as many at a time as a stand-in has constants.
        """
        if len(formula.constants) > self._size:
            raise TooLong(f"There is room for {self._size} constants.")
        constants = FormulaConstants(formula, signed=True)
        sums, heights = constants.expressions(self.space), self._heights(formula)[0]
        found = {}
        for name, (outputs, variables, points, warp) in self._functions.items():
            arguments = [*(self.space.names[i] for i in variables), *placeholders(self._size)]
            count, nodes = len(sums[outputs]), warped(self.points[variables, points].T, warp)
            bumps = np.zeros((count, _NODES, self._size))
            if probe is not None:
                chosen = np.eye(count * len(nodes), self._size, -probe * self._size)
                bumps[:, : len(nodes)] = chosen.reshape(count, len(nodes), -1)
            found[name] = StandInState(
                program=lower(sums[outputs], arguments, _INSTRUCTIONS * count),
                constants=_padded(constants.start * (probe is not None), self._size),
                fitting=np.array(probe is None, float),
                bumps=bumps,
                nodes=_padded(nodes, _NODES, 1e3),  # far from any input
                warp=warp,
                height=heights[:, outputs],
            )
        return found

    def _heights(self, formula: Formula) -> tuple[np.ndarray, np.ndarray]:
        """`StandInState.height`, and the formula's values at the points.

        Bumps are in proportion to a positive rate, since that may range over decades.
        """
        values = np.nan_to_num(formula.at(self.points, len(self.outputs))) * self._own
        heights = np.array(
            [self._positive, np.where(self._positive, 1e-2, 1.0) * self.typical + 1e-100]
        )
        return heights, values

    def _problem(self, formula: Formula, probe: int | None = None) -> Problem:
        """The same compiled problem, with other data in its stand-ins."""
        states = self._states(formula, probe)
        predictors = replace_learned(
            self.problem.model.predictors,
            lambda name, old: StandIn(old.tuning, freeze(states[name]), old.signature),
        )
        return self.problem.with_frozen_values(predictors)

    def _tolerances(self, near: FormulaFit | None) -> Tolerances:
        """A formula that needs many times the steps of a good one is not worth finishing."""
        full = self.problem.tolerances
        if near is None:
            return Tolerances(FLOOR / 10, min(full.max_steps, 5000))
        prediction = near.point.prediction
        return prediction.tolerances._replace(
            max_steps=min(full.max_steps, 1000 + 5 * prediction.steps)
        )

    def refit(
        self, formula: Formula, near: FormulaFit | None, stage: int, rival: float
    ) -> FormulaFit | None:
        try:
            problem = self._problem(formula)
        except TooLong:
            return None
        constants, tolerances = FormulaConstants(formula, signed=True), self._tolerances(near)
        count, shared = len(constants), problem.unknowns.shared_size
        # Each stand-in has a copy of all the formula's constants.
        tie = np.zeros((shared, count + len(self.others)))
        tie[self._slots[:, :count], np.arange(count)] = 1
        tie[self.others, count + np.arange(len(self.others))] = 1

        def evaluate(x: np.ndarray) -> _Tied | None:
            own, local = np.split(x, [tie.shape[1]])
            point = problem.evaluate(np.append(tie @ own, local), tolerances)
            if isinstance(point, Failure):
                return None
            whole, cross, blocks = point.gauss_newton
            matrix = Arrowhead(tie.T @ whole @ tie, None if cross is None else cross @ tie, blocks)
            gradient = np.append(point.gradient[:shared] @ tie, point.gradient[shared:])
            return _Tied(x, point.value, gradient, matrix, point.resolution, point)

        others = (array[self._others] for array in problem.searched)
        space = ParameterSpace(*map(np.append, constants.space, others))
        base = near.point.x if near else problem.unknowns.start
        start = np.append(constants.start, base[self._others])
        found = minimise(
            evaluate, start, space, steps=_FIRST_STEPS, tolerance=_FIRST_TOLERANCE
        ).point
        if found and found.value < rival + FAR_BEHIND:
            found = minimise(evaluate, found.x, space, steps=_STEPS, tolerance=_TOLERANCE).point
        if found is None:
            return None
        free = np.flatnonzero(space.free[: tie.shape[1]])
        places = np.append(self._slots[0, :count], self.others)[free]
        information = found.gauss_newton.profiled()[np.ix_(free, free)]
        return scored(self.problem, found.whole, self.space, constants, places, information)

    def linearise(self, fit: FormulaFit | None, stage: int) -> Response:
        """About a fit. To begin with, formulas only have to resemble the learned functions."""
        probed = fit and self._probe(fit)
        if fit is None or probed is None:
            return self._resemblance()
        (heights, values), point = self._heights(fit.formula), fit.point
        residuals, weights = whitened(self.problem, point)
        probed /= (heights[0, :, None] * np.abs(values) + heights[1, :, None])[self._own]
        whole = np.column_stack([probed * weights[:, None], residuals])
        jacobian = point.prediction.mean[:, 1:] * weights[:, None]
        size = self.problem.unknowns.model_size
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

    def _resemblance(self) -> Response:
        """The learned functions at the points, as if they had been measured there."""
        sizes = np.abs(self._learned)
        typical = sizes.sum(1, keepdims=True) / self._own.sum(1, keepdims=True)
        errors = LEARNED_ERROR * (sizes + 0.1 * typical)[self._own] + 1e-100
        outputs, points = np.nonzero(self._own)
        operators = np.zeros((len(sizes), len(points), sizes.shape[1]))
        operators[outputs, np.arange(len(points)), points] = 1 / errors
        residuals = np.zeros(len(points))
        return Response(self.points, self._learned, operators, residuals, _WITNESSES, _WITNESSES)

    def _probe(self, fit: FormulaFit) -> np.ndarray | None:
        """The sensitivity of every measured value to the height of every bump."""
        x, tables = fit.point.x.copy(), []
        x[self._slots] = 0.0
        counts = [int(self._own[f.outputs].sum()) for f in self._functions.values()]
        for probe in range(-(-max(counts) // self._size)):
            prediction = self._problem(fit.formula, probe).predict(x, self._tolerances(fit))
            if isinstance(prediction, Failure):
                return None
            tables.append(prediction.mean[:, 1 + self._slots])
        joined = np.nan_to_num(np.concatenate(tables, axis=2))
        return np.hstack([joined[:, i, :count] for i, count in enumerate(counts)])


def _with_variances_held(problem: Problem, fitted: Problem) -> Problem:
    """With those of effects and noise sds as `fitted` starts, and the constants that it holds.

    Freed, they would let a poor formula's first steps pass its misfit off as scatter.
    """
    assert problem.mixed is not None
    start, is_held = problem.unknowns.start.copy(), np.zeros(len(problem.unknowns), bool)
    for label, i in problem.unknowns.index.items():
        if (own := fitted.unknowns.index.get(label)) is not None:
            start[i] = fitted.unknowns.start[own]
            is_held[i] = i in problem.unknowns.noise_sds or not fitted.space.free[own]
    is_held[problem.mixed.places] = True
    return problem.with_start(start).holding(is_held)


def _without(columns: np.ndarray, nuisance: np.ndarray) -> np.ndarray:
    """What is left of the columns when the nuisance columns have taken all that they can."""
    nuisance = nuisance / (np.linalg.norm(nuisance, axis=0) + 1e-300)
    return columns - nuisance @ np.linalg.lstsq(nuisance, columns, rcond=1e-9)[0]
