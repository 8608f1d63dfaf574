"""The vector of everything that a fit estimates."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import accumulate

import numpy as np

from hybridmodels.data import Dataset
from hybridmodels.models.values import Entry, Values
from hybridmodels.predictors.ranges import spans_decades

from .likelihood import AnyArray
from .population import Population
from .ties import Ties
from .transforms import STEP_SHARE, ParameterSpace

_FADED = 1e-7  # of the size that the data suggest; a start below it shows no size of its own
_ROOM = 0.7  # of its upper bound; a guess beyond that is no better than the middle of the range


class Unknowns:
    """The model's shared values, then shared ones that it does not read, then the local values.

    The second are the typical values of tied constants, the variances of random effects, and noise
    sds without a name. Local values are those of which each experiment has its own. They stand by
    experiment.
    """

    def __init__(
        self,
        values: Values,
        noise_sds: Sequence[str],
        data: Dataset,
        guesses: Mapping[str, float],
        ties: Ties | None = None,
        population: Population | None = None,
    ) -> None:
        """`guesses` has the sizes that the data suggest for some constants."""
        named = {entry.name for entry in values.shared}
        unnamed = [Entry(n, np.ones(()), (0.0, np.inf)) for n in noise_sds if n not in named]
        self.ties, self._of_effects = ties, population.entries if population else ()
        unread = (*(ties.entries if ties else ()), *self._of_effects, *unnamed)
        self.entries, self.local_entries = (*values.shared, *unread), values.local
        self.unnamed = tuple(entry.name for entry in unnamed)
        self.experiments = data.names
        self.shared_size = sum(entry.value.size for entry in self.entries)
        self.model_size = sum(entry.value.size for entry in values.shared)
        """How many of the shared values the model itself reads."""
        self.noise_sd_names = tuple(noise_sds)
        self.noise_sds = np.array([self._first[name] for name in noise_sds], int)
        """Where those are."""

        self.network = self._each([entry.network for entry in self._all_entries]) > 0
        """Which are weights of networks."""
        lower = self._each([entry.bounds[0] for entry in self._all_entries])
        upper = self._each([entry.bounds[1] for entry in self._all_entries])
        guess = self._each([guesses.get(entry.name, np.nan) for entry in self._all_entries])
        warp = self._each([{"linear": -1, None: 0, "log": 1}[e.warp] for e in self._all_entries])
        log = np.where(warp == 0, spans_decades(lower, upper), warp > 0)

        local = values.local_matrix(data)
        for column, entry in zip(local.T, values.local):
            if entry.experiments:  # new experiments start from what the old ones had
                column[np.isnan(column)] = np.median(entry.value)
        start = np.concatenate([*(entry.value.ravel() for entry in self.entries), local.ravel()])
        self.guessed = np.isnan(start)
        """Which have no start of the user's."""
        self.sized = ~np.isnan(guess)
        """For which the data suggest a size."""
        self.stated = ~self.guessed
        """Which have a start of the user's, noise sds included."""
        self.stated[self.shared_size - len(unnamed) : self.shared_size] = False
        if self.guessed.any():
            start = np.where(self.guessed, _inside(guess, lower, upper, log), start)
        self.start = start
        self.guessed[self.noise_sds] = False

        scale = np.where(np.abs(start) < _FADED * guess, guess, np.abs(start))
        scale = np.where(~log & np.isfinite(upper - lower), upper - lower, scale)
        scale = np.where(self.network, 1 / STEP_SHARE, scale)
        self.is_tied = np.zeros(len(start), bool)
        """Which local values follow shared ones. No optimiser moves those."""
        if ties:
            self.is_tied[ties.local_at] = True
            self.start = ties.with_effects(start, ties.known_effects)
            scale[ties.local_at] = scale[ties.typical_at]
            lower[self.is_tied], upper[self.is_tied], log[self.is_tied] = -np.inf, np.inf, False
        if population:
            scale[population.places] = 1.0
        self.space = ParameterSpace(lower, upper, ~self.is_tied, log, scale)

    def __len__(self) -> int:
        return len(self.start)

    @property
    def fingerprint(self) -> tuple[dict[str, int], np.ndarray]:
        """For checkpoints."""
        return self.index, self.start

    def split(self, x: AnyArray) -> tuple[AnyArray, AnyArray]:
        """The model's shared values, and a row of local ones for each experiment."""
        local = x[self.shared_size :].reshape(len(self.experiments), len(self.local_entries))
        return x[: self.model_size], local

    def of_entry(self, name: str) -> np.ndarray:
        """A mask of the values of the shared leaf with this dotted name."""
        return (self._each([e.name == name for e in self._all_entries]) > 0) & ~self.is_tied

    @property
    def typical(self) -> np.ndarray:
        """The size of each shared value that the model reads, and then of each local one."""
        shared, local = self.split(self.space.with_known_scales().scale)
        return np.append(shared, local.max(axis=0))

    @cached_property
    def index(self) -> dict[str, int]:
        """Where each constant is, by its label: `k`, `k[0]` or `k[run1]`. Weights have none."""
        return {label: i for label, _, i in self._constants}

    @cached_property
    def declared(self) -> dict[str, str]:
        """For each label, the name that the model gives the constant: `k` for `k[run1]`."""
        return {label: name for label, name, _ in self._constants}

    @cached_property
    def places(self) -> dict[str, list[int]]:
        """Where all values of each constant are, by the name that the model gives it."""
        found: dict[str, list[int]] = {}
        for _, name, i in self._constants:
            found.setdefault(name, []).append(i)
        return found

    def in_experiments(self, name: str) -> np.ndarray:
        """For each experiment, where its value of this constant is; the typical one if random."""
        if self.ties and name in (names := [entry.name for entry in self.ties.entries]):
            return self.ties.typical_at[:, names.index(name)]
        return np.resize(self.places[name], len(self.experiments))

    @cached_property
    def _constants(self) -> list[tuple[str, str, int]]:
        """The label, the name and the place of each value of a constant or a noise sd."""
        found, unlabelled = [], {entry.name for entry in self._of_effects}
        for entry in (e for e in self.entries if not (e.network or e.name in unlabelled)):
            for i, place in enumerate(np.ndindex(entry.value.shape)):
                label = f"{entry.name}{list(place)}" if place else entry.name
                label = local_label(entry.name, entry.labels[i]) if entry.labels else label
                found.append((label, entry.name, self._first[entry.name] + i))
        for j, entry in enumerate(self.local_entries):
            for e, experiment in enumerate(() if entry.name in self._first else self.experiments):
                place = self.shared_size + e * len(self.local_entries) + j
                found.append((local_label(entry.name, experiment), entry.name, place))
        return found

    @cached_property
    def _first(self) -> dict[str, int]:
        """Where each shared entry begins."""
        starts = accumulate((entry.value.size for entry in self.entries), initial=0)
        return {entry.name: first for entry, first in zip(self.entries, starts)}

    @property
    def _all_entries(self) -> tuple[Entry, ...]:
        return (*self.entries, *self.local_entries)

    def _each(self, settings: Sequence[float]) -> np.ndarray:
        """From a number for each of `_all_entries` to one for each unknown."""
        return np.array(settings, float)[self._entry_of_each]

    @cached_property
    def _entry_of_each(self) -> np.ndarray:
        shared = np.arange(len(self.entries)).repeat([e.value.size for e in self.entries])
        local = len(self.entries) + np.arange(len(self.local_entries))
        return np.append(shared, np.tile(local, len(self.experiments)))


def local_label(name: str, experiment: str) -> str:
    return f"{name}[{experiment}]"


def _inside(guess: np.ndarray, lower: np.ndarray, upper: np.ndarray, log: np.ndarray) -> np.ndarray:
    """The guessed size where it lies well inside the range, and otherwise a central value."""
    size = np.where(np.isnan(guess), 1.0, guess)
    with np.errstate(invalid="ignore"):
        middle = np.where(log & (lower > 0), np.sqrt(lower * upper), (lower + upper) / 2)
    fits = log & ~np.isnan(guess) & (size > lower) & (size < _ROOM * upper)
    one_sided = np.where(np.isfinite(upper), upper - size, np.maximum(lower, 0) + size)
    return np.where(fits, size, np.where(np.isfinite(upper - lower), middle, one_sided))
