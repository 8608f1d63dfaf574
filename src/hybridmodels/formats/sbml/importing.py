"""From the contents of an SBML file to the lines of a model."""

import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from hybridmodels.equations import Equilibration, Reaction, System, parse
from hybridmodels.equations.writing import equilibration_text, reaction_text
from hybridmodels.expressions import Expr, Name, names, to_text
from hybridmodels.expressions.builders import ONE, ZERO, cancel, mul

from .contents import read_contents
from .events import TranslatedEvents, When
from .network import SbmlContents
from .operations import TIME
from .starting import Clock, fired
from .symbols import Symbols


def read_sbml_system(path: Path) -> System:
    return parse(
        "\n".join(SbmlImporter(read_contents(path)).lines()) + "\n", f"{path} (as model text)"
    )


def names_in(lines: Iterable[str]) -> set[str]:
    """The words in these lines of model text, other than functions."""
    return set(re.findall(r"\w+\b(?!\()", "\n".join(lines)))


class SbmlImporter:
    """Writes the model text. `given` and `used` are the caller's names, as for `Symbols`."""

    def __init__(
        self, network: SbmlContents, given: Collection[str] = (), used: Collection[str] = ()
    ) -> None:
        self.network = network
        self.symbols = Symbols(network, given, used)

    def lines(self, own: Collection[str] = (), plan: Equilibration | None = None) -> list[str]:
        """The lines of model text, and then the caller's `own`.

        The `plan` of a pre-equilibration is in SBML's terms, as a condition of PEtab is.
        """
        network, symbols, events = self.network, self.symbols, TranslatedEvents(self.symbols)
        statements, reacting = events.statements, network.reacting
        rates = {
            symbols.amounts.get(name, name): network.rates.get(name, ZERO)
            for name in (*symbols.states, *events.states)
            if name not in reacting
        }
        starts = symbols.starts() | dict.fromkeys(events.states, ZERO)
        starts = fired(symbols, statements, starts, lambda each: ZERO if each.at_start else ONE)
        if plan:
            plan, clock = self._with_events(plan, statements)
            if clock:
                statements = [*statements, *clock.statements]
                rates[clock.name], symbols.constants[clock.running] = clock.rate, ZERO

        guesses = {
            name: symbols.at_start(network.values[name] or ONE) for name in network.algebraic
        }
        definitions = symbols.concentrations | network.rules | symbols.constants
        found = [
            *(line for each in network.reactions.items() for line in self._reaction(*each)),
            *(f"{state}' = {to_text(rate)}" for state, rate in rates.items()),
            *(f"solve {name}: 0 = {to_text(x)}" for name, x in network.algebraic.items()),
            "",
            *(f"{name} = {to_text(value)}" for name, value in definitions.items()),
            "",
            *(f"{state}(0) = {to_text(value)}" for state, value in (starts | guesses).items()),
            *(each.text() for each in statements),
            *(["", *own] if own else []),
        ]
        if plan:  # a condition may set what nothing reads
            read = names_in(found).union(names(*plan.resets.values()))
            changes = {name: value for name, value in plan.changes.items() if name in read}
            found.append(equilibration_text(replace(plan, changes=changes)))
        return found

    def _with_events(
        self, plan: Equilibration, statements: list[When]
    ) -> tuple[Equilibration, Clock | None]:
        """The plan in terms of states, with what events do during it and at its end."""
        symbols, own = self.symbols, [each for each in statements if not each.is_period]
        timed = [each for each in own if TIME.name in symbols.reads(*each.expressions)]
        clock = Clock.of(symbols, timed) if timed else None
        changes = {name: symbols.at_start(value) for name, value in plan.changes.items()}
        resets = symbols.stored(plan.resets, is_period=True)

        def held(each: When) -> Expr:
            if clock and each in timed:
                return symbols.with_values(each.trigger, {TIME.name: Name(clock.name)})
            return ONE if symbols.reads(each.trigger).isdisjoint(resets) else each.trigger

        changes |= {clock.running: ONE} if clock else {}
        return replace(plan, changes=changes, resets=fired(symbols, own, resets, held)), clock

    def _reaction(self, name: str, reaction: Reaction) -> Iterator[str]:
        """The lines of model text for one reaction, whose rate is named if it is read twice.

        SBML's rate is an amount per time, so a concentration changes by the rate times its
        conversion factor over its compartment's size. Species that differ in those get separate
        lines, as does each one whose stoichiometry is computed.
        """
        amounts, computed = self.symbols.amounts, self.network.computed.get(name, {})
        species_by_scale: dict[tuple[Expr, Expr], list[str]] = {}
        for each in reaction.reactants | reaction.products:
            species_by_scale.setdefault(self._scale(each), []).append(each)
        law = reaction.rate
        if name in self.symbols.used or computed or len(species_by_scale) != 1:
            yield f"{name} = {to_text(law)}"
            law = Name(name)
        for (factor, size), group in species_by_scale.items():
            left, right = (
                {amounts.get(s, s): n for s, n in side.items() if s in group}
                for side in (reaction.reactants, reaction.products)
            )
            rate = mul(factor, cancel(law, size))
            line = reaction_text(replace(reaction, reactants=left, products=right, rate=rate))
            yield line if law == Name(name) else f"{line}  # {name}"
        for each, count in computed.items():
            factor, size = self._scale(each)
            rate = mul(count, factor, cancel(law, size))
            yield f"<-> {amounts.get(each, each)} : {to_text(rate)}"

    def _scale(self, name: str) -> tuple[Expr, Expr]:
        """The conversion factor of a species, and the size by which its state is divided."""
        species = self.network.species[name]
        as_amount = species.is_amount or name in self.symbols.amounts
        return species.factor, ONE if as_amount else Name(species.compartment)
