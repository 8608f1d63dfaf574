"""Whether a value in a trace reaches its result now, or is switched off for the time being.

A fast sine that shapes a short ramp would otherwise keep the steps short for the whole run.
"""

from collections import defaultdict
from collections.abc import Callable
from functools import cache, reduce
from operator import or_
from typing import Any

import jax.numpy as jnp

from hybridmodels.runtime import unstable
from hybridmodels.runtime.unstable import Jaxpr, JaxprEqn, Literal, primitive_of
from hybridmodels.runtime.unstable import Primitive as P

_NEAR = 8  # operations on from a value, within which it may be switched off


def relevance(
    jaxpr: Jaxpr, value_of: Callable[[Any], Any], follows_time: Callable[[Any], bool]
) -> Callable[[Any], Any]:
    """A function of a variable. It gives Python's `True` where nothing can switch that off.

    That takes a factor of 0, or the other branch of a `where`, which follows time alone.
    """
    users: dict[Any, list[JaxprEqn]] = defaultdict(list)
    for equation in jaxpr.eqns:
        for atom in equation.invars:
            if not isinstance(atom, Literal):
                users[atom].append(equation)

    def passes(equation: JaxprEqn, variable: Any) -> Any:
        others = [atom for atom in equation.invars if atom is not variable]
        if not others or not follows_time(others[0]):
            return True
        if primitive_of(equation) == P.MUL:
            return jnp.any(value_of(others[0]) != 0)
        if unstable.is_where(equation) and len(others) == 2 and others[0] is equation.invars[0]:
            return jnp.any(value_of(others[0]) == (variable is equation.invars[1]))
        return True

    @cache
    def reaches(variable: Any, depth: int = _NEAR) -> Any:
        if not depth or any(variable is atom for atom in jaxpr.outvars):
            return True
        ways = []
        for equation in users[variable]:
            for result in equation.outvars:
                here, beyond = passes(equation, variable), reaches(result, depth - 1)
                ways.append(beyond if here is True else here & beyond)
        return True if any(way is True for way in ways) else reduce(or_, ways, False)

    return reaches
