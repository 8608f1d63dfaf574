"""What each id of an SBML model stands for: a state, a rule or a constant, and its start."""

from collections.abc import Collection
from functools import cache

from hybridmodels.equations import ModelError
from hybridmodels.expressions import Expr, Name, names, substitute
from hybridmodels.expressions.builders import ZERO, mul

from .contents import SbmlContents
from .operations import TIME, check_size


class Symbols:
    """`given` are the names that the caller defines: fitted constants and input columns.

    A state is what its name means in SBML's formulas. Only a concentration in a compartment of
    changing size is not: its amount is the state, and it is defined from that. `amounts` has the
    name of each such state.
    """

    def __init__(self, network: SbmlContents, given: Collection[str] = ()) -> None:
        """Find the states, and the concentrations that have to be stored as amounts.

        It also works out every value at time 0 once, to refuse missing or circular ones early.
        """
        self.network, self.given = network, given
        self.states = dict.fromkeys(network.states)
        self.rules = network.rules | {name: r.rate for name, r in network.reactions.items()}
        self.moves, self._start = cache(self._moves), cache(self._start_of)
        try:
            self.amounts = {
                name: network.fresh(f"{name}_amount")
                for name, s in network.species.items()
                if not s.is_amount and self.moves(s.compartment)
                if name not in network.rules and name not in network.rates
            }
            self.moves.cache_clear()  # the answers change with the new states
            self.states |= dict.fromkeys(self.amounts)
            for name in network.values:
                self._start(name)
        except RecursionError:
            raise ModelError(
                f"{network.source}: rules or initial assignments define a value by itself, or "
                "nest too deeply. Break the circle."
            ) from None

    def _moves(self, name: str) -> bool:
        """Whether it changes with time: it is time or a state, or its rule reads one."""
        if name in self.rules:
            return any(map(self.moves, names(self.rules[name])))
        return name == TIME.name or name in self.states

    def _start_of(self, name: str) -> Expr:
        """The value at time 0 of a name that moves. Any other name stands for itself."""
        if name == TIME.name:
            return ZERO
        if name in self.given or name not in self.network.values | self.rules:
            return Name(name)
        value = self.rules.get(name) or self.network.values[name]
        if value is None:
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
        """(state, its value) for setting `name` to `value`.

        A concentration in a compartment of changing size is stored as an amount, value times size.
        """
        if name not in self.amounts:
            return name, value
        return self.amounts[name], mul(value, Name(self.network.species[name].compartment))

    def constants(self) -> dict[str, Expr]:
        """The value of each name that never changes and that the caller does not define."""
        return {
            name: self.at_start(value)
            for name, value in self.network.values.items()
            if value and not (name in self.states or name in self.rules or name in self.given)
        }

    def starts(self) -> dict[str, Expr]:
        """The value of each state at time 0, before any event."""
        stored = (self.stored(name, Name(name)) for name in self.states)
        return {state: self.at_start(value) for state, value in stored}
