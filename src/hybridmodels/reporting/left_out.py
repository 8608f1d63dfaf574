"""The section on cross-validation, from a fit's `to_dict()`."""

from collections.abc import Mapping
from typing import Any

from hybridmodels.data.dataset import counted, listing
from hybridmodels.uncertainty.cross_validation import LINEARISED

from .sections import Section, number


def left_out_section(result: Mapping[str, Any]) -> Section:
    """The error on left-out experiments, beside that of the fit; empty if there is none."""
    if (scores := result.get("cross_validation")) is None:
        return Section("")
    is_linearised, notes = scores["method"] == LINEARISED, []
    rows = [
        [
            name,
            number(own["rmse"], 4) or "-",
            number(result["metrics"][name]["rmse"], 4) or "-",
            "" if own["coverage"] is None else f"{own['coverage']:.0%}",
        ]
        for name, own in scores["metrics"].items()
    ]
    if experiments := scores["experiments"]:
        worst = max(experiments, key=lambda name: experiments[name]["sum_of_squares"])
        notes.append(
            f"Sum of squares {number(scores['sum_of_squares'], 4)} over "
            f"{counted(scores['n_observations'], 'observation')}, against "
            f"{number(result['sum_of_squares'], 4)} in the fit. The largest part, "
            f"{number(experiments[worst]['sum_of_squares'], 4)}, is from {worst}."
        )
    if scores["failed"]:
        names, why = listing(list(scores["failed"])), next(iter(scores["failed"].values()))
        notes.append(f"Not counted, and perhaps worse: {names}. {why}")
    if is_linearised:
        notes.append("This is an estimate; --cv, or cross_validate(), refits.")
    how = "linearised" if is_linearised else counted(scores["folds"], "refit")
    header = ("quantity", "RMSE left out", "RMSE in the fit", "inside 95% interval")
    return Section(f"Prediction of left-out experiments: {how}", header, rows, notes)
