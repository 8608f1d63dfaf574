"""Choose the next step size from the error of the last step.

This is the elementary controller (Hairer, Norsett and Wanner, Solving Ordinary Differential
Equations I, section II.4), in the maximum norm:

    error ratio = max |error| / allowed,    and a step is accepted if that is at most 1;
    next step = h * clip(0.9 * (error ratio)^(-1 / order), 0.2, 10).
"""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

_SAFETY = 0.9
_LEAST_FACTOR, _MOST_FACTOR = 0.2, 10.0


def next_step_size(h: Array, planned: Array, ratio: Array, accepted: Array, order: int) -> Array:
    """A step that a stop or a guard cut short of the `planned` size does not shorten the next."""
    dt = h * jnp.clip(_SAFETY * _inverse_root(ratio, order), _LEAST_FACTOR, _MOST_FACTOR)
    return jnp.where(accepted & (h < 0.99 * planned), jnp.maximum(dt, planned), dt)


def is_limited_by_stability(probe: tuple[Array, Array], allowed: Array) -> Array:
    """Whether h |lambda| > 1 for the fastest mode in the error: Hairer and Wanner's test.

    `probe` has the difference between two states at one time, and h times that of their rates.
    """
    of_states, of_rates = probe
    return ((jnp.abs(of_rates) - jnp.abs(of_states)) / allowed).sum() > 0


def _inverse_root(x: Array, n: int) -> Array:
    """x^(-1/n) to within 4%, which is all that a step size needs, at a tenth of the cost.

    Read as an integer, a positive float is nearly a linear function of its logarithm.
    """
    one = np.float64(0.98).view(np.int64)
    bits = lax.bitcast_convert_type(jnp.abs(x), jnp.int64)
    return lax.bitcast_convert_type(one + lax.div(one - bits, np.int64(n)), jnp.float64)
