"""How independent solves share a device: in turn on a CPU, and side by side on any other."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax import lax

_NUMBERS = 1_300_000  # in the result of one call: about 10 MB
# With arrays of up to so many bytes, `device_put` takes as long as it saves in so many calls.
_SMALL_BYTES, _CALLS_PER_PUT = 50_000, 20


class Arguments:
    """Arrays that a program gets at every call. They move to the device once that pays."""

    def __init__(self, arrays: Sequence[np.ndarray]) -> None:
        self._arrays: Sequence[Any] = arrays
        self._on_device = False
        is_cheap = not side_by_side() and sum(x.nbytes for x in arrays) <= _SMALL_BYTES
        self._calls_left = _CALLS_PER_PUT if is_cheap else 0

    def for_calls(self, count: int) -> Sequence[Any]:
        self._calls_left -= count
        if self._calls_left < 0 and not self._on_device:
            self._arrays, self._on_device = jax.device_put(self._arrays), True
        return self._arrays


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
