"""Derivatives of `max` and `min` that do not depend on the last digit.

JAX's rule asks which argument equals the result. But XLA may work an argument out twice, once with
a fused multiply-add and once without. Then neither equals the result, and the derivative is
silently 0. Comparing the arguments with each other is the same rule without that hazard. It is
replaced for the whole process, since `jnp.maximum`, `clip` and `hypot` in users' code all use it.
"""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array, lax
from jax.interpreters import ad


def _share(tangent: Array, wins: Array, tie: Array) -> Array:
    return tangent * jnp.where(tie, 0.5, wins).astype(tangent.dtype)


def _define(primitive: Any, beats: Callable[[Array, Array], Array]) -> None:
    ad.defjvp(
        primitive,
        lambda dx, x, y: _share(dx, beats(x, y), x == y),
        lambda dy, x, y: _share(dy, beats(y, x), x == y),
    )


def mend_derivatives() -> None:
    _define(lax.max_p, jnp.greater)
    _define(lax.min_p, jnp.less)
