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
    conclude,
    gate,
)
from hybridmodels.discovery.search.naming import Naming
from hybridmodels.discovery.search.ranking import (
    FLOOR,
    TIE,
    FormulaFit,
    independent_share,
)
from hybridmodels.discovery.search.rounds import FormulaSearch
from hybridmodels.discovery.search.separation import at_points, separations
from hybridmodels.discovery.search.subsample import subsample
from hybridmodels.equations import ModelError, System, with_rates
from hybridmodels.inference.exact import with_exact_values
from hybridmodels.inference.problem import Failure, Point, Problem
from hybridmodels.models import Model
from hybridmodels.uncertainty.information import prior_precision
from hybridmodels.uncertainty.lack_of_fit import QuantityResiduals
from hybridmodels.uncertainty.metrics import sum_of_squares
from hybridmodels.uncertainty.residuals import quantities

from .rates import LEARNED_ERROR, Rates
from .refitting import other_constants, whitened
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
    counts = [(len(v.signature.inputs), v.outputs.shape[1]) for v in visits.values()]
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

    def search_for(task: Rates) -> FormulaSearch:
        return FormulaSearch(task, budget, gate(accept, partial(_describe, task, model.equations)))

    def residuals(fit: FormulaFit) -> Iterable[QuantityResiduals]:
        return quantities(task.problem, fit.point, None)

    part = subsample(problem.data, problem.columns.measured.values(), model.doses)
    preliminary = search_for(task.on(_on(problem, x, part))) if part else None
    search, describe = search_for(task), partial(_describe, task, model.equations)
    findings, tied = conclude(search, search.run(preliminary), describe, residuals, ())
    learned = problem.evaluate(x, problem.tolerances._replace(rtol=FLOOR / 10))
    if isinstance(learned, Failure) or not tied:
        return findings
    warnings = _against_network(problem, learned, tied[0], task.series)
    found = separations(
        tied,
        task.space.variables,
        at_points,
        lambda rate: LEARNED_ERROR * (np.abs(rate) + task.typical),
        task.outputs,
    )
    return replace(
        findings,
        warnings=(*warnings, *findings.warnings),
        separations=found,
        learned_sum_of_squares=sum_of_squares(problem, learned),
        adequate=not warnings,
    )


def _on(problem: Problem, x: np.ndarray, data: Dataset) -> Problem:
    """The fitted model on a part of its data, with the same values taken as exact."""
    part = Problem.build(problem.model_at(x), data, problem.solver)
    if problem.observations.exact is None:
        return part
    prediction = part.predict(part.unknowns.start)
    if isinstance(prediction, Failure):
        return part
    return with_exact_values(part, part.unknowns.start, prediction)


def _describe(task: Rates, system: System | None, fit: FormulaFit) -> Description:
    """The fit as formulas and, for a text model, as that model with the formulas in it."""
    problem = task.problem
    taken = {*problem.data.columns, *problem.unknowns.index, *(system.lines if system else ())}
    naming = Naming(fit.formula, task.space, taken)
    formulas = dict(zip(task.outputs, naming.sums))
    others = other_constants(problem, fit)
    if system is None:
        return Description(naming, formulas, None, others=others)
    values = problem.model_at(fit.point.x).predictors
    starts = [
        replace(c, start=float(np.median(values[n].value))) for n, c in system.constants.items()
    ]
    known = {name: formula for name, formula in formulas.items() if name in system.learned}
    text = with_rates(system, known, [*naming.constants, *starts]).to_text()
    return Description(naming, formulas, text, others=others)


def _against_network(
    problem: Problem, learned: Point, best: FormulaFit, series: np.ndarray
) -> list[str]:
    """A warning, if the best formula fits clearly worse than the learned functions.

    By following noise, a network with f effective weights gains chi^2(f) / 2 in log-likelihood. The
    formula may be behind by the mean of that, three standard deviations, and a tie.
    """
    weights = problem.unknowns.network[: problem.unknowns.shared_size]
    unit = prior_precision(problem)[: len(weights)][weights] ** -0.5
    matrix = learned.gauss_newton.profiled()[np.ix_(weights, weights)] * unit * unit[:, None]
    pinned = 1 - 1 / np.maximum(np.linalg.eigvalsh(matrix), 1.0)
    freedom = float(pinned.sum()) + 1
    share = independent_share(whitened(problem, learned)[0], series)
    gap = share * (best.point.value + learned.log_likelihood)
    if gap < freedom / 2 + 3 * np.sqrt(freedom / 2) + TIE:
        return []
    return [
        "No formula fits about as well as the learned model: the first has a sum of squares of "
        f"{best.sum_of_squares:.4g} against {sum_of_squares(problem, learned):.4g}. Take the "
        "candidates as approximations, or add a form of your own."
    ]
