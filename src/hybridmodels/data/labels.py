"""Columns that put experiments into groups, such as a batch or a variant."""

import re
from collections.abc import Iterable, Sequence
from itertools import pairwise

import numpy as np

from .dataset import DataError, Dataset, flag, listing, quoted
from .table import as_text

# But "Na" is sodium, and "none" may well be a treatment.
_MISSING = frozenset(["NA", "na", "N/A", "n/a", "NaN", "nan", "<NA>", "?"])
_RUN = re.compile(
    r"(u?subj(ect)?|patient|participant|volunteer|individual|animal|mouse|rat|batch|lot|run|trial"
    r"|expt?|experiment|well|reactor|flask|vessel)(id|no|nr|num|number|name|code)?|id"
)
_REPLICATE = re.compile(
    r"(rep(l|licate|eat|etition)?|(du|tri)plicate|injection|aliquot)s?(id|no|nr)?"
)


def labels_by_experiment(
    names: list[str], codes: np.ndarray, experiment: np.ndarray
) -> tuple[tuple[str, ...], ...]:
    """`Dataset.labels` of one column. `codes` numbers the name in each row, and is -1 for none."""
    is_new = np.r_[True, (np.diff(codes) != 0) | (np.diff(experiment) != 0)]
    codes, experiment = codes[is_new], experiment[is_new]
    is_label = np.array([name not in _MISSING for name in names] + [False])[codes]
    pairs = np.unique(experiment[is_label] * len(names) + codes[is_label])
    owner, code = np.divmod(pairs, max(len(names), 1))
    ends = np.searchsorted(owner, np.arange(experiment.max() + 2)).tolist()
    # Two are enough to show that there is no one label, and a column of remarks has very many.
    spans = (code[first : min(end, first + 2)] for first, end in pairwise(ends))
    return tuple(tuple(names[i] for i in own) for own in spans)


def find_labels(data: Dataset, name: str) -> str | None:
    """The column of this name, in any letter case."""
    columns = [*data.labels, *data.columns]
    alike = [column for column in columns if column.casefold() == name.casefold()]
    return name if name in alike else next(iter(alike), None)


def read_labels(data: Dataset, name: str, required: bool = True) -> list[str]:
    """The label of each experiment. Unless it is `required`, one that is missing is empty."""
    if name == "experiment":
        return list(data.names)
    column = find_labels(data, name)
    if column is None and not required:
        return [""] * len(data)
    if column is None:
        have = listing(list(dict.fromkeys(["experiment", *data.labels, *data.columns])))
        raise DataError(
            data.unreadable.get(name)
            or f"A constant differs per {quoted(name)}, but {data.source} has no such column. "
            f"Add it, with a label for each experiment, or choose from {have}."
        )
    found = data.labels.get(column) or _of_numbers(data, data.columns[column])
    for experiment, first_row, own in zip(data.names, data.offsets, found):
        if len(own) > 1:
            raise DataError(
                f"{data.source}: {quoted(column)} is both {quoted(own[0])} and {quoted(own[1])} "
                f"in experiment {quoted(experiment)}. An experiment has one label. If these are "
                "separate runs, give each its own name in a column 'experiment'."
            )
        if required and not own:
            raise DataError(
                f"{data.where(first_row)}: experiment {quoted(experiment)} has no label in "
                f"{quoted(column)}. Fill it in at least one of that experiment's rows; NA counts "
                "as empty."
            )
    return [own[0] if own else "" for own in found]


def is_run_name(header: str) -> bool:
    """Whether it is such as `Subject`, `batch_id` or `Run #`."""
    return bool(_RUN.fullmatch(re.sub(r"[\W_]", "", header.lower())))


def is_label_name(header: str) -> bool:
    """Whether it is that of a column which names runs or samples."""
    return is_run_name(re.sub("^sample", "run", header.lower()))


def check_not_split(data: Dataset, columns: Iterable[str]) -> None:
    """Refuse these of `Dataset.splits`, unless they only number replicates."""
    if found := [c for c in columns if not _REPLICATE.fullmatch(re.sub(r"[\W_]", "", c.lower()))]:
        flags = " ".join(flag("experiment", column) for column in (*data.named_by, *found))
        pooled = " ".join(flag("experiment", column) for column in data.named_by or ["none"])
        long = f" If it names what was measured, write {flag('name', found[0])} and name the values"
        raise DataError(
            f"{data.source} seems to have a run for each value of {listing(found)}, but these "
            f"would be pooled. If they are separate runs, write {flags}. If they are "
            f"one run or replicates, write {pooled}."
            + f"{long} with {flag('value', 'HEADER')}."
            * (found[0] in data.unreadable)
        )


def find_places(labels: Sequence[str], known: Sequence[str]) -> np.ndarray:
    """Where each label is among the `known`; -1 if it is new.

    One that is not there as written may be the only one that differs in letter case, or in how a
    number is spelled, as `1` does from `01`. But a table that has both spellings means two labels.
    """
    exact, alike, present = {label: i for i, label in enumerate(known)}, {}, set(labels)
    for label, i in exact.items():
        key = plain_label(label)
        alike[key] = -1 if key in alike or label in present else i
    return np.array(
        [exact[x] if x in exact else alike.get(plain_label(x), -1) for x in labels], int
    )


def plain_label(label: str) -> str:
    """What is left without letter case, spaces and the spelling of a number: `a01` is `A1`."""
    label = re.sub(r"^'(?=\s*[-+=@])", "", label)  # as our own CSV files guard it
    if re.fullmatch(r"-?\d*\.\d+", label):
        label = as_text(float(label))
    return re.sub(r"(?<![\d.])0+(?=\d)|\s|(?<=\d)\.0$", "", label.casefold())


def _of_numbers(data: Dataset, cells: np.ndarray) -> tuple[tuple[str, ...], ...]:
    values, codes = np.unique(cells, return_inverse=True)
    experiment = data.experiment_of_rows()
    names = [as_text(value) for value in values.tolist()]
    return labels_by_experiment(names, np.where(np.isnan(cells), -1, codes), experiment)
