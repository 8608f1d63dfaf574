"""Decide the sign of an expression on a region, by the cheapest method that can."""

from collections.abc import Iterator

from hybridmodels.expressions import Call, Expr, nodes
from hybridmodels.expressions.builders import neg, sub
from hybridmodels.proofs.arithmetic.regions import Fact, Region
from hybridmodels.proofs.arithmetic.rewriting import gap, swap
from hybridmodels.runtime.deadline import check_time

from .bisection import bisect
from .certificates import certify

ALGEBRA, INTERVALS = "exact algebra", "interval arithmetic"
QUICK, THOROUGH = 2000, 20_000  # efforts of a bisection; 0 is for none, and no search either


def show(fact: Fact, region: Region, effort: int = QUICK, cases: int = 4) -> str | None:
    """The method that proves the fact throughout the region, if one does."""
    check_time()
    if region.empty:
        return ALGEBRA
    if fact.relation == "==":
        return ALGEBRA if all(show(s, region, min(effort, 1), cases) for s in fact.sides) else None
    expr, strict = fact.expr, fact.relation == ">"
    span = region.enclose(expr)
    if span.above_zero(strict):
        return INTERVALS
    if span.defined and certify(region.expand(expr), region, strict, search=effort > 0):
        return ALGEBRA
    split = list(_cases(expr, region)) if cases else []
    if split and all(show(Fact(e, fact.relation), r, min(effort, 1), cases - 1) for e, r in split):
        return ALGEBRA
    return INTERVALS if effort > 1 and bisect(expr, region, strict, effort).shown else None


def _cases(expr: Expr, region: Region) -> Iterator[tuple[Expr, Region]]:
    """Both sides of the first kink or switch. Each case includes the threshold."""
    for node in nodes(expr):
        if not isinstance(node, Call) or node.op not in ("if", "min", "max", "abs"):
            continue
        a, b = node.args[0], neg(node.args[0]) if node.op == "abs" else node.args[1]
        room = gap(a) if node.op == "if" else sub(b, a) if node.op == "min" else sub(a, b)
        branches = node.args[1:] if node.op == "if" else (a, b)
        if not region.enclose(room).defined:
            continue
        truth = region.enclose(a) if node.op == "if" else None
        for side, (branch, kept) in enumerate(zip(branches, (room, neg(room)))):
            if truth is None or (truth.lo == 0 if side else truth.hi == 1):
                yield swap(expr, node, branch), region.given([Fact(kept)])
        return
