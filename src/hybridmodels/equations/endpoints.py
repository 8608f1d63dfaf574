"""Numbers that sum up a run, such as `time_when(A < 50)`, as the language has them."""

from collections.abc import Callable, Collection, Mapping

from hybridmodels.expressions import Call, Expr, Name, Num, is_call, nodes, reduce_tree
from hybridmodels.expressions.arithmetic import fold

ENDPOINTS = {
    "time_when": ("A < 50",),
    "value_at": ("A", "TIME"),
    "peak": ("A", "FROM", "TO"),
    "area": ("A", "FROM", "TO"),
}
"""Each with its arguments, as error messages show them. The last two may go without their times."""


def has_endpoint(expr: Expr) -> bool:
    return any(is_call(node, *ENDPOINTS) for node in nodes(expr))


def with_starts(expr: Expr, quantities: Collection[str]) -> Expr:
    """With `value_at(A, 0)` in place of each `A(0)`."""

    def visit(node: Expr, args: list[Expr]) -> Expr:
        if isinstance(node, Name) and node.name.endswith("(0)") and node.name[:-3] in quantities:
            return Call("value_at", (Name(node.name[:-3]), Num(0)))
        return Call(node.op, tuple(args)) if isinstance(node, Call) else node

    return reduce_tree(expr, visit)


def loose_names(expr: Expr) -> tuple[str, ...]:
    """The names that stand outside every endpoint."""

    def visit(node: Expr, args: list[tuple[str, ...]]) -> tuple[str, ...]:
        if isinstance(node, Name):
            return (node.name,)
        return () if is_call(node, *ENDPOINTS) else tuple(dict.fromkeys(sum(args, ())))

    return reduce_tree(expr, visit)


def timing_fault(
    expr: Expr, moves: Callable[[str], bool], fixed: Mapping[str, float]
) -> tuple[str, str] | None:
    """The cause and the cure, if the times of some endpoint in `expr` cannot be right."""
    for node in nodes(expr):
        if not is_call(node, *ENDPOINTS):
            continue
        times = node.args[1:]
        if moving := [name for time in times for name in loose_names(time) if moves(name)]:
            cause = f"the time in {node.op} cannot depend on '{moving[0]}'"
            return cause, "Use numbers, constants, columns or time_when."
        known = [None if has_endpoint(x) else fold(x, fixed) for x in times]
        numbers = [x for x in known if x is not None]
        if any(not x >= 0 for x in numbers) or known[:1] == [float("inf")]:
            return f"{node.op} has a time outside the run", "Give a finite time from 0 on."
        if len(numbers) == 2 and numbers[0] >= numbers[1]:
            return f"{node.op} ends before it begins", "Put the earlier time first."
    return None
