"""SBML from short descriptions, written by libSBML alone. The tests use it too."""

import libsbml


def set_math(element, formula):
    node = libsbml.parseL3Formula(formula)
    assert node is not None, formula
    assert element.setMath(node) == 0


def sbml_document(level=(3, 2), submodels=None, edit=None, **contents):
    """`contents` are as for `fill`. A submodel is (its contents or its file, shared species)."""
    namespaces = libsbml.SBMLNamespaces(*level, *(("comp", 1) if submodels else ()))
    document = libsbml.SBMLDocument(namespaces)
    fill(model := document.createModel(), **contents)
    model.setId("main")
    for name, (part, shared) in (submodels or {}).items():
        document.setPackageRequired("comp", True)
        if isinstance(part, str):
            definition = document.getPlugin("comp").createExternalModelDefinition()
            definition.setSource(part)
        else:
            fill(definition := document.getPlugin("comp").createModelDefinition(), **part)
        definition.setId(f"{name}_model")
        each = model.getPlugin("comp").createSubmodel()
        each.setId(name), each.setModelRef(f"{name}_model")
        for outer, inner in shared.items():
            link = model.getSpecies(outer).getPlugin("comp").createReplacedElement()
            link.setSubmodelRef(name), link.setIdRef(inner)
    if edit:
        edit(model)
    return libsbml.writeSBMLToString(document)


def fill(
    model, species=None, parameters=None, reactions=(), compartments=None, functions=None,
    rules=None, rates=None, starts=None, events=(), algebraic=None, constraints=(),
):  # fmt: skip
    """Species map to (compartment, concentration, options), and algebraic rules are by variable.

    Reactions are (left, right, law, local parameters). A stoichiometry that is text is an id in
    Level 3, and a formula in Level 2. Events are (trigger, assignments, options).
    """
    changing = {*(rules or {}), *(rates or {}), *(algebraic or {})}
    changing.update(*(event[1] for event in events))
    for name, formula in (functions or {}).items():
        each = model.createFunctionDefinition()
        each.setId(name)
        set_math(each, formula)
    for name, size in (compartments or {"c": 1}).items():
        each = model.createCompartment()
        each.setId(name), each.setSize(size), each.setSpatialDimensions(3)
        each.setConstant(name not in changing)
    for name, (compartment, value, *options) in (species or {}).items():
        each = model.createSpecies()
        each.setId(name), each.setCompartment(compartment), each.setConstant(False)
        each.setHasOnlySubstanceUnits("substance" in options)
        each.setBoundaryCondition("boundary" in options)
        (each.setInitialAmount if "amount" in options else each.setInitialConcentration)(value)
    for name, value in (parameters or {}).items():
        each = model.createParameter()
        each.setId(name), each.setValue(value), each.setConstant(name not in changing)
    for group, create in ((rules, model.createAssignmentRule), (rates, model.createRateRule)):
        for name, formula in (group or {}).items():
            each = create()
            each.setVariable(name)
            set_math(each, formula)
    for formula in (algebraic or {}).values():
        set_math(model.createAlgebraicRule(), formula)
    for formula in constraints:
        set_math(model.createConstraint(), formula)
    for name, formula in (starts or {}).items():
        each = model.createInitialAssignment()
        each.setSymbol(name)
        set_math(each, formula)
    for i, reaction in enumerate(reactions, 1):
        _add_reaction(model, f"R{i}", changing, *reaction)
    for i, event in enumerate(events, 1):
        _add_event(model, f"E{i}", *event)


def _add_reaction(model, name, changing, left, right, law, local=None):
    each, is_level_3 = model.createReaction(), model.getLevel() > 2
    each.setId(name), each.setReversible(False), each.setFast(False)
    for side, create in ((left, each.createReactant), (right, each.createProduct)):
        for species, count in side.items():
            entry = create()
            entry.setSpecies(species), entry.setConstant(count not in changing)
            if not isinstance(count, str):
                entry.setStoichiometry(count)
            elif is_level_3:
                entry.setId(count), entry.setStoichiometry(1)
            else:
                set_math(entry.createStoichiometryMath(), count)
    set_math(kinetics := each.createKineticLaw(), law)
    for key, value in (local or {}).items():
        own = kinetics.createLocalParameter() if is_level_3 else kinetics.createParameter()
        own.setId(key), own.setValue(value)


def _add_event(model, name, test, assignments, options=None):
    options = {"initial": False, "persistent": True, "in_turn": False} | (options or {})
    each = model.createEvent()
    each.setId(name), each.setUseValuesFromTriggerTime(not options["in_turn"])
    set_math(trigger := each.createTrigger(), test)
    trigger.setInitialValue(options["initial"]), trigger.setPersistent(options["persistent"])
    if "priority" in options:
        set_math(each.createPriority(), options["priority"])
    for variable, formula in assignments.items():
        entry = each.createEventAssignment()
        entry.setVariable(variable)
        set_math(entry, formula)
