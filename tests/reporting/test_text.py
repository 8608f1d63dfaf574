import csv
import io
from html.parser import HTMLParser

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from hybridmodels.reporting.page import Picture, page
from hybridmodels.reporting.planning import plan_sections
from hybridmodels.reporting.sections import Answer, Check, Section, as_text, printable, show
from hybridmodels.reporting.spreadsheet import write_csv

TEXT = st.lists(st.sampled_from([*"<>&\"'=+-@ \t\r\n\x1b1aµ", "<b>", "[red]", "</pre>"])).map(
    "".join
)


def everywhere(text):
    return [Section(f"t{text}", [text], [[f"c{text}"]], [text], f"x{text}")]


def tags(html):
    found, parser = [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: found.append((tag, [*dict(attributes)]))
    parser.feed(html.decode())
    return found


@given(TEXT)
def test_text_adds_nothing_to_the_structure_of_a_page(text):
    def whole(text):
        answer = Answer("good", text, [Check("bad", text, text)], [text] * 5)
        return page(f"t{text}", [answer, Picture(text, b"", 1), *everywhere(text)])

    assert tags(whole(text)) == tags(whole(""))


@given(TEXT)
def test_text_cannot_steer_a_terminal(text):
    assert as_text(everywhere(text)).replace("\n", "").isprintable()


@given(TEXT)
def test_text_is_never_a_formula(text):
    write_csv(file := io.StringIO(), {text: [text], "x": [-1.5]})
    header, row = csv.reader(io.StringIO(file.getvalue()))
    assert row == [header[0], "-1.5"]
    assert not row[0].lstrip().startswith(tuple("=+-@")) or row[0].lstrip()[1:].isdigit()


def test_a_terminal_shows_markup_as_it_stands(capsys, monkeypatch):
    monkeypatch.setattr("sys.stdout.isatty", lambda: True)
    show(everywhere("[red]:smile:[/x]"))
    assert capsys.readouterr().out.count("[red]:smile:[/x]") == 5


def test_empty_columns_and_sections_are_left_out():
    table = Section("T", ("name", "se", "value"), [("alpha", "", "1"), ("b", "", "2")])
    assert as_text([Section("Empty"), table]) == "T\n  name   value\n  alpha  1\n  b      2"


def test_a_design_may_gain_more_than_a_float_can_hold():
    proposal = {"inputs": {}, "times": [1.0], "gain": 1000.0, "expected_se": {}}
    plan = {"experiments": [proposal], "se": {}, "measure": [], "about": [], "like": "a"}
    assert "by 1.97e+434." in plan_sections(plan | {"warnings": []})[0].notes[1]


@given(st.lists(TEXT, min_size=1))
def test_the_csv_module_reads_back_each_cell(texts):
    write_csv(file := io.StringIO(), {"a,b": np.array(texts, object)})
    header, *rows = csv.reader(io.StringIO(file.getvalue()))
    assert header == ["a,b"]
    assert [cell.lstrip("'") for (cell,) in rows] == [printable(x).lstrip("'") for x in texts]


def test_arrays_are_written_as_their_lists_would_be():
    columns = {"x": np.array([0.1, np.nan]), "y": np.array([1 / 3, 2]), "z": np.array(["=1", "a"])}
    write_csv(file := io.StringIO(), {name: np.tile(x, 5001) for name, x in columns.items()})
    assert file.getvalue() == "x,y,z\n" + "0.1,0.3333333333333333,'=1\n,2.0,a\n" * 5001
