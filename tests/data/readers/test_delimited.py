import csv
import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from hybridmodels.data import DataError, read_data


@pytest.mark.parametrize(
    "text",
    [
        "time,A\n0,1.5\n2,3",
        "\ufefftime,A\r\n0,1.5\r\n2,3\r\n",
        "time,A\r0,1.5\r2,3\r",
        "time;A\n0;1,5\n2;3\n",
        "time\tA\n0\t1,5\n2\t3\n",
        "# time  A\n  0   1.5\n  2   3\n",
        "sep=;\ntime;A\n0;1.5\n2;3\n",
        '"Time", "A"\n"0", "1.5"\n"2", "3"\n',
        "t,A,\n0,1.5,\n,,\n\n  \n2,3,\n,,\n",
        "A,TIME\n3,2\n1.5,0\n",
    ],
)
def test_forms_of_one_table(read, text):
    data = read(text)
    assert data.time.tolist() == [0, 2]
    assert data.columns["A"].tolist() == [1.5, 3]
    assert (list(data.columns), data.notes) == (["A"], ())


@pytest.mark.parametrize(
    ("text", "note"),
    [
        ("Decay over time; run 3\nTime,12:30\n\ntime,A\n0,1.5\n2,3\n", "line 1, 'Decay over"),
        ("time,A\n0,1.5\n#1,9\n2,3\n", "line 3, '#1 9'"),
        ("time,A\n0,1.5\nlamp changed\n2,3\n", "line 3, 'lamp changed'"),
        ("time,A\n0,1.5\n2,3\nMean,2.25\nSigned: AB\n", "line 4, 'Mean 2.25'"),
        ("experiment,time,A\na,0,1.5\na,2,3\nTotal,2,4.5\n", "line 4, 'Total 2 4.5'"),
        (",time,A\n0,0,1.5\n1,2,3\n", "Column 1 has no header"),
        ("time,A,B\n0,1.5\n2,3,4\n", "1 short line"),
        ("time,A\n0,1.5\n2,3,\n", "Line 3 has more commas"),
        ("time,A\n,<LOQ\n0,1.5\n2,3\n", "line 2, '<LOQ'"),
    ],
)
def test_whatever_is_skipped_or_assumed_is_noted(read, text, note):
    data = read(text)
    assert (data.time.tolist(), data.columns["A"].tolist()) == ([0, 2], [1.5, 3])
    assert note in " ".join(data.notes)


@pytest.mark.parametrize(
    "head", ["time [min],A (mM)", "time/min,[A] (mM)", "time,A\nmin,mM", "time,A\n[min],(mM)"]
)
def test_units(read, head):
    assert read(f"{head}\n0,1\n").units == {"time": "min", "A": "mM"}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("time,A\n", "no rows under its header"),
        ("T,A\n0,1\n", "capital 'T' is never taken as time"),
        ("time,A\n0,1,5\n", "line 2 has more cells"),
        ("time A B\n0 1 2\n1 2\n", "line 3 has fewer cells"),
        ('time,A\n0,"1\n1,2\n2,3\n', "line 2: a quotation mark is not closed"),
        ("time,A\n0,1\n,2\n", "line 3: the row has no time"),
        ("time,A\n0,1\n1,2\ntime,B\n0,1\n", "holds 2 tables: .* 2, 'time B' at line 4"),
        ("time,A\n0,1\n1,2\nRun 2\n0,1\n", "line 5: time starts again"),
        ("time,A,B,time,B\n0,1,3,0,2\n", "more than one time column"),
        ("time,A\n0,1\n".encode("utf-16-le"), "NUL characters"),
        pytest.param("time,A\n0," + "1" * 100_000, "line 2 is longer than the limit", id="line"),
        pytest.param("time" + ",A" * 5000 + "\n0\n", "5,000 columns", id="columns"),
        pytest.param("time\n" + "0\n" * 5_001_000, "5,000,000 rows", id="rows"),
        pytest.param("time" + ",A" * 999 + "\n0" * 26_000, "25,000,000 cells", id="cells"),
    ],
)
def test_refusals(read, content, message):
    with pytest.raises(DataError, match=message):
        read(content)


def test_paths_that_hold_no_table(tmp_path):
    with (tmp_path / "huge.csv").open("wb") as file:
        file.truncate(200_000_001)
    (tmp_path / "old.xls").touch()
    for name, message in [
        ("absent.csv", "Check the path"),
        (".", "is not a file"),
        ("huge.csv", "limit of 200 MB"),
        ("old.xls", "is empty"),
    ]:
        with pytest.raises(DataError, match=message):
            read_data(tmp_path / name)


finite = st.floats(allow_nan=False, allow_infinity=False)
rows = st.tuples(st.sampled_from(["a", "b, c", 'd"']), st.integers(0, 9), st.none() | finite)


@given(
    st.lists(st.tuples(rows, st.booleans()), min_size=1, max_size=20),
    st.sampled_from([(",", "."), (";", ","), ("\t", "."), ("\t", ",")]),
)
def test_every_written_cell_comes_back_in_its_row(tmp_path_factory, samples, marks):
    text = io.StringIO()
    writer = csv.writer(text, delimiter=marks[0])
    writer.writerow(["experiment", "time", "A"])
    for (name, time, value), limit in samples:
        cell = "" if value is None else "<" * limit + f"{value:.17e}".replace(".", marks[1])
        writer.writerow([name, time, cell])
    path = tmp_path_factory.mktemp("table") / "runs.csv"
    path.write_bytes(text.getvalue().encode())
    data = read_data(path)
    assert sorted(data.lines) == list(range(2, len(samples) + 2))
    names = np.repeat(data.names, np.diff(data.offsets))
    below = data.below.get("A", np.zeros(len(samples), bool))
    for row, line in enumerate(data.lines):
        (name, time, value), limit = samples[line - 2]
        assert (names[row], data.time[row]) == (name, time)
        assert below[row] == (limit and value is not None)
        assert_array_equal(data.columns["A"][row], np.nan if value is None else value)


def test_reference_tables_agree_with_pandas(reference):
    import pandas as pd

    paths = sorted(reference.glob("data/*/data.csv"))
    assert paths
    for path in paths:
        data = read_data(path)
        frame = pd.read_csv(path)
        assert len(data.time) == len(frame)
        assert not data.notes
        for name in frame.columns.drop("experiment", errors="ignore"):
            values = data.time if name == "time" else data.columns[name]
            assert_allclose(values, frame[name].to_numpy()[data.lines - 2], rtol=1e-14)
