"""Judge the error of a step against each state's own size, so that units do not matter."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

_DEPTH = 1e-4  # of its peak: down to here a state gets the full relative accuracy


class Gauge(NamedTuple):
    """What a solve has learned about its states."""

    peak: Array
    noise: Array  # rounding error in each rate, where that has held the solve up
    patience: Array  # steps that may yet be spent on states that have all but vanished

    @staticmethod
    def at(y0: Array) -> "Gauge":
        return Gauge(jnp.abs(y0), jnp.zeros_like(y0), jnp.array(400, jnp.int32))

    def judge(
        self, y0: Array, y1: Array, error: Array, *,
        t: Array, h: Array, timescale: Array, crawling: Array, rtol: Any, atol: Any,
    ) -> tuple[Array, Array, "Gauge"]:  # fmt: skip
        """The worst error as a multiple of what is allowed, that allowance, and the new gauge."""
        error, size = jnp.abs(error), jnp.maximum(jnp.abs(y0), jnp.abs(y1))
        # A state that grows from nothing has no size yet: judge it by where its rate would take it.
        headed = 1e-3 * timescale / (h + 1e-290) * (jnp.abs(y1) - self.peak)
        least = atol + self.noise * h + 1e-290
        allowed = least + rtol * jnp.maximum(jnp.maximum(size, _DEPTH * self.peak), headed)
        excess = jnp.max(error / allowed)

        # Far below its peak a state may yet grow back, or be compared on a log scale, so it keeps
        # half the digits. It may also be mere rounding error, so that has its limits.
        size = jnp.maximum(size, 1e-30 * self.peak)
        faded = error / (least + 0.1 * jnp.sqrt(rtol) * size)
        faded = jnp.max(jnp.where(size < _DEPTH * self.peak, faded, 0.0))
        heeded = (faded > excess) & (self.patience > 0) & (h > 1e-9 * t)

        # The first bits of a rate such as 1 + tanh(-18) are a staircase that no step can follow.
        rounding = crawling & (error > allowed) & (error > 1e-3 * jnp.abs(y1 - y0))
        noise = jnp.where(rounding & (error < 1e-12 * h), 2 * error / h, self.noise)
        gauge = Gauge(self.peak, noise, self.patience - (heeded & (faded > 0.1)))
        return jnp.where(heeded, faded, excess), allowed, gauge

    def sound(self, end: Array, rtol: Any) -> Array:
        """Whether what passed for rounding error was negligible in the end."""
        return (self.noise * end <= 100 * rtol * self.peak + 1e-12 * self.peak.max()).all()
