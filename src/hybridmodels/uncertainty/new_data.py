"""Simulated repeats of a study with random effects: new runs, measured as the old ones were."""

import numpy as np

from hybridmodels.inference.point import Failure, Point
from hybridmodels.inference.problem import Problem


def with_new_effects(
    problem: Problem, point: Point, root: np.ndarray, rng: np.random.Generator
) -> Point | Failure:
    """The predictions and sigmas at `point`, but with effects drawn under Omega = `root` root'."""
    population = problem.mixed
    assert population is not None
    blocks = population.blocks
    effects = blocks.spread(blocks.tiled(root) @ rng.normal(size=(*blocks.term.shape, 1)))
    x = population.with_effects(point.x, effects[..., 0])
    given = problem.with_effects_held(x).holding(problem.unknowns.noise_sds)
    return given.evaluate(x, point.prediction.tolerances)
