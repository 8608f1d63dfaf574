"""Judge a claim about a number that sums up a run, by way of claims about the solution in time.

Each such number must stand alone on its side of a comparison, and have numbers for its times.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from math import inf

from hybridmodels.equations.endpoints import ENDPOINTS, has_endpoint
from hybridmodels.expressions import Call, Expr, Name, Num, fold, is_call, to_text
from hybridmodels.expressions.builders import call

from .claims import PROVED, REFUTED, UNKNOWN, Comparison, Verdict

During = Callable[[Comparison, float, float, Expr | None], Verdict]
"""Judges a comparison from one time to another. The state `AREA` has the last as its rate."""

AREA = "the area"
_MOMENT = 1e-9  # of a time
_MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<=", "==": "=="}
_OPPOSITE = {"<": ">=", "<=": ">", ">": "<=", ">=": "<"}
_FORM = (
    "A proof needs one of time_when, value_at, peak and area alone on one side, with numbers for "
    "its times, and nothing that changes on the other."
)


def judge_endpoint(
    comparison: Comparison,
    during: During,
    moves: Callable[[Expr], bool],
    fixed: Mapping[str, float],
) -> Verdict:
    """The text of the verdict's claim is the caller's to set."""
    number, relation, bound = comparison
    if not has_endpoint(number):
        number, relation, bound = bound, _MIRRORED[relation], number
    if not is_call(number, *ENDPOINTS) or has_endpoint(bound) or moves(bound):
        return Verdict("", UNKNOWN, _FORM)
    assert isinstance(number, Call)
    curve, *stated = number.args
    stated = [bound] if number.op == "time_when" else stated or [Num(0), Num(inf)]
    times = [None if has_endpoint(x) else fold(x, fixed) for x in stated]
    if has_endpoint(curve) or not all(x is not None and x >= 0 for x in times):
        return Verdict("", UNKNOWN, _FORM)
    first, last = float(times[0] or 0), float(times[-1] or 0)
    if number.op == "time_when":
        assert isinstance(curve, Call)
        return _of_time(Comparison(curve.args[0], curve.op, curve.args[1]), relation, last, during)
    if first > last:
        return Verdict("", UNKNOWN, f"{to_text(number)} ends before it begins.")
    if number.op == "peak":
        found = _of_peak(Comparison(curve, relation, bound), first, last, during)
        # Without times it is that of a run, of which only a ceiling for all time is sure.
        if len(number.args) > 1 or found.verdict == (PROVED if relation[0] == "<" else REFUTED):
            return found
    if last == inf:
        return Verdict("", UNKNOWN, f"A proof needs the time at which {to_text(number)} ends.")
    if number.op == "value_at":
        return _throughout(Comparison(curve, relation, bound), last, last, during)
    rate = call("if", call(">=", Name("t"), Num(first)), curve, Num(0)) if first else curve
    return _throughout(Comparison(Name(AREA), relation, bound), last, last, during, rate)


def _opposite(comparison: Comparison) -> Comparison:
    return comparison._replace(relation=_OPPOSITE[comparison.relation])


def _throughout(
    comparison: Comparison, first: float, last: float, during: During, rate: Expr | None = None
) -> Verdict:
    """A search seldom meets the very last time, so the opposite is tried there."""
    found = during(comparison, first, last, rate)
    if found.verdict == UNKNOWN and last < inf and comparison.relation != "==":
        broken = during(_opposite(_closed(comparison)), last, last, rate)
        return _disproved(broken) if broken.proved else found
    return found


def _refuted_within(comparison: Comparison, first: float, last: float, during: During) -> Verdict:
    found = _throughout(comparison, first, last, during)
    if found.verdict == REFUTED:
        return found
    return Verdict("", UNKNOWN, "It was broken only at the very edge of its range of time.")


def _disproved(opposite: Verdict) -> Verdict:
    return replace(opposite, verdict=REFUTED, reason=f"The opposite is proved. {opposite.reason}")


def _of_peak(comparison: Comparison, first: float, last: float, during: During) -> Verdict:
    if comparison.relation == "==":
        return Verdict("", UNKNOWN, "Only a limit on a peak can be proved. Use <= or >=.")
    if comparison.relation[0] == "<":
        found = _throughout(comparison, first, last, during)
        if found.verdict == REFUTED:  # what came before a dose at the first time does not count
            return _refuted_within(
                comparison, min(first + _MOMENT * (first or 1), last), last, during
            )
        return found
    return _at_some_time(comparison, first, last, during)


def _of_time(condition: Comparison, relation: str, time: float, during: During) -> Verdict:
    if relation == "==":
        return Verdict("", UNKNOWN, "Only a limit on a time can be proved. Use <= or >=.")
    if time == 0 and relation in (">=", "<"):
        return Verdict("", PROVED if relation == ">=" else REFUTED, "No time is before 0.")
    if relation[0] == ">":
        found = _throughout(_opposite(condition), 0.0, time, during)
        if found.verdict == REFUTED and relation == ">=":
            return _refuted_within(_opposite(condition), 0.0, time * (1 - _MOMENT), during)
        # A condition such as A < 1 may begin to hold just after the time itself.
        is_open = found.proved and relation == ">" and len(condition.relation) == 1
        return during(_opposite(_closed(condition)), 0.0, time, None) if is_open else found
    return _at_some_time(condition, 0.0, time * (1 - _MOMENT * (relation == "<")), during)


def _closed(condition: Comparison) -> Comparison:
    return condition._replace(relation=condition.relation[0] + "=")


def _at_some_time(comparison: Comparison, first: float, last: float, during: During) -> Verdict:
    """That it holds at some time. A counterexample to its opposite shows which time to try."""
    never = during(_opposite(_closed(comparison)), first, last, None)
    if never.proved:
        return _disproved(never)
    shown = [never.witness["time"]] if never.witness else []
    for time in dict.fromkeys(x for x in (*shown, last) if first <= x <= last and x < inf):
        if (found := during(comparison, time, time, None)).verdict == PROVED:
            return replace(found, reason=f"It holds by t = {time:.6g}. {found.reason}")
    return Verdict("", UNKNOWN, "No one time was found at which it holds for every solution.")
