"""Read a Python function of numbers back as expressions, from its trace."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from hybridmodels.expressions import Call, Expr, Num, reduce_tree
from hybridmodels.runtime.unstable import Literal

MAX_SIZE = 10_000  # operations in one expression, written out

_SAME = ("exp", "log", "sqrt", "sin", "cos", "tan", "tanh", "abs", "min", "max", "neg")
_OPERATIONS = {
    **{name: name for name in _SAME},
    **{"add": "+", "sub": "-", "mul": "*", "div": "/", "pow": "^"},
    **{"lt": "<", "le": "<=", "gt": ">", "ge": ">="},
}


def _call(op: str, *args: Expr | float) -> Call:
    return Call(op, tuple(arg if isinstance(arg, Expr) else Num(arg) for arg in args))


_FORMULAS: dict[str, Callable[..., Expr]] = {
    "square": lambda x: _call("^", x, 2),
    "log1p": lambda x: _call("log", _call("+", 1, x)),
    "expm1": lambda x: _call("-", _call("exp", x), 1),
    "logistic": lambda x: _call("/", 1, _call("+", 1, _call("exp", _call("neg", x)))),
}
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
    found = [
        x for array in _run(closed, [np.array(x, object) for x in arguments]) for x in array.flat
    ]
    if any(reduce_tree(x, lambda _, sizes: 1 + sum(sizes)) > MAX_SIZE for x in found):
        raise ValueError(f"Written out, the step has over {MAX_SIZE:,} operations. Simplify it.")
    return [_number(x) for x in found]


def _each(function: Callable[..., Any], *arrays: Any) -> np.ndarray:
    return np.array(np.frompyfunc(function, len(arrays), 1)(*arrays), object)


def _is_comparison(x: Expr) -> bool:
    return isinstance(x, Call) and x.op[0] in "<>"


def _number(x: Expr) -> Expr:
    return _call("if", x, 1, 0) if _is_comparison(x) else x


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


def _apply(equation: Any, args: list[np.ndarray]) -> list[np.ndarray]:
    name, settings = equation.primitive.name, equation.params
    if name in ("jit", "custom_jvp_call"):
        return _run(settings.get("jaxpr") or settings["call_jaxpr"], args)
    if name in _OPERATIONS:
        return [_each(lambda *xs: _call(_OPERATIONS[name], *xs), *args)]
    if name in _FORMULAS:
        return [_each(_FORMULAS[name], *args)]
    if name == "integer_pow":
        return [_each(lambda x: _call("^", x, settings["y"]), *args)]
    if name == "select_n" and len(args) == 3 and all(map(_is_comparison, args[0].flat)):
        return [_each(lambda test, no, yes: _call("if", test, yes, no), *args)]
    if name == "convert_element_type" and jnp.issubdtype(settings["new_dtype"], jnp.floating):
        return [_each(_number, *args)]
    if name in _REARRANGING:  # JAX itself says where each entry goes
        entries, numbers = np.concatenate([arg.ravel() for arg in args]), []
        for arg in args:
            numbers.append(sum(x.size for x in numbers) + np.arange(arg.size).reshape(arg.shape))
        moved = equation.primitive.bind(*numbers, **settings)
        return [np.array(entries[np.asarray(x)], object) for x in jax.tree.leaves(moved)]
    raise ValueError(
        f"The step uses the operation {name!r}, which the model language lacks. Keep to "
        f"+ - * / **, jnp.where with one comparison, and {', '.join(_SAME[:-1])}."
    )
