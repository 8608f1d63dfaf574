"""What passes between a compiled program and the solves of one experiment."""

from dataclasses import dataclass, field
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from hybridmodels.runtime.unstable import current_trace

from .schedule import Schedule
from .status import SolveOutcome, Status, Variant


class SteadyState(NamedTuple):
    """The steady state that was found last, for the next experiment that needs the same."""

    key: Array  # all that it depends on; NaN until there is one
    span: Array  # of the longest experiment that may take it
    y: Array


@dataclass
class SolveContext:
    """The settings of one experiment's solves, and how they ended.

    A user's `simulate_fn` stands between the program and `Solver.solve`, and hands on only states.
    So all else goes in and out through this object, which lasts for one trace of that function.
    """

    schedule: Schedule
    rtol: Array | float
    max_steps: Array | int
    variant: Variant | None = None  # None decides inside the compiled program, which compiles two
    reverse: bool = False  # whether the solves will be differentiated in reverse mode
    steady_state: SteadyState | None = None
    lenient: Array | bool = False  # as in `Tolerances`
    logged: int = 0  # for how many times of events each outcome has room
    outcomes: tuple[SolveOutcome, ...] = field(default=(), init=False)
    _trace: object = field(default_factory=current_trace, init=False)

    def can_report(self) -> bool:
        """False inside the user's own `vmap` or `scan`, which no traced value may leave."""
        return self._trace == current_trace()

    def report(self, outcome: SolveOutcome) -> None:
        self.outcomes += (outcome,)

    def overall_outcome(self) -> Array:
        """An `SolveOutcome` as an array: the first failure if there is one, and the most steps."""
        overall = jnp.array([Status.SOLVED, 0, 0], float)
        for outcome in self.outcomes:
            later = jnp.array(outcome[:3], float)
            first_failure = jnp.where(overall[0] == Status.SOLVED, later, overall)
            overall = first_failure.at[2].set(jnp.maximum(later[2], overall[2]))
        return overall
