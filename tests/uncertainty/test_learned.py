import numpy as np
import pytest
from pytest import approx

import hybridmodels as hm


@pytest.mark.parametrize("rate", ["k * r", "k * A + r"])
def test_a_constant_that_a_learned_rate_absorbs_is_not_identifiable(fit, rate):
    time = np.arange(1.0, 13)
    text, measured = f"A -> : {rate}\nA(0) = 1\nlearn r(A)\nfit k", np.exp(-0.3 * time)
    found = fit(text, time=time, A=measured + 0.01 * (-1) ** time)
    assert found.uncertainty.parameters["k"][1:4] == (None, (None, None), False)
    assert any("learned function can take over" in warning for warning in found.warnings)


def test_bands_cover_the_truth_and_a_separate_constant_keeps_its_error(enzyme):
    grid = np.linspace(0.2, 9.8, 25)
    truth, fits = grid / (2 + grid), [enzyme(seed) for seed in range(6)]
    value, lower, upper = np.moveaxis([fit.band("rate", {"S": grid}) for fit in fits], 1, 0)
    assert np.mean((lower < truth) & (truth < upper)) >= 0.9
    assert np.median(upper - lower) / 2 < 4 * np.sqrt(np.mean((value - truth) ** 2))
    assert value[0] == approx(fits[0].predictors["rate"]({"S": grid}))
    for k in (fit.uncertainty.parameters["k"] for fit in fits):
        assert k.identifiable and abs(k.value - 0.3) < 4 * k.se < 0.03


def test_a_band_widens_beyond_the_data_and_stays_positive(enzyme):
    _, lower, upper = enzyme(0).band("rate", {"S": [5.0, 20.0]})
    assert lower.min() > 0 and upper[1] - lower[1] > 5 * (upper[0] - lower[0])


def test_a_design_for_a_learned_rate_goes_where_there_are_no_data(fit, enzyme):
    level, time = np.repeat([1.0, 1.2, 1.4], 4), np.tile([0.5, 1, 2, 3], 3)
    text = "A = exp(-rate * t)\nlearn rate(pH)\nnoise A = normal(0.02)"
    found = fit(text, experiment=level, time=time, pH=level, A=np.exp(-0.5 * level * time))
    assert hm.design(found, {"pH": (1, 2)}, experiments=1).experiments[0].inputs["pH"] > 1.6
    with pytest.raises(ValueError, match="not both"):
        hm.design(enzyme(0), about=["rate", "k"])


def test_a_network_seen_at_three_inputs_is_as_unsure_as_three_free_constants(fit):
    """That is linear regression. With frozen weights, the error of k would be a fifth as large."""
    levels, sigma = np.array([1.0, 2.0, 3.0]), 0.02
    level, time = np.repeat(levels, 8), np.tile(np.linspace(5, 9, 8), 3)
    y = 0.3 * time + np.repeat([2.0, 3.0, 2.5], 8) + np.random.default_rng(0).normal(0, sigma, 24)
    x = np.column_stack([time, level[:, None] == levels])
    best, se = np.linalg.lstsq(x, y)[0], sigma * np.sqrt(np.linalg.inv(x.T @ x).diagonal())

    text = f"y = k * t + offset\nlearn offset(pH)\nfit k = 0.3\nnoise y = normal({sigma})"
    found = fit(text, experiment=level, time=time, pH=level, y=y)
    assert found.uncertainty.parameters["k"].se == approx(se[0], rel=0.02)
    _, lower, upper = found.band("offset", {"pH": levels})
    assert (upper - lower) / (2 * 1.96) == approx(se[1:], rel=0.02)

    posterior = hm.sample(found, draws=300, warmup=150, chains=2)
    assert posterior.summary["k"].mean == approx(best[0], abs=0.3 * se[0])
    assert posterior.summary["k"].sd == approx(se[0], rel=0.15)
    median, lower, upper = posterior.band("offset", {"pH": levels})
    assert median == approx(best[1:], abs=0.3 * se[1])
    assert (upper - lower) / (2 * 1.645) == approx(se[1:], rel=0.15)
    assert posterior.predictive(200).mean(axis=0) == approx(x @ best, abs=0.3 * sigma)
