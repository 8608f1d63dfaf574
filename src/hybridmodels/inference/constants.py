"""The constants of a model among the unknowns, and the values that follow from them."""

from typing import NamedTuple

import numpy as np

from hybridmodels.expressions import Name, fold

from .problem import Problem
from .unknowns import local_label


class Derived(NamedTuple):
    """A definition that follows from the constants alone."""

    name: str
    experiment: int | None
    """None if it is the same in all."""
    value: float


def constant_places(problem: Problem) -> dict[str, int]:
    """Where the model's own constants are, by label; those of a text model in its order."""
    unknowns, system = problem.unknowns, problem.model.equations
    places = {label: i for label, i in unknowns.index.items() if label not in unknowns.unnamed}
    if system is None:
        return places
    rank = {name: i for i, name in enumerate(system.constants)}
    return dict(sorted(places.items(), key=lambda item: rank.get(unknowns.declared[item[0]], 0)))


def derived_values(problem: Problem, x: np.ndarray) -> dict[str, Derived]:
    """By label. One that follows from local constants has a value for each experiment."""
    system, unknowns = problem.model.equations, problem.unknowns
    if system is None or not system.derived:
        return {}
    names = [entry.name for entry in unknowns.local_entries]
    local = {n for n in system.derived if not system.depends(Name(n)).isdisjoint(names)}
    shared = {label: x[i] for label, i in unknowns.index.items() if i < unknowns.shared_size}
    rows, found = unknowns.split(x)[1], {}
    for e, row in enumerate(rows if local else rows[:1]):
        known = system.fixed | shared | dict(zip(names, row))
        for name, expr in system.definitions.items():
            value = fold(expr, known) if name in system.derived else None
            if value is None:
                continue
            known[name] = value
            if name in local:
                found[local_label(name, unknowns.experiments[e])] = Derived(name, e, value)
            else:
                found[name] = Derived(name, None, value)
    return found


def derived_numbers(problem: Problem, x: np.ndarray) -> dict[str, float]:
    return {label: each.value for label, each in derived_values(problem, x).items()}


def declared_names(problem: Problem) -> dict[str, str]:
    """For the label of each constant and derived value, its name in the model."""
    derived = derived_values(problem, problem.unknowns.start)
    return problem.unknowns.declared | {label: each.name for label, each in derived.items()}
