"""Find the conditions at which a vector field switches, from its trace."""

from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
from jax import Array
from jax.extend.core import Literal, jaxpr_as_fun

_COMPARISONS = ("lt", "le", "gt", "ge", "sign")
_STILL, _TIME, _MORE = range(3)  # what a value depends on
_STEEP = ("exp", "tanh", "logistic", "erf")
_COUNTED = {
    (False, _TIME): (*_COMPARISONS, "abs"),
    (False, _MORE): _COMPARISONS,
    (True, _TIME): (*_COMPARISONS, "abs", "min", "max"),
}


def find_switches(field: Any, timed: bool = False) -> Callable[..., Array] | None:
    """Return a function of the field's arguments whose entries change sign at its switches.

    `field` is the closed jaxpr of `(t, y, *inputs) -> dy/dt`. Every comparison that involves an
    argument counts. So does `abs` of time alone, or `abs(t - 50) < 0.1` could be stepped over.
    With `timed`, only those that depend on time alone, and with them whatever else can shape a
    pulse out of time: `min`, `max`, and the arguments of bell curves and smooth steps.
    """
    return _search(field, [_TIME] + [_MORE] * (len(field.jaxpr.invars) - 1), timed)


def _difference(left: Array, right: Any = 0.0) -> Array:
    return jnp.ravel(left - right)


def _search(closed: Any, arguments: Sequence[int], timed: bool) -> Callable[..., Array] | None:
    jaxpr, found = closed.jaxpr, []
    depends = dict(zip(jaxpr.invars, arguments))
    for equation in jaxpr.eqns:
        name, inputs = equation.primitive.name, equation.invars
        levels = [_STILL if isinstance(v, Literal) else depends.get(v, _STILL) for v in inputs]
        level = max(levels, default=_STILL)
        if level == _STILL:
            continue
        depends |= dict.fromkeys(equation.outvars, level)
        if timed and level == _TIME and name in _STEEP:
            found.append((inputs, lambda x: jnp.hypot(jnp.ravel(x), 1.0)))
        elif name in _COUNTED.get((timed, level), ()):
            if jnp.issubdtype(inputs[0].aval.dtype, jnp.floating):
                found.append((inputs, _difference))
        elif name == "jit":
            found.append((inputs, _search(equation.params["jaxpr"], levels, timed)))
        elif name == "cond":
            found += [
                (inputs[1:], _search(b, levels[1:], timed)) for b in equation.params["branches"]
            ]
    found = [(inputs, gap) for inputs, gap in found if gap is not None]
    if not found:
        return None
    outputs = [v for inputs, _ in found for v in inputs]
    debug = jaxpr.debug_info._replace(result_paths=("",) * len(outputs))
    sides = jaxpr_as_fun(closed.replace(jaxpr=jaxpr.replace(outvars=outputs, debug_info=debug)))

    def gaps(*values: Array) -> Array:
        each = iter(sides(*values))
        return jnp.concatenate([gap(*(next(each) for _ in inputs)) for inputs, gap in found])

    return gaps
