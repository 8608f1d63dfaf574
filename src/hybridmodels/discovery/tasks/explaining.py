"""Read the learned functions of a fitted model back as formulas."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from hybridmodels.data import Dataset
from hybridmodels.discovery.library.forms import Form, Variable, own_forms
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
)
from hybridmodels.discovery.search.rounds import FormulaSearch
from hybridmodels.discovery.search.separation import at_points, separations
from hybridmodels.discovery.search.subsample import subsample
from hybridmodels.equations import ModelError, System, with_rates
from hybridmodels.equations.declarations import CORRECTION
from hybridmodels.expressions import Name, to_text
from hybridmodels.expressions.builders import mul
from hybridmodels.inference.autocorrelation import independent_share, whitened
from hybridmodels.inference.exact import with_exact_values
from hybridmodels.inference.point import Failure, Point
from hybridmodels.inference.problem import Problem
from hybridmodels.models import Model
from hybridmodels.models.rates import corrected_formulas
from hybridmodels.predictors import BoundedPredictor, unfrozen
from hybridmodels.predictors.readout import Dependence, dependences
from hybridmodels.uncertainty.information import prior_precision
from hybridmodels.uncertainty.lack_of_fit import QuantityResiduals
from hybridmodels.uncertainty.metrics import sum_of_squares
from hybridmodels.uncertainty.residuals import quantities

from .constraints import Constraint, Inspection, constraint_on
from .corrections import whole_rate, with_fixed_scale
from .products import Products, product_of
from .rates import LEARNED_ERROR, Rates
from .refitting import other_constants
from .roles import MAX_STATES
from .standins import Visits, replace_learned, visits_of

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
    subject = _subject(model, visits, problem.columns.measured)
    inputs = list(dict.fromkeys(key for each in visits.values() for key in each.signature.inputs))
    library = [*own_forms(forms, inputs), *subject.forms]
    task = Rates(
        problem.with_start(x), subject.model, subject.visits, library, subject.temperatures
    )
    inspection = Inspection(task.space.variables, subject.constraints)
    starts = [
        product_of(subject.dependences.get(name, {}), task.space, i)
        for i, name in enumerate(task.outputs)
        if subject.constraints[name].lower >= 0
    ]
    products, system = Products(task.space, task.points, starts), subject.model.equations

    def search_for(task: Rates) -> FormulaSearch:
        is_accepted = gate(accept, partial(_describe, task, system))

        def admit(fit: FormulaFit) -> bool:
            return not inspection.breach(fit.formula) and is_accepted(fit)

        return FormulaSearch(task, budget, admit, products, is_hopeless=inspection.is_hopeless)

    def residuals(fit: FormulaFit) -> Iterable[QuantityResiduals]:
        return quantities(task.problem, fit.point, None)

    part = subsample(problem.data, problem.columns.measured.values(), model.doses)
    preliminary = search_for(task.on(_on(problem, x, part))) if part else None
    search, describe = search_for(task), partial(_describe, task, system)
    fits = search.run(preliminary, products.guess(task.linearise(None, 0)))
    allowed = [fit for fit in fits if not inspection.breach(fit.formula)]
    notes = list(subject.notes)
    if fits and (breach := inspection.breach(fits[0].formula)):
        notes.append(_left_out(describe(fits[0]), breach))
    findings, tied = conclude(search, allowed or fits, describe, residuals, notes)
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
        adequate=not warnings and not findings.candidates[0].lack_of_fit_evidence,
    )


@dataclass
class _Subject:
    """The functions to find formulas for, and what is known of them beforehand."""

    model: Model
    visits: dict[str, Visits]
    constraints: dict[str, Constraint] = field(default_factory=dict)  # by output, in order
    dependences: dict[str, dict[str, Dependence]] = field(default_factory=dict)
    temperatures: dict[str, str] = field(default_factory=dict)
    forms: list[Form] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def _subject(model: Model, visits: Mapping[str, Visits], measured: Collection[str]) -> _Subject:
    """A rate that is near a formula is taken whole where it can be, and else its correction is."""
    predictors: dict[str, Any] = {}
    replace_learned(model.predictors, predictors.setdefault)
    formulas = corrected_formulas(model.equations) if model.equations else {}
    found = _Subject(model, {})
    for name, each in visits.items():
        predictor, rate = predictors[name], name.removesuffix(CORRECTION)
        each = _without_overshoot(predictor, each)
        found.temperatures |= _temperatures(predictor, each)
        if rate in formulas:
            if whole := whole_rate(found.model, rate, formulas[rate], each, measured):
                found.model, found.visits[rate] = whole.model, whole.visits
                found.constraints[rate] = whole.constraint
                found.forms += whole.forms
                continue
            found.model = with_fixed_scale(found.model, rate, formulas[rate])
            found.notes.append(
                f"The formulas are for {name}, the factor in {rate} = "
                f"{to_text(mul(formulas[rate], Name(name)))}, and not for the whole of {rate}."
            )
        found.visits[name] = each
        for i, output in enumerate(each.output_names(name)):
            found.constraints[output] = constraint_on(predictor, i)
        if type(predictor) is BoundedPredictor:
            found.dependences[name] = dependences(predictor)
    return found


def _without_overshoot(predictor: Any, visits: Visits) -> Visits:
    """With 0 for each amount that a solver's trial step took lower, where the rate is as at 0."""
    if not isinstance(predictor, BoundedPredictor):
        return visits
    is_amount = np.isin(np.arange(len(predictor.input_keys)), predictor.vanishing)
    if predictor.is_kinetic:
        is_amount |= np.equal(unfrozen(predictor.inner).basis.coordinates, "log")
    return visits._replace(inputs=np.where(is_amount & (visits.inputs < 0), 0.0, visits.inputs))


def _temperatures(predictor: Any, visits: Visits) -> dict[str, str]:
    """The unit of each input that the predictor takes for a temperature, or that looks like one."""
    keys = visits.signature.inputs
    if isinstance(predictor, BoundedPredictor) and predictor.is_kinetic:
        return {keys[i]: unit for i, unit in unfrozen(predictor.inner).temperatures}
    seen = (Variable(key, x.min(), x.max()) for key, x in zip(keys, visits.inputs.T))
    return {x.name: "C" if x.is_celsius else "K" for x in seen if x.is_temperature}


def _left_out(description: Description, breach: str) -> str:
    formulas = "; ".join(f"{name} = {to_text(e)}" for name, e in description.expressions.items())
    return (
        f"{formulas} would rank first, but is left out because in the model {breach}. To allow "
        "it, declare less: a rate 'in [-inf, inf]', with no trend, may be anything."
    )


def _on(problem: Problem, x: np.ndarray, data: Dataset) -> Problem:
    """The fitted model on a part of its data, with the same values taken as exact."""
    part = Problem.build(problem.model_at(x), data, problem.solver)
    if problem.mixed:
        start, index = part.unknowns.start.copy(), problem.unknowns.index
        known = {i: index[label] for label, i in part.unknowns.index.items() if label in index}
        start[list(known)] = x[list(known.values())]
        held = [i for i, own in known.items() if not problem.space.free[own]]
        part = part.with_start(start).holding(np.array(held, int))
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
    dof = min(len(term.labels) for term in problem.mixed.terms) - 1 if problem.mixed else np.inf
    if system is None:
        return Description(naming, formulas, None, others=others, dof=dof)
    values = problem.model_at(fit.point.x).predictors
    starts = [
        replace(c, start=float(np.median(values[n].value))) for n, c in system.constants.items()
    ]
    known = {name: formula for name, formula in formulas.items() if name in system.learned}
    text = with_rates(system, known, [*naming.constants, *starts]).to_text()
    return Description(naming, formulas, text, others=others, dof=dof)


def _against_network(
    problem: Problem, learned: Point, best: FormulaFit, series: np.ndarray
) -> list[str]:
    """A warning, if the best formula fits clearly worse than the learned functions.

    By following noise in a direction that the data pin down by the share h, a learned function
    gains (2 h - h^2) chi^2(1) / 2 in log-likelihood. Each constant of a formula gains chi^2(1) / 2.
    The formula may be behind by the mean of the difference, three standard deviations, and a tie.
    """
    weights = problem.unknowns.network[: problem.unknowns.shared_size]
    unit = prior_precision(problem)[: len(weights)][weights] ** -0.5
    matrix = learned.gauss_newton.profiled()[np.ix_(weights, weights)] * unit * unit[:, None]
    pinned = 1 - 1 / np.maximum(np.linalg.eigvalsh(matrix), 1.0)
    freedom = max(float(np.sum(pinned * (2 - pinned))) - len(best.covariance), 1.0)
    share = independent_share(whitened(problem, learned)[0], series)
    gap = share * (best.point.value + learned.log_likelihood)
    if gap < freedom / 2 + 3 * np.sqrt(freedom / 2) + TIE:
        return []
    return [
        "No formula fits about as well as the learned model: the first has a sum of squares of "
        f"{best.sum_of_squares:.4g} against {sum_of_squares(problem, learned):.4g}. Take the "
        "candidates as approximations, or add a form of your own."
    ]
