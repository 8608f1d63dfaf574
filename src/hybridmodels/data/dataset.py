"""The table that every source of data is read into."""

import shlex
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np


class DataError(ValueError):
    """Data that cannot be read; the message names the place and the cure."""


@dataclass(frozen=True, eq=False, repr=False)
class Dataset:
    """Columns of numbers, with rows sorted by experiment and then by time."""

    names: tuple[str, ...]
    """The experiments, in order of first appearance."""
    offsets: np.ndarray
    """Experiment `i` has the rows `offsets[i]:offsets[i + 1]`."""
    time: np.ndarray
    columns: dict[str, np.ndarray]
    """NaN where nothing was measured, and the limit where a cell says `<limit` or `>limit`."""
    below: dict[str, np.ndarray] = field(default_factory=dict)
    """Which cells say `<limit`, for the columns that have any."""
    units: dict[str, str] = field(default_factory=dict)
    time_origin: str = "as given"
    unreadable: dict[str, str] = field(default_factory=dict)
    """Why a column is not in `columns`: the error to raise if a model uses it."""
    notes: tuple[str, ...] = ()
    """What was skipped or assumed while reading."""
    source: str = "the data"
    lines: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))
    """Where each row stands in the source."""
    line_word: str = "line"
    """What the source calls its rows."""
    labels: dict[str, tuple[tuple[str, ...], ...]] = field(default_factory=dict)
    """For each column with text in it, up to two of the labels in each experiment."""
    is_named: bool = True
    """False if the source has no names for its experiments."""
    above: dict[str, np.ndarray] = field(default_factory=dict)
    """Which cells say `>limit`, for the columns that have any."""
    dosing: dict[str, str] = field(default_factory=dict)
    """In NONMEM's layout, the column of each of AMT, RATE, ADDL, II, SS and CMT that it has."""
    compartments: tuple[str, ...] = ()
    """Where CMT is text, the names that its numbers stand for, from 1."""
    origins: tuple[str, ...] = ()
    """Time 0 of each experiment, unless the times are as given."""
    named_by: tuple[str, ...] = ()
    """The columns, other than `experiment`, that name the experiments."""
    splits: tuple[str, ...] = ()
    """The columns that divide an experiment into several time courses."""
    conditions: tuple[str, ...] = ()
    """The columns that are no measurements, since their table has no times or no experiments."""
    tables: tuple[tuple[str, str, int], ...] = ()
    """Where several were joined: each one's source, its word for a row, and what `lines` adds."""
    merged: tuple[str, ...] = ()
    """The columns in which one cell of a workbook stands for several rows."""
    checksums: dict[str, str] = field(default_factory=dict)
    """The SHA-256 of each file that was read, by its path."""
    read_with: dict[str, str] = field(default_factory=dict)
    """The options of `read_data` that were given, for reports."""

    def experiment_of_rows(self) -> np.ndarray:
        """For each row, its place among the `names`."""
        return np.arange(len(self)).repeat(self.offsets[1:] - self.offsets[:-1])

    def has_dose_schedules(self) -> bool:
        """Whether NONMEM's RATE, ADDL or SS make any dose more than a single bolus."""
        names = [self.dosing[item] for item in ("RATE", "ADDL", "SS") if item in self.dosing]
        return any(np.nan_to_num(self.columns[name]).any() for name in names)

    def check_not_merged(self, name: str | None, what: str) -> None:
        """Refuse a column of doses or measurements, if one cell would count as several."""
        if name in self.merged:
            raise DataError(
                f"{self.source}: {quoted(name)} has a cell that is merged over several rows, so "
                f"the time of that {what} is unclear. Unmerge it, and leave it in one row."
            )

    def where(self, row: int) -> str:
        """The place of a row in the source, such as `runs.csv, line 12`."""
        if not len(self.lines):
            return self.source
        line = self.lines[row]
        earlier = [table for table in self.tables if table[2] <= line]
        source, word, skipped = earlier[-1] if earlier else (self.source, self.line_word, 0)
        return f"{source}, {word} {line - skipped}"

    def place(self, row: int) -> str:
        """A row in words that need no file, such as `line 12, t = 4`."""
        parts = [f"{self.line_word} {self.lines[row]}"] if len(self.lines) else []
        if parts and self.tables:
            parts = [self.where(row)]
        if len(self) > 1:
            parts.append(
                f"experiment {self.names[np.searchsorted(self.offsets, row, 'right') - 1]}"
            )
        if self.time[row] or self.time.any() or not parts:
            parts.append(f"t = {self.time[row]:g}")
        return ", ".join(parts)

    def with_replicates(self, cells: np.ndarray) -> np.ndarray:
        """A column whose cells also stand in the rows made for replicates of the same line."""
        is_new = np.ones(len(cells), bool)
        if len(self.lines):
            is_new[1:] = self.lines[1:] != self.lines[:-1]
            is_new[self.offsets[:-1]] = True
        if is_new.all():
            return cells
        first = np.maximum.accumulate(np.where(is_new, np.arange(len(cells)), 0))
        return np.where(np.isnan(cells), cells[first], cells)

    def select(self, names: str | Iterable[str]) -> "Dataset":
        """Only these experiments, in the order given."""
        chosen = tuple(dict.fromkeys(map(str, [names] if isinstance(names, str) else names)))
        index = {name: i for i, name in enumerate(self.names)}
        unknown = [name for name in chosen if name not in index]
        if unknown or not chosen:
            cause = f"has no experiment {listing(unknown)}" if unknown else "needs an experiment"
            raise DataError(f"{self.source} {cause}. Choose from {listing(self.names)}.")
        blocks = [np.arange(*self.offsets[index[name] : index[name] + 2]) for name in chosen]
        rows = np.concatenate(blocks)
        return replace(
            self,
            names=chosen,
            offsets=read_only(np.cumsum([0, *map(len, blocks)])),
            time=read_only(self.time[rows]),
            columns={name: read_only(values[rows]) for name, values in self.columns.items()},
            below={name: read_only(m[rows]) for name, m in self.below.items() if m[rows].any()},
            above={name: read_only(m[rows]) for name, m in self.above.items() if m[rows].any()},
            lines=read_only(self.lines[rows]) if len(self.lines) else self.lines,
            labels={c: tuple(own[index[n]] for n in chosen) for c, own in self.labels.items()},
            origins=tuple(self.origins[index[name]] for name in chosen) if self.origins else (),
        )

    def followed_by(self, other: "Dataset") -> "Dataset":
        """With the experiments of another table after its own. A column that one lacks is empty."""

        def stacked(
            ours: dict[str, np.ndarray], theirs: dict[str, np.ndarray], empty: float | bool
        ) -> dict[str, np.ndarray]:
            both = (ours, len(self.time)), (theirs, len(other.time))
            return {
                name: read_only(
                    np.concatenate([own.get(name, np.full(size, empty)) for own, size in both])
                )
                for name in ours | theirs
            }

        ours, theirs = (x.tables or ((x.source, x.line_word, 0),) for x in (self, other))
        skip, has_lines = int(self.lines.max(initial=0)) + 1, len(self.lines) and len(other.lines)
        lists = ("named_by", "splits", "conditions", "merged", "notes")
        return replace(
            self,
            names=self.names + other.names,
            offsets=read_only(np.append(self.offsets, self.offsets[-1] + other.offsets[1:])),
            time=read_only(np.append(self.time, other.time)),
            columns=stacked(self.columns, other.columns, np.nan),
            below=stacked(self.below, other.below, False),
            above=stacked(self.above, other.above, False),
            units=other.units | self.units,
            unreadable=other.unreadable | self.unreadable,
            source=", ".join(dict.fromkeys((self.source, other.source))),
            lines=read_only(np.append(self.lines, other.lines + skip))
            if has_lines
            else self.lines[:0],
            tables=ours + tuple((source, word, first + skip) for source, word, first in theirs),
            labels={
                name: self.labels.get(name, ((),) * len(self))
                + other.labels.get(name, ((),) * len(other))
                for name in self.labels | other.labels
            },
            checksums=self.checksums | other.checksums,
            dosing=other.dosing | self.dosing,
            origins=self.origins + other.origins if self.origins and other.origins else (),
            **{
                key: tuple(dict.fromkeys(getattr(self, key) + getattr(other, key))) for key in lists
            },
        )

    def __len__(self) -> int:
        return len(self.names)

    def __repr__(self) -> str:
        columns = [f"{c} [{self.units[c]}]" if c in self.units else c for c in self.columns]
        span = f"time {self.time.min():g} to {self.time.max():g} {self.units.get('time', '')}"
        parts = [
            f"{counted(len(self.time), 'row')} in {counted(len(self), 'experiment')}",
            span.strip(),
            f"columns {listing(columns) or 'none'}",
        ]
        if self.unreadable:
            parts.append(f"unreadable {listing(list(self.unreadable))}")
        return f"<Dataset from {self.source}: {'; '.join(parts)}>"


def read_only(array: np.ndarray) -> np.ndarray:
    array.flags.writeable = False
    return array


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def quoted(cell: object) -> str:
    """A user's text for a message: short, and with control characters escaped."""
    text = str(cell).strip()
    return repr(text if len(text) <= 60 else text[:57] + "...")


def flag(name: str, header: str) -> str:
    """`--column NAME=HEADER`, as it is typed in a shell."""
    return f"--column {shlex.quote(f'{name}={header}')}"


def listing(items: Sequence[object], most: int = 8) -> str:
    more = f" and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(map(quoted, items[:most])) + more
