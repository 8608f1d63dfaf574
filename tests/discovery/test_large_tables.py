"""Large tables are searched on a part. Work is counted in refits, so that no test is timed."""

import numpy as np
import pytest
from scipy.linalg import expm

import hybridmodels as hm
from hybridmodels.discovery.search import subsample
from hybridmodels.discovery.tasks.odes import Trajectories
from hybridmodels.discovery.tasks.rates import Rates
from hybridmodels.equations import Dose
from hybridmodels.expressions import Name

LONG = 3000  # seconds, so that a busy machine changes nothing


@pytest.fixture
def refits(monkeypatch):
    """How many values each refit was fitted to."""
    sizes = []
    for task in (Trajectories, Rates):

        def counting(self, *args, refit=task.refit):
            sizes.append(len(self.series))
            return refit(self, *args)

        monkeypatch.setattr(task, "refit", counting)
    return sizes


def linear(matrix, names, experiments, times, noise=0.003):
    rng = np.random.default_rng(0)
    starts = rng.uniform(0.3, 2, (experiments, len(names)))
    values = np.einsum("tij,ej->ite", expm(times[:, None, None] * matrix), starts)
    values = rng.normal(values.transpose(0, 2, 1).reshape(len(names), -1), noise)
    labels = np.arange(experiments).repeat(len(times))
    return {"experiment": labels, "time": np.tile(times, experiments)} | dict(zip(names, values))


def constants(found):
    return sorted(constant.value for constant in found.best.constants.values())


@pytest.mark.slow
def test_500_experiments_of_3_states(refits):
    k = np.array([0.9, 0.5, 0.2])
    data = linear(np.diag(-k), "ABC", 500, np.linspace(0, 3, 8))
    found = hm.discover(data, method="search", budget=LONG)
    assert constants(found) == pytest.approx(sorted(k), rel=2e-3)
    # It is ranked on every value, and few formulas cost that much.
    assert found.best.sum_of_squares == pytest.approx(3 * 500 * 7 * 0.003**2, rel=0.05)
    assert 0 < refits.count(3 * 500 * 8) < len(refits) / 2


def test_one_run_of_very_many_rows(refits):
    data = linear(np.array([[-0.5]]), "A", 1, np.linspace(0, 8, 4000))
    found = hm.discover(data, method="search", budget=LONG, steps=40)
    assert constants(found) == pytest.approx([0.5], rel=1e-3)
    assert min(refits) <= 500 and refits.count(4000) < len(refits) / 2


@pytest.mark.slow
def test_explain_on_many_experiments(refits, monkeypatch):
    monkeypatch.setattr(subsample, "LARGE", 500)
    data = linear(np.array([[-0.5]]), "A", 80, np.linspace(0, 3, 8))
    model = hm.Model.parse(
        "A' = -r\nA(0) = a\nfit a = 1 per experiment\nlearn r(A) as polynomial(0, 1)"
    )
    found = hm.explain(hm.fit(model, data, starts=1, steps=10), budget=LONG)
    assert constants(found) == pytest.approx([0.5], rel=1e-2)
    assert min(refits) < 640 == max(refits)


def test_a_subsample_keeps_rare_conditions_and_every_dose():
    rows, times = np.arange(300 * 200), np.tile(np.arange(200.0), 300)
    heat, dose = np.where(rows // 200 == 123, 350, 300), np.where(times % 50 < 4, 1.0, np.nan)
    table = {"experiment": rows // 200, "t": times, "A": np.cos(rows), "T": heat, "dose": dose}
    part = subsample.subsample(hm.read_data(table), ["A"], [Dose("A", Name("dose"), column="dose")])
    assert "123" in part.names and len(part.time) < 700
    assert np.nansum(part.columns["dose"]) == 16 * len(part)


def test_a_spent_budget_is_not_taken_for_noise():
    noise = np.random.default_rng(3).normal(5, 0.1, 60)
    found = hm.discover({"time": np.arange(60.0), "x": noise}, method="search", budget=1e-9)
    assert (found.candidates, found.to_dict()["status"]) == ((), "cut short")
    assert "Cut short" in str(found) and "beats noise" not in str(found)
