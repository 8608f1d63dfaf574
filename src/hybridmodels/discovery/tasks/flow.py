"""Solve any candidate system, with its sensitivities, through one compiled program."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from hybridmodels.discovery.library.interpreter import Bytecode, TooLong, lower, run
from hybridmodels.discovery.library.terms import Formula
from hybridmodels.expressions import Expr
from hybridmodels.runtime.cache import kept
from hybridmodels.solvers.adaptive.dynamics import Dynamics
from hybridmodels.solvers.adaptive.integration import integrate
from hybridmodels.solvers.methods import Explicit
from hybridmodels.solvers.status import Status

from .refitting import placeholders

MAX_CONSTANTS = 24
_INSTRUCTIONS = 112


class Course(NamedTuple):
    """Runs laid end to end on one clock. At a `fresh` stop the state begins anew."""

    clock: np.ndarray
    inputs: np.ndarray
    slopes: np.ndarray  # of the inputs, on the way to each stop
    fresh: np.ndarray


def padded(array: np.ndarray, size: int) -> np.ndarray:
    whole = np.zeros((size, *array.shape[1:]), array.dtype)
    whole[: len(array)] = array
    return whole


def course_of(
    time: np.ndarray, inputs: np.ndarray, runs: Any, pieces: Any, size: int = 256
) -> Course:
    """`runs` and `pieces` are the first stops of each. Padding keeps the shapes few."""
    steps, fresh = np.diff(time, prepend=time[0]), np.zeros(len(time), bool)
    steps[runs], fresh[pieces] = 0.0, True
    slopes = (
        np.diff(inputs, axis=0, prepend=inputs[:1]) / np.where(steps > 0, steps, np.inf)[:, None]
    )
    size = max(size, 1 << (len(time) - 1).bit_length())
    return Course(
        np.cumsum(padded(steps, size)), *(padded(a, size) for a in (inputs, slopes, fresh))
    )


def program_of(rates: Sequence[Expr], variables: Sequence[str], formula: Formula) -> Bytecode:
    if len(formula.constants) > MAX_CONSTANTS:
        raise TooLong(f"There is room for {MAX_CONSTANTS} constants.")
    return lower(rates, [*variables, *placeholders(MAX_CONSTANTS)], _INSTRUCTIONS)


def follow(
    program: Bytecode,
    constants: Array,
    course: Any,
    starts: Array,
    rtol: Any,
    atol: Any,
    limit: Any,
) -> tuple[Array, Array]:
    """The states at the stops, and the solver's status. `starts` counts at the fresh stops."""
    clock, inputs, slopes, fresh = course

    def field(t: Array, y: Array, stop: Array) -> Array:
        now = inputs[stop] + slopes[stop] * (t - clock[stop])
        return run(program, jnp.concatenate([y, now, constants]))

    def jump(t: Array, y: Array, stop: Array) -> Array:
        return jnp.where(fresh[stop], starts[stop] - y, 0.0)

    ys, outcome = integrate(
        lambda _: Dynamics(field, jump, fresh), (), clock, starts[0], Explicit(),
        rtol=rtol, atol=atol, max_steps=limit, reverse=False,
    )  # fmt: skip
    return jnp.where(fresh[:, None], starts, ys), outcome.status


@kept
def _solve(
    program: Bytecode, constants: Array, course: Any, starts: Array, *settings: Any
) -> tuple[Array, Array, Array]:
    def path(both: Array) -> Any:
        constants, shift = both[:MAX_CONSTANTS], both[MAX_CONSTANTS:]
        ys, status = follow(program, constants, course, starts + shift, *settings)
        return ys, (ys, status)

    both = jnp.concatenate([constants, jnp.zeros(starts.shape[1])])
    slopes, (ys, status) = jax.jacfwd(path, has_aux=True)(both)
    return ys, slopes, status


def solve(
    program: Bytecode,
    constants: np.ndarray,
    course: Course,
    starts: np.ndarray,
    scale: np.ndarray,
    rtol: float,
) -> tuple[np.ndarray, np.ndarray] | None:
    """The states at the stops, and their slopes in the padded constants and then in the start.

    None if the solve fails, or takes far more steps than there are stops.
    """
    everywhere = np.zeros((len(course.clock), len(scale)))
    everywhere[course.fresh] = starts
    ys, slopes, status = _solve(
        program, padded(constants, MAX_CONSTANTS), course, everywhere,
        np.float64(rtol), rtol * 0.01 * scale, np.int32(len(course.clock) + 2000),
    )  # fmt: skip
    return (np.asarray(ys), np.asarray(slopes)) if int(status) == Status.SOLVED else None
