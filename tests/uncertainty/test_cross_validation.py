"""Cross-validation. Straight lines have closed forms, and `holdout` is an independent way."""

import json

import numpy as np
import pytest
from scipy import stats
from typer.testing import CliRunner

import hybridmodels as hm
from hybridmodels.api import folds
from hybridmodels.cli import app
from hybridmodels.inference.problem import Problem
from hybridmodels.uncertainty.cross_validation import linearised

LINE = hm.Model.parse("y = a * u + b * t\nfit a = 1 in [-9, 9], b = 1 in [-9, 9]")
TIMES = np.arange(1.0, 7)


def runs(inputs, law=lambda u, rng: rng.normal(2 * u + 0.5 * TIMES + rng.normal(0, 0.3), 0.3)):
    rng = np.random.default_rng(0)
    return [
        hm.Experiment(TIMES, {"y": law(u, rng)}, {"u": u}, name=f"r{i}")
        for i, u in enumerate(inputs)
    ]


def columns(fit):
    observations, data = fit.problem.observations, fit.data
    return data.columns["u"][observations.row], data.time[observations.row], observations.observed


@pytest.mark.parametrize("count", [4, 13])
def test_refits_of_a_line_are_those_of_least_squares(count):
    fit = hm.fit(LINE, runs(np.linspace(1, 3, count)), starts=1, cv=True)
    u, t, y = columns(fit)
    design, fold = np.c_[u, t], np.repeat(np.arange(count) % 10, 6)
    predicted, inside = np.empty((2, len(y)))
    for own in (fold == i for i in np.unique(fold)):
        slopes, [squares], *_ = np.linalg.lstsq(design[~own], y[~own])
        predicted[own], dof = design[own] @ slopes, (~own).sum() - 2
        leverage = ((design[own] @ np.linalg.pinv(design[~own])) ** 2).sum(axis=1)
        reach = stats.t.ppf(0.975, dof) * np.sqrt(squares / dof * (1 + leverage))
        inside[own] = np.abs(y - predicted)[own] <= reach
    found = fit.to_dict()["cross_validation"]
    assert found["method"] == "refits" and found["folds"] == min(count, 10)
    assert found["sum_of_squares"] == pytest.approx(((y - predicted) ** 2).sum())
    assert found["metrics"]["y"]["rmse"] == pytest.approx(np.mean((y - predicted) ** 2) ** 0.5)
    first = {"sum_of_squares": ((y - predicted)[:6] ** 2).sum(), "n_observations": 6}
    assert found["experiments"]["r0"] == pytest.approx(first)
    assert list(fit.cross_validation.inside) == list(inside)
    assert found["coverage"] == inside.mean() and found["n_observations"] == len(y)
    if count <= 10:
        assert linearised(fit.covariance).predicted == pytest.approx(predicted)


def test_constants_per_experiment_are_fitted_to_the_left_out_run():
    model = hm.Model.parse("y = a + b * t * u\nfit b = 1\nfit a = 1 in [-20, 20] per experiment")
    data = runs([1, 2, 3], lambda u, rng: rng.normal(u**2 + 0.5 * TIMES * u, 0.3))
    fit = hm.fit(model, data, starts=1, cv=True)
    _, t, y = (x.reshape(3, 6) - x.reshape(3, 6).mean(1, keepdims=True) for x in columns(fit))
    x = t * np.array([[1], [2], [3]])
    slopes = ((x * y).sum() - (x * y).sum(1)) / ((x * x).sum() - (x * x).sum(1))
    expected = ((y - slopes[:, None] * x) ** 2).sum()
    assert fit.cross_validation.sum_of_squares == pytest.approx(expected)
    assert linearised(fit.covariance).sum_of_squares == pytest.approx(expected)
    others = [((x * z).sum() - (x * z).sum(1))[:, None] for z in (x, y)]
    squares = (y * y).sum() - (y * y).sum(1)[:, None] - others[1] ** 2 / others[0]
    reach = stats.t.ppf(0.975, 9) * np.sqrt(squares / 9 * (5 / 6 + x**2 / others[0]))
    inside = np.abs(y - slopes[:, None] * x) <= reach
    assert list(fit.cross_validation.inside) == list(inside.ravel())


@pytest.mark.parametrize(
    ("noise", "draw"),
    [
        ("lognormal(s)\nfit s", lambda mean, rng: mean * rng.lognormal(0, 0.1, 6)),
        ("laplace(s)\nfit s", lambda mean, rng: rng.laplace(mean)),
        ("poisson", lambda mean, rng: rng.poisson(mean)),
        ("normal(s * y)\nfit s", lambda mean, rng: rng.normal(mean, 0.1 * mean)),
        ("normal(s)\nfit s", lambda mean, rng: [x if x > 9 else "<9" for x in rng.normal(mean)]),
    ],
    ids=["lognormal", "laplace", "poisson", "relative", "censored"],
)
def test_the_linearised_estimate_is_near_the_refits(noise, draw):
    rng, inputs = np.random.default_rng(1), np.linspace(1, 3, 8)
    y = np.concatenate([np.array(draw(20 * u * np.exp(-0.3 * TIMES), rng), object) for u in inputs])
    table = {"experiment": np.repeat(list("abcdefgh"), 6), "time": np.tile(TIMES, 8)}
    table |= {"u": inputs.repeat(6), "y": list(y)}
    model = hm.Model.parse(f"y = a * u * exp(-k * t)\nfit a = 15, k = 0.2\nnoise y = {noise}")
    fit = hm.fit(model, table, starts=1, cv=True)
    refits, estimate = fit.cross_validation, linearised(fit.covariance)
    rise = refits.sum_of_squares - fit.sum_of_squares
    slack = 0.8 if "laplace" in noise else 0.15  # its optimum moves in jumps
    assert estimate.sum_of_squares - fit.sum_of_squares == pytest.approx(rise, rel=slack)
    assert min(refits.coverage, estimate.coverage) > 0.87


def test_a_fold_keeps_nothing_that_only_its_own_run_determines():
    fit = hm.fit(LINE, runs([0, 0, 3]), starts=1)
    u, t, y = columns(fit)
    slope = (t * y)[:12].sum() / (t * t)[:12].sum()
    at_start = (u + slope * t)[12:]  # a is still 1
    assert fit.cross_validate().cross_validation.predicted[12:] == pytest.approx(at_start)
    assert list(linearised(fit.covariance).failed) == ["r2"]


def test_a_run_that_cannot_be_predicted_is_named_and_saved(tmp_path):
    model = hm.Model.parse("y = log(a - u) * t\nfit a = 9")
    data = runs([1, 1.5, 5], lambda u, rng: rng.normal(np.log(abs(3 - u)) * TIMES, 0.1))
    fit = hm.fit(model, data, starts=1, cv=True)
    assert list(fit.cross_validation.failed) == ["r2"] and fit.cross_validation.n_observations == 12
    assert any("could not predict" in warning for warning in fit.warnings)
    fit.save(tmp_path / "f.hmfit")
    assert (
        hm.load(tmp_path / "f.hmfit").cross_validation.to_dict() == fit.cross_validation.to_dict()
    )


def test_a_learned_rate_is_scored_unasked_and_its_folds_are_like_holdouts():
    model = hm.Model.parse("y' = -r\ny(0) = u\nlearn r(y)")
    data = runs([1, 2, 3, 4], lambda u, rng: rng.normal(u / (1 + 0.2 * u * TIMES), 0.03))
    fit = hm.fit(model, data)
    refits = fit.cross_validate().cross_validation
    assert fit.to_dict()["cross_validation"]["method"] == "linearised"
    assert "left-out experiments: linearised" in str(fit)
    inner = refits.experiments["r1"]  # between the others, where the model is nearly linear
    assert fit.cross_validation.experiments["r1"] == pytest.approx(inner, rel=0.2)
    apart = hm.fit(model, data, holdout="r3").held_out.sum_of_squares
    assert refits.experiments["r3"]["sum_of_squares"] == pytest.approx(apart, rel=1e-3)
    assert hm.fit(LINE, data, starts=1).cross_validation is None


def test_ctrl_c_keeps_finished_folds_in_the_checkpoint(tmp_path, monkeypatch):
    fit = hm.fit(LINE, runs([1, 2, 3, 4]), starts=1)
    evaluate, refit, refits = Problem.evaluate, folds._refit, []

    def interrupted(problem, *args, **options):
        if set(problem.observations.experiment) == {0, 1, 2}:
            raise KeyboardInterrupt
        return evaluate(problem, *args, **options)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Problem, "evaluate", interrupted)
        fit.cross_validate(checkpoint=tmp_path)
    monkeypatch.setattr(folds, "_refit", lambda *args: refits.append(1) or refit(*args))
    resumed = fit.cross_validate(checkpoint=tmp_path).cross_validation
    assert len(refits) == 1
    assert resumed.predicted == pytest.approx(linearised(fit.covariance).predicted)


def test_the_command_and_too_few_experiments(tmp_path):
    (tmp_path / "m.model").write_text("y = b * t\nfit b = 1")
    (tmp_path / "d.csv").write_text("experiment,time,y\na,1,1\na,2,2\nb,1,2\nb,2,4\n")
    command = ["fit", str(tmp_path / "m.model"), str(tmp_path / "d.csv"), "--cv"]
    result = json.loads(CliRunner().invoke(app, [*command, "--json"]).stdout)
    assert result["cross_validation"]["sum_of_squares"] == pytest.approx(10)
    refused = CliRunner().invoke(app, [*command, "--holdout", "a"])
    assert refused.exit_code != 0 and "needs 2 or more" in refused.output
    with pytest.raises(ValueError, match="needs 2 or more"):
        hm.fit(LINE, runs([1]), cv=True)
