"""Prove that facts hold for all time: at the start, across each dose, and as the states move.

Candidates are proved together. Each may lean on all the others, and those that fail are dropped
until the rest support themselves.

Under `discrete` that is induction over the steps. Under `ode`, each `g >= 0` must have `dg/dt >= 0`
where `g = 0` and the others hold, on a loose region. The sum V of all violations then obeys
`dV/dt <= L * V` and stays 0, even where solutions are not unique or slide along a switch.
"""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from fractions import Fraction

from hybridmodels.expressions import Expr, Name, names
from hybridmodels.expressions.builders import ZERO, add, mul, neg, sub
from hybridmodels.expressions.polynomials import Polynomial
from hybridmodels.proofs.arithmetic.custom import rational
from hybridmodels.proofs.arithmetic.derivatives import derivative
from hybridmodels.proofs.arithmetic.expansion import names_behind
from hybridmodels.proofs.arithmetic.regions import INF, Fact, Region
from hybridmodels.proofs.arithmetic.rewriting import write_out
from hybridmodels.proofs.dynamics import Dynamics

from .signs import DIRECT, QUICK, prove


class LieDerivative:
    """How an expression g changes along solutions: `rate` is dg/dt = g_t + grad g . field.

    `slopes` are its partial derivatives, and `weights` their values where those are numbers. It is
    `smooth` if it and they are defined on the region, and it reads no varying input.
    """

    def __init__(self, expr: Expr, dynamics: Dynamics, region: Region) -> None:
        """Differentiate `expr` by each name that moves, and sum its change under each flux."""
        self.expr, self.dynamics = expr, dynamics
        moving = [name for name in names(expr) if name in dynamics.moving]
        self.slopes = {name: derivative(expr, name) for name in moving}
        self.weights = {name: region.expand(slope).number for name, slope in self.slopes.items()}
        self.linear = None not in self.weights.values()
        self.smooth = dynamics.varying.isdisjoint(moving) and all(
            region.enclose(part).defined for part in (expr, *self.slopes.values())
        )
        drift = (mul(self.along(flux.change), flux.rate) for flux in dynamics.fluxes)
        self.rate = add(self.slopes.get("t", ZERO), *drift)

    def along(self, change: Mapping[str, Fraction]) -> Expr:
        """grad g . change: how fast g changes as the states move in the direction `change`."""
        shared = [name for name in change if name in self.slopes]
        if self.linear:
            return rational(sum(change[name] * (self.weights[name] or 0) for name in shared))
        return add(*(mul(rational(change[name]), self.slopes[name]) for name in shared))

    def after_step(self) -> Expr:
        """The expression after one step of the calculus `discrete`."""
        dynamics = self.dynamics
        if self.linear:
            return add(self.expr, mul(dynamics.step, self.rate))
        moved = {s: add(Name(s), mul(dynamics.step, f)) for s, f in dynamics.field.items()}
        return write_out(self.expr, moved | {"t": add(Name("t"), dynamics.step)})


class Induction:
    """Proves facts for all time from `starts`: the states and `t` at the beginning.

    The beginning may be later than time 0. `space` holds the constants and inputs.
    """

    def __init__(self, dynamics: Dynamics, space: Region, starts: Mapping[str, Expr]) -> None:
        self.dynamics, self.space, self.starts = dynamics, space, starts

    def at_start(self, fact: Fact) -> Fact:
        """The same fact about the starting values."""
        return Fact(write_out(fact.expr, self.starts), fact.relation)

    def keep(self, candidates: Iterable[Fact], known: Region, effort: int = QUICK) -> list[Fact]:
        """The candidates that are proved to hold for all time, given that the region `known` does.

        Each must hold at the start and be preserved by the flow and the doses, assuming all the
        others. Those that fail are dropped and the rest are tried again. `effort` limits each proof
        of a sign.
        """
        derivatives = {fact: LieDerivative(fact.expr, self.dynamics, known) for fact in candidates}
        remaining = [
            fact
            for fact, lie in derivatives.items()
            if lie.smooth and prove(self.at_start(fact), self.space, min(effort, QUICK))
        ]
        continuous = self.dynamics.calculus != "discrete"
        while remaining:
            # That a continuous quantity never reaches 0 is proved alone, and is not leant on.
            closed = [Fact(f.expr) if f.relation == ">" and continuous else f for f in remaining]
            region = known.given(closed)
            loose = replace(known, loose=True).given(closed) if continuous else region
            kept = [
                fact
                for fact in remaining
                if self._flow_preserves(fact, derivatives[fact], loose, effort)
                and self._doses_preserve(fact, derivatives[fact], region, effort)
            ]
            if len(kept) == len(remaining):
                break
            remaining = kept
        return remaining

    def _flow_preserves(self, fact: Fact, lie: LieDerivative, region: Region, effort: int) -> bool:
        """Whether the flow or a discrete step is proved to preserve g >= 0 (or > 0, or == 0).

        In continuous time, dg/dt must be >= 0 and every noise must vanish where g = 0. `lie` has
        the derivatives of g, and `region` is what may be assumed.
        """
        noises = [mul(lie.along(noise.change), noise.rate) for noise in self.dynamics.noises]
        noises = [noise for noise in noises if region.expand(noise)]
        if not noises and not region.expand(lie.rate) and lie.linear:
            return True
        if self.dynamics.calculus == "discrete":
            return bool(prove(Fact(lie.after_step(), fact.relation), region, effort))
        if noises and not lie.linear:
            return False
        boundary = [Fact(fact.expr, "==")]
        if not all(prove(Fact(noise, "=="), region.given(boundary), effort) for noise in noises):
            return False
        poly = region.expand(fact.expr)
        for sign in (1, -1) if fact.relation == "==" else (1,):
            signed = poly if sign > 0 else -poly
            goal = Fact(lie.rate if sign > 0 else neg(lie.rate))
            side = replace(region, crossed=None if fact.relation == ">" else signed)
            if not (
                prove(goal, side.given(boundary, revisit=False), DIRECT, cases=0)
                or (effort > DIRECT and prove(goal, side.given(boundary), effort))
            ):
                return False
        return True

    def _doses_preserve(self, fact: Fact, lie: LieDerivative, region: Region, effort: int) -> bool:
        """Whether the doses are proved to preserve a fact g >= 0, where `lie` has g's derivatives.

        Doses at one time add, and each is worked out from the values before all of them. So a
        linear g must survive all the doses that lower it at once, and a nonlinear g is tried only
        for a lone dose.
        """
        one = Fraction(1)
        slopes = [lie.along({j.state: one, j.total: one}) for j in self.dynamics.jumps]
        jumps = [
            (j, slope) for j, slope in zip(self.dynamics.jumps, slopes) if region.expand(slope)
        ]
        if not jumps:
            return True
        if not lie.linear:
            jump = jumps[0][0]
            if len(self.dynamics.jumps) > 1 or jump.at_once > 1:
                return False
            moved = {name: add(Name(name), jump.amount) for name in (jump.state, jump.total)}
            return bool(prove(Fact(write_out(fact.expr, moved), fact.relation), region, effort))
        for sign in (1, -1) if fact.relation == "==" else (1,):
            worst = [mul(rational(sign), fact.expr)]
            for jump, slope in jumps:
                gain = mul(rational(sign), slope, jump.amount)
                if prove(Fact(gain), region, effort):
                    continue
                # A column has a value of its own for each dose.
                if jump.at_once == INF or not prove(Fact(neg(gain)), region, effort):
                    return False
                worst.append(mul(rational(int(jump.at_once)), gain))
            after = Fact(add(*worst), ">" if fact.relation == ">" else ">=")
            if len(worst) > 1 and not prove(after, region, effort):
                return False
        return True


def dose_totals(dynamics: Dynamics, region: Region) -> list[Fact]:
    """Limits on each dose's running total: given n times, it has added at most n amounts.

    The range of the amount is taken over `region`. Each total gets an upper limit (sign 1) and a
    lower one (sign -1) where there is one.
    """
    facts = []
    for jump in dynamics.jumps:
        total, count = Name(jump.total), rational(len(jump.times))
        span = region.range_of(jump.amount)
        if span is None:
            continue
        for sign, least, most in ((1, span.lo, span.hi), (-1, -span.hi, -span.lo)):
            flip = rational(sign)
            if most <= 0:
                facts.append(Fact(neg(mul(flip, total))))
            elif jump.times and least >= 0 and dynamics.moving.isdisjoint(names(jump.amount)):
                facts.append(Fact(mul(flip, sub(mul(count, jump.amount), total))))
            elif jump.times and most < INF:
                facts.append(Fact(sub(mul(count, rational(most)), mul(flip, total))))
    return facts


def bounded(dynamics: Dynamics, region: Region) -> set[str]:
    """The states that `region` holds between a floor and a ceiling, which may depend on constants.

    Limits start from the finite ends of ranges, and spread through the region's linear facts.
    """
    # A table has finitely many doses, so they add up to something finite.
    finite_totals = {
        j.total for j in dynamics.jumps if set(dynamics.states).isdisjoint(names(j.amount))
    }
    moving = dynamics.moving - finite_totals
    spans = {name: region.ranges.get(name) for name in moving}
    # (name, 1) says that it has a ceiling, and (name, -1) a floor.
    limits = {(n, 1) for n, s in spans.items() if s and s.hi < INF}
    limits |= {(n, -1) for n, s in spans.items() if s and s.lo > -INF}

    def moves(name: str) -> bool:
        return not moving.isdisjoint(names_behind(name))

    sides: list[Polynomial] = [p for _, p in region.facts]
    sides += [-p for fact, p in region.facts if fact.relation == "=="]
    for _ in dynamics.states:
        count = len(limits)
        for poly in sides:
            terms = {m: 1 if c > 0 else -1 for m, c in poly.items() if any(map(moves, m))}
            if all(len(m) == 1 and m[0] in moving for m in terms):
                unlimited = [
                    (m[0], sign) for m, sign in terms.items() if (m[0], sign) not in limits
                ]
                # In a sum >= 0, a term has a floor if all the others have ceilings.
                if len(unlimited) < 2:
                    limited = unlimited or [(m[0], sign) for m, sign in terms.items()]
                    limits |= {(name, -sign) for name, sign in limited}
        if len(limits) == count:
            break
    return {state for state in dynamics.system.states if {(state, 1), (state, -1)} <= limits}
