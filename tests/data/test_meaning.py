"""What one table means: its runs, origin, names, limits and replicates."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from hybridmodels.data import DataError, read_data
from hybridmodels.data.labels import read_labels

nan = np.nan


@pytest.mark.parametrize(
    "header", ["Subject", "ID", "Batch", "Run", "run_id", "Batch No.", "Lot #"]
)
def test_a_usual_header_names_the_experiments_and_stays_a_label(read, header):
    data = read(f"{header},time,A\n7,0,1\n3,0,2\n7,1,3\n3,2,4\n")
    assert (data.names, data.columns["A"].tolist()) == (("7", "3"), [1, 3, 2, 4])
    assert read_labels(data, header) == ["7", "3"]
    assert data.columns[header].tolist() == [7, 7, 3, 3]


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("ID,time,A\n101,0,1\n102,0,2\n103,1,3\n104,1,4\n", ("1",)),  # it numbers the samples
        ("Batch,time,A\nx,0,1\nx,1,2\n", ("1",)),
        ("Run,time,A\na,0,1\n,1,2\nb,0,3\n,1,4\n", ("a", "b")),
        ("Batch,Run,time,A\nx,a,0,1\nx,a,1,2\nx,b,0,3\nx,b,1,4\ny,c,0,1\ny,c,1,1\n", (*"abc",)),
        ("experiment,Run,time,A\nx,a,0,1\nx,a,1,2\nx,b,0,3\nx,b,1,4\n", ("x",)),
    ],
)
def test_which_column_names_the_runs(read, text, names):
    assert read(text).names == names


def test_runs_that_follow_one_another_are_in_doubt(read):
    text = "Batch,time,A\na,0,1\na,1,2\nb,2,3\nb,3,4\n"
    with pytest.raises(DataError, match=r"experiment=Batch.*experiment=none"):
        read(text)
    assert read(text, columns={"experiment": "Batch"}).names == ("a", "b")
    assert read(text, columns={"experiment": None}).names == ("1",)


def test_two_columns_name_runs_together(read):
    rows = [f"{s},{r},{t},1" for s in "12" for r in "AB" for t in "01"]
    text = "\n".join(["Subject,Run,time,y", *rows])
    with pytest.raises(DataError, match="--column experiment=Subject --column experiment=Run"):
        read(text)
    data = read(text, columns={"experiment": ["Subject", "Run"]})
    assert data.names == ("1/A", "1/B", "2/A", "2/B")
    assert read_labels(data, "Run") == [*"ABAB"]


OVENS = """experiment,date,A
cool,2025-01-01,100
cool,2025-03-02,98
hot,2025-01-11,97
hot,2025-01-21,94
"""


def test_a_doubtful_origin_is_asked_for(read):
    with pytest.raises(DataError, match=r"--origin '2025-01-01'.*--origin first"):
        read(OVENS)
    assert read(OVENS, origin="2025-01-01").time.tolist() == [0, 60, 10, 20]
    data = read(OVENS, origin="first")
    assert data.time.tolist() == [0, 60, 0, 10]
    assert data.select("hot").origins == ("2025-01-11",)


def test_a_lone_initial_analysis_leaves_the_origin_in_doubt(read):
    with pytest.raises(DataError, match="in doubt"):
        read(OVENS.replace("cool,2025-03-02,98\n", ""))


def test_a_row_without_a_sample_or_one_schedule_settles_the_origin(read):
    assert read(OVENS + "hot,2025-01-05,\n").time.tolist() == [0, 60, 0, 6, 16]
    assert read(OVENS.replace("01-21", "03-12")).time.tolist() == [0, 60, 0, 60]


@pytest.mark.parametrize(
    ("header", "times", "origin", "expected"),
    [
        ("time", ["1900", "1920"], 1900, [0, 20]),
        ("time", ["45352", "45355"], "first", [0, 3]),
        ("time [h]", ["23:00:00", "00:30:00"], "22:00", [1, 2.5]),
        ("time", ["9:45", "10:30"], "9:30", [900, 3600]),
        ("time [h]", ["11:00 AM", "1:30 PM"], "first", [0, 2.5]),
        ("time", ["6:00:00", "7:00:00"], 0, [21600, 25200]),
        ("time [h]", ["2024-03-01 08:00", "2024-03-01 12:00"], "2024-03-01 09:00", [-1, 3]),
        ("time", ["02.03.2024", "04.03.2024"], "01.03.2024", [1, 3]),
    ],
)
def test_a_stated_origin(read, header, times, origin, expected):
    data = read(f"{header};A\n" + "".join(f"{time};1\n" for time in times), origin=origin)
    assert_allclose(data.time, expected)


@pytest.mark.parametrize(
    ("times", "origin", "message"),
    [
        (["0", "1"], "2024-03-01", "the times are no dates"),
        (["2024-03-01", "2024-03-02"], "3", "is not a date"),
        (["2024-03-01", "2024-03-02"], "01/02/2024", "--dates"),
        (["01/02/2024 09:00", "01/02/2024 10:00"], "2024-01-01", "--dates"),
        (["2024-03-01T09:00Z", "2024-03-02T09:00Z"], "2024-03-01", "time zone"),
    ],
)
def test_an_origin_that_does_not_suit_the_times(read, times, origin, message):
    with pytest.raises(DataError, match=message):
        read("time,A\n" + "".join(f"{time},1\n" for time in times), origin=origin)


def test_columns_by_position_with_a_baseline(read):
    data = read(",480\n-0.5,0.03\n0.5,0.18\n", columns={"time [ms]": "#1", "y": "#2"})
    assert (data.time.tolist(), data.columns["y"].tolist()) == ([-0.5, 0.5], [0.03, 0.18])
    assert data.units == {"time": "ms"}


def test_a_new_name_displaces_its_holder_and_names_can_be_swapped(read):
    data = read("Time,Since,A,B\n9,0,1,2\n", columns={"time": "since", "A": "B", "B": "A"})
    assert (data.time[0], data.columns["A"][0], data.columns["B"][0]) == (0, 2, 1)
    assert data.notes == ("'Time' was not read: --column takes its name.",)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"columns": {"A": "Abs"}}, "no column 'Abs'.*'time', 'B'"),
        ({"columns": {"A": "#3"}}, "no column '#3'"),
        ({"columns": {"A": ""}}, "needs a name and a header"),
        ({"limits": {"A": 1}}, "--limit names 'A'"),
        ({"limits": {"B": nan}}, "finite"),
    ],
)
def test_options_that_name_nothing(read, options, message):
    with pytest.raises(DataError, match=message):
        read("time,B\n0,1\n", **options)


def test_limits_go_by_the_new_name_and_by_quantity(read):
    data = read("time,Abs\n0,<LOQ\n1,>9\n2,3\n", columns={"A": "Abs"}, limits={"A": 0.1})
    assert data.columns["A"].tolist() == [0.1, 9, 3]
    assert (data.below["A"].tolist(), data.above["A"].tolist()) == ([1, 0, 0], [0, 1, 0])
    assert "A" in data.select("1").above
    data = read(
        "time,name,value\n0,A,<LOQ\n0,b 2,<LOQ\n0,C,>4\n",
        columns={"B": "b 2"},
        limits={"A": 1, "B": 2},
    )
    assert {name: x[0] for name, x in data.columns.items()} == {"A": 1, "B": 2, "C": 4}
    assert (set(data.below), set(data.above)) == ({"A", "B"}, {"C"})


def test_replicate_columns_repeat_no_dose_and_no_other_measurement(read):
    data = read("time,dose,A,A,B\n0,5,1,<2,7\n1,,3,,8\n")
    assert data.time.tolist() == [0, 0, 1]
    found = [data.columns[name] for name in ("dose", "A", "B")]
    assert_array_equal(found, [[5, nan, nan], [1, 2, 3], [7, nan, 8]])
    assert data.below["A"].tolist() == [False, True, False]
    assert read("time,A1,A2\n0,1,2\n", columns={"A": ["A1", "A2"]}).columns["A"].tolist() == [1, 2]


def test_deviations_of_two_quantities_are_no_replicates(read):
    text = "time,A,sd,B,sd\n0,1,0.1,2,0.2\n"
    assert "--column 'sd=#5'" in read(text).unreadable["sd"]
    assert read(text, columns={"sd": "#5"}).columns["sd"].tolist() == [0.2]


@given(st.lists(st.tuples(st.sampled_from("abc"), st.integers(-3, 9)), min_size=1), st.randoms())
def test_a_table_dealt_into_two_reads_as_the_whole(rows, random):
    def table(rows):
        return dict(zip(("experiment", "time", "A"), map(list, zip(*rows))))

    def samples(data):
        runs = np.repeat(data.names, np.diff(data.offsets)).tolist()
        return list(zip(runs, data.time.tolist(), data.columns["A"].tolist()))

    rows = [(run, time, i) for i, (run, time) in enumerate([("a", 0), *rows])]
    random.shuffle(rows)
    cut = random.randrange(1, len(rows))
    joined = samples(read_data([table(rows[:cut]), table(rows[cut:])]))
    assert joined == samples(read_data(table(rows)))
    assert sorted(joined) == sorted(rows)


def test_quantities_side_by_side_have_their_own_times(read):
    data = read("time,A,,time,B\n0,1,,0,2\n1,0.5,,2,3\n3,0.2,,,\n")
    assert data.time.tolist() == [0, 0, 1, 2, 3]
    assert_array_equal(data.columns["A"], [1, nan, 0.5, nan, 0.2])
    assert_array_equal(data.columns["B"], [nan, 2, nan, 3, nan])
    assert len(data.notes) == 1


@pytest.mark.parametrize("second", ["1", ""])
def test_a_column_of_days_counts_beside_times_of_day(read, second):
    data = read(f"Day,time [h],A\n1,09:00,1\n{second},15:00,2\n3,10:30,3\n", origin="08:00")
    assert data.time.tolist() == [1, 7, 50.5]


def test_days_count_from_each_experiments_first_in_any_table(tmp_path):
    (tmp_path / "s.csv").write_text("Run,Day #,time [h],X\na,Day 1,09:00,1\na,Day 3,10:00,2")
    (tmp_path / "f.csv").write_text("Run,Day,time [h],F\na,2,12:00,5")
    data = read_data([tmp_path / "s.csv", tmp_path / "f.csv"], origin="first")
    assert data.time.tolist() == [0, 27, 49]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Day,Time,X\n0,00:00:00,1\n0,12:00:00,2\n1,06:00:00,3", "beside clock times"),
        ("time,OD,time,Glc\nh,-,min,g/L\n0,1,0,9\n1,2,30,8", "units differ"),
        ("time,OD,time.1,Glc\n0,1,0,9\n1,2,0.5,8\n2,3,1.5,7", "the times of 'Glc'"),
        ("Time (h),OD,Glc time (h),Glc\n0,1,0,9\n1,2,0.5,8", "the times of 'Glc'"),
        ("Time OD,OD\n0,1\n1,2", "time="),
        ("experiment,time,X\na,0,1\nb,0,2\n,1,0\na,2,3\nb,2,4", "names no experiment"),
        (
            "DATE\t18/01/18\nTIME\t19:45:31\nX\tSEC\nY\tOD\nN\t3\nXY\n0\t1.8\n1\t1.7\n2\t1.6",
            "time=",
        ),
    ],
)
def test_times_that_would_be_misread_are_refused(read, text, message):
    with pytest.raises(DataError, match=message):
        read(text)


def test_under_a_header_that_is_too_short_columns_go_by_position(read):
    text = "time/s E/V\n0 0.1 5\n1 0.2 6\n2 0.3 7"
    with pytest.raises(DataError, match="time=#1"):
        read(text)
    assert_array_equal(read(text, columns={"time": "#1", "I": "#3"}).columns["I"], [5, 6, 7])


def test_a_column_that_is_only_named_like_an_end_is_left_alone(read):
    data = read("time,CO2_off (%),To\n10,0.5,300\n11,0.8,300", origin="first")
    assert_array_equal([*data.columns.values()], [[0.5, 0.8], [300, 300]])
