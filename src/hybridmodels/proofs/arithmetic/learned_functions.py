"""A `BoundedPredictor` as expression trees, with each network in it as one operator."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from hashlib import blake2b
from typing import Any, NamedTuple

import numpy as np

from hybridmodels.expressions import Call, Expr, Name, Num
from hybridmodels.expressions.arithmetic import apply
from hybridmodels.expressions.builders import ONE, ZERO, add, call, div, mul, neg, sub
from hybridmodels.expressions.polynomials import decimal
from hybridmodels.predictors import (
    BoundedPredictor,
    BoundScaler,
    KineticPredictor,
    MLPPredictor,
    NeuralNPolynomial,
)

from . import interval
from .custom import CustomOperator, fading
from .interval import HUGE, Interval, point
from .kinetic_functions import kinetic_outputs


def _logistic(z: Any) -> Any:
    return np.exp(-np.logaddexp(0.0, -z))


def _compress_enclosure(x: Any) -> Interval:
    """An enclosure of `_compress` at the floats x, by the same formula in intervals."""
    fraction = point(np.clip(x, -HUGE, HUGE))
    inside = point(np.clip(x, 0.0, 1.0))
    beyond = fraction - inside
    return point(0.5) + inside + beyond / (interval.ONE + point(2.0) * abs(beyond))


def _compress_slope(args: Sequence[Expr], i: int) -> Expr:
    """The derivative of `_compress`: 1 / (1 + 2 d)^2, at a distance d from [0, 1]."""
    beyond = call("max", call("max", neg(args[0]), sub(args[0], ONE)), ZERO)
    return call("^", add(ONE, mul(Num(2), beyond)), Num(-2))


def _compress(fraction: float) -> float:
    """Map a `fraction` of the way across an input's bounds smoothly into (0, 2).

    It is 0.5 + fraction within [0, 1]. An excess d beyond that counts as d / (1 + 2 |d|).
    """
    inside = min(max(fraction, 0.0), 1.0)
    return 0.5 + inside + (fraction - inside) / (1 + 2 * abs(fraction - inside))


_COMPRESS = CustomOperator.make(
    "latent",
    _compress,
    lambda x: Interval(_compress_enclosure(x.lo).lo, _compress_enclosure(x.hi).hi).clip(0.0, 2.0),
    _compress_slope,
)
_LOGISTIC: CustomOperator = CustomOperator.make(
    "logistic",
    lambda z: 1 / (1 + apply("exp", [-z])),
    interval.logistic,
    lambda args, i: mul(call(_LOGISTIC, args[0]), call(_LOGISTIC, neg(args[0]))),
)
_SOFTPLUS = CustomOperator.make(
    "softplus",
    lambda z: float(np.logaddexp(z, 0.0)),
    interval.softplus,
    lambda args, i: call(_LOGISTIC, args[0]),
)

_Pair = tuple[Interval, Interval]  # a value and its slope
_GELU = 2 * math.sqrt(2 / math.pi), 0.044715  # gelu(x) = x * logistic(a x (1 + b x^2))


def _tanh(x: Interval) -> _Pair:
    value = interval.tanh(x)
    return value, interval.ONE - abs(value) * abs(value)


def _sigmoid(x: Interval) -> _Pair:
    return interval.logistic(x), point(0.25) * _tanh(point(0.5) * x)[1]


def _gated(x: Interval, inner: Interval, inner_slope: Interval) -> _Pair:
    """x * logistic(inner) and its derivative by x, given that of `inner`."""
    gate, slope = _sigmoid(inner)
    return x * gate, gate + x * slope * inner_slope


def _gelu(x: Interval) -> _Pair:
    """The range over x of the tanh approximation of GELU, and of its derivative."""
    a, b = (Interval(c * (1 - 1e-15), c * (1 + 1e-15)) for c in _GELU)
    square = b * abs(x) * abs(x)
    return _gated(x, a * x * (interval.ONE + square), a * (interval.ONE + point(3.0) * square))


def _elu(x: Interval) -> _Pair:
    slope = interval.exp(interval.minimum(x, interval.ZERO))
    return interval.maximum(x, interval.ZERO) + (slope - interval.ONE), slope


def _relu(x: Interval) -> _Pair:
    return interval.maximum(x, interval.ZERO), Interval(1.0 * (x.lo > 0), 1.0 * (x.hi >= 0))


# Each activation in plain floats, and on intervals.
_ACTIVATIONS: dict[str, tuple[Callable[[Any], Any], Callable[[Interval], _Pair]]] = {
    "tanh": (np.tanh, _tanh),
    "sigmoid": (_logistic, _sigmoid),
    "softplus": (partial(np.logaddexp, 0.0), lambda x: (interval.softplus(x), _sigmoid(x)[0])),
    "silu": (lambda x: x * _logistic(x), lambda x: _gated(x, x, interval.ONE)),
    "gelu": (lambda x: x * _logistic(_GELU[0] * x * (1 + _GELU[1] * x * x)), _gelu),
    "elu": (lambda x: np.maximum(x, 0.0) + np.expm1(np.minimum(x, 0.0)), _elu),
    "relu": (partial(np.maximum, 0.0), _relu),
}


class _Network:
    """A multilayer perceptron in floats and on intervals, named by a digest of its weights."""

    def __init__(self, net: MLPPredictor) -> None:
        """Copy the layers as (weight [in, out], bias [out]) in float64, and name them by hash."""
        arrays = zip(net.weights, net.biases)
        self.layers = [(np.asarray(w, float).T, np.asarray(b, float)) for w, b in arrays]
        self.plain, self.activation = _ACTIVATIONS[net.activation_name]
        content = [(w.shape, w.tobytes(), b.tobytes()) for w, b in self.layers]
        self.name = net.activation_name + blake2b(repr(content).encode()).hexdigest()

    def number(self, output: int, *inputs: float) -> float:
        """The output with index `output`, by a forward pass in floats.

        The `inputs` are scaled to (0, 2), and the network centres them by subtracting 1.
        """
        x = np.array(inputs) - 1.0
        for weight, bias in self.layers[:-1]:
            x = self.plain(x @ weight + bias)
        return float((x @ self.layers[-1][0] + self.layers[-1][1])[output])

    def enclose(self, output: int, along: int | None, *inputs: Interval) -> Interval:
        """The range of the output with index `output`, by a forward pass in intervals.

        The `inputs` are scaled to (0, 2), and the network centres them by subtracting 1. If `along`
        is the index of an input, the result is instead the range of the derivative by that input.
        """
        lo = np.stack(np.broadcast_arrays(*(x.lo for x in inputs)), -1)
        hi = np.stack(np.broadcast_arrays(*(x.hi for x in inputs)), -1)
        x = Interval(lo, hi) - interval.ONE
        slope = None if along is None else point(np.eye(len(inputs))[along] + 0 * lo)
        for i, (weight, bias) in enumerate(self.layers, 1):
            x = x @ point(weight) + point(bias)
            if slope is not None:
                slope = slope @ point(weight)
            if i < len(self.layers):
                x, activation_slope = self.activation(x)
                if slope is not None:
                    slope = slope * activation_slope
        return (x if slope is None else slope)[..., output]

    def operator(self, output: int) -> CustomOperator:
        """One output as an operator on the inputs."""

        def slope(args: Sequence[Expr], i: int) -> Expr:
            """The output's derivative by input i, as an operator applied to `args`."""
            enclose = partial(self.enclose, output, i)
            return call(CustomOperator.enclosed_by(f"{self.name} {output} {i}", enclose), *args)

        rules = partial(self.number, output), partial(self.enclose, output, None)
        return CustomOperator.make(f"{self.name} {output}", *rules, slope)


def _network_outputs(inner: Any, scaled_inputs: Sequence[Expr]) -> list[Expr] | None:
    """A tree for each output of a predictor's network, before it is mapped into its bounds.

    It is None unless the network is a kinetic predictor, a multilayer perceptron, or a polynomial
    in the sum of the inputs whose coefficients come from one of those.
    """
    # Not `isinstance`: a subclass may compute something else.
    if type(inner) is KineticPredictor:
        return kinetic_outputs(inner, scaled_inputs)
    if type(inner) is MLPPredictor:
        network = _Network(inner)
        return [Call(network.operator(i), tuple(scaled_inputs)) for i in range(inner.out_size)]
    if type(inner) is NeuralNPolynomial and (
        coefficients := _network_outputs(inner.coeff_net, scaled_inputs)
    ):
        basis = [call("^", add(*scaled_inputs), Num(p)) for p in inner.exponents]
        rows = [coefficients[i : i + len(basis)] for i in range(0, len(coefficients), len(basis))]
        return [add(*map(mul, row, basis)) for row in rows]
    return None


class _Scaling(NamedTuple):
    """One entry of a `BoundScaler`. A bound that it does not have is infinite."""

    lower: Num
    upper: Num
    scale: Num
    log: bool
    has_lower: bool
    has_upper: bool


def _scaling(scaler: BoundScaler, i: int) -> _Scaling:
    """The bounds and scale of input or output i. A scaler with one entry serves for all."""
    i = i if len(scaler.warps) > 1 else 0
    lower, upper = map(Num, np.asarray(scaler.bounds)[i])
    return _Scaling(lower, upper, Num(scaler.scale[i]), scaler.warps[i] == "log", *scaler.closed[i])


def _scaled_input(x: Expr, scaling: _Scaling) -> Expr:
    """An input as the inner network gets it: from 0.5 to 1.5 across its bounds, within (0, 2)."""
    lower, upper, scale, log, has_lower, has_upper = scaling
    if not (has_lower and has_upper):
        origin = lower if has_lower else sub(upper, scale) if has_upper else div(scale, Num(-2))
        return call(_COMPRESS, div(sub(x, origin), scale))
    if not log:
        return call(_COMPRESS, div(sub(x, lower), sub(upper, lower)))
    ratio = div(x, lower)
    # log(ratio), continued below 1 by its tangent so that it is defined for any x.
    log_ratio = add(call("log", call("max", ratio, ONE)), sub(call("min", ratio, ONE), ONE))
    return call(_COMPRESS, div(log_ratio, call("log", div(upper, lower))))


def _squash(z: Expr, scaling: _Scaling) -> Expr:
    """A tree that maps the unbounded network output z into the predictor's bounds.

    Between two bounds it is a logistic curve, on a linear or a log scale. With one bound it is a
    softplus or an exponential, and with none a plain multiple.
    """
    lower, upper, scale, log, has_lower, has_upper = scaling
    if has_lower and has_upper and log:
        width = call("log", div(upper, lower))
        value = mul(lower, call("exp", mul(call(_LOGISTIC, z), width)))
    elif has_lower and has_upper:
        value = add(lower, mul(call(_LOGISTIC, z), sub(upper, lower)))
    elif has_lower:
        value = add(lower, mul(scale, call("exp" if log else _SOFTPLUS, z)))
    elif has_upper:
        value = sub(upper, mul(scale, call(_SOFTPLUS, neg(z))))
    else:
        value = mul(scale, z)
    # One operator around it keeps it whole in algebra, and inside its bounds despite rounding.
    limits = interval.between(
        decimal(lower.value) if has_lower else -math.inf,
        decimal(upper.value) if has_upper else math.inf,
    )
    clipped = CustomOperator.make(
        "learned", float, lambda x: x.clip(limits.lo, limits.hi), lambda *_: ONE
    )
    return call(clipped, value)


class PredictorOutput(NamedTuple):
    """One output of a predictor."""

    predictor: Any
    position: int = 0  # among the predictor's outputs

    def tree(self, definitions: Mapping[str, Expr]) -> Expr | None:
        """The output as an expression: scale the inputs, apply the network, map into the bounds.

        An input that is in `definitions` is replaced by its expression there. The result is None if
        the predictor holds code of the user's own, which cannot be turned into a tree.
        """
        predictor = self.predictor
        if not self.is_bounded:
            return None
        inputs = [definitions.get(key, Name(key)) for key in predictor.input_keys]
        scaled = [_scaled_input(x, _scaling(predictor.in_scaler, i)) for i, x in enumerate(inputs)]
        outputs = _network_outputs(predictor.inner, inputs if predictor.is_kinetic else scaled)
        if not outputs:
            return None
        value = _squash(outputs[self.position], _scaling(predictor.out_scaler, self.position))
        factors = [fading(inputs[i], Num(float(predictor.fading[i]))) for i in predictor.vanishing]
        return mul(value, *factors)

    @property
    def is_bounded(self) -> bool:
        """Whether the output is what its scaler gives, times the factors by which it vanishes.

        A subclass may compute something else, and `near` multiplies it by the user's own code.
        """
        return type(self.predictor) is BoundedPredictor and self.predictor.near is None

    @property
    def vanishing(self) -> tuple[str, ...]:
        """The inputs with which it falls to 0, whatever the weights."""
        predictor = self.predictor
        return (
            tuple(predictor.input_keys[i] for i in predictor.vanishing) if self.is_bounded else ()
        )

    @property
    def trends(self) -> tuple[int, ...]:
        """Those of `Form`, as far as they hold whatever the weights."""
        predictor = self.predictor
        if not (self.is_bounded and type(predictor.inner) is KineticPredictor):
            return ()
        # What vanishes with an input rises from 0, even if its network decreases.
        trends = enumerate(predictor.inner.trends)
        return tuple(max(sign, 0) if i in predictor.vanishing else sign for i, sign in trends)

    @property
    def bounds(self) -> tuple[float, float]:
        """The range that the output cannot leave, whatever the predictor holds."""
        if not self.is_bounded:
            return -math.inf, math.inf
        lower, upper, *_ = _scaling(self.predictor.out_scaler, self.position)
        return lower.value, upper.value

    @property
    def domain(self) -> dict[str, tuple[float, float]]:
        """The range of each input over which the predictor was fitted."""
        pairs = np.asarray(self.predictor.in_scaler.bounds).tolist()
        return dict(zip(self.predictor.input_keys, map(tuple, pairs)))
