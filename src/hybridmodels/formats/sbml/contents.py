"""Read the elements of an SBML model into `SbmlContents`."""

import math
from collections.abc import Collection, Iterable
from fractions import Fraction
from pathlib import Path
from typing import Any

from hybridmodels.equations import ModelError, Reaction
from hybridmodels.expressions import Expr, Name, Num, names, substitute
from hybridmodels.expressions.builders import ONE, ZERO, add, cancel, mul, sub
from hybridmodels.formats.extra import unsupported

from .algebraic import assign_variables, solve_linear
from .document import Formulas, read_document
from .network import SbmlContents, SbmlEvent, Species
from .operations import TIME, choose, own_name
from .rate_of import replace_rate_of


def read_contents(path: Path, reserved: Iterable[str] = ()) -> SbmlContents:
    """The model in an SBML file. No name that is made up for it is among the `reserved`."""
    document = read_document(path)  # which owns the model, and must outlive it
    network = SbmlContents(str(path), reserved={own_name(name).lower() for name in reserved})
    return _ContentsReader(document.getModel(), network).read()


def _number(is_set: bool, value: float) -> Expr | None:
    return Num(value) if is_set and not math.isnan(value) else None


def _has_math(element: Any) -> bool:
    """Since Level 3 Version 2 a formula may be left out, and its element then has no effect."""
    return element is not None and element.isSetMath()


class _ContentsReader:
    """Walks the elements of a libSBML model, and refuses what the language cannot say."""

    def __init__(self, model: Any, network: SbmlContents) -> None:
        self.model, self.network = model, network
        self.formulas = Formulas(model, network.source)
        self.place = self.formulas.place
        self.varying: list[str] = []
        """The names that are not declared constant."""
        self.references = {
            own_name(each.getId()): each
            for reaction in model.getListOfReactions()
            for each in (*reaction.getListOfReactants(), *reaction.getListOfProducts())
            if each.isSetId()
        }
        """A stoichiometry with an id becomes a parameter, once something names it."""
        network.reserved.update(name.lower() for name in self.references)

    def read(self) -> SbmlContents:
        """Read the whole model: first every id with its value, then the formulas that use them."""
        model, network = self.model, self.network
        for each in model.getListOfCompartments():
            size = _number(each.isSetSize(), each.getSize()) or ONE  # as other simulators take it
            network.compartments.append(self.variable(each, size))
        for each in model.getListOfParameters():
            self.variable(each, _number(each.isSetValue(), each.getValue()))
        for each in model.getListOfSpecies():
            self.species(each)
        reactions = {self.declare(each): each for each in model.getListOfReactions()}
        self.known = {*network.taken, TIME.name}
        for each in filter(_has_math, model.getListOfInitialAssignments()):
            network.values[self.target(each, each.getSymbol())] = self.formula(each)
        algebraic = []
        for each in filter(_has_math, model.getListOfRules()):
            algebraic.append(self.formula(each)) if each.isAlgebraic() else self.rule(each)
        for i, each in enumerate(filter(_has_math, model.getListOfConstraints()), 1):
            network.rules[network.fresh(f"constraint_{i}")] = choose(self.formula(each), ONE, ZERO)
        network.events = [*filter(None, map(self.event, model.getListOfEvents()))]
        laws = {name: self.law(name, each) for name, each in reactions.items()}
        for name, each in reactions.items():
            self.reaction(name, each, laws[name] or ZERO)
        if network.reacting and not any(laws.values()):
            raise ModelError(f"{network.source}: its reactions have no kinetic law. Give them one.")
        if algebraic:
            assign_variables(network, algebraic, self.varying)
        replace_rate_of(network)
        solve_linear(network)
        return network

    def declare(self, element: Any) -> str:
        """Reserve the id of an element, and return its name in the language."""
        name = own_name(element.getId())
        if name in self.network.taken or not (name.isascii() and name.isidentifier()):
            raise ModelError(
                f"{self.place(element)}: the id {element.getId()!r} is repeated or not valid. "
                "Give it one of its own, of letters, digits and _."
            )
        self.network.take(name)
        return name

    def variable(self, element: Any, value: Expr | None) -> str:
        """Declare an element that has a value, and return its name."""
        name = self.declare(element)
        self.network.values[name] = value
        if not element.getConstant():
            self.varying.append(name)
        return name

    def target(self, element: Any, identifier: str) -> str:
        """The name of the compartment, species, parameter or stoichiometry with this id."""
        name = own_name(identifier)
        if name in self.network.values:
            return name
        if (each := self.references.get(name)) is not None:
            return self.variable(each, _number(True, each.getStoichiometry()))
        raise ModelError(
            f"{self.place(element)}: {identifier!r} is no compartment, species or parameter of "
            "the model. Correct the id."
        )

    def formula(self, element: Any, local: Collection[str] = ()) -> Expr:
        """That of an element, once each of its names is found in the model or among the `local`."""
        expr = self.formulas.tree(element.getMath(), self.place(element))
        for name in names(expr):
            if name not in self.known and name not in local:
                reference = self.references.get(name)
                self.target(element, name if reference is None else reference.getId())
        return expr

    def species(self, each: Any) -> None:
        """Record a libSBML species, with its start converted to what its id means in formulas.

        That is an amount if it has only substance units, and otherwise a concentration.
        """
        compartment = self.target(each, each.getCompartment())
        holder, size = self.model.getCompartment(each.getCompartment()), Name(compartment)
        if holder is None:
            raise ModelError(f"{self.place(each)}: {compartment!r} is no compartment. Name one.")
        is_amount = each.getHasOnlySubstanceUnits() or holder.getSpatialDimensionsAsDouble() == 0
        if value := _number(each.isSetInitialAmount(), each.getInitialAmount()):
            value = value if is_amount else cancel(value, size)
        elif value := _number(each.isSetInitialConcentration(), each.getInitialConcentration()):
            value = mul(value, size) if is_amount else value
        factor = each.getConversionFactor() or self.model.getConversionFactor()
        reacts = not (each.getBoundaryCondition() or each.getConstant())
        self.network.species[self.variable(each, value)] = Species(
            compartment, is_amount, reacts, Name(self.target(each, factor)) if factor else ONE
        )

    def rule(self, each: Any) -> None:
        """Record a libSBML rate or assignment rule."""
        network, name = self.network, self.target(each, each.getVariable())
        if name in network.rules or name in network.rates:
            raise ModelError(f"{self.place(each)}: {name!r} has a second rule. Remove one.")
        (network.rates if each.isRate() else network.rules)[name] = self.formula(each)

    def law(self, name: str, reaction: Any) -> Expr | None:
        """The rate of a reaction, whose local parameters become global `REACTION_PARAMETER`."""
        law, network, local = reaction.getKineticLaw(), self.network, {}
        if reaction.isSetFast() and reaction.getFast():
            what = f"the fast reaction {name!r}"
            raise unsupported(self.place(reaction), what, "Give it a large rate instead.")
        if not _has_math(law):
            return None
        for each in map(law.getParameter, range(law.getNumParameters())):
            own = network.fresh(f"{name}_{own_name(each.getId())}")
            local[own_name(each.getId())] = Name(own)
            network.local[f"{reaction.getId()}.{each.getId()}"] = own
            network.values[own] = _number(each.isSetValue(), each.getValue())
        return substitute(self.formula(law, local), local)

    def reaction(self, name: str, each: Any, rate: Expr) -> None:
        """Record a libSBML reaction. Boundary and constant species are left out."""
        network, computed = self.network, {}
        sides: tuple[dict[str, Fraction], ...] = {}, {}
        lists = each.getListOfReactants(), each.getListOfProducts()
        for side, references, join in zip(sides, lists, (sub, add)):
            for reference in references:
                place, species = self.place(reference), own_name(reference.getSpecies())
                if species not in network.species:
                    raise ModelError(f"{place}: {species!r} is no species. Correct the id.")
                if not network.species[species].reacts or (count := self.count(reference)) == ZERO:
                    continue
                if species in network.rules or species in network.rates:
                    raise ModelError(
                        f"{place}: {species!r} has both a rule and a reaction. Remove one, or set "
                        "its boundaryCondition."
                    )
                if isinstance(count, Num) and 1e-9 < count.value < 1e15:
                    exact = Fraction(count.value).limit_denominator(10**15)
                    side[species] = side.get(species, 0) + exact
                else:
                    computed[species] = join(computed.get(species, ZERO), count)
        network.reactions[name] = Reaction(*sides, rate, each.getReversible())
        if computed:
            network.computed[name] = computed

    def count(self, reference: Any) -> Expr:
        """The stoichiometry of a libSBML species reference."""
        if _has_math(reference.getStoichiometryMath()):
            return self.formula(reference.getStoichiometryMath())
        if reference.isSetId() and (name := own_name(reference.getId())) in self.network.values:
            return Name(name)
        if not math.isfinite(count := reference.getStoichiometry() / reference.getDenominator()):
            raise ModelError(
                f"{self.place(reference)}: {reference.getSpecies()!r} has no stoichiometry. "
                "Give a number."
            )
        return Num(count)

    def event(self, each: Any) -> SbmlEvent | None:
        """A libSBML event, or None if it can have no effect."""
        trigger, place, assignments = each.getTrigger(), self.place(each), {}
        label = f"the event {each.getId()!r}" if each.isSetId() else "an event"
        for assignment in filter(_has_math, each.getListOfEventAssignments()):
            name = self.target(assignment, assignment.getVariable())
            if name in self.network.rules:
                raise ModelError(f"{place}: both a rule and {label} set {name!r}. Remove one.")
            assignments[name] = self.formula(assignment)
        if not (assignments and _has_math(trigger)):
            return None
        if _has_math(each.getDelay()) and self.formula(each.getDelay()) != ZERO:
            raise unsupported(place, f"the delay of {label}", "Add it to the time in the trigger.")
        is_level_3 = self.model.getLevel() > 2
        return SbmlEvent(
            place,
            choose(self.formula(trigger), ONE, ZERO),
            assignments,
            at_start=is_level_3 and not trigger.getInitialValue(),
            in_turn=not each.getUseValuesFromTriggerTime(),
            persistent=not is_level_3 or trigger.getPersistent(),
            priority=self.formula(each.getPriority()) if _has_math(each.getPriority()) else None,
        )
