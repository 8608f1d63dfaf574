"""What a model declares of a learned rate, and whether a formula keeps to that."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from hybridmodels.discovery.library.forms import Variable, could_be_supersaturation
from hybridmodels.discovery.library.terms import Formula, Terms, tunable
from hybridmodels.predictors import unfrozen
from hybridmodels.proofs.arithmetic.learned_functions import PredictorOutput

_LINES, _STEPS = 32, 12  # along each input: lines through the box, and even steps on each
_NEAR_ENDS = np.array([1e-4, 1e-3, 1e-2, 0.03])  # further steps, as shares of a line from each end
_ROUNDING = 1e-9  # of the largest value
_LENIENCE = 0.01  # of the largest value: how far a fitted constant may take it past a bound but 0
_OVERSHOOT = 0.02  # how far a learned rate may take a supersaturation below 1


class Constraint(NamedTuple):
    """On one output of a learned function."""

    lower: float = -np.inf
    upper: float = np.inf
    vanishing: tuple[str, ...] = ()
    """The inputs that it uses up, and so falls to 0 with."""
    trends: Mapping[str, int] = {}
    """1 for an input that it increases in, and -1 for one that it decreases in."""


def constraint_on(predictor: Any, position: int) -> Constraint:
    """What holds for an output of a predictor, whatever its weights."""
    output = PredictorOutput(unfrozen(predictor), position)
    if not output.is_bounded:
        return Constraint()
    trends = {key: sign for key, sign in zip(output.predictor.input_keys, output.trends) if sign}
    return Constraint(*output.bounds, output.vanishing, trends)


class Inspection:
    """Tries formulas on lines through the box of the inputs that were visited.

    The box reaches down to 0 for an input that a rate vanishes with.
    """

    def __init__(
        self, variables: Sequence[Variable], constraints: Mapping[str, Constraint]
    ) -> None:
        """`constraints` has one for each output, by its name."""
        self.variables, self.constraints = variables, constraints
        self.names = [x.name for x in variables]
        used_up = {key for each in constraints.values() for key in each.vanishing}
        low = np.array([_lowest(x, x.name in used_up) for x in variables])
        high, count = np.array([x.high for x in variables]), len(variables)
        rng = np.random.default_rng(0)
        # Half of the lines run along edges, where a formula most often fails.
        shares = rng.random((count, _LINES))
        shares[:, ::2] = shares[:, ::2].round()
        steps = np.unique([*np.linspace(0, 1, _STEPS + 1), *_NEAR_ENDS, *(1 - _NEAR_ENDS)])
        shares = np.tile(shares[:, None, :, None], (1, count, 1, len(steps)))
        shares[np.arange(count), np.arange(count)] = steps
        self.points = (low + (high - low) * shares.T).T
        """As (variables, the variable that a line is along, lines, steps)."""
        self._breaches: dict[Formula, str | None] = {}

    def breach(self, formula: Formula) -> str | None:
        """A constraint that the formula breaks, in words; or None."""
        if formula not in self._breaches:
            self._breaches[formula] = self._first_breach(formula)
        return self._breaches[formula]

    @np.errstate(all="ignore")
    def is_hopeless(self, terms: Terms) -> bool:
        """Whether one of these terms stays when an input that its output vanishes with is 0.

        A sum without inner constants is let through. It is quick to refit, and if it is far better,
        as a reversible law may be, the user should hear of it.
        """
        constraints = list(self.constraints.values())
        for term in terms if tunable(terms) else ():
            output, alone = term.direction.index(1), Formula((term,), (1.0,))
            for key in constraints[output].vanishing:
                if (self._left_when_used_up(alone, key)[output] > 0).any():
                    return True
        return False

    def _values(self, formula: Formula, points: np.ndarray) -> np.ndarray:
        values = formula.at(points.reshape(len(points), -1), len(self.constraints))
        return values.reshape(-1, *points.shape[1:])

    @np.errstate(all="ignore")
    def _first_breach(self, formula: Formula) -> str | None:
        outputs = zip(self.constraints.items(), self._values(formula, self.points))
        for i, ((name, (lower, upper, vanishing, trends)), values) in enumerate(outputs):
            size = np.abs(values[np.isfinite(values)]).max(initial=0.0)
            rounding, lenience = _ROUNDING * size, _LENIENCE * size
            if lower >= 0 and (values < -rounding).any():
                return f"{name} is never negative"
            if upper <= 0 and (values > rounding).any():
                return f"{name} is never positive"
            if (values < lower - lenience).any() or (values > upper + lenience).any():
                return f"{name} lies in [{lower:g}, {upper:g}]"
            for key in vanishing:
                if not (self._left_when_used_up(formula, key)[i] <= rounding).all():
                    return f"{name} falls to 0 with {key}, which it uses up"
            for key, sign in trends.items():
                if (sign * np.diff(values[self.names.index(key)]) < -rounding).any():
                    return f"{name} {'increases' if sign > 0 else 'decreases'} in {key}"
        return None

    def _left_when_used_up(self, formula: Formula, key: str) -> np.ndarray:
        """The size of each output on each line, where `key` is 0; or 1, for a supersaturation."""
        place = self.names.index(key)
        stops = [0.0, 1.0] if could_be_supersaturation(self.variables[place]) else [0.0]
        points = self.points[:, place, :, : len(stops)].copy()
        points[place] = stops
        return np.fmin.reduce(np.abs(self._values(formula, points)), axis=-1)


def _lowest(x: Variable, is_used_up: bool) -> float:
    """The low end of the box."""
    if could_be_supersaturation(x):
        return 1.0 if 1 - _OVERSHOOT < x.low < 1 else x.low
    return 0.0 if is_used_up else x.low
