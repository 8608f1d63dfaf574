"""How a solve ended."""

import math
from typing import Any, NamedTuple


class SolveError(RuntimeError):
    """The equations could not be solved."""


class Status:
    """Plain integers, since they travel through compiled code. Larger is worse."""

    RUNNING, SOLVED, STIFF, TOO_MANY_STEPS, BLEW_UP, NOT_FINITE, BAD_TIMES, RAISED = range(-1, 7)
    DIVERGED, OFF_GRID, TOO_MANY_FIXED_STEPS = range(7, 10)
    NO_STEADY_STATE, ROUNDING = 10, 11


class Outcome(NamedTuple):
    status: Any
    time: Any  # how far the solve came
    steps: Any


_CAUSES = {
    Status.STIFF: "the system is stiff there. Leave the method to hm.Solver()",
    Status.TOO_MANY_STEPS: (
        "it ran out of steps. A rate may switch back and forth there, or oscillate very fast; "
        "if that is meant, raise max_steps in hm.Solver"
    ),
    Status.BLEW_UP: (
        "the step size fell to nothing, so a state probably grows without bound. "
        "Check the signs of the rates and the size of the constants"
    ),
    Status.NOT_FINITE: (
        "a value is infinite or not a number. Look for a state that grows without bound, "
        "a division by zero, or the logarithm of a value that is not positive"
    ),
    Status.BAD_TIMES: (
        "the times of samples and doses must be finite and not negative, and those of samples in "
        "increasing order"
    ),
    Status.ROUNDING: (
        "a state never grew beyond the rounding error of its rate. Use units in which the states "
        "are larger, or give hm.Solver an atol"
    ),
    Status.RAISED: "a check inside simulate_fn raised an error, such as diffeqsolve's step limit",
    Status.DIVERGED: (
        "a value had become infinite or not a number by then. The step may be too long, so try a "
        "smaller dt; or a state grows without bound, or leaves the range where its rate is defined"
    ),
    Status.OFF_GRID: (
        "a sample or a dose is there, but the discrete calculus has values only at multiples of "
        "dt. Choose a dt that divides every time"
    ),
    Status.TOO_MANY_FIXED_STEPS: "it would take too many steps to get there. Raise dt",
    Status.NO_STEADY_STATE: (
        "the model reaches no steady state to start from. Look for a state that oscillates or "
        "keeps growing under the conditions of 'equilibrate'"
    ),
}


def describe(outcome: Outcome) -> str:
    """When a solve failed, and the likely cause."""
    when = "at an unknown time" if math.isnan(outcome.time) else f"at t = {outcome.time:.6g}"
    return f"{when}: {_CAUSES[int(outcome.status)]}"
