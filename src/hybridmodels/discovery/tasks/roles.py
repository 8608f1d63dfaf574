"""Which columns of a table are to be explained, and which may explain them."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from hybridmodels.data import DataError, Dataset
from hybridmodels.data.dataset import counted, listing
from hybridmodels.equations import ModelError, parse_expression
from hybridmodels.expressions import Name

from .traces import is_condition, values_of

MAX_STATES, MAX_SPECIES, MAX_INPUTS = 6, 8, 4
MAX_ROWS, MAX_EXPERIMENTS = 20_000, 500


class Roles(NamedTuple):
    measured: tuple[str, ...]
    inputs: tuple[str, ...]
    warnings: tuple[str, ...]


def assign_roles(data: Dataset, inputs: Iterable[str], order: int, reactions: bool) -> Roles:
    """A column is an input if it is named as one, or has one value in each experiment."""
    named = tuple(dict.fromkeys([inputs] if isinstance(inputs, str) else inputs))
    named = tuple("t" if name == "time" else name for name in named)
    for name in named:
        if name in data.unreadable:
            raise DataError(data.unreadable[name])
        if name != "t" and name not in data.columns:
            raise DataError(
                f"{data.source} has no column {name!r}. "
                f"Choose inputs from {listing([*data.columns, 't'])}."
            )
    warnings = [f"The column {name!r} was left out. {why}" for name, why in data.unreadable.items()]
    warnings += [f"Values of {name!r} below a limit were left out." for name in data.below]
    others = [c for c in data.columns if c not in named and np.isfinite(values_of(data, c)).any()]
    measured = [name for name in others if not is_condition(data, name)]
    if order == 0:
        measured = (measured or others)[-1:]
        named += ("t",) * ("t" not in named)
    starts = {f"{name}{end}" for name in measured for end in ("0", "_0")} if order else ()
    unnamed = [name for name in others if name not in measured and name not in starts]
    if order == 0 and len(named) > 1:  # the user chose the inputs
        unnamed = [name for name in unnamed if is_condition(data, name) and np.ptp(data.time) > 0]
    found = tuple(
        n
        for n in (*named, *unnamed)
        if np.nanmax(values_of(data, n)) > np.nanmin(values_of(data, n))
    )
    roles = Roles(tuple(measured), found, tuple(warnings))
    _check(data, roles, MAX_SPECIES if reactions else MAX_STATES // max(order, 1))
    return roles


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
