"""Verdicts on claims, and on the structure of a model."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from fractions import Fraction

from hybridmodels.equations import ModelError, System
from hybridmodels.equations.endpoints import has_endpoint
from hybridmodels.expressions import Call, Expr, Name, Num, reduce_tree, substitute, to_text
from hybridmodels.expressions.builders import call, mul, neg, sub

from .arithmetic.custom import rational
from .arithmetic.floats import float_values
from .arithmetic.regions import INF, Fact, Range, Region
from .arithmetic.rewriting import write_out
from .claims import PROVED, REFUTED, UNKNOWN, Claim, Comparison, Verdict, exact_range, read_claim
from .dynamics import Dynamics, Given
from .endpoints import AREA, judge_endpoint
from .functions import BoxProver, is_about_a_function, learned_by_name, learned_range
from .methods.invariants import LieDerivative
from .methods.knowledge import ALWAYS, Knowledge, Proof
from .methods.signs import THOROUGH, prove
from .methods.witnesses import Paths, Witness
from .reasons import circumstances, limits_on, why_open, why_proved, witness_of
from .structure import law_verdict, stability_verdicts
from .wording import range_text

MAX_STATES = 200
_NOT_FOLLOWED = (
    "The model has events or algebraic states, and proofs do not follow its solutions through "
    "those. Claims on its constants, and on formulas over stated ranges, can be judged."
)


class Prover:
    """Judges claims about a model. Unless `thorough`, it tries only quick proofs and no solves."""

    def __init__(
        self, system: System, given: Given, paths: Paths | None = None, thorough: bool = True
    ) -> None:
        """Refuse a model that is too large, or whose assumptions contradict each other.

        `given` has the fitted values and the assumptions, and `paths` simulates a stochastic model.
        """
        if len(system.states) > MAX_STATES:
            raise ValueError(
                f"{system.source} has {len(system.states):,} states, and verify takes up to "
                f"{MAX_STATES}. Verify a part of the model."
            )
        self.dynamics, self.paths, self.thorough = Dynamics(system, given), paths, thorough
        self._given = given
        self._is_blind = bool(system.beside_rates)  # to the solutions, of which it knows only rates
        self.dynamics.space()  # refuses assumptions that contradict each other
        self._knowledge: dict[tuple[str, ...], Knowledge] = {}

    def knowledge(self, expressions: Sequence[Expr] = ()) -> Knowledge:
        """The cached facts that hold for all time, for use in a claim on these expressions.

        They assume that the constants by which the model or the expressions divide are above 0.
        """
        positive = tuple(
            sorted(self.dynamics.assumed_positive([*self.dynamics.expressions, *expressions]))
        )
        if positive not in self._knowledge:
            self._knowledge[positive] = Knowledge(
                self.dynamics, positive, self.paths, self.thorough
            )
        return self._knowledge[positive]

    def _reachable(self) -> Region:
        return self.dynamics.space() if self._is_blind else self.knowledge().everything()

    def read(self, text: str) -> Claim:
        """Read a claim about this model, and refuse one that could be taken in two ways."""
        system = self.dynamics.system
        claim = read_claim(text, [*self.dynamics.names, *system.endpoints])
        if self._sums_up(claim):
            if claim.domain or not claim.comparisons:
                raise ModelError(
                    f"The claim {text!r} is about a number that sums up a run. Compare that with a "
                    "limit, and give no range, as in 'peak(B, 0, 10) <= 1'."
                )
            return claim
        if claim.trend and claim.along == "t":
            functions = learned_by_name(system)
            own = [functions[name] for name in claim.names if name in functions]
            if own and text.split()[-1] != "t":
                raise ModelError(
                    f"The claim {text!r} does not say in what. Add 'in {own[0].inputs[0]}', or "
                    "'in t' for its course along a solution."
                )
        elif claim.trend:
            direct = [name for name in claim.names if name in system.states]
            if direct and claim.along not in system.depends(claim.expressions[0]):
                raise ModelError(
                    f"The claim {text!r} asks how the solution {direct[0]} depends on "
                    f"{claim.along}. A trend can be in time, or of a formula in one of its names."
                )
        needs_a_box = claim.domain and (claim.trend or claim.domain.keys() != {"t"})
        if needs_a_box and not is_about_a_function(claim, self.dynamics):
            raise ModelError(
                f"The claim {text!r} is about solutions, where only a comparison can have a range, "
                "and only of t. Assume the range of an input instead (--assume), or give a range "
                "to every state in it."
            )
        return claim

    def judge(self, claim: Claim) -> Verdict:
        """Judge a claim by the method for its kind: function, comparison, trend or bound."""
        dynamics = self.dynamics
        if self._is_blind and self._needs_solutions(claim):
            return Verdict(claim.text, UNKNOWN, _NOT_FOLLOWED, calculus=dynamics.calculus)
        if self._sums_up(claim):
            return replace(self._of_endpoints(claim), claim=claim.text, calculus=dynamics.calculus)
        trees = [write_out(expr, dynamics.meanings) for expr in claim.expressions]
        if is_about_a_function(claim, dynamics):
            return self.on_a_box(claim)
        if claim.comparisons:
            found = self._for_all_time(claim.text, claim.comparisons, claim.domain.get("t", ALWAYS))
        elif claim.trend:
            found = self._trend(claim, trees[0])
        else:
            found = self._bounded(claim, trees[0])
        return replace(found, calculus=dynamics.calculus)

    def _needs_solutions(self, claim: Claim) -> bool:
        """The start of an algebraic state counts, since the model has only a guess at it."""
        dynamics = self.dynamics
        if self._sums_up(claim) or not is_about_a_function(claim, dynamics):
            return True
        roots = {f"{state}(0)" for state in dynamics.system.algebraic_states}
        box = BoxProver(claim, dynamics, self._reachable)
        return box.follows_solutions or not roots.isdisjoint(claim.names)

    def _sums_up(self, claim: Claim) -> bool:
        named = self.dynamics.system.endpoints
        return any(map(has_endpoint, claim.expressions)) or not named.keys().isdisjoint(claim.names)

    def _of_endpoints(self, claim: Claim) -> Verdict:
        system, meanings = self.dynamics.system, dict[str, Expr]()
        starts = {call("value_at", Name(x), Num(0)): Name(f"{x}(0)") for x in system.states}

        def with_starts(node: Expr, args: list[Expr]) -> Expr:
            return starts.get(node, Call(node.op, tuple(args))) if isinstance(node, Call) else node

        for name, expr in system.endpoints.items():
            meanings[name] = substitute(reduce_tree(expr, with_starts), meanings)

        def moves(expr: Expr) -> bool:
            return not system.depends(expr).isdisjoint(("t", *system.states, *system.inputs))

        def during(comparison: Comparison, first: float, last: float, rate: Expr | None) -> Verdict:
            prover = self
            if rate is not None:
                if self.dynamics.calculus != "ode":
                    return Verdict("", UNKNOWN, "An area needs the calculus 'ode'.")
                wider = replace(
                    system, states=(*system.states, AREA), rates=system.rates | {AREA: rate}
                )
                prover = Prover(wider, self._given, self.paths, self.thorough)
            return prover._for_all_time("", [comparison], exact_range(first, last))

        found = []
        for left, relation, right in claim.comparisons:
            own = Comparison(substitute(left, meanings), relation, substitute(right, meanings))
            if has_endpoint(own.left) or has_endpoint(own.right):
                found.append(judge_endpoint(own, during, moves, system.fixed))
            else:
                found.append(during(own, 0.0, INF, None))
        if unproved := [each for each in found if not each.proved]:
            return next((each for each in unproved if each.verdict == REFUTED), unproved[0])
        assumed = tuple(dict.fromkeys(x for each in found for x in each.assumptions))
        return Verdict("", PROVED, " ".join(dict.fromkeys(x.reason for x in found)), None, assumed)

    def on_a_box(self, claim: Claim) -> Verdict:
        """Judge a claim about a function, over the ranges of its inputs."""
        box = BoxProver(claim, self.dynamics, self._reachable)
        found = box.judge()
        if found.proved and box.follows_solutions:
            found = self._proved(
                claim.text, found.reason, self.knowledge(), box.trees, box.positive
            )
        return replace(found, calculus=self.dynamics.calculus)

    def _proved(
        self,
        text: str,
        reason: str,
        known: Knowledge,
        trees: Sequence[Expr] = (),
        positive: Sequence[str] = (),
    ) -> Verdict:
        """The verdict `proved`, with the assumptions that the model and `trees` rest on."""
        positive = list(dict.fromkeys([*known.positive, *positive]))
        assumed = self.dynamics.assumptions([*self.dynamics.expressions, *trees], positive)
        return Verdict(text, PROVED, reason, assumptions=tuple(assumed))

    def _for_all_time(self, text: str, comparisons: Sequence[Comparison], window: Range) -> Verdict:
        """Judge comparisons that are to hold along every solution, during the `window` of time."""
        facts = [comparison.fact(self.dynamics.meanings) for comparison in comparisons]
        known = self.knowledge([fact.expr for fact in facts])
        proofs: dict[Fact, Proof] = {}
        attempts = {f: known.proofs(f, [g for g in facts if g != f], window) for f in facts}
        # Proofs and searches take turns, the cheaper first.
        for turn in range(3 if self.thorough else 1):
            for fact, comparison in zip(facts, comparisons):
                if fact in proofs:
                    continue
                if proof := next(attempts[fact]):
                    proofs[fact] = proof
                elif witness := self._search(known, _during(fact, window), turn):
                    return self._refuted(text, comparison, witness)
        if len(proofs) < len(attempts):
            return Verdict(text, UNKNOWN, why_open(facts, known))
        reasons = dict.fromkeys(why_proved(fact, proof, known) for fact, proof in proofs.items())
        return self._proved(text, " ".join(reasons), known, [fact.expr for fact in facts])

    def _search(self, known: Knowledge, fact: Fact, turn: int) -> Witness | None:
        """A counterexample to `fact`, or None, at an effort that grows with `turn`.

        Turn 0 tries the start and one simulation, turn 1 all simulations, and later turns nothing.
        """
        if not (self.dynamics.faithful and self.thorough):
            return None
        if turn == 0:
            return known.search.at_start(fact) or known.search.later(fact, most=1)
        return known.search.later(fact) if turn == 1 else None

    def _refuted(self, text: str, comparison: Comparison, witness: Witness) -> Verdict:
        """The verdict `refuted` on the claim `text`, with both sides' values at the witness."""
        dynamics = self.dynamics
        sides = [write_out(side, dynamics.meanings) for side in (comparison.left, comparison.right)]
        left, right = float_values(sides, witness.values | witness.now).tolist()
        details = witness_of(witness, dynamics) | {"left": left, "right": right}
        reason = f"At t = {witness.now['t']:.6g} the two sides are {left:.9g} and {right:.9g}"
        return Verdict(text, REFUTED, reason + circumstances(witness, dynamics), details)

    def _trend(self, claim: Claim, tree: Expr) -> Verdict:
        """Judge whether `tree` only rises, or only falls, in time along every solution."""
        dynamics, known = self.dynamics, self.knowledge([tree])
        rising = tree if claim.trend > 0 else neg(tree)
        discrete = dynamics.calculus == "discrete"
        # Loose, because a solution that slides along a switch feels the rates on both sides.
        region = replace(known.everything(), loose=not discrete)
        lie = LieDerivative(rising, dynamics, region)
        facts = [Fact(sub(lie.after_step(), rising) if discrete else lie.rate)]
        must_vanish = [lie.along(noise.change) for noise in dynamics.noises]
        for jump in dynamics.jumps:
            slope = lie.along({jump.state: Fraction(1)})
            if lie.linear:
                facts.append(Fact(mul(slope, jump.amount)))
            else:
                must_vanish.append(slope)
        no_other_change = lie.smooth and not any(map(region.expand, must_vanish))
        if no_other_change and all(prove(fact, region, THOROUGH) for fact in facts):
            way = "falls" if claim.trend > 0 else "rises"
            reason = f"It never {way} at any state that a solution can reach."
            return self._proved(claim.text, reason, known, [tree])
        if dynamics.faithful and (pair := known.search.reversal(rising)):
            values = [float(float_values([tree], m.values | m.now)[0]) for m in pair]
            times = [witness.now["t"] for witness in pair]
            details = witness_of(pair[1], dynamics) | {"times": times, "values": values}
            reason = " and ".join(f"{x:.9g} at t = {t:.6g}" for x, t in zip(values, times))
            reason = f"It is {reason}{circumstances(pair[1], dynamics)}"
            return Verdict(claim.text, REFUTED, reason, details)
        return Verdict(claim.text, UNKNOWN, why_open([Fact(tree)], known))

    def _bounded(self, claim: Claim, tree: Expr) -> Verdict:
        """Judge whether `tree` stays within limits for all time."""
        known, name = self.knowledge([tree]), to_text(claim.expressions[0])
        held, region = known.bounded, known.region
        span = region.span((name,)) if name in known.states else region.range_of(tree)
        if span and span.finite:
            return self._proved(claim.text, f"{range_text(name, span)} always.", known, [tree])
        parts = region.expand(tree).names
        if held.issuperset(parts):
            limit = "".join(f": {text}" for text in limits_on(parts, known)[-1:])
            reason = f"It is held between limits that depend on constants, starts or doses{limit}."
            return self._proved(claim.text, reason, known, [tree])
        return Verdict(claim.text, UNKNOWN, "No limit that holds for all time was found.")

    def structure(self) -> list[Verdict]:
        """The verdicts that need no claim: conservation, signs, bounds, ranges and stability."""
        dynamics = self.dynamics
        ranges = (learned_range(n, dynamics, self._reachable) for n in dynamics.system.learned)
        found: dict[str, Iterable[Verdict]]
        if self._is_blind:
            signs = (Verdict(f"{x} >= 0", UNKNOWN, _NOT_FOLLOWED) for x in dynamics.system.states)
            found = {"non-negativity": signs, "range": ranges}
        else:
            found = self._of_solutions(ranges)
        return [
            replace(verdict, calculus=dynamics.calculus, kind=kind)
            for kind, verdicts in found.items()
            for verdict in verdicts
        ]

    def _of_solutions(self, ranges: Iterable[Verdict]) -> dict[str, Iterable[Verdict]]:
        """The verdicts of `structure` by kind, with the `ranges` in their place."""
        known = self.knowledge()
        states = [Name(state) for state in known.states]
        return {
            "conservation": (law_verdict(law, known) for law in known.laws),
            "non-negativity": (
                self._for_all_time(f"{x.name} >= 0", [Comparison(x, ">=", Num(0))], ALWAYS)
                for x in states
            ),
            "boundedness": (
                self._bounded(Claim(f"{x.name} is bounded", subject=x), x) for x in states
            ),
            "range": ranges,
            "stability": stability_verdicts(known) if self.thorough else (),
        }


def _during(fact: Fact, window: Range) -> Fact:
    """The same fact, but true by definition outside the window."""
    expr = fact.expr
    true = Num(0 if fact.relation == "==" else 1)
    for op, end in (("<", window.lo), (">", window.hi)):
        if abs(end) < INF:
            expr = call("if", call(op, Name("t"), rational(end)), true, expr)
    return Fact(expr, fact.relation)
