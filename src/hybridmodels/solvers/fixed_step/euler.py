"""Fixed steps from stop to stop: forward differences, and Euler-Maruyama in Ito's sense."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import diffrax
import equinox as eqx
import equinox.internal as eqxi
import jax
import jax.numpy as jnp
from jax import Array, lax

from hybridmodels.simulation.calculi import MAX_STEPS, Source
from hybridmodels.solvers.schedule import merge
from hybridmodels.solvers.status import Outcome, Status

from . import brownian, grid

if TYPE_CHECKING:
    from hybridmodels.solvers.solver import Run, Solver, VectorField

# States travel as lists of scalars. Under vmap each is then a contiguous array over paths, which
# the processor's vector units can run through.
State = list[Array]


class _Noise(diffrax.AbstractTerm):
    """The noise in one step. A source moves few states, so there is no matrix to multiply by."""

    sources: Callable[[Array, State], Sequence[Source]] = eqx.field(static=True)
    increments: list[Array]

    def vf(self, t: Any, y: State, args: Any) -> Sequence[Source]:
        return self.sources(t, y)

    def contr(self, t0: Any, t1: Any, **kwargs: Any) -> list[Array]:
        return self.increments

    def prod(self, vf: Sequence[Source], control: list[Array]) -> dict[int, Array]:
        moved: dict[int, Any] = {}
        for (amplitude, shares), increment in zip(vf, control):
            for i, share in shares.items():
                moved[i] = moved.get(i, 0.0) + share * (amplitude * increment)
        return moved

    def vf_prod(self, t: Any, y: State, args: Any, control: list[Array]) -> State:
        moved = self.prod(self.vf(t, y, args), control)
        return [moved.get(i, jnp.zeros(())) for i in range(len(y))]


def _as_sources(noise: Any, shape: tuple[int, ...], size: int) -> Sequence[Source]:
    if isinstance(noise, list) and noise and isinstance(noise[0], Source):
        return noise
    noise = jnp.asarray(noise, float)
    if noise.shape == shape or noise.size == size == 1:
        return [Source(amplitude, {i: 1.0}) for i, amplitude in enumerate(noise.ravel())]
    if noise.shape[:-1] == shape:
        return [Source(1.0, dict(enumerate(column))) for column in noise.reshape(size, -1).T]
    raise ValueError(
        f"The diffusion returns shape {noise.shape}, but y0 has shape {shape}. Return one value "
        "for each state, or a matrix with a row for each state and a column for each source."
    )


def march(
    solver: "Solver", f: "VectorField", g: "VectorField | None", ts: Array, y0: Array, run: "Run"
) -> tuple[Array, Outcome]:
    """The states at `ts`. Steps are `solver.dt` long, or shorter where noise must meet a stop."""
    dt, schedule, stray = solver.dt, run.schedule, jnp.inf
    assert dt is not None
    discrete, marks = solver.calculus == "discrete", ts
    if discrete:
        marks, schedule, stray = grid.in_steps(ts, schedule, dt)
    stops = merge(marks, schedule)
    starts = jnp.concatenate([jnp.zeros(1), stops.times[:-1]])
    gaps = stops.times - starts
    counts = lax.stop_gradient(gaps if discrete else jnp.ceil(gaps / dt * (1 - 1e-9)))
    status = jnp.where(stray < jnp.inf, Status.OFF_GRID, Status.SOLVED)
    status = jnp.where(counts.sum() > MAX_STEPS, Status.TOO_MANY_FIXED_STEPS, status)
    status = jnp.where((gaps >= 0).all() & jnp.isfinite(ts[-1]), status, Status.BAD_TIMES)
    counts = jnp.where(status == Status.SOLVED, counts, 0).astype(int)

    def whole(y: State) -> Array:
        return jnp.stack(y).reshape(y0.shape)

    def drift(t: Array, y: State, inputs: Mapping[str, Array]) -> State:
        dy = jnp.asarray(f(t, whole(y), dict(inputs)), float)
        if dy.size != y0.size:
            raise ValueError(
                f"The vector field returns shape {dy.shape}, but y0 has shape {y0.shape}. "
                "Return one rate for each state."
            )
        return list(dy.ravel())

    def sources(t: Array, y: State, inputs: Mapping[str, Array]) -> Sequence[Source]:
        return [] if g is None else _as_sources(g(t, whole(y), dict(inputs)), y0.shape, y0.size)

    first = list(y0.ravel())
    width = len(sources(jnp.zeros(()), first, run.schedule.inputs(0.0)))
    # Each solve within one simulate_fn has noise of its own.
    stream = brownian.output(solver.seed, len(run.outcomes))

    def to_stop(carry: Any, own: Any) -> Any:
        (y, undosed, done, drawn), (start, gap, count, piece, kind, cell) = carry, own
        h = dt if discrete else gap / jnp.maximum(count, 1)

        def step(now: tuple[Array, State, list[Array]]) -> tuple[Array, State, list[Array]]:
            n, y, drawn = now
            t = grid.time_of(n, dt) if discrete else start + (n - done) * h
            inputs = schedule.named(schedule.varying_at(t, piece))
            # Time counts from the start of the step, so that its length is exactly h.
            terms: Any = diffrax.ODETerm(lambda s, y, _: drift(t, y, inputs))
            if width:
                root = jnp.sqrt(jnp.where(count > 0, h, 1.0))
                increments = [root * z for z in drawn]
                noise = _Noise(lambda s, y: sources(t, y, inputs), increments)
                terms = diffrax.MultiTerm(terms, noise)
            y = diffrax.Euler().step(terms, 0.0, h, y, None, None, False)[0]
            # Drawn a step ahead, or XLA would draw a number again for each state that uses it.
            return n + 1, y, brownian.draw(stream, n + 1, width)

        _, y, drawn = _repeat(
            lambda now: now[0] < done + count, step, (done, y, drawn), run.reverse
        )
        before = y
        if schedule.doses is not None:
            t = grid.time_of(done + count, dt) if discrete else start + gap
            undosed = [jnp.where(count > 0, new, old) for new, old in zip(y, undosed)]
            at = jnp.sum(schedule.knots <= start + gap) if schedule.varying else count
            inputs = schedule.named(schedule.varying_at(t, at))
            dose = schedule.doses.increment(t, jnp.stack(undosed), inputs, kind, cell)
            y = [x + more for x, more in zip(y, dose)]
        return (y, undosed, done + count, drawn), before

    zero = jnp.zeros((), int)
    carry = (first, first if schedule.doses else [], zero, brownian.draw(stream, zero, width))
    _, columns = lax.scan(
        to_stop, carry, (starts, gaps, counts, stops.piece, stops.kind, stops.cell)
    )
    ys = jnp.stack(columns, axis=-1)[stops.samples]
    broken = jnp.min(jnp.where(jnp.isfinite(ys).all(axis=1), jnp.inf, ts))
    status = jnp.where((status == Status.SOLVED) & (broken < jnp.inf), Status.DIVERGED, status)
    time = lax.stop_gradient(jnp.minimum(jnp.minimum(stray, broken), ts[-1]))
    ys = jnp.where(status == Status.SOLVED, ys, jnp.nan)
    return ys.reshape(len(ts), *y0.shape), Outcome(status, time, counts.sum())


def _repeat(
    going: Callable[..., Array], step: Callable[..., Any], start: Any, reverse: bool
) -> Any:
    if reverse:
        return eqxi.while_loop(going, step, start, kind="checkpointed", checkpoints=16)
    return jax.lax.while_loop(going, step, start)
