"""`fit.save` and `hm.load`."""

import os
import warnings
from dataclasses import replace
from typing import Any

import numpy as np

from hybridmodels.formats.archive import FormatError
from hybridmodels.formats.saved import Saved, read_fit, write_fit
from hybridmodels.inference.problem import solved
from hybridmodels.models import Model
from hybridmodels.optimizers.levenberg_marquardt import INTERRUPTED
from hybridmodels.solvers import Solver

from .result import Fit, SearchRecord

_COUNTS = ("starts", "failed_starts", "failed_solves")


def save(fit: Fit, path: str | os.PathLike[str]) -> None:
    write_fit(path, _as_saved(fit), fit.to_dict())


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
    given = {name: getattr(model, name, None) if x is None else x for name, x in given.items()}
    saved = read_fit(path, {n: x for n, x in (given | {"solver": solver}).items() if x is not None})
    fit = _as_fit(saved)
    return _with_predictions(fit, saved.predicted) if _agrees(fit, saved.predicted, path) else fit


def _with_predictions(fit: Fit, saved: np.ndarray) -> Fit:
    """So that its figures are those that were reported, to the last digit."""
    prediction = fit.point.prediction._replace(mean=saved[:, None])
    return replace(fit, known=solved(fit.problem.score(fit.x, prediction)))


def _agrees(fit: Fit, saved: np.ndarray, path: Any) -> bool:
    """Other code, the user's or ours, must not give other results in silence."""
    # An interrupted fit may have been saved while the solver's tolerance was still coarse.
    slack = max(1e-2 if fit.status == INTERRUPTED else 1e-4, 1000 * fit.solver.rtol)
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


def _as_saved(fit: Fit) -> Saved:
    return Saved(
        fit.problem, fit.x, fit.status, fit.point.mean, fit.search.path, fit.search.optima,
        {name: getattr(fit.search, name) for name in _COUNTS},
        fit.held_out and _as_saved(fit.held_out), fit.profiles, fit.resampled,
    )  # fmt: skip


def _as_fit(saved: Saved) -> Fit:
    search = SearchRecord(
        saved.path, saved.optima, *(saved.counts.get(name, 0) for name in _COUNTS)
    )
    return Fit(
        saved.problem, saved.x, saved.status, search, saved.held_out and _as_fit(saved.held_out),
        profiles=saved.profiles or {}, resampled=saved.resampled,
    )  # fmt: skip
