"""The measured values as flat arrays, and where a program's outputs for them are."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from hybridmodels.expressions import Name
from hybridmodels.simulation.batches import BatchLayout, Bucket, Samples, pack
from hybridmodels.simulation.columns import Columns
from hybridmodels.simulation.inputs import experiment_of_rows

from .likelihood import SCALE_FAMILIES
from .noise import Noise, size

_PART = 16_384  # cells whose intermediate arrays stay in the processor's cache


class Observations(NamedTuple):
    """One entry for each measured value. Those of an experiment stand together."""

    observed: np.ndarray
    below: np.ndarray | None
    weight: np.ndarray
    """How many times it counts; other than 1 only in resamples."""
    experiment: np.ndarray
    row: np.ndarray
    quantity: np.ndarray
    noise_sd: np.ndarray
    """Which deviation sets its spread; one past the last where an expression does."""
    size: np.ndarray
    """What the solver's relative error is relative to, in the units of the spread."""
    families: tuple[tuple[str, Any], ...]
    """Each noise family with an index of its cells."""
    mean_at: list[np.ndarray]
    """For each bucket, the places of its cells in the flattened outputs."""
    sigma_at: list[np.ndarray] | None
    exact: np.ndarray | None = None
    """Values that are known rather than measured; see `exact.py`. They say nothing of the noise."""

    @property
    def readings(self) -> np.ndarray:
        """Which cells show the noise: those that are neither exact nor below a limit."""
        found = np.ones(len(self.observed), bool) if self.below is None else ~self.below
        return found if self.exact is None else found & ~self.exact

    def take(self, index: np.ndarray) -> "Observations":
        """Some of the cells, for the functions of `likelihood`."""
        arrays = {name: x[index] for name, x in self._asdict().items() if isinstance(x, np.ndarray)}
        families = self.families
        if len(families) > 1:
            families = tuple((kind, np.flatnonzero(np.isin(index, own))) for kind, own in families)
        return self._replace(**arrays, families=families)


def in_parts(cells: Observations) -> list[tuple[slice, Observations]]:
    """Runs of cells to work through one at a time, each with its place among all."""
    if len(cells.observed) <= _PART:
        return [(slice(None), cells)]

    def within(index: Any, own: slice) -> Any:
        if isinstance(index, slice):
            return index
        return index[slice(*np.searchsorted(index, [own.start, own.stop]))] - own.start

    found = []
    for first in range(0, len(cells.observed), _PART):
        own = slice(first, first + _PART)
        arrays = {name: x[own] for name, x in cells._asdict().items() if isinstance(x, np.ndarray)}
        families = tuple((family, within(index, own)) for family, index in cells.families)
        found.append((own, cells._replace(**arrays, families=families)))
    return found


def gather(
    columns: Columns,
    measured: Mapping[str, np.ndarray],
    noise: Mapping[str, Noise],
    noise_sds: Sequence[str],
    single: bool,
) -> tuple[BatchLayout, list[Bucket], Observations]:
    data, each = columns.data, list(noise.values())
    table = np.stack(list(measured.values()), axis=1)
    rows = np.flatnonzero(~np.isnan(table).all(axis=1))
    table, count = table[rows], len(measured)
    sigmas = list(dict.fromkeys(n.expression for n in each if n.expression is not None))
    # A quantity without such an expression points at itself, which is never read.
    sigma_of = np.array(
        [
            q if n.expression is None else count + sigmas.index(n.expression)
            for q, n in enumerate(each)
        ]
    )
    wanted = np.zeros((len(rows), count + len(sigmas)), bool)
    wanted[:, :count] = ~np.isnan(table)
    for q, output in enumerate(sigma_of):
        wanted[:, output] |= wanted[:, q]
    samples = Samples(experiment_of_rows(data)[rows], data.time[rows], rows, wanted)
    outputs = [*map(Name, measured), *sigmas]
    layout, buckets = pack(columns, outputs, samples, range(count, len(outputs)), single)

    mean_at, sigma_at, sample, quantity = [], [], [], []
    for bucket in buckets:
        place, q = np.nonzero(bucket.batch.wanted[..., :count].reshape(-1, count))
        mean_at.append(place * len(outputs) + q)
        sigma_at.append(place * len(outputs) + sigma_of[q])
        sample.append(bucket.samples.ravel()[place])
        quantity.append(q)
    sample, quantity = np.concatenate(sample), np.concatenate(quantity)
    observed, below = table[sample, quantity], None
    if not data.below.keys().isdisjoint(columns.measured.values()):
        none = np.zeros(len(data.time), bool)
        flags = np.stack(
            [data.below.get(columns.measured[name], none) for name in measured], axis=1
        )
        below = flags[rows[sample], quantity]

    sizes = np.array([size(column) for column in table.T])
    sizes = np.where(sizes > 0, sizes, sizes.max() or 1.0)[quantity]
    index = [noise_sds.index(n.noise_sd) if n.noise_sd else len(noise_sds) for n in each]
    noise_sd = np.array(index)[quantity]
    # An expression may follow the value down through many decades; a deviation cannot.
    sizes = np.where(noise_sd < len(noise_sds), sizes, np.maximum(np.abs(observed), 1e-4 * sizes))
    kinds = dict.fromkeys(n.family for n in each)
    families = tuple(
        (kind, np.flatnonzero(np.array([n.family == kind for n in each])[quantity]))
        if len(kinds) > 1
        else (kind, slice(None))
        for kind in kinds
    )
    for kind, own in families:
        if kind == "lognormal" or kind not in SCALE_FAMILIES:
            sizes[own] = float(kind == "lognormal")
    cells = Observations(
        observed, below, np.ones(len(sample)), samples.experiment[sample], rows[sample], quantity,
        noise_sd, sizes, families, mean_at, sigma_at if sigmas else None,
    )  # fmt: skip
    return layout, buckets, cells
