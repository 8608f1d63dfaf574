"""Guess the size of every unknown in a text model from the sizes of the data.

Terms that are added are taken to be alike in size, a rate to change its state once over the
sampled time or a radian of an oscillation, and the argument of a function to be near 1. In
logarithms these are linear equations, which are solved by weighted least squares. Their solution
follows a change of units exactly, and so does a search around it.
"""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from hybridmodels.data import Dataset
from hybridmodels.equations import System
from hybridmodels.expressions import Call, Expr, Name, Num, fold, reduce_tree
from hybridmodels.predictors.ranges import spans_decades
from hybridmodels.simulation.columns import Columns

from .likelihood import FAMILIES
from .noise import root_mean_square
from .swings import Swings

_ENERGY = 5e4  # J/mol; a usual activation energy
_NOISE = 0.1  # of the values
_DOSE_TIME = 0.3  # of the typical sampling time

# The weights of the equations; those for rates have 1.
_SURE, _LIKELY, _PLAUSIBLE, _VAGUE = 3.0, 2.0, 0.5, 0.3
_RIDGE = 1e-4  # takes a size that nothing settles to be 1

LogSize = np.ndarray | None
"""A linear form: coefficients of the unknown logarithms, then a number. None for an exact zero."""


def guess_sizes(
    system: System, columns: Columns, measured: Mapping[str, np.ndarray]
) -> dict[str, float]:
    """The typical size of each constant, state, definition and learned function."""
    known = {name: root_mean_square(cells) for name, cells in measured.items()}
    known |= {n: root_mean_square(columns.input(n)) for n in system.inputs if columns.find(n)}
    known["t"] = _typical_time(system, columns.data, measured)
    values = system.fixed | known
    for name, constant in system.constants.items():
        lower, upper = constant.lower, constant.upper
        if constant.start:
            known[name] = abs(values.setdefault(name, constant.start))
        elif math.isfinite(upper - lower) and not spans_decades(np.array(lower), np.array(upper)):
            known[name] = abs(values.setdefault(name, (lower + upper) / 2))
    equations = _SizeEquations(system, {n: x for n, x in known.items() if x > 0}, values)
    equations.add_model(system)
    return equations.solve()


def _typical_time(system: System, data: Dataset, measured: Mapping[str, np.ndarray]) -> float:
    """The median time of the rows, or else a radian of the quickest clear oscillation."""
    times, experiment = data.time, data.experiment_of_rows()
    found = float(np.median(times[times > 0])) if (times > 0).any() else 1.0
    spans = times[data.offsets[1:] - 1] - times[data.offsets[:-1]]
    for cells in measured.values() if system.states else ():
        rows = ~np.isnan(cells)
        periods, are_clear, _ = Swings.of(cells[rows], times[rows], experiment[rows])
        if are_clear:
            own = np.flatnonzero(periods)
            found = min(found, float(np.median(spans[own] / periods[own])) / math.tau or found)
    return found


class _SizeEquations:
    """Each of `rows` is a weighted `LogSize` that should be 0. `values` has typical signed ones."""

    def __init__(self, system: System, known: dict[str, float], values: dict[str, float]) -> None:
        names = (*system.constants, *system.states, *system.learned, *system.inputs)
        unknown = [name for name in names if name not in known]
        self.count, self.values = len(unknown), values
        self.rows: list[np.ndarray] = []
        self.named: dict[str, LogSize] = dict(zip(unknown, np.eye(self.count, self.count + 1)))
        self.named |= {name: self._of_number(value) for name, value in known.items()}

    def solve(self) -> dict[str, float]:
        logs = np.zeros(0)
        if self.count:
            matrix = np.array([*self.rows, *(_RIDGE * np.eye(self.count, self.count + 1))])
            logs = np.linalg.lstsq(matrix[:, :-1], -matrix[:, -1])[0]
        return {
            name: math.exp(np.clip(form[:-1] @ logs + form[-1], -300, 300))
            for name, form in self.named.items()
            if form is not None
        }

    def add_model(self, system: System) -> None:
        """Write down what each statement says about sizes."""
        named, time = self.named, self.named["t"]
        for name, expr in system.definitions.items():
            if name in named:  # it was measured
                self._expect(expr, named[name], _SURE)
            else:
                named[name] = self._of(expr)
            if name not in self.values and (value := fold(expr, self.values)) is not None:
                self.values[name] = value
        for name, rate in system.rates.items():
            self._expect(rate, _quotient(named[name], time))
        for name, start in system.initial.items():  # that of an algebraic state is a mere guess
            self._expect(start, named[name], _VAGUE if name in system.algebraic_states else _SURE)
        for equation in system.algebraic:
            self._equate(self._of(equation.left), self._of(equation.right), _SURE)
        for event in system.events:
            self._of(event.condition)
            for name, value in event.assignments:
                self._expect(value, named[name], _LIKELY)
        for dose in system.doses:
            self._expect(dose.amount, named[dose.state], _LIKELY)
            for when in dose.timing:
                self._expect(when, _product(time, self._of_number(_DOSE_TIME)))
        measured = [name for name in (*system.states, *system.definitions) if name in self.values]
        for name, noise in system.noise.items():
            subject = named.get(measured[0] if name == "all" and measured else name)
            sigma = self._of_number(_NOISE)
            if subject is not None and not FAMILIES[noise.family].positive_mean:
                sigma = _product(sigma, subject)  # it has the units of the values
            for arg in noise.args:
                self._expect(arg, sigma, _VAGUE)

    def _expect(self, expr: Expr, target: LogSize, weight: float = 1.0) -> None:
        """Add the equations by which each term of a sum has the size `target`."""
        waiting = [expr]
        while waiting:
            term = waiting.pop()
            if isinstance(term, Call) and term.op in ("+", "-", "neg"):
                waiting += term.args
            else:
                self._equate(self._of(term), target, weight)

    def _equate(self, first: LogSize, second: LogSize, weight: float) -> None:
        if first is not None and second is not None and (first - second)[:-1].any():
            self.rows.append(weight * (first - second))

    def _of_number(self, value: float) -> LogSize:
        return np.append(np.zeros(self.count), math.log(abs(value))) if value else None

    def _of(self, expr: Expr) -> LogSize:
        """The size of an expression. The equations that its parts suggest are added on the way."""
        return reduce_tree(expr, self._of_node)

    def _of_node(self, node: Expr, args: Sequence[LogSize]) -> LogSize:
        if isinstance(node, Num):
            return self._of_number(node.value)
        if isinstance(node, Name):
            return self.named.get(node.name)
        one = self._of_number(1.0)
        match node.op:
            case "+" | "-" | "min" | "max" | "if" | "<" | "<=" | ">" | ">=":
                return self._of_alike(args[-2], args[-1])
            case "*":
                return _product(args[0], args[1])
            case "/":
                return _quotient(args[0], args[1])
            case "neg" | "abs":
                return args[0]
            case "sqrt":
                return _power(args[0], 0.5)
            case "^":
                self._equate(args[1], one, _SURE)
                exponent = fold(node.args[1], self.values)
                return _power(args[0], 1.0 if exponent is None else exponent)
            case "arrhenius":
                self._equate(args[1], self._of_number(_ENERGY), _SURE)
                return args[0]
        for arg in args:  # any other function takes and gives numbers near 1
            self._equate(arg, one, _PLAUSIBLE)
        value = fold(node, self.values) if node.op in ("exp", "pi") else None
        return self._of_number(value) if value and math.isfinite(value) else one

    def _of_alike(self, first: LogSize, second: LogSize) -> LogSize:
        """Of two values that are added or compared: the larger, or their mean if that is open."""
        if first is None or second is None:
            return second if first is None else first
        self._equate(first, second, _PLAUSIBLE)
        if (first - second)[:-1].any():
            return (first + second) / 2
        return first if first[-1] > second[-1] else second


def _product(first: LogSize, second: LogSize) -> LogSize:
    return None if first is None or second is None else first + second


def _quotient(first: LogSize, second: LogSize) -> LogSize:
    return _product(first, _power(second, -1.0))


def _power(base: LogSize, exponent: float) -> LogSize:
    return None if base is None else base * exponent
