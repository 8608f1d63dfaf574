"""Wald intervals: standard errors, 95% intervals and identifiability from the covariance.

An interval is value +- t * se, or value * exp(+-t * se / value) for what varies by factors. Derived
values get their errors by the delta method.
"""

import math
from collections.abc import Collection, Mapping, Set
from typing import Any, NamedTuple

import numpy as np

from hybridmodels.inference.constants import constant_places
from hybridmodels.inference.derived import Derived
from hybridmodels.inference.transforms import ParameterSpace

from .covariance import Covariance
from .covariance_factor import CovarianceFactor
from .information import factor_of, noise_parameters, prior_precision
from .noise_sds import noise_bias, noise_sds

# An error of so many times a constant's size says that it is not identifiable: for one that is
# searched by factors, and for any other.
_VAST_BY_FACTORS, _VAST = 10, 1e3
_CORRELATED = 10  # an error so many times that with all else held comes from a trade with the rest
# A value derived from unidentifiable constants may itself be identifiable, up to this relative
# error: in general, and if a profile has shown one of them to be unbounded.
_MOST_RELATIVE_ERROR, _MOST_IF_UNBOUNDED = 10.0, 0.2
_SET_BY_PRIOR = 6  # an error that grows so much as the prior on the weights widens was set by it
_WIDENING, _WIDE_PRECISION = 1e-6, 1e-7  # that wider prior: a factor on the precision, and its most
_ROUNDING, _CLEAR_OF_ROUNDING = 1e-11, 1e4  # of the information, in which a precision would be lost
_MOST_EXPONENT = 200  # keeps the ends of an interval finite


class Estimate(NamedTuple):
    """`se` and an open end of `ci95` are None. So is `identifiable`, if it is not known."""

    value: float
    se: float | None = None
    ci95: tuple[float | None, float | None] = (None, None)
    identifiable: bool | None = None
    method: str | None = None
    """Where the interval comes from: "curvature" (Wald), "profile" or "bootstrap"."""

    def to_dict(self) -> dict[str, Any]:
        value = self.value if math.isfinite(self.value) else None
        never = {"never": True} if self.value == math.inf else {}
        return self._asdict() | {"value": value, "ci95": list(self.ci95)} | never


class WaldIntervals(NamedTuple):
    parameters: dict[str, Estimate]
    derived: dict[str, Estimate]
    confounded: list[str]
    """The constants whose effect a learned function can take over."""
    dof: dict[str, float]
    """The degrees of freedom of each constant and derived value."""


class _Error(NamedTuple):
    """What the covariance says of one constant or derived value."""

    se: float
    half_width: float
    dof: float
    noise_known: bool
    confounded: bool
    """With a learned function."""
    undetermined: bool
    """Confounded, or along a direction in which the likelihood is flat."""


def intervals(
    covariance: Covariance,
    values: Mapping[str, Derived] = {},
    unbounded: Collection[str] = (),
) -> WaldIntervals:
    """The Wald 95% intervals of all constants, and of these derived `values`.

    `unbounded` names the constants whose profile likelihood has an open end.
    """
    problem = covariance.problem
    places = constant_places(problem)
    if not (places or values):
        return WaldIntervals({}, {}, [], {})
    errors = _errors(covariance, places, values)
    parameters, on_log_scale = _of_constants(covariance, places, errors)
    declared = problem.unknowns.declared
    doubtful = {declared[label] for label, each in parameters.items() if not each.identifiable}
    derived = {
        label: _of_derived(each, errors[label], doubtful, unbounded, on_log_scale)
        for label, each in values.items()
    }
    confounded = [label for label in places if errors[label].confounded]
    return WaldIntervals(parameters, derived, confounded, {n: e.dof for n, e in errors.items()})


def _errors(
    covariance: Covariance, places: Mapping[str, int], values: Mapping[str, Derived]
) -> dict[str, _Error]:
    """The standard error of each constant and derived value, and whether the data determine it.

    `places` has the index of each constant among the unknowns. An error that grows much as the
    prior on a network's weights widens is confounded with that network.
    """
    problem, index = covariance.problem, np.array(list(places.values()), int)
    width = problem.unknowns.shared_size + len(problem.unknowns.local_entries)
    jacobian = np.reshape([each.gradient for each in values.values()], (len(values), width))
    experiment = np.array([each.experiment or 0 for each in values.values()], int)

    def rows_under(factor: CovarianceFactor) -> tuple[np.ndarray, np.ndarray]:
        """The gradient times `factor` for each constant and value, and the experiment of each."""
        rows, own = factor.of_unknowns(index)
        return np.vstack([rows, factor.rows(jacobian, experiment)]), np.append(own, experiment)

    rows = rows_under(covariance.factor)
    errors, flat = covariance.errors(*rows), covariance.factor.is_open(*rows)
    confounded = np.zeros(len(flat), bool)
    if (problem.unknowns.network & problem.space.free).any():
        factors = _under_narrow_and_wide_priors(covariance)
        narrow, wide = (np.linalg.norm(rows_under(factor)[0], axis=1) for factor in factors)
        confounded = (wide > _SET_BY_PRIOR * narrow) & ~flat
    dof, undetermined = errors.dof.tolist(), flat | confounded
    each = map(_Error, errors.se, errors.half_width, dof, errors.known, confounded, undetermined)
    return dict(zip([*places, *values], each))


def _under_narrow_and_wide_priors(covariance: Covariance) -> list[CovarianceFactor]:
    """Covariance factors under the fit's prior on network weights, and under a far wider one."""
    problem, information = covariance.problem, covariance.information
    prior = prior_precision(problem)
    # A precision below this would be lost when it is added to the information.
    rounding = _ROUNDING * information.diagonal() * problem.unknowns.network
    narrow = np.maximum(prior, _CLEAR_OF_ROUNDING * rounding)
    wide = np.maximum(np.minimum(_WIDENING * prior, _WIDE_PRECISION), rounding)
    wide = np.where(problem.latent.is_off, narrow, wide)
    return [factor_of(problem, information, precision) for precision in (narrow, wide)]


def _of_constants(
    covariance: Covariance, places: Mapping[str, int], errors: Mapping[str, _Error]
) -> tuple[dict[str, Estimate], set[str]]:
    """Each constant's Wald estimate by label; and the names of those with a log-scale interval.

    `places` has the index of each among the unknowns. A constant gets no interval if it is not
    identifiable, if it was held, or if the noise is unknown.
    """
    problem, space = covariance.problem, covariance.problem.space
    sds, is_noise = noise_sds(covariance), noise_parameters(problem, covariance.point)
    sharpness = covariance.information.diagonal() ** 0.5  # 1 / error, with all else held
    found, on_log_scale = {}, set()
    for label, i in places.items():
        value, error = float(covariance.point.x[i]), errors[label]
        if error.undetermined:
            found[label] = Estimate(value, identifiable=False)
        elif i in sds:
            sd = sds[i]
            found[label] = Estimate(value) if sd is None else _wald(*sd)
        elif error.noise_known and _is_vast(space, i, value, error.se, sharpness[i]):
            found[label] = Estimate(value, identifiable=False)
        elif not error.noise_known or not space.free[i]:
            measured = space.free[i] and problem.observations.readings.any()
            found[label] = Estimate(value, identifiable=True if measured else None)
        else:
            # An interval that would reach 0 is a factor only if it comes from a trade with others.
            traded = value * sharpness[i] * error.se > _CORRELATED * error.half_width
            by_factors = bool(space.log[i] and (error.half_width < value or traded))
            if by_factors:
                on_log_scale.add(problem.unknowns.declared[label])
            ends = _ends(value, error.half_width, by_factors)
            if is_noise[i] and space.lower[i] >= 0:  # the fit underestimates each part of the noise
                ends[1] *= noise_bias(covariance)
            found[label] = _wald(value, error.se, np.clip(ends, space.lower[i], space.upper[i]))
    return found, on_log_scale


def _is_vast(space: ParameterSpace, i: int, value: float, se: float, sharpness: float) -> bool:
    """Whether the error of unknown `i` exceeds its range, or its size many times over.

    1 / `sharpness` is the error that it would have if all other unknowns were known.
    """
    if se > space.upper[i] - space.lower[i]:
        return True
    if value == space.lower[i] and se * sharpness < _CORRELATED:  # zero, and known to be near it
        return False
    if space.log[i]:
        return se > _VAST_BY_FACTORS * max(abs(value), space.scale[i])
    return se > _VAST * max(abs(value), space.scale[i] or 1.0)


def _of_derived(
    derived: Derived,
    error: _Error,
    doubtful: Set[str],
    unbounded: Collection[str],
    on_log_scale: Set[str],
) -> Estimate:
    """The Wald estimate of a function of the constants, without an interval if it is undetermined.

    The last three name the constants that are not known to be identifiable, that have an open
    profile, and that have their interval on the log scale.
    """
    value, constants_read, positive = derived.value, derived.reads, derived.is_positive
    if not constants_read.isdisjoint(unbounded):
        too_wide = error.se > _MOST_IF_UNBOUNDED * abs(value)
    else:
        too_wide = not constants_read.isdisjoint(
            doubtful
        ) and error.se > _MOST_RELATIVE_ERROR * abs(value)
    if error.undetermined or too_wide:
        return Estimate(value, identifiable=False)
    if not (error.noise_known and math.isfinite(value + error.se)):
        return Estimate(value)
    log = positive and value > 0 and (error.half_width < value or constants_read <= on_log_scale)
    ends = np.maximum(_ends(value, error.half_width, log), 0 if positive else -np.inf)
    return _wald(value, error.se, ends)


def _wald(value: float, se: float, ends: np.ndarray | tuple[float, float]) -> Estimate:
    return Estimate(value, float(se), (float(ends[0]), float(ends[1])), True, "curvature")


def _ends(value: float, half_width: float, log: bool) -> np.ndarray:
    """value +- half_width; with `log`, value * exp(+-half_width / value)."""
    both = np.array([-half_width, half_width])
    if log:
        return value * np.exp(np.clip(both / value, -_MOST_EXPONENT, _MOST_EXPONENT))
    return value + both
