"""Local values that are tied to shared ones: those of `fit k per variant`, and of `random k`.

The model reads one value of such a constant in each experiment, and so pays for one sensitivity
however many labels there are. That value is a typical one among the shared unknowns, moved by any
random effects. With x_local = P x_shared to first order, the chain rule folds a gradient g and a
matrix H over both into P'g and P'HP.
"""

from types import ModuleType
from typing import NamedTuple

import numpy as np

from hybridmodels.data import DataError, Dataset
from hybridmodels.data.labels import read_labels
from hybridmodels.equations.declarations import EXPERIMENT
from hybridmodels.models.values import Entry, Values
from hybridmodels.predictors.effects import EffectScale

from .arrowhead import Arrowhead
from .likelihood import AnyArray

MOST_TYPICAL = 2000  # values in all; they are shared unknowns, whose cost is cubic


class Ties(NamedTuple):
    entries: tuple[Entry, ...]
    """The typical values of each tied constant. They follow the model's own shared values."""
    columns: np.ndarray
    """Which of an experiment's local values those constants are."""
    typical_at: np.ndarray
    """`(experiments, constants)`: where the typical value is among the unknowns."""
    local_at: np.ndarray
    """And where the tied value is, counted from their end."""
    known_effects: np.ndarray
    """Likewise, the effects that the model has from an earlier fit."""
    scales: tuple[EffectScale, ...]

    @staticmethod
    def of(values: Values, data: Dataset) -> "Ties | None":
        """None if no constant is tied.

        Beside random effects, so are those that are fitted per experiment: the effect of a group
        would couple them.
        """
        has_random = any(entry.random for entry in values.local)
        columns = [j for j, entry in enumerate(values.local) if has_random or entry.per]
        if not columns:
            return None
        first = size = sum(entry.value.size for entry in values.shared)
        entries, places = [], []
        for entry in (values.local[j] for j in columns):
            typical, codes = _typical(entry, data)
            entries.append(typical)
            places.append(size + codes)
            size += typical.value.size
        if size - first > MOST_TYPICAL:
            raise DataError(
                f"Constants that are fitted per group have {size - first:,} values, over the limit "
                f"of {MOST_TYPICAL:,}. Let them differ at random instead, as in 'random k'."
            )
        effects = np.transpose([entry.effects_in(data) for entry in entries])
        scales = tuple(entry.effect_scale for entry in entries)
        local_at = np.arange(-len(data), 0)[:, None] * len(values.local) + columns
        places = np.transpose(places), local_at
        return Ties(tuple(entries), np.array(columns), *places, effects, scales)

    def values(self, x: AnyArray, effects: AnyArray, xp: ModuleType = np) -> AnyArray:
        """`(experiments, constants)`: the typical values in `x`, moved by these effects."""
        each = zip(self.scales, x[self.typical_at].T, effects.T)
        return xp.stack([scale.shifted(typical, own, xp) for scale, typical, own in each], axis=1)

    def effects(self, x: np.ndarray) -> np.ndarray:
        """The inverse of `values`, for the local values in `x`."""
        each = zip(self.scales, x[self.typical_at].T, x[self.local_at].T)
        return np.transpose([scale.forward(own) - scale.forward(of) for scale, of, own in each])

    def slopes(self, values: np.ndarray) -> np.ndarray:
        """The derivatives of a table of values by their effects."""
        return np.transpose([scale.slope(own) for scale, own in zip(self.scales, values.T)])

    def local_slopes(self, x: np.ndarray) -> np.ndarray:
        return self.slopes(x[self.local_at])

    def with_effects(self, x: np.ndarray, effects: np.ndarray) -> np.ndarray:
        """The unknowns, with each tied value set from its typical one and its effect."""
        x = x.copy()
        x[self.local_at] = self.values(x, effects)
        return x

    def response(self, x: np.ndarray, shared_size: int) -> np.ndarray:
        """P, as `(experiments, constants, shared)`, while the effects stay as they are."""
        found = np.zeros((*self.typical_at.shape, shared_size))
        ratio = self._by_typical(x)
        np.put_along_axis(found, self.typical_at[..., None], ratio[..., None], axis=-1)
        return found

    def folded_gradient(self, x: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        """With that of each tied value passed on to its typical one."""
        ratio = self._by_typical(x)
        passed = np.bincount(self.typical_at.ravel(), (ratio * gradient[self.local_at]).ravel())
        found = gradient.copy()
        found[: len(passed)] += passed
        found[self.local_at] = 0
        return found

    def folded_matrix(self, x: np.ndarray, matrix: Arrowhead) -> Arrowhead:
        """Likewise. The local blocks are then those of a change beside the one that P brings."""
        shared, cross, local = matrix
        assert cross is not None and local is not None
        response, tied = self.response(x, len(shared)), self.columns
        folded = cross + local[:, :, tied] @ response
        both = (0, 1), (0, 1)
        shared = shared + np.tensordot(response, folded[:, tied], both)
        return Arrowhead(shared + np.tensordot(cross[:, tied], response, both), folded, local)

    def _by_typical(self, x: np.ndarray) -> np.ndarray:
        return self.local_slopes(x) / self.slopes(x[self.typical_at])


def _typical(entry: Entry, data: Dataset) -> tuple[Entry, np.ndarray]:
    """A local entry as a shared one for this table, and which of its values each experiment has."""
    per = EXPERIMENT if entry.per_experiment else entry.per
    if per is None:
        return entry, np.zeros(len(data), int)
    labels, first, codes = number_groups(read_labels(data, per))
    value = entry.typical_in(data)[first]
    value[np.isnan(value)] = np.median(entry.value)  # a new label starts from what the others had
    return entry._replace(value=value, per=per, labels=labels, experiments=()), codes


def number_groups(labels: list[str]) -> tuple[tuple[str, ...], np.ndarray, np.ndarray]:
    """The distinct labels in order, the first experiment with each, and the label of each."""
    numbers = {label: i for i, label in enumerate(dict.fromkeys(labels))}
    codes = np.array([numbers[label] for label in labels])
    return tuple(numbers), np.unique(codes, return_index=True)[1], codes
