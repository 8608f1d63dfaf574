"""Read the formulas of an observables table. They are parsed, and never evaluated as code."""

import ast
import re
from itertools import pairwise

from hybridmodels.equations import Expr, ModelError, Name, Num
from hybridmodels.equations.syntax import MAX_LINE, NUMBER

from ..sbml.operations import TIME, check_size, operation, own_name

_TOKEN = re.compile(
    rf"(?P<number>{NUMBER})|(?P<name>[A-Za-z_][A-Za-z0-9_]*)|&&|\|\||[<>=!]=|\*\*|[-+*/^<>!(), ]"
)
_SPELLINGS = {"^": "**", "&&": " and ", "||": " or ", "!": "~"}
_OPERATORS = {
    **{ast.Add: "plus", ast.Sub: "minus", ast.Mult: "times", ast.Div: "divide", ast.Pow: "power"},
    **{ast.UAdd: "plus", ast.USub: "minus", ast.Invert: "not", ast.And: "and", ast.Or: "or"},
    **{ast.Lt: "lt", ast.LtE: "leq", ast.Gt: "gt", ast.GtE: "geq", ast.Eq: "eq", ast.NotEq: "neq"},
}
_WORDS = {"time": TIME, "true": Num(1), "false": Num(0)}


def read_formula(text: str, place: str) -> Expr:
    """Python's grammar has the same precedence, once no name can be one of its keywords."""

    def spell(token: re.Match[str]) -> str:
        if token["number"]:
            return f" {float(token[0])!r} "
        return f" _{token[0]} " if token["name"] else _SPELLINGS.get(token[0], token[0])

    def tree(node: ast.expr) -> Expr:
        match node:
            case ast.Constant(value=float(value)):
                return Num(value)
            case ast.Name(id=word) if word[0] == "_":
                return _WORDS.get(word[1:]) or Name(own_name(word[1:]))
            case ast.Compare(left=left, ops=ops, comparators=rest):
                pairs = zip(ops, pairwise(map(tree, [left, *rest])))
                return operation(
                    "and", [operation(_OPERATORS[type(o)], x, place) for o, x in pairs], place
                )
            case ast.UnaryOp(op=op, operand=operand):
                name, args = _OPERATORS[type(op)], [operand]
            case ast.BinOp(op=op, left=left, right=right) if type(op) in _OPERATORS:
                name, args = _OPERATORS[type(op)], [left, right]
            case ast.BoolOp(op=op, values=args):
                name = _OPERATORS[type(op)]
            case ast.Call(func=ast.Name(id=word), args=args, keywords=[]):
                name = "ln" if (word, len(args)) == ("_log", 1) else word[1:]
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
