"""Learned rates read back. The data come from closed forms."""

import json

import jax.numpy as jnp
import numpy as np
import pytest
import sympy
from scipy.special import wrightomega
from typer.testing import CliRunner

import hybridmodels as hm
from hybridmodels.cli import app
from hybridmodels.discovery.library.forms import Variable
from hybridmodels.discovery.library.terms import Formula, Term
from hybridmodels.discovery.tasks.constraints import Constraint, Inspection
from hybridmodels.equations import parse_expression
from hybridmodels.expressions import fold

LONG = 3000  # seconds, so that a busy machine changes nothing
TIMES = np.linspace(0, 8, 40)


def bounded(outputs, **options):
    return hm.BoundedPredictor(
        hm.MLPPredictor(1, outputs, 8, depth=1, key=0), ("s",), (-0.2, 2.0),
        hm.BoundScaler((0.01, 2.0), "log"), **options,
    )  # fmt: skip


def test_a_python_predictor_with_two_outputs():
    def simulate(predictors, ts, covariates, y0, solver):
        rates = predictors["rates"]({"s": covariates["s"]})
        return jnp.outer(ts, jnp.stack([rates["J"], rates["G"]]))

    rng = np.random.default_rng(0)
    data = [
        hm.Experiment(
            TIMES,
            {
                "n": rng.normal((0.02 + 0.15 * s**4) * TIMES, 0.01),
                "size": rng.normal(0.5 * s / (0.4 + s) * TIMES, 0.01),
            },
            {"s": s},
        )
        for s in (0.3, 0.6, 0.9, 1.2, 1.5)
    ]
    model = hm.Model({"rates": bounded(2, output_keys=("J", "G"))}, simulate, ("n", "size"))
    found = hm.explain(model, data, budget=LONG)
    k1, k2, k3, half, s = sympy.symbols("k1:4 K_s s")
    expected = {"rates.J": k1 + k2 * s**4, "rates.G": k3 * s / (half + s)}
    assert found.best.sympy(numbers=False) == expected
    values = [constant.value for constant in found.best.constants.values()]
    assert values == pytest.approx([0.02, 0.15, 0.5, 0.4], rel=0.05)
    assert found.best.model is None and found.to_dict()["adequate"]


def test_it_says_so_when_no_formula_fits_as_the_network_does():
    rng, levels = np.random.default_rng(0), np.linspace(0.1, 2, 16)
    rates = 1 + 0.3 * np.sin(5 * levels)
    data = [
        hm.Experiment(TIMES, {"y": rng.normal(rate * TIMES, 0.01)}, {"s": s})
        for s, rate in zip(levels, rates)
    ]
    found = hm.explain(hm.Model.parse("y = r * t\nlearn r(s)"), data, budget=LONG, steps=12)
    assert found.to_dict()["adequate"] is False
    assert found.to_dict()["learned_sum_of_squares"] == pytest.approx(16 * 40 * 0.01**2, rel=0.2)
    assert "No formula fits about as well" in str(found)


def test_names_that_sympy_owns_survive_a_saved_fit_and_both_commands(tmp_path):
    """Fault 5: S -> I at the rate lambda * E * S / N, with N = 4."""
    text = "S -> I : lambda * S\nI -> : gamma * I\nS(0) = 1\nlearn lambda(E)\nfit gamma"
    rng, data = np.random.default_rng(0), []
    for e in (0.5, 2, 3, 4, 6):
        s = np.exp(-e / 4 * TIMES)
        i = e / (e - 1) * (np.exp(-0.25 * TIMES) - s)
        data.append(
            hm.Experiment(TIMES, {"S": rng.normal(s, 0.003), "I": rng.normal(i, 0.003)}, {"E": e})
        )
    fit = hm.fit(hm.Model.parse(text), data)
    fit.save(saved := tmp_path / "saved.hmfit")
    command = ["explain", str(saved), "--json", "--budget", str(LONG)]
    best = json.loads(CliRunner().invoke(app, command, catch_exceptions=False).stdout)[
        "candidates"
    ][0]
    assert best["expressions"] == {"lambda": "k * E"}
    assert fold(parse_expression(best["formulas"]["lambda"]), {"E": 2}) == pytest.approx(
        0.5, rel=0.01
    )
    assert best["latex"]["lambda"].startswith(r"\lambda = 0.2")
    again = hm.fit(hm.Model.parse(best["model"]), data, starts=1).to_dict()["parameters"]
    for name in ("k", "gamma"):
        assert best["constants"][name]["value"] == pytest.approx(0.25, rel=0.01)
        assert best["constants"][name]["se"] == pytest.approx(again[name]["se"], rel=0.1)

    rates = hm.discover(data, fit, budget=LONG).best.sympy()
    point = dict(zip(map(sympy.Symbol, "ESI"), (2, 1, 1)))
    assert [float(rates[x].subs(point)) for x in "SI"] == pytest.approx([-0.5, 0.25], rel=0.02)


@pytest.mark.slow
def test_laccase_saturates_and_fits_as_the_mechanism_does(reference):
    folder = reference / "data" / "laccase_abts"
    mechanism = json.loads((folder / "reference.json").read_text())["checked"]
    best = hm.explain(folder / "hybrid.model", folder / "data.csv", budget=LONG).best
    k, half, abts = sympy.symbols("k K_abts abts")
    assert best.sympy(numbers=False) == {"turnover": k * abts / (half + abts)}
    assert best.sum_of_squares == pytest.approx(mechanism["objective"], rel=1e-4)


def runs(course, starts, sd=0.01):
    rng, times = np.random.default_rng(0), TIMES[::3]
    return [
        hm.Experiment(times, {"S": rng.normal(course(x, times), sd)}, {"S0": x}) for x in starts
    ]


def michaelis_menten(start, t):
    return 0.8 * wrightomega(np.log(start / 0.8) + (start - 1.2 * t) / 0.8)


def test_three_factors_with_arrhenius_in_celsius():
    rng, data = np.random.default_rng(0), []
    for s, i, celsius in rng.uniform((0.1, 0, 15), (6, 6, 55), (16, 3)):
        warming = np.exp(-50e3 / 8.314462618 * (1 / (celsius + 273.15) - 1 / 308.15))
        y = warming * s / (1.2 + s) / (1.5 + i) * TIMES[1::8]
        inputs = {"S": s, "I": i, "T": celsius}
        data.append(hm.Experiment(TIMES[1::8], {"y": rng.normal(y, 0.002)}, inputs))
    found = hm.explain(hm.Model.parse("y = r * t\nlearn r(S, I, T)"), data, budget=LONG, steps=8)
    values = {name: constant.value for name, constant in found.best.constants.items()}
    assert values == pytest.approx({"k": values["k"], "Ea": 50e3, "K_S": 1.2, "K_I": 1.5}, rel=0.03)


def test_a_rate_near_a_formula_is_explained_whole():
    model = hm.Model.parse("S' = -r\nS(0) = S0\nfit k\nlearn r(S) near k * S")
    found = hm.discover(runs(michaelis_menten, (1, 5)), model, budget=LONG, steps=6)
    [rate] = found.best.sympy().values()
    assert float(rate.subs("S", 0.8)) == pytest.approx(-0.6, rel=0.03)
    assert hm.Model.parse(found.best.model).equations.constants.keys() == {"k", "K_S"}


def test_a_formula_that_would_run_on_below_zero_is_named_and_left_out():
    model = hm.Model.parse("S' = -r\nS(0) = S0\nlearn r(S)")
    found = hm.explain(model, runs(lambda x, t: x - 0.3 * t, (3, 8)), budget=LONG, steps=20)
    assert any(warning.startswith("r = k would rank first") for warning in found.warnings)
    assert {fold(parse_expression(c.formulas["r"]), {"S": 0.0}) for c in found.candidates} == {0}


@pytest.mark.parametrize(
    ("coefficients", "constraint", "breach"),
    [
        ((0, 2, -1), Constraint(0, 1, ("S",)), None),
        ((0, 2, -1.001), Constraint(0), "r is never negative"),
        ((0, 2, -1), Constraint(0, 0.9), "r lies in [0, 0.9]"),
        ((0, 2, -0.51), Constraint(trends={"S": 1}), "r increases in S"),
        ((0, 2, -0.5), Constraint(trends={"S": 1}), None),
        ((1e-4, 1, 0), Constraint(0, vanishing=("S",)), "r falls to 0 with S, which it uses up"),
        ((-1e-4, 1, 0), Constraint(0, vanishing=("S",)), "r is never negative"),
    ],
)
def test_a_parabola_is_held_to_what_is_declared(coefficients, constraint, breach):
    parabola = Formula(tuple(Term((1,), (n,)) for n in range(3)), coefficients)
    assert Inspection([Variable("S", 0.5, 2.0)], {"r": constraint}).breach(parabola) == breach


def test_refusals():
    model, data = hm.Model.parse("x' = -k * x\nfit k"), {"time": TIMES, "x": TIMES}
    with pytest.raises(ValueError, match="learns no function"):
        hm.explain(model, data)
    with pytest.raises(ValueError, match="a model and its data"):
        hm.explain(model)
    with pytest.raises(ValueError, match="as text"):
        hm.explain(hm.Model({"r": bounded(1)}, lambda *args: None, "x"), data, accept=bool)


def test_a_plain_exponential_is_not_crowded_out_by_factors_with_more_constants():
    """S + K log S falls at the rate v, which gives S by Wright's omega function."""
    starts, inhibitors = (x.ravel() for x in np.meshgrid([2.0, 6.0], [0, 1.5, 3, 4.5, 6]))
    S0, inhibitor, time = starts.repeat(40), inhibitors.repeat(40), np.tile(TIMES, 10)
    gone = 0.9 * np.exp(-0.37 * inhibitor) * time
    S = 1.2 * wrightomega((S0 - gone) / 1.2 + np.log(S0 / 1.2))
    table = {"experiment": np.arange(10).repeat(40), "time": time, "S0": S0, "I": inhibitor}
    table["S"] = S + np.random.default_rng(0).normal(0, 0.01, len(S))
    fit = hm.fit(hm.Model.parse("S -> : r\nS(0) = S0\nlearn r(S, I)"), table)
    best = hm.explain(fit, budget=LONG).to_dict()["candidates"][0]
    assert best["expressions"]["r"] == "k * S * exp(a_I * I) / (K_S + S)"
