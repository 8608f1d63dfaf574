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
from hybridmodels.predictors import BoundedPredictor, BoundScaler, MLPPredictor, NeuralNPolynomial

from . import interval
from .custom import CustomOperator
from .interval import HUGE, Interval, point


def _logistic(z: Any) -> Any:
    return np.exp(-np.logaddexp(0.0, -z))


def _latent_at(x: Any) -> Interval:
    """`_latent_number` at exact points, with outward rounding."""
    share = point(np.clip(x, -HUGE, HUGE))
    inside = point(np.clip(x, 0.0, 1.0))
    beyond = share - inside
    return point(0.5) + inside + beyond / (interval.ONE + point(2.0) * abs(beyond))


def _latent_slope(args: Sequence[Expr], i: int) -> Expr:
    """The derivative of `_latent_number`: 1 / (1 + 2 d)^2, at a distance d from [0, 1]."""
    beyond = call("max", call("max", neg(args[0]), sub(args[0], ONE)), ZERO)
    return call("^", add(ONE, mul(Num(2), beyond)), Num(-2))


def _latent_number(share: float) -> float:
    """0.5 + share within [0, 1]. An excess d beyond that counts as d / (1 + 2 |d|)."""
    inside = min(max(share, 0.0), 1.0)
    return 0.5 + inside + (share - inside) / (1 + 2 * abs(share - inside))


_LATENT = CustomOperator.make(
    "latent",
    _latent_number,
    lambda x: Interval(_latent_at(x.lo).lo, _latent_at(x.hi).hi).clip(0.0, 2.0),
    _latent_slope,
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
        arrays = zip(net.weights, net.biases)
        self.layers = [(np.asarray(w, float).T, np.asarray(b, float)) for w, b in arrays]
        self.plain, self.activation = _ACTIVATIONS[net.activation_name]
        content = [(w.shape, w.tobytes(), b.tobytes()) for w, b in self.layers]
        self.name = net.activation_name + blake2b(repr(content).encode()).hexdigest()

    def number(self, output: int, *inputs: float) -> float:
        """One output at a point."""
        x = np.array(inputs) - 1.0
        for weight, bias in self.layers[:-1]:
            x = self.plain(x @ weight + bias)
        return float((x @ self.layers[-1][0] + self.layers[-1][1])[output])

    def enclose(self, output: int, along: int | None, *inputs: Interval) -> Interval:
        """The range of one output, or of its derivative by the input at the place `along`."""
        lo = np.stack(np.broadcast_arrays(*(x.lo for x in inputs)), -1)
        hi = np.stack(np.broadcast_arrays(*(x.hi for x in inputs)), -1)
        x = Interval(lo, hi) - interval.ONE
        slope = None if along is None else point(np.eye(len(inputs))[along] + 0 * lo)
        for i, (weight, bias) in enumerate(self.layers, 1):
            x = x @ point(weight) + point(bias)
            if slope is not None:
                slope = slope @ point(weight)
            if i < len(self.layers):
                x, own = self.activation(x)
                if slope is not None:
                    slope = slope * own
        return (x if slope is None else slope)[..., output]

    def operator(self, output: int) -> CustomOperator:
        """One output as an operator on the inputs."""

        def slope(args: Sequence[Expr], i: int) -> Expr:
            enclose = partial(self.enclose, output, i)

            def number(*inputs: float) -> float:
                return float(enclose(*map(point, inputs)).lo)

            return Call(
                CustomOperator.make(f"{self.name} {output} {i}", number, enclose), tuple(args)
            )

        rules = partial(self.number, output), partial(self.enclose, output, None)
        return CustomOperator.make(f"{self.name} {output}", *rules, slope)


def _inner(inner: Any, latent: Sequence[Expr]) -> list[Expr] | None:
    """The outputs of a predictor's inner function, or None if it is not one of ours."""
    # Not `isinstance`: a subclass may compute something else.
    if type(inner) is MLPPredictor:
        network = _Network(inner)
        return [Call(network.operator(i), tuple(latent)) for i in range(inner.out_size)]
    if type(inner) is NeuralNPolynomial and (weights := _inner(inner.coeff_net, latent)):
        basis = [call("^", add(*latent), Num(p)) for p in inner.exponents]
        rows = [weights[i : i + len(basis)] for i in range(0, len(weights), len(basis))]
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
    i = i if len(scaler.warps) > 1 else 0
    lower, upper = map(Num, np.asarray(scaler.bounds)[i])
    return _Scaling(lower, upper, Num(scaler.scale[i]), scaler.warps[i] == "log", *scaler.closed[i])


def _latent(x: Expr, scaling: _Scaling) -> Expr:
    """An input as the inner network gets it: from 0.5 to 1.5 across its bounds, within (0, 2)."""
    lower, upper, scale, log, has_lower, has_upper = scaling
    if not (has_lower and has_upper):
        edge = lower if has_lower else sub(upper, scale) if has_upper else div(scale, Num(-2))
        return call(_LATENT, div(sub(x, edge), scale))
    if not log:
        return call(_LATENT, div(sub(x, lower), sub(upper, lower)))
    ratio = div(x, lower)
    both = add(call("log", call("max", ratio, ONE)), sub(call("min", ratio, ONE), ONE))
    return call(_LATENT, div(both, call("log", div(upper, lower))))


def _squash(z: Expr, scaling: _Scaling) -> Expr:
    """An output of the inner network, mapped into the predictor's bounds."""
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
    kept = CustomOperator.make(
        "learned", float, lambda x: x.clip(limits.lo, limits.hi), lambda *_: ONE
    )
    return call(kept, value)


class PredictorOutput(NamedTuple):
    """One output of a predictor."""

    predictor: Any
    place: int = 0

    def tree(self, meanings: Mapping[str, Expr]) -> Expr | None:
        """The output as a tree, or None if the predictor holds code of the user's own."""
        predictor = self.predictor
        if type(predictor) is not BoundedPredictor:
            return None
        latent = [
            _latent(meanings.get(key, Name(key)), _scaling(predictor.in_scaler, i))
            for i, key in enumerate(predictor.input_keys)
        ]
        outputs = _inner(predictor.inner, latent)
        if not outputs:
            return None
        return _squash(outputs[self.place], _scaling(predictor.out_scaler, self.place))

    @property
    def bounds(self) -> tuple[float, float]:
        """The range that the output cannot leave, whatever the predictor holds."""
        if type(self.predictor) is not BoundedPredictor:
            return -math.inf, math.inf
        lower, upper, *_ = _scaling(self.predictor.out_scaler, self.place)
        return lower.value, upper.value

    @property
    def domain(self) -> dict[str, tuple[float, float]]:
        """The range of each input over which the predictor was fitted."""
        pairs = np.asarray(self.predictor.in_scaler.bounds).tolist()
        return dict(zip(self.predictor.input_keys, map(tuple, pairs)))
