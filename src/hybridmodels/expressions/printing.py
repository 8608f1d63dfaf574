"""Expressions as text."""

import re

from .operators import OPERATORS, Precedence
from .tree import Call, Expr, Name, Num

# Superscripts count as letters in Python, and would make a name of "A²".
NAME = r"[^\W\d⁰¹²³⁴-⁹][^\W⁰¹²³⁴-⁹]*"
_PLAIN_NAME, _ENDING = re.compile(NAME), re.compile(r"'*(\([0n]\))?$")


def name_text(name: str) -> str:
    """Between backticks if it needs them. The prime of a derivative, or `(0)`, stays outside."""
    if _PLAIN_NAME.fullmatch(name):
        return name
    stem = _ENDING.sub("", name)
    return name if _PLAIN_NAME.fullmatch(stem) else f"`{stem}`{name[len(stem) :]}"


def number_text(value: float, digits: int | None = None) -> str:
    """The shortest text that reads back as `value`, or as its first `digits` digits."""
    rounded = float(value) if digits is None else float(f"{value:.{digits}g}")
    short = f"{rounded:g}"
    text = short if float(short) == rounded else repr(rounded).removesuffix(".0")
    mantissa, _, exponent = text.partition("e")
    return f"{mantissa}e{int(exponent)}" if exponent else mantissa


def to_text(expr: Expr, digits: int | None = None) -> str:
    """Text that parses back to the same tree, with no more brackets than that needs."""
    pieces: list[str] = []
    stack: list[Expr | str] = [expr]
    while stack:
        item = stack.pop()
        if isinstance(item, Call):
            stack.extend(reversed(_layout(item)))
        elif isinstance(item, Num):
            pieces.append(number_text(item.value, digits))
        else:
            pieces.append(name_text(item.name) if isinstance(item, Name) else item)
    return "".join(pieces)


def _precedence(node: Expr) -> Precedence:
    """How tightly a node binds in text. A negative number binds like a minus sign."""
    if isinstance(node, Call) and node.op in OPERATORS:
        return OPERATORS[node.op].precedence
    is_negative = isinstance(node, Num) and str(node.value).startswith("-")
    return Precedence.SIGN if is_negative else Precedence.PRIMARY


def _operand(node: Expr, least: int) -> list[Expr | str]:
    """The node, in brackets if its precedence is below `least`."""
    return [node] if _precedence(node) >= least else ["(", node, ")"]


def _layout(node: Call) -> list[Expr | str]:
    """The signs and the arguments of one call, in the order in which they are written."""
    op, args, precedence = node.op, node.args, _precedence(node)
    if not args:
        return [op]
    if op == "neg":
        # "-2" is a negative number, so the negation of a number keeps its brackets.
        if isinstance(args[0], Num):
            return ["-(", args[0], ")"]
        return ["-", *_operand(args[0], Precedence.SIGN)]
    if op == "^":
        return [*_operand(args[0], Precedence.PRIMARY), op, *_operand(args[1], Precedence.SIGN)]
    if precedence < Precedence.PRIMARY:
        return [*_operand(args[0], precedence), f" {op} ", *_operand(args[1], precedence + 1)]
    later = [piece for arg in args[1:] for piece in (", ", arg)]
    return [f"{op}(", args[0], *later, ")"]
