"""Write circuits word by word, with only the words that the rules allow."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from hybridmodels.runtime.cache import kept

from .network import Proposer
from .words import END, LENGTH, WORDS, Rules, Words, rules, trimmed

FREE = -1


class Written(NamedTuple):
    """Each is (tasks, samples, places, ...): the words, and what the heads said before each."""

    words: np.ndarray
    policy: np.ndarray
    value: np.ndarray

    @property
    def circuits(self) -> list[list[Words]]:
        return [list(map(trimmed, rows)) for rows in self.words.tolist()]


@kept
def _write(
    network: Proposer, table: Rules, tokens: Array, variables: Array, given: Array, noise: Array
) -> Any:
    data, rows = network.read(tokens), given.shape[1]

    def step(carry: Any) -> Any:
        place, state, last, past, written = carry
        logits, value, past = network.step(data, past, last, place)
        logits = jnp.where(table.allowed(state, place, variables), logits, -jnp.inf)
        word = jnp.argmax(logits + noise[place], -1).astype(jnp.int32)
        word = jnp.where(given[place] == FREE, word, given[place])
        now = word, jax.nn.softmax(logits), value
        written = tuple(old.at[place].set(new) for old, new in zip(written, now))
        return place + 1, table.after[state, word], word, past, written

    start = jnp.full(rows, END, jnp.int32)
    empty = jnp.zeros_like(given), jnp.zeros_like(noise), jnp.zeros(given.shape, jnp.float32)
    carry = jnp.int32(0), start, start, network.blank(rows), empty
    return jax.lax.while_loop(lambda carry: jnp.any(carry[1] != 1), step, carry)[-1]


def write(
    network: Proposer,
    tokens: np.ndarray,
    variables: Any,
    temperatures: Any,
    rng: np.random.Generator,
    given: np.ndarray | None = None,
) -> Written:
    """One circuit for each task and temperature; at 0 it takes the likeliest word each time.

    `given` has words that a circuit must start with, and then `FREE`.
    """
    shape = len(tokens), len(temperatures), LENGTH
    given = np.full(shape, FREE) if given is None else given
    noise = rng.gumbel(size=(LENGTH, *shape[:2], len(WORDS))) * np.reshape(temperatures, (-1, 1))
    found = _write(
        network, rules(), tokens.astype(np.float32), np.repeat(variables, shape[1]),
        given.reshape(-1, LENGTH).T.astype(np.int32),
        noise.reshape(LENGTH, -1, len(WORDS)).astype(np.float32),
    )  # fmt: skip
    return Written(*(np.moveaxis(np.asarray(x), 0, 1).reshape(*shape, *x.shape[2:]) for x in found))
