"""The measured values as flat arrays, and where a program's outputs for them are."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from hybridmodels.dynamics.batches import Bucket, Plan, Samples, pack
from hybridmodels.dynamics.columns import Columns
from hybridmodels.dynamics.inputs import experiment_of_rows
from hybridmodels.equations import Name

from .likelihood import SCALE_FAMILIES
from .noise import Noise, size

_PART = 16_384  # cells whose intermediate arrays stay in the processor's cache


class Cells(NamedTuple):
    """One entry for each measured value. Those of an experiment stand together."""

    observed: np.ndarray
    below: np.ndarray | None
    weight: np.ndarray
    """How many times it counts; other than 1 only in resamples."""
    experiment: np.ndarray
    row: np.ndarray
    quantity: np.ndarray
    deviation: np.ndarray
    """Which deviation sets its spread; one past the last where an expression does."""
    size: np.ndarray
    """What the solver's relative error is relative to, in the units of the spread."""
    families: tuple[tuple[str, Any], ...]
    """Each noise family with an index of its cells."""
    mean_at: list[np.ndarray]
    """For each bucket, the places of its cells in the flattened outputs."""
    spread_at: list[np.ndarray] | None
    exact: np.ndarray | None = None
    """Values that are known rather than measured; see `exact.py`. They say nothing of the noise."""

    @property
    def readings(self) -> np.ndarray:
        """Which cells show the noise: those that are neither exact nor below a limit."""
        found = np.ones(len(self.observed), bool) if self.below is None else ~self.below
        return found if self.exact is None else found & ~self.exact

    def take(self, index: np.ndarray) -> "Cells":
        """Some of the cells, for the functions of `likelihood`."""
        arrays = {name: x[index] for name, x in self._asdict().items() if isinstance(x, np.ndarray)}
        families = self.families
        if len(families) > 1:
            families = tuple((kind, np.flatnonzero(np.isin(index, own))) for kind, own in families)
        return self._replace(**arrays, families=families)


def in_parts(cells: Cells) -> list[tuple[slice, Cells]]:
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
    deviations: Sequence[str],
    single: bool,
) -> tuple[Plan, list[Bucket], Cells]:
    data, each = columns.data, list(noise.values())
    table = np.stack(list(measured.values()), axis=1)
    rows = np.flatnonzero(~np.isnan(table).all(axis=1))
    table, count = table[rows], len(measured)
    spreads = list(dict.fromkeys(n.expression for n in each if n.expression is not None))
    # A quantity without such an expression points at itself, which is never read.
    spread_of = np.array(
        [
            q if n.expression is None else count + spreads.index(n.expression)
            for q, n in enumerate(each)
        ]
    )
    wanted = np.zeros((len(rows), count + len(spreads)), bool)
    wanted[:, :count] = ~np.isnan(table)
    for q, output in enumerate(spread_of):
        wanted[:, output] |= wanted[:, q]
    samples = Samples(experiment_of_rows(data)[rows], data.time[rows], rows, wanted)
    outputs = [*map(Name, measured), *spreads]
    plan, buckets = pack(columns, outputs, samples, range(count, len(outputs)), single)

    mean_at, spread_at, sample, quantity = [], [], [], []
    for bucket in buckets:
        place, q = np.nonzero(bucket.batch.wanted[..., :count].reshape(-1, count))
        mean_at.append(place * len(outputs) + q)
        spread_at.append(place * len(outputs) + spread_of[q])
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
    index = [deviations.index(n.deviation) if n.deviation else len(deviations) for n in each]
    deviation = np.array(index)[quantity]
    # An expression may follow the value down through many decades; a deviation cannot.
    sizes = np.where(deviation < len(deviations), sizes, np.maximum(np.abs(observed), 1e-4 * sizes))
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
    cells = Cells(
        observed, below, np.ones(len(sample)), samples.experiment[sample], rows[sample], quantity,
        deviation, sizes, families, mean_at, spread_at if spreads else None,
    )  # fmt: skip
    return plan, buckets, cells
