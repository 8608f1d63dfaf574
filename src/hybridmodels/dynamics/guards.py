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

from hybridmodels.equations.evaluate import ROOT
from hybridmodels.predictors.bounded import SMOOTH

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
    LAYER = 3  # the state, through a product with a matrix


class Guards(NamedTuple):
    """The functions take the field's constants, then its arguments."""

    kinds: np.ndarray
    slides: np.ndarray
    """Which guards are switches on a state, along which a solution may slide."""
    values: Callable[..., tuple[Array, Array]]
    """Each guard and its companion."""
    forced: Callable[..., Array]
    """The field, given two more arguments. `sides` has the side to take at each switch that
    `slides`: -1, 1, or 0 for the side that the state is on. `widths` has, for each root, the range
    around 0 over which it is made straight."""


class _Found(NamedTuple):
    kind: Kind
    slides: bool
    value: Array
    companion: Array


def find_guards(field: ClosedJaxpr) -> Guards | None:
    """`field` is the trace of `(t, y, inputs) -> dy/dt`."""
    depends = [_Depends.TIME, _Depends.STATE, _Depends.TIME]
    found: list[_Found] = []

    def values(constants: Sequence[Any], *arguments: Array) -> tuple[Array, Array]:
        _Walk(found).run(field.jaxpr, constants, arguments, depends)
        parts = [(each.value, each.companion) for each in found] or [(jnp.zeros(0),) * 2]
        value, companion = map(jnp.concatenate, zip(*parts))
        return value, companion

    def forced(constants: Sequence[Any], *arguments: Array) -> Array:
        *arguments, sides, widths = arguments  # pyright: ignore[reportAssignmentType]
        return _Walk([], sides, widths).run(field.jaxpr, constants, arguments, depends)[0][0]

    if not _may_have_guards(field.jaxpr):
        return None
    whole = jax.make_jaxpr(values)(field.consts, *field.in_avals)
    if not found:
        return None
    # Most of the field is not needed for its guards.
    lean = jaxpr_as_fun(whole.replace(jaxpr=dce_jaxpr(whole.jaxpr, [True, True], True)[0]))
    sizes = [each.value.size for each in found]
    return Guards(
        np.repeat([each.kind for each in found], sizes),
        np.repeat([each.slides for each in found], sizes),
        lambda constants, *arguments: tuple(lean(*constants, *arguments)),
        forced,
    )


_COMPARISONS = {"lt": -1, "le": -1, "gt": 1, "ge": 1}  # the side of the guard on which each holds
_RAMPS = ("exp", "exp2", "expm1", "tanh", "logistic", "erf", "erfc", "atan")
_NESTED = {"jit": "jaxpr", "custom_jvp_call": "call_jaxpr", "remat2": "jaxpr"}
_WATCHED = {
    *_COMPARISONS, *_RAMPS, *_NESTED, "cond", "sign", "floor", "ceil", "round", "rem", "abs", "min",
    "max", "clamp", "div", "rsqrt", "tan", "sin", "cos", "pow", "integer_pow",
}  # fmt: skip


def _may_have_guards(jaxpr: Any) -> bool:
    return any(equation.primitive.name in _WATCHED for equation in jaxpr.eqns)


def _guards_of(
    name: str, inputs: Sequence[Any], moving: Sequence[bool], result: Any, settings: dict[str, Any]
) -> list[tuple[Kind, Any, Any]]:
    """The kind, the value and the companion of each guard of one operation."""
    x, y = inputs[0], inputs[-1]
    if name in _COMPARISONS:
        return [(Kind.SWITCH, x - y, 0.0)]
    if name == "sign":
        return [(Kind.SWITCH, x, 0.0)]
    if name in ("floor", "ceil", "round", "rem"):
        phase = np.pi * (x / y if name == "rem" else x + 0.5 * (name == "round"))
        return [(Kind.SWITCH, jnp.sin(phase), 0.0), (Kind.PHASE, phase, 0.0)]
    if name == "abs":
        return [(Kind.KINK, x, 0.0)]
    if name in ("min", "max"):
        return [(Kind.KINK, x - y, 0.0)]
    if name == "clamp":
        return [(Kind.KINK, inputs[1] - x, 0.0), (Kind.KINK, inputs[1] - y, 0.0)]
    if (name == "div" and moving[1]) or name == "rsqrt":
        return [(Kind.POLE, y, result)]
    if name == "tan":
        return [(Kind.POLE, jnp.cos(x), result), (Kind.PHASE, x, 0.0)]
    if name in ("sin", "cos"):
        return [(Kind.PHASE, x, 0.0)]
    if name in _RAMPS:
        return [(Kind.RAMP, x, 0.0)]
    if name == "pow" and not moving[0]:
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
    """Evaluates a jaxpr, and appends its guards to `found`. Loops are not entered."""

    def __init__(self, found: list[_Found], sides: Any = None, widths: Any = None) -> None:
        self.found, self.sides, self.widths = found, sides, widths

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

        def enter(inner: Any, skip: int = 0, continuous: bool = continuous) -> Any:
            constants, inner = getattr(inner, "consts", ()), getattr(inner, "jaxpr", inner)
            return self.run(inner, constants, inputs[skip:], depends[skip:], smooth, continuous)

        if level and name == "cond":
            branches = [enter(branch, skip=1)[0] for branch in equation.params["branches"]]
            results = [lax.select_n(inputs[0], *options) for options in zip(*branches)]
            return results, [level] * len(results)
        if level and name in _NESTED and name != "custom_jvp_call":
            return enter(equation.params[_NESTED[name]])
        if level and name == "custom_jvp_call":
            # Its own rule gives its derivatives, so the function is taken to have some.
            enter(equation.params[_NESTED[name]], continuous=True)
            results = _evaluate(jaxpr, equation, inputs)
            if ROOT in str(equation.source_info.name_stack) and depends[0] >= _Depends.STATE:
                results = [self._root(results[0], *inputs)]
            return results, [level] * len(results)
        results = _evaluate(jaxpr, equation, inputs)
        if name == "dot_general" and level and any(np.ndim(x) > 1 for x in inputs):
            level = max(level, _Depends.LAYER)
        elif level and name in _WATCHED and jnp.issubdtype(jnp.result_type(*inputs), jnp.floating):
            results = [self._watch(equation, inputs, depends, results, smooth, continuous)]
        return results, [level] * len(results)

    def _watch(
        self, equation: Any, inputs: list[Any], depends: list[_Depends], results: list[Any],
        smooth: bool, continuous: bool,
    ) -> Any:  # fmt: skip
        """Note the guards of an operation, and return its result on the sides that are forced."""
        name, level, result = equation.primitive.name, max(depends), results[0]
        # The units of a network are many, and none of them makes a narrow window.
        smooth = smooth or (level == _Depends.LAYER and result.size > 1 and name != "div")
        for kind, value, companion in _guards_of(name, inputs, depends, result, equation.params):  # pyright: ignore[reportArgumentType]
            kind = Kind.KINK if kind == Kind.SWITCH and continuous else kind
            if smooth and kind != Kind.SWITCH:
                continue
            slides = kind == Kind.SWITCH and level >= _Depends.STATE
            slides = slides and name in (*_COMPARISONS, "sign")
            if slides and self.sides is not None:
                first = sum(each.value.size for each in self.found if each.slides)
                side = self.sides[first : first + result.size].reshape(result.shape)
                taken = side if name == "sign" else side == _COMPARISONS[name]
                result = jnp.where(side == 0, result, taken)
            flat = (jnp.broadcast_to(x, result.shape).ravel() for x in (value, companion))
            self.found.append(_Found(kind, slides, *(x.astype(float) for x in flat)))
        return result

    def _root(self, result: Array, x: Array, n: Any = 0.5) -> Array:
        """x^n, or with a width w, x (x^2 + w^2)^((n - 1) / 2), which has a finite slope at 0.

        A species that is consumed at such a rate, and hardly fed, stays where that slope is so
        large that no step could follow it. w is about the error that x is allowed anyway.
        """
        first = sum(each.value.size for each in self.found if each.kind == Kind.ROOT)
        base = jnp.broadcast_to(x, result.shape).ravel()
        self.found.append(_Found(Kind.ROOT, False, base, jnp.zeros(base.shape)))
        if self.widths is None:
            return result
        width = self.widths[first : first + result.size].reshape(result.shape)
        rounded = (width > 1e-100) & (x > -3 * width) & (n > 0) & (n < 1)
        size = jnp.hypot(x, jnp.where(rounded, width, 1.0))
        return jnp.where(rounded, x * size ** (n - 1), result)


def _evaluate(jaxpr: Any, equation: Any, inputs: Sequence[Any]) -> list[Any]:
    """One equation of a jaxpr, by itself."""
    given = {v: x for v, x in zip(equation.invars, inputs) if not isinstance(v, Literal)}
    debug = jaxpr.debug_info._replace(arg_names=None, result_paths=None)
    alone = jaxpr.replace(
        constvars=[], invars=list(given), outvars=equation.outvars, eqns=[equation],
        debug_info=debug,
    )  # fmt: skip
    return jaxpr_as_fun(ClosedJaxpr(alone, ()))(*given.values())
