"""Learned rates predict runs that they never saw. The truth is from SciPy or a closed form."""

import runpy
from pathlib import Path

import equinox as eqx
import jax
import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy.special import lambertw

import hybridmodels as hm

CASES = runpy.run_path(Path(__file__).parents[2] / "benchmarks" / "hybrid_cases.py")
PROCESS = CASES["GIVEN"]["Langmuir-Hinshelwood"]
DATA, INSIDE, OUTSIDE = PROCESS.tables(seed=11)


@pytest.fixture(scope="module")
def hybrid():
    return hm.fit(hm.Model.parse(PROCESS.text()), DATA)


def test_new_runs_are_predicted_within_their_noise_and_their_bands(hybrid):
    for clean, most in ((INSIDE, 0.5), (OUTSIDE, 1.0)):
        value, lower, upper = hybrid.band("C", data=clean)
        truth = clean.columns["C"]
        assert np.sqrt(np.mean(((value - truth) / PROCESS.sd("C", truth)) ** 2)) < most
        assert np.mean((lower - 1e-6 < truth) & (truth < upper + 1e-6)) > 0.85
        # No more can be made than there was of either reactant.
        assert (upper <= np.minimum(clean.columns["A0"], clean.columns["B0"]) + 1e-7).all()
        assert hybrid.band("A", data=clean).lower.min() > -1e-12


def test_the_summary_reads_the_rate_back(hybrid):
    found = hybrid.to_dict()["learned"]["r"]
    assert found["vanishes_with"] == ["A", "B"]
    assert found["inputs"]["T"]["overall"] == approx(60e3, rel=0.05)
    assert found["inputs"]["B"]["first"] == approx(1, abs=0.15)
    assert "r falls to 0 with A or B" in str(hybrid)
    assert hybrid.band("r", {"A": 0.0, "B": 1.0, "T": 350.0}) == approx((0, 0, 0))


def test_a_combination_that_no_run_visited_is_marked(hybrid):
    def marks(**conditions):
        return hybrid.predict(times=[0, 1], set=conditions)["extrapolated"].tolist()

    assert marks(A0=1.5, B0=1.5, T=342) == [0, 0]
    assert marks(A0=2.9, B0=2.9, T=350) == [1, 1]  # each has been that high, but never both


def test_a_warm_start_does_not_move_the_prior(hybrid, tmp_path):
    hybrid.save(tmp_path / "fit.hmfit")
    loaded = hm.load(tmp_path / "fit.hmfit")
    band = hybrid.band("C", data=OUTSIDE)
    assert np.array(loaded.band("C", data=OUTSIDE)) == approx(np.array(band))
    again = hm.fit(hm.fit(loaded)).band("C", data=OUTSIDE)
    assert (np.abs(again.value - band.value) <= 0.15 * (band.upper - band.lower) + 1e-7).all()


@pytest.mark.parametrize(("law", "power"), [("r * A", 0), ("r", 1)])
def test_a_decay_over_six_decades_has_its_rate_throughout(fit, law, power):
    time, grid = np.arange(1.0, 15), np.geomspace(1e-6, 0.3, 12)
    measured = np.exp(-time + np.random.default_rng(0).normal(0, 0.03, 14))
    text = f"A -> : {law}\nA(0) = 1\nlearn r(A)\nnoise A = lognormal(0.03)"
    found = fit(text, time=time, A=measured).predictors["r"]({"A": grid})
    assert np.asarray(found) == approx(grid**power, rel=0.03)


def michaelis_menten(noise):
    """S' = -S / (2 + S), from 10 and from 4."""
    start, time = np.repeat([10.0, 4.0], 15), np.tile(np.linspace(1, 18, 15), 2)
    exact = 2 * lambertw(start / 2 * np.exp((start - time) / 2)).real
    noisy = exact + np.random.default_rng(0).normal(0, noise, 30)
    return {"experiment": start, "time": time, "S0": start, "S": noisy}


def test_near_says_whether_a_formula_is_enough(fit):
    text, grid = "S' = -r\nS(0) = S0\nlearn r(S) near {}", np.array([0.5, 3, 9])
    right = fit(text.format("v * S / (K + S)\nfit v, K"), **michaelis_menten(0.03))
    assert "The formula for r is enough" in str(right)
    assert right.uncertainty.parameters["K"].ci95 == approx((2, 2), abs=0.15)
    assert "formula_is_enough" not in str(hm.fit(right, penalty=1).learned)
    wrong = fit(text.format("0.2 * S"), **michaelis_menten(0.03))
    assert wrong.learned["r"]["formula_is_enough"] is False
    for place in wrong.learned["r"]["departures"]:
        assert place["factor"] == approx(5 / (2 + place["at"]["S"]), rel=0.1)
    assert [place["factor"] > 1 for place in wrong.learned["r"]["departures"]] == [False, True]
    assert np.asarray(wrong.predictors["r"]({"S": grid})) == approx(grid / (2 + grid), rel=0.05)
    assert wrong.band("r", {"S": grid}).value == approx(grid / (2 + grid), rel=0.05)


def test_an_input_that_nobody_measured_gets_the_range_that_it_has(fit):
    """T = 300 + 2 t, so y is the integral of exp(0.1 (T - 300))."""
    time = np.linspace(0.5, 10, 20)
    y = 5 * np.expm1(0.2 * time) + np.random.default_rng(0).normal(0, 0.05, 20)
    found = fit("y' = r\nT' = 2\nT(0) = 300\nlearn r(T)", time=time, y=y)
    assert found.predictors["r"].in_scaler.span(0) == approx((300, 320))
    assert found.predictors["r"]({"T": 323.0}) == approx(np.exp(2.3), rel=0.05)


@pytest.mark.parametrize(("header", "levels"), [("T [°C]", [200, 220, 240]), ("T", [0, 20, 40])])
def test_a_temperature_in_celsius_gives_its_activation_energy(header, levels):
    celsius, x = np.repeat(levels, 4), np.tile([1.0, 2, 3, 4], 3)
    exact = x * np.exp(-6e4 / 8.314462618 * (1 / (celsius + 273.15) - 1 / (levels[1] + 273.15)))
    noisy = exact * np.random.default_rng(0).lognormal(0, 0.01, 12)
    model = hm.Model.parse("y = r\nlearn r(x, T, pH)\nnoise y = lognormal(0.01)")
    fit = hm.fit(model, {header: celsius, "x": x, "pH": 7 + 0 * x, "y": noisy})
    assert fit.learned["r"]["inputs"]["T"]["overall"] == approx(6e4, rel=0.02)
    assert "pH did not vary" in str(fit)
    new = {header: [levels[1]] * 3, "x": [2, 9, 2], "pH": [7] * 3}
    assert fit.predict(new)["extrapolated"].tolist() == [0, 1, 0]


def test_a_band_is_not_cut_where_a_state_can_be_negative(fit):
    time = np.array([1.0, 2, 3])
    text = "T' = k\nT(0) = 340\nq' = 350 - T\nfit k = 4\nnoise T = normal(5)"
    value, lower, upper = fit(text, time=time, T=340 + 4 * time).band("q", times=[4.7])
    assert lower < 0 < value and value - lower == approx(upper - value, rel=0.01)


def test_the_evidence_also_tightens_the_prior_on_a_network_of_ones_own():
    """The data are a constant plus noise, which the network could follow closely."""
    rng, x = np.random.default_rng(0), np.linspace(-3, 3, 25)
    model = hm.Model(
        {"net": eqx.nn.MLP(1, "scalar", 12, 1, jax.nn.tanh, key=jax.random.key(0))},
        lambda p, ts, covariates, y0, solver: jax.vmap(p["net"])(ts[:, None] - 3),
        "y",
        noise=0.3,
    )
    table = pd.DataFrame({"time": x + 3, "y": 1 + rng.normal(0, 0.3, 25)})
    chosen, loose = (hm.fit(model, table, penalty=p).point.mean for p in (None, 1e-3))
    assert np.std(chosen) < 0.05 < 0.15 < np.std(loose)


@pytest.mark.parametrize(
    ("name", "most"), [("crystallisation", 70), ("laccase_abts", 1.1 * 17_651)]
)
def test_on_measurements_a_hybrid_predicts_as_well_as_the_mechanism(reference, name, most):
    folder = reference / "data" / name
    model, data = hm.read_model(folder / "hybrid.model"), hm.read_data(folder / "data.csv")
    assert sum(hm.fit(model, data, holdout=n).held_out.sum_of_squares for n in data.names) < most


def test_runs_that_differ_do_not_make_a_rate_wild(reference):
    """The laccase runs differ by more than their noise."""
    folder, grid = reference / "data" / "laccase_abts", np.linspace(5, 175, 18)
    fit = hm.fit(folder / "hybrid.model", folder / "data.csv")
    assert (np.diff(fit.predictors["turnover"]({"abts": grid})) > 0).all()


def test_scatter_between_runs_is_not_taken_for_a_wrong_formula(fit):
    """Each run's first-order rate is off by a factor of its own, with a deviation of 8%."""
    rng, start = np.random.default_rng(0), np.repeat(np.arange(1.0, 9), 10)
    time, factor = np.tile(np.linspace(0.3, 3, 10), 8), np.repeat(rng.lognormal(0, 0.08, 8), 10)
    measured = start * np.exp(-0.5 * factor * time) + rng.normal(0, 0.01, 80)
    text = "S' = -r\nS(0) = S0\nlearn r(S, S0) near k * S\nfit k"
    found = fit(text, experiment=start, time=time, S0=start, S=measured)
    assert found.learned["r"]["formula_is_enough"] and found.lack_of_fit


def test_a_rate_that_sets_in_at_a_threshold(fit):
    x, grid = np.linspace(0, 4, 60), np.array([1.0, 2.5, 3.9])
    y = 1.5 * np.maximum(x - 2, 0) + np.random.default_rng(0).normal(0, 0.02, 60)
    found = fit("y = r\nlearn r(x)", x=x, y=y).predictors["r"]({"x": grid})
    assert np.asarray(found) == approx([0, 0.75, 2.85], abs=0.04)
