"""Find the conditions at which a vector field switches, from its trace."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array
from jax.extend.core import Literal, jaxpr_as_fun

_COMPARISONS = ("lt", "le", "gt", "ge")


def find_switches(field: Any) -> Callable[..., Array] | None:
    """Return a function of the field's arguments whose entries change sign at its switches.

    `field` is the closed jaxpr of `(t, y, *inputs) -> dy/dt`. Every comparison that involves an
    argument counts. So does `abs` of time alone, or `abs(t - 50) < 0.1` could be stepped over.
    """
    jaxpr = field.jaxpr
    moving, beyond_time, pairs = set(jaxpr.invars), set(jaxpr.invars[1:]), []
    for equation in jaxpr.eqns:
        used = {v for v in equation.invars if not isinstance(v, Literal)}
        if not used & moving:
            continue
        moving.update(equation.outvars)
        if used & beyond_time:
            beyond_time.update(equation.outvars)
        name = equation.primitive.name
        is_switch = name in _COMPARISONS or (name == "abs" and not used & beyond_time)
        if is_switch and jnp.issubdtype(equation.invars[0].aval.dtype, jnp.floating):
            pairs.append(equation.invars)
    if not pairs:
        return None
    outputs = [v for pair in pairs for v in pair]
    debug = jaxpr.debug_info._replace(result_paths=("",) * len(outputs))
    sides = jaxpr_as_fun(field.replace(jaxpr=jaxpr.replace(outvars=outputs, debug_info=debug)))

    def gaps(*arguments: Array) -> Array:
        values = iter(sides(*arguments))
        found = [next(values) - (next(values) if len(pair) == 2 else 0.0) for pair in pairs]
        return jnp.concatenate([jnp.ravel(gap) for gap in found])

    return gaps
