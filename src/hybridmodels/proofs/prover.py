"""Verdicts on claims, and on the structure of a model."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from fractions import Fraction
from typing import Any

import numpy as np

from hybridmodels.equations import Expr, Name, Num, System, to_text

from .claims import PROVED, REFUTED, UNKNOWN, Claim, Comparison, Verdict, read_claim
from .functions import OnABox, is_about_a_function, learned_range
from .intervals import point
from .invariants import Motion
from .knowledge import Knowledge, Proof
from .regions import Fact, Region
from .runs import at
from .setting import Given, Setting
from .signs import THOROUGH, show
from .stability import Reduced, stack, steady_states
from .trees import add, mul, neg, numeric, rational, sub, variables, write_out
from .witnesses import Moment, Paths, settings, stand_in
from .wording import is_short, limit_text, range_text, values_text, weighted

MAX_STATES = 200


class Prover:
    """Unless `thorough`, it tries only the quick proofs and looks for no witness after time 0."""

    def __init__(
        self, system: System, given: Given, paths: Paths | None = None, thorough: bool = True
    ) -> None:
        if len(system.states) > MAX_STATES:
            raise ValueError(
                f"{system.source} has {len(system.states):,} states, and verify takes up to "
                f"{MAX_STATES}. Verify a part of the model."
            )
        self.setting, self.paths, self.thorough = Setting(system, given), paths, thorough
        self.setting.space()  # refuses assumptions that contradict each other
        self._knowledge: dict[tuple[str, ...], Knowledge] = {}

    def knowledge(self, expressions: Sequence[Expr] = ()) -> Knowledge:
        positive = tuple(sorted(self.setting.divisors([*self.setting.expressions, *expressions])))
        if positive not in self._knowledge:
            self._knowledge[positive] = Knowledge(self.setting, positive, self.paths, self.thorough)
        return self._knowledge[positive]

    def _reachable(self) -> Region:
        known = self.knowledge()
        return known.region if known.bounded else known.region

    def read(self, text: str) -> Claim:
        return read_claim(text, self.setting.names)

    def judge(self, claim: Claim) -> Verdict:
        setting = self.setting
        trees = [write_out(expr, setting.meanings) for expr in claim.expressions]
        still = claim.comparisons and setting.moving.isdisjoint(variables(*trees))
        if still or is_about_a_function(claim, setting):
            box = OnABox(claim, setting, self._reachable)
            found = box.judge()
            if found.proved and box.follows_solutions:
                found = self._proved(
                    claim.text, found.reason, self.knowledge(), trees, box.positive
                )
        elif claim.comparisons:
            found = self._for_all_time(claim.text, claim.comparisons)
        else:
            found = (self._trend if claim.trend else self._bounded)(claim, trees[0])
        return replace(found, calculus=setting.calculus)

    def _proved(
        self, text: str, reason: str, known: Knowledge, trees: Sequence[Expr] = (),
        positive: Sequence[str] = (),
    ) -> Verdict:  # fmt: skip
        positive = list(dict.fromkeys([*known.positive, *positive]))
        assumed = self.setting.assumptions([*self.setting.expressions, *trees], positive)
        return Verdict(text, PROVED, reason, None, tuple(assumed))

    def _for_all_time(self, text: str, comparisons: Sequence[Comparison]) -> Verdict:
        facts = [comparison.fact(self.setting.meanings) for comparison in comparisons]
        known = self.knowledge([fact.expr for fact in facts])
        search, proofs = known.search, {}
        attempts = {f: known.proofs(f, [other for other in facts if other != f]) for f in facts}
        # Proofs and searches take turns, the cheaper first.
        for runs in (1, None, 0) if self.thorough else (0,):
            for fact, comparison in zip(facts, comparisons):
                if fact not in proofs and (proof := next(attempts[fact])):
                    proofs[fact] = proof
                if fact in proofs or not self._is_faithful:
                    continue
                first = runs == 1 or not self.thorough
                moment = search.at_start(fact) if first else None
                if moment := moment or (search.later(fact, runs) if runs != 0 else None):
                    return self._refuted(text, comparison, moment)
        if len(proofs) == len(attempts):
            reasons = dict.fromkeys(self._reason(f, proof, known) for f, proof in proofs.items())
            return self._proved(text, " ".join(reasons), known, [fact.expr for fact in facts])
        return Verdict(text, UNKNOWN, self._doubt(facts, known))

    @property
    def _is_faithful(self) -> bool:
        """Whether a run in floats is a run of this very model."""
        return self.setting.given.learned.keys() <= self.setting.networks.keys()

    def _doubt(self, facts: Sequence[Fact], known: Knowledge) -> str:
        if not all(known.region.enclose(fact.expr).defined for fact in facts):
            return "It may be undefined, as by a division by zero. Try it multiplied out."
        rates = self.setting.field.items()
        hoped = known.region.given(Fact(Name(state)) for state, _ in rates)
        if broken := [state for state, rate in rates if not hoped.enclose(rate).defined]:
            return f"The rate of {broken[0]} may be undefined, as by a division by zero."
        if self.thorough and self._is_faithful:
            return "No proof was found, and no simulation broke it."
        return "No quick proof was found; verify tries harder." if self._is_faithful else (
            "No proof was found from the bounds of the learned functions alone."
        )  # fmt: skip

    def _reason(self, fact: Fact, proof: Proof, known: Knowledge) -> str:
        discrete, states = self.setting.calculus == "discrete", self.setting.field
        own = [name for name in variables(fact.expr) if name in states]
        texts = [limit_text(known.region.expand(h.expr), h.relation, states) for h in proof.helpers]
        if proof.way == "tube":
            return (
                f"It holds on a rigorous enclosure of the solution up to t = {proof.until:.3g}, "
                "and on a set that the solution cannot leave after that."
            )
        if proof.way == "invariant":
            kept = "every step keeps it" if discrete else "the rates never lead out of it"
            helped = f", since {' and '.join(filter(None, texts[:3]))}" if any(texts[:3]) else ""
            doses = " No dose breaks it." * bool(self.setting.jumps)
            return f"It holds at the start, and {kept}{helped}.{doses}"
        if not own:
            return "It follows from the ranges of its parts."
        if not texts:
            facts = [(f, p) for f, p in known.region.facts if not set(own).isdisjoint(p.names)]
            texts = [limit_text(p, f.relation, states) for f, p in facts[:2]]
        texts += [range_text(name, known.region.span((name,))) for name in own[:3]]
        listed = "; ".join(dict.fromkeys(filter(None, texts)))
        when = "at every step" if discrete else "for all time"
        return f"It follows from what is proved {when}{': ' * bool(listed)}{listed}."

    def _refuted(self, text: str, comparison: Comparison, moment: Moment) -> Verdict:
        setting, values = self.setting, moment.values | moment.now
        sides = [write_out(side, setting.meanings) for side in (comparison.left, comparison.right)]
        left, right = numeric(sides, [], values)([]).tolist()
        witness = self._witness(moment) | {"left": left, "right": right}
        reason = f"At t = {moment.now['t']:.6g} the two sides are {left:.9g} and {right:.9g}"
        return Verdict(text, REFUTED, reason + self._circumstances(moment), witness)

    def _witness(self, moment: Moment) -> dict[str, Any]:
        states = {name: x for name, x in moment.now.items() if name != "t"}
        witness = {"time": moment.now["t"], "set": settings(self.setting, moment.values)}
        text = stand_in(self.setting, moment.values)
        return (
            witness | (moment.path or {}) | ({"model": text} if text else {}) | {"states": states}
        )

    def _circumstances(self, moment: Moment) -> str:
        setting = self.setting
        used = variables(*setting.expressions)
        chosen = settings(setting, moment.values)
        chosen |= {n: moment.values[n] for n in setting.system.learned if n in moment.values}
        chosen = {name: x for name, x in chosen.items() if name in used} or chosen
        path = f" on path {moment.path['path']}" if moment.path else ""
        loose = [
            n
            for n in setting.system.inputs
            if chosen.get(n, 0) < 0 and n not in setting.given.inputs
        ]
        hint = f" If {loose[0]} is never negative, assume '{loose[0]} >= 0'." if loose else ""
        return f"{path}{', with ' * bool(chosen)}{values_text(chosen)}.{hint}"

    def _trend(self, claim: Claim, tree: Expr) -> Verdict:
        """In time, along every solution."""
        setting, known = self.setting, self.knowledge([tree])
        known.bounded, known.deepen()
        rising = tree if claim.trend > 0 else neg(tree)
        motion, one = Motion(rising, setting, known.region), Fraction(1)
        change = sub(motion.after_step(), rising) if setting.calculus == "discrete" else motion.rate
        facts = [Fact(change)]
        facts += [Fact(motion.along(noise.change), "==") for noise in setting.noises]
        for jump in setting.jumps:
            slope = motion.along({jump.state: one})
            facts.append(Fact(mul(slope, jump.amount)) if motion.linear else Fact(slope, "=="))
        if motion.smooth and all(show(fact, known.region, THOROUGH) for fact in facts):
            way = "falls" if claim.trend > 0 else "rises"
            reason = f"It never {way} at any state that a solution can reach."
            return self._proved(claim.text, reason, known, [tree])
        if self._is_faithful and (pair := known.search.reversal(rising)):
            values = [float(numeric([tree], [], m.values | m.now)([])[0]) for m in pair]
            times = [moment.now["t"] for moment in pair]
            witness = self._witness(pair[1]) | {"times": times, "values": values}
            reason = " and ".join(f"{x:.9g} at t = {t:.6g}" for x, t in zip(values, times))
            reason = f"It is {reason}{self._circumstances(pair[1])}"
            return Verdict(claim.text, REFUTED, reason, witness)
        return Verdict(claim.text, UNKNOWN, self._doubt([Fact(tree)], known))

    def _bounded(self, claim: Claim, tree: Expr) -> Verdict:
        known, states = self.knowledge([tree]), self.setting.field
        held, span = known.bounded, known.region.range_of(tree)
        name = to_text(claim.expressions[0])
        span = known.region.span((name,)) if name in states else span
        if span and span.finite:
            return self._proved(claim.text, f"{range_text(name, span)} always.", known, [tree])
        poly = known.region.expand(tree)
        if held.issuperset(poly.names):
            facts = [
                (f, p) for f, p in known.region.facts if not set(poly.names).isdisjoint(p.names)
            ]
            texts = [text for f, p in facts if (text := limit_text(p, f.relation, states))]
            limit = f": {texts[-1]}" if texts else ""
            reason = f"It is held between limits that depend on constants, starts or doses{limit}."
            return self._proved(claim.text, reason, known, [tree])
        return Verdict(claim.text, UNKNOWN, "No limit that holds for all time was found.")

    def structure(self) -> list[Verdict]:
        """What is reported unasked."""
        setting, known = self.setting, self.knowledge()
        found = [replace(self._law(law, known), kind="conservation") for law in known.laws]
        for state in setting.system.states:
            text = f"{state} >= 0"
            if known.region.span((state,)).lo >= 0:
                discrete = setting.calculus == "discrete"
                why = "no step takes it below 0" if discrete else "it cannot fall once it is 0"
                verdict = self._proved(text, f"It starts at 0 or above, and {why}.", known)
            else:
                verdict = self._for_all_time(text, [Comparison(Name(state), ">=", Num(0))])
            found.append(replace(verdict, kind="non-negativity"))
        for state in setting.system.states:
            claim = Claim(f"{state} is bounded", subject=Name(state))
            found.append(replace(self._bounded(claim, Name(state)), kind="boundedness"))
        found += [learned_range(name, setting, self._reachable) for name in setting.system.learned]
        found += self._stability(known) if self.thorough and self._is_faithful else ()
        return [replace(verdict, calculus=setting.calculus) for verdict in found]

    def _law(self, law: dict[str, Fraction], known: Knowledge) -> Verdict:
        setting = self.setting
        total = weighted({Name(state): c for state, c in law.items()})
        reason = "Its terms cancel exactly, whatever the rates."
        if any(jump.state in law for jump in setting.jumps):
            return Verdict(f"{total} is conserved between doses", PROVED, reason)
        starts = {s: setting.system.initial[s] for s in law if s in setting.system.initial}
        start = add(*(mul(rational(law[s]), setting.starts[s]) for s in starts))
        if is_short(number := Region({}).expand(start).number):
            return Verdict(f"{total} == {to_text(Num(float(number or 0)))}", PROVED, reason)
        terms: dict[Expr, Fraction] = {}
        for state, expr in starts.items():
            steady = setting.moving.isdisjoint(setting.system.depends(expr))
            term = expr if steady and not isinstance(expr, Num) else Name(f"{state}(0)")
            terms[term] = terms.get(term, 0) + law[state]
        assumed = [n for n in setting.assumptions([start]) if n.startswith("the input")]
        return Verdict(f"{total} == {weighted(terms)}", PROVED, reason, None, tuple(assumed))

    def _stability(self, known: Knowledge) -> Iterator[Verdict]:
        setting, states = self.setting, self.setting.system.states
        unfitted = setting.system.learned.keys() - setting.networks.keys()
        run = None if unfitted or known.field.timed else next(known.search.runs(), None)
        if run is None or not np.isfinite(run.states).all():
            return
        space, rows = at(run.values), run.states
        first = stack([space.enclose(setting.starts[state]) for state in states])
        reduced = Reduced(known.field, known.laws, space, point(rows[-1]) if run.doses else first)
        size = np.abs(rows[: max(1, len(rows) // 3)] if not run.complete else rows).max(0)
        size = np.where(size > 0, size, size.max() or 1.0)
        signs = np.array([known.region.span((state,)).lo >= 0 for state in states])
        shares = np.random.default_rng(0).uniform(
            signs - 1.0, 1, (8 if len(states) < 13 else 0, len(states))
        )
        guesses = [rows[-1], rows[0], 0 * size, *(2 * shares * size)]
        slope = numeric(setting.field.values(), states, run.values)
        chosen = settings(setting, run.values)
        assumed = (f"{values_text(chosen, 100)}, held constant",) * bool(chosen)
        assumed += ("the constants have their fitted values",) * bool(setting.given.constants)
        assumed += ("conserved sums keep their totals",) * bool(known.laws)
        doubtful = 0
        for x, exists, stable in steady_states(reduced, slope, guesses, size):
            if (
                (x[signs] < -1e-6 * size[signs]).any()
                or ((doubtful := doubtful + (not exists)) > 1
                and not exists)
            ):
                continue
            x = np.where(signs, np.maximum(x, 0), x)
            text = f"the steady state near {values_text(dict(zip(states, x.tolist())))} is "
            text += "unstable" if stable is False else "locally stable"
            if stable is None:
                reason = "Its linearisation does not decide: it is neutral, or a rate has a kink."
                yield Verdict(text, UNKNOWN, reason, kind="stability")
            else:
                reason = "It exists by Krawczyk's test, and a Lyapunov matrix settles its Jacobian."
                at_values = f" This is for {values_text(chosen)}." if chosen else ""
                yield Verdict(text, PROVED, reason + at_values, None, assumed, kind="stability")
