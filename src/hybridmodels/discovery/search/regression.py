"""Score a formula without solving anything, through a linearisation of the model."""

import math
from collections.abc import Sequence
from functools import cache
from itertools import accumulate
from typing import Any, NamedTuple, cast

import numpy as np
from scipy.linalg import get_lapack_funcs

from hybridmodels.discovery.library.formula_space import FormulaSpace
from hybridmodels.discovery.library.terms import (
    Direction,
    Factor,
    Formula,
    Term,
    Terms,
    coordinates_of,
    monomial,
    retuned,
    tunable,
)
from hybridmodels.inference.arrowhead import Arrowhead
from hybridmodels.inference.transforms import ParameterSpace
from hybridmodels.optimizers.levenberg_marquardt import minimise

PER_CONSTANT = 3.5  # nats; a refit replaces this guess by what the data say
_STEP = 1e-6  # in a factor's coordinates, for derivatives
_WITNESSES = 50  # of the rows that no formula can change; so many show how large the noise is
_TUNING_STEPS, _TUNING_TOLERANCE = 8, 0.3  # a refit will finish the work
_TUNING_SCALE = 2.5  # so that a step of 1 changes a coordinate by 0.75
# These matrices are so small that NumPy's wrappers would take longer than the work.
_GEQRF, _ORGQR, _TRTRS, _TRTRI = cast(Any, get_lapack_funcs(("geqrf", "orgqr", "trtrs", "trtri")))


Scored = list[tuple[float, Terms]]
"""Formulas without coefficients, each after its score; the best first."""


class Response(NamedTuple):
    """How whitened residuals respond to the unknown functions.

    Changing output `i` by `change` at the `points` takes `operators[i] @ change` off `residuals`.
    These may be compressed: `rest` is the sum of squares in the `hidden` rows that were left out.
    """

    points: np.ndarray  # (variables, points)
    values: np.ndarray  # (outputs, points): the functions as they stand
    operators: np.ndarray  # (outputs, rows, points)
    residuals: np.ndarray
    rest: float = 0.0
    hidden: int = 0
    floor: float = 1e-12  # a mean square that is as good as zero
    share: float = 1.0  # what a residual is worth beside an independent one


class Solution(NamedTuple):
    """A least-squares fit. `basis` spans the terms, and what their own constants can change."""

    terms: tuple[Term, ...]
    coefficients: np.ndarray
    squares: float
    basis: np.ndarray
    triangle: np.ndarray
    residuals: np.ndarray
    owners: list[Factor]  # of the columns that follow the terms'

    def inverse(self) -> np.ndarray:
        return _TRTRI(self.triangle)[0]


class _Projected(NamedTuple):
    """The objective of variable projection, at a shift `x` of the inner constants."""

    x: np.ndarray
    value: float
    gradient: np.ndarray
    gauss_newton: Arrowhead
    solution: Solution
    resolution: float = 0.0


def finite(values: np.ndarray) -> np.ndarray:
    """Rows with anything that is not a number become zero, which nothing will choose."""
    return np.where(np.isfinite(np.square(values).sum(-1, keepdims=True)), values, 0.0)


def compressed(whole: np.ndarray, nuisance: int = 0) -> tuple[np.ndarray, float, int]:
    """A regression whose last column is the target, in no more rows than it has other columns.

    The first `nuisance` columns are projected out. What no column can reach comes back as a sum of
    squares and a number of rows.
    """
    triangle = np.asarray(np.linalg.qr(whole, "r"))
    count = min(len(triangle), whole.shape[1] - 1)
    rest = float(np.sum(triangle[count:, -1] ** 2))
    return triangle[nuisance:count, nuisance:], rest, len(whole) - count


def _factorise(columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The QR factors of a matrix given by its columns."""
    packed, scales, *_ = _GEQRF(columns.T)
    return _ORGQR(packed, scales)[0].T, np.where(_upper(len(columns)), packed[: len(columns)], 0.0)


@cache
def _upper(size: int) -> np.ndarray:
    return np.triu(np.ones((size, size), bool))


@cache
def _shifts(count: int) -> np.ndarray:
    """No change of so many coordinates, and then a small one of each in turn."""
    return _STEP * np.eye(count + 1, count, -1)


class Regression:
    """Least squares for the terms of one group of directions, while `kept` terms may adjust."""

    def __init__(
        self,
        space: FormulaSpace,
        response: Response,
        group: Sequence[Direction],
        kept: Sequence[Term] = (),
    ) -> None:
        self.space, self.points, self.kept = space, response.points, tuple(kept)
        self.floor, self.share = response.floor, response.share
        self.frozen = set(tunable(kept))
        self._operators = response.operators
        self._directed: dict[Direction, np.ndarray] = {}
        self._plain: dict[Term, np.ndarray] = {}
        outputs = np.flatnonzero(np.any(group, axis=0))
        target = response.residuals + sum(
            response.operators[i] @ response.values[i] for i in outputs
        )
        rest, hidden = response.rest, response.hidden
        if len(outputs) == 1:
            # Only as many rows matter as there are points.
            others = np.vstack(self._columns(self.kept, tunable(kept))[:2])
            whole = np.column_stack([others.T, response.operators[outputs[0]], target])
            both, more, rows = compressed(whole, len(others))
            target, rest, hidden = both[:, -1], rest + more, hidden + rows
            self._directed, self._plain = {group[0]: both[:, :-1].copy()}, {}
        self.target = target
        witnesses = min(hidden, _WITNESSES)
        self.rest = rest * witnesses / hidden if witnesses > 0 else 0.0
        self.count = len(target) + max(witnesses, 0)

    def operator(self, direction: Direction) -> np.ndarray:
        """The matrix from a term's values at the points to its column, in this direction."""
        if direction not in self._directed:
            shares = [(n, matrix) for n, matrix in zip(direction, self._operators) if n]
            self._directed[direction] = np.asarray(sum(n * matrix for n, matrix in shares))
        return self._directed[direction]

    def columns_of(self, values: np.ndarray, directions: Sequence[Direction]) -> np.ndarray:
        """The columns of one function, acting in each of several directions."""
        if len(directions) == 1:
            return (self.operator(directions[0]) @ values)[None]
        return np.array(directions, float) @ (self._operators @ values)

    def neg_log_likelihood(self, squares: np.ndarray | float) -> np.ndarray:
        """n/2 log(mean square), as for normal noise of unknown size; times `share`."""
        return self.share * self.count / 2 * np.log((squares + self.rest) / self.count + self.floor)

    def cost(self, terms: Sequence[Term]) -> float:
        """The price of these terms and their constants, beside the kept ones."""
        constants = len(terms) + self.inner(terms)
        return self.space.cost((*self.kept, *terms)) + PER_CONSTANT * constants

    def inner(self, terms: Sequence[Term]) -> int:
        """How many constants there are to tune."""
        return sum(len(factor.coordinates) for factor in self.free(terms))

    def free(self, terms: Sequence[Term]) -> list[Factor]:
        """The factors with constants that no kept term shares."""
        return [factor for factor in tunable(terms) if factor not in self.frozen]

    def _columns(
        self, terms: Sequence[Term], free: Sequence[Factor]
    ) -> tuple[np.ndarray, np.ndarray, list[tuple[int, int]]]:
        """Each term's column; its derivatives by the free constants; their (term, constant)."""
        first = dict(zip(free, accumulate((len(f.coordinates) for f in free), initial=0)))
        rows = len(self.operator(terms[0].direction)) if terms else self._operators.shape[1]
        columns, derivatives, places = np.empty((len(terms), rows)), [np.empty((0, rows))], []
        for i, term in enumerate(terms):
            moving = [factor for factor in term.factors if factor in first]
            if not moving:
                if term not in self._plain:
                    self._plain[term] = self.operator(term.direction) @ finite(term.at(self.points))
                columns[i] = self._plain[term]
                continue
            values = monomial(term.powers, self.points)[None]
            for factor in term.factors:
                if factor not in first:
                    values = values * factor.family.at(self.points, np.array([factor.coordinates]))
                    continue
                count = len(factor.coordinates)
                table = factor.family.at(self.points, factor.coordinates + _shifts(count))
                slopes = values[0] * (table[1:] - table[0]) / _STEP
                values = np.concatenate([values * table[0], slopes])
                places += [(i, first[factor] + j) for j in range(count)]
            block = finite(values) @ self.operator(term.direction).T
            columns[i] = block[0]
            derivatives.append(block[1:])
        return columns, np.concatenate(derivatives), places

    def solve(self, terms: tuple[Term, ...]) -> Solution | None:
        """The best coefficients, or None where the terms are not independent."""
        free = self.free(terms)
        owners = [factor for factor in free for _ in factor.coordinates]
        if not terms:
            nothing = np.empty((0, len(self.target)))
            squares = float(self.target @ self.target)
            return Solution((), np.empty(0), squares, nothing, np.empty((0, 0)), self.target, [])
        if len(terms) + len(owners) > min(len(self.target), self.count - 2):
            return None
        columns, derivatives, places = self._columns(terms, free)
        basis, triangle = _factorise(columns)
        if not (triangle.diagonal() ** 2 > 1e-18 * np.square(columns).sum(1)).all():
            return None
        projection = basis @ self.target
        coefficients = _TRTRS(triangle, projection)[0]
        residuals = self.target - projection @ basis
        if owners:
            weights = np.zeros((len(owners), len(places)))
            for k, (term, constant) in enumerate(places):
                weights[constant, k] = coefficients[term]
            basis, triangle = _factorise(np.concatenate([columns, weights @ derivatives]))
        squares = float(residuals @ residuals)
        return Solution(terms, coefficients, squares, basis, triangle, residuals, owners)

    def tune(self, terms: tuple[Term, ...]) -> Solution | None:
        """The best inner constants too, by variable projection (Golub and Pereyra 1973)."""
        free = self.free(terms)
        if not free:
            return self.solve(terms)

        start, lower, upper = coordinates_of(free)
        start = np.clip(start, lower, upper)

        def evaluate(shift: np.ndarray) -> _Projected | None:
            solution = self.solve(retuned(terms, free, (start + shift).clip(lower, upper)))
            if solution is None or len(solution.owners) != len(start):
                return None
            # The Jacobian, with the terms' own columns projected out, is basis' times this.
            jacobian = solution.triangle[len(terms) :, len(terms) :]
            descent = jacobian.T @ (solution.basis[len(terms) :] @ solution.residuals)
            precision = self.share / ((solution.squares + self.rest) / self.count + self.floor)
            value = float(self.neg_log_likelihood(solution.squares))
            matrix = Arrowhead(precision * jacobian.T @ jacobian)
            return _Projected(shift, value, -precision * descent, matrix, solution)

        moving, scale = np.ones(len(start), bool), np.full(len(start), _TUNING_SCALE)
        shifts = ParameterSpace(lower - start, upper - start, moving, ~moving, scale)
        best = minimise(
            evaluate, np.zeros(len(start)), shifts, steps=_TUNING_STEPS, tolerance=_TUNING_TOLERANCE
        ).point
        return best and best.solution

    def score(self, solution: Solution) -> float:
        """The description length, up to a constant."""
        if not self.space.signed and np.any(solution.coefficients <= 0):
            return math.inf
        return float(self.neg_log_likelihood(solution.squares)) + self.cost(solution.terms)


def with_coefficients(response: Response, terms: tuple[Term, ...]) -> Formula:
    """The coefficients that the linearisation expects for all outputs together."""
    if not terms:
        return Formula()
    columns = np.array(
        [
            sum(n * (matrix @ values) for n, matrix in zip(term.direction, response.operators) if n)
            for term, values in zip(terms, finite(np.array([t.at(response.points) for t in terms])))
        ]
    )
    target = response.residuals + sum(map(np.matmul, response.operators, response.values))
    sizes = np.linalg.norm(columns, axis=1) + 1e-300
    scaled = np.linalg.lstsq(columns.T / sizes, target, rcond=1e-10)[0]
    return Formula(terms, tuple((scaled / sizes).tolist()))
