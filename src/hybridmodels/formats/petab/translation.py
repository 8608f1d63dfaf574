"""A whole PEtab problem as model text and a table, which then fit like any other."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from hybridmodels.data import DataError, Dataset
from hybridmodels.data.dataset import listing
from hybridmodels.data.readers.files import checksums
from hybridmodels.equations import ModelError, System, did_you_mean, parse
from hybridmodels.equations.writing import constant_text, distribution_text
from hybridmodels.expressions import Expr, Name, Num, names, substitute, to_text
from hybridmodels.formats.sbml.contents import read_contents
from hybridmodels.formats.sbml.importing import SbmlImporter, names_in
from hybridmodels.formats.sbml.network import SbmlContents
from hybridmodels.formats.sbml.operations import TIME, own_name

from .conditions import Conditions
from .observables import as_dataset, read_formulas, read_observables
from .parameters import Estimated, read_parameters
from .protocols import read_measurements
from .tables import Tables, read_tables


class TranslatedProblem(NamedTuple):
    system: System
    data: Dataset
    estimated: dict[str, Estimated]


def lower_problem(path: Path) -> TranslatedProblem:
    """Translate the PEtab problem in a YAML file into a model, a dataset and what is estimated."""
    tables = read_tables(path)
    network = read_contents(tables.model, tables.words())
    _apply_mapping(tables, network)
    formulas, check = read_formulas(tables), partial(_defined, network)
    read = {*names(*(x for pair in formulas.values() for x in pair))}
    strays = _strays(tables, network)
    estimated, aliases = _add_parameters(tables, network)
    _add_targets(tables, network)

    triggers = (event.trigger for event in network.events)
    is_timed = TIME.name in network.reads(*map(Name, read), *triggers)
    protocols, measurements = read_measurements(tables, is_timed)
    conditions = Conditions(tables, protocols, network, estimated, check)
    for key, pair in formulas.items():
        formulas[key] = tuple(conditions.in_own_time(substitute(x, aliases)) for x in pair)
    observables = read_observables(tables, formulas, measurements, network, check)
    plan = conditions.equilibration()
    used = [x for q in observables for x in (q.formula, *q.noise.args)]
    used += plan.expressions if plan else ()
    sbml = SbmlImporter(network, {*estimated, *conditions.columns}, names(*used))
    own = [f"{q.name} = {to_text(q.formula)}" for q in observables]
    own += [f"noise {q.name} = {distribution_text(q.noise)}" for q in observables]
    lines = sbml.lines(own, plan)

    words = names_in(lines)
    idle = [name for name in estimated if name not in words]
    if with_priors := [name for name in idle if estimated[name].objective]:
        lines.append(f"{network.fresh('only_in_priors')} = {' + '.join(with_priors)}")
    idle = [name for name in idle if name not in with_priors]
    estimated = {name: each for name, each in estimated.items() if name not in idle}
    text = "\n".join([*lines, "", *_declarations(estimated), ""])
    system = parse(text, f"{path} (as model text)")

    inputs = {name: cells for name, cells in conditions.columns.items() if name in system.inputs}
    remarks = {
        "Not estimated, as nothing that is simulated uses them: {}.": idle,
        "Neither the model nor another table has these parameters: {}.": strays,
        "Time counts from the start of the experiment, which is not 0 for {}.": [
            protocol.label for protocol in protocols if protocol.start
        ],
        "The nominal value of {} is outside the bounds. It is scored as it is with --steps 0, and "
        "otherwise moved to the nearest bound.": [
            name for name, each in estimated.items() if each.outside is not None
        ],
    }
    data = as_dataset(observables, [protocol.label for protocol in protocols], inputs)
    notes = tuple(note.format(listing(which)) for note, which in remarks.items() if which)
    data = replace(data, notes=notes, checksums=checksums([path, tables.model, *tables.files]))
    return TranslatedProblem(system, data, estimated)


def _defined(network: SbmlContents, expr: Expr, place: str) -> Expr:
    """Return `expr`, or refuse it at `place` if it uses a name that nothing defines."""
    for name in names(expr):
        if name not in network.taken and name != TIME.name:
            raise ModelError(
                f"{place}: {name!r} is neither in the model nor in the parameter table. "
                f"{did_you_mean(name, network.taken)}Add it to one of them."
            )
    return expr


def _apply_mapping(tables: Tables, network: SbmlContents) -> None:
    """Give local parameters the ids that the mapping table has for them."""
    for key, row in tables.mapping.items():
        if (target := row.cells.get("modelEntityId", key)) == key:  # it only adds a name
            continue
        if target not in network.local:
            cure = "Name a local parameter once, as REACTION.PARAMETER. Other ids need no alias."
            raise row.error("modelEntityId", cure)
        if own_name(key) in network.taken:
            raise row.error("petabEntityId", "The model has that id already. Choose another.")
        network.rename(network.local.pop(target), own_name(key))


def _strays(tables: Tables, network: SbmlContents) -> list[str]:
    """The parameters that appear in their own table alone, perhaps by a slip in the id."""
    mentioned = tables._replace(parameters={}).words()
    return [x for x in tables.parameters if own_name(x) not in network.taken and x not in mentioned]


def _add_parameters(
    tables: Tables, network: SbmlContents
) -> tuple[dict[str, Estimated], dict[str, Expr]]:
    """Enter the parameter table into the SBML `network`. Fixed values replace the model's.

    Returns the estimated parameters. One that changes in time is the start of a state with another
    name, and those names are returned too.
    """
    estimated, aliases, states = {}, {}, set(network.states)
    for key, found in read_parameters(tables).items():
        name, row = own_name(key), tables.parameters[key]
        is_other = name in network.species or name in network.compartments
        if key in tables.targets or is_other or network.formula_of(name):
            cure = "Only a parameter that no assignment rule or condition sets belongs here."
            raise row.error("parameterId", cure)
        network.take(name)
        if not isinstance(found, Estimated):
            network.values[name] = network.values.get(name) if found is None else Num(found)
            continue
        estimated[name] = found
        if name in states:
            network.rename(name, state := network.fresh(f"{name}_state"))
            network.values[state], aliases[name] = Name(name), Name(state)
    return estimated, aliases


def _add_targets(tables: Tables, network: SbmlContents) -> None:
    """Check what the conditions set, and add the names that only other tables use."""
    mentioned = tables._replace(conditions={}, targets={}).words()
    for key, row in tables.targets.items():
        name = own_name(key)
        if name in network.rules or name in network.algebraic:
            raise DataError(f"{row.place}: both a rule and a condition set {key!r}. Remove one.")
        if name not in network.values:
            if name in network.taken or key not in mentioned:
                kind = "column" if tables.version == 1 else "target"
                raise DataError(
                    f"{row.source}: the {kind} {key!r} is no parameter, species or compartment. "
                    f"{did_you_mean(name, network.values)}Correct or remove it."
                )
            network.take(name)
            network.values[name] = None


def _declarations(estimated: dict[str, Estimated]) -> Iterator[str]:
    """The `fit` statement of each estimated parameter, then the `prior` of each that has one."""
    yield from (constant_text(each.constant) for each in estimated.values())
    yield from (
        f"prior {name} = {distribution_text(e.prior)}" for name, e in estimated.items() if e.prior
    )
