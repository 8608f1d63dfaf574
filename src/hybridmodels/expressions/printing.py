"""Expressions as text."""

from .tree import COMPARISONS, Call, Expr, Name, Num

_COMPARISON, _SUM, _PRODUCT, _SIGN, _POWER, _ATOM = range(6)
_BINARY = {"+": _SUM, "-": _SUM, "*": _PRODUCT, "/": _PRODUCT, "^": _POWER}
_BINARY |= dict.fromkeys(COMPARISONS, _COMPARISON)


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
            pieces.append(item.name if isinstance(item, Name) else item)
    return "".join(pieces)


def _strength(node: Expr) -> int:
    if isinstance(node, Call):
        return _SIGN if node.op == "neg" else _BINARY.get(node.op, _ATOM)
    return _SIGN if isinstance(node, Num) and str(node.value).startswith("-") else _ATOM


def _operand(node: Expr, least: int) -> list[Expr | str]:
    return [node] if _strength(node) >= least else ["(", node, ")"]


def _layout(node: Call) -> list[Expr | str]:
    op, args = node.op, node.args
    if op == "pi":
        return [op]
    if op == "neg":
        # "-2" is a negative number, so the negation of a number keeps its brackets.
        return ["-", *_operand(args[0], _ATOM + 1 if isinstance(args[0], Num) else _SIGN)]
    if op == "^":
        return [*_operand(args[0], _ATOM), op, *_operand(args[1], _SIGN)]
    if op in _BINARY:
        return [*_operand(args[0], _BINARY[op]), f" {op} ", *_operand(args[1], _BINARY[op] + 1)]
    return [f"{op}(", *[piece for arg in args for piece in (", ", arg)][1:], ")"]
