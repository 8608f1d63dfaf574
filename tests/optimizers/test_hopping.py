"""Basin hopping, on a likelihood with many optima."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

import hybridmodels as hm
from hybridmodels.inference.problem import Problem
from hybridmodels.optimizers.starts import hops, scatter

TIMES = np.arange(1.0, 9)
NAMES, TRUTH = "abcdef", [1.0, 2.0, 3.0, 4.0, 5.0, 6.0]


def wavy(x):
    """Each value is met at one place alone, and nearly met at several others."""
    return np.where(TIMES % 2, np.sin(3 * x), 0.3 * x)


MODEL = hm.Model.parse(
    "\n".join(
        f"y{x} = odd * sin(3 * {x}) + (1 - odd) * 0.3 * {x}\nfit {x} in [0.5, 9]\n"
        f"noise y{x} = normal(0.05)"
        for x in NAMES
    )
)
TABLE = {"time": TIMES, "odd": TIMES % 2} | {f"y{x}": wavy(value) for x, value in zip(NAMES, TRUTH)}


def test_hops_get_further_than_as_many_random_starts():
    """Each of six constants has eight optima, and a random start seldom gets over three right."""
    places = np.exp(np.random.default_rng(0).uniform(np.log(0.5), np.log(9), (300, 6)))
    plain = hm.fit(MODEL, TABLE, starts=[dict(zip(NAMES, x)) for x in places])
    hopped = hm.fit(MODEL, TABLE)
    assert np.isclose([*hopped.parameters.values()], TRUTH, atol=1e-3).sum() >= 4
    assert hopped.log_likelihood > plain.log_likelihood + 10


@given(st.integers(0, 10_000))
def test_hops_stay_within_the_bounds(seed):
    problem, rng = Problem.build(MODEL, hm.read_data(TABLE)), np.random.default_rng(seed)
    optima = scatter(problem, 4, rng)
    optima[:, 0] = 9
    found = hops(problem, optima, rng)
    assert ((found >= 0.5) & (found <= 9)).all() and (found != optima).any(axis=1).all()
