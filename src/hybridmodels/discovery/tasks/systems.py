"""Equations from a table alone."""

import math
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from fractions import Fraction
from functools import partial

import numpy as np

from hybridmodels.data import Dataset
from hybridmodels.discovery.library.forms import (
    EMPIRICAL,
    KINETIC,
    MECHANICAL,
    WAVES,
    Variable,
    own_forms,
    waves_in_time,
)
from hybridmodels.discovery.library.formula_space import FormulaSpace
from hybridmodels.discovery.library.reaction_space import ReactionSpace
from hybridmodels.discovery.library.terms import Formula, Term
from hybridmodels.discovery.methods import CandidateSource
from hybridmodels.discovery.search.budget import Budget
from hybridmodels.discovery.search.candidates import Accept, Description, Findings, conclude, gate
from hybridmodels.discovery.search.naming import Naming, unused
from hybridmodels.discovery.search.ranking import FormulaFit
from hybridmodels.discovery.search.rounds import FormulaSearch
from hybridmodels.discovery.search.separation import at_points, separations
from hybridmodels.discovery.search.subsample import subsample
from hybridmodels.equations import Constant, Reaction
from hybridmodels.equations.writing import constant_text, dose_text, reaction_text
from hybridmodels.expressions import Expr, Name, to_text
from hybridmodels.expressions.builders import call
from hybridmodels.inference.autocorrelation import whitened
from hybridmodels.inference.problem import Problem
from hybridmodels.runtime import cache

from .dosing import EarlyDoses, check_dose_timing, early_doses, fitted_from_zero
from .forecasts import forecast_doses, forecast_times
from .odes import Trajectories
from .refitting import other_constants
from .relations import Relation, complete_rows
from .roles import Roles
from .smoothing import SmoothedData
from .time_courses import dose_times_by_run, is_sampled_at_a_dose, time_courses

_LATE = 0.25  # of the sampled span: a model cannot be solved from so long before its data
_NO_DOSE_SEEN = "No dose comes before the last sample. Check their times, and the unit."
_IN_INTERVALS = (
    "No equation follows a whole run from its start, as happens in chaos{}. The candidates were "
    "fitted to short pieces, each with a start of its own."
)


def find_equations(
    data: Dataset,
    roles: Roles,
    order: int,
    reactions: bool,
    forms: Iterable[str],
    budget: Budget,
    source: CandidateSource,
    accept: Accept | None = None,
) -> Findings:
    """Differential equations of first or second order, or the reactions behind them."""
    if not roles.measured:
        return Findings(warnings=roles.warnings)
    cache.folder()
    smoothed = SmoothedData(time_courses(data, roles, order))
    variables, count = smoothed.variables, len(roles.measured)
    library = [*own_forms(forms, [x.name for x in variables]), *KINETIC]
    if reactions:
        space = ReactionSpace(variables, count, library)
    else:
        library += [*EMPIRICAL, *MECHANICAL, *waves_in_time()]
        space = FormulaSpace(variables, count, library)

    early, warnings = None, list(roles.warnings)
    if roles.statements.doses:
        runs = dose_times_by_run(data, roles)
        if not any((times < last).any() for times, _, last in runs):
            warnings.append(_NO_DOSE_SEEN)
        early = early_doses(data, roles.statements, runs)

    def search_for(task: Trajectories) -> FormulaSearch:
        admit = gate(accept, partial(_describe, task, data.columns, early))
        return source.search(task, budget, admit)

    preliminary, task = None, Trajectories(smoothed, space)
    periods = float(np.median(smoothed.periods))
    part = subsample(data, roles.measured, roles.statements.doses, periods)
    if part:
        preliminary = search_for(
            Trajectories(SmoothedData(time_courses(part, roles, order)), space)
        )
    search = search_for(task)
    fits = search.run(preliminary)
    if search.first_stage and not (fits and task.follows(fits[0], search.first_stage[0])):
        fits = search.fall_back()
        warnings.append(_IN_INTERVALS.format(" or with wrong doses" * bool(roles.statements.doses)))
    describe = partial(_describe, task, data.columns, early)
    findings, tied = conclude(search, fits, describe, task.quantities, warnings, null=Formula())
    if findings.candidates and is_sampled_at_a_dose(data, roles):
        check_dose_timing(findings.candidates[0].model or "", data)
    if not tied:
        return findings
    settings = [x._replace(name=f"{x.name}(0)") for x in variables[: count * order]]
    settings += [x._replace(high=x.low) if x.name == "t" else x for x in variables[count * order :]]
    noise = _noise_like(smoothed.courses.problem, tied[0], roles.measured)
    times = forecast_times(smoothed.courses)
    found = separations(tied, settings, task.new_runs, noise, roles.measured, times)
    doses = tuple(map(dose_text, forecast_doses(smoothed.courses)))
    return replace(findings, separations=tuple(each._replace(doses=doses) for each in found))


def _describe(
    task: Trajectories, columns: Collection[str], early: EarlyDoses | None, fit: FormulaFit
) -> Description:
    """The fit as a model's text, which fits its own starts.

    Their values are the states at the first sample. Those include any `early` dose, which the text
    would give again; so then they are fitted anew, for time 0.
    """
    courses, roles = task.courses, task.courses.roles
    states, firsts = courses.problem.model.states, [run.start for run in courses.runs]
    taken = {*columns, *roles.statements.constants}
    naming = Naming(fit.formula, task.space, taken)
    first = float(courses.time[firsts].min())
    is_late = first > _LATE * (courses.time.max() - first)

    def from_first_sample(rate: Expr) -> Expr:
        """Models start at time 0, which is too far back if the table counts in years."""
        return call("if", call("<", Name("t"), first), 0, rate) if is_late else rate

    schemes: list[Reaction] = []
    if isinstance(task.space, ReactionSpace):
        schemes = list(map(partial(_reaction, roles.measured), fit.formula.terms, naming.products))
    lines = [reaction_text(replace(r, rate=from_first_sample(r.rate))) for r in schemes]
    reacting = {name for r in schemes for name in r.species}
    for name, rate in zip(states[-len(roles.measured) :], naming.sums):
        if name not in reacting:
            lines.append(f"{name}' = {to_text(from_first_sample(rate))}")

    starts, taken = [], taken | set(naming.names)
    for name, values, x in zip(states, task.smoothed.path_of(fit)[firsts].T, task.space.variables):
        if early and name in early.empty_states:
            lines.append(f"{name}(0) = 0")
            continue
        start = unused(name.replace("'", "dot") + "_0", taken)
        is_amount = x.is_amount and values.min() >= 0 and not (is_late and early)
        lower = 0.0 if is_amount else -math.inf
        starts.append(Constant(start, float(values.mean()), lower, math.inf, len(values) > 1))
        lines.append(f"{name}(0) = {start}")
    lines += roles.statements.lines()

    constants = [*naming.constants, *starts, *_stated_constants(roles, courses.problem, fit)]
    others = other_constants(courses.problem, fit)
    if early:
        free = [*(each.name for each in starts), *early.constants]
        fitted = fitted_from_zero(_model_text(lines, constants), early.table, free)
        constants = [replace(c, start=fitted.get(c.name, c.start)) for c in constants]
        others = {c: error for c, error in others.items() if c.name not in early.constants}
    text = _model_text(lines, constants)
    keys = [name + "''" * (courses.order == 2) for name in roles.measured]
    return Description(naming, dict(zip(keys, naming.sums)), text, tuple(schemes), others)


def _stated_constants(roles: Roles, problem: Problem, fit: FormulaFit) -> list[Constant]:
    """Those of the user's doses and noise, at their fitted values."""
    index = problem.unknowns.index
    return [Constant(name, float(fit.point.x[index[name]])) for name in roles.statements.constants]


def _model_text(lines: Iterable[str], constants: Iterable[Constant]) -> str:
    return "\n".join([*lines, *map(constant_text, constants)]) + "\n"


def _reaction(species: Sequence[str], term: Term, rate: Expr) -> Reaction:
    """A term as a reaction. A species that is in the rate and is not used up is on both sides."""

    def side(counts: Sequence[int]) -> dict[str, Fraction]:
        return {name: Fraction(n) for name, n in zip(species, counts) if n}

    left = [-n if n < 0 else order for n, order in zip(term.direction, term.powers)]
    right = [before + n for before, n in zip(left, term.direction)]
    return Reaction(side(left), side(right), rate)


def _noise_like(
    problem: Problem, fit: FormulaFit, measured: Sequence[str]
) -> Callable[[np.ndarray], np.ndarray]:
    """A function for the sd of new values, in columns, as fitted values of their size have it."""
    sizes, sds = np.abs(fit.point.mean), 1 / whitened(problem, fit.point)[1]
    order = np.argsort(sizes)
    order = order[problem.observations.readings[order]]
    names = np.array(list(problem.noise))[problem.observations.quantity[order]]
    known = [order[names == name] if name in names else order for name in measured]

    def sd(values: np.ndarray) -> np.ndarray:
        columns = zip(np.abs(values).T, known)
        return np.transpose([np.interp(x, sizes[own], sds[own]) for x, own in columns])

    return sd


def find_relation(
    data: Dataset,
    roles: Roles,
    forms: Iterable[str],
    budget: Budget,
    source: CandidateSource,
    accept: Accept | None = None,
) -> Findings:
    """A formula for the one measured column, in terms of the inputs."""
    if not roles.measured or not roles.inputs:
        return Findings(warnings=roles.warnings)
    cache.folder()
    (target,), (rows, points) = roles.measured, complete_rows(data, roles)
    values = data.columns[target][rows]
    if len(np.unique(points, axis=1).T) < 3 or np.ptp(values) == 0:
        return Findings(warnings=roles.warnings)
    variables = [Variable(name, x.min(), x.max()) for name, x in zip(roles.inputs, points)]
    library = [*own_forms(forms, roles.inputs), *KINETIC, *EMPIRICAL, *MECHANICAL, *WAVES]
    task = Relation(data, roles, FormulaSpace(variables, 1, library))

    def describe(fit: FormulaFit) -> Description:
        naming = Naming(fit.formula, task.space, [*data.columns, *roles.statements.constants])
        line = f"{target} = {to_text(naming.sums[0])}"
        stated = _stated_constants(roles, task.problem, fit)
        text = _model_text([line, *roles.statements.lines()], [*naming.constants, *stated])
        others = other_constants(task.problem, fit)
        return Description(naming, {target: naming.sums[0]}, text, others=others)

    search = source.search(task, budget, gate(accept, describe))
    level = Formula((Term((1,), (0,) * len(variables)),), (float(values.mean()),))
    findings, tied = conclude(
        search, search.run(), describe, task.quantities, roles.warnings, level
    )
    if not tied:
        return findings
    noise = _noise_like(task.problem, tied[0], [target])
    return replace(findings, separations=separations(tied, variables, at_points, noise, [target]))
