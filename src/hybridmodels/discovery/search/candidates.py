"""From hundreds of fits to a short list that a person can read."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from hybridmodels.data.dataset import counted
from hybridmodels.discovery.library.formula_space import FormulaSpace
from hybridmodels.discovery.library.terms import Formula, Powers, Term, coordinates_of, tunable
from hybridmodels.equations import Constant, Reaction, System, parse
from hybridmodels.expressions import Call, Expr, Name, Num, reduce_tree
from hybridmodels.runtime.deadline import check_time
from hybridmodels.uncertainty.intervals import Estimate
from hybridmodels.uncertainty.lack_of_fit import Miss, QuantityResiduals, misses
from hybridmodels.uncertainty.metrics import r_squared

from .ranking import FLOOR, TIE, Trial
from .rounds import Search

SHOWN, MOST_SHOWN = 5, 10
_FAR = 25.0  # nats behind the best, beyond which only simpler formulas are listed
_RESOLUTION = 100 * FLOOR  # refits are rough, so smaller errors are no lack of fit
Accept = Callable[[System], bool]


@dataclass(frozen=True)
class Candidate:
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


class Separation(NamedTuple):
    """The experiment in which two candidates, counted from 0, disagree the most."""

    between: tuple[int, int]
    settings: dict[str, float]
    measure: str
    time: float | None
    distance: float  # in standard deviations, after their constants have adjusted


@dataclass(frozen=True)
class Findings:
    """`tried` has the complexity and the misfit of every formula that was fitted."""

    candidates: tuple[Candidate, ...] = ()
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


class Naming:
    """Names for a formula's constants. The signs of coefficients go into the expressions."""

    def __init__(self, formula: Formula, space: FormulaSpace, taken: Iterable[str]) -> None:
        used, count = {*taken, *space.names}, len(formula.terms)
        wishes = [f"k{i + 1}" if count > 1 else "k" for i in range(count)]
        signed = [False] * count
        for family, _ in tunable(formula.terms):
            for name, unit in zip(family.constants, family.units):
                wishes.append(_wish(name, family.names, family.form.variables is not None))
                signed.append(unit is not None)
        self.names = [unused(wish, used) for wish in wishes]
        self.signs = np.where(np.array(signed, bool) | (formula.constants >= 0), 1.0, -1.0)
        self.values = self.signs * formula.constants
        self.constants = [
            Constant(name, value, -math.inf if is_signed else 0.0)
            for name, value, is_signed in zip(self.names, self.values.tolist(), signed)
        ]
        self.products = formula.products(space.names, list(map(Name, self.names)))
        self.sums = formula.sums(self.products, self.signs, space.outputs)

    def intervals(self, covariance: np.ndarray) -> dict[str, Estimate]:
        errors = np.sqrt(np.abs(np.diag(covariance))).tolist()
        return {c.name: interval(c, error) for c, error in zip(self.constants, errors)}


def interval(constant: Constant, error: float) -> Estimate:
    """Wald's interval, on the logarithm for a positive constant."""
    value = constant.start or 0.0
    if not error < (10 if constant.lower >= 0 else 1e3) * abs(value):
        return Estimate(value, identifiable=False)
    if constant.lower < 0:
        ends = value - 1.96 * error, value + 1.96 * error
    else:
        factor = math.exp(1.96 * error / value)
        ends = (value / factor, value * factor) if error < value else (0.0, value + 1.96 * error)
    return Estimate(value, error, ends, True, "curvature")


def _wish(name: str, variables: Sequence[str], own: bool) -> str:
    if own or name in ("Ea", "Q10", "B"):
        return name
    which = variables[-1 if name == "Ky" or (name == "K" and len(variables) > 1) else 0]
    stem = "b" if name in ("Kx", "Ky") else name
    return stem + "_" + which.replace("'", "dot")


def unused(wish: str, used: set[str]) -> str:
    """A name like `wish` that is not in `used`, to which it is added."""
    options = (f"{wish}_{i}" if i > 1 else wish for i in range(1, len(used) + 3))
    used.add(name := next(option for option in options if option not in used))
    return name


def in_order(trial: Trial) -> Trial:
    """The same fit with its terms as one would write them: by equation, the simplest first."""
    terms, coefficients = trial.formula
    first = [
        np.flatnonzero(np.less(t.direction, 0) if min(t.direction) < 0 else t.direction)[0]
        for t in terms
    ]
    order = sorted(
        range(len(terms)),
        key=lambda i: (
            bool(terms[i].factors),
            sum(terms[i].powers),
            first[i],
            terms[i].powers[::-1],
        ),
    )
    formula = Formula(tuple(terms[i] for i in order), tuple(coefficients[i] for i in order))
    inner = [(f, j) for f in tunable(terms) for j in range(len(f.coordinates))]
    moved = [(f, j) for f in tunable(formula.terms) for j in range(len(f.coordinates))]
    if len(order) + len(inner) == len(trial.formula.constants):
        order += [len(terms) + inner.index(place) for place in moved]
    return trial._replace(formula=formula, covariance=trial.covariance[np.ix_(order, order)])


def shortlist(
    trials: Sequence[Trial], space: FormulaSpace, admit: Callable[[Trial], bool]
) -> list[Trial]:
    """The best few, without those that only pad or restate a better one."""
    low, high = np.array([(x.low, x.high) for x in space.variables]).reshape(-1, 2).T
    probes = np.random.default_rng(0).uniform(low, high, (20, len(low))).T
    kept: list[tuple[Trial, np.ndarray]] = []
    proper = next((trial.length for trial in trials if not _at_bound(trial)), math.inf)
    for trial in trials:
        behind = trial.length - kept[0][0].length if kept else 0.0
        if len(kept) >= (MOST_SHOWN if behind < TIE else SHOWN):
            break
        if not trial.formula.terms or (_at_bound(trial) and proper < trial.length + 10):
            continue
        if behind > _FAR and any(trial.complexity > other.complexity for other, _ in kept):
            continue
        field = trial.formula.at(probes, space.outputs)
        restates = (
            _pads(trial, other, space.ties)
            or (abs(trial.misfit - other.misfit) < 0.05 and _alike(field, other_field))
            for other, other_field in kept
        )
        if not any(restates) and admit(trial):
            kept.append((trial, field))
    return [trial for trial, _ in kept]


def _at_bound(trial: Trial) -> bool:
    """There a factor has turned into some simpler one."""
    values, lower, upper = coordinates_of(tunable(trial.formula.terms))
    return bool(np.any((values < lower + 1e-6) | (values > upper - 1e-6)))


def _pads(trial: Trial, other: Trial, ties: bool) -> bool:
    """Whether it is the other with more terms, or with more factors that gain next to nothing."""

    def parts(terms: Iterable[Term]) -> list[tuple[Any, Powers, set[int]]]:
        return [
            (place, term.powers, set(term.shape[1]))
            for term in terms
            for place in (np.flatnonzero(term.direction) if ties else [term.direction])
        ]

    larger = len(trial.covariance) > len(other.covariance)
    idle = larger and trial.misfit > other.misfit - 3
    own = parts(trial.formula.terms)
    # The same terms with fewer constants say something new: that some are shared.
    return (ties or len(trial.covariance) >= len(other.covariance)) and all(
        any(
            part[:2] == mine[:2] and (part[2] == mine[2] or (idle and part[2] < mine[2]))
            for mine in own
        )
        for part in parts(other.formula.terms)
    )


def _alike(a: np.ndarray, b: np.ndarray) -> bool:
    return bool(np.all(np.abs(a - b) <= 2e-3 * np.abs(b).max(1, keepdims=True)))


class Description(NamedTuple):
    """A fit in words. `model` is its whole text, and `others` are the model's own constants."""

    naming: Naming
    expressions: dict[str, Expr]
    model: str | None
    reactions: tuple[Reaction, ...] = ()
    others: Mapping[str, tuple[float, float, float]] = {}  # value, lower bound, standard error


def gate(
    accept: Accept | None, describe: Callable[[Trial], Description]
) -> Callable[[Trial], bool]:
    """Ask `accept` about a fit's model, once for each fit."""
    verdicts: dict[Formula, bool] = {}

    def admit(trial: Trial) -> bool:
        if accept is not None and trial.formula not in verdicts:
            check_time()
            verdicts[trial.formula] = accept(parse(describe(trial).model or ""))
        return verdicts.get(trial.formula, True)

    return admit


@np.errstate(all="ignore")
def conclude(
    search: Search,
    trials: Sequence[Trial],
    describe: Callable[[Trial], Description],
    readings: Callable[[Trial], Sequence[QuantityResiduals]],
    warnings: Iterable[str],
    null: Formula | None = None,
) -> tuple[Findings, list[Trial]]:
    """The findings, and the fits that are tied. Only what clearly beats the `null` counts."""
    warnings, share = list(warnings), search.share
    if cause := search.budget.cut_by:
        warnings.append(f"The search was {cause}. Left to run, it may find something better.")
    baseline = None if null is None else search.fit(null)
    worthy = [t for t in trials if baseline is None or t.length < baseline.length - TIE]
    chosen = shortlist(worthy, search.space, search.admit)
    # Fits that were given up early are finished before anyone reads their constants.
    close = [trial for trial in chosen if trial.length <= chosen[0].length + 10]
    chosen = sorted([*close, *search.finish(chosen[len(close) :])], key=lambda t: t.length)
    if chosen and share < 0.6:
        warnings.append(
            "Neighbouring residuals agree, so the errors drift or no candidate is quite right. "
            f"In ranks and intervals, each measurement counts as {share:.2g} of an independent one."
        )
    if not trials and not cause:
        warnings.append("No formula could be solved over these data. They may be very stiff.")
    if late := len(search.unjudged):
        cause = cause or "proofs that ran out of time"
        warnings.append(
            f"The budget left no time to check the conditions on {counted(late, 'formula')}, "
            "which cannot be listed. Raise it to check them."
        )
    elif worthy and not chosen:
        warnings.append("Formulas fit these data, but none of them meets the conditions.")
    tied = [trial for trial in chosen if trial.length < chosen[0].length + TIE]
    candidates = []
    for i, trial in enumerate(chosen):
        naming, expressions, text, reactions, others = describe(trial := in_order(trial))
        constants = naming.intervals(trial.covariance) | {
            name: interval(Constant(name, value, lowest), error / share**0.5)
            for name, (value, lowest, error) in others.items()
        }
        measured = readings(trial)
        r2 = {each.name: r_squared(each.observed, each.sample.predicted) for each in measured}
        candidates.append(
            Candidate(
                expressions, constants, text, trial.length,
                trial.complexity, i < len(tied) > 1, trial.sum_of_squares, reactions,
                r2, tuple(misses(measured, _RESOLUTION)),
            )
        )  # fmt: skip
    finished = [t for t in chosen if not any(t is trial for trial in trials)]
    tried = np.array([(t.complexity, t.misfit) for t in (*trials, *finished)]).reshape(-1, 2)
    return Findings(tuple(candidates), tried, tuple(warnings), cut_by=cause), tied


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
