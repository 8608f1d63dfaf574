import math

import jax
import jax.numpy as jnp
import pytest

import hybridmodels as hm
from hybridmodels.expressions import fold

W = hm.Parameter(0.5)
RATE = hm.BoundedPredictor(
    hm.MLPPredictor(2, 1, 4, depth=1, key=0), ("a", "b"), (0.0, 2.0), hm.BoundScaler((0.0, 1.0))
)


def test_a_logistic_map_is_fitted_and_decompiled():
    values = [0.1]
    for _ in range(8):
        values.append(2.5 * values[-1] * (1 - values[-1]))
    growth, start = hm.Parameter(2.0, (0, 4)), hm.Parameter(0.2, (0, 1))
    loop = hm.iterate(lambda x, r=growth: r * x * (1 - x), start, 8, dt=0.5)
    fit = loop.fit(values[1:], starts=1)
    found = loop.decompile(fit)
    assert found.recurrence == "x(n+1) = 2.5*x(n) - 2.5*x(n)^2"
    assert found.ode == "dx/dt = 3*x - 5*x^2"
    assert fold(found.model.equations.rates["x"], {"x": 2}) == pytest.approx(-14)
    assert fit.predict()["x"] == pytest.approx(values[1:])
    with pytest.raises(ValueError, match="a row for each of the 8 steps"):
        loop.fit(values[:4])


def test_the_equations_do_what_the_function_does():
    def step(x, y, t, u, c=2):
        pair = jnp.stack([x, y]) * jnp.array([0.5, c])
        a = jnp.where(x > y, jnp.sin(t) ** 2, jnp.sqrt(y) / (1 + x)) + (t >= 1) * u
        return jnp.array([a - pair[0], jax.nn.sigmoid(pair[1]) + jnp.clip(x, 0.2, 0.6) ** 1.5])

    rates = hm.iterate(step, [0.0, 0.0], 3).model.equations.rates
    for x, y, t in [(0.9, 0.3, 0.5), (0.1, 0.4, 1.5)]:
        point = {"x": x, "y": y, "t": t, "u": 3, "c": 2}
        found = [point[name] + fold(rate, point) for name, rate in rates.items()]
        assert found == pytest.approx(jax.jit(step)(x, y, t, 3.0))


def test_a_network_in_the_step():
    loop = hm.iterate(lambda c, r=RATE: c * r({"a": c, "b": 2 * c}), {"C": 1.0}, 2, dt=0.1)
    values = [1.0]
    for _ in range(2):
        values.append(values[-1] * float(RATE({"a": values[-1], "b": 2 * values[-1]})))
    assert hm.simulate(loop)["C"] == pytest.approx(values)
    assert loop.decompile().recurrence == "C(n+1) = C(n)*r"
    assert "r" in loop.decompile().model.predictors


def test_a_circuit_as_the_step():
    step = hm.circuit("route(2: 2, 1, 2) >> id @ (scale(w) @ id >> add)\nfit w = 2")
    found = hm.iterate(step, {"a": 0, "b": 1}, 5).decompile()
    assert found.recurrence == "a(n+1) = b(n)\nb(n+1) = b(n) + 2*a(n)"


@pytest.mark.parametrize(
    ("step", "start", "n", "message"),
    [
        (lambda x, w=W: w * math.exp(x), 1, 3, "Use jax.numpy"),
        (lambda x, w=W: w if x > 0 else x, 1, 3, "jnp.where"),
        (lambda x: jnp.ceil(x), 1, 3, "'ceil'"),
        (lambda x, y: x, [1, 2], 3, "one number for each of x, y"),
        (lambda x: x, [1, 2], 3, "takes only 1"),
        (lambda x, r=RATE: x, 1, 3, "never calls 'r'"),
        (lambda x, r=RATE: r(x), 1, 3, "a dict that has a, b"),
        (lambda x: x, "one", 3, "a number or a Parameter"),
        (lambda x: x, 1, 0, "whole number"),
        ("w * x", 1, 3, "must be a function"),
    ],
)
def test_refusals(step, start, n, message):
    with pytest.raises(ValueError, match=message):
        hm.iterate(step, start, n)
