"""`hm.load`."""

import os
import warnings
from dataclasses import replace
from typing import Any

import numpy as np

from hybridmodels.formats.archive import FormatError
from hybridmodels.formats.saved import Saved, read_fit
from hybridmodels.inference.point import solved
from hybridmodels.models import Model
from hybridmodels.optimizers.levenberg_marquardt import INTERRUPTED
from hybridmodels.reporting.record import Record
from hybridmodels.solvers import Solver

from .result import Fit, SearchRecord

# How far predictions may differ from the saved ones, as a share of the largest. An interrupted fit
# may have been saved while the solver's tolerance was still coarse.
_SLACK, _SLACK_IF_INTERRUPTED = 1e-4, 1e-2
_SLACK_IN_RTOL = 1000


def load(
    path: str | os.PathLike[str],
    model: Model | None = None,
    *,
    simulate_fn: Any = None,
    observe: Any = None,
    y0: Any = None,
    predictors: Any = None,
    solver: Solver | None = None,
) -> Fit:
    """Read a fit that `fit.save` or `--out` wrote. That of a text model needs only the path.

    A file holds no code. For a Python model, pass its functions again, or a `model` to take them
    from. `predictors` are needed only if they include classes of your own, and `solver` only for a
    method of your own. All numbers come from the file.
    """
    if model is not None and not isinstance(model, Model):
        raise ValueError("model must be an hm.Model. Pass a function as simulate_fn=.")
    given = {"simulate_fn": simulate_fn, "observe": observe, "y0": y0, "predictors": predictors}
    code = {name: getattr(model, name, None) if x is None else x for name, x in given.items()}
    code["solver"] = solver
    saved = read_fit(path, {name: x for name, x in code.items() if x is not None})
    fit = _as_fit(saved)
    return _with_predictions(fit, saved.predicted) if _agrees(fit, saved.predicted, path) else fit


def _with_predictions(fit: Fit, saved: np.ndarray) -> Fit:
    """The fit with the saved predictions, to report the same figures to the last digit."""
    prediction = fit.point.prediction._replace(mean=saved[:, None])
    return replace(fit, known=solved(fit.problem.score(fit.x, prediction)))


def _agrees(fit: Fit, saved: np.ndarray, path: str | os.PathLike[str]) -> bool:
    """Whether the fit still predicts what was saved. If not, warn; of a Python model, raise."""
    slack = _SLACK_IF_INTERRUPTED if fit.status == INTERRUPTED else _SLACK
    slack = max(slack, _SLACK_IN_RTOL * fit.solver.rtol)
    agrees = True
    for q, name in enumerate(fit.problem.noise):
        own = fit.problem.observations.quantity == q
        gap = np.abs(fit.point.mean[own] - saved[own]).max()
        if gap <= slack * np.abs(saved[own]).max():
            continue
        cause = f"{name!r} differs by up to {gap:.3g} from what {path} predicted when it was saved."
        if fit.model.equations is None:
            raise FormatError(f"{cause} Pass the code that the fit was made with.")
        warnings.warn(f"{cause} Repeat the fit before you rely on it.", stacklevel=3)
        agrees = False
    return agrees


def _as_fit(saved: Saved) -> Fit:
    """A `Fit` from what a file held, with its held-out part."""
    counts = {name: saved.counts.get(name, 0) for name in SearchRecord().counts}
    return Fit(
        saved.problem,
        saved.x,
        saved.status,
        SearchRecord(saved.path, saved.optima, **counts),
        held_out=None if saved.held_out is None else _as_fit(saved.held_out),
        profiles=saved.profiles or {},
        resampled=saved.resampled,
        refits=saved.refits,
        recorded=Record(saved.options, saved.version),
    )
