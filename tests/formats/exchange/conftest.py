"""Small SBML models and PEtab problems, written from short descriptions."""

import libsbml
import numpy as np
import pytest
import roadrunner


def _math(element, formula):
    node = libsbml.parseL3Formula(formula)
    assert node is not None, formula
    assert element.setMath(node) == 0


@pytest.fixture
def sbml(tmp_path):
    """Species map to (compartment, concentration, options); reactions are (left, right, law)."""

    def write(
        species=None, parameters=None, reactions=(), *, compartments=None, functions=None,
        rules=None, rates=None, starts=None, events=(), level=(3, 2), edit=None,
    ):  # fmt: skip
        document = libsbml.SBMLDocument(*level)
        model = document.createModel()
        changing = {*(rules or {}), *(rates or {}), *(n for _, sets in events for n in sets)}
        for name, formula in (functions or {}).items():
            each = model.createFunctionDefinition()
            each.setId(name)
            _math(each, formula)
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
                _math(each, formula)
        for name, formula in (starts or {}).items():
            each = model.createInitialAssignment()
            each.setSymbol(name)
            _math(each, formula)
        for i, (left, right, law, *local) in enumerate(reactions, 1):
            each = model.createReaction()
            each.setId(f"R{i}"), each.setReversible(False), each.setFast(False)
            for side, create in ((left, each.createReactant), (right, each.createProduct)):
                for name, count in side.items():
                    entry = create()
                    entry.setSpecies(name), entry.setStoichiometry(count), entry.setConstant(True)
            _math(kinetics := each.createKineticLaw(), law)
            for name, value in dict(*local).items():
                own = (
                    kinetics.createLocalParameter() if level[0] > 2 else kinetics.createParameter()
                )
                own.setId(name), own.setValue(value)
        for i, (test, sets) in enumerate(events, 1):
            each = model.createEvent()
            each.setId(f"E{i}"), each.setUseValuesFromTriggerTime(True)
            _math(trigger := each.createTrigger(), test)
            trigger.setInitialValue(False), trigger.setPersistent(True)
            for name, formula in sets.items():
                entry = each.createEventAssignment()
                entry.setVariable(name)
                _math(entry, formula)
        if edit:
            edit(model)
        (path := tmp_path / "model.xml").write_text(libsbml.writeSBMLToString(document))
        return path

    return write


@pytest.fixture(scope="session")
def runner():
    """What libRoadRunner gives for these selections, at times that start with 0."""

    def simulate(path, times, selections):
        peer = roadrunner.RoadRunner(str(path))
        peer.integrator.relative_tolerance, peer.integrator.absolute_tolerance = 1e-11, 1e-14
        return np.array(peer.simulate(times=list(times), selections=selections))

    return simulate


@pytest.fixture
def petab(sbml, tmp_path):
    """A -> B at the rate k1 and back at k2. Tables have `|` between cells; `-` is empty."""

    def write(model=None, **tables):
        reactions = [({"A": 1}, {"B": 1}, "c * k1 * A"), ({"B": 1}, {"A": 1}, "c * k2 * B")]
        usual = {"species": {"A": ("c", 1), "B": ("c", 0)}, "parameters": {"k1": 0.8, "k2": 0.6}}
        sbml(**usual | {"reactions": reactions} | (model or {}))
        tables = {
            "parameters": "parameterId|parameterScale|lowerBound|upperBound|nominalValue|estimate\n"
            "k1|log10|0.01|100|0.8|1",
            "conditions": "conditionId\nc0",
            "observables": "observableId|observableFormula|noiseFormula\na|A|0.5",
            "measurements": "observableId|simulationConditionId|time|measurement\na|c0|1|0.7",
        } | tables
        for name, text in tables.items():
            rows = [line.strip().split("|") for line in text.strip().splitlines()]
            lines = ["\t".join("" if cell == "-" else cell for cell in row) for row in rows]
            (tmp_path / f"{name}.tsv").write_text("\n".join(lines) + "\n")
        (path := tmp_path / "problem.yaml").write_text(
            "format_version: 1\nparameter_file: parameters.tsv\nproblems:\n"
            "- sbml_files: [model.xml]\n  condition_files: [conditions.tsv]\n"
            "  observable_files: [observables.tsv]\n  measurement_files: [measurements.tsv]\n"
        )
        return path

    return write
