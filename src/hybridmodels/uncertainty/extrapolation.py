"""Which combinations of a learned rate's inputs the fitted runs have visited.

A combination counts as visited if it lies within the convex hull of all that the runs passed
through, give or take a margin. The hull is taken as the intersection of many half-spaces.
"""

from collections.abc import Mapping

import numpy as np

from hybridmodels.inference.problem import Problem
from hybridmodels.models import Model
from hybridmodels.models.values import split
from hybridmodels.predictors import learned_predictors
from hybridmodels.simulation.batches import Samples
from hybridmodels.simulation.trajectories import solve_at

_MARGIN = 0.03  # of each input's range
_DIRECTIONS = 128
_TIMES, _MOST_POINTS = 60, 20_000  # in each experiment, and in all
_CHUNK = 10_000

Visited = Mapping[str, np.ndarray]
"""The values of inputs along the fitted runs, side by side."""


def visited_inputs(problem: Problem, model: Model) -> dict[str, np.ndarray]:
    """Where the inputs of learned rates go, up to the last measurement of each experiment.

    `model` has the fitted values. Inputs that it does not give by name are left out.
    """
    columns = problem.columns
    known = {*columns.names, *columns.dependencies.offered, *model.constant_names, "t"}
    keys = [key for _, rate in learned_predictors(model.predictors) for key in rate.input_keys]
    keys = [key for key in dict.fromkeys(keys) if key in known]
    if not keys:
        return {}
    samples = _along_the_runs(problem)
    table = solve_at(columns, split(model.predictors), keys, samples, problem.solver)[..., 0]
    table = table[np.isfinite(table).all(axis=1)]
    return dict(zip(keys, table.T)) if len(table) else {}


def _along_the_runs(problem: Problem) -> Samples:
    """The measured rows of a model without states; else times from 0 and between the samples."""
    observations, time = problem.observations, problem.data.time
    rows, own = np.unique(observations.row, return_index=True)
    if not problem.model.states:
        return Samples(observations.experiment[own], time[rows], rows)
    experiments, first = np.unique(observations.experiment[own], return_index=True)
    shares = np.linspace(0, 1, max(4, min(_TIMES, _MOST_POINTS // len(experiments))))
    grids = []
    for times in np.split(time[rows], first[1:]):
        times = np.union1d(times, 0.0)
        between = np.interp(shares, np.linspace(0, 1, len(times)), times)
        grids.append(np.unique(problem.solver.snap(np.append(between, times))))
    return Samples(np.repeat(experiments, [*map(len, grids)]), np.concatenate(grids))


def is_extrapolated(visited: Visited, inputs: Mapping[str, np.ndarray | float]) -> np.ndarray:
    """For each combination of `inputs`, judged by those that `visited` has."""
    keys = [key for key in inputs if key in visited]
    seen = np.column_stack([visited[key] for key in keys])
    asked = np.column_stack(np.broadcast_arrays(*(np.ravel(inputs[key]) for key in keys)))
    centre = seen.mean(axis=0)
    unit = np.maximum(np.ptp(seen, axis=0), 1e-6 * np.abs(centre) + 1e-300)
    seen, asked = (seen - centre) / unit, (asked - centre) / unit
    directions = _directions(seen)
    limits = (seen @ directions).max(axis=0) + _MARGIN
    chunks = np.array_split(asked, 1 + len(asked) // _CHUNK)
    return np.concatenate([(chunk @ directions > limits).any(axis=1) for chunk in chunks])


def rows_extrapolated(
    visited: Visited, model: Model, table: Mapping[str, np.ndarray], experiment: np.ndarray
) -> np.ndarray | None:
    """For each row of a prediction: whether its run has by then left what the fit has seen.

    The columns of `table` may have a first axis over paths. None if no input can be judged.
    """
    found = []
    for _, rate in learned_predictors(model.predictors):
        keys = [key for key in rate.input_keys if key in visited and key in table]
        if keys:
            inputs = np.broadcast_arrays(*(table[key] for key in keys))
            outside = is_extrapolated(visited, dict(zip(keys, inputs)))
            found.append(outside.reshape(inputs[0].shape))
    if not found:
        return None
    outside, row = np.any(np.broadcast_arrays(*found), axis=0), np.arange(len(experiment))
    if not model.states:  # its rows have no history
        return outside
    last_outside = np.maximum.accumulate(np.where(outside, row, -1), axis=-1)
    return last_outside >= np.searchsorted(experiment, experiment)


def _directions(points: np.ndarray) -> np.ndarray:
    """Unit vectors as columns: the axes, and random ones, many of them across where it is thin."""
    count = points.shape[1]
    variances, axes = np.linalg.eigh(points.T @ points / len(points))
    random = np.random.default_rng(0).normal(size=(count, _DIRECTIONS))
    across = axes / np.sqrt(np.maximum(variances, 0) + (_MARGIN / 3) ** 2) @ random
    found = np.hstack([np.eye(count), axes, random, across])
    return np.hstack([found, -found]) / np.tile(np.linalg.norm(found, axis=0), 2)
