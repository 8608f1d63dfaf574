import csv
import json
import math

import pytest

import hybridmodels as hm

MODEL = "A -> B : k * A\nA(0) = 10\nfit k = 0.1\nratio = A / B\n"


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "m.model").write_text(MODEL)
    (tmp_path / "d.csv").write_text("experiment,time,A\n@x,1,5\n@x,2,2.5\n-5,3,1.25\n")


def columns(result):
    assert result.exit_code == 0, result.stderr
    return {name: cells for name, *cells in zip(*csv.reader(result.stdout.splitlines()))}


def test_csv_with_set_values(run):
    found = columns(
        run("simulate", "m.model", "--times", "2,1", "--set", "k=0.5", "--set", "A(0)=3")
    )
    assert list(found) == ["time", "A", "B", "ratio"]
    assert [*map(float, found["A"])] == pytest.approx([3 / math.e, 3 / math.e**0.5], rel=1e-7)


def test_json_has_null_for_what_is_undefined(run):
    result = run("simulate", "m.model", "--times", "0,1", "--json")
    found = json.loads(result.stdout, parse_constant=pytest.fail)
    assert found["ratio"] == [None, pytest.approx(1 / math.expm1(0.1))]


def test_a_saved_fit_under_any_name_brings_its_data(run):
    hm.fit("m.model", "d.csv").save("saved.dat")
    found = columns(run("simulate", "saved.dat"))
    assert found["experiment"] == ["'@x", "'@x", "-5"]
    assert [*map(float, found["A"])] == pytest.approx([5, 2.5, 1.25], rel=1e-6)


def test_a_discrete_fit_stays_discrete(run):
    discrete = ("--calculus", "discrete", "--dt", 1)
    result = run("fit", "m.model", "d.csv", *discrete, "--out", "out")
    assert "of step 1" in result.stdout and "Warning" not in result.stderr
    assert hm.load("out/fit.hmfit").parameters["k"] == pytest.approx(0.5)
    found = columns(run("simulate", "out/fit.hmfit", "--times", 4, "--rtol", 1e-6))
    assert float(found["A"][0]) == pytest.approx(10 / 16)


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ("", "no times"),
        ("--times 1;2", "commas"),
        ("--times nan", "finite"),
        ("--times 1 --set k", "NAME=VALUE"),
        ("--times 1 --set k=1 --set k=2", "twice"),
        ("--times 1 --set kk=1", "Did you mean 'k'"),
    ],
)
def test_bad_input_exits_2(run, args, message):
    result = run("simulate", "m.model", *args.split())
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr
