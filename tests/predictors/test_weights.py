import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import hybridmodels as hm
from hybridmodels.models.values import split

N, K = np.array([[-1.0, 0], [1, -1], [0, 1]]), np.array([0.5, 0.5])
W1, B1, W2, B2 = np.ones((4, 2)), np.ones(4), np.ones((1, 4)), np.ones(1)


def module(name, **fields):
    namespace = {"__annotations__": dict.fromkeys(fields, object)}
    return type(eqx.Module)(name, (eqx.Module,), namespace)(**fields)


@pytest.mark.parametrize(
    ("predictors", "constants"),
    [
        ({"N": N, "k": K}, ["N", "k"]),
        ([N, K, N, K], ["0", "1", "2", "3"]),
        ({"A": np.eye(2), "b": K}, ["A", "b"]),
        (module("ReactionNetwork", N=N, k=K, orders=N), ["N", "k", "orders"]),
        ({"N": N, "k": K, "r": eqx.nn.MLP(2, 1, 4, 1, key=jax.random.key(0))}, ["N", "k"]),
        (module("Hybrid", k=K, r=eqx.nn.Linear(2, 1, key=jax.random.key(0))), ["k"]),
        ({"W1": W1, "b1": B1, "w2": B1, "k": K}, ["k"]),
        (module("Affine", weight=W1, offset=B1, k=K), ["k"]),
        (module("MyLayer", a=W1, c=B1), []),
        ({"k": K, "r": [(W1, B1), (W2, B2)]}, ["k"]),
        ([module("Step", a=W1, c=B1), module("Step", a=W2, c=B2)], []),
        (hm.BoundedPredictor(module("F", a=W2, c=B2), "x", (0, 1), hm.BoundScaler((0, 1))), []),
    ],
)
def test_which_arrays_are_constants(predictors, constants):
    assert [entry.name for entry in split(predictors).shared if not entry.network] == constants


def test_rates_beside_a_stoichiometry_are_reported(tmp_path):
    def simulate_fn(p, ts, covariates, y0, solver):
        return solver.solve(lambda t, y, args: jnp.asarray(p["N"]) @ (p["k"] * y[:2]), ts, y0)

    t = np.linspace(0.5, 8, 12)
    a, b = np.exp(-0.8 * t), 0.8 / (0.3 - 0.8) * (np.exp(-0.8 * t) - np.exp(-0.3 * t))
    model = hm.Model({"N": N, "k": K}, simulate_fn, ("A", "B", "C"), (1, 0, 0), noise=0.01)
    fit = hm.fit(model, {"time": t, "A": a, "B": b, "C": 1 - a - b}, starts=1)
    found = fit.parameters
    assert len(found) == N.size + K.size
    # The data fix only the products of the two.
    assert found["N[0, 0]"] * found["k[0]"] == pytest.approx(-0.8, rel=1e-4)
    assert found["N[2, 1]"] * found["k[1]"] == pytest.approx(0.3, rel=1e-4)
    fit.save(tmp_path / "fit.hmfit")
    assert hm.load(tmp_path / "fit.hmfit", model).parameters == found
