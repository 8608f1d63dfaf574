"""`hm.write_sbml`."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from hybridmodels.equations import System, did_you_mean
from hybridmodels.expressions import Num
from hybridmodels.models import Model
from hybridmodels.predictors import unfrozen
from hybridmodels.solvers import SolveError

from .arguments import as_solver
from .opening import as_model, opened
from .simulation import simulate


def write_sbml(
    model: Any, path: str | os.PathLike[str], values: Mapping[str, float] | None = None
) -> None:
    """Write a text model, a fit or a candidate of `explain` or `discover` as SBML.

    `values` sets constants by name. Inputs need one, and so do constants that have a value for
    each experiment, or no value yet.
    """
    from hybridmodels.formats.sbml.exporting import check_writable, sbml_text

    model = opened(model)
    if as_solver(model, None).calculus == "discrete":
        raise ValueError(
            "SBML describes differential equations, and this has the calculus 'discrete'. "
            "Fit it under the calculus 'ode', and write that."
        )
    model = as_model(model)
    system = model.equations
    if system is None:
        raise ValueError("A Python model has no equations to write as SBML. Write it as text.")
    given = {name: float(value) for name, value in (values or {}).items()}
    known = [*system.constants, *system.inputs, *system.fixed]
    for name in given.keys() - known:
        raise ValueError(
            f"{name!r} cannot be set: it is no constant or input of the model. "
            f"{did_you_mean(name, known)}Those are {', '.join(known) or 'none'}."
        )
    predictors = unfrozen(model.predictors)
    own = {name: np.ravel(predictors[name]()) for name in system.constants}
    numbers = {name: float(value[0]) for name, value in own.items() if value.size == 1}
    fixed = {name: Num(value) for name, value in given.items() if name in system.fixed}
    system, numbers = replace(system, definitions=system.definitions | fixed), numbers | given
    check_writable(system, numbers)
    system = replace(system, initial=system.initial | _first_roots(system, numbers))
    Path(path).write_text(sbml_text(system, numbers), encoding="utf-8")


def _first_roots(system: System, values: Mapping[str, float]) -> dict[str, Num]:
    """The algebraic states at time 0, if they have roots. Readers of SBML search from there."""
    if not system.algebraic:
        return {}
    numbers = {name: Num(values[name]) for name in (*system.constants, *system.inputs)}
    plain = replace(
        system,
        definitions=numbers | system.definitions,
        constants={},
        inputs=(),
        held=(),
        noise={},
        priors={},
        endpoints={},
        doses=(),
        events=(),
    )
    try:
        start = simulate(Model.parse(plain.to_text()), times=[0])
    except SolveError:
        return {}
    return {name: Num(float(start[name][0])) for name in system.algebraic_states}
