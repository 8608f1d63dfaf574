import numpy as np
import pytest
from scipy.integrate import solve_ivp

import hybridmodels as hm

PLANT = "T' = (gain * u - T) / tau\ngain = 2\nfit tau = 1"
CONTROLLER = "subtract >> split >> scale(kp) @ (register(I) >> scale(ki)) >> add >> name(heat)"


def closed_loop():
    controller = hm.circuit(CONTROLLER).where("fit kp = 1, ki = 1")
    plant = hm.circuit(PLANT, inputs="u", outputs="T")
    return ("var(setpoint) @ id" >> controller >> plant >> "split").trace()


def network(keys):
    inner = hm.MLPPredictor(len(keys), 1, 4, depth=1, key=0)
    return hm.BoundedPredictor(inner, keys, (0.0, 2.0), hm.BoundScaler((0.1, 3.0)))


def test_a_controller_and_a_plant_are_fitted_as_a_loop():
    def field(t, y):
        return [(2 * (0.8 * (5 - y[0]) + 1.5 * y[1]) - y[0]) / 3, 5 - y[0]]

    t = np.linspace(0.5, 10, 20)
    T, integral = solve_ivp(field, (0, 10), [0, 0], t_eval=t, rtol=1e-11, atol=1e-12).y
    columns = {"T": T, "heat": 0.8 * (5 - T) + 1.5 * integral, "setpoint": 5 + 0 * t}
    fit = hm.fit(closed_loop(), [hm.Experiment(t, columns)], starts=1)
    assert fit.parameters == pytest.approx({"kp": 0.8, "ki": 1.5, "tau": 3}, rel=1e-5)
    assert hm.circuit(fit).model.predictors["tau"].value == fit.parameters["tau"]


def test_a_circuit_shares_the_compiled_program_of_its_equations():
    model = hm.Model.parse("2 A -> B\nB -> C\nA(0) = 1")
    assert hm.circuit(model).model.compiled is model.compiled


def test_text_keeps_the_circuit_and_its_statements(tmp_path):
    loop = closed_loop()
    assert hm.circuit(str(loop)) == loop
    (path := tmp_path / "loop.model").write_text(str(loop))
    assert hm.read_model(path).equations == hm.circuit(path).model.equations == loop.model.equations


def test_a_part_is_used_twice():
    tank = hm.circuit("x' = k * (u - x)\nx(0) = 1\nfit k", inputs="u")
    with pytest.raises(hm.ModelError, match="both named 'x'"):
        tank >> tank
    both = ("const(0)" >> tank >> tank.rename(x="y")).model.equations
    assert both == hm.Model.parse("x' = k*(0-x)\ny' = k*(x-y)\nx(0)=1\ny(0)=1\nfit k").equations


def test_predictors_are_atoms():
    rate = network(("p", "q"))
    learned = hm.circuit(rate, name="r")
    size = hm.circuit(hm.Parameter(0.5), name="k")
    loop = ("network(A ->) >> split >> id @ exp" >> learned @ size >> "multiply").trace()
    found = hm.simulate(loop.where("A(0) = 1"), times=[0.1], calculus="discrete", dt=0.1)
    assert found["A"] == pytest.approx(1 - 0.05 * float(rate({"p": 1.0, "q": np.e})))


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: hm.circuit("split") >> "exp", "2 outputs of 'split'.* 1 input of 'exp'"),
        (lambda: hm.circuit("add >> split").trace(), "no register"),
        (lambda: hm.circuit("exp").model, "no open inputs"),
        (lambda: hm.circuit("plant.model"), "neither a circuit nor equations"),
        (lambda: hm.circuit(PLANT, inputs="gain"), "cannot be an input wire"),
        (lambda: hm.circuit(PLANT + "\nT(0) = u", inputs="u"), "a start, a dose or a noise"),
        (lambda: hm.circuit(PLANT, outputs="X"), "cannot be an output wire"),
        (lambda: hm.circuit(network(("p",))), "needs a name"),
        (lambda: hm.circuit(np.exp, name="r"), "hm.BoundedPredictor"),
        (lambda: hm.circuit("exp").where("fit k ="), "the statements, line 1"),
        (lambda: hm.circuit("var(k)").rename(z="y"), "must be a name in the circuit"),
    ],
)
def test_refusals(build, message):
    with pytest.raises(ValueError, match=message):
        build()


def test_the_diagram_has_a_box_for_each_atom(tmp_path):
    figure = closed_loop().diagram(tmp_path / "loop.png")
    labels = [text.get_text() for text in figure.axes[0].texts]
    assert {"setpoint", "heat", "tau", "\u222b I", "\u222b T", "+"} <= set(labels)
    assert len(labels) == len(figure.axes[0].patches) == 12
    assert (tmp_path / "loop.png").read_bytes().startswith(b"\x89PNG")
    with pytest.raises(ValueError, match="too large"):
        hm.circuit("exp" + " >> exp" * 500).diagram()
