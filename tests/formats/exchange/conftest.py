"""Small SBML models and PEtab problems, written from short descriptions."""

import runpy
from pathlib import Path

import numpy as np
import pytest
import roadrunner

WRITING = runpy.run_path(Path(__file__).parents[3] / "benchmarks" / "sbml_writing.py")
FORMAT_1 = {
    "parameters": "parameterId|parameterScale|lowerBound|upperBound|nominalValue|estimate\n"
    "k1|log10|0.01|100|0.8|1",
    "conditions": "conditionId\nc0",
    "observables": "observableId|observableFormula|noiseFormula\na|A|0.5",
    "measurements": "observableId|simulationConditionId|time|measurement\na|c0|1|0.7",
}
FORMAT_2 = {
    "parameters": "parameterId|lowerBound|upperBound|nominalValue|estimate\nk1|0.01|100|0.8|true",
    "conditions": "conditionId|targetId|targetValue",
    "measurements": "observableId|experimentId|time|measurement\na|-|1|0.7",
}


@pytest.fixture
def sbml(tmp_path):
    """Writes a file. The arguments are those of `sbml_document` and `fill` in the benchmarks."""

    def write(species=None, parameters=None, reactions=(), *, name="model.xml", **others):
        contents = {"species": species, "parameters": parameters, "reactions": reactions}
        (path := tmp_path / name).write_text(WRITING["sbml_document"](**contents, **others))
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

    def write(model=None, version=1, **tables):
        reactions = [({"A": 1}, {"B": 1}, "c * k1 * A"), ({"B": 1}, {"A": 1}, "c * k2 * B")]
        usual = {"species": {"A": ("c", 1), "B": ("c", 0)}, "parameters": {"k1": 0.8, "k2": 0.6}}
        sbml(**usual | {"reactions": reactions} | (model or {}))
        tables = FORMAT_1 | (FORMAT_2 if version == 2 else {}) | tables
        for name, text in tables.items():
            rows = [line.strip().split("|") for line in text.strip().splitlines()]
            lines = ["\t".join("" if cell == "-" else cell for cell in row) for row in rows]
            (tmp_path / f"{name}.tsv").write_text("\n".join(lines) + "\n")
        (path := tmp_path / "problem.yaml").write_text(
            "format_version: 1\nparameter_file: parameters.tsv\nproblems:\n"
            "- sbml_files: [model.xml]\n  condition_files: [conditions.tsv]\n"
            "  observable_files: [observables.tsv]\n  measurement_files: [measurements.tsv]\n"
        )
        if version == 2:
            files = "".join(f"{name[:-1]}_files: [{name}.tsv]\n" for name in tables)
            model = "model_files: {m: {language: sbml, location: model.xml}}\n"
            path.write_text(f"format_version: 2.0.0\n{model}{files}")
        return path

    return write
