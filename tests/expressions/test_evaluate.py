import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hybridmodels.equations import parse, parse_expression
from hybridmodels.expressions import Name, fold
from hybridmodels.expressions.evaluate import evaluate, evaluate_all

jax.config.update("jax_enable_x64", True)


def function(text, definitions=None):
    """The expression as a function of the vector (x, n)."""
    tree = parse_expression(text)
    return lambda v: evaluate(tree, {"x": v[0], "n": v[1]}, definitions)


def check(f, point, value, gradient, hessian):
    """Compare with closed forms in both modes, and in all four pairs of them."""
    modes = jax.jacfwd, jax.jacrev

    def everything(v):
        return f(v), [m(f)(v) for m in modes], [a(b(f))(v) for a in modes for b in modes]

    found = jax.jit(everything)(jnp.array(point, float))
    for actual, expected in zip(found, (value, [gradient] * 2, [hessian] * 4)):
        np.testing.assert_allclose(actual, expected, rtol=1e-12, atol=1e-14)


FLAT = [[0, 0], [0, 0]]
LN4 = math.log(4)
MIXED = 0.5 + 0.25 * LN4


@pytest.mark.parametrize(
    ("text", "point", "value", "gradient", "hessian"),
    [
        ("x^n", (4, 0.5), 2, [0.25, 2 * LN4], [[-1 / 32, MIXED], [MIXED, 2 * LN4**2]]),
        ("x^n", (0, 0.5), 0, [0, 0], FLAT),
        ("x^n", (0, 1), 0, [1, 0], FLAT),
        ("x^n", (0, 2), 0, [0, 0], [[2, 0], [0, 0]]),
        ("x^n + sqrt(x) + x^1.5 + x^0.5", (-1e-12, 0.7), 0, [0, 0], FLAT),
        ("sqrt(x) + x^0.3", (0, 1), 0, [0, 0], FLAT),
        ("sqrt(x)", (4, 1), 2, [0.25, 0], [[-1 / 32, 0], [0, 0]]),
        ("x^3", (-2, 1), -8, [12, 0], [[-12, 0], [0, 0]]),
        ("if(x > 1, n * exp(-n / log(x)^2) * (x - 1)^n, 0)", (1, 1.5), 0, [0, 0], FLAT),
        ("if(x <= 0, n * x, if(log(x) > 0, n / x, log(x)))", (0, 3), 0, [3, 0], [[0, 1], [1, 0]]),
        ("if(x > 0, n / x, 0)", (1, 3), 3, [-3, 1], [[6, -1], [-1, 0]]),
    ],
)
def test_derivatives(text, point, value, gradient, hessian):
    check(function(text), point, value, gradient, hessian)


def test_a_branch_guards_the_definitions_that_it_uses():
    definitions = parse("rate = n * log(excess)\nexcess = x - 1").definitions
    check(function("if(excess > 0, rate, n)", definitions), (0.5, 2), 2, [0, 1], FLAT)


@pytest.mark.parametrize(
    "text",
    [
        "exp(x) - log(n) * log10(n) / (1 + abs(x))",
        "sin(x) + cos(pi * x) * tan(n / 4) - tanh(-x)",
        "min(x, n) * max(x, 1) + 10^x + x^n + (-2)^n + x^2 + sqrt(x)",
        "if(x < n, 1, 2) + if(x >= 0, x, n) + if(1 > 2, log(-1), 0)",
        "arrhenius(n, 5e4, 300 + x, 310) + arrhenius(1, 1e4 * x, 300, 310)",
    ],
)
@given(x=st.floats(-3, 3).map(lambda x: round(x, 6)), n=st.floats(0.1, 3) | st.just(3.0))
def test_jax_agrees_with_the_math_module(text, x, n):
    expected = fold(parse_expression(text), {"x": x, "n": n})
    assert function(text)(jnp.array([x, n])) == pytest.approx(expected, rel=1e-11, abs=1e-11)


def primitives(f):
    return [eqn.primitive.name for eqn in jax.make_jaxpr(f)(jnp.ones(2)).eqns]


def test_only_the_conditions_are_top_level_comparisons():
    found = primitives(function("if(x > 1, if(n <= 2, x^n, sqrt(x)), max(x, 0)^1.5)"))
    assert [name for name in found if name in ("lt", "le", "gt", "ge")] == ["gt", "le"]


def test_numbers_fold_and_common_parts_are_traced_once():
    trees = [parse_expression(text) for text in ("exp(x) * log(2 * k)", "1 + exp(x)")]
    found = primitives(lambda v: evaluate_all(trees, {"x": v[0], "k": 3}))
    assert (found.count("exp"), found.count("log")) == (1, 0)


def test_arrays_of_any_real_type_and_shape():
    tree = parse_expression("if(x > n, x^n / 2, n)")
    values = {"x": np.array([1, 3]), "n": jnp.array(2.0)}
    assert evaluate(tree, values.__getitem__).tolist() == [2, 4.5]


def test_long_sums_and_chains_need_no_recursion():
    assert function(" + ".join(["x"] * 2000))(jnp.ones(2)) == 2000
    chain = "\n".join(f"c{i + 1} = if(x > 0, c{i} + 1, -c{i})" for i in range(400))
    lookup = {"x": jnp.array(1.0), "c0": jnp.array(0.0)}
    assert evaluate(Name("c400"), lookup, parse(chain).definitions) == 400
