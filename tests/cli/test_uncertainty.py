import json

import pandas as pd
import pytest
from pytest import approx

from hybridmodels.api.posterior import FILES


@pytest.fixture
def files(tmp_path):
    model, data = tmp_path / "m.model", tmp_path / "d.csv"
    model.write_text("A = exp(-k * c * t)\nfit k\nnoise A = normal(0.05)")
    data.write_text("time,c,A\n1,1,0.606531\n2,1,0.367879\n3,1,0.223130\n4,1,0.135335\n")
    return model, data


@pytest.mark.parametrize(
    ("flags", "method"), [(["--profile"], "profile"), (["--bootstrap", 200], "bootstrap")]
)
def test_the_flags_choose_the_interval(run, files, flags, method):
    k = json.loads(run("fit", *files, "--json", *flags).stdout)["parameters"]["k"]
    assert k["method"] == method and k["ci95"] == approx([0.43, 0.58], abs=0.025)


def test_design_from_a_saved_fit(run, files, tmp_path):
    run("fit", *files, "--out", tmp_path, "--no-plot")
    options = tmp_path / "fit.hmfit", "--vary", "c=0.5:8", "--vary", "time=0.25"
    found = json.loads(run("design", *options, "--json").stdout)["experiments"]
    assert (found[0]["inputs"], found[0]["times"]) == ({"c": 8}, [0.25])
    assert found[0]["gain"] > found[1]["gain"] > found[2]["gain"] > 0
    assert "Expected standard errors" in run("design", *options).stdout
    for wrong in ("c", "c=1:", "c=3:1", "x=1:2", "c=1:2:3"):
        assert run("design", options[0], "--vary", wrong).exit_code == 2
    assert "not a saved fit" in run("design", files[0]).stderr


def test_sample_prints_writes_and_fails_when_chains_disagree(run, files, tmp_path, monkeypatch):
    result = run("sample", *files, "--json", "--draws", 300, "--out", tmp_path)
    k = json.loads(result.stdout)["parameters"]["k"]
    assert result.exit_code == 0 and k["q05"] < 0.5 < k["q95"] and k["sd"] == approx(0.04, rel=0.2)
    assert all((tmp_path / name).exists() for name in FILES)
    assert pd.read_csv(tmp_path / "draws.csv")["k"].mean() == approx(k["mean"])
    monkeypatch.setattr("hybridmodels.api.posterior._AGREEING", 0.9)
    result = run("sample", *files)
    assert result.exit_code == 1 and "disagree" in result.stderr and "90% interval" in result.stdout
