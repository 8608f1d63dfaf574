"""Read the formulas of PEtab's tables. They are parsed, and never evaluated as code."""

import ast
import re
from collections.abc import Iterable

from hybridmodels.equations import ModelError
from hybridmodels.equations.syntax import MAX_LINE, NUMBER
from hybridmodels.expressions import Expr, Name, Num
from hybridmodels.formats.sbml.operations import INFINITY, TIME, check_size, operation, own_name

_TOKEN = re.compile(
    rf"(?P<number>{NUMBER})|(?P<name>[A-Za-z_][A-Za-z0-9_]*)|&&|\|\||[<>=!]=|\*\*|[-+*/^<>!(), ]"
)
# && and || bind equally here, so both become `and`, and an ellipsis marks the second.
_SPELLINGS = {"^": "**", "&&": " and ", "||": " and ... and ", "!": "~"}
_OPERATORS = {
    **{ast.Add: "plus", ast.Sub: "minus", ast.Mult: "times", ast.Div: "divide", ast.Pow: "power"},
    **{ast.UAdd: "plus", ast.USub: "minus", ast.Invert: "not"},
    **{ast.Lt: "lt", ast.LtE: "leq", ast.Gt: "gt", ast.GtE: "geq", ast.Eq: "eq", ast.NotEq: "neq"},
}
_WORDS = {"time": TIME, "true": Num(1), "false": Num(0), "inf": INFINITY}


def read_formula(text: str, place: str) -> Expr:
    """Parse a formula of PEtab, by way of Python's grammar. `place` is for errors."""

    def spell(token: re.Match[str]) -> str:
        """A token as Python has it. A name gets a leading _, so that it is never a keyword."""
        if token["number"]:
            return f" {float(token[0])!r} "
        return f" _{token[0]} " if token["name"] else _SPELLINGS.get(token[0], token[0])

    def from_left(first: ast.expr, rest: Iterable[tuple[str, ast.expr]]) -> Expr:
        """Apply each named operation in turn to the result so far and its operand."""
        found = tree(first)
        for name, node in rest:
            found = check_size(operation(name, [found, tree(node)], place), place)
        return found

    def tree(node: ast.expr) -> Expr:
        """The expression for a node of Python's syntax tree; `SyntaxError` if PEtab lacks it."""
        match node:
            case ast.Constant(value=float(value)):
                return Num(value)
            case ast.Name(id=word) if word[0] == "_":
                return _WORDS.get(word[1:]) or Name(own_name(word[1:]))
            case ast.Compare(left=left, ops=ops, comparators=rest):
                return from_left(left, zip((_OPERATORS[type(op)] for op in ops), rest))
            case ast.BoolOp(values=[left, *rest]):
                # `a || b` was spelt `a and ... and b`, so an ellipsis makes the next join an or.
                marks = [getattr(x, "value", None) is ... for x in (left, *rest)]
                joins = zip(("or" if mark else "and" for mark in marks), rest, marks[1:])
                return from_left(left, ((name, x) for name, x, mark in joins if not mark))
            case ast.Call(func=ast.Name(id="_log"), args=[_, *_] as args, keywords=[]):
                name, args = "ln" if len(args) == 1 else "log", args[::-1]  # MathML's base is first
            case ast.UnaryOp(op=op, operand=operand):
                name, args = _OPERATORS[type(op)], [operand]
            case ast.BinOp(op=op, left=left, right=right) if type(op) in _OPERATORS:
                name, args = _OPERATORS[type(op)], [left, right]
            case ast.Call(func=ast.Name(id=word), args=args, keywords=[]):
                name = word[1:]
            case _:
                raise SyntaxError
        return operation("power" if name == "pow" else name, [*map(tree, args)], place)

    try:
        if len(text) > MAX_LINE or _TOKEN.sub("", text):
            raise SyntaxError
        return check_size(tree(ast.parse(_TOKEN.sub(spell, text).strip(), mode="eval").body), place)
    except SyntaxError:
        cure = "Use numbers, ids, + - * / ^, comparisons and functions."
    except (RecursionError, MemoryError):
        cure = "It is too long or nests too deeply; give parts of it names in the SBML model."
    raise ModelError(f"{place}: the formula {text[:80]!r} cannot be read. {cure}")
