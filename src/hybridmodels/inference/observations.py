"""The measured values as flat arrays, and where a program's outputs for them are."""

from collections.abc import Callable, Mapping, Sequence
from types import ModuleType
from typing import NamedTuple

import numpy as np

from hybridmodels.expressions import Name
from hybridmodels.simulation.batches import BatchLayout, Bucket, Samples, pack
from hybridmodels.simulation.columns import Columns

from .likelihood import FAMILIES, AnyArray, Derivatives, Family
from .noise import Noise, root_mean_square

_CHUNK = 16_384  # observations whose intermediate arrays stay in the processor's cache
_FAINT = 1e-4  # of a column's size: down to here the solver's error is relative to the value
_PADDED_PATH = 256  # samples: single paths up to this length share a compiled program

Index = slice | np.ndarray


def data_terms(
    family: Family,
    observed: AnyArray,
    mean: AnyArray,
    sigma: AnyArray,
    side: AnyArray,
    exact: AnyArray,
    xp: ModuleType = np,
) -> AnyArray:
    """What each observation adds to the objective: its negative log-likelihood.

    An `exact` value adds only what it costs to miss it, and so rewards no small sigma.
    """
    terms = family.negative_log_likelihood(observed, mean, sigma, side, xp)
    if exact is None:
        return terms
    perfect = family.negative_log_likelihood(observed, observed, sigma, side, xp)
    return terms - xp.where(exact, perfect, 0.0)


class Observations(NamedTuple):
    """One entry for each measured value. Those of an experiment stand together.

    `mean` and `sigma` may have a first axis over starts.
    """

    observed: np.ndarray
    censored: np.ndarray | None
    """Which are only known to lie beyond the limit `observed`: under it, unless `is_above`."""
    weight: np.ndarray
    """How many times each counts; other than 1 in resamples, and in parts of the data."""
    experiment: np.ndarray
    row: np.ndarray
    quantity: np.ndarray
    noise_sd: np.ndarray
    """Which of `Unknowns.noise_sds` is its sigma; one past the last where an expression is."""
    size: np.ndarray
    """What the solver's relative error is relative to, in the units of sigma."""
    families: tuple[tuple[str, Index], ...]
    """The name of each noise family, with an index of its observations."""
    mean_at: list[np.ndarray]
    """For each bucket, the places of its observations' means in the flattened outputs."""
    sigma_at: list[np.ndarray] | None
    exact: np.ndarray | None = None
    """Values that are known rather than measured; see `exact.py`. They say nothing of the noise."""
    relative_sigma: np.ndarray | None = None
    """If sigma is not the noise sd itself, but the noise sd times this. It may be a stack."""
    is_above: np.ndarray | None = None

    @property
    def side(self) -> np.ndarray | None:
        """1 for a value below its limit, -1 for one above, and else 0. None if none is censored."""
        if self.censored is None or self.is_above is None:
            return self.censored
        return np.where(self.is_above, -1.0, 1.0) * self.censored

    def limits(self, quantity: int) -> tuple[float, float]:
        """The lowest limit of this quantity that a value lies below, and the highest above."""
        side = np.zeros(len(self.observed)) if self.side is None else self.side
        lower, upper = (self.observed[(self.quantity == quantity) & (side == s)] for s in (1, -1))
        return lower.min() if len(lower) else -np.inf, upper.max() if len(upper) else np.inf

    @property
    def readings(self) -> np.ndarray:
        """Which show the noise: those that are neither exact nor beyond a limit."""
        found = np.ones(len(self.observed), bool) if self.censored is None else ~self.censored
        return found if self.exact is None else found & ~self.exact

    def where_family(self, test: Callable[[Family], bool]) -> np.ndarray:
        """Which have a noise family that passes the test."""
        found = np.zeros(len(self.observed), bool)
        for name, own in self.families:
            found[own] = test(FAMILIES[name])
        return found

    def residuals(self, mean: np.ndarray) -> np.ndarray:
        """Observed minus predicted; the difference of logarithms under log-normal noise."""
        return self._by_family(lambda f, own: f.residual(self.observed[own], mean[..., own]))

    def standardised(self, mean: np.ndarray, sigma: np.ndarray) -> np.ndarray:
        """Residuals divided by sigma; for counts, by their standard deviation."""

        def of(family: Family, own: Index) -> np.ndarray:
            observed = self.observed[own]
            residuals = family.residual(observed, mean[own])
            if family.has_scale:
                return residuals / sigma[own]
            expected = family.derivatives(observed, mean[own], sigma[own], None, True)
            return residuals * np.sqrt(expected.mean_weight)

        return self._by_family(of)

    def terms(self, mean: np.ndarray, sigma: np.ndarray) -> np.ndarray:
        """`data_terms`, not yet weighted."""

        def of(family: Family, own: Index) -> np.ndarray:
            values = self.observed[own], mean[..., own], sigma[..., own]
            return data_terms(family, *values, _at(self.side, own), _at(self.exact, own))

        return self._by_family(of)

    def derivatives(
        self, mean: np.ndarray, sigma: np.ndarray, expected: bool = False
    ) -> Derivatives:
        """Of `terms`. With `expected`, the weights are Fisher's information."""

        def of(family: Family, own: Index) -> Derivatives:
            values = self.observed[own], mean[..., own], sigma[..., own]
            return family.derivatives(*values, _at(self.side, own), expected)

        found = Derivatives(*self._by_family(of))
        if self.exact is None:
            return found
        return found._replace(
            by_sigma=found.by_sigma - self.exact / sigma,
            sigma_weight=found.sigma_weight * ~self.exact,
        )

    def draw(self, mean: np.ndarray, sigma: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """New measurements from the noise models."""
        return self._by_family(lambda family, own: family.draw(mean[own], sigma[own], rng))

    def _by_family(self, function: Callable[[Family, Index], AnyArray]) -> AnyArray:
        """Call `function` for each family and its observations, and join the last axes."""
        parts = [function(FAMILIES[name], own) for name, own in self.families]
        if len(parts) == 1:
            return parts[0]
        found = np.empty((*np.shape(parts[0])[:-1], len(self.observed)))
        for (_, own), part in zip(self.families, parts):
            found[..., own] = part
        return found

    def take(self, index: Index) -> "Observations":
        """Some of them. `mean_at` and `sigma_at` still describe all."""
        fields = self._asdict().items()
        arrays = {name: x[..., index] for name, x in fields if isinstance(x, np.ndarray)}
        if len(self.families) == 1:
            return self._replace(**arrays)
        families = []
        for name, own in self.families:
            chosen = np.zeros(len(self.observed), bool)
            chosen[own] = True
            families.append((name, np.flatnonzero(chosen[index])))
        return self._replace(**arrays, families=tuple(families))

    def in_chunks(self) -> list[tuple[slice, "Observations"]]:
        """Runs of observations to work through one at a time, each with its place among all."""
        if len(self.observed) <= _CHUNK:
            return [(slice(None), self)]
        runs = (slice(first, first + _CHUNK) for first in range(0, len(self.observed), _CHUNK))
        return [(own, self.take(own)) for own in runs]


def _at(flags: np.ndarray | None, index: Index) -> np.ndarray | None:
    return None if flags is None else flags[index]


def gather(
    columns: Columns,
    measured: Mapping[str, np.ndarray],
    noise: Mapping[str, Noise],
    noise_sds: Sequence[str],
    single_bucket: bool,
    whole_paths: bool = False,
) -> tuple[BatchLayout, list[Bucket], Observations]:
    """The observations of a table, and the batches in which a program predicts them.

    The program's outputs are the measured quantities, and then the expressions that give a sigma.
    With `whole_paths` the other states follow, and all are computed at every row of the table.
    """
    data, each, count = columns.data, list(noise.values()), len(measured)
    table = np.stack(list(measured.values()), axis=1)
    rows = np.flatnonzero(whole_paths | ~np.isnan(table).all(axis=1))
    table = table[rows]
    expressions = list(dict.fromkeys(n.expression for n in each if n.expression is not None))
    outputs = [*map(Name, measured), *expressions]
    of_noise = range(count, len(outputs))
    if whole_paths:
        outputs += [Name(state) for state in columns.model.states if state not in measured]
    sigma_output = np.arange(count)  # without an expression it is the mean's, and is never read
    wanted = np.zeros((len(rows), len(outputs)), bool)
    wanted[:, :count] = ~np.isnan(table)
    for q, own in enumerate(each):
        if own.expression is not None:
            sigma_output[q] = count + expressions.index(own.expression)
            wanted[:, sigma_output[q]] |= wanted[:, q]
    samples = Samples(data.experiment_of_rows()[rows], data.time[rows], rows, wanted)
    least_width = _PADDED_PATH if whole_paths and len(data) == 1 else 1
    layout, buckets = pack(columns, outputs, samples, of_noise, single_bucket, least_width)

    mean_at, sigma_at, sample, quantity = [], [], [], []
    for bucket in buckets:
        place, q = np.nonzero(bucket.batch.wanted[..., :count].reshape(-1, count))
        mean_at.append(place * len(outputs) + q)
        sigma_at.append(place * len(outputs) + sigma_output[q])
        sample.append(bucket.samples.ravel()[place])
        quantity.append(q)
    sample, quantity = np.concatenate(sample), np.concatenate(quantity)
    observed = table[sample, quantity]
    numbers = [noise_sds.index(n.noise_sd) if n.noise_sd else len(noise_sds) for n in each]
    cells = columns, list(measured), rows[sample], quantity
    below, above = _flagged(data.below, *cells), _flagged(data.above, *cells)
    observations = Observations(
        observed=observed,
        censored=below if above is None else above if below is None else below | above,
        is_above=above,
        weight=np.ones(len(sample)),
        experiment=samples.experiment[sample],
        row=rows[sample],
        quantity=quantity,
        noise_sd=np.array(numbers)[quantity],
        size=_sizes(table, each, observed, quantity),
        families=_families(each, quantity),
        mean_at=mean_at,
        sigma_at=sigma_at if expressions else None,
    )
    return layout, buckets, observations


def places_of_states(
    states: Sequence[str], layout: BatchLayout, buckets: Sequence[Bucket]
) -> np.ndarray:
    """For `whole_paths`: where each state at each row is in the buckets' outputs, end to end."""
    rows = np.concatenate([bucket.samples.ravel() for bucket in buckets])
    _, first = np.unique(rows, return_index=True)  # padding only repeats a row
    outputs = np.array([layout.outputs.index(Name(state)) for state in states], int)
    return first[:, None] * len(layout.outputs) + outputs


def _flagged(
    masks: Mapping[str, np.ndarray],
    columns: Columns,
    names: Sequence[str],
    row: np.ndarray,
    quantity: np.ndarray,
) -> np.ndarray | None:
    """Which observations are marked in the `masks` of their columns; None if none is."""
    if masks.keys().isdisjoint(columns.measured.values()):
        return None
    none = np.zeros(len(columns.data.time), bool)
    flags = [masks.get(columns.measured[name], none) for name in names]
    return np.stack(flags, axis=1)[row, quantity]


def _sizes(
    table: np.ndarray, noise: Sequence[Noise], observed: np.ndarray, quantity: np.ndarray
) -> np.ndarray:
    """`Observations.size`. `table` has a column for each quantity."""
    of_column = np.array([root_mean_square(column) for column in table.T])
    sizes = np.where(of_column > 0, of_column, of_column.max() or 1.0)[quantity]
    for q, own in enumerate(noise):
        family = FAMILIES[own.family]
        if family.log_scale or not family.has_scale:
            sizes[quantity == q] = 1.0 if family.log_scale else 0.0
        elif own.noise_sd is None:  # an expression may follow the value down through many decades
            index = quantity == q
            sizes[index] = np.maximum(np.abs(observed[index]), _FAINT * sizes[index])
    return sizes


def _families(noise: Sequence[Noise], quantity: np.ndarray) -> tuple[tuple[str, Index], ...]:
    names = [own.family for own in noise]
    if len(set(names)) == 1:
        return ((names[0], slice(None)),)
    return tuple(
        (name, np.flatnonzero((np.array(names) == name)[quantity])) for name in dict.fromkeys(names)
    )
