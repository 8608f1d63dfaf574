"""Brownian increments, from a generator whose every draw can be computed on its own.

A path is then the same however many others are drawn, and on whichever core. The generator is
SplitMix64 (Steele, Lea and Flood, 2014). Drawing is most of the work of a stochastic solve, and
`jax.random.normal` takes several times as long on a CPU.
"""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

_GAMMA = np.uint64(0x9E3779B97F4A7C15)


def _mix(z: Array) -> Array:
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> np.uint64(31))


def output(stream: Any, position: Any) -> Array:
    """What SplitMix64 gives at `position`, counted from 0, when it is seeded with `stream`.

    Outputs also serve as the seeds of further streams.
    """
    stream, position = (jnp.asarray(x).astype(jnp.uint64) for x in (stream, position))
    return _mix(stream + (position + np.uint64(1)) * _GAMMA)


def draw(stream: Array, step: Array, count: int) -> list[Array]:
    """24 random bits for each of the `count` sources of noise in one step."""
    words = (output(stream, step * count + i) for i in range(count))
    return [(word >> np.uint64(40)).astype(jnp.int32) for word in words]


def normal(bits: Array) -> Array:
    """A standard normal number: one of 2^24 equally likely quantiles, out to 5.4."""
    centred = (bits - 2**23).astype(jnp.float32) + np.float32(0.5)
    return math.sqrt(2) * lax.erf_inv(centred * np.float32(2**-23)).astype(float)
