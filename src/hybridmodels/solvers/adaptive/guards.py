"""Find, in the trace of a vector field, the quantities that a step has to keep an eye on.

An error estimate sees the field only at the stages of a step, so a pulse, a window or a pole
between them goes unnoticed. Each of those is made by an elementary function near a special value
of its argument. Those arguments are the guards, and `crossings` judges a step by them.
"""

from collections.abc import Callable, Sequence
from enum import IntEnum
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import ClosedJaxpr, Literal, jaxpr_as_fun
from jax.interpreters.partial_eval import dce_jaxpr

from hybridmodels.expressions.evaluate import NOTHING, ROOT
from hybridmodels.predictors.bounded import SMOOTH

_MOST_STAIRS = 10_000  # a larger count that is rounded is as good as smooth
_HIGH_POWER = 6  # from here on, a power of a smooth hump is a pulse that can lie between stages


class Kind(IntEnum):
    SWITCH = 0  # the field jumps where the guard is 0: a comparison, sign or floor
    KINK = 1  # its slope does: min, max, abs, or a root of what may be negative
    POLE = 2  # a denominator. Its companion is the quotient
    RAMP = 3  # the argument of exp, tanh and the like, which change over a distance of 1 near 0
    PHASE = 4  # an angle
    POWER = 5  # the base of a high power. Its companion is the exponent
    ROOT = 6  # the base of a power between 0 and 1, whose slope at 0 is infinite


class _Depends(IntEnum):
    NOTHING = 0
    TIME = 1  # or inputs
    STATE = 2
    LAYER = 3  # the state times a matrix, plus a bias


class Guards(NamedTuple):
    """The functions take the field's constants, then its arguments."""

    kinds: np.ndarray
    slides: np.ndarray
    """Which guards are switches on a state, along which a solution may slide."""
    values: Callable[..., tuple[Array, Array]]
    """Each guard and its companion."""
    forced: Callable[..., Array]
    """The field, with finite derivatives of roots at 0. It takes two more arguments, each None or
    with an entry for each guard. `sides` has the side to take at a switch: -1, 1, or 0 for the side
    that the state is on. `widths` has the range around 0 over which a root is made straight."""


class _Found(NamedTuple):
    kind: Kind
    slides: bool
    value: Array
    companion: Array


def find_guards(field: ClosedJaxpr) -> Guards | None:
    """`field` is the trace of `(t, y, inputs) -> dy/dt`."""
    depends, first = [_Depends.TIME, _Depends.STATE, _Depends.TIME], _Walk()

    def values(constants: Sequence[Any], *arguments: Array) -> tuple[Array, Array]:
        first.run(field.jaxpr, constants, arguments, depends)
        parts = [(each.value, each.companion) for each in first.found] or [(jnp.zeros(0),) * 2]
        value, companion = map(jnp.concatenate, zip(*parts))
        return value, companion

    def forced(
        constants: Sequence[Any], t: Array, y: Array, inputs: Array,
        sides: Array | None = None, widths: Array | None = None,
    ) -> Array:  # fmt: skip
        return _Walk(sides, widths).run(field.jaxpr, constants, (t, y, inputs), depends)[0][0]

    if not _may_have_guards(field.jaxpr):
        return None
    whole = jax.make_jaxpr(values)(field.consts, *field.in_avals)
    if not first.found:
        return None
    # Most of the field is not needed for its guards.
    lean = jaxpr_as_fun(whole.replace(jaxpr=dce_jaxpr(whole.jaxpr, [True, True], True)[0]))
    sizes = [each.value.size for each in first.found]
    return Guards(
        np.repeat([each.kind for each in first.found], sizes),
        np.repeat([each.slides for each in first.found], sizes),
        lambda constants, *arguments: tuple(lean(*constants, *arguments)),
        forced,
    )


_COMPARISONS = {"lt": -1, "le": -1, "gt": 1, "ge": 1}  # the side of the guard on which each holds
_RAMPS = ("exp", "exp2", "expm1", "tanh", "logistic", "erf", "erfc", "atan")
_STAIRS = ("floor", "ceil", "round", "rem", "convert_element_type")
_BIASING = ("add", "broadcast_in_dim", "reshape", "squeeze")
_NESTED = {"jit": "jaxpr", "custom_jvp_call": "call_jaxpr", "remat2": "jaxpr"}
_WATCHED = {
    *_COMPARISONS, *_RAMPS, *_STAIRS, *_NESTED, "cond", "sign", "abs", "min", "max", "clamp",
    "div", "sqrt", "rsqrt", "tan", "sin", "cos", "pow", "integer_pow",
}  # fmt: skip


def _may_have_guards(jaxpr: Any) -> bool:
    return any(equation.primitive.name in _WATCHED for equation in jaxpr.eqns)


def _guards_of(
    name: str, inputs: Sequence[Any], depends: Sequence[_Depends], result: Any, settings: Any
) -> list[tuple[Kind, Any, Any]]:
    """The kind, the value and the companion of each guard of one operation."""
    x, y = inputs[0], inputs[-1]
    if name in _COMPARISONS:
        return [(Kind.SWITCH, x - y, 0.0)]
    if name == "sign":
        return [(Kind.SWITCH, x, 0.0)]
    if name in _STAIRS:
        if name == "convert_element_type" and not jnp.issubdtype(result.dtype, jnp.integer):
            return []
        stair = x / y if name == "rem" else x + 0.5 * (name == "round")
        if depends[0] >= _Depends.STATE and name != "rem":
            stair = jnp.clip(stair, -_MOST_STAIRS - 0.5, _MOST_STAIRS + 0.5)
        return [(Kind.SWITCH, jnp.sin(np.pi * stair), 0.0), (Kind.PHASE, np.pi * stair, 0.0)]
    if name == "abs":
        return [(Kind.KINK, x, 0.0)]
    if name in ("min", "max"):
        return [(Kind.KINK, x - y, 0.0)]
    if name == "clamp":
        return [(Kind.KINK, inputs[1] - x, 0.0), (Kind.KINK, inputs[1] - y, 0.0)]
    if (name == "div" and depends[1]) or name == "rsqrt":
        return [(Kind.POLE, y, result)]
    if name == "tan":
        return [(Kind.POLE, jnp.cos(x), result), (Kind.PHASE, x, 0.0)]
    if name in ("sin", "cos"):
        return [(Kind.PHASE, x, 0.0)]
    if name in _RAMPS:
        return [(Kind.RAMP, x, 0.0)]
    if name == "pow" and not depends[0]:
        return [(Kind.RAMP, y * jnp.log(x), 0.0)]
    if name in ("pow", "integer_pow"):
        exponent = settings.get("y", y)
        if isinstance(exponent, jax.core.Tracer) or np.ndim(exponent):  # pyright: ignore[reportAttributeAccessIssue]
            return [(Kind.POWER, x, exponent), (Kind.POLE, jnp.where(exponent < 0, x, 1.0), result)]
        if exponent < 0:
            return [(Kind.POLE, x, result)]
        return [(Kind.POWER, x, exponent)] if exponent >= _HIGH_POWER else []
    return []


class _Walk:
    """Evaluates a jaxpr, and lists its guards in `found`. Loops are not entered."""

    def __init__(self, sides: Array | None = None, widths: Array | None = None) -> None:
        self.found: list[_Found] = []
        self.sides, self.widths = sides, widths

    def run(
        self, jaxpr: Any, constants: Sequence[Any], arguments: Sequence[Any],
        depends: Sequence[_Depends], smooth: bool = False, continuous: bool = False,
    ) -> tuple[list[Any], list[_Depends]]:  # fmt: skip
        """Within `smooth` code only switches count; within `continuous` code they are kinks."""
        values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*constants, *arguments]))
        known = dict(zip(jaxpr.invars, depends))

        def read(variables: Sequence[Any]) -> tuple[list[Any], list[_Depends]]:
            literal = [isinstance(v, Literal) for v in variables]
            return (
                [v.val if plain else values[v] for v, plain in zip(variables, literal)],
                [
                    _Depends.NOTHING if plain else known.get(v, _Depends.NOTHING)
                    for v, plain in zip(variables, literal)
                ],
            )

        for equation in jaxpr.eqns:
            within = smooth or SMOOTH in str(equation.source_info.name_stack)
            results, levels = self._apply(
                jaxpr, equation, *read(equation.invars), within, continuous
            )
            values.update(zip(equation.outvars, results))
            known.update(zip(equation.outvars, levels))
        return read(jaxpr.outvars)

    def _apply(
        self, jaxpr: Any, equation: Any, inputs: list[Any], depends: list[_Depends],
        smooth: bool, continuous: bool,
    ) -> tuple[list[Any], list[_Depends]]:  # fmt: skip
        name, level = equation.primitive.name, max(depends, default=_Depends.NOTHING)

        def enter(inner: Any, skip: int = 0, **within: bool) -> Any:
            constants, inner = getattr(inner, "consts", ()), getattr(inner, "jaxpr", inner)
            within = {"smooth": smooth, "continuous": continuous} | within
            return self.run(inner, constants, inputs[skip:], depends[skip:], **within)

        # The units of a network are many, and none of them makes a narrow window.
        unit = level == _Depends.LAYER and equation.outvars[0].aval.size > 1
        passed_on = level if name in _BIASING else min(level, _Depends.STATE)
        if level and name == "cond":
            branches = [enter(branch, skip=1)[0] for branch in equation.params["branches"]]
            results = [lax.select_n(inputs[0], *options) for options in zip(*branches)]
            return results, [passed_on] * len(results)
        looks_up = name == "jit" and equation.params["name"] == "searchsorted"
        if level and name in ("jit", "remat2") and not looks_up:
            return enter(equation.params[_NESTED[name]])

        results = _evaluate(jaxpr, equation, inputs)
        if not level:
            pass
        elif looks_up:  # as `jnp.interp` does, in a loop
            knots, x = inputs
            self._note(Kind.SWITCH, jnp.ravel(x)[:, None] - knots)
        elif name == "custom_jvp_call":
            # Its own rule gives its derivatives, so the function is taken to have some.
            enter(equation.params[_NESTED[name]], smooth=smooth or unit, continuous=True)
            if ROOT in str(equation.source_info.name_stack) and depends[0] >= _Depends.STATE:
                results = [self._straightened(results[0], *inputs)]
        elif name == "dot_general" and any(np.ndim(x) > 1 for x in inputs):
            passed_on = _Depends.LAYER
        elif name in _WATCHED and jnp.issubdtype(jnp.result_type(*inputs), jnp.floating):
            smooth = smooth or (unit and name != "div")
            results = [self._watch(equation, inputs, depends, results[0], smooth, continuous)]
            if name in ("sqrt", "pow") and depends[0] and not (smooth or continuous):
                results = [self._straightened(_flat_at_zero(results[0], *inputs), *inputs)]
        return results, [passed_on] * len(results)

    def _note(self, kind: Kind, value: Array, companion: Any = 0.0, slides: bool = False) -> slice:
        """Add guards to the list, and return their place in it."""
        first = sum(each.value.size for each in self.found)
        flat = (jnp.broadcast_to(x, value.shape).ravel().astype(float) for x in (value, companion))
        self.found.append(_Found(kind, slides, *flat))
        return slice(first, first + value.size)

    def _watch(
        self, equation: Any, inputs: list[Any], depends: list[_Depends], result: Array,
        smooth: bool, continuous: bool,
    ) -> Array:  # fmt: skip
        """Note the guards of an operation, and return its result on the sides that are forced."""
        name = equation.primitive.name
        for kind, value, companion in _guards_of(name, inputs, depends, result, equation.params):
            kind = Kind.KINK if kind == Kind.SWITCH and continuous else kind
            if smooth and kind != Kind.SWITCH:
                continue
            two_sided = kind == Kind.SWITCH and name not in _STAIRS
            slides = two_sided and max(depends) >= _Depends.STATE
            place = self._note(kind, jnp.broadcast_to(value, result.shape), companion, slides)
            if two_sided and self.sides is not None:
                side = self.sides[place].reshape(result.shape)
                taken = side if name == "sign" else side == _COMPARISONS[name]
                result = jnp.where(side == 0, result, taken)
        return result

    def _straightened(self, result: Array, x: Array, n: Any = 0.5) -> Array:
        """x^n, or with a width w, x (x^2 + w^2)^((n - 1) / 2), which has a finite slope at 0.

        A species that is consumed at such a rate, and hardly fed, stays where that slope is so
        large that no step could follow it. w is about the error that x is allowed anyway.
        """
        place = self._note(Kind.ROOT, jnp.broadcast_to(x, result.shape))
        if self.widths is None:
            return result
        width = self.widths[place].reshape(result.shape)
        straight = (width > NOTHING) & (x > -3 * width) & (n > 0) & (n < 1)
        size = jnp.hypot(x, jnp.where(straight, width, 1.0))
        return jnp.where(straight, x * size ** (n - 1), result)


def _flat_at_zero(power: Array, x: Array, n: Any = 0.5) -> Array:
    """JAX's own x^n, but with the slope 0 at x = 0, as in text: else depletion gives inf * 0."""
    flat = (x < NOTHING) & (n > 0) & (n != jnp.floor(n))
    return jnp.where(flat, lax.stop_gradient(power), jnp.where(flat, 1.0, x) ** n)


def _evaluate(jaxpr: Any, equation: Any, inputs: Sequence[Any]) -> list[Any]:
    """One equation of a jaxpr, by itself."""
    given = {v: x for v, x in zip(equation.invars, inputs) if not isinstance(v, Literal)}
    debug = jaxpr.debug_info._replace(arg_names=None, result_paths=None)
    alone = jaxpr.replace(
        constvars=[], invars=list(given), outvars=equation.outvars, eqns=[equation],
        debug_info=debug,
    )  # fmt: skip
    return jaxpr_as_fun(ClosedJaxpr(alone, ()))(*given.values())
