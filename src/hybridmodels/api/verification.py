"""`hm.verify`."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any

import jax
import numpy as np

from hybridmodels.dynamics import Model, SolveError, Solver
from hybridmodels.dynamics.calculi import check_noise
from hybridmodels.dynamics.inputs import read_input
from hybridmodels.dynamics.text import GATES
from hybridmodels.equations import Constant, Learned, System
from hybridmodels.predictors import BoundedPredictor, Frozen, Parameter, unfrozen
from hybridmodels.proofs.claims import Verdict
from hybridmodels.proofs.networks import Output
from hybridmodels.proofs.opaque import OpaqueProver
from hybridmodels.proofs.prover import MAX_STATES, Prover
from hybridmodels.proofs.setting import Given
from hybridmodels.reporting.sections import Section, as_text
from hybridmodels.reporting.verdicts import in_brief, verdicts

from .arguments import as_model, as_solver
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
    solver = as_solver(model, None, calculus, dt, system_size)
    prover = _prover(model, solver, as_texts(assume), thorough=True)
    asked = [prover.read(text) for text in as_texts(claims)]
    return Verification(tuple(map(prover.judge, asked) if asked else prover.structure()), solver)


def guarantees(fit: Fit) -> Section:
    """The structural results that take no search, for the report."""
    small = len(fit.model.states) <= MAX_STATES
    found = _prover(fit, fit.solver, (), thorough=False).structure() if small else []
    return in_brief(found, _calculus_text(fit.solver))


def as_texts(texts: Any) -> tuple[str, ...]:
    one = isinstance(texts, str) or not isinstance(texts, Iterable)
    return () if texts is None else (texts,) if one else tuple(texts)


def _calculus_text(solver: Solver) -> str:
    return {
        "ode": "The ode calculus: exact solutions, for as long as they exist.",
        "sde": "The sde calculus: almost every exact path, for as long as it exists.",
        "discrete": f"The discrete calculus with dt = {solver.dt}: every step, in exact arithmetic.",
    }[solver.calculus]


def _prover(subject: Any, solver: Solver, assume: Any, thorough: bool) -> Prover | OpaqueProver:
    fit = subject if isinstance(subject, Fit) else None
    model = fit.model if fit else as_model(subject)
    system, parts = model.equations, dict(_parts(model.predictors, settled=fit is not None))
    if system and solver.calculus == "sde":
        check_noise(system, solver.system_size)
    constants, learned, values, outputs = {}, {}, {}, {}
    for name, (part, settled) in parts.items():
        declared = system.learned.get(name) if system else None
        if declared or isinstance(part, BoundedPredictor):
            for label, output in (
                {name: Output(part)} if declared else _outputs(name, part)
            ).items():
                learned[label] = Learned(
                    label,
                    (declared or part).inputs if declared else part.input_keys,
                    *output.bounds,
                )
                outputs |= {label: output} if settled else {}
        elif isinstance(part, Parameter) and (np.ndim(part.value) == 0 or part.per_experiment):
            value = np.asarray(part.value, float)
            start = None if np.isnan(value).any() else float(value.flat[0])
            constants[name] = Constant(name, start, *part.bounds, part.per_experiment)
            values |= {name: (float(value.min()), float(value.max()))} if settled else {}
    local = [name for name in values if constants[name].per_experiment]
    given = Given(
        solver.calculus, solver.dt, solver.system_size, values, local, outputs, assume=assume
    )
    if system is None:
        return OpaqueProver(model.states, constants, learned, given)
    if odd := [name for name in system.constants if name not in constants]:
        raise ValueError(
            f"The constant {odd[0]!r} has been replaced by something other than an hm.Parameter, so nothing can be proved about it. Use a Parameter."
        )
    system = replace(
        system,
        constants={name: constants[name] for name in system.constants},
        learned={name: learned.get(name, own) for name, own in system.learned.items()},
    )
    if GATES in model.predictors:
        widths = np.asarray(unfrozen(model.predictors[GATES])).tolist()
        given = replace(given, gates=dict(zip(system.states, widths)))
    given = with_inputs(given, system, fit.problem.columns) if fit else given
    runnable = solver.calculus == "sde" and system.learned.keys() <= outputs.keys()
    paths = partial(_paths, model, solver) if runnable and system.states else None
    return Prover(system, given, paths, thorough)


def _parts(
    predictors: Any, settled: bool, path: Any = ()
) -> Iterator[tuple[str, tuple[Any, bool]]]:
    """Each constant and function by name, and whether its present values are final."""
    if isinstance(predictors, Frozen):
        yield from _parts(predictors.inner, True, path)
        return
    if path:
        name = jax.tree_util.keystr(path, simple=True, separator="_")
        yield name, (unfrozen(predictors), settled)
    if isinstance(predictors, Parameter | BoundedPredictor):
        yield from [] if path else [("rate", (unfrozen(predictors), settled))]
        return
    children, _ = jax.tree.flatten_with_path(predictors, lambda node: node is not predictors)
    for keys, child in children:
        yield from _parts(child, settled, path + keys) if keys else ()


def _outputs(name: str, predictor: BoundedPredictor) -> dict[str, Output]:
    count = getattr(predictor.inner, "out_size", len(predictor.out_scaler.warps))
    numbered = [f"{name}_{i + 1}" for i in range(count)] if count > 1 else [name]
    return {
        label: Output(predictor, i) for i, label in enumerate(predictor.output_keys or numbered)
    }


def with_inputs(given: Given, system: System, columns: Any) -> Given:
    """Inputs range over the values that they take in the data."""
    spans, steady, dosing = {}, [], {dose.column for dose in system.doses}
    for name in (name for name in system.inputs if columns.find(name) in columns.data.columns):
        cells = columns.input(name)
        cells = cells[~np.isnan(cells)].tolist()
        if name not in dosing and len(cells):
            try:
                constant = read_input(columns, name).constants() is not None
            except ValueError:  # it is not needed in every experiment
                constant = False
            steady += [name] * constant
            cells += [0.0] * (name in system.held and not constant)
        spans |= {name: (min(cells), max(cells))} if cells else {}
    return replace(given, inputs=spans, steady=steady)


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
