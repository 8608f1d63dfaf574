import json

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from typer.testing import CliRunner

import hybridmodels as hm
from hybridmodels.cli import app

TIME = np.tile(np.arange(1.0, 7), 2)
Y = 1 + TIME + 0.2 * TIME**2 + np.random.default_rng(0).normal(0, 0.1, 12)
TABLE = pd.DataFrame({"experiment": np.repeat(["a", "b"], 6), "time": TIME, "y": Y})


def polynomial(degree):
    terms = " + ".join(f"c{i} * t^{i}" for i in range(degree + 1))
    return f"y = {terms}\n" + "".join(f"fit c{i} = 1 in [-inf, inf]\n" for i in range(degree + 1))


def test_the_command_ranks_by_the_criteria_of_least_squares(tmp_path):
    TABLE.to_csv(tmp_path / "data.csv", index=False)
    expected = {}
    for degree in (1, 2, 3):
        (tmp_path / f"p{degree}.model").write_text(polynomial(degree))
        [squares] = np.polyfit(TIME, Y, degree, full=True)[1]
        expected[f"p{degree}"] = 12 * (np.log(2 * np.pi * squares / 12) + 1) + 2 * (degree + 2)
    words = [*tmp_path.glob("*.model"), "--data", tmp_path / "data.csv", "--out", tmp_path / "out"]
    done = CliRunner().invoke(app, ["compare", "--json", *map(str, words)])
    models = json.loads(done.stdout)["models"]
    assert {each["name"]: each["aic"] for each in models} == approx(expected, rel=1e-6)
    assert [each["name"] for each in models] == sorted(expected, key=expected.get)
    assert sum(each["weight"] for each in models) == approx(1)
    assert models[-1]["lack_of_fit"] and not models[0]["lack_of_fit"]
    assert all(each["cross_validation"]["n_observations"] == 12 for each in models)
    assert (tmp_path / "out" / "overlay.png").exists()


def test_likelihoods_of_other_measurements_are_refused():
    rivals = [hm.Model.parse(polynomial(1)), hm.Model.parse(polynomial(1) + "z = c0")]
    with pytest.raises(ValueError, match="'z'"):
        hm.compare(rivals, TABLE.assign(z=Y))
