"""The sections that describe a posterior, from its `to_dict()`."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from hybridmodels.data.dataset import counted

from .rounding import rounded
from .sections import Section, number


def posterior_sections(
    source: str, result: Mapping[str, Any], declared: Mapping[str, str], most: int
) -> list[Section]:
    """The sections of the report on a posterior, from its `to_dict()` and the name of its data.

    `declared` maps a label such as `k[run 1]` to its constant, of which `most` labels are shown.
    """
    notes = [
        f"{counted(result['chains'], 'chain')} of {counted(result['draws'], 'draw')}, with "
        f"{counted(result['divergences'], 'divergence')}."
    ]
    if result["weights"]:
        notes.append(
            f"{result['weights']} network weights are sampled, to first order around the mode."
        )
    priors = [
        [n, p["prior"], "default" if p["default"] else ""] for n, p in result["priors"].items()
    ]
    return [
        Section(f"Posterior from {source}: {result['status']}", notes=notes),
        _marginals("Constants", result["parameters"] | result["noise"], declared, most),
        _marginals("Random effects", result.get("random", {}), declared, most),
        _marginals("Derived values", result["derived"], declared, most),
        Section("Priors, each cut to its constant's range", ("name", "prior", ""), priors),
        Section("Warnings", notes=result["warnings"], warning=True),
    ]


def _marginals(
    title: str, entries: Mapping[str, Mapping[str, Any]], declared: Mapping[str, str], most: int
) -> Section:
    """A table of posterior summaries by label, with at most `most` rows for any one constant."""
    rows, seen = [], Counter()
    for label, entry in entries.items():
        seen[constant := declared.get(label, label)] += 1
        if seen[constant] <= most:
            rows.append(_row(label, entry))
    notes = ["--json, --out and to_dict() list the rest."] if len(rows) < len(entries) else []
    header = ("name", "mean", "sd", "90% interval", "R-hat", "bulk ESS", "tail ESS")
    return Section(title, header, rows, notes)


def _row(label: str, entry: Mapping[str, Any]) -> list[str]:
    sizes = entry["ess_bulk"], entry["ess_tail"]
    return [
        label,
        *rounded(entry["mean"], entry["sd"], (entry["q05"], entry["q95"])),
        "" if entry["rhat"] is None else f"{entry['rhat']:.3f}",
        *("" if size is None else number(round(size)) for size in sizes),
    ]
