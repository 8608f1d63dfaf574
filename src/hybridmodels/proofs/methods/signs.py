"""Decide the sign of an expression on a region, by the cheapest method that can."""

from collections.abc import Iterator

from hybridmodels.expressions import Call, Expr, is_call, nodes
from hybridmodels.expressions.builders import neg, sub
from hybridmodels.proofs.arithmetic.regions import Fact, Region
from hybridmodels.proofs.arithmetic.rewriting import gap, swap
from hybridmodels.runtime.deadline import check_time

from .bisection import bisect
from .certificates import certify

ALGEBRA, INTERVALS = "exact algebra", "interval arithmetic"
# Efforts. Above `ALGEBRAIC`, an effort is the number of operations that a bisection may take.
DIRECT = 0  # only the ranges of the terms
ALGEBRAIC = 1  # also a search for a certificate
QUICK, THOROUGH = 2000, 20_000


def prove(fact: Fact, region: Region, effort: int = QUICK, cases: int = 4) -> str | None:
    """Try to prove the fact throughout the region. Returns the name of the method, or None.

    It tries intervals, an algebraic certificate, cases and bisection, as far as `effort` allows.
    None does not mean that the fact is false. `cases` is how many kinks and switches may be split
    into their two sides.
    """
    check_time()
    if region.empty:
        return ALGEBRA
    effort_of_parts = min(effort, ALGEBRAIC)
    if fact.relation == "==":
        both = all(prove(side, region, effort_of_parts, cases) for side in fact.sides)
        return ALGEBRA if both else None
    expr, strict = fact.expr, fact.relation == ">"
    span = region.enclose(expr)
    if span.above_zero(strict):
        return INTERVALS
    if span.defined and certify(region.expand(expr), region, strict, search=effort > DIRECT):
        return ALGEBRA
    split = list(_cases(expr, region)) if cases else []
    if split and all(
        prove(Fact(e, fact.relation), r, effort_of_parts, cases - 1) for e, r in split
    ):
        return ALGEBRA
    if effort > ALGEBRAIC and bisect(expr, region, strict, effort).shown:
        return INTERVALS
    return None


def _cases(expr: Expr, region: Region) -> Iterator[tuple[Expr, Region]]:
    """`expr` on each side of its first kink or switch, with the part of the region for that side.

    Each case includes the threshold.
    """
    for node in nodes(expr):
        if not is_call(node, "if", "min", "max", "abs"):
            continue
        margin, if_positive, if_negative = _branches(node)
        if not region.enclose(margin).defined:
            continue
        truth = region.enclose(node.args[0]) if node.op == "if" else None
        if truth is None or truth.hi == 1:
            yield swap(expr, node, if_positive), region.given([Fact(margin)])
        if truth is None or truth.lo == 0:
            yield swap(expr, node, if_negative), region.given([Fact(neg(margin))])
        return


def _branches(node: Call) -> tuple[Expr, Expr, Expr]:
    """An `if`, `min`, `max` or `abs` as (g, a, b): it equals a where g > 0, and b where g < 0."""
    if node.op == "if":
        condition, then, otherwise = node.args
        return gap(condition), then, otherwise
    a = node.args[0]
    b = neg(a) if node.op == "abs" else node.args[1]
    return sub(b, a) if node.op == "min" else sub(a, b), a, b
