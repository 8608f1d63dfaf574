"""Any name, between backticks."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import hybridmodels as hm
from hybridmodels.equations import parse
from hybridmodels.inference.problem import Problem

NAMES = st.text("AFe26+-'#()[], /:>κ", min_size=1, max_size=6).map(lambda x: f"{x}z".strip())


@given(st.lists(NAMES, min_size=6, max_size=6, unique=True))
def test_every_statement_takes_them_and_writes_them_back(names):
    a, b, x, k, r, u = (f"`{name}`" for name in names)
    system = parse(
        f"2 {a} -> {b} : {k}*{r}  # a `comment\nd{x}/dt = {u}\n{a}(0) = 1\nhold {u}\n"
        f"fit {k} per {u}\nrandom {k}\nlearn {r}({a}, {x}) increasing in {a}, {x}\n"
        f"add 1 to {x} every 2\nnoise {b} = normal(1)\nprior {k} = normal(0, 1)"
    )
    assert (*system.states, *system.constants, *system.learned, *system.inputs) == tuple(names)
    assert parse(system.to_text()) == system


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("G6P -> 6PG : 0.2*G6P\n6PG -> Ru5P", "`6PG`"),
        ("3PG <-> 2PG", "`3PG`"),
        ("Fe2+ -> Fe3+", "backticks"),
        ("`Fe2+ -> X", "each end"),
        ("`A'` -> X", "cannot be a name"),
    ],
)
def test_names_that_need_them_are_refused_without(text, advice):
    with pytest.raises(hm.ModelError, match=advice):
        parse(text)


def test_a_coefficient_may_still_touch_its_species():
    assert parse("Br2 -> 2Br\n2Br -> Br2").states == ("Br2", "Br")
    assert parse("N2O4 <-> 2NO2").states == ("N2O4", "NO2")
    assert parse("N2O4 -> 2NO2\n2NO2 -> N2O4 : NO2^2").states == ("N2O4", "NO2")


@pytest.mark.parametrize(
    ("file", "text", "k"),
    [
        ("6PG.csv", "G6P -> `6PG` : 0.2*G6P\n`6PG` -> Ru5P\nG6P(0) = 2", 0.0497643),
        ("ions.csv", "`Fe2+` -> `Fe3+`\n`Fe2+`(0) = 2", 0.199056),
    ],
)
def test_fits(reference, file, text, k):
    fit = hm.fit(hm.Model.parse(text), reference / "cases" / file)
    assert fit.parameters["k_1"] == pytest.approx(k, rel=1e-5)


def test_a_unit_may_follow_a_slash_but_a_ratio_stays():
    headers = "[S]/mM", "P / mol L-1", "T/K", "X/g/L", "A/B"
    data = hm.read_data({"time": [0]} | dict.fromkeys(headers, 1))
    assert list(data.columns) == ["S", "P", "T", "X", "A/B"]
    assert list(data.units.values()) == ["mM", "mol L-1", "K", "g/L"]


def test_an_oxidation_state_is_no_unit():
    data = hm.read_data({"time": [0], "Fe(II)": 1, "Fe(III) (mM)": 2, "`6PG`": 3, "E(V)": 4})
    assert list(data.columns) == ["Fe(II)", "Fe(III)", "6PG", "E"]


@pytest.mark.parametrize("headers", [["A(ads)"], ["A", "A(ads)"], ["[S]"]])
def test_a_header_goes_to_the_name_that_is_spelled_so(headers):
    model = hm.Model.parse("A = k\n`A(ads)` = 2*k\n`[S]` = 3*k\nfit k")
    problem = Problem.build(model, hm.read_data({"time": [0]} | dict.fromkeys(headers, 1.0)))
    assert list(problem.columns.measured) == headers


def test_runs_side_by_side_are_no_replicates(tmp_path):
    (tmp_path / "a.csv").write_text(",25 C,,35 C,\ntime,A,B,A,B\n0,1,0,1,0\n5,.6,.4,.3,.7\n")
    assert "separate runs" in hm.read_data(tmp_path / "a.csv").unreadable["B"]


def test_a_saved_text_with_a_coefficient_that_touches_its_species_opens(tmp_path, monkeypatch):
    with monkeypatch.context() as earlier_release:
        earlier_release.setattr("hybridmodels.equations.checks._check_digits", lambda *_: None)
        model = hm.Model.parse("-> 6PG : 1e-1*k\n6PG -> : 0\nfit k = 1")
        hm.fit(model, {"time": [1, 2], "PG": [0.6, 1.2]}, steps=0).save(tmp_path / "a.hmfit")
    assert hm.load(tmp_path / "a.hmfit").predict()["PG"] == pytest.approx([0.6, 1.2])


def test_sbml_keeps_them(tmp_path):
    model = hm.Model.parse("`Fe2+` -> `6PG` : 0.5*`Fe2+`\n`Fe2+`(0) = 2")
    hm.write_sbml(model, tmp_path / "ions.xml")
    found = hm.simulate(hm.read_sbml(tmp_path / "ions.xml"), times=[1])
    assert found["Fe2_plus"] == pytest.approx(2 * np.exp(-0.5))
    written = (tmp_path / "ions.xml").read_text()
    assert 'name="Fe2+"' in written and 'name="6PG"' in written
