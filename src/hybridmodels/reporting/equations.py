"""A text model as the differential equations that it stands for."""

from hybridmodels.data.dataset import listing
from hybridmodels.equations import System
from hybridmodels.equations.writing import equilibration_text
from hybridmodels.expressions import to_text

from .sections import Section


def equations(system: System | None) -> list[Section]:
    """A section with a text model's ODEs, definitions and starts; none for a Python model."""
    if system is None:
        return []
    lines = [system.odes(), *(f"{n} = {to_text(e)}" for n, e in system.definitions.items())]
    lines += [f"{n} is learned from {', '.join(f.inputs)}" for n, f in system.learned.items()]
    lines += [f"{state}(0) = {to_text(e)}" for state, e in system.initial.items()]
    lines += [equilibration_text(system.equilibration)] if system.equilibration else []
    return [Section("Equations", code="\n".join(filter(None, lines)))]


def as_written(system: System | None) -> Section:
    return Section("The model as written", code=system.text if system else "")


def unstated(system: System | None) -> list[str]:
    """A note on the states that have no stated start."""
    stated = {*system.initial, *system.algebraic_states} if system else ()
    zero = [state for state in system.states if state not in stated] if system else []
    return [f"With no start stated, these start at 0: {listing(zero, 20)}."] if zero else []
