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

from hybridmodels.expressions.evaluate import NOTHING, ROOT
from hybridmodels.predictors.bounded import SMOOTH
from hybridmodels.runtime import unstable
from hybridmodels.runtime.unstable import ClosedJaxpr, Jaxpr, JaxprEqn, Literal, primitive_of
from hybridmodels.runtime.unstable import Primitive as P

from .relevance import relevance

_MOST_STAIRS = 10_000  # a larger count that is rounded is as good as smooth
_HIGH_POWER = 6  # from here on, a power of a smooth hump is a pulse that can lie between stages
ON_THE_SWITCH = 2.0
"""In place of a side: `<=` and `>=` hold there, and `<` and `>` do not."""


class GuardKind(IntEnum):
    SWITCH = 0  # the field jumps where the guard is 0: a comparison, sign or floor
    KINK = 1  # its slope does: min, max, abs, or a root of what may be negative
    POLE = 2  # a denominator. Its companion is the quotient
    RAMP = 3  # the argument of exp, tanh and the like, which change over a distance of 1 near 0
    PHASE = 4  # an angle. Its companion is 0 while the field does not depend on it
    POWER = 5  # the base of a high power. Its companion is the exponent
    ROOT = 6  # the base of a power between 0 and 1, whose slope at 0 is infinite. Likewise


class _Depends(IntEnum):
    NOTHING = 0
    TIME = 1  # or inputs
    STATE = 2
    LAYER = 3  # the state times a matrix, plus a bias


class Roots(NamedTuple):
    """How a step treats each root near 0, where it is vertical. One entry for each guard."""

    widths: Array  # the range around 0 over which it is made straight
    flat_below: Array  # the base below which it keeps its value, but has the slope 0


class Guards(NamedTuple):
    """The functions take the field's constants, then its arguments."""

    kinds: np.ndarray
    slides: np.ndarray
    """Which guards are switches on a state, along which a solution may slide."""
    values: Callable[..., Any]
    """Two arrays: the guards, and their companions."""
    forced: Callable[..., Array]
    """The field, with finite derivatives of roots at 0. It takes two more arguments, which may be
    None. `sides` has, for each guard, the side to take at a switch: -1, 1, or 0 for the side that
    the state is on. The other is `Roots`."""


class _GuardArray(NamedTuple):
    """The guards of one operation, which may act on an array."""

    kind: GuardKind
    slides: bool
    value: Array
    companion: Array


class _Region(NamedTuple):
    """What is known of the code that an operation stands in."""

    smooth: bool = False  # it has no narrow features, so only switches count
    continuous: bool = False  # it has a derivative rule, so its switches are kinks


_ARGUMENTS = (_Depends.TIME, _Depends.STATE, _Depends.TIME)  # t, y and the inputs
_COMPARISONS: dict[str, int] = {P.LT: -1, P.LE: -1, P.GT: 1, P.GE: 1}
"""The sign of `x - y` for which each holds."""
_RAMPS = (P.EXP, P.EXP2, P.EXPM1, P.TANH, P.LOGISTIC, P.ERF, P.ERFC, P.ATAN)
_STAIRS = (P.FLOOR, P.CEIL, P.ROUND, P.REM, P.CONVERT_ELEMENT_TYPE)
_KINKS = (P.ABS, P.MIN, P.MAX, P.CLAMP)
_POWERS = (P.DIV, P.SQRT, P.RSQRT, P.POW, P.INTEGER_POW)
_ANGLES = (P.SIN, P.COS, P.TAN)
_CALLS = (P.JIT, P.REMAT2, P.CUSTOM_JVP_CALL, P.COND)
_WATCHED = {*_COMPARISONS, P.SIGN, *_RAMPS, *_STAIRS, *_KINKS, *_POWERS, *_ANGLES, *_CALLS}
_BIASING = (P.ADD, P.BROADCAST_IN_DIM, P.RESHAPE, P.SQUEEZE)  # after which a layer is still one


def find_guards(field: ClosedJaxpr) -> Guards | None:
    """The guards in the trace of `(t, y, inputs) -> dy/dt`, or None if it has none."""
    if not any(primitive_of(equation) in _WATCHED for equation in field.jaxpr.eqns):
        return None
    search = _Interpreter()

    def values(constants: Sequence[Any], *arguments: Array) -> tuple[Array, Array]:
        search.run(field.jaxpr, constants, arguments, _ARGUMENTS, _Region())
        if not search.found:
            return jnp.zeros(0), jnp.zeros(0)
        return (
            jnp.concatenate([each.value for each in search.found]),
            jnp.concatenate([each.companion for each in search.found]),
        )

    def forced(
        constants: Sequence[Any],
        t: Array,
        y: Array,
        inputs: Array,
        sides: Array | None = None,
        roots: Roots | None = None,
    ) -> Array:
        interpreter = _Interpreter(sides, roots)
        [rates], _ = interpreter.run(field.jaxpr, constants, (t, y, inputs), _ARGUMENTS, _Region())
        return rates

    traced = jax.make_jaxpr(values)(field.consts, *field.in_avals)
    if not search.found:
        return None
    only_guards = unstable.without_dead_code(traced)  # most of the field is not needed for them
    sizes = [each.value.size for each in search.found]
    return Guards(
        kinds=np.repeat([each.kind for each in search.found], sizes),
        slides=np.repeat([each.slides for each in search.found], sizes),
        values=lambda constants, *arguments: tuple(only_guards(*constants, *arguments)),
        forced=forced,
    )


def _guards_of(
    equation: JaxprEqn, inputs: Sequence[Any], depends: Sequence[_Depends], result: Array
) -> list[tuple[GuardKind, Any, Any]]:
    """The kind, the value and the companion of each guard of one operation."""
    name = primitive_of(equation)
    x, y = inputs[0], inputs[-1]
    if name in _COMPARISONS:
        return [(GuardKind.SWITCH, x - y, 0.0)]
    if name == P.SIGN:
        return [(GuardKind.SWITCH, x, 0.0)]
    if name in _STAIRS:
        if name == P.CONVERT_ELEMENT_TYPE and not jnp.issubdtype(result.dtype, jnp.integer):
            return []
        # The result jumps wherever `stair` is a whole number, and so sin(pi * stair) is 0.
        stair = x / y if name == P.REM else x + 0.5 * (name == P.ROUND)
        if depends[0] >= _Depends.STATE and name != P.REM:
            stair = jnp.clip(stair, -_MOST_STAIRS - 0.5, _MOST_STAIRS + 0.5)
        return [
            (GuardKind.SWITCH, jnp.sin(np.pi * stair), 0.0),
            (GuardKind.PHASE, np.pi * stair, 1.0),
        ]
    if name == P.ABS:
        return [(GuardKind.KINK, x, 0.0)]
    if name in (P.MIN, P.MAX):
        return [(GuardKind.KINK, x - y, 0.0)]
    if name == P.CLAMP:
        lower, clamped, upper = inputs
        return [(GuardKind.KINK, clamped - lower, 0.0), (GuardKind.KINK, clamped - upper, 0.0)]
    if (name == P.DIV and depends[1]) or name == P.RSQRT:
        return [(GuardKind.POLE, y, result)]
    if name == P.TAN:
        return [(GuardKind.POLE, jnp.cos(x), result), (GuardKind.PHASE, x, 1.0)]
    if name in (P.SIN, P.COS):
        return [(GuardKind.PHASE, x, 1.0)]
    if name in _RAMPS:
        return [(GuardKind.RAMP, x, 0.0)]
    if name == P.POW and not depends[0]:  # x^y = exp(y log x)
        return [(GuardKind.RAMP, y * jnp.log(x), 0.0)]
    if name in (P.POW, P.INTEGER_POW):
        exponent = y if name == P.POW else unstable.exponent_of(equation)
        if unstable.is_traced(exponent) or np.ndim(exponent):
            return [
                (GuardKind.POWER, x, exponent),
                (GuardKind.POLE, jnp.where(exponent < 0, x, 1.0), result),
            ]
        if exponent < 0:
            return [(GuardKind.POLE, x, result)]
        return [(GuardKind.POWER, x, exponent)] if exponent >= _HIGH_POWER else []
    return []


class _Interpreter:
    """Evaluates a jaxpr, and lists its guards in `found`. Loops are not entered.

    Beside each value it carries what that value depends on, since what is constant during a solve
    needs no guard. `sides` and `roots` are as in `Guards.forced`.
    """

    def __init__(self, sides: Array | None = None, roots: Roots | None = None) -> None:
        self.found: list[_GuardArray] = []
        self.sides = sides
        self.roots = roots

    def run(
        self,
        jaxpr: Jaxpr,
        constants: Sequence[Any],
        arguments: Sequence[Any],
        depends: Sequence[_Depends],
        region: _Region,
    ) -> tuple[list[Any], list[_Depends]]:
        """The outputs of `jaxpr`, and what each depends on."""
        values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*constants, *arguments]))
        levels = dict(zip(jaxpr.invars, depends))

        def value_of(atom: Any) -> Any:
            return atom.val if isinstance(atom, Literal) else values[atom]

        def level_of(atom: Any) -> _Depends:
            if isinstance(atom, Literal):
                return _Depends.NOTHING
            return levels.get(atom, _Depends.NOTHING)

        waves = {}  # by the place of its angle among the guards
        for equation in jaxpr.eqns:
            count = len(self.found)
            smooth = region.smooth or unstable.is_in_scope(equation, SMOOTH)
            results, result_levels = self._apply(
                jaxpr,
                equation,
                list(map(value_of, equation.invars)),
                list(map(level_of, equation.invars)),
                region._replace(smooth=smooth),
            )
            values.update(zip(equation.outvars, results))
            levels.update(zip(equation.outvars, result_levels))
            if primitive_of(equation) in (P.SIN, P.COS) and len(self.found) > count:
                waves[count] = equation.outvars[0]
        if waves:
            reaches = relevance(jaxpr, value_of, lambda atom: level_of(atom) == _Depends.TIME)
            for i, wave in waves.items():
                angle = self.found[i]
                self.found[i] = angle._replace(companion=angle.companion * reaches(wave))
        return list(map(value_of, jaxpr.outvars)), list(map(level_of, jaxpr.outvars))

    def _apply(
        self,
        jaxpr: Jaxpr,
        equation: JaxprEqn,
        inputs: list[Any],
        depends: list[_Depends],
        region: _Region,
    ) -> tuple[list[Any], list[_Depends]]:
        """As `run`, for one equation of `jaxpr`."""
        name = primitive_of(equation)
        level = max(depends, default=_Depends.NOTHING)
        passed_on = level if name in _BIASING else min(level, _Depends.STATE)
        if level == _Depends.NOTHING:
            results = unstable.run_equation(jaxpr, equation, inputs)
            return results, [passed_on] * len(results)
        if name == P.COND:  # every branch is evaluated, so that all its guards have values
            branches = [
                self.run(branch.jaxpr, branch.consts, inputs[1:], depends[1:], region)[0]
                for branch in unstable.branches_of(equation)
            ]
            results = [lax.select_n(inputs[0], *options) for options in zip(*branches)]
            return results, [passed_on] * len(results)
        looks_up = unstable.is_searchsorted(equation)
        if name in (P.JIT, P.REMAT2) and not looks_up:
            body = unstable.body_of(equation)
            return self.run(body.jaxpr, body.consts, inputs, depends, region)

        # The units of a network are many, and none of them makes a narrow window.
        is_activation = level == _Depends.LAYER and equation.outvars[0].aval.size > 1  # pyright: ignore[reportAttributeAccessIssue]
        results = unstable.run_equation(jaxpr, equation, inputs)
        if looks_up:  # its comparisons are hidden in a loop
            knots, x = inputs
            self._add(GuardKind.SWITCH, jnp.ravel(x)[:, None] - knots)
        elif name == P.CUSTOM_JVP_CALL:
            # Its own rule gives its derivatives, so it is entered only for its guards.
            body = unstable.body_of(equation)
            inside = _Region(smooth=region.smooth or is_activation, continuous=True)
            self.run(body.jaxpr, body.consts, inputs, depends, inside)
            if unstable.is_in_scope(equation, ROOT) and depends[0] >= _Depends.STATE:
                results = [self._straightened(results[0], *inputs)]
        elif name == P.DOT_GENERAL and any(np.ndim(x) > 1 for x in inputs):
            passed_on = _Depends.LAYER
        elif name in _WATCHED and jnp.issubdtype(jnp.result_type(*inputs), jnp.floating):
            if is_activation and name != P.DIV:
                region = region._replace(smooth=True)
            results = [self._watch(equation, inputs, depends, results[0], region)]
            if name in (P.SQRT, P.POW) and depends[0] and not (region.smooth or region.continuous):
                results = [self._straightened(_flat_at_zero(results[0], *inputs), *inputs)]
        return results, [passed_on] * len(results)

    def _add(
        self, kind: GuardKind, value: Array, companion: Any = 0.0, slides: bool = False
    ) -> slice:
        """Add guards to the list, and return their place in it."""
        first = sum(each.value.size for each in self.found)
        flat = (jnp.broadcast_to(x, value.shape).ravel().astype(float) for x in (value, companion))
        self.found.append(_GuardArray(kind, slides, *flat))
        return slice(first, first + value.size)

    def _watch(
        self,
        equation: JaxprEqn,
        inputs: list[Any],
        depends: list[_Depends],
        result: Array,
        region: _Region,
    ) -> Array:
        """Add the guards of an operation, and return its result on the sides that are forced."""
        name = primitive_of(equation)
        for kind, value, companion in _guards_of(equation, inputs, depends, result):
            if kind == GuardKind.SWITCH and region.continuous:
                kind = GuardKind.KINK
            if region.smooth and kind != GuardKind.SWITCH:
                continue
            two_sided = kind == GuardKind.SWITCH and name not in _STAIRS
            slides = two_sided and max(depends) >= _Depends.STATE
            position = self._add(kind, jnp.broadcast_to(value, result.shape), companion, slides)
            if two_sided and self.sides is not None:
                side = self.sides[position].reshape(result.shape)
                on_that_side = (
                    jnp.fmod(side, ON_THE_SWITCH) if name == P.SIGN else side == _COMPARISONS[name]
                )
                if name in (P.LE, P.GE):
                    on_that_side |= side == ON_THE_SWITCH
                result = jnp.where(side == 0, result, on_that_side)
        return result

    def _straightened(self, result: Array, x: Array, n: Any = 0.5) -> Array:
        """x^n, or with a width w, x (x^2 + w^2)^((n - 1) / 2), which has a finite slope at 0.

        A species that is consumed at such a rate, and hardly fed, stays where that slope is so
        large that no step could follow it. w is about the error that x is allowed anyway.
        """
        position = self._add(GuardKind.ROOT, jnp.broadcast_to(x, result.shape), n)
        if self.roots is None:
            return result
        width, flat_below = (each[position].reshape(result.shape) for each in self.roots)
        straight = (width > NOTHING) & (x > -3 * width) & (n > 0) & (n < 1)
        size = jnp.hypot(x, jnp.where(straight, width, 1.0))
        result = jnp.where(straight, x * size ** (n - 1), result)
        return jnp.where((x < flat_below) & (n < 1), lax.stop_gradient(result), result)


def _flat_at_zero(power: Array, x: Array, n: Any = 0.5) -> Array:
    """JAX's own x^n, but with the slope 0 at x = 0, as in text: else depletion gives inf * 0."""
    flat = (x < NOTHING) & (n > 0) & (n != jnp.floor(n))
    return jnp.where(flat, lax.stop_gradient(power), jnp.where(flat, 1.0, x) ** n)
