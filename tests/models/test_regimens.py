"""Repeated doses, infusions and steady states, against closed forms and SciPy."""

import numpy as np
import pytest
from scipy.integrate import solve_ivp
from scipy.optimize import brentq

import hybridmodels as hm
from hybridmodels.equations import parse
from hybridmodels.inference.problem import Problem

DECAY, K = "A' = -k*A\nk = 0.1\n", 0.1
TIMES = np.array([0, 0.5, 2.1, 7, 12, 13, 24, 30.5, 47, 60])


def superposed(times, starts, amount=1.0, duration=0.0, k=K):
    """First-order decay. A sample at the time of a bolus comes before it."""
    since = np.round(np.subtract.outer(times, starts), 9)
    if not duration:
        return (amount * np.exp(-k * np.abs(since)) * (since > 0)).sum(axis=1)
    run = np.clip(since, 0, duration)
    left = -np.expm1(-k * run) * np.exp(-k * np.maximum(since - run, 0))
    return (amount / duration / k * left).sum(axis=1)


@pytest.mark.parametrize(
    ("line", "starts", "duration"),
    [
        ("add 1 to A at 0 every 0.7 until 24.5", 0.7 * np.arange(36), 0),
        ("add 1 to A at 1, 3 over 5 every 12", np.add.outer([1, 3], 12 * np.arange(6)).ravel(), 5),
    ],
)
def test_regimens_of_a_first_order_decay(line, starts, duration):
    assert parse(parse(DECAY + line).to_text()) == parse(DECAY + line)
    found = hm.simulate(hm.Model.parse(DECAY + line), times=TIMES)["A"]
    assert found == pytest.approx(superposed(TIMES, starts, 1, duration), rel=1e-6)


def test_gradients_by_every_number_of_a_steady_regimen():
    text = "A' = -k*A\nadd F*dose to A at lag over D every P until 40 steady\n"
    text += "fit k = 0.05, F = 0.8, lag = 0.3, D = 1.5, P = 11.37 in [5, 20]"
    data = hm.read_data({"time": TIMES, "A": 1.0, "dose": 400})
    problem = Problem.build(hm.Model.parse(text), data)
    table, values = problem.predict(problem.unknowns.start).mean, problem.values

    def exact(k, F, lag, D, P):
        return superposed(TIMES, lag + P * np.arange(-100, 4), F * 400, D, k)

    at = {entry.name: float(entry.value) for entry in values.shared}
    assert table[:, 0] == pytest.approx(exact(**at), rel=1e-6)
    for column, (name, x) in zip(table.T[1:], at.items()):
        slope = (exact(**at | {name: x + 1e-4 * x}) - exact(**at | {name: x - 1e-4 * x})) / 2e-4 / x
        assert column == pytest.approx(slope, rel=1e-4, abs=1e-4 * np.abs(slope).max())


def test_a_saturating_steady_state_keeps_tallies_and_conserved_sums_and_may_not_exist():
    model = hm.Model.parse(
        "A -> gone : v*A/(2 + A)\nE <-> bound : A*E - bound\nE(0) = 3\nadd 10 to A every 12 steady"
    )

    def after(level):
        return solve_ivp(lambda t, y: -y / (2 + y), (0, 12), [level + 10], rtol=1e-11).y[0, -1]

    found = hm.simulate(model, times=[0, 12], set={"v": 1})
    assert found["A"] == pytest.approx(brentq(lambda y: after(y) - y, 0.1, 100), rel=1e-5)
    assert found["gone"] == pytest.approx([0, 10]) and found["E"] + found["bound"] == pytest.approx(
        3
    )
    with pytest.raises(hm.SolveError, match="no steady state"):
        hm.simulate(model, times=[0, 12], set={"v": 0.5})


def nonmem(*rows):
    """Rows of subject, time, AMT, RATE, ADDL, II, SS and CMT; then samples of each subject."""
    names = "ID", "TIME", "AMT", "RATE", "ADDL", "II", "SS", "CMT"
    subjects = sorted({row[0] for row in rows})
    rows = [*((subject, t, *[0] * 6) for subject in subjects for t in TIMES), *rows]
    return dict(zip(names, np.transpose(sorted(rows, key=lambda row: row[:2]))))


def test_nonmem_dose_columns():
    model = hm.Model.parse(DECAY + "B' = -k*B\nadd AMT to A over 3\nadd 0.5*AMT to B")
    data = nonmem(
        (1, 0, 10, 0, 3, 0.7, 0, 1),
        (1, 5, 10, 2, 1, 12, 0, 2),
        (2, 2, 10, -2, 2, 12, 1, 1),
    )
    found = hm.simulate(model, data, times=TIMES)
    first, second = found["A"].reshape(2, -1)
    assert first == pytest.approx(superposed(TIMES, 0.7 * np.arange(4), 10), rel=1e-6)
    assert second == pytest.approx(superposed(TIMES, 26 - 12 * np.arange(60), 10, 3), rel=1e-6)
    expected = superposed(TIMES, [5, 17], 5, 2.5)  # the rate holds, so half the dose is sooner in
    assert found["B"] == pytest.approx(np.append(expected, 0 * TIMES), rel=1e-6)
    alone = hm.simulate(model, nonmem((1, 0, 10, 0, 0, 0, 0, 1)), times=[1])
    assert [*alone["A"], *alone["B"]] == pytest.approx([10 * np.exp(-K), 0])


def test_a_regimen_in_the_table_is_never_dropped():
    rows = {"id": 1, "time": [0, 30, 40, 50], "amt": [9, 0, 0, 0], "addl": 3, "ii": 12}
    data = rows | {
        "dv": [0, *superposed([30, 40, 50], 12 * np.arange(4), 9) + np.sin([1, 4, 3]) / 100]
    }
    fit = hm.fit(hm.Model.parse("DV' = -k*DV\nfit k = 0.1\nadd AMT to DV"), data, starts=1)
    doubled = fit.predict(times=[40], set={"AMT": 18})["DV"]
    assert doubled == pytest.approx(2 * data["dv"][2], rel=0.01)
    assert min(hm.design(fit, experiments=1, samples=1).experiments[0].times) > 36
    with pytest.raises(hm.DataError, match="as one number"):
        hm.simulate(hm.Model.parse(DECAY + "add AMT to A at 0.5"), data)
    with pytest.raises(hm.DataError, match="goes by 'h'"):
        units = {"time": "time [d]", "ii": "ii [h]"}
        hm.simulate(fit, {units.get(key, key): x for key, x in data.items()})


def test_an_interval_that_falls_as_its_constant_rises():
    model = hm.Model.parse("A' = 0\nadd 1 to A every 24/n\nfit n = 4 in [1, 6]")
    assert hm.simulate(model, times=[47])["A"] == 8


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([(1, 0, 10, -2, 0, 0, 0, 1)], "over D"),
        ([(1, 0, 10, 0, 2, 0, 0, 1)], "column II"),
        ([(1, 0, 10, 0, 0, 12, 2, 1)], "Write 0 or 1"),
        ([(1, 0, 10, 0, 0, 0, 0, 1), (1, 9, 10, 0, 0, 12, 1, 1)], "first dose only"),
        ([(1, 0, 10, 0, 0, 0, 0, 1), (1, 9, 10, 0, 0, 0, 0, 2)], "compartment 2"),
        ([(1, 30, 10, 0, 0, 12, 1, 1)], "one interval earlier"),
        ([(1, -1, 10, 0, 0, 0, 0, 1)], "before time 0"),
    ],
)
def test_doses_that_are_refused(rows, message):
    with pytest.raises(hm.DataError, match=message):
        hm.simulate(hm.Model.parse(DECAY + "add AMT to A"), nonmem(*rows))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("add 1 to A at 0 steady", "needs 'every'"),
        ("add 1 to A over 1 over 2", "twice"),
        ("add A to A over 1", "amount of an infusion"),
        ("add 1 to A every 0", "interval is 0"),
        ("add 1 to A every 1e-9", "over the limit"),
        ("add 1 to A every P\nfit P = 3", "give it a range"),
        ("add 1 to A every 2 steady\nadd 1 to A every 3 steady", "one interval"),
    ],
)
def test_regimens_that_are_refused(line, message):
    with pytest.raises(ValueError, match=message):
        hm.simulate(hm.Model.parse(DECAY + line), times=[10])


def test_a_python_model_must_solve_from_its_steady_start():
    def simulate(predictors, ts, covariates, y0, solver):
        return solver.solve(lambda t, y, args: -y, ts, np.zeros(1))

    with pytest.raises(ValueError, match="ignores y0"):
        hm.simulate(hm.Model({}, simulate, "A", doses="add 1 to A every 2 steady"), times=[1])


def test_proofs_do_not_take_a_regimen_for_one_dose():
    with pytest.raises(ValueError, match="single boluses"):
        hm.verify(hm.Model.parse(DECAY + "add 1 to A every 1"), ["A <= 1"])


def test_a_steady_infusion(reference):
    text = "A -> : CL*conc\nconc = A/V\nadd 400 to A at 0 over 1.5 every 24 steady\nfit CL, V"
    fit = hm.fit(hm.Model.parse(text), reference / "cases" / "steady_infusion.csv")
    assert fit.parameters == pytest.approx({"CL": 8.95109, "V": 196.873}, rel=1e-5)
    assert next(each for each in fit.sections() if each.title == "Doses").rows[0][2:] == [
        "1",
        "400",
    ]


def test_before_time_0_the_states_are_at_their_start():
    model = hm.Model.parse(DECAY + "A(0) = 2\nadd 1 to A at 0\ny = A + t")
    found = hm.simulate(model, times=[-2, 0, 1])["y"]
    assert found == pytest.approx([0, 2, 3 * np.exp(-K) + 1])
