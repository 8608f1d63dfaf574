"""Several tables, and plates."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from hybridmodels.data import DataError, read_data
from hybridmodels.data.labels import read_labels

nan = np.nan
SAMPLES = "Batch,time [h],A\nb1,1,5\nb1,2,4\nb2,1,7\nb2,3,6\n"


@pytest.fixture
def join(tmp_path):
    """Read texts as files that are named after their keys."""

    def join(texts, **options):
        for name, text in texts.items():
            (tmp_path / f"{name}.csv").write_text(text)
        return read_data([tmp_path / f"{name}.csv" for name in texts], **options)

    return join


def test_samples_a_log_and_conditions(join):
    data = join(
        {
            "samples": SAMPLES,
            "feed": "batch,time [min],feed\nB2,0,1\nB2,90,0\nB1,30,2\n",
            "conditions": "Batch,T,strain\nb2,310,mut\nb1,300,wt\nb9,320,wt\n",
        }
    )
    assert (data.names, data.units["time"]) == (("b1", "b2"), "h")
    assert data.time.tolist() == [0.5, 1, 2, 0, 1, 1.5, 3]
    assert_array_equal(data.columns["A"], [nan, 5, 4, nan, 7, nan, 6])
    assert_array_equal(data.columns["feed"], [2, nan, nan, 1, nan, 0, nan])
    assert data.columns["T"].tolist() == [300] * 3 + [310] * 4
    assert read_labels(data, "strain") == ["wt", "mut"]
    assert data.where(0).endswith("feed.csv, line 4")
    assert data.select("b2").where(1).endswith("samples.csv, line 4")
    assert any("Skipped 'b9'" in note for note in data.notes)


def test_sheets_are_joined_and_a_calibration_is_skipped(tmp_path):
    sheets = {
        "calibration": {"standard": [1, 2], "area": [10, 20]},
        "conditions": {"run": ["hot", "cold"], "T": [330, 280]},
        "cold": {"time": [0, 2], "A": [1, 0.9]},
        "hot": {"time": [0, 1], "A": [1, 0.2]},
    }
    with pd.ExcelWriter(tmp_path / "study.xlsx") as book:
        for name, columns in sheets.items():
            pd.DataFrame(columns).to_excel(book, sheet_name=name, index=False)
    data = read_data(tmp_path / "study.xlsx")
    assert (data.names, data.columns["T"].tolist()) == (("cold", "hot"), [280, 280, 330, 330])
    assert "area" not in data.columns
    assert read_data(tmp_path / "study.xlsx", sheet=["hot", 2]).columns["T"].tolist() == [330, 330]


def test_a_trace_without_experiments_holds_for_all_on_the_calendar(join):
    data = join(
        {
            "samples": "run,date,A\na,2024-03-02,1\na,2024-03-03,2\nb,2024-03-04,3\nb,2024-03-06,4",
            "room": "date,T\n2024-03-01,20\n2024-03-05,24\n",
        },
        columns={"experiment": "run"},
    )
    assert data.time.tolist() == [-1, 0, 1, 3, -3, 0, 1, 2]
    assert (data.origins, data.conditions) == (("2024-03-02", "2024-03-04"), ("T",))


def test_dates_beside_elapsed_times_need_each_start(join):
    texts = {
        "samples": SAMPLES,
        "log": "Batch,timestamp,T\nb1,2024-03-01 10:00,300\nb2,2024-03-08 09:30,310\n",
        "runs": "Batch,Started\nb1,2024-03-01 09:30\nb2,2024-03-08 09:30\n",
    }
    with pytest.raises(DataError, match="--column origin="):
        join(texts)
    assert_allclose(join(texts, columns={"origin": "Started"}).time, [0.5, 1, 2, 0, 1, 3])


def test_files_are_runs_if_they_are_alike_and_one_run_if_they_share_nothing(join):
    first = "time,A\n0,1\n2,3\n"
    assert join({"x": first, "y": "time,A\n0,2\n1,3\n"}).names == ("x", "y")
    assert join({"x": first, "y": "time,feed\n0,2\n1,3\n"}).names == ("1",)
    for second in ("time,A\n3,2\n4,3\n", "time,A,B\n0,2,1\n1,3,1\n"):
        with pytest.raises(DataError, match=r"experiment=file.*experiment=none"):
            join({"x": first, "y": second})
        assert len(join({"x": first, "y": second}, columns={"experiment": "file"})) == 2
        assert len(join({"x": first, "y": second}, columns={"experiment": "none"})) == 1


def test_each_file_may_have_its_own_headers(join):
    texts = {"x": "Pot,Age,A\np,1,5\n", "y": "Jar,Since,feed\np,0,2\n"}
    data = join(texts, columns={"time": ["Age", "Since"], "experiment": ["Pot", "Jar"]})
    assert (data.names, data.time.tolist()) == (("p",), [0, 1])


@pytest.mark.parametrize(
    ("other", "message"),
    [
        ("Batch,time,feed\nx,0,1\n", "Use the same names"),
        ("ID,time [min],AMT,ADDL,II\nb1,0,9,2,60\n", "Give it as the first table"),
        ("Batch,T\nx,1\ny,2\n", "Use the same names"),
        ("Pot,T\nb1,1\nb2,2\n", "--column experiment=Pot"),
        ("Batch,time [cycles],feed\nb1,0,1\n", "Give each a unit"),
    ],
)
def test_tables_that_do_not_belong_together(join, other, message):
    with pytest.raises(DataError, match=message):
        join({"samples": SAMPLES, "other": other})


@pytest.mark.parametrize(
    ("other", "message"),
    [
        ("Batch,time,A [mM]\nb1,0,1\n", "Use one unit"),
        ("Batch,A\nb1,10\nb2,10\n", "name it 'A_0'"),
        ("Batch,A\nb1,1\nb1,2\n", "one plain number for each experiment"),
    ],
)
def test_columns_that_disagree(join, other, message):
    data = join({"samples": SAMPLES.replace(",A", ",A [M]"), "other": other})
    assert message in data.unreadable["A"]


PLATE = "Time [s],Temp,A1,A2,B1,B2\n0,30,0.1,0.2,0.3,\n60,31,0.4,OVRFLW,0.6,\n"


@pytest.mark.parametrize(
    "plate_map", ["Well,S\nA02,20\nA01,10\n", "S,1,2\nA,10,20\nB,,\n", ",1,2\nA,10,20\n"]
)
def test_a_plate_with_its_map(join, plate_map):
    data = join({"plate": PLATE, "S": plate_map}, wells="P", limits={"P": 4})
    assert data.names == ("A1", "A2")
    assert {name: x.tolist() for name, x in data.columns.items()} == {
        "Temp": [30, 31, 30, 31],
        "P": [0.1, 0.4, 0.2, 4],
        "S": [10, 10, 20, 20],
    }
    assert data.above["P"].tolist() == [0, 0, 0, 1]
    assert any("not in the plate map: 'B1', 'B2'" in note for note in data.notes)


def test_a_map_of_labels_alone(join):
    data = join({"plate": PLATE, "map": "well,variant\nA1,wt\nB1,mut\n"}, wells="P")
    assert read_labels(data, "variant") == ["wt", "mut"]


def test_two_plates_share_a_map_and_keep_their_wells_apart(join):
    data = join({"one": PLATE, "two": PLATE, "map": "well,S\nA1,1\nB1,2\n"}, wells="P")
    assert data.names == ("one/A1", "one/B1", "two/A1", "two/B1")
    assert data.columns["S"][::2].tolist() == [1, 2, 1, 2]


def test_wells_of_any_name(join):
    data = join({"plate": "time,wt,wt,mut\n0,1,2,3\n1,4,5,6\n"}, wells="P")
    assert data.names == ("wt", "wt #2", "mut")
    assert data.columns["P"].tolist() == [1, 4, 2, 5, 3, 6]
    assert read_labels(data, "well") == ["wt", "wt", "mut"]


def test_conditions_for_a_relation_without_times():
    rates = {"run": [1, 1, 2], "S": [1, 2, 1], "v": [3, 4, 5]}
    data = read_data([rates, pd.DataFrame({"run": [2, 1], "E": [0.2, 0.1]})], timeless=True)
    assert data.columns["E"].tolist() == [0.1, 0.1, 0.2]


def test_the_same_samples_are_not_counted_twice(join, tmp_path):
    with pytest.raises(DataError, match="would count twice"):
        join({"samples": SAMPLES, "copy": SAMPLES})
    raw = pd.DataFrame({"experiment": "a", "time": [0, 1], "A": [8, 4]})
    with pd.ExcelWriter(tmp_path / "study.xlsx") as book:
        raw.to_excel(book, sheet_name="raw", index=False)
        raw.assign(A=[1, 0.5]).to_excel(book, sheet_name="scaled", index=False)
    with pytest.raises(DataError, match="Choose with --sheet"):
        read_data(tmp_path / "study.xlsx")
    assert read_data(tmp_path / "study.xlsx", sheet=[1, 2]).columns["A"].tolist() == [8, 1, 4, 0.5]


def test_a_date_among_the_conditions(join):
    texts = {"samples": SAMPLES, "runs": "Batch,Date,T\nb1,2024-03-01,1\nb2,2024-03-08,2\n"}
    with pytest.raises(DataError, match="--column origin=Date"):
        join(texts)
    data = join(texts, columns={"origin": "Date"})
    assert (data.time.tolist(), data.origins) == ([1, 2, 1, 3], ("2024-03-01", "2024-03-08"))


def test_a_sheet_is_chosen_in_the_files_that_have_it(join):
    plate = "OD:600\nTime,A1,A2\n0,1,2\n9,2,3\n\nOD:700\nTime,A1,A2\n0,5,6\n9,7,8\n"
    texts = {"map": "well,S\nA1,1\nA2,2\n", "plate": plate}
    assert join(texts, wells="P", sheet=":2").columns["P"].tolist() == [5, 7, 6, 8]
    with pytest.raises(DataError, match="None of the files has the sheet 'Data'"):
        join({"x": SAMPLES, "y": "Batch,T\nb1,1\n"}, sheet="Data")


def test_a_plate_map_may_give_rows_and_columns():
    readings = {"time": [0, 1], "A1": [1, 2], "A2": [3, 4], "B1": [5, 6]}
    layout = {"Row": ["B", "A", "A"], "Column": [1, 2, 1], "S_0": [30, 20, 10]}
    data = read_data([readings, layout], wells="P")
    assert data.columns["P"][::2].tolist() == [1, 3, 5]
    assert data.columns["S_0"][::2].tolist() == [10, 20, 30]


def test_grids_under_one_another_give_a_condition_each(join):
    plate = "time,A1,A2,B1\n0,0,0,0\n1,1,2,3\n"
    grids = "S_0,1,2\nA,10,20\nB,5,\n\nE,1,2\nA,1,2\nB,3,\n"
    data = join({"plate": plate, "map": grids}, wells="P")
    assert data.columns["S_0"][::2].tolist() == [10, 20, 5]
    assert data.columns["E"][::2].tolist() == [1, 2, 3]
    with pytest.raises(DataError, match="corner of each grid"):
        join({"plate": plate, "map": grids.replace("E,", ",")}, wells="P")
