"""Turn a learned correction to a formula back into the whole rate, so that this is explained."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from hybridmodels.discovery.library.forms import Form, fitted_form
from hybridmodels.equations import Learned, System, with_rates
from hybridmodels.equations.declarations import CORRECTION
from hybridmodels.expressions import Expr, is_call, names, substitute, walk
from hybridmodels.expressions.builders import ONE, mul
from hybridmodels.expressions.tree import Call, Name, Num, reduce_tree
from hybridmodels.expressions.vectorising import on_arrays
from hybridmodels.models import Model
from hybridmodels.predictors import unfrozen

from .constraints import Constraint
from .standins import Visits


class WholeRate(NamedTuple):
    """A model that learns `r` itself, in place of `r = F * r_correction`."""

    model: Model
    """It is not to be simulated: its predictor for `r` is still the correction."""
    visits: Visits
    constraint: Constraint
    """What `r` has from F: its sign, and the inputs that it vanishes with."""
    forms: list[Form]
    """F, so that the search can find it to be enough."""


@np.errstate(all="ignore")
def whole_rate(
    model: Model, rate: str, formula: Expr, correction: Visits, measured: Collection[str]
) -> WholeRate | None:
    """None if the formula reads more than the rate's inputs and shared constants of its own."""
    system, inputs = model.equations, correction.signature.inputs
    assert system is not None
    formula = _written_out(
        formula, {n: e for n, e in system.definitions.items() if n not in inputs}
    )
    constants = [name for name in names(formula) if name not in inputs]
    if any(n not in system.constants or system.constants[n].varies for n in constants):
        return None
    fitted = {name: float(unfrozen(model.predictors[name]).value) for name in constants}
    values = {**dict(zip(inputs, correction.inputs.T)), **fitted}

    def formula_at(**changed: float) -> np.ndarray:
        found = on_arrays(formula, {n: np.asarray(x) for n, x in (values | changed).items()})
        return np.broadcast_to(found, len(correction.inputs))

    usual = formula_at()
    is_positive = usual.min() >= 0
    vanishing = tuple(key for key in inputs if is_positive and not formula_at(**{key: 0.0}).any())
    constraint = Constraint(0.0 if is_positive else -np.inf, np.inf, vanishing)
    changed = _learning(system, Learned(rate, inputs, constraint.lower), measured)
    if not changed.constants.keys().isdisjoint(constants) or rate + CORRECTION in measured:
        return None
    scale = _scale_of(formula, constants)  # which a term's coefficient takes the place of
    shape = _without_factor(formula, scale) if scale else formula
    is_monomial = all(isinstance(node, Name) or is_call(node, "*") for node in walk(shape))
    forms = [] if is_monomial else fitted_form(shape, inputs, fitted)
    predictors = {name: model.predictors[name] for name in changed.constants}
    for name in changed.learned:
        predictors[name] = model.predictors[name + CORRECTION if name == rate else name]
    whole = replace(Model.from_equations(changed), predictors=predictors)
    outputs = correction.outputs * usual[:, None]
    return WholeRate(whole, correction._replace(outputs=outputs), constraint, forms)


def with_fixed_scale(model: Model, rate: str, formula: Expr) -> Model:
    """The model with the constant in front of a rate's formula held at its value.

    The coefficients of a formula for the correction could not be told from it.
    """
    system = model.equations
    assert system is not None
    others = replace(system, definitions=system.definitions | {rate: ONE})
    read = set(names(*others.expressions()))
    own = [n for n, c in system.constants.items() if n not in read and not c.varies]
    scale = _scale_of(formula, own)
    if scale is None:
        return model
    value = Num(float(unfrozen(model.predictors[scale]).value))
    constants = {n: c for n, c in system.constants.items() if n != scale}
    priors = {n: prior for n, prior in system.priors.items() if n != scale}
    definitions = {scale: value} | system.definitions
    fixed = replace(system, constants=constants, priors=priors, definitions=definitions)
    predictors = {n: x for n, x in model.predictors.items() if n != scale}
    return replace(Model.from_equations(with_rates(fixed, {})), predictors=predictors)


def _scale_of(formula: Expr, constants: Collection[str]) -> str | None:
    """One of the constants that occurs only once, as a factor of the whole formula."""
    used, waiting = [node.name for node in walk(formula) if isinstance(node, Name)], [formula]
    while waiting:
        node = waiting.pop()
        if isinstance(node, Name) and node.name in constants and used.count(node.name) == 1:
            return node.name
        if is_call(node, "*", "/", "arrhenius"):
            waiting += reversed(node.args) if node.op == "*" else node.args[:1]
    return None


def _written_out(expr: Expr, definitions: Mapping[str, Expr]) -> Expr:
    while not definitions.keys().isdisjoint(names(expr)):
        expr = substitute(expr, definitions)
    return expr


def _without_factor(formula: Expr, name: str) -> Expr:
    """The formula with 1 for this name, and no factors of 1."""

    def visit(node: Expr, args: list[Expr]) -> Expr:
        if not isinstance(node, Call):
            return ONE if node == Name(name) else node
        return mul(*args) if node.op == "*" else Call(node.op, tuple(args))

    return reduce_tree(formula, visit)


def _learning(system: System, rate: Learned, measured: Collection[str]) -> System:
    """The system that learns this rate, without the names that only its formula read."""
    helpers = (system.depends(Name(rate.name)) & system.definitions.keys()) - {*measured}
    learned = {n: f for n, f in system.learned.items() if n != rate.name + CORRECTION}
    system = replace(system, learned=learned | {rate.name: rate})
    unused = {rate.name}
    while unused:
        definitions = {n: expr for n, expr in system.definitions.items() if n not in unused}
        system = replace(system, definitions=definitions)
        read = {
            *names(*system.expressions()),
            *(k for f in system.learned.values() for k in f.inputs),
        }
        unused = (helpers & definitions.keys()) - read
    return with_rates(system, {})
