"""The times of the discrete calculus: whole multiples of the step."""

from fractions import Fraction
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from hybridmodels.solvers.schedule import Schedule

MAX_STEPS = 100_000_000
_SLACK = 1e-4  # of a step, for times that were rounded, such as 0.333333


def is_off(times: Any, dt: float, xp: Any = np) -> Any:
    """Which times are not a whole number of steps. `xp` is NumPy or `jax.numpy`."""
    return xp.abs(times / dt - xp.round(times / dt)) > _SLACK


def snap(times: np.ndarray, dt: float) -> np.ndarray:
    """The last whole step up to each time."""
    return np.where(is_off(times, dt), np.floor(times / dt) * dt, times)


def time_of(step: Array, dt: float) -> Array:
    """`step * dt`, rounded as the user would write it.

    3 * 0.3 falls short of 0.9, and `if(t >= 0.9, ...)` would switch a step late. 9 / 10 does not.
    """
    top, bottom = Fraction(repr(dt)).as_integer_ratio()
    if bottom > 10**9:
        return step * dt
    # XLA turns division by a constant into a product, which rounds differently.
    return step * float(top) / lax.max(float(bottom), -lax.abs(step * 1.0))


def in_steps(ts: Array, schedule: Schedule, dt: float) -> tuple[Array, Schedule, Array]:
    """Samples, knots and doses counted in steps, and the first time that is not a whole step."""
    times = ts
    if schedule.knots is not None:  # an input is read at the start of each step
        schedule = schedule._replace(knots=jnp.ceil(schedule.knots / dt - _SLACK))
    doses = schedule.doses
    if doses is not None:
        times = jnp.concatenate([ts, jnp.where(doses.times < ts[-1], doses.times, 0.0)])
        schedule = schedule._replace(doses=doses._replace(times=jnp.round(doses.times / dt)))
    off_grid = jnp.min(jnp.where(is_off(times, dt, jnp), times, jnp.inf))
    return jnp.round(ts / dt), schedule, off_grid
