"""From hundreds of fits to a short list that a person can read."""

import math
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from hybridmodels.data.dataset import counted
from hybridmodels.decisions.separation import Separation
from hybridmodels.discovery.library.formula_space import FormulaSpace
from hybridmodels.discovery.library.terms import Formula, Powers, Term, coordinates_of, tunable
from hybridmodels.equations import Constant, Reaction, System, parse
from hybridmodels.expressions import Call, Expr, Name, Num, reduce_tree
from hybridmodels.runtime.deadline import check_time
from hybridmodels.uncertainty.covariance import t_quantile
from hybridmodels.uncertainty.intervals import Estimate
from hybridmodels.uncertainty.lack_of_fit import Miss, QuantityResiduals, misses
from hybridmodels.uncertainty.metrics import r_squared

from .naming import Naming, in_order
from .ranking import FAR_BEHIND, FLOOR, TIE, FormulaFit
from .rounds import FormulaSearch

SHOWN, MOST_SHOWN = 5, 10  # candidates, and tied ones
_CLOSE = 10.0  # nats; a fit further behind the best may have been given up early
_RESOLUTION = 100 * FLOOR  # refits are rough, so smaller errors are no lack of fit
_DRIFTING = 0.6  # residuals that are worth less than this get a warning
# Two formulas are one if their likelihoods agree to so many nats, and their values at so many
# random points to this share.
_SAME_FIT, _PROBES, _SAME_VALUES = 0.05, 20, 2e-3
# A constant is not identifiable if its error is so many times its size: if positive, and if signed.
_UNKNOWN_POSITIVE, _UNKNOWN_SIGNED = 10, 1e3

Accept = Callable[[System], bool]


@dataclass(frozen=True)
class RankedFormula:
    """`expressions` name the constants, whose values are in `constants`. Lengths are in nats."""

    expressions: dict[str, Expr]
    constants: dict[str, Estimate]
    model: str | None
    description_length: float
    complexity: float
    tied: bool
    sum_of_squares: float
    reactions: tuple[Reaction, ...] = ()
    r2: Mapping[str, float | None] = field(default_factory=dict)
    """For each measured quantity."""
    lack_of_fit_evidence: tuple[Miss, ...] = ()


@dataclass(frozen=True)
class Findings:
    """`tried` has the complexity and the negative log-likelihood of every fitted formula."""

    candidates: tuple[RankedFormula, ...] = ()
    tried: np.ndarray = field(default_factory=lambda: np.empty((0, 2)))
    warnings: tuple[str, ...] = ()
    separations: tuple[Separation, ...] = ()
    learned_sum_of_squares: float | None = None
    adequate: bool | None = None  # whether a formula fits about as well as the learned functions
    cut_by: str | None = None  # what ended the search early

    @property
    def status(self) -> str:
        """Only a search that ran to its end can say that there is nothing to find."""
        return "found" if self.candidates else "cut short" if self.cut_by else "nothing found"


def _interval(constant: Constant, error: float, dof: float) -> Estimate:
    """Wald's interval, on the logarithm for a positive constant."""
    error *= math.sqrt(1 + 1 / dof)  # Bessel's correction
    reach = float(t_quantile(dof)) * error
    value, is_positive = constant.start or 0.0, constant.lower >= 0
    if not error < (_UNKNOWN_POSITIVE if is_positive else _UNKNOWN_SIGNED) * abs(value):
        return Estimate(value, identifiable=False)
    if not is_positive:
        ends = value - reach, value + reach
    elif error < value:
        factor = math.exp(reach / value)
        ends = value / factor, value * factor
    else:
        ends = 0.0, value + reach
    return Estimate(value, error, ends, True, "curvature")


def shortlist(
    fits: Sequence[FormulaFit], space: FormulaSpace, admit: Callable[[FormulaFit], bool]
) -> list[FormulaFit]:
    """The best few of ranked fits, without those that only pad or restate a better one."""
    low, high = np.array([(x.low, x.high) for x in space.variables]).reshape(-1, 2).T
    probes = np.random.default_rng(0).uniform(low, high, (_PROBES, len(low))).T

    def restates(fit: FormulaFit, other: FormulaFit) -> bool:
        if not abs(fit.neg_log_likelihood - other.neg_log_likelihood) < _SAME_FIT:
            return False
        own, others = (each.formula.at(probes, space.outputs) for each in (fit, other))
        return bool(np.all(np.abs(own - others) <= _SAME_VALUES * np.abs(others).max(1)[:, None]))

    kept: list[FormulaFit] = []
    best_inside = next((fit.length for fit in fits if not _at_bound(fit)), math.inf)
    for fit in fits:
        behind = fit.length - kept[0].length if kept else 0.0
        if len(kept) >= (MOST_SHOWN if behind < TIE else SHOWN):
            break
        if not fit.formula.terms or (_at_bound(fit) and best_inside < fit.length + _CLOSE):
            continue
        if behind > FAR_BEHIND and any(fit.complexity > other.complexity for other in kept):
            continue
        is_old = any(_pads(fit, other, space.ties) or restates(fit, other) for other in kept)
        if not is_old and admit(fit):
            kept.append(fit)
    return kept


def _at_bound(fit: FormulaFit) -> bool:
    """Whether a factor's constant is on a bound, where the factor has become a simpler one."""
    values, lower, upper = coordinates_of(tunable(fit.formula.terms))
    return bool(np.any((values < lower + 1e-6) | (values > upper - 1e-6)))


class _Part(NamedTuple):
    """A term in one of its outputs, or in its direction if outputs cannot share coefficients."""

    place: Hashable
    powers: Powers
    families: set[int]


def _parts(terms: Iterable[Term], ties: bool) -> list[_Part]:
    return [
        _Part(place, term.powers, {factor.family.index for factor in term.factors})
        for term in terms
        for place in (np.flatnonzero(term.direction) if ties else [term.direction])
    ]


def _pads(fit: FormulaFit, other: FormulaFit, ties: bool) -> bool:
    """Whether it is the other with more terms, or with more factors that gain next to nothing."""
    more_constants = len(fit.covariance) - len(other.covariance)
    if more_constants < 0 and not ties:
        return False  # the same terms with fewer constants say something new: that some are shared
    is_idle = more_constants > 0 and fit.neg_log_likelihood > other.neg_log_likelihood - TIE

    def covers(own: _Part, part: _Part) -> bool:
        if (own.place, own.powers) != (part.place, part.powers):
            return False
        return own.families == part.families or (is_idle and own.families > part.families)

    owns = _parts(fit.formula.terms, ties)
    return all(any(covers(own, part) for own in owns) for part in _parts(other.formula.terms, ties))


class Description(NamedTuple):
    """A fit in words. `model` is its whole text, and `others` are the model's own constants."""

    naming: Naming
    expressions: dict[str, Expr]
    model: str | None
    reactions: tuple[Reaction, ...] = ()
    others: Mapping[Constant, float] = {}  # each with its standard error
    dof: float = math.inf
    """Of the errors. With random effects, one less than the fewest groups."""


def gate(
    accept: Accept | None, describe: Callable[[FormulaFit], Description]
) -> Callable[[FormulaFit], bool]:
    """Ask `accept` about a fit's model, once for each fit."""
    verdicts: dict[Formula, bool] = {}

    def admit(fit: FormulaFit) -> bool:
        if accept is not None and fit.formula not in verdicts:
            check_time()
            verdicts[fit.formula] = accept(parse(describe(fit).model or ""))
        return verdicts.get(fit.formula, True)

    return admit


@np.errstate(all="ignore")
def conclude(
    search: FormulaSearch,
    fits: Sequence[FormulaFit],
    describe: Callable[[FormulaFit], Description],
    quantities: Callable[[FormulaFit], Iterable[QuantityResiduals]],
    warnings: Iterable[str],
    null: Formula | None = None,
) -> tuple[Findings, list[FormulaFit]]:
    """The findings, and the fits that are tied. Only what clearly beats the `null` counts."""
    warnings, cause = list(warnings), search.budget.cut_by
    if cause:
        warnings.append(f"The search was {cause}. Left to run, it may find something better.")
    baseline = None if null is None else search.fit(null)
    worthy = [fit for fit in fits if baseline is None or fit.length < baseline.length - TIE]
    chosen = shortlist(worthy, search.space, search.admit)
    # Fits that were given up early are finished before anyone reads their constants.
    close = [fit for fit in chosen if fit.length <= chosen[0].length + _CLOSE]
    chosen = sorted([*close, *search.finish(chosen[len(close) :])], key=lambda fit: fit.length)
    if chosen and search.share < _DRIFTING:
        warnings.append(
            "Neighbouring residuals agree, so the errors drift or no candidate is quite right. In "
            f"ranks and intervals, each measurement counts as {search.share:.2g} of an independent "
            "one."
        )
    if not fits and not cause:
        warnings.append("No formula could be solved over these data. They may be very stiff.")
    if search.unjudged:
        cause = cause or "proofs that ran out of time"
        late = counted(len(search.unjudged), "formula")
        warnings.append(
            f"The budget left no time to check the conditions on {late}, which cannot be listed. "
            "Raise it to check them."
        )
    elif worthy and not chosen:
        warnings.append("Formulas fit these data, but none of them meets the conditions.")
    tied = [fit for fit in chosen if fit.length < chosen[0].length + TIE]
    candidates = tuple(
        _ranked(fit, describe(fit), list(quantities(fit)), tied=len(tied) > max(i, 1))
        for i, fit in enumerate(map(in_order, chosen))
    )
    finished = [fit for fit in chosen if not any(fit is other for other in fits)]
    tried = np.reshape([(f.complexity, f.neg_log_likelihood) for f in (*fits, *finished)], (-1, 2))
    return Findings(candidates, tried, tuple(warnings), cut_by=cause), tied


def _ranked(
    fit: FormulaFit, description: Description, quantities: Sequence[QuantityResiduals], tied: bool
) -> RankedFormula:
    errors = np.sqrt(np.abs(np.diag(fit.covariance))).tolist()
    constants = [*zip(description.naming.constants, errors), *description.others.items()]
    return RankedFormula(
        expressions=description.expressions,
        constants={
            constant.name: _interval(constant, error, description.dof)
            for constant, error in constants
        },
        model=description.model,
        description_length=fit.length,
        complexity=fit.complexity,
        tied=tied,
        sum_of_squares=fit.sum_of_squares,
        reactions=description.reactions,
        r2={each.name: r_squared(each.observed, each.sample.predicted) for each in quantities},
        lack_of_fit_evidence=tuple(misses(quantities, _RESOLUTION)),
    )


def with_numbers(expr: Expr, constants: Mapping[str, Estimate]) -> Expr:
    """The expression with the constants filled in."""

    def visit(node: Expr, args: list[Expr]) -> Expr:
        if isinstance(node, Name) and node.name in constants:
            return Num(constants[node.name].value)
        if isinstance(node, Call) and node.op == "neg" and isinstance(args[0], Num):
            return Num(-args[0].value)
        subtracts = isinstance(node, Call) and node.op == "-"
        if subtracts and isinstance(args[1], Num) and args[1].value < 0:
            return Call("+", (args[0], Num(-args[1].value)))
        return Call(node.op, tuple(args)) if isinstance(node, Call) else node

    return reduce_tree(expr, visit)
