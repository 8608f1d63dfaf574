"""Doses, values below a limit, stated noise and stiff systems. The truths come from SciPy."""

import json

import numpy as np
import pytest
from scipy.integrate import solve_ivp
from scipy.linalg import expm
from typer.testing import CliRunner

import hybridmodels as hm
from hybridmodels.cli import app
from hybridmodels.discovery.tasks import systems
from hybridmodels.discovery.tasks.statements import read_statements

LONG = 3000  # seconds, so that a busy machine changes nothing


def discover(data, **options):
    return hm.discover(data, budget=LONG, method="search", **options)


def forms(candidate):
    return {name: str(form) for name, form in candidate.sympy(numbers=False).items()}


def values(candidate):
    return {name: constant.value for name, constant in candidate.constants.items()}


def test_a_dosed_system_is_recovered_with_the_volume_that_its_doses_need(tmp_path):
    times, rates = np.arange(0, 24.1, 0.5), np.array([[-1.2, 0], [1.2, -0.3]])
    dose = np.select([times == 0, times == 8, times == 15], [100, 50, 100], np.nan)
    path = np.zeros((len(times), 2))
    for when, amount in zip(times[dose > 0], dose[dose > 0]):
        later = times > when
        path[later] += expm((times[later, None, None] - when) * rates) @ [amount / 20, 0]
    gut, blood = np.random.default_rng(0).normal(path, 0.02).T
    table = np.transpose([times, gut, blood, dose])
    rows = (",".join(map(str, row)).replace("nan", "") for row in table)
    (tmp_path / "d.csv").write_text("\n".join(["time,gut,blood,dose", *rows]))
    options = ["--reactions", "--dose", "add dose / V to gut", "--noise", "0.02", "--json"]
    options += ["--method", "search", "--budget", str(LONG)]
    result = CliRunner().invoke(app, ["discover", str(tmp_path / "d.csv"), *options])
    found = json.loads(result.stdout)
    best = found["candidates"][0]
    assert [line.split(" :")[0] for line in best["reactions"]] == ["gut -> blood", "blood ->"]
    constants = {name: each["value"] for name, each in best["constants"].items()}
    assert constants == pytest.approx({"k1": 1.2, "k2": 0.3, "V": 20}, rel=0.01)
    assert not found["warnings"] and "noise all = normal(0.02)" in best["model"]
    again = hm.simulate(hm.Model.parse(best["model"]), tmp_path / "d.csv")
    assert np.ravel(again["blood"]) == pytest.approx(path[:, 1], abs=0.03)


def test_a_stiff_system_is_recovered():
    def field(t, y):
        return [-2e4 * y[0] + 1e4 * y[1], 2e4 * y[0] - 1e4 * y[1] - 0.5 * y[1]]

    times = np.append(0, np.geomspace(2e-6, 12, 70))
    path = solve_ivp(field, (0, 12), [1, 0.1], "Radau", times, rtol=1e-10, atol=1e-13).y
    a, b = np.random.default_rng(0).normal(path, 0.003)
    found = discover({"time": times, "A": a, "B": b}, reactions=True)
    schemes = [line.split(" :")[0] for line in found.to_dict()["candidates"][0]["reactions"]]
    # Within a millisecond A is half of B, so no data tell a loss of B from twice that of A.
    [loss] = set(schemes) - {"A -> B", "B -> A"}
    expected = [{"B ->": 0.5, "A ->": 1.0}[loss], 1e4, 2e4]
    assert sorted(values(found.best).values()) == pytest.approx(expected, rel=0.03)


TIMES = np.linspace(0, 6, 250)


def test_values_below_a_limit_are_censored():
    measured = np.random.default_rng(0).normal(3 * np.exp(-0.8 * TIMES), 0.15)
    seen = measured > 0.4
    cells = [x if x > 0.4 else "<0.4" for x in measured]
    found = discover({"time": TIMES, "x": cells})
    k = found.best.constants["k"]
    assert forms(found.best) == {"x": "-k*x"} and not found.warnings
    assert abs(k.value - 0.8) < 2.5 * k.se < 0.05
    # The same law, fitted without those values or with the limit in their place, is far off.
    for kept, x in ((seen, measured), (TIMES >= 0, np.maximum(measured, 0.4))):
        rate = -np.polyfit(TIMES[kept], np.log(x[kept]), 1, w=x[kept])[0]
        assert rate < 0.8 - 4 * k.se


def test_stated_noise_weights_the_values_and_is_tested():
    sd = np.where(np.arange(len(TIMES)) % 2, 0.002, 0.5)
    x = np.random.default_rng(1).normal(3 * np.exp(-0.8 * TIMES), sd)
    found = discover({"time": TIMES, "x": x, "sd": sd}, noise={"x": "normal(sd)"})
    # Fisher's information on the rate and the start.
    jacobian = np.exp(-0.8 * TIMES) * np.array([-3 * TIMES, np.ones(len(TIMES))]) / sd
    k = found.best.constants["k"]
    assert k.se == pytest.approx(np.linalg.inv(jacobian @ jacobian.T)[0, 0] ** 0.5, rel=0.02)
    assert forms(found.best) == {"x": "-k*x"} and abs(k.value - 0.8) < 3 * k.se
    assert "noise x = normal(sd)" in found.best.model and not found.lack_of_fit
    too_small = discover({"time": TIMES, "x": x, "sd": sd / 2}, noise={"x": "normal(sd)"}, steps=8)
    assert "stated noise" in [miss.test for miss in too_small.lack_of_fit_evidence]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"doses": "add 1 to y at 2"}, "no column 'y'"),
        ({"doses": "add 1 to x"}, "no times"),
        ({"doses": "add 1 to x at lag"}, "needs to know these times"),
        ({"doses": "add 1 to x at 1", "order": 0}, "order 0 has none"),
        ({"doses": "add 1 to x at 0.5, 1.5, 2.5"}, "without a dose between"),
        ({"doses": "add 1 to u at 1", "inputs": "u"}, "cannot take a dose"),
        ({"noise": {"y": 0.1}}, "no column 'y'"),
        ({"doses": "add U to x at 1"}, "Write 'u' for the column"),
        ({"noise": {"x": "normal(0.1 * X)"}}, "Write 'x' for the column"),
        ({"noise": "5%"}, r"write 'lognormal\(0.05\)'"),
        ({"noise": "poisson"}, "must be a count"),
        ({"noise": 0.1, "model": "m.model"}, "its own doses and noise"),
    ],
)
def test_refusals(options, message):
    table = {"time": np.arange(4.0), "x": [3.5, 2, 1, 0.5], "u": [0, 1, 1, 2]}
    with pytest.raises(ValueError, match=message):
        hm.discover(table, **options)


def test_a_dose_before_the_first_sample_is_given_once(monkeypatch):
    times = np.linspace(1, 12, 23)
    x = np.random.default_rng(0).normal(10 * np.exp(-0.3 * times), 0.01)
    starts = []

    def accept(system):
        starts.append(system.constants["x_0"].start)
        return True

    monkeypatch.delattr(systems, "check_dose_timing")  # no sample has the time of the dose
    best = discover({"time": times, "x": x}, doses="add 10 to x at 0", steps=8, accept=accept).best
    assert min(map(abs, starts)) < 0.05  # and not the 7.4 of the first sample
    again = hm.simulate(hm.Model.parse(best.model), {"time": times})
    assert np.ravel(again["x"]) == pytest.approx(10 * np.exp(-0.3 * times), abs=0.03)


def test_a_volume_is_fitted_from_doses_that_all_come_before_the_samples():
    times, amounts = np.tile(np.linspace(0, 12, 25), 2), np.repeat([100.0, 400.0], 25)
    x = np.random.default_rng(0).normal(amounts / 20 * np.exp(-0.3 * times), 0.01)
    table = {
        "experiment": np.repeat(["a", "b"], 25),
        "time": times,
        "x": np.where(times > 0, x, np.nan),
        "dose": np.where(times > 0, np.nan, amounts),
    }
    best = discover(table, doses="add dose / V to x", steps=8).best
    again = hm.simulate(hm.Model.parse(best.model), table)
    assert np.ravel(again["x"])[times > 0] == pytest.approx(x[times > 0], abs=0.05)
    assert "x(0) = 0" in best.model


def test_a_sample_that_was_taken_after_its_dose_is_refused():
    times = np.linspace(0, 12, 25)
    x = 4 * np.exp(-0.3 * times) + 5 * np.exp(-0.3 * (times - 4)) * (times >= 4)
    x = np.random.default_rng(0).normal(x, 0.02)
    with pytest.raises(hm.DataError, match="after"):
        discover({"time": times, "x": x}, doses="add 5 to x at 4", steps=15)


def test_letters_beside_the_measured_value_are_constants():
    data = hm.read_data({"time": [0, 1], "A": [2, 1], "B": [0, 1]})
    assert read_statements(data, (), {"A": "normal(a + b*A)"}).constants == ("a", "b")
    assert read_statements(data, "add a to A at 0.5", None).constants == ("a",)


def test_a_noise_sd_is_listed_with_its_error():
    x = np.random.default_rng(0).normal(3 * np.exp(-0.8 * TIMES), 0.05)
    s = discover({"time": TIMES, "x": x}, noise="normal(s)", steps=8).best.constants["s"]
    assert s.value == pytest.approx(np.std(x - 3 * np.exp(-0.8 * TIMES)), rel=0.02)
    assert s.se == pytest.approx(s.value / np.sqrt(2 * len(x)), rel=0.05)


def test_the_experiment_that_separates_ties_states_its_doses():
    # Over so small a range of x, one rate law is as good as another.
    times = np.linspace(2, 14, 25)
    x = 50 * np.exp(-0.01 * times) + 3 * np.exp(-0.01 * (times - 6.25)) * (times > 6.25)
    table = {"time": times, "x": np.random.default_rng(0).normal(x, 0.1)}
    found = discover(table, doses="add 3 to x at 6.25, 20", steps=30)
    assert found.separations[0]["doses"] == ["add 3 to x at 4.25"]


def test_a_column_of_amounts_is_not_explained():
    times = np.linspace(0, 12, 25)
    doses = (a * np.exp(-0.3 * (times - when)) * (times > when) for when, a in ((4, 5), (8, 9)))
    x = np.random.default_rng(0).normal(4 * np.exp(-0.3 * times) + sum(doses), 0.02)
    table = {"time": times, "x": x, "amount": np.select([times == 4, times == 8], [5, 9], np.nan)}
    found = discover(table, doses="add amount to x at 4, 8", steps=8)
    assert forms(found.best) == {"x": "-k*x"}
    assert found.best.constants["k"].value == pytest.approx(0.3, rel=0.01)
