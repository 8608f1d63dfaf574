"""Events and algebraic equations, as a model hands them to the solver."""

from typing import NamedTuple

import numpy as np
from jax import Array

from .schedule import VectorField


def clock_input(number: int) -> str:
    """The input that is 1 once this clock has passed, and 0 before. No model can have its name."""
    return f" clock {number}"


class Clocks(NamedTuple):
    """The comparisons `t >= T` and `t > T` in conditions. Steps end on each T: none is sought."""

    times: Array
    strict: np.ndarray  # whether each is `t > T`
    read_by: np.ndarray  # (events, clocks)


class Events(NamedTuple):
    """Each field but the last has an entry for each event, in the order of their lines."""

    conditions: tuple[VectorField, ...]
    """Not 0 where it holds. They read the `clock_input`s as well."""
    targets: tuple[np.ndarray, ...]
    """The positions of the states that it sets."""
    values: tuple[VectorField, ...]
    """What it sets them to."""
    clocks: Clocks


class AlgebraicStates(NamedTuple):
    """The states that equations g = 0 fix. What the vector field gives for them is not used."""

    positions: np.ndarray
    residuals: VectorField
    """g"""
    equations: VectorField
    """Two rows: g, and the sum of the sizes of its terms, which sets its rounding error."""
    guessed: np.ndarray
    """Whether each start is a guess even if it is 0."""
