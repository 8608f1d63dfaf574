"""The columns that tell runs apart."""

import shlex
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hybridmodels.data.dataset import DataError, counted, flag, listing, quoted
from hybridmodels.data.labels import is_run_name
from hybridmodels.data.table import Column, Table

from .contents import Labelled, number_labels
from .request import ONE_RUN
from .times import Clock

_GLANCE = 1000  # rows that show whether a column of numbers has few values


class Runs(NamedTuple):
    names: list[str]
    groups: np.ndarray
    """Each row's place among the names."""
    columns: dict[str, Labelled]
    """Those that gave the names; none if the table is one run without a name."""


def named_by(table: Table, columns: Sequence[Column], known: Labelled | None = None) -> Runs:
    """The runs that these columns name together, as `3/B` for subject 3 in period B.

    `known` has the labels of a single column, if they have been numbered.
    """
    runs = Runs(["1"], np.zeros(len(table.lines), np.int64), {})
    for column in columns:
        names, groups = known or number_labels(column.cells)
        if not names:
            continue
        groups = _filled_down(table, column, groups)
        used = runs.columns | {column.name: (names, groups)}
        if runs.columns:
            pairs, groups = number_labels((runs.groups * len(names) + groups).astype(float))
            both = (divmod(int(pair), len(names)) for pair in pairs)
            names = [f"{runs.names[i]}/{names[j]}" for i, j in both]
        runs = Runs(names, groups, used)
    spellings: dict[str, str] = {}
    for name in runs.names:
        other = spellings.setdefault(name.lower().replace(" ", ""), name)
        if other != name:
            table.notes.append(f"{listing([other, name])} were read as different experiments.")
            break
    return runs


def _filled_down(table: Table, column: Column, groups: np.ndarray) -> np.ndarray:
    empty = groups < 0
    if not empty.any():
        return groups
    # Merged cells name each block once. Where names are written row by row, a gap is a slip.
    take_turns = empty.mean() < 0.5 and np.bincount(groups[~empty]).max(initial=0) > 1
    if empty[0] or take_turns or ((groups[1:] == groups[:-1]) & ~empty[1:]).any():
        raise DataError(
            f"{table.where(int(empty.argmax()), column)}: the row names no experiment in "
            f"{quoted(column.name)}. Name it in every row, or only in the first row of each "
            f"experiment. To leave such rows out, write --skip {shlex.quote(column.name + '=')}. "
            f"If all rows are one run, write {flag('experiment', ONE_RUN)}."
        )
    table.notes.append(
        f"{counted(int(empty.sum()), 'row')} without an experiment took the name above."
    )
    return fill_down(groups)


def fill_down(codes: np.ndarray) -> np.ndarray:
    if codes.min() >= 0:
        return codes
    return codes[np.maximum.accumulate(np.where(codes < 0, 0, np.arange(len(codes))))]


def find_runs(table: Table, time: np.ndarray | None, shared: Sequence[Column]) -> Runs:
    """The runs of a table with no column `experiment`, from headers such as `Subject`.

    `shared` are the columns by which it joins other tables, which name runs whatever they hold.
    """
    found = []
    for column in table.columns:
        is_shared = any(column is other for other in shared)
        if is_shared or is_run_name(column.name):
            labels = number_labels(column.cells)
            if is_shared or _holds_runs(column.name, labels, time):
                found.append((column, labels))
    if not found:
        return named_by(table, [])
    column, labels = max(found, key=lambda each: len(each[1][0]))
    finest = fill_down(labels[1])
    if time is not None and not any(column is x for x in shared) and not _overlap(finest, time):
        raise DataError(
            f"{table.source}: {quoted(column.name)} may tell runs apart, but their times do not "
            f"overlap. If each is a run from its own start, write {flag('experiment', column.name)}"
            f". If all rows are one run, write {flag('experiment', ONE_RUN)}."
        )
    others = [(c, fill_down(codes)) for c, (_, codes) in found if c is not column]
    if crossed := [c for c, codes in others if _count(finest, codes) > _count(finest)]:
        flags = " ".join(flag("experiment", c.name) for c in (column, *crossed))
        raise DataError(
            f"{table.source}: {listing([c.name for c in (column, *crossed)])} all tell runs apart. "
            f"If each combination is a run, write {flags}. Otherwise keep one of these flags."
        )
    return named_by(table, [column], labels)


def _holds_runs(header: str, labels: Labelled, time: np.ndarray | None) -> bool:
    """Whether it has several labels that each span a time, and is no numbering of samples."""
    names, codes = labels
    if len(names) < 2:
        return False
    labelled = codes >= 0
    if time is None:
        return bool(labelled.all()) and 2 * len(names) <= len(codes)
    if labelled[0] and labelled.sum() == len(names):  # each is written once, perhaps over a block
        has_blocks = 2 * len(names) <= len(codes) and header.lower() != "id"
        return has_blocks or (not labelled.all() and _overlap(fill_down(codes), time))
    first, last = _spans(codes[labelled], time[labelled])
    return bool((last > first)[codes[labelled]].mean() >= 0.5)


def _spans(codes: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The least and the greatest value of each group; NaN for one that has none."""
    least, greatest = np.full((2, codes.max() + 1), np.nan)
    starts = np.flatnonzero(np.r_[True, codes[1:] != codes[:-1]])
    np.fmin.at(least, codes[starts], np.fmin.reduceat(values, starts))
    np.fmax.at(greatest, codes[starts], np.fmax.reduceat(values, starts))
    return least, greatest


def _overlap(codes: np.ndarray, time: np.ndarray) -> bool:
    first, last = _spans(np.maximum(codes, 0), time)
    order = np.argsort(first)
    return bool((first[order][1:] < np.maximum.accumulate(last[order])[:-1]).any())


def _combined(*keys: np.ndarray) -> np.ndarray:
    """A number from 0 for each distinct combination of the keys."""
    codes = np.zeros(len(keys[0]), np.int64)
    for key in keys:
        own = np.unique(key, return_inverse=True)[1]
        codes = np.unique(codes * (own.max() + 1) + own, return_inverse=True)[1]
    return codes


def _count(*keys: np.ndarray) -> int:
    return int(_combined(*keys).max()) + 1


def find_splits(
    groups: np.ndarray, clock: Clock, numbers: dict[str, np.ndarray], texts: dict[str, Labelled]
) -> list[str]:
    """The columns that may split a run into several. Only a model can say what they are.

    `groups` numbers the runs, and `texts` are the columns that hold no numbers.
    """
    keys = {name: codes for name, (_, codes) in texts.items()}
    found = [n for n, key in keys.items() if _are_separate(groups, key, clock, numbers)]
    found += _restarting(groups, clock.values, numbers, {n: fill_down(x) for n, x in keys.items()})
    if not groups.any():  # a header such as `Run` over single samples: each may be a run
        own = (name for name in (*texts, *numbers) if is_run_name(name) and name.lower() != "id")
        found += [n for n in own if len(np.unique((keys | numbers)[n])) > 2]
    return list(dict.fromkeys(found))


def _are_separate(
    groups: np.ndarray, key: np.ndarray, clock: Clock, numbers: dict[str, np.ndarray]
) -> bool:
    """Whether labels look like runs that share no times.

    Such runs follow one another on the calendar, or take turns under conditions of their own.
    """
    if key.min() < 0 or not 0 < 2 * key.max() < len(key):
        return False
    course = _combined(groups, key)
    first, last = _spans(course, clock.values)
    if len(first) == groups.max() + 1 or not (last > first).all():
        return False
    if np.count_nonzero(np.diff(course)) + 1 == len(first):
        return clock.is_dated
    spans = (_spans(course, values) for values in numbers.values() if not np.isnan(values).any())
    return any((low == high).all() and len(set(low)) > groups.max() + 1 for low, high in spans)


def _restarting(
    groups: np.ndarray,
    time: np.ndarray,
    numbers: dict[str, np.ndarray],
    keys: dict[str, np.ndarray],
) -> list[str]:
    """Those of the `keys` and `numbers` under whose values a run goes through its times again."""
    order = slice(None) if (np.diff(groups) >= 0).all() else np.argsort(groups, kind="stable")
    if not ((np.diff(time[order]) <= 0) & (np.diff(groups[order]) == 0)).any():
        return []
    for name, values in numbers.items():
        glance = values[:_GLANCE]
        if 2 * len(np.unique(glance)) <= len(glance) and not np.isnan(values).any():
            keys[name] = values
    found = []
    for name, key in keys.items():
        if (key == key[0]).all():
            continue
        course = _combined(groups, key)
        first, last = _spans(course, time)
        if len(first) == _count(groups) or (last > first)[course].mean() < 0.9:
            continue
        # Rows of doses, or a log under the samples, have nothing in common with the others.
        others = (_spans(course, x) for other, x in numbers.items() if other != name)
        if not any((high > low).sum() > _count(groups) for low, high in others):
            continue
        changes = np.diff(course[order]) != 0
        within = changes & (np.diff(groups[order]) == 0)
        is_stacked = changes.sum() + 1 == len(first) and (np.diff(time[order])[within] < 0).any()
        # Fractions may be readings that hardly move, unless each has as many rows as the next.
        is_even = np.ptp(np.bincount(course)) <= 0.1 * len(course) / len(first)
        is_label = is_even or not (key % 1).any()
        if is_stacked or (is_label and _count(course, time) >= 1.5 * _count(groups, time)):
            found.append(name)
    return found


def check_stacked(table: Table, time: np.ndarray) -> None:
    """Refuse or remark on time that starts again in a table that is one run.

    `table.breaks` are the rows under a new heading.
    """
    for row in table.breaks:
        if 0 < row < len(time) and time[row] == time[0] < time[row - 1]:
            raise DataError(
                f"{table.where(row)}: time starts again under a new heading. Add a column "
                f"'experiment' that names each run, or write {flag('experiment', ONE_RUN)} if "
                "these are replicates."
            )
    again = (time[1:] == time.min()) & (time[1:] < time[:-1])
    again &= np.diff(table.lines) > 0  # unless it is that of another table beside the first
    if time[0] == time.min() and again.any():
        table.notes.append(
            f"Time starts again at {table.line_word} {table.lines[again.argmax() + 1]}, and the "
            "rows were taken as replicates. For separate runs, name them in a column 'experiment'."
        )
