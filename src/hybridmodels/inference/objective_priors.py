"""The objective's term for the priors that a PEtab problem asks a fit to apply.

Every family that PEtab has is of one form, in which v is the constant x or its logarithm:

    -log p(x) = f((v - location) / scale) + power * log x + constant
"""

import math
from collections.abc import Mapping, Sequence
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from .likelihood import CORNER, AnyArray

_FLAT, _LINEAR, _SQUARE, _ABSOLUTE, _CAUCHY = range(5)
_F = {
    _FLAT: lambda z, corner, xp: 0 * z,
    _LINEAR: lambda z, corner, xp: z,
    _SQUARE: lambda z, corner, xp: z * z / 2,
    _ABSOLUTE: lambda z, corner, xp: xp.hypot(z, corner) if corner else xp.abs(z),
    _CAUCHY: lambda z, corner, xp: xp.log1p(z * z),
}
_LEAST = 1e-100  # stands for 0 under a logarithm, so that a start on that bound can be scored


class ObjectivePrior(NamedTuple):
    """Of one constant x. `family` and `args` are as in a `prior` line."""

    family: str
    args: tuple[float, ...]
    of_logarithm: bool = False
    """Whether the density is that of log x, which is x times that of x."""
    log_factor: float = 0.0
    """Added to the log density: for another base of that logarithm, or for a truncation."""

    @property
    def is_flat(self) -> bool:
        shape, *_, power = self.form()
        return shape == _FLAT and not power

    def log_density(self, x: float) -> float:
        with np.errstate(all="ignore"):
            jacobian = np.log(x) if self.of_logarithm else 0.0
            return float(self.law().logpdf(x) + jacobian + self.log_factor)

    def law(self) -> Any:
        """SciPy's distribution of x."""
        from scipy import stats

        a, b = self.args[0], self.args[-1]
        return {
            "uniform": lambda: stats.uniform(a, b - a),
            "loguniform": lambda: stats.loguniform(a, b),
            "normal": lambda: stats.norm(a, b),
            "lognormal": lambda: stats.lognorm(b, scale=np.exp(a)),
            "laplace": lambda: stats.laplace(a, b),
            "loglaplace": lambda: stats.loglaplace(1 / b, scale=np.exp(a)),
            "cauchy": lambda: stats.cauchy(a, b),
            "exponential": lambda: stats.expon(scale=1 / a),
            "gamma": lambda: stats.gamma(a, scale=1 / b),
            "rayleigh": lambda: stats.rayleigh(scale=a),
        }[self.family]()

    def form(self) -> tuple[int, float, float, float]:
        """f, the location, the scale and the power."""
        a, b = self.args[0], self.args[-1]
        power = float(self.family.startswith("log")) - self.of_logarithm
        match self.family.removeprefix("log"):
            case "uniform":
                return _FLAT, 0.0, 1.0, power
            case "exponential":
                return _LINEAR, 0.0, 1 / a, power
            case "gamma":
                return _LINEAR, 0.0, 1 / b, power + 1 - a
            case "rayleigh":
                return _SQUARE, 0.0, a, power - 1
            case family:
                shapes = {"normal": _SQUARE, "laplace": _ABSOLUTE, "cauchy": _CAUCHY}
                return shapes[family], a, b, power


def log_kernel(family: str, x: AnyArray, a: Any, b: Any, xp: ModuleType) -> AnyArray:
    """log p(x) for a `prior` line with the arguments a and b, without the terms free of x."""
    if family == "beta":  # which PEtab lacks, and which is of another form
        return (a - 1) * xp.log(x) + (b - 1) * xp.log1p(-x)
    shape, location, scale, power = ObjectivePrior(family, (a, b)).form()
    v = xp.log(x) if family.startswith("log") else x
    kernel = -_F[shape]((v - location) / scale, 0.0, xp)
    return kernel if isinstance(power, float) and not power else kernel - power * xp.log(x)


class PriorTerm(NamedTuple):
    """Each array has an entry for every prior, and may be an argument of a compiled function."""

    places: AnyArray
    """Among the unknowns."""
    logarithmic: AnyArray
    shape: AnyArray
    location: AnyArray
    scale: AnyArray
    power: AnyArray
    constant: AnyArray

    @staticmethod
    def of(priors: Mapping[str, ObjectivePrior], index: Mapping[str, int]) -> "PriorTerm":
        """`index` has the place of each constant."""
        places = np.array([index[name] for name in priors])
        logarithmic = np.array([prior.family.startswith("log") for prior in priors.values()])
        shape, location, scale, power = np.array([prior.form() for prior in priors.values()]).T
        term = PriorTerm(places, logarithmic, shape, location, scale, power, 0.0)
        # The constants follow from the density at any one point.
        points = np.array([prior.law().ppf(0.75) for prior in priors.values()])
        densities = [prior.log_density(x) for prior, x in zip(priors.values(), points)]
        return term._replace(constant=-np.array(densities) - term._terms(points, np, corner=0.0))

    def value(self, x: AnyArray, xp: ModuleType = np) -> AnyArray:
        """-log p(x), with the kink of Laplace's density rounded."""
        return self._terms(x[self.places], xp, CORNER).sum()

    def derivatives(self, x: np.ndarray, expected: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """The gradient, and a diagonal that stands for the Hessian and is never negative.

        With `expected`, a Laplace prior has its information, and not what suits a descent.
        """
        z, positive = self._standardised(x[self.places], np)
        z_by_x = 1 / (self.scale * np.where(self.logarithmic, positive, 1.0))
        shapes = [self.shape == each for each in (_SQUARE, _ABSOLUTE, _CAUCHY)]
        # f'(z) / z, which is the weight of iteratively reweighted least squares.
        weight = np.select(shapes, [1.0, 1 / np.hypot(z, CORNER), 2 / (1 + z * z)])
        by_z = np.where(self.shape == _LINEAR, 1.0, weight * z)
        if expected:
            weight = np.where(self.shape == _ABSOLUTE, 1.0, weight)
        gradient, diagonal = np.zeros((2, len(x)))
        gradient[self.places] = by_z * z_by_x + self.power / positive
        diagonal[self.places] = weight * z_by_x**2 + np.maximum(-self.power, 0) / positive**2
        return gradient, diagonal

    def resampled(self, rng: np.random.Generator) -> "PriorTerm":
        """With each prior moved by about its own width, as if it were one more measurement."""
        draw = rng.standard_normal(len(self.places))
        has_location = (self.shape >= _SQUARE) & (self.power >= 0)
        # The information on log(scale) is the shape of a gamma prior, and 4 for Rayleigh's.
        information = np.where(self.shape == _LINEAR, 1 - self.power, 4.0)
        return self._replace(
            location=self.location + has_location * draw * self.scale,
            scale=self.scale * np.exp(~has_location * draw / np.sqrt(information)),
        )

    def _standardised(self, x: AnyArray, xp: ModuleType) -> tuple[AnyArray, AnyArray]:
        """z, and x where it stands under a logarithm."""
        positive = xp.where(self.logarithmic | (self.power != 0), xp.maximum(x, _LEAST), 1.0)
        v = xp.where(self.logarithmic, xp.log(positive), x)
        return (v - self.location) / self.scale, positive

    def _terms(self, x: AnyArray, xp: ModuleType, corner: float) -> AnyArray:
        z, positive = self._standardised(x, xp)
        f = xp.select([self.shape == each for each in _F], [f(z, corner, xp) for f in _F.values()])
        return f + self.power * xp.log(positive) + self.constant


def informative(priors: Mapping[str, ObjectivePrior] | None) -> list[str]:
    """The constants whose priors do more than to limit their ranges."""
    return [name for name, prior in (priors or {}).items() if not prior.is_flat]


def merged(
    parts: Sequence[Mapping[str, ObjectivePrior] | None],
) -> dict[str, ObjectivePrior] | None:
    """The priors of models that are fitted together. That of a shared constant counts once."""
    if all(part is None for part in parts):
        return None
    found: dict[str, ObjectivePrior] = {}
    for name, prior in (entry for part in parts for entry in (part or {}).items()):
        if found.setdefault(name, prior).is_flat:
            found[name] = prior
        elif prior != found[name] and not prior.is_flat:
            raise ValueError(
                f"The problems state different priors for {name!r}, which they share. Give it the "
                "same prior in each, or a prior in only one."
            )
    return found


def log_prior(priors: Mapping[str, ObjectivePrior], values: Mapping[str, float]) -> float:
    """The exact log density of all `priors` at these values of their constants."""
    total = sum(prior.log_density(values[name]) for name, prior in priors.items())
    return -math.inf if math.isnan(total) else total
