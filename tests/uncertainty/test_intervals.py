import json

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from scipy import stats

import hybridmodels as hm
from hybridmodels.inference.arrowhead import Arrowhead
from hybridmodels.uncertainty.covariance_factor import CovarianceFactor

T = np.arange(1.0, 9)
DECAY = np.exp(-0.5 * T) + 0.01 * (-1) ** T


@pytest.mark.parametrize(
    ("name", "source", "tolerance"),
    [
        ("nist_boxbod", "published", 1e-3),
        ("nist_misra1a", "published", 1e-3),
        ("oil_shale", "checked", 0.02),
    ],
)
def test_reference_standard_errors(reference, name, source, tolerance):
    folder = reference / "data" / name
    known = json.loads((folder / "reference.json").read_text())[source]["standard_errors"]
    found = hm.fit(folder / "mechanism.model", folder / "data.csv").to_dict()["parameters"]
    assert {name: found[name]["se"] for name in known} == approx(known, rel=tolerance)


def test_the_laccase_runs_differ_so_the_reference_errors_are_too_small(reference):
    folder = reference / "data" / "laccase_abts"
    known = json.loads((folder / "reference.json").read_text())["checked"]["standard_errors"]
    fit = hm.fit(folder / "mechanism.model", folder / "data.csv")
    places = np.array([fit.problem.unknowns.index[name] for name in known])
    assert fit.covariance.factor.standard_errors(places) == approx([*known.values()], rel=0.02)
    assert fit.uncertainty.parameters["k_i"].se > 3 * known["k_i"]


def test_a_straight_line_gets_the_textbook_answers(line):
    fit, x, best, variance = line
    found, covariance = fit.to_dict(), variance * np.linalg.inv(x.T @ x)
    for entry, row in [
        (found["parameters"]["a"], np.array([1, 0])),
        (found["parameters"]["b"], np.array([0, 1])),
        (found["derived"]["end"], np.array([1, 9])),
    ]:
        se = np.sqrt(row @ covariance @ row)
        assert entry["se"] == approx(se)
        assert entry["ci95"] == approx(stats.t.interval(0.95, 8, row @ best, se))
    assert found["correlations"]["a"]["b"] == approx(
        covariance[0, 1] / np.sqrt(covariance.diagonal().prod())
    )
    ends = np.sqrt(8 * variance / stats.chi2.ppf([0.975, 0.025], 8))
    assert found["parameters"]["sigma"]["ci95"] == approx(ends)
    deviance = 10 * np.log(2 * np.pi * 0.8 * variance) + 10
    assert [found["aic"], found["bic"]] == approx([deviance + 6, deviance + 3 * np.log(10)])
    assert found["degrees_of_freedom"] == 8


@pytest.mark.parametrize(("sigma", "copies", "factor"), [(0.05, 1, 1), (0.1, 1, 2), (0.05, 4, 0.5)])
def test_given_noise_is_not_rescaled(fit, sigma, copies, factor):
    time = np.tile([1.0, 2, 3, 4], copies)
    text = "A = exp(-k * t)\nfit k\nnoise A = normal(sd)"
    found = fit(text, time=time, A=np.exp(-0.5 * time), sd=sigma)
    assert found.uncertainty.parameters["k"].se == approx(0.038921 * factor, rel=1e-4)
    assert found.uncertainty.degrees_of_freedom is None
    assert "The noise is given" in str(found)


@pytest.mark.parametrize(
    ("text", "expression"),
    [
        ("A -> B : k1 * A\nA -> C : k2 * A\nA(0) = 1\nfit k1, k2\nk = k1 + k2", "k1 + k2"),
        ("A = exp(-k * t)\nfit k1 = 1, k2 = 1\nk = k1 * k2", "k1 * k2"),
        ("A = exp(-k * t)\nfit k1 = 1, k2 = 1\nk = k1 / k2^2", "k1 / k2^2"),
    ],
)
def test_inseparable_constants_are_marked_with_what_is_fixed(fit, text, expression):
    found = fit(text, time=T, A=DECAY).to_dict()
    for entry in found["parameters"].values():
        assert (entry["identifiable"], entry["se"], entry["ci95"]) == (False, None, [None, None])
    [combination] = found["combinations"]
    assert (combination["expression"], combination["exact"]) == (expression, True)
    assert combination["value"] == approx(0.50089, abs=1e-5)
    slope = T * np.exp(-0.50089 * T)
    se = np.sqrt(np.sum((DECAY - np.exp(-0.50089 * T)) ** 2) / 7 / (slope @ slope))
    assert [combination["se"], found["derived"]["k"]["se"]] == approx([se, se], rel=1e-3)
    assert any(expression in warning for warning in found["warnings"])


def test_an_enzyme_far_from_saturation_gives_only_its_efficiency(fit):
    found = fit("A -> : v * A / (K + A)\nA(0) = 1\nfit v, K", time=T, A=DECAY).uncertainty
    assert [e.identifiable for e in found.parameters.values()] == [False, False]
    assert found.combinations[0].expression == "v / K"


def test_a_constant_without_effect_in_a_python_model():
    constants = {"k": hm.Parameter(1.0, (0, None)), "idle": hm.Parameter(2.0, (0, None))}
    model = hm.Model(constants, lambda p, ts, *_: jnp.exp(-p["k"]() * ts), ("A",))
    found = hm.fit(model, pd.DataFrame({"time": T, "A": DECAY})).uncertainty
    assert found.parameters["k"].identifiable
    assert (found.parameters["idle"].identifiable, found.parameters["idle"].se) == (False, None)


def test_a_constant_at_zero_is_identifiable_and_keeps_its_bound(fit):
    found = fit("A = exp(-k * t) + c\nfit k, c", time=T, A=DECAY - 0.01).uncertainty.parameters["c"]
    assert found.identifiable and found.value == found.ci95[0] == 0 < found.ci95[1] < 0.05


def test_arrhenius_constants_are_correlated_but_identifiable(fit):
    kelvin, time = (x.ravel() for x in np.meshgrid([320, 330, 340, 350], [30, 100, 300, 1000]))
    clean = np.exp(-1e13 * np.exp(-1e5 / 8.314 / kelvin) * time)
    found = fit(
        "A = exp(-k0 * exp(-Ea / 8.314 / T) * t)\nfit k0 = 1e10, Ea = 8e4",
        experiment=kelvin, time=time, T=kelvin, A=np.random.default_rng(0).normal(clean, 0.03),
    ).uncertainty  # fmt: skip
    assert found.correlations["k0"]["Ea"] > 0.99
    k0, energy = found.parameters.values()
    assert k0.identifiable and energy.identifiable
    assert (
        abs(energy.value - 1e5) < 4 * energy.se
        and abs(np.log(k0.value / 1e13)) < 4 * k0.se / k0.value
    )
    assert np.sqrt(np.prod(k0.ci95)) == approx(k0.value)  # a factor to each side


def test_an_equally_good_optimum_is_reported(fit):
    clean = 3 * (np.exp(-0.2 * T) - np.exp(-T))
    text = "B = c * (exp(-k1 * t) - exp(-k2 * t)) / (k2 - k1)\nfit k1, k2, c"
    found = fit(text, time=T, B=clean + 0.01 * (-1) ** T)
    assert any("Another optimum" in warning for warning in found.warnings)


def test_too_few_measurements_give_no_errors(fit):
    found = fit("A = exp(-k * t)\nfit k", time=[1.0], A=[0.5])
    assert found.uncertainty.parameters["k"].se is None
    assert any("no more measurements" in warning for warning in found.warnings)
    with pytest.raises(RuntimeError, match="state the noise"):
        found.profile()


def test_constants_per_experiment_match_the_dense_formula(fit):
    run, time = np.repeat(np.arange(4), 5), np.tile(np.arange(5.0), 4)
    y = np.random.default_rng(1).normal(3 + run + 0.5 * time, 0.1)
    text = "y = a + b * t\nfit a per experiment, b\nend = a + 4 * b"
    found = fit(text, experiment=run, time=time, y=y).uncertainty
    x = np.column_stack([np.eye(4)[run], time])
    covariance = np.linalg.lstsq(x, y)[1][0] / 15 * np.linalg.inv(x.T @ x)
    se = np.sqrt(covariance.diagonal())
    assert [e.se for e in found.parameters.values()] == approx(se)
    assert pd.DataFrame(found.correlations).to_numpy() == approx(covariance / np.outer(se, se))
    row = np.array([0, 0, 1, 0, 4])
    assert found.derived["end[2]"].se == approx(np.sqrt(row @ covariance @ row))


@given(st.integers(1, 3), st.integers(1, 4), st.integers(1, 3), st.integers(0, 1000))
def test_the_block_root_inverts_the_whole_matrix_in_any_units(shared, experiments, local, seed):
    rng, size = np.random.default_rng(seed), shared + experiments * local
    owner = np.append(np.full(shared, -1), np.repeat(np.arange(experiments), local))
    rows = np.repeat(np.arange(experiments), 12)[:, None]
    jacobian = rng.normal(size=(len(rows), size)) * ((owner == rows) | (owner < 0))
    whole, unit = jacobian.T @ jacobian, 10 ** rng.uniform(-9, 9, size)
    own = shared + np.arange(experiments * local).reshape(experiments, local)
    blocks = Arrowhead(
        whole[:shared, :shared], whole[own, :shared], whole[own[..., None], own[:, None]]
    )
    root = CovarianceFactor.of(blocks.scaled(unit), np.ones(size, bool), experiments, 1e-12)
    for rows in (
        root.side_by_side(*root.of_unknowns(np.arange(size))),
        np.column_stack([root.times(column) for column in np.eye(size)]),
    ):
        assert rows @ rows.T * np.outer(unit, unit) == approx(np.linalg.inv(whole), abs=1e-9)


def test_intervals_cover_as_often_as_they_claim():
    model, rng = hm.Model.parse("A = a * exp(-k * t)\nfit a = 1, k = 0.5"), np.random.default_rng(0)
    hits = []
    for _ in range(300):
        data = pd.DataFrame({"time": T[:6] - 1, "A": rng.normal(np.exp(-0.5 * (T[:6] - 1)), 0.03)})
        lower, upper = hm.fit(model, data, starts=1).uncertainty.parameters["k"].ci95
        hits.append(lower < 0.5 < upper)
    assert 0.92 <= np.mean(hits) <= 0.98
