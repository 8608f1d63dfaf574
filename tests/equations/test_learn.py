import pytest

import hybridmodels as hm
from hybridmodels.equations import parse

HEAD = "S -> P : r + q\nS(0) = 1\n"


@pytest.mark.parametrize(
    "line",
    [
        "learn r(S, P, T) increasing in S, T decreasing in P, q(S)",
        "learn q(S), r(S, P, T) decreasing in P, increasing in T, S",
        "learn r(S, P, T) increasing in S and decreasing in P increasing in T, q (S)",
    ],
)
def test_trends_are_read_and_written(line):
    system = parse(HEAD + line)
    assert (system.learned["r"].trends, system.learned["q"].trends) == ((1, -1, 1), (0,))
    assert parse(system.to_text()) == system


def test_every_form_survives_a_circuit():
    text = "learn r(S) near v * S / (K + S), q(S, P) in [0, 2] decreasing in P\nfit v, K\n"
    model = hm.Model.parse(HEAD + text + "y = n\nlearn n(S) as mlp")
    assert parse(model.equations.to_text()) == model.equations
    assert parse(str(hm.circuit(model))).learned == model.equations.learned


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("increasing in X", "'X' is not an input of 'r'"),
        ("increasing in S decreasing in S", "both increase and decrease"),
        ("increasing in S as mlp", "Leave out 'as'"),
        ("near 2 * S in [0, 1]", "takes no other option"),
        ("in [0, 1] in [0, 2]", "'in' twice"),
        ("as net", "Write 'as mlp'"),
        ("near 2 * r", "circle|itself"),
    ],
)
def test_refusals(option, message):
    with pytest.raises(hm.ModelError, match=message):
        parse(f"{HEAD}q = 0\nlearn r(S) {option}")
