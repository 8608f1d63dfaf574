"""Models and tables of any size, for timing. `random_models` has those that are hard to solve."""

from functools import cache
from typing import NamedTuple

import numpy as np

_LAWS = ("k{i} * x{i}", "k{i} * x{i} / (1 + x{i})", "k{i} * x{i}^2")


class Size(NamedTuple):
    """A chain of reactions, each with a constant. Its rates are of three forms, in turn."""

    species: int = 3
    experiments: int = 10
    rows: int = 20  # in each experiment
    local: bool = False  # the amount at the start is fitted for each experiment
    stiff: bool = False  # every sixth reaction is ten thousand times faster
    learned: bool = False  # the second rate is unknown
    subjects: bool = False  # the first constant differs at random between experiments
    weights: int = 0  # about so many, in a Python model that learns the second rate

    def constants(self):
        return np.random.default_rng(1).uniform(0.3, 1.5, self.species).round(2)

    def fast(self):
        return (np.arange(self.species) % 6 == 3) & self.stiff

    def shares(self):
        return np.random.default_rng(2).uniform(0.5, 2, self.species).round(2)


SIZES = {
    "small": Size(),
    "100 experiments": Size(experiments=100),
    "1,000 experiments": Size(experiments=1000),
    "100 local constants": Size(experiments=100, local=True),
    "1,000 local constants": Size(experiments=1000, local=True),
    "100 subjects": Size(experiments=100, subjects=True),
    "1,000 subjects": Size(experiments=1000, subjects=True),
    "10,000 rows": Size(rows=1000),
    "100,000 rows": Size(experiments=100, rows=1000),
    "a million rows": Size(experiments=1000, rows=1000),
    "30 species": Size(species=30),
    "100 species": Size(species=100),
    "100 species, stiff": Size(species=100, stiff=True),
    "a learned rate": Size(learned=True),
    "a learned rate, 100 experiments": Size(experiments=100, learned=True),
    "100 weights": Size(weights=100),
    "1,000 weights": Size(weights=1000),
    "20,000 weights": Size(weights=20_000),
}


def model_text(size, known=False):
    """No constant has a starting value, unless all are `known`."""
    lines, fitted = [], []
    for i, (k, share, fast) in enumerate(zip(size.constants(), size.shares(), size.fast())):
        law = _LAWS[i % 3].format(i=i)
        if size.learned and i == 1:
            law = "r"
        else:
            fitted.append(f"k{i} = {k}" if known else f"k{i}")
        product = f"x{i + 1}" * (i + 1 < size.species)
        lines += [f"x{i} -> {product} : {'1e4 * ' * int(fast)}{law}", f"x{i}(0) = {share} * a"]
    lines += [f"fit {name}" for name in fitted] + ["fit a per experiment"] * size.local
    lines += ["random k0"] * size.subjects
    return "\n".join(lines + ["learn r(x1)"] * size.learned) + "\n"


def table(size):
    """Every species but the fast ones is measured, with a deviation of 0.02."""
    from scipy.integrate import solve_ivp

    rng, times = np.random.default_rng(0), np.linspace(0.2, 8, size.rows)
    k, form = size.constants() * np.where(size.fast(), 1e4, 1), np.arange(size.species) % 3

    def field(t, x, factor):
        rates = k * np.choose(form, [x, x / (1 + x), x * x])
        rates[0] *= factor
        return np.append(0, rates[:-1]) - rates

    @cache
    def solved(a, factor):
        options = {"args": (factor,), "rtol": 1e-8, "atol": 1e-10}
        return solve_ivp(field, (0, 8), a * size.shares(), "LSODA", times, **options).y

    amounts = rng.uniform(0.5, 3, size.experiments).round(2)
    factors = np.random.default_rng(3).lognormal(0, 0.2 * size.subjects, size.experiments)
    measured = rng.normal(np.hstack([*map(solved, amounts, factors)]), 0.02)
    found = {"experiment": np.repeat(np.arange(size.experiments), size.rows)}
    found |= {"time": np.tile(times, size.experiments)}
    found |= {} if size.local else {"a": np.repeat(amounts, size.rows)}
    return found | {f"x{i}": x for i, x in enumerate(measured) if not size.fast()[i]}


def write_table(size, path):
    columns = table(size)
    rows = np.array([*columns.values()]).T
    np.savetxt(path, rows, "%.7g", ",", header=",".join(columns), comments="")


def check_fit(size, result):
    """A quick wrong answer is no answer."""
    assert result["sum_of_squares"] / result["n_observations"] < 0.022**2, result
    for i, (k, fast) in enumerate(zip(size.constants(), size.fast())):
        if (found := result["parameters"].get(f"k{i}")) and not fast:
            assert np.isclose(found["value"], k, 0.05), (i, k, found)


def network_model(size):
    """The chain of three species in Python, with two hidden layers for its second rate."""
    import jax.numpy as jnp

    import hybridmodels as hm

    width = round((size.weights + 3) ** 0.5 - 2)
    rate = hm.BoundedPredictor(
        hm.MLPPredictor(1, 1, width), ("x1",), (0, 7), hm.BoundScaler((0.0, 3.0))
    )

    def simulate(p, ts, covariates, y0, solver):
        def field(t, x, args):
            flows = p["k0"]() * x[0], p["r"]({"x1": x[1]}) * x[1], p["k2"]() * x[2] ** 2
            return jnp.stack([-flows[0], flows[0] - flows[1], flows[1] - flows[2]])

        return solver.solve(field, ts, y0)

    constants = {name: hm.Parameter(1.0, (0, 10)) for name in ("k0", "k2")}
    return hm.Model(
        constants | {"r": rate},
        simulate,
        states=("x0", "x1", "x2"),
        y0=lambda p, covariates: covariates["a"] * size.shares(),
    )
