"""`hm.explain` and `hm.discover`."""

import os
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from hybridmodels.data import read_data
from hybridmodels.discovery.methods import CandidateSource
from hybridmodels.discovery.proposer.proposals import Sampling
from hybridmodels.discovery.search.budget import SECONDS, Budget
from hybridmodels.discovery.search.candidates import Accept, RankedFormula
from hybridmodels.discovery.tasks.explaining import check_learns, read_back
from hybridmodels.discovery.tasks.roles import assign_roles
from hybridmodels.discovery.tasks.statements import Noise, read_statements
from hybridmodels.discovery.tasks.systems import find_equations, find_relation
from hybridmodels.equations import System, parse
from hybridmodels.expressions import Expr, substitute
from hybridmodels.optimizers.levenberg_marquardt import INTERRUPTED
from hybridmodels.reporting.progress import progress_bar
from hybridmodels.runtime.workers import running, serial_algebra

from .arguments import check_count
from .conditions import check_claims, for_a_fit, for_a_table
from .fitting import fit
from .formulas import Discovery
from .opening import as_model, opened
from .result import Fit
from .verification import as_texts


def explain(
    model: Any,
    data: Any = None,
    *,
    forms: Iterable[str] = (),
    claims: str | Iterable[str] = (),
    budget: float | None = None,
    steps: int | None = None,
    seed: int = 0,
    scheduler: Any = None,
    checkpoint: str | os.PathLike[str] | None = None,
    progress: bool | None = None,
    accept: Accept | None = None,
) -> Discovery:
    """Read each learned rate back as a formula, refitted to the measurements through the ODE.

    - `model`, `data`: a `Fit` alone; or a model and its data, which are fitted first with `seed`.
    - `forms`: further factors to try, such as `"1 - exp(-S/K)"`. Names that are not inputs of a
      learned function are positive constants.
    - `claims`: as for `verify`. Only candidates that are proved to meet them all are returned.
    - `budget`: seconds after which the search returns what it has; 45 by default.
    - `steps`: the most formulas to refit. Unlike time, it cuts every run at the same place.
    - `scheduler`, `checkpoint`: as in `fit`, for the refits.
    - `accept`: keeps only candidates for whose parsed model it returns True.

    Ctrl-C returns the best so far.
    """
    limits, claims = _limits(budget, steps), as_texts(claims)
    model = opened(model)
    if isinstance(model, Fit) and data is None:
        fitted = model
        check_learns(fitted.model, accept)
    elif data is None:
        raise ValueError("explain needs a fit, or a model and its data.")
    else:
        check_learns(as_model(model), accept)
        check_claims(claims, as_model(model))
        fitted = fit(
            model, data, seed=seed, scheduler=scheduler, checkpoint=checkpoint, progress=progress
        )
        if fitted.status == INTERRUPTED:
            raise KeyboardInterrupt
    accept = for_a_fit(claims, fitted, accept)
    with running(scheduler, checkpoint), progress_bar(progress) as tell, serial_algebra():
        findings = read_back(fitted.problem, fitted.x, forms, limits.started(tell), accept)
    return Discovery(findings, "formulas")


def discover(
    data: Any,
    model: Any = None,
    *,
    reactions: bool = False,
    order: int = 1,
    inputs: Iterable[str] = (),
    doses: str | Iterable[str] = (),
    noise: Noise = None,
    forms: Iterable[str] = (),
    claims: str | Iterable[str] = (),
    method: str = "both",
    weights: str | os.PathLike[str] | None = None,
    budget: float | None = None,
    steps: int | None = None,
    seed: int = 0,
    scheduler: Any = None,
    checkpoint: str | os.PathLike[str] | None = None,
    progress: bool | None = None,
    accept: Accept | None = None,
) -> Discovery:
    """Find the equations behind a table of measurements.

    - `model`: a model whose `learn` lines say which rates are unknown. Without it, all are.
    - `reactions`: find a reaction network with its stoichiometry.
    - `order`: 1 for `x' = f`; 2 for `x'' = f`, from positions alone; 0 for the last column as a
      function of the others.
    - `inputs`: columns that drive the system, and `"t"` if time does. A column with one value in
      each experiment is an input anyway.
    - `doses`, `noise`: as a `Model` takes them, such as `"add dose / V to A"` and
      `{"A": "lognormal(0.1)"}`. Names that are no columns are positive constants, and are fitted.
    - `method`: where candidates come from: "search", the learned "proposer", or "both".
    - `weights`: a file from `hybridmodels train`, in place of the proposer's own.

    The other arguments are those of `explain`.
    """
    how = CandidateSource(method, Sampling(weights, seed))
    if order not in (0, 1, 2) or (reactions and order != 1):
        raise ValueError(f"order must be 0, 1 or 2, and 1 for reactions; got {order!r}.")
    if doses and order == 0:
        raise ValueError("A dose goes to a state, and order 0 has none. Leave the doses out.")
    if model is not None:
        if doses or noise is not None:
            raise ValueError("A model states its own doses and noise. Write them there.")
        if reactions or order != 1 or inputs:
            raise ValueError("A model sets its own reactions, order and inputs. Leave those out.")
        if method == "proposer" or weights:
            raise ValueError("The proposer writes whole equations. With a model, use the search.")
        model = opened(model)
        found = explain(
            model,
            data,
            forms=forms,
            budget=budget,
            steps=steps,
            seed=seed,
            progress=progress,
            claims=claims,
            scheduler=scheduler,
            checkpoint=checkpoint,
            accept=accept,
        )
        return _as_equations(found, as_model(model).equations)
    limits, table = _limits(budget, steps), read_data(data, timeless=order == 0)
    roles = assign_roles(table, inputs, order, reactions, read_statements(table, doses, noise))
    speeds = [name + "'" for name in roles.measured if order == 2]
    accept = for_a_table(claims, table, [*roles.measured, *speeds, *roles.inputs], accept)
    with running(scheduler, checkpoint), progress_bar(progress) as tell, serial_algebra():
        limits = limits.started(tell)
        if order == 0:
            findings = find_relation(table, roles, forms, limits, how, accept)
        else:
            findings = find_equations(table, roles, order, reactions, forms, limits, how, accept)
    return Discovery(findings, "equations", derivatives=order > 0)


def _limits(seconds: float | None, steps: int | None) -> Budget:
    check_count("steps", steps, 1)
    return Budget(SECONDS if seconds is None else seconds, steps)


def _as_equations(found: Discovery, system: System | None) -> Discovery:
    """The model's whole equations with the formulas in them. A Python model has only formulas."""
    if system is None or not system.states:
        return replace(found, key="equations")

    def whole(candidate: RankedFormula) -> RankedFormula:
        own, known = parse(candidate.model or ""), {}
        for name, expr in own.definitions.items():
            known[name] = substitute(expr, known)
        rates: dict[str, Expr] = {
            state + "'" * state.endswith("'"): substitute(rate, known)
            for state, rate in own.rates.items()
            if own.order[state] == 1 and state not in own.algebraic_states
        }
        return replace(candidate, expressions=rates)

    candidates = tuple(map(whole, found.findings.candidates))
    return Discovery(replace(found.findings, candidates=candidates), "equations", derivatives=True)
