import numpy as np
import pytest
from pytest import approx


def test_residuals_give_the_least_squares_error(line):
    fit, x, _, variance = line
    found = fit.bootstrap(400).uncertainty.parameters["b"]
    se = np.sqrt(variance * np.linalg.inv(x.T @ x)[1, 1])
    assert found.se == approx(se, rel=0.12)
    assert np.diff(found.ci95)[0] == approx(2 * 2.306 * se, rel=0.15)


def test_the_seed_decides(line):
    first, again, other = (line[0].bootstrap(5, seed=s).resampled.values["b"] for s in (1, 1, 2))
    assert (first == again).all() and (first != other).all()


def test_given_noise_is_drawn_although_the_residuals_are_zero(fit):
    time = np.arange(1.0, 5)
    text = "A = exp(-k * t)\nfit k\nnoise A = normal(sd)"
    found = fit(text, time=time, A=np.exp(-0.5 * time), sd=0.05).bootstrap(300)
    assert found.uncertainty.parameters["k"].se == approx(0.038921, rel=0.15)


def test_experiments_show_the_scatter_between_runs(fit):
    levels, run = np.random.default_rng(0).normal(10, 1, 12), np.repeat(np.arange(12), 10)
    found = fit("y = c\nfit c", experiment=run, time=np.tile(np.arange(10), 12), y=levels[run])
    se = found.bootstrap(300, "experiments").uncertainty.parameters["c"].se
    assert se == approx(levels.std(ddof=1) / np.sqrt(12), rel=0.15)


def test_counts_and_limits_draw_from_the_noise_model(fit):
    counts = fit("y = c\nfit c\nnoise y = poisson", time=range(4), y=[20, 30, 22, 28])
    assert counts.bootstrap(200).uncertainty.parameters["c"].se == approx(2.5, rel=0.15)
    text = "A = 10 * exp(-k * t)\nfit k\nnoise A = normal(0.5)"
    cut = fit(text, time=range(1, 7), A=["6.3", "3.5", "2.4", "<2", "<2", "<2"])
    values = cut.bootstrap(200).resampled.values["k"]
    assert values.mean() == approx(0.49553, abs=0.015)


def test_resamples_do_not_make_a_constant_identifiable(fit):
    time = np.arange(1.0, 9)
    text = "A = exp(-k * t)\nfit k1 = 1, k2 = 1\nk = k1 * k2"
    found = fit(text, time=time, A=np.exp(-0.5 * time) + 0.01 * (-1) ** time).bootstrap(10)
    assert found.uncertainty.parameters["k1"].se is None


@pytest.mark.parametrize(
    ("arguments", "message"),
    [((1,), "2 or more"), ((50, "rows"), "residuals or"), ((50, "experiments"), "needs 3")],
)
def test_refusals(line, arguments, message):
    with pytest.raises(ValueError, match=message):
        line[0].bootstrap(*arguments)
