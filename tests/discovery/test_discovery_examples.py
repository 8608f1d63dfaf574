import runpy
from pathlib import Path

import pytest
import typer
from typer.testing import CliRunner

import hybridmodels as hm

EXAMPLES = Path(__file__).parents[2] / "examples"


def example(name):
    return runpy.run_path(str(EXAMPLES / name / f"{name}.py"))


@pytest.mark.parametrize("name", ["read_back_nucleation", "damped_oscillator", "reaction_network"])
def test_a_short_run(name):
    app = typer.Typer()
    app.command()(example(name)["main"])
    result = CliRunner().invoke(app, ["--steps", "5", "--no-plot"], catch_exceptions=False)
    assert result.exit_code == 0 and "Candidate 1" in result.stdout


def first(found):
    best = found.to_dict()["candidates"][0]
    return best["expressions"], [constant["value"] for constant in best["constants"].values()]


def test_the_nucleation_rate_reads_back():
    script = example("read_back_nucleation")
    found = hm.explain(hm.Model.parse(script["MODEL"]), script["measure"](0), budget=3000)
    assert first(found) == ({"J": "k1 + k2 * (S - 1)^4"}, pytest.approx([0.02, 0.15], rel=0.05))


def test_the_oscillator_is_found_from_its_position():
    found = hm.discover(example("damped_oscillator")["measure"](0), order=2, budget=3000)
    assert first(found) == ({"x''": "-k1 * x - k2 * x'"}, pytest.approx([4, 0.3], rel=0.02))
    assert hm.Model.parse(found.best.model).states == ("x", "x'")
