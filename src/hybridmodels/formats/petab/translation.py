"""A whole PEtab problem as model text and a table, which then fit like any other."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from hybridmodels.data import DataError, Dataset
from hybridmodels.data.dataset import listing
from hybridmodels.equations import Equilibration, ModelError, System, did_you_mean, parse
from hybridmodels.equations.writing import constant_text, distribution_text, equilibration_text
from hybridmodels.expressions import Expr, Name, Num, names, to_text
from hybridmodels.formats.extra import unsupported
from hybridmodels.formats.sbml.contents import SbmlContents, read_contents
from hybridmodels.formats.sbml.importing import SbmlImporter
from hybridmodels.formats.sbml.operations import TIME, own_name

from .observables import Observable, as_dataset, read_observables
from .parameters import Estimated, read_parameter
from .protocols import Conditions, ExperimentProtocol, read_measurements, targets
from .tables import TableRow, Tables, read_tables


class TranslatedProblem(NamedTuple):
    system: System
    data: Dataset
    estimated: dict[str, Estimated]


def lower_problem(path: Path) -> TranslatedProblem:
    """Translate the PEtab problem in a YAML file into a model, a dataset and what is estimated."""
    tables = read_tables(path)
    network = read_contents(tables.model)
    estimated = _add_parameters(tables, network)

    def check(expr: Expr, place: str) -> Expr:
        """Return `expr`, or refuse it at `place` if it uses a name that nothing defines."""
        for name in names(expr):
            if name not in network.taken and name != TIME.name:
                raise ModelError(
                    f"{place}: {name!r} is neither in the model nor in the parameter table. "
                    f"{did_you_mean(name, network.taken)}Add it to one of them."
                )
        return expr

    protocols, measurements = read_measurements(tables)
    observables = read_observables(tables, measurements, network, check)
    conditions = Conditions(tables, list(protocols.values()), network, check)
    plan = conditions.equilibration()
    sbml = SbmlImporter(network, {*estimated, *conditions.columns})
    lines = [f"{q.name} = {to_text(q.formula)}" for q in observables]
    lines += [f"noise {q.name} = {distribution_text(q.noise)}" for q in observables]
    used = {name for q in observables for x in (q.formula, *q.noise.args) for name in names(x)}
    lines = [*sbml.lines(used), "", *lines]
    if plan:
        words = set(re.findall(r"\w+", " ".join(lines)))  # a condition may set what nothing reads
        changes = {
            name: sbml.symbols.at_start(x) for name, x in plan.changes.items() if name in words
        }
        resets = dict(sbml.symbols.stored(name, value) for name, value in plan.resets.items())
        lines.append(equilibration_text(replace(plan, changes=changes, resets=resets)))

    # Read once with the estimated parameters as inputs, to see which of them matter.
    source = f"{path} (as model text)"
    draft = parse("\n".join(lines), source)
    _refuse_unsupported(path, draft, tables, network, plan)
    _refuse_timed_steady_states(path, draft, observables, list(protocols.values()))
    idle = [name for name in estimated if name not in draft.inputs]
    estimated = {name: each for name, each in estimated.items() if name not in idle}
    system = parse("\n".join([*lines, "", *_declarations(estimated), ""]), source)

    inputs = {name: cells for name, cells in conditions.columns.items() if name in system.inputs}
    notes = (
        (f"Not estimated, as nothing that is simulated uses them: {listing(idle)}.",)
        if idle
        else ()
    )
    data = replace(as_dataset(observables, list(protocols), inputs), notes=notes)
    return TranslatedProblem(system, data, estimated)


def _refuse_unsupported(
    path: Path, draft: System, tables: Tables, network: SbmlContents, plan: Equilibration | None
) -> None:
    """Refuse formulas that use observables, and compartments that pre-equilibration resizes."""
    if stray := [n for n in draft.inputs if n in map(own_name, tables.observables)]:
        what = f"a formula that uses the observable {stray[0]!r}"
        raise unsupported(str(path), what, "Write its formula out.")
    for name in network.compartments:
        if plan and draft.depends(Name(name)) & {*plan.changes, *plan.resets}:
            what = f"a compartment, {name!r}, that changes size after pre-equilibration"
            raise unsupported(str(path), what, "Give it one size in both conditions.")


def _refuse_timed_steady_states(
    path: Path,
    draft: System,
    observables: Iterable[Observable],
    protocols: Sequence[ExperimentProtocol],
) -> None:
    """Refuse an observable that depends on time and is measured at time inf."""
    for observable in observables:
        at_steady_state = any(protocols[m.experiment].steady for m in observable.measurements)
        formulas = observable.formula, *observable.noise.args
        if at_steady_state and any(TIME.name in draft.depends(x) for x in formulas):
            what = f"measuring {observable.name!r}, which depends on time, at time inf"
            raise unsupported(str(path), what, "Give a time by which it has settled.")


def _add_parameters(tables: Tables, network: SbmlContents) -> dict[str, Estimated]:
    """Enter the parameter table into the SBML `network`, and return the estimated parameters.

    Fixed ones replace the model's values. Names that only the tables define are added, and ids that
    nothing uses or that cannot be parameters are refused.
    """
    estimated, conditioned, states = {}, targets(tables), set(network.states)
    formulas = _words(tables.observables.values(), "observableFormula", "noiseFormula")
    mentioned = formulas | _words(tables.conditions.values(), *conditioned)
    mentioned |= _words(tables.measurements, "observableParameters", "noiseParameters")
    for key, row in tables.parameters.items():
        name, found = own_name(key), read_parameter(row)
        if name not in network.taken and key not in mentioned and key not in conditioned:
            raise row.error(
                "parameterId",
                "The model has no such global parameter, and no other table uses it. "
                f"{did_you_mean(name, network.values)}Correct the id, or remove the row.",
            )
        others = network.species, network.compartments, network.rules, network.reactions
        if key in conditioned or any(name in group for group in others):
            cure = "Only a parameter that no assignment rule or condition sets belongs here."
            raise row.error("parameterId", cure)
        if isinstance(found, Estimated) and name in states:
            what = f"estimating {key!r}, which a rate rule or an event changes,"
            raise unsupported(
                row.place, what, "Start it from another parameter, and estimate that."
            )
        network.taken.add(name)
        if isinstance(found, Estimated):
            estimated[name] = found
        else:
            network.values[name] = Num(found)
    for key, row in conditioned.items():
        name = own_name(key)
        if name not in network.values:
            if name in network.taken or key not in formulas:
                raise DataError(
                    f"{row.source}: the column {key!r} is no parameter, species or compartment. "
                    f"{did_you_mean(name, network.values)}Correct or remove it."
                )
            network.values[network.fresh(key)] = None
    return estimated


def _words(rows: Iterable[TableRow], *columns: str) -> set[str]:
    """The words in these columns of the rows."""
    return set(re.findall(r"\w+", " ".join(row.cells.get(c, "") for row in rows for c in columns)))


def _declarations(estimated: dict[str, Estimated]) -> Iterator[str]:
    """The `fit` statement of each estimated parameter, then the `prior` of each that has one."""
    yield from (constant_text(each.constant) for each in estimated.values())
    yield from (
        f"prior {name} = {distribution_text(e.prior)}" for name, e in estimated.items() if e.prior
    )
