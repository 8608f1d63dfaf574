"""What each calculus needs, and what has no meaning under it."""

import math
from collections.abc import Sequence

import numpy as np

from hybridmodels.expressions import fold
from hybridmodels.models.model import Model
from hybridmodels.solvers.fixed_step.grid import MAX_STEPS, is_off
from hybridmodels.solvers.solver import Solver

from .batches import Bucket


def check_fittable(calculus: str | None) -> None:
    if calculus == "sde":
        raise ValueError(
            "A fit compares the data with one solution, and the sde calculus has a different one "
            "for each path. Fit under 'ode' or 'discrete', then simulate the fit under 'sde'."
        )


def check_times(solver: Solver, model: Model, buckets: Sequence[Bucket]) -> None:
    """Refuse, before anything is compiled, the times that fixed steps cannot reach."""
    dt, system = solver.dt, model.equations
    if dt is None or not model.states or not buckets:
        return
    end = max(bucket.batch.ts.max() for bucket in buckets)
    if end / dt > MAX_STEPS:
        raise ValueError(
            f"Reaching t = {end:g} in steps of {dt:g} takes more than {MAX_STEPS:,} of them. "
            "Raise dt (--dt)."
        )
    if solver.calculus != "discrete":
        return
    doses = [x.rows.time.ravel() for bucket in buckets for x in bucket.batch.doses if x.rows]
    if any(x.rows and x.rows.rate is not None for x in buckets[0].batch.doses):
        raise ValueError("The RATE of a dose needs the calculus 'ode'. Use that, or remove it.")
    for time in (time for dose in model.doses for time in dose.timing):
        doses.append(np.array([fold(time, system.fixed if system else {}) or 0.0]))
        fitted = system.depends(time) & system.constants.keys() if system else ()
        if system and fitted:
            raise ValueError(
                f"{system.locate(min(fitted))}: the time of a dose depends on the fitted "
                f"{min(fitted)!r}, but under the discrete calculus it can only be a whole number "
                "of steps. Fix that time, or use the calculus 'ode'."
            )
    samples = [bucket.batch.ts.ravel() for bucket in buckets]
    for what, times in (("sample", samples), ("dose", [x[x < end] for x in doses])):
        times = np.concatenate([np.zeros(0), *times])
        stray = times[is_off(times, dt)]
        if stray.size:
            below = math.floor(stray.min() / dt)
            raise ValueError(
                f"There is a {what} at t = {stray.min():.10g}, but the discrete calculus has "
                f"values only at multiples of dt = {dt:g}, such as {below * dt:.10g} and "
                f"{(below + 1) * dt:.10g}. Choose a dt (--dt) that divides every time, or move it."
            )
