"""Forward derivatives of a solve, with their error under control.

A steady state has no error, however long the step, but its sensitivities do. So the step size
has to depend on the tangents, which `jax.jacfwd` cannot arrange: each tangent would get steps of
its own. Here the directions share a named axis, and every step is judged by the worst of them.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_derivatives import SymbolicZero
from jax.flatten_util import ravel_pytree

_DIRECTIONS = "directions of the sensitivities"
_LOOSER = 100  # times the tolerance of the states: errors in a gradient only slow a descent down
_STEADY = 1e-6  # of a state: what it may move in a step and still count as steady
_ROUNDING = 1e-13  # of a state: a smaller sensitivity may be nothing but cancellation
_THREE_DIGITS = 1e-3
_NEAR_ZERO = 1e8  # a parameter of unknown size may be this many times its value, though at most 1


def push_forward(f: Callable[..., Any], at: tuple[Any, ...], directions: tuple[Any, ...]) -> Any:
    """For `value, aux = f(*at)`: the value, its derivatives along each direction, and `aux`.

    `directions` are like `at`, with one more first axis.
    A direction should be about as long as its parameter is large.
    """
    if not len(jax.tree.leaves(directions)[0]):
        value, aux = f(*at)
        return value, jax.tree.map(lambda x: jnp.zeros((0, *x.shape)), value), aux
    each = jax.vmap(
        lambda *d: jax.jvp(f, at, d, has_aux=True), out_axes=(None, 0, None), axis_name=_DIRECTIONS
    )
    return each(*directions)


def jacobian(
    f: Callable[[Array], tuple[Array, Any]], x: Array, typical: Array | None = None
) -> tuple[Array, Array, Any]:
    """For `value, aux = f(x)`: the value, its Jacobian with a last axis over `x`, and `aux`."""
    unit = units(x, typical)
    value, tangents, aux = push_forward(f, (x,), (jnp.diag(unit),))
    return value, jnp.moveaxis(tangents, 0, -1) / unit, aux


def units(x: Array, typical: Array | None = None) -> Array:
    """The size of each parameter. Where none is known, a small value may be a large one's zero."""
    size = lax.stop_gradient(jnp.abs(x))
    typical = jnp.minimum(_NEAR_ZERO * size, 1.0) if typical is None else typical
    return jnp.fmax(jnp.where(size > 0, size, 1.0), typical)


@jax.custom_jvp
def sensitivity_error(y0: Array, y1: Array, error: Array, allowed: Array, rtol: Array) -> Array:
    """The worst error of a sensitivity in this step, as a multiple of what is allowed.

    The work is in the JVP rule below, which sees the tangents: the sensitivity s is that of `y1`,
    and its error that of `error`. It may be 100 times (`allowed` + rtol |s|), for a change of each
    constant by its own size. That size may be a poor guess, so at a steady state, where nothing
    else keeps the steps short, s must also have three digits. Outside `push_forward` this is 0.
    """
    return jnp.zeros(())


@sensitivity_error.defjvp
def _(primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Array, Array]:
    y0, y1, _, allowed, rtol = primals
    _, s, error, _, _ = tangents
    steady = jnp.abs(y1 - y0) <= _STEADY * jnp.abs(y0)
    # XLA works out a quotient once, and anything else again for each direction.
    size, rounding = allowed / rtol, allowed / jnp.where(steady, rtol / _ROUNDING, 0.0)
    usual = _LOOSER * rtol * (size + jnp.abs(s))
    if_steady = _THREE_DIGITS * jnp.abs(s) + rounding
    ratio = lax.stop_gradient(jnp.abs(error) / jnp.where(if_steady < usual, if_steady, usual))
    # Positive floats have the order of their bits, and a maximum of integers is far quicker.
    bits = lax.bitcast_convert_type(jnp.where(ratio > 0, ratio, 0.0), jnp.int64)
    try:
        worst = lax.bitcast_convert_type(lax.pmax(bits, _DIRECTIONS).max(), jnp.float64)
    except NameError:  # the axis is not there
        worst = jnp.zeros(())
    return worst, jnp.zeros(())


def by_jacobian(f: Callable[..., Array], *args: Any) -> Array:
    """`f(*args)`, which `jax.grad` can cross although it has loops, by way of its whole Jacobian.

    That is taken only by the arguments that are being differentiated.
    """
    leaves, structure = jax.tree.flatten(args)

    @jax.custom_jvp
    def wrapped(*leaves: Array) -> Array:
        return f(*structure.unflatten(leaves))

    def derivative(primals: tuple[Array, ...], tangents: tuple[Any, ...]) -> tuple[Array, Array]:
        moving = [i for i, tangent in enumerate(tangents) if not isinstance(tangent, SymbolicZero)]
        flat, unflatten = ravel_pytree([primals[i] for i in moving])

        def of_moving(x: Array) -> tuple[Array, None]:
            changed = dict(zip(moving, unflatten(x)))
            return f(*structure.unflatten(changed.get(*each) for each in enumerate(primals))), None

        value, slopes, _ = jacobian(of_moving, flat)
        # One value that does not exist, as 0/0 at the start, must not spoil a gradient of others.
        is_lone = ~jnp.isfinite(value) & jnp.isfinite(value).any()
        slopes = jnp.where(is_lone[..., None], 0.0, slopes)
        return value, slopes @ ravel_pytree([tangents[i] for i in moving])[0]

    wrapped.defjvp(derivative, symbolic_zeros=True)
    return wrapped(*(jnp.asarray(leaf, float) for leaf in leaves))
