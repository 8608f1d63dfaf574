"""A result is described once, as sections. The console and the HTML report both show those."""

import sys
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from decimal import Decimal
from typing import Literal, NamedTuple

MOST_ROWS, MOST_ROWS_IN_REPORT = 20, 2000
"""Longer lists, such as the values of one constant by experiment, are condensed."""
_WIDTH = 100


class Section(NamedTuple):
    """A title, a table, and sentences under it. Everything is plain text; any part may be empty."""

    title: str
    header: Sequence[str] = ()
    rows: Sequence[Sequence[str]] = ()
    notes: Sequence[str] = ()
    code: str = ""
    """Lines that are shown as they stand, such as equations."""
    warning: bool = False

    def __bool__(self) -> bool:
        return bool(self.rows or self.notes or self.code)

    def filled(self) -> list[list[str]]:
        """The header and the rows, without the columns that are empty in every row."""
        kept = [i for i in range(len(self.header)) if any(row[i] for row in self.rows)]
        return [[printable(row[i]) for i in kept] for row in (self.header, *self.rows) if kept]


Grade = Literal["good", "doubt", "bad", "open"]


class Check(NamedTuple):
    grade: Grade
    topic: str
    text: str


class Answer(NamedTuple):
    """Whether a result can be trusted, and why."""

    grade: Grade
    headline: str
    checks: Sequence[Check]
    warnings: Sequence[str]


def number(value: float | Decimal | None, digits: int = 6) -> str:
    """With so many significant digits; empty for None."""
    return "" if value is None else f"{value:.{digits}g}"


def printable(text: str) -> str:
    """Users' text with its control characters spelled out, so that it cannot steer a terminal."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else " " if c.isspace() else repr(c)[1:-1] for c in text)


def _lines(sections: Iterable[Section]) -> Iterator[tuple[str, str]]:
    """The sections as lines of text, each with its Rich style. Tables keep their full width."""
    for i, section in enumerate(filter(None, sections)):
        if i:
            yield "", ""
        yield printable(section.title), "bold yellow" if section.warning else "bold"
        table = section.filled()
        widths = [max(map(len, column)) for column in zip(*table)]
        for j, row in enumerate(table):
            yield "  " + "  ".join(map(str.ljust, row, widths)).rstrip(), "" if j else "dim"
        for line in section.code.splitlines():
            yield "  " + printable(line), ""
        for note in section.notes:
            lead = "  - " if section.warning else "  "
            for line in textwrap.wrap(
                printable(note),
                _WIDTH,
                initial_indent=lead,
                subsequent_indent="    ",
                break_long_words=False,
                break_on_hyphens=False,
            ):
                yield line, ""


def as_text(sections: Iterable[Section]) -> str:
    return "\n".join(line for line, _ in _lines(sections))


def show(sections: Iterable[Section]) -> None:
    """Print to standard output, in colour if that is a terminal."""
    if not sys.stdout.isatty():
        print(as_text(sections))
        return
    from rich.console import Console

    console = Console()
    for line, style in _lines(sections):
        console.out(line, style=style, highlight=False)
