"""Warnings about a fit's data, its bounds and its search."""

from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np

from hybridmodels.data.dataset import listing, quoted
from hybridmodels.data.labels import find_labels, plain_label, read_labels
from hybridmodels.equations import did_you_mean
from hybridmodels.inference.constants import constant_places
from hybridmodels.inference.problem import Problem
from hybridmodels.optimizers.levenberg_marquardt import CONVERGED
from hybridmodels.optimizers.multistart import SAME

_MOST_LISTED, _MOST_NAMED = 10, 8
_ENOUGH_STARTS = 4  # from so many, it is suspicious that no second one reached the best optimum


def named(names: Iterable[str]) -> str:
    """`a, b and c`, cut short if there are many."""
    names = list(names)
    if len(names) > _MOST_NAMED:
        names = [*names[: _MOST_NAMED - 1], f"{len(names) - _MOST_NAMED + 1} more"]
    *others, last = names
    return f"{', '.join(others)} and {last}" if others else last


def about_data(problem: Problem) -> list[str]:
    """The notes from reading the table, unused columns, and experiments without measurements."""
    columns, inputs, found = problem.columns, problem.inputs(), []
    grouping = label_columns(problem)
    # How a column of labels would be read as numbers is of no interest.
    of_labels = tuple(
        f"Column {quoted(name)}:" for name in grouping if name in columns.unused(inputs)
    )
    found += [note for note in problem.data.notes if not note.startswith(of_labels)]
    if unused := [name for name in columns.unused(inputs) if name not in grouping]:
        hint = did_you_mean(unused[0], columns.names - {*columns.measured, *inputs})
        noun, them = ("columns", "them") if len(unused) > 1 else ("column", "it")
        told = f"Unused {noun} {listing(unused)}: the model does not read {them}. {hint}"
        found.append(told.strip())
    for column in grouping:
        labels = list(dict.fromkeys(read_labels(problem.data, column)))
        folded = [plain_label(label) for label in labels]
        spellings = Counter(folded)
        if alike := [x for x, key in zip(labels, folded) if spellings[key] > 1]:
            found.append(f"{listing(alike)} in {column!r} were read as different labels.")
    counts = np.bincount(problem.observations.experiment, minlength=len(problem.data))
    if silent := [name for name, count in zip(problem.data.names, counts) if not count]:
        found.append(f"Nothing was measured in experiment {listing(silent)}.")
    return found


def label_columns(problem: Problem) -> list[str]:
    entries = problem.unknowns.local_entries
    names = {e.per for e in entries} | {effect.per for e in entries for effect in e.random}
    return sorted(column for name in names if name and (column := find_labels(problem.data, name)))


def about_priors(problem: Problem) -> list[str]:
    if not problem.model.priors or problem.objective_priors is not None:
        return []
    return [
        f"A fit is by maximum likelihood, and ignores the prior of {named(problem.model.priors)}. "
        "Use sample for priors, or 'random' for a constant that differs between runs."
    ]


def about_bounds(problem: Problem, x: np.ndarray) -> list[str]:
    """Warnings for the constants that lie on a bound of their range in the fitted unknowns `x`."""
    found = [
        f"{label} ended on its {side} bound, {bound[i]:g}. If it can lie beyond, widen its range."
        for side, bound in (("lower", problem.space.lower), ("upper", problem.space.upper))
        for label, i in constant_places(problem).items()
        if x[i] == bound[i]
    ]
    if len(found) <= _MOST_LISTED:
        return found
    return [*found[: _MOST_LISTED - 1], f"{len(found) - _MOST_LISTED + 1} more ended on a bound."]


def not_converged(status: str) -> str:
    return f"The fit has not converged: {status}."


def about_search(
    problem: Problem, status: str, optima: Sequence[tuple[float, np.ndarray]]
) -> list[str]:
    """Warnings if the fit has not converged, or if only one of several starts found its optimum.

    `optima` has the loss and the unknowns at which each start ended, the best first.
    """
    found = [] if status == CONVERGED or not optima else [not_converged(status)]
    alone = len(optima) >= _ENOUGH_STARTS and optima[1][0] > optima[0][0] + SAME
    if alone and not problem.has_latent:
        found.append(
            f"Only one of {len(optima)} starts reached this optimum, so a better one may exist. "
            "Try more starts."
        )
    return found
