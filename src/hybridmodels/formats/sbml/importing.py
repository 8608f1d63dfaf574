"""From the contents of an SBML file to the lines of a model."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from pathlib import Path

from hybridmodels.equations import Reaction, System, parse
from hybridmodels.equations.writing import reaction_text
from hybridmodels.expressions import Expr, Name, names, to_text
from hybridmodels.expressions.builders import ONE, ZERO, cancel, mul

from .contents import SbmlContents, read_contents
from .events import Events
from .symbols import Symbols


def read_sbml_system(path: Path) -> System:
    return parse(
        "\n".join(SbmlImporter(read_contents(path)).lines()) + "\n", f"{path} (as model text)"
    )


class SbmlImporter:
    """Writes the model text. `given` are the names that the caller defines, as for `Symbols`."""

    def __init__(self, network: SbmlContents, given: Collection[str] = ()) -> None:
        self.network = network
        self.symbols = Symbols(network, given)

    def lines(self, used: Collection[str] = ()) -> Iterator[str]:
        """The lines of model text: reactions, rate rules, definitions, starts and doses.

        `used` are the names in the caller's own lines, so that a reaction among them gets a named
        rate.
        """
        network, symbols = self.network, self.symbols
        formulas = [*symbols.rules.values(), *network.rates.values()]
        formulas += [x for event in network.events for x in event.assignments.values()]
        used = {*used, *(name for expr in formulas for name in names(expr))}
        for name, reaction in network.reactions.items():
            yield from self._reaction(name, reaction, name in used)
        reacting = {s for reaction in network.reactions.values() for s in reaction.species}
        for name in symbols.states:
            if name not in reacting:
                state = symbols.amounts.get(name, name)
                yield f"{state}' = {to_text(network.rates.get(name, ZERO))}"
        yield ""
        for name, amount in symbols.amounts.items():
            yield f"{name} = {amount} / {network.species[name].compartment}"
        yield from (f"{name} = {to_text(rule)}" for name, rule in network.rules.items())
        constants = symbols.constants()
        yield from (f"{name} = {to_text(value)}" for name, value in constants.items())
        starts = symbols.starts()
        doses = list(Events(symbols, constants).doses(starts))
        yield ""
        yield from (f"{state}(0) = {to_text(value)}" for state, value in starts.items())
        yield from doses

    def _reaction(self, name: str, reaction: Reaction, used: bool) -> Iterator[str]:
        """The lines of model text for one reaction, whose rate is named if `used` or needed twice.

        SBML's rate is an amount per time, so a concentration changes by the rate times its
        conversion factor over its compartment's size. Species that differ in those get separate
        lines.
        """
        species_by_scale: dict[tuple[Expr, Expr], list[str]] = {}
        for each in reaction.reactants | reaction.products:
            species = self.network.species[each]
            as_amount = species.is_amount or each in self.symbols.amounts
            size = ONE if as_amount else Name(species.compartment)
            species_by_scale.setdefault((species.factor, size), []).append(each)
        law = reaction.rate
        if used or len(species_by_scale) != 1:
            yield f"{name} = {to_text(law)}"
            law = Name(name)
        for (factor, size), group in species_by_scale.items():
            left, right = (
                {self.symbols.amounts.get(s, s): n for s, n in side.items() if s in group}
                for side in (reaction.reactants, reaction.products)
            )
            rate = mul(factor, cancel(law, size))
            line = reaction_text(replace(reaction, reactants=left, products=right, rate=rate))
            yield line if law == Name(name) else f"{line}  # {name}"
