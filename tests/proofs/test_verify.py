import json

import numpy as np
import pytest
from scipy.integrate import odeint
from typer.testing import CliRunner

import hybridmodels as hm
from hybridmodels.cli import app
from hybridmodels.equations import parse_expression
from hybridmodels.expressions import fold

CHAIN = "A -> B : 0.5 * A\nB -> C : 0.3 * B\nA(0) = 1"  # B peaks at 0.6^1.5 = 0.46476
DECAY = "A -> : 3 * A\nA(0) = 1"
SPIKE = "1 - 2 * exp(-((S - 0.31234) / 5e-7)^2)"


def verdict(text, claim, **options):
    return hm.verify(hm.Model.parse(text), claim, **options)[0]


@pytest.mark.parametrize(
    ("text", "claim"),
    [
        (CHAIN, "A + B + C == 1"),
        (CHAIN, "B <= 0.47"),
        (CHAIN, "0 < A <= exp(-0.5 * t)"),
        (CHAIN, "A decreasing"),
        (CHAIN, "A <= 0.1 for t in [5, inf]"),
        ("A -> B\nA(0) = 0.1\nB(0) = 0.2", "A + B == 0.3"),
        ("A -> : sqrt(A)\nA(0) = 1", "A >= 0"),
        ("A -> : if(A > 0, 1, 0)\nA(0) = 1", "A >= 0"),
        ("A -> B : r\nA(0) = 1\nlearn r(A) in [-1, 1]", "A >= 0 and B >= 0"),
        ("S -> P : v\nv = V * S / (K + S)\nS(0) = S0\nfit V, K", "v increasing in S"),
        ("x'' = -x\nx(0) = 1", "x^2 + x'^2 == 1"),
        ("A -> : A\nadd 10 to A at 1, 2", "A <= 20"),
        ("x' = -k * x\nfit k in [1, 2]\nhalf = log(2) / k", "0.34 < half < 0.7"),
    ],
)
def test_true_claims_are_proved(text, claim):
    assert verdict(text, claim).verdict == "proved"


@pytest.mark.parametrize(
    ("text", "claim"),
    [
        (CHAIN, "B <= 0.464"),
        (CHAIN, "B increasing"),
        (CHAIN, "A <= 0.1 for t in [4, 5]"),
        (CHAIN, "A + B + C == 1.000000000001"),
        ("A -> : 1\nA(0) = 1", "A >= 0"),
        ("A -> : k * A^n\nA(0) = 1\nfit k, n in [-1, 1]", "A < 1"),
        ("A' = -r\nA(0) = 1\nlearn r(t)", "A >= 0"),  # plain equations are not gated
        ("A -> B\nA(0) = 1\nadd 1 to A at 500", "A + B <= 1.5"),
        ("A' = 0\nA(0) = 1\nadd -0.6 * A to A at 1, 1", "A >= 0"),
        ("-> A : feed", "A >= 0"),
        ("x' = if(t > 50, if(t < 50.001, 1e4, 0), 0)", "x <= 1"),
        ("x' = x^2\nx(0) = 1", "x <= 1000"),
        ("x' = -x\nx(0) = x0\nfit x0 in [0, 2]", "x < 2"),
        ("y = S - S^2", "y increasing in S for S in [0, 0.51]"),
    ],
)
def test_false_claims_are_refuted(text, claim):
    found = verdict(text, claim)
    assert found.verdict == "refuted"
    assert found.witness


@pytest.mark.parametrize(
    ("text", "claim"),
    [
        (f"r = {SPIKE}", "r >= 0 for S in [0, 1]"),
        (f"r = S + 1e-3 * ({SPIKE})", "r increasing in S for S in [0, 1]"),
        ("r = if(abs(S - 0.7) < 5e-7, -1, 1)", "r >= 0 for S in [0, 1]"),
        ("r = if(S > 0.5, S - 1e-9, S)", "r increasing in S for S in [0, 1]"),
        ("r = (S - 0.3)^2 - 2.5e-13", "r >= 0 for S in [0, 1]"),
        (f"x' = {SPIKE}\nfit S in [0, 1]", "x >= 0"),
        ("x' = sqrt(x)", "x <= 0"),  # t^2 / 4 solves it too
        ("A -> : sqrt(A)\nA(0) = 1", "A > 0"),  # it runs out at t = 2
        ("x' = if(x > 1, -1, 1)\ny' = if(x > 1, -10, 1)", "y increasing"),  # x slides along 1
        ("A -> : A / (A + B)\nB' = 0\nA(0) = 1", "A >= 0"),
        ("A -> B : r\nA(0) = 1\nlearn r(A)", "r increasing in A"),
        ("A' = 0\nadd dose to A", "A <= dose"),
    ],
)
def test_what_may_fail_is_never_proved(text, claim):
    assert verdict(text, claim).verdict != "proved"


def test_a_witness_reproduces_in_simulate():
    model = hm.Model.parse("A -> B : k * A\nB -> : 0.3 * B\nadd dose to A\nfit k in [0.1, 2]")
    witness = hm.verify(model, "B <= 3", assume="0 <= dose <= 5")[0].witness
    [value] = hm.simulate(model, times=[witness["time"]], set=witness["set"])["B"]
    assert value == pytest.approx(witness["left"])
    assert value > 3


def test_the_discrete_calculus_needs_a_short_step():
    assert verdict(DECAY, "A >= 0", calculus="discrete", dt=1 / 4).proved
    long = verdict(DECAY, "A >= 0", calculus="discrete", dt=0.5)
    assert (long.verdict, long.calculus, long.witness["left"]) == ("refuted", "discrete", -0.5)


def test_noise_keeps_conservation_and_breaks_signs():
    model, noise = hm.Model.parse(CHAIN), {"calculus": "sde", "dt": 0.01, "system_size": 5}
    total, sign = hm.verify(model, ["A + B + C == 1", "C >= 0"], **noise).claims
    assert (total.verdict, sign.verdict) == ("proved", "refuted")
    seen = sign.witness
    again = hm.simulate(model, times=[seen["time"]], paths=seen["path"], seed=seen["seed"], **noise)
    assert again["C"][-1] == pytest.approx(seen["left"])


def test_assumptions_are_used_and_stated():
    found = verdict("-> A : feed\nA(0) = A0", "A >= 0", assume="feed >= 0")
    assert found.proved
    assert "feed >= 0" in found.assumptions
    assert any("A0 is not negative" in text for text in found.assumptions)


def test_the_steady_states_of_a_bistable_system():
    found = hm.verify(hm.Model.parse("x' = x - x^3\nx(0) = 0.5"))
    stability = {c.claim for c in found.claims if c.kind == "stability" and c.proved}
    assert "the steady state near x = 1 is locally stable" in stability
    assert "the steady state near x = 0 is unstable" in stability
    assert found["x >= 0"].proved
    assert found["x is bounded"].proved


def test_growth_is_not_bounded_and_a_centre_is_not_stable():
    found = hm.verify(hm.Model.parse("x'' = -x\nx(0) = 1\nz' = 1e-9 * z\nz(0) = 1"))
    assert not found["z is bounded"].proved
    assert not any(c.proved and c.claim.endswith("locally stable") for c in found.claims)


@pytest.mark.parametrize(
    ("claim", "options", "message"),
    [
        ("A + B", {}, "needs one of"),
        ("A <= ", {}, "nothing on one side"),
        ("a <= 1", {}, "Did you mean 'A'"),
        ("__import__('os') > 0", {}, "The claim"),
        ("A increasing in B", {}, "how the solution"),
        ("A <= 1 for B in [0, 1]", {}, "only of t"),
        ("A <= 1 for t in [2, 1]", {}, "lower first"),
        ("A <= 1", {"assume": "A <= 1"}, "has to be proved"),
        ("A <= 1", {"assume": ["k_1 > 2", "k_1 < 1"]}, "cannot all hold"),
        ("A <= 1", {"calculus": "discrete"}, "needs a step"),
    ],
)
def test_bad_claims_are_refused(claim, options, message):
    with pytest.raises(ValueError, match=message):
        verdict("A -> B", claim, **options)


def test_a_python_model_is_judged_by_its_predictors_alone():
    rate = hm.BoundedPredictor(hm.MLPPredictor(1), ("S",), (0, 1), hm.BoundScaler((0.5, 2)))
    predictors = {"r": rate, "w": hm.Parameter(0.5, (0, 1))}
    model = hm.Model(predictors, lambda p, ts, *_: -ts, states=("S",))
    claims = ["0.5 <= r <= 2", "w <= 1", "S >= 0", "r <= 1.6"]
    verdicts = [c.verdict for c in hm.verify(model, claims).claims]
    assert verdicts == ["proved", "proved", "unknown", "refuted"]
    frozen = model.with_predictors({"r": hm.freeze(rate)})
    assert np.max(rate({"S": np.linspace(0, 1, 99)})) < 1.6
    assert hm.verify(frozen, "r <= 1.6").proved


@pytest.fixture(scope="module")
def fitted():
    times = np.linspace(0, 6, 21)
    amounts = odeint(lambda s, t: -1.2 * s / (0.8 + s), 5, times)[:, 0]
    noisy = amounts + 0.01 * np.random.default_rng(0).normal(size=len(times))
    model = hm.Model.parse("S -> P : r\nS(0) = 5\nlearn r(S)")
    return hm.fit(model, [hm.Experiment(times, {"S": noisy})], starts=1)


def test_the_range_of_a_fitted_rate_is_true_and_tight(fitted):
    [found] = [c for c in hm.verify(fitted).claims if c.kind == "range"]
    lo, hi = map(float, found.claim.split(" <= r <= "))
    rate = fitted.predictors["r"]
    values = np.asarray(rate({"S": np.linspace(*rate.in_scaler.bounds[0], 2000)}))
    assert 0.99 * values.min() <= lo <= values.min()
    assert values.max() <= hi <= 1.01 * values.max()


def test_the_report_has_the_quick_results(fitted, tmp_path):
    fitted.write(tmp_path, plots=False)
    assert "proved: S + P == 5" in (tmp_path / "report.html").read_text()


def test_explain_returns_only_what_meets_the_claims(fitted):
    found = hm.explain(fitted, claims=["S >= 0", "r increasing in S"], steps=25)
    assert found.candidates
    for candidate in found.candidates:
        rate = parse_expression(candidate.formulas["r"])
        assert fold(rate, {"S": 0.0}) <= 0  # or S would run below 0
        values = [fold(rate, {"S": s}) for s in np.linspace(0.4, 4.9, 50)]
        assert np.all(np.diff(values) >= 0)
    assert not hm.explain(fitted, claims="r <= 0.1", steps=6).candidates


def test_the_command(tmp_path):
    (path := tmp_path / "m.model").write_text(CHAIN)
    result = CliRunner().invoke(app, ["verify", str(path), "--claim", "C <= 0.5", "--json"])
    [claim] = json.loads(result.stdout)["claims"]
    assert (result.exit_code, claim["claim"], claim["verdict"]) == (0, "C <= 0.5", "refuted")
    t = claim["witness"]["time"]
    exact = 1 + 1.5 * np.exp(-0.5 * t) - 2.5 * np.exp(-0.3 * t)
    assert claim["witness"]["left"] == pytest.approx(exact)
    assert CliRunner().invoke(app, ["verify", str(path), "--claim", "D > 0"]).exit_code == 2
