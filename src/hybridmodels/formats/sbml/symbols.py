"""What each id of an SBML model stands for: a state, a rule or a constant, and its start."""

from collections.abc import Collection, Mapping
from functools import cache

from hybridmodels.equations import ModelError
from hybridmodels.expressions import Expr, Name, fold, names, substitute
from hybridmodels.expressions.builders import ZERO, call, div, mul
from hybridmodels.formats.extra import unsupported

from .network import SbmlContents
from .operations import TIME, check_size


class Symbols:
    """`given` are the names that the caller defines: fitted constants and input columns.

    A state is what its name means in SBML's formulas. Only a concentration in a compartment of
    changing size is not: its amount is the state, and it is defined from that. `amounts` has the
    name of each such state.
    """

    def __init__(
        self, network: SbmlContents, given: Collection[str] = (), used: Collection[str] = ()
    ) -> None:
        """`used` are the names that the caller reads.

        Every value at time 0 is worked out once, to refuse missing or circular ones early.
        """
        self.network, self.given = network, given
        self.states = dict.fromkeys(network.states)
        self.used = {*used, *names(*network.formulas())}
        self.rules = network.rules | {name: r.rate for name, r in network.reactions.items()}
        self.moves, self._start = cache(self._moves), cache(self._start_of)
        self.number = cache(self._number)
        try:
            self.amounts = {
                name: network.fresh(f"{name}_amount")
                for name, s in network.species.items()
                if not s.is_amount and self.moves(s.compartment)
                if not (network.formula_of(name) or name in network.rates)
            }
            self.moves.cache_clear()  # the answers change with the new states
            self.states |= dict.fromkeys(self.amounts)
            for name in network.values:
                if name in self.used or name in self.states:
                    self._start(name)
        except RecursionError:
            raise ModelError(
                f"{network.source}: rules or initial assignments define a value by itself, or "
                "nest too deeply. Break the circle."
            ) from None
        self.concentrations = {
            name: call("/", Name(amount), Name(network.species[name].compartment))
            for name, amount in self.amounts.items()
        }
        unset = (n for n in network.values if not (self.moves(n) or n in self.rules or n in given))
        self.constants = {n: self.at_start(x) for n in unset if (x := network.values[n])}
        """The value of each name that never changes and that the caller does not define."""

    def _moves(self, name: str) -> bool:
        """Whether it changes with time: it is time or a state, or its rule reads one."""
        if name in self.rules:
            return any(map(self.moves, names(self.rules[name])))
        return name == TIME.name or name in self.states or name in self.network.algebraic

    def _start_of(self, name: str) -> Expr:
        """The value at time 0 of a name that moves. Any other name stands for itself."""
        if name == TIME.name:
            return ZERO
        is_own = name in self.network.values or name in self.rules
        if name in self.given or name in self.network.algebraic or not is_own:
            return Name(name)
        value = self.rules.get(name) or self.network.values[name]
        if value is None:
            raise ModelError(
                f"{self.network.source}: {name!r} has no value. Give it one, or an initial "
                "assignment."
            )
        start = self._at_start(value)
        return start if self.moves(name) else Name(name)

    def _at_start(self, expr: Expr) -> Expr:
        found = substitute(expr, {name: self._start(name) for name in names(expr)})
        return check_size(found, self.network.source)

    def at_start(self, expr: Expr) -> Expr:
        """The value at time 0, in terms of what never changes."""
        return self.explicit(self._at_start(expr))

    def explicit(self, expr: Expr) -> Expr:
        """Return `expr`, or refuse it if it reads what only an algebraic rule could give."""
        for name in self.network.algebraic.keys() & names(expr):
            what = f"a start that depends on {name!r}, which a nonlinear algebraic rule sets,"
            raise unsupported(self.network.source, what, "Give that start as a number.")
        return expr

    def _number(self, expr: Expr) -> float | None:
        """The value of an expression, if the numbers in the file settle it."""
        formulas = {name: self.constants.get(name) or self.rules.get(name) for name in names(expr)}
        known = {name: self.number(formula) for name, formula in formulas.items() if formula}
        return fold(expr, {name: x for name, x in known.items() if x is not None})

    def reads(self, *expressions: Expr) -> set[str]:
        """The names on which the expressions depend, with the states that store amounts."""
        found = self.network.reads(*expressions)
        return found | {self.amounts[name] for name in found if name in self.amounts}

    def with_values(self, expr: Expr, values: Mapping[str, Expr]) -> Expr:
        """`expr` if time and some states had these values. The rules between are written out."""

        @cache
        def meaning(name: str) -> Expr:
            formula = self.rules.get(name) or self.concentrations.get(name)
            if formula is None or self.reads(formula).isdisjoint(values):
                return values.get(name, Name(name))
            return written_out(formula)

        def written_out(formula: Expr) -> Expr:
            found = substitute(formula, {name: meaning(name) for name in names(formula)})
            return check_size(found, self.network.source)

        return written_out(expr)

    def stored(self, assignments: Mapping[str, Expr], is_period: bool = False) -> dict[str, Expr]:
        """The new values of states, for an event that makes these assignments at once.

        In SBML a change of size keeps the amounts, and a concentration is assigned in the old size.
        In PEtab (`is_period`) a compartment that is set keeps its concentrations, and one is
        assigned in the new size.
        """
        found = {name: value for name, value in assignments.items() if name not in self.amounts}
        plain = dict(found)
        for name, species in self.network.species.items():
            if species.is_amount or name not in self.states:
                continue
            value, old = assignments.get(name, Name(name)), Name(species.compartment)
            new = self.with_values(old, plain)
            is_kept = is_period and (name in assignments or species.compartment in assignments)
            if name in self.amounts and (is_kept or name in assignments):
                found[self.amounts[name]] = mul(value, new if is_kept else old)
            elif name not in self.amounts and new != old and not is_kept:
                found[name] = div(mul(value, old), new)
        return found

    def starts(self) -> dict[str, Expr]:
        """The value of each state at time 0, before any event."""
        found = {}
        for name in self.states:
            size = [Name(self.network.species[name].compartment)] if name in self.amounts else []
            found[self.amounts.get(name, name)] = self.at_start(mul(Name(name), *size))
        return found
