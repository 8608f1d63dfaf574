"""Random starts that would alone make the careful solver compile."""

import numpy as np
import pytest

import hybridmodels as hm
from hybridmodels.inference.problem import Problem
from hybridmodels.optimizers.multistart import search

# x = exp(k (t^2/2 - t)) dips to exp(-k/2). From k = 140 on, that needs the careful solver.
MODEL = hm.Model.parse("x' = k*(t - 1)*x\nx(0) = 1\nfit k = 20\nnoise x = lognormal(0.1)")
TIMES = np.linspace(0.25, 2, 8)


def searched(k):
    data = hm.read_data({"time": TIMES, "x": np.exp(k * (TIMES**2 / 2 - TIMES))})
    return search(Problem.build(MODEL, data))


def test_such_a_start_waits_until_the_careful_solver_is_needed_anyway():
    # One of the seven random starts lies in the top seventh of 2 to 200, on a log scale.
    mild = searched(10)
    assert mild.point.x[0] == pytest.approx(10)
    assert (mild.starts, mild.failed_starts, mild.failed_solves) == (7, 0, 0)
    assert len(MODEL.compiled.programs) == 1

    deep = searched(180)
    assert deep.point.x[0] == pytest.approx(180)
    assert (deep.starts, deep.failed_starts) == (8, 0)
