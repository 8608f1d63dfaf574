import jax
import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx

from hybridmodels.equations import parse
from hybridmodels.expressions import fold
from hybridmodels.models import vector_field
from hybridmodels.models.grouped import grouped_field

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

    def values(wanted, t, y, inputs):
        return vector_field.evaluate(system, wanted, {"k": lambda: 0.7}, t, y, inputs)

    found = jax.jit(lambda t, y, u: grouped_field(system, values)(t, y, {"u": u}))(1.5, y, 4.0)
    known = dict(zip(system.states, y)) | {"k": 0.7, "K": 0.3, "t": 1.5, "u": 4.0}
    known["warm"] = np.exp(-0.7 * 1.5)
    assert np.asarray(found) == approx([fold(system.rates[s], known) for s in system.states])
