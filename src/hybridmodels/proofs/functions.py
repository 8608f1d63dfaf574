"""Claims about a function over a box of its inputs, whether or not a solution goes there."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from hybridmodels.equations import Learned, System
from hybridmodels.equations.declarations import CORRECTION
from hybridmodels.expressions import Expr, Name, names
from hybridmodels.expressions.builders import call, neg
from hybridmodels.models.rates import corrected_formulas

from .arithmetic.custom import UNDEFINED, CustomOperator
from .arithmetic.derivatives import derivative
from .arithmetic.floats import float_function, float_values
from .arithmetic.interval import Interval, between
from .arithmetic.regions import INF, Fact, Range, Region
from .arithmetic.rewriting import write_out
from .claims import PROVED, REFUTED, UNKNOWN, Claim, Verdict, exact_range
from .dynamics import Dynamics
from .methods.bisection import lowest
from .methods.signs import THOROUGH, prove
from .methods.trial_points import admits, at, trial_points
from .methods.witnesses import point_against
from .wording import outward, range_text, values_text

_EFFORT = 3 * THOROUGH  # nothing else is tried for a claim on a box, so bisection gets more
_RANGE_TOLERANCE, _RANGE_DIGITS = 1e-3, 4  # of the range that is reported for a fitted function
_ANY_BOUND = 1e9  # a tolerance under which the first bound that is defined will do


def learned_by_name(system: System) -> dict[str, Learned]:
    """Each learned function, after the name of the whole rate if it corrects a formula."""
    whole = {rate: system.learned[rate + CORRECTION] for rate in corrected_formulas(system)}
    return {**whole, **system.learned}


def is_about_a_function(claim: Claim, dynamics: Dynamics) -> bool:
    """Whether a claim is about a function over a box of inputs, and not about solutions in time.

    It is if it has a trend in something other than time, or if every time-varying name in it has a
    range to sweep: one stated in the claim, or the range over which a network was fitted.
    """
    if not claim.comparisons:
        return claim.along != "t"
    functions = learned_by_name(dynamics.system)
    fitted = any(functions[n].name in dynamics.networks for n in claim.names if n in functions)
    swept = {*claim.domain, *(fitted_inputs(claim, dynamics) if fitted else ())}
    meanings = dynamics.meanings | dynamics.meanings_but(swept)
    used = names(*(write_out(expr, meanings) for expr in claim.expressions))
    moving = {"t", *dynamics.states} if claim.domain else dynamics.moving
    return not (moving - swept).intersection(used)


def fitted_inputs(claim: Claim, dynamics: Dynamics) -> dict[str, Range]:
    """For each input of the networks that a claim reads, the hull of its fitted ranges."""
    reached = {name for expr in claim.expressions for name in dynamics.system.depends(expr)}
    found: dict[str, Range] = {}
    for name, network in dynamics.networks.items():
        if name not in reached:
            continue
        for key, ends in network.domain.items():
            fitted, so_far = exact_range(*ends), found.get(key)
            found[key] = (
                Range(min(fitted.lo, so_far.lo), max(fitted.hi, so_far.hi)) if so_far else fitted
            )
    return found


class BoxProver:
    """Judges one claim over the box of its stated ranges and of its functions' fitted inputs.

    `reachable` gives a region that holds every solution, for names that have no other range.
    """

    def __init__(self, claim: Claim, dynamics: Dynamics, reachable: Callable[[], Region]) -> None:
        """Build `region`, the box on which the claim is judged, and `trees`, its expressions.

        Names with a stated or fitted range vary independently, even if the model defines them.
        States and definitions without one get the range that solutions can reach.
        """
        self.claim, self.dynamics = claim, dynamics
        box = fitted_inputs(claim, dynamics) | claim.domain
        independent = {*box, claim.along}
        self.meanings = dynamics.meanings | dynamics.meanings_but(independent)
        self.meanings = {
            name: expr for name, expr in self.meanings.items() if name not in independent
        }
        self.trees = [write_out(expr, self.meanings) for expr in claim.expressions]
        self.positive = [n for n in dynamics.assumed_positive(self.trees) if n not in claim.domain]
        space, self.used = dynamics.space(self.positive), names(*self.trees)
        ranges = {name: space.ranges.get(name, Range()) for name in self.used} | box
        for name in (n for n in self.used if n not in box):
            if name in dynamics.states or name in dynamics.meanings:
                meaning = dynamics.meanings.get(name)
                reached = reachable().range_of(meaning) if meaning else reachable().span((name,))
                ranges[name] = reached or Range()
        values = {n: x for n, x in space.values.items() if n not in box}
        facts = [f for f, _ in space.facts if box.keys().isdisjoint(names(f.expr))]
        self.region = Region({**space.ranges, **ranges}, values).given(facts)
        self.follows_solutions = any(
            n not in box and (n in dynamics.states or n in dynamics.meanings) for n in self.used
        )
        self.swept = [n for n in self.used if n in independent or n in dynamics.states or n == "t"]

    @property
    def where(self) -> str:
        """The box as the end of a sentence, such as ` for 0 <= S <= 10`."""
        texts = [range_text(n, self.region.span((n,))) or f"any {n}" for n in self.swept]
        return " for " + ", ".join(texts) if texts else ""

    def _verdict(self, verdict: str, reason: str, witness: dict[str, Any] | None = None) -> Verdict:
        """A verdict on the claim. A proof lists its assumptions on the names that are not swept."""
        fixed = [Name(name) for name in self.used if name not in self.swept]
        assumptions = self.dynamics.assumptions(fixed, self.positive) if verdict == PROVED else ()
        return Verdict(self.claim.text, verdict, reason, witness, tuple(assumptions))

    def _guesses(self) -> list[dict[str, float]]:
        """Points at which to look for a failure. There are none if some code cannot be run here."""
        given, levels = self.dynamics.given, self.dynamics.levels
        hidden = given.hidden or any(levels.get(name) in self.used for name in given.learned)
        return [] if hidden else list(trial_points(self.dynamics, self.region, ()))

    def _reported(self, values: Mapping[str, float]) -> dict[str, float]:
        """Those of the values that a witness reports: all but the settled constants."""
        settled = self.region.values
        return {n: values[n] for n in self.used if n in self.swept or n not in settled}

    def judge(self) -> Verdict:
        """Prove the claim throughout the box, or refute it at a point, or else leave it unknown."""
        if self.claim.subject is not None:
            return self._trend(self.trees[0])
        facts = [comparison.fact(self.meanings) for comparison in self.claim.comparisons]
        methods = [prove(fact, self.region, _EFFORT) for fact in facts]
        for i, fact in enumerate(facts):
            if not methods[i] and (found := point_against(fact, self.region, self._guesses())):
                left, right = float_values(self.trees[2 * i : 2 * i + 2], found).tolist()
                point = self._reported(found)
                place = f" at {values_text(point)}" if point else ""
                reason = f"The two sides are {left:.9g} and {right:.9g}{place}."
                return self._verdict(REFUTED, reason, {"at": point, "left": left, "right": right})
        if all(methods):
            how = " and ".join(sorted(set(map(str, methods))))
            return self._verdict(PROVED, f"It holds{self.where}, by {how}.")
        return self._verdict(UNKNOWN, f"Neither a proof nor a failure was found{self.where}.")

    def _trend(self, tree: Expr) -> Verdict:
        """Judge monotonicity by the sign of the derivative, or refute it by two points."""
        claim, along = self.claim, self.claim.along
        if self._is_declared():
            reason = "It is built so. With its other inputs held fixed, this holds everywhere."
            return Verdict(claim.text, PROVED, reason)
        shapeless = [
            name
            for name, level in self.dynamics.levels.items()
            if level in self.used and self._varies(name)
        ]
        tree = self._with_declared_trends(tree)
        slope = derivative(tree if claim.trend > 0 else neg(tree), along)
        span, region = self.region.span((along,)), self.region
        # A root is too steep at 0, but it is continuous there, so the rest of the range decides.
        without_zero = replace(region, ranges={**region.ranges, along: span._replace(nonzero=True)})
        without_zero = without_zero if span.lo == 0 < span.hi else region
        defined = region.enclose(tree).defined or not np.isnan(
            lowest(tree, region, _ANY_BOUND, THOROUGH)
        )
        if defined and (method := prove(Fact(slope), without_zero, _EFFORT)):
            sign = "negative" if claim.trend > 0 else "positive"
            reason = (
                f"With all else held fixed, the slope is never {sign}{self.where}, by {method}."
            )
            return self._verdict(PROVED, reason)
        if shapeless:
            reason = f"Only the range and any declared trend of {shapeless[0]} are known."
            return self._verdict(UNKNOWN, reason)
        guesses = self._guesses()
        found = point_against(Fact(slope), without_zero, guesses)
        for first in [found] if found else guesses[:1]:
            if pair := self._pair_against_trend(tree, first):
                values = [float(float_values([tree], point)[0]) for point in pair]
                points = [self._reported(point) for point in pair]
                reason = (
                    f"It is {values[0]:.9g} at {values_text(points[0])}, and {values[1]:.9g} at "
                    f"{along} = {pair[1][along]:.9g}."
                )
                return self._verdict(REFUTED, reason, {"points": points, "values": values})
        return self._verdict(UNKNOWN, f"The sign of the slope could not be settled{self.where}.")

    def _is_declared(self) -> bool:
        """Whether the claim is a trend that a learned function has whatever its weights."""
        claim = self.claim
        return any(
            claim.subject == Name(name) and (claim.along, claim.trend) in zip(f.inputs, f.trends)
            for name, f in self.dynamics.system.learned.items()
        )

    def _varies(self, function: str) -> bool:
        """Whether a learned function that is not swept reads the name that the trend is along."""
        is_swept = function in self.swept or function == self.claim.along
        return not is_swept and self.claim.along in self.dynamics.system.depends(Name(function))

    def _with_declared_trends(self, tree: Expr) -> Expr:
        """The tree with each unfitted function that varies as a call, which has a derivative."""
        calls: dict[str, Expr] = {}
        used = names(tree)
        for name, level in self.dynamics.levels.items():
            if level in used and self._varies(name):
                function = self.dynamics.system.learned[name]
                inputs = [self.meanings.get(key, Name(key)) for key in function.inputs]
                calls[level] = call(
                    _any_function(function), *map(self._with_declared_trends, inputs)
                )
        return write_out(tree, calls)

    def _pair_against_trend(
        self, tree: Expr, first: dict[str, float]
    ) -> list[dict[str, float]] | None:
        """Two points between which `tree` is proved to move against the claimed trend, or None.

        They differ from `first` only in the name that the trend is along, and are the ends of the
        largest such move on a grid.
        """
        along, span = self.claim.along, self.region.span((self.claim.along,))
        x = first.get(along, 0.0)
        width = float(span.hi - span.lo) if span.finite else 10 * (1 + abs(x))
        # An even grid, and a geometric one for a dip that is very close to x.
        steps = width * np.concatenate([np.linspace(0, 1, 101), 10 ** np.linspace(-13, -2, 45)])
        grid = np.unique(np.clip([x - steps, x + steps], float(span.lo), float(span.hi)))
        function = float_function([tree], [along], first)
        values = self.claim.trend * np.array([function([place])[0] for place in grid])
        with np.errstate(all="ignore"):
            trough = int(np.nan_to_num(np.fmax.accumulate(values) - values).argmax())
        peak = int(np.nan_to_num(values[: trough + 1], nan=-INF).argmax())
        pair = [first | {along: float(grid[i])} for i in (peak, trough)]
        a, b = (at(point).enclose(tree) for point in pair)
        breaks_trend = a.lo > b.hi if self.claim.trend > 0 else a.hi < b.lo
        return pair if breaks_trend and all(admits(self.region, point) for point in pair) else None


def _any_function(function: Learned) -> CustomOperator:
    """An operator of which only the bounds and the declared trends are known."""

    def within(name: str, span: Interval) -> CustomOperator:
        def enclose(*inputs: Interval) -> Interval:
            return span.only(np.all(np.broadcast_arrays(*(x.defined for x in inputs)), axis=0))

        return CustomOperator.make(name, lambda *inputs: np.nan, enclose)

    def slope(inputs: Sequence[Expr], i: int) -> Expr:
        if not function.trends[i]:
            return UNDEFINED
        size = call(within(f"slope of {function.name} {i}", Interval(0.0, INF)), *inputs)
        return size if function.trends[i] > 0 else neg(size)

    found = within(f"any {function.name}", between(*exact_range(function.lower, function.upper)))
    found.partial = slope
    return found


def learned_range(name: str, dynamics: Dynamics, reachable: Callable[[], Region]) -> Verdict:
    """The verdict on the range of a learned function, over the inputs that it was fitted on."""
    function = dynamics.system.learned[name]
    limits = range_text(name, exact_range(function.lower, function.upper))
    if name not in dynamics.networks:
        if not limits:
            return Verdict(f"{name} is bounded", UNKNOWN, "It has no bounds.")
        return Verdict(limits, PROVED, "Its bounds hold whatever its weights.")
    box = BoxProver(Claim(name, subject=Name(name)), dynamics, reachable)
    [tree] = box.trees
    least = lowest(tree, box.region, _RANGE_TOLERANCE, THOROUGH // 4)
    most = -lowest(neg(tree), box.region, _RANGE_TOLERANCE, THOROUGH // 4)
    lo = (
        float(outward(least, up=False, digits=_RANGE_DIGITS))
        if least > function.lower
        else function.lower
    )
    hi = (
        float(outward(most, up=True, digits=_RANGE_DIGITS))
        if most < function.upper
        else function.upper
    )
    claim = range_text(name, exact_range(lo, hi))
    if not claim:
        return Verdict(f"{name} is bounded", UNKNOWN, "No bound was found.")
    beyond = f" For any inputs, {limits}." if limits else ""
    reason = f"It holds{box.where}, by interval arithmetic.{beyond}"
    return Verdict(claim, PROVED, reason)
