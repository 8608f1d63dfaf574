"""The vector of everything that a fit estimates."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import accumulate
from typing import Any

import numpy as np

from hybridmodels.models.values import Entry, Values

from .transforms import ParameterSpace, spans_decades

_FADED = 1e-7  # of the size that the data suggest
_WARPS = {"linear": -1, None: 0, "log": 1}


class Unknowns:
    """The model's shared values, then deviations that it does not name, then the local values."""

    def __init__(
        self,
        values: Values,
        noise_sds: Sequence[str],
        experiments: Sequence[str],
        guesses: Mapping[str, float],
    ) -> None:
        named = {entry.name for entry in values.shared}
        extra = [Entry(n, np.ones(()), (0.0, np.inf)) for n in noise_sds if n not in named]
        self.entries, self.local_entries = (*values.shared, *extra), values.local
        self.experiments = tuple(experiments)
        sizes = [entry.value.size for entry in self.entries]
        self.model_size = sum(sizes) - len(extra)
        """How many of the shared values the model itself reads."""
        self.shared_size = sum(sizes)

        first = dict(zip((entry.name for entry in self.entries), accumulate(sizes, initial=0)))
        self.noise_sds = np.array([first[name] for name in noise_sds], int)

        def settings(entries: Sequence[Entry]) -> list[tuple[float, ...]]:
            return [
                (*e.bounds, _WARPS[e.warp], e.network, e.gain, guesses.get(e.name, np.nan))
                for e in entries
            ]

        table = np.array(settings(self.entries) + settings(values.local) * len(experiments))
        repeats = sizes + [1] * (len(table) - len(sizes))
        lower, upper, warp, network, self.gain, guess = table.reshape(-1, 6).T.repeat(repeats, 1)
        self.network = network > 0
        log = np.where(warp == 0, spans_decades(lower, upper), warp > 0)

        local = values.local_matrix(experiments)
        for column, entry in zip(local.T, values.local):
            if entry.experiments:  # new experiments start from what the old ones had
                column[np.isnan(column)] = np.median(entry.value)
        start = np.concatenate([values.shared_vector(), np.ones(len(extra)), local.ravel()])
        self.guessed = np.isnan(start)
        """Which have no start of the user's."""
        self.sized = ~np.isnan(guess)
        """For which the data suggest a size."""
        if self.guessed.any():
            start = np.where(self.guessed, _inside(guess, lower, upper, log), start)
        self.start = start
        self.guessed[self.noise_sds] = False
        # An earlier fit may have left a constant at 0, or as near to it as makes no difference.
        scale = np.where(np.abs(start) < _FADED * guess, guess, np.abs(start))
        bounded = ~log & np.isfinite(upper - lower)
        scale = np.where(self.network, 1 / 0.3, np.where(bounded, upper - lower, scale))
        self.space = ParameterSpace(lower, upper, np.ones(len(start), bool), log, scale)

    def __len__(self) -> int:
        return len(self.start)

    @property
    def fingerprint(self) -> tuple[dict[str, int], np.ndarray]:
        """For checkpoints."""
        return self.index, self.start

    def split(self, x: Any) -> tuple[Any, Any]:
        """The model's shared values, and a row of local ones for each experiment."""
        local = x[self.shared_size :].reshape(len(self.experiments), len(self.local_entries))
        return x[: self.model_size], local

    @property
    def typical(self) -> np.ndarray:
        """The size of each shared value that the model reads, and then of each local one."""
        shared, local = self.split(np.where(self.space.scale > 0, self.space.scale, 1.0))
        return np.append(shared, local.max(axis=0))

    @cached_property
    def index(self) -> dict[str, int]:
        """Where each constant is, by the name that it is reported under. Weights have none."""
        found, first = {}, 0
        for entry in self.entries:
            if not entry.network:
                for i, place in enumerate(np.ndindex(entry.value.shape)):
                    found[entry.name + (str(list(place)) if place else "")] = first + i
            first += entry.value.size
        for j, entry in enumerate(self.local_entries):
            for e, experiment in enumerate(self.experiments):
                found[f"{entry.name}[{experiment}]"] = first + e * len(self.local_entries) + j
        return found


def _inside(guess: np.ndarray, lower: np.ndarray, upper: np.ndarray, log: np.ndarray) -> np.ndarray:
    """The guessed size where it lies well inside the range, and otherwise a central value."""
    size = np.where(np.isnan(guess), 1.0, guess)
    with np.errstate(invalid="ignore"):
        middle = np.where(log & (lower > 0), np.sqrt(lower * upper), (lower + upper) / 2)
    fits = log & ~np.isnan(guess) & (size > lower) & (size < 0.7 * upper)
    one_sided = np.where(np.isfinite(upper), upper - size, np.maximum(lower, 0) + size)
    return np.where(fits, size, np.where(np.isfinite(upper - lower), middle, one_sided))
