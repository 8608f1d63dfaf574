"""Checks of events and algebraic states, for a model's text and for a Python model alike."""

from collections.abc import Callable, Collection, Sequence

from hybridmodels.expressions import Expr

from .declarations import Algebraic, Event
from .errors import Line, did_you_mean


def forbid_algebraic(line: Line, name: str, algebraic: Collection[str], what: str) -> None:
    """Refuse to change a state that its equation fixes."""
    if name in algebraic:
        cure = "Change a state that its equation reads, such as a total amount."
        raise line.error(f"'{name}' follows from its solve line, so {what}", cure, name)


def check_event(
    line: Line, event: Event, states: Collection[str], algebraic: Collection[str]
) -> None:
    """Refuse an event that sets anything but states, or sets one twice."""
    for place, name in enumerate(event.targets):
        at = line.text.rfind("then") + 5
        if name not in states:
            cure = (
                f"An event sets states. For a value that only events change, write {name}' = 0 "
                f"and {name}(0) = ..."
            )
            raise line.error(f"'{name}' is not a state", did_you_mean(name, states) + cure, at)
        if name in event.targets[:place]:
            raise line.error(f"the event sets '{name}' twice", "Keep one.", at)
        forbid_algebraic(line, name, algebraic, "no event can set it")


def check_index(
    equations: Sequence[tuple[Line, Algebraic]], depends: Callable[[Expr], Collection[str]]
) -> None:
    """Refuse equations that cannot fix their states, since they do not read them."""
    unknown = {equation.state for _, equation in equations}
    reads = [unknown.intersection(depends(equation.residual)) for _, equation in equations]
    cure = (
        "The solve lines must fix their states by themselves (index 1). If this one ties other "
        "states together, solve it for one of those, or differentiate it."
    )
    for (line, equation), own in zip(equations, reads):
        if not own or not any(equation.state in other for other in reads):
            raise line.error(f"the equation does not read '{equation.state}'", cure, equation.state)
