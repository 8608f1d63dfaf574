"""The sections that describe a comparison of models, from its `to_dict()`."""

from collections.abc import Mapping, Sequence
from typing import Any

from .sections import Section, number


def separation_text(
    first: object, second: object, found: Mapping[str, Any], doses: Sequence[str] = ()
) -> str:
    """A sentence on the experiment that tells two models apart, from a `Separation`'s fields."""
    if found["distance"] < 2:
        return f"No single experiment near these conditions would tell {first} from {second}."
    settings = ", ".join(f"{name} = {number(x, 3)}" for name, x in found["settings"].items())
    if doses:
        settings += f" and doses ({'; '.join(doses)})"
    when = "" if found["time"] is None else f", above all near t = {number(found['time'], 3)}"
    return (
        f"To tell {first} from {second}, measure {found['measure']} "
        f"{f'with {settings}' if settings else 'in one more run'}{when}. They differ there by "
        f"{found['distance']:.3g} standard deviations."
    )


def _best_supported(result: Mapping[str, Any]) -> str:
    tied = [each["name"] for each in result["models"] if each["tied"]]
    if len(tied) > 1:
        return f"The data do not choose between {', '.join(tied[:-1])} and {tied[-1]}."
    return f"The data support {tied[0]} best."


def comparison_sections(source: str, result: Mapping[str, Any]) -> list[Section]:
    models = result["models"]
    rows = [
        [
            each["name"],
            f"{each['aic']:.2f}",
            f"{each['delta_aic']:.2f}",
            f"{each['weight']:.3f}",
            f"{each['bic']:.2f}",
            number(each["n_parameters"], 3),
            number((each["cross_validation"] or {}).get("sum_of_squares"), 4),
            "YES" if each["lack_of_fit"] else "no",
        ]
        for each in models
    ]
    header = (
        "model",
        "AIC",
        "above best",
        "weight",
        "BIC",
        "constants",
        "left-out squares",
        "lack of fit",
    )
    notes = [
        _best_supported(result),
        "Constants include those of the noise, and a learned rate's effective number.",
    ]
    if not any(each["cross_validation"] for each in models):
        notes.append("There is no cross-validation, which leaves out whole experiments.")
    ties = [separation_text(x["between"][0], x["between"][1], x) for x in result["separations"]]
    failed = [f"{name}: {why}" for name, why in result["failed"].items()]
    return [
        Section(f"Rival models of {source}, best first", header, rows, notes),
        Section("Close rivals", notes=ties),
        Section("Not ranked", notes=failed, warning=True),
        Section("Warnings", notes=result["warnings"], warning=True),
    ]
