"""Fit every reference model with default options, and print the table of docs/validation.md.

HYBRIDMODELS_REFERENCE names the folder of reference data.
"""

import json
import os
from pathlib import Path

import hybridmodels as hm

DATA = Path(os.environ["HYBRIDMODELS_REFERENCE"]) / "data"

print(
    "| Data | Credit | Reference | Ours | Largest difference in a constant |\n|---|---|---|---|---|"
)
for model in sorted(DATA.glob("*/*.model"), key=lambda path: (path.parent, path.stem == "hybrid")):
    source = json.loads((model.parent / "reference.json").read_text())
    checked = source["checked"].get("negative_binomial_mle", source["checked"])
    fit = hm.fit(model, model.parent / "data.csv")
    ours = fit.sum_of_squares if "objective" in checked else fit.log_likelihood
    expected = checked.get("objective") or checked["log_likelihood"]
    differences = [
        abs(fit.parameters[name] / value - 1)
        for name, value in checked["parameters"].items()
        if fit.parameters.get(name)
    ]
    hybrid = model.stem == "hybrid"
    comparable = not hybrid and checked["parameters"].keys() <= fit.parameters.keys()
    print(
        f"| {model.parent.name}{', hybrid' * hybrid} | {'' if hybrid else source['credit']} "
        f"| {expected:.8g} | {ours:.8g}{'' if fit.converged else ' ' + fit.status} "
        f"| {f'{max(differences):.0e}' if comparable else ''} |"
    )
