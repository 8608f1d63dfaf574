"""What a proof is about: the equations that the solver really gets, and what may vary in them."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from functools import cached_property
from typing import NamedTuple

from hybridmodels.equations import Dose, ModelError, Reaction, System
from hybridmodels.expressions import Expr, Name, Num, fold, is_call, names, nodes
from hybridmodels.expressions.builders import ONE, ZERO, add, call, mul, sub
from hybridmodels.expressions.printing import number_text
from hybridmodels.models.gates import is_learned

from .arithmetic.custom import UNDEFINED, fading, rational
from .arithmetic.learned_functions import PredictorOutput
from .arithmetic.regions import INF, Fact, Range, Region
from .arithmetic.rewriting import last_arguments, write_out
from .claims import exact_range, read_claim
from .methods.signs import prove

NON_NEGATIVE, POSITIVE = Range(Fraction(0)), Range(Fraction(0), INF, True)
Span = tuple[float, float]


@dataclass(frozen=True)
class Given:
    """What is known beyond the text. Whatever is left out may take any value in its range."""

    calculus: str = "ode"
    dt: float | None = None
    system_size: float | None = None
    constants: Mapping[str, Span] = field(default_factory=dict)
    local: Collection[str] = ()  # the constants that were fitted for each experiment
    learned: Mapping[str, PredictorOutput] = field(default_factory=dict)
    vanishing: Mapping[str, Sequence[str]] = field(default_factory=dict)  # inputs, by function
    gates: Mapping[str, float | None] = field(default_factory=dict)  # None for a width still open
    inputs: Mapping[str, Span] = field(default_factory=dict)
    steady: Collection[str] = ()  # the inputs that were constant in every experiment
    assume: Sequence[str] = ()
    hidden: bool = False  # whether some constant is the user's own code


class Flux(NamedTuple):
    """The states gain `change` times `rate`."""

    rate: Expr
    change: Mapping[str, Fraction]


class DoseJump(NamedTuple):
    """A dose. The extra state `total` adds up what it has given so far."""

    state: str
    total: str
    amount: Expr
    times: tuple[Expr, ...]  # none if a column gives them
    at_once: float  # how many of it can fall on one time


class Dynamics:
    """dx/dt = the sum of `fluxes`, plus `noises` and `jumps`, from `starts`.

    In all of these, definitions and fitted networks are written out, as `meanings` has them.
    `ranges` holds the range of every name but the states. `varying` are the inputs and unfitted
    functions that may change in time, and `moving` adds time and the states to those.

    A function that is no fitted network is a name with a range, which `levels` gives. If it
    vanishes with an input x, it is that name times x / (x + width), for any positive width.
    """

    def __init__(self, system: System, given: Given) -> None:
        """Write out the equations of `system`, and set each name's range from what is `given`."""
        self.system, self.given, self.calculus = system, given, given.calculus
        self.ranges: dict[str, Range] = {"t": NON_NEGATIVE}
        self.notes: dict[str, str] = {}  # the assumption that goes with each name
        self.initial_of: dict[str, str] = {}  # for a varying name, the name of its value at time 0
        self.widths: set[str] = set()  # the names of those of gates and of vanishing functions
        self.networks = {name: f for name, f in given.learned.items() if f.tree({}) is not None}
        self.levels = {
            name: f"level of {name}" if given.vanishing.get(name) else name
            for name in system.learned
            if name not in self.networks
        }
        # Whether a simulation can refute a claim: no part is code that cannot be run here, and
        # the learned functions are all fitted or all still free.
        self.faithful = not given.hidden and (
            not given.learned or self.networks.keys() == system.learned.keys()
        )
        self.meanings = self.meanings_but(())
        self.varying = self._describe_inputs() | self._describe_unknowns()
        self.starts = {
            state: self._at_start(write_out(system.initial.get(state, ZERO), self.meanings))
            for state in system.states
        }
        self.meanings |= {f"{state}(0)": start for state, start in self.starts.items()}
        self.jumps = [self._jump(i) for i in range(len(system.doses))]
        self.starts |= {jump.total: ZERO for jump in self.jumps}
        self.states = tuple(self.starts)
        self.moving = frozenset({"t", *self.states, *self.varying})
        self.assumed = self._read_assumptions()
        self.fluxes, self.noises = self._fluxes_and_noises()
        self.expressions = [*self.starts.values(), *(j.amount for j in self.jumps)]
        self.expressions += [flux.rate for flux in (*self.fluxes, *self.noises)]
        self.expressions += [time for jump in self.jumps for time in jump.times]

    def meanings_but(self, cut: Collection[str]) -> dict[str, Expr]:
        """Each definition and fitted network, written out in terms of states, constants and inputs.

        Those in `cut` stay plain names, also inside the others. The search is depth first, so each
        is written out after all that it reads.
        """
        system, found = self.system, {}
        functions = [name for name in system.learned if self.levels.get(name) != name]
        for root in (*system.definitions, *functions):
            stack = [root]
            while stack:
                name = stack[-1]
                definition = system.definitions.get(name)
                needs = system.learned[name].inputs if definition is None else names(definition)
                needs = [n for n in needs if n in system.definitions or n in functions]
                missing = [n for n in needs if n not in found]
                if missing:
                    stack += missing
                    continue
                if stack.pop() in found:
                    continue
                if name in cut:
                    found[name] = Name(name)
                elif definition is not None:
                    found[name] = write_out(definition, found)
                elif name in self.networks:
                    found[name] = self.networks[name].tree(found)
                else:
                    widths = self.fading_widths(name).items()
                    factors = [fading(found.get(key, Name(key)), Name(w)) for key, w in widths]
                    found[name] = mul(Name(self.levels[name]), *factors)
        return found

    def fading_widths(self, function: str) -> dict[str, str]:
        """For each input that a function in `levels` vanishes with, the name of its width."""
        keys = self.given.vanishing.get(function, ())
        return {key: f"width of {function} in {key}" for key in keys}

    def _describe_inputs(self) -> set[str]:
        """Fill in `ranges` and `notes` for each input, and return those that may change with time.

        The range is that in the data. Without data it is unlimited, except that an input is at
        least 0 if it sets a start or a dose, and at least 1 K if it is a temperature.
        """
        system, given = self.system, self.given
        in_starts = {name for expr in system.initial.values() for name in system.depends(expr)}
        in_doses = {name for dose in system.doses for name in system.depends(dose.amount)}
        dose_columns = {dose.column for dose in system.doses}
        stated = [c for text in given.assume for c in read_claim(text, None).comparisons]
        assumed = Region({}).given(c.fact(self.meanings) for c in stated).ranges
        floors = dict.fromkeys(in_starts | in_doses, 0.0) | self._kelvin_floors()
        varying = set()
        for name in system.inputs:
            in_data = name in given.inputs
            lo, hi = given.inputs.get(name, (floors.get(name, -INF), INF))
            assumed_range = assumed.get(
                name, Range()
            )  # an end that is assumed replaces the usual one
            lo = lo if assumed_range.lo == -INF and lo <= assumed_range.hi else -INF
            hi = hi if assumed_range.hi == INF and hi >= assumed_range.lo else INF
            self.ranges[name] = exact_range(lo, hi)
            notes = []
            if (lo, hi) != (-INF, INF):
                notes.append(_between(lo, hi) + (" as in the data" if in_data else ""))
            if name in (given.steady if in_data else in_starts) and name not in dose_columns:
                notes.append("is constant within an experiment")
            else:
                varying.add(name)
            if notes:
                self.notes[name] = f"the input {name} {' and '.join(notes)}"
        return varying

    def _kelvin_floors(self) -> dict[str, float]:
        """The least value of each name for which the temperatures of `arrhenius` reach 1 K."""
        found = {}
        calls = [node for node in nodes(*self.system.expressions()) if is_call(node, "arrhenius")]
        for temperature in (arg for node in calls for arg in node.args[2:]):
            warm = Region({}).given([Fact(sub(write_out(temperature, self.meanings), ONE))])
            found |= {name: float(span.lo) for name, span in warm.ranges.items()}
        return found

    def _describe_unknowns(self) -> set[str]:
        """Give each constant and unfitted function its range and note, and return the `levels`."""
        for name, constant in self.system.constants.items():
            ends = self.given.constants.get(name, (constant.lower, constant.upper))
            self.ranges[name] = exact_range(*ends)
            self.notes[name] = f"{name} {_between(*ends)}"
        for name, level in self.levels.items():
            function, widths = self.system.learned[name], self.fading_widths(name)
            self.ranges[level] = exact_range(function.lower, function.upper)
            self.notes[level] = f"{name} {_between(function.lower, function.upper)}"
            if widths:
                self.notes[level] += f", and falls to 0 with {' and with '.join(widths)}"
            self.ranges |= dict.fromkeys(widths.values(), POSITIVE)
            self.widths.update(widths.values())
        return set(self.levels.values())

    def _at_start(self, expr: Expr) -> Expr:
        """`expr` at time 0. Each name that varies gets a second name, for its value then."""
        meanings: dict[str, Expr] = {"t": ZERO}
        for name in names(expr):
            if name in self.varying:
                initial = self.initial_of.setdefault(name, f"{name} at 0")
                self.ranges[initial] = self.ranges[name]
                meanings[name] = Name(initial)
        return write_out(expr, meanings)

    def _jump(self, i: int) -> DoseJump:
        """Dose number i of the system, with its amount and times written out."""
        dose = self.system.doses[i]
        times = tuple(self._at_start(write_out(time, self.meanings)) for time in dose.times)
        amount = write_out(dose.amount, self.meanings)
        return DoseJump(dose.state, f"doses {i}", amount, times, self._most_at_once(dose))

    def _most_at_once(self, dose: Dose) -> float:
        """How many of this dose's times may coincide: 1 if they are known to differ, else all.

        There is no limit if a column of the data gives the times.
        """
        if dose.column:
            return INF
        values = [fold(time, self.system.fixed) for time in dose.times]
        known = [value for value in values if value is not None]
        if self.calculus == "discrete":  # each is given at the nearest step
            known = [round(time / (self.given.dt or 1)) for time in known]
        return 1 if len(set(known)) == len(values) else len(values)

    def _read_assumptions(self) -> list[Fact]:
        """The user's assumptions as facts, which also hold for the values at time 0."""
        facts = []
        for text in self.given.assume:
            claim = read_claim(text, self.names, "assumption")
            stated = [comparison.fact(self.meanings) for comparison in claim.comparisons]
            used = names(*(fact.expr for fact in stated))
            if claim.domain or not stated or not {"t", *self.states}.isdisjoint(used):
                raise ModelError(
                    f"The assumption {text!r} must compare constants and inputs only, as in "
                    "'300 <= T <= 350'. Anything about states or time has to be proved."
                )
            facts += stated
        at_time_zero = {name: Name(initial) for name, initial in self.initial_of.items()}
        if at_time_zero:
            facts += [Fact(write_out(fact.expr, at_time_zero), fact.relation) for fact in facts]
        return facts

    def _fluxes_and_noises(self) -> tuple[list[Flux], list[Flux]]:
        """The terms of the drift, with the reactions first, and a term for each source of noise.

        The amplitude of a reaction's Langevin noise is left `UNDEFINED`: only its direction is
        used.
        """
        system, species = self.system, self.system.species
        langevin = self.calculus == "sde" and bool(self.given.system_size)
        # Under Langevin noise the solver counts a negative amount as 0.
        clamped = {s: call("max", Name(s), ZERO) for s in species} if langevin else {}

        def solved(expr: Expr) -> Expr:
            expr = write_out(expr, self.meanings)
            return write_out(expr, clamped) if clamped else expr

        fluxes = [Flux(self.gated(r, solved(r.rate)), r.change) for r in system.reactions]
        noises = [Flux(UNDEFINED, flux.change) for flux in fluxes] if langevin else []
        if self.calculus == "sde":
            noises += [Flux(solved(e), {s: Fraction(1)}) for s, e in system.diffusion.items()]
        non_species = [state for state in system.states if state not in species]
        return fluxes + [
            Flux(solved(system.rates[s]), {s: Fraction(1)}) for s in non_species
        ], noises

    def gated(self, reaction: Reaction, rate: Expr) -> Expr:
        """The rate as the solver has it, which stops a learned reaction as its supply runs out.

        The factor is tanh(max(x, 0) / width) for each species x with a gate that it consumes.
        """
        gates = self.given.gates
        has_gates = not gates.keys().isdisjoint(reaction.reactants | reaction.products)
        if not (has_gates and is_learned(self.system, reaction)):
            return rate

        def supply(species: Iterable[str]) -> Iterable[Expr]:
            """The factor tanh(max(x, 0) / width) of each species x. Records each width's range."""
            for name in filter(gates.__contains__, species):
                width, known = f"gate of {name}", gates[name]
                self.widths.add(width)
                self.notes[width] = f"a gate stops learned reactions as {name} runs out"
                self.ranges[width] = exact_range(known, known) if known else POSITIVE
                yield call("tanh", call("/", call("max", Name(name), ZERO), Name(width)))

        rate_range = Region(self.ranges).enclose(write_out(rate, self.meanings))
        if rate_range.above_zero(strictly=False):  # it never runs backwards
            return mul(rate, *supply(reaction.reactants))
        forward = mul(call("max", rate, ZERO), *supply(reaction.reactants))
        return add(forward, mul(call("min", rate, ZERO), *supply(reaction.products)))

    @property
    def names(self) -> list[str]:
        """What a claim may use."""
        system = self.system
        groups = system.states, system.definitions, system.constants, system.learned, system.inputs
        return [name for group in groups for name in group] + [f"{s}(0)" for s in system.states]

    def assumed_positive(self, expressions: Iterable[Expr]) -> list[str]:
        """The names that proofs assume to be above 0, since at 0 the expressions may be undefined.

        Those are the unfitted constants with a lower bound of 0 that occur in a denominator, an
        exponent or a logarithm, and the inputs that are a whole denominator, unless data or an
        assumption of the user's say something about them.
        """
        expressions = list(expressions)
        risky_at_zero = names(*last_arguments(expressions, "/", "^", "log"))
        unfitted = self.system.constants.keys() - self.given.constants.keys()
        # A constant loses only the point 0: one that is declared to reach below 0 is meant to.
        constants = [n for n in risky_at_zero if n in unfitted and self.ranges[n].lo == 0]
        denominators = {n.name for n in last_arguments(expressions, "/") if isinstance(n, Name)}
        in_assumptions = names(*(fact.expr for fact in self.assumed))
        # An input has no declared range, so it loses all that is not above 0.
        inputs = [
            name
            for name in self.system.inputs
            if name in denominators
            and name not in self.given.inputs
            and self.ranges[name].lo <= 0
            and name not in in_assumptions
        ]
        return constants + inputs

    def space(self, positive: Iterable[str] = ()) -> Region:
        """The region of constants and inputs that the assumptions allow. The states are free.

        The names in `positive` are kept above 0. It raises `ModelError` if an assumption may be
        undefined, or is proved to contradict the rest.
        """
        ranges = self.ranges | {name: self.ranges[name].meet(POSITIVE) for name in positive}
        region = Region(ranges, moving=self.moving)
        for fact in self.assumed:
            if not region.enclose(fact.expr).defined:
                raise ModelError(
                    "An assumption may divide by zero or be undefined. Multiply it out, or first "
                    "assume that its denominator is positive."
                )
            if any(prove(side.opposite, region) for side in fact.sides):
                raise ModelError(
                    f"The assumptions ({'; '.join(self.given.assume)}) cannot all hold within the "
                    "ranges or fitted values of the constants. Remove or correct one."
                )
            region = region.given([fact])
        values = {name: r.lo for name, r in region.ranges.items() if r.is_point}
        settled = Region(region.ranges, values, self.moving)
        return settled.given(fact for fact, _ in region.facts)

    @cached_property
    def field(self) -> dict[str, Expr]:
        """The derivative of each state: the vector field."""
        terms: dict[str, list[Expr]] = {state: [] for state in self.system.states}
        for rate, change in self.fluxes:
            for state, n in change.items():
                terms[state].append(mul(rational(n), rate))
        return {state: add(*own) for state, own in terms.items()}

    @property
    def step(self) -> Expr:
        """The step of the calculus `discrete`."""
        return Num(self.given.dt or 0)

    def names_in(self, expressions: Sequence[Expr]) -> set[str]:
        """The names in these expressions, and those whose values at time 0 are in them."""
        used = set(names(*expressions))
        return used | {name for name, initial in self.initial_of.items() if initial in used}

    def assumptions(self, expressions: Sequence[Expr], positive: Collection[str] = ()) -> list[str]:
        """What a proof about these expressions assumes, as sentences for its verdict.

        Those are the ranges of the names in them, that the `positive` ones are above 0, and the
        user's own assumptions.
        """
        used = self.names_in(expressions)
        fitted = {n for n in self.given.constants if n in used and self.ranges[n].is_point}
        found = [note for name, note in self.notes.items() if name in used - fitted]
        if fitted:
            found.append("the constants have their fitted values")
        found += [f"{name} is above 0" for name in positive if name in used]
        return found + list(self.given.assume)


def _between(lo: float, hi: float) -> str:
    """A range as the predicate of a sentence, such as `lies in [0, 1]`."""
    ends = [number_text(end) if abs(end) < INF else f"{end}" for end in (lo, hi)]
    if (lo, hi) == (0, INF):
        return "is not negative"
    return f"is {ends[0]}" if lo == hi else f"lies in [{ends[0]}, {ends[1]}]"
