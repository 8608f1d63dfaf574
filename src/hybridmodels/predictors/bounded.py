"""Predictors with named, scaled inputs and outputs that cannot leave their bounds."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .frozen import unfrozen
from .origin import has_users_code
from .parameter import Parameter
from .ranges import as_pairs, check_warp

SMOOTH = "no narrow features"
"""A name scope in which the solver looks for switches, but not for poles, kinks or pulses."""


class BoundScaler(eqx.Module):
    """Maps any real numbers into `bounds`: one pair, or a pair for each output.

    None or an infinity leaves a side open, and `scale` is then the typical distance from the other
    side, or from zero. With `warp="log"` each decade gets equal room. A fit never moves the bounds.
    """

    bounds: Any  # arrays and not static, so that other ranges need no new compilation
    scale: Any
    warps: tuple[str, ...] = eqx.field(static=True)
    closed: tuple[tuple[bool, bool], ...] = eqx.field(static=True)

    def __init__(self, bounds: Any, warp: str | Sequence[str] = "linear", scale: Any = 1.0) -> None:
        pairs = as_pairs(bounds, "The bounds")
        warps = (warp,) if isinstance(warp, str) else tuple(warp)
        scale = np.atleast_1d(np.asarray(scale, float))
        count = max(len(pairs), len(warps), len(scale))
        if {len(pairs), len(warps), len(scale)} - {1, count}:
            raise ValueError(
                f"There are {len(pairs)} pairs of bounds, {len(warps)} warps and {len(scale)} "
                "scales. Give one of each, or one for every value."
            )
        if not np.all((scale > 0) & np.isfinite(scale)):
            raise ValueError(f"The scale must be a positive number, not {scale}.")
        self.bounds = np.broadcast_to(pairs, (count, 2)).copy()
        self.scale = np.broadcast_to(scale, count).copy()
        self.warps = warps * (count // len(warps))
        self.closed = tuple((bool(a), bool(b)) for a, b in np.isfinite(self.bounds))
        for name, (lower, upper) in zip(self.warps, self.bounds):
            check_warp(name, lower, upper)

    def __call__(self, z: Any) -> Array:
        """The bounded values for unbounded ones."""
        return self._each(_squash, jnp.asarray(z, float))

    def latent(self, x: Any) -> Array:
        """0.5 to 1.5 between the bounds. Beyond them it flattens, and stays between 0 and 2."""
        return self._each(_latent, jnp.asarray(x, float))

    def span(self, i: int) -> tuple[float, float]:
        """The bounds of value `i`, with an open side put at its typical `scale` from the other."""
        (low, high), scale = self.bounds[i], self.scale[i]
        if not np.isfinite(low):
            low = high - scale if np.isfinite(high) else -scale / 2
        return low, high if np.isfinite(high) else low + scale

    def _each(self, function: Callable[[Array, "_Range"], Array], x: Array) -> Array:
        """`function` of each value with its own range, or of all of `x` if there is one range."""
        bounds, scale = lax.stop_gradient((self.bounds, self.scale))
        each = [
            _Range(bounds[i, 0], bounds[i, 1], scale[i], warp == "log", *closed)
            for i, (warp, closed) in enumerate(zip(self.warps, self.closed))
        ]
        if len(each) == 1:
            return function(x, each[0])
        if x.shape != (len(each),):
            raise ValueError(
                f"There are {len(each)} pairs of bounds for values of shape {x.shape}. "
                "Give one pair, or one for each value."
            )
        return jnp.stack([function(x[i], limits) for i, limits in enumerate(each)])


class _Range(NamedTuple):
    """The settings of a `BoundScaler` for one value."""

    lower: Array
    upper: Array
    scale: Array
    log: bool
    has_lower: bool
    has_upper: bool


def _squash(z: Array, limits: _Range) -> Array:
    """Map a real number into the range: by the logistic function, or by softplus if it is open."""
    lower, upper, scale, log, has_lower, has_upper = limits
    if has_lower and has_upper:
        share = lax.logistic(z)
        if log:
            x = lower * jnp.exp(share * jnp.log(upper / lower))
        else:
            x = lower + share * (upper - lower)
        # Rounding could overshoot. Correct the value alone, so that the gradient stays alive.
        return lax.stop_gradient(jnp.clip(x, lower, upper)) + (x - lax.stop_gradient(x))
    if has_lower:
        return lower + scale * (jnp.exp(z) if log else jax.nn.softplus(z))
    if has_upper:
        return upper - scale * jax.nn.softplus(-z)
    return scale * z


def _latent(x: Array, limits: _Range) -> Array:
    """Scale an input for a network: its range becomes 0.5 to 1.5, and all else stays within 0 to 2.

    The result is 0.5 + the share of the range at which `x` lies. An excess e beyond the range
    counts as e / (1 + 2 |e|).
    """
    lower, upper, scale, log, has_lower, has_upper = limits
    if not (has_lower and has_upper):
        edge = lower if has_lower else upper - scale if has_upper else -scale / 2
        share = (x - edge) / scale
    elif log:
        above = jnp.maximum(x, lower)  # below it, the tangent: defined for zero and less
        share = (jnp.log(above / lower) + (x - above) / lower) / jnp.log(upper / lower)
    else:
        share = (x - lower) / (upper - lower)
    inside = jnp.minimum(jnp.maximum(share, 0.0), 1.0)
    beyond = share - inside
    return 0.5 + inside + beyond / (1 + 2 * jnp.abs(beyond))


class BoundedPredictor(eqx.Module):
    """A function of named inputs whose outputs stay in bounds.

    The inputs are scaled so that `input_bounds` become 0.5 and 1.5, `inner` maps that vector to
    one of outputs, and `out_scaler` bounds them. One output comes back as a scalar and several as
    a vector, or as a dict if they have `output_keys`. Arrays of inputs are broadcast.
    """

    inner: Any
    in_scaler: BoundScaler
    out_scaler: BoundScaler
    input_keys: tuple[str, ...] = eqx.field(static=True)
    output_keys: tuple[str, ...] = eqx.field(static=True)

    def __init__(
        self,
        inner: Any,
        input_keys: Sequence[str],
        input_bounds: Any,
        out_scaler: BoundScaler,
        *,
        input_warp: str | Sequence[str] = "linear",
        output_keys: Sequence[str] = (),
    ) -> None:
        keys = (input_keys,) if isinstance(input_keys, str) else tuple(input_keys)
        if not keys or len(set(keys)) < len(keys):
            raise ValueError(f"input_keys must be distinct names, as in ('S', 'T'); got {keys}.")
        if not isinstance(out_scaler, BoundScaler):
            raise ValueError("out_scaler must be a BoundScaler, as in BoundScaler(bounds=(0, 1)).")
        pairs = as_pairs(input_bounds, "input_bounds")
        if len(pairs) not in (1, len(keys)) or getattr(inner, "in_size", len(keys)) != len(keys):
            raise ValueError(
                f"There are {len(keys)} input_keys, {len(pairs)} pairs of input_bounds and an "
                f"inner predictor with in_size={getattr(inner, 'in_size', '?')}. Make in_size the "
                "number of keys, and give one pair of bounds or one for each key."
            )
        self.inner, self.out_scaler = inner, out_scaler
        self.in_scaler = BoundScaler(np.broadcast_to(pairs, (len(keys), 2)), input_warp)
        self.input_keys = keys
        self.output_keys = (output_keys,) if isinstance(output_keys, str) else tuple(output_keys)
        if isinstance(getattr(inner, "out_size", None), int):
            self._check(inner.out_size)

    def _check(self, count: int) -> None:
        """Raise unless the output bounds and keys suit `count` outputs."""
        pairs, keys = len(self.out_scaler.warps), len(self.output_keys)
        if pairs not in (1, count) or keys not in (0, count):
            raise ValueError(
                f"The inner predictor has {count} outputs, but there are {pairs} pairs of output "
                f"bounds and {keys} output_keys. Give one pair or one for each output, and a key "
                "for each output or none."
            )

    def __call__(self, inputs: Mapping[str, Any]) -> Any:
        """The bounded outputs for a dict of inputs, which may be numbers or arrays."""
        named = hasattr(inputs, "keys")
        missing = [key for key in self.input_keys if not named or key not in inputs]
        if missing:
            given = f"it got {', '.join(map(repr, inputs))}" if named else "it got no dict"
            raise ValueError(
                f"This predictor needs the input {missing[0]!r}, but {given}. "
                f"Call it with a dict that has {', '.join(map(repr, self.input_keys))}."
            )
        values = [inputs[key] for key in self.input_keys]
        predict = _predict if has_users_code(self.inner) else _predict_compiled
        return predict(self, [x if isinstance(x, Array) else np.asarray(x, float) for x in values])


def learned_predictors(predictors: Any) -> Iterator[tuple[str, BoundedPredictor]]:
    """Each bounded predictor, wherever it stands, by its dotted name."""
    leaves, _ = jax.tree.flatten_with_path(
        unfrozen(predictors), lambda node: isinstance(node, BoundedPredictor | Parameter)
    )
    for path, node in leaves:
        if isinstance(node, BoundedPredictor):
            yield jax.tree_util.keystr(path, simple=True, separator=".") or "rate", node


def _predict(predictor: BoundedPredictor, values: list[Any]) -> Any:
    """The outputs for these inputs, which come in the order of `input_keys` and are broadcast."""
    predictor = unfrozen(predictor)

    def at_point(x: Array) -> Array:
        z = jnp.ravel(jnp.asarray(predictor.inner(predictor.in_scaler.latent(x))))
        predictor._check(len(z))
        return predictor.out_scaler(z)

    x = jnp.stack(jnp.broadcast_arrays(*values), axis=-1)
    for _ in x.shape[:-1]:
        at_point = jax.vmap(at_point)
    with jax.named_scope(SMOOTH):
        y = at_point(x)
    if predictor.output_keys:
        return {key: y[..., i] for i, key in enumerate(predictor.output_keys)}
    return y[..., 0] if y.shape[-1] == 1 else y


# Outside a fit, JAX would compile each operation by itself. Users' own modules are left to that,
# since a compiled function would not see them change.
_predict_compiled = eqx.filter_jit(_predict)
