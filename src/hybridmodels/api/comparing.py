"""`hm.compare`."""

import os
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from hybridmodels.data import Dataset, read_data
from hybridmodels.data.dataset import counted, listing
from hybridmodels.decisions.ranking import TIED, check_comparable, unshared_terms, weights
from hybridmodels.decisions.rivals import separating_experiments
from hybridmodels.formats.archive import write_atomically
from hybridmodels.inference.likelihood import FAMILIES
from hybridmodels.inference.problem import Problem
from hybridmodels.optimizers.levenberg_marquardt import INTERRUPTED
from hybridmodels.reporting import trust
from hybridmodels.reporting.comparison import comparison_sections
from hybridmodels.reporting.equations import as_written
from hybridmodels.reporting.progress import progress_bar
from hybridmodels.reporting.record import Record, files_of, options_text, short_names
from hybridmodels.reporting.sections import Section, as_text
from hybridmodels.reporting.spreadsheet import as_csv
from hybridmodels.runtime.workers import run_all
from hybridmodels.solvers import SolveError, Solver
from hybridmodels.uncertainty.cautions import about_data

from .arguments import as_solver
from .fitting import fit
from .folders import write_folder
from .opening import as_model, opened
from .pages import Plot, Report
from .result import Fit

if TYPE_CHECKING:
    from matplotlib.figure import Figure

PLOTS = {"overlay": "The rivals over the data"}
FILES = ("comparison.csv", "report.html", "overlay.png")
_MOST_MODELS = 100
_CLOSE = 7.0  # in AIC: within this a rival is not ruled out, and gets an experiment


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """Rival models, best first. `comparison["name"]` and `comparison.best` are fits."""

    fits: dict[str, Fit]
    models: list[dict[str, Any]]
    """The figures of each, as in the JSON."""
    failed: dict[str, str]
    """Those that are not ranked, each with the reason."""
    warnings: list[str]

    def __getitem__(self, name: str) -> Fit:
        return self.fits[name]

    @property
    def best(self) -> Fit:
        return next(iter(self.fits.values()))

    @cached_property
    def separations(self) -> list[dict[str, Any]]:
        """For the best and each close rival, the run in which they differ most."""
        close = [each["name"] for each in self.models if each["delta_aic"] < _CLOSE]
        if len(close) < 2:
            return []
        data = self.best.data
        like = data.names[np.bincount(self.best.problem.observations.experiment).argmax()]
        found = separating_experiments([self.fits[name].covariance for name in close], like)
        return [
            {"between": [close[i] for i in x.between], "like": like}
            | {key: getattr(x, key) for key in ("settings", "measure", "time", "distance")}
            for x in found
        ]

    def to_dict(self) -> dict[str, Any]:
        """What `hybridmodels compare --json` prints."""
        keys = "models", "failed", "separations", "warnings"
        return {key: getattr(self, key) for key in keys}

    def sections(self) -> list[Section]:
        return comparison_sections(self.best.data.source, self.to_dict())

    def plot(self) -> "Figure":
        """The curves of all rivals over the measurements."""
        from hybridmodels.reporting.overlay import overlay  # imports Matplotlib

        return overlay({name: each._view() for name, each in self.fits.items()})

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the ranking as CSV."""
        keys = (
            "name",
            "aic",
            "delta_aic",
            "weight",
            "bic",
            "log_likelihood",
            "lack_of_fit",
            "status",
        )
        columns = {key: [each[key] for each in self.models] for key in keys}
        left_out = [(each["cross_validation"] or {}).get("sum_of_squares") for each in self.models]
        write_atomically(path, as_csv(columns | {"left_out_sum_of_squares": left_out}))

    def write(self, folder: str | os.PathLike[str], *, plots: bool = True) -> list[Path]:
        """Write what `--out` does: the ranking, the overlay and report.html."""

        def others() -> dict[str, bytes]:
            texts = [_of(name, as_written(x.model.equations)) for name, x in self.fits.items()]
            return self._report(plots).files(texts)

        return write_folder(folder, FILES, self.save, others)

    def _report(self, plots: bool = True) -> Report:
        result, (ranking, *sections) = self.to_dict(), self.sections()
        overlay = [Plot("overlay", PLOTS["overlay"], self.plot)] if plots else []
        for name, each in self.fits.items():
            own = (x for x in each.sections() if x.title in ("Constants", "Derived values"))
            sections += [_of(name, part) for part in own]
        cv = options_text({"cv": self.best.refits is not None})
        return Report(
            f"Rival models of {files_of(self.best.data)}",
            trust.of_comparison(result, self.best.to_dict(), about_data(self.best.problem)),
            [ranking._replace(title="Ranking"), *overlay, *sections],
            Record(", ".join(filter(None, [self.best._record.options, cv]))),
            [each.model for each in self.fits.values()],
            [self.best.data],
        )

    def _repr_html_(self) -> str:
        return self._report().in_notebook()

    def __str__(self) -> str:
        return as_text(self.sections())

    def __repr__(self) -> str:
        return f"<Comparison: {', '.join(self.fits)}>"


def _of(name: str, section: Section) -> Section:
    return section._replace(title=f"{name}: {section.title.lower()}")


def compare(
    models: Mapping[str, Any] | Iterable[Any],
    data: Any = None,
    *,
    starts: int | None = None,
    steps: int | None = None,
    cv: bool = True,
    seed: int = 0,
    solver: Solver | None = None,
    progress: bool | None = None,
) -> Comparison:
    """Fit rival models to the same data, side by side, and rank them by AIC.

    - `models`: a dict by name, or a list. Each is what `fit` takes; a fit is fitted again.
    - `data`: by default that of the first fit among them.
    - `cv`: also refit each with every experiment left out, if there are two or more.
    - `starts`, `steps`, `seed`, `solver`, `progress`: as in `fit`.

    Likelihoods that do not compare, as those of different columns, are refused before any fit.
    """
    given = _by_name(models)
    subjects = {name: opened(each) for name, each in given.items()}
    table = _table(subjects.values(), data)
    problems = {
        name: _named(name, Problem.build, as_model(each), table, as_solver(each, solver), seed=seed)
        for name, each in subjects.items()
    }
    check_comparable(problems)
    measured = len(np.unique(next(iter(problems.values())).observations.experiment))

    def fitted(name: str) -> Fit | str:
        options = {"starts": starts, "steps": steps, "seed": seed, "solver": solver}
        try:
            found = _named(name, fit, subjects[name], table, progress=False, **options)
            if found.status == INTERRUPTED:
                raise KeyboardInterrupt
            if found.uncertainty.aic is None:
                return " ".join(found.uncertainty.warnings) or "It has no information criterion."
            return found.cross_validate(progress=False) if cv and measured > 1 else found
        except SolveError as error:
            return str(error)

    results = {}
    with progress_bar(progress) as tell:
        for name, result in zip(subjects, run_all(fitted, subjects)):
            results[name] = result
            tell("models", len(results), len(subjects))
    fits = {name: each for name, each in results.items() if isinstance(each, Fit)}
    failed = {name: each for name, each in results.items() if isinstance(each, str)}
    if not fits:
        raise SolveError(" ".join(f"{name}: {why}" for name, why in failed.items()))
    return _ranked(fits, failed)


def names_of(models: Sequence[Any]) -> list[str]:
    """That of each file, with its folder where two are alike; and else by number."""
    paths = [Path(x) if isinstance(x, str | os.PathLike) else None for x in models]
    counts = Counter(path.stem for path in paths if path)
    names = {path: path.stem if counts[path.stem] == 1 else str(path) for path in paths if path}
    # A name goes into the report, which is no place for the user's folders.
    short = short_names(str(path) for path in names if counts[path.stem] > 1)
    found = [
        short.get(names[path], names[path]) if path else f"model {i}"
        for i, path in enumerate(paths, 1)
    ]
    for name, count in Counter(found).items():
        if count > 1:
            raise ValueError(f"{name} is given twice. Give each model once.")
    return found


def _by_name(models: Any) -> dict[str, Any]:
    if not isinstance(models, Mapping):
        is_several = isinstance(models, Iterable) and not isinstance(models, str)
        each = list(models) if is_several else [models]
        models = dict(zip(names_of(each), each))
    if not 2 <= len(models) <= _MOST_MODELS:
        raise ValueError(f"Give from 2 to {_MOST_MODELS} models to compare; got {len(models)}.")
    return {str(name): each for name, each in models.items()}


def _table(subjects: Iterable[Any], data: Any) -> Dataset:
    subjects = list(subjects)
    data = next((x.data for x in subjects if isinstance(x, Fit)), None) if data is None else data
    if data is None:
        raise ValueError("There are no data to compare the models on. Give a table, with --data.")
    return read_data(data, timeless=all(as_model(each).timeless for each in subjects))


def _named(name: str, function: Any, *args: Any, **options: Any) -> Any:
    """Call it, and say of a mistake which model has it."""
    try:
        return function(*args, **options)
    except ValueError as error:
        error.add_note(f"That is in the model {name}.")
        raise


def _ranked(fits: Mapping[str, Fit], failed: dict[str, str]) -> Comparison:
    unshared, count = unshared_terms({name: (x.problem, x.point) for name, x in fits.items()})
    aic = {name: (x.uncertainty.aic or 0.0) - 2 * unshared[name] for name, x in fits.items()}
    order, entries = sorted(fits, key=aic.__getitem__), []
    for name, weight in zip(order, weights(np.array([aic[name] for name in order])).tolist()):
        each, gap = fits[name], aic[name] - aic[order[0]]
        log_likelihood = each.log_likelihood + unshared[name]
        left_out = each.cross_validation
        entries.append(
            {
                "name": name,
                "aic": aic[name],
                "bic": (each.uncertainty.bic or 0.0) - 2 * unshared[name],
                "weight": weight,
                "lack_of_fit": each.lack_of_fit,
                "cross_validation": left_out and left_out.to_dict(),
                "delta_aic": gap,
                "tied": gap < TIED,
                "log_likelihood": log_likelihood,
                "n_parameters": round(aic[name] / 2 + log_likelihood, 6),
                "status": each.status,
                "chi2_error": each.chi2_error,
                "parameters": each.parameters,
                "derived": each.derived,
            }
        )
    ranked = {name: fits[name] for name in order}
    warnings = _about_ranking(ranked, entries)
    if count:
        warnings.append(
            f"The ranking leaves out {counted(count, 'value')} that only some of the models take "
            "as exact, such as a 0 at which the model is 0 too. Nothing needs to be changed."
        )
    return Comparison(ranked, entries, failed, warnings)


def _about_ranking(fits: Mapping[str, Fit], entries: Sequence[Mapping[str, Any]]) -> list[str]:
    found, best = [], entries[0]["name"]
    if entries[0]["lack_of_fit"]:
        found.append(
            f"Even the best model, {best}, misses the data. Its weight says only that the "
            "others are worse."
        )
    if open_ended := [name for name, each in fits.items() if not each.converged]:
        found.append(f"The fit of {listing(open_ended)} has not converged, so it may rank too low.")
    if fits[best].uncertainty.runs_differ:
        found.append(
            f"Under {best} the runs differ in a way that it does not allow for, which makes "
            "gaps in AIC too large. Go by the left-out runs, or add "
            f"'random {fits[best].uncertainty.runs_differ}' to each model."
        )
    if (by_bic := min(entries, key=lambda each: each["bic"])["name"]) != best:
        found.append(f"BIC, which charges more for each constant, puts {by_bic} first.")
    scales = {
        name: {n: FAMILIES[x.family].log_scale for n, x in each.problem.noise.items()}
        for name, each in fits.items()
    }
    errors = {
        name: x.sum_of_squares or 0.0
        for name, each in fits.items()
        if (x := each.cross_validation) and not x.failed
    }
    if unlike := [name for name in errors if scales[name] != scales[best]]:
        found.append(
            f"Left-out squares are of logarithms under lognormal noise, so those of "
            f"{listing(unlike)} do not compare with those of {best}."
        )
    by_runs = min(
        (name for name in errors if name not in unlike), key=errors.__getitem__, default=best
    )
    if by_runs != best:
        found.append(f"{by_runs} predicts the left-out runs better than {best}.")
    for name, each in fits.items():
        found += [f"{name}: {warning}" for warning in (each.refits.warnings if each.refits else ())]
    return found
