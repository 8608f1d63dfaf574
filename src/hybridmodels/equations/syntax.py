"""The grammar: from one line of text to a statement, with its expressions as trees."""

import math
import re
from functools import cache, reduce
from typing import Any

from lark import Lark, Token, Transformer, UnexpectedInput, UnexpectedToken, v_args

from hybridmodels.expressions import (
    COMPARISONS,
    FUNCTIONS,
    OPERATORS,
    Call,
    Expr,
    Name,
    Num,
    is_call,
)
from hybridmodels.expressions.printing import NAME

from .conditions import joined
from .declarations import EXPERIMENT, Algebraic, Distribution, Dose, Event
from .endpoints import ENDPOINTS
from .errors import Line
from .hints import function_cure, syntax_cure
from .syntax_tree import (
    Assignments,
    DefinitionStatement,
    DiffusionStatement,
    EquationStatement,
    EquilibrateStatement,
    FitEntry,
    FitStatement,
    HoldStatement,
    LearnEntry,
    LearnStatement,
    Limits,
    NoiseStatement,
    PriorStatement,
    RandomStatement,
    ReactionStatement,
    Side,
    StartStatement,
    Statement,
)

MAX_LINE = 100_000
MAX_NESTING = 100

QUOTED = r"`[^`]*`"
ANY_NAME = rf"(?:{NAME}|{QUOTED})"
NUMBER = r"([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?"
COEFFICIENT = r"[0-9]{1,30}\/[1-9][0-9]{0,30}|([0-9]{0,30}\.)?[0-9]{1,30}(e-[0-9][0-9]?)?"

# A keyword is one only where a statement of its kind follows, so all are also ordinary names.
_GRAMMAR = rf"""
?statement: side ARROW side [":" sum]                -> reaction
          | DERIVATIVE "=" sum                       -> derivative
          | NAME "=" sum                             -> assignment
          | NAME "(" sum ")" "=" sum                 -> initial
          | _FIT constant ("," constant)*            -> fit
          | _LEARN unknown ("," unknown)*            -> learn
          | _RANDOM words [per] [CORRELATED]         -> random
          | _RANDOM words CORRELATED per             -> per_last
          | _NOISE words "=" distribution            -> noise
          | _PRIOR words "=" distribution            -> prior
          | _ADD sum _TO NAME timing*                -> add
          | _EVENT condition _THEN settings          -> event
          | _SOLVE NAME ":" sum "=" sum              -> algebraic
          | _HOLD words                              -> hold
          | _DIFFUSION NAME "=" sum                  -> diffusion
          | _EQUILIBRATE [_WHEN expression] [_WITH settings] [_THEN settings] -> equilibrate

side: (species ("+" species)*)? | _NOTHING
species: [COEFFICIENT "*"?] NAME
constant: NAME ["=" sum] [range] [per]
        | NAME ["=" sum] per range                   -> range_last
per: _PER NAME
unknown: NAME "(" words ")" option*
option: range                                        -> limits_option
      | _AS distribution                             -> form_option
      | _NEAR sum                                    -> near_option
      | _AND_TREND? TREND _IN NAME (_AND_INPUT NAME)* -> trend_option
timing: _AT sums                                     -> at
      | TIMING sum                                   -> timed
      | STEADY                                       -> timed
range: _IN "[" sum "," sum "]"
distribution: NAME ["(" [sums] ")"]
words: NAME ("," NAME)*
sums: sum ("," sum)*
settings: NAME "=" sum ("," NAME "=" sum)*
?condition: conjunction | condition OR conjunction   -> logic
?conjunction: test | conjunction AND test            -> logic
?test: sum COMPARE sum                               -> binary
     | "(" condition ")"

?expression: sum | sum COMPARE sum                   -> binary
?sum: product | sum SIGN product                     -> binary
?product: signed | product TIMES signed              -> binary
?signed: power | SIGN signed                         -> sign
?power: atom | atom POWER signed                     -> binary
?atom: NUMBER | NAME
     | "(" sum ")"                                   -> group
     | NAME "(" (expression ("," expression)*)? ")"  -> call

_FIT.2: /fit(?=\s+[\w`])/
_LEARN.2: /learn(?=\s+[\w`])/
_RANDOM.2: /random(?=\s+[\w`])/
_NOISE.2: /noise(?=\s+[\w`])/
_PRIOR.2: /prior(?=\s+[\w`])/
_HOLD.2: /hold(?=\s+[\w`])/
_DIFFUSION.2: /diffusion(?=\s+[\w`])/
_ADD.2: /add\b(?=[^=:]*\bto\s|\s+[\w(`])/
_EQUILIBRATE.2: /equilibrate(?=$|\s+\w)/
_SOLVE.2: /solve(?=\s+[\w`])/
_EVENT.2: /when\b(?!\s*['=])(?=.*then\s+[\w`])/
AND: /and\b/
OR: /or\b/
_WHEN: /when\b/
_WITH: /with\b/
_THEN: /then\b/
_TO: /to\b/
_AT: /at\b/
TIMING: /(over|every|until)\b/
STEADY: /steady\b/
_IN: /in\b/
_AS: /as\b/
_NEAR: /near\b/
TREND: /(in|de)creasing\b/
_AND_INPUT.2: /,(?=\s*(?!(in|de)creasing\s+in\b){ANY_NAME}'*(?![\w'])(?!\s*\())/
_AND_TREND.2: /(,|and\b)(?=\s*(in|de)creasing\s+in\b)/
_PER: /per\b/
CORRELATED: /correlated\b/
DERIVATIVE.2: /d{ANY_NAME}\s*\/\s*dt\b/
_NOTHING.2: /∅|0(?=\s*($|[-<:→⟶↔⇌⇄]))/
ARROW: /<--?>|--?>|[→⟶↔⇌⇄]/
COEFFICIENT: /{COEFFICIENT}/
NUMBER: /{NUMBER}/
NAME: /{ANY_NAME}'*/
COMPARE: /[<>]=?|[≤≥]/
SIGN: /[-+]/
TIMES: /\*(?!\*)|\//
POWER: /\^|\*\*/
%ignore /\s+/
"""

# What word processors put in. One character for one, so that a caret stays in its place.
_PLAIN = str.maketrans(
    "\u2212\u2013\u2011\u00d7\u00b7\u22c5\u2217\u00f7\u2019\u2032\u200b\ufeff", "---****/''  "
)
_SPELLINGS = {"**": "^", "≤": "<=", "≥": ">="}


class _SyntaxError(Exception):
    """A cause, a cure and an offset, from code that does not know the line."""


def _tree(item: Expr | Token) -> Expr:
    """The tree of a token, or the item itself if it is a tree already.

    Numbers and names stay tokens until they are used, which tells -2 from -(2).
    """
    if not isinstance(item, Token):
        return item
    if item.type == "NUMBER" and math.isinf(float(item)):
        raise _SyntaxError("this number is too large", "Numbers go up to 1.8e308.", item.start_pos)
    if item.type == "NUMBER" or item == "inf":
        return Num(float(item))
    return Call("pi") if item == "pi" else Name(str(item))


def _unquoted(name: Token) -> Token:
    """A name without its backticks."""
    if not name.startswith("`"):
        return name
    _, inside, primes = name.split("`")
    if (
        not inside
        or inside != inside.strip()
        or inside.endswith(("'", "(0)"))
        or not inside.isprintable()
    ):
        cure = "A name is not empty, and does not end in a space, a prime or (0)."
        raise _SyntaxError(f"{name} cannot be a name", cure, name.start_pos)
    return name.update(value=inside + primes)


def _optional_tree(item: Expr | Token | None) -> Expr | None:
    return None if item is None else _tree(item)


def _usage(function: str) -> str:
    return f"Write {function}({', '.join(OPERATORS[function].arguments)})."


def _endpoint(op: str, args: tuple[Expr, ...], at: int | None) -> Expr:
    count, usage = len(ENDPOINTS[op]), f"Write {op}({', '.join(ENDPOINTS[op])})."
    if len(args) != count and (len(args), count) != (1, 3):
        cause = f"{op} takes {count} argument{'s' * (count > 1)}, not {len(args)}"
        raise _SyntaxError(cause, usage, at)
    if any(is_call(arg, *COMPARISONS) != (op == "time_when") for arg in args):
        cause = "takes a comparison" if op == "time_when" else "takes no comparison"
        raise _SyntaxError(f"{op} {cause}", usage, at)
    return Call(op, args)


def _plain(item: Any) -> Any:
    return str(item) if isinstance(item, Token) else item


@v_args(inline=True)
class _StatementBuilder(Transformer):
    """Lark calls the method of each rule with its children, and None for a part left out."""

    def binary(self, left: Expr, op: Token, right: Expr) -> Expr:
        return Call(_SPELLINGS.get(op, str(op)), (_tree(left), _tree(right)))

    def sign(self, op: Token, item: Expr | Token) -> Expr:
        """A unary + or -. A minus directly before a number becomes part of that number."""
        tree = _tree(item)
        if op == "+":
            return tree
        if isinstance(item, Token) and isinstance(tree, Num):
            return Num(-tree.value)
        return Call("neg", (tree,))

    def group(self, item: Expr) -> Expr:
        return _tree(item)

    def call(self, name: Token, *items: Expr) -> Expr:
        """The tree for `name(items)`, once the function and its arguments are checked.

        `A(0)` is the name of a start, and `min(a, b, c)` becomes nested calls of two arguments.
        """
        op, args, at = str(name), tuple(map(_tree, items)), name.start_pos
        if op not in FUNCTIONS:
            if args == (Num(0),):
                return Name(f"{op}(0)")
            if op in ENDPOINTS:
                return _endpoint(op, args, at)
            raise _SyntaxError(f"unknown function '{op}'", function_cure(op), at)
        operator = OPERATORS[op]
        count = operator.arity
        chained = operator.associative and len(args) > count
        if len(args) != count and not chained:
            cause = f"{op} takes {count} argument{'s' * (count > 1)}, not {len(args)}"
            raise _SyntaxError(cause, _usage(op), at)
        for place, arg in enumerate(args):
            if is_call(arg, *COMPARISONS) != (op == "if" and place == 0):
                cause = "a comparison belongs first in an if, and only there"
                raise _SyntaxError(cause, _usage("if"), at)
        return reduce(lambda a, b: Call(op, (a, b)), args) if chained else Call(op, args)

    def sums(self, *items: Expr) -> tuple[Expr, ...]:
        return tuple(map(_tree, items))

    range = sums

    def words(self, *items: Any) -> tuple[Any, ...]:
        return tuple(map(_plain, items))

    side = species = words

    def per(self, column: Token) -> str:
        return EXPERIMENT if column.casefold() == EXPERIMENT else str(column)

    def constant(
        self, name: Token, start: Expr | None, limits: Limits | None, per: str | None
    ) -> FitEntry:
        return FitEntry(str(name), _optional_tree(start), limits, per)

    def range_last(self, name: Token, start: Expr | None, per: str, limits: Limits) -> FitEntry:
        return self.constant(name, start, limits, per)

    def random(self, names: tuple[str, ...], per: str | None, together: Token | None) -> Statement:
        return RandomStatement(names, per or EXPERIMENT, together is not None)

    def per_last(self, names: tuple[str, ...], together: Token, per: str) -> Statement:
        return self.random(names, per, together)

    def fit(self, *constants: FitEntry) -> Statement:
        return FitStatement(constants)

    def limits_option(self, limits: Limits) -> tuple[str, Any]:
        return "limits", limits

    def form_option(self, form: Distribution) -> tuple[str, Any]:
        return "form", form

    def near_option(self, formula: Expr) -> tuple[str, Any]:
        return "near", _tree(formula)

    def trend_option(self, word: Token, *inputs: Token) -> tuple[str, Any]:
        return str(word), tuple(map(str, inputs))

    def unknown(self, name: Token, inputs: tuple[str, ...], *options: Any) -> LearnEntry:
        """A learned function, whose options may come in any order."""
        given: dict[str, Any] = {}
        for key, value in options:
            if key in given and not key.endswith("creasing"):
                word = {"limits": "in", "form": "as"}.get(key, key)
                raise _SyntaxError(f"'{name}' has '{word}' twice", "Keep one.", name.start_pos)
            given[key] = given[key] + value if key in given else value
        return LearnEntry(str(name), inputs, **given)

    def learn(self, *functions: LearnEntry) -> Statement:
        return LearnStatement(functions)

    def distribution(self, family: Token, args: tuple[Expr, ...] | None) -> Distribution:
        return Distribution(str(family), args or ())

    def noise(self, targets: tuple[str, ...], distribution: Distribution) -> Statement:
        return NoiseStatement(targets, distribution)

    def prior(self, targets: tuple[str, ...], distribution: Distribution) -> Statement:
        return PriorStatement(targets, distribution)

    def reaction(self, left: Side, arrow: Token, right: Side, rate: Expr | None) -> Statement:
        return ReactionStatement(left, right, arrow[0] in "<↔⇌⇄", _optional_tree(rate))

    def derivative(self, head: Token, value: Expr) -> Statement:
        state = _unquoted(head.update(value=head.removeprefix("d").rpartition("/")[0].strip()))
        return EquationStatement(str(state), 1, _tree(value))

    def assignment(self, head: Token, value: Expr) -> Statement:
        """`x' = ...` is a differential equation, a prime for each order; `x = ...` defines x."""
        if order := len(head) - len(head.rstrip("'")):
            return EquationStatement(head.rstrip("'"), order, _tree(value))
        return DefinitionStatement(str(head), _tree(value))

    def initial(self, name: Token, time: Expr, value: Expr) -> Statement:
        """`x(0) = VALUE`, the start of a state. Any other time than 0 is refused."""
        if _tree(time) != Num(0):
            cure = f"Write {name}(0) = ... for a start, or {name} = ... for a definition."
            raise _SyntaxError("only 0 can stand in brackets on the left", cure, name.end_pos)
        return StartStatement(str(name), _tree(value))

    def at(self, times: tuple[Expr, ...]) -> tuple[str, Any]:
        return "at", times

    def timed(self, word: Token, time: Expr | None = None) -> tuple[str, Any]:
        return str(word), _optional_tree(time)

    def add(self, amount: Expr, state: Token, *timing: tuple[str, Any]) -> Statement:
        """A dose, whose times may come in any order."""
        given, place = dict(timing), state.end_pos
        if len(given) < len(timing):
            raise _SyntaxError("the dose has a word twice", "Keep one, or use two lines.", place)
        for word in given.keys() & {"until", "steady"} if "every" not in given else ():
            cure = f"Say how often, as in: add 10 to {state} at 0 every 12 {word}."
            raise _SyntaxError(f"'{word}' needs 'every'", cure.replace("until", "until 96"), place)
        over, every, until = map(given.get, ("over", "every", "until"))
        times = given.get("at", ())
        return Dose(str(state), _tree(amount), times, None, over, every, until, "steady" in given)

    def logic(self, first: Expr, word: Token, second: Expr) -> Expr:
        return joined(str(word), first, second)

    def event(self, condition: Expr, assignments: Assignments) -> Statement:
        return Event(condition, assignments)

    def algebraic(self, state: Token, left: Expr, right: Expr) -> Statement:
        return Algebraic(str(state), _tree(left), _tree(right))

    def hold(self, columns: tuple[str, ...]) -> Statement:
        return HoldStatement(columns)

    def diffusion(self, state: Token, value: Expr) -> Statement:
        return DiffusionStatement(str(state), _tree(value))

    def settings(self, *items: Any) -> Assignments:
        return tuple(zip(map(str, items[::2]), map(_tree, items[1::2])))

    def equilibrate(
        self, condition: Expr | None, changes: Assignments | None, resets: Assignments | None
    ) -> Statement:
        return EquilibrateStatement(_optional_tree(condition), changes or (), resets or ())


@cache
def _parser() -> Lark:
    starts = ["statement", "expression", "distribution"]
    return Lark(
        _GRAMMAR,
        parser="lalr",
        start=starts,
        transformer=_StatementBuilder(),
        lexer_callbacks={"NAME": _unquoted},
    )


def _check_size(line: Line, code: str) -> None:
    """Refuse a line that is too long, or whose brackets nest too deeply."""
    cure = "Give parts of it names, on lines of their own."
    if len(code) > MAX_LINE:
        raise line.error(f"the line is longer than {MAX_LINE:,} characters", cure, MAX_LINE)
    depth = 0
    for bracket in re.finditer(r"[()]", code):
        depth += 1 if bracket[0] == "(" else -1
        if depth > MAX_NESTING:
            raise line.error(f"brackets nest deeper than {MAX_NESTING}", cure, bracket.start())


def without_comment(text: str) -> str:
    found = re.match(rf"(?:{QUOTED}|[^#])*+", text)
    return found[0] if found else text


def _code(line: Line) -> str:
    """The line without its comment, and with plain signs for typographic ones."""
    parts = re.split(rf"({QUOTED})", without_comment(line.text))
    return "".join(x if i % 2 else x.translate(_PLAIN) for i, x in enumerate(parts)).rstrip()


def _parse(line: Line, start: str) -> Any:
    """What the rule `start` of the grammar makes of a line. Errors point into the line."""
    code = _code(line)
    _check_size(line, code)
    try:
        return _tree(_parser().parse(code, start=start))  # pyright: ignore[reportArgumentType]
    except _SyntaxError as error:
        raise line.error(*error.args) from None
    except UnexpectedInput as error:
        ended = isinstance(error, UnexpectedToken) and error.token.type == "$END"
        stop = len(code) if ended else error.pos_in_stream or 0
        found = re.match(r"\w{1,40}|.", code[stop:], re.DOTALL)
        cause = f"unexpected {found[0]!r}" if found else "the line ends too early"
        # The hints are written for whole statements.
        head = "" if start == "statement" else "x = "
        raise line.error(cause, syntax_cure(head + code, len(head) + stop), stop) from None


def read(line: Line) -> Statement | None:
    """The statement on a line, or None if the line is empty."""
    return _parse(line, "statement") if _code(line) else None


def read_distribution(line: Line) -> Distribution:
    return _parse(line, "distribution")


def parse_expression(text: str, source: str = "the expression") -> Expr:
    """Read one expression, or one comparison of two."""
    return _parse(Line(source, None, text), "expression")
