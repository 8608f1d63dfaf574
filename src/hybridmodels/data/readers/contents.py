"""A table's columns as numbers, with replicate columns in rows of their own."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from hybridmodels.data.dataset import listing, quoted
from hybridmodels.data.table import Cell, Column, Table, as_text, check_size

from .cells import Blocks, NumberReader, Numbers

Labelled = tuple[list[str], np.ndarray]
"""The distinct labels of a column, and each row's place among them."""


@dataclass
class Contents:
    """The columns of a Dataset, before its rows are sorted."""

    columns: dict[str, np.ndarray] = field(default_factory=dict)
    below: dict[str, np.ndarray] = field(default_factory=dict)
    above: dict[str, np.ndarray] = field(default_factory=dict)
    units: dict[str, str] = field(default_factory=dict)
    unreadable: dict[str, str] = field(default_factory=dict)

    @property
    def names(self) -> list[str]:
        return [*self.columns, *self.unreadable]

    def add(self, name: str, numbers: Numbers) -> None:
        """Keep a column's values under `name`, with its limits and unit if it has any."""
        self.columns[name] = numbers.values
        for masks, mask in ((self.below, numbers.below), (self.above, numbers.above)):
            masks.pop(name, None)
            if mask is not None and mask.any():
                masks[name] = mask
        if numbers.unit:
            self.units[name] = numbers.unit

    def get(self, name: str) -> Numbers:
        unit, above = self.units.get(name, ""), self.above.get(name)
        return Numbers(self.columns[name], self.below.get(name), unit, above=above)

    def drop(self, name: str) -> None:
        for held in (self.columns, self.below, self.above, self.units, self.unreadable):
            held.pop(name, None)

    def refuse(self, name: str, message: str) -> None:
        """Drop a column, and keep the error `message` to raise if a model should use it."""
        self.drop(name)
        self.unreadable[name] = message

    def rename(self, old: str, new: str) -> None:
        self.drop(new)
        for held in (self.columns, self.below, self.above, self.units, self.unreadable):
            if old in held:
                held[new] = held.pop(old)  # pyright: ignore[reportArgumentType]

    def mapped(self, change: Callable[[np.ndarray], np.ndarray]) -> "Contents":
        """With each array of values, and each mask, put through `change`."""
        held = self.columns, self.below, self.above
        columns, below, above = ({name: change(x) for name, x in own.items()} for own in held)
        return Contents(columns, below, above, dict(self.units), dict(self.unreadable))


def combined(
    pieces: list[Numbers], combine: Callable[[list[np.ndarray]], np.ndarray], unit: str
) -> Numbers:
    """One column from several, whose values and masks are each put through `combine`."""

    def masks(own: list[np.ndarray | None]) -> np.ndarray | None:
        if all(mask is None for mask in own):
            return None
        sizes = (len(piece.values) for piece in pieces)
        return combine([np.zeros(n, bool) if m is None else m for m, n in zip(own, sizes)])

    below, above = masks([x.below for x in pieces]), masks([x.above for x in pieces])
    return Numbers(combine([piece.values for piece in pieces]), below, unit, above=above)


def number_labels(cells: list[Cell] | np.ndarray) -> Labelled:
    """The distinct labels in order of appearance, and each row's number; -1 for an empty cell."""
    if isinstance(cells, np.ndarray) and cells.dtype.kind in "fmM":
        starts = np.flatnonzero(np.r_[True, cells[1:] != cells[:-1]])  # labels come in blocks
        values, first, inverse = np.unique(cells[starts], return_index=True, return_inverse=True)
        order = np.argsort(first)
        names, codes = number_labels([as_text(x).replace("NaT", "") for x in values[order]])
        return names, codes[np.argsort(order)][inverse].repeat(np.diff(starts, append=len(cells)))
    if isinstance(cells, Blocks):
        names, codes = number_labels(cells.words)
        return names, codes.repeat(cells.counts)
    labels = {"": -1}
    found = {c: labels.setdefault(as_text(c), len(labels) - 1) for c in dict.fromkeys(cells)}
    return list(labels)[1:], np.fromiter(map(found.__getitem__, cells), np.int64, len(cells))


def read_columns(
    table: Table, reader: NumberReader, labelled: Mapping[str, Labelled]
) -> tuple[Contents, dict[str, Column], dict[str, list[Numbers]]]:
    """The columns as numbers; those that hold text; and the further replicates of each.

    One that cannot be read is an error only once a model uses it. The `labelled` columns have been
    numbered already, so each of their labels is read once.
    """
    contents, texts, further = Contents(), {}, {}
    places: dict[str, list[int]] = {}
    _name_in_full(table)
    for i, column in enumerate(table.columns):
        places.setdefault(column.name, []).append(i)
    counts = [len(own) for own in places.values()]
    for name, own in places.items():
        columns = [table.columns[i] for i in own]
        if name in labelled and len(own) == 1:
            _add_labels(table, columns[0], labelled[name], reader, contents)
            continue
        read = [reader.read(column) for column in columns]
        first = read[0]
        has_limits = first.below is not None or first.above is not None
        if len(own) == 1 and (first.faults or first.notes or has_limits):
            texts[name] = columns[0]
        # In `A,sd,B,sd` the two `sd` are no replicates; in `A,B,A,B` all are.
        is_apart = own[-1] - own[0] >= len(own) and counts.count(len(own)) == 1
        if len(overs := [*dict.fromkeys(column.over for column in columns)]) > 1:
            contents.refuse(
                name,
                f"{table.source} has {quoted(name)} under {listing(overs)}. If these are separate "
                "runs, put them one below another, with a column 'experiment'. If they are "
                "replicates, remove the row above the header.",
            )
        elif (
            is_apart
            or len({numbers.unit for numbers in read} - {""}) > 1
            or len({column.unit for column in columns}) > 1
        ):
            cure = " ".join(f"--column '{name}=#{table.columns[i].position or i + 1}'" for i in own)
            contents.refuse(
                name,
                f"{table.source} has more than one column named {quoted(name)}: "
                f"{listing([column.header for column in columns])}. Replicates stand side by side "
                f"and have one unit. Otherwise choose one, with a flag among {cure}.",
            )
        elif faulty := [(c, numbers.faults) for c, numbers in zip(columns, read) if numbers.faults]:
            column, faults = faulty[0]
            contents.refuse(name, table.fault(min(faults), column, faults[min(faults)]))
        else:
            contents.add(name, replace(first, unit=max(numbers.unit for numbers in read)))
            table.notes += dict.fromkeys(note for numbers in read for note in numbers.notes)
            if len(own) > 1:
                further[name] = read[1:]
                table.notes.append(f"Column {quoted(name)}: {len(own)} columns are replicates.")
    return contents, texts, further


def _name_in_full(table: Table) -> None:
    """Keep `CO2(aq)` and `CO2(g)` apart: where one name has several, brackets are no unit."""
    units: dict[str, set[str]] = {}
    for column in table.columns:
        units.setdefault(column.name, set()).add(column.unit)
    for column in table.columns:
        if len(units[column.name]) > 1 and column.header == f"{column.name}({column.unit})":
            column.name, column.unit = column.header, ""


def _add_labels(
    table: Table, column: Column, labels: Labelled, reader: NumberReader, contents: Contents
) -> None:
    names, codes = labels
    numbers = reader.read(replace(column, cells=[*names]))
    if numbers.faults:
        code = min(numbers.faults)
        row = int((codes == code).argmax())
        contents.refuse(column.name, table.fault(row, column, numbers.faults[code]))
    else:
        contents.add(column.name, combined([numbers], lambda x: x[0][codes], numbers.unit))


def add_replicates(
    table: Table, contents: Contents, further: dict[str, list[Numbers]]
) -> np.ndarray:
    """Give each further replicate a row under that of its first. Returns each row's old place.

    Other columns are empty there, so that nothing is dosed or counted twice.
    """
    size, width = len(table.lines), 1 + max(map(len, further.values()))
    check_size(table.source, size * width, len(contents.columns))
    kept = np.zeros((size, width), bool)
    kept[:, 0] = True
    for own in further.values():
        for i, numbers in enumerate(own, 1):
            kept[:, i] |= ~np.isnan(numbers.values)
    empty = Numbers(np.full(size, np.nan))
    for name in list(contents.columns):
        own = [contents.get(name), *further.get(name, ())]
        own += [empty] * (width - len(own))
        contents.add(name, combined(own, lambda x: np.stack(x, axis=1)[kept], own[0].unit))
    return np.nonzero(kept)[0]


def read_by_label(
    column: Column, labels: list[str], codes: np.ndarray, reader: NumberReader
) -> Numbers:
    """A column that holds several quantities, each with its own `--limit`. `codes` number them."""
    numbers = reader.read(column)
    for code, label in enumerate(labels):
        if label in reader.limits:
            own, rows = reader.read(replace(column, name=label)), codes == code
            faults = {row: why for row, why in numbers.faults.items() if not rows[row]}
            faults |= {row: why for row, why in own.faults.items() if rows[row]}
            notes = numbers.notes
            numbers = combined([own, numbers], lambda x, r=rows: np.where(r, *x), numbers.unit)
            numbers.faults, numbers.notes = faults, notes
    return numbers
