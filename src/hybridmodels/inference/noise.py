"""Give each measured quantity its noise model."""

from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

import numpy as np

from hybridmodels.data import DataError
from hybridmodels.data.dataset import listing
from hybridmodels.equations import Distribution, did_you_mean
from hybridmodels.expressions import Expr, Name
from hybridmodels.models.statements import SHARED
from hybridmodels.models.values import Values
from hybridmodels.simulation.columns import Columns

from .likelihood import FAMILIES


class Noise(NamedTuple):
    """Of one quantity. Its sigma is the constant named `noise_sd`, or else `expression`, if any.

    A noise sd is a constant that nothing but the noise reads, so that it can be profiled out.
    """

    family: str
    noise_sd: str | None = None
    expression: Expr | None = None


def root_mean_square(values: np.ndarray) -> float:
    """Of those that are not NaN."""
    filled = values[~np.isnan(values)]
    return float(np.sqrt(filled @ filled / max(len(filled), 1)))


def assign_noise(
    columns: Columns,
    values: Values,
    measured: Mapping[str, np.ndarray],
    with_priors: Collection[str] = (),
) -> dict[str, Noise]:
    """The noise of each measured quantity: as stated, or else normal with a noise sd of its own.

    The constants `with_priors` are read by those too, and so are no noise sds.
    """
    model, dependencies = columns.model, columns.dependencies
    if unknown := [name for name in model.noise if name not in (*dependencies.quantities, "all")]:
        raise ValueError(
            f"There is a noise model for {unknown[0]!r}, which the model does not give. "
            f"{did_you_mean(unknown[0], dependencies.quantities)}"
            f"It gives {listing(dependencies.quantities)}."
        )
    stated = {name: model.noise.get(name, model.noise.get("all")) for name in measured}
    noise_sds = _noise_sds(columns, values, stated)
    noise_sds = {quantity: sd for quantity, sd in noise_sds.items() if sd not in with_priors}
    taken = {entry.name for entry in (*values.shared, *values.local)}

    def fresh(name: str) -> str:
        return fresh(f"{name}_") if name in taken else name

    found = {}
    for name, noise in stated.items():
        if noise is None or noise == SHARED:
            found[name] = Noise("normal", fresh("sigma" if noise else f"sigma_{name}"))
        elif name in noise_sds:
            found[name] = Noise(noise.family, noise_sds[name])
        else:
            found[name] = Noise(noise.family, expression=noise.args[0] if noise.args else None)
    return found


def _noise_sds(
    columns: Columns, values: Values, stated: Mapping[str, Distribution | None]
) -> dict[str, str]:
    """For the quantities whose stated sigma is a constant that nothing else reads, its name."""
    dependencies, names = columns.dependencies, {}
    read = set(dependencies.solving)
    for quantity, noise in stated.items():
        read |= dependencies.measuring(Name(quantity))
        if noise is None or not noise.args:
            continue
        sigma = noise.args[0]
        if isinstance(sigma, Name) and FAMILIES[noise.family].has_scale:
            names[quantity] = sigma.name
            read |= dependencies.measuring(sigma) - {sigma.name}
        else:
            read |= dependencies.measuring(sigma)
    unread = {entry.name for entry in values.shared if not entry.value.ndim} - read
    return {quantity: name for quantity, name in names.items() if name in unread}


def noise_groups(
    columns: Columns, noise: Mapping[str, Noise], constants: Iterable[str]
) -> np.ndarray:
    """A number for each measured quantity, shared by those whose noise has a constant in common.

    It is -1 where the noise is given. A sigma such as `0.05 * A` is given, although it follows A.
    """
    needs = [{own.noise_sd} if own.noise_sd else set() for own in noise.values()]
    if any(own.expression is not None for own in noise.values()):
        fitted = set(constants)
        if system := columns.model.equations:
            curves = [*system.rates.values(), *system.beside_rates, *system.initial.values()]
            fitted -= set().union(*map(system.depends, [*curves, *map(Name, noise)]))
        for need, own in zip(needs, noise.values()):
            if own.expression is not None:
                need |= fitted & columns.dependencies.measuring(own.expression)
    # Join the quantities that need the same constant, and then number the groups from 0.
    labels, first = np.full(len(needs), -1), {}
    for q, need in enumerate(needs):
        labels[q] = q if need else -1
        for name in need:
            labels[labels == labels[first.setdefault(name, q)]] = labels[q]
    return np.unique(np.append(labels, -1), return_inverse=True)[1][:-1] - 1


def check_possible(columns: Columns, name: str, family: str, cells: np.ndarray) -> None:
    """Refuse measurements that this noise model could never have produced."""
    data, column = columns.data, columns.measured[name]
    side = 1 * data.below.get(column, np.zeros(len(cells), int)) - 1 * data.above.get(column, 0)
    wrong, cure = FAMILIES[family].impossible(cells, side)
    if wrong.any():
        row = int(wrong.argmax())
        sign = ("", "<", ">")[side[row]]
        raise DataError(
            f"{data.where(row)}: {column!r} is {sign}{cells[row]:g}, but under {family} noise it "
            f"{cure}."
        )
