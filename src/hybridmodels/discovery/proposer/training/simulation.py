"""Simulate any number of different systems through one compiled program."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from hybridmodels.discovery.library.interpreter import Bytecode
from hybridmodels.discovery.library.terms import Formula
from hybridmodels.discovery.proposer.words import VARIABLES
from hybridmodels.discovery.tasks import flow
from hybridmodels.discovery.tasks.refitting import placeholders
from hybridmodels.expressions import Name
from hybridmodels.solvers.status import Status

_BATCH, _WIDTH = 32, len(VARIABLES)
_ARGUMENTS = (*VARIABLES, *(f"u{i}" for i in range(_WIDTH)))


class Job(NamedTuple):
    program: Bytecode
    constants: np.ndarray
    course: flow.Course
    starts: np.ndarray  # (runs, states)


def program_for(formula: Formula, equations: int, order: int, variables: int) -> Bytecode:
    """The variables that are not states are the course's inputs."""
    states = order * equations
    names = [*VARIABLES[:states], *_ARGUMENTS[_WIDTH:][: variables - states]]
    products = formula.products(names, list(map(Name, placeholders(len(formula.constants)))))
    sums = formula.sums(products, [1.0] * len(products), equations)
    program = flow.program_of([*map(Name, names[equations:states]), *sums], _ARGUMENTS, formula)
    # The last input is never used, so the states that are padding stand still.
    still = np.full(_WIDTH - states, len(_ARGUMENTS) - 1, np.int32)
    return program._replace(outputs=np.concatenate([program.outputs, still]))


def course_for(time: np.ndarray, inputs: np.ndarray, firsts: Any, size: int) -> flow.Course:
    inputs = np.pad(inputs, ((0, 0), (0, _WIDTH - inputs.shape[1])))
    return flow.course_of(time, inputs, firsts, firsts, size)


@jax.jit
def _follow_all(jobs: Any) -> Any:
    def follow(job: Any) -> Any:
        program, constants, course, starts = job
        return flow.follow(program, constants, course, starts, 1e-5, 1e-7, len(starts) + 300)

    return jax.lax.map(follow, jobs)


def simulate(jobs: Sequence[Job]) -> list[np.ndarray | None]:
    """Each job's states at the stops, or None where the solve fails. Courses have one size."""
    paths = []
    for first in range(0, len(jobs), _BATCH):
        batch, arrays = jobs[first : first + _BATCH], []
        for program, constants, course, starts in batch:
            everywhere = np.zeros((len(course.clock), _WIDTH))
            everywhere[course.fresh, : starts.shape[1]] = starts
            arrays.append((program, flow.padded(constants, flow.MAX_CONSTANTS), course, everywhere))
        idle = (*arrays[0][:2], arrays[0][2]._replace(clock=0 * arrays[0][2].clock), arrays[0][3])
        arrays += [idle] * (_BATCH - len(batch))
        found = jax.device_get(_follow_all(jax.tree.map(lambda *x: np.stack(x), *arrays)))
        for job, path, status in zip(batch, *found):
            paths.append(path[:, : job.starts.shape[1]] if status == Status.SOLVED else None)
    return paths
