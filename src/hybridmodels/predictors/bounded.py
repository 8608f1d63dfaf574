"""Predictors with named, scaled inputs and outputs that cannot leave their bounds."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from types import ModuleType
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .basis import Level
from .frozen import unfrozen
from .kinetic import Inputs, KineticPredictor, positions
from .origin import has_users_code
from .parameter import Parameter
from .ranges import as_pairs, check_warp

SMOOTH = "no narrow features"
"""A name scope in which the solver looks for switches, but not for poles, kinks or pulses."""

_FADING = (
    0.02  # of an input's highest value: below it, a network's rate that vanishes with it fades
)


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

    def in_numpy(self, z: np.ndarray) -> np.ndarray:
        """As a call, for a scaler of one value, without JAX."""
        (lower, upper), scale = np.asarray(self.bounds)[0], np.asarray(self.scale)[0]
        limits = _Range(lower, upper, scale, self.warps[0] == "log", *self.closed[0])
        return _squash(z, limits, np)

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


def _squash(z: Any, limits: _Range, xp: ModuleType = jnp) -> Any:
    """Map a real number into the range: by the logistic function, or by softplus if it is open."""
    lower, upper, scale, log, has_lower, has_upper = limits
    if has_lower and has_upper:
        share = lax.logistic(z) if xp is jnp else np.exp(-np.logaddexp(0.0, -z))
        if log:
            x = lower * xp.exp(share * xp.log(upper / lower))
        else:
            x = lower + share * (upper - lower)
        if xp is np:
            return x
        # Rounding could overshoot. Correct the value alone, so that the gradient stays alive.
        return lax.stop_gradient(jnp.clip(x, lower, upper)) + (x - lax.stop_gradient(x))
    if has_lower:
        return lower + scale * (xp.exp(z) if log else xp.logaddexp(z, 0.0))
    if has_upper:
        return upper - scale * xp.logaddexp(-z, 0.0)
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
    a vector, or as a dict if they have `output_keys`. Arrays of inputs are broadcast. A
    `KineticPredictor` gets the inputs as they are, and is laid out over their bounds.

    The output falls to 0 with each input that it `vanishes_with`, as a rate does with its reactant.
    `near` is a function of the inputs that the output is a correction to: it is multiplied by that.
    """

    inner: Any
    in_scaler: BoundScaler
    out_scaler: BoundScaler
    input_keys: tuple[str, ...] = eqx.field(static=True)
    output_keys: tuple[str, ...] = eqx.field(static=True)
    vanishing: tuple[int, ...] = eqx.field(static=True, default=())
    near: Any = None

    def __init__(
        self,
        inner: Any,
        input_keys: Sequence[str],
        input_bounds: Any,
        out_scaler: BoundScaler,
        *,
        input_warp: str | Sequence[str] = "linear",
        output_keys: Sequence[str] = (),
        vanishes_with: Inputs = (),
        near: Callable[[Mapping[str, Any]], Any] | None = None,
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
        self.vanishing, self.near = positions(vanishes_with, keys), near
        lowest = np.asarray(out_scaler.bounds)[:, 0]
        if self.vanishing and (lowest.any() or min(map(self._highest, self.vanishing)) <= 0):
            raise ValueError(
                "A rate that vanishes with an input needs a lower bound of 0, and that input needs "
                "an upper bound above 0."
            )
        if near is not None and not (isinstance(inner, KineticPredictor) and callable(near)):
            raise ValueError("near must be a function of the inputs, for a KineticPredictor.")
        if isinstance(inner, KineticPredictor):
            self._lay_out(inner)

    def _lay_out(self, inner: KineticPredictor) -> None:
        """Suit the output's scaler to a kinetic predictor, and that to the inputs if it is new."""
        signs = set(np.asarray(self.out_scaler.bounds)[:, 0] < 0)
        if len(signs) > 1:
            raise ValueError(
                "The outputs of a KineticPredictor are all positive or all signed. Use two."
            )
        corrects = self.near is not None or inner.corrects
        self.out_scaler, level = _for_logarithms(self.out_scaler, corrects)
        if not inner.placed:
            ranges = list(map(self.in_scaler.span, range(inner.in_size)))
            self.inner = inner.over(self.input_keys, ranges, True in signs, level, self.vanishing)

    def _highest(self, i: int) -> float:
        return self.in_scaler.span(i)[1]

    @property
    def is_kinetic(self) -> bool:
        """Whether `inner` gets the inputs unscaled."""
        inner = unfrozen(self.inner)
        return isinstance(inner, KineticPredictor) and inner.placed

    @property
    def fading(self) -> Any:
        """For each input, the e in the factor x / (x + e) by which the output vanishes with it."""
        if self.is_kinetic:
            return unfrozen(self.inner).basis.offset
        scaler = unfrozen(self.in_scaler)
        closed = np.array(scaler.closed).all(axis=1)
        return _FADING * jnp.where(closed, scaler.bounds[:, 1], scaler.scale)

    def unbounded(self, inputs: Mapping[str, Any]) -> Array:
        """What `inner` gives, with a last axis over the outputs."""
        return _unbounded(unfrozen(self), _stacked([inputs[key] for key in self.input_keys]))

    def factor(self, inputs: Mapping[str, Any]) -> Array | float:
        """What the bounded output is multiplied by, for `vanishes_with` and `near`."""
        found = 1.0 if self.near is None else unfrozen(self.near)(inputs)
        for i in self.vanishing:
            found *= _saturating(jnp.asarray(inputs[self.input_keys[i]], float), self.fading[i])
        return found

    def _check(self, count: int) -> None:
        """Raise unless the output bounds and keys suit `count` outputs."""
        pairs, keys = len(self.out_scaler.warps), len(self.output_keys)
        if pairs not in (1, count) or keys not in (0, count):
            raise ValueError(
                f"The inner predictor has {count} outputs, but there are {pairs} pairs of output "
                f"bounds and {keys} output_keys. Give one pair or one for each output, and a key "
                "for each output or none."
            )

    def require(self, inputs: Mapping[str, Any]) -> None:
        """Raise unless all inputs are given."""
        named = hasattr(inputs, "keys")
        missing = [key for key in self.input_keys if not named or key not in inputs]
        if missing:
            given = f"it got {', '.join(map(repr, inputs))}" if named else "it got no dict"
            raise ValueError(
                f"This predictor needs the input {missing[0]!r}, but {given}. "
                f"Call it with a dict that has {', '.join(map(repr, self.input_keys))}."
            )

    def __call__(self, inputs: Mapping[str, Any]) -> Any:
        """The bounded outputs for a dict of inputs, which may be numbers or arrays."""
        self.require(inputs)
        predict = _predict if has_users_code((self.inner, self.near)) else _predict_compiled
        keys = self.input_keys if self.near is None else inputs.keys()
        given = {key: inputs[key] for key in keys}
        given = {k: x if isinstance(x, Array) else np.asarray(x, float) for k, x in given.items()}
        with jax.named_scope(SMOOTH):
            return predict(self, given)


def _for_logarithms(scaler: BoundScaler, corrects: bool) -> tuple[BoundScaler, Level | None]:
    """The same bounds, such that far from them a positive output is exp(z); and what z to expect.

    Between two bounds the logistic function does that. A correction is exp(z), and has no level.
    """
    if corrects:
        if not np.array_equal(scaler.bounds, [[0, np.inf]] * len(scaler.bounds)):
            raise ValueError("With near, the formula sets the range. Use BoundScaler((0, None)).")
        return BoundScaler((0, None), "log"), None
    (lower, upper), size = np.asarray(scaler.bounds).T, np.asarray(scaler.scale)
    warps = ["log" if own else "linear" for own in (lower >= 0) & np.isinf(upper)]
    level, low, high = Level(), lower.min(), upper.max()
    if np.isfinite(high - low):
        usual = np.sqrt(low * high) if "log" in scaler.warps else size.mean() * (low >= 0)
        if not low < usual < high:
            usual = np.sqrt(low * high) if low > 0 else (low + high) / 2
        share = min((usual - low) / (high - low), 0.9)
        slope = (high - low) * share * (1 - share)  # of the output, by z
        level = Level(np.log(share / (1 - share)), unit=min(size.mean() / slope, 1.0))
        if low > 0:
            level = level._replace(sd=max(level.sd, np.log(high / low) / 4))
    return BoundScaler(scaler.bounds, warps, size), level


def learned_predictors(predictors: Any) -> Iterator[tuple[str, BoundedPredictor]]:
    """Each bounded predictor, wherever it stands, by its dotted name."""
    leaves, _ = jax.tree.flatten_with_path(
        unfrozen(predictors), lambda node: isinstance(node, BoundedPredictor | Parameter)
    )
    for path, node in leaves:
        if isinstance(node, BoundedPredictor):
            yield jax.tree_util.keystr(path, simple=True, separator=".") or "rate", node


def _stacked(values: Sequence[Any]) -> Array:
    return jnp.stack(jnp.broadcast_arrays(*values), axis=-1)


def _at_each(function: Callable[[Array], Array], x: Array) -> Array:
    """`function` of each vector along the last axis of `x`."""
    for _ in x.shape[:-1]:
        function = jax.vmap(function)
    return function(x)


def _unbounded(predictor: BoundedPredictor, x: Array) -> Array:
    def at_point(x: Array) -> Array:
        x = x if predictor.is_kinetic else predictor.in_scaler.latent(x)
        z = jnp.ravel(jnp.asarray(predictor.inner(x)))
        predictor._check(len(z))
        return z

    return _at_each(at_point, x)


@jax.custom_jvp
def _saturating(x: Array, e: Array) -> Array:
    """x / (x + e), and 0 below 0. Its own rule keeps the solver from taking 0 for a switch."""
    x = jnp.maximum(x, 0.0)
    return x / (x + e)


@_saturating.defjvp
def _(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    x, e = primals
    return _saturating(x, e), jnp.where(x < 0, 0.0, e / (jnp.maximum(x, 0.0) + e) ** 2) * tangents[
        0
    ]


def _predict(predictor: BoundedPredictor, inputs: dict[str, Any]) -> Any:
    """The outputs for these inputs, which are broadcast."""
    predictor = unfrozen(predictor)
    y = _at_each(predictor.out_scaler, predictor.unbounded(inputs))
    if predictor.vanishing or predictor.near is not None:
        y = y * jnp.asarray(predictor.factor(inputs))[..., None]
    if predictor.output_keys:
        return {key: y[..., i] for i, key in enumerate(predictor.output_keys)}
    return y[..., 0] if y.shape[-1] == 1 else y


# Outside a fit, JAX would compile each operation by itself. Users' own modules are left to that,
# since a compiled function would not see them change.
_predict_compiled = eqx.filter_jit(_predict)
