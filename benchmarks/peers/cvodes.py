"""The answers to `random_models`, from CVODES through CasADi.

It gets every help that a user could give it: the unit of each state, a restart at each dose, a
longest step that meets each pulse, and switches and roots rounded off over a negligible range.
"""

import re

import casadi as ca
import numpy as np
from random_models import END

_SWITCH = 1e-8  # of a state's unit: the range over which a switch is rounded off
_FUNCTIONS = {
    **{name: getattr(ca, name) for name in ("sin", "cos", "tanh", "exp", "sqrt", "log")},
    **{"abs": ca.fabs, "min": ca.fmin, "max": ca.fmax, "when": ca.if_else},
    "pos": ca.fabs,
    "above": lambda a, b, size: ca.fmin(ca.fmax(0.5 + (a - b) / (_SWITCH * size), 0), 1),
}


class Unsolved(Exception):
    """CVODES has failed."""


def solver(case, rtol, width):
    """A function from some of the fitted constants to the states at `case.times`.

    Roots are rounded off over `width` times a state's unit.
    """
    names = list(case.units)
    units = np.array([case.units[name] * (1e-70 if name in case.exact else 1) for name in names])
    y, p = ca.SX.sym("y", len(units)), ca.SX.sym("p", len(case.fitted))
    s, span = ca.SX.sym("s"), ca.SX.sym("span", 2)  # each stretch is solved from s = 0 to 1
    time = span[0] + (span[1] - span[0]) * ca.fmin(ca.fmax(s, 1e-14), 1 - 1e-14)
    low, high = case.ramp or (0, 0)
    known = _FUNCTIONS | {"t": time * case.time, "u": low + (high - low) * time / END}
    known["root"] = lambda x, n, size: x * (x * x + (width * size) ** 2) ** ((n - 1) / 2)
    known |= dict(zip([*names, *case.fitted], ca.vertsplit(ca.vertcat(y * units, p))))
    sums = ", ".join(" + ".join(terms) or "0" for terms in case.rates.values())
    rates = eval(
        re.sub(r"(above|root)\[(.*?); (.*?); (.*?)\]", r"\1(\2, \3, \4)", f"[{sums}]"), known
    )
    ode = ca.vertcat(*rates) * case.time / units * (span[1] - span[0])
    options = {
        "reltol": rtol, "abstol": min(1e-4 * rtol, 1e-2 * width),
        "max_step_size": case.narrowest / END / 2, "max_num_steps": 200_000, "step0": 1e-12,
        "disable_internal_warnings": True, "show_eval_warnings": False,
    }  # fmt: skip
    stretch = ca.integrator(
        "f", "cvodes", {"x": y, "t": s, "p": ca.vertcat(span, p), "ode": ode}, 0, 1, options
    )

    def solve(changed=None):
        values = {name: value for name, (value, _) in case.fitted.items()} | (changed or {})
        given = [
            (eval(t, {}, values) / case.time, name, eval(x, {}, values))
            for name, x, t in case.doses
        ]
        samples = case.times / case.time
        stops = {*samples, *(t for t, _, _ in given), *(t / case.time for t in case.corners)}
        y, now, rows = np.array([float(x) for x in case.starts.values()]) / units, 0.0, []
        for stop in sorted(stop for stop in stops if stop <= samples[-1]):
            try:
                y, now = stretch(x0=y, p=[now, stop, *values.values()])["xf"].full().ravel(), stop
            except RuntimeError as error:
                raise Unsolved from error
            rows += [y * units] * int((samples == stop).sum())
            for time, name, amount in given:
                y[names.index(name)] += amount / case.units[name] * (time == stop)
        return np.array(rows)

    return solve
