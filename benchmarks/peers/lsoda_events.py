"""The answers to `random_events`, from SciPy's LSODA and Brent's method.

Each comparison is looked at after each step, and where one has changed, its time is bisected on the
step's interpolant. Switches and roots are rounded off as for CVODES.
"""

import math
import re
import warnings

import numpy as np
from random_models import END
from scipy.integrate import LSODA
from scipy.optimize import brentq

from .cvodes import Unsolved

_MOST_RATES, _MOST_FIRINGS = 100_000, 3000
_FUNCTIONS = {
    **{name: getattr(math, name) for name in ("sin", "cos", "acos", "tanh", "sqrt")},
    "exp": lambda x: math.exp(min(x, 700)),
    "log": lambda x: math.log(max(x, 1e-300)),
    "when": lambda test, yes, no: yes if test else no,
    "pos": abs,
    "above": lambda a, b, size: min(max(0.5 + (a - b) / (1e-8 * size), 0), 1),
    "zero": lambda f, low, high: brentq(f, low, high, xtol=1e-15, rtol=1e-15),
}


def _function(case, formulas, known):
    """`(t, states)` -> the formulas. Algebraic states are worked out first."""
    lines = [f"def f(t, y):\n {', '.join(case.units)}, = y"]
    low, high = case.ramp or (0, 0)
    lines += [f" u = {low} + {high - low} * t / {END * case.time!r}"]
    lines += [f" {name} = {formula}" for name, (_, formula) in case.algebraic.items()]
    code = "\n".join([*lines, f" return [{', '.join(formulas)}]"])
    exec(re.sub(r"(above|root)\[(.*?); (.*?); (.*?)\]", r"\1(\2, \3, \4)", code), known)
    return lambda t, y, f=known["f"]: f(float(t), y.tolist())


class _Run:
    def __init__(self, case, values, rtol, width):
        known = _FUNCTIONS | {name: float(value) for name, value in values.items()}
        known["root"] = lambda x, n, size: x * (x * x + (width * size) ** 2) ** ((n - 1) / 2)
        self.case, self.known, self.names, self.rtol = case, known, list(case.units), rtol
        self.rates = _function(case, [" + ".join(x) or "0" for x in case.rates.values()], known)
        self.tests = _function(case, [x for tests, _, _ in case.events for x in tests], known)
        self.conditions = _function(case, [x.format(*tests) for tests, x, _ in case.events], known)
        self.values = [_function(case, own.values(), known) for _, _, own in case.events]
        self.shown = _function(case, self.names, known)
        self.atol = [
            min(1e-4 * rtol, 1e-2 * width) * unit * (1e-70 if name in case.exact else 1)
            for name, unit in case.units.items()
        ]
        self.t, self.y = 0.0, np.array([float(x) for x in case.starts.values()])
        self.held, self.calls, self.firings = self.conditions(0.0, self.y), 0, 0

    def counted(self, t, y):
        """The rates. LSODA can call for them for ever within one step."""
        self.calls += 1
        if self.calls > _MOST_RATES:
            raise Unsolved
        return self.rates(t, y)

    def settle(self, t):
        """Fire all that has turned true, round after round. Whether anything has."""
        before = self.firings
        while True:
            holds, old = self.conditions(t, self.y), self.y.copy()
            fired = [i for i, (now, was) in enumerate(zip(holds, self.held)) if now and not was]
            self.held = holds
            if not fired:
                return self.firings > before
            for i in fired:
                places = [*map(self.names.index, self.case.events[i][2])]
                self.y[places] = self.values[i](self.t, old)
            self.firings += 1
            if self.firings > _MOST_FIRINGS:
                raise Unsolved

    def advance(self, end):
        while end - self.t > 1e-14 * end:
            first = min(1e-10 * self.case.time, (end - self.t) / 2)
            longest = min(self.case.narrowest / 2, 0.02) * self.case.time
            method = LSODA(
                self.counted, self.t, self.y, end, first, 0, longest, rtol=self.rtol, atol=self.atol
            )
            while method.status == "running" and not self.step(method):
                pass
        self.t = end

    def step(self, method):
        """Whether an event has ended the step early."""
        tests = self.tests(np.nextafter(self.t, np.inf), self.y)
        method.step()
        if method.status == "failed":
            raise Unsolved
        while self.tests(method.t, method.y) != tests:
            low, high, path, y = self.t, method.t, method.dense_output(), method.y
            while low < (middle := (low + high) / 2) < high:
                if self.tests(middle, there := path(middle)) == tests:
                    low = middle
                else:
                    high, y = middle, there
            self.t, self.y = high, y.copy()
            tests = self.tests(self.t, self.y)
            if self.settle(self.t):
                return True
        self.t, self.y = method.t, method.y.copy()
        return False

    def table(self):
        case, rows = self.case, []
        doses = [(eval(t, self.known), name, eval(x, self.known)) for name, x, t in case.doses]
        clocks = [eval(t, self.known) for t in case.clocks]
        stops = {0.0, *case.times, *(t for t, _, _ in doses), *case.corners, *clocks}
        for stop in sorted(stop for stop in stops if stop <= case.times[-1]):
            self.advance(stop)
            self.settle(stop)
            rows += [self.shown(stop, self.y)] * int((case.times == stop).sum())
            for time, name, amount in doses:
                self.y[self.names.index(name)] += amount * (time == stop)
            self.settle(stop)
            self.settle(np.nextafter(max(stop, 1e-300), np.inf))
        return np.array(rows)


def solver(case, rtol, width):
    """A function from some of the fitted constants to the states at `case.times`."""

    def solve(changed=None):
        values = {name: value for name, (value, _) in case.fitted.items()} | (changed or {})
        with warnings.catch_warnings(action="ignore"):
            try:
                found = _Run(case, values, rtol, width).table()
            except (ArithmeticError, ValueError, TypeError) as error:
                raise Unsolved from error
        # A ball that has bounced for ever falls through its floor.
        heights = [i for i, name in enumerate(case.units) if name.startswith("h")]
        if (found[:, heights] < -1e-6 * np.array([*case.units.values()])[heights]).any():
            raise Unsolved
        return found

    return solve
