import numpy as np
import pytest

import hybridmodels as hm
from hybridmodels.equations import parse
from hybridmodels.inference.problem import Problem

MODEL = """
x' = feed - k * x
y' = 1e-4 * (x - y) + leak
equilibrate with feed = before then x = x + 1
fit k = 2
"""


def test_a_run_starts_from_the_steady_state_or_fails():
    """y settles ten thousand times more slowly than the experiment runs."""
    model, values = hm.Model.parse(MODEL), {"feed": 1, "before": 6, "leak": 0}
    found = hm.simulate(model, times=[0, 1], set=values)
    np.testing.assert_allclose(found["x"], [4, 0.5 + 3.5 * np.exp(-2)], rtol=1e-6)
    assert found["y"][0] == pytest.approx(3, rel=1e-6)
    with pytest.raises(hm.SolveError, match="no steady state"):
        hm.simulate(model, times=[0, 1], set=values | {"k": 0})


def test_experiments_share_a_steady_state_only_where_it_is_the_same():
    """x settles at before * own / k, and then decays; the gain never reaches the solver."""
    model = hm.Model.parse(
        "x' = feed * own - k * x\nfeed = 0\nseen = gain * x\nnoise seen = normal(1)\n"
        "equilibrate when rested > 0 with feed = before\n"
        "fit k = 2, gain = 3, own = 1 per experiment"
    )
    before, rested = np.array([4, 4, 4, 4, 6, 6, 6.0]), np.array([1, 1, 0, 1, 1, 1, 1])
    own, time = np.array([1, 1, 1, 1, 1, 5, 5.0]), np.arange(1, 8) / 4
    table = {"time": time, "before": before, "rested": rested, "seen": time}
    problem = Problem.build(model, hm.read_data(table | {"experiment": list("abcdefg")}))
    x = problem.unknowns.start.copy()
    problem.unknowns.split(x)[1][:, 0] = own
    seen = 3 * rested * before * own / 2 * np.exp(-2 * time)
    by = {"k": -seen * (1 / 2 + time), "gain": seen / 3}
    expected = [seen, *(by[entry.name] for entry in problem.program.values.shared), seen / own]
    np.testing.assert_allclose(problem.predict(x).mean.T, expected, rtol=1e-5)


def test_the_statement_prints_as_it_was_written():
    line = "equilibrate when rested > 0 with feed = 0, u = 2 * k then x = 1"
    system = parse(f"x' = feed + u - k * x\nu = 1\nfit k\n{line}")
    assert line in system.to_text() and parse(system.to_text()) == system
    assert system.inputs == ("feed", "rested")
    assert parse("equilibrate = 1\nequilibrate2 -> B").equilibration is None


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("equilibrate with x = 1", "not an input or a definition"),
        ("equilibrate then u = 1", "not a state"),
        ("equilibrate with u = 2 * u", "circular"),
        ("equilibrate with u = x", "cannot depend on 'x'"),
        ("equilibrate\nequilibrate", "already equilibrated"),
    ],
)
def test_refusals(line, words):
    with pytest.raises(hm.ModelError, match=words):
        parse(f"x' = u - x\nu = 1\n{line}")


def test_proofs_and_fixed_steps_refuse_it():
    model = hm.Model.parse("x' = 1 - x\nequilibrate")
    with pytest.raises(ValueError, match="equilibrate"):
        hm.verify(model)
    with pytest.raises(ValueError, match="equilibrate"):
        hm.simulate(model, times=[1], calculus="discrete", dt=0.5)
