"""What `hm.fit` returns."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np

from hybridmodels.data import Dataset
from hybridmodels.inference.constants import constant_places
from hybridmodels.inference.derived import DerivedValues
from hybridmodels.inference.objective_priors import log_prior
from hybridmodels.inference.point import Point, solved
from hybridmodels.inference.problem import Problem
from hybridmodels.inference.ranges import unvaried_inputs
from hybridmodels.models import Model
from hybridmodels.models.gates import without_gate_widths
from hybridmodels.models.rates import learned_rates
from hybridmodels.optimizers.descent import has_dear_derivatives, learns
from hybridmodels.optimizers.levenberg_marquardt import CONVERGED
from hybridmodels.predictors import unfrozen
from hybridmodels.reporting.fitted import FitView
from hybridmodels.reporting.learned import learned_to_dict
from hybridmodels.reporting.progress import progress_bar
from hybridmodels.reporting.record import Record, options_text, without_folders
from hybridmodels.reporting.sections import MOST_ROWS, MOST_ROWS_IN_REPORT, Section, as_text
from hybridmodels.reporting.summary import summary
from hybridmodels.reporting.trust import Scores
from hybridmodels.runtime.workers import running
from hybridmodels.solvers import SolveError, Solver
from hybridmodels.uncertainty import cautions
from hybridmodels.uncertainty.assessment import Uncertainty, assess, without_errors
from hybridmodels.uncertainty.bands import Band, trajectory_band
from hybridmodels.uncertainty.bootstrap import Bootstrap, bootstrap, check_resampling
from hybridmodels.uncertainty.covariance import Covariance
from hybridmodels.uncertainty.cross_validation import CrossValidation, unasked_estimate
from hybridmodels.uncertainty.departures import departures
from hybridmodels.uncertainty.error_level import error_levels
from hybridmodels.uncertainty.extrapolation import Visited, visited_inputs
from hybridmodels.uncertainty.freedom import LEAST_DOF
from hybridmodels.uncertainty.lack_of_fit import Miss, in_words
from hybridmodels.uncertainty.metrics import Metrics, metrics, standardised_errors, sum_of_squares
from hybridmodels.uncertainty.noise_sds import noise_sds
from hybridmodels.uncertainty.profiles import Profile
from hybridmodels.uncertainty.random_effects import (
    RandomEffectEstimate,
    correlation_tables,
    random_effects,
)
from hybridmodels.uncertainty.rate_bands import rate_band
from hybridmodels.uncertainty.residuals import misses_of_fit

from .arguments import as_solver, check_count
from .folds import refitted, stepped
from .forecasting import Bands, Fitted, check_band, is_of_a_rate
from .optimum import has_large_networks
from .prediction import Simulation, solve_table
from .searching import FitOptions
from .uncertainty import band_kind, interval_of, profiles_of, require_known_noise

# Files, plots and proofs are imported where they are used, since most fits need none of them.
if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from hybridmodels.formats.saved import Saved

    from .pages import Report
    from .reports import Drawers


class SearchRecord(NamedTuple):
    """How the optimum was found. `path` and `optima` hold pairs of loss and unknowns."""

    path: Sequence[tuple[float, np.ndarray]] = ()
    optima: Sequence[tuple[float, np.ndarray]] = ()
    starts: int = 0
    failed_starts: int = 0
    failed_solves: int = 0

    @property
    def counts(self) -> dict[str, int]:
        return {name: getattr(self, name) for name in ("starts", "failed_starts", "failed_solves")}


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
    """The objective at `x`, if the search has left it."""
    profiles: Mapping[str, Profile] = field(default_factory=dict, kw_only=True)
    resampled: Bootstrap | None = field(default=None, kw_only=True)
    refits: CrossValidation | None = field(default=None, kw_only=True)
    options: FitOptions = field(default_factory=FitOptions, kw_only=True)
    """How the optimum was searched for. A saved fit does not keep them."""
    recorded: Record | None = field(default=None, kw_only=True)
    """What a saved fit says of its options and its version."""

    @cached_property
    def point(self) -> Point:
        """Predictions and likelihood at the fitted values; derivatives if the fit had them."""
        return self.known or solved(self.problem.evaluate(self.x, derivatives=False))

    @cached_property
    def model(self) -> Model:
        """The model with its fitted values, ready to simulate or to fit further."""
        return self.problem.model_at(self.x)

    @cached_property
    def predictors(self) -> Any:
        predictors = unfrozen(self.model.predictors)
        if (system := self.model.equations) is None:
            return predictors
        return without_gate_widths(predictors) | learned_rates(system, predictors)

    @cached_property
    def visited(self) -> Visited:
        """The values that the inputs of learned rates take along the fitted runs."""
        return visited_inputs(self.problem, self.model)

    @cached_property
    def learned(self) -> dict[str, Any]:
        """For each learned rate: its orders and activation energy, or if its formula is enough."""
        try:
            found = departures(
                self.problem,
                self.converged and len(self.search.path) > 1,
                lambda: self.covariance,
                lambda: self.visited,
            )
        except SolveError:
            found = {}
        return learned_to_dict(self.model, found, unvaried_inputs(self.problem))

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
        if any(
            noise.noise_sd in found or noise.expression for noise in self.problem.noise.values()
        ):
            found |= {n: sd for n, sd in self._noise_sds.items() if n in found and sd is not None}
        return found

    @cached_property
    def _noise_sds(self) -> dict[str, float | None]:
        """The estimated noise sds by label, as reports give them; None for one that is unknown."""
        problem = self.problem
        shared = problem.space.free[: problem.unknowns.shared_size]
        if problem.noise_groups.max() < 0 or not shared.any() or self._is_only_scored:
            return {}
        try:
            found = noise_sds(self.covariance)
        except SolveError:
            return {}
        by_label = {label: found[i] for label, i in problem.unknowns.index.items() if i in found}
        return {label: None if sd is None else sd.value for label, sd in by_label.items()}

    @cached_property
    def derived(self) -> dict[str, float]:
        """The definitions that follow from the constants alone, and those that sum up a run."""
        return {label: each.value for label, each in self._derived.at_fit.items()}

    @cached_property
    def _derived(self) -> DerivedValues:
        return DerivedValues(self.problem, self.x)

    @cached_property
    def metrics(self) -> dict[str, Metrics]:
        """For each measured quantity: `n`, `r2`, `rmse`, and its noise."""
        return metrics(self.problem, self.point, self._noise_sds, self._error_levels[0])

    @cached_property
    def _error_levels(self) -> tuple[dict[str, float | None], float | None]:
        is_fitted = (
            self.problem.searched.free[: self.problem.unknowns.shared_size].any()
            or self.search.starts
        )
        covariance = self._covariance_if_any if is_fitted else None
        return ({}, None) if covariance is None else error_levels(self.problem, covariance.point)

    @property
    def chi2_error(self) -> float | None:
        """FOCUS's error level of all quantities together, in percent. `metrics` has each one's."""
        return self._error_levels[1]

    @property
    def sum_of_squares(self) -> float:
        """Unweighted, on logarithms under log-normal noise, and without values below a limit."""
        return sum_of_squares(self.problem, self.point)

    @property
    def log_likelihood(self) -> float:
        return self.point.log_likelihood

    @property
    def log_prior(self) -> float | None:
        """Of a PEtab problem's objective priors, if any. The fit maximised this plus the above."""
        priors, index = self.problem.objective_priors, self.problem.unknowns.index
        return log_prior(priors, {name: self.x[index[name]] for name in priors}) if priors else None

    @property
    def n_observations(self) -> int:
        return len(self.problem.observations.observed)

    @property
    def buckets(self) -> list[dict[str, Any]]:
        """The groups of experiments that were padded to one length."""
        return [{"experiments": names, "length": n} for names, n in self.problem.padded_groups]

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
        """That of the unknowns at the optimum, from which intervals and bands are made."""
        if has_large_networks(self.problem):
            raise SolveError(
                "The networks are too large to say how sure they are. Use smaller ones."
            )
        return Covariance.at(self.problem, self.point)

    @cached_property
    def uncertainty(self) -> Uncertainty:
        """Standard errors, 95% intervals, identifiability, correlations, AIC and BIC."""
        if self._is_only_scored:
            why = "A model this large is only scored, without standard errors. Fit it for those."
            return without_errors(self.parameters, self.derived, why)
        try:
            found = self.status, self.search.optima, self.profiles, self.resampled
            return assess(self.covariance, *found, self._derived)
        except SolveError as error:
            why = f"There are no standard errors. {error}"
            return without_errors(self.parameters, self.derived, why)

    @cached_property
    def lack_of_fit_evidence(self) -> list[Miss]:
        """Each quantity whose residuals are more than noise, with the test and the worst rows."""
        return misses_of_fit(self.problem, self.point, self._covariance_if_any)

    @cached_property
    def _covariance_if_any(self) -> Covariance | None:
        try:
            return None if self._is_only_scored else self.covariance
        except SolveError:
            return None

    @property
    def _is_only_scored(self) -> bool:
        """Whether it took no step, and nothing was asked of it that needs its dear derivatives."""
        is_bare = self.options.steps == 0 and not self.profiles and self.resampled is None
        return is_bare and has_dear_derivatives(self.problem)

    @cached_property
    def random_effects(self) -> dict[str, RandomEffectEstimate]:
        """For each random constant: its `sd` with `se` and `ci95`, `shrinkage`, and `values`."""
        if self.problem.mixed is None:
            return {}
        return random_effects(self.problem.mixed, self.x, self.data.names, self._covariance_if_any)

    @cached_property
    def _correlation_tables(self) -> dict[str, dict[str, dict[str, Any]]]:
        if self.problem.mixed is None:
            return {"random_correlations": {}}
        return correlation_tables(self.problem.mixed, self.x, self._covariance_if_any)

    @property
    def random_correlations(self) -> dict[str, dict[str, float | None]]:
        """Between the effects that are declared as correlated."""
        return self._correlation_tables["random_correlations"]

    @cached_property
    def with_effects(self) -> "Fit":
        """For `held_out`, which is scored as new runs: the same with their effects fitted."""
        problem = self.problem.with_effects_fitted()
        point = solved(problem.evaluate(self.x))
        return Fit(problem, point.x, self.status, self.search, known=point)

    @property
    def lack_of_fit(self) -> bool:
        """Whether the model misses the data, so that its intervals cannot be trusted."""
        return bool(self.lack_of_fit_evidence)

    @cached_property
    def cross_validation(self) -> CrossValidation | None:
        """The error on left-out experiments: from `cross_validate`, or else linearised.

        Only a fit with a learned rate and three or more experiments has the linearised one.
        """
        if self.refits is not None or len(self.search.optima) == 0 or self.options.steps == 0:
            return self.refits
        if self.problem.mixed and learns(self.problem):
            return stepped(self.problem, self.point)
        return unasked_estimate(self.problem, lambda: self.covariance)

    @cached_property
    def warnings(self) -> list[str]:
        found = in_words(self.lack_of_fit_evidence) + cautions.about_data(self.problem)
        found += cautions.about_priors(self.problem) + cautions.about_bounds(self.problem, self.x)
        found += cautions.about_search(self.problem, self.status, self.search.optima)
        found += [] if self.refits is None else self.refits.warnings
        return found + self.uncertainty.warnings

    def predict(
        self,
        data: Any = None,
        *,
        solver: Solver | None = None,
        calculus: str | None = None,
        dt: float | None = None,
        system_size: float | None = None,
        typical: bool = False,
        level: float | None = None,
        interval: str | None = None,
        **options: Any,
    ) -> Simulation:
        """`hm.simulate` with the fitted values."""
        solver = as_solver(self, solver, calculus, dt, system_size)
        fitted = Fitted.of(self.problem, self.x, typical, interval)
        if level is None and interval is None:
            return solve_table(
                fitted.model, solver, data, self.problem.columns, self.visited, **options
            )
        if solver != self.solver:
            raise ValueError(
                "Bands are those of the model as it was solved in the fit. Leave out either the "
                "level or the other solver settings."
            )
        bands = self._bands(0.95 if level is None else level, interval or "curve")
        return fitted.predict(bands, data, self.visited, **options)

    def _bands(self, level: float, interval: str) -> Bands:
        covariance = require_known_noise(self.covariance)
        kind = band_kind(covariance, level, interval, self._best_method)
        return partial(trajectory_band, covariance, kind=kind)

    @property
    def _best_method(self) -> Bootstrap | Literal["profile", "curvature"]:
        """Profiles that were asked for, else resamples, else profiles where some proved needed."""
        can_profile = not (self.problem.mixed or self.problem.has_latent)
        if self.resampled is not None and not (self.profiles and can_profile):
            return self.resampled
        estimates = self.uncertainty.parameters.values() if can_profile else ()
        is_profiled = self.profiles or any(each.method == "profile" for each in estimates)
        return "profile" if is_profiled else "curvature"

    def profile(
        self,
        names: str | Iterable[str] | None = None,
        *,
        scheduler: Any = None,
        checkpoint: str | os.PathLike[str] | None = None,
        progress: bool | None = None,
    ) -> "Fit":
        """This fit with profile-likelihood intervals, for some or all of its values."""
        with running(scheduler, checkpoint):
            found = profiles_of(
                require_known_noise(self.covariance), self._derived, names, progress
            )
        return replace(self, profiles={**self.profiles, **found})

    def bootstrap(
        self,
        count: int = 500,
        by: str | None = None,
        *,
        seed: int = 0,
        scheduler: Any = None,
        checkpoint: str | os.PathLike[str] | None = None,
        progress: bool | None = None,
    ) -> "Fit":
        """This fit with intervals from `count` resamples of its "residuals" or "experiments".

        The default is the first, unless the runs were found to differ in ways that the model lacks.
        """
        by = by or ("experiments" if self.covariance.sandwich else "residuals")
        check_count("count", count, 2)
        check_count("seed", seed, 0)
        check_resampling(self.covariance, by)
        with running(scheduler, checkpoint), progress_bar(progress) as tell:
            found = bootstrap(
                require_known_noise(self.covariance), self._derived, count, by, seed, tell
            )
        return replace(self, resampled=found)

    def cross_validate(
        self,
        *,
        scheduler: Any = None,
        checkpoint: str | os.PathLike[str] | None = None,
        progress: bool | None = None,
    ) -> "Fit":
        """This fit with a `cross_validation` from refits, each without some of the experiments."""
        with running(scheduler, checkpoint), progress_bar(progress) as tell:
            return replace(self, refits=refitted(self.problem, self.x, self.options, tell))

    def band(
        self,
        name: str,
        inputs: Mapping[str, Any] | None = None,
        *,
        data: Any = None,
        times: Any = None,
        set: Mapping[str, float] | None = None,
        level: float = 0.95,
        interval: str = "curve",
        typical: bool = False,
    ) -> Band:
        """The `value`, `lower` and `upper` ends of a pointwise band.

        That of a learned rate at `inputs`, or else that of a quantity at the rows of `predict`.
        With `interval="run"` it holds a new run, whose random effects are yet unknown, and with
        `"measurement"` a new measurement.
        """
        bands = self._bands(level, interval)
        if is_of_a_rate(inputs, self.problem, name, interval):
            return rate_band(self.covariance, name, inputs, level, self.resampled)
        return Fitted.of(self.problem, self.x, typical, interval).band(
            bands, name, data, times, set
        )

    def interval(
        self,
        expression: str,
        *,
        level: float = 0.95,
        set: Mapping[str, float] | None = None,
        data: Any = None,
        experiment: str | None = None,
    ) -> Band:
        """The `value`, `lower` and `upper` end of any number, such as `"time_when(A < 90)"`.

        It is taken in the runs of `data`, by default the fitted ones, changed by `set`. If those
        disagree, name the `experiment`. Each end is a one-sided bound at `(1 + level) / 2`.
        """
        check_band(level, "curve")
        covariance, method = require_known_noise(self.covariance), self._best_method
        effects = "all" if experiment is not None and self.problem.mixed else "none"
        number = Fitted(self.problem, self.x, effects).number(expression, data, experiment, set)
        return interval_of(covariance, *number, level, None if isinstance(method, str) else method)

    def function(self, until: float | None = None) -> Callable[..., dict[str, Any]]:
        """The fitted model as a pure JAX function `(ts, inputs) -> dict of arrays`.

        It works under `jit`, `grad` and `vmap`. An input is a number, or a pair `(times, values)`
        for one that changes and for a column of doses. `inputs` may also set fitted constants.
        Doses that repeat for ever are given up to `until`, by default four times the longest run.
        """
        from .functions import as_function

        return as_function(self.problem, self.x, until)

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
            "chi2_error": self.chi2_error,
            **self.search.counts,
        }
        if (prior := self.log_prior) is not None:
            found |= {"log_prior": prior, "log_posterior": self.log_likelihood + prior}
        if self.random_effects:
            found["random_effects"] = {n: e.to_dict() for n, e in self.random_effects.items()}
            found |= self._correlation_tables
        if self.learned:
            found["learned"] = self.learned
        if self.profiles:
            found["profiles"] = {name: each.to_dict() for name, each in self.profiles.items()}
        if self.resampled is not None:
            found["bootstrap"] = self.resampled.to_dict()
        if self.cross_validation is not None:
            found["cross_validation"] = self.cross_validation.to_dict()
        if (held_out := self.held_out) is not None:
            found["held_out"] = {"experiments": list(held_out.data.names), **held_out._scores()}
            with suppress(SolveError):
                if held_out.problem.population:
                    found["held_out"]["with_effects"] = held_out.with_effects._scores()
        return found

    def _scores(self) -> dict[str, Any]:
        return {key: getattr(self, key) for key in ("sum_of_squares", "n_observations", "metrics")}

    def sections(self, most: int = MOST_ROWS) -> list[Section]:
        """What `print(fit)` and the report show."""
        parts = [(part.problem, part.x) for part in (self, self.held_out) if part]
        return summary(parts, self.to_dict(), self.lack_of_fit_evidence, most)

    def plot(self, kind: str = "trajectories", **options: Any) -> "Figure":
        """A figure of "trajectories", "parity", "residuals", "loss", "learned" or "profiles".

        With random effects there are also "individuals", "effects" and "predictive", and over 32
        wells have "plate". The first three, "individuals" and "plate" take `experiments` and
        `quantities`, to show only those.
        """
        drawers = self._drawers()
        if kind not in drawers:
            raise ValueError(f"This fit has no plot {kind!r}. Choose from {', '.join(drawers)}.")
        return drawers[kind](**options)

    def write(self, folder: str | os.PathLike[str], *, plots: bool = True) -> list[Path]:
        """Write what `--out` does: the saved fit, two CSV files, the plots and report.html."""
        from .folders import write_folder
        from .reports import FILES, files

        def others() -> dict[str, bytes]:
            return files(self._view(), self.to_dict(), self._report(MOST_ROWS_IN_REPORT, plots))

        return write_folder(folder, FILES, self.save, others)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one file, from which `hm.load` gives this fit back."""
        from hybridmodels.formats.saved import write_fit

        write_fit(
            path, self._as_saved(), self.to_dict(), without_folders([self.model], self._tables)
        )

    @property
    def _tables(self) -> list[Dataset]:
        """What was fitted, and anything that was held out."""
        return [part.data for part in (self, self.held_out) if part]

    def _as_saved(self) -> "Saved":
        """The record of this fit that a .hmfit file holds."""
        from hybridmodels.formats.saved import Saved

        return Saved(
            problem=self.problem,
            x=self.x,
            status=self.status,
            predicted=self.point.mean,
            path=self.search.path,
            optima=self.search.optima,
            counts=self.search.counts,
            held_out=None if self.held_out is None else self.held_out._as_saved(),
            profiles=self.profiles,
            resampled=self.resampled,
            refits=self.refits,
            options=self._record.options,
            version=self._record.version,
        )

    @property
    def _record(self) -> Record:
        own = {n: x for n, x in vars(self.options).items() if n not in ("is_petab", "unscaled")}
        own["holdout"] = self.held_out and self.held_out.data.names
        return self.recorded or Record(options_text(own, self.solver))

    def _report(self, most: int, plots: bool = True) -> "Report":
        from .reports import report

        found = self.to_dict(), self.sections(most), self.lack_of_fit_evidence, self._errors()
        return report(self._view(), *found, self._drawers() if plots else {}, self._record)

    def _errors(self) -> Scores:
        """On the fitted experiments and on others, in units of the noise."""
        left_out, held_out, sigma = self.cross_validation, self.held_out, self.point.sigma
        with suppress(SolveError):
            if held_out and held_out.problem.population:
                held_out = held_out.with_effects
        fitted, unseen = (
            standardised_errors(x.problem, x.point.mean, x.point.sigma) if x else {}
            for x in (self, held_out)
        )
        folds = standardised_errors(self.problem, left_out.predicted, sigma) if left_out else {}
        return Scores(fitted, folds, unseen)

    def _repr_html_(self) -> str:
        return self._report(MOST_ROWS).in_notebook()

    def _view(self) -> FitView:
        held_out = None if self.held_out is None else self.held_out._view()
        return FitView(self.problem, self.point, self.model, self.metrics, self.history, held_out)

    def _drawers(self) -> "Drawers":
        """By kind, a function that draws each plot of this fit, with bands if it has errors."""
        from .reports import drawers

        def covariance() -> Covariance | None:
            """None without standard errors. There is no AIC if it could not be worked out."""
            has_errors = self.uncertainty.aic is not None and self.covariance.dof >= LEAST_DOF
            return self.covariance if has_errors else None

        return drawers(
            self._view(), self.profiles, covariance, lambda: self.visited, lambda: self._best_method
        )

    def __str__(self) -> str:
        return as_text(self.sections())

    def __repr__(self) -> str:
        return f"<Fit: {self.status}, {self.n_observations} observations>"
