"""Which learned rates vanish with an input, and which reactions still need a gate."""

import pandas as pd
import pytest

import hybridmodels as hm
from hybridmodels.inference.problem import Problem
from hybridmodels.models.gates import gate_widths

TABLE = hm.read_data(pd.DataFrame({"time": [1, 2, 3], "A": [0.8, 0.3, 0.02], "T": 300}))


@pytest.mark.parametrize(
    ("text", "vanishing", "gated"),
    [
        ("A -> B : r; learn r(A, T)", "A", ""),
        ("A' = -2 * r; learn r(A, T) as mlp", "A", ""),
        ("A' = 0.1 * (2 - A) - if(t < 2, r, 0) - 0.01; learn r(A)", "A", ""),
        ("A + X -> 2 X : r; X(0) = 1; learn r(A, X)", "AX", ""),
        ("A' = -r; V' = 1; V(0) = 1; c = A / V; learn r(c)", "c", ""),
        ("A' = -r * V; V' = -0.01; V(0) = 1; c = A / V; learn r(c)", "c", ""),
        ("A' = r; u = 1 - A; learn r(A, u)", "u", ""),
        ("A -> B : r * A; learn r(A)", "", ""),
        ("A' = -r * (1 - exp(-A)); learn r(A)", "", ""),
        ("A' = r * (1 - A); u = 1 - A; learn r(u)", "", ""),
        ("A' = r - A; learn r(A)", "", ""),
        ("A' = -r * (A - 0.01); learn r(A)", "", ""),
        ("A' = x; x' = -r - A; learn r(x)", "", ""),
        ("A' = -r; learn r(A) in [-inf, inf]", "", ""),
        ("A -> B : r; learn r(T)", "", "A"),
        ("A -> B : r; learn r(A) in [0.1, 2]", "", "A"),
        ("A -> B : r; learn r(A) decreasing in A", "", "A"),
        ("A <-> B : r; learn r(A, B) in [-inf, inf]", "", "AB"),
    ],
)
def test_a_rate_stops_with_what_it_uses_up(text, vanishing, gated):
    model = Problem.build(hm.Model.parse(f"{text}; A(0) = 1".replace("; ", "\n")), TABLE).model
    rate = model.predictors["r"]
    assert [rate.input_keys[i] for i in rate.vanishing] == [*vanishing]
    assert [*gate_widths(model.equations, model.predictors)] == [*gated]
