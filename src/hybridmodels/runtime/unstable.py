"""All that we use of JAX, XLA and Equinox which their makers may change without notice.

No other file imports their internals, or matches the text of their errors. Each assumption has a
test in `tests/runtime/test_unstable.py`: run it before raising a bound in `pyproject.toml`.
"""

from collections.abc import Callable, Iterator, Sequence
from enum import StrEnum, auto
from functools import partial
from pathlib import Path
from typing import Any, Protocol, TypeVar

import equinox.internal
import jax
from jax import Array, lax
from jax._src import compilation_cache
from jax.core import ShapedArray, Tracer
from jax.extend.core import (
    ClosedJaxpr,
    Jaxpr,
    JaxprEqn,
    Literal,
    get_opaque_trace_state,
    jaxpr_as_fun,
    jaxprs_in_params,
)
from jax.extend.core import Primitive as JaxPrimitive
from jax.interpreters import ad, batching, mlir
from jax.interpreters.partial_eval import dce_jaxpr

Carry = TypeVar("Carry")

# ---- Tracing


def is_traced(value: object) -> bool:
    return isinstance(value, Tracer)


def current_trace() -> object:
    """A token that differs inside each `jit`, `vmap`, `scan` or other transformation."""
    return get_opaque_trace_state()


# ---- Reading a jaxpr


class Primitive(StrEnum):
    """The operations that we look for in a jaxpr, each equal to JAX's name for it.

    Were JAX to rename one, the solver would step over its switches and poles without a sign.
    """

    ABS = auto()
    ADD = auto()
    ATAN = auto()
    BROADCAST_IN_DIM = auto()
    CEIL = auto()
    CLAMP = auto()
    COND = auto()
    CONVERT_ELEMENT_TYPE = auto()
    COS = auto()
    CUSTOM_JVP_CALL = auto()
    CUSTOM_VJP_CALL = auto()
    DIV = auto()
    DOT_GENERAL = auto()
    ERF = auto()
    ERFC = auto()
    EXP = auto()
    EXP2 = auto()
    EXPM1 = auto()
    FLOOR = auto()
    GE = auto()
    GT = auto()
    INTEGER_POW = auto()
    JIT = auto()
    LE = auto()
    LOGISTIC = auto()
    LT = auto()
    MAX = auto()
    MIN = auto()
    MUL = auto()
    POW = auto()
    REM = auto()
    REMAT2 = auto()
    RESHAPE = auto()
    ROUND = auto()
    RSQRT = auto()
    SIGN = auto()
    SIN = auto()
    SQRT = auto()
    SQUEEZE = auto()
    TAN = auto()
    TANH = auto()


_BODY = {
    Primitive.JIT: "jaxpr",
    Primitive.REMAT2: "jaxpr",
    Primitive.CUSTOM_JVP_CALL: "call_jaxpr",
    Primitive.CUSTOM_VJP_CALL: "call_jaxpr",
}


def primitive_of(equation: JaxprEqn) -> str:
    return equation.primitive.name


def body_of(equation: JaxprEqn) -> ClosedJaxpr:
    """The function that a `jit`, a `checkpoint`, a `custom_jvp` or a `custom_vjp` calls."""
    body = equation.params[_BODY[Primitive(primitive_of(equation))]]
    return body if isinstance(body, ClosedJaxpr) else ClosedJaxpr(body, ())


def branches_of(cond: JaxprEqn) -> Sequence[ClosedJaxpr]:
    """The first input of `cond` is the index of a branch, and the others are its arguments."""
    return cond.params["branches"]


def jaxprs_in(equation: JaxprEqn) -> Iterator[Jaxpr]:
    """The bodies, branches and loop conditions of any equation."""
    return jaxprs_in_params(equation.params)


def exponent_of(integer_pow: JaxprEqn) -> int:
    return integer_pow.params["y"]


def is_searchsorted(equation: JaxprEqn) -> bool:
    """Its inputs are then the sorted knots and the values to look up. `jnp.interp` calls it."""
    return primitive_of(equation) == Primitive.JIT and equation.params["name"] == "searchsorted"


def is_where(equation: JaxprEqn) -> bool:
    """Its inputs are then the condition and the two branches."""
    return primitive_of(equation) == Primitive.JIT and equation.params["name"] == "_where"


def is_in_scope(equation: JaxprEqn, scope: str) -> bool:
    """Whether it was traced within `jax.named_scope(scope)`."""
    return scope in str(equation.source_info.name_stack)


def source_file(jaxpr: Jaxpr) -> str:
    """The file of the function that was traced, or "" if that is unknown."""
    return jaxpr.debug_info.func_filename or ""


def python_callback(equation: JaxprEqn) -> Callable[..., Any] | None:
    """The function that a `pure_callback` or an `io_callback` calls."""
    return getattr(equation.params.get("callback"), "callback_func", None)


def closed_over(custom_call: JaxprEqn) -> int:
    """How many of the first inputs of a `custom_jvp` or `custom_vjp` have no derivative."""
    return custom_call.params["num_consts"]


# ---- Running and editing a jaxpr


def run_jaxpr(traced: ClosedJaxpr, constants: Sequence[Any], *arguments: Any) -> list[Array]:
    """Evaluate a trace with other values for the arrays that it closed over."""
    return jaxpr_as_fun(traced.replace(consts=constants))(*arguments)


def with_invariants_hoisted(traced: ClosedJaxpr, constants: Sequence[Any]) -> Callable[..., Any]:
    """As `run_jaxpr` with these constants, but scalars that follow from them are worked out now.

    On a CPU, XLA does not move such work out of a loop.
    """
    jaxpr = traced.jaxpr
    varying = set(jaxpr.invars)
    derived = {v for v, value in zip(jaxpr.constvars, constants) if is_traced(value)}
    invariant, hoisted, remaining = [], [], []
    for equation in jaxpr.eqns:
        inputs = [v for v in equation.invars if not isinstance(v, Literal)]
        if equation.effects or not varying.isdisjoint(inputs):
            varying.update(equation.outvars)
        else:
            invariant.append(equation)
            if not derived.isdisjoint(inputs):
                derived.update(equation.outvars)
                if [getattr(v.aval, "shape", None) for v in equation.outvars] == [()]:
                    hoisted += equation.outvars
                    continue
        remaining.append(equation)
    if not hoisted:
        return partial(run_jaxpr, traced, constants)
    unnamed = jaxpr.debug_info._replace(arg_names=None, result_paths=None)
    before = jaxpr.replace(
        invars=[], outvars=hoisted, eqns=invariant, effects=set(), debug_info=unnamed
    )
    values = jaxpr_as_fun(ClosedJaxpr(before, constants))()
    after = jaxpr.replace(constvars=[*jaxpr.constvars, *hoisted], eqns=remaining)
    return jaxpr_as_fun(ClosedJaxpr(after, [*constants, *values]))


def run_equation(jaxpr: Jaxpr, equation: JaxprEqn, inputs: Sequence[Any]) -> list[Array]:
    """Evaluate one equation of `jaxpr` by itself, in the name scope and context that it had."""
    given = {v: x for v, x in zip(equation.invars, inputs) if not isinstance(v, Literal)}
    alone = jaxpr.replace(
        constvars=[],
        invars=list(given),
        outvars=equation.outvars,
        eqns=[equation],
        debug_info=jaxpr.debug_info._replace(arg_names=None, result_paths=None),
    )
    return jaxpr_as_fun(ClosedJaxpr(alone, ()))(*given.values())


def bind(equation: JaxprEqn, *inputs: Any) -> Any:
    """Apply the operation of an equation to other inputs, with its own derivative rule."""
    return equation.primitive.bind(*inputs, **equation.primitive.get_bind_params(equation.params))


def without_dead_code(traced: ClosedJaxpr) -> Callable[..., list[Array]]:
    """A function of the same arguments that computes only what reaches an output."""
    outputs = [True] * len(traced.jaxpr.outvars)
    pruned, _ = dce_jaxpr(traced.jaxpr, outputs, instantiate=True)
    return jaxpr_as_fun(traced.replace(jaxpr=pruned))


def inputs_used_by(jaxpr: Jaxpr, output: int) -> list[bool]:
    """For each input, whether the output at this position depends on it."""
    _, used = dce_jaxpr(jaxpr, [i == output for i in range(len(jaxpr.outvars))])
    return used


# ---- Derivatives

PartialJvp = Callable[[Array, Array, Array], Array]
"""`(tangent of one argument, x, y)` gives what that tangent adds to the result's."""


def define_max_jvp(by_x: PartialJvp, by_y: PartialJvp) -> None:
    ad.defjvp(lax.max_p, by_x, by_y)


def define_min_jvp(by_x: PartialJvp, by_y: PartialJvp) -> None:
    ad.defjvp(lax.min_p, by_x, by_y)


class Linear(Protocol):
    """A linear map that depends on some numbers, and that acts on each column of a matrix."""

    results: int

    def __call__(self, numbers: Array, columns: Array, /) -> Array: ...
    @property
    def transposed(self) -> Any: ...


def apply_linear(linear: Linear, numbers: Array, vector: Array) -> Array:
    """Reverse mode takes the map's own transpose, and `vmap` adds columns to one call of it."""
    return _LINEAR.bind(numbers, vector[:, None], linear=linear)[:, 0]


def _linear_value(numbers: Array, columns: Array, *, linear: Linear) -> Array:
    return linear(numbers, columns)


def _linear_batched(arrays: Any, axes: Any, *, linear: Linear) -> tuple[Array, int]:
    if axes[0] is not None:
        return jax.vmap(linear, axes)(*arrays), 0
    columns = jax.numpy.moveaxis(arrays[1], axes[1], 2)
    found = _LINEAR.bind(arrays[0], columns.reshape(len(columns), -1), linear=linear)
    return found.reshape(-1, *columns.shape[1:]), 2


_LINEAR = JaxPrimitive("linear_map")
_LINEAR.def_impl(_linear_value)
_LINEAR.def_abstract_eval(
    lambda _, columns, *, linear: ShapedArray((linear.results, columns.shape[1]), columns.dtype)
)
mlir.register_lowering(_LINEAR, mlir.lower_fun(_linear_value, multiple_results=False))
batching.primitive_batchers[_LINEAR] = _linear_batched
ad.defjvp(
    _LINEAR,
    lambda change, x, columns, *, linear: jax.jvp(lambda x: linear(x, columns), (x,), (change,))[1],
    lambda change, x, _, *, linear: _LINEAR.bind(x, change, linear=linear),
)
ad.primitive_transposes[_LINEAR] = lambda cotangent, x, _, *, linear: (
    None,
    _LINEAR.bind(x, ad.instantiate_zeros(cotangent), linear=linear.transposed),
)


def reversible_while_loop(
    goes_on: Callable[[Carry], Array],
    step: Callable[[Carry], Carry],
    start: Carry,
    checkpoints: int,
) -> Carry:
    """`lax.while_loop` for reverse mode, which repeats the steps between so many checkpoints."""
    return equinox.internal.while_loop(
        goes_on, step, start, kind="checkpointed", checkpoints=checkpoints
    )


# ---- Errors that only their text tells apart

ERRORS_AT_RUN_TIME = (jax.errors.JaxRuntimeError, ValueError)


def raised_in_callback(error: Exception) -> bool:
    """Whether a compiled program stopped at a check such as those of `diffeqsolve`."""
    return "callback" in str(error).lower()


def forbids_forward_mode(error: Exception) -> bool:
    """Whether a derivative failed at a `custom_vjp`, as `diffeqsolve` has by default."""
    return "custom_vjp" in str(error)


def forbids_reverse_mode(error: Exception) -> bool:
    """Whether a derivative failed at a `while_loop`."""
    return "Reverse-mode" in str(error)


# ---- Compiling


def compiler_options(*, fast_compile: bool) -> dict[str, Any] | None:
    """Options with which XLA compiles a quarter sooner, for programs that run as fast.

    `fast_compile` saves a sixth more, but some programs run more slowly for it. One further option
    must be set before JAX is imported, and is `settings.ONE_KERNEL`.
    """
    if jax.__version_info__ >= (0, 11):  # which has no older emitters
        return None
    options: dict[str, Any] = {
        "xla_cpu_use_fusion_emitters": False,
        "xla_cpu_prefer_vector_width": 512,
    }
    if fast_compile:
        options["xla_cpu_opt_preset"] = "CPU_OPT_PRESET_FAST_COMPILE"
    return options


class ExecutableStore(Protocol):
    """What JAX asks of the store behind its compilation cache."""

    _path: Path

    def get(self, key: str) -> bytes | None: ...
    def put(self, key: str, value: bytes) -> None: ...


def keep_executables_in(store: ExecutableStore) -> None:
    """JAX has no public way to choose its store. Were this name to change, it would use its own."""
    compilation_cache.reset_cache()
    compilation_cache._cache = store  # pyright: ignore[reportAttributeAccessIssue]


# ---- Pickling


def is_equinox_sentinel(value: object) -> bool:
    """Equinox marks absent fields with one object, and knows it by its identity."""
    return type(value).__name__ == "_Missing" and type(value).__module__.startswith("equinox.")


def equinox_sentinel(kind: type) -> object:
    """This process's own sentinel of that type, to which any copy unflattens."""
    return jax.tree.structure(kind()).unflatten(())
