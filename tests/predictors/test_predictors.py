import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

import hybridmodels as hm

OUTPUTS = hm.BoundScaler(
    [(0.01, 2.0), (-3.0, 5.0), (1.0, None), (None, -1.0), (0.0, None)],
    ["log", "linear", "linear", "linear", "log"],
)
INPUTS = hm.BoundScaler([(-0.2, 2.0), (0.1, 100.0)], ["linear", "log"])
squash, latent = jax.jit(lambda z: OUTPUTS(z)), jax.jit(lambda x: INPUTS.latent(x))
latent_slopes = jax.jit(jax.grad(lambda x: INPUTS.latent(x).sum()))


def rate(**changes):
    settings = {
        "inner": hm.MLPPredictor(2, 1, 4, 1),
        "input_keys": ("S", "T"),
        "input_bounds": ((0, 2), (280, 320)),
        "out_scaler": hm.BoundScaler((0.01, 2), "log"),
    }
    return hm.BoundedPredictor(**settings | changes)


@given(st.floats(-600, 600))
def test_outputs_never_leave_their_bounds(z):
    found = np.asarray(squash(np.full(5, z)))
    assert (OUTPUTS.bounds[:, 0] <= found).all() and (found <= OUTPUTS.bounds[:, 1]).all()


def test_the_middle_of_each_warp():
    assert np.asarray(squash(np.zeros(5)))[:2] == approx([np.sqrt(0.02), 1.0])
    assert np.asarray(latent(np.array([0.9, np.sqrt(10)]))) == approx([1.0, 1.0])


@given(st.floats(-1e6, 1e6) | st.sampled_from([-0.2, 2.0, 0.1, 100.0, 0.0]))
def test_inputs_keep_a_live_gradient_at_and_beyond_their_bounds(x):
    found, slopes = np.asarray(latent(np.full(2, x))), np.asarray(latent_slopes(np.full(2, x)))
    assert ((found > 0) & (found < 2)).all()
    assert (np.isfinite(slopes) & (slopes > 0)).all()


def test_the_slope_is_continuous_at_the_bounds():
    assert np.asarray(latent_slopes(np.array([2.0, 0.1]))) == approx([1 / 2.2, 10 / np.log(1000)])


def test_the_polynomial_is_the_stated_sum():
    def coefficients(x):
        return jnp.array([1.0, x[0], 3.0, 4.0])

    polynomial = hm.NeuralNPolynomial(coefficients, (2, 0.5), in_size=2, out_size=2)
    expected = [1.5**2 + 0.6 * 1.5**0.5, 3 * 1.5**2 + 4 * 1.5**0.5]
    assert np.asarray(polynomial(np.array([0.6, 0.9]))) == approx(expected)


def test_named_outputs_and_arrays_of_inputs():
    several = rate(
        inner=hm.MLPPredictor(2, 2, 4, 1, key=jax.random.key(3)),
        out_scaler=hm.BoundScaler([(0, 1), (10, 20)]),
        output_keys=("a", "b"),
    )
    grid, one = several({"S": np.array([0.5, 1.0]), "T": 300}), several({"T": 300, "S": 1.0})
    assert one["b"].shape == () and 10 < one["b"] < 20
    assert float(grid["a"][1]) == approx(float(one["a"]))


def test_any_module_can_be_inside():
    inner = eqx.nn.Linear(2, "scalar", key=jax.random.key(0))
    z = float((inner.weight @ np.ones(2) + inner.bias)[0])
    found = rate(inner=inner, out_scaler=hm.BoundScaler((0, 1)))({"S": 1, "T": 300})
    assert float(found) == approx(1 / (1 + np.exp(-z)))


@pytest.mark.parametrize(
    ("mistake", "cure"),
    [
        (lambda: hm.BoundScaler((2, 1)), r"reversed.*\(1, 2\)"),
        (lambda: hm.BoundScaler((0, 1), "log"), "positive lower bound"),
        (lambda: hm.BoundScaler((-1, 1), "log"), "positive lower bound"),
        (lambda: hm.BoundScaler((0, 1, 2)), r"\(lower, upper\)"),
        (lambda: hm.BoundScaler((1, 2), "sqrt"), "'linear' or 'log'"),
        (lambda: hm.Parameter(3, (0, 1)), "Start inside"),
        (lambda: hm.Parameter(0.5, (1, 0)), "reversed"),
        (lambda: hm.MLPPredictor(1, activation_name="tan"), "tanh"),
        (lambda: hm.MLPPredictor(2)(np.ones(3)), "in_size"),
        (lambda: hm.NeuralNPolynomial(hm.MLPPredictor(1, 2), (2, 3, 4)), "out_size=3"),
        (lambda: rate(input_keys=("S",), input_bounds=(0, 1)), "in_size"),
        (lambda: rate(input_bounds=(2, 0)), "reversed"),
        (lambda: rate(out_scaler=hm.BoundScaler([(0, 1), (0, 2)])), "one for each output"),
        (lambda: rate()({"S": 1.0}), "needs the input 'T'"),
    ],
)
def test_mistakes_name_their_cure(mistake, cure):
    with pytest.raises(ValueError, match=cure):
        mistake()
