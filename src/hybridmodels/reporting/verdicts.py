"""The sections that show verdicts."""

from collections.abc import Sequence
from itertools import groupby

from hybridmodels.proofs.claims import Verdict
from hybridmodels.solvers import Solver

from .sections import Section

_TITLES = {
    "claim": "Claims",
    "conservation": "Conservation laws",
    "non-negativity": "Non-negativity",
    "boundedness": "Boundedness",
    "range": "Learned rates",
    "stability": "Steady states",
}


def calculus_text(solver: Solver) -> str:
    """A sentence on which solutions the verdicts are about."""
    return {
        "ode": "The ode calculus: exact solutions, for as long as they exist.",
        "sde": "The sde calculus: almost every exact path, for as long as it exists.",
        "discrete": f"The discrete calculus with dt = {solver.dt}: every step, without rounding.",
    }[solver.calculus]


def _notes(verdicts: Sequence[Verdict]) -> list[str]:
    """Lines of "verdict: claims. reason". Claims alike in verdict and reason share one."""
    alike: dict[tuple[str, str, int | None], list[str]] = {}
    for i, each in enumerate(verdicts):
        own_line = i if each.kind == "claim" else None  # as those that the user asked about get
        alike.setdefault((each.verdict, each.reason, own_line), []).append(each.claim)
    return [
        f"{verdict}: {'; '.join(claims)}. {reason.strip()}"
        for (verdict, reason, _), claims in alike.items()
    ]


def _assumed(verdicts: Sequence[Verdict]) -> list[str]:
    """A note on all assumptions but those of steady states, which state their own."""
    own = (a for verdict in verdicts if verdict.kind != "stability" for a in verdict.assumptions)
    assumed = list(dict.fromkeys(own))
    # Those of the form "k is not negative", for one name k, are joined into one.
    signs = [a for a in assumed if a.endswith(" is not negative") and a.count(" ") == 3]
    if len(signs) > 1:
        names = ", ".join(a.split()[0] for a in signs)
        assumed = [f"{names} are not negative", *(a for a in assumed if a not in signs)]
    return [f"Assumed: {'; '.join(assumed)}."] if assumed else []


def verdicts(found: Sequence[Verdict], calculus: str) -> list[Section]:
    """A section for each kind of verdict, and one on their scope with the sentence `calculus`."""
    sections = [
        Section(_TITLES[kind], notes=_notes(list(own)))
        for kind, own in groupby(found, lambda verdict: verdict.kind)
    ]
    return [*sections, Section("Scope", notes=[calculus, *_assumed(found)])]


def in_brief(found: Sequence[Verdict], calculus: str) -> Section:
    """For the report of a fit."""
    notes = [*_notes(found), calculus, *_assumed(found)] if found else []
    return Section("What the equations guarantee", notes=notes)
