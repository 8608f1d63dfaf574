"""The parameter table: fixed values, and estimated constants with their scales and priors."""

import math
from typing import NamedTuple

from hybridmodels.equations import Constant, Distribution
from hybridmodels.expressions import Num
from hybridmodels.formats.sbml.operations import own_name

from .tables import TableRow, as_number

_FAMILIES = {
    **{"parameterScaleUniform": "uniform", "uniform": "uniform"},
    **{"parameterScaleNormal": "normal", "normal": "normal", "logNormal": "lognormal"},
    **{"parameterScaleLaplace": "laplace", "laplace": "laplace", "logLaplace": "loglaplace"},
}
_LARGEST_LOG = 700  # exp overflows a little above this
_ROUNDING = 1e-6  # of a value that was printed with seven digits


class Estimated(NamedTuple):
    constant: Constant
    warp: str
    prior: Distribution | None
    stated: bool
    """Whether the table gives that prior, as against PEtab's default."""
    starts: Distribution | None


def read_parameter(row: TableRow) -> Estimated | float:
    """A row of the parameter table. A parameter that is not estimated is just its value."""
    if row.number("estimate") == 0:
        return row.number("nominalValue")
    lower, upper = row.number("lowerBound"), row.number("upperBound")
    if lower == upper:
        raise row.error("upperBound", "So is the lower one. Widen them, or set estimate to 0.")
    start = row.number("nominalValue") if "nominalValue" in row.cells else None
    if start is not None:
        # Published optima on a bound have often been rounded just across it.
        inside = min(max(start, lower), upper)
        if not math.isclose(start, inside, rel_tol=_ROUNDING):
            raise row.error("nominalValue", "That is outside the bounds. Change it, or them.")
        start = inside
    constant = Constant(own_name(row.identifier("parameterId")), start, lower, upper)
    prior, starts = (_prior(row, kind, constant) for kind in ("objective", "initialization"))
    stated = any(f"objectivePrior{part}" in row.cells for part in ("Type", "Parameters"))
    warp = "linear" if row.cells["parameterScale"] == "lin" else "log"
    return Estimated(constant, warp, prior, stated, starts)


def _prior(row: TableRow, kind: str, constant: Constant) -> Distribution | None:
    """The objective or initialization prior of a row, as a distribution of the constant itself.

    It is None for a uniform one over an endless range.
    """
    name, column = row.choice(f"{kind}PriorType", *_FAMILIES), f"{kind}PriorParameters"
    scale = row.choice("parameterScale", "lin", "log", "log10")
    logarithmic = name.startswith("parameterScale") and scale != "lin"
    family = f"log{_FAMILIES[name]}" if logarithmic else _FAMILIES[name]
    if column not in row.cells and family.endswith("uniform"):
        args = [constant.lower, constant.upper]
        if math.isinf(args[1] - args[0]) or (logarithmic and args[0] == 0):
            return None
    else:
        args = [as_number(part) for part in row.cells.get(column, "").split(";")]
        args = [x for x in args if x is not None and math.isfinite(x)]
        if len(args) != 2 or not args[1] > (args[0] if family.endswith("uniform") else 0):
            raise row.error(column, f"Give the two numbers of {name}, as in 0;1.")
        if logarithmic and scale == "log10":
            args = [x * math.log(10) for x in args]
        if family == "loguniform":
            args = [math.exp(min(max(x, -_LARGEST_LOG), _LARGEST_LOG)) for x in args]
    return Distribution(family, tuple(map(Num, args)))
