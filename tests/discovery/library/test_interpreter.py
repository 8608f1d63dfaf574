import jax
import numpy as np
import pytest

from hybridmodels.discovery.library.interpreter import TooLong, lower, run
from hybridmodels.equations import parse_expression


def program(*texts):
    return lower([parse_expression(text) for text in texts], ["x", "y"], 64)


@pytest.mark.parametrize("differentiate", [jax.jacfwd, jax.jacrev])
def test_slopes_match_closed_forms_and_are_finite_at_zero(differentiate):
    code = program("x^y", "arrhenius(2, 1000 * y, 300 + x, 300)")._replace(length=None)
    slopes = jax.jit(differentiate(lambda point: run(code, point)))
    assert slopes(np.array([4.0, 0.5]))[0] == pytest.approx([0.25, 2 * np.log(4)])
    at_zero = np.array([[0, 0], [2 * 500 / 8.314462618 / 300**2, 0]])
    assert np.asarray(slopes(np.array([0.0, 0.5]))) == pytest.approx(at_zero)


def test_what_is_repeated_is_computed_once():
    assert program("x * y / (1 + x)", "-(x * y / (1 + x))").length == 4


def test_a_program_that_does_not_fit_is_refused():
    with pytest.raises(TooLong):
        program("x" + " + y" * 70)


def test_registers_are_used_again_and_padding_spoils_none():
    long = " + ".join(f"(x + {i % 3}) * y^{i % 5 + 1} / {i % 4 + 1}" for i in range(16))
    code = program(long, "x + 1", "2")
    total = sum((3 + i % 3) * 0.5 ** (i % 5 + 1) / (i % 4 + 1) for i in range(16))
    assert code.length > len(code.registers)
    for each in (code, code._replace(length=None)):
        assert np.asarray(run(each, np.array([3.0, 0.5]))) == pytest.approx([total, 4, 2])
    with pytest.raises(TooLong, match="registers"):
        program(*(f"x + {i}" for i in range(20)))
