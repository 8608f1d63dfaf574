"""Tell whether users' code still computes the same, by a digest of what JAX traces from it.

A function stays the same object while the globals, closures, arrays and helpers that it reads
change. Its trace, with the constants in it, holds all that a compiled program takes from it.
"""

import hashlib
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from uuid import uuid4

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from . import unstable
from .unstable import ClosedJaxpr, Jaxpr, JaxprEqn, Literal, Primitive, primitive_of

tracing_as = jax.make_user_context("")
"""`jit`, `scan` and `diffeqsolve` keep the trace of a function for as long as it is the same
object. Under `with tracing_as(label)` they use only traces that were made under that label."""

_ADDRESS = re.compile(r"0x[0-9a-f]+")
_JAX = str(Path(jax.__file__).parent)
_OURS = str(Path(__file__).parents[1])
_DIFFERENTIATE: dict[str, Callable[..., Any]] = {
    Primitive.CUSTOM_JVP_CALL: eqx.filter_jacfwd,
    Primitive.CUSTOM_VJP_CALL: eqx.filter_grad,
}


def trace(function: Callable[..., Any], *args: Any, afresh: bool) -> ClosedJaxpr:
    """What `function` computes now. Only `afresh` are the functions that JAX keeps traced anew."""
    with tracing_as(uuid4().hex if afresh else ""):
        return jax.make_jaxpr(lambda *arrays: function(*arrays))(*args)


def has_kept_traces(jaxpr: Jaxpr) -> bool:
    """Whether JAX may have taken a part that users wrote from an earlier trace."""
    for eqn in jaxpr.eqns:
        is_plain_call = primitive_of(eqn) in (Primitive.JIT, Primitive.CUSTOM_JVP_CALL)
        for inner in unstable.jaxprs_in(eqn):
            if (
                not is_plain_call
                or not _is_written_in(inner, _JAX, _OURS)
                or has_kept_traces(inner)
            ):
                return True
    return False


def digest(traced: ClosedJaxpr, *settings: Any) -> str:
    """A hash of a trace and of `settings`, equal in every process for equal computations."""
    found = hashlib.sha256()
    for part in _parts((traced, settings), rules=True):
        found.update(len(part).to_bytes(8) + part)
    return found.hexdigest()


def _is_written_in(jaxpr: Jaxpr, *folders: str) -> bool:
    return unstable.source_file(jaxpr).startswith(folders)


def _parts(value: Any, rules: bool) -> Iterator[bytes]:
    """The bytes to hash for `value`; with `rules`, those of users' own derivative rules too."""
    if isinstance(value, ClosedJaxpr):  # in JAX 0.12, every jaxpr is
        yield from _parts(value.consts, rules)
        yield from _jaxpr_parts(value.jaxpr, rules)
    elif isinstance(value, Jaxpr):
        yield from _jaxpr_parts(value, rules)
    elif isinstance(value, tuple | list):
        yield f"[{len(value)}".encode()
        for part in value:
            yield from _parts(part, rules)
    elif isinstance(value, jax.Array) and jnp.issubdtype(value.dtype, jax.dtypes.prng_key):
        yield from _parts((str(value.dtype), jax.random.key_data(value)), rules)
    elif hasattr(value, "__array__") and not isinstance(value, type):
        array = np.asarray(value)
        yield f"{array.dtype.str}{array.shape}".encode() + array.tobytes()
    else:
        yield _ADDRESS.sub("", repr(value)).encode()


def _jaxpr_parts(jaxpr: Jaxpr, rules: bool) -> Iterator[bytes]:
    """As `_parts`. Printing would leave out the values of arrays, and takes longer than tracing."""
    numbers = {var: i for i, var in enumerate((*jaxpr.constvars, *jaxpr.invars))}

    def operands(atoms: Any) -> Iterator[bytes]:
        yield repr([numbers[x] if not isinstance(x, Literal) else None for x in atoms]).encode()
        yield from _parts([x.val for x in atoms if isinstance(x, Literal)], rules)

    yield repr([var.aval for var in numbers]).encode()
    for eqn in jaxpr.eqns:
        yield f"{primitive_of(eqn)}{sorted(eqn.params)}".encode()
        yield from operands(eqn.invars)
        yield from _parts([eqn.params[name] for name in sorted(eqn.params)], rules)
        if _calls_python(eqn):
            yield uuid4().bytes  # no trace shows what it does, so it equals no other
        if rules and _has_users_rule(eqn):
            yield from _parts(_derivative(eqn), rules=False)  # a rule may call its own function
        numbers |= {var: i for i, var in enumerate(eqn.outvars, len(numbers))}
    yield from operands(jaxpr.outvars)


def _calls_python(eqn: JaxprEqn) -> bool:
    """Whether it is a callback other than Equinox's, which only raise `diffeqsolve`'s errors."""
    function = unstable.python_callback(eqn)
    return function is not None and not getattr(function, "__module__", "").startswith("equinox.")


def _has_users_rule(eqn: JaxprEqn) -> bool:
    """Whether it calls a function with a custom derivative that no installed library wrote."""
    if primitive_of(eqn) not in _DIFFERENTIATE:
        return False
    installed = str(Path(_JAX).parent)
    return not _is_written_in(unstable.body_of(eqn).jaxpr, installed, _OURS)


def _derivative(eqn: JaxprEqn) -> ClosedJaxpr:
    """The trace of a `custom_jvp` or `custom_vjp` rule, which JAX itself leaves until needed."""
    closed_over = unstable.closed_over(eqn)

    def total(moving: Any, fixed: Any) -> Any:
        outputs = unstable.bind(eqn, *fixed, *moving)
        return sum(jnp.sum(x, dtype=float) for x in outputs)

    def derivative(*args: Any) -> Any:
        return _DIFFERENTIATE[primitive_of(eqn)](total)(args[closed_over:], args[:closed_over])

    return trace(derivative, *(x.aval for x in eqn.invars), afresh=True)
