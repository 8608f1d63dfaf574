"""A formula's constants as the unknowns of a fit, and what it costs to state them."""

import math
from typing import NamedTuple

import numpy as np

from hybridmodels.discovery.library.formula_space import FormulaSpace
from hybridmodels.discovery.library.terms import Formula, retuned, tunable
from hybridmodels.discovery.search.ranking import constants_cost
from hybridmodels.expressions import Expr, Name
from hybridmodels.inference.arrowhead import Arrowhead
from hybridmodels.inference.transforms import STEP_SHARE, ParameterSpace

_REACH = math.exp(40)  # the factor by which a coefficient may move; beyond it, it is gone anyway
_LINEAR_STEP = 0.75  # of its size: how far a step of 1 moves a constant that may change sign
_FAINT = 1e-30  # stands for a coefficient of 0, which has no size


def placeholders(count: int) -> list[str]:
    """Names for constants that no variable can have."""
    return [f"#{i}" for i in range(count)]


class Precision(NamedTuple):
    """How well the data determine the constants of a fit."""

    cost: float
    covariance: np.ndarray  # of the formula's constants
    other_errors: np.ndarray  # the standard errors of the model's other constants


class FormulaConstants:
    """The coefficients without their signs, and then the constants of the factors.

    A coefficient beside inner constants moves by factors, as those do: their valley is then
    straight. Other coefficients may change sign, if the space is `signed`.
    """

    def __init__(self, formula: Formula, signed: bool) -> None:
        self._formula, self._factors = formula, tunable(formula.terms)
        count, values = len(formula.terms), formula.constants
        self.signs = np.ones(len(values))
        self.signs[:count] = np.where(signed & (values[:count] < 0), -1.0, 1.0)
        values[:count] = sizes = np.maximum(np.abs(values[:count]), _FAINT)
        by_factors = np.array([not signed or bool(tunable([t])) for t in formula.terms], bool)

        families = [factor.family for factor in self._factors]
        lower = [np.where(by_factors, sizes / _REACH, -np.inf)]
        upper = [np.where(by_factors, sizes * _REACH, np.inf)]
        lower = np.concatenate(lower + [family.transform(family.lower) for family in families])
        upper = np.concatenate(upper + [family.transform(family.upper) for family in families])
        units = [unit for family in families for unit in family.units]
        self._units = np.array([0.0] * count + [unit or 0.0 for unit in units])
        log = np.array([*by_factors, *(unit is None for unit in units)], bool)
        linear = np.append(sizes, self._units[count:]) * _LINEAR_STEP / STEP_SHARE
        scale = np.where(log, lower, linear)  # so that those which move by factors always do
        self.start = np.clip(values, lower, upper)
        self.space = ParameterSpace(lower, upper, np.ones(len(log), bool), log, scale)

    def __len__(self) -> int:
        return len(self.start)

    def expressions(self, space: FormulaSpace) -> list[Expr]:
        """The formula for each output, with `placeholders` for these constants."""
        products = self._formula.products(space.names, list(map(Name, placeholders(len(self)))))
        return self._formula.sums(products, self.signs, space.outputs)

    def formula(self, x: np.ndarray) -> Formula:
        """With the first values of `x` as its constants."""
        terms, values = self._formula.terms, self.signs * x[: len(self)]
        coordinates, first = [], len(terms)
        for family, own in self._factors:
            coordinates.extend(family.transform.inverse(values[first : first + len(own)]))
            first += len(own)
        terms = retuned(terms, self._factors, np.array(coordinates))
        return Formula(terms, tuple(values[: len(terms)].tolist()))

    def precision(self, x: np.ndarray, information: np.ndarray, steps: np.ndarray) -> Precision:
        """From the Fisher information on these constants and then on others, which are at `x`.

        `steps` has a typical change of each of the others. The prior of each of these constants is
        as wide as the constant is large, or as its unit if it has one.
        """
        count = len(self)
        widths = np.where(self._units > 0, self._units, x[:count])
        units = np.append(self.signs * widths, steps)
        scaled, errors = information * np.outer(units, units), np.zeros(0)
        if len(steps):
            scaled[count:, count:] += 1e-8 * np.eye(len(steps))  # one may be idle
            ridge = np.diag(1e-13 * np.diag(scaled) + 1e-12)
            errors = np.sqrt(np.abs(np.diag(np.linalg.inv(scaled + ridge))))[count:] * steps
            own, others = scaled[:count, :count], scaled[None, count:]
            scaled = Arrowhead(own, others[..., :count], others[..., count:]).profiled()
        cost, covariance = constants_cost(scaled, len(self._formula.terms))
        return Precision(cost, covariance * np.outer(widths, widths), errors)
