"""From an SBML network to the lines of a model."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import cache
from pathlib import Path

from hybridmodels.equations import (
    Call,
    Expr,
    ModelError,
    Name,
    Num,
    Reaction,
    System,
    fold,
    names,
    parse,
    substitute,
    to_text,
)
from hybridmodels.equations.writing import reaction_text

from ..extra import unsupported
from .network import Event, Network, read_network
from .operations import ONE, TIME, ZERO, call, check_size, over, times

# A sample at the time of a dose is taken before it, but one at `time >= T` follows the event.
_JUST_BEFORE = call("-", ONE, Num(1e-12))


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
        doses = list(self._doses(starts, constants))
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

    def _doses(self, starts: dict[str, Expr], constants: dict[str, Expr]) -> Iterator[str]:
        """An event that fires at time 0 changes `starts` instead."""

        @cache
        def number(expr: Expr) -> float | None:
            known = {n: number(constants[n]) for n in names(expr) if n in constants}
            return fold(expr, {n: x for n, x in known.items() if x is not None})

        seen = set()
        for event in self.network.events:
            if moving := [name for name in names(event.time) if self.moves(name)]:
                what = f"an event whose time depends on the changing {moving[0]!r}"
                raise unsupported(event.place, what, "Give its time by constants.")
            when = number(event.time)
            for name, value in event.assignments.items():
                if (key := (name, event.time if when is None else when)) in seen:
                    what = f"a second event that sets {name!r} at the same time"
                    raise unsupported(event.place, what, "Join the two in one event.")
                seen.add(key)
                yield from self._dose(event, when, *self.stored(name, value), starts)

    def _dose(
        self, event: Event, when: float | None, state: str, value: Expr, starts: dict[str, Expr]
    ) -> Iterator[str]:
        time, amount = event.time, call("-", value, Name(state))
        if isinstance(value, Call) and value.op == "+" and Name(state) in value.args:
            amount = value.args[value.args[0] == Name(state)]
        ahead = call(">" if event.inclusive else ">=", time, ZERO)
        if when is None:
            if event.at_start:
                starts[state] = call("if", ahead, starts[state], self.at_start(value))
            time, amount = call("max", time, ZERO), call("if", ahead, amount, ZERO)
        elif when < 0 or (when == 0 and event.inclusive):
            if event.at_start:
                starts[state] = self.at_start(value)
            return
        time = call("*", time, _JUST_BEFORE) if event.inclusive else time
        yield f"add {to_text(amount)} to {state} at {to_text(time)}"
