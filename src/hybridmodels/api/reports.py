"""`fit.plot` and `fit.write`."""

import io
import os
import warnings
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from hybridmodels.formats.archive import write_atomically
from hybridmodels.reporting.equations import equations
from hybridmodels.reporting.fitted import measured
from hybridmodels.reporting.page import page
from hybridmodels.reporting.sections import Section
from hybridmodels.reporting.spreadsheet import write_csv

from .result import Fit
from .verification import guarantees

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# Each kind of plot, which is also the name of its file, with its title in the report.
PLOTS = {
    "trajectories": "Trajectories over the data",
    "learned": "Learned rates",
    "parity": "Predicted against measured",
    "residuals": "Residuals",
    "profiles": "Profile likelihoods",
    "loss": "Loss and constants during the fit",
}
FILES = ("fit.hmfit", "parameters.csv", "predictions.csv", "report.html")
FILES += tuple(f"{kind}.png" for kind in PLOTS)


def _drawers(fit: Fit) -> dict[str, Callable[..., "Figure"]]:
    """The kinds of plot that this fit has."""
    from hybridmodels.reporting import draws, plots, rates  # imports Matplotlib

    from .intervals import rate_bands, trajectory_bands

    found = {
        "trajectories": partial(plots.trajectories, bands=trajectory_bands(fit)),
        "learned": any(rates.learned_predictors(fit.model.predictors))
        and partial(rates.learned, bands=rate_bands(fit)),
        "parity": plots.parity,
        "residuals": plots.residuals,
        "profiles": bool(fit.profiles) and (lambda fit: draws.profiles(fit.profiles)),
        "loss": len(fit.search.path) > 0 and plots.loss,
    }
    return {kind: draw for kind, draw in found.items() if draw}


def plot(fit: Fit, kind: str, **options: Any) -> "Figure":
    drawers = _drawers(fit)
    if kind not in drawers:
        raise ValueError(f"This fit has no plot {kind!r}. Choose from {', '.join(drawers)}.")
    return drawers[kind](fit, **options)


def write(fit: Fit, folder: str | os.PathLike[str], plots: bool = True) -> list[Path]:
    """The fit goes first, so that nothing that fails afterwards can lose it."""
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    fit.save(folder / "fit.hmfit")
    written = [folder / "fit.hmfit"]

    def put(name: str, content: bytes) -> None:
        write_atomically(folder / name, content)
        written.append(folder / name)

    put("parameters.csv", _csv(_parameters(fit.to_dict())))
    put("predictions.csv", _csv(_predictions(fit)))
    pictures, failures = _pictures(fit) if plots else ({}, [])
    for kind, png in pictures.items():
        put(f"{kind}.png", png)
    put("report.html", _report(fit, pictures, failures).encode(errors="backslashreplace"))
    for failure in failures:
        warnings.warn(failure, stacklevel=3)
    return written


def _pictures(fit: Fit) -> tuple[dict[str, bytes], list[str]]:
    from hybridmodels.reporting.canvas import as_png

    pictures, failures = {}, []
    for kind, draw in _drawers(fit).items():
        try:
            pictures[kind] = as_png(draw(fit))
        except Exception as error:  # the other results are worth more than any one plot
            failures.append(f"The plot {kind!r} could not be drawn: {error}")
    return pictures, failures


def _report(fit: Fit, pictures: Mapping[str, bytes], failures: list[str]) -> str:
    system = fit.model.equations
    outcome, *sections = fit.sections(most=2000)
    sections.sort(key=lambda section: not section.warning)
    sections += [
        *equations(system),
        guarantees(fit),
        Section("The model as written", code=system.text if system else ""),
    ]
    sections.append(Section("Missing plots", notes=failures, warning=True))
    title = f"Fit of {Path(system.source).name if system else 'a Python model'} to "
    titled = {PLOTS[kind]: png for kind, png in pictures.items()}
    return page(title + Path(fit.data.source).name, [outcome, *sections], titled)


def _csv(columns: Mapping[str, Any]) -> bytes:
    text = io.StringIO()
    write_csv(text, columns)
    return text.getvalue().encode()


def _parameters(result: Mapping[str, Any]) -> dict[str, Any]:
    header = ("name", "value", "se", "ci95_lower", "ci95_upper", "identifiable", "kind")
    rows = [
        (name, e["value"], e["se"], *(e["ci95"] or (None, None)), e["identifiable"], kind)
        for kind, key in (("fitted", "parameters"), ("derived", "derived"))
        for name, e in result[key].items()
    ]
    return {column: [row[i] for row in rows] for i, column in enumerate(header)}


def _predictions(fit: Fit) -> dict[str, Any]:
    cells = measured(fit)  # pyright: ignore[reportArgumentType]
    cells = cells._replace(residual=np.where(cells.below_limit, np.nan, cells.residual))
    return {name: column.tolist() for name, column in cells._asdict().items() if name != "spread"}
