"""Every function takes a model in every form, and reads its table accordingly."""

import numpy as np
import pytest

import hybridmodels as hm
from hybridmodels.api import discovery
from hybridmodels.optimizers.levenberg_marquardt import INTERRUPTED

DECAY = hm.Model.parse("A -> : k * A\nA(0) = 1\nfit k = 0.1")
STEPS = np.arange(1, 11)
RECURRENCE = {"time": 0.1 * STEPS, "A": 0.97**STEPS}
LINE = {"x": np.arange(1.0, 9), "y": 2 * np.arange(1.0, 9) + 0.01 * np.cos(np.arange(8) ** 2)}


def test_the_path_of_a_saved_fit_stands_for_the_fit(tmp_path):
    path = tmp_path / "fit.hmfit"
    hm.fit(DECAY, RECURRENCE, calculus="discrete", dt=0.1, starts=1).save(path)
    assert hm.simulate(path, times=[1])["A"] == pytest.approx(0.97**10)
    assert hm.fit(str(path), starts=1).parameters["k"] == pytest.approx(0.3)
    verdict = hm.verify(path, "k <= 0.301")[0]
    assert verdict.proved and verdict.calculus == "discrete"
    with pytest.raises(hm.ModelError, match="learns no function"):
        hm.explain(path)


def test_a_candidate_is_a_model_and_a_relation_needs_no_times():
    best = hm.discover(LINE, order=0, budget=3000).best
    fit = hm.fit(best, LINE, starts=1)
    assert fit.parameters["k"] == pytest.approx(2, rel=1e-3)
    assert fit.band("y", data={"x": [10.0]}).value == pytest.approx(20, rel=1e-3)
    posterior = hm.sample(best, LINE, starts=1, chains=1, draws=20, warmup=50)
    assert posterior["k"].mean() == pytest.approx(2, rel=1e-2)


def test_explain_refits_a_fit_under_its_own_calculus_and_stops_if_interrupted(monkeypatch):
    model, seen = hm.Model.parse("A -> : r\nA(0) = 1\nlearn r(A)"), []
    fit = hm.fit(model, RECURRENCE, calculus="discrete", dt=0.1, steps=0)

    def interrupted(*args, **options):
        seen.append(hm.fit(*args, **options, steps=0))
        return hm.Fit(fit.problem, fit.x, INTERRUPTED, fit.search)

    monkeypatch.setattr(discovery, "fit", interrupted)
    with pytest.raises(KeyboardInterrupt):
        hm.explain(fit, RECURRENCE)
    assert seen[0].solver.calculus == "discrete"
