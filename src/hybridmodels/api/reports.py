"""The work behind `Fit.plot` and `Fit.write`: the plots that a fit has, and its files."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from hybridmodels.inference.constants import constant_places
from hybridmodels.inference.forecast import Forecast
from hybridmodels.predictors import learned_predictors
from hybridmodels.reporting.equations import as_written, equations
from hybridmodels.reporting.fitted import FitView, measured
from hybridmodels.reporting.sections import Section
from hybridmodels.reporting.spreadsheet import as_csv
from hybridmodels.simulation.batches import Samples
from hybridmodels.uncertainty.bands import BandKind, trajectory_band
from hybridmodels.uncertainty.bootstrap import Bootstrap
from hybridmodels.uncertainty.covariance import Covariance
from hybridmodels.uncertainty.extrapolation import Visited
from hybridmodels.uncertainty.profiles import Profile
from hybridmodels.uncertainty.rate_bands import rate_band

from .folders import report_files
from .provers import guarantees

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# Each kind of plot, which is also the name of its file, with its title in the report.
PLOTS = {
    "trajectories": "Trajectories over the data",
    "individuals": "Single runs beside the typical one",
    "effects": "Random effects against covariates",
    "predictive": "Visual predictive check",
    "learned": "Learned rates",
    "parity": "Predicted against measured",
    "residuals": "Residuals",
    "profiles": "Profile likelihoods",
    "loss": "Loss and constants during the fit",
}
FILES = ("fit.hmfit", "parameters.csv", "predictions.csv", "runs.csv", "report.html")
FILES += tuple(f"{kind}.png" for kind in PLOTS)

Drawers = Mapping[str, Callable[..., "Figure"]]
_Edges = tuple[np.ndarray, np.ndarray]


def drawers(
    fit: FitView,
    profiles: Mapping[str, Profile],
    covariance: Callable[[], Covariance | None],
    visited: Callable[[], Visited],
    method: Callable[[], Bootstrap | Literal["profile", "curvature"]],
) -> Drawers:
    """A function that draws each kind of plot that this fit has.

    `covariance` is called only if bands are drawn, and gives None if there can be none.
    """
    from hybridmodels.reporting import draws, plots, population, rates  # imports Matplotlib

    def trajectory_edges(part: FitView, names: Sequence[str], samples: Samples) -> _Edges | None:
        """The lower and upper edges `(samples, names)` of the 95% bands; None if there are none."""
        known = covariance()
        # The covariance says nothing of the constants that held-out experiments have to themselves.
        if known is None or _has_own(part, fit):
            return None
        kind = BandKind(0.95, "curve" if part is fit else "run", method())
        forecast = Forecast(known.problem, known.point.x, part.problem.columns)
        band = trajectory_band(known, forecast, names, samples, kind)
        return _finite_or_nan(band.lower), _finite_or_nan(band.upper)

    def rate_edges(name: str, inputs: Mapping[str, np.ndarray]) -> _Edges | None:
        """The lower and upper edges `(points, outputs)` of a learned rate's 95% band, or None."""
        known = covariance()
        if known is None:
            return None
        resampled = None if isinstance(own := method(), str) else own
        _, lower, upper = rate_band(known, name, inputs, resampled=resampled)
        return lower.reshape(len(lower), -1), upper.reshape(len(upper), -1)

    found: dict[str, Callable[..., Figure]] = {
        "trajectories": partial(plots.trajectories, fit, bands=trajectory_edges)
    }
    if fit.problem.mixed:
        found["individuals"] = partial(population.individuals, fit)
        found["effects"] = partial(population.effects, fit)
        found["predictive"] = partial(population.predictive_check, fit)
    if any(learned_predictors(fit.model.predictors)):
        found["learned"] = lambda: rates.learned(fit, visited(), rate_edges)
    found["parity"] = partial(plots.parity, fit)
    found["residuals"] = partial(plots.residuals, fit)
    if profiles:
        found["profiles"] = partial(draws.profiles, profiles)
    if len(fit.history["loss"]):
        found["loss"] = partial(plots.loss, fit)
    return found


def _has_own(part: FitView, fit: FitView) -> bool:
    """Whether a part of the data has constants that the fit has not."""
    return not constant_places(part.problem).keys() <= constant_places(fit.problem).keys()


def _finite_or_nan(values: np.ndarray) -> np.ndarray:
    return np.where(np.isfinite(values), values, np.nan)


def files(
    fit: FitView, result: Mapping[str, Any], summary: Sequence[Section], plots: Drawers
) -> dict[str, bytes]:
    """The CSV tables, the plots and report.html of a fit, as contents by file name.

    `result` is the fit's `to_dict()`, and `summary` its `sections()`.
    """
    problem, system = fit.problem, fit.model.equations
    tables = {
        "parameters.csv": as_csv(_parameter_columns(result)),
        "predictions.csv": as_csv(_prediction_columns(fit)),
    }
    if effects := result.get("random_effects"):
        values = {name: list(own["values"].values()) for name, own in effects.items()}
        tables["runs.csv"] = as_csv({"experiment": list(problem.data.names)} | values)
    source = Path(system.source).name if system else "a Python model"
    title = f"Fit of {source} to {Path(problem.data.source).name}"
    lack_of_fit, outcome, *others = summary
    sections = [
        lack_of_fit,
        outcome,
        *sorted(others, key=lambda section: not section.warning),  # early, where they are seen
        *equations(system),
        guarantees(fit.model, problem.solver, problem.columns),
        as_written(system),
    ]
    return tables | report_files(title, sections, PLOTS, plots)


def _parameter_columns(result: Mapping[str, Any]) -> dict[str, list[Any]]:
    """The columns of parameters.csv, from a fit's `to_dict()`: constants, then derived values."""
    header = ("name", "value", "se", "ci95_lower", "ci95_upper", "identifiable", "kind")
    rows = [
        (name, entry["value"], entry["se"], *entry["ci95"], entry["identifiable"], kind)
        for kind, key in (("fitted", "parameters"), ("derived", "derived"))
        for name, entry in result[key].items()
    ]
    for name, own in result.get("random_effects", {}).items():
        rows.append((f"sd({name})", own["sd"], own["se"], *own["ci95"], None, "random"))
    return {column: [row[i] for row in rows] for i, column in enumerate(header)}


def _prediction_columns(fit: FitView) -> dict[str, np.ndarray]:
    """The columns of predictions.csv: each observation beside its prediction and residual."""
    values = measured(fit)
    columns = values._asdict()
    columns["residual"] = np.where(values.below_limit | values.above_limit, np.nan, values.residual)
    del columns["sigma"]
    if not values.above_limit.any():
        del columns["above_limit"]
    return columns
