"""What is known to hold for all time, and the ways to add a fact to it."""

import warnings
from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import replace
from fractions import Fraction
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from hybridmodels.expressions import Name, Num, names
from hybridmodels.expressions.builders import ZERO, add, neg, sub
from hybridmodels.expressions.polynomials import decimal
from hybridmodels.proofs.arithmetic.interval import Interval, between
from hybridmodels.proofs.arithmetic.regions import INF, Fact, Range, Region
from hybridmodels.proofs.arithmetic.rewriting import last_arguments
from hybridmodels.proofs.dynamics import Dynamics

from .float_solutions import FloatSolution, solve
from .invariants import Induction, LieDerivative, bounded, dose_totals
from .signs import ALGEBRAIC, QUICK, THOROUGH, prove
from .stability import ReducedSystem, VectorField
from .sums import MOST_STATES_FOR_PROGRAMS, LinearBounds, conservation_laws, energies, without_doses
from .tubes import Tube, enclose_run
from .witnesses import Paths, WitnessSearch

_FEW = 12  # states, up to which the costlier guesses are made
_SHARES = (0.9, 0.6, 0.3, 1.0)  # of a tube, after which the other proofs try to take over
_MOST_CAPACITIES = 20  # guesses that a constant is a state's ceiling
_BOX_RUNS = 4  # simulations around which boxes are guessed
_BOX_MARGINS = (0.0, 0.02, 0.3, 3.0)  # of the least and the greatest value in those
_TUBE_ROWS, _MOST_ROWS_IN_A_STEP = 4000, 12  # more rows make a tube thinner, and slower to check
ALWAYS = Range()


class Proof(NamedTuple):
    """How a fact was proved: with the help of which others, and until when a tube held it."""

    way: Literal["follows", "invariant", "tube"]
    helpers: Sequence[Fact] = ()
    until: float = 0.0


class _Enclosed(NamedTuple):
    """A solution in floats, and the tube around it, which has at least one step."""

    run: FloatSolution
    tube: Tube


class Knowledge:
    """Grows `region`, which holds every solution at every time, by facts that it proves.

    It starts from conservation laws and signs. `positive` names the constants that are taken to be
    above 0. Unless `thorough`, nothing is simulated.
    """

    def __init__(
        self,
        dynamics: Dynamics,
        positive: Sequence[str],
        simulate_paths: Paths | None,
        thorough: bool,
    ) -> None:
        """Prove the first facts: conservation laws, limits on doses, and that states stay >= 0.

        `positive` names the constants and inputs that are assumed above 0. `simulate_paths` gives
        random paths of a stochastic model, among which counterexamples are sought.
        """
        self.dynamics, self.positive, self.thorough = dynamics, positive, thorough
        self.states = dynamics.system.states
        self.space = dynamics.space(positive)  # limits only the constants and inputs
        self.region = self.space  # gains each fact about the states that is proved
        self.induction = Induction(dynamics, self.space, dynamics.starts | {"t": ZERO})
        self.search = WitnessSearch(dynamics, self.space, simulate_paths)
        # `QUICK` adds a short bisection to the algebra that is all that `ALGEBRAIC` allows.
        self.effort = QUICK if thorough else ALGEBRAIC
        self._deepened = False  # whether `deepen` has run

        laws = conservation_laws(dynamics)
        conserved = [without_doses(dynamics, law) for law in laws]
        conservation = [
            Fact(sub(s, self.induction.at_start(Fact(s)).expr), "==") for s in conserved
        ]
        proved = self._learn(conservation)
        self.laws = [law for law, fact in zip(laws, conservation) if fact in proved]
        self.region = self.region.given(dose_totals(dynamics, self.region))
        # A rate that divides by a state, such as a volume, is defined once that never falls.
        divisors = set(last_arguments(dynamics.field.values(), "/"))
        volumes = [state for state in self.states if Name(state) in divisors]
        if volumes:
            self._learn([Fact(sub(Name(state), dynamics.starts[state])) for state in volumes])
        non_negative = [Fact(Name(state), ">=") for state in self.states]
        if len(self._learn(non_negative)) < len(non_negative):
            # Some amounts stay positive only while others stay small.
            non_negative = [
                s for s in non_negative if prove(self.induction.at_start(s), self.space, ALGEBRAIC)
            ]
            self._learn(
                [*non_negative, *self._ceilings(self.region.given(non_negative), leaky=False)]
            )
        # Again, since a dose's amount may read states whose signs are known only now.
        self.region = self.region.given(dose_totals(dynamics, self.region))

    def _learn(self, candidates: Sequence[Fact]) -> list[Fact]:
        """Add to `region` the candidates that are proved for all time, and return them."""
        kept = self.induction.keep(candidates, self.region, self.effort)
        if kept:
            self.region = self.region.given(kept)
        return kept

    def _ceilings(self, assumed: Region, leaky: bool) -> list[Fact]:
        """Guess upper limits for the states that lack one on `assumed`: on their sum and each.

        With `leaky`, a guess is a weighted sum that decays towards a number, and otherwise one that
        never grows. Single states are left out if there are many.
        """
        ceilings, limited = LinearBounds(self.induction, assumed), bounded(self.dynamics, assumed)
        unlimited = [s for s in self.states if s not in limited and assumed.span((s,)).hi == INF]
        if not unlimited or len(self.states) > MOST_STATES_FOR_PROGRAMS:
            return []
        together = ceilings.over(dict.fromkeys(unlimited, Fraction(1)), leaky)
        if len(unlimited) == 1 or (together and len(unlimited) > _FEW) or len(unlimited) > 3 * _FEW:
            return together
        return together + [f for s in unlimited for f in ceilings.over({s: Fraction(1)}, leaky)]

    @cached_property
    def bounded(self) -> set[str]:
        """The states that stay within limits. Asking adds those limits to `region`."""
        for leaky in (False, True, True):  # twice, as one ceiling may make the next provable
            self._learn(self._ceilings(self.region, leaky))
        for attempt in (self._learn_capacities, self.deepen, self._learn_from_tube):
            if len(bounded(self.dynamics, self.region)) < len(self.states) <= _FEW:
                attempt()
        return bounded(self.dynamics, self.region)

    def _learn_capacities(self) -> None:
        """Add each `state <= start + K` that can be proved, for constants K in that state's rate.

        That finds a carrying capacity, as in logistic growth.
        """
        starts, steady = self.dynamics.starts, self.space.ranges.keys() - self.dynamics.moving
        guesses = [
            Fact(sub(add(starts[state], Name(name)), Name(state)))
            for state, rate in self.dynamics.field.items()
            for name in names(rate)
            if name in steady and name not in self.space.values
        ]
        self.region = self.region.given(
            self.induction.keep(guesses[:_MOST_CAPACITIES], self.region, ALGEBRAIC)
        )

    def _learn_from_tube(self) -> None:
        """Try to prove |x| <= limit for each unbounded state x, and add it to `region`.

        The limit is twice the greatest |x| in the tube, the rigorous enclosure of the simulated
        solution.
        """
        limited = bounded(self.dynamics, self.region)
        if not self.thorough or self._enclosed is None:
            return
        for state, size in zip(self.states, abs(self._enclosed.tube.states).hi.max(0)):
            limit, x = Num(float(f"{2 * min(size, 1e200):.1e}")), Name(state)
            facts = [] if state in limited else [Fact(sub(limit, x)), Fact(add(limit, x))]
            if not all(self._by_tube(fact) for fact in facts):
                return
            self.region = self.region.given(facts)

    def deepen(self) -> None:
        """Add to `region` those of the costlier guesses that can be proved. It runs only once.

        The guesses are that a state is > 0 or <= 0, that a quadratic is conserved, and that the
        states stay in a box around their simulations.
        """
        if self._deepened or not self.thorough or len(self.states) > _FEW:
            return
        self._deepened = True
        self._learn([Fact(Name(state), ">") for state in self.states])
        self._learn([Fact(neg(Name(state))) for state in self.states])
        conserved = [Fact(e) for e in energies(self.dynamics, self.space)]
        self._learn([Fact(sub(f.expr, self.induction.at_start(f).expr), "==") for f in conserved])
        rows = [
            run.states for run in self.search.runs(_BOX_RUNS) if np.abs(run.states).max() < 1e50
        ]
        if rows and self._is_finite:
            self._learn(self._boxes(np.concatenate(rows), self.region))

    def everything(self) -> Region:
        """`region`, with all that can be found without a claim to aim at."""
        _ = self.bounded  # computing it adds limits to `region`
        self.deepen()
        return self.region

    @cached_property
    def _is_finite(self) -> bool:
        """Whether every constant and input has a finite range."""
        used = set(names(*self.dynamics.expressions)) - {"t", *self.dynamics.states}
        return all(self.space.span((name,)).finite for name in used)

    def _boxes(self, rows: np.ndarray, known: Region) -> list[Fact]:
        """Guess limits on each state, at several margins around simulated `rows` [rows, states].

        Only those that are tighter than the region `known` are returned. None is proved yet.
        """
        found = []
        for state, lo, hi in zip(self.states, rows.min(0), rows.max(0)):
            span, x = known.span((state,)), Name(state)
            for margin in _BOX_MARGINS:
                below, above = lo - margin * abs(lo), hi + margin * abs(hi)
                below, above = (Num(float(f"{end:.4g}")) for end in (below, above))
                if decimal(below.value) > span.lo:
                    found.append(Fact(sub(x, below)))
                if decimal(above.value) < span.hi:
                    found.append(Fact(sub(above, x)))
        return list(dict.fromkeys(found))

    def proofs(self, fact: Fact, others: Sequence[Fact], window: Range) -> Iterator[Proof | None]:
        """Try ever costlier ways to prove `fact`, and yield a `Proof` or None after each.

        The caller can so look for a counterexample in between. The fact need only hold during the
        `window` of time. `others` are the other parts of the claim, which may be proved along with
        it.
        """
        follows = prove(fact, self.region, self.effort)
        yield Proof("follows") if follows else self._by_invariants(fact, others, leaky=False)
        proof = self._by_invariants(fact, others, leaky=True)
        yield proof or (self._by_tube(fact, window) if fact.relation != "==" else None)
        if prove(fact, self.everything(), THOROUGH):
            yield Proof("follows")
        kept = self.induction.keep([fact, *others], self.region, THOROUGH)
        yield Proof("invariant") if fact in kept else None

    def _by_invariants(
        self,
        fact: Fact,
        others: Sequence[Fact],
        leaky: bool,
        later: tuple[Induction, Region] | None = None,
    ) -> Proof | None:
        """Prove the fact as an invariant, or from an invariant limit on a weighted sum of states.

        `others` are proved along with it. With `leaky` the sum decays towards a number, and
        otherwise it never grows. `later` is an induction that starts after time 0, with the region
        that holds from then on.
        """
        induction, known = later or (self.induction, self.region)
        if not leaky and fact in induction.keep([fact, *others], known, self.effort):
            return Proof("invariant")
        lie = LieDerivative(fact.expr, induction.dynamics, known)
        states_read = [state for state in self.states if state in lie.slopes]
        wanted = [{state: Fraction(sign)} for state in states_read[:_FEW] for sign in (1, -1)]
        if lie.linear:
            wanted = [{state: -(lie.weights[state] or Fraction(0)) for state in states_read}]
        ceilings = LinearBounds(induction, known)
        guesses = [guess for weights in wanted for guess in ceilings.over(weights, leaky)]
        helpers = induction.keep([*guesses, *others, fact], known, self.effort) if guesses else []
        if fact in helpers:
            return Proof("invariant", [h for h in helpers if h in guesses])
        if helpers and prove(fact, known.given(helpers), self.effort):
            return Proof("follows", helpers)
        return None

    @cached_property
    def field(self) -> VectorField:
        return VectorField(self.dynamics)

    @cached_property
    def _enclosed(self) -> _Enclosed | None:
        """A simulation and a rigorous tube around it that holds every true solution, or None.

        It needs finite ranges for the constants and inputs, exactly known dose times, and few
        states.
        """
        dynamics, space = self.dynamics, self.space
        times = [space.expand(time).number for jump in dynamics.jumps for time in jump.times]
        dose_times_known = all(jump.times for jump in dynamics.jumps) and None not in times
        rough = next(self.search.runs(), None) if self._is_finite and dose_times_known else None
        if rough is None or len(self.states) > 3 * _FEW or len(rough.times) < 2:
            return None
        points = min(_MOST_ROWS_IN_A_STEP, max(2, _TUBE_ROWS // len(rough.times)))
        run = solve(dynamics, rough.values, points=points)
        doses_are_exact = [float(t or 0) for t in times] == [t for t, _ in run.doses]
        if dynamics.calculus == "ode" and not doses_are_exact:
            return None
        try:
            with np.errstate(all="ignore"):
                tube = enclose_run(self.field, space, run)
        except np.linalg.LinAlgError:
            return None
        return _Enclosed(run, tube) if len(tube.times.lo) else None

    def _by_tube(self, fact: Fact, window: Range = ALWAYS) -> Proof | None:
        """Prove that the fact holds during the `window` of time from the tube, or return None.

        The tube encloses the solution rigorously for a finite time. If it ends before the window
        does, the fact must hold on it up to some step past the last dose, and be proved from that
        step on.
        """
        if self._enclosed is None:
            return None
        run, tube = self._enclosed
        spans = [self.region.interval(state) for state in self.states]
        states = tube.states.clip(*np.array([(s.lo, s.hi) for s in spans]).T)
        [value] = self.field.over([fact.expr], self.space, states, tube.times)
        during = between(window.lo, window.hi)
        holds = value.above_zero(fact.relation == ">") | (tube.times.hi < during.lo)
        holds = np.logical_and.accumulate(holds)
        if (tube.times.lo > during.hi).any() and holds[tube.times.lo <= during.hi].all():
            return Proof("tube", until=INF)
        last_dose = max((time for time, _ in run.doses), default=-INF)
        rows = np.flatnonzero(holds & (tube.times.lo > last_dose))
        for row in dict.fromkeys(rows[int(s * (len(rows) - 1))] for s in _SHARES if len(rows)):
            if self._holds_from(fact, tube.ends[row], tube.times[row], run.states[-1]):
                return Proof("tube", until=float(tube.times.hi[row]))
        return None

    def _holds_from(self, fact: Fact, box: Interval, time: Interval, last: np.ndarray) -> bool:
        """Whether the fact is proved for ever after `time`, past all doses, from states in `box`.

        It tries a trapping region around a stable steady state, and then an induction that starts
        from the box. `last` is where the simulation ended, which is the guess at that steady state.
        """
        since = _as_range(time)
        known = replace(self.region, ranges={**self.region.ranges, "t": Range(since.lo)})

        def within(box: Interval) -> dict[str, Range]:
            return {s: _as_range(box[i]).meet(known.span((s,))) for i, s in enumerate(self.states)}

        if not self.field.timed and self.dynamics.varying.isdisjoint(names(*self.field.rates)):
            reduced = ReducedSystem(self.field, self.laws, self.space, box)
            try:
                with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
                    trap = reduced.trap(box, last[reduced.free]) if reduced.free else box
            except ValueError:  # a singular or undefined Jacobian
                trap = None
            if trap and prove(fact, replace(known, ranges={**known.ranges, **within(trap)})):
                return True
        undosed = copy(self.dynamics)
        undosed.jumps = []
        spans = within(box) | {"t": since}
        starts = {name: Name(f"{name} then") for name in spans}
        start_ranges = {starts[name].name: span for name, span in spans.items()}
        space = replace(self.space, ranges={**self.space.ranges, **start_ranges})
        known = replace(known, ranges={**known.ranges, **start_ranges})
        later = Induction(undosed, space, starts), known
        return any(self._by_invariants(fact, (), leaky, later) for leaky in (False, True))


def _as_range(x: Interval) -> Range:
    """The interval with exact ends, or all reals unless it is finite."""
    lo, hi = float(x.lo), float(x.hi)
    return Range(Fraction(lo), Fraction(hi)) if np.isfinite([lo, hi]).all() else Range()
