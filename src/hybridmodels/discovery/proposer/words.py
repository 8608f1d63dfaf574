"""The words in which circuits are proposed, and which of them may come next.

A proposal is a circuit of type `0 -> 1`: one right-hand side. It reads the variables with `var`,
which also closes the loop once it feeds their register.
"""

import re
from collections.abc import Hashable, Iterable, Iterator, Sequence
from functools import cache
from itertools import count
from typing import Any, NamedTuple

import numpy as np
from lark import Token, UnexpectedInput
from lark.parsers.lalr_interactive_parser import InteractiveParser

from hybridmodels.equations.circuits import Atom, parser
from hybridmodels.equations.circuits.atoms import OPERATIONS
from hybridmodels.expressions import Call, Expr, Name, Num

VARIABLES = ("x0", "x1", "x2", "x3", "x4", "x5")
CONSTANT = Name("c")  # each one that is written is a constant of its own
LENGTH, _BRACKETS = 56, 3

_SOURCES: dict[Expr, str] = {
    **{Name(name): f"var({name})" for name in (*VARIABLES, "c")},
    **{Num(n): f"const({n})" for n in (1, 2)},
}
_ATOMS = ("add", "subtract", "multiply", "divide", "power", "negate")
_ATOMS += ("exp", "log", "sqrt", "sin", "cos", "tanh", "abs")
WORDS = (
    "",
    *_SOURCES.values(),
    *(f"@ {source}" for source in _SOURCES.values()),
    *("@ (", ")", ">> scale(c)"),
    *(f">> {atom}" for atom in _ATOMS),
)
END = 0
FINISHED = 1  # the state after the end
Words = tuple[int, ...]
"""Places in `WORDS`, without the end."""

_PLACE = {word: place for place, word in enumerate(WORDS)}
_VALUE = {joint + text: expr for expr, text in _SOURCES.items() for joint in ("", "@ ")}
_ATOM_OF = {OPERATIONS[atom][0]: atom for atom in _ATOMS}


def words_of(expr: Expr) -> Words:
    """The circuit that computes `expr`. Names that are not `VARIABLES` are constants."""

    def write(node: Expr) -> list[str]:
        if not isinstance(node, Call):
            return [_SOURCES[node] if isinstance(node, Num) else _SOURCES.get(node, "var(c)")]
        first, *others = map(write, node.args)
        if node.op == "*" and first == ["var(c)"]:
            return [*others[0], ">> scale(c)"]
        for other in others:
            first += [f"@ {other[0]}"] if len(other) == 1 else ["@ (", *other, ")"]
        return [*first, f">> {_ATOM_OF[node.op]}"]

    return tuple(_PLACE[word] for word in write(expr))


def expression_of(words: Words) -> Expr:
    """What the circuit computes. The wires form a stack, which is far quicker than parsing."""
    wires: list[Expr] = []
    for word in map(WORDS.__getitem__, words):
        if word in _VALUE:
            wires.append(_VALUE[word])
        elif word == ">> scale(c)":
            wires[-1] = Call("*", (CONSTANT, wires[-1]))
        elif word.startswith(">>"):
            op, inputs = OPERATIONS[word[3:]]
            wires[-inputs:] = [Call(op, tuple(wires[-inputs:]))]
    return wires[0]


def circuit_text(words: Words, order: int = 0) -> str:
    """The circuit as text, with constants `c1`, `c2`, ..., and `order` registers for `x0`."""
    numbers = count(1)
    text = " ".join(WORDS[word] for word in words).replace("( ", "(").replace(" )", ")")
    text = re.sub(r"\(c\)", lambda _: f"(c{next(numbers)})", text)
    return text + "".join(f" >> register({name})" for name in reversed(VARIABLES[:order]))


def trimmed(row: Iterable[int]) -> Words:
    """The words of a row, without the ends that pad it."""
    return tuple(word for word in row if word != END)


class Rules(NamedTuple):
    """Every state that a circuit can be in while it is written. 0 is the start, 1 the end."""

    after: Any  # (states, words): the next state, or -1
    needs: Any  # (states, words): the fewest words that finish the circuit this way
    reads: Any  # (words,): how many variables there must be

    def allowed(self, state: Any, position: Any, variables: Any) -> Any:
        """Which words may stand at `position`, so that the circuit can still end in time."""
        in_time = self.needs[state] <= (LENGTH - position)[..., None]
        return in_time & (self.reads <= variables[..., None])


@cache
def rules() -> Rules:
    """What Lark's interactive parser and the wire types accept, asked once for each state."""
    after = _transitions()
    # The fewest words from each state to the end. The last entry is for -1, which never gets there.
    left = np.full(len(after) + 1, 2 * LENGTH, np.int32)
    left[FINISHED] = 0
    for _ in range(LENGTH):
        left[:-1] = np.minimum(left[:-1], 1 + left[after].min(1))
    reads = [next((i + 1 for i, x in enumerate(VARIABLES) if x in word), 0) for word in WORDS]
    return Rules(after, left[after] + 1, np.array(reads, np.int32))


def _transitions() -> np.ndarray:
    """The next state for each state and word, or -1, by a breadth-first search from the start."""
    states: list[tuple[InteractiveParser, _Wires] | None] = [
        (parser().parse_interactive(), _Wires()),
        None,
    ]
    numbers: dict[Hashable, int] = {}

    def following(before: InteractiveParser, wires_before: _Wires, word: str) -> int:
        wires = _wires_after(wires_before, word)
        parsed = None if wires is None else _parsed_after(before, word)
        if wires is None or parsed is None:
            return -1
        if word == WORDS[END]:
            return FINISHED
        # Once the parser has looked past an atom, it no longer matters which one that was.
        ahead = _parsed_after(parsed, "@") or parsed
        key = tuple(ahead.parser_state.state_stack), wires
        if key not in numbers:
            numbers[key] = len(states)
            states.append((parsed, wires))
        return numbers[key]

    rows = []
    for state in states:  # which grows meanwhile
        if state is None:  # after the end, only the end may follow
            rows.append([FINISHED] + [-1] * (len(WORDS) - 1))
        else:
            rows.append([following(*state, word) for word in WORDS])
    return np.array(rows, np.int32)


class _Wires(NamedTuple):
    """How many brackets are open, each beside one wire, and the outputs so far in the last."""

    brackets: int = 0
    outputs: int = 0
    number: bool = False  # whether its one output is a plain number


def _wires_after(wires: _Wires, word: str) -> _Wires | None:
    """The wires after one more word, or None if its type does not fit.

    Numbers alone are never computed with, which rules out log(-2).
    """
    brackets, outputs, number = wires
    if word.startswith(">>"):
        atom = Atom(word[3:].removesuffix("(c)"))
        return _Wires(brackets, atom.outputs) if atom.inputs == outputs and not number else None
    if word in ("", ")"):
        return _Wires(brackets - 1, 2) if outputs == 1 and not (number and word) else None
    if outputs == 2 or (number and "const" in word):  # no atom here takes a third wire
        return None
    if word == "@ (":
        return _Wires(brackets + 1) if brackets < _BRACKETS else None
    return _Wires(brackets, outputs + 1, word.startswith("const"))


def _parsed_after(state: InteractiveParser, word: str) -> InteractiveParser | None:
    """A copy of the parser that has read one more word, or None if it refuses it."""
    state = state.copy(deepcopy_values=False)
    try:
        for token in _tokens(word, state):
            state.feed_token(token)
    except UnexpectedInput:
        return None
    return state


def _tokens(word: str, state: InteractiveParser) -> Iterator[Token]:
    """The tokens of a word. As in Lark's lexer, a terminal that the parser can use wins."""
    for text in re.findall(r"\w+|>>|\S", word):
        names = _terminals(text)
        yield Token(next((name for name in names if name in state.choices()), names[0]), text)
    if not word:
        yield Token("$END", "")


@cache
def _terminals(text: str) -> Sequence[str]:
    """The names of the terminals that match the text, fixed strings before patterns."""
    fixed_first = sorted(parser().terminals, key=lambda terminal: terminal.pattern.type != "str")
    return [each.name for each in fixed_first if re.fullmatch(each.pattern.to_regexp(), text)]
