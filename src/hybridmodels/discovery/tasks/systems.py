"""Equations from a table alone."""

import math
from collections.abc import Iterable, Sequence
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
from hybridmodels.discovery.methods import Method
from hybridmodels.discovery.search.budget import Budget
from hybridmodels.discovery.search.candidates import (
    Accept,
    Description,
    Findings,
    Naming,
    conclude,
    gate,
    unused,
)
from hybridmodels.discovery.search.pilots import pilot_table
from hybridmodels.discovery.search.ranking import Trial, noise_like
from hybridmodels.discovery.search.rounds import Search
from hybridmodels.discovery.search.separation import at_point, separations
from hybridmodels.equations import Constant, Reaction
from hybridmodels.equations.writing import constant_text, reaction_text
from hybridmodels.expressions import Call, Expr, Name, Num, to_text
from hybridmodels.runtime import cache

from . import readings
from .odes import SmoothedData, Trajectories
from .relations import Relation
from .roles import Roles
from .traces import traces_of, values_of

_PIECES = (
    "No equation follows a whole run from its start, as happens in chaos. The candidates were "
    "fitted to short pieces, each with a start of its own."
)


def find_equations(
    data: Dataset,
    roles: Roles,
    order: int,
    reactions: bool,
    forms: Iterable[str],
    budget: Budget,
    method: Method,
    accept: Accept | None = None,
) -> Findings:
    """Differential equations of first or second order, or the reactions behind them."""
    if not roles.measured:
        return Findings(warnings=roles.warnings)
    cache.folder()
    traces = traces_of(data, roles.measured, roles.inputs)
    picture, count = SmoothedData(traces, order), len(roles.measured)
    library = [*own_forms(forms, [x.name for x in picture.variables]), *KINETIC]
    if reactions:
        space = ReactionSpace(picture.variables, count, library)
    else:
        space = FormulaSpace(
            picture.variables, count, [*library, *EMPIRICAL, *MECHANICAL, *waves_in_time()]
        )

    def search_for(task: Trajectories) -> Search:
        describe = partial(_describe_system, task, set(data.columns))
        return method.search(task, budget, gate(accept, describe))

    pilot, task = None, Trajectories(picture, space)
    if part := pilot_table(data, roles.measured, float(np.median(picture.swings))):
        some = traces_of(part, roles.measured, roles.inputs)
        pilot = search_for(Trajectories(SmoothedData(some, order), space))
    search, describe = search_for(task), partial(_describe_system, task, set(data.columns))
    trials, warnings = search.run(pilot), list(roles.warnings)
    if search.in_pieces and not (trials and task.follows(trials[0], search.in_pieces[0])):
        trials, warnings = search.fall_back(), [*warnings, _PIECES]
    measured = partial(readings.of_traces, task.traces)
    findings, tied = conclude(search, trials, describe, measured, warnings, null=Formula())
    if not tied:
        return findings
    times = np.linspace(0, max(np.ptp(traces.time[run]) for run in traces.runs), 21)
    settings = [x._replace(name=f"{x.name}(0)") for x in picture.variables[: count * order]]
    settings += [
        x._replace(high=x.low) if x.name == "t" else x for x in picture.variables[count * order :]
    ]
    found = separations(
        tied, settings, partial(task.forecast, times), noise_like(tied[0], traces.data),
        roles.measured, times,
    )  # fmt: skip
    return replace(findings, separations=found)


def _describe_system(task: Trajectories, columns: set[str], trial: Trial) -> Description:
    traces, picture = task.traces, task.picture
    naming = Naming(trial.formula, task.space, columns)
    first = traces.time[traces.offsets[:-1]].min()

    def from_first_sample(rate: Expr) -> Expr:
        """Models start at time 0, which is too far back if the table counts in years."""
        late = first > 0.25 * (traces.time.max() - first)
        return Call("if", (Call("<", (Name("t"), Num(first))), Num(0), rate)) if late else rate

    rates = dict(zip(picture.states, task.rates(naming.sums)))
    schemes: list[Reaction] = []
    if isinstance(task.space, ReactionSpace):
        schemes = [
            _reaction(t, rate, traces.measured)
            for t, rate in zip(trial.formula.terms, naming.products)
        ]
    lines = [reaction_text(replace(r, rate=from_first_sample(r.rate))) for r in schemes]
    reacting = {name for r in schemes for name in r.reactants | r.products}
    for name in picture.states[-len(traces.measured) :]:
        if name not in reacting:
            lines.append(f"{name}' = {to_text(from_first_sample(rates[name]))}")
    constants, used = list(naming.constants), {*columns, *naming.names}
    starts = trial.state.prediction.path[traces.offsets[:-1]]
    for name, values, x in zip(picture.states, starts.T, picture.variables):
        start = unused(name.replace("'", "dot") + "_0", used)
        lower = 0.0 if x.is_amount and values.min() >= 0 else -math.inf
        constants.append(Constant(start, float(values.mean()), lower, math.inf, len(values) > 1))
        lines.append(f"{name}(0) = {start}")
    text = "\n".join([*lines, *map(constant_text, constants)]) + "\n"
    keys = [name + "''" * (picture.order == 2) for name in traces.measured]
    return Description(naming, dict(zip(keys, naming.sums)), text, tuple(schemes))


def _reaction(term: Term, rate: Expr, species: Sequence[str]) -> Reaction:
    """A species that is in the rate and is not used up stands on both sides."""
    left = [-n if n < 0 else order for n, order in zip(term.direction, term.powers)]
    right = [before + n for before, n in zip(left, term.direction)]
    sides = ({name: Fraction(n) for name, n in zip(species, side) if n} for side in (left, right))
    return Reaction(next(sides), next(sides), rate)


def find_relation(
    data: Dataset,
    roles: Roles,
    forms: Iterable[str],
    budget: Budget,
    method: Method,
    accept: Accept | None = None,
) -> Findings:
    """A formula for the one measured column, in terms of the inputs."""
    if not roles.measured or not roles.inputs:
        return Findings(warnings=roles.warnings)
    cache.folder()
    (target,) = roles.measured
    table = np.array(
        [values_of(data, name, fill=name != target) for name in (*roles.inputs, target)]
    )
    rows = np.isfinite(table).all(0)
    points, values = table[:-1, rows], table[-1, rows]
    if len(np.unique(points, axis=1).T) < 3 or np.ptp(values) == 0:
        return Findings(warnings=roles.warnings)
    variables = [Variable(name, x.min(), x.max()) for name, x in zip(roles.inputs, points)]
    library = [*own_forms(forms, roles.inputs), *KINETIC, *EMPIRICAL, *MECHANICAL, *WAVES]
    space = FormulaSpace(variables, 1, library)
    task = Relation(
        space, points, values, np.searchsorted(data.offsets, np.flatnonzero(rows), "right")
    )

    def describe(trial: Trial) -> Description:
        naming = Naming(trial.formula, space, data.columns)
        lines = [f"{target} = {to_text(naming.sums[0])}", *map(constant_text, naming.constants)]
        return Description(naming, {target: naming.sums[0]}, "\n".join(lines) + "\n")

    search = method.search(task, budget, gate(accept, describe))
    level = Formula((Term((1,), (0,) * len(variables)),), (float(values.mean()),))
    measured = partial(readings.of_relation, target, roles.inputs, points, task.data)
    findings, tied = conclude(search, search.run(), describe, measured, roles.warnings, null=level)
    if not tied:
        return findings
    found = separations(tied, variables, at_point, noise_like(tied[0], task.data), [target])
    return replace(findings, separations=found)
