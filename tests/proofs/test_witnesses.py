"""Models that mislead a solver. Their closed forms say which claims are true."""

import pytest

import hybridmodels as hm

SATURATING = "S -> P : S / (1e-6 + S)\nS(0) = 100"  # S falls to 0, and P rises to 100
RAMP = "T' = 1\nT(0) = 300\n"
WINDOW = RAMP + "y' = -0.1 * max(0, 1 - ((T - 340) / 5)^2) * y\ny(0) = 1"  # ends at exp(-2/3)
SLIT = RAMP + "y' = if(abs(T - 350) < 0.001, 1000, 0)"  # ends at 2
PULSES = "y' = sin(pi * t / 24)^100"  # 24 * C(100, 50) / 2^100 = 1.9101 in each period
PEAK = RAMP + "y' = exp(-((T - 350) / 0.001)^2)"  # ends at 0.001 * sqrt(pi)
LORENTZ = "y' = 1e-9 / (1e-18 + (t - 50)^2)"  # ends at pi
SLIDING = "-> S : 0.3\nS -> P : if(S > 0, 1, 0)\nS(0) = 2"  # P = min(t, 2 + 0.3 t)
RUNS_OUT = "A -> B : if(A > 0, 1, 0)\nB -> C : 0.1 * B\nA(0) = 1"
ROOT = "x' = -x\ndiffusion x = sqrt(x)\nx(0) = 1"


def verdict(text, claim):
    options = {"calculus": "sde", "dt": 0.1} if "diffusion" in text else {}
    return hm.verify(hm.Model.parse(text), claim, **options)[0].verdict


@pytest.mark.parametrize(
    ("text", "claim"),
    [
        (SATURATING, "S >= -1"),
        (SATURATING, "P <= 101 for t in [500, 1000]"),
        ("S -> P : S / (1e-13 + S)\nS(0) = 100", "P^2 <= 10100"),
        ("x' = 1 / (1 - t)", "x >= 0"),  # for as long as it exists
        (WINDOW, "y <= 0.52 for t in [100, 200]"),
        (SLIT, "y >= 1.99 for t in [100, 200]"),
        (PEAK, "y >= 0.00177 for t in [100, 200]"),
        (LORENTZ, "y >= 3.14 for t in [100, 200]"),
        (PULSES, "y >= 19.1 for t in [240, 241]"),
        (SLIDING, "P <= 2.01 + 0.3 * t"),
        (SLIDING, "P >= 4.99 for t in [10, 11]"),
        ("A' = -sqrt(A)\nA(0) = 1\ny' = if(A < 0, 1, 0)", "y^2 <= 1"),
        ("x' = 1 - x\ny' = if(x >= 1, 1, 0)", "y^2 <= 1 for t in [1e6, 1e7]"),
        ("x' = x - 0.1 - 0.2\nx(0) = 0.3", "x^2 <= 1"),
        (ROOT, "x >= 0"),
        ("x' = 0.5 - x\ndiffusion x = sqrt(x * (1 - x))\nx(0) = 0.5", "x <= 1"),
        ("x' = 1 / x\ndiffusion x = 1\nx(0) = 0.2", "x > 0"),  # Bessel's process of dimension 3
        ("x' = 0\ndiffusion x = 1\ny' = -5 * y\ny(0) = 1", "y >= 0.9 * exp(-5 * t)"),
    ],
)
def test_a_true_claim_is_never_refuted(text, claim):
    assert verdict(text, claim) != "refuted"


@pytest.mark.parametrize(
    ("text", "claim"),
    [
        (SATURATING, "P >= 101 for t in [500, 1000]"),
        (WINDOW, "y >= 0.52"),
        (SLIT, "y <= 1.99"),
        (PEAK, "y <= 0.00177"),
        (PULSES, "y <= 5.7 for t in [0, 72]"),
        (SLIDING, "P <= 2.5"),
        (RUNS_OUT, "C <= 0.9"),
        ("A -> B : sqrt(A)\nB -> C : 0.1 * B\nA(0) = 1", "C <= 0.9"),
        ("x'' = -sin(x)\nx(0) = 1", "x <= 0.9 for t in [50, 70]"),
        ("E + S <-> C : 1e6 * E * S - 1e6 * C\nC -> E + P : C\nE(0) = 1\nS(0) = 9", "P <= 8"),
        (ROOT, "x >= 0.1"),
        (ROOT, "x <= 2"),
        ("x' = -x\ndiffusion x = 1\ny' = x", "y <= 1"),
    ],
)
def test_a_false_claim_is_still_refuted(text, claim):
    assert verdict(text, claim) == "refuted"


def test_rounding_does_not_decide_a_recurrence():
    model = hm.Model.parse("x' = 0.1\ny' = if(x > 0.3, 1, 0)")  # 0.1 + 0.1 + 0.1 > 0.3 in floats
    found = hm.verify(model, "y^2 <= 0.5 for t in [0, 4]", calculus="discrete", dt=1)
    assert found[0].verdict != "refuted"
