"""`fit.plot` and `fit.write`."""

import os
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from hybridmodels.reporting.equations import as_written, equations
from hybridmodels.reporting.fitted import measured
from hybridmodels.reporting.sections import Section
from hybridmodels.reporting.spreadsheet import as_csv

from .folders import report_files, write_folder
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

    from .uncertainty import rate_bands, trajectory_bands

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
    return write_folder(folder, FILES, fit.save, partial(_files, fit, plots))


def _files(fit: Fit, plots: bool) -> dict[str, bytes]:
    tables = {
        "parameters.csv": as_csv(_parameters(fit.to_dict())),
        "predictions.csv": as_csv(_predictions(fit)),
    }
    system = fit.model.equations
    source = Path(system.source).name if system else "a Python model"
    title = f"Fit of {source} to {Path(fit.data.source).name}"
    drawers = {kind: partial(draw, fit) for kind, draw in _drawers(fit).items()} if plots else {}
    return tables | report_files(title, _sections(fit), PLOTS, drawers)


def _sections(fit: Fit) -> Iterator[Section]:
    """Warnings come early, where they are seen."""
    lack_of_fit, outcome, *others = fit.sections(most=2000)
    yield from (lack_of_fit, outcome)
    yield from sorted(others, key=lambda section: not section.warning)
    yield from equations(fit.model.equations)
    yield guarantees(fit)
    yield as_written(fit.model.equations)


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
    return {name: column for name, column in cells._asdict().items() if name != "spread"}
