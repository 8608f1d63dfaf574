"""Fits that an earlier release saved. They are never written again."""

import json
import zipfile
from pathlib import Path

import pytest
from pytest import approx

import hybridmodels as hm

FOLDER = Path(__file__).parent / "fixtures" / "released"
EXPECTED = json.loads((FOLDER / "expected.json").read_text())


def summary_in(path):
    with zipfile.ZipFile(path) as file:
        [document] = [name for name in file.namelist() if name.endswith(".json")]
        return json.loads(file.read(document))["summary"]


@pytest.mark.parametrize("name", EXPECTED)
def test_it_opens_whole_and_predicts_what_it_did(name):
    path, expected = FOLDER / f"{name}.hmfit", EXPECTED[name]
    fit, then = hm.load(path), summary_in(path)
    assert fit.parameters == approx(expected["parameters"], rel=1e-12)
    predicted = fit.predict(times=expected["times"])[expected["quantity"]]
    assert predicted == approx(expected["predicted"], rel=1e-5)
    now = fit.to_dict()
    assert now.keys() >= then.keys()
    assert now["log_likelihood"] == approx(then["log_likelihood"], rel=1e-5)
    for constant, entry in then["parameters"].items():
        assert now["parameters"][constant]["ci95"] == approx(entry["ci95"], rel=1e-4)
        assert now["parameters"][constant]["method"] == entry["method"]


def test_a_short_column_that_borrowed_its_deviation_gets_its_own(tmp_path):
    path = FOLDER / "few_values.hmfit"
    fit, then = hm.load(path), summary_in(path)
    assert fit.parameters == {name: entry["value"] for name, entry in then["parameters"].items()}
    assert fit.metrics["B"]["spread"] == approx(then["metrics"]["B"]["rmse"], rel=1e-5)
    fit.save(tmp_path / "again.hmfit")
    assert hm.load(tmp_path / "again.hmfit").log_likelihood == approx(fit.log_likelihood)
