"""What an SBML model says, in expression trees but still in SBML's own terms."""

import math
from collections.abc import Collection
from dataclasses import dataclass, field
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple

from hybridmodels.equations import ModelError, Reaction
from hybridmodels.expressions import Expr, Name, Num, names, substitute
from hybridmodels.expressions.builders import ONE, cancel, mul
from hybridmodels.formats.extra import optional, unsupported

from .document import Formulas, read_document
from .operations import TIME, own_name


class Species(NamedTuple):
    compartment: str
    is_amount: bool
    """Whether its name stands for an amount in formulas, and not for a concentration."""
    reacts: bool
    factor: Expr
    """The conversion factor from the extent of a reaction to its amount."""


class Event(NamedTuple):
    place: str
    time: Expr
    inclusive: bool
    """Whether a sample at that very time comes after it."""
    at_start: bool
    """Whether it fires if its trigger already holds at time 0."""
    assignments: dict[str, Expr]
    lasting: bool
    """Whether its trigger still holds after that time."""
    in_turn: bool
    """Whether it sees what the events before it have set at the same time."""


@dataclass
class SbmlContents:
    source: str
    values: dict[str, Expr | None] = field(default_factory=dict)
    """At time 0, for each compartment, species and parameter."""
    compartments: list[str] = field(default_factory=list)
    species: dict[str, Species] = field(default_factory=dict)
    rules: dict[str, Expr] = field(default_factory=dict)
    rates: dict[str, Expr] = field(default_factory=dict)
    reactions: dict[str, Reaction] = field(default_factory=dict)
    """With rates in amounts for each unit of time."""
    events: list[Event] = field(default_factory=list)
    taken: set[str] = field(default_factory=set)
    kept: set[str] = field(default_factory=set)
    """What must be a state although nothing changes it."""

    def fresh(self, name: str) -> str:
        """Reserve a name that nothing else has."""
        name = own_name(name)
        while name in self.taken:
            name += "_"
        self.taken.add(name)
        return name

    @property
    def states(self) -> list[str]:
        """What changes by itself, and so has a start in place of a value."""
        changed = {s for r in self.reactions.values() for s in r.species}
        changed.update(self.rates, self.kept, *(event.assignments for event in self.events))
        return [name for name in self.values if name in changed]


def read_contents(path: Path) -> SbmlContents:
    document = read_document(path)  # which owns the model, and must outlive it
    return _ContentsReader(document.getModel(), str(path)).read()


def _number(is_set: bool, value: float) -> Expr | None:
    return Num(value) if is_set and not math.isnan(value) else None


class _ContentsReader:
    """Walks the elements of a libSBML model, and refuses what the language cannot say."""

    def __init__(self, model: Any, source: str) -> None:
        self.model, self.network = model, SbmlContents(source)
        self.formulas = Formulas(model, source)
        self.place = self.formulas.place

    def read(self) -> SbmlContents:
        """Read the whole model: first every id with its value, then the formulas that use them."""
        model, network = self.model, self.network
        for constraint in model.getListOfConstraints():
            cure = "Remove it, and check the claim with verify."
            raise unsupported(self.place(constraint), "a constraint", cure)
        for each in model.getListOfCompartments():
            name = self.declare(each)
            size = _number(each.isSetSize(), each.getSize())
            if size is None and each.getSpatialDimensionsAsDouble() == 0:
                size = ONE
            network.compartments.append(name)
            network.values[name] = size
        for each in model.getListOfParameters():
            network.values[self.declare(each)] = _number(each.isSetValue(), each.getValue())
        for each in model.getListOfSpecies():
            self.species(each)
        reactions = {self.declare(each): each for each in model.getListOfReactions()}
        self.known = {*network.taken, TIME.name}
        for each in model.getListOfInitialAssignments():
            network.values[self.target(each, each.getSymbol())] = self.formula(each)
        for each in model.getListOfRules():
            self.rule(each)
        for name, each in reactions.items():
            network.reactions[name] = self.reaction(name, each)
        network.events = [self.event(each) for each in model.getListOfEvents()]
        return network

    def declare(self, element: Any) -> str:
        """Reserve the id of an element, and return its name in the language."""
        name = own_name(element.getId())
        if name in self.network.taken or not (name.isascii() and name.isidentifier()):
            raise ModelError(
                f"{self.place(element)}: the id {element.getId()!r} is repeated or not valid. "
                "Give it one of its own, of letters, digits and _."
            )
        self.network.taken.add(name)
        return name

    def target(self, element: Any, identifier: str) -> str:
        """The name of the compartment, species or parameter that `element` refers to."""
        name = own_name(identifier)
        if name in self.network.values:
            return name
        if self.model.getSpeciesReference(identifier) is not None:
            what = f"the computed stoichiometry {identifier!r}"
            raise unsupported(self.place(element), what, "Give it as a number.")
        raise ModelError(
            f"{self.place(element)}: {identifier!r} is no compartment, species or parameter of "
            "the model. Correct the id."
        )

    def checked(self, element: Any, expr: Expr, local: Collection[str] = ()) -> Expr:
        """Return `expr`, once each of its names is found in the model or among the `local` ones."""
        for name in names(expr):
            if name not in self.known and name not in local:
                self.target(element, name)
        return expr

    def formula(self, element: Any) -> Expr:
        return self.checked(element, self.formulas.read(element))

    def species(self, each: Any) -> None:
        """Record a libSBML species, with its start converted to what its id means in formulas.

        That is an amount if it has only substance units, and otherwise a concentration.
        """
        network, name = self.network, self.declare(each)
        compartment = self.target(each, each.getCompartment())
        compartment_element, size = (
            self.model.getCompartment(each.getCompartment()),
            Name(compartment),
        )
        if compartment_element is None:
            raise ModelError(f"{self.place(each)}: {compartment!r} is no compartment. Name one.")
        is_amount = (
            each.getHasOnlySubstanceUnits()
            or compartment_element.getSpatialDimensionsAsDouble() == 0
        )
        if value := _number(each.isSetInitialAmount(), each.getInitialAmount()):
            value = value if is_amount else cancel(value, size)
        elif value := _number(each.isSetInitialConcentration(), each.getInitialConcentration()):
            value = mul(value, size) if is_amount else value
        factor = each.getConversionFactor() or self.model.getConversionFactor()
        reacts = not (each.getBoundaryCondition() or each.getConstant())
        network.values[name] = value
        network.species[name] = Species(
            compartment, is_amount, reacts, Name(self.target(each, factor)) if factor else ONE
        )

    def rule(self, each: Any) -> None:
        """Record a libSBML rate or assignment rule. Algebraic and repeated ones are refused."""
        if each.isAlgebraic():
            cure = "Solve it for one variable, as an assignment rule."
            raise unsupported(self.place(each), "an algebraic rule", cure)
        network, name = self.network, self.target(each, each.getVariable())
        if name in network.rules or name in network.rates:
            raise ModelError(f"{self.place(each)}: {name!r} has a second rule. Remove one.")
        (network.rates if each.isRate() else network.rules)[name] = self.formula(each)

    def reaction(self, name: str, each: Any) -> Reaction:
        """A reaction, whose local parameters become global ones named `REACTION_PARAMETER`."""
        place, law, network = self.place(each), each.getKineticLaw(), self.network
        if each.isSetFast() and each.getFast():
            raise unsupported(place, f"the fast reaction {name!r}", "Give it a large rate instead.")
        if law is None:
            raise ModelError(f"{place}: the reaction {name!r} has no kinetic law. Give it one.")
        local = {}
        for parameter in map(law.getParameter, range(law.getNumParameters())):
            key = own_name(parameter.getId())
            global_name = network.fresh(f"{name}_{key}")
            local[key] = Name(global_name)
            network.values[global_name] = _number(parameter.isSetValue(), parameter.getValue())
        rate = substitute(self.checked(law, self.formulas.read(law), local), local)
        left, right = self.side(each.getListOfReactants()), self.side(each.getListOfProducts())
        return Reaction(left, right, rate, each.getReversible())

    def side(self, references: Any) -> dict[str, Fraction]:
        """The stoichiometry of each species on one side of a reaction, from libSBML's `references`.

        Boundary and constant species are left out, since reactions do not change them.
        """
        found, network = {}, self.network
        for each in references:
            place, name = self.place(each), own_name(each.getSpecies())
            if name not in network.species:
                raise ModelError(f"{place}: {name!r} is no species of the model. Correct the id.")
            if each.isSetStoichiometryMath():
                raise unsupported(place, "stoichiometryMath", "Give the stoichiometry as a number.")
            count = each.getStoichiometry()
            if not 0 <= count < 1e15:
                what = f"the stoichiometry {count} of {name!r}"
                raise unsupported(place, what, "Give a number, 0 or more.")
            if network.species[name].reacts and count:
                if name in network.rules or name in network.rates:
                    raise ModelError(
                        f"{place}: {name!r} has both a rule and a reaction. Remove one, or set "
                        "its boundaryCondition."
                    )
                found[name] = found.get(name, 0) + Fraction(count).limit_denominator(10**15)
        return found

    def event(self, each: Any) -> Event:
        """A libSBML event that is triggered by time, with its time and its assignments.

        Delays, priorities, and assignments to compartments or to the targets of rules are refused.
        """
        trigger, place = each.getTrigger(), self.place(each)
        label = f"the event {each.getId()!r}" if each.isSetId() else "an event"
        if each.isSetDelay() and self.formula(each.getDelay()) != Num(0):
            raise unsupported(place, f"the delay of {label}", "Add it to the time in the trigger.")
        if each.isSetPriority():
            raise unsupported(place, f"the priority of {label}", "Join events of one time in one.")
        time, relation = self.trigger_time(trigger, place, label)
        assignments = {}
        for assignment in each.getListOfEventAssignments():
            name = self.target(assignment, assignment.getVariable())
            if name in self.network.compartments or name in self.network.rules:
                what = f"{label}, which sets the compartment or rule {name!r},"
                raise unsupported(place, what, "Write the change as a piecewise assignment rule.")
            assignments[name] = self.formula(assignment)
        return Event(
            place,
            time,
            inclusive=relation not in ("gt", "lt"),
            at_start=self.model.getLevel() > 2 and not trigger.getInitialValue(),
            assignments=assignments,
            lasting=relation != "eq",
            in_turn=not each.getUseValuesFromTriggerTime(),
        )

    def trigger_time(self, trigger: Any, place: str, label: str) -> tuple[Expr, str]:
        """The T of a trigger such as `time >= T`, and the name of its relation in MathML."""
        test = trigger.getMath() if trigger is not None else None
        if test is not None and test.isRelational():
            children = map(test.getChild, range(test.getNumChildren()))
            sides = [self.checked(trigger, self.formulas.tree(x, place)) for x in children]
            relation = test.getName()
            if len(sides) == 2 and sides[1] == TIME and relation in ("leq", "lt", "eq"):
                return sides[0], relation
            if len(sides) == 2 and sides[0] == TIME and relation in ("geq", "gt", "eq"):
                return sides[1], relation
        shown = optional("libsbml").formulaToL3String(test) if test is not None else ""
        cure = "Only timed events are: write the trigger as time >= T."
        raise unsupported(place, f"the trigger {shown[:80]!r} of {label}", cure)
