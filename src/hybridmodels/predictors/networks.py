"""Flexible functions of a latent vector, whose entries lie between 0.5 and 1.5."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .frozen import unfrozen
from .priors import SPREAD, WeightPrior

ACTIVATIONS = ("tanh", "softplus", "silu", "gelu", "sigmoid", "elu", "relu")
_FLAT = 0.05  # the size of the last layer's first weights, so that the function starts almost flat
_SHARP = 1.5  # one hidden layer bends less than two, so its units start steeper
# The prior sd of the last layer's weights, and of the others around their first values. The last
# does most of the work, on hidden units that stay smooth.
_LAST_SD, _HIDDEN_SD = 30.0, 0.01
_HIDDEN_SPREAD = 1.5


def as_vector(x: Any, size: int, owner: str) -> Array:
    """`x` as a vector, checked to have the size that the predictor `owner` takes."""
    x = jnp.atleast_1d(jnp.asarray(x))
    if x.shape != (size,):
        raise ValueError(
            f"{owner} has in_size={size} but got an input of shape {x.shape}. Make in_size the "
            "number of inputs, and use jax.vmap for a batch."
        )
    return x


def _stratified(rng: np.random.Generator, rows: int, columns: int) -> np.ndarray:
    """Uniform draws of variance 1, each column spread evenly, so that no seed is an unlucky one."""
    order = rng.permuted(np.tile(np.arange(rows), (columns, 1)), axis=1).T
    return np.sqrt(12) * ((order + rng.random(order.shape)) / rows - 0.5)


def _first_layers(
    seed: np.ndarray, sizes: Sequence[int]
) -> tuple[tuple[np.ndarray, ...], tuple[np.ndarray, ...]]:
    """The weights and the biases of a new network, whose layers have these `sizes`."""
    rng = np.random.default_rng(np.asarray(seed))
    # Column 0 of a layer becomes its bias, and the rest its weights, over sqrt(fan-in).
    layers = [_stratified(rng, fan_out, fan_in + 1) for fan_in, fan_out in pairwise(sizes)]
    layers[-1] *= _FLAT
    if len(layers) == 2:
        layers[0] *= _SHARP
    weights = tuple(x[:, 1:] / np.sqrt(x.shape[1] - 1) for x in layers)
    return weights, tuple(0.5 * x[:, 0] for x in layers)


class MLPPredictor(eqx.Module):
    """A multilayer perceptron with `depth` hidden layers. `key` is a JAX key or an integer seed."""

    weights: tuple[Any, ...]
    biases: tuple[Any, ...]
    in_size: int = eqx.field(static=True)
    out_size: int = eqx.field(static=True)
    activation_name: str = eqx.field(static=True)

    def __init__(
        self,
        in_size: int,
        out_size: int = 1,
        width_size: int = 16,
        depth: int = 2,
        activation_name: str = "tanh",
        *,
        key: Any = 0,
    ) -> None:
        if min(in_size, out_size, width_size) < 1 or depth < 0:
            raise ValueError("in_size, out_size and width_size start at 1, and depth at 0.")
        if activation_name not in ACTIVATIONS:
            raise ValueError(
                f"There is no activation {activation_name!r}. Use one of {', '.join(ACTIVATIONS)}."
            )
        # NumPy draws the weights, since each eager JAX operation would compile a program.
        if isinstance(key, Array) and jnp.issubdtype(key.dtype, jax.dtypes.prng_key):
            key = jax.random.key_data(key)
        sizes = [in_size, *[width_size] * depth, out_size]
        self.weights, self.biases = _first_layers(np.ravel(key), sizes)
        self.in_size, self.out_size, self.activation_name = in_size, out_size, activation_name

    @property
    def priors(self) -> dict[str, list[WeightPrior]]:
        """For each of `weights` and of `biases`. Hidden layers are expected to stay as they are."""
        return {
            part: [
                *(
                    WeightPrior.of_block(x.size, _HIDDEN_SD, _HIDDEN_SPREAD, mean=x)
                    for x in arrays[:-1]
                ),
                WeightPrior.of_block(arrays[-1].size, _LAST_SD, SPREAD),
            ]
            for part, arrays in zip(("weights", "biases"), unfrozen((self.weights, self.biases)))
        }

    def __call__(self, x: Any) -> Array:
        x = as_vector(x, self.in_size, "MLPPredictor") - 1.0  # the inputs come centred on 1
        for weight, bias in zip(self.weights[:-1], self.biases):
            x = getattr(jax.nn, self.activation_name)(weight @ x + bias)
        return self.weights[-1] @ x + self.biases[-1]


class NeuralNPolynomial(eqx.Module):
    """`sum_i c_i(x) * sum(x)**p_i`, with the coefficients `c(x)` from `coeff_net`.

    With several outputs, `coeff_net` gives the coefficients of the first, then of the second.
    """

    coeff_net: Any
    exponents: tuple[float, ...] = eqx.field(static=True)
    in_size: int = eqx.field(static=True)
    out_size: int = eqx.field(static=True)

    def __init__(
        self, coeff_net: Any, exponents: Sequence[float], in_size: int = 1, out_size: int = 1
    ) -> None:
        self.coeff_net, self.in_size, self.out_size = coeff_net, in_size, out_size
        self.exponents = tuple(map(float, exponents))
        if not self.exponents or not np.isfinite(self.exponents).all():
            raise ValueError("NeuralNPolynomial needs finite exponents, as in exponents=(1, 2).")
        if hasattr(coeff_net, "out_size"):
            self._check(coeff_net.out_size)

    def _check(self, count: int) -> None:
        """Raise unless `count` coefficients are one for each exponent and output."""
        needed = len(self.exponents) * self.out_size
        if count != needed:
            raise ValueError(
                f"coeff_net gives {count} values, but {len(self.exponents)} exponents for "
                f"{self.out_size} output need {needed}. Give coeff_net out_size={needed}."
            )

    def __call__(self, x: Any) -> Array:
        """For each output, sum_i c_i(x) * sum(x)**p_i, with c from the network and exponents p."""
        x = as_vector(x, self.in_size, "NeuralNPolynomial")
        coefficients = jnp.asarray(self.coeff_net(x))
        self._check(coefficients.size)
        total = x.sum()
        basis = jnp.stack([total ** (int(p) if p.is_integer() else p) for p in self.exponents])
        return coefficients.reshape(self.out_size, -1) @ basis
