"""Several tables as one Dataset: joined by experiment, each at its own times."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations

import numpy as np

from hybridmodels.data.dataset import DataError, Dataset, flag, listing, quoted, read_only
from hybridmodels.data.labels import plain_label
from hybridmodels.data.table import check_size

from .cells import Numbers
from .contents import Contents, combined
from .origins import align, check_starts, move_ends
from .part import Labels, Part
from .request import EACH_FILE, ONE_RUN, Request
from .wells import WELL

_MOMENT = 1e-9  # of the longest run: time enough for a dose, and for nothing else


def join(samples: list[Part], conditions: list[Part], request: Request) -> Dataset:
    """`samples` give rows, and `conditions` give values that hold throughout an experiment."""
    everything = [*samples, *conditions]
    source = ", ".join(dict.fromkeys(part.table.source for part in everything))
    _name_after_files(samples, conditions, request)
    own = [part for part in samples if part.is_named] or samples
    names = _number_experiments(own)
    _check_not_twice(own, names, request)
    is_shared = [own[0].is_named and not part.is_named for part in samples]
    size = sum(len(p.rows) * (len(names) if x else 1) for p, x in zip(samples, is_shared))
    check_size(source, size, len({name for part in everything for name in part.contents.columns}))
    fixed = []
    for part, shared in zip(samples, is_shared):
        if shared:
            _share(part, len(names))
            fixed += part.contents.names if len(names) > 1 else []
    labels: Labels = {}
    for part in samples:
        _add_labels(labels, part.labels)
    compartments = _number_compartments(samples)
    contents = _stacked(samples)
    groups = np.concatenate([part.groups for part in samples])
    named_by = [name for part in samples for name in part.named_by]
    for part in conditions:
        known = {name.lower() for name in labels}
        named_by += [name for name in part.named_by if name.lower() not in known]
        fixed += _add_conditions(part, names, groups, contents, labels)

    times = align(samples, own, request, _origins(labels, contents, names, request), len(names))
    move_ends(samples, times, contents)
    time = np.concatenate(times.values) + 0.0  # adding zero turns -0.0 into 0.0
    if any(part.after_dose is not None for part in samples):
        late = [np.zeros(len(p.rows)) if p.after_dose is None else p.after_dose for p in samples]
        time += np.concatenate(late) * _MOMENT * (np.abs(time).max() or 1.0)
    skips = np.cumsum([0, *(part.table.lines.max() + 1 for part in samples)]).tolist()
    lines = np.concatenate([p.table.lines[p.rows] + skip for p, skip in zip(samples, skips)])
    steps = np.diff(groups)
    is_sorted = ((steps > 0) | ((steps == 0) & (np.diff(time) >= 0))).all()
    order = slice(None) if is_sorted else np.lexsort((time, groups))
    contents = contents.mapped(lambda values: read_only(values[order]))
    tables = [(p.table.source, p.table.line_word, skip) for p, skip in zip(samples, skips)]
    data = Dataset(
        names=tuple(names),
        offsets=read_only(np.concatenate([[0], np.cumsum(np.bincount(groups))])),
        time=read_only(time[order]),
        columns=contents.columns,
        below=contents.below,
        above=contents.above,
        units=({"time": times.unit} if times.unit else {}) | contents.units,
        time_origin=times.origin,
        origins=times.origins,
        unreadable=contents.unreadable,
        notes=tuple(
            f"{part.table.source}: {note}" if len(everything) > 1 else note
            for part in everything
            for note in part.table.notes
        ),
        source=source,
        lines=read_only(lines[order]),
        line_word=samples[0].table.line_word,
        tables=tuple(tables) if len(everything) > 1 else (),
        labels=labels,
        is_named=own[0].is_named,
        named_by=tuple(dict.fromkeys(named_by)),
        splits=tuple(dict.fromkeys(name for part in samples for name in part.splits)),
        conditions=tuple(dict.fromkeys(fixed)),
        dosing={item: name for part in samples for item, name in part.dosing.items()},
        compartments=compartments,
        merged=tuple(c.name for part in samples for c in part.table.columns if c.is_merged),
    )
    if times.starts is not None:
        check_starts(data, times.starts)
    return data


def _quantities(part: Part) -> set[str]:
    return {name for name in part.contents.columns if name not in part.named_by}


def _name_after_files(parts: list[Part], conditions: list[Part], request: Request) -> None:
    """Name the runs that have a table to themselves, and tell plates with the same wells apart."""
    plates = [part for part in parts if WELL in part.labels and request.wells]
    is_repeated = len({x for p in plates for x in p.names}) < sum(len(p.names) for p in plates)
    for part in plates if is_repeated else ():
        part.names = [f"{part.title}/{name}" for name in part.names]
    if request.says(ONE_RUN):
        return
    known = {plain_label(name) for p in (*parts, *conditions) if p.is_named for name in p.names}
    chosen: list[Part] = []
    alike: dict[frozenset[str], list[Part]] = {}  # the others, by their quantities
    for part in (part for part in parts if not part.is_named):
        if request.says(EACH_FILE) or plain_label(part.title) in known:
            chosen.append(part)
        else:
            alike.setdefault(frozenset(_quantities(part)), []).append(part)
    for ours, theirs in combinations(alike, 2):
        if ours & theirs:
            raise _runs_unclear(alike[ours][0], alike[theirs][0])
    for quantities, own in alike.items():
        if quantities and len(own) > 1:
            _check_not_in_turn(own)
            chosen += own
    if len(chosen) > 1 and not request.says(EACH_FILE):
        titles = listing(list(dict.fromkeys(part.title for part in chosen)))
        chosen[0].table.notes.append(f"Each of the tables {titles} is an experiment.")
    for part in chosen:
        part.names, part.is_named = [part.title], True


def _check_not_in_turn(parts: list[Part]) -> None:
    """Refuse tables of which one may go on where another ends."""
    spans = [(p.clock.values.min(), p.clock.values.max(), p) for p in parts if p.clock]
    if len(spans) < 2:
        return
    _, end, first = min(spans, key=lambda span: span[1])
    start, _, last = max((x for x in spans if x[2] is not first), key=lambda span: span[0])
    if start >= end or any(low == high for low, high, _ in spans):
        raise _runs_unclear(first, last)


def _runs_unclear(a: Part, b: Part) -> DataError:
    common = _quantities(a) & _quantities(b)
    key = next(name for name in a.contents.columns if name in common)
    by_key = f"If {quoted(key)} names the runs, write {flag('experiment', key)}. "
    return DataError(
        f"{a.table.source} and {b.table.source} both have {listing(sorted(common))}, and "
        f"name no experiment. {by_key * (common != _quantities(a))}"
        "If each file or sheet is a run, write "
        f"{flag('experiment', EACH_FILE)}. If they are one run, write "
        f"{flag('experiment', ONE_RUN)}. To leave out a sheet, name the others in --sheet."
    )


def _number_experiments(parts: Sequence[Part]) -> list[str]:
    """The names of all experiments, by which each part's groups and labels then go."""
    if len(parts) == 1:
        return parts[0].names
    index: dict[str, int] = {}
    by_label: dict[str, set[str]] = defaultdict(set)
    places = []
    for part in parts:
        keys = list(map(plain_label, part.names))
        spelled = _spellings([name for key in keys for name in by_label[key]], part.names)
        for key, name in zip(keys, part.names):
            by_label[key].add(spelled.get(name, name))
        places.append([index.setdefault(spelled.get(x, x), len(index)) for x in part.names])
    for part, own in zip(parts, places):
        is_apart = part.is_named and not _quantities(part) & _quantities(parts[0])
        partners = [
            set(theirs)
            for other, theirs in zip(parts if is_apart else (), places)
            if other is not part and not _quantities(part) & _quantities(other)
        ]
        if partners:
            known = set().union(*partners)
            strays = [name for name, place in zip(part.names, own) if place not in known]
            if len(strays) == len(own) and part.named_by != [WELL]:
                raise _unmatched(part, [name for name, i in index.items() if i in known])
            if strays:
                part.table.notes.append(f"No other table has the experiment {listing(strays)}.")
        part.groups = np.array(own)[part.groups]
        part.labels = _placed(part.labels, {j: i for i, j in enumerate(own)}, len(index))
    return list(index)


def _check_not_twice(parts: Sequence[Part], names: Sequence[str], request: Request) -> None:
    """Refuse a copy of a table, and sheets that may hold the same samples, raw and worked up."""
    tables_of: dict[int, list[int]] = defaultdict(list)
    for i, part in enumerate(parts if len(parts) > 1 else ()):
        for run in np.unique(part.groups).tolist() if part.clock else ():
            tables_of[run].append(i)
    pairs = {pair for own in set(map(tuple, tables_of.values())) for pair in combinations(own, 2)}
    for a, b in ((parts[i], parts[j]) for i, j in sorted(pairs)):
        for name in sorted(_quantities(a) & _quantities(b)):
            one, other = _readings(a, name), _readings(b, name)
            both = sorted(one.keys() & other.keys())
            if len({one[key] for key in both}) < 2:  # a condition, or where one table takes over
                continue
            if all(one[key] == other[key] for key in both):
                if len(both) < min(len(one), len(other)) or _quantities(a) != _quantities(b):
                    continue
                cause = "the same values, which would count twice. Leave one out"
            elif a.table.sheet and b.table.sheet and not request.has_sheets:
                cause = "values at the same times. Choose with --sheet; for replicates, name both"
            else:
                continue
            raise DataError(
                f"For {quoted(name)} in experiment {quoted(names[both[0][0]])}, {a.table.source} "
                f"and {b.table.source} have {cause}."
            )


def _readings(part: Part, name: str) -> dict[tuple[int, float], float]:
    """A column's values, by experiment and time."""
    assert part.clock
    values = part.contents.columns[name]
    rows = np.flatnonzero(~np.isnan(values))
    keys = zip(part.groups[rows].tolist(), part.clock.values[part.rows[rows]].tolist())
    return dict(zip(keys, values[rows].tolist()))


def _spellings(known: Sequence[str], names: Sequence[str]) -> dict[str, str]:
    """Those of the `known` names that these stand for, where it is plain despite their spelling."""
    counts = Counter(map(plain_label, {*known, *names}))
    free = {plain_label(name): name for name in set(known) - set(names)}
    return {
        name: free[key]
        for name in set(names) - set(known)
        if (key := plain_label(name)) in free and counts[key] == 2
    }


def _unmatched(part: Part, names: Sequence[str]) -> DataError:
    return DataError(
        f"{part.table.source} has the experiments {listing(part.names)}, but the other tables have "
        f"{listing(names)}. Use the same names, or say which column holds them with "
        f"{flag('experiment', 'HEADER')}."
    )


def _placed(labels: Labels, sources: dict[int, int], count: int) -> Labels:
    """The labels of `count` experiments, each from the place that `sources` has for it."""
    return {
        name: tuple(own[sources[i]] if i in sources else () for i in range(count))
        for name, own in labels.items()
    }


def _add_labels(labels: Labels, more: Labels) -> None:
    for name, own in more.items():
        both = zip(labels.get(name, own), own)
        labels[name] = tuple(a if a == b else tuple(dict.fromkeys(a + b))[:2] for a, b in both)


def _share(part: Part, count: int) -> None:
    """Give every experiment the rows of a table that names none, such as a room's temperature."""
    size = len(part.rows)
    part.take(np.tile(np.arange(size), count))
    part.groups = np.arange(count).repeat(size)
    part.labels = {name: own * count for name, own in part.labels.items()}
    if count > 1:
        part.table.notes.append("It names no experiment, so it holds for all.")


def _number_compartments(parts: Sequence[Part]) -> tuple[str, ...]:
    """The names in all columns CMT, which then count through them."""
    names = list(dict.fromkeys(name for part in parts for name in part.compartments))
    for part in parts:
        if names and (column := part.dosing.get("CMT")):
            if not part.compartments:
                raise DataError(f"{part.table.source} numbers CMT, and another table names it.")
            numbers = np.array([np.nan, *(names.index(name) + 1 for name in part.compartments)])
            cells = part.contents.columns[column]
            part.contents.columns[column] = numbers[np.nan_to_num(cells).astype(int)]
    return tuple(names)


def _stacked(parts: Sequence[Part]) -> Contents:
    """The parts' columns, one under another, and empty where a part lacks one."""
    if len(parts) == 1:
        return parts[0].contents
    contents = Contents()
    for name in dict.fromkeys(name for part in parts for name in part.contents.names):
        faults = [p.contents.unreadable[name] for p in parts if name in p.contents.unreadable]
        units = {p.contents.units[name]: p.table.source for p in parts if name in p.contents.units}
        if faults or len(units) > 1:
            where = " and ".join(f"{quoted(unit)} in {source}" for unit, source in units.items())
            contents.refuse(name, [*faults, f"{quoted(name)} is in {where}. Use one unit."][0])
            continue
        pieces = [
            p.contents.get(name)
            if name in p.contents.columns
            else Numbers(np.full(len(p.rows), np.nan))
            for p in parts
        ]
        contents.add(name, combined(pieces, np.concatenate, next(iter(units), "")))
    return contents


def _add_conditions(
    part: Part, names: list[str], groups: np.ndarray, contents: Contents, labels: Labels
) -> list[str]:
    """Write a table's values into every row of their experiments. Returns the new columns."""
    table, sources = part.table, _rows_of(part, names, labels)
    if lacking := [name for i, name in enumerate(names) if i not in sources]:
        table.notes.append(f"It has no row for the experiment {listing(lacking)}.")
    used = set(sources.values())
    if spare := [name for i, name in enumerate(part.names) if i not in used]:
        table.notes.append(f"Skipped {listing(spare)}, which no other table has.")
    known = {name.lower() for name in labels}
    for name in part.named_by:
        if name.lower() in known:
            part.contents.drop(name)
            del part.labels[name]
    _add_labels(labels, _placed(part.labels, sources, len(names)))
    place = np.array([sources.get(i, -1) for i in range(len(names))])[groups]
    new = [name for name in part.contents.names if name not in contents.names]
    for name in part.contents.names:
        if name in part.contents.unreadable:
            contents.refuse(name, part.contents.unreadable[name])
            continue
        numbers, values = part.contents.get(name), np.full(len(part.names) + 1, np.nan)
        filled = ~np.isnan(numbers.values)
        values[part.groups[filled]] = numbers.values[filled]
        clash = filled & (values[part.groups] != numbers.values)
        old = contents.columns.get(name, np.full(len(groups), np.nan))
        unit = contents.units.get(name) or numbers.unit
        if clash.any() or numbers.below is not None or numbers.above is not None:
            contents.refuse(
                name,
                f"{table.source} has no times, so {quoted(name)} is a condition, which needs one "
                "plain number for each experiment. If it has times, write "
                f"{flag('time', 'HEADER')}.",
            )
        elif (np.abs(old - values[place]) > 0).any() or numbers.unit not in ("", unit):
            contents.refuse(
                name,
                f"{quoted(name)} is a condition in {table.source}, and has other values or units "
                f"in another table. If it is a start, name it {quoted(name + '_0')} there.",
            )
        elif name not in contents.unreadable:
            known = contents.get(name) if name in contents.columns else numbers
            contents.add(name, replace(known, values=np.fmax(old, values[place]), unit=unit))
    return new


def _rows_of(part: Part, names: list[str], labels: Labels) -> dict[int, int]:
    """For each experiment that a table of conditions has, its place among that table's own."""
    if not part.is_named:
        return dict.fromkeys(range(len(names)), 0)
    # A table of batches or of wells also serves runs that only carry such a label.
    keys = [name for name in labels if [name.lower()] == [x.lower() for x in part.named_by]]
    choices = [[own[0] if len(own) == 1 else "" for own in labels[key]] for key in keys]
    choices += [names, [own[0] if own else "" for own in labels.get(WELL, ())]]
    index, best = {name: i for i, name in enumerate(part.names)}, {}
    for wanted in choices:
        spelled = _spellings(part.names, wanted)
        found = {i: index[y] for i, x in enumerate(wanted) if (y := spelled.get(x, x)) in index}
        best = max(best, found, key=len)
    if not best and len(names) == len(part.names) == 1 and names == ["1"]:
        return {0: 0}
    if not best:
        raise _unmatched(part, names)
    return best


def _origins(labels: Labels, contents: Contents, names: list[str], request: Request) -> list[str]:
    """Each experiment's origin, if a column was said to hold them. That column is then removed."""
    if not request.headers("origin"):
        return []
    contents.drop("origin")
    found = labels.pop("origin", None) or [tuple[str, ...]()] * len(names)
    for name, own in zip(names, found):
        if len(own) != 1:
            raise DataError(
                f"Experiment {quoted(name)} needs one origin in "
                f"{quoted(request.headers('origin')[0])}, but has {listing(own) or 'none'}."
            )
    return [own[0] for own in found]
