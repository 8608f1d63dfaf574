"""Follow a page of the manual as a reader would.

A block after a sentence that ends in "`NAME.EXT`:" is a file to save. Blocks of `sh` and `python`
are run, and a block of `text` shows some of the lines that the last of those printed.
"""

import contextlib
import io
import re
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from typer.testing import CliRunner

from hybridmodels.cli import app

DOCS = Path(__file__).parents[1]
_BLOCK = re.compile(r"(?:`([\w-]+\.\w+)`:\n\n)?^```(\w*)\n(.*?)^```$", re.S | re.M)


class Block(NamedTuple):
    file: str
    language: str
    text: str


class Session(NamedTuple):
    printed: dict[str, str]
    """The output of each command, and of each block of Python."""
    variables: dict[str, Any]
    excerpts: list[tuple[str, str]]
    """Each block of `text`, with the output that it is from."""


def blocks(page: Path) -> list[Block]:
    return [Block(*found) for found in _BLOCK.findall(page.read_text(encoding="utf-8"))]


def commands(block: Block) -> Iterator[list[str]]:
    """The arguments of each `hybridmodels` command."""
    for line in block.text.replace("\\\n", "").splitlines():
        if line.startswith("hybridmodels "):
            yield shlex.split(re.sub(r"\s+# .*", "", line))[1:]


def follow(page: Path, folder: Path, plots: bool = True) -> Session:
    """Run the page in `folder`, with the files of all pages, since pages share them."""
    for other in DOCS.glob("*.md"):
        for block in blocks(other):
            if block.file:
                (folder / block.file).write_text(block.text, encoding="utf-8")
    session, last = Session({}, {}, []), ""
    with contextlib.chdir(folder):
        for block in blocks(page):
            if block.language == "sh":
                last = ""
                for words in commands(block):
                    quick = ["--no-plot"] if "--out" in words and not plots else []
                    result = CliRunner().invoke(app, words + quick, catch_exceptions=False)
                    if result.exit_code:
                        raise RuntimeError(f"{shlex.join(words)} failed:\n{result.output}")
                    session.printed[shlex.join(words)] = result.stdout
                    last += result.stdout
            elif block.language == "python":
                with contextlib.redirect_stdout(io.StringIO()) as stream:
                    exec(compile(block.text, page.name, "exec"), session.variables)
                session.printed[block.text] = last = stream.getvalue()
            elif block.language == "text":
                session.excerpts.append((block.text, last))
    return session
