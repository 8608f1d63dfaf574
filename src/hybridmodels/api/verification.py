"""`hm.verify`."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from hybridmodels.equations import Constant
from hybridmodels.models import Model
from hybridmodels.models.diffusion import check_noise
from hybridmodels.models.gates import gate_widths
from hybridmodels.proofs.claims import Verdict
from hybridmodels.proofs.dynamics import Given
from hybridmodels.proofs.opaque import OpaqueProver
from hybridmodels.proofs.premises import read_predictors, with_inputs
from hybridmodels.proofs.prover import MAX_STATES, Prover
from hybridmodels.reporting.sections import Section, as_text
from hybridmodels.reporting.verdicts import in_brief, verdicts
from hybridmodels.solvers import SolveError, Solver

from .arguments import as_model, as_solver, opened
from .result import Fit

_PATHS, _PATH_STEPS = 100, 2000  # in the search for a stochastic witness


@dataclass(frozen=True, repr=False)
class Verification:
    """A verdict on each claim. `verification["A >= 0"]` or `verification[0]` is one of them."""

    claims: tuple[Verdict, ...]
    solver: Solver

    @property
    def proved(self) -> bool:
        """Whether every claim is."""
        return all(claim.proved for claim in self.claims)

    def __getitem__(self, key: str | int) -> Verdict:
        return {c.claim: c for c in self.claims}[key] if isinstance(key, str) else self.claims[key]

    def to_dict(self) -> dict[str, Any]:
        """What `hybridmodels verify --json` prints."""
        claims = [asdict(c) | {"assumptions": list(c.assumptions)} for c in self.claims]
        return {"claims": claims, "calculus": self.solver.calculus, "dt": self.solver.dt}

    def sections(self) -> list[Section]:
        return verdicts(self.claims, _calculus_text(self.solver))

    def __str__(self) -> str:
        return as_text(self.sections())

    def __repr__(self) -> str:
        found = [claim.verdict for claim in self.claims]
        counts = ", ".join(f"{found.count(word)} {word}" for word in dict.fromkeys(found))
        return f"<Verification: {counts or 'nothing to report'}>"


def verify(
    model: Any,
    claims: str | Iterable[str] | None = None,
    *,
    assume: str | Iterable[str] | None = None,
    calculus: str | None = None,
    dt: float | None = None,
    system_size: float | None = None,
) -> Verification:
    """Prove or refute claims about a fit, or about a model over the whole range of its unknowns.

    - `claims`: such as `"A + B <= 1"`, `"0 < w < 1"`, `"r increasing in S"` or `"A is bounded"`.
      Without any: conservation laws, non-negativity, boundedness, the range of each learned rate
      and the stability of steady states.
    - `assume`: what may be taken for granted about inputs and constants, as `"300 <= T <= 350"`.
    - `calculus`, `dt`, `system_size`: those of `Solver`. A fit remembers its own.

    Each verdict is `proved`, `refuted` with a witness, or `unknown`.
    """
    solver = as_solver(model := opened(model), None, calculus, dt, system_size)
    prover = prover_for(model, solver, as_texts(assume))
    asked = [prover.read(text) for text in as_texts(claims)]
    return Verification(tuple(map(prover.judge, asked) if asked else prover.structure()), solver)


def guarantees(fit: Fit) -> Section:
    """The structural results that take no search, for the report."""
    system = fit.model.equations
    small = len(fit.model.states) <= MAX_STATES and not (system and system.equilibration)
    found = prover_for(fit, fit.solver, thorough=False).structure() if small else []
    return in_brief(found, _calculus_text(fit.solver))


def as_texts(texts: Any) -> tuple[Any, ...]:
    if isinstance(texts, Iterable) and not isinstance(texts, str):
        return tuple(texts)
    return () if texts is None else (texts,)


def _calculus_text(solver: Solver) -> str:
    return {
        "ode": "The ode calculus: exact solutions, for as long as they exist.",
        "sde": "The sde calculus: almost every exact path, for as long as it exists.",
        "discrete": f"The discrete calculus with dt = {solver.dt}: every step, without rounding.",
    }[solver.calculus]


def prover_for(
    subject: Any, solver: Solver, assume: Any = (), thorough: bool = True
) -> Prover | OpaqueProver:
    fit = subject if isinstance(subject, Fit) else None
    model = as_model(subject)
    system, parts = model.equations, read_predictors(model, settled=fit is not None)
    given = Given(
        solver.calculus, solver.dt, solver.system_size, parts.values, parts.local, parts.outputs,
        assume=assume,
    )  # fmt: skip
    if system is None:
        return OpaqueProver(model.states, parts.constants, parts.learned, given)
    if system.equilibration:
        raise ValueError(
            f"{system.source} starts from a steady state, and proofs need stated starts. Remove "
            "the 'equilibrate' line."
        )
    if solver.calculus == "sde":
        check_noise(system, solver.system_size)
    given = replace(given, hidden=not parts.constants.keys() >= system.constants.keys())
    system = replace(
        system,
        constants={n: parts.constants.get(n, Constant(n, None, -np.inf)) for n in system.constants},
        learned={name: parts.learned.get(name, own) for name, own in system.learned.items()},
    )
    settled = parts.outputs.keys() >= system.learned.keys()
    widths = gate_widths(system, model.predictors)
    if settled and widths:
        given = replace(given, gates=widths)
    given = with_inputs(given, system, fit.problem.columns) if fit else given
    stochastic = solver.calculus == "sde" and settled and system.states
    return Prover(system, given, partial(_paths, model, solver) if stochastic else None, thorough)


def _paths(model: Model, solver: Solver, chosen: Mapping[str, float]) -> list[Any]:
    from .simulation import simulate

    steps = np.unique(np.geomspace(1, _PATH_STEPS, 300).round())
    times = steps * (solver.dt or 1)
    try:
        table = simulate(model, times=times, set=chosen, solver=solver, paths=_PATHS, seed=0)
    except SolveError:
        return []
    states = np.stack([table[s] for s in model.states], -1).reshape(_PATHS, len(times), -1)
    return [({"seed": 0, "path": i + 1}, times, rows) for i, rows in enumerate(states)]
