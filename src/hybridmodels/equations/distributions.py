"""The families of noise models and priors, and the checks of their arguments."""

from collections.abc import Mapping

from hybridmodels.expressions import fold

from .declarations import Distribution
from .errors import Line, did_you_mean
from .syntax import read_distribution

NOISE = {
    "normal": ("sd",),
    "lognormal": ("sd",),
    "laplace": ("scale",),
    "loglaplace": ("scale",),
    "poisson": (),
    "negbinomial": ("a",),
}
PRIORS = {
    "normal": ("mean", "sd"),
    "lognormal": ("log_mean", "sd"),
    "uniform": ("lower", "upper"),
    "loguniform": ("least", "most"),
    "laplace": ("mean", "scale"),
    "loglaplace": ("log_mean", "scale"),
    "cauchy": ("location", "scale"),
    "rayleigh": ("scale",),
    "exponential": ("rate",),
    "gamma": ("shape", "rate"),
    "beta": ("a", "b"),
}
_SIGNED = ("mean", "log_mean", "location", "lower", "upper")


def check_distribution(
    line: Line,
    distribution: Distribution,
    families: Mapping[str, tuple[str, ...]],
    fixed: Mapping[str, float],
) -> None:
    """Refuse a family that is not among `families`, and arguments that cannot be right."""
    family, args = distribution.family, distribution.args
    if family not in families:
        cure = f"{did_you_mean(family, families)}Choose from {', '.join(families)}."
        raise line.error(f"unknown distribution '{family}'", cure, family)
    roles = families[family]
    cure = f"Write {family}({', '.join(roles)})." if roles else f"Write {family}."
    if len(args) != len(roles):
        cause = f"{family} takes {len(roles)} argument{'s' * (len(roles) != 1)} here"
        raise line.error(f"{cause}, not {len(args)}", cure, family)
    folded = {role: fold(arg, fixed) for role, arg in zip(roles, args)}
    values = {role: value for role, value in folded.items() if value is not None}
    for role, value in values.items():
        if role not in _SIGNED and not value > 0:
            raise line.error(f"'{role}' must be above 0, and is {value:g}", cure, family)
    if {"lower", "upper"} <= values.keys() and not values["lower"] < values["upper"]:
        raise line.error("the range is empty", cure, family)


def parse_distribution(text: str, source: str = "the distribution") -> Distribution:
    """Read a noise model such as "normal(0.05 * A)" or "poisson", or a prior."""
    line = Line(source, None, text)
    found = read_distribution(line)
    is_prior = found.family in PRIORS and (found.family not in NOISE or len(found.args) == 2)
    check_distribution(line, found, PRIORS if is_prior else NOISE, {})
    return found
