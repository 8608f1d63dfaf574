"""Workbooks of each format, read as they look, and refused if they are too large."""

import zipfile

import openpyxl
import pytest
import xlwt

import hybridmodels as hm
from hybridmodels.data import DataError, read_data

FORMATS = pytest.mark.parametrize("suffix", ["xlsx", "xls", "ods"])


def save(path, rows, merged=(), look="General"):
    """`merged` has the first and last row and column of each range; `look` is that of column A."""
    if path.suffix == ".ods":
        return save_ods(path, "".join(ods_row(i, row, merged) for i, row in enumerate(rows)))
    if path.suffix == ".xls":
        book = xlwt.Workbook()
        sheet, style = book.add_sheet("Data"), xlwt.easyxf(num_format_str=look)
        for i, row in enumerate(rows):
            for j, cell in enumerate(row):
                if cell is not None:
                    sheet.write(i, j, cell, *[style] * (j == 0))
        sheet.merged_ranges.extend(merged)
    else:
        book = openpyxl.Workbook()
        for i, row in enumerate(rows, 1):
            book.active.append(row)
            book.active.cell(i, 1).number_format = look
        for top, bottom, left, right in merged:
            book.active.merge_cells(None, top + 1, left + 1, bottom + 1, right + 1)
    book.save(path)
    return path


def ods_row(i, row, merged):
    spans = {
        (a, c): f't:number-rows-spanned="{b - a + 1}" t:number-columns-spanned="{d - c + 1}"'
        for a, b, c, d in merged
    }
    cells = [ods_cell(cell, spans.get((i, j), "")) for j, cell in enumerate(row)]
    return f"<t:table-row>{''.join(cells)}</t:table-row>"


def ods_cell(cell, more=""):
    if cell is None:
        return f"<t:table-cell {more}/>"
    if not isinstance(cell, str):
        return f'<t:table-cell {more} office:value-type="float" office:value="{cell}"/>'
    kind = "time" if cell.startswith("PT") else "date" if cell.startswith("18") else "string"
    return f'<t:table-cell {more} office:value-type="{kind}" office:{kind}-value="{cell}"/>'


def save_ods(path, rows):
    space = "urn:oasis:names:tc:opendocument:xmlns"
    content = (
        f'<office:document-content xmlns:office="{space}:office:1.0" '
        f'xmlns:table="{space}:table:1.0">'
        f'<office:body><office:spreadsheet><t:table t:name="Data">{rows}</t:table>'
        "</office:spreadsheet></office:body></office:document-content>"
    )
    for before in "</ ":
        content = content.replace(before + "t:", before + "table:")
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest/>")
        archive.writestr("content.xml", content)
    return path


@FORMATS
def test_merged_cells(tmp_path, suffix):
    rows = [
        ["Run of 3 March"],
        ["time", "A", None, "T"],
        [None, 1, 2, "K"],
        [0, 1, 1.1, 300],
        [1, 0.5, 0.6, None],
        [2, 0.2, 0.3, 330],
    ]
    merged = [(0, 0, 0, 3), (1, 2, 0, 0), (1, 1, 1, 2), (3, 4, 3, 3)]
    data = read_data(save(tmp_path / f"runs.{suffix}", rows, merged))
    assert data.time.tolist() == [0, 0, 1, 1, 2, 2]
    assert data.columns["A"].tolist() == [1, 1.1, 0.5, 0.6, 0.2, 0.3]
    assert (data.columns["T"][::2].tolist(), data.units) == ([300, 300, 330], {"T": "K"})
    for text in ("A' = -A\nadd T to A", "T = k*t\nfit k"):
        with pytest.raises(DataError, match="'T' has a cell that is merged"):
            hm.fit(hm.Model.parse(text), data)


def test_names_under_a_merged_heading(tmp_path):
    rows = [["time", "Concentration", None], [None, "A", "B"], [0, 1, 2]]
    assert list(read_data(save(tmp_path / "a.xlsx", rows, [(0, 0, 1, 2)])).columns) == ["A", "B"]


@pytest.mark.parametrize("suffix", ["xlsx", "xls"])
@pytest.mark.parametrize("look", ["h:mm", "[h]:mm:ss", "mm:ss.0", "d hh:mm"])
def test_durations_in_any_format(tmp_path, suffix, look):
    days = [0, 0.25, 1, 1.25, 58, 61.5]
    path = save(
        tmp_path / f"runs.{suffix}", [["time [d]", "A"], *([d, 1] for d in days)], look=look
    )
    assert read_data(path).time.tolist() == days


def test_durations_in_ods(tmp_path):
    rows = [["Hours", "A"], ["PT00H30M00S", 1], ["PT30H00M00S", 1], ["1899-12-31T12:00:00", 1]]
    assert read_data(save(tmp_path / "runs.ods", rows)).time.tolist() == [0.5, 30, 36]


def test_percentages_are_noted(tmp_path):
    data = read_data(save(tmp_path / "runs.xlsx", [["A", "time"], [0.5, 0]], look="0.0%"))
    assert data.columns["A"].tolist() == [0.5] and "50% is 0.5" in data.notes[0]


def test_text_that_is_named_as_a_workbook(tmp_path):
    (tmp_path / "plate.xls").write_text("time\tA\n0\t1\n", "utf-16")
    assert read_data(tmp_path / "plate.xls").columns["A"].tolist() == [1]


def test_the_cases(reference):
    def read(name):
        return read_data(reference / "cases" / f"{name}.xlsx")

    assert read("merged_input").columns["temperature"].tolist() == [300] * 3 + [330] * 3
    assert read("merged_header").columns["A"].tolist() == [1, 1.1, 0.9, 0.5, 0.55, 0.45]
    assert "never been calculated" in read("uncalculated_formula").unreadable["A"]
    lost = read("lost_decimal_point")
    assert "cell C12: '1060' in column 'A1' seems to have lost" in lost.unreadable["A1"]
    assert list(lost.columns) == ["A2"]


def test_a_lost_decimal_point_puts_other_columns_in_doubt(tmp_path):
    rows = [["time", "A", "B"], [0, "0.987", 1020], [1, 1060, 1250]]
    assert list(read_data(save(tmp_path / "runs.xlsx", rows)).unreadable) == ["A", "B"]


def test_a_stray_cell_in_the_far_corner(tmp_path):
    book = openpyxl.Workbook()
    book.active["A1"], book.active["XFD1048576"] = "time", 1
    book.save(tmp_path / "far.xlsx")
    with pytest.raises(DataError, match="limit of 25,000,000 cells"):
        read_data(tmp_path / "far.xlsx")


def test_one_cell_repeated_without_end(tmp_path):
    cell = ods_cell(1, 't:number-columns-repeated="16000"')
    row = f'<t:table-row t:number-rows-repeated="1000000">{cell}</t:table-row>'
    with pytest.raises(DataError, match="limit of 25,000,000 cells"):
        read_data(save_ods(tmp_path / "many.ods", row))


def test_a_workbook_that_unpacks_too_far(tmp_path):
    with zipfile.ZipFile(tmp_path / "bomb.xlsx", "w") as archive:
        archive.writestr("xl/workbook.xml", "")
        archive.filelist[0].file_size = 10**9
    with pytest.raises(DataError, match="unpacked, is larger than the limit of 200 MB"):
        read_data(tmp_path / "bomb.xlsx")
