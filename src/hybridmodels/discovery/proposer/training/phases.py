"""Train the proposer in three phases, round by round, so that a run can stop and go on."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from hybridmodels.discovery.proposer.network import HEAD, Proposer, save
from hybridmodels.discovery.proposer.words import END, LENGTH
from hybridmodels.optimizers.refinement import Progress
from hybridmodels.runtime import cache
from hybridmodels.runtime.workers import serial_algebra

from . import lessons
from .lessons import Lessons, joined
from .random_systems import STAGES

PHASES = ("curriculum", "reward-ranked", "self-play")
_FRESH, _REPLAYED, _REMEMBERED = 16, 12, 160  # batches in a round, and in the replay buffer
_WIDTHS = (8, 14, 24, 36, LENGTH)  # to which batches of circuits are padded
_SLICES = 8


@dataclass(frozen=True)
class Recipe:
    """`rounds` has a number for each phase. The work in a round is in proportion to `batch`."""

    rounds: tuple[int, int, int] = (260, 40, 30)
    width: int = 128
    layers: int = 3
    batch: int = 128
    seed: int = 0

    def __post_init__(self) -> None:
        if min(self.rounds) < 1 or self.seed < 0 or self.layers < 1:
            raise ValueError("Each phase needs a round, the network a layer, and the seed is >= 0.")
        if min(self.width, self.batch) < 1 or self.width % HEAD or self.batch % _SLICES:
            raise ValueError(
                f"The width must be a multiple of {HEAD} and the batch one of {_SLICES}; "
                f"got {self.width} and {self.batch}."
            )

    @property
    def command(self) -> str:
        options = (f"--{field.name} {getattr(self, field.name)}" for field in fields(self)[1:])
        return f"hybridmodels train --rounds {' '.join(map(str, self.rounds))} {' '.join(options)}"

    def phase(self, done: int) -> int:
        """Which of `PHASES` follows so many rounds."""
        return int(np.searchsorted(np.cumsum(self.rounds), done, "right"))

    def rate(self, done: int) -> float:
        """The learning rate. It warms up, holds, and falls. Fine-tuning goes on from there."""
        first, total = self.rounds[0], sum(self.rounds)
        knots = [-1, 0.01 * first, 0.4 * first, first, total]
        return 0.008 * float(np.interp(done, knots, [0.0, 1.0, 1.0, 0.06, 0.01]))


class _TrainingState(NamedTuple):
    done: int  # rounds
    network: Proposer
    moments: optax.OptState
    memory: Lessons  # the replay buffer


def _optimiser(rate: Any) -> optax.GradientTransformation:
    muon = optax.contrib.muon(rate, beta=0.9, weight_decay=0.03, adam_learning_rate=0.3 * rate)
    return optax.chain(optax.clip_by_global_norm(20.0), muon)


@jax.jit
def _gradient(network: Proposer, batch: Lessons) -> Any:
    """The gradient and each circuit's nats, in slices that stay in a processor's cache."""

    def add(total: Any, part: Lessons) -> Any:
        gradient, nats = jax.grad(lessons.loss, has_aux=True)(network, part)
        return jax.tree.map(lambda a, b: a + b / _SLICES, total, gradient), nats

    parts = jax.tree.map(lambda x: x.reshape(_SLICES, -1, *x.shape[1:]), batch)
    gradient, nats = jax.lax.scan(add, jax.tree.map(jnp.zeros_like, network), parts)
    return gradient, nats.ravel()


@jax.jit
def _update(network: Proposer, moments: Any, gradient: Any, rate: Any) -> Any:
    updates, moments = _optimiser(rate).update(gradient, moments, network)  # pyright: ignore
    return optax.apply_updates(network, updates), moments  # pyright: ignore[reportArgumentType]


def _batches(all_: Lessons, size: int, rng: np.random.Generator) -> Iterator[Lessons]:
    """Circuits of like length go together, so that little of the work is padding."""
    lengths = (all_.words != END).sum(1)
    kinds = np.searchsorted(_WIDTHS, lengths, "right")
    rows = np.argsort(kinds + rng.random(len(kinds)))[: len(kinds) // size * size]
    for chosen in rng.permutation(rows.reshape(-1, size)):
        batch, width = all_.take(chosen), _WIDTHS[kinds[chosen].max()]
        soft = None if batch.soft is None else batch.soft[:, :width]
        yield batch._replace(words=batch.words[:, :width], soft=soft)


def _round(state: _TrainingState, recipe: Recipe) -> tuple[_TrainingState, dict[str, Any]]:
    """Draw tasks and learn from them as the phase says. Gives a line for the log too."""
    done, network, moments, memory = state
    rng, size = np.random.default_rng([recipe.seed, done]), recipe.batch
    phase, group = recipe.phase(done), size // lessons.GROUP
    stages = min(2 + int(80 * done / recipe.rounds[0]), len(STAGES)) if done else 1
    tasks = lessons.fresh_tasks(rng, size * _FRESH // (2 if phase else 1), stages)
    known = lessons.lessons_of(tasks, [task.circuit for task in tasks])
    memory = joined([memory, known]).take(slice(-size * _REMEMBERED, None))
    if phase:
        # The true circuits of other tasks stay in the mix, or the samples lose their variety.
        teach = (lessons.reward_ranked, lessons.self_played)[phase - 1]
        # A sampler waits for its longest circuit, so tasks of like length go together.
        chosen = sorted(tasks[: size * (4 - phase)], key=lambda task: len(task.circuit))
        parts = [chosen[i : i + group] for i in range(0, len(chosen), group)]
        played = joined([teach(network, part, rng) for part in parts])
        batches = _batches(joined([played, known.take(slice(len(chosen), None))]), size, rng)
    else:
        played = lessons.reinforced(network, tasks[:group], rng)
        replayed = memory.take(rng.integers(len(memory.words), size=size * _REPLAYED))
        batches = [played, *_batches(joined([known, replayed]), size, rng)]
    nats, rate = [], np.float32(recipe.rate(done))
    for batch in batches:
        gradient, costs = _gradient(network, batch)
        network, moments = _update(network, moments, gradient, rate)
        nats.append(np.asarray(costs)[batch.weight == 1])
    report = {
        "round": done + 1,
        "phase": PHASES[phase],
        "nats": round(float(np.concatenate(nats).mean()), 3),
        "reward": round(float(np.nanmean(played.reward)), 3),
    }
    if not np.isfinite(report["nats"]):
        raise RuntimeError(f"The training diverged in round {done + 1}. Try another seed.")
    return _TrainingState(done + 1, network, moments, memory), report


def _start(recipe: Recipe, file: Path) -> _TrainingState:
    """The state that `file` holds, or else an untrained one."""
    network = Proposer(recipe.width, recipe.layers, jax.random.key(recipe.seed))
    task = lessons.fresh_tasks(np.random.default_rng(0), 1, 1)
    memory = lessons.lessons_of(task, [()]).take(slice(0))
    state = _TrainingState(0, network, _optimiser(jnp.float32(0)).init(network), memory)  # pyright: ignore
    if not file.exists():
        return state
    with np.load(file, allow_pickle=False) as saved:
        if str(saved["command"]) != recipe.command:
            raise ValueError(
                f"{file.parent} holds the run '{saved['command']}'. Go on with that command, "
                "or choose another folder."
            )
        tree = jax.tree.structure(state)
        state = tree.unflatten([saved[f"arr_{i}"] for i in range(tree.num_leaves)])
    return state._replace(done=int(state.done))


def train(folder: Path, recipe: Recipe, progress: Progress) -> Path:
    """Write `PHASE.npz` after each phase and return the last. A run in `folder` is resumed."""
    cache.folder()
    folder.mkdir(parents=True, exist_ok=True)
    file, total = folder / "state.npz", sum(recipe.rounds)
    state = _start(recipe, file)
    if not state.done:
        save(state.network, folder / "untrained.npz", recipe.command)
    while state.done < total:
        phase = recipe.phase(state.done)
        progress(PHASES[phase], state.done, total)
        with serial_algebra():  # the number of threads would change the rounding
            state, report = _round(state, recipe)
        if recipe.phase(state.done) > phase:
            save(state.network, folder / f"{PHASES[phase]}.npz", recipe.command)
        # Written aside and then moved, so that a stop at any moment leaves a whole state.
        aside = folder / "next.npz"
        np.savez(aside, *jax.tree.leaves(state), command=recipe.command)
        aside.replace(file)
        with (folder / "log.jsonl").open("a") as log:
            print(json.dumps(report), file=log)
    return folder / f"{PHASES[-1]}.npz"
