"""Let each run have a level of its own for each learned rate, in a problem that is linearised.

Real runs differ for reasons that no input records. Were that ruled out, the evidence would blame an
idle input, or a bend that singles out one run, and predict badly. So it weighs those against
z + e_run, with e_run normal. The fit itself has no such terms.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from hybridmodels.predictors.priors import SPREAD, WeightPrior

from .arrowhead import Arrowhead
from .kinetic_rates import levels_of_positive_rates
from .point import Point
from .problem import Problem

_USUAL = 0.02  # the sd of e_run
_FEWEST_RUNS, _MOST_RUNS = 5, 40  # fewer cannot tell scatter from a trend; more average it out


class RunEffects(NamedTuple):
    """For each output of a rate, and then each run."""

    prior: WeightPrior
    gradient: np.ndarray
    """Of the data's term."""
    own: np.ndarray
    """Their block of the Gauss-Newton matrix."""
    cross: np.ndarray
    """And that with all unknowns: `(effects, unknowns)`."""

    def before(self, matrix: Arrowhead) -> Arrowhead:
        """The matrix of the unknowns, with the effects put before them."""
        size = len(matrix.shared)
        cross = self.cross[:, :size]
        shared = np.block([[self.own, cross], [cross.T, matrix.shared]])
        if matrix.cross is None:
            return Arrowhead(shared)
        with_local = self.cross[:, size:].T.reshape(*matrix.cross.shape[:2], -1)
        return Arrowhead(shared, np.concatenate([with_local, matrix.cross], axis=-1), matrix.local)


def run_effects(problem: Problem, point: Point) -> RunEffects | None:
    """None without a positive `KineticPredictor`, with too few or many runs, or with `random`."""
    observations, unknowns = problem.observations, problem.unknowns
    levels, runs = levels_of_positive_rates(problem), np.unique(observations.experiment)
    if problem.population or not (len(levels) and _FEWEST_RUNS <= len(runs) <= _MOST_RUNS):
        return None
    jacobian, each = point.prediction.mean[:, 1:], observations.derivatives(point.mean, point.sigma)
    shape = len(levels), len(runs)
    gradient, own, cross = np.zeros(shape), np.zeros(2 * shape), np.zeros((*shape, len(unknowns)))
    shared, local = unknowns.split(np.arange(len(unknowns)))
    # Where sigma follows the mean, a change of level moves both.
    parts = [(jacobian, each.by_mean, each.mean_weight)]
    if point.prediction.sigma is not None:
        given = observations.noise_sd == len(unknowns.noise_sds)
        parts += [(point.prediction.sigma[:, 1:], each.by_sigma * given, each.sigma_weight * given)]
    for i, run in enumerate(runs):
        rows = observations.experiment == run
        for table, first, second in parts:
            by_level = table[rows][:, levels].T * observations.weight[rows]
            products = (by_level * second[rows]) @ table[rows]
            gradient[:, i] += by_level @ first[rows]
            own[:, i, :, i] += products[:, levels]
            cross[:, i, np.append(shared, local[run])] += products
    if ties := unknowns.ties:
        cross = np.apply_along_axis(partial(ties.folded_gradient, point.x), -1, cross)
    prior = WeightPrior.joined([WeightPrior.of_block(len(runs), _USUAL, SPREAD)] * len(levels))
    count = gradient.size
    return RunEffects(prior, gradient.ravel(), own.reshape(count, count), cross.reshape(count, -1))
