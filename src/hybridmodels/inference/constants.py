"""The constants of a model among the unknowns, and the values that follow from them."""

from typing import NamedTuple

import numpy as np

from hybridmodels.data.labels import read_labels
from hybridmodels.equations.declarations import EXPERIMENT
from hybridmodels.expressions import Name, fold

from .problem import Problem
from .unknowns import local_label


class Derived(NamedTuple):
    """A definition that follows from the constants alone."""

    name: str
    experiment: int | None
    """The first that has this value; None if it is the same in all."""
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
    """By label. One that reads constants with several values has one for each group.

    Those are the labels of a column if that is all that it depends on, and else the experiments.
    Random constants count with their typical values.
    """
    system, unknowns = problem.model.equations, problem.unknowns
    if system is None or not system.derived:
        return {}
    fitted = [name for name in system.constants if name in unknowns.places]
    columns = {
        entry.name: entry.per or EXPERIMENT
        for entry in unknowns.local_entries
        if entry.per_experiment or entry.per
    }
    labels = {}  # of the derived values that vary, in each experiment
    for name in system.derived if columns else ():
        if own := {columns[n] for n in system.depends(Name(name)) & columns.keys()}:
            labels[name] = read_labels(problem.data, own.pop() if len(own) == 1 else EXPERIMENT)
    count, found = len(unknowns.experiments) if labels else 1, {}
    table = np.reshape([x[unknowns.in_experiments(n)[:count]] for n in fitted], (-1, count))
    for e, row in enumerate(table.T):
        known = system.fixed | dict(zip(fitted, row))
        for name, expr in system.definitions.items():
            value = fold(expr, known) if name in system.derived else None
            if value is None:
                continue
            known[name] = value
            if name in labels:
                found.setdefault(local_label(name, labels[name][e]), Derived(name, e, value))
            else:
                found[name] = Derived(name, None, value)
    return found


def derived_numbers(problem: Problem, x: np.ndarray) -> dict[str, float]:
    return {label: each.value for label, each in derived_values(problem, x).items()}


def declared_names(problem: Problem) -> dict[str, str]:
    """For the label of each constant and derived value, its name in the model."""
    derived = derived_values(problem, problem.unknowns.start)
    return problem.unknowns.declared | {label: each.name for label, each in derived.items()}
