"""From hundreds of fits to a short list that a person can read."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from hybridmodels.equations import Call, Constant, Expr, Name, Num, Reaction, System, parse, reduce_tree

from .ranking import TIE, Trial, independent_share
from .search import Budget
from .space import Space
from .terms import Formula, coordinates_of, tunable

SHOWN, MOST_SHOWN = 5, 10
Accept = Callable[[System], bool]


class Interval(NamedTuple):
    """A constant, its standard error and its 95% interval. Those are None if it is not fixed."""

    value: float
    se: float | None
    ci95: tuple[float | None, float | None]


@dataclass(frozen=True)
class Candidate:
    """`expressions` name the constants, whose values are in `constants`. Lengths are in nats."""

    expressions: dict[str, Expr]
    constants: dict[str, Interval]
    model: str | None
    description_length: float
    complexity: float
    tied: bool
    sum_of_squares: float
    reactions: tuple[Reaction, ...] = ()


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


class Naming:
    """Names for a formula's constants. Signs go into the expressions, so coefficients are positive."""

    def __init__(self, formula: Formula, space: Space, taken: Iterable[str]) -> None:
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

    def intervals(self, covariance: np.ndarray) -> dict[str, Interval]:
        errors = np.sqrt(np.abs(np.diag(covariance))).tolist()
        return {c.name: interval(c, error) for c, error in zip(self.constants, errors)}


def interval(constant: Constant, error: float) -> Interval:
    """Wald's interval, on the logarithm for a positive constant."""
    value = constant.start or 0.0
    if not error < 100 * abs(value) and (constant.lower >= 0 or not math.isfinite(error)):
        return Interval(value, None, (None, None))
    if constant.lower < 0:
        return Interval(value, error, (value - 1.96 * error, value + 1.96 * error))
    factor = math.exp(1.96 * error / value)
    return Interval(value, error, (value / factor, value * factor if factor < 1e3 else None))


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
    first = [np.flatnonzero(np.less(t.direction, 0) if min(t.direction) < 0 else t.direction)[0] for t in terms]
    order = sorted(
        range(len(terms)),
        key=lambda i: (bool(terms[i].factors), sum(terms[i].powers), first[i], terms[i].powers[::-1]),
    )
    formula = Formula(tuple(terms[i] for i in order), tuple(coefficients[i] for i in order))
    inner = [(f, j) for f in tunable(terms) for j in range(len(f.coordinates))]
    moved = [(f, j) for f in tunable(formula.terms) for j in range(len(f.coordinates))]
    if len(order) + len(inner) == len(trial.formula.constants):
        order += [len(terms) + inner.index(place) for place in moved]
    return trial._replace(formula=formula, covariance=trial.covariance[np.ix_(order, order)])


def tempered(trials: Sequence[Trial], share: float, base: float) -> list[Trial]:
    """Ranked anew, with each residual worth only `share` of an independent one."""
    changed = [
        trial._replace(misfit=base + share * (trial.misfit - base), covariance=trial.covariance / share)
        for trial in trials
    ]
    return sorted(changed, key=lambda trial: trial.length)


def shortlist(trials: Sequence[Trial], space: Space, admit: Callable[[Trial], bool]) -> list[Trial]:
    """The best few, without those that only pad or restate a better one."""
    low, high = np.array([(x.low, x.high) for x in space.variables]).reshape(-1, 2).T
    probes = np.random.default_rng(0).uniform(low, high, (20, len(low))).T
    kept: list[tuple[Trial, set[Any], np.ndarray]] = []
    for trial in trials:
        if len(kept) >= (MOST_SHOWN if kept and trial.length < kept[0][0].length + TIE else SHOWN):
            break
        terms = trial.formula.terms
        values, lower, upper = coordinates_of(tunable(terms))
        if not terms or np.any((values < lower + 1e-6) | (values > upper - 1e-6)):
            continue  # at a bound it has turned into some other form
        parts: set[Any] = {(t.direction, t.shape) for t in terms}
        if space.ties:
            parts = {(i, shape) for direction, shape in parts for i in np.flatnonzero(direction)}
        with np.errstate(all="ignore"):
            field = trial.formula.at(probes, space.outputs)
        restates = (
            parts >= other_parts
            or (abs(trial.misfit - other.misfit) < 0.05 and _alike(field, other_field))
            for other, other_parts, other_field in kept
        )
        if not any(restates) and admit(trial):
            kept.append((trial, parts, field))
    return [in_order(trial) for trial, _, _ in kept]


def _alike(a: np.ndarray, b: np.ndarray) -> bool:
    return bool(np.all(np.abs(a - b) <= 2e-3 * np.abs(b).max(1, keepdims=True)))


class Description(NamedTuple):
    """A fit in words: `model` is its whole text, and `others` are constants beside the formula's."""

    naming: Naming
    expressions: dict[str, Expr]
    model: str | None
    reactions: tuple[Reaction, ...] = ()
    others: Mapping[str, tuple[float, float, float]] = {}  # value, lower bound, standard error


def gate(accept: Accept | None, describe: Callable[[Trial], Description]) -> Callable[[Trial], bool]:
    """Ask `accept` about a fit's model, once for each fit."""
    verdicts: dict[Formula, bool] = {}

    def admit(trial: Trial) -> bool:
        if accept is not None and trial.formula not in verdicts:
            verdicts[trial.formula] = accept(parse(describe(trial).model or ""))
        return verdicts.get(trial.formula, True)

    return admit


def conclude(
    trials: Sequence[Trial],
    space: Space,
    describe: Callable[[Trial], Description],
    admit: Callable[[Trial], bool],
    budget: Budget,
    warnings: Iterable[str],
    null: Trial | None,
    series: np.ndarray,
) -> tuple[Findings, list[Trial]]:
    """The findings, and the fits that are tied for the first place.

    Only what clearly beats the `null` counts. Residuals with equal `series` follow one another.
    """
    warnings = list(warnings)
    if budget.ran_out:
        warnings.append(
            f"The search stopped at its time budget of {budget.seconds:g} s. With more time it may "
            "find something better."
        )
    if not trials:
        return Findings(warnings=tuple(warnings)), []
    share = independent_share(trials[0].residuals, series)
    ranked = tempered(trials, share, trials[0].misfit)
    limit = tempered([null], share, trials[0].misfit)[0].length - TIE if null else math.inf
    worthy = [trial for trial in ranked if trial.length < limit]
    chosen = shortlist(worthy, space, admit)
    if chosen and share < 0.6:
        warnings.append(
            "Neighbouring residuals agree, so the errors drift or no candidate is quite right. Each "
            f"measurement was counted as {share:.2g} of an independent one, in ranks and intervals."
        )
    if worthy and not chosen:
        warnings.append("Formulas fit these data, but none of them meets the conditions.")
    tied = [trial for trial in chosen if trial.length < chosen[0].length + TIE]
    candidates = []
    for i, trial in enumerate(chosen):
        naming, expressions, text, reactions, others = describe(trial)
        constants = naming.intervals(trial.covariance) | {
            name: interval(Constant(name, value, lowest), error / share**0.5)
            for name, (value, lowest, error) in others.items()
        }
        candidates.append(
            Candidate(
                expressions, constants, text, trial.length,
                trial.complexity, i < len(tied) > 1, trial.sum_of_squares, reactions,
            )
        )  # fmt: skip
    tried = np.array([(trial.complexity, trial.misfit) for trial in ranked])
    return Findings(tuple(candidates), tried, tuple(warnings)), tied


def with_numbers(expr: Expr, constants: Mapping[str, Interval]) -> Expr:
    """The expression with the constants filled in."""

    def visit(node: Expr, args: list[Expr]) -> Expr:
        if isinstance(node, Name) and node.name in constants:
            return Num(constants[node.name].value)
        if isinstance(node, Call) and node.op == "neg" and isinstance(args[0], Num):
            return Num(-args[0].value)
        return Call(node.op, tuple(args)) if isinstance(node, Call) else node

    return reduce_tree(expr, visit)
