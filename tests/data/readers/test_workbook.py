import zipfile
from datetime import datetime, time, timedelta

import openpyxl
import pytest

from hybridmodels.data import DataError, read_data


@pytest.fixture
def save(tmp_path):
    def save(**sheets):
        book = openpyxl.Workbook()
        book.remove(book.active)
        for title, rows in sheets.items():
            sheet = book.create_sheet(title)
            for row in rows:
                sheet.append(row)
        book.save(tmp_path / "runs.xlsx")
        return tmp_path / "runs.xlsx"

    return save


def test_table_is_found_among_notes(save):
    rows = [["Run 3"], [], [None, "Time (h)", "A"], [None, 0, 1.234], [], [None, 1, "<0,5"]]
    data = read_data(save(Notes=[["By AB"]], Data=rows))
    assert (data.time.tolist(), data.columns["A"].tolist()) == ([0, 1], [1.234, 0.5])
    assert data.below["A"].tolist() == [False, True]
    assert data.where(1).endswith("sheet 'Data', row 6")
    assert data.notes[0] == "Read the sheet 'Data', and not 'Notes'."


def test_several_tables_need_a_choice(save):
    path = save(One=[["time", "A"], [0, 1]], Two=[["time", "A"], [0, 2]])
    for sheet in ("two", 2, "2"):
        assert read_data(path, sheet=sheet).columns["A"].tolist() == [2]
    with pytest.raises(DataError, match="name the others in --sheet"):
        read_data(path)
    with pytest.raises(DataError, match="has no sheet '3'"):
        read_data(path, sheet=3)


@pytest.mark.parametrize(
    ("times", "expected"),
    [
        ([datetime(2024, 3, 1), datetime(2024, 3, 2, 6)], [0, 1.25]),
        ([time(0), time(1, 30)], [0, 5400]),
        ([timedelta(hours=6), timedelta(hours=30)], [21600, 108000]),
    ],
)
def test_dates_and_durations(save, times, expected):
    path = save(Data=[["time", "A"], *([each, 1] for each in times)])
    assert read_data(path).time.tolist() == expected


@pytest.mark.parametrize(
    ("cell", "cause"),
    [
        ("=1+1", "never been calculated"),
        ("#N/A", "spreadsheet error"),
        (datetime(2024, 5, 1), "is not a number"),
        (True, "is not a number"),
    ],
)
def test_cells_that_hold_no_number(save, cell, cause):
    message = read_data(save(Data=[["time", "A"], [0, 1], [1, cell]])).unreadable["A"]
    assert "cell B3" in message
    assert cause in message


def test_calculated_formula(save, tmp_path):
    with (
        zipfile.ZipFile(save(Data=[["time", "A"], [0, 1], [1, "=B2*4"]])) as source,
        zipfile.ZipFile(tmp_path / "calculated.xlsx", "w") as target,
    ):
        for name in source.namelist():
            text = source.read(name).decode()
            for empty in ("<v />", "<v/>", "<v></v>"):
                text = text.replace(empty, "<v>4</v>")
            target.writestr(name, text)
    assert read_data(tmp_path / "calculated.xlsx").columns["A"].tolist() == [1, 4]


def test_sheet_without_time(save):
    data = read_data(save(Data=[["Rates"], ["x", "y"], [1, 2], [3, 4]]), timeless=True)
    assert data.columns["y"].tolist() == [2, 4]


def test_truncated_workbook(save):
    path = save(Data=[["time", "A"], [0, 1]])
    path.write_bytes(path.read_bytes()[:1000])
    with pytest.raises(DataError, match="not a readable workbook"):
        read_data(path)
