"""The grammar of circuits, and the step from its parse trees to terms."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any, cast

from lark import Lark, Token, UnexpectedInput, UnexpectedToken, v_args
from lark.exceptions import VisitError
from lark.visitors import Transformer_NonRecursive

from hybridmodels.equations.declarations import Form
from hybridmodels.equations.errors import Line, ModelError, did_you_mean
from hybridmodels.equations.syntax import COEFFICIENT, NAME, NUMBER
from hybridmodels.equations.syntax_tree import Side
from hybridmodels.expressions import Call, Expr, Name, Num

from .atoms import OPERATIONS, ROUTES, Atom, Scheme, identity, route
from .combinators import MAX_WIRES, Term, Trace, WiringError, parallel, rename, sequence

PLAIN = (*OPERATIONS, *ROUTES)
FORMS = {
    "const": "const(2.5)",
    "var": "var(k)",
    "scale": "scale(k), scale(-k) or scale(2.5)",
    "register": "register(x) or register(x, START)",
    "network": "network(A -> B, 2 B -> C)",
    "name": "name(y)",
    "learn": "learn(r, INPUTS) or learn(r, 2, [0, 1], FORM), with mlp, polynomial(2, 3), "
    "monotone(1, -1) or correction as FORM",
    "select": "select(<)",
    "route": "route(INPUTS: 2, 1, 1)",
    "id": "id or id(WIRES)",
    "trace": "trace(CIRCUIT) or trace(CIRCUIT, WIRES)",
}

# Every word and sign is a terminal of its own, so that the terminals that an interactive parser
# accepts can be offered one by one. An atom's type is known from its own tokens.
_GRAMMAR = rf"""
?circuit: row (THEN row)*
?row: part (BESIDE part)*
?part: atom
     | "(" circuit ")"
     | TRACE "(" circuit ["," COUNT] ")"                    -> trace
     | NAME ["[" renaming ("," renaming)* "]"]              -> reference
atom: ({" | ".join(word.upper() for word in PLAIN)})        -> plain
    | ID "(" COUNT ")"                                      -> wires
    | ROUTE "(" COUNT ":" (COUNT ("," COUNT)*)? ")"         -> route
    | (CONST | VAR | SCALE) "(" value ")"                   -> valued
    | REGISTER "(" NAME ["," value] ")"                     -> register
    | NETWORK "(" scheme ("," scheme)* ")"                  -> network
    | LABEL "(" NAME ")"                                    -> worded
    | SELECT "(" COMPARISON ")"                             -> worded
    | LEARN "(" NAME "," COUNT ["," range] ["," form] ")"   -> learn
value: [MINUS] (NUMBER | NAME)
scheme: side ARROW side
side: (species ("+" species)*)?
species: [COEFFICIENT] NAME
range: "[" value "," value "]"
form: NAME ["(" value ("," value)* ")"]
renaming: NAME "=" NAME

{chr(10).join(f'{word.upper()}: "{word}"' for word in sorted({*PLAIN, *FORMS} - {"name"}))}
LABEL: "name"
THEN: ">>"
BESIDE: "@"
MINUS: "-"
ARROW: "<->" | "->"
COMPARISON: /[<>]=?/
COUNT: /[0-9]{{1,9}}/
COEFFICIENT: /{COEFFICIENT}/
NUMBER: /{NUMBER}/
NAME: /{NAME}'*/
%ignore /\s+/
"""


@cache
def parser() -> Lark:
    """LALR, from the rule `circuit`. `parser().parse_interactive()` takes one token at a time."""
    return Lark(_GRAMMAR, parser="lalr", start="circuit")


@v_args(inline=True)
class _Builder(Transformer_NonRecursive):
    """Makes terms of a parse tree, with a method for each rule. `parts` are those named so far."""

    def __init__(self, lines: Sequence[Line], parts: Mapping[str, Term]) -> None:
        super().__init__()
        self.lines, self.parts = lines, parts

    def _error(self, token: Any, cause: str, cure: str) -> ModelError:
        return self.lines[token.line - 1].error(cause, cure, token.column - 1)

    def _wired(self, joints: Sequence[Token], build: Callable[..., Term], *args: Any) -> Term:
        """`build(*args)`, with any `WiringError` pointed at its token in `joints`."""
        try:
            return build(*args)
        except WiringError as error:
            joint = joints[min(error.joint, len(joints) - 1)]
            raise self._error(joint, error.cause, error.cure) from None

    def _atom(self, word: Any, *args: Any) -> Atom:
        return Atom(str(word), args, self.lines[word.line - 1])

    def _count(self, token: Token, least: int = 0, most: int = MAX_WIRES) -> int:
        if not least <= int(token) <= most:
            raise self._error(token, f"{token} is out of range", f"Write {least} to {most:,}.")
        return int(token)

    def circuit(self, *items: Any) -> Term:
        return self._wired(items[1::2], sequence, *items[::2])

    def row(self, *items: Any) -> Term:
        return self._wired(items[1::2], parallel, *items[::2])

    def trace(self, word: Token, body: Term, wires: Token | None) -> Term:
        return self._wired([word], Trace, body, 1 if wires is None else int(wires))

    def reference(self, name: Token, *pairs: Any) -> Term:
        """A part that an earlier line has named, with the renamings in its square brackets."""
        if name not in self.parts:
            cure = f"Define it on an earlier line, or for a value write var({name})."
            near = did_you_mean(name, [*self.parts, *PLAIN, *FORMS])
            raise self._error(name, f"'{name}' is neither an atom nor a part", near + cure)
        part, pairs = self.parts[name], tuple(filter(None, pairs))
        for old, _ in pairs:
            # No name ends in a space, so this changes the part exactly if it has `old`.
            if rename(part, {old: f"{old} "}) == part:
                raise self._error(old, f"'{name}' has no '{old}'", "Write part[OLD = NEW].")
        new = {str(old): str(new) for old, new in pairs}
        return self._wired([name], rename, part, new) if new else part

    def plain(self, word: Token) -> Atom:
        return route(*ROUTES[word]) if word in ROUTES else self._atom(word)

    def wires(self, word: Token, count: Token) -> Atom:
        return identity(self._count(count))

    def route(self, word: Token, inputs: Token, *sources: Token) -> Atom:
        return route(self._count(inputs), (self._count(s, 1, int(inputs)) - 1 for s in sources))

    def valued(self, word: Token, value: Expr) -> Atom:
        return self._atom(word, value)

    def register(self, word: Token, name: Token, start: Expr | None) -> Atom:
        return self._atom(word, str(name), start)

    def network(self, word: Token, *schemes: Scheme) -> Atom:
        """The atom for `network(A -> B, ...)`. Each reaction needs a species on some side."""
        if not all(left or right for left, right, _ in schemes):
            raise self._error(word, "a reaction has no species", f"Write {FORMS['network']}.")
        return self._atom(word, *schemes)

    def worded(self, word: Token, other: Token) -> Atom:
        return self._atom(word, str(other))

    def learn(self, word: Token, name: Token, inputs: Token, limits: Any, form: Any) -> Atom:
        """The atom for `learn(NAME, INPUTS, [LOWER, UPPER], FORM)`.

        The last two are optional, and must hold plain numbers.
        """
        kind = form[0] if form else "kinetic"
        values = [value for value in form[1:] if value is not None] if form else []
        count, cure = self._count(inputs, least=1), f"Write {FORMS['learn']}."
        if not all(isinstance(value, Num) for value in (*(limits or ()), *values)):
            raise self._error(name, f"the settings of '{name}' must be numbers", cure)
        lower, upper = (value.value for value in limits or (Num(0), Num(math.inf)))
        numbers = tuple(value.value for value in values)
        if kind == "polynomial" and numbers:
            chosen = Form("polynomial", numbers)
        elif kind == "monotone" and len(numbers) == count and set(numbers) <= {-1, 0, 1}:
            chosen = Form(trends=tuple(map(int, numbers)) if any(numbers) else ())
        elif kind in ("kinetic", "mlp", "correction") and not numbers:
            chosen = Form(cast(Any, str(kind)))
        else:
            raise self._error(name, f"'{name}' cannot take this form", cure)
        return self._atom(word, str(name), count, lower, upper, chosen)

    def value(self, minus: Token | None, word: Token) -> Expr:
        """An atom's argument as an expression: a number, `inf`, `pi` or a name, perhaps negated."""
        if word.type == "NUMBER" and math.isinf(float(word)):
            raise self._error(word, "this number is too large", "Numbers go up to 1.8e308.")
        if word.type == "NUMBER" or word == "inf":
            return Num(-float(word) if minus else float(word))
        named = Call("pi") if word == "pi" else Name(str(word))
        return Call("neg", (named,)) if minus else named

    def scheme(self, left: Side, arrow: Token, right: Side) -> Scheme:
        return left, right, arrow == "<->"

    def species(self, count: Token | None, name: Token) -> tuple[str | None, str]:
        return str(count) if count else None, str(name)

    def side(self, *items: Any) -> tuple[Any, ...]:
        return items

    range = form = renaming = side


def read_term(lines: Sequence[Line], code: str, parts: Mapping[str, Term]) -> Term:
    """Parse one circuit. `code` is the text of `lines`, with blanks for whatever else they hold."""
    try:
        return _Builder(lines, parts).transform(parser().parse(code))
    except VisitError as error:
        raise error.orig_exc from None
    except UnexpectedInput as error:
        ended = isinstance(error, UnexpectedToken) and error.token.type == "$END"
        stop = len(code.rstrip()) if ended else error.pos_in_stream or 0
        found = re.match(r"\w{1,40}|\S", code[stop:])
        cause = f"unexpected {found[0]!r}" if found else "the circuit ends too early"
        line, column = lines[code.count("\n", 0, stop)], stop - code.rfind("\n", 0, stop) - 1
        raise line.error(cause, _cure(code[max(stop - 200, 0) : stop]), column) from None


def _cure(before: str) -> str:
    """What to suggest for a syntax error, from the text before it."""
    inside = re.search(r"(\w+)\s*(\([^()]*)?$", before)
    if inside and inside[1] in FORMS and not (inside[1] == "trace" and inside[2]):
        return f"Write {FORMS[inside[1]]}."
    return (
        "Join parts with >> in sequence and @ side by side, and close each bracket. Atoms such as "
        "add and exp take their inputs from wires: var(x) >> exp."
    )
