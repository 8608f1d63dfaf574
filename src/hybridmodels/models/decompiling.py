"""Read a Python function of numbers back as expressions, from its trace."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from hybridmodels.expressions import (
    COMPARISONS,
    FUNCTIONS,
    OPERATORS,
    Expr,
    Num,
    is_call,
    written_size,
)
from hybridmodels.expressions.builders import call
from hybridmodels.runtime.unstable import Literal

MAX_SIZE = 10_000  # operations in one expression, written out

_OPERATORS = {entry.lax: op for op, entry in OPERATORS.items() if entry.lax}
_FORMULAS: dict[str, Callable[..., Expr]] = {
    "square": lambda x: call("^", x, 2),
    "log1p": lambda x: call("log", call("+", 1, x)),
    "expm1": lambda x: call("-", call("exp", x), 1),
    "logistic": lambda x: call("/", 1, call("+", 1, call("exp", call("neg", x)))),
}
"""Primitives of JAX that are no operators of the language, but can be written in it."""
_REARRANGING = (
    "broadcast_in_dim",
    "concatenate",
    "stack",
    "unstack",
    "slice",
    "squeeze",
    "reshape",
)


def decompile(function: Callable[..., Sequence[Any]], arguments: Sequence[Expr]) -> list[Expr]:
    """What `function` returns, if it is called with numbers that stand for `arguments`."""
    try:
        closed = jax.make_jaxpr(function)(*np.ones(len(arguments)))
    except jax.errors.JAXTypeError as error:
        raise ValueError(
            "The step needs its arguments as plain numbers, so it cannot be traced. Use jax.numpy "
            "in place of math or numpy, and jnp.where(a > b, x, y) in place of if."
        ) from error
    outputs = _run(closed, [np.array(x, object) for x in arguments])
    found = [x for array in outputs for x in array.flat]
    if any(written_size(x) > MAX_SIZE for x in found):
        raise ValueError(f"Written out, the step has over {MAX_SIZE:,} operations. Simplify it.")
    return [_number(x) for x in found]


def _each(function: Callable[..., Any], *arrays: Any) -> np.ndarray:
    """Apply `function` entry by entry, with broadcasting, to arrays of objects."""
    return np.array(np.frompyfunc(function, len(arrays), 1)(*arrays), object)


def _is_comparison(x: Expr) -> bool:
    return is_call(x, *COMPARISONS)


def _number(x: Expr) -> Expr:
    """A comparison as 1 or 0, since the language has comparisons only in an `if`."""
    return call("if", x, 1, 0) if _is_comparison(x) else x


def _run(closed: Any, arguments: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Interpret a jaxpr on arrays of expressions."""
    jaxpr = closed.jaxpr
    values = dict(zip(jaxpr.invars, arguments))
    values |= {v: _each(Num, np.asarray(x)) for v, x in zip(jaxpr.constvars, closed.consts)}

    def read(v: Any) -> np.ndarray:
        return _each(Num, np.asarray(v.val)) if isinstance(v, Literal) else values[v]

    for equation in jaxpr.eqns:
        values.update(zip(equation.outvars, _apply(equation, [*map(read, equation.invars)])))
    return [*map(read, jaxpr.outvars)]


def _rearranged(equation: Any, args: list[np.ndarray]) -> list[np.ndarray]:
    """Apply a primitive that only moves entries. JAX runs it on their indices, to say where."""
    entries = np.concatenate([arg.ravel() for arg in args])
    offsets = np.cumsum([0, *(arg.size for arg in args)])
    indices = [first + np.arange(arg.size).reshape(arg.shape) for first, arg in zip(offsets, args)]
    moved = equation.primitive.bind(*indices, **equation.params)
    return [np.array(entries[np.asarray(x)], object) for x in jax.tree.leaves(moved)]


def _apply(equation: Any, args: list[np.ndarray]) -> list[np.ndarray]:
    """The outputs of one equation of a jaxpr, from arrays of expressions for its inputs."""
    name, settings = equation.primitive.name, equation.params
    if name in ("jit", "custom_jvp_call"):
        return _run(settings.get("jaxpr") or settings["call_jaxpr"], args)
    if name in _OPERATORS:
        return [_each(lambda *xs: call(_OPERATORS[name], *xs), *args)]
    if name in _FORMULAS:
        return [_each(_FORMULAS[name], *args)]
    if name == "integer_pow":
        return [_each(lambda x: call("^", x, settings["y"]), *args)]
    if name == "select_n" and len(args) == 3 and all(map(_is_comparison, args[0].flat)):
        return [_each(lambda test, no, yes: call("if", test, yes, no), *args)]
    if name == "convert_element_type" and jnp.issubdtype(settings["new_dtype"], jnp.floating):
        return [_each(_number, *args)]
    if name in _REARRANGING:
        return _rearranged(equation, args)
    functions = [op for op in _OPERATORS.values() if op in FUNCTIONS]
    raise ValueError(
        f"The step uses the operation {name!r}, which the model language lacks. Keep to "
        f"+ - * / **, jnp.where with one comparison, and {', '.join(functions)}."
    )
