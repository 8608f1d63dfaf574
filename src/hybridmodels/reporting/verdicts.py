"""The sections that show verdicts."""

from collections.abc import Sequence
from itertools import groupby

from hybridmodels.proofs.claims import Verdict

from .sections import Section

_TITLES = {
    "claim": "Claims",
    "conservation": "Conservation laws",
    "non-negativity": "Non-negativity",
    "boundedness": "Boundedness",
    "range": "Learned rates",
    "stability": "Steady states",
}


def _notes(verdicts: Sequence[Verdict]) -> list[str]:
    """Claims with the same verdict for the same reason share a line."""
    alike: dict[tuple[str, str], list[str]] = {}
    for i, v in enumerate(verdicts):
        key = v.verdict, v.reason if v.kind != "claim" else v.reason + " " * i
        alike.setdefault(key, []).append(v.claim)
    return [f"{v}: {'; '.join(claims)}. {why.strip()}" for (v, why), claims in alike.items()]


def _assumed(verdicts: Sequence[Verdict]) -> list[str]:
    """Steady states are for particular values, and say so themselves."""
    own = (a for verdict in verdicts if verdict.kind != "stability" for a in verdict.assumptions)
    assumed = list(dict.fromkeys(own))
    signs = [a for a in assumed if a.endswith(" is not negative") and a.count(" ") == 3]
    if len(signs) > 1:
        names = ", ".join(a.split()[0] for a in signs)
        assumed = [f"{names} are not negative", *(a for a in assumed if a not in signs)]
    return [f"Assumed: {'; '.join(assumed)}."] * bool(assumed)


def verdicts(found: Sequence[Verdict], calculus: str) -> list[Section]:
    sections = [
        Section(_TITLES[kind], notes=_notes(list(own)))
        for kind, own in groupby(found, lambda verdict: verdict.kind)
    ]
    return [*sections, Section("Scope", notes=[calculus, *_assumed(found)])]


def in_brief(found: Sequence[Verdict], calculus: str) -> Section:
    """For the report of a fit."""
    notes = [*_notes(found), calculus, *_assumed(found)] if found else []
    return Section("What the equations guarantee", notes=notes)
