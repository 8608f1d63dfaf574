"""Pad experiments into a few buckets of arrays, for one compiled program to run through."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from hybridmodels.data import DataError
from hybridmodels.expressions import Expr
from hybridmodels.models.dependencies import Code, inputs_of

from .columns import Columns
from .dose_tables import DoseArrays, DoseRows, most_repeats, read_doses
from .inputs import Input, pieces, read_input
from .kelvin import check_temperatures
from .restarts import Restarts

_SLACK = 2000  # samples of padding that are never worth another bucket


@dataclass(frozen=True)
class BatchLayout:
    """What a program computes at each sample, and where it finds each input in a `Batch`."""

    outputs: tuple[Expr, ...]
    constant: tuple[str, ...]  # inputs with one value for each experiment
    varying: tuple[str, ...]  # those that change in time, and that the solver reads
    per_sample: tuple[str, ...]  # those that change in time, and that an output reads
    unread: tuple[str, ...]  # all that a Python model may ask for; NaN unless it is `constant`
    code: Code | None
    starts_early: bool = False  # whether a model with states is sampled before time 0


class Samples(NamedTuple):
    """Where outputs are wanted, sorted by experiment and then by time."""

    experiment: np.ndarray
    time: np.ndarray
    row: np.ndarray | None = None  # in the table, if they come from it
    wanted: np.ndarray | None = None  # (samples, outputs); all by default


class Batch(NamedTuple):
    """The arrays of some experiments, along the first axis. What a model does not need is None.

    They are NumPy's until a program is traced with them, and then JAX's.
    """

    ts: Any  # distinct times, the last one repeated as padding
    stop: Any  # for each sample, its place in `ts`
    wanted: Any  # for each sample and output, whether it counts
    constant: Any  # the values of the inputs that `BatchLayout` names
    per_sample: Any
    knots: Any  # these two are as in `Schedule`
    pieces: Any
    doses: tuple[DoseArrays, ...]  # for each statement
    paths: Any = None  # for each stochastic path: the seed, the experiment and its own number
    restarts: Restarts | None = None


class Bucket(NamedTuple):
    """Experiments of like length, padded to the same number of samples."""

    experiments: np.ndarray
    samples: np.ndarray  # (experiments, width): which sample each place holds
    real: np.ndarray  # False in the padding
    batch: Batch


def _padded_rows(
    offsets: np.ndarray, chosen: np.ndarray, least_width: int = 1
) -> tuple[np.ndarray, np.ndarray]:
    """For each chosen segment, a row of its indices that repeats the last; and which are real."""
    first, end = offsets[chosen, None], offsets[chosen + 1, None]
    index = first + np.arange(max((end - first).max(), least_width))
    return np.minimum(index, end - 1), index < end


def _group(lengths: np.ndarray, slack: int) -> list[np.ndarray]:
    """The experiments of each bucket, given how many samples each experiment has.

    Each bucket costs a compilation and padding costs no solver steps, so a bucket takes as many as
    it can, from the longest down, until padding would more than double its size.
    """
    waiting, groups = np.flatnonzero(lengths), []
    if lengths.max() * len(waiting) <= slack:
        return [waiting]
    waiting = waiting[np.argsort(-lengths[waiting], kind="stable")]
    while len(waiting):
        padded = lengths[waiting[0]] * np.arange(1, len(waiting) + 1)
        count = np.flatnonzero(padded <= 2 * np.cumsum(lengths[waiting]) + slack)[-1] + 1
        groups.append(np.sort(waiting[:count]))
        waiting = waiting[count:]
    return groups


def at_samples(each: Input, samples: Samples, offsets: np.ndarray) -> np.ndarray:
    """An input at each sample: the sample's own cell, or else from its course in time."""
    values = np.full(len(samples.time), np.nan) if samples.row is None else each.cells[samples.row]
    for experiment in np.unique(samples.experiment[np.isnan(values)]):
        own = slice(*offsets[experiment : experiment + 2])
        gaps = np.isnan(values[own])
        values[own][gaps] = each.at(experiment, samples.time[own][gaps])
    return values


def _stated_error(each: Input, samples: Samples, needed: np.ndarray) -> np.ndarray:
    """A column that only the noise reads, at each sample. It is never interpolated."""
    assert samples.row is not None
    values = each.cells[samples.row]
    gaps = np.isnan(values) & needed
    if gaps.any():
        raise DataError(
            f"{each.data.where(samples.row[gaps.argmax()])}: {each.name!r} is empty, but the noise "
            "model needs it for the measurement in this row. Fill it in."
        )
    return np.where(needed, values, values[needed][0])


def pack(
    columns: Columns,
    outputs: Sequence[Expr],
    samples: Samples,
    of_noise: Collection[int] = (),
    single: bool = False,
    least_width: int = 1,
) -> tuple[BatchLayout, list[Bucket]]:
    """Read the inputs and doses that these outputs need, and pad the experiments into buckets.

    `of_noise` says which of the outputs belong to noise models, and `single` makes one bucket.
    Tables that are padded to the same `least_width` of samples can share a compiled program.
    """
    data, dependencies, model = columns.data, columns.dependencies, columns.model
    if model.equations:
        check_temperatures(model.equations, columns)
    solving = sorted(filter(dependencies.is_input, dependencies.solving))
    inputs = {
        name: read_input(columns, name) for name in solving + inputs_of(dependencies, outputs)
    }
    constants = {name: each.constants() for name, each in inputs.items()}
    constant = {name: values for name, values in constants.items() if values is not None}
    varying = [inputs[name] for name in solving if name not in constant]
    for name in dependencies.as_constants - set(constant):
        raise DataError(
            f"{name!r} changes within an experiment of {data.source}, so covariates[{name!r}] has "
            f"no one value. Read args[{name!r}] inside the vector field that solver.solve is "
            "given, or solver.inputs(t). If these are separate runs, add an 'experiment' column."
        )

    offsets = np.searchsorted(samples.experiment, np.arange(len(data) + 1))
    wanted = samples.wanted
    if wanted is None:
        wanted = np.ones((len(samples.time), len(outputs)), bool)
    measuring = [dependencies.measuring(output) for output in outputs]
    per_sample = {}
    for name in inputs.keys() - constant.keys():
        users = [i for i, reached in enumerate(measuring) if name in reached]
        if users and name not in solving and all(i in of_noise for i in users):
            per_sample[name] = _stated_error(inputs[name], samples, wanted[:, users].max(axis=1))
        elif users:
            per_sample[name] = at_samples(inputs[name], samples, offsets)
    per_sample = dict(sorted(per_sample.items()))

    # Replicates share a stop of the solver: `new` marks the first sample at each.
    new = np.ones(len(samples.time), bool)
    new[1:] = samples.time[1:] != samples.time[:-1]
    new[offsets[offsets < len(new)]] = True
    stop = new.cumsum() - 1
    has_replicates = not new.all()
    stop_offsets = np.searchsorted(samples.experiment[new], np.arange(len(data) + 1))
    ends = np.zeros(len(data))
    if any(dose.period for dose in model.doses):
        np.maximum.at(ends, samples.experiment, samples.time)
    doses = [
        (
            dose.column and read_doses(columns, dose),
            dose.period and most_repeats(columns, dose, ends),
        )
        for dose in model.doses
    ]

    def as_columns(named: dict[str, np.ndarray], index: np.ndarray) -> np.ndarray | None:
        return np.array([*named.values()]).T[index] if named else None

    def bucket(chosen: np.ndarray) -> Bucket:
        index, real = _padded_rows(offsets, chosen, least_width)
        ts, stops = samples.time[index], None
        if has_replicates:
            ts = samples.time[new][_padded_rows(stop_offsets, chosen, least_width)[0]]
            stops = (stop[index] - stop[index[:, :1]]).astype(np.int32)
        knots, tables = _varying(varying, chosen) if varying else (None, None)
        batch = Batch(
            ts=ts,
            stop=stops,
            wanted=wanted[index] & real[..., None],
            constant=as_columns(constant, chosen),
            per_sample=as_columns(per_sample, index),
            knots=knots,
            pieces=tables,
            doses=tuple(dose_arrays(*each, chosen, len(data)) for each in doses),
        )
        return Bucket(chosen, index, real, batch)

    lengths = np.diff(offsets)
    layout = BatchLayout(
        tuple(outputs),
        tuple(constant),
        tuple(each.name for each in varying),
        tuple(per_sample),
        dependencies.offered,
        dependencies.code,
        bool(model.states and (samples.time < 0).any()),
    )
    slack = _SLACK * max(1, len(model.states) // 5)  # a large model takes longer to compile
    groups = [np.flatnonzero(lengths)] if single else _group(lengths, slack)
    return layout, list(map(bucket, groups))


def _varying(inputs: list[Input], chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`Batch.knots` and `Batch.pieces` of the chosen experiments. Padding lies at infinity."""
    found = [pieces(inputs, experiment) for experiment in chosen]
    width = max(len(knots) for knots, _ in found)
    knots = np.full((len(chosen), width), np.inf)
    tables = np.zeros((len(chosen), width + 1, 3, len(inputs)))
    for i, (own, table) in enumerate(found):
        knots[i, : len(own)] = own
        tables[i] = table[-1]
        tables[i, : len(table)] = table
    return knots, tables


def dose_arrays(rows: Any, repeats: Any, chosen: np.ndarray, count: int) -> DoseArrays:
    """For the `chosen` of `count` experiments, from `read_doses` and `most_repeats` or None."""
    if rows is not None:
        index, real = _padded_rows(np.searchsorted(rows.experiment, np.arange(count + 1)), chosen)
        fields = zip(rows[1:], (np.inf, 1.0, 0.0, 0.0))
        padded = (
            x if x is None else np.where(real, np.append(x, 0)[index], fill) for x, fill in fields
        )
        rows = DoseRows(None, *padded)
    if repeats is not None:
        repeats = np.tile(np.arange(float(repeats[chosen].max())), (len(chosen), 1))
    return DoseArrays(rows, repeats)
