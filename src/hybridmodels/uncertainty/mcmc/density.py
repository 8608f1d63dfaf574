"""The log-posterior as a JAX function of coordinates z in which it is nearly standard normal.

u = mode + L z,   with L L' the covariance of Laplace's approximation
"""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from hybridmodels.inference.likelihood import AnyArray
from hybridmodels.inference.linearised import LinearisedObjective, arrays_around
from hybridmodels.inference.point import Failure, Point
from hybridmodels.inference.posterior import LogPosterior, PriorArrays
from hybridmodels.inference.problem import Problem
from hybridmodels.inference.sigmas import FLOOR
from hybridmodels.inference.traced import Arrays, arrays_of
from hybridmodels.simulation.program import Tolerances
from hybridmodels.solvers.status import Variant
from hybridmodels.uncertainty.covariance_factor import CovarianceFactor

from . import effects
from .effects import EffectArrays
from .modes import Mode

_TOLERANCES = (1e-3, 1e-4, 1e-5, 1e-6, 1e-7)
_SOLVER_BIAS = 1e-3  # the squared shift of all predictions, in sigmas, that a tolerance may cause
_CLEAR_OF_FLOOR = 4  # times its floor; a sigma that is closer would be biased in the tails
_STEPS, _STEP_FACTOR = 20_000, 20  # a proposal gets so many, and so many times those of the mode


class DensityArrays(NamedTuple):
    """Every number that the density reads."""

    mode: np.ndarray
    factor: CovarianceFactor
    priors: PriorArrays
    objective: Arrays
    effects: EffectArrays | None = None


@dataclass(frozen=True, eq=False)
class Density:
    posterior: LogPosterior
    variant: Variant = Variant.FAST
    reverse: bool = False

    @property
    def problem(self) -> Problem:
        return self.posterior.problem

    @property
    def key(self) -> Hashable:
        """Equal for densities that can share a compiled function."""
        population = self.problem.mixed
        return self._objective.key, self.posterior.key, population and effects.key(population)

    @property
    def size(self) -> int:
        """Of z: the unknowns, or the shared ones and then the random effects."""
        unknowns, population = self.problem.unknowns, self.problem.mixed
        return unknowns.shared_size + population.blocks.term.size if population else len(unknowns)

    def __call__(self, z: AnyArray, arrays: DensityArrays) -> tuple[Array, Array]:
        """The log-density, which is minus infinity where the solve fails; and the unknowns."""
        others = arrays.priors, self._objective, arrays.objective
        if (population := self.problem.mixed) is None or arrays.effects is None:
            value, x = self.posterior.traced(arrays.mode + arrays.factor.times(z, jnp), *others)
            return -value, x
        size = self.problem.unknowns.shared_size
        shift = arrays.factor.shared @ z[:size]
        complete = partial(
            effects.with_effects, population, arrays.effects, shift=shift, z=z[size:]
        )
        u = jnp.pad(shift, (0, len(arrays.mode) - size)) + arrays.mode
        value, x = self.posterior.traced(u, *others, complete)
        return -value, x

    def arrays(self, mode: Mode) -> DensityArrays:
        """The numbers that the density reads around `mode`, with solver limits to suit sampling."""
        problem, point = self.problem, mode.at.point
        steps = min(problem.solver.max_steps, _STEPS + _STEP_FACTOR * point.prediction.steps)
        tolerances = np.array(Tolerances(_loosest_tolerance(problem, point), steps).numbers)
        objective = arrays_around(problem, point)._replace(tolerances=tolerances)
        found = DensityArrays(mode.at.x, mode.factor, self.posterior.arrays, objective)
        if problem.mixed is None:
            return found
        transform = self.posterior.transform
        slopes = transform.scale * np.exp(transform.log_derivative(mode.at.x))
        own = EffectArrays.at(problem, point, slopes[: problem.unknowns.shared_size])
        return found._replace(effects=own)

    def blank_arrays(self) -> DensityArrays:
        """Placeholders shaped like `arrays`, to compile before the mode is known; no networks."""
        unknowns = self.problem.unknowns
        size, (experiments, count) = unknowns.shared_size, unknowns.split(unknowns.start)[1].shape
        factor = CovarianceFactor(
            np.eye(size),
            np.zeros((experiments, count, size)),
            np.zeros((experiments, count, count)),
            np.zeros((experiments, size + count), bool),
        )
        own = self.problem.mixed and EffectArrays.blank(self.problem.mixed, size)
        arrays = self.posterior.arrays, arrays_of(self.problem)
        return DensityArrays(unknowns.start, factor, *arrays, own)

    @property
    def _objective(self) -> LinearisedObjective:
        return LinearisedObjective.of(self.problem, self.variant, self.reverse)


def _loosest_tolerance(problem: Problem, point: Point) -> float:
    """The loosest `rtol` that moves all predictions together by under 0.03 sigma."""
    fine, observations = point.prediction, problem.observations
    perfect = observations._replace(observed=point.mean, censored=None)
    weight = perfect.derivatives(point.mean, point.sigma, expected=True).mean_weight
    for rtol in _TOLERANCES:
        if rtol <= fine.tolerances.rtol:
            break
        least_sigma = _CLEAR_OF_FLOOR * FLOOR * rtol * observations.size
        if fine.sigma is not None and (point.sigma < least_sigma).any():
            continue
        rough = problem.predict(point.x, fine.tolerances._replace(rtol=rtol))
        if isinstance(rough, Failure):
            continue
        if weight @ (rough.mean[:, 0] - point.mean) ** 2 < _SOLVER_BIAS:
            return rtol
    return fine.tolerances.rtol
