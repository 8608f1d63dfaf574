"""What each phase of the training has the network learn from, and the one loss for all of them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from hybridmodels.discovery.proposer.network import Proposer
from hybridmodels.discovery.proposer.sampling import write
from hybridmodels.discovery.proposer.words import END, FINISHED, LENGTH, WORDS, Words, rules

from .random_systems import STAGES
from .rewards import Judge, rewards
from .tasks import Example, draw_tasks
from .tree_search import search_trees

_SHARES = np.array([0.02, 0.16, 0.22, 0.22, 0.22, 0.16])  # of the tasks, for each of the stages
_YIELDS = np.array([62, 59, 35, 35, 51, 100])  # about how many tasks one draw gives
_REINFORCE, _VALUE = 0.5, 5.0  # the weights of those two losses, beside that of imitation
_GOOD = 0.3  # the least reward of a circuit that is imitated: an R^2 of about 0.95
GROUP = 4  # circuits that are sampled for a task at once
_RANKED, _WAVES = 3, 4  # so many groups, for the best of them and for a tree search


class Lessons(NamedTuple):
    """Circuits to make likelier by their `weight`, or to rate, if their `reward` is a number.

    Where `soft` has a row, it replaces the word as the policy's target.
    """

    tokens: Any
    variables: Any
    words: Any
    weight: Any
    reward: Any
    soft: Any = None

    def take(self, rows: Any) -> "Lessons":
        return jax.tree.map(lambda array: array[rows], self)


def lessons_of(
    tasks: Sequence[Example], circuits: Sequence[Words], weight: Any = 1.0, reward: Any = np.nan
) -> Lessons:
    """One circuit for each task, padded into arrays."""
    return Lessons(
        np.array([task.tokens for task in tasks], np.float16),
        np.array([len(task.points) for task in tasks], np.int32),
        np.array([(*words, *[END] * (LENGTH - len(words))) for words in circuits], np.int32),
        *(np.broadcast_to(x, len(tasks)).astype(np.float32) for x in (weight, reward)),
    )


def joined(parts: Sequence[Lessons]) -> Lessons:
    """End to end. If any part has soft targets, the others get blank ones."""
    if any(part.soft is not None for part in parts):
        blank = np.zeros((1, LENGTH, len(WORDS)), np.float32)
        parts = [
            p._replace(soft=blank.repeat(len(p.words), 0)) if p.soft is None else p for p in parts
        ]
    return jax.tree.map(lambda *arrays: np.concatenate(arrays), *parts)


def fresh_tasks(rng: np.random.Generator, count: int, stages: int = len(STAGES)) -> list[Example]:
    """In random order, from the first `stages`."""
    weights, tasks = (_SHARES / _YIELDS)[:stages], []
    while len(tasks) < count:
        tasks += draw_tasks(rng, STAGES[rng.choice(stages, p=weights / weights.sum())])
    return [tasks[i] for i in rng.permutation(len(tasks))[:count]]


def _attempts(
    network: Proposer, tasks: Sequence[Example], groups: int, rng: np.random.Generator
) -> tuple[list[list[Words]], np.ndarray]:
    """Sample so many groups of circuits for each task, and give them with their rewards."""
    tokens, variables = np.array([t.tokens for t in tasks]), [len(t.points) for t in tasks]
    parts = [write(network, tokens, variables, np.ones(GROUP), rng).circuits for _ in range(groups)]
    circuits = [[words for group in own for words in group] for own in zip(*parts)]
    return circuits, rewards([Judge(task) for task in tasks], circuits)


def reinforced(network: Proposer, tasks: Sequence[Example], rng: np.random.Generator) -> Lessons:
    """REINFORCE. The baseline of each sample is the mean of the others for its task."""
    circuits, earned = _attempts(network, tasks, 1, rng)
    advantage = (earned - earned.mean(1, keepdims=True)) * GROUP / (GROUP - 1)
    return lessons_of(
        [task for task in tasks for _ in range(GROUP)],
        [words for own in circuits for words in own],
        _REINFORCE * advantage.ravel(),
        earned.ravel(),
    )


def reward_ranked(network: Proposer, tasks: Sequence[Example], rng: np.random.Generator) -> Lessons:
    """Imitate the best of several samples, if it is any good, and learn to rate the first."""
    circuits, earned = _attempts(network, tasks, _RANKED, rng)
    best = [own[i] for own, i in zip(circuits, earned.argmax(1))]
    rated = lessons_of(tasks, [own[0] for own in circuits], 0.0, earned[:, 0])
    return joined([lessons_of(tasks, best, earned.max(1) > _GOOD), rated])


def self_played(network: Proposer, tasks: Sequence[Example], rng: np.random.Generator) -> Lessons:
    """Imitate the policy that a tree search arrives at, along the best circuit that it found."""
    trees, first, earned = search_trees(network, [Judge(t) for t in tasks], _WAVES, GROUP, rng)
    reached, best = zip(*(tree.best for tree in trees))
    played = lessons_of(tasks, best, np.array(reached) > _GOOD)
    played = played._replace(soft=np.array([tree.targets() for tree in trees]))
    return joined([played, lessons_of(tasks, first, 0.0, earned)])


def loss(network: Proposer, batch: Lessons) -> tuple[Array, Array]:
    """The loss, and the nats that each circuit costs the policy."""
    table, words = jax.tree.map(jnp.asarray, rules()), batch.words
    _, states = jax.lax.scan(lambda s, w: (table.after[s, w], s), 0 * words[:, 0], words.T)
    allowed = table.allowed(states.T, jnp.arange(words.shape[1]), batch.variables[:, None])
    logits, value = network(batch.tokens.astype(jnp.float32), words)
    chances = jax.nn.log_softmax(jnp.where(allowed, logits, -1e4))
    target = jax.nn.one_hot(words, len(WORDS), dtype=jnp.float32)
    if batch.soft is not None:
        target = jnp.where(batch.soft.any(-1, keepdims=True), batch.soft, target)
    nats = -jnp.sum(target * chances, (1, 2))
    rated = (states.T != FINISHED) & ~jnp.isnan(batch.reward)[:, None]
    errors = jnp.sum(rated * (value - jnp.nan_to_num(batch.reward)[:, None]) ** 2, 1)
    return jnp.mean(batch.weight * nats + _VALUE * errors / jnp.maximum(rated.sum(1), 1)), nats
