"""The sections that describe a fit, from its `to_dict()` and its problem."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from hybridmodels.data.dataset import counted, listing
from hybridmodels.inference.problem import Problem
from hybridmodels.uncertainty.cautions import named
from hybridmodels.uncertainty.lack_of_fit import Miss, in_words

from .sections import MOST_ROWS, Section, number
from .setup import Solved, setup


def summary(
    solved: Sequence[Solved],
    result: Mapping[str, Any],
    misses: Sequence[Miss],
    most: int = MOST_ROWS,
) -> list[Section]:
    """`solved` is the fit and its held-out part. Lists of over `most` experiments are condensed."""
    problem = solved[0][0]
    sections = [
        lack_of_fit(misses, "The model"),
        _outcome(problem, result),
        _estimates("Constants", result["parameters"], most),
        _estimates("Derived values", result["derived"], most),
        _sureness(result),
        _scores("Goodness of fit", result["metrics"]),
    ]
    if apart := result.get("held_out"):
        title = f"Held out, not fitted: {listing(apart['experiments'])}"
        sections.append(
            _scores(title, apart["metrics"], noise=False)._replace(notes=[_total(apart)])
        )
    sections += setup(solved, most)
    others = [warning for warning in result["warnings"] if warning not in sections[0].notes]
    return [*sections, Section("Warnings", notes=others, warning=True)]


def lack_of_fit(misses: Sequence[Miss], subject: str) -> Section:
    """Empty if nothing is missed."""
    advice = (
        f"{subject} does not describe these data, so its constants and intervals may mislead. "
        "Check those rows, look for a missing step or input, or for noise of another kind."
    )
    return Section("Lack of fit", notes=[*in_words(misses), advice] if misses else (), warning=True)


def _total(result: Mapping[str, Any]) -> str:
    count = counted(result["n_observations"], "observation")
    return f"Sum of squares {number(result['sum_of_squares'])} over {count}."


def _outcome(problem: Problem, result: Mapping[str, Any]) -> Section:
    notes = [f"{_total(result)} Log-likelihood {number(result['log_likelihood'])}."]
    if starts := result["starts"]:
        failed, solves = result["failed_starts"], result["failed_solves"]
        notes.append(
            f"{counted(starts, 'start')}, {failed or 'none'} failed"
            + (f"; {counted(solves, 'failed solve')} on the way." if solves else ".")
        )
    return Section(f"Fit to {problem.data.source}: {result['status']}", notes=notes)


def _estimates(title: str, entries: Mapping[str, Mapping[str, Any]], most: int) -> Section:
    families: dict[str, list[str]] = {}
    for name in entries:
        families.setdefault(name.partition("[")[0], []).append(name)
    rows, notes = [], []
    for family, names in families.items():
        if len(names) <= most:
            rows += [_estimate(name, entries[name]) for name in names]
            continue
        values = np.array([entries[name]["value"] for name in names], float)
        low, middle, high = (number(x) for x in np.nanquantile(values, [0, 0.5, 1]))
        unsure = sum(entries[name].get("identifiable") is False for name in names)
        notes.append(
            f"{family} has {len(names):,} values from {low} to {high}, with median {middle}"
            + (f"; {unsure:,} are not identifiable." if unsure else ".")
        )
    if notes:
        notes.append("--json, --out and to_dict() list them all.")
    header = ("name", "value", "standard error", "95% interval", "identifiable")
    return Section(title, header, rows, notes)


def _estimate(name: str, entry: Mapping[str, Any]) -> list[str]:
    ends = [number(end, 4) or "open" for end in entry["ci95"]] if entry["method"] else []
    return [
        name,
        number(entry["value"]) or "undefined",
        number(entry.get("se"), 3),
        " to ".join(ends),
        {True: "yes", False: "NO", None: ""}[entry.get("identifiable")],
    ]


def _sureness(result: Mapping[str, Any]) -> Section:
    if result["aic"] is None:
        return Section("")
    sources = {"curvature": "the curvature at the optimum", "profile": "profile likelihoods"}
    if resampled := result.get("bootstrap"):
        sources["bootstrap"] = f"{resampled['resamples']:,} resamples of the {resampled['by']}"
    entries, notes = result["parameters"] | result["derived"], []
    for method, source in sources.items():
        if own := [name for name, entry in entries.items() if entry["method"] == method]:
            mixed = any(entry["method"] not in (None, method) for entry in entries.values())
            notes.append(f"Intervals{f' of {named(own)}' * mixed} come from {source}.")
    notes.append(_freedom(result))
    pairs = [
        (f"{first} and {second}", value)
        for i, (first, row) in enumerate(result["correlations"].items())
        for second, value in list(row.items())[i + 1 :]
        if abs(value) > 0.9
    ]
    if strong := sorted(pairs, key=lambda pair: -abs(pair[1]))[:6]:
        notes.append(f"Strongest correlations: {'; '.join(f'{n} {v:.4f}' for n, v in strong)}.")
    notes.append(f"AIC {number(result['aic'])}, BIC {number(result['bic'])}.")
    return Section("Uncertainty", notes=notes)


def _freedom(result: Mapping[str, Any]) -> str:
    if (total := result["degrees_of_freedom"]) is None:
        return "The noise is given, so nothing is rescaled by the residuals."
    apart = result["degrees_of_freedom_by_quantity"]
    parts = [f"{round(dof, 1):g} for {name}" for name, dof in apart.items() if dof != total]
    split = f": {named(parts)}" if len(parts) > 1 else ""
    return f"The noise is estimated, with {round(max(total, 0), 1):g} degrees of freedom{split}."


def _scores(title: str, metrics: Mapping[str, Mapping[str, Any]], noise: bool = True) -> Section:
    rows = [
        [
            name,
            f"{m['n']:,}",
            f"{m['below_limit']:,}" if m["below_limit"] else "",
            "-" if m["r2"] is None else f"{m['r2']:.5f}" if m["r2"] > -10 else number(m["r2"], 3),
            number(m["rmse"], 4) or "-",
            _noise(m) if noise else "",
        ]
        for name, m in metrics.items()
    ]
    return Section(title, ("quantity", "n", "below limit", "R^2", "RMSE", "noise"), rows)


def _noise(metric: Mapping[str, Any]) -> str:
    if (spread := metric["spread"]) is None:
        return metric["noise"] + ", of unknown size" * metric["spread_estimated"]
    source = "estimated" if metric["spread_estimated"] else "given"
    return (
        f"{metric['noise']}({spread if isinstance(spread, str) else number(spread, 4)}), {source}"
    )
