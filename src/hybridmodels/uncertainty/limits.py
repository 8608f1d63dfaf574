"""The values that a predicted quantity can take at all, which its band must not leave."""

from collections.abc import Mapping, Sequence

import numpy as np

from hybridmodels.expressions import Name
from hybridmodels.inference.likelihood import FAMILIES
from hybridmodels.inference.problem import Problem
from hybridmodels.models.depletion import Depletion
from hybridmodels.models.signs import is_nonnegative
from hybridmodels.simulation.columns import Columns

_MOST_STATES = 50  # of a model in which limits are looked for; each state costs a column of output
_ANY_SIZE = 15.0  # the sd of the logarithms at which the equations are tried
_EXACT = 1e-9  # the relative error within which a conservation law holds for sensitivities
_OVERSHOOT = 1e-6  # of its largest value: how far the solver may take an amount below 0
_FEWEST_TIMES = 3  # at fewer, any two quantities might move together by chance


def nonnegative_states(columns: Columns) -> list[str]:
    """Those that a text model's equations keep from falling below 0."""
    system = columns.model.equations
    if system is None or len(system.states) > _MOST_STATES:
        return []
    if system.algebraic:  # a root may have either sign, and so may what it drives
        return list(system.species)
    cells = {name: columns.input(name) for name in system.inputs if columns.find(name)}
    seen = {name: x[np.isfinite(x)] for name, x in cells.items() if np.isfinite(x).any()}
    found = Depletion(system, {}, seen, spread=_ANY_SIZE).nonnegative
    return [state for state in system.states if state in found]


def possible_range(
    problem: Problem,
    name: str,
    solved: Mapping[str, np.ndarray],
    amounts: Sequence[str],
) -> tuple[np.ndarray, np.ndarray]:
    """The least and the greatest value of a quantity, at each sample.

    `solved` has the values and then the sensitivities of it and of the `amounts`, which cannot be
    negative. What follows them exactly, such as a product or a conversion, ends where they do.
    """
    own, system = solved[name], problem.model.equations
    least, most = np.full(len(own), -np.inf), np.full(len(own), np.inf)
    if system and name in system.learned:
        function = system.learned[name]
        return np.maximum(least, function.lower), np.minimum(most, function.upper)
    noise = problem.noise.get(name)
    is_positive = name in amounts or (noise is not None and FAMILIES[noise.family].positive_mean)
    if system and not is_positive:
        is_positive = name in system.species or is_nonnegative(system, Name(name), amounts)
    if is_positive and _stays_positive(own[:, 0]):
        least[:] = 0
    others = [solved[s] for s in amounts if s != name and _stays_positive(solved[s][:, 0])]
    if not others or np.count_nonzero(own[:, 1:].any(axis=1)) < _FEWEST_TIMES:
        return least, most
    for group in [*([each] for each in others), others]:
        weights = _weights(own, group)
        if weights is not None:
            at_none = own[:, 0] - weights @ [each[:, 0] for each in group]
            if (weights <= 0).all():
                most = np.minimum(most, at_none)
            elif (weights >= 0).all():
                least = np.maximum(least, at_none)
    return least, most


def _stays_positive(values: np.ndarray) -> bool:
    return not (values < -_OVERSHOOT * np.nanmax(np.abs(values), initial=0)).any()


def _weights(own: np.ndarray, group: Sequence[np.ndarray]) -> np.ndarray | None:
    """The w for which own - sum(w * group) does not depend on the unknowns; or None."""
    target = own[:, 1:].ravel()
    matrix = np.column_stack([each[:, 1:].ravel() for each in group])
    if not np.isfinite(target.sum() + matrix.sum()):
        return None
    sizes = np.linalg.norm(matrix, axis=0) + 1e-300
    weights = np.linalg.lstsq(matrix / sizes, target, rcond=_EXACT)[0]
    size = np.linalg.norm(target)
    if np.linalg.norm(matrix / sizes @ weights - target) > _EXACT * size:
        return None
    return np.where(np.abs(weights) > 1e3 * _EXACT * size, weights / sizes, 0.0)
