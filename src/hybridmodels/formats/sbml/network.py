"""What an SBML model says, in expression trees but still in SBML's own terms."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from hybridmodels.equations import Reaction
from hybridmodels.expressions import Expr, Name, names, substitute

from .operations import own_name


class Species(NamedTuple):
    compartment: str
    is_amount: bool
    """Whether its name stands for an amount in formulas, and not for a concentration."""
    reacts: bool
    factor: Expr
    """The conversion factor from the extent of a reaction to its amount."""


class SbmlEvent(NamedTuple):
    place: str
    trigger: Expr
    """1 where it holds, and else 0."""
    assignments: dict[str, Expr]
    at_start: bool = False
    """Whether it fires if its trigger already holds at time 0."""
    in_turn: bool = False
    """Whether it sees what the events before it have set at the same time."""
    persistent: bool = True
    """Whether it still fires if one of those has made its trigger false."""
    priority: Expr | None = None
    is_period: bool = False
    """Whether it begins a period of a PEtab experiment, and so is no part of the model."""

    def rewritten(self, change: Callable[[Expr], Expr]) -> "SbmlEvent":
        return self._replace(
            trigger=change(self.trigger),
            assignments={name: change(value) for name, value in self.assignments.items()},
            priority=self.priority and change(self.priority),
        )


@dataclass
class SbmlContents:
    source: str
    values: dict[str, Expr | None] = field(default_factory=dict)
    """At time 0, for each compartment, species and parameter."""
    compartments: list[str] = field(default_factory=list)
    species: dict[str, Species] = field(default_factory=dict)
    rules: dict[str, Expr] = field(default_factory=dict)
    rates: dict[str, Expr] = field(default_factory=dict)
    algebraic: dict[str, Expr] = field(default_factory=dict)
    """For each name that an algebraic rule determines, what that rule sets to 0."""
    reactions: dict[str, Reaction] = field(default_factory=dict)
    """With rates in amounts for each unit of time."""
    computed: dict[str, dict[str, Expr]] = field(default_factory=dict)
    """By reaction and species: the net stoichiometry that is no plain count."""
    events: list[SbmlEvent] = field(default_factory=list)
    local: dict[str, str] = field(default_factory=dict)
    """The name of each local parameter, by `reaction.parameter`."""
    taken: set[str] = field(default_factory=set)
    """The names that are defined."""
    reserved: set[str] = field(default_factory=set)
    """In lower case, the names that a new one has to avoid."""
    kept: set[str] = field(default_factory=set)
    """What must be a state although nothing changes it."""

    def take(self, name: str) -> None:
        self.taken.add(name)
        self.reserved.add(name.lower())

    def fresh(self, name: str) -> str:
        """Take a name that nothing else has, in any letter case."""
        name = own_name(name)
        while name.lower() in self.reserved:
            name += "_"
        self.take(name)
        return name

    @property
    def reacting(self) -> set[str]:
        """The species that reactions change."""
        counted = {name for reaction in self.reactions.values() for name in reaction.species}
        return counted.union(*self.computed.values())

    @property
    def states(self) -> list[str]:
        """What changes by itself, and so has a start in place of a value."""
        changed = self.reacting
        changed.update(self.rates, self.kept, *(event.assignments for event in self.events))
        return [name for name in self.values if name in changed]

    def formula_of(self, name: str) -> Expr | None:
        """What sets this name at all times: a rule of either kind, or a kinetic law."""
        reaction = self.reactions.get(name)
        return reaction.rate if reaction else self.rules.get(name) or self.algebraic.get(name)

    def reads(self, *expressions: Expr, starts: bool = False) -> set[str]:
        """The names in the expressions, and those behind them. With `starts`, also at time 0.

        A concentration reads the size of its compartment.
        """
        found: set[str] = set()
        waiting = list(names(*expressions))
        while waiting:
            if (name := waiting.pop()) in found:
                continue
            found.add(name)
            if formula := self.formula_of(name) or (starts and self.values.get(name)):
                waiting += names(formula)
            if name in self.species and not self.species[name].is_amount:
                waiting.append(self.species[name].compartment)
        return found

    def formulas(self) -> Iterator[Expr]:
        yield from filter(None, self.values.values())
        for group in self._groups():
            yield from group.values()
        yield from (reaction.rate for reaction in self.reactions.values())
        yield from (species.factor for species in self.species.values())
        for event in self.events:
            yield from filter(None, (event.trigger, event.priority, *event.assignments.values()))

    def rewrite(self, change: Callable[[Expr], Expr]) -> None:
        """Replace each formula by what `change` makes of it."""
        self.values = {name: value and change(value) for name, value in self.values.items()}
        for group in self._groups():
            group.update({name: change(formula) for name, formula in list(group.items())})
        self.reactions = {n: replace(r, rate=change(r.rate)) for n, r in self.reactions.items()}
        self.species = {n: s._replace(factor=change(s.factor)) for n, s in self.species.items()}
        self.events = [event.rewritten(change) for event in self.events]

    def rename(self, old: str, new: str) -> None:
        """Give a parameter another name."""

        def renamed(group: Mapping[str, Expr]) -> dict[str, Expr]:
            return {new if name == old else name: value for name, value in group.items()}

        self.take(new)
        self.rewrite(lambda expr: substitute(expr, {old: Name(new)}))
        self.values[new], self.rates = self.values.pop(old), renamed(self.rates)
        self.events = [e._replace(assignments=renamed(e.assignments)) for e in self.events]

    def _groups(self) -> list[dict[str, Expr]]:
        return [self.rules, self.rates, self.algebraic, *self.computed.values()]
