"""NONMEM's layout, in which each row is an event: a dose, an observation or neither."""

from dataclasses import replace
from itertools import compress

import numpy as np

from hybridmodels.data.dataset import DataError, counted, flag, quoted
from hybridmodels.data.table import Column, Table, as_text, check_size, split_header

from .cells import NumberReader, Numbers, is_blank, is_number
from .contents import number_labels, read_by_label
from .part import Part

DOSING = ("AMT", "RATE", "ADDL", "II", "SS", "CMT")
_FLAGS = ("EVID", "MDV", "DVID", "CENS", "BLQ", "LIMIT", "PCMT", "CALL", "CONT", "L2")
_SYNONYMS = {"#ID": "ID", "BQL": "BLQ", "BLOQ": "BLQ", "LOQ": "LLOQ", "YTYPE": "DVID"}
_ITEMS = ("ID", "DV", "LLOQ", *DOSING, *_FLAGS)

Items = dict[str, Column]


def take_items(table: Table) -> Items:
    """The columns that NONMEM gives a meaning, or none if the table is not in its layout.

    They are taken out of the table, but for ID and LLOQ, which a model may read.
    """
    items: Items = {}
    for column in table.columns:
        if (name := _SYNONYMS.get(column.name.upper(), column.name.upper())) in _ITEMS:
            items.setdefault(name, column)
    for column in table.columns:  # these two keep their meaning under the model's names
        if (name := split_header(column.header)[0].upper()) in ("DV", "AMT"):
            items.setdefault(name, column)
    if not _is_layout(items):
        return {}
    taken = [column for name, column in items.items() if name not in ("ID", "LLOQ")]
    first = table.columns[0]
    if first.name == "C" and all(as_text(x) == "C" or is_blank(x) for x in set(first.cells)):
        _drop_rows(table, np.array([as_text(cell) == "C" for cell in first.cells]))
        taken.append(first)
    table.columns = [c for c in table.columns if not any(c is other for other in taken)]
    return items


def _is_layout(items: Items) -> bool:
    has = items.keys()
    if "ID" in has and has & {"EVID", "MDV"}:
        return True
    if "DV" in has:
        return bool(has & {"AMT", "EVID", "MDV", "DVID", "CENS", "BLQ"})
    if "AMT" not in has or has & {"EVID", "MDV", "ADDL", "II"}:
        return "AMT" in has
    # A chemist's `amt` is measured in most rows, and a dose is given in few.
    is_told = has & {"SS", "CMT"} or ("RATE" in has and items["RATE"].name.isupper())
    return "ID" in has and bool(is_told or _blanks(items["AMT"], "0", "0.0").mean() > 0.5)


def _blanks(column: Column, *others: str) -> np.ndarray:
    names, codes = number_labels(column.cells)
    return np.array([is_blank(name) or name in others for name in names] + [True])[codes]


def _drop_rows(table: Table, marked: np.ndarray) -> None:
    if marked.all():
        raise DataError(f"Every row of {table.source} is marked C, as a comment. Unmark the data.")
    if marked.any():
        table.notes.append(f"Skipped {counted(int(marked.sum()), 'row')} marked C, as comments.")
        table.lines, table.breaks = table.lines[~marked], []
        for column in table.columns:
            cells = column.cells
            is_array = isinstance(cells, np.ndarray)
            column.cells = cells[~marked] if is_array else list(compress(cells, ~marked))


class _Events:
    """The data items of a table as numbers. As in NONMEM, one that is empty or absent is 0."""

    def __init__(self, part: Part, items: Items, reader: NumberReader) -> None:
        self.part, self.table, self.items, self.reader = part, part.table, items, reader
        self.time = part.clock.values if part.clock else np.zeros(len(part.rows))
        self.order = np.argsort(part.groups, kind="stable")
        counts = np.bincount(part.groups)
        self.first = (np.cumsum(counts) - counts).repeat(counts)  # of each experiment, in `order`

    def cells(self, name: str) -> Numbers:
        if name not in self.items:
            return Numbers(np.full(len(self.time), np.nan))
        numbers = self.reader.read(self.items[name])
        for row, problem in numbers.faults.items():
            raise DataError(self.table.fault(row, self.items[name], problem))
        for mask in (numbers.below, numbers.above):
            self.refuse(name, mask, "is a limit. Write a number.")
        return numbers

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self.items:
            return np.zeros(len(self.time), np.int8)
        return np.nan_to_num(self.cells(name).values)

    def refuse(self, name: str, rows: np.ndarray | None, problem: str) -> None:
        if rows is not None and rows.any():
            raise DataError(self.table.fault(int(rows.argmax()), self.items[name], problem))

    def labels(self, name: str) -> tuple[list[str], np.ndarray]:
        """The labels of an item, and each row's; -1 where it has none."""
        if name not in self.items:
            return [], np.full(len(self.time), -1)
        names, codes = number_labels(self.items[name].cells)
        names = ["" if is_blank(x) else x.removesuffix(".0") for x in names]
        names, merged = number_labels([*names, ""])
        return names, merged[codes]

    def previous(self, marked: np.ndarray) -> np.ndarray:
        """For each row, the last marked one before it in its experiment; -1 if there is none."""
        order, found = self.order, np.empty(len(marked), np.int64)
        places = np.where(marked[order], np.arange(len(order)), -1)
        last = np.r_[-1, np.maximum.accumulate(places)[:-1]]
        found[order] = np.where(last >= self.first, order[last], -1)
        return found


def read_events(part: Part, items: Items, reader: NumberReader) -> None:
    """Add the doses and the observations to `part`, whose rows are still those of its table."""
    events = _Events(part, items, reader)
    amount, mdv = events["AMT"], events["MDV"]
    evid = events["EVID"] if "EVID" in items else (amount != 0).astype(float)
    _check_events(events, evid, mdv)
    is_dose = np.isin(evid, (1, 4)) & (amount != 0)
    is_observed = (evid == 0) & (mdv == 0)
    if "AMT" in items:
        _read_doses(events, is_dose)
    if "DV" in items:
        _read_observations(events, is_dose, is_observed)
    elif items.keys() & {"EVID", "MDV", "ID"}:  # which columns were measured is the model's to say
        part.contents.add("MDV", Numbers((~is_observed).astype(float)))
        _order_at_doses(events, is_dose, is_observed)
    for name in items.keys() & {"CENS", "BLQ", "DVID"} if "DV" not in items else ():
        raise DataError(
            f"{part.table.source} has {quoted(items[name].name)}, but no column DV for it to "
            f"describe. Say which that is, with {flag('DV', 'HEADER')}."
        )


def _check_events(events: _Events, evid: np.ndarray, mdv: np.ndarray) -> None:
    """Refuse the kinds of event that are not supported."""
    events.refuse(
        "EVID",
        ~np.isin(evid, range(5)),
        "is not supported. Write 0 for an observation, 1 for a dose and 2 for another event.",
    )
    events.refuse("MDV", ~np.isin(mdv, (0, 1, 100, 101)), "is not 0 or 1. Write one of those.")
    before = events.previous(np.ones(len(evid), bool))
    has_begun = (before >= 0) & (events.time[before] != events.time)
    resets = (evid == 3) | ((evid == 4) & (events["SS"] != 1))  # a steady state replaces all anyway
    events.refuse(
        "EVID",
        resets & (has_begun | (events.previous(events["AMT"] != 0) >= 0)),
        f"resets the subject, which is supported only in its first row. {_OCCASIONS}",
    )
    events.refuse(
        "AMT",
        ~np.isin(evid, (1, 4)) & (events["AMT"] != 0),
        "is in a row whose EVID is not that of a dose. Give the dose a row with EVID 1.",
    )
    for name in ("PCMT", "CALL", "CONT", "L2"):
        events.refuse(name, events[name] != 0, f"is not supported. {_SET_ASIDE.format(name)}")


_OCCASIONS = (
    "Make each occasion an experiment, with --column experiment=ID --column experiment=OCCASION; "
    "'random CL per ID' then joins them."
)
_SET_ASIDE = "To do without it, write --column unused={}."


def _read_doses(events: _Events, is_dose: np.ndarray) -> None:
    """AMT and the items that describe a dose, as ordinary columns."""
    part, items = events.part, events.items
    rate, more, interval, steady = (events[name] for name in ("RATE", "ADDL", "II", "SS"))
    events.refuse(
        "RATE",
        ~is_dose & (rate > 0) & (steady != 0),
        "with SS and no AMT is an endless infusion, which is not supported. Start the model with "
        "'equilibrate'.",
    )
    events.refuse("SS", is_dose & ~np.isin(steady, (0, 1)), "is not supported. Write 0 or 1.")
    events.refuse("ADDL", is_dose & ((more < 0) | (more % 1 != 0)), "is not a count of doses.")
    for name, values in (("ADDL", more), ("SS", steady)):
        needy = is_dose & (values > 0) & (interval <= 0)
        events.refuse(name, needy, "needs the time between doses. Give it in a column II.")
    for name in DOSING:
        if name in items:
            numbers = _compartments(events) if name == "CMT" else events.cells(name)
            if name == "AMT":
                numbers = replace(numbers, values=np.where(is_dose, numbers.values, np.nan))
            part.contents.add(items[name].name, numbers)
            part.dosing[name] = items[name].name


def _compartments(events: _Events) -> Numbers:
    names, codes = events.labels("CMT")
    turned_off = np.array([name.startswith("-") for name in names] + [False])[codes]
    events.refuse("CMT", turned_off, "turns a compartment off, which is not supported.")
    if all(map(is_number, names)):
        return events.cells("CMT")
    events.part.compartments = names
    return Numbers(np.where(codes < 0, np.nan, codes + 1.0))


def _read_observations(events: _Events, is_dose: np.ndarray, is_observed: np.ndarray) -> None:
    """DV where it is an observation, as one column for each quantity."""
    part, table, items = events.part, events.table, events.items
    column = items["DV"]
    names, codes = _quantities(events, is_observed)
    numbers = read_by_label(column, names, codes, events.reader)
    is_reading = np.nan_to_num(numbers.values) != 0
    if not items.keys() & {"ID", "EVID", "MDV"}:  # a sample may share the row of a dose
        is_observed = is_observed | is_reading
    if ignored := int((is_reading & ~is_observed).sum()):
        table.notes.append(
            f"{column.name} is not fitted in {counted(ignored, 'row')} of doses, of other events "
            "or with MDV set."
        )
    faults = {row: why for row, why in numbers.faults.items() if is_observed[row]}
    values, below, above = _censored(events, numbers, is_observed, names, codes)
    is_observed = is_observed & ~np.isnan(values)
    check_size(table.source, len(values), len(names))
    for code, name in enumerate(names):
        own = is_observed & (codes == code)
        if name in part.contents.names:
            raise DataError(f"{table.source}: {quoted(name)} is a column and a DVID. Rename one.")
        if faulty := [row for row in faults if codes[row] == code]:
            part.contents.refuse(name, table.fault(faulty[0], column, faults[faulty[0]]))
        else:
            unit = numbers.unit if len(names) == 1 else ""
            cells = np.where(own, values, np.nan)
            part.contents.add(name, Numbers(cells, below & own, unit, above=above & own))
    _check_order(events, is_dose, is_observed)
    # A zero is the same on both sides of a dose by mouth, and cannot follow one by vein.
    _order_at_doses(events, is_dose, is_observed & (values != 0) & ~below)


def _quantities(events: _Events, is_observed: np.ndarray) -> tuple[list[str], np.ndarray]:
    """The names of what DV holds, by DVID or else by CMT, and each row's place among them."""
    dv = events.items["DV"].name
    for item in (item for item in ("DVID", "CMT") if item in events.items):
        is_observed = is_observed & ~_blanks(events.items["DV"])
        labels, codes = events.labels(item)
        used = np.unique(codes[is_observed])
        if len(used) > 1:
            events.refuse(item, is_observed & (codes < 0), "does not say what was observed.")
            # A compartment's own name would be taken for the amount in it.
            prefix = "" if item == "DVID" else f"{dv}_"
            names = [(dv if is_number(labels[i]) else prefix) + labels[i] for i in used]
            return names, np.where(np.isin(codes, used), np.searchsorted(used, codes), -1)
    return [dv], np.zeros(len(is_observed), np.int64)


def _censored(
    events: _Events, numbers: Numbers, is_observed: np.ndarray, names: list[str], codes: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The values with limits in place, and which are below and above theirs."""
    cens, blq, values = events["CENS"], events["BLQ"], numbers.values
    events.refuse("CENS", ~np.isin(cens, (-1, 0, 1)), "is not 0, 1 (below) or -1 (above).")
    events.refuse("BLQ", ~np.isin(blq, (0, 1)), "is not 0 or 1. Write one of those.")
    events.refuse(
        "LIMIT",
        is_observed & (cens != 0) & ~np.isnan(events.cells("LIMIT").values),
        f"is a second limit, which is not supported. {_SET_ASIDE.format('LIMIT')}",
    )
    given = np.array([events.reader.limits.get(name, np.nan) for name in names] + [np.nan])[codes]
    if left_out := int((~is_observed & (events["MDV"] != 0) & ((blq != 0) | (cens != 0))).sum()):
        events.table.notes.append(
            f"MDV leaves out {counted(left_out, 'value')} beyond a limit, which can bias a fit. "
            "To fit them as censored, set their MDV to 0."
        )
    if (blq != 0).any():
        # Beside BLQ, DV is often 0 or half the limit, so a stated limit comes first.
        stated = np.where(np.isnan(given), events.cells("LLOQ").values, given)
        own = np.where(values > 0, values, np.nan)
        values = np.where(blq == 0, values, np.where(np.isnan(stated), own, stated))
        if (is_observed & (blq != 0) & np.isnan(stated)).any():
            events.table.notes.append("Where BLQ is 1, DV was taken as the limit; see --limit.")
    values = np.where((cens != 0) & np.isnan(values), given, values)
    for name, flagged in (("CENS", cens != 0), ("BLQ", blq != 0)):
        lacking = is_observed & flagged & np.isnan(values)
        cure = f"--limit {names[codes[lacking.argmax()]]}=VALUE"
        events.refuse(name, lacking, f"does not say what the limit is. Give it with {cure}.")
    below, above = (False if mask is None else mask for mask in (numbers.below, numbers.above))
    return values, (cens == 1) | (blq == 1) | below, (cens == -1) | above


def _check_order(events: _Events, is_dose: np.ndarray, is_observed: np.ndarray) -> None:
    """Refuse an ID whose doses and samples both start again, which NONMEM takes for two people."""
    before = events.previous(np.ones(len(is_dose), bool))
    has_both = (events.previous(is_dose) >= 0) & (events.previous(is_observed) >= 0)
    falls = has_both & (events.time < events.time[before])
    again, groups = falls | (events.previous(falls) >= 0), events.part.groups
    rows = falls & np.isin(groups, groups[again & is_dose])
    rows &= np.isin(groups, groups[again & is_observed])
    if "ID" in events.items:
        problem = f"starts again in time. Give each subject an ID of its own. Or: {_OCCASIONS}"
        events.refuse("ID", rows, problem)


def _order_at_doses(events: _Events, is_dose: np.ndarray, is_observed: np.ndarray) -> None:
    """Events of one time happen in the order of their rows."""
    dose = events.previous(is_dose)
    late = is_observed & ~is_dose & (dose >= 0) & (events.time[dose] == events.time)
    if late.any() and events.items.keys() & {"ID", "EVID", "MDV"}:
        events.part.after_dose = late
