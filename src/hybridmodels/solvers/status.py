"""How a solve ended."""

import math
from enum import IntFlag
from typing import Any, NamedTuple


class SolveError(RuntimeError):
    """The equations could not be solved."""


class Status:
    """Plain integers, since they travel through compiled code. Larger is worse."""

    RUNNING, SOLVED = -1, 0
    STIFF, DOUBTFUL = 1, 2  # not failures: they ask for another `Variant`
    TOO_MANY_STEPS, BLEW_UP, NOT_FINITE, POLE, ABRUPT, ROUNDING, UNDERFLOW = range(3, 10)
    NO_STEADY_STATE, BAD_TIMES, RAISED, DIVERGED, OFF_GRID, TOO_MANY_FIXED_STEPS = range(10, 16)
    ZENO, CASCADE, TOO_MANY_EVENTS, BAD_EVENT, NO_ROOT = range(16, 21)


FEWEST_STATES = 8  # for the sparse method; with fewer, dense matrices are quicker
MANY_STATES = 20  # with fewer, the dense careful solver is too quick to be worth putting off


class Variant(IntFlag):
    """Which solver a program is compiled with. Each is compiled only once a solve has needed it."""

    FAST = 0
    STIFF = 1  # takes the stiff method, if the method is "auto"
    CAREFUL = 2  # follows sliding, passes 0/0, and repeats a solve whose tolerance was wrong
    ROBUST = 3
    DENSE = 4  # a large sparse system follows sliding and roots only with this as well
    ALL = 7

    def after(self, status: float, retry: bool = False) -> "Variant":
        """What to try after a solve that ended so; the same if there is nothing more to try.

        With `retry`, a failure of the steps themselves is tried again with the robust variant.
        """
        if status == Status.STIFF:
            return self | Variant.STIFF
        if status == Status.DOUBTFUL:
            return Variant.ALL if Variant.CAREFUL in self else self | Variant.CAREFUL
        stepping = Status.TOO_MANY_STEPS <= status <= Status.NO_STEADY_STATE
        return self | Variant.ROBUST if retry and stepping else self


class SolveOutcome(NamedTuple):
    """Scalars: traced inside a program, and Python numbers outside it."""

    status: Any
    time: Any  # how far the solve came
    steps: Any
    firings: Any = None
    """If the context asks for them, an array of the times at which events fired, padded by inf."""


_CAUSES = {
    Status.STIFF: "the system is stiff, and the stiff solver was ruled out",
    Status.DOUBTFUL: "it needs the careful solver, which was ruled out",
    Status.TOO_MANY_STEPS: (
        "it ran out of steps. A rate may switch back and forth there, or oscillate very fast; "
        "if that is meant, raise max_steps in hm.Solver"
    ),
    Status.BLEW_UP: (
        "a state grows without bound. Check the signs of the rates and the size of the constants"
    ),
    Status.POLE: (
        "a denominator in a rate falls to zero there, so the solution cannot go on. Keep it away "
        "from zero, end the run sooner, or if that is at t = 0 write if(t > 0, RATE, 0)"
    ),
    Status.ABRUPT: (
        "a rate changes faster there than any step can follow. Look for one that becomes infinite, "
        "or that jumps back and forth"
    ),
    Status.UNDERFLOW: (
        "a state had fallen below what floating point can hold, and grew back from there. Solve "
        "for its logarithm, or give it a small source"
    ),
    Status.NOT_FINITE: (
        "a rate is infinite or not a number. Look for a division by zero, an overflow, or the "
        "logarithm of a value that is not positive"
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
    Status.ZENO: (
        "an event fires ever more often, and time cannot pass that point (Zeno). Let it set a "
        "value that is clear of its condition, or add a condition that ends the firing"
    ),
    Status.CASCADE: (
        "events set each other off without end, in a cascade at that one time. Look for two that "
        "each make the condition of the other true"
    ),
    Status.TOO_MANY_EVENTS: (
        "events fired so often that it ran out of steps. If they are meant to, and do not pile up "
        "at that time (Zeno), raise max_steps in hm.Solver"
    ),
    Status.BAD_EVENT: (
        "an event sets a state to a value that is infinite or not a number. Look for a division "
        "by zero in it, or the logarithm of a value that is not positive"
    ),
    Status.NO_ROOT: (
        "the equation of an algebraic state has no root there, or the root that it followed ends. "
        "Check the signs in the solve line; at t = 0, a first guess such as H(0) = 1e-7 may help"
    ),
    Status.NO_STEADY_STATE: (
        "the model reaches no steady state to start from. Look for a state that oscillates or "
        "keeps growing under the conditions of 'equilibrate', or under the steady doses"
    ),
}


def describe(outcome: SolveOutcome) -> str:
    """When a solve failed, and the likely cause."""
    when = "at an unknown time" if math.isnan(outcome.time) else f"at t = {outcome.time:.6g}"
    return f"{when}: {_CAUSES[int(outcome.status)]}"
