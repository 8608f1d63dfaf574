"""Fit a formula's constants to measurements whose noise is estimated along the way."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from hybridmodels.discovery.library.formula_space import FormulaSpace
from hybridmodels.discovery.library.terms import Formula, coordinates_of, retuned, tunable
from hybridmodels.discovery.search.descent import descend
from hybridmodels.discovery.search.ranking import (
    FLOOR,
    Trial,
    constants_cost,
    estimate_noise,
    marginal,
)
from hybridmodels.expressions import Expr, Name
from hybridmodels.inference.arrowhead import Arrowhead

from .traces import Measurements


def placeholders(count: int) -> list[str]:
    """Names for constants that no variable can have."""
    return [f"#{i}" for i in range(count)]


def with_placeholders(formula: Formula, space: FormulaSpace) -> list[Expr]:
    constants = list(map(Name, placeholders(len(formula.constants))))
    products = formula.products(space.names, constants)
    return formula.sums(products, [1.0] * len(products), space.outputs)


class Coordinates:
    """The scales on which a formula's constants are moved.

    A coefficient beside inner constants moves by factors, as those do: their valley is then
    straight. Other coefficients may change sign, if the space allows it.
    """

    def __init__(self, formula: Formula, signed: bool) -> None:
        self.terms, self.factors = formula.terms, tunable(formula.terms)
        inner, lower, upper = coordinates_of(self.factors)
        units = [unit for factor in self.factors for unit in factor.family.units]
        by_factors = [not signed or bool(tunable([term])) for term in formula.terms]
        sizes = [c if signed else abs(c) for c in formula.coefficients]
        self.log = np.array(by_factors + [unit is None for unit in units], bool)
        self.unit = np.array([size or 1e-30 for size in sizes] + [unit or 1.0 for unit in units])
        self.start = np.concatenate([np.where(by_factors, 0.0, 1.0), inner])
        self.lower = np.concatenate([np.where(by_factors, -40.0, -np.inf), lower])
        self.upper = np.concatenate([np.where(by_factors, 40.0, np.inf), upper])

    def constants(self, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Their values, and the slopes of those."""
        values = self.unit * np.where(self.log, np.exp(z * self.log), z)
        return values, np.where(self.log, values, self.unit)

    def formula(self, z: np.ndarray) -> Formula:
        count = len(self.terms)
        coefficients = self.constants(z)[0][:count]
        return Formula(retuned(self.terms, self.factors, z[count:]), tuple(coefficients.tolist()))

    def price(self, z: np.ndarray, gauss_newton: Arrowhead) -> tuple[float, np.ndarray]:
        """The cost of the constants and their covariance, from the curvature in `z` and more."""
        width = np.where(self.log | (np.arange(len(z)) >= len(self.terms)), 1.0, z)
        cost, covariance = constants_cost(
            marginal(gauss_newton) * np.outer(width, width), len(self.terms)
        )
        slopes = self.constants(z)[1] * width
        return cost, covariance * np.outer(slopes, slopes)


class Prediction(NamedTuple):
    """Values at the measurements, with their slopes in the constants and in their piece's start."""

    values: np.ndarray
    by_constants: Any
    by_start: Any
    path: Any = None


class Fitted(NamedTuple):
    prediction: Prediction  # without its slopes, which are most of its size
    deviation: np.ndarray


class ShootingIntervals(NamedTuple):
    """Stretches of the measurements, each with a start of its own."""

    rows: np.ndarray  # the first measurement of each
    starts: np.ndarray  # (pieces, states)
    scale: np.ndarray
    lowest: np.ndarray


NO_PIECES = ShootingIntervals(np.zeros(0, int), np.zeros((0, 0)), np.zeros(0), np.zeros(0))


def _normal_equations(
    residuals: np.ndarray, shared: np.ndarray, local: np.ndarray, rows: np.ndarray
) -> tuple[np.ndarray, Arrowhead]:
    if not len(rows):
        return residuals @ shared, Arrowhead(shared.T @ shared)
    count, whole = shared.shape[1], np.column_stack([shared, local, residuals])
    blocks = np.array([local[i:j].T @ whole[i:j] for i, j in zip(rows, [*rows[1:], None])])
    gauss_newton = Arrowhead(shared.T @ shared, blocks[..., :count], blocks[..., count:-1])
    return np.append(residuals @ shared, blocks[..., -1]), gauss_newton


def promised_gain(gradient: np.ndarray, gauss_newton: Arrowhead, count: int) -> float:
    """What a Newton step would take off the misfit of `count` values, whose noise then shrinks."""
    solve = gauss_newton.plus_diagonal(0.1 + 1e-12 * gauss_newton.diagonal()).inverse()
    return float(-count / 2 * np.log(np.maximum(1 - gradient @ solve(gradient) / count, 1e-9)))


def fit_formula(
    formula: Formula,
    space: FormulaSpace,
    predict: Callable[[np.ndarray, np.ndarray, np.ndarray], Prediction | None],
    data: Measurements,
    deviation: np.ndarray,
    pieces: ShootingIntervals = NO_PIECES,
    rival: float = np.inf,
    brief: bool = False,
) -> Trial | None:
    """Fit from the formula's own constants. None if it cannot be evaluated there.

    `deviation` is a first guess at the noise, and `predict` is told the current one. The fit is
    given up once it has no hope of coming near the length `rival`. A `brief` one starts near its
    optimum, and does not follow a long valley.
    """
    coordinates = Coordinates(formula, space.signed)
    count, counts = len(coordinates.start), np.bincount(data.column)
    floor = (FLOOR * data.scale[data.column]) ** 2
    z = np.concatenate([coordinates.start, (pieces.starts / pieces.scale).ravel()])
    lower = np.concatenate([coordinates.lower, np.tile(pieces.lowest, len(pieces.rows))])
    upper = np.concatenate([coordinates.upper, np.full(pieces.starts.size, np.inf)])

    def linearised(z: np.ndarray, prediction: Prediction, weights: np.ndarray) -> Any:
        shared = prediction.by_constants * coordinates.constants(z[:count])[1] * weights[:, None]
        local = prediction.by_start * pieces.scale * weights[:, None]
        return _normal_equations(
            (prediction.values - data.value) * weights, shared, local, pieces.rows
        )

    def objective(z: np.ndarray) -> Any:
        starts = z[count:].reshape(pieces.starts.shape) * pieces.scale
        if (prediction := predict(coordinates.constants(z[:count])[0], starts, deviation)) is None:
            return None
        # Each column's noise keeps its shape, and takes the size that fits best.
        squares = ((prediction.values - data.value) ** 2 + floor) / deviation**2
        sizes = np.bincount(data.column, squares) / np.maximum(counts, 1) + 1e-300
        gradient, gauss_newton = linearised(
            z, prediction, 1 / (deviation * np.sqrt(sizes)[data.column])
        )
        if not np.isfinite(gauss_newton.diagonal().sum() + sizes.sum()):
            return None
        return counts @ np.log(sizes) / 2, gradient, gauss_newton, (z, prediction)

    trial = None
    for steps in (3, 8) if brief else (3, 8, 20, 40):
        if (found := descend(objective, z, lower, upper, steps, 0.02)) is None:
            break
        z, prediction = found
        misfit, deviation = estimate_noise(data, prediction.values)
        gradient, gauss_newton = linearised(z, prediction, 1 / deviation)
        cost, covariance = coordinates.price(z[:count], gauss_newton)
        fitted, residuals = coordinates.formula(z[:count]), data.value - prediction.values
        before, trial = trial, Trial(
            fitted, misfit, cost + space.cost(fitted.terms), covariance,
            residuals / deviation, float(residuals @ residuals),
            Fitted(prediction._replace(by_constants=None, by_start=None), deviation),
        )  # fmt: skip
        if before is not None and trial.misfit > before.misfit - 0.1:
            return min(before, trial, key=lambda each: each.misfit)
        gain = promised_gain(gradient, gauss_newton, len(residuals))
        if gain < 0.05 or trial.length - 2 * gain > rival + 25:
            break
    return trial
