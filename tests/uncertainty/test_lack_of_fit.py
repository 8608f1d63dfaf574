import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from scipy import stats

import hybridmodels as hm
from hybridmodels.uncertainty.residual_tests import Residuals, f_tests

TEXT = "A = a * exp(-k * t)\nfit a = 1, k = 0.3\n"
DECAY = hm.Model.parse(TEXT)
T = np.array([0, 0.25, 0.5, 1, 1.5, 2, 3, 4, 6, 8, 12, 16])
ONE_PHASE, TWO_PHASES = np.exp(-0.3 * T), 0.6 * np.exp(-1.5 * T) + 0.4 * np.exp(-0.15 * T)


def alarms(model, clean, sd, count):
    rng = np.random.default_rng(0)
    tables = ({"time": T, "A": rng.normal(clean, sd)} for _ in range(count))
    return np.mean([hm.fit(model, table, starts=1).lack_of_fit for table in tables])


@pytest.mark.parametrize("sd", [0.02, 0.05 * ONE_PHASE], ids=["plain", "relative"])
def test_a_right_model_is_seldom_accused(sd):
    assert alarms(DECAY, ONE_PHASE, sd, 200) <= 0.02


def test_relative_noise_over_many_decades_is_no_lack_of_fit():
    clean = np.exp(-0.6 * T)
    assert alarms(DECAY, clean, 0.1 * clean, 1000) <= 0.02


def test_counts_that_die_out_are_no_lack_of_fit():
    model = hm.Model.parse("A = a * exp(-k * t)\nfit a = 50, k = 0.5\nnoise A = poisson")
    rng, t = np.random.default_rng(0), np.arange(40.0)
    tables = ({"time": t, "A": rng.poisson(50 * np.exp(-0.5 * t))} for _ in range(200))
    assert np.mean([hm.fit(model, table, starts=1).lack_of_fit for table in tables]) <= 0.02


@pytest.mark.parametrize(("start", "slope", "count"), [(1, 0.3, 13), (3, 0.1, 17), (5, 0.02, 40)])
def test_a_rise_that_a_bound_keeps_the_model_from_following(start, slope, count):
    t = np.arange(float(count))
    y = np.random.default_rng(0).normal(start + slope * t, 0.05)
    assert hm.fit(DECAY, {"time": t, "A": y}).lack_of_fit


def test_a_second_phase_is_noticed():
    assert alarms(DECAY, TWO_PHASES, 0.02, 60) >= 0.95


def test_it_is_said_first_with_the_worst_rows(tmp_path):
    fit = hm.fit(DECAY, {"time": T, "A": TWO_PHASES})
    result = json.loads(json.dumps(fit.to_dict()))
    [evidence] = result["lack_of_fit_evidence"]
    worst = np.argsort(-np.abs(TWO_PHASES - fit.predict()["A"]))[:3]
    assert result["lack_of_fit"] is True and evidence["quantity"] == "A"
    assert [row["time"] for row in evidence["worst_rows"]] == list(T[worst])
    assert str(fit).startswith("Lack of fit\n  - Lack of fit in A")
    assert result["warnings"][0].startswith("Lack of fit in A")
    fit.write(tmp_path, plots=False)
    report = (tmp_path / "report.html").read_text()
    assert report[report.index("<h2>") :].startswith("<h2>Lack of fit")


@pytest.mark.parametrize(
    "values",
    [
        [0.1, 0.6, 1.0, 0.7, 0.3, 0.15],
        [1.2, 1.8, 0.5, 0.3, 1.5, 1.0],
        [0.1, 0.3, 0.5, 0.6, 0.7, 0.7],
    ],
)
def test_a_small_table_that_is_plainly_missed(values):
    fit = hm.fit(DECAY, {"time": range(6), "A": values})
    assert fit.metrics["A"]["r2"] < 0.3 and fit.lack_of_fit


def test_noise_around_nothing_is_no_lack_of_fit():
    fit = hm.fit(DECAY, {"time": range(6), "A": [-0.02, 0.01, -0.03, 0.02, -0.01, -0.02]})
    assert fit.metrics["A"]["r2"] < 0 and not fit.lack_of_fit


def test_exact_data_are_no_lack_of_fit():
    assert not hm.fit(DECAY, {"time": T, "A": ONE_PHASE * (1 + 1e-6 * np.sin(T))}).lack_of_fit


@pytest.mark.parametrize(("sd", "missed"), [(0.02, False), (0.005, True)])
def test_stated_noise_is_held_against_the_residuals(sd, missed):
    y = ONE_PHASE + 0.02 * (-1) ** np.arange(12)
    fit = hm.fit(hm.Model.parse(TEXT + f"noise A = normal({sd})"), {"time": T, "A": y})
    expected = [stats.chi2.sf(fit.sum_of_squares / sd**2, 10)] * missed
    assert [miss.p_value for miss in fit.lack_of_fit_evidence] == approx(expected, rel=1e-6, abs=0)


def test_only_the_quantity_that_is_missed_is_named():
    rng, model = np.random.default_rng(0), hm.Model.parse(TEXT + "B = b * exp(-m * t)\nfit b, m")
    fit = hm.fit(model, {"time": T, "A": rng.normal(ONE_PHASE, 0.01), "B": TWO_PHASES})
    assert [miss.quantity for miss in fit.lack_of_fit_evidence] == ["B"]


def test_runs_that_differ_are_noticed():
    rng, run, t = np.random.default_rng(0), np.repeat([0, 1, 2], 4), np.tile([1.0, 2, 3, 4], 3)
    y = rng.normal(np.exp(-0.3 * t) + 0.05 * run, 0.005)
    [miss] = hm.fit(DECAY, {"experiment": run, "time": t, "A": y}).lack_of_fit_evidence
    assert miss.test == "experiments"


@given(st.integers(4, 9), st.integers(2, 4), st.integers(0, 1000))
def test_replicates_give_the_textbook_f_test(levels, copies, seed):
    t = np.repeat(np.arange(levels, dtype=float), copies)
    y, basis = np.random.default_rng(seed).normal(size=len(t)), np.linalg.qr(np.vander(t, 2)).Q
    line = basis @ (y @ basis)
    pure = y.reshape(levels, copies).var(axis=1).sum() * copies
    between, within = levels - 2, len(t) - levels
    ratio = (np.sum((y - line) ** 2) - pure) / between / (pure / within)
    found = f_tests(Residuals(y - line, t, t, 0 * t), basis, 0.0, constant_variance=False)
    [p_value] = [each.p_value for each in found if each.test == "replicates"]
    assert p_value == approx(stats.f.sf(ratio, between, within))


def test_discover_says_it_first_and_shows_r_squared(cases):
    found = hm.discover(cases / "rise_and_fall.csv", method="search", steps=8)
    result, observed = found.to_dict(), hm.read_data(cases / "rise_and_fall.csv").columns["B"]
    r2 = 1 - found.best.sum_of_squares / len(observed) / observed.var()
    assert result["lack_of_fit"] is True and result["candidates"][0]["r2"] == approx({"B": r2})
    assert str(found).startswith("Lack of fit") and f"R^2 is {r2:.5g} for B" in str(found)


def test_discover_finds_no_fault_with_the_true_law():
    t = np.linspace(0, 8, 30)
    y = np.random.default_rng(0).normal(np.exp(-0.3 * t), 0.01)
    found = hm.discover({"time": t, "A": y}, method="search", steps=8)
    assert found.best.r2["A"] > 0.99 and found.to_dict()["lack_of_fit"] is False
