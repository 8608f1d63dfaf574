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
    """The predicted `quantities` at `samples`, with pointwise 95% bands by the delta method.

    The arrays are `(samples, quantities)`, and infinite where the data leave a quantity open.
    `columns` has the inputs of the experiments to predict, which need not be the fitted ones.
    """
    problem, factor = covariance.problem, covariance.factor
    values = split(problem.model_at(covariance.point.x).predictors)
    value_and_jacobian = solve_at(
        columns, values, quantities, samples, problem.solver, derivatives=True
    )
    fitted_index = {name: i for i, name in enumerate(problem.data.names)}
    experiment = np.array([fitted_index.get(name, 0) for name in columns.data.names])[
        samples.experiment
    ]
    value, half_width = value_and_jacobian[..., 0], np.empty(value_and_jacobian.shape[:2])
    for q in range(len(quantities)):
        rows = factor.rows(value_and_jacobian[:, q, 1:], experiment)
        width = covariance.errors(rows, experiment).half_width
        half_width[:, q] = np.where(factor.is_open(rows, experiment), np.inf, width)
    return Band(value, value - half_width, value + half_width)


def _find_rate(predictors: Any, name: str) -> BoundedPredictor:
    """The learned function of this name among the predictors, or an error that lists them."""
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
    """A learned rate before its output is bounded, `(points, outputs)`, and its Jacobian.

    The rate `name` is evaluated at `inputs` under the unknowns `x`. The Jacobian has a last axis
    for the shared unknowns.
    """
    values, (shared, local) = problem.values, problem.unknowns.split(x)
    arrays = {key: np.asarray(value, float) for key, value in inputs.items()}
    problem.check_code_unchanged()
    # A compiled function would be reused for a later fit, after users' code has changed.
    runs_users_code = has_users_code(problem.model.predictors)
    unbounded = _unbounded if runs_users_code else _unbounded_compiled
    jacobian, value = unbounded(values.skeleton, name, shared, local[0], values.fixed, arrays)
    return np.asarray(value), np.asarray(jacobian)


def rate_errors(
    covariance: Covariance, name: str, inputs: Mapping[str, Any]
) -> tuple[np.ndarray, np.ndarray]:
    """A learned rate at `inputs` before its output is bounded, and a factor of its covariance.

    The shapes are `(points, outputs)` and `(points, outputs, shared unknowns)`; the norm along the
    last axis is a standard error.
    """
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
    """The Jacobian by `shared`, and the value, of a learned rate without its output scaler.

    `skeleton` rebuilds the predictors from their `shared`, `local` and `fixed` numbers.
    """

    def at(x: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The unbounded rate under the shared unknowns `x`; twice, for `has_aux`."""
        rate = _find_rate(skeleton.build(x, local, fixed), name)
        bare = BoundedPredictor(rate.inner, rate.input_keys, (0, 1), BoundScaler((None, None)))
        found = eqx.tree_at(lambda p: p.in_scaler, bare, rate.in_scaler)(inputs)
        points = jnp.broadcast_arrays(*(inputs[key] for key in rate.input_keys))[0].size
        found = found.reshape(points, -1)
        return found, found

    return jax.jacfwd(at, has_aux=True)(shared)


_unbounded_compiled = eqx.filter_jit(_unbounded)


def rate_band(covariance: Covariance, name: str, inputs: Mapping[str, Any]) -> Band:
    """The learned rate `name` at `inputs`, with a pointwise 95% band that keeps to its bounds.

    Each array has a value for each point, or a row if there are several outputs.
    """
    value, rows = rate_errors(covariance, name, inputs)
    # Zeros for the constants of single experiments, which the rate does not read.
    rows = np.pad(rows.reshape(value.size, -1), ((0, 0), (0, covariance.factor.local.shape[1])))
    half = covariance.errors(rows, np.zeros(len(rows), int)).half_width.reshape(value.shape)
    return _band(covariance.problem, name, np.stack([value, value - half, value + half]))


def rate_band_of_draws(
    problem: Problem, mode: np.ndarray, draws: np.ndarray, name: str, inputs: Mapping[str, Any]
) -> Band:
    """The posterior median and central 90% of the learned rate `name` at `inputs`.

    The rate is linearised in the unknowns around `mode`, as it was when `draws` were sampled.
    """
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
