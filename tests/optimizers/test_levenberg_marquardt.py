from types import SimpleNamespace

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from scipy.optimize import lsq_linear

from hybridmodels.inference.arrowhead import Arrowhead
from hybridmodels.inference.transforms import ParameterSpace
from hybridmodels.optimizers.levenberg_marquardt import CONVERGED, STALLED, minimise
from hybridmodels.optimizers.quadratic_model import QuadraticModel
from hybridmodels.predictors.ranges import spans_decades


def around(start, lower, upper):
    return ParameterSpace(
        lower, upper, np.ones(len(start), bool), spans_decades(lower, upper), np.abs(start)
    )


def squares(x, residuals, jacobian):
    return SimpleNamespace(
        x=x,
        value=0.5 * residuals @ residuals,
        gradient=residuals @ jacobian,
        gauss_newton=Arrowhead(jacobian.T @ jacobian),
        resolution=0.0,
    )


@given(st.integers(0, 10_000))
def test_bounded_linear_problems_match_scipy(seed):
    rng = np.random.default_rng(seed)
    matrix, target = rng.normal(size=(12, 5)), 3 * rng.normal(size=12)
    lower, upper = rng.choice([0, -0.3, -np.inf], 5), rng.choice([0.6, np.inf], 5)
    start = np.full(5, 0.5)
    found = minimise(
        lambda x: squares(x, matrix @ x - target, matrix), start, around(start, lower, upper)
    )
    assert found.status == CONVERGED
    expected = lsq_linear(matrix, target, (lower, upper), method="bvls").x
    assert found.point.x == approx(expected, abs=1e-4)


def test_a_curved_valley():
    def rosenbrock(x):
        residuals = np.array([100 * (x[1] - x[0] ** 2), 1 - x[0]])
        return squares(x, residuals, np.array([[-200 * x[0], 100], [-1, 0]]))

    start = np.array([-1.2, 1.0])
    found = minimise(rosenbrock, start, around(start, np.full(2, -np.inf), np.full(2, np.inf)))
    assert found.point.x == approx([1, 1], abs=1e-5)


def test_a_step_that_meets_a_bound_and_fails_for_another_cause_is_shortened():
    """The first step takes x1 to its bound, and x0 into a gap on the way to the optimum."""
    target = np.array([2.0, 0.0])

    def gapped(x):
        return None if 1.9 < x[0] < 2.1 else squares(x, 30 * (x - target), 30 * np.eye(2))

    start = np.array([1.7, 1.0])
    space = around(start, np.array([-np.inf, 0.999]), np.full(2, np.inf))
    found = minimise(gapped, start, space, steps=60)
    assert found.point.x == approx([1.9, 0.999], abs=1e-3)


def test_a_wall_of_failures_is_not_convergence():
    def walled(x):
        return None if x[0] > 1 else squares(x, x - 3, np.eye(1))

    start = np.array([0.5])
    found = minimise(walled, start, around(start, np.zeros(1), np.full(1, np.inf)))
    assert (found.status, found.failed_solves > 0) == (STALLED, True)


@given(st.integers(0, 10_000), st.integers(0, 3), st.integers(1, 3))
def test_blocks_act_as_the_whole_matrix(seed, shared, local):
    rng, count = np.random.default_rng(seed), 4
    size = shared + count * local
    whole, own = np.eye(size), [shared + e * local + np.arange(local) for e in range(count)]
    for index in own:
        index = np.append(np.arange(shared), index)
        part = rng.normal(size=(6, len(index)))
        whole[np.ix_(index, index)] += part.T @ part
    blocks = Arrowhead(
        whole[:shared, :shared],
        np.array([whole[i, :shared] for i in own]),
        np.array([whole[np.ix_(i, i)] for i in own]),
    )
    x, unit = rng.normal(size=size), rng.uniform(0.5, 2, size)
    blocks, whole = (
        blocks.scaled(unit).plus_diagonal(unit),
        whole * np.outer(unit, unit) + np.diag(unit),
    )
    assert blocks.times(x) == approx(whole @ x)
    assert blocks.inverse()(x) == approx(np.linalg.solve(whole, x))


def test_a_vast_missing_curvature_leaves_a_damped_step_in_other_directions():
    x, wall = np.ones(3), np.array([2.0**50, 2.0**50, 0])
    point = SimpleNamespace(x=x, gradient=-9 * x, gauss_newton=Arrowhead(np.eye(3)))
    model = QuadraticModel.at(point, around(x, 0 * x, np.inf * x))
    model.correct(np.outer(wall, wall))
    assert model.step(1.0) == approx([0, 0, 1], abs=0.01)
