"""Read the learned functions of a fitted model back as formulas."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial

import numpy as np

from hybridmodels.data import Dataset
from hybridmodels.discovery.search.budget import Budget
from hybridmodels.discovery.search.candidates import (
    Accept,
    Description,
    Findings,
    Naming,
    conclude,
    gate,
)
from hybridmodels.discovery.search.pilots import pilot_table
from hybridmodels.discovery.search.ranking import FLOOR, Trial, independent_share, marginal
from hybridmodels.discovery.search.rounds import Search
from hybridmodels.discovery.search.separation import at_point, separations
from hybridmodels.equations import ModelError, System, with_rates
from hybridmodels.inference.exact import with_exact_values
from hybridmodels.inference.problem import Failure, Point, Problem
from hybridmodels.models import Model
from hybridmodels.uncertainty.lack_of_fit import QuantityResiduals
from hybridmodels.uncertainty.metrics import sum_of_squares
from hybridmodels.uncertainty.residuals import quantities

from .rates import Rates, whitened
from .roles import MAX_STATES
from .standins import replace_learned, visits_of

MAX_RATES = 6


def check_learns(model: Model, accept: Accept | None) -> None:
    """Refuse, before anything is fitted, a model that has nothing to read back."""
    system = model.equations
    found: list[str] = list(system.learned) if system else []
    replace_learned(model.predictors, lambda name, node: found.append(name))
    if not found:
        raise ModelError(
            "The model learns no function, so there is nothing to find a formula for. Declare an "
            "unknown rate, as in 'learn r(S, T)', or give a Python model a predictor."
        )
    if accept is not None and system is None:
        raise ModelError("Conditions need a model's equations. Write the model as text.")


def read_back(
    problem: Problem,
    x: np.ndarray,
    forms: Iterable[str],
    budget: Budget,
    accept: Accept | None = None,
) -> Findings:
    """Formulas for the functions that `problem` has learned at `x`, refitted to its data."""
    model = problem.model_at(x)
    visits = visits_of(model, problem.data, replace(problem.solver, rtol=FLOOR / 10))
    counts = [(len(v.layout.inputs), v.outputs.shape[1]) for v in visits.values()]
    if (
        not counts
        or max(n for n, _ in counts) > MAX_STATES
        or sum(n for _, n in counts) > MAX_RATES
    ):
        raise ModelError(
            f"Formulas can be found for 1 to {MAX_RATES} learned rates that the simulation uses, "
            f"each of at most {MAX_STATES} inputs. Freeze the others, or give them fewer inputs."
        )
    task = Rates(problem, model, visits, forms)

    def search_for(task: Rates) -> Search:
        return Search(task, budget, gate(accept, partial(_describe, task, model.equations)))

    def readings(trial: Trial) -> list[QuantityResiduals]:
        return list(quantities(task.problem, trial.state.point, None))

    part = pilot_table(problem.data, problem.columns.measured.values())
    search, pilot = search_for(task), search_for(task.on(_on(problem, x, part))) if part else None
    describe = partial(_describe, task, model.equations)
    findings, tied = conclude(search, search.run(pilot), describe, readings, ())
    learned = problem.evaluate(x, problem.tolerances._replace(rtol=FLOOR / 10))
    if isinstance(learned, Failure) or not tied:
        return findings
    warnings = _against_network(problem, learned, tied[0], task.series)
    found = separations(
        tied,
        task.space.variables,
        at_point,
        lambda rate: 0.02 * (np.abs(rate) + task.typical),
        task.outputs,
    )
    return replace(
        findings, warnings=(*warnings, *findings.warnings), separations=found,
        learned_sum_of_squares=sum_of_squares(problem, learned), adequate=not warnings,
    )  # fmt: skip


def _on(problem: Problem, x: np.ndarray, data: Dataset) -> Problem:
    """The fitted model on a part of its data, with the same values taken as exact."""
    part = Problem.build(problem.model_at(x), data, problem.solver)
    if problem.observations.exact is None:
        return part
    prediction = part.predict(part.unknowns.start)
    return (
        part
        if isinstance(prediction, Failure)
        else with_exact_values(part, part.unknowns.start, prediction)
    )


def _describe(task: Rates, system: System | None, trial: Trial) -> Description:
    problem, (point, covariance) = task.problem, trial.state
    taken = {*problem.data.columns, *problem.unknowns.index, *(system.lines if system else ())}
    naming = Naming(trial.formula, task.space, taken)
    formulas = dict(zip(task.outputs, naming.sums))
    errors = dict(zip(task.others.tolist(), np.sqrt(np.abs(np.diag(covariance))).tolist()))
    lowest, others = problem.space.lower, {}
    for name, i in problem.unknowns.index.items():
        if i in errors and problem.searched.free[i]:
            others[name] = float(point.x[i]), float(lowest[i]), errors[i]
    if system is None:
        return Description(naming, formulas, None, others=others)
    values = problem.model_at(point.x).predictors
    starts = [
        replace(c, start=float(np.median(values[n].value))) for n, c in system.constants.items()
    ]
    known = {name: formula for name, formula in formulas.items() if name in system.learned}
    text = with_rates(system, known, [*naming.constants, *starts]).to_text()
    return Description(naming, formulas, text, others=others)


def _against_network(
    problem: Problem, learned: Point, best: Trial, series: np.ndarray
) -> list[str]:
    """A network gains half a nat from noise for each direction in which its weights are pinned."""
    weights = problem.unknowns.network[: problem.unknowns.shared_size]
    bends = np.linalg.eigvalsh(marginal(learned.gauss_newton)[np.ix_(weights, weights)])
    freedom = (
        float(np.sum(np.clip(1 - problem.latent.penalty / np.maximum(bends, 1e-12), 0, 1))) + 1
    )
    share = independent_share(whitened(problem, learned)[0], series)
    gap = share * (best.state.point.value + learned.log_likelihood)
    if gap < freedom / 2 + 3 * np.sqrt(freedom / 2) + 3:
        return []
    return [
        "No formula fits about as well as the learned model: the first has a sum of squares of "
        f"{best.sum_of_squares:.4g} against {sum_of_squares(problem, learned):.4g}. Take the "
        "candidates as approximations, or add a form of your own."
    ]
