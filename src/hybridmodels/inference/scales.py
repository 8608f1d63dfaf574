"""Guess the size of every unknown in a text model from the sizes of the data.

Terms that are added are taken to be alike in size, a rate to change its state once over the
sampled time, and the argument of a function to be near 1. In logarithms these are linear
equations. Their solution follows a change of units exactly, and so does a search around it.
"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from hybridmodels.equations import System
from hybridmodels.expressions import Call, Expr, Name, Num, fold, reduce_tree
from hybridmodels.simulation.columns import Columns

from .likelihood import FAMILIES
from .noise import root_mean_square

_ENERGY = 5e4  # J/mol
Size = Any  # coefficients of the unknown logarithms, then a number; None for an exact zero


class Scales:
    """`sizes` has the typical size of each constant, state, definition and learned function."""

    def __init__(
        self, system: System, columns: Columns, measured: Mapping[str, np.ndarray]
    ) -> None:
        times = columns.data.time
        known = {name: root_mean_square(cells) for name, cells in measured.items()}
        known |= {n: root_mean_square(columns.input(n)) for n in system.inputs if columns.find(n)}
        known["t"] = float(np.median(times[times > 0])) if (times > 0).any() else 1.0
        self.values = system.fixed | known
        for name, c in system.constants.items():
            if c.start:
                known[name] = abs(self.values.setdefault(name, c.start))
            elif math.isfinite(c.upper - c.lower) and not 0 <= 30 * c.lower < c.upper:
                known[name] = abs(self.values.setdefault(name, (c.lower + c.upper) / 2))
        known = {name: value for name, value in known.items() if value > 0}
        others = (*system.constants, *system.states, *system.learned, *system.inputs)
        unknown = [name for name in others if name not in known]
        self.width, self.rows = len(unknown) + 1, []
        self.named: dict[str, Size] = dict(zip(unknown, np.eye(len(unknown), self.width)))
        self.named |= {name: self._number(value) for name, value in known.items()}
        self._state(system)

        matrix = np.array([*self.rows, *(1e-4 * np.eye(len(unknown), self.width))])
        logs = np.linalg.lstsq(matrix[:, :-1], -matrix[:, -1])[0] if unknown else np.zeros(0)
        self.sizes = {
            name: math.exp(np.clip(form[:-1] @ logs + form[-1], -300, 300))
            for name, form in self.named.items()
            if form is not None
        }

    def _state(self, system: System) -> None:
        """Write down the equations."""
        for name, expr in system.definitions.items():
            if name in self.named:
                self._expect(expr, self.named[name], 3.0)
            else:
                self.named[name] = self._size(expr)
            if name not in self.values and (value := fold(expr, self.values)) is not None:
                self.values[name] = value
        for name, rate in system.rates.items():
            self._expect(rate, self.named[name] - self.named["t"])
        for name, start in system.initial.items():
            self._expect(start, self.named[name], 3.0)
        for dose in system.doses:
            self._expect(dose.amount, self.named[dose.state], 2.0)
            for time in dose.times:
                self._expect(time, self.named["t"] + self._number(0.3))
        for name, noise in system.noise.items():
            measured = [q for q in (*system.states, *system.definitions) if q in self.values]
            subject = self.named.get(measured[0] if name == "all" and measured else name)
            absolute = not FAMILIES[noise.family].positive_mean and subject is not None
            for arg in noise.args:
                self._expect(arg, self._number(0.1) + (subject if absolute else 0), 0.3)

    def _number(self, value: float) -> Size:
        return np.append(np.zeros(self.width - 1), math.log(abs(value))) if value else None

    def _alike(self, first: Size, second: Size, weight: float = 1.0) -> None:
        if first is not None and second is not None and (first - second)[:-1].any():
            self.rows.append(weight * (first - second))

    def _expect(self, expr: Expr, target: Size, weight: float = 1.0) -> None:
        waiting = [expr]
        while waiting:
            term = waiting.pop()
            if isinstance(term, Call) and term.op in ("+", "-", "neg"):
                waiting += term.args
            else:
                self._alike(self._size(term), target, weight)

    def _size(self, expr: Expr) -> Size:
        return reduce_tree(expr, self._visit)

    def _visit(self, node: Expr, args: Any) -> Size:
        if isinstance(node, Num):
            return self._number(node.value)
        if isinstance(node, Name):
            return self.named.get(node.name)
        op, one = node.op, self._number(1.0)
        if op in ("+", "-", "min", "max", "if", "<", "<=", ">", ">="):
            first, second = args[-2:]
            if first is None or second is None:
                return second if first is None else first
            self._alike(first, second, 0.5)
            if (first - second)[:-1].any():
                return (first + second) / 2
            return first if first[-1] > second[-1] else second
        if op == "arrhenius":
            self._alike(args[1], self._number(_ENERGY), 3.0)
            return args[0]
        if op in ("*", "/", "neg", "abs", "sqrt") and any(arg is None for arg in args):
            return None
        if op in ("*", "/"):
            return args[0] + args[1] if op == "*" else args[0] - args[1]
        if op in ("neg", "abs", "sqrt"):
            return args[0] / 2 if op == "sqrt" else args[0]
        if op == "^":
            self._alike(args[1], one, 3.0)
            power = fold(node.args[1], self.values)
            return None if args[0] is None else args[0] * (1.0 if power is None else power)
        for arg in args:
            self._alike(arg, one, 0.5)
        value = fold(node, self.values) if op in ("exp", "pi") else None
        return self._number(value) if value and math.isfinite(value) else one
