"""Numbers that sum up a run, and their intervals."""

import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

import hybridmodels as hm
from hybridmodels.simulation.curves import Curve, basis

TIMES = np.array([0.5, 1, 2, 3, 5, 8.0])
CHAIN = """
A -> B : k1 * A
B -> : k2 * B
A(0) = 1
fit k1 = 1, k2 = 0.2
half = time_when(A < 0.5 * A(0))
late = time_when(A <= 1e-6)
top = peak(B, 0, 20)
whole = area(B, 0, inf)
then = value_at(B, half)
none = time_when(B > 2)
half_ = log(2) / k1
late_ = log(1e6) / k1
top_ = (k2 / k1)^(k2 / (k1 - k2))
whole_ = 1 / k2
then_ = k1 / (k2 - k1) * (0.5 - 0.5^(k2 / k1))
"""


@pytest.fixture(scope="module")
def chain(fit):
    noise = np.random.default_rng(0).normal(0, 0.01, (2, 6))
    A, B = np.exp(-0.8 * TIMES), 1.6 * (np.exp(-0.3 * TIMES) - np.exp(-0.8 * TIMES))
    return fit(CHAIN, time=TIMES, A=A + noise[0], B=B + noise[1])


@pytest.mark.parametrize("name", ["half", "late", "top", "whole", "then"])
def test_values_and_errors_are_those_of_closed_forms(chain, name):
    derived = chain.to_dict()["derived"]
    for key in ("value", "se"):
        assert derived[name][key] == approx(derived[name + "_"][key], rel=1e-5)


def test_a_condition_that_is_never_met_says_so(chain):
    assert chain.to_dict()["derived"]["none"]["value"] is None
    assert "never" in str(chain)


def test_each_run_has_its_own_value_unless_all_agree():
    text = "A' = -k * A\nA(0) = A0\nfit k\nto_one = time_when(A < 1)\nhalf = time_when(A < A0 / 2)"
    runs = [
        hm.Experiment(TIMES, {"A": x * np.exp(-TIMES)}, {"A0": x}, name=f"r{x}") for x in (2, 4)
    ]
    expected = {"to_one[r2]": np.log(2), "to_one[r4]": np.log(4), "half": np.log(2)}
    assert hm.fit(hm.Model.parse(text), runs).derived == approx(expected, rel=1e-6)


def test_doses_are_seen_from_both_sides(fit):
    text = "C' = -k * C\nadd 1 to C at 0, 2\nfit k\ntop = peak(C, 0, 5)\nlow = value_at(C, 2)"
    exact = np.exp(-TIMES / 2) + np.exp(1 - TIMES / 2) * (TIMES > 2)
    found = fit(text + "\nup = time_when(C > 1.2)", time=TIMES, C=exact).derived
    assert found == approx({"top": 1 + np.exp(-1), "low": np.exp(-1), "up": 2}, rel=1e-6)


@pytest.mark.parametrize(
    ("line", "message"),
    [("B' = peak(A, 0, 1)", "peak"), ("x = area(A, 3, 1)", "earlier time first")],
)
def test_misuse_is_refused(line, message):
    with pytest.raises(ValueError, match=message):
        hm.Model.parse(f"A' = -A\nA(0) = 1\n{line}")


@given(st.lists(st.floats(-1, 1), min_size=1, max_size=6), st.floats(0, 0.9), st.floats(1, 2))
def test_a_curve_is_exact_for_polynomials(coefficients, first, last):
    exact, edges = np.polynomial.Polynomial(coefficients), np.array([0, 0.3, 1.1, 2])
    times = edges[:-1, None] + np.diff(edges)[:, None] * basis(9).points
    curve = Curve(edges[:, None], exact(times)[..., None])
    part, _ = curve.between(np.array([first]), np.array([last]))
    assert part.integral()[0] == approx(exact.integ()(last) - exact.integ()(first), abs=1e-9)
    assert part.tops()[0].max() == approx(exact(np.linspace(first, last, 5000)).max(), abs=1e-5)


def test_a_shelf_life_gets_the_profile_of_the_model_fitted_in_it():
    days, rng = np.array([0, 7, 14, 30, 60.0]), np.random.default_rng(1)
    runs = []
    for kelvin in (313, 323, 333):
        rate = 3e-5 * np.exp(-1e4 * (1 / kelvin - 1 / 298))
        runs.append(
            hm.Experiment(days, {"A": rng.normal(100 * np.exp(-rate * days), 0.6)}, {"T": kelvin})
        )
    law = "A = A0 * exp(-arrhenius(k, Ea, T, 298) * t)\nfit A0 = 100, Ea = 8e4\n"
    derived = hm.fit(hm.Model.parse(law + "fit k = 1e-4\nt95 = log(A0 / 95) / k"), runs)
    direct = hm.fit(hm.Model.parse(law + "fit t95 = 1000\nk = log(A0 / 95) / t95"), runs)
    expected = direct.profile("t95").profiles["t95"].ci95
    assert derived.to_dict()["derived"]["t95"]["ci95"] == approx(expected, rel=0.01)
    asked = derived.interval("time_when(A < 95)", set={"T": 298})
    assert asked[1:] == approx(expected, rel=0.01)


def test_bands_follow_resampled_runs():
    rng = np.random.default_rng(0)
    rates = rng.lognormal(-1, 0.3, 12)
    runs = [hm.Experiment(TIMES, {"A": rng.normal(np.exp(-k * TIMES), 0.003)}) for k in rates]
    fit = hm.fit(hm.Model.parse("A = exp(-k * t)\nfit k"), runs).bootstrap(200, by="experiments")
    low, high = fit.to_dict()["parameters"]["k"]["ci95"]
    _, lower, upper = fit.band("A", times=[2])
    assert [lower[0], upper[0]] == approx(np.exp(-2 * np.array([high, low])), rel=0.01)


LAWS = {
    "SFO": "exp(-k * t)\nfit k",
    "FOMC": "(1 + t / beta)^-alpha\nfit alpha, beta",
    "DFOP": "(g * exp(-k1 * t) + (1 - g) * exp(-k2 * t))\nfit k1, k2, g in [0, 1]",
    "HS": "exp(-k1 * min(t, tb) - k2 * max(t - tb, 0))\nfit k1, k2, tb",
}
TIMES_TO = "\nfit M0\nDT50 = time_when(parent < M0 / 2)\nDT90 = time_when(parent < M0 / 10)"


@pytest.mark.parametrize("law", LAWS)
def test_focus_times_and_error_levels(reference, law):
    folder = reference / "decisions"
    listed = json.loads((folder / "focus_a_to_d.json").read_text())
    cases = {reference / "data" / name: listed[name] for name in ("focus_a", "focus_b", "focus_c")}
    for own in (folder / "focus_l2", folder / "focus_l4"):
        cases[own] = json.loads((own / "reference.json").read_text())["models"]
    model = hm.Model.parse(f"parent = M0 * {LAWS[law]}{TIMES_TO}")
    for own, expected in ((own, x[law]["checked"]) for own, x in cases.items() if law in x):
        fit = hm.fit(model, own / "data.csv")
        found = fit.derived | {"chi2_error_percent": fit.chi2_error}
        assert found == approx({name: expected[name] for name in found}, rel=2e-3), own.name


def test_focus_error_levels_of_metabolites(reference):
    folder, own = reference / "decisions", reference / "data" / "focus_d"
    chain = (
        "Z0 -> Z1 : a*Z0\nZ1 -> Z2 : b*Z1\nZ2 -> Z3 : f*c*Z2\nZ2 -> : (1 - f)*c*Z2\nZ3 -> : d*Z3"
    )
    chain += "\nZ0(0) = M\nfit M, a, b, c, d, f in [0, 1], s\nnoise all = normal(s)"
    z = pd.read_csv(folder / "focus_z" / "data.csv")
    for fit, expected in (
        (
            hm.fit(own / "mechanism.model", own / "data.csv"),
            json.loads((folder / "focus_a_to_d.json").read_text())["focus_d"],
        ),
        (
            hm.fit(hm.Model.parse(chain), z),
            json.loads((folder / "focus_z" / "reference.json").read_text()),
        ),
    ):
        found = {name: x["chi2_error"] for name, x in fit.metrics.items()} | {"all": fit.chi2_error}
        assert found == approx(expected["checked"]["chi2_error_percent"], rel=2e-3)


@pytest.mark.parametrize(
    ("claim", "verdict"),
    [  # The peak is 0.4648, the half-life 1.386, and the area 1.264.
        ("0.45 <= peak(B, 0, 10) <= 0.47", "proved"),
        ("peak(B, 0, 9) <= 0.46", "refuted"),
        ("peak(B) >= 0.4", "unknown"),
        ("peak(B, 5, 2) <= -1", "unknown"),
        ("time_when(A <= 1) < 0", "refuted"),
        ("peak(B, 0, 10) > 0.47", "refuted"),
        ("1.2 < half < 1.5", "proved"),
        ("half > 1.5", "refuted"),
        ("area(A, 0, 2) <= 1.3", "proved"),
        ("area(A, 0, 2) / half < 1", "unknown"),
    ],
)
def test_claims(claim, verdict):
    text = "A -> B : 0.5 * A\nB -> C : 0.3 * B\nA(0) = 1\nhalf = time_when(A < A(0) / 2)"
    assert hm.verify(hm.Model.parse(text), claim)[0].verdict == verdict


@pytest.mark.parametrize(
    ("text", "number", "expected"),
    [
        ("B = 2 * (exp(-1e3 * t) - exp(-2e3 * t))", "peak(B, 0, 1000)", 0.5),
        ("B' = if(t > 373, if(t < 373.5, 5, 0), 0) - 5 * B", "peak(B, 0, 1000)", 1 - np.exp(-2.5)),
        ("B' = -0.01 * B\nadd 50 to B every 12", "time_when(B > 400)", 228),
        ("B' = -B\nadd 2 to B at 0", "time_when(B < 1)", np.log(2)),
        ("B' = -B\nB(0) = 1", "time_when(B <= 0)", np.inf),
        ("B' = -sqrt(B)\nB(0) = 1", "time_when(B <= 0)", 2),
        ("B' = -B\nB(0) = 1\nC' = -C\nadd 1 to C every 2 steady", "value_at(B, 0) + 1", 1),
    ],
)
def test_what_is_easily_missed(fit, text, number, expected):
    found = fit(f"{text}\ny = k * t\nfit k\nx = {number}", time=TIMES, y=TIMES).derived["x"]
    assert found == approx(expected, rel=1e-3)
