"""A workbook's cells as plain text and numbers. `workbook.py` runs this file as a process.

calamine holds a sheet as a full rectangle, and aborts when memory runs out. A file of a few
kilobytes can ask for terabytes, so it gets a process of its own, under a cap. This file imports
nothing of ours, which keeps its start short.
"""

import contextlib
import io
import marshal
import re
import sys
import zipfile
from collections import defaultdict
from dataclasses import dataclass, field
from datetime import date, datetime, time, timedelta
from itertools import chain
from typing import Any
from xml.etree import ElementTree

Place = tuple[int, int]
"""A row and a column, from 0."""

_FORMULA = re.compile(
    rb"<(?:\w+:)?c\s([^<>]*)>\s*<(?:\w+:)?f\b[^<>]*(?:/>|>[^<]*</[^<>]*>)"
    rb"\s*(?:<(?:\w+:)?v>([^<]*))?"
)
_ISO_DURATION = re.compile(r"(-?)PT(\d{1,9})H(\d+)M(\d+(?:\.\d+)?)S")
_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
_TYPE = "{urn:oasis:names:tc:opendocument:xmlns:office:1.0}value-type"


@dataclass
class _Marks:
    """What calamine does not tell of a sheet."""

    uncalculated: list[Place] = field(default_factory=list)
    merged: list[tuple[Place, Place]] = field(default_factory=list)
    percentages: bool = False


def _read(data: bytes, sheet: str | int | None, most_cells: int, no_value: str) -> dict[str, Any]:
    """The titles of all sheets, and the contents of `sheet` or of every visible one.

    `no_value` stands in for a formula that was never calculated.
    """
    from python_calamine import CalamineError, SheetTypeEnum, SheetVisibleEnum, load_workbook

    parts = {}
    if data.startswith(b"PK"):
        # zipfile refuses a part that is longer than it states, which was checked. calamine goes on.
        archive = zipfile.ZipFile(io.BytesIO(data))
        parts = {x.filename: archive.open(x).read(x.file_size + 1) for x in archive.filelist}
    is_ods = "content.xml" in parts
    try:
        book = load_workbook(io.BytesIO(data))
    except CalamineError:
        if is_ods:  # of which calamine says only that it is of no known format
            raise ValueError(f"damaged, or over the limit of {most_cells:,} cells") from None
        raise
    sheets = [each for each in book.sheets_metadata if each.typ == SheetTypeEnum.WorkSheet]
    titles = [each.name for each in sheets]
    if sheet is None:
        chosen = [each.name for each in sheets if each.visible == SheetVisibleEnum.Visible]
    else:
        named = [
            each for each in titles if isinstance(sheet, str) and each.lower() == sheet.lower()
        ]
        chosen = named or [each for i, each in enumerate(titles, 1) if str(i) == str(sheet)]
    marks = _ods_marks(parts["content.xml"]) if is_ods else _xlsx_marks(parts)
    del parts
    contents = {}
    for title in chosen:
        found = book.get_sheet_by_name(title, load_merged_cells=not is_ods)
        mark = marks[title]
        corners = [found.end or (0, 0), *mark.uncalculated]
        height, width = (max(each) + 1 for each in zip(*corners))
        most_cells -= height * width
        if most_cells < 0:
            raise MemoryError
        rows: list[list[Any]] = found.to_python(skip_empty_area=False, preserve_errors=True)
        if is_ods or not set(map(type, chain.from_iterable(rows))) <= {str, float}:
            for row in rows:
                row[:] = [x if type(x) is float or x == "" else _plain(x, is_ods) for x in row]
        rows += [[] for _ in range(height - len(rows))]
        for row, column in mark.uncalculated:
            rows[row] += [""] * (width - len(rows[row]))
            rows[row][column] = no_value
        merged = mark.merged if is_ods else found.merged_cell_ranges
        filled = [(i, row) for i, row in enumerate(rows, 1) if row.count("") < len(row)]
        contents[title] = filled, merged, mark.percentages
    return {"titles": titles, "contents": contents}


def _plain(value: object, is_ods: bool) -> str | float:
    """A cell as a float, or as the text that a CSV file would hold for it."""
    if isinstance(value, str):
        if not (is_ods and (match := _ISO_DURATION.fullmatch(value))):
            return value
        hours, minutes, seconds = map(float, match.groups()[1:])
        value = timedelta(hours=hours, minutes=minutes, seconds=seconds) * (-1 if match[1] else 1)
    elif isinstance(value, bool):
        return str(value).upper()
    elif isinstance(value, int):
        return float(value)
    elif isinstance(value, date):
        moment = value if isinstance(value, datetime) else datetime.combine(value, time())
        if moment.year > 1904:
            return str(moment)
        # A duration in the format of a clock or a date, such as 30 hours shown as 6:00.
        value = moment - datetime(1899, 12, 30)
        if moment.year == 1904:  # the calendar of Excel for the Mac
            value = moment - datetime(1904, 1, 1)
        elif not is_ods and value.days == 60:  # Excel has a 29 February 1900, and calamine has not
            return "59 or 60 days; format the cell as [h]:mm"
        elif not is_ods and value.days < 60:
            value -= timedelta(days=1)
    if isinstance(value, timedelta):
        minutes, seconds = divmod(abs(value.total_seconds()), 60)
        sign = "-" if value < timedelta(0) else ""
        return f"{sign}0 days {minutes // 60:.0f}:{minutes % 60:02.0f}:{seconds:09.6f}"
    return str(value)


def _xlsx_marks(parts: dict[str, bytes]) -> defaultdict[str, _Marks]:
    """By the title of each sheet, its formulas without a result and whether it has percentages."""
    marks: defaultdict[str, _Marks] = defaultdict(_Marks)
    if "xl/workbook.xml" not in parts:
        return marks
    book = ElementTree.fromstring(parts["xl/workbook.xml"])
    links = ElementTree.fromstring(parts["xl/_rels/workbook.xml.rels"])
    paths = {x.get("Id"): "xl/" + x.attrib["Target"].removeprefix("/xl/") for x in links}
    # Programs that cannot calculate ask for that to be done on opening, and may store 0 till then.
    stale = any(x.get("fullCalcOnLoad") in ("1", "true") for x in book.findall("{*}calcPr"))
    styles = ElementTree.fromstring(parts.get("xl/styles.xml", b"<none/>"))
    percent = {"9", "10"}  # the built-in formats 0% and 0.00%
    for each in styles.findall("{*}numFmts/*"):
        if each.attrib["formatCode"].endswith("%"):
            percent.add(each.attrib["numFmtId"])
    looks = [
        i for i, x in enumerate(styles.findall("{*}cellXfs/*")) if x.get("numFmtId") in percent
    ]
    for sheet in book.findall("{*}sheets/*"):
        link = next(value for key, value in sheet.items() if key.endswith("}id"))
        xml = parts.get(paths[link], b"")
        mark = marks[sheet.attrib["name"]]
        if looks:
            mark.percentages = not {b"%d" % i for i in looks}.isdisjoint(
                re.findall(rb' s="(\d+)"', xml)
            )
        if b"</f>" in xml or b":f>" in xml:
            mark.uncalculated = _uncalculated(xml, stale)
    return marks


def _uncalculated(xml: bytes, stale: bool) -> list[Place]:
    """The formulas without a result; in a `stale` workbook, also columns of them that are all 0."""
    empty, zeros, calculated = [], [], set()
    for attributes, result in _FORMULA.findall(xml):
        if (result and not stale) or (not result and b'"str"' in attributes):  # which gives ""
            continue
        address = re.search(rb"""\br=["']([A-Z]{1,3})(\d+)""", attributes)
        if not address:
            raise ValueError("its formulas have not been calculated")
        column = sum((x - 64) * 26**i for i, x in enumerate(reversed(address[1]))) - 1
        if result in (b"", b"0"):
            (zeros if result else empty).append((int(address[2]) - 1, column))
        else:
            calculated.add(column)
    return empty + [place for place in zeros if place[1] not in calculated]


def _ods_marks(xml: bytes) -> defaultdict[str, _Marks]:
    """The same for an OpenDocument file, with its merged cells."""
    marks: defaultdict[str, _Marks] = defaultdict(_Marks)
    if not any(word in xml for word in (b"-spanned", b":formula", b'"percentage"')):
        return marks
    mark, row = _Marks(), 0
    for _, element in ElementTree.iterparse(io.BytesIO(xml)):
        if element.tag == _TABLE + "table":
            marks[element.attrib[_TABLE + "name"]] = mark
            mark, row = _Marks(), 0
        elif element.tag == _TABLE + "table-row":
            column = 0
            for cell in element:
                down, across = (
                    int(cell.get(f"{_TABLE}number-{each}-spanned", 1))
                    for each in ("rows", "columns")
                )
                if down * across > 1:
                    mark.merged.append(((row, column), (row + down - 1, column + across - 1)))
                if cell.get(_TABLE + "formula") and not cell.get(_TYPE) and not len(cell):
                    mark.uncalculated.append((row, column))
                mark.percentages |= cell.get(_TYPE) == "percentage"
                column += int(cell.get(_TABLE + "number-columns-repeated", 1))
            row += int(element.get(_TABLE + "number-rows-repeated", 1))
            element.clear()
    return marks


def _main() -> None:
    """Answer the request on standard input. Dying without an answer means "too large"."""
    memory, most_bytes, *request = marshal.loads(sys.stdin.buffer.read())
    if sys.platform != "win32":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        with contextlib.suppress(ValueError):  # a lower cap is in force
            resource.setrlimit(resource.RLIMIT_AS, (memory, memory))
    try:
        answer = marshal.dumps(_read(*request))
    except MemoryError:
        return
    except BaseException as error:  # a panic in calamine is no Exception
        if "limit exceeded" in str(error):  # should that change, the file is refused all the same
            return
        answer = marshal.dumps({"error": str(error)[:200]})
    if len(answer) <= most_bytes:
        sys.stdout.buffer.write(answer)


if __name__ == "__main__":
    import gc

    gc.disable()  # nothing here has cycles, and searching the rows for them doubles the time
    _main()
