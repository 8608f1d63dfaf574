"""The sections that describe a posterior, from its `to_dict()`."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from hybridmodels.data.dataset import counted

from .sections import Section, number


def posterior_sections(source: str, result: Mapping[str, Any], most: int) -> list[Section]:
    """Of a constant with over `most` values, the first are shown."""
    notes = [
        f"{counted(result['chains'], 'chain')} of {counted(result['draws'], 'draw')}, with "
        f"{counted(result['divergences'], 'divergence')}."
    ]
    if result["weights"]:
        notes.append(
            f"{result['weights']} network weights are sampled, to first order around the mode."
        )
    priors = [[n, p["prior"], "default" * p["default"]] for n, p in result["priors"].items()]
    return [
        Section(f"Posterior from {source}: {result['status']}", notes=notes),
        _marginals("Constants", result["parameters"] | result["noise"], most),
        _marginals("Derived values", result["derived"], most),
        Section("Priors, each cut to its constant's range", ("name", "prior", ""), priors),
        Section("Warnings", notes=result["warnings"], warning=True),
    ]


def _marginals(title: str, entries: Mapping[str, Mapping[str, Any]], most: int) -> Section:
    rows, seen = [], Counter()
    for name, e in entries.items():
        seen[family := name.partition("[")[0]] += 1
        if seen[family] <= most:
            rows.append([
                name, number(e["mean"], 5), number(e["sd"], 3),
                f"{number(e['q05'], 4)} to {number(e['q95'], 4)}",
                "" if e["rhat"] is None else f"{e['rhat']:.3f}",
                *(number(e[key] and round(e[key])) for key in ("ess_bulk", "ess_tail")),
            ])  # fmt: skip
    notes = ["--json, --out and to_dict() list the rest."] * (len(rows) < len(entries))
    header = ("name", "mean", "sd", "90% interval", "R-hat", "bulk ESS", "tail ESS")
    return Section(title, header, rows, notes)
