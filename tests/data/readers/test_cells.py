import numpy as np
import pytest
from numpy.testing import assert_array_equal

from hybridmodels.data import DataError


def table(cells, separator=";"):
    return f"time{separator}A\n" + "".join(f'{i}{separator}"{c}"\n' for i, c in enumerate(cells))


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1.5", " 2 ", "+3", "-.5", "1E-3"], [1.5, 2, 3, -0.5, 0.001]),
        (["1,5", "2", "1,2e-3"], [1.5, 2, 0.0012]),
        (["1,234", "0,125"], [1.234, 0.125]),
        (["1,234.5", "2,000"], [1234.5, 2000]),
        (["1.234,5", "2.000"], [1234.5, 2000]),
        (["1 234,5", "12\u202f000", "1'000"], [1234.5, 12000, 1000]),
        (["1.234.567", "2.000"], [1234567, 2000]),
        (["\u22120.5"], [-0.5]),
    ],
)
def test_ways_to_write_numbers(read, cells, values):
    assert read(table(cells)).columns["A"].tolist() == values


@pytest.mark.parametrize(
    ("cell", "decimal", "value"),
    [("1,234", ",", 1.234), ("1,234", ".", 1234), ("1.234", ",", 1234), ("1.234", ".", 1.234)],
)
def test_ambiguous_mark_needs_the_option(read, cell, decimal, value):
    assert "may be 1.234 or 1234" in read(table([cell])).unreadable["A"]
    assert read(table([cell]), decimal=decimal).columns["A"].tolist() == [value]


def test_thousands_inferred_from_another_column_are_noted(read):
    data = read("time;A\n0,5;1.250\n")
    assert data.columns["A"].tolist() == [1250]
    assert "'1.250' was read as 1250" in data.notes[0]


def test_one_decimal_comma_does_not_turn_points_into_thousands(read):
    assert "may be 2.5 or 2500" in read(table(["1,5", "2.500"], ",")).unreadable["A"]


def test_values_below_a_limit_are_neither_blank_nor_measurements(read):
    data = read(table(["6.3", "3.5", "2.4", "<2", "< 2", "\u22640.5"], ","))
    assert data.columns["A"].tolist() == [6.3, 3.5, 2.4, 2, 2, 0.5]
    assert data.below["A"].tolist() == [False] * 3 + [True] * 3


def test_words_for_not_measured_are_counted(read):
    data = read(table(["1", "", "NA", "n.d.", "NaN", "-"]))
    assert_array_equal(data.columns["A"], [1] + [np.nan] * 5)
    assert not data.below
    assert "4 cells" in data.notes[0]
    assert "write <2" in data.notes[0]


@pytest.mark.parametrize(
    ("cell", "cause"),
    [
        ("about 3", "is not a number"),
        ("1_0", "is not a number"),
        ("1D3", "is not a number"),
        ("1-2", "is not a number"),
        ("1 2", "is not a number"),
        ("inf", "is not finite"),
        ("1e999", "is not finite"),
        ("#DIV/0!", "spreadsheet error"),
        ("<LOQ", "what the limit is"),
        ("3 mM", "Give one unit"),
    ],
)
def test_a_bad_cell_withholds_its_column_and_names_its_place(read, cell, cause):
    data = read(f"time,A,B\n0,1,2\n1,{cell},3\n")
    assert list(data.columns) == ["B"]
    assert f"runs.csv, line 3: '{cell}' in column 'A'" in data.unreadable["A"]
    assert cause in data.unreadable["A"]


def test_units_in_cells_must_agree(read):
    data = read(table(["5 mg/L", "<2 mg/L", "NA"]))
    assert_array_equal(data.columns["A"], [5, 2, np.nan])
    assert data.units == {"A": "mg/L"}
    assert "A" in read(table(["5 mM", "2 uM"])).unreadable
    assert "A" in read("time,A [mM]\n0,5 uM\n").unreadable


def test_bad_option(read):
    with pytest.raises(DataError, match="decimal must be"):
        read(table(["1"]), decimal=";")
