"""The objective with the priors of constants, in coordinates u that have no bounds.

-log p(u | data) = objective(x(u)) - log p(x(u)) - log |dx/du|,   up to a constant
"""

from collections.abc import Callable, Hashable, Sequence
from types import ModuleType
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from .arrowhead import Arrowhead
from .likelihood import AnyArray
from .point import Failure, Point
from .priors import Prior, arguments, hierarchical_log_density, log_densities
from .problem import Problem
from .traced import Arrays, TracedObjective
from .transforms import Transform

_STEP = 1e-3  # in u, of the central differences of the priors
_LEAST_CURVATURE = 1e-6  # along each u; keeps the matrix positive definite


class PosteriorPoint(NamedTuple):
    """The negative log-posterior at the coordinates `x`, and the objective there."""

    x: np.ndarray
    value: float
    gradient: np.ndarray
    gauss_newton: Arrowhead
    resolution: float
    point: Point


class PriorArrays(NamedTuple):
    """The numbers of a `LogPosterior`, as arguments of a compiled function."""

    offset: AnyArray
    scale: AnyArray
    args: AnyArray


class LogPosterior(NamedTuple):
    problem: Problem
    priors: Sequence[Prior]
    transform: Transform

    @property
    def arrays(self) -> PriorArrays:
        args = arguments(self.priors, len(self.problem.unknowns))
        return PriorArrays(self.transform.offset, self.transform.scale, args)

    @property
    def key(self) -> Hashable:
        """All of the priors and the transform that `arrays` leave out."""
        priors = (
            p._replace(args=None) if p.hierarchical else (p.family, p.places) for p in self.priors
        )
        return tuple(priors), self.transform.key

    def prior_terms(self, u: np.ndarray) -> np.ndarray:
        """-log p(x) - log |dx/du| for each unknown, with stand-ins for hierarchical priors."""
        return _prior_terms(self.priors, self.arrays.args, self.transform, u, np)

    @np.errstate(all="ignore")
    def evaluate(self, u: np.ndarray) -> PosteriorPoint | Failure:
        """The matrix has Fisher's information for the data, as Laplace's approximation needs."""
        transform, x = self.transform, self.transform(u)
        prediction = self.problem.predict(x)
        if isinstance(prediction, Failure):
            return prediction
        point = self.problem.score(x, prediction, expected=True)
        if isinstance(point, Failure):
            return point
        x_by_u = transform.scale * np.exp(transform.log_derivative(u))
        gradient = point.gradient * x_by_u
        here, up, down = (self.prior_terms(u + step) for step in (0, _STEP, -_STEP))
        # The chain rule leaves df/dx d2x/du2, and d2x/du2 = dx/du d(log dx/du)/du.
        log_change = transform.log_derivative(u + _STEP) - transform.log_derivative(u - _STEP)
        diagonal = gradient * log_change / (2 * _STEP) + (up - 2 * here + down) / _STEP**2
        if not np.isfinite(diagonal).all():
            return Failure(lambda: "Look for a prior far from the best fit.")
        matrix = point.gauss_newton.scaled(x_by_u)
        return PosteriorPoint(
            x=u,
            value=point.value + here.sum(),
            gradient=gradient + (up - down) / (2 * _STEP),
            gauss_newton=matrix.plus_diagonal(np.maximum(diagonal, _LEAST_CURVATURE)),
            resolution=point.resolution,
            point=point,
        )

    def traced(
        self,
        u: Array,
        own: PriorArrays,
        objective: TracedObjective,
        arrays: Arrays,
        with_effects: Callable[[Array], tuple[Array, AnyArray]] = lambda x: (x, 0.0),
    ) -> tuple[Array, Array]:
        """The value in JAX, which is infinite where the solve fails; and the unknowns x.

        `with_effects` sets the local values that are random, and gives their term.
        """
        transform = self.transform._replace(offset=own.offset, scale=own.scale)
        x, value = with_effects(transform(u, jnp))
        plain = [prior for prior in self.priors if not prior.hierarchical]
        value += objective(x, arrays)[0] + _prior_terms(plain, own.args, transform, u, jnp).sum()
        for prior in self.priors:
            if prior.hierarchical:
                value -= hierarchical_log_density(self.problem, prior, x)
        return jnp.where(jnp.isfinite(value), value, jnp.inf), x


def _prior_terms(
    priors: Sequence[Prior], args: AnyArray, transform: Transform, u: AnyArray, xp: ModuleType
) -> AnyArray:
    terms = -log_densities(priors, args, transform(u, xp), xp) - transform.log_derivative(u, xp)
    return xp.where(transform.scale == 0, u**2 / 2, terms)  # a coordinate that moves nothing
