"""`hm.optimize`."""

from collections.abc import Iterable, Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np

from hybridmodels.data import Dataset, read_data
from hybridmodels.decisions.experiments import read_range
from hybridmodels.decisions.margins import Margins
from hybridmodels.decisions.recipe_search import STARTS, STEPS, Best, Search
from hybridmodels.decisions.recipes import UNTIL, Limit, RecipeProblem, Varied
from hybridmodels.equations import did_you_mean, parse_expression
from hybridmodels.equations.endpoints import loose_names
from hybridmodels.expressions import Call, Expr, Name, Num, names, reduce_tree, substitute
from hybridmodels.expressions.builders import call
from hybridmodels.inference.derived import changes_in_time, written_out
from hybridmodels.inference.forecast import Forecast
from hybridmodels.models import Model
from hybridmodels.models.values import Values, split
from hybridmodels.proofs.claims import read_claim
from hybridmodels.reporting.record import options_text
from hybridmodels.simulation.columns import Columns, read_columns
from hybridmodels.simulation.endpoints import END
from hybridmodels.simulation.overrides import (
    as_inputs,
    override_inputs,
    override_model,
    places_of_constants,
)
from hybridmodels.simulation.trajectories import check_values
from hybridmodels.solvers import SolveError, Solver
from hybridmodels.uncertainty.covariance import t_quantile
from hybridmodels.uncertainty.freedom import LEAST_DOF

from .arguments import as_solver, check_count
from .opening import as_model, opened
from .recipe import Question, Recipe, held_back, limits_near_data, recipe_of
from .result import Fit
from .verification import as_texts

_MOST_ENTRIES = 1000
_USUAL_CONFIDENCE = 0.95  # with a learned rate
_TOLERANCE, _TOLERANCE_WITH_MARGINS = 1e-9, 1e-6
_ROUNDS = 10  # of setting the margins
_CLOSE = 0.02  # standard errors, by which they may be off
_UNSURE = 0.2  # of the objective: a margin above this is doubled, as such a band is itself unsure


def optimize(
    model: Any,
    data: Any = None,
    *,
    maximize: str | None = None,
    minimize: str | None = None,
    until: float | None = None,
    vary: Mapping[str, Any] | None = None,
    stages: Mapping[str, int] | None = None,
    subject_to: str | Iterable[str] | None = None,
    confidence: float | None = None,
    set: Mapping[str, float] | None = None,
    like: str | None = None,
    starts: int = STARTS,
    steps: int | None = None,
    seed: int = 0,
    solver: Solver | None = None,
) -> Recipe:
    """Find the settings under which a fit, or a model at its starting values, does best.

    - `maximize`, `minimize`: an expression, taken at the end of the run, which is at `until`.
    - `vary`: a range for each input, dose column, constant, start such as `"A(0)"`, or `"until"`.
    - `stages`: for some of those, in how many equal steps they may change.
    - `subject_to`: claims such as `"S <= 2"`, which hold all along the run, or `"area(F) <= 5"`.
    - `confidence`: the probability with which each claim is to hold. With a learned rate it is 0.95
      by default, and the objective is judged by its worse end at that confidence.
    - `set`, `like`: other values for what is not varied; and the experiment of `data`, or of the
      fit, that gives the rest.
    - `starts`, `steps`: how many descents there are, and the limit for each.
    """
    subject = opened(model)
    fit = subject if isinstance(subject, Fit) else None
    solver = as_solver(subject, solver)
    _check_options(fit, solver, maximize, minimize, confidence)
    check_count("starts", starts, 1)
    check_count("steps", steps, 0)
    check_count("seed", seed, 0)
    model, settings = as_model(subject), dict(set or {})
    varied = _read_varied(model, vary or {}, stages or {}, settings)
    table = fit.data if fit and data is None else _table(model, data)
    like = table.names[np.diff(table.offsets).argmax()] if like is None else str(like)
    until = _latest_end(model, varied, until, table.select(like), data is not None or bool(fit))
    values = fit.problem.values if fit else split(model.predictors)
    columns, held = _columns(model, values, table.select(like), varied, settings, solver)
    forecast = None if fit is None else Forecast(fit.problem, fit.x, columns, "of groups", held)

    end = END if UNTIL in (vary or {}) else Num(until)
    stepwise = {each.name: each.stages for each in varied if each.stages > 1}
    text, claims = str(maximize or minimize), as_texts(subject_to)
    source = f"The objective {text!r}"
    objective = _read(columns, parse_expression(text, source), end, stepwise, source)
    constants = _constants(columns, values, held, forecast)
    goal = call("neg", objective) if maximize else objective
    learns = bool(fit and fit.problem.has_latent)
    confidence = _USUAL_CONFIDENCE if learns and confidence is None else confidence
    tolerance = _TOLERANCE if confidence is None else _TOLERANCE_WITH_MARGINS
    steps, rng = STEPS if steps is None else steps, np.random.default_rng(seed)

    def best_under(claims: Sequence[str]) -> Recipe:
        limits = [
            x for i, own in enumerate(claims) for x in _limits(columns, i, own, end, stepwise)
        ]
        recipes = RecipeProblem(columns, values, solver, constants, varied, until, goal, limits)
        margins = _margins(recipes, fit, forecast, is_needed=confidence is not None)
        search = Search(recipes, lambda u, _: recipes.rows(u), tolerance, steps)
        best = bold = search.run(starts, rng)
        if margins and confidence is not None and (limits or learns):
            search = Search(recipes, margins.rows, tolerance, steps)
            best = _with_margins(search, margins, confidence, learns, bold, starts, rng)
        asked = {"vary": vary, "stages": stages, "until": until, "subject_to": claims or None}
        asked |= {"confidence": confidence, "set": settings or None, "like": like}
        options = options_text(asked | {"starts": starts, "steps": steps, "seed": seed}, solver)
        question = Question(
            text, bool(maximize), claims, confidence, settings, table, like, fit or model, options
        )
        return recipe_of(question, recipes, best, bold, margins, search.sizes)

    found = best_under(claims)
    if fit and learns and (fences := limits_near_data(fit, found)):
        nearer = best_under([*claims, *fences])
        return held_back(nearer, found, fences) if nearer.is_optimal else found
    return found


def _check_options(
    fit: Fit | None, solver: Solver, maximize: Any, minimize: Any, confidence: float | None
) -> None:
    if (maximize is None) == (minimize is None):
        raise ValueError("Give one objective, to maximize or to minimize, such as 'P * V'.")
    if solver.calculus != "ode":
        raise ValueError(f"Recipes need the calculus 'ode', and this is {solver.calculus!r}.")
    if confidence is not None and not 0.5 <= confidence < 1:
        raise ValueError(f"confidence must be from 0.5 to below 1, as 0.95 is; got {confidence}.")
    if confidence is not None and fit is None:
        raise ValueError("Only a fit knows how sure it is. Pass one, or leave out the confidence.")


def _read_varied(
    model: Model, vary: Mapping[str, Any], stages: Mapping[str, int], settings: Mapping[str, float]
) -> list[Varied]:
    if not vary:
        raise ValueError("There is nothing to vary. Give a range, as in --vary T=300:350.")
    for name in vary.keys() & settings.keys():
        raise ValueError(f"{name!r} is both set and varied. Keep one of the two.")
    for name, count in stages.items():
        check_count(f"The stages of {name}", count, 1)
        if name not in vary:
            raise ValueError(
                f"{name!r} has stages, but is not varied. {did_you_mean(name, vary)}Give its range."
            )
        is_fitted = name in places_of_constants(split(model.predictors), [name])
        if count > 1 and (name == UNTIL or name.endswith("(0)") or is_fitted):
            raise ValueError(f"{name!r} has one value in a run, so it cannot have stages.")
    found = []
    for name, ends in vary.items():
        if isinstance(ends, Real):
            raise ValueError(f"{name} is to vary over {ends}. Give a range, as (1, 5); or set it.")
        low, high = read_range(name, tuple(ends)).tolist()
        found.append(Varied(name, low, high, stages.get(name, 1)))
    if sum(each.stages for each in found) > _MOST_ENTRIES:
        raise ValueError(f"A recipe has at most {_MOST_ENTRIES:,} numbers. Ask for fewer stages.")
    return found


def _table(model: Model, data: Any) -> Dataset:
    if data is not None:
        return read_data(data, timeless=model.timeless)
    return Dataset(("1",), np.array([0, 1]), np.zeros(1), {}, source="the recipe", is_named=False)


def _latest_end(
    model: Model, varied: list[Varied], until: float | None, like: Dataset, has_table: bool
) -> float:
    """By default that of the experiment that is copied."""
    for each in (each for each in varied if each.name == UNTIL):
        if each.low <= 0:
            raise ValueError("until must be above 0. Raise the lower end of its range.")
        return each.high
    if until is None and model.timeless:
        return 1.0
    if until is None and not has_table:
        raise ValueError("Say when the run ends, with --until; or vary that, as until=1:10.")
    until = float(like.time.max()) if until is None else until
    if not 0 < until < np.inf:
        raise ValueError(f"until is {until:g}. Give the time at which the run ends, above 0.")
    return float(until)


def _columns(
    model: Model,
    values: Values,
    like: Dataset,
    varied: list[Varied],
    settings: dict[str, float],
    solver: Solver,
) -> tuple[Columns, dict[str, float]]:
    """The model with all that is varied as inputs; and the constants that are set or varied.

    Its table has the run `like` twice: at the lower ends of the ranges, and at the upper ones.
    """
    ends = [
        {x.name: getattr(x, end) for x in varied if x.name != UNTIL} | settings
        for end in ("low", "high")
    ]
    places = places_of_constants(values, ends[0])
    model, inputs = override_model(model, {n: x for n, x in settings.items() if n not in places})
    model = as_inputs(model, [name for name in ends[0] if name not in (*places, *settings)])
    low, high = (
        override_inputs(
            model,
            like,
            {
                n: x
                for n, x in own.items()
                if n not in places and (n in inputs or n not in settings)
            },
        )
        for own in ends
    )
    columns = read_columns(model, values, low.followed_by(high), solver)
    return columns, {name: float(ends[0][name]) for name in places}


def _constants(
    columns: Columns, values: Values, held: Mapping[str, float], forecast: Forecast | None
) -> np.ndarray:
    """The model's shared values, and then the local ones of the run."""
    if forecast is not None:
        shared, local = forecast.arguments(forecast.x)
        return np.append(shared, local[0])
    own = split(override_model(columns.model, held)[0].predictors)
    check_values(columns.model, own, own.local_matrix(columns.data), columns.data)
    found = np.append(values.shared_vector(), values.local_matrix(columns.data)[0])
    for name, place in places_of_constants(values, held).items():
        found[place] = held[name]
    return found


def _read(columns: Columns, expr: Expr, end: Expr, stages: Mapping[str, int], source: str) -> Expr:
    """Checked, with named endpoints written out, and with the `end` in place of `until`."""
    dosed = {dose.column for dose in columns.model.doses}

    def with_totals(node: Expr, args: list[Expr]) -> Expr:
        if not isinstance(node, Call):
            return node
        for name in dosed.intersection(names(node.args[0])) if node.op == "area" else ():
            if node.args != (Name(str(name)),) or name not in stages:
                raise ValueError(
                    f"{source} takes an area of the doses {name!r}, which is their total only if "
                    f"they have stages and stand alone in it. Write just {name} for the size of "
                    "each dose, or count them in a state of the model."
                )
            return call("/", call("*", node, Num(stages[name])), end)
        return Call(node.op, tuple(args))

    expr = reduce_tree(substitute(expr, {UNTIL: end}), with_totals)
    return written_out(columns, expr, source, also=[END.name])


def _limits(
    columns: Columns, number: int, text: str, end: Expr, stepwise: Mapping[str, int]
) -> list[Limit]:
    claim, source = read_claim(text, None), f"The claim {text!r}"
    if not claim.comparisons or claim.domain.keys() - {"t"}:
        raise ValueError(f"{source} cannot limit a recipe. Write a comparison, as in 'S <= 2'.")

    def moves(name: str) -> bool:
        reads = columns.dependencies.measuring(Name(name)) | {name}
        return changes_in_time(columns, name) or not reads.isdisjoint(
            [*stepwise, *_changing(columns)]
        )

    found = []
    for left, relation, right in claim.comparisons:
        sides = (right, left) if relation[0] == ">" else (left, right)
        excess = _read(columns, call("-", *sides), end, stepwise, source)
        is_along = any(map(moves, loose_names(excess)))
        if is_along and relation == "==":
            raise ValueError(
                f"{source} cannot hold all along a run. Say when, as in value_at(A, until) == 1."
            )
        if is_along and (window := claim.domain.get("t")):
            first, last = (Num(max(float(x), 0.0)) for x in window[:2])
            last = call("max", first, end) if last.value == np.inf else last
            excess, is_along = call("peak", excess, first, last), False
        found.append(Limit(number, excess, is_along, relation == "=="))
    return found


def _changing(columns: Columns) -> list[str]:
    """The columns that change within the run that is copied."""
    first = slice(columns.data.offsets[1])
    cells = ((name, own[first]) for name, own in columns.data.columns.items())
    return [
        name
        for name, own in cells
        if len(np.unique(own[~np.isnan(own)])) > 1 or name in columns.model.hold
    ]


def _margins(
    recipes: RecipeProblem, fit: Fit | None, forecast: Forecast | None, is_needed: bool
) -> Margins | None:
    """None for a model, and for a fit without errors unless those are needed."""
    if fit is None or forecast is None:
        return None
    try:
        if fit.covariance.dof < LEAST_DOF:
            raise SolveError("It has too few measurements to know its noise.")
    except SolveError as error:
        if is_needed:
            raise SolveError(f"The fit cannot say how sure a recipe is. {error}") from None
        return None
    return Margins(recipes, fit.covariance, forecast) if len(recipes.constants) else None


def _with_margins(
    search: Search,
    margins: Margins,
    confidence: float,
    guards_objective: bool,
    bold: Best,
    starts: int,
    rng: np.random.Generator,
) -> Best:
    """Search with margins, and correct those until each claim has its probability."""
    usual = float(t_quantile(margins.covariance.dof, 2 * confidence - 1))
    margins.multiples[:] = usual * np.append(guards_objective, ~search.is_equality)
    best = search.run(max(starts // 2, 1), rng, [bold.u])
    plain = search.problem.rows(best.u)[0, 0]
    if best.rows[0] - plain > _UNSURE * abs(plain):
        margins.multiples[0] *= 2
        best = search.run(starts, rng, [best.u])
    for _ in range(_ROUNDS):
        before = margins.multiples.copy()
        for claim, chance in margins.chances(best.u, confidence, search.sizes).items():
            own = np.append(False, (margins.claim_of_rows == claim) & ~search.is_equality)
            is_active = own.any() and (best.rows[own] / search.sizes[own]).max() > -1e-4
            if best.miss or not (is_active or chance.shortfall > 0):
                margins.multiples[own] = chance.least if best.miss else margins.multiples[own]
            elif not -2 * _CLOSE < chance.shortfall <= 0:
                margins.multiples[own] = (
                    np.maximum(before[own] + chance.shortfall, chance.least) + _CLOSE
                )
        if np.abs(margins.multiples - before).max() < _CLOSE / 2:
            break
        best = search.finish(best.u)
    return best
