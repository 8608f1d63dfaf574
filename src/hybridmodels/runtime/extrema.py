"""Derivatives of `max` and `min` that do not depend on the last digit.

JAX's rule asks which argument equals the result. But XLA may work an argument out twice, once with
a fused multiply-add and once without. Then neither equals the result, and the derivative is
silently 0. Comparing the arguments with each other is the same rule without that hazard. It is
replaced for the whole process, since `jnp.maximum`, `clip` and `hypot` in users' code all use it.
"""

import jax.numpy as jnp
from jax import Array

from .unstable import define_max_jvp, define_min_jvp


def _share(tangent: Array, wins: Array, tie: Array) -> Array:
    """All of an argument's tangent where it is the result, and half of it at a tie."""
    return tangent * jnp.where(tie, 0.5, jnp.where(wins, 1.0, 0.0))


def mend_derivatives() -> None:
    define_max_jvp(
        lambda dx, x, y: _share(dx, x > y, x == y),
        lambda dy, x, y: _share(dy, y > x, x == y),
    )
    define_min_jvp(
        lambda dx, x, y: _share(dx, x < y, x == y),
        lambda dy, x, y: _share(dy, y < x, x == y),
    )
