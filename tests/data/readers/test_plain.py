"""The short cut through long files must never read them differently."""

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from hybridmodels.data import DataError, read_data
from hybridmodels.data.readers import delimited, plain

ROWS = 60
CELLS = [
    "", " ", "NA", "nan", "inf", "<2", '"1,5"', '"3"', "1_0", " 7 ", "1e3", "0x10", "1d3", "+.5",
    "1,2", "Total", "# note", "1.234.567", "\u0663", "2 mM", "1:30:00", "01", "5\n", "5\r",
    ">9", "OVRFLW", "-1", "1e999", "µ", "a remark that is longer than the others", " a",
]  # fmt: skip
LINES = ["", ",,,", "# note", "experiment,time,A,B", "Total,9,1,2", "mean,,1,2", "7,1", "7,1,2,3,"]


def rows():
    return [[f"0{i // 20}", f"{i % 20 / 4}", f"{i / 8:.3f}", f"{-i}e-2"] for i in range(ROWS)]


def seen(path, **options):
    try:
        data = read_data(path, **options)
    except DataError as error:
        return str(error)
    arrays = [data.offsets, data.time, data.lines, *data.columns.values(), *data.below.values()]
    arrays += data.above.values()
    return data.names, data.notes, data.units, data.unreadable, [x.tobytes() for x in arrays]


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("plain") / "runs.csv"


@pytest.fixture(scope="module", autouse=True)
def short_head():
    with pytest.MonkeyPatch.context() as patch:
        for module in (delimited, plain):
            patch.setattr(module, "HEAD_ROWS", 30)
        yield


def test_a_plain_file_is_not_split_cell_by_cell(path, monkeypatch):
    path.write_text('Title\n"experiment",time,A,B\n' + "".join(",".join(r) + "\n" for r in rows()))
    monkeypatch.delattr(delimited, "chosen_table")
    data = read_data(path)
    assert data.names == ("00", "01", "02") and data.lines[-1] == ROWS + 2
    np.testing.assert_array_equal(data.columns["A"], np.arange(ROWS) / 8)


places = st.sampled_from([0, 1, 20, 27, 28, 29, 45, ROWS - 1, ROWS])


@settings(max_examples=400)
@example([], [(ROWS, "Total,9,1,2")], "\n", "", None, ",")
@given(
    st.lists(st.tuples(places, st.integers(0, 3), st.sampled_from(CELLS)), max_size=2),
    st.lists(st.tuples(places, st.sampled_from(LINES)), max_size=1),
    st.sampled_from(["\n", "\n", "\r\n", "\r"]),
    st.sampled_from(["", "Title\n\n", "sep=,\n"]),
    st.sampled_from([None, None, None, ".", ","]),
    st.sampled_from(",\t"),
)
def test_any_file_is_read_as_without_the_short_cut(
    path, cells, inserted, end, above, decimal, mark
):
    table = rows()
    for row, column, cell in cells:
        table[row % ROWS][column] = cell
    lines = [",".join(row) for row in table]
    for place, line in inserted:
        lines.insert(place, line)
    text = above + end.join(["experiment,time,A,B", *lines, ""])
    path.write_bytes(text.replace(",", mark).encode())
    quick = seen(path, decimal=decimal)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(delimited, "plain_table", lambda *args: None)
        assert quick == seen(path, decimal=decimal)
