"""What `hm.sample` returns."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from hybridmodels.formats.archive import write_atomically
from hybridmodels.inference.constants import constant_places
from hybridmodels.inference.derived import DerivedValues, declared_names
from hybridmodels.inference.forecast import Forecast
from hybridmodels.inference.priors import Prior
from hybridmodels.inference.problem import Problem
from hybridmodels.reporting import trust
from hybridmodels.reporting.equations import as_written
from hybridmodels.reporting.posterior import posterior_sections
from hybridmodels.reporting.record import Record, files_of
from hybridmodels.reporting.sections import MOST_ROWS, MOST_ROWS_IN_REPORT, Section, as_text
from hybridmodels.reporting.spreadsheet import as_csv
from hybridmodels.simulation.batches import Samples
from hybridmodels.uncertainty import cautions
from hybridmodels.uncertainty.bands import Band
from hybridmodels.uncertainty.cautions import named
from hybridmodels.uncertainty.extrapolation import visited_inputs
from hybridmodels.uncertainty.interval_warnings import proposal
from hybridmodels.uncertainty.mcmc.diagnostics import Marginal, marginal
from hybridmodels.uncertainty.mcmc.effects import deviations
from hybridmodels.uncertainty.mcmc.predictive import drawn_curves, simulated_data
from hybridmodels.uncertainty.rate_bands import rate_band_of_draws
from hybridmodels.uncertainty.run_differences import Suspect

from .folders import write_folder
from .forecasting import NO_EFFECTS, Bands, Fitted, check_band, is_of_a_rate
from .pages import Plot, Report
from .prediction import Simulation

if TYPE_CHECKING:
    from matplotlib.figure import Figure

PLOTS = {"predictive": "Posterior predictions", "trace": "Chains", "pairs": "Pairs of constants"}
FILES = ("draws.csv", "summary.csv", "report.html", *(f"{kind}.png" for kind in PLOTS))
_AGREEING, _MIXED = 1.05, 1.01  # R-hat; above the first nothing holds, above the second it is rough
_ENOUGH_DRAWS = 200  # effective ones, in the bulk and in the tails
_PLOT_DRAWS = 400
_RIVAL = 0.01  # the least share of the posterior for which another mode is reported
_BAND_DRAWS, _MOST_NUMBERS = 1000, 50_000_000  # fewer draws are taken for more numbers in all


def _with_median(level: float) -> list[float]:
    return [0.5, (1 - level) / 2, (1 + level) / 2]


@dataclass(frozen=True, eq=False, repr=False)
class Posterior:
    """Draws from a posterior. `posterior["k"]` is an array of `(chains, draws)`."""

    problem: Problem
    x: np.ndarray
    """`(chains, draws, unknowns)`, in the order of `problem.unknowns`."""
    divergent: np.ndarray
    leapfrogs: np.ndarray
    priors: Sequence[Prior]
    modes: Sequence[tuple[float, np.ndarray]]
    """Each with its approximate share of the posterior. The chains started at the first."""
    unidentifiable: Sequence[str]
    suspect: Suspect | None = None
    """If the runs differ, although the model does not let them."""
    missed: Sequence[str] = ()
    """The quantities in which the best fit shows a lack of fit."""
    options: str = ""
    """Those of `sample`, in words for the report."""

    @cached_property
    def _parts(self) -> dict[str, dict[str, np.ndarray]]:
        """`(chains, draws)` by label, in groups such as "parameters", "derived" and "noise"."""
        constants, flat = constant_places(self.problem), self.x.reshape(-1, self.x.shape[-1])
        values, population = DerivedValues(self.problem, self.modes[0][1]), self.problem.mixed
        derived = values.at_fit
        table = np.array([[*values.numbers(x).values()] for x in flat if derived])
        return {
            "parameters": {name: self.x[..., i] for name, i in constants.items()},
            "derived": {n: column.reshape(self.x.shape[:2]) for n, column in zip(derived, table.T)},
            "noise": {
                n: self.x[..., i]
                for n, i in self.problem.unknowns.index.items()
                if n not in constants
            },
        } | ({"random": deviations(population, self.x)} if population else {})

    @cached_property
    def draws(self) -> dict[str, np.ndarray]:
        """Of the constants, the derived values and the noise sds that the model does not name."""
        return {name: x for part in self._parts.values() for name, x in part.items()}

    def __getitem__(self, name: str) -> np.ndarray:
        return self.draws[name]

    @cached_property
    def summary(self) -> dict[str, Marginal]:
        return {name: marginal(x) for name, x in self.draws.items()}

    @property
    def divergences(self) -> int:
        return int(self.divergent.sum())

    @property
    def _sampled(self) -> list[str]:
        """The labels by which convergence is judged."""
        free = [n for n, i in self.problem.unknowns.index.items() if self.problem.space.free[i]]
        return [*free, *self._parts.get("random", ())]

    def _rhat_above(self, rhat: float) -> list[str]:
        return [name for name in self._sampled if not self.summary[name].rhat <= rhat]

    @property
    def converged(self) -> bool:
        """Whether the chains agree: R-hat is 1.05 or less for every constant."""
        return not self._rhat_above(_AGREEING)

    @cached_property
    def warnings(self) -> list[str]:
        about_data = cautions.about_data(self.problem)
        if self.missed:
            about_data.append(
                f"Lack of fit in {named(self.missed)}: this posterior assumes a model that misses "
                "the data. A fit shows where."
            )
        if self.suspect:
            about_data.append(
                "The residuals move together within runs, which the model does not allow for, so "
                f"this posterior is too narrow. {proposal(self.problem, self.suspect)}"
            )
        return about_data + self._about_chains() + self._about_rivals() + self._about_priors()

    def _about_chains(self) -> list[str]:
        """Warnings for chains that disagree, for too few effective draws, and for divergences."""
        found, summary = [], self.summary
        rough = self._rhat_above(_MIXED) + [
            name
            for name in self._sampled
            if min(summary[name].ess_bulk, summary[name].ess_tail) < _ENOUGH_DRAWS
        ]
        if not self.converged:
            found.append(
                f"The chains disagree about {named(self._rhat_above(_AGREEING))} (R-hat above "
                f"{_AGREEING}), so these figures cannot be trusted. Ask for more warm-up and "
                "draws, or state priors for what the data do not fix."
            )
        elif rough:
            found.append(
                f"The figures for {named(dict.fromkeys(rough))} are rough: R-hat is above "
                f"{_MIXED}, or there are under {_ENOUGH_DRAWS} effective draws. Ask for more draws."
            )
        if self.divergences:
            found.append(
                f"{self.divergences} of {self.divergent.size} transitions diverged or met values "
                "at which the model has no solution, so a part of the posterior may be missed. "
                "Raise the target acceptance to 0.95, or state tighter priors."
            )
        return found

    def _about_rivals(self) -> list[str]:
        """A warning for each other mode that holds a fair share of the posterior."""
        found = []
        for share, x in (mode for mode in self.modes[1:] if mode[0] >= _RIVAL):
            unvisited = [
                f"{name} = {x[i]:.4g}"
                for name, i in self.problem.unknowns.index.items()
                if not self.x[..., i].min() < x[i] < self.x[..., i].max()
            ]
            where = f", at {named(unvisited)}, which the chains did not visit" if unvisited else ""
            found.append(
                f"There is a rival mode with about {share:.0%} of the posterior{where}. Narrow the "
                "ranges or priors to the mode that is physically right."
            )
        return found

    def _about_priors(self) -> list[str]:
        """For which constants a default prior decides the result, and then which got one."""
        found, declared = [], self.problem.unknowns.declared
        defaults = {prior.name: prior for prior in self.priors if prior.stated is None}
        if from_prior := [name for name in self.unidentifiable if declared[name] in defaults]:
            found.append(
                f"The data alone do not identify {named(from_prior)}, so the result rests on the "
                "default prior. State one of your own."
            )
        return found + self._about_defaults()

    def _about_defaults(self) -> list[str]:
        unnamed = self.problem.unknowns.unnamed
        chosen = [p for p in self.priors if p.stated is None and p.name not in unnamed]
        if not chosen:
            return []
        listed = named(f"{prior.name} = {prior.text()}" for prior in chosen)
        return [f"Weak default priors were used where none was stated: {listed}."]

    def to_dict(self) -> dict[str, Any]:
        """What `hybridmodels sample --json` prints."""

        def entry(name: str) -> dict[str, float | None]:
            return {
                k: v if np.isfinite(v) else None for k, v in self.summary[name]._asdict().items()
            }

        index = self.problem.unknowns.index
        return {
            "status": "converged" if self.converged else "the chains disagree",
            **{key: {name: entry(name) for name in part} for key, part in self._parts.items()},
            "divergences": self.divergences,
            "warnings": list(self.warnings),
            "chains": self.x.shape[0],
            "draws": self.x.shape[1],
            "priors": {
                p.name: {"prior": p.text(), "default": p.stated is None} for p in self.priors
            },
            "weights": int(self.problem.unknowns.network.sum()),
            "modes": [
                {"share": share, "parameters": {name: float(x[i]) for name, i in index.items()}}
                for share, x in self.modes
                if share >= _RIVAL
            ],
        }

    def band(
        self,
        rate: str,
        inputs: Mapping[str, Any] | None = None,
        *,
        data: Any = None,
        times: Any = None,
        set: Mapping[str, float] | None = None,
        level: float = 0.9,
        interval: str = "curve",
        typical: bool = False,
    ) -> Band:
        """As `Fit.band`, with the median and the central `level` of the draws.

        `rate` names a learned rate, or without `inputs` any quantity.
        """
        bands, mode = self._bands(level, interval), self.modes[0][1]
        if is_of_a_rate(inputs, self.problem, rate, interval):
            draws = self._thinned(_BAND_DRAWS)
            return rate_band_of_draws(self.problem, mode, draws, rate, inputs, level)
        return Fitted.of(self.problem, mode, typical, interval).band(bands, rate, data, times, set)

    def predict(
        self,
        data: Any = None,
        *,
        level: float = 0.9,
        interval: str = "curve",
        typical: bool = False,
        **options: Any,
    ) -> Simulation:
        """`hm.simulate` with the medians of all draws, and their bands."""
        fitted = Fitted.of(self.problem, self.modes[0][1], typical, interval)
        visited = visited_inputs(self.problem, fitted.model)
        return fitted.predict(self._bands(level, interval), data, visited, **options)

    def interval(
        self,
        expression: str,
        *,
        level: float = 0.9,
        set: Mapping[str, float] | None = None,
        data: Any = None,
        experiment: str | None = None,
    ) -> Band:
        """As `Fit.interval`, with the median and the central `level` of the draws."""
        check_band(level, "curve")
        fitted = Fitted(self.problem, self.modes[0][1], "none" if experiment is None else "all")
        endpoints, index = fitted.number(expression, data, experiment, set)
        drawn = [endpoints(x, [index])[0, 0, 0] for x in self._thinned(_BAND_DRAWS)]
        return Band(*np.quantile(drawn, _with_median(level), method="inverted_cdf"))

    def _bands(self, level: float, interval: str) -> Bands:
        kind = check_band(level, interval)
        if kind == "run" and not self.problem.mixed:
            raise ValueError(NO_EFFECTS)

        def bands(forecast: Forecast, names: Sequence[str], samples: Samples) -> Band:
            count = np.clip(_MOST_NUMBERS // (len(names) * len(samples.time)), 200, _BAND_DRAWS)
            drawn = drawn_curves(forecast, self._thinned(count), names, samples, kind)
            return Band(*np.quantile(drawn, _with_median(level), axis=0))

        return bands

    def predictive(self, count: int = 400, seed: int = 0) -> np.ndarray:
        """Simulated data sets, a row for each, at the measurements in `problem.observations`."""
        return simulated_data(self.problem, self.modes[0][1], self._thinned(count), seed)

    def _thinned(self, count: int) -> np.ndarray:
        """So many draws, evenly spaced over all chains."""
        flat = self.x.reshape(-1, self.x.shape[-1])
        return flat[np.linspace(0, len(flat) - 1, count).astype(int)]

    def plot(self, kind: str = "trace", names: Sequence[str] | None = None) -> "Figure":
        """A Matplotlib figure: "trace" or "pairs", of all constants or `names`; or "predictive"."""
        from hybridmodels.reporting import draws  # imports Matplotlib

        if kind not in PLOTS:
            raise ValueError(f"There is no plot {kind!r}. Choose from {', '.join(PLOTS)}.")
        if kind == "predictive":
            forecast = Forecast(self.problem, self.modes[0][1], self.problem.columns)
            own = self._thinned(_PLOT_DRAWS)
            return draws.predictive(
                self.problem, partial(drawn_curves, forecast, own, interval="measurement")
            )
        names = [names] if isinstance(names, str) else names
        if missing := [name for name in names or () if name not in self.draws]:
            raise ValueError(f"{missing[0]!r} was not drawn. Choose from {named(self.draws)}.")
        shown = {n: self[n] for n in names or [n for n in self.draws if n in self._sampled]}
        return (draws.trace if kind == "trace" else draws.pairs)(shown, self.divergent)

    def to_arviz(self) -> Any:
        """The draws as ArviZ holds them. ArviZ must be installed."""
        arviz: Any = import_module("arviz")  # whose releases differ in `from_dict`
        stats = {"diverging": self.divergent, "n_steps": self.leapfrogs}
        groups = {"posterior": self.draws, "sample_stats": stats}
        return arviz.from_dict(**groups) if arviz.__version__ < "1" else arviz.from_dict(groups)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the draws as CSV, a row for each."""
        chain, draw = np.indices(self.divergent.shape)
        columns = {".chain": chain, ".draw": draw, ".divergent": 1 * self.divergent} | self.draws
        write_atomically(path, as_csv({name: x.ravel().tolist() for name, x in columns.items()}))

    def write(self, folder: str | os.PathLike[str], *, plots: bool = True) -> list[Path]:
        """Write what `--out` does: the draws, their summary, the plots and report.html."""
        return write_folder(folder, FILES, self.save, partial(self._files, plots))

    def _files(self, plots: bool) -> dict[str, bytes]:
        """The contents of summary.csv, report.html and, with `plots`, the pictures, by name."""
        columns = {"name": [*self.summary]}
        columns |= dict(zip(Marginal._fields, zip(*self.summary.values())))
        text = as_written(self.problem.model.equations)
        report = self._report(MOST_ROWS_IN_REPORT, plots).files([text])
        return {"summary.csv": as_csv(columns)} | report

    def _report(self, most: int, plots: bool = True) -> Report:
        problem, kinds = self.problem, PLOTS if self.draws else ["predictive"]
        outcome, *estimates = self.sections(most)
        notes = cautions.about_data(problem) + self._about_defaults()
        dof = len(problem.observations.observed) - len(self._sampled)
        drawn = [Plot(kind, PLOTS[kind], partial(self.plot, kind)) for kind in kinds if plots]
        return Report(
            f"Posterior from {files_of(problem.data)}",
            trust.of_posterior(self.to_dict(), self.converged, self.missed, dof, notes),
            [*drawn[:1], *estimates, outcome, *drawn[1:]],
            Record(self.options),
            [problem.model],
            [problem.data],
        )

    def _repr_html_(self) -> str:
        return self._report(MOST_ROWS).in_notebook()

    def sections(self, most: int = MOST_ROWS) -> list[Section]:
        declared = declared_names(self.problem, self._parts["derived"])
        return posterior_sections(self.problem.data.source, self.to_dict(), declared, most)

    def __str__(self) -> str:
        return as_text(self.sections())

    def __repr__(self) -> str:
        return f"<Posterior: {self.x.shape[0]} chains of {self.x.shape[1]} draws>"
