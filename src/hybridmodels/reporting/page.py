"""One self-contained HTML page from sections and pictures. It has no scripts and loads nothing."""

from base64 import b64encode
from collections.abc import Iterable, Mapping
from html import escape

from .sections import Section

_HEAD = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
      content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<style>
body { font: 16px/1.5 system-ui, sans-serif; color: #1c2430; background: #fff;
       max-width: 62rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere }
h1 { font-size: 1.6rem } h2 { font-size: 1.15rem; margin: 2rem 0 .5rem }
p { margin: .4rem 0 }
.scroll { overflow: auto; max-height: 40rem }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; white-space: nowrap }
th, td { text-align: left; padding: .25rem 1.6rem .25rem 0; border-bottom: 1px solid #dde2e8 }
th { color: #566173; font-weight: 600; position: sticky; top: 0; background: #fff }
pre { background: #f4f6f8; padding: .8rem 1rem; white-space: pre-wrap; font-size: .9rem }
.warning p { background: #fff6e0; border-left: 4px solid #e69f00; padding: .4rem .8rem }
img { max-width: 100% }
@media print { .scroll { max-height: none } section { break-inside: avoid } }
</style>"""


def page(title: str, sections: Iterable[Section], pictures: Mapping[str, bytes]) -> bytes:
    """A whole HTML page of the sections and then the `pictures`, which are PNGs by their titles."""
    parts = [_HEAD, _tag("title", title), _tag("h1", title), *map(_section, filter(None, sections))]
    for name, png in pictures.items():
        source = f"data:image/png;base64,{b64encode(png).decode()}"
        image = f'<img alt="{escape(name)}" src="{source}">'
        parts.append(f"<section>{_tag('h2', name)}{image}</section>")
    return "\n".join([*parts, "</html>\n"]).encode(errors="backslashreplace")


def _tag(name: str, text: str) -> str:
    return f"<{name}>{escape(text)}</{name}>"


def _section(section: Section) -> str:
    parts = ['<section class="warning">' if section.warning else "<section>"]
    parts.append(_tag("h2", section.title))
    if table := section.filled():
        rows = ("".join(_tag("td" if i else "th", x) for x in row) for i, row in enumerate(table))
        parts += ['<div class="scroll"><table>', *(f"<tr>{r}</tr>" for r in rows), "</table></div>"]
    if section.code:
        parts.append(_tag("pre", section.code))
    return "\n".join([*parts, *(_tag("p", note) for note in section.notes), "</section>"])
