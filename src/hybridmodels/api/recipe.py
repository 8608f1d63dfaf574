"""What `hm.optimize` returns."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from hybridmodels.data import Dataset, read_data
from hybridmodels.data.dataset import listing
from hybridmodels.decisions.margins import Margins
from hybridmodels.decisions.recipe_search import HOLDS, OPTIMAL, Best
from hybridmodels.decisions.recipe_tables import as_table
from hybridmodels.decisions.recipes import UNTIL, RecipeProblem
from hybridmodels.expressions import Call, Name, Num
from hybridmodels.expressions.printing import name_text
from hybridmodels.formats.archive import write_atomically
from hybridmodels.models import Model
from hybridmodels.proofs.claims import read_claim
from hybridmodels.reporting import trust
from hybridmodels.reporting.recipe import recipe_sections, settings_text, with_interval
from hybridmodels.reporting.record import Record
from hybridmodels.reporting.sections import Section, as_text, number
from hybridmodels.reporting.spreadsheet import as_csv
from hybridmodels.simulation.inputs import read_input
from hybridmodels.uncertainty.cautions import not_converged
from hybridmodels.uncertainty.interval_warnings import about_runs

from .folders import write_folder
from .opening import as_model
from .pages import Plot, Report
from .prediction import Simulation
from .result import Fit
from .simulation import simulate

if TYPE_CHECKING:
    from matplotlib.figure import Figure

PLOTS = {"recipe": "The recipe, and the run that it gives"}
FILES = ("recipe.csv", "predictions.csv", "report.html", "recipe.png")
_WORTH_TRYING = 0.01  # of the objective: a gain that is worth an experiment
_NEAR = 0.25  # of the range that the fitted runs gave an input: how far a recipe may pass it


class Question(NamedTuple):
    """What was asked."""

    objective: str
    maximizes: bool
    claims: Sequence[str]
    confidence: float | None
    settings: Mapping[str, float]
    table: Dataset
    like: str
    subject: Fit | Model
    options: str
    """In words, for the report."""


@dataclass(frozen=True, eq=False, repr=False)
class Recipe:
    """The best settings. If `status` is "infeasible", they are those of the nearest miss."""

    status: str
    objective: dict[str, Any]
    """Its `expression`, `goal`, `value` and `ci95`."""
    inputs: dict[str, float | list[float]]
    """What was varied: a number, or one for each stage."""
    until: float
    constraints: list[dict[str, Any]]
    """Each `claim`, whether it `holds`, its `margin` as fitted, and its `probability`."""
    warnings: list[str]
    next_experiment: dict[str, Any] | None
    """The `inputs` and `objective` of a recipe that might do better, if the fit were surer."""
    table: dict[str, np.ndarray]
    """The columns of the whole run, as `simulate` reads them."""
    set: dict[str, float]
    """What a table cannot hold, such as starts: pass it to `simulate` as `set`."""
    _question: Question

    @property
    def is_optimal(self) -> bool:
        return self.status == OPTIMAL

    def to_dict(self) -> dict[str, Any]:
        """What `hybridmodels optimize --json` prints."""
        found = {key: x for key, x in vars(self).items() if key in self.__annotations__}
        del found["table"], found["_question"]
        return found | {"confidence": self._question.confidence}

    @cached_property
    def prediction(self) -> Simulation:
        """The run under this recipe; from a fit with 95% bands, if it has errors."""
        subject = self._question.subject
        options: dict[str, Any] = {"set": self.set}
        if isinstance(subject, Fit) and self.objective["ci95"] != [None, None]:
            options |= {"level": 0.95, "interval": "run" if subject.random_effects else "curve"}
        timeless = as_model(subject).timeless
        return simulate(subject, read_data(self.table, timeless=timeless), **options)

    def sections(self) -> list[Section]:
        return recipe_sections(self.to_dict())

    def plot(self) -> "Figure":
        """The stepwise inputs and the quantities over time."""
        from hybridmodels.reporting.recipe_plot import recipe  # imports Matplotlib

        question = self._question
        limits = [x for claim in question.claims for x in _plain_limits(claim)]
        return recipe(self.to_dict(), self.prediction.columns, question.table.units, limits)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the `table` as CSV."""
        write_atomically(path, as_csv(self.table))

    def write(self, folder: str | os.PathLike[str], *, plots: bool = True) -> list[Path]:
        """Write what `--out` does: the recipe, its predictions, a plot and report.html."""
        return write_folder(folder, FILES, self.save, partial(self._files, plots))

    def _files(self, plots: bool) -> dict[str, bytes]:
        return {"predictions.csv": as_csv(self.prediction.columns)} | self._report(plots).files()

    def _report(self, plots: bool = True) -> Report:
        question, result = self._question, self.to_dict()
        settings, *others = self.sections()
        given = [question.table] if question.table.columns else []
        drawn = [Plot("recipe", PLOTS["recipe"], self.plot)] if plots else []
        return Report(
            f"Recipe to {self.objective['goal']} {self.objective['expression']}",
            trust.of_recipe(result, self.is_optimal, f"{with_interval(self.objective)}."),
            [settings._replace(title="Settings"), *drawn, *others],
            Record(question.options),
            [as_model(question.subject)],
            question.subject._tables if isinstance(question.subject, Fit) else given,
        )

    def _repr_html_(self) -> str:
        return self._report().in_notebook()

    def __str__(self) -> str:
        return as_text(self.sections())

    def __repr__(self) -> str:
        return "<Recipe: {}, {expression} = {value:.6g}>".format(self.status, **self.objective)


def _plain_limits(claim: str) -> Iterator[tuple[str, float | None, float]]:
    """The name, time and level of each limit such as `S <= 2` or `value_at(S, 8) <= 2`."""
    read = read_claim(claim, None)
    for left, _, right in () if read.domain else read.comparisons:
        match (left, right) if isinstance(right, Num) else (right, left):
            case Name(name), Num(level):
                yield name, None, level
            case Call("value_at", (Name(name), Num(time))), Num(level):
                yield name, time, level


def recipe_of(
    question: Question,
    recipes: RecipeProblem,
    best: Best,
    bold: Best,
    margins: Margins | None,
    sizes: np.ndarray,
) -> Recipe:
    """`bold` is the best recipe without margins, and `sizes` are those of the rows."""
    amounts, values = recipes.amounts(best.u), recipes.rows(best.u)[:, 0]
    system = as_model(question.subject).equations
    unwritable = [
        x.name
        for x in recipes.varied
        if x.name.endswith("(0)") or (system and x.name in system.definitions)
    ]
    table, unwritten = as_table(recipes, amounts, unwritable)
    constraints = _constraints(question, recipes, best, values, margins, sizes)
    objective = _objective(question, best.u, values[0], margins)
    gain = np.inf if best.miss else float(values[0]) - float(bold.rows[0])
    further = None
    is_worthwhile = bold is not best and not bold.miss and gain > _WORTH_TRYING * abs(values[0])
    # No further run takes away the margin for how runs differ.
    if margins and margins.covariance.variances is None and is_worthwhile:
        further = {
            "inputs": _inputs(recipes, bold.u),
            "objective": _objective(question, bold.u, bold.rows[0], margins),
        }
    warnings = _about_outcome(question, best, constraints, objective) + _about_copied(
        question, recipes
    )
    warnings += _about_idle(recipes, best.u)
    warnings += _about_open(question, margins, best.u) if margins else []
    settings = {n: float(x) for n, x in question.settings.items() if n not in table} | unwritten
    recipe = Recipe(
        best.status,
        objective,
        _inputs(recipes, best.u),
        recipes.end_of(amounts),
        constraints,
        warnings,
        further,
        table,
        settings,
        question,
    )
    if isinstance(fit := question.subject, Fit):
        warnings += _about_fit(fit, recipe, margins is not None)
    return recipe


def limits_near_data(fit: Fit, recipe: Recipe) -> list[str]:
    """Claims that keep the inputs of learned rates near the fitted runs, if a recipe does not."""
    columns, found = recipe.set | recipe.table | recipe.prediction.columns, []
    for name in (name for name in fit.visited if name in columns and name != "t"):
        seen, own = fit.visited[name], np.atleast_1d(columns[name])
        slack = _NEAR * np.ptp(seen) + 1e-3 * np.abs(seen).max()
        if name in recipe.inputs or np.ptp(own) > 0:
            low, high = seen.min() - slack, seen.max() + slack
            found += [f"{name_text(name)} >= {low:.4g}"] * bool(own.min() < low)
            found += [f"{name_text(name)} <= {high:.4g}"] * bool(own.max() > high)
    return found


def held_back(recipe: Recipe, bolder: Recipe, limits: Sequence[str]) -> Recipe:
    """With a word on the `limits` that were added, and the run that would lift them."""
    note = f"{listing(limits)} was added, to keep a learned rate near the runs that it has seen."
    further = {"inputs": bolder.inputs, "objective": bolder.objective}
    return replace(recipe, warnings=[note, *recipe.warnings], next_experiment=further)


def _inputs(recipes: RecipeProblem, u: np.ndarray) -> dict[str, Any]:
    named = recipes.named(recipes.amounts(u))
    return {name: x.tolist() if len(x) > 1 else float(x[0]) for name, x in named.items()}


def _objective(
    question: Question, u: np.ndarray, value: float, margins: Margins | None
) -> dict[str, Any]:
    sign = -1 if question.maximizes else 1
    is_known = margins is not None and np.isfinite(value)
    ends = np.sort(sign * margins.interval(u, 0.95)) if margins and is_known else [np.nan, np.nan]
    return {
        "expression": question.objective,
        "goal": "maximize" if question.maximizes else "minimize",
        "value": float(sign * value),
        "ci95": [float(end) if np.isfinite(end) else None for end in ends],
    }


def _constraints(
    question: Question,
    recipes: RecipeProblem,
    best: Best,
    values: np.ndarray,
    margins: Margins | None,
    sizes: np.ndarray,
) -> list[dict[str, Any]]:
    chances = margins.chances(best.u, question.confidence or 0.95, sizes) if margins else {}
    limits, found = [recipes.limits[i] for i in recipes.limit_of_rows], []
    is_equality = np.array([limit.is_equality for limit in limits], bool)
    plain, guarded = (np.where(is_equality, np.abs(x[1:]), x[1:]) for x in (values, best.rows))
    for i, claim in enumerate(question.claims):
        own = np.array([limit.claim == i for limit in limits])
        holds = bool((guarded / sizes[1:])[own].max() <= HOLDS)
        margin = float(-plain[own].max())
        probability = chances[i].probability if i in chances else float(holds)
        found.append(
            {
                "claim": claim,
                "holds": holds,
                "margin": max(margin, 0.0) if holds else margin,
                "probability": None if margins and is_equality[own].any() else probability,
            }
        )
    return found


def _about_outcome(
    question: Question, best: Best, constraints: list[dict[str, Any]], objective: Mapping[str, Any]
) -> list[str]:
    found = []
    if best.miss:
        misses = [
            f"{each['claim']!r} is missed by {number(-each['margin'], 4)}"
            if each["margin"] < 0
            else f"{each['claim']!r} has a probability of only {each['probability']:.3f}"
            for each in constraints
            if not each["holds"]
        ]
        found.append(
            f"No recipe was found that meets the limits. At the nearest, {'; '.join(misses)}. "
            "Widen a range or loosen a limit."
        )
    if not np.isfinite(objective["value"]):
        found.append("The objective is infinite: a condition in it is never met.")
    if risky := trust.at_risk(constraints, question.confidence):
        found.append(
            f"{listing(risky)} may well fail in a real run, since the fit is not exact. Ask for a "
            "confidence, such as 0.95."
        )
    return found


def _about_copied(question: Question, recipes: RecipeProblem) -> list[str]:
    """A note on the inputs that were taken from one experiment, though others had other values."""
    given = {*question.settings, *(each.name for each in recipes.varied)}
    conditions, columns = recipes.run.like.conditions, recipes.columns
    read = [*conditions.constant, *conditions.varying, *(x.column for x in columns.model.doses)]
    copied = []
    for name in (name for name in read if name and name not in given):
        cells = question.table.columns.get(columns.find(name) or name, np.zeros(1))
        if len(question.table) > 1 and len(np.unique(cells[~np.isnan(cells)])) > 1:
            own = read_input(columns, name).constants() if name in conditions.constant else None
            copied.append(name if own is None else settings_text({name: float(own[0])}))
    copied += [
        x.name
        for x in recipes.run.values.local
        if (x.per_experiment or x.per) and x.name not in given
    ]
    if not copied:
        return []
    return [
        f"Copied from the experiment {question.like!r}: {', '.join(copied)}. To choose otherwise, "
        "set or vary them, or name another to be like."
    ]


def _about_open(question: Question, margins: Margins, u: np.ndarray) -> list[str]:
    is_open = margins.is_open(u)
    claims = [question.claims[i] for i in np.unique(margins.claim_of_rows[is_open[1:]])]
    if not (texts := [question.objective] * int(is_open[0]) + claims):
        return []
    return [
        f"The data do not fix {listing(texts)}, so other constants that fit as well may give "
        "another result. Measure more, or fix the constants that are not identifiable."
    ]


def _about_idle(recipes: RecipeProblem, u: np.ndarray) -> list[str]:
    conditions, model = recipes.run.like.conditions, recipes.columns.model
    read = {UNTIL, *conditions.constant, *conditions.varying, *(x.column for x in model.doses)}
    read |= recipes.columns.dependencies.solving.union(
        *map(recipes.columns.dependencies.measuring, recipes.run.outputs)
    )
    idle = [
        x.name for x in recipes.varied if x.name not in read and x.name in recipes.columns.names
    ]
    return [f"Neither the objective nor a limit depends on {listing(idle)}."] if idle else []


def _about_fit(fit: Fit, recipe: Recipe, has_errors: bool) -> list[str]:
    found = [] if fit.converged else [not_converged(fit.status)]
    if fit.lack_of_fit:
        found.append(
            "The model misses its own data, so this recipe and its probabilities may mislead."
        )
    found += about_runs(fit.covariance) if has_errors else []
    if fit.problem.has_latent:
        marks = recipe.prediction.columns.get("extrapolated")
        if marks is not None and marks.any():
            found.append(
                f"From t = {recipe.prediction['time'][marks.argmax()]:.4g} the run gives a learned "
                "rate inputs that no fitted run did. Its bands may be too narrow there, so confirm "
                "the recipe with a run."
            )
    return found
