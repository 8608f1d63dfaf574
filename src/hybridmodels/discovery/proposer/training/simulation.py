"""Simulate any number of different systems through one compiled program.

Nothing is fitted here, so the solver's loop is called directly, with the interpreter as its field.
"""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from hybridmodels.discovery.library.interpreter import Bytecode, run
from hybridmodels.discovery.library.terms import Formula
from hybridmodels.discovery.proposer.words import VARIABLES
from hybridmodels.discovery.tasks.formula_constants import placeholders
from hybridmodels.discovery.tasks.formula_model import MAX_CONSTANTS, bytecode_of
from hybridmodels.expressions import Name
from hybridmodels.solvers.adaptive.dynamics import Dynamics
from hybridmodels.solvers.adaptive.integration import integrate
from hybridmodels.solvers.methods import Tsit5
from hybridmodels.solvers.status import Status

_BATCH, _WIDTH = 32, len(VARIABLES)
_ARGUMENTS = (*VARIABLES, *(f"u{i}" for i in range(_WIDTH)))
_RTOL, _ATOL = 1e-5, 1e-7  # below the least noise that is added, for states of about 1
_EXTRA_STEPS = 300  # a system that needs more is too quick for its samples


class Timeline(NamedTuple):
    """Runs laid end to end on one clock, and padded. Each field has a row for each stop."""

    clock: np.ndarray
    inputs: np.ndarray
    input_rates: np.ndarray  # on the way to the stop
    is_first: np.ndarray  # of its run


class Simulation(NamedTuple):
    program: Bytecode
    constants: np.ndarray
    timeline: Timeline
    starts: np.ndarray  # (runs, states)


def program_for(formula: Formula, equations: int, order: int, variables: int) -> Bytecode:
    """The variables that are not states are the timeline's inputs."""
    states, count = order * equations, len(formula.constants)
    names = [*VARIABLES[:states], *_ARGUMENTS[_WIDTH:][: variables - states]]
    products = formula.products(names, list(map(Name, placeholders(count))))
    sums = formula.sums(products, [1.0] * len(products), equations)
    program = bytecode_of([*map(Name, names[equations:states]), *sums], _ARGUMENTS, count)
    # The last input is never used, so the states that are padding stand still.
    still = np.full(_WIDTH - states, len(_ARGUMENTS) - 1, np.int32)
    return program._replace(outputs=np.concatenate([program.outputs, still]))


def timeline_for(
    time: np.ndarray, inputs: np.ndarray, firsts: Sequence[int] | np.ndarray, size: int
) -> Timeline:
    """Of `size` stops, for runs that begin at the stops `firsts`."""
    inputs = np.pad(inputs, ((0, 0), (0, _WIDTH - inputs.shape[1])))
    steps, is_first = np.diff(time, prepend=time[0]), np.zeros(len(time), bool)
    steps[firsts], is_first[firsts] = 0.0, True
    changes = np.diff(inputs, axis=0, prepend=inputs[:1])
    rates = changes / np.where(steps > 0, steps, np.inf)[:, None]
    steps, *others = (_padded(array, size) for array in (steps, inputs, rates, is_first))
    return Timeline(np.cumsum(steps), *others)


def _padded(array: np.ndarray, size: int) -> np.ndarray:
    whole = np.zeros((size, *array.shape[1:]), array.dtype)
    whole[: len(array)] = array
    return whole


def _solve(simulation: Simulation) -> tuple[Array, Array]:
    """The states at the stops, and the solver's status. Here `starts` has a row for each stop."""
    program, constants, (clock, inputs, input_rates, is_first), starts = simulation

    def field(t: Array, y: Array, stop: Array) -> Array:
        now = inputs[stop] + input_rates[stop] * (t - clock[stop])
        return run(program, jnp.concatenate([y, now, constants]))

    def jump(t: Array, y: Array, stop: Array) -> Array:
        return jnp.where(is_first[stop], starts[stop] - y, 0.0)

    ys, outcome = integrate(
        lambda _: Dynamics(field, jump, jnp.asarray(is_first)),
        (),
        jnp.asarray(clock),
        starts[0],
        Tsit5(),
        rtol=_RTOL,
        atol=np.asarray(_ATOL),
        max_steps=len(starts) + _EXTRA_STEPS,
        reverse=False,
    )
    return jnp.where(is_first[:, None], starts, ys), outcome.status


@jax.jit
def _solve_all(stacked: Simulation) -> tuple[Array, Array]:
    return jax.lax.map(_solve, stacked)


def simulate(simulations: Sequence[Simulation]) -> list[np.ndarray | None]:
    """The states at the stops of each, or None where the solve fails. Timelines have one size."""
    paths = []
    for first in range(0, len(simulations), _BATCH):
        batch, padded = simulations[first : first + _BATCH], []
        for program, constants, timeline, starts in batch:
            by_stop = np.zeros((len(timeline.clock), _WIDTH))
            by_stop[timeline.is_first, : starts.shape[1]] = starts
            padded.append(Simulation(program, _padded(constants, MAX_CONSTANTS), timeline, by_stop))
        timeless = padded[0].timeline._replace(clock=0 * padded[0].timeline.clock)
        padded += [padded[0]._replace(timeline=timeless)] * (_BATCH - len(batch))
        found = jax.device_get(_solve_all(jax.tree.map(lambda *x: np.stack(x), *padded)))
        for simulation, path, status in zip(batch, *found):
            paths.append(path[:, : simulation.starts.shape[1]] if status == Status.SOLVED else None)
    return paths
