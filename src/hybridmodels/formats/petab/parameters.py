"""The parameter table: fixed values, and estimated constants with their scales and priors."""

import math
from collections.abc import Callable
from typing import NamedTuple

from hybridmodels.equations import Constant, Distribution
from hybridmodels.expressions import Num
from hybridmodels.formats.sbml.operations import own_name
from hybridmodels.inference.objective_priors import ObjectivePrior
from hybridmodels.inference.priors import support
from hybridmodels.predictors.ranges import spans_decades

from .tables import TableRow, Tables, as_number

_FORMAT_1 = {
    **{"parameterScaleUniform": "uniform", "uniform": "uniform"},
    **{"parameterScaleNormal": "normal", "normal": "normal", "logNormal": "lognormal"},
    **{"parameterScaleLaplace": "laplace", "laplace": "laplace", "logLaplace": "loglaplace"},
}
_FORMAT_2 = (
    *("uniform", "log-uniform", "normal", "log-normal", "laplace", "log-laplace"),
    *("cauchy", "chisquare", "exponential", "gamma", "rayleigh"),
)
_BY_RATES: dict[str, Callable[..., ObjectivePrior]] = {
    "chisquare": lambda dof: ObjectivePrior("gamma", (dof / 2, 0.5)),
    "exponential": lambda scale: ObjectivePrior("exponential", (1 / scale,)),
    "gamma": lambda shape, scale: ObjectivePrior("gamma", (shape, 1 / scale)),
}
_LARGEST_LOG = 700  # exp overflows a little above this
_ROUNDING = 1e-6  # of a value that was printed with seven digits


class Estimated(NamedTuple):
    constant: Constant
    """Its range is cut to where its prior is not 0."""
    warp: str | None
    prior: Distribution | None
    """For sampling: the stated one, or PEtab's default."""
    objective: ObjectivePrior | None
    """For fitting."""
    starts: Distribution | None
    outside: float | None
    """The nominal value, if it is outside the range."""


def read_parameters(tables: Tables) -> dict[str, Estimated | float | None]:
    """By id. One that is not estimated is just its value, or None if that is left to the model."""
    estimated = {key: row for key, row in tables.parameters.items() if _is_estimated(row)}
    has_priors = any("priorDistribution" in row.cells for row in estimated.values())
    found = {}
    for key, row in tables.parameters.items():
        if key not in estimated:
            found[key] = as_number(row.cells.get("nominalValue", ""))
        elif (bounds := _bounds(row))[0] == bounds[1]:
            found[key] = bounds[0]
        else:
            found[key] = _in_format_1(row) if tables.version == 1 else _in_format_2(row, has_priors)
    return found


def _is_estimated(row: TableRow) -> bool:
    text = row.cells.get("estimate", "true").lower()
    return text == "true" if text in ("true", "false") else row.number("estimate") != 0


def _bounds(row: TableRow) -> tuple[float, float]:
    return row.number("lowerBound"), row.number("upperBound")


def _in_format_1(row: TableRow) -> Estimated:
    """A prior that is uniform on the parameter's scale is no prior to a fit."""
    prior, starts = _prior_1(row, "objective"), _prior_1(row, "initialization")
    is_flat = row.choice("objectivePriorType", *_FORMAT_1) == "parameterScaleUniform"
    warp = "linear" if row.cells["parameterScale"] == "lin" else "log"
    return _estimated(row, warp, prior, None if is_flat else prior, starts)


def _prior_1(row: TableRow, kind: str) -> ObjectivePrior | None:
    """The objective or initialization prior. It is None for a uniform one over an endless range."""
    name, column = row.choice(f"{kind}PriorType", *_FORMAT_1), f"{kind}PriorParameters"
    scale = row.choice("parameterScale", "lin", "log", "log10")
    logarithmic = name.startswith("parameterScale") and scale != "lin"
    family = f"log{_FORMAT_1[name]}" if logarithmic else _FORMAT_1[name]
    if column not in row.cells and family.endswith("uniform"):
        return _uniform(*_bounds(row), logarithmic)
    args, unit = _arguments(row, column, name, 2), 1.0
    if logarithmic and scale == "log10":
        unit = math.log(10)
        args = [x * unit for x in args]
    if family == "loguniform":
        args = [math.exp(min(max(x, -_LARGEST_LOG), _LARGEST_LOG)) for x in args]
    return ObjectivePrior(family, tuple(args), logarithmic, math.log(unit))


def _in_format_2(row: TableRow, has_priors: bool) -> Estimated:
    """If the problem `has_priors`, a parameter without one has a uniform one. All are truncated."""
    lower, upper = _bounds(row)
    starts = _uniform(lower, upper, bool(lower > 0 and spans_decades(lower, upper)))
    if "priorDistribution" not in row.cells:
        prior = _uniform(lower, upper, logarithmic=False)
        return _estimated(row, None, prior, prior if has_priors else None, starts)
    name = row.choice("priorDistribution", *_FORMAT_2)
    count = 1 if name in ("chisquare", "exponential", "rayleigh") else 2
    args = _arguments(row, "priorParameters", name, count)
    if name in ("gamma", "log-uniform") and not args[0] > 0:
        raise row.error("priorParameters", f"Those of {name} must be above 0.")
    family = name.replace("-", "")
    prior = _BY_RATES[name](*args) if name in _BY_RATES else ObjectivePrior(family, tuple(args))
    law = prior.law()
    mass = max(law.cdf(upper) - law.cdf(lower), law.sf(lower) - law.sf(upper))  # one has rounded
    if not mass > 0:
        raise row.error(
            "priorParameters", "That prior lies outside the bounds. Change it, or them."
        )
    prior = prior._replace(log_factor=-math.log(mass))
    is_drawn = family.removeprefix("log") in ("uniform", "normal", "laplace")
    return _estimated(row, None, prior, prior, prior if is_drawn else starts)


def _uniform(lower: float, upper: float, logarithmic: bool) -> ObjectivePrior | None:
    if math.isinf(upper - lower) or (logarithmic and lower == 0):
        return None
    return ObjectivePrior("loguniform" if logarithmic else "uniform", (lower, upper))


def _arguments(row: TableRow, column: str, name: str, count: int) -> list[float]:
    """The numbers of a prior: a range, or else some that end with a scale."""
    parts = [as_number(part) for part in row.cells.get(column, "").split(";")]
    args = [x for x in parts if x is not None and math.isfinite(x)]
    if not len(parts) == len(args) == count:
        raise row.error(column, f"Give the {count} finite numbers of {name}, with ; between them.")
    if not args[-1] > (args[0] if name.lower().endswith("uniform") else 0):
        raise row.error(column, f"That leaves {name} no width. Correct the last number.")
    return args


def _estimated(
    row: TableRow,
    warp: str | None,
    prior: ObjectivePrior | None,
    objective: ObjectivePrior | None,
    starts: ObjectivePrior | None,
) -> Estimated:
    """With the range that both the bounds and the prior allow, and a start within it."""
    lower, upper = _bounds(row)
    if prior:
        least, most = support(prior.family, (prior.args[0], prior.args[-1]))
        lower, upper = max(lower, least), min(upper, most)
    if not lower < upper:
        raise row.error("parameterId", "Its prior lies outside its bounds. Change one of them.")
    nominal = row.number("nominalValue", math.inf)
    start = min(max(nominal, lower), upper) if math.isfinite(nominal) else None
    # Published optima on a bound have often been rounded just across it.
    is_inside = start is None or math.isclose(nominal, start, rel_tol=_ROUNDING)
    return Estimated(
        Constant(own_name(row.identifier("parameterId")), start, lower, upper),
        None if warp == "log" and lower == 0 else warp,
        _distribution(prior),
        objective,
        _distribution(starts),
        None if is_inside else nominal,
    )


def _distribution(prior: ObjectivePrior | None) -> Distribution | None:
    return prior and Distribution(prior.family, tuple(map(Num, prior.args)))
