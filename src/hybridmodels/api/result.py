"""What `hm.fit` returns."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from hybridmodels.data import Dataset
from hybridmodels.inference.constants import constant_places, derived_numbers
from hybridmodels.inference.problem import Failure, Point, Problem
from hybridmodels.models import Model
from hybridmodels.models.gates import without_gate_widths
from hybridmodels.optimizers.levenberg_marquardt import CONVERGED
from hybridmodels.predictors import unfrozen
from hybridmodels.reporting.sections import MOST_ROWS, Section, as_text
from hybridmodels.reporting.summary import summary
from hybridmodels.runtime.workers import running
from hybridmodels.solvers import SolveError, Solver
from hybridmodels.uncertainty import cautions
from hybridmodels.uncertainty.assessment import Uncertainty, assess, unknown
from hybridmodels.uncertainty.bootstrap import Bootstrap
from hybridmodels.uncertainty.covariance import Covariance
from hybridmodels.uncertainty.lack_of_fit import Miss, in_words
from hybridmodels.uncertainty.metrics import Metrics, metrics, sum_of_squares
from hybridmodels.uncertainty.noise_sds import noise_sds
from hybridmodels.uncertainty.profiles import Profile
from hybridmodels.uncertainty.residuals import misses_of_fit

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from hybridmodels.uncertainty.bands import Band


class SearchRecord(NamedTuple):
    """How the optimum was found. `path` and `optima` hold pairs of loss and unknowns."""

    path: Sequence[tuple[float, np.ndarray]] = ()
    optima: Sequence[tuple[float, np.ndarray]] = ()
    starts: int = 0
    failed_starts: int = 0
    failed_solves: int = 0


@dataclass(frozen=True, eq=False, repr=False)
class Fit:
    """A fitted model with its data. Everything beyond the values is worked out on first use."""

    problem: Problem
    x: np.ndarray
    """All unknowns, in the order of `problem.unknowns`."""
    status: str
    search: SearchRecord
    held_out: "Fit | None" = None
    """The same model on the experiments that were left out."""
    known: Point | None = field(default=None, kw_only=True)
    profiles: Mapping[str, Profile] = field(default_factory=dict, kw_only=True)
    resampled: Bootstrap | None = field(default=None, kw_only=True)

    @cached_property
    def point(self) -> Point:
        """Predictions and likelihood at the fitted values; derivatives if the fit had them."""
        point = self.known or self.problem.evaluate(self.x, derivatives=False)
        if isinstance(point, Failure):
            raise SolveError(point.reason())
        return point

    @cached_property
    def model(self) -> Model:
        """The model with its fitted values, ready to simulate or to fit further."""
        return self.problem.model_at(self.x)

    @cached_property
    def predictors(self) -> Any:
        predictors = unfrozen(self.model.predictors)
        return without_gate_widths(predictors) if self.model.equations else predictors

    @property
    def data(self) -> Dataset:
        return self.problem.data

    @property
    def solver(self) -> Solver:
        """How the model was solved, and under which calculus."""
        return self.problem.solver

    @property
    def converged(self) -> bool:
        return self.status == CONVERGED

    @cached_property
    def parameters(self) -> dict[str, float]:
        """The fitted constants by name."""
        places = constant_places(self.problem)
        found = {name: float(self.x[i]) for name, i in places.items()}
        if not any(n.noise_sd in found or n.expression for n in self.problem.noise.values()):
            return found
        return found | {n: x for n, x in self._noise_sds.items() if n in found and x is not None}

    @cached_property
    def _noise_sds(self) -> dict[str, float | None]:
        """The estimated ones, as they are reported everywhere; None if one is unknown."""
        problem = self.problem
        shared = problem.space.free[: problem.unknowns.shared_size]
        if problem.noise_groups.max() < 0 or not shared.any():
            return {}
        try:
            found = noise_sds(self.covariance)
        except SolveError:
            return {}
        places = problem.unknowns.index.items()
        return {name: (own := found[i]) and own.value for name, i in places if i in found}

    @cached_property
    def derived(self) -> dict[str, float]:
        """The definitions that follow from the constants alone."""
        return derived_numbers(self.problem, self.x)

    @cached_property
    def metrics(self) -> dict[str, Metrics]:
        """For each measured quantity: `n`, `r2`, `rmse`, and its noise."""
        return metrics(self.problem, self.point, self._noise_sds)

    @property
    def sum_of_squares(self) -> float:
        """Unweighted, on logarithms under log-normal noise, and without censored cells."""
        return sum_of_squares(self.problem, self.point)

    @property
    def log_likelihood(self) -> float:
        return self.point.log_likelihood

    @property
    def n_observations(self) -> int:
        return len(self.problem.observations.observed)

    @property
    def buckets(self) -> list[dict[str, Any]]:
        """The groups of experiments that were padded to one length."""
        return [
            {"experiments": [self.data.names[i] for i in b.experiments], "length": b.real.shape[1]}
            for b in self.problem.program.buckets
        ]

    @cached_property
    def history(self) -> dict[str, np.ndarray]:
        """`loss` and each constant, along the descent of the best start."""
        path, index = self.search.path, constant_places(self.problem)
        places = np.array([x for _, x in path]).reshape(len(path), len(self.x))
        return {name: places[:, i] for name, i in index.items()} | {
            "loss": np.array([value for value, _ in path])
        }

    @cached_property
    def covariance(self) -> Covariance:
        """The quadratic picture of the likelihood, from which intervals and bands are made."""
        from .fitting import is_large

        if is_large(self.problem):
            raise SolveError(
                "The networks are too large to say how sure they are. Use smaller ones."
            )
        return Covariance.at(self.problem, self.point)

    @cached_property
    def uncertainty(self) -> Uncertainty:
        """Standard errors, 95% intervals, identifiability, correlations, AIC and BIC."""
        try:
            return assess(
                self.covariance, self.status, self.search.optima, self.profiles, self.resampled
            )
        except SolveError as error:
            return unknown(self.parameters, self.derived, f"There are no standard errors. {error}")

    @cached_property
    def lack_of_fit_evidence(self) -> list[Miss]:
        """Each quantity whose residuals are more than noise, with the test and the worst rows."""
        try:
            covariance = self.covariance
        except SolveError:
            covariance = None
        return misses_of_fit(self.problem, self.point, covariance)

    @property
    def lack_of_fit(self) -> bool:
        """Whether the model misses the data, so that its intervals cannot be trusted."""
        return bool(self.lack_of_fit_evidence)

    @cached_property
    def warnings(self) -> list[str]:
        found = in_words(self.lack_of_fit_evidence) + cautions.about_data(self.problem)
        found += cautions.about_bounds(self.problem, self.x)
        found += cautions.about_search(self.problem, self.status, self.search.optima)
        return found + self.uncertainty.warnings

    def predict(self, data: Any = None, **options: Any) -> Any:
        """`hm.simulate` with the fitted values."""
        from .simulation import simulate

        return simulate(self, data, **options)

    def profile(
        self,
        names: str | Iterable[str] | None = None,
        *,
        scheduler: Any = None,
        checkpoint: str | os.PathLike[str] | None = None,
        progress: bool | None = None,
    ) -> "Fit":
        """This fit with profile-likelihood intervals, for all constants or those named."""
        from .uncertainty import with_profiles

        with running(scheduler, checkpoint):
            return with_profiles(self, names, progress)

    def bootstrap(
        self,
        count: int = 500,
        by: str = "residuals",
        *,
        seed: int = 0,
        scheduler: Any = None,
        checkpoint: str | os.PathLike[str] | None = None,
        progress: bool | None = None,
    ) -> "Fit":
        """This fit with intervals from `count` resamples of its "residuals" or "experiments"."""
        from .uncertainty import with_bootstrap

        with running(scheduler, checkpoint):
            return with_bootstrap(self, count, by, seed, progress)

    def band(
        self,
        name: str,
        inputs: Mapping[str, Any] | None = None,
        *,
        data: Any = None,
        times: Any = None,
    ) -> "Band":
        """The `value`, `lower` and `upper` ends of a pointwise 95% band.

        That of a learned rate at `inputs`, or else that of a quantity at the rows of `predict`.
        """
        from .uncertainty import band

        return band(self, name, inputs, data, times)

    def to_dict(self) -> dict[str, Any]:
        """What `hybridmodels fit --json` prints."""
        found = {
            "status": self.status,
            "lack_of_fit": self.lack_of_fit,
            "lack_of_fit_evidence": [miss.to_dict() for miss in self.lack_of_fit_evidence],
            **self.uncertainty.to_dict(),
            "sum_of_squares": self.sum_of_squares,
            "log_likelihood": self.log_likelihood,
            "n_observations": self.n_observations,
            "warnings": list(self.warnings),
            "metrics": self.metrics,
            "starts": self.search.starts,
            "failed_starts": self.search.failed_starts,
            "failed_solves": self.search.failed_solves,
        }
        if self.profiles:
            found["profiles"] = {name: each.to_dict() for name, each in self.profiles.items()}
        if self.resampled is not None:
            found["bootstrap"] = self.resampled.to_dict()
        if (apart := self.held_out) is not None:
            found["held_out"] = {
                "experiments": list(apart.data.names),
                "sum_of_squares": apart.sum_of_squares,
                "n_observations": apart.n_observations,
                "metrics": apart.metrics,
            }
        return found

    def sections(self, most: int = MOST_ROWS) -> list[Section]:
        """What `print(fit)` and the report show."""
        solved = [(part.problem, part.x) for part in (self, self.held_out) if part]
        return summary(solved, self.to_dict(), self.lack_of_fit_evidence, most)

    def plot(self, kind: str = "trajectories", **options: Any) -> "Figure":
        """A figure of "trajectories", "parity", "residuals", "loss", "learned" or "profiles".

        The first three take `experiments` and `quantities`, to show only those.
        """
        from .reports import plot

        return plot(self, kind, **options)

    def write(self, folder: str | os.PathLike[str], *, plots: bool = True) -> list[Path]:
        """Write what `--out` does: the saved fit, two CSV files, the plots and report.html."""
        from .reports import write

        return write(self, folder, plots)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one file, from which `hm.load` gives this fit back."""
        from .saving import save

        save(self, path)

    def __str__(self) -> str:
        return as_text(self.sections())

    def __repr__(self) -> str:
        return f"<Fit: {self.status}, {self.n_observations} observations>"
