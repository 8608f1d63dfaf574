"""Brownian increments, from a generator whose every draw can be computed on its own.

A path is then the same however many others are drawn, and on whichever core. The generator is
SplitMix64, and a table turns its bits into normal numbers. Drawing is most of the work of a
stochastic solve, and `jax.random.normal` takes several times as long on a CPU.
"""

from collections.abc import Mapping
from functools import cache
from statistics import NormalDist
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

_GAMMA = np.uint64(0x9E3779B97F4A7C15)
_FINE = 7  # the table has 2^7 pieces for each doubling of the tail probability
_FIRST = np.float32(0.5).view(np.int32)


class NoiseSource(NamedTuple):
    """One Brownian motion W. State `i` gains `shares[i] * amplitude * dW`."""

    amplitude: Array | float
    shares: Mapping[int, Array | float]


def _mix(z: Array) -> Array:
    """The output function of SplitMix64."""
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> np.uint64(31))


def output(stream: Any, position: Any) -> Array:
    """What SplitMix64 gives at `position`, counted from 0, when it is seeded with `stream`.

    Outputs also serve as the seeds of further streams.
    """
    stream, position = (jnp.asarray(x).astype(jnp.uint64) for x in (stream, position))
    return _mix(stream + (position + np.uint64(1)) * _GAMMA)


@cache
def _quantile_table() -> tuple[np.ndarray, np.ndarray]:
    """The intercepts and slopes of straight pieces of |z|, against its tail probability m / 2^31.

    Each doubling of m has the same number of pieces, so the bits of m as a float32 number them.
    """
    bits = _FIRST + (np.arange((32 << _FINE) + 2, dtype=np.int32) << (23 - _FINE))
    ends = bits.view(np.float32).astype(float)
    size = np.array([-NormalDist().inv_cdf(m / 2**32) for m in ends])
    slope = np.diff(size) / np.diff(ends)
    return size[:-1] - slope * ends[:-1], slope


def normal(word: Array) -> Array:
    """The normal quantile of 32 random bits, to within 1e-5, and out to 6.3 deviations."""
    signed = (word >> np.uint64(32)).astype(jnp.int32)
    m = (signed & np.int32(2**31 - 1)).astype(jnp.float32) + np.float32(0.5)
    piece = (lax.bitcast_convert_type(m, jnp.int32) - _FIRST) >> np.int32(23 - _FINE)
    level, slope = (
        jnp.asarray(x).at[piece].get(mode="promise_in_bounds", wrap_negative_indices=False)
        for x in _quantile_table()
    )
    size = level + slope * m
    return jnp.where(signed < 0, -size, size)


def draw(stream: Array, step: Array, count: int) -> list[Array]:
    """A standard normal number for each of the `count` sources of noise in one step."""
    return [normal(output(stream, step * count + i)) for i in range(count)]
