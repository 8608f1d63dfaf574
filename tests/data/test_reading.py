import itertools
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from hybridmodels.data import DataError, Experiment, read_data

nan = np.nan


def test_replicates_are_all_kept(read):
    data = read("t,A\n0,1.02\n0,0.98\n1,0.70\n1,0.60\n1,0.50\n2,0.30\n")
    assert data.time.tolist() == [0, 0, 1, 1, 1, 2]
    assert data.columns["A"].tolist() == [1.02, 0.98, 0.7, 0.6, 0.5, 0.3]


def test_blanks_stay_in_place_under_any_order_of_rows_and_columns(read):
    header = ("B", "t", "Z")
    samples = [("0.864665", "4", ""), ("", "1", "0.606531"), ("0.632121", "2", "0.367879")]
    for rows in itertools.permutations(samples):
        for order in itertools.permutations(range(3)):
            data = read("\n".join(",".join(row[i] for i in order) for row in [header, *rows]))
            assert data.time.tolist() == [1, 2, 4]
            assert_array_equal(data.columns["B"], [nan, 0.632121, 0.864665])
            assert_array_equal(data.columns["Z"], [0.606531, 0.367879, nan])


def test_experiments_and_selection(read):
    data = read("Experiment,time,A\nz,1,1\na,0,<2\nz,0,3\n")
    assert (data.names, data.offsets.tolist()) == (("z", "a"), [0, 2, 3])
    assert data.where(0).endswith("runs.csv, line 4")
    swapped = data.select(["a", "z"])
    assert swapped.columns["A"].tolist() == [2, 3, 1]
    assert swapped.below["A"].tolist() == [True, False, False]
    assert not data.select("z").below
    assert read_data(data) is data
    with pytest.raises(DataError, match="has no experiment 'q'"):
        data.select("q")


@pytest.mark.parametrize("rows", ["a,0,1\n,1,2\nb,0,3\n,1,4", "a,,\n,0,1\n,1,2\nb,,\n,0,3\n,1,4"])
def test_experiments_named_once_for_each_block(read, rows):
    data = read(f"experiment,time,A\n{rows}")
    assert (data.names, data.offsets.tolist()) == (("a", "b"), [0, 2, 4])


def test_two_encodings_of_an_accent_name_one_experiment(read):
    assert read("experiment,time\nr\u00e9,0\nre\u0301,1\n").names == ("r\u00e9",)


def test_a_gap_among_names_is_refused(read):
    with pytest.raises(DataError, match="line 4: the row names no experiment"):
        read("experiment,time,A\na,0,1\na,1,2\n,0,3\n")


def test_runs_without_a_column_for_them_are_noted(read):
    assert "starts again at line 4" in read("time,A\n0,1\n1,2\n0,3\n1,4\n").notes[0]


def test_two_columns_of_one_name(read):
    assert "more than one column named 'A'" in read("time,A [mM],A [%]\n0,1,2\n").unreadable["A"]


def test_long_table(read):
    data = read(
        "time,name,value,unit,dose\n1,A,3,mM,\n0,A,1,mM,5\n0,B,<2,g,5\n1,A,4,mM,\n1,C,high,,\n"
    )
    assert data.time.tolist() == [0, 1, 1]
    assert data.columns["A"].tolist() == [1, 3, 4]
    assert_array_equal(data.columns["B"], [2, nan, nan])
    assert_array_equal(data.columns["dose"], [5, nan, nan])
    assert data.below["B"].tolist() == [True, False, False]
    assert data.units == {"A": "mM", "B": "g"}
    assert "line 6: 'high'" in data.unreadable["C"]


def test_long_rows_that_disagree_in_another_column_stay_apart(read):
    data = read("time,species,value,sd\n0,A,1,0.1\n0,B,2,0.2\n")
    assert_array_equal(
        [data.columns[c] for c in ("A", "B", "sd")], [[1, nan], [nan, 2], [0.1, 0.2]]
    )


def test_long_table_faults(read):
    assert "Convert to one" in read("time,name,value,unit\n0,A,1,mM\n1,A,2,uM\n").unreadable["A"]
    with pytest.raises(DataError, match=r"line 3: '2' .* has no name"):
        read("time,name,value\n0,A,1\n1,,2\n")


@pytest.mark.parametrize(
    "text",
    [
        "x,y\n3,1.5\n,2\n-1,4\n",
        "Rates over time\nOperator;AB\n\nx;y [1/s]\n3;1,5\n;2\n-1;4\nmean;2,5\n",
        "Operator,AB\nRoom,12\nx,y\n[K],[1/s]\n3,1.5\n,2\n-1,4\n",
        "sample,x,y\na,3,1.5\nb,,2\nc,-1,4\n",
        "x y\n3 1.5\nNA 2\n-1 4\n",
    ],
)
def test_table_without_time(read, text):
    with pytest.raises(DataError, match="no time column"):
        read(text)
    data = read(text, timeless=True)
    assert data.time.tolist() == [0, 0, 0]
    assert_array_equal([data.columns["x"], data.columns["y"]], [[3, nan, -1], [1.5, 2, 4]])


def test_timeless_keeps_a_time_column_and_needs_a_wide_table(read):
    assert read("time,x\n2,1\n", timeless=True).time.tolist() == [2]
    assert read_data({"x": [1, 2]}, timeless=True).time.tolist() == [0, 0]
    with pytest.raises(DataError, match="belong together"):
        read("name,value\nx,1\ny,2\n", timeless=True)
    with pytest.raises(DataError, match="no header"):
        read("1,2\n3,4\n", timeless=True)


def test_experiments_from_arrays():
    given = np.array([5.0, 6.0])
    runs = [
        Experiment([2, 1], {"A": given}, {"T": 300}, name="hot"),
        Experiment([0, 1, 2], {"B": [1, None, "<2"]}, {"T": [280, 285, 290]}),
    ]
    given[:] = 0
    data = read_data(runs)
    assert data.names == ("hot", "2")
    assert_array_equal(data.columns["A"], [6, 5, nan, nan, nan])
    assert_array_equal(data.columns["B"], [nan, nan, 1, nan, 2])
    assert data.columns["T"].tolist() == [300, 300, 280, 285, 290]
    assert data.below["B"].tolist() == [False] * 4 + [True]


def test_masked_values_and_long_identifiers():
    values = np.ma.masked_array([1.0, 2.0], [False, True])
    data = read_data({"experiment": [2**60, 2**60 + 1], "time": 0, "A": values})
    assert data.names == (str(2**60), str(2**60 + 1))
    assert_array_equal(data.columns["A"], [1, nan])


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Experiment([0, 1], {"A": [1]}), "one value for each time"),
        (lambda: Experiment([[0, 1]], {}), "flat array"),
        (lambda: Experiment([0], [1]), "need names"),
        (lambda: Experiment([0], {"A": [1]}, {"A": 2}), "Use a new name"),
        (lambda: [Experiment([0], {}, name="a")] * 2, "names of their own"),
        (lambda: {"time": [0, 1], "A": [1]}, "has shape"),
        (lambda: {"time": [0, nan]}, "row 1: the row has no time"),
        (lambda: [], "at least one Experiment"),
        (lambda: np.zeros((2, 2)), "cannot be read from a ndarray"),
    ],
)
def test_bad_arrays(make, message):
    with pytest.raises(DataError, match=message):
        read_data(make())


def test_dataframe_with_index_and_nullable_columns():
    frame = pd.DataFrame(
        {
            "experiment": pd.Categorical(["a", "a", "b"]),
            "time": [1, 0, 0],
            "A [mM]": pd.array([1, None, 3], dtype="Int64"),
            "B": ["<2", None, "0.5"],
        }
    )
    data = read_data(frame.set_index(["experiment", "time"]))
    assert (data.names, data.units) == (("a", "b"), {"A": "mM"})
    assert_array_equal([data.columns["A"], data.columns["B"]], [[nan, 1, 3], [nan, 2, 0.5]])


@pytest.mark.parametrize(
    ("index", "expected"),
    [
        (pd.date_range("2024-03-01", periods=2, freq="12h"), [0, 0.5]),
        (pd.date_range("2024-03-01", periods=2, freq="12h", tz="UTC"), [0, 0.5]),
        (pd.to_timedelta([6, 7], unit="h"), [21600, 25200]),
    ],
)
def test_dataframe_indexed_by_time(index, expected):
    assert read_data(pd.DataFrame({"A": [1, 2]}, index)).time.tolist() == expected


def test_import_is_light():
    code = "import sys, hybridmodels.data; print({'jax', 'pandas', 'bs4'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
