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


def test_sampling_does_not_freeze_the_weights(enzyme):
    fit = enzyme(0)
    posterior = hm.sample(fit, draws=300, warmup=150, chains=2)
    k = fit.uncertainty.parameters["k"]
    assert posterior.summary["k"].sd == approx(k.se, rel=0.25)
    assert abs(posterior.summary["k"].mean - 0.3) < 3 * k.se
    grid = np.array([1.0, 4.0, 8.0])
    drawn, curved = (each.band("rate", {"S": grid}) for each in (posterior, fit))
    assert (drawn.upper - drawn.lower) / 1.645 == approx(
        (curved.upper - curved.lower) / 2, rel=0.35
    )
    assert np.std(posterior.predictive(50).mean(axis=0) - fit.problem.observations.observed) < 0.06
