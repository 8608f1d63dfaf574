"""Public kinetics data, against published fits and SciPy refits."""

import json

import pytest
from pytest import approx

import hybridmodels as hm

BY_SQUARES = [
    "crystallisation", "focus_a", "focus_b", "focus_c", "focus_d", "gasoil", "laccase_abts",
    "methanol", "oil_shale", "pinene", "pinene_two_temperatures",
]  # fmt: skip
CERTIFIED = {  # NIST StRD
    "nist_boxbod": {"b1": 2.1380940889e2, "b2": 5.4723748542e-1},
    "nist_misra1a": {"b1": 2.3894212918e2, "b2": 5.5015643181e-4},
}


def fitted(reference, name):
    folder = reference / "data" / name
    fit = hm.fit(folder / "mechanism.model", folder / "data.csv")
    assert fit.converged
    return fit, json.loads((folder / "reference.json").read_text())["checked"]


@pytest.mark.parametrize("name", BY_SQUARES)
def test_the_sum_of_squares(reference, name):
    fit, checked = fitted(reference, name)
    assert fit.sum_of_squares == approx(checked["objective"], rel=1e-6)
    assert any("k5 ended on its lower bound" in w for w in fit.warnings) == (name == "methanol")


@pytest.mark.parametrize("name", CERTIFIED)
def test_certified_constants(reference, name):
    assert fitted(reference, name)[0].parameters == approx(CERTIFIED[name], rel=5e-7)


@pytest.mark.parametrize("name", ["lynx_hare", "flu_1978"])
def test_maximum_likelihood(reference, name):
    fit, checked = fitted(reference, name)
    expected = checked.get("negative_binomial_mle", checked)["parameters"]
    assert {key: fit.parameters[key] for key in expected} == approx(expected, rel=1e-2)


@pytest.mark.parametrize("unseen", [["S035", "S075"], ["S025", "S065", "S110"]])
def test_a_hybrid_predicts_unseen_runs_about_as_well_as_its_mechanism(reference, unseen):
    """Neither is the better: the hybrid wins on the first of these, and loses on the second."""
    folder = reference / "data" / "laccase_abts"
    mechanism, hybrid = (
        hm.fit(folder / f"{model}.model", folder / "data.csv", holdout=unseen)
        for model in ("mechanism", "hybrid")
    )
    assert mechanism.converged and hybrid.converged
    assert hybrid.held_out.metrics["abts"]["r2"] > 0.85
    assert hybrid.held_out.sum_of_squares < 2 * mechanism.held_out.sum_of_squares
