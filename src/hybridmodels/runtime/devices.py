"""How independent solves share a device: in turn on a CPU, and side by side on any other."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax import lax

_NUMBERS = 1_300_000  # in the result of one call: about 10 MB


def side_by_side() -> bool:
    """Whether independent solves run under `vmap`.

    On a CPU a loop beats that fourfold: each solve takes only its own steps, in one kernel.
    """
    return jax.default_backend() != "cpu"


def over_experiments(function: Callable[[Any], Any], experiments: Any) -> Any:
    """Inside a program: `function` of each entry along the first axis."""
    if side_by_side():
        return jax.vmap(function)(experiments)
    return lax.map(function, experiments)


def per_call(experiments: int, numbers: int) -> int:
    """How many of these experiments, each giving so many numbers, one call of a program takes.

    On a CPU the system hands out a larger result afresh at each call, page by page.
    """
    if experiments * numbers < 3 * _NUMBERS or side_by_side():
        return experiments
    return math.ceil(experiments / math.ceil(experiments * numbers / _NUMBERS))


def lanes(starts: int) -> int:
    """How many of these starts one call of a program takes."""
    return starts if starts > 1 and side_by_side() else 1


def with_lanes(program: Callable[..., Any], count: int) -> Callable[..., Any]:
    """`program`, for so many rows of its first argument at once."""
    if count == 1:
        return program
    return lambda rows, *arrays: jax.vmap(lambda row: program(row, *arrays))(rows)


def launch(
    compiled: Callable[..., Any], count: int, rows: Sequence[np.ndarray], arrays: Sequence[Any]
) -> list[np.ndarray]:
    """The result for each of `rows`, from a program that was compiled with `count` lanes."""
    if count == 1:
        running = [compiled(row, *arrays) for row in rows]  # none waits for the one before
        return [np.asarray(result) for result in running]
    padded = np.array([*rows, *[rows[-1]] * (count - len(rows))])
    return list(np.asarray(compiled(padded, *arrays))[: len(rows)])
