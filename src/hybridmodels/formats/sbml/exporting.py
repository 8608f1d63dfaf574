"""Write a model's equations as SBML Level 3 Version 2."""

import math
import re
from collections.abc import Mapping
from typing import Any

from hybridmodels.equations import ModelError, System
from hybridmodels.expressions import OPERATORS, Call, Expr, Name, Num, fold, is_call, reduce_tree
from hybridmodels.expressions.builders import ZERO, call, sub
from hybridmodels.formats.extra import optional, unsupported

from .exported_events import ExportedEvents
from .operations import TIME

_TIME = '<csymbol encoding="text" definitionURL="http://www.sbml.org/sbml/symbols/time">t</csymbol>'


def check_writable(system: System, values: Mapping[str, float]) -> None:
    """Refuse what SBML cannot hold, and a fitted constant or input that `values` lacks."""
    dosed = [dose.column for dose in system.doses if dose.column]
    regimens = [dose.state for dose in system.doses if dose.is_regimen]
    settled = ["equilibrate"] if system.equilibration else []
    for what, found, cure in (
        ("the learned function {!r}", [*system.learned], "Export a formula that explain finds."),
        ("the diffusion of {!r}", [*system.diffusion], "Remove that line."),
        ("the dose from the column {!r}", dosed, "Give its times with 'at'."),
        ("the regimen of {!r}", regimens, "List each bolus with 'at', or write a rate."),
        ("{!r}", settled, "Remove that line, and state the starts."),
    ):
        if found:
            raise unsupported(system.source, f"in SBML, {what.format(found[0])}", cure)
    for name in (*system.constants, *system.inputs):
        if not math.isfinite(values.get(name, math.nan)):
            raise ModelError(
                f"{system.source}: SBML needs one value for {name!r}. Give it with "
                f"--set {name}=..., or in Python with values={{...}}."
            )


def sbml_text(system: System, values: Mapping[str, float]) -> str:
    """The model as an SBML document, once it has passed `check_writable` with these `values`."""
    return _Writer(system, values).write()


class _Writer:
    """Fills a libSBML document. `ids` has the SBML id for each name of the model."""

    def __init__(self, system: System, values: Mapping[str, float]) -> None:
        """Start an empty document, and give each name a valid SBML id: `x'` becomes `x_dot`.

        `values` has a number for each fitted constant and input.
        """
        self.libsbml, self.system, self.values = optional("libsbml"), system, values
        self.document = self.libsbml.SBMLDocument(3, 2)
        self.model = self.document.createModel()
        model_names = [*system.states, *system.definitions, *system.constants, *system.inputs]
        self.ids = {name: name for name in model_names if name.isascii() and name.isidentifier()}
        self.taken = set(self.ids)
        for name in (name for name in model_names if name not in self.ids):
            spelled = name.replace("'", "_dot").replace("+", "_plus")
            self.ids[name] = self.fresh(re.sub(r"[^A-Za-z0-9_]|^(?=[0-9])", "_", spelled))

    def fresh(self, identifier: str) -> str:
        """Reserve an id that nothing else has."""
        while identifier in self.taken:
            identifier += "_"
        self.taken.add(identifier)
        return identifier

    def write(self) -> str:
        """The SBML text of the model, in one compartment of size 1.

        Reacting states become species, other states parameters with rate or algebraic rules,
        definitions assignment rules, and doses events.
        """
        system, model = self.system, self.model
        model.setId(self.fresh("model"))
        compartment = model.createCompartment()
        compartment.setId(self.fresh("volume"))
        compartment.setSpatialDimensions(3)
        compartment.setSize(1.0)
        compartment.setConstant(True)
        reacting = set(system.species)
        for state in system.states:
            if state in reacting:
                each = self.named(model.createSpecies(), state, constant=False)
                each.setCompartment(compartment.getId())
                each.setHasOnlySubstanceUnits(False)
                each.setBoundaryCondition(False)
                self.start(state, each.setInitialConcentration, system.initial.get(state, ZERO))
            else:
                each = self.named(model.createParameter(), state, constant=False)
                self.start(state, each.setValue, system.initial.get(state, ZERO))
                if state not in system.algebraic_states:
                    self.rule(model.createRateRule(), state, system.rates[state])
        for equation in system.algebraic:
            model.createAlgebraicRule().setMath(self.math(sub(equation.left, equation.right)))
        numbers = {name: Num(self.values[name]) for name in (*system.constants, *system.inputs)}
        for name, expr in (numbers | system.definitions).items():
            each = self.named(model.createParameter(), name, constant=isinstance(expr, Num))
            if isinstance(expr, Num):
                each.setValue(expr.value)
            else:
                self.rule(model.createAssignmentRule(), name, expr)
        self.reactions(compartment.getId())
        self.events()
        return self.libsbml.writeSBMLToString(self.document)

    def named(self, element: Any, name: str, constant: bool) -> Any:
        """Give an element the id for `name`, and the name itself where that differs."""
        element.setId(self.ids[name])
        element.setConstant(constant)
        if self.ids[name] != name:
            element.setName(name)
        return element

    def start(self, state: str, set_number: Any, expr: Expr) -> None:
        """Set the start of a state: a number by `set_number`, and a formula by an assignment."""
        if isinstance(expr, Num):
            set_number(expr.value)
        else:
            assignment = self.model.createInitialAssignment()
            assignment.setSymbol(self.ids[state])
            assignment.setMath(self.math(expr))

    def rule(self, element: Any, name: str, expr: Expr) -> None:
        element.setVariable(self.ids[name])
        element.setMath(self.math(expr))

    def reactions(self, volume: str) -> None:
        """Add each reaction, with its rate times the `volume`, since SBML's rates are amounts."""
        self.ids[" volume"] = volume  # the space keeps it apart from any name of the model
        for i, reaction in enumerate(self.system.reactions, 1):
            element = self.model.createReaction()
            element.setId(self.fresh(f"reaction_{i}"))
            element.setReversible(reaction.reversible)
            sides = reaction.reactants, reaction.products
            for side, create in zip(sides, (element.createReactant, element.createProduct)):
                for name, count in side.items():
                    reference = create()
                    reference.setSpecies(self.ids[name])
                    reference.setStoichiometry(float(count))
                    reference.setConstant(True)
            for name in sorted(self.system.depends(reaction.rate) - {*sides[0], *sides[1]}):
                if name in self.ids and self.model.getSpecies(self.ids[name]) is not None:
                    element.createModifier().setSpecies(self.ids[name])
            law = call("*", Name(" volume"), reaction.rate)
            element.createKineticLaw().setMath(self.math(law))

    def events(self) -> None:
        """Add the doses and each `when`, with the flags that keep their order."""
        exported = ExportedEvents(self.system, self.values)
        for flag in exported.flags:
            self.ids[flag] = self.fresh(flag.strip())
            parameter = self.model.createParameter()
            parameter.setId(self.ids[flag])
            parameter.setConstant(False)
            parameter.setValue(0.0)
        for each in exported.events:
            event = self.model.createEvent()
            event.setId(self.fresh(each.place))
            event.setUseValuesFromTriggerTime(not each.in_turn)
            trigger = event.createTrigger()
            trigger.setInitialValue(not each.at_start)
            trigger.setPersistent(each.persistent)
            trigger.setMath(self.math(each.trigger))
            if each.priority:
                event.createPriority().setMath(self.math(each.priority))
            for state, value in each.assignments.items():
                self.rule(event.createEventAssignment(), state, value)

    def math(self, expr: Expr) -> Any:
        """libSBML's tree, by way of MathML: its infix syntax reserves words that are names here."""
        return self.libsbml.readMathMLFromString(mathml(expr, self.ids))


def mathml(expr: Expr, ids: Mapping[str, str]) -> str:
    """The expression as a `<math>` element, with the id of each name but time."""

    def visit(node: Expr, args: list[str]) -> str:
        if isinstance(node, Name):
            return _TIME if node == TIME else f"<ci>{ids[node.name]}</ci>"
        return _number(node.value) if isinstance(node, Num) else _apply(node.op, args)

    content = reduce_tree(reduce_tree(expr, _with_real_powers), visit)
    return f'<math xmlns="http://www.w3.org/1998/Math/MathML">{content}</math>'


def _with_real_powers(node: Expr, args: list[Expr]) -> Expr:
    """A fractional power of a negative number is 0 here, but undefined in SBML. Say the 0."""
    if not isinstance(node, Call):
        return node
    plain = Call(node.op, tuple(args))
    if node.op not in ("sqrt", "^"):
        return plain
    base, exponent = args[0], 0.5 if node.op == "sqrt" else fold(args[1])
    if is_call(base, "exp", "abs") or (is_call(base, "max") and ZERO in base.args):
        return plain
    if (fold(base) or -1) > 0 or (exponent is not None and exponent % 1 == 0):
        return plain
    if exponent is not None and exponent > 0:
        return call(node.op, call("max", base, ZERO), *args[1:])
    is_fraction = call("<", call("floor", args[1]), args[1])
    return call("if", call("<", call("if", is_fraction, base, ZERO), ZERO), ZERO, plain)


def _number(value: float) -> str:
    if math.isinf(value):
        return "<infinity/>" if value > 0 else "<apply><minus/><infinity/></apply>"
    return f"<cn>{value!r}</cn>"


def _apply(op: str, args: list[str]) -> str:
    """The MathML of an operator on arguments that are MathML already."""
    if op == "if":
        test, then, otherwise = args
        pieces = f"<piece>{then}{test}</piece><otherwise>{otherwise}</otherwise>"
        return f"<piecewise>{pieces}</piecewise>"
    operator = OPERATORS[op]
    if operator.mathml is None:
        return operator.by_definition(args, _apply, _number)
    tag = f"<{operator.mathml}/>"
    return f"<apply>{tag}{''.join(args)}</apply>" if args else tag
