import math
import pickle
import subprocess
import sys
from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hybridmodels.equations import Constant, Learned, ModelError, parse, with_rates
from hybridmodels.equations.declarations import Form
from hybridmodels.expressions import Name, Num, fold

EVERYTHING = """
2 A + B <-> 1/3 C : k * A^2 * B - k_back * C   # a net rate
x'' = -w * x - 0.1 * x' + feed
C -> : r * C
-> B
x'(0) = 1
A(0) = A_0
B(0) = total - A(0)
total = 2 * half
half = 5
k_back = k / K
ratio = A / C
learn r(ratio, T) in [0.01, 2] as polynomial(2, 3)
fit k = 0.1, K in [1, total], w = -1 in [-inf, inf], A_0 = 1 per experiment, s
noise A, ratio = normal(s * A + error)
noise C = poisson
prior k, K = lognormal(0, 1)
add 10 to A at 2, half
add dose / half to B
hold feed
diffusion x = 0.1
"""


def derivatives(system, **values):
    return {state: fold(rate, system.fixed | values) for state, rate in system.rates.items()}


def test_every_statement():
    system = parse(EVERYTHING, "m.model")
    assert system.states == ("A", "B", "C", "x", "x'")
    assert system.order == {"A": 1, "B": 1, "C": 1, "x": 2, "x'": 1}
    assert system.rates["x"] == Name("x'")
    assert system.reactions[0].change == {"A": -2, "B": -1, "C": Fraction(1, 3)}
    assert [r.reversible for r in system.reactions] == [True, False, False]
    assert list(system.definitions) == ["half", "total", "k_back", "ratio"]
    assert system.fixed == {"half": 5, "total": 10}
    assert system.derived == ("k_back",)
    assert set(system.inputs) == {"feed", "T", "error", "dose"}
    assert fold(system.initial["B"], {"total": 10, "A_0": 3}) == 7
    assert list(system.constants.values()) == [
        Constant("k_1"),
        Constant("k", 0.1),
        Constant("K", None, 1, 10),
        Constant("w", -1, -math.inf, math.inf),
        Constant("A_0", 1, per_experiment=True),
        Constant("s"),
    ]
    assert system.learned == {
        "r": Learned("r", ("ratio", "T"), 0.01, 2, Form("polynomial", (2, 3)))
    }
    assert [d.family for d in system.noise.values()] == ["normal", "normal", "poisson"]
    assert system.priors["K"].args == (Num(0), Num(1))
    assert [(d.times, d.column) for d in system.doses] == [
        ((Num(2), Name("half")), None),
        ((), "dose"),
    ]
    assert (system.held, system.diffusion) == (("feed",), {"x": Num(0.1)})
    assert system.depends(Name("r")) == {"r", "ratio", "T", "A", "C"}
    assert system.locate("feed") == "m.model, line 3"
    assert hash(pickle.loads(pickle.dumps(system))) == hash(system)


@given(st.permutations(EVERYTHING.splitlines()))
def test_lines_come_in_any_order_and_print_back(lines):
    system, original = parse("\n".join(lines)), parse(EVERYTHING)
    assert (system.constants, system.initial) == (original.constants, original.initial)
    assert system.fixed == original.fixed
    assert parse(system.to_text()) == system


def test_reference_models_print_back(reference):
    paths = sorted(reference.rglob("*.model"))
    assert paths
    for path in paths:
        system = parse(path.read_text(), path.name)
        assert parse(system.to_text()) == system


@pytest.mark.parametrize(
    "name",
    ["E", "beta", "Q", "O", "RR", "deg", "e", "fit", "noise", "add", "hold", "in", "to", "min"],
)
def test_names_that_others_reserve_are_ordinary(name):
    text = f"S -> I : lambda*{name}*S/N\nI -> : gamma*I\n{name} = 2\nN = 4\nlambda = 1\ngamma = .25"
    assert derivatives(parse(parse(text).to_text()), S=1, I=1) == {"S": -0.5, "I": 0.25}
    assert parse(f"{name} + X -> Y\nadd 1 to {name} at 1").states == (name, "X", "Y")


@pytest.mark.parametrize(
    "text", ["2 A -> B", "A + A -> B", "2A->B", "2*A --> B", "\ufeff2 A → B\r\n", "\t2.0\xa0A -> B"]
)
def test_mass_action_has_no_hidden_factor(text):
    system = parse(text)
    assert derivatives(system, A=3, k_1=0.5) == {"A": -9, "B": 4.5}
    assert system.odes() == "dA/dt = -2 * k_1 * A^2\ndB/dt = k_1 * A^2"


def test_automatic_constants_can_be_set():
    system = parse("E + S ⇌ ES\nES -> E + P\n2E1 -> 0\nk_2 = 7\nfit k_3 = 0.5")
    assert list(system.constants.values()) == [
        Constant("k_1"),
        Constant("k_3", 0.5),
        Constant("k_4"),
    ]
    rates = derivatives(system, E=2, S=3, ES=1, E1=1, k_1=5, k_3=4, k_4=1)
    assert rates == {"E": -19, "S": -23, "ES": 19, "P": 4, "E1": -2}


def test_a_range_may_follow_per_experiment():
    system = parse("y = f * t\nfit f = 0.5 per experiment in [0, 1]")
    assert system.constants == {"f": Constant("f", 0.5, 0, 1, True)}


def test_a_model_needs_no_states():
    system = parse("y = a * exp(-k * t)\nhalf_life = log(2) / k\nfit a, k")
    assert (system.states, system.inputs, system.derived) == ((), (), ("half_life",))


def test_formulas_replace_learned_functions():
    system = parse("A -> B : r\nlearn r(A, T, q)\nhold T\nfit q\nprior q = exponential(1)")
    new = with_rates(system, {"r": "v * A / (K + A)"}, [Constant("v", 2), Constant("K", 0.5)])
    assert new == parse("A -> B : r\nr = v * A / (K + A)\nfit v = 2, K = 0.5")
    with pytest.raises(ModelError, match="already uses 'T'"):
        with_rates(system, {"r": "T * A"}, [Constant("T", 1)])


def test_large_models_need_no_recursion():
    chain = "\n".join(f"c{i} = c{i + 1} + 1" for i in range(1500))
    system = parse("\n".join(f"A -> B{i}" for i in range(1500)) + f"\n{chain}\nc1500 = 0")
    assert system.fixed["c0"] == 1500
    assert fold(system.rates["A"], {"A": 2} | dict.fromkeys(system.constants, 1)) == -3000
    assert pickle.loads(pickle.dumps(system)) == system
    assert system.odes().count("\n") == 1500


def test_parsing_imports_no_numerical_library():
    code = (
        "import sys, hybridmodels.equations as e; e.parse('A -> B');"
        "sys.exit(bool({'jax', 'numpy'} & set(sys.modules)))"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
