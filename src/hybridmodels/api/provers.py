"""Set up the prover for a model: the work behind `hm.verify` and the report of a fit."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from hybridmodels.equations import Constant
from hybridmodels.models import Model
from hybridmodels.models.diffusion import check_noise
from hybridmodels.proofs.dynamics import Given
from hybridmodels.proofs.opaque import OpaqueProver
from hybridmodels.proofs.premises import read_predictors, with_depletion, with_inputs
from hybridmodels.proofs.prover import MAX_STATES, Prover
from hybridmodels.reporting.sections import Section
from hybridmodels.reporting.verdicts import calculus_text, in_brief
from hybridmodels.simulation.columns import Columns
from hybridmodels.simulation.dose_tables import has_regimens
from hybridmodels.solvers import SolveError, Solver

from .prediction import solve_table

# The search for a stochastic witness: so many paths of so many steps, looked at so many times.
_PATHS, _PATH_STEPS, _PATH_TIMES = 100, 2000, 300


def build_prover(
    model: Model,
    solver: Solver,
    fitted: Columns | None,
    assume: Sequence[str] = (),
    thorough: bool = True,
) -> Prover | OpaqueProver:
    """The prover of claims about a model, under the solver's calculus and the texts in `assume`.

    With `fitted`, the data of a fit, the constants count as known and the inputs range as in those
    data. Without `thorough`, only quick proofs are tried. A Python model has no equations, and gets
    a prover that knows only its predictors.
    """
    system = model.equations
    parts = read_predictors(model, settled=fitted is not None)
    given = Given(
        solver.calculus,
        solver.dt,
        solver.system_size,
        parts.values,
        parts.local,
        parts.outputs,
        parts.vanishing,
        assume=tuple(assume),
    )
    if system is None:
        return OpaqueProver(model.states, parts.constants, parts.learned, given)
    if system.equilibration:
        raise ValueError(
            f"{system.source} starts from a steady state, and proofs need stated starts. Remove "
            "the 'equilibrate' line."
        )
    if _has_regimen(model, fitted):
        raise ValueError(
            f"{system.source} has repeated doses or infusions, and proofs need single boluses. "
            "List their times with 'at', and write an infusion as a rate."
        )
    if solver.calculus == "sde":
        check_noise(system, solver.system_size)
    given = replace(given, hidden=not parts.constants.keys() >= system.constants.keys())
    system = replace(
        system,
        constants={n: parts.constants.get(n, Constant(n, None, -np.inf)) for n in system.constants},
        learned={name: parts.learned.get(name, own) for name, own in system.learned.items()},
    )
    all_rates_known = parts.outputs.keys() >= system.learned.keys()
    given = with_depletion(given, model)
    if fitted is not None:
        given = with_inputs(given, system, fitted)
    has_paths = solver.calculus == "sde" and all_rates_known and system.states
    paths = partial(_sample_paths, model, solver) if has_paths else None
    return Prover(system, given, paths, thorough)


def guarantees(model: Model, solver: Solver, fitted: Columns) -> Section:
    """The structural results that take no search, for the report of a fit."""
    system = model.equations
    provable = len(model.states) <= MAX_STATES and not (system and system.equilibration)
    provable = provable and not _has_regimen(model, fitted)
    found = build_prover(model, solver, fitted, thorough=False).structure() if provable else []
    return in_brief(found, calculus_text(solver))


def _has_regimen(model: Model, fitted: Columns | None) -> bool:
    in_table = fitted is not None and has_regimens(fitted.data, model.doses)
    return in_table or any(dose.is_regimen for dose in model.doses)


def _sample_paths(
    model: Model, solver: Solver, chosen: Mapping[str, float]
) -> list[tuple[dict[str, int], np.ndarray, np.ndarray]]:
    """Stochastic paths with the constants and inputs set to `chosen`, to seek a counterexample in.

    For each: the seed and number that draw it again, its times, and `(times, states)`.
    """
    steps = np.unique(np.geomspace(1, _PATH_STEPS, _PATH_TIMES).round())
    times = steps * (solver.dt or 1)
    try:
        table = solve_table(model, solver, None, times=times, set=chosen, paths=_PATHS, seed=0)
    except SolveError:
        return []
    states = np.stack([table[s] for s in model.states], -1).reshape(_PATHS, len(times), -1)
    return [({"seed": 0, "path": i + 1}, times, rows) for i, rows in enumerate(states)]
