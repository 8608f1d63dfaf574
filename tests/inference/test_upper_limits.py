"""Values above a limit, against SciPy's censored fit."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

import hybridmodels as hm
from hybridmodels.inference.traced import TracedObjective, arrays_of


def test_a_level_with_limits_on_both_sides():
    y = np.random.default_rng(0).normal(5, 1, 60)
    low, high = y < 4, y > 5.5
    data = hm.read_data({"time": np.arange(60), "y": np.clip(y, 4, 5.5)})
    data = replace(data, below={"y": low}, above={"y": high})
    fit = hm.fit(hm.Model.parse("y = m + 0*t\nfit m, s\nnoise y = normal(s)"), data)
    censored = stats.CensoredData(y[~low & ~high], left=[4] * low.sum(), right=[5.5] * high.sum())
    assert fit.x == pytest.approx(stats.norm.fit(censored), rel=1e-4)
    traced, _ = TracedObjective(fit.problem)(fit.x, arrays_of(fit.problem))
    assert float(traced) == pytest.approx(-fit.log_likelihood)
    assert fit.metrics["y"]["above_limit"] == high.sum() and not fit.lack_of_fit
    resampled = fit.bootstrap(60).uncertainty.parameters["m"]
    assert resampled.se == pytest.approx(fit.uncertainty.parameters["m"].se, rel=0.3)
    assert "above this limit" in [text.get_text() for text in fit.plot().legends[0].texts]
