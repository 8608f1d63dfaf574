"""Which columns of a table are to be explained, and which may explain them."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from hybridmodels.data import DataError, Dataset
from hybridmodels.data.dataset import counted, listing
from hybridmodels.data.labels import check_not_split, is_run_name
from hybridmodels.equations import ModelError, parse_expression
from hybridmodels.expressions import Name, names

from .statements import Statements

MAX_STATES, MAX_SPECIES, MAX_INPUTS = 6, 8, 4
MAX_ROWS, MAX_EXPERIMENTS = 20_000, 500


class Roles(NamedTuple):
    measured: tuple[str, ...]
    inputs: tuple[str, ...]
    warnings: tuple[str, ...] = ()
    statements: Statements = Statements()


def values_of(data: Dataset, name: str, fill: bool = False) -> np.ndarray:
    """A column, without values below a limit. `fill` repeats a condition down its experiment."""
    if name == "t":
        return data.time
    values = np.where(data.below.get(name, False), np.nan, data.columns[name])
    if fill:
        values = data.with_replicates(values)
    if fill and _is_condition(data, name):
        return np.repeat(np.fmax.reduceat(values, data.offsets[:-1]), np.diff(data.offsets))
    return values


def _is_condition(data: Dataset, name: str) -> bool:
    """Whether a column has a single value in each experiment."""
    values, first = values_of(data, name), data.offsets[:-1]
    return bool(np.all(np.fmax.reduceat(values, first) == np.fmin.reduceat(values, first)))


def assign_roles(
    data: Dataset, inputs: str | Iterable[str], order: int, reactions: bool, statements: Statements
) -> Roles:
    """A column is an input if it is named as one, or has one value in each experiment."""
    named = _named_inputs(data, inputs)
    for name in statements.names & data.unreadable.keys():
        raise DataError(data.unreadable[name])
    for name in data.above:
        raise DataError(
            f"{data.where(int(data.above[name].argmax()))}: {name!r} is above a limit, and the "
            "search cannot weigh that. Leave out those rows, and then fit what it finds to all."
        )
    warnings = [
        f"The column {name!r} was left out. {why}"
        for name, why in data.unreadable.items()
        if name not in data.named_by
    ]

    splits = [c for c in data.splits if order and c not in statements.names and not is_run_name(c)]
    check_not_split(data, splits)
    others = [c for c in data.columns if c not in named and np.isfinite(values_of(data, c)).any()]
    others = [c for c in others if c not in data.named_by or not is_run_name(c)]
    varying = [name for name in others if name in data.below or not _is_condition(data, name)]
    helping = _helping_columns(varying, statements)
    warnings += _doubts([n for n in varying if n in helping], statements, order)
    others = [name for name in others if name not in helping]
    measured = [name for name in varying if name not in helping]
    if order == 0:
        measured = (measured or others)[-1:]
    starts = {f"{name}{end}" for name in measured for end in ("0", "_0")} if order else ()
    unnamed = [name for name in others if name not in measured and name not in starts]
    if order == 0:
        if set(named) - {"t"}:  # the user chose the inputs
            is_timed = np.ptp(data.time) > 0
            unnamed = [name for name in unnamed if is_timed and _is_condition(data, name)]
        named += ("t",) * ("t" not in named)
    found = tuple(name for name in (*named, *unnamed) if _has_range(values_of(data, name)))
    warnings += [f"Values of {n!r} below a limit were left out." for n in data.below if n in found]
    roles = Roles(tuple(measured), found, tuple(warnings), statements)
    _check(data, roles, MAX_SPECIES if reactions else MAX_STATES // max(order, 1))
    return roles


def _has_range(values: np.ndarray) -> bool:
    return bool(np.nanmax(values) > np.nanmin(values))


def _named_inputs(data: Dataset, inputs: str | Iterable[str]) -> tuple[str, ...]:
    given = [inputs] if isinstance(inputs, str) else inputs
    named = tuple(dict.fromkeys("t" if name == "time" else name for name in given))
    for name in named:
        if name in data.unreadable:
            raise DataError(data.unreadable[name])
        if name != "t" and name not in data.columns:
            raise DataError(
                f"{data.source} has no column {name!r}. "
                f"Choose inputs from {listing([*data.columns, 't'])}."
            )
    return named


def _helping_columns(varying: list[str], statements: Statements) -> set[str]:
    """The columns that only give the size of a dose or of the noise."""
    found = statements.names | {dose.column for dose in statements.doses if dose.column}
    found -= {*statements.noise, *(dose.state for dose in statements.doses)}
    if len(varying) == 1:  # as in normal(0.05 * A)
        found.discard(varying[0])
    return found


def _doubts(helping: list[str], statements: Statements, order: int) -> list[str]:
    """Warnings for the varying `helping` columns that the user may have meant as variables too."""
    # Noise that is stated for one column reads another for its size; but a relation may need both.
    noise = [own for name, own in statements.noise.items() if name == "all" or order == 0]
    read = {name for own in noise for size in own.args for name in names(size)}
    read |= {name for dose in statements.doses if not dose.column for name in names(dose.amount)}
    return [
        f"The column {name!r} was taken to give only the size of a dose or of the noise. To have "
        "it explained, give it a noise model by name; to use it in formulas, name it as an input."
        for name in helping
        if name in read
    ]


def _check(data: Dataset, roles: Roles, most: int) -> None:
    for name in (*roles.measured, *roles.inputs):
        try:
            usable = parse_expression(name) == Name(name)
        except ModelError:
            usable = False
        if not usable or "'" in name:
            raise DataError(
                f"The column {name!r} of {data.source} cannot stand in a formula. Rename it, with "
                "letters, digits and underscores only."
            )
    for name in (*roles.statements.noise, *(dose.state for dose in roles.statements.doses)):
        if name not in (*roles.measured, "all"):
            raise DataError(
                f"The column {name!r} of {data.source} cannot take a dose or a noise model, since "
                f"the search explains only {listing(roles.measured) or 'columns that vary'}."
            )
    for count, limit, noun in (
        (len(roles.measured), most, "varying column"),
        (len(roles.inputs), MAX_INPUTS, "input"),
        (len(data.time), MAX_ROWS, "row"),
        (len(data), MAX_EXPERIMENTS, "experiment"),
    ):
        if count > limit:
            raise DataError(
                f"{data.source} has {counted(count, noun)}, and the search takes {limit:,} at "
                "most. Leave some out, or give a model of what is known."
            )
