"""A report as HTML, for a page or a notebook. It has no scripts and loads nothing."""

from base64 import b64encode
from collections.abc import Callable, Iterable
from html import escape
from typing import NamedTuple

from .sections import Answer, Section, printable

# Every rule is confined to the report's own element, since a notebook shares its styles with it.
_RULES = {
    "": "font: 15px/1.5 system-ui, sans-serif; color: #1c2430; background: #fff; max-width: 62rem;"
    " margin: 0 auto; padding: .5rem 1rem 1rem; overflow-wrap: anywhere; text-align: left",
    "h1": "font-size: 1.5em; font-weight: 700; margin: .6em 0",
    "h2": "font-size: 1.15em; font-weight: 700; margin: 1.6em 0 .4em",
    "p": "margin: .4em 0",
    "img": "max-width: 100%; height: auto; background: #fff",
    "pre": "background: #f4f6f8; color: inherit; padding: .8em 1em; white-space: pre-wrap;"
    " font-size: .9em",
    ".scroll": "overflow: auto; max-height: 40em",
    "table": "border-collapse: collapse; font-variant-numeric: tabular-nums; font-size: 1em;"
    " margin: 0; color: inherit",
    "table tbody tr:nth-child(n)": "background: none",  # as specific as a notebook's stripes
    "th, td": "text-align: left; vertical-align: top; white-space: nowrap;"
    " padding: .25em 1.6em .25em 0; border-bottom: 1px solid #dde2e8",
    "th": "color: #566173; font-weight: 600; position: sticky; top: 0; background: #fff",
    ".warning p": "background: #fff6e0; border-left: 4px solid #e69f00; padding: .4em .8em",
    ".answer": "border-left: 6px solid var(--ink); background: var(--wash); padding: .7em 1em",
    ".answer h2": "margin: 0 0 .3em; font-size: 1.3em; color: var(--ink)",
    ".answer td": "border: 0; padding: .1em .8em .1em 0",
    ".answer td:first-child": "color: var(--ink); font-weight: 700",
    ".answer td:nth-child(2)": "font-weight: 600",
    ".answer td:last-child": "white-space: normal",
    ".answer ul": "margin: .5em 0 0; padding-left: 1.2em",
    ".good": "--ink: #00664a; --wash: #edf8f3",
    ".doubt": "--ink: #8a5a00; --wash: #fff6e0",
    ".bad": "--ink: #b02a00; --wash: #fdeee8",
    ".open": "--ink: #566173",
}
_STYLE = "\n".join(
    ", ".join(f"div.hybridmodels {part}" for part in selector.split(", ")) + f" {{ {rule} }}"
    for selector, rule in _RULES.items()
)
_HEAD = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
      content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<style>
body { margin: 0; background: #fff }
@media print { .scroll { max-height: none !important } section { break-inside: avoid } }
</style>"""
_MARKS = {"good": "✓", "doubt": "!", "bad": "✗", "open": "·"}
_MOST_IN_ANSWER = 3  # warnings; more would push the curves off the first screen


class Picture(NamedTuple):
    title: str
    png: bytes
    width: int
    """In the pixels of a page, so that text has one size in all pictures."""


Part = Answer | Section | Picture


def page(title: str, parts: Iterable[Part], tidy: Callable[[str], str] = str) -> bytes:
    """A whole page. Every text goes through `tidy`."""
    lines = (
        _HEAD,
        f"<title>{escape(tidy(title))}</title>",
        fragment(title, parts, tidy),
        "</html>\n",
    )
    return "\n".join(lines).encode(errors="backslashreplace")


def fragment(title: str, parts: Iterable[Part], tidy: Callable[[str], str] = str) -> str:
    """One element with its styles. Its classes tell MathJax that a `$` in it is only text."""

    def tag(name: str, text: str) -> str:
        return f"<{name}>{escape(tidy(text) if name == 'pre' else printable(tidy(text)))}</{name}>"

    lines = ['<div class="hybridmodels tex2jax_ignore mathjax_ignore">', f"<style>{_STYLE}</style>"]
    lines += [tag("h1", title)] if title else []
    for part in filter(None, parts):
        if isinstance(part, Picture):
            source = f"data:image/png;base64,{b64encode(part.png).decode()}"
            image = f'<img alt="{escape(part.title)}" width="{part.width}" src="{source}">'
            lines.append(f"<section>{tag('h2', part.title)}{image}</section>")
        else:
            lines += _answer(part, tag) if isinstance(part, Answer) else _section(part, tag)
    return "\n".join([*lines, "</div>"])


def _answer(answer: Answer, tag: Callable[[str, str], str]) -> list[str]:
    lines = [f'<section class="answer {answer.grade}">', tag("h2", answer.headline), "<table>"]
    for grade, topic, text in answer.checks:
        cells = "".join(tag("td", cell) for cell in (_MARKS[grade], topic, text))
        lines.append(f'<tr class="{grade}">{cells}</tr>')
    lines.append("</table>")
    first, rest = answer.warnings[:_MOST_IN_ANSWER], answer.warnings[_MOST_IN_ANSWER:]
    if first:
        lines += ["<ul>", *(tag("li", warning) for warning in first), "</ul>"]
    if rest:
        lines += ["<details>", tag("summary", f"{len(rest)} more")]
        lines += ["<ul>", *(tag("li", warning) for warning in rest), "</ul></details>"]
    return [*lines, "</section>"]


def _section(section: Section, tag: Callable[[str, str], str]) -> list[str]:
    lines = ['<section class="warning">' if section.warning else "<section>"]
    lines.append(tag("h2", section.title))
    if table := section.filled():
        rows = ("".join(tag("td" if i else "th", x) for x in row) for i, row in enumerate(table))
        lines += ['<div class="scroll"><table>', *(f"<tr>{r}</tr>" for r in rows), "</table></div>"]
    if section.code:
        lines.append(tag("pre", section.code))
    return [*lines, *(tag("p", note) for note in section.notes), "</section>"]
