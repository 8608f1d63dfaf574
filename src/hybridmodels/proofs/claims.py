"""Read a claim, and hold the verdict on one."""

import math
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, NamedTuple

from hybridmodels.equations import ModelError, did_you_mean, parse_expression
from hybridmodels.expressions import Expr, fold, names
from hybridmodels.expressions.builders import sub
from hybridmodels.expressions.polynomials import decimal

from .arithmetic.regions import Fact, Range
from .arithmetic.rewriting import write_out

PROVED, REFUTED, UNKNOWN = "proved", "refuted", "unknown"
MAX_LENGTH = 10_000

_FORMS = "Write it like 'A + B <= 1', '0 < w < 1', 'r increasing in S' or 'A is bounded'."
_RELATION = re.compile(r"[<>!=]=?|[≤≥≠]")
_SPELLINGS = {"=": "==", "≤": "<=", "≥": ">="}
_TREND = re.compile(
    r"(?P<what>.+?) (?:is )?(?P<non>non-?)?(?P<way>in|de)creas(?:ing|es)"
    r"(?: (?:in|with) (?P<by>\S+))?"
)
_SPAN = re.compile(r" ?(\S+) in ?\[([^\[\],]+),([^\[\],]+)\] ?(?:,|and\b|$)")


@dataclass(frozen=True)
class Verdict:
    """`kind` is "claim" for one that was asked about, or else names the structural property."""

    claim: str
    verdict: str
    reason: str
    witness: dict[str, Any] | None = None
    assumptions: tuple[str, ...] = ()
    calculus: str = "ode"
    kind: str = "claim"

    @property
    def proved(self) -> bool:
        return self.verdict == PROVED


class Comparison(NamedTuple):
    left: Expr
    relation: str
    right: Expr

    def fact(self, meanings: Mapping[str, Expr]) -> Fact:
        """The comparison as a fact about the difference of its sides, with names written out."""
        left, right = write_out(self.left, meanings), write_out(self.right, meanings)
        if self.relation[0] == "<":
            return Fact(sub(right, left), self.relation.replace("<", ">"))
        return Fact(sub(left, right), self.relation)


@dataclass(frozen=True)
class Claim:
    """Comparisons, or else a `subject` that is bounded or has a trend.

    The subject rises (`trend` 1) or falls (-1) `along` a name. `domain` holds the ranges after
    "for".
    """

    text: str
    comparisons: tuple[Comparison, ...] = ()
    subject: Expr | None = None
    trend: int = 0
    along: str = "t"
    domain: dict[str, Range] = field(default_factory=dict)

    @property
    def expressions(self) -> list[Expr]:
        sides = [side for c in self.comparisons for side in (c.left, c.right)]
        return sides if self.subject is None else [self.subject]

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(name for expr in self.expressions for name in names(expr)))


def read_claim(text: str, known: Collection[str] | None, role: str = "claim") -> Claim:
    """Parse text such as "0 < w < 1", "r increasing in S for S in [0, 10]" or "A is bounded".

    `known` holds the names that it may use; None allows any. `role` is what errors call the text:
    "claim" or "assumption".
    """
    if not isinstance(text, str):
        raise ModelError(f"Each {role} must be text; got {text!r}. {_FORMS}")
    if len(text) > MAX_LENGTH:
        raise ModelError(f"A {role} is longer than {MAX_LENGTH:,} characters. Split it up.")
    source = f"The {role} {text!r}" if len(text) < 200 else f"The {role} {text[:40]!r}..."
    body, *rest = re.split(r" for (?=\S+ in ?\[)", " ".join(text.split()), maxsplit=1)
    domain = _domain(rest[0], source) if rest else {}
    if trend := _TREND.fullmatch(body):
        rises = (trend["way"] == "in") != bool(trend["non"])  # "increasing" or "non-decreasing"
        subject, along = _side(trend["what"], source), trend["by"] or "t"
        claim = Claim(text, subject=subject, trend=1 if rises else -1, along=along, domain=domain)
    elif body.endswith(" bounded") and not domain:
        claim = Claim(
            text, subject=_side(body.removesuffix(" bounded").removesuffix(" is"), source)
        )
    else:
        parts = (c for part in body.split(" and ") for c in _comparisons(part, source))
        claim = Claim(text, tuple(parts), domain=domain)
    if known is None:
        return claim
    for name in [*claim.names, *domain, claim.along]:
        if name != "t" and name not in known:
            listed = ", ".join([n for n in known if not n.endswith("(0)")][:30])
            raise ModelError(
                f"{source} uses {name!r}, which the model does not have. "
                f"{did_you_mean(name, known)}It has {listed}."
            )
    return claim


def _side(text: str, source: str) -> Expr:
    """Parse one side of a comparison. `source` names the claim in error messages."""
    if not text.strip():
        raise ModelError(f"{source} has a comparison with nothing on one side. {_FORMS}")
    if any(_relations(text)):
        raise ModelError(f"{source} has a comparison where a quantity belongs. {_FORMS}")
    return parse_expression(text.strip(), source)


def _relations(text: str) -> Iterator[re.Match[str]]:
    """The matches of <, <=, == and the like outside parentheses; those inside belong to an `if`."""
    depth = position = 0
    for found in _RELATION.finditer(text):
        passed, position = text[position : found.start()], found.start()
        depth += passed.count("(") - passed.count(")")
        if depth <= 0:
            yield found


def _comparisons(text: str, source: str) -> list[Comparison]:
    """The comparisons in a chain such as `0 < w < 1`."""
    marks = list(_relations(text))
    relations = [_SPELLINGS.get(mark[0], mark[0]) for mark in marks]
    if not marks or not {"<", "<=", ">", ">=", "=="}.issuperset(relations):
        raise ModelError(f"{source} needs one of <, <=, >, >= and ==. {_FORMS}")
    cuts = [0, *(place for mark in marks for place in mark.span()), len(text)]
    sides = [_side(text[start:stop], source) for start, stop in zip(cuts[::2], cuts[1::2])]
    return [Comparison(a, relation, b) for relation, (a, b) in zip(relations, pairwise(sides))]


def _domain(text: str, source: str) -> dict[str, Range]:
    """The ranges in text such as `S in [0, 10], T in [290, 320]`."""
    found, place = {}, 0
    while place < len(text):
        span = _SPAN.match(text, place)
        ends = [fold(_side(end, source)) for end in span.groups()[1:]] if span else [None, None]
        lo, hi = (math.nan if end is None else end for end in ends)
        if span is None or span[1] in found or not (lo <= hi and lo < math.inf and hi > -math.inf):
            raise ModelError(
                f"{source} has a range that cannot be read. Give each name once, with two numbers, "
                "the lower first: for S in [0, 10], T in [290, 320]."
            )
        found[span[1]], place = exact_range(lo, hi), span.end()
    return found


def exact_range(lo: float, hi: float) -> Range:
    """The range between the decimals that these floats print as."""
    ends = [decimal(end) if math.isfinite(end) else float(end) for end in (lo, hi)]
    return Range(ends[0], ends[1])
