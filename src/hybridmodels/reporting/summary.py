"""The sections that describe a fit, from its `to_dict()` and its problem."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from hybridmodels.data.dataset import counted, listing
from hybridmodels.inference.constants import constant_places
from hybridmodels.inference.derived import declared_names
from hybridmodels.inference.problem import Problem
from hybridmodels.uncertainty.cautions import named
from hybridmodels.uncertainty.lack_of_fit import Miss, in_words
from hybridmodels.uncertainty.metrics import Metrics

from .learned import learned_section
from .left_out import left_out_section
from .random_effects import random_effects_section
from .rounding import rounded
from .sections import MOST_ROWS, Section, number
from .setup import FittedPart, setup

_STRONG, _MOST_PAIRS = 0.9, 6  # correlations above the first are listed, up to so many
_LEARNED_ADVICE = (
    " Also check the range and any trend of a learned rate: by default it cannot be negative."
)


def summary(
    parts: Sequence[FittedPart],
    result: Mapping[str, Any],
    misses: Sequence[Miss],
    most: int = MOST_ROWS,
) -> list[Section]:
    """The sections of the report on a fit, whose `to_dict()` is `result`.

    `parts` is the fit and its held-out part. Lists of over `most` experiments are condensed.
    """
    problem, _ = parts[0]
    declared = declared_names(problem, result["derived"])
    sections = [
        lack_of_fit(misses, "The model", _LEARNED_ADVICE * ("learned" in result)),
        _outcome(problem, result),
        _estimates("Constants", result["parameters"], declared, most),
        random_effects_section(result),
        _estimates("Derived values", result["derived"], declared, most),
        learned_section(problem.model, result.get("learned", {})),
        _uncertainty(result),
        _scores("Goodness of fit", result["metrics"]),
        left_out_section(result),
    ]
    if held_out := result.get("held_out"):
        title = f"Held out, not fitted: {listing(held_out['experiments'])}"
        notes = [_total(held_out), *_fitted_to(parts[1][0])]
        sections.append(_scores(title, held_out["metrics"], noise=False)._replace(notes=notes))
        if own := held_out.get("with_effects"):
            title = "The same, with their random effects fitted"
            sections.append(
                _scores(title, own["metrics"], noise=False)._replace(notes=[_total(own)])
            )
    sections += setup(parts, most)
    others = [warning for warning in result["warnings"] if warning not in sections[0].notes]
    return [*sections, Section("Warnings", notes=others, warning=True)]


def lack_of_fit(misses: Sequence[Miss], subject: str, more_advice: str = "") -> Section:
    """A warning section on the quantities that `subject`, such as "The model", misses; or empty."""
    advice = (
        f"{subject} does not describe these data, so its constants and intervals may mislead. "
        "Check those rows, look for a missing step or input, or for noise of another kind."
        + more_advice
    )
    return Section("Lack of fit", notes=[*in_words(misses), advice] if misses else (), warning=True)


def _fitted_to(held_out: Problem) -> list[str]:
    """A note on any constants of new experiments or labels, which no fit could have foreseen."""
    places = constant_places(held_out)
    own = [label for label, i in places.items() if held_out.searched.free[i]]
    return [f"But {named(own)} had to be fitted to them."] if own else []


def _score(value: float | None) -> str:
    """Only differences of log-likelihoods count, so their decimals are the same at any size."""
    return f"{value:.2f}" if value is not None and abs(value) < 1e9 else number(value)


def _total(result: Mapping[str, Any]) -> str:
    count = counted(result["n_observations"], "observation")
    return f"Sum of squares {number(result['sum_of_squares'], 4)} over {count}."


def _outcome(problem: Problem, result: Mapping[str, Any]) -> Section:
    """The opening section: how the fit ended, its sum of squares and likelihood, and its starts."""
    notes = [f"{_total(result)} Log-likelihood {_score(result['log_likelihood'])}."]
    if "log_prior" in result:
        prior, posterior = (number(result[f"log_{key}"]) for key in ("prior", "posterior"))
        notes.append(
            f"With the objective priors: log prior {prior}, log posterior {posterior}. "
            "The values and their intervals rest on both the data and the priors."
        )
    if starts := result["starts"]:
        failed, solves = result["failed_starts"], result["failed_solves"]
        notes.append(
            f"{counted(starts, 'start')}, {failed or 'none'} failed"
            + (f"; {counted(solves, 'failed solve')} on the way." if solves else ".")
        )
    return Section(f"Fit to {problem.data.source}: {result['status']}", notes=notes)


def _estimates(
    title: str, entries: Mapping[str, Mapping[str, Any]], declared: Mapping[str, str], most: int
) -> Section:
    """A table of estimates. A constant with over `most` values gets a sentence instead."""
    labels_of: dict[str, list[str]] = {}
    for label in entries:
        labels_of.setdefault(declared[label], []).append(label)
    rows, notes = [], []
    for constant, labels in labels_of.items():
        if len(labels) <= most:
            rows += [_estimate(name, entries[name]) for name in labels]
            continue
        values = np.array([entries[name]["value"] for name in labels], float)
        low, middle, high = (number(x, 4) for x in np.nanquantile(values, [0, 0.5, 1]))
        unsure = sum(entries[name].get("identifiable") is False for name in labels)
        notes.append(
            f"{constant} has {len(labels):,} values from {low} to {high}, with median {middle}"
            + (f"; {unsure:,} are not identifiable." if unsure else ".")
        )
    if notes:
        notes.append("--json, --out and to_dict() list them all.")
    header = ("name", "value", "standard error", "95% interval", "identifiable")
    return Section(title, header, rows, notes)


def _estimate(name: str, entry: Mapping[str, Any]) -> list[str]:
    """One row of the table of estimates: name, value, error, interval and identifiability."""
    is_judged = entry["method"] or entry["identifiable"] is False
    shown = rounded(entry["value"], entry["se"], entry["ci95"] if is_judged else None)
    return [
        name,
        shown.value or ("never" if entry.get("never") else "undefined"),
        shown.error,
        shown.interval if entry["method"] else "",
        {True: "yes", False: "NO", None: ""}[entry.get("identifiable")],
    ]


def _uncertainty(result: Mapping[str, Any]) -> Section:
    """Where the intervals come from, the degrees of freedom, correlations, AIC and BIC."""
    if result["aic"] is None:
        return Section("")
    sources = {"curvature": "the curvature at the optimum", "profile": "profile likelihoods"}
    if result["runs_differ"]:
        sources["curvature"] += ", widened for how the runs differ"
    if resampled := result.get("bootstrap"):
        sources["bootstrap"] = f"{resampled['resamples']:,} resamples of the {resampled['by']}"
        if resampled["by"] == "residuals" and "random_effects" in result:
            sources["bootstrap"] += " and random effects"
    entries, notes = result["parameters"] | result["derived"], []
    for method, source in sources.items():
        if own := [name for name, entry in entries.items() if entry["method"] == method]:
            mixed = any(entry["method"] not in (None, method) for entry in entries.values())
            which = f" of {named(own)}" if mixed else ""
            notes.append(f"Intervals{which} come from {source}.")
    notes.append(_freedom(result))
    pairs = [
        (f"{first} and {second}", value)
        for i, (first, row) in enumerate(result["correlations"].items())
        for second, value in list(row.items())[i + 1 :]
        if abs(value) > _STRONG
    ]
    if strong := sorted(pairs, key=lambda pair: -abs(pair[1]))[:_MOST_PAIRS]:
        notes.append(f"Strongest correlations: {'; '.join(f'{n} {v:.4f}' for n, v in strong)}.")
    notes.append(f"AIC {_score(result['aic'])}, BIC {_score(result['bic'])}.")
    return Section("Uncertainty", notes=notes)


def _freedom(result: Mapping[str, Any]) -> str:
    """A sentence on the degrees of freedom of the noise, in all and for each quantity."""
    if (total := result["degrees_of_freedom"]) is None:
        return "The noise is given, so nothing is rescaled by the residuals."
    by_quantity = result["degrees_of_freedom_by_quantity"]
    parts = [f"{round(dof, 1):g} for {name}" for name, dof in by_quantity.items() if dof != total]
    split = f": {named(parts)}" if len(parts) > 1 else ""
    return f"The noise is estimated, with {round(max(total, 0), 1):g} degrees of freedom{split}."


def _scores(title: str, metrics: Mapping[str, Metrics], noise: bool = True) -> Section:
    """A table of the goodness of fit of each quantity; with `noise`, also of its noise model."""
    rows = [
        [
            name,
            f"{m['n']:,}",
            f"{m['below_limit']:,}" if m["below_limit"] else "",
            f"{m['above_limit']:,}" if m["above_limit"] else "",
            _r_squared(m["r2"]),
            number(m["rmse"], 4) or "-",
            _noise(m) if noise else "",
            f"{level:.3g}%" if noise and (level := m.get("chi2_error")) is not None else "",
        ]
        for name, m in metrics.items()
    ]
    return Section(
        title,
        ("quantity", "n", "below limit", "above limit", "R^2", "RMSE", "noise", "chi2 error"),
        rows,
    )


def _r_squared(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:.5f}" if value > -10 else number(value, 3)


def _noise(metric: Metrics) -> str:
    """Such as `normal(0.1), given`."""
    family, sigma, estimated = metric["noise"], metric["spread"], metric["spread_estimated"]
    if sigma is None:
        return f"{family}, of unknown size" if estimated else family
    text = sigma if isinstance(sigma, str) else number(sigma, 4)
    return f"{family}({text}), {'estimated' if estimated else 'given'}"
