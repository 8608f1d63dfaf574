"""Rows that no constant can affect, and samples at the time of a dose."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import optimize

import hybridmodels as hm

ORAL = (
    "gut -> cen : ka * gut\ncen -> : CL / V * cen\ngut(0) = 100\nconc = cen / V\n"
    "fit ka, CL, V, cv, floor\nnoise conc = normal(cv * conc + floor)"
)
RISE = "y = if(t > lag, a * (1 - exp(-k * (t - lag))), 0)\nfit a = 4, k = 0.5\n"
TIME = np.array([1.5, 2, 3, 4, 5, 6, 8, 10, 12, 16])
RISEN = 5 * (1 - np.exp(-0.4 * (TIME - 1))) * np.random.default_rng(0).normal(1, 0.04, 10)
DECAY = hm.Model.parse("A = exp(-k * t)\nfit k")
BOLUS = "A -> : k * A\nadd dose to A\nC = A / V\nfit k, V\n"


def figures(fit):
    found = fit.uncertainty
    errors = [estimate.se for estimate in found.parameters.values()]
    return [*fit.parameters.values(), *errors, found.aic, found.degrees_of_freedom or 0, found.bic]


def test_a_zero_before_the_dose_changes_nothing(cases, tmp_path):
    fit = hm.fit(hm.Model.parse(ORAL), cases / "zero_row.csv")
    expected = {"ka": 1.16765, "CL": 2.93287, "V": 19.8665, "cv": 0.028457, "floor": 0.070516}
    assert fit.converged and fit.parameters == approx(expected, rel=2e-5)
    assert fit.n_observations == 15
    fit.save(tmp_path / "fit.hmfit")
    assert hm.load(tmp_path / "fit.hmfit").log_likelihood == approx(fit.log_likelihood)


@pytest.mark.parametrize(
    ("rest", "before"),
    [
        ("lag = 1", [0, 0]),
        ("lag = 1\nnoise y = normal(0.05 * y)", [0, 0]),
        ("lag = 1\nnoise y = laplace(s)\nfit s", [0, 0]),
        ("lag = 1\nnoise y = lognormal(s)\nfit s", ["<0.01", "<0.01"]),
        ("fit lag = 0.1 in [0, 1.4], cv\nnoise y = normal(cv * y + 0.01)", [0, 0]),
    ],
)
def test_zeros_before_a_rise_count_for_nothing(rest, before):
    model = hm.Model.parse(RISE + rest)
    whole = hm.fit(model, {"time": [0, 0.5, *TIME], "y": [*before, *RISEN]})
    without = hm.fit(model, {"time": TIME, "y": RISEN})
    if isinstance(before[0], str):  # BIC counts values below a limit
        assert figures(whole)[:-1] == approx(figures(without)[:-1], rel=1e-3)
    else:
        assert figures(whole) == approx(figures(without), rel=1e-3)


@pytest.mark.parametrize(("start", "rows"), [(1.0, slice(1, None)), (1.04, slice(None))])
def test_a_known_start_tells_about_the_noise_only_if_it_misses(start, rows):
    t, y = np.arange(5.0), np.array([start, 0.62, 0.35, 0.23, 0.13])
    [k], [[variance]] = optimize.curve_fit(lambda t, k: np.exp(-k * t), t[rows], y[rows])
    found = hm.fit(DECAY, {"time": t, "A": y}).uncertainty
    assert found.parameters["k"][:2] == approx((k, variance**0.5), rel=1e-5)
    assert found.degrees_of_freedom == len(t[rows]) - 1


def test_a_reading_where_relative_noise_allows_none_is_refused():
    model = hm.Model.parse(RISE + "lag = 1\nnoise y = normal(0.05 * y)")
    with pytest.raises(hm.DataError, match=r"row 0: 'y' is 0.02.*constant part"):
        hm.fit(model, {"time": [0, 0.5, *TIME], "y": [0.02, 0, *RISEN]})


@pytest.mark.parametrize("noise", ["", "noise C = lognormal(0.05)"])
def test_a_peak_in_the_row_of_its_dose_is_refused(cases, noise):
    with pytest.raises(hm.DataError, match=r"line 2, t = 0: 'C' is 10.02.*later time"):
        hm.fit(hm.Model.parse(BOLUS + noise), cases / "sample_at_dose.csv")


def test_the_cure_gives_the_right_constants(cases):
    table = pd.read_csv(cases / "sample_at_dose.csv")
    table = pd.concat(
        [table.assign(C=np.nan)[:1], table.assign(dose=np.nan, time=table.time + 1e-6)]
    )
    fit = hm.fit(hm.Model.parse(BOLUS), table)
    assert fit.parameters == approx({"k": 0.3, "V": 10}, rel=0.01)


@pytest.mark.parametrize("after", [False, True])
def test_troughs_of_repeated_doses_are_fitted_and_peaks_refused(after):
    t = np.array([1.0, 3, 6, 7, 9, 12, 13, 15, 18])
    since = t[:, None] - [0, 6, 12]
    clean = 10 * (np.exp(-0.3 * since) * (since >= 0 if after else since > 0)).sum(axis=1)
    model = hm.Model.parse("A -> : k * A\nadd 100 to A at 0, 6, 12\nC = A / V\nfit k, V")
    data = {"time": t, "C": np.random.default_rng(0).normal(clean, 0.1)}
    if after:
        with pytest.raises(hm.DataError, match=r"t = 6: .*1 more"):
            hm.fit(model, data)
    else:
        assert hm.fit(model, data).parameters == approx({"k": 0.3, "V": 10}, rel=0.03)
