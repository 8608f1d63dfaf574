"""Pointwise bands on learned rates, which keep to the rates' own ranges."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from hybridmodels.equations import System, did_you_mean
from hybridmodels.inference.likelihood import AnyArray
from hybridmodels.inference.problem import Problem
from hybridmodels.models import Model
from hybridmodels.models.model import by_name
from hybridmodels.models.rates import learned_rates
from hybridmodels.models.values import Skeleton
from hybridmodels.predictors import BoundedPredictor, has_users_code

from .bands import Band
from .bootstrap import Bootstrap, percentiles, widening
from .covariance import Covariance


class _OwnModule(NamedTuple):
    """A module of the user's, seen as a learned rate whose bounds are unknown."""

    name: str
    module: Callable[..., Any]
    near: None = None

    def require(self, inputs: Mapping[str, Any]) -> None:
        try:
            jax.eval_shape(self.unbounded, inputs)
        except (TypeError, KeyError, ValueError, AttributeError, IndexError) as error:
            arguments = ", ".join(inspect.signature(self.module).parameters)
            raise ValueError(
                f"{self.name}({arguments}) cannot be called with these inputs. "
                "Name them as its arguments, or as the keys of the one dict that it takes, and "
                f"give each a value for each point. It said: {error}"
            ) from error

    def unbounded(self, inputs: Mapping[str, Any]) -> jax.Array:
        by_keyword = inputs.keys() <= inspect.signature(self.module).parameters.keys()

        def at(point: dict[str, Any]) -> jax.Array:
            return jnp.ravel(self.module(**point) if by_keyword else self.module(point))

        count = max(len(jnp.atleast_1d(x)) for x in inputs.values())
        return jax.vmap(at)(
            {key: x if jnp.ndim(x) else jnp.full(count, x) for key, x in inputs.items()}
        )


def _find_rate(system: System | None, predictors: Any, name: str) -> BoundedPredictor | _OwnModule:
    """The learned function of this name among the predictors, or an error that lists them."""
    found: dict[str, BoundedPredictor | _OwnModule] = {**learned_rates(system, predictors)}
    for key, own in by_name(predictors).items():
        if isinstance(own, eqx.Module) and callable(own) and has_users_code(own):
            found.setdefault(key, _OwnModule(key, own))
    if name not in found:
        raise ValueError(
            f"{name!r} is not a learned rate of these inputs alone. {did_you_mean(name, found)}"
            f"The model learns {', '.join(found) or 'none'}."
        )
    return found[name]


def _linearised(
    problem: Problem, x: np.ndarray, name: str, inputs: Mapping[str, Any], with_formula: bool = True
) -> tuple[np.ndarray, np.ndarray]:
    """A learned rate before its output is bounded, `(points, outputs)`, and its Jacobian.

    The rate `name` is evaluated at `inputs` under the unknowns `x`. The Jacobian has a last axis
    for the shared unknowns, and `with_formula` takes in a formula that the rate is `near`.
    """
    values, (shared, local) = problem.values, problem.unknowns.split(x)
    arrays = {key: np.asarray(value, float) for key, value in inputs.items()}
    problem.check_code_unchanged()
    # A compiled function would be reused for a later fit, after users' code has changed.
    runs_users_code = has_users_code(problem.model.predictors)
    unbounded = _unbounded if runs_users_code else _unbounded_compiled
    system = problem.model.equations
    _find_rate(system, problem.model.predictors, name).require(arrays)
    jacobian, value = unbounded(
        system, values.skeleton, name, shared, local[0], values.fixed, arrays, with_formula
    )
    return np.asarray(value), np.asarray(jacobian)


def rate_errors(
    covariance: Covariance, name: str, inputs: Mapping[str, Any], with_formula: bool = True
) -> tuple[np.ndarray, np.ndarray]:
    """A learned rate at `inputs` before its output is bounded, and a factor of its covariance.

    The shapes are `(points, outputs)` and `(points, outputs, shared unknowns)`; the norm along the
    last axis is a standard error.
    """
    value, jacobian = _linearised(
        covariance.problem, covariance.point.x, name, inputs, with_formula
    )
    return value, jacobian @ covariance.factor.shared[: jacobian.shape[-1]]


def _unbounded(
    system: System | None,
    skeleton: Skeleton,
    name: str,
    shared: AnyArray,
    local: AnyArray,
    fixed: list[np.ndarray],
    inputs: Mapping[str, AnyArray],
    with_formula: bool,
) -> tuple[jax.Array, jax.Array]:
    """The Jacobian by `shared`, and the value, of a learned rate without its output scaler.

    `skeleton` rebuilds the predictors from their `shared`, `local` and `fixed` numbers.
    """

    def at(x: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The unbounded rate under the shared unknowns `x`; twice, for `has_aux`."""
        rate = _find_rate(system, skeleton.build(x, local, fixed), name)
        found = rate.unbounded(inputs)
        if with_formula and rate.near is not None:  # a correction is a logarithm
            size = jnp.abs(jnp.asarray(rate.near(inputs)))[..., None]
            logarithm = jnp.log(jnp.where(size > 0, size, 1.0))
            found += logarithm - jax.lax.stop_gradient(logarithm)
        found = found.reshape(-1, found.shape[-1])
        return found, found

    return jax.jacfwd(at, has_aux=True)(shared)


_unbounded_compiled = eqx.filter_jit(_unbounded)


def rate_band(
    covariance: Covariance,
    name: str,
    inputs: Mapping[str, Any],
    level: float = 0.95,
    resampled: Bootstrap | None = None,
) -> Band:
    """The learned rate `name` at `inputs`, with a pointwise band that keeps to its bounds.

    Each array has a value for each point, or a row if there are several outputs.
    """
    ends = _unbounded_band(covariance, *rate_errors(covariance, name, inputs), level)
    if resampled is not None and resampled.unknowns is not None:  # they leave out the prior's part
        x = covariance.point.x
        value, jacobian = _linearised(covariance.problem, x, name, inputs)
        changes = (resampled.unknowns - x)[:, : jacobian.shape[-1]] @ jacobian.mT
        factor = widening(covariance, resampled.by, covariance.dof, level)
        lower, upper = value + percentiles(changes.swapaxes(0, 1), level, factor)
        ends[1:] = np.minimum(ends[1], lower), np.maximum(ends[2], upper)
    return _band(covariance.problem.model_at(covariance.point.x), name, inputs, ends)


def correction_band(covariance: Covariance, name: str, inputs: Mapping[str, Any]) -> Band:
    """That of the factor by which a predictor corrects its formula."""
    errors = rate_errors(covariance, name, inputs, with_formula=False)
    return Band(*np.exp(_unbounded_band(covariance, *errors))[..., 0])


def _unbounded_band(
    covariance: Covariance, value: np.ndarray, rows: np.ndarray, level: float = 0.95
) -> np.ndarray:
    """The value and both ends, from what `rate_errors` gives."""
    # Zeros for the constants of single experiments, which the rate does not read.
    rows = np.pad(rows.reshape(value.size, -1), ((0, 0), (0, covariance.factor.local.shape[1])))
    half = covariance.errors(rows, np.zeros(len(rows), int)).reach(level).reshape(value.shape)
    return np.stack([value, value - half, value + half])


def rate_band_of_draws(
    problem: Problem,
    mode: np.ndarray,
    draws: np.ndarray,
    name: str,
    inputs: Mapping[str, Any],
    level: float,
) -> Band:
    """The posterior median and central `level` of the learned rate `name` at `inputs`.

    The rate is linearised in the unknowns around `mode`, as it was when `draws` were sampled.
    """
    value, jacobian = _linearised(problem, mode, name, inputs)
    changes = jacobian @ (draws - mode)[:, : jacobian.shape[-1]].T
    ends = value + np.quantile(changes, [0.5, (1 - level) / 2, (1 + level) / 2], axis=-1)
    return _band(problem.model_at(mode), name, inputs, ends)


def _band(model: Model, name: str, inputs: Mapping[str, Any], unbounded: np.ndarray) -> Band:
    """From a value and two ends, `(3, points, outputs)`, before the learned rate is bounded."""
    rate = _find_rate(model.equations, model.predictors, name)
    found = np.array(unbounded)
    if isinstance(rate, BoundedPredictor):
        bounded = _bounded if has_users_code(rate) else _bounded_compiled
        arrays = {key: np.asarray(value, float) for key, value in inputs.items()}
        found = np.array(bounded(rate, arrays, unbounded))
    found[1:] = np.sort(found[1:], axis=0)  # a formula may be negative
    return Band(*(found[..., 0] if found.shape[-1] == 1 else found))


def _bounded(rate: BoundedPredictor, inputs: Mapping[str, AnyArray], ends: AnyArray) -> jax.Array:
    shape = jnp.broadcast_shapes(*(jnp.shape(inputs[key]) for key in rate.input_keys))
    factor = jnp.broadcast_to(rate.factor(inputs), shape).reshape(-1, 1)
    return jnp.where(factor == 0, 0.0, factor * jax.vmap(jax.vmap(rate.out_scaler))(ends))


_bounded_compiled = eqx.filter_jit(_bounded)
