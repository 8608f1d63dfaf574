"""Give each measured quantity its noise model."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from hybridmodels.data import DataError
from hybridmodels.data.dataset import listing
from hybridmodels.dynamics.columns import Columns
from hybridmodels.dynamics.statements import SHARED
from hybridmodels.dynamics.values import Values
from hybridmodels.equations import Expr, Name, did_you_mean

from .likelihood import SCALE_FAMILIES

FEW = 5  # with fewer values than this, a column could be fitted exactly at the others' expense


class Noise(NamedTuple):
    """The spread is `factor` times the deviation named `deviation`, or else `expression`.

    A deviation is a number that nothing but the noise reads, so it has a closed-form estimate.
    """

    family: str
    deviation: str | None = None
    factor: float = 1.0
    expression: Expr | None = None


def size(values: np.ndarray) -> float:
    """The root mean square of the filled cells."""
    filled = values[~np.isnan(values)]
    return float(np.sqrt(filled @ filled / max(len(filled), 1)))


def assign_noise(
    columns: Columns, values: Values, measured: Mapping[str, np.ndarray]
) -> dict[str, Noise]:
    model, reach = columns.model, columns.reach
    if unknown := [name for name in model.noise if name not in (*reach.quantities, "all")]:
        raise ValueError(
            f"There is a noise model for {unknown[0]!r}, which the model does not give. "
            f"{did_you_mean(unknown[0], reach.quantities)}It gives {listing(reach.quantities)}."
        )
    stated = {name: model.noise.get(name, model.noise.get("all")) for name in measured}
    plain = {
        name: noise.args[0].name
        for name, noise in stated.items()
        if noise and noise.family in SCALE_FAMILIES and noise.args
        if isinstance(noise.args[0], Name)
    }
    others = [
        noise.args[0] for n, noise in stated.items() if noise and noise.args and n not in plain
    ]
    read = reach.solving.union(*map(reach.measuring, [*map(Name, measured), *others]))
    read = read.union(*(reach.measuring(Name(n)) - {n} for n in plain.values()))
    deviations = {entry.name for entry in values.shared if not entry.value.ndim} - read
    taken = {entry.name for entry in (*values.shared, *values.local)}

    def fresh(name: str) -> str:
        return fresh(f"{name}_") if name in taken else name

    found = {}
    for name, noise in stated.items():
        if noise is None or noise == SHARED:
            found[name] = Noise("normal", fresh("sigma" if noise else f"sigma_{name}"))
        elif plain.get(name) in deviations:
            found[name] = Noise(noise.family, plain[name])
        else:
            found[name] = Noise(noise.family, expression=noise.args[0] if noise.args else None)

    default = {n: measured[n] for n, noise in stated.items() if noise is None}
    counts = {name: np.count_nonzero(~np.isnan(cells)) for name, cells in default.items()}
    if any(count < FEW for count in counts.values()):
        sizes = {name: size(cells) for name, cells in default.items()}
        lender = max(default, key=lambda name: (sizes[name] > 0, counts[name], name))
        for name in (name for name in default if counts[name] < FEW):
            factor = sizes[name] / sizes[lender] if sizes[name] else 1.0
            found[name] = found[lender]._replace(factor=factor)
    return found


def check_cells(columns: Columns, name: str, family: str, cells: np.ndarray) -> None:
    """Refuse measurements that this noise model could never have produced."""
    data, column = columns.data, columns.measured[name]
    if family == "lognormal":
        wrong = cells <= 0
        cure = "must be above 0. Write '<limit' for a value below detection, or use normal noise"
    elif family not in SCALE_FAMILIES:
        wrong = (cells < 0) | (cells % 1 > 0) | data.below.get(column, False)
        cure = "must be a count: a whole number, 0 or more. Otherwise use normal noise"
    else:
        return
    if wrong.any():
        row = int(wrong.argmax())
        sign = "<" if column in data.below and data.below[column][row] else ""
        raise DataError(
            f"{data.where(row)}: {column!r} is {sign}{cells[row]:g}, but under {family} noise it "
            f"{cure}."
        )
