"""Many paths of a stochastic model, in blocks that fit the processor's cache."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from hybridmodels.expressions import Name
from hybridmodels.models.diffusion import check_noise
from hybridmodels.models.from_text import reached
from hybridmodels.models.values import Values
from hybridmodels.solvers.solver import Solver
from hybridmodels.solvers.status import SolveError

from .batches import Bucket, Samples, pack
from .columns import Columns
from .program import Program

MAX_VALUES = 200_000_000  # in the result, of eight bytes each
MAX_STEPS = 10**11  # of all paths together
_BLOCK, _SMALL_BLOCK = 256, 16  # paths in one call


class Paths(NamedTuple):
    number: int
    map: Callable[[Callable[[Any], Any], Iterable[Any]], Iterator[Any]] = map
    """Runs the blocks, on several cores if it can."""


def solve_paths(
    columns: Columns,
    values: Values,
    quantities: Sequence[str],
    samples: Samples,
    solver: Solver,
    paths: Paths,
) -> np.ndarray:
    """Stochastic paths of these quantities, as an array `(quantities, paths, samples)`."""
    model, data, dependencies = columns.model, columns.data, columns.dependencies
    _check_size(paths.number, len(quantities), samples, solver)
    system = model.equations
    if system:
        check_noise(system, solver.system_size)
        solving = dependencies.solving | reached(system, system.diffusion.values())
        columns = columns._replace(dependencies=dependencies._replace(solving=solving))
    layout, buckets = pack(columns, [Name(name) for name in quantities], samples)
    # Seeds travel as data, and few widths are used, so that little needs compiling again.
    program = Program(model, values, layout, buckets, replace(solver, seed=0))
    width = _BLOCK if paths.number > _SMALL_BLOCK else _SMALL_BLOCK
    shared, local = values.shared_vector(), values.local_matrix(data)
    table = np.empty((len(quantities), paths.number, len(samples.time)))

    def job(block: tuple[Bucket, int]) -> None:
        bucket, first = block
        numbers = np.minimum(first + np.arange(width), paths.number - 1)
        labels = np.stack(
            np.broadcast_arrays(solver.seed, bucket.experiments[:, None], numbers), -1
        )
        own = bucket._replace(batch=bucket.batch._replace(paths=labels))
        solved = replace(program, buckets=[own])(shared, local, program.tolerances)
        if solved.failure is not None:
            raise SolveError(solved.why(data.names))
        # The program takes no account of the axis over paths when it shapes its flat result.
        found = solved.outputs[0].reshape(len(bucket.experiments), width, -1, len(quantities))
        found = found[:, : paths.number - first].transpose(3, 1, 0, 2)
        table[:, first : first + width, bucket.samples[bucket.real]] = found[..., bucket.real]

    blocks = [(bucket, first) for bucket in buckets for first in range(0, paths.number, width)]
    job(blocks[0])  # compiles in this thread, where Ctrl-C reaches it
    list(paths.map(job, blocks[1:]))
    return table


def _check_size(paths: int, quantities: int, samples: Samples, solver: Solver) -> None:
    if paths * quantities * len(samples.time) > MAX_VALUES:
        raise ValueError(
            f"{paths:,} paths of {quantities} quantities at {len(samples.time):,} times are more "
            f"than {MAX_VALUES:,} values. Ask for fewer paths or times."
        )
    ends = samples.time[np.diff(samples.experiment, append=-1) != 0]
    if paths * ends.sum() / (solver.dt or 1) > MAX_STEPS:
        raise ValueError(
            f"{paths:,} paths take more than {MAX_STEPS:.0e} steps of {solver.dt:g} in all. Ask "
            "for fewer paths, or raise dt (--dt)."
        )
