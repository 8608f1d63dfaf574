"""Intervals, algebra and networks, against mpmath, SciPy and JAX."""

import math
from fractions import Fraction

import equinox as eqx
import mpmath
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import linprog

import hybridmodels as hm
from hybridmodels.equations import parse_expression
from hybridmodels.predictors.networks import ACTIVATIONS
from hybridmodels.proofs.arithmetic.derivatives import derivative
from hybridmodels.proofs.arithmetic.enclosures import enclose
from hybridmodels.proofs.arithmetic.floats import float_function
from hybridmodels.proofs.arithmetic.interval import Interval
from hybridmodels.proofs.arithmetic.learned_functions import PredictorOutput
from hybridmodels.proofs.arithmetic.linear import combination
from hybridmodels.proofs.arithmetic.rewriting import write_out


def power(x, n):
    return 0 if x < 0 and n % 1 else x**n


EXACT = {
    "x + y": lambda x, y: x + y,
    "x * y": lambda x, y: x * y,
    "x / y": lambda x, y: x / y,
    "x^y": power,
    "x^3 - y^2": lambda x, y: x**3 - y**2,
    "sqrt(x) * 0.1": lambda x, y: power(x, mpmath.mpf("0.5")) / 10,
    "exp(x) - log(y)": lambda x, y: mpmath.exp(x) - mpmath.log(y),
    "sin(x) + cos(y)": lambda x, y: mpmath.sin(x) + mpmath.cos(y),
    "tan(x) * tanh(y)": lambda x, y: mpmath.tan(x) * mpmath.tanh(y),
    "min(abs(x), y) + max(x, y)": lambda x, y: min(abs(x), y) + max(x, y),
    "if(x >= y, x, 2 * y)": lambda x, y: x if x >= y else 2 * y,
}
ends = st.one_of(st.floats(-40, 40), st.sampled_from([0.0, 1.0, -1.0, 2.0, 1e-200, math.pi]))


@settings(max_examples=150)
@given(st.lists(ends, min_size=6, max_size=6))
def test_an_enclosure_holds_the_exact_value(numbers):
    xs, ys = sorted(numbers[:3]), sorted(numbers[3:])
    wide = {"x": Interval(xs[0], xs[2]), "y": Interval(ys[0], ys[2])}
    narrow = {"x": Interval(xs[1], xs[1]), "y": Interval(ys[1], ys[1])}
    with mpmath.workprec(2400):
        for text, exact in EXACT.items():
            tree = write_out(parse_expression(text), {})
            for found in (enclose(tree, box.get) for box in (wide, narrow)):
                if found.defined:
                    value = exact(mpmath.mpf(xs[1]), mpmath.mpf(ys[1]))
                    assert float(found.lo) <= value <= float(found.hi), text
                    assert value != 0 or not found.nonzero, text


@given(st.integers(0, 10**6))
def test_the_exact_simplex_agrees_with_highs(seed):
    rng = np.random.default_rng(seed)
    a, b, c = rng.integers(-3, 4, (4, 7)), rng.integers(-3, 4, 4), rng.integers(1, 5, 7)

    def sparse(values):
        return {i: Fraction(int(x)) for i, x in enumerate(values) if x}

    found = combination([sparse(column) for column in a.T], sparse(b), sparse(c))
    expected = linprog(c, A_eq=a, b_eq=b)
    assert (found is not None) == expected.success
    if found is not None:
        assert float(sum(int(c[j]) * w for j, w in found.items())) == pytest.approx(expected.fun)


SCALERS = [((0.1, 5), "log"), ((0, None), "log"), ((0, None), "linear"), ((None, 2), "linear")]
SCALERS += [((-1, 1), "linear"), ((None, None), "linear"), ((0.1, 5), "linear")]


@pytest.mark.parametrize(("activation", "scaler"), list(zip(ACTIVATIONS, SCALERS)))
def test_a_network_and_its_slope_are_enclosed(activation, scaler):
    net = hm.MLPPredictor(2, 2, 5, 2, activation, key=3)
    net = eqx.tree_at(lambda n: n.weights[-1], net, 10 * net.weights[-1])
    rate = hm.BoundedPredictor(
        hm.NeuralNPolynomial(net, (1, 1.5), 2), ("x", "y"), [(0.1, 10), (0, 1)],
        hm.BoundScaler(*scaler), input_warp=("log", "linear"),
    )  # fmt: skip
    tree, rng = PredictorOutput(rate).tree({}), np.random.default_rng(0)
    x, y = rng.uniform(-2, 14, 60), rng.uniform(-1, 2, 60)
    here, there = (np.asarray(rate({"x": x + h, "y": y})) for h in (0, 1e-3))
    box = {"x": Interval(x - 1e-9, x + 1e-3), "y": Interval(y - 1e-9, y + 1e-9)}
    value, slope = enclose(tree, box.get), enclose(derivative(tree, "x"), box.get)
    assert [float_function([tree], "xy", {})(p)[0] for p in zip(x, y)] == pytest.approx(here)
    assert np.all((value.lo <= here) & (here <= value.hi))
    secant = (there - here) / 1e-3
    assert np.all((slope.lo - 1e-9 <= secant) & (secant <= slope.hi + 1e-9))
    assert np.median(value.hi - value.lo) < 0.01
