"""Compare a model's states and their derivatives with a closed form."""

from typing import NamedTuple

import jax
import numpy as np
import pytest

import hybridmodels as hm
from hybridmodels.inference.problem import Problem
from hybridmodels.inference.traced import TracedObjective, arrays_of


class Solved(NamedTuple):
    constants: dict[str, float]
    values: np.ndarray  # (times, states)
    jacobians: list[np.ndarray]

    def agrees_with(self, exact, rtol=1e-6):
        """`exact(**constants)` gives the states, in JAX."""
        x = np.array([*self.constants.values()])
        expected = np.asarray(exact(**self.constants))
        slopes = np.asarray(jax.jacfwd(lambda x: exact(**dict(zip(self.constants, x))))(x))
        size = np.abs(expected) + 1e-6 * np.abs(expected).max(axis=0) * (expected == 0)
        assert (np.abs(self.values - expected) <= rtol * size).all(), self.values - expected
        allowed = 100 * rtol * (size[..., None] / np.abs(x) + np.abs(slopes))
        for jacobian in self.jacobians:
            assert (np.abs(jacobian - slopes) <= allowed).all(), jacobian - slopes


def _solved(text, times, reverse=False):
    model = hm.Model.parse(text + "\nnoise all = normal(1)")
    problem = Problem.build(
        model, hm.read_data({"time": times} | dict.fromkeys(model.states, times))
    )
    x, order = problem.unknowns.start, [list(problem.noise).index(name) for name in model.states]
    found = problem.predict(x)
    table = found.mean.reshape(len(times), len(order), -1)[:, order]
    jacobians = [table[..., 1:]]
    if reverse:
        traced = TracedObjective(problem, found.tolerances.variant, reverse=True)
        arrays = arrays_of(problem)
        backwards = jax.jacrev(lambda x: traced.outputs(x, arrays, arrays.buckets[0])[0][0])
        jacobians.append(np.asarray(jax.jit(backwards)(x))[:, order])
    constants = {name: x[i] for name, i in problem.unknowns.index.items()}
    return Solved(constants, table[..., 0], jacobians)


@pytest.fixture
def solved():
    return _solved
