"""The noise models: for each, the likelihood of one observation, with its derivatives and draws.

Every method works elementwise. `sigma` is the family's one parameter: a standard deviation, a
scale or a dispersion. `side` is None, or is 1 for a value that is only known to lie under
`observed`, -1 for one above it, and 0 for others.
`xp` is NumPy or `jax.numpy`, so that every optimiser and the sampler use the same formula.
"""

import math
from abc import ABC, abstractmethod
from importlib import import_module
from types import ModuleType
from typing import Any, ClassVar, NamedTuple

import numpy as np

AnyArray = Any
"""An array of NumPy or of JAX."""

_LOG_ROOT_TAU = 0.5 * math.log(math.tau)
CORNER = 1e-3  # Laplace's kink is rounded over this share of its scale, so that it has a gradient
_LEAST_COUNT = 1e-10  # the smallest mean of a count, whose logarithm is taken
_LEAST_DISPERSION = 1e-9  # below this a negative binomial is Poisson's, to rounding
_LEAST_SHARE = 1e-100  # of a limit; a log-normal mean of 0 lies below it for certain


class Derivatives(NamedTuple):
    """Of the negative log-likelihood. The weights are positive stand-ins for the second ones."""

    by_mean: np.ndarray
    by_sigma: np.ndarray
    mean_weight: np.ndarray
    sigma_weight: np.ndarray


class Family(ABC):
    """A noise model. `FAMILIES` has one of each, by the name that a model's text gives it."""

    has_scale: ClassVar[bool] = False
    """Whether `sigma` is the scale of a continuous value, which can then lie below a limit."""
    log_scale: ClassVar[bool] = False
    """Whether residuals and `sigma` refer to the logarithm of a value."""
    positive_mean: ClassVar[bool] = False
    """Whether the likelihood needs a mean above 0."""
    root_mean_square: ClassVar[bool] = False
    """Whether the likeliest `sigma` is the root mean square of the residuals."""

    def residual(self, observed: AnyArray, mean: AnyArray, xp: ModuleType = np) -> AnyArray:
        return xp.log(observed / mean) if self.log_scale else observed - mean

    @abstractmethod
    def negative_log_likelihood(
        self,
        observed: AnyArray,
        mean: AnyArray,
        sigma: AnyArray,
        side: AnyArray,
        xp: ModuleType = np,
    ) -> AnyArray: ...

    @abstractmethod
    def derivatives(
        self,
        observed: AnyArray,
        mean: AnyArray,
        sigma: AnyArray,
        side: AnyArray,
        expected: bool = False,
    ) -> Derivatives:
        """With `expected` the weights are Fisher's information; without, what suits a descent."""

    @abstractmethod
    def draw(self, mean: np.ndarray, sigma: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Simulated observations."""

    def impossible(self, observed: np.ndarray, side: AnyArray) -> tuple[np.ndarray, str]:
        """The values that this noise could never give, and what to tell the user of them."""
        cure = "must be above 0. Write '<limit' for a value below detection, or use normal noise"
        return (observed <= 0) & self.log_scale, cure


class LocationScale(Family):
    """The density is f(z) / sigma, with z = residual / sigma. Below a limit it is F(z).

    f is symmetric, so above one it is F(-z).
    """

    has_scale = True
    sigma_information: ClassVar[float]
    """Fisher's information on log sigma."""

    @abstractmethod
    def _minus_log_density(self, z: AnyArray, xp: ModuleType) -> AnyArray:
        """-log f(z)."""

    @abstractmethod
    def _density_derivatives(self, z: np.ndarray, expected: bool) -> tuple[AnyArray, AnyArray]:
        """The first derivative of -log f(z), and the weight that stands for the second."""

    @abstractmethod
    def _minus_log_cdf(self, z: AnyArray, xp: ModuleType) -> AnyArray:
        """-log F(z)."""

    @abstractmethod
    def _cdf_derivatives(self, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The first derivative of -log F(z), and the weight that stands for the second."""

    @abstractmethod
    def normal_quantile(self, z: np.ndarray) -> np.ndarray:
        """The standard normal value that has the probability F(z) below it."""

    def negative_log_likelihood(
        self,
        observed: AnyArray,
        mean: AnyArray,
        sigma: AnyArray,
        side: AnyArray,
        xp: ModuleType = np,
    ) -> AnyArray:
        z = self.residual(observed, self._off_zero(observed, mean, side, xp), xp) / sigma
        width = sigma * observed if self.log_scale else sigma
        measured = self._minus_log_density(z, xp) + xp.log(width)
        return (
            measured
            if side is None
            else xp.where(side, self._minus_log_cdf(side * z, xp), measured)
        )

    def derivatives(
        self,
        observed: AnyArray,
        mean: AnyArray,
        sigma: AnyArray,
        side: AnyArray,
        expected: bool = False,
    ) -> Derivatives:
        mean = self._off_zero(observed, mean, side, np)
        z = self.residual(observed, mean) / sigma
        by_z, z_weight = self._density_derivatives(z, expected)
        by_log_sigma, log_sigma_weight = 1 - by_z * z, self.sigma_information
        if side is not None:
            first, second = self._cdf_derivatives(side * z)
            first = side * first
            by_z = np.where(side, first, by_z)
            z_weight = np.where(side, second, z_weight)
            by_log_sigma = np.where(side, -first * z, by_log_sigma)
            log_sigma_weight = np.where(side, second * z * z, log_sigma_weight)
        z_by_mean = -1 / (sigma * mean if self.log_scale else sigma)
        return Derivatives(
            by_mean=by_z * z_by_mean,
            by_sigma=by_log_sigma / sigma,
            mean_weight=z_weight * z_by_mean * z_by_mean,
            sigma_weight=log_sigma_weight / (sigma * sigma),
        )

    def _off_zero(
        self, limit: AnyArray, mean: AnyArray, side: AnyArray, xp: ModuleType
    ) -> AnyArray:
        """The mean, kept above 0 where its logarithm is compared with that of a limit."""
        if not self.log_scale or side is None:
            return mean
        return xp.where(side, xp.maximum(mean, _LEAST_SHARE * limit), mean)


class _Normal(LocationScale):
    root_mean_square = True
    sigma_information = 2.0

    def _minus_log_density(self, z: AnyArray, xp: ModuleType) -> AnyArray:
        return 0.5 * z * z + _LOG_ROOT_TAU

    def _density_derivatives(self, z: np.ndarray, expected: bool) -> tuple[AnyArray, AnyArray]:
        return z, 1.0

    def _minus_log_cdf(self, z: AnyArray, xp: ModuleType) -> AnyArray:
        return -_special(xp).log_ndtr(z)

    def _cdf_derivatives(self, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        inverse_mills = np.exp(self._minus_log_cdf(z, np) - self._minus_log_density(z, np))
        return -inverse_mills, np.clip(inverse_mills * (inverse_mills + z), 0, 1)

    def normal_quantile(self, z: np.ndarray) -> np.ndarray:
        return z

    def draw(self, mean: np.ndarray, sigma: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return rng.normal(mean, sigma)


class _LogNormal(_Normal):
    """`mean` is the median."""

    log_scale = positive_mean = True

    def draw(self, mean: np.ndarray, sigma: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return mean * np.exp(rng.normal(0, sigma))


class _Laplace(LocationScale):
    """f(z) = exp(-|z|) / 2."""

    sigma_information = 1.0

    def _minus_log_density(self, z: AnyArray, xp: ModuleType) -> AnyArray:
        return xp.hypot(z, CORNER) + math.log(2)

    def _density_derivatives(self, z: np.ndarray, expected: bool) -> tuple[AnyArray, AnyArray]:
        weight = 1 / np.hypot(z, CORNER)  # that of iteratively reweighted least squares
        return z * weight, 1.0 if expected else weight

    def _minus_log_cdf(self, z: AnyArray, xp: ModuleType) -> AnyArray:
        return xp.where(z < 0, math.log(2) - z, -xp.log1p(-0.5 * xp.exp(-xp.abs(z))))

    def _cdf_derivatives(self, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        finite = np.minimum(np.abs(z), 700)  # or exp would overflow
        ratio = np.where(z < 0, 1.0, 1 / (2 * np.exp(finite) - 1))  # f / F
        return -ratio, ratio

    def normal_quantile(self, z: np.ndarray) -> np.ndarray:
        return -np.sign(z) * _special(np).ndtri_exp(-np.abs(z) - math.log(2))

    def draw(self, mean: np.ndarray, sigma: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return rng.laplace(mean, sigma)


class _LogLaplace(_Laplace):
    """`mean` is the median."""

    log_scale = positive_mean = True

    def draw(self, mean: np.ndarray, sigma: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return mean * np.exp(rng.laplace(0, sigma))


class _RoundedLaplace(_Laplace):
    """The hyperbolic law exp(-sqrt(z^2 + c^2)) / (2 c K_1(c)), for c = 0.3.

    It stands for Laplace noise beside random effects, whose modes would else lie in corners.
    """

    _ROUNDING, _NORMALISER, _INFORMATION = 0.3, 1.8335952201, 0.7157
    sigma_information = 1.0703

    def _minus_log_density(self, z: AnyArray, xp: ModuleType) -> AnyArray:
        return xp.hypot(z, self._ROUNDING) + math.log(self._NORMALISER)

    def _density_derivatives(self, z: np.ndarray, expected: bool) -> tuple[AnyArray, AnyArray]:
        weight = 1 / np.hypot(z, self._ROUNDING)
        return z * weight, self._INFORMATION if expected else weight


class _RoundedLogLaplace(_RoundedLaplace, _LogLaplace):
    pass


class Counts(Family):
    positive_mean = True

    @abstractmethod
    def tails(
        self, count: np.ndarray, mean: np.ndarray, sigma: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """P(Y < count) and P(Y > count), each accurate where it is small."""

    def impossible(self, observed: np.ndarray, side: AnyArray) -> tuple[np.ndarray, str]:
        cure = "must be a count: a whole number, 0 or more. Otherwise use normal noise"
        return (observed < 0) | (observed % 1 > 0) | (side != 0), cure


class _Poisson(Counts):
    """P(y) = mean^y exp(-mean) / y!. It has no `sigma`."""

    def negative_log_likelihood(
        self,
        observed: AnyArray,
        mean: AnyArray,
        sigma: AnyArray,
        side: AnyArray,
        xp: ModuleType = np,
    ) -> AnyArray:
        mean = xp.maximum(mean, _LEAST_COUNT)
        return mean - observed * xp.log(mean) + _special(xp).gammaln(observed + 1)

    def derivatives(
        self,
        observed: AnyArray,
        mean: AnyArray,
        sigma: AnyArray,
        side: AnyArray,
        expected: bool = False,
    ) -> Derivatives:
        mean, zero = np.maximum(mean, _LEAST_COUNT), np.zeros_like(mean)
        return Derivatives(1 - observed / mean, zero, 1 / mean, zero)

    def tails(
        self, count: np.ndarray, mean: np.ndarray, sigma: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        special, mean = _special(np), np.maximum(mean, _LEAST_COUNT)
        fewer = np.where(count > 0, special.gammaincc(count, mean), 0.0)
        return fewer, special.gammainc(count + 1, mean)

    def draw(self, mean: np.ndarray, sigma: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return rng.poisson(np.maximum(mean, _LEAST_COUNT)).astype(float)


class _NegativeBinomial(Counts):
    """The variance is mean + sigma mean^2. With r = 1 / sigma and q = mean / (mean + r),

    P(y) = q^y (1 - q)^r / ((y + r) B(r, y + 1)).
    """

    def negative_log_likelihood(
        self,
        observed: AnyArray,
        mean: AnyArray,
        sigma: AnyArray,
        side: AnyArray,
        xp: ModuleType = np,
    ) -> AnyArray:
        mean, r = xp.maximum(mean, _LEAST_COUNT), 1 / xp.maximum(sigma, _LEAST_DISPERSION)
        normaliser = _special(xp).betaln(r, observed + 1) + xp.log(observed + r)
        return normaliser + r * xp.log1p(mean / r) + observed * xp.log1p(r / mean)

    def derivatives(
        self,
        observed: AnyArray,
        mean: AnyArray,
        sigma: AnyArray,
        side: AnyArray,
        expected: bool = False,
    ) -> Derivatives:
        y, digamma = observed, _special(np).digamma
        mean, sigma = np.maximum(mean, _LEAST_COUNT), np.maximum(sigma, _LEAST_DISPERSION)
        r, variance = 1 / sigma, mean + sigma * mean * mean
        by_r = digamma(r) - digamma(y + r) + np.log1p(mean / r) + (y - mean) / (r + mean)
        near_poisson = sigma * (1 + y + mean) < 1e-5  # where `by_r` cancels to nothing
        return Derivatives(
            by_mean=(mean - y) / variance,
            by_sigma=np.where(near_poisson, 0.5 * (y - (y - mean) ** 2), -r * r * by_r),
            mean_weight=1 / variance,
            sigma_weight=0.5 * (mean**2 / variance) ** 2,
        )

    def tails(
        self, count: np.ndarray, mean: np.ndarray, sigma: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        special, mean = _special(np), np.maximum(mean, _LEAST_COUNT)
        r = 1 / np.maximum(sigma, _LEAST_DISPERSION)
        q = mean / (mean + r)
        fewer = np.where(count > 0, special.betaincc(count, r, q), 0.0)
        return fewer, special.betainc(count + 1, r, q)

    def draw(self, mean: np.ndarray, sigma: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        mean, sigma = np.maximum(mean, _LEAST_COUNT), np.maximum(sigma, _LEAST_DISPERSION)
        return rng.poisson(rng.gamma(1 / sigma, mean * sigma)).astype(float)


FAMILIES: dict[str, Family] = {
    "normal": _Normal(),
    "lognormal": _LogNormal(),
    "laplace": _Laplace(),
    "loglaplace": _LogLaplace(),
    "poisson": _Poisson(),
    "negbinomial": _NegativeBinomial(),
    "rounded laplace": _RoundedLaplace(),
    "rounded loglaplace": _RoundedLogLaplace(),
}
SMOOTH_STAND_INS = {"laplace": "rounded laplace", "loglaplace": "rounded loglaplace"}


def _special(xp: ModuleType) -> Any:
    """Special functions, imported late since that is slow."""
    return import_module("scipy.special" if xp is np else "jax.scipy.special")
