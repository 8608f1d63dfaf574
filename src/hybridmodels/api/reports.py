"""The work behind `Fit.plot` and `Fit.write`: the plots that a fit has, and its files."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from hybridmodels.inference.constants import constant_places
from hybridmodels.inference.forecast import Forecast
from hybridmodels.predictors import learned_predictors
from hybridmodels.reporting import trust
from hybridmodels.reporting.equations import as_written, equations
from hybridmodels.reporting.fitted import FitView, measured, parts
from hybridmodels.reporting.record import Record, files_of, options_text
from hybridmodels.reporting.sections import Section
from hybridmodels.reporting.setup import SET_UP
from hybridmodels.reporting.spreadsheet import as_csv
from hybridmodels.simulation.batches import Samples
from hybridmodels.uncertainty.bands import Band, BandKind, trajectory_band
from hybridmodels.uncertainty.bootstrap import Bootstrap
from hybridmodels.uncertainty.cautions import about_data
from hybridmodels.uncertainty.covariance import Covariance
from hybridmodels.uncertainty.cross_validation import REFITS
from hybridmodels.uncertainty.extrapolation import Visited
from hybridmodels.uncertainty.lack_of_fit import Miss, in_words
from hybridmodels.uncertainty.profiles import Profile
from hybridmodels.uncertainty.rate_bands import rate_band

from .pages import Plot, Report
from .provers import guarantees

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# Each kind of plot, which is also the name of its file, with its title in the report.
PLOTS = {
    "plate": "The plate",
    "trajectories": "Trajectories over the data",
    "individuals": "Single runs beside the typical one",
    "effects": "Random effects against covariates",
    "predictive": "Visual predictive check",
    "learned": "Learned rates against their inputs",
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
    from hybridmodels.reporting import draws, plate, plots, population, rates  # imports Matplotlib

    def with_edges(part: FitView, names: Sequence[str], samples: Samples) -> Band | None:
        """The curves with their 95% bands, from one solve; None if there are no bands."""
        known = covariance()
        # The covariance says nothing of the constants that held-out experiments have to themselves.
        if known is None or _has_own(part, fit):
            return None
        kind = BandKind(0.95, "curve" if part is fit else "run", method())
        forecast = Forecast(known.problem, known.point.x, part.problem.columns)
        band = trajectory_band(known, forecast, names, samples, kind)
        return Band(band.value, _finite_or_nan(band.lower), _finite_or_nan(band.upper))

    def rate_edges(name: str, inputs: Mapping[str, np.ndarray]) -> _Edges | None:
        """The lower and upper edges `(points, outputs)` of a learned rate's 95% band, or None."""
        known = covariance()
        if known is None:
            return None
        resampled = None if isinstance(own := method(), str) else own
        _, lower, upper = rate_band(known, name, inputs, resampled=resampled)
        return lower.reshape(len(lower), -1), upper.reshape(len(upper), -1)

    found: dict[str, Callable[..., Figure]] = {}
    if plate.is_plate(fit):
        found["plate"] = partial(plate.plate, fit)
    found["trajectories"] = partial(plots.trajectories, fit, bands=with_edges)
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


def report(
    fit: FitView,
    result: Mapping[str, Any],
    summary: Sequence[Section],
    misses: Sequence[Miss],
    scores: trust.Scores,
    plots: Drawers,
    record: Record,
) -> Report:
    """`result` is the fit's `to_dict()`, and `summary` its `sections()`."""
    problem, system = fit.problem, fit.model.equations
    lack_of_fit, outcome, constants, random, derived, learned, *others = summary
    setup = next(i for i, section in enumerate(others) if section.title == SET_UP)
    rest = {kind: Plot(kind, PLOTS[kind], draw) for kind, draw in plots.items()}
    curves = [rest.pop(kind) for kind in ("plate", "trajectories") if kind in rest]
    rates = [rest.pop("learned")] if "learned" in rest else []
    estimates = [constants, random, derived, learned, *rates]
    return Report(
        f"Fit of {system.source if system else 'a Python model'} to {files_of(problem.data)}",
        trust.of_fit(result, scores, in_words(misses), about_data(problem)),
        [
            *curves,
            *estimates,
            lack_of_fit,
            outcome,
            *others[:setup],
            *rest.values(),
            *others[setup:],
        ],
        record._replace(options=", ".join(filter(None, [record.options, _afterwards(result)]))),
        [fit.model],
        [part.problem.data for part in parts(fit)],
    )


def _afterwards(result: Mapping[str, Any]) -> str:
    """The options for what was asked of a fit once it was found."""
    resampled = result.get("bootstrap", {})
    return options_text(
        {
            "cv": result.get("cross_validation", {}).get("method") == REFITS,
            "profile": "profiles" in result,
            "bootstrap": resampled.get("resamples"),
            "resample": resampled.get("by"),
        }
    )


def files(fit: FitView, result: Mapping[str, Any], outline: Report) -> dict[str, bytes]:
    """The CSV tables, the plots and report.html of a fit, as contents by file name."""
    problem, system = fit.problem, fit.model.equations
    tables = {
        "parameters.csv": as_csv(_parameter_columns(result)),
        "predictions.csv": as_csv(_prediction_columns(fit)),
    }
    if effects := result.get("random_effects"):
        values = {name: list(own["values"].values()) for name, own in effects.items()}
        tables["runs.csv"] = as_csv({"experiment": list(problem.data.names)} | values)
    proved = guarantees(fit.model, problem.solver, problem.columns)
    return tables | outline.files([*equations(system), proved, as_written(system)])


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
