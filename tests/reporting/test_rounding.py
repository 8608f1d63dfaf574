import pytest
from hypothesis import given
from hypothesis import strategies as st

from hybridmodels.reporting.rounding import rounded


@pytest.mark.parametrize(
    ("estimate", "shown"),
    [
        ((2.52470, 0.0248, (2.4761, 2.5742)), ("2.525", "0.025", "2.476 to 2.574")),
        ((0.5, 0.0101, (0.48, 0.52)), ("0.500", "0.010", "0.480 to 0.520")),
        ((9.9996, 0.0996, (9.8, 10.2)), ("10.00", "0.10", "9.80 to 10.20")),
        ((75312.0, 1234.0, (72843.0, 77781.0)), ("75300", "1200", "72800 to 77800")),
        ((3.1416e-9, 2.7e-11, None), ("3.142e-09", "2.7e-11", "")),
        ((-0.00312, 1.2, (-2.41, 2.39)), ("-0.0031", "1.2", "-2.4 to 2.4")),
        ((5.123, 40.0, (4.911, 900.4)), ("5.12", "40", "4.91 to 900.40")),
        ((0.99999, 0.05, (0.9, 1)), ("1.000", "0.050", "0.900 to 1.000")),
        ((123.456, None, (17.012, None)), ("123", "", "17 to open")),
        ((0.123456789, None, None), ("0.123457", "", "")),
        ((0.0, None, (0.0, 0.3141)), ("0", "", "0 to 0.31")),
        ((None, None, None), ("", "", "")),
    ],
)
def test_the_error_sets_the_last_digit(estimate, shown):
    assert rounded(*estimate) == shown


@given(st.floats(-1e5, 1e5), st.floats(0.01, 100), st.integers(-200, 200))
def test_rounding_moves_nothing_by_over_a_twentieth_of_the_error(value, error, power):
    value, error = value * 10.0**power, error * 10.0**power
    ends = value - 2 * error, value + 2 * error
    shown = rounded(value, error, ends)
    read = map(float, (shown.value, shown.error, *shown.interval.split(" to ")))
    assert list(read) == pytest.approx([value, error, *ends], rel=0, abs=0.0503 * error)
