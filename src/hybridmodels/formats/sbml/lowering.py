"""From an SBML network to the lines of a model."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import cache
from pathlib import Path

from hybridmodels.equations import ModelError, Reaction, System, parse
from hybridmodels.equations.writing import reaction_text
from hybridmodels.expressions import Expr, Name, names, substitute, to_text

from .events import Events
from .network import Network, read_network
from .operations import ONE, TIME, ZERO, check_size, over, times


def read_sbml_system(path: Path) -> System:
    return parse("\n".join(Lowering(read_network(path)).lines()) + "\n", f"{path} (as model text)")


class Lowering:
    """`given` are the names that the caller defines: fitted constants and input columns.

    A state is what its name means in SBML's formulas. Only a concentration in a compartment of
    changing size is not: its amount is the state, and it is defined from that.
    """

    def __init__(self, network: Network, given: Collection[str] = ()) -> None:
        self.network, self.given, self.states = network, given, dict.fromkeys(network.states)
        self.rules = network.rules | {name: r.rate for name, r in network.reactions.items()}
        self.moves, self._start = cache(self._moves), cache(self._start_of)
        try:
            self.amounts = {
                name: network.fresh(f"{name}_amount")
                for name, s in network.species.items()
                if not s.is_amount and self.moves(s.compartment)
                if name not in network.rules and name not in network.rates
            }
            self.moves.cache_clear()
            self.states |= dict.fromkeys(self.amounts)
            for name in network.values:
                self._start(name)
        except RecursionError:
            raise ModelError(
                f"{network.source}: rules or initial assignments define a value by itself, or "
                "nest too deeply. Break the circle."
            ) from None

    def _moves(self, name: str) -> bool:
        if name in self.rules:
            return any(map(self.moves, names(self.rules[name])))
        return name == TIME.name or name in self.states

    def _start_of(self, name: str) -> Expr:
        if name == TIME.name:
            return ZERO
        if name in self.given or name not in self.network.values | self.rules:
            return Name(name)
        if (value := self.rules.get(name) or self.network.values[name]) is None:
            raise ModelError(
                f"{self.network.source}: {name!r} has no value. Give it one, or an initial "
                "assignment."
            )
        start = self.at_start(value)
        return start if self.moves(name) else Name(name)

    def at_start(self, expr: Expr) -> Expr:
        """The value at time 0, in terms of what never changes."""
        found = substitute(expr, {name: self._start(name) for name in names(expr)})
        return check_size(found, self.network.source)

    def stored(self, name: str, value: Expr) -> tuple[str, Expr]:
        """The state that stands for `name`, and what that is when `name` has this value."""
        if name not in self.amounts:
            return name, value
        return self.amounts[name], times(value, Name(self.network.species[name].compartment))

    def lines(self, used: Collection[str] = ()) -> Iterator[str]:
        """`used` are the names in the caller's own lines."""
        network = self.network
        formulas = [*self.rules.values(), *network.rates.values()]
        formulas += [x for event in network.events for x in event.assignments.values()]
        used = {*used, *(name for expr in formulas for name in names(expr))}
        for name, reaction in network.reactions.items():
            yield from self._reaction(name, reaction, name in used)
        reacting = {s for r in network.reactions.values() for s in r.reactants | r.products}
        for name in (name for name in self.states if name not in reacting):
            yield f"{self.amounts.get(name, name)}' = {to_text(network.rates.get(name, ZERO))}"
        yield ""
        for name, amount in self.amounts.items():
            yield f"{name} = {amount} / {network.species[name].compartment}"
        yield from (f"{name} = {to_text(rule)}" for name, rule in network.rules.items())
        constants = {
            name: self.at_start(value)
            for name, value in network.values.items()
            if value and not (name in self.states or name in self.rules or name in self.given)
        }
        yield from (f"{name} = {to_text(value)}" for name, value in constants.items())
        starts = {}
        for name in self.states:
            state, value = self.stored(name, Name(name))
            starts[state] = self.at_start(value)
        doses = list(Events(self, constants).doses(starts))
        yield ""
        yield from (f"{state}(0) = {to_text(value)}" for state, value in starts.items())
        yield from doses

    def _reaction(self, name: str, reaction: Reaction, used: bool) -> Iterator[str]:
        """Species in compartments of different sizes change at different rates: a line for each."""
        scales: dict[tuple[Expr, Expr], list[str]] = {}
        for each in reaction.reactants | reaction.products:
            species = self.network.species[each]
            plain = species.is_amount or each in self.amounts
            size = ONE if plain else Name(species.compartment)
            scales.setdefault((species.factor, size), []).append(each)
        law = reaction.rate
        if used or len(scales) != 1:
            yield f"{name} = {to_text(law)}"
            law = Name(name)
        for (factor, size), own in scales.items():
            left, right = (
                {self.amounts.get(s, s): n for s, n in side.items() if s in own}
                for side in (reaction.reactants, reaction.products)
            )
            rate = times(factor, over(law, size))
            line = reaction_text(replace(reaction, reactants=left, products=right, rate=rate))
            yield line if law == Name(name) else f"{line}  # {name}"
