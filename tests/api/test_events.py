"""What the rest of the package makes of events and algebraic states."""

import jax.numpy as jnp
import numpy as np
import pytest

import hybridmodels as hm
from hybridmodels.equations import circuits

SAWTOOTH = """
S' = -k * S
S(0) = 1
n' = 0
when S < 0.5 then S = 1, n = n + 1
fit k = 1
noise S = normal(0.01)
"""
TIMES = np.array([0.3, 1.0, 1.7, 2.4, 3.0])
RUN = {"time": TIMES, "S": np.exp(-(TIMES % np.log(2)))}


def test_numbers_that_sum_up_a_run_see_each_event():
    ends = "AUC = area(S, 0, 30)\nfirst = time_when(S < 0.5)\nthird = time_when(n >= 3)"
    fit = hm.fit(hm.Model.parse(SAWTOOTH + ends), RUN, steps=0)
    last = np.exp(-(30 % np.log(2)))
    area, slope = 43 / 2 + 1 - last, 30 * last - (43 / 2 + 1 - last)
    expected = {"AUC": (area, slope), "first": (np.log(2),) * 2, "third": (3 * np.log(2),) * 2}
    report = fit.to_dict()
    for name, (value, by_k) in expected.items():
        assert fit.derived[name] == pytest.approx(value, rel=1e-6)
        ratio = report["derived"][name]["se"] / report["parameters"]["k"]["se"]
        assert ratio == pytest.approx(abs(by_k), rel=1e-3)


@pytest.mark.parametrize(
    ("text", "claims"),
    [
        (SAWTOOTH, ["n == 0", "S decreasing", "S >= 0.4", "peak(n, 0, 5) < 1", "n is bounded"]),
        ("x' = z\nsolve z: z = x - 1", ["x >= 0", "z < 0", "z(0) == 0", "z(0) < 0"]),
    ],
)
def test_verify_does_not_judge_solutions_by_their_rates_alone(text, claims):
    model = hm.Model.parse(text + "\nfit c = 1 in [1, 2]\nd = 2 * c")
    verdicts = [*hm.verify(model, claims).claims, *hm.verify(model).claims]
    assert {each.verdict for each in verdicts} == {"unknown"}
    assert hm.verify(model, "d >= 2").proved


def test_what_cannot_take_them_refuses():
    model = hm.Model.parse(SAWTOOTH)
    with pytest.raises(ValueError, match="need the calculus 'ode'"):
        hm.simulate(model, times=[1], calculus="discrete", dt=0.1)
    with pytest.raises(ValueError, match="Steady doses cannot be combined with the event"):
        hm.simulate(hm.Model.parse(SAWTOOTH + "add 1 to S every 2 steady"), times=[1])
    with pytest.raises(ValueError, match="no circuit can hold"):
        circuits.from_system(model.equations)
    with pytest.raises(ValueError, match="Shooting"):
        hm.fit(model, RUN, shooting=2)


def simulate_fn(predictors, ts, covariates, y0, solver):
    return solver.solve(lambda t, y, args: jnp.array([-predictors["k"]() * y[0], 0.0]), ts, y0)


def python_model(**statements):
    return hm.Model({"k": hm.Parameter(1.0)}, simulate_fn, ["S", "z"], [1.0, 0.0], **statements)


def test_a_saved_python_model_keeps_its_statements(tmp_path):
    model = python_model(events="when z < 1 or t > 9 then S = 1", algebraic="solve z: z = 2 * S")
    hm.fit(model, RUN, steps=0).save(tmp_path / "fit.hmfit")
    loaded = hm.load(tmp_path / "fit.hmfit", simulate_fn=simulate_fn).model
    assert (loaded.events, loaded.algebraic) == (model.events, model.algebraic)


@pytest.mark.parametrize(
    ("statements", "message"),
    [
        ({"events": "when S < 1 then k = 2"}, "'k' is not a state"),
        ({"events": "add 1 to S at 2"}, "no 'when' statement"),
        ({"events": [print]}, "as text"),
        ({"algebraic": "solve H: H = S"}, "Add it to states"),
        ({"algebraic": "solve z: z = S", "doses": "add 1 to z at 1"}, "takes no dose"),
    ],
)
def test_wrong_statements_of_a_python_model(statements, message):
    with pytest.raises(ValueError, match=message):
        python_model(**statements)


def test_an_algebraic_state_agrees_with_the_input_in_its_row():
    model = hm.Model.parse("solve z: z^3 = u\nhold u\nx' = z")
    found = hm.simulate(model, {"time": [0, 1, 2], "u": [1, 8, 27]})
    np.testing.assert_allclose([found["z"], found["x"]], [[1, 2, 3], [0, 1, 3]], rtol=1e-12)
