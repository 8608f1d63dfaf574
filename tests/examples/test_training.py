import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import typer
from typer.testing import CliRunner

import hybridmodels as hm

EXAMPLES = Path(__file__).parents[2] / "examples"
NUCLEATION = SimpleNamespace(
    **runpy.run_path(EXAMPLES / "supersaturation_poly" / "train_supersaturation_poly.py")
)
CRYSTALS = SimpleNamespace(
    **runpy.run_path(EXAMPLES / "crystallisation" / "train_crystallisation.py")
)
MODEL = NUCLEATION.make_model(NUCLEATION.make_rate())
GRID = np.linspace(0.3, 1.5, 61)


def run(example, *options):
    app = typer.Typer()
    app.command()(example.main)
    return CliRunner().invoke(app, [*map(str, options)], catch_exceptions=False).stdout


def recovered(law, seed):
    model = MODEL.with_predictors({"J": NUCLEATION.make_rate(seed=seed)})
    fit = hm.fit(model, NUCLEATION.make_data(seed=seed, law=law))
    assert fit.converged
    assert fit.metrics["mu0"]["rmse"] <= 0.0115
    return np.abs(fit.predictors["J"]({"super_sat": GRID}) / law(GRID) - 1).max()


def test_the_nucleation_rate_is_within_five_percent():
    assert sum(recovered(NUCLEATION.true_rate, seed) < 0.05 for seed in range(10)) >= 9


@pytest.mark.parametrize(
    "law",
    [
        lambda s: 0.02 + 0.5 * s**2,
        lambda s: 0.012 * np.exp(3 * s),
        lambda s: 1.5 * s / (0.3 + s),
        lambda s: 0.02 + 1.2 * s**3 / (0.5 + s**3),
    ],
    ids=["power", "exponential", "saturating", "sigmoid"],
)
def test_other_laws_are_within_ten_percent(law):
    assert recovered(law, 0) < 0.1


def test_the_nucleation_example_draws_its_plots(tmp_path):
    assert "Bucket: 5 experiments of 40 samples" in run(NUCLEATION, "--out", tmp_path)
    assert sorted(p.name for p in tmp_path.iterdir()) == ["parity.png", "recovered_rate.png"]


@pytest.mark.parametrize("options", [[], ["--mlp", "--optax", "--supersaturations", "0.4,0.8,1.2"]])
def test_a_short_nucleation_run(options):
    assert "step limit" in run(NUCLEATION, "--steps", 5, "--no-plot", *options)


@pytest.mark.slow
def test_a_short_crystallisation_run():
    printed = run(CRYSTALS, "--steps", 2, "--no-plot")
    assert printed.count("step limit") >= 2 and "The hybrid model" in printed


@pytest.mark.slow
def test_crystallisation_on_measurements(reference):
    data = reference / "data" / "crystallisation" / "data.csv"
    fit = hm.fit(CRYSTALS.mechanistic(), data)
    assert len(fit.model.compiled.programs) <= 3  # no careful solver for a rough start
    assert fit.sum_of_squares == pytest.approx(44.794482, rel=1e-6)
    assert (
        hm.fit(CRYSTALS.hybrid(), data, cv=True).to_dict()["cross_validation"]["sum_of_squares"]
        < 70
    )


@pytest.mark.slow
def test_a_short_fed_batch_run(monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", ["fed_batch.py", "--steps", "1", "--no-plot"])
    runpy.run_path(str(EXAMPLES / "fed_batch" / "fed_batch.py"), run_name="__main__")
    assert "RMS error on the new runs with learned rates" in capsys.readouterr().out


def test_a_learned_rate_on_batches_that_differ():
    example = runpy.run_path(str(EXAMPLES / "catalyst_batches" / "catalyst_batches.py"))
    fit = hm.fit(
        hm.Model.parse(example["MODEL"]), example["measure"](np.random.default_rng(0)), starts=1
    )
    effect, amounts = fit.random_effects["activity"], np.linspace(0.3, 3, 10)
    assert fit.converged and fit.parameters["activity"] == 1
    assert effect.ci95[0] < example["SCATTER"] < effect.ci95[1]
    ratio = fit.band("r", {"A": amounts, "T": 330}).value / (
        0.6 * amounts / (1 + 0.8 * amounts) ** 2
    )
    assert np.ptp(ratio) < 0.05 and ratio.mean() == pytest.approx(1, abs=0.12)
    assert fit.cross_validation.coverage > 0.9
