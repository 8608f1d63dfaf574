"""Find the circuit among the lines of a model."""

import re
from collections.abc import Iterator, Sequence

from hybridmodels.equations.errors import Line
from hybridmodels.equations.syntax import NAME, read, without_comment
from hybridmodels.equations.syntax_tree import Statement

from .combinators import Term
from .grammar import FORMS, PLAIN, read_term
from .lowering import lower

# No other statement starts like this; x(0) = 1 is a start even if x is the word of an atom.
_OPENING = rf"[\s(]*((?:{'|'.join(FORMS)})\s*\((?!0\)\s*=)|{NAME}\s*(>>|@|\[{NAME}\s*=)|\(\s*$)"
_HEAD = re.compile(rf"(\s*({NAME})\s*=)?(?={_OPENING})")
_GOES_ON = re.compile(r"\s*(>>|@|$)")


def read_circuit(lines: Sequence[Line]) -> tuple[tuple[Line, Term] | None, list[Line]]:
    """Split a model's lines into its circuit, as (first line, term) or None, and all the others.

    A circuit may span lines. `NAME = CIRCUIT` defines a part that later ones may use, and the one
    circuit without a name is the model's.
    """
    codes = [without_comment(line.text).rstrip() for line in lines]
    parts: dict[str, Term] = {}
    main: tuple[Line, Term] | None = None
    others: list[Line] = []
    first: Line | None = None  # of all the parts
    end = 0
    while end < len(lines):
        start = end
        line, code = lines[start], codes[start]
        opens_circuit = _HEAD.match(code)
        if not opens_circuit and code.strip() not in (*PLAIN, *parts) and not _leads(codes, start):
            others.append(line)
            end += 1
            continue
        end = _end(codes, start)
        first = first or line
        named = re.match(rf"\s*({NAME})\s*=", code)
        blanks = named.end() if named else 0
        text = " " * blanks + "\n".join(codes[start:end])[blanks:]
        term = read_term(lines[start:end], text, parts)
        if named and named[1] in (*parts, *PLAIN, *FORMS):
            cause = f"'{named[1]}' is already an atom or a part"
            raise line.error(cause, "Choose another name.", named[1])
        if named:
            parts[named[1]] = term
        elif main:
            cure = "Join the two with >> or @, or make a part of one: NAME = ..."
            raise line.error(f"line {main[0].number} already has the model's circuit", cure)
        else:
            main = line, term
    if first and not main:
        cure = f"Add a line that joins them into the model's circuit, if only: {[*parts][-1]}"
        raise first.error("there are parts, but no circuit", cure)
    return main, others


def _leads(codes: Sequence[str], start: int) -> bool:
    """Whether line `start` opens a circuit as a lone word, since the next begins with >> or @."""
    joined = start + 1 < len(codes) and codes[start + 1].lstrip().startswith((">>", "@"))
    return joined and bool(re.fullmatch(rf"\s*({NAME}\s*=)?[\s(]*{NAME}", codes[start]))


def _end(codes: Sequence[str], start: int) -> int:
    """The index of the first line after the circuit that begins at `start`.

    A circuit goes on while a bracket is open, or a line ends or starts with >> or @.
    """
    depth, dangling = 0, True
    for i in range(start, len(codes)):
        if depth <= 0 and not dangling and not _GOES_ON.match(codes[i]):
            return i
        if codes[i]:
            depth += codes[i].count("(") - codes[i].count(")")
            dangling = codes[i].endswith((">>", "@"))
    return len(codes)


def statements(lines: Sequence[Line]) -> Iterator[tuple[Line, Statement]]:
    """Each statement of a model with its line. A circuit is translated into plain statements."""
    main, others = read_circuit(lines)
    if main:
        yield from lower(*main, {word for line in lines for word in re.findall(NAME, line.text)})
    for line in others:
        if statement := read(line):
            yield line, statement
