"""Fixed steps from stop to stop: forward differences, and Euler-Maruyama in Ito's sense.

y(t + h) = y(t) + h f(t, y) + sqrt(h) g(t, y) z,    with z standard normal.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import diffrax
import equinox as eqx
import jax.numpy as jnp
from jax import Array, lax

from hybridmodels.runtime.unstable import reversible_while_loop
from hybridmodels.solvers.context import SolveContext
from hybridmodels.solvers.schedule import VectorField, flat_rates, give_dose, merge
from hybridmodels.solvers.status import SolveOutcome, Status

from . import brownian, grid
from .brownian import NoiseSource

_CHECKPOINTS = 16  # between two stops, for reverse mode
_ROUNDING = 1e-9  # a gap that is longer than n steps by this share still takes n

# States travel as lists of scalars. Under vmap each is then a contiguous array over paths, which
# the processor's vector units can run through.
State = list[Array]


class _SparseNoiseTerm(diffrax.AbstractTerm):
    """The noise in one step. A source moves few states, so there is no matrix to multiply by."""

    sources: Callable[[Array, State], Sequence[NoiseSource]] = eqx.field(static=True)
    increments: list[Array]

    def vf(self, t: Any, y: State, args: Any) -> Sequence[NoiseSource]:
        return self.sources(t, y)

    def contr(self, t0: Any, t1: Any, **kwargs: Any) -> list[Array]:
        return self.increments

    def prod(self, vf: Sequence[NoiseSource], control: list[Array]) -> dict[int, Array]:
        moved: dict[int, Any] = {}
        for (amplitude, shares), increment in zip(vf, control):
            for i, share in shares.items():
                moved[i] = moved.get(i, 0.0) + share * (amplitude * increment)
        return moved

    def vf_prod(self, t: Any, y: State, args: Any, control: list[Array]) -> State:
        moved = self.prod(self.vf(t, y, args), control)
        return [moved.get(i, jnp.zeros(())) for i in range(len(y))]


def _as_sources(noise: Any, shape: tuple[int, ...], size: int) -> Sequence[NoiseSource]:
    """What a diffusion returns: sources already, a value for each state, or a matrix."""
    if isinstance(noise, list) and noise and isinstance(noise[0], NoiseSource):
        return noise
    noise = jnp.asarray(noise, float)
    if noise.shape == shape or noise.size == size == 1:
        return [NoiseSource(amplitude, {i: 1.0}) for i, amplitude in enumerate(noise.ravel())]
    if noise.shape[:-1] == shape:
        return [NoiseSource(1.0, dict(enumerate(column))) for column in noise.reshape(size, -1).T]
    raise ValueError(
        f"The diffusion returns shape {noise.shape}, but y0 has shape {shape}. Return one value "
        "for each state, or a matrix with a row for each state and a column for each source."
    )


class _Interval(NamedTuple):
    """From one stop to the next. Without noise, `start` and `length` count steps and not time."""

    start: Array
    length: Array
    steps: Array
    piece: Array | None  # these three are as in `Stops`
    statement: Array | None
    cell: Array | None


class _AtStop(NamedTuple):
    y: State
    undosed: State  # as in `give_dose`; empty if there are no doses
    steps: Array  # since time 0
    normals: list[Array]  # for the next step, one for each source of noise


def solve_in_fixed_steps(
    f: VectorField,
    diffusion: VectorField | None,
    ts: Array,
    y0: Array,
    context: SolveContext,
    *,
    dt: float,
    seed: Array | int,
) -> tuple[Array, SolveOutcome]:
    """The states at `ts`, all NaN after a failure.

    Without a `diffusion` this is the discrete calculus: every step is `dt` long, and samples and
    doses must lie on that grid. With one, the steps between two stops are shortened to fit.
    """
    discrete = diffusion is None
    if discrete:
        samples, schedule, off_grid = grid.in_steps(ts, context.schedule, dt)
    else:
        samples, schedule, off_grid = ts, context.schedule, jnp.inf
    stops = merge(samples, schedule)
    starts = jnp.concatenate([jnp.zeros(1), stops.times[:-1]])
    gaps = stops.times - starts
    counts = lax.stop_gradient(gaps if discrete else jnp.ceil(gaps / dt * (1 - _ROUNDING)))
    status = jnp.where(off_grid < jnp.inf, Status.OFF_GRID, Status.SOLVED)
    status = jnp.where(counts.sum() > grid.MAX_STEPS, Status.TOO_MANY_FIXED_STEPS, status)
    status = jnp.where((gaps >= 0).all() & jnp.isfinite(ts[-1]), status, Status.BAD_TIMES)
    counts = jnp.where(status == Status.SOLVED, counts, 0).astype(int)

    def drift(t: Array, y: State, inputs: dict[str, Array]) -> State:
        return list(flat_rates(f, t, jnp.stack(y).reshape(y0.shape), dict(inputs)))

    def sources(t: Array, y: State, inputs: dict[str, Array]) -> Sequence[NoiseSource]:
        if diffusion is None:
            return []
        noise = diffusion(t, jnp.stack(y).reshape(y0.shape), dict(inputs))
        return _as_sources(noise, y0.shape, y0.size)

    first = list(y0.ravel())
    source_count = len(sources(jnp.zeros(()), first, context.schedule.inputs(0.0)))
    # Each solve within one simulate_fn has noise of its own.
    stream = brownian.output(seed, len(context.outcomes))

    def to_next_stop(last: _AtStop, interval: _Interval) -> tuple[_AtStop, State]:
        """Also returns the state on arrival, before the dose that may be due."""
        h = dt if discrete else interval.length / jnp.maximum(interval.steps, 1)

        def goes_on(now: tuple[Array, State, list[Array]]) -> Array:
            return now[0] < last.steps + interval.steps

        def step(now: tuple[Array, State, list[Array]]) -> tuple[Array, State, list[Array]]:
            n, y, normals = now
            t = grid.time_of(n, dt) if discrete else interval.start + (n - last.steps) * h
            inputs = schedule.named(schedule.varying_at(t, interval.piece))
            # Time counts from the start of the step, so that its length is exactly h.
            terms: Any = diffrax.ODETerm(lambda s, y, _: drift(t, y, inputs))
            if source_count:
                root = jnp.sqrt(jnp.where(interval.steps > 0, h, 1.0))
                increments = [root * z for z in normals]
                noise = _SparseNoiseTerm(lambda s, y: sources(t, y, inputs), increments)
                terms = diffrax.MultiTerm(terms, noise)
            y = diffrax.Euler().step(terms, 0.0, h, y, None, None, False)[0]
            # Drawn a step ahead, or XLA would draw a number again for each state that uses it.
            return n + 1, y, brownian.draw(stream, n + 1, source_count)

        start = last.steps, last.y, last.normals
        if context.reverse:
            _, arrived, normals = reversible_while_loop(goes_on, step, start, _CHECKPOINTS)
        else:
            _, arrived, normals = lax.while_loop(goes_on, step, start)
        steps = last.steps + interval.steps

        def dose(y: State) -> State:
            assert schedule.doses and interval.statement is not None and interval.cell is not None
            end = interval.start + interval.length
            t = grid.time_of(steps, dt) if discrete else end
            inputs = schedule.named(schedule.varying_at(t, schedule.piece_at(end)))
            return list(
                schedule.doses.increment(t, jnp.stack(y), inputs, interval.statement, interval.cell)
            )

        y, undosed = arrived, last.undosed
        if schedule.doses is not None:
            y, undosed = give_dose(arrived, undosed, interval.steps > 0, dose)
        return _AtStop(y, undosed, steps, normals), arrived

    zero = jnp.zeros((), int)
    undosed = first if schedule.doses else []
    _, columns = lax.scan(
        to_next_stop,
        _AtStop(first, undosed, zero, brownian.draw(stream, zero, source_count)),
        _Interval(starts, gaps, counts, stops.piece, stops.statement, stops.cell),
    )
    ys = jnp.stack(columns, axis=-1)[stops.samples]
    diverged = jnp.min(jnp.where(jnp.isfinite(ys).all(axis=1), jnp.inf, ts))
    status = jnp.where((status == Status.SOLVED) & (diverged < jnp.inf), Status.DIVERGED, status)
    time = lax.stop_gradient(jnp.minimum(jnp.minimum(off_grid, diverged), ts[-1]))
    ys = jnp.where(status == Status.SOLVED, ys, jnp.nan)
    return ys.reshape(len(ts), *y0.shape), SolveOutcome(status, time, counts.sum())
