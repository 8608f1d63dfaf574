import jax
import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx
from scipy.integrate import solve_ivp

import hybridmodels as hm
from hybridmodels.equations import parse
from hybridmodels.expressions import fold
from hybridmodels.models import vector_field
from hybridmodels.models.grouped import GroupedField

LAWS = [
    "k * {a}",
    "2 * k * {a} * {b} - {n} * {b}",
    "{n} * {a}^2 / (K + {a}) * u",
    "warm * sqrt({a}) * {b}^k",
    "if({a} > {b}, k, t)",
]


@settings(max_examples=8)
@given(st.integers(0, 10_000))
def test_grouping_keeps_the_rates(seed):
    rng, lines = np.random.default_rng(seed), ["fit k", "K = 0.3", "warm = exp(-k * t)", "z' = 0"]
    for i in range(40):
        a, b, c = (f"x{j}" for j in rng.integers(0, 12, 3))
        law = LAWS[i % len(LAWS)].format(a=a, b=b, n=round(rng.uniform(1, 9), 2))
        lines.append(f"{a} + {b} -> 3 {c} : {law}")
    system = parse("\n".join(lines))
    y = rng.uniform(0.1, 2, len(system.states))

    def values(wanted, t, y, inputs, reverse):
        return vector_field.evaluate(system, wanted, {"k": lambda: 0.7}, t, y, inputs)

    def field(t, y, u):
        constant = {"u": u} if seed % 2 else {}
        return GroupedField(system, values, constant).field(reverse=False)(t, y, {"u": u})

    found = jax.jit(field)(1.5, y, 4.0)
    known = dict(zip(system.states, y)) | {"k": 0.7, "K": 0.3, "t": 1.5, "u": 4.0}
    known["warm"] = np.exp(-0.7 * 1.5)
    assert np.asarray(found) == approx([fold(system.rates[s], known) for s in system.states])


def test_a_random_network_is_solved_as_scipy_solves_it():
    rng, species, count = np.random.default_rng(0), 8, 30
    triples = np.array([rng.choice(species, 3, replace=False) for _ in range(count)])
    k, y0 = rng.uniform(0.2, 2, count).round(3), rng.uniform(0.5, 2, species).round(3)
    lines = [f"x{i}(0) = {start}" for i, start in enumerate(y0)]
    for j, (a, b, c) in enumerate(triples):
        law = f"k{j} * x{a} * x{b}" if j % 2 else f"k{j} * x{a} * x{b} / (0.3 + x{a})"
        lines += [f"x{a} + x{b} -> 2 x{c} : {law}", f"fit k{j} = {k[j]}"]
    model = hm.Model.parse("\n".join(lines))
    assert GroupedField(model.equations, None, {}).pays

    def rates(t, y):
        a, b, c = triples.T
        flux = k * y[a] * y[b] / np.where(np.arange(count) % 2, 1, 0.3 + y[a])
        return sum(n * np.bincount(i, flux, species) for n, i in [(-1, a), (-1, b), (2, c)])

    times = [0.1, 0.5, 2.0]
    expected = solve_ivp(rates, (0, 2), y0, "DOP853", times, rtol=1e-11, atol=1e-13).y
    found = hm.simulate(model, times=times)
    assert np.array([found[f"x{i}"] for i in range(species)]) == approx(expected, rel=1e-6)
