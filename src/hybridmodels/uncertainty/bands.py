"""Pointwise 95% bands on trajectories and learned rates, from the covariance of the unknowns."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from hybridmodels.equations import did_you_mean
from hybridmodels.inference.likelihood import AnyArray
from hybridmodels.inference.problem import Problem
from hybridmodels.models.values import Skeleton, split
from hybridmodels.predictors import (
    BoundedPredictor,
    BoundScaler,
    has_users_code,
    learned_predictors,
)
from hybridmodels.simulation.batches import Samples
from hybridmodels.simulation.columns import Columns
from hybridmodels.simulation.trajectories import solve_at

from .covariance import Covariance


class Band(NamedTuple):
    value: np.ndarray
    lower: np.ndarray
    upper: np.ndarray


def trajectory_band(
    covariance: Covariance, columns: Columns, quantities: Sequence[str], samples: Samples
) -> Band:
    """Arrays of `(samples, quantities)`. Infinite where the data leave a quantity open."""
    problem, factor = covariance.problem, covariance.factor
    values = split(problem.model_at(covariance.point.x).predictors)
    table = solve_at(columns, values, quantities, samples, problem.solver, True)
    number = {name: i for i, name in enumerate(problem.data.names)}
    experiment = np.array([number.get(name, 0) for name in columns.data.names])[samples.experiment]
    value, half = table[..., 0], np.empty(table.shape[:2])
    for q in range(len(quantities)):
        rows = factor.rows(table[:, q, 1:], experiment)
        width = covariance.errors(rows, experiment).half_width
        half[:, q] = np.where(factor.is_open(rows, experiment), np.inf, width)
    return Band(value, value - half, value + half)


def _find_rate(predictors: Any, name: str) -> BoundedPredictor:
    found = dict(learned_predictors(predictors))
    if name not in found:
        raise ValueError(
            f"{name!r} is not a learned rate. {did_you_mean(name, found)}"
            f"The model learns {', '.join(found) or 'none'}."
        )
    return found[name]


def _linearised(
    problem: Problem, x: np.ndarray, name: str, inputs: Mapping[str, Any]
) -> tuple[np.ndarray, np.ndarray]:
    """A learned rate before its output is bounded, `(points, outputs)`, and its Jacobian."""
    values, (shared, local) = problem.values, problem.unknowns.split(x)
    arrays = {key: np.asarray(value, float) for key, value in inputs.items()}
    problem.check_code_unchanged()
    # A compiled function would be reused for a later fit, after users' code has changed.
    own = has_users_code(problem.model.predictors)
    unbounded = _unbounded if own else _unbounded_compiled
    jacobian, value = unbounded(values.skeleton, name, shared, local[0], values.fixed, arrays)
    return np.asarray(value), np.asarray(jacobian)


def rate_errors(
    covariance: Covariance, name: str, inputs: Mapping[str, Any]
) -> tuple[np.ndarray, np.ndarray]:
    """The unbounded values of a learned rate, and their error rows."""
    value, jacobian = _linearised(covariance.problem, covariance.point.x, name, inputs)
    return value, jacobian @ covariance.factor.shared[: jacobian.shape[-1]]


def _unbounded(
    skeleton: Skeleton,
    name: str,
    shared: AnyArray,
    local: AnyArray,
    fixed: list[np.ndarray],
    inputs: Mapping[str, AnyArray],
) -> tuple[jax.Array, jax.Array]:
    """The Jacobian by `shared`, and the value, of a learned rate without its output scaler."""

    def at(x: jax.Array) -> tuple[jax.Array, jax.Array]:
        rate = _find_rate(skeleton.build(x, local, fixed), name)
        bare = BoundedPredictor(rate.inner, rate.input_keys, (0, 1), BoundScaler((None, None)))
        found = eqx.tree_at(lambda p: p.in_scaler, bare, rate.in_scaler)(inputs)
        points = jnp.broadcast_arrays(*(inputs[key] for key in rate.input_keys))[0].size
        found = found.reshape(points, -1)
        return found, found

    return jax.jacfwd(at, has_aux=True)(shared)


_unbounded_compiled = eqx.filter_jit(_unbounded)


def rate_band(covariance: Covariance, name: str, inputs: Mapping[str, Any]) -> Band:
    """A value for each point, or a row if there are several outputs; inside the rate's bounds."""
    value, rows = rate_errors(covariance, name, inputs)
    rows = np.pad(rows.reshape(value.size, -1), ((0, 0), (0, covariance.factor.local.shape[1])))
    half = covariance.errors(rows, np.zeros(len(rows), int)).half_width.reshape(value.shape)
    return _band(covariance.problem, name, np.stack([value, value - half, value + half]))


def rate_band_of_draws(
    problem: Problem, mode: np.ndarray, draws: np.ndarray, name: str, inputs: Mapping[str, Any]
) -> Band:
    """The median and the central 90%, to first order in the weights as they were sampled."""
    value, jacobian = _linearised(problem, mode, name, inputs)
    changes = jacobian @ (draws - mode)[:, : jacobian.shape[-1]].T
    return _band(problem, name, value + np.quantile(changes, [0.5, 0.05, 0.95], axis=-1))


def _band(problem: Problem, name: str, unbounded: np.ndarray) -> Band:
    """Map a value and two ends, `(3, points, outputs)`, into the bounds of the learned rate."""
    found = np.asarray(_bounded(_find_rate(problem.model.predictors, name).out_scaler, unbounded))
    return Band(*(found[..., 0] if found.shape[-1] == 1 else found))


@eqx.filter_jit
def _bounded(scaler: BoundScaler, values: AnyArray) -> jax.Array:
    return jax.vmap(jax.vmap(scaler))(values)
