"""Write circuits word by word, with only the words that the rules allow."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from hybridmodels.runtime.cache import kept

from .network import KeysValues, Proposer
from .words import END, FINISHED, LENGTH, WORDS, Rules, Words, rules, trimmed

FREE = -1


class Samples(NamedTuple):
    """Each is (tasks, samples, places, ...): the words, and what the heads said before each."""

    words: np.ndarray
    policy: np.ndarray
    value: np.ndarray

    @property
    def circuits(self) -> list[list[Words]]:
        return [list(map(trimmed, rows)) for rows in self.words.tolist()]


class _Decoding(NamedTuple):
    """What the loop over places carries."""

    place: Array
    state: Array  # of the rules, for each row
    last: Array  # word
    past: list[KeysValues]
    written: tuple[Array, ...]  # as in `Samples`, with the places first


@kept
def _write(
    network: Proposer, table: Rules, tokens: Array, variables: Array, given: Array, noise: Array
) -> tuple[Array, ...]:
    """Decode until every row has ended. Adding Gumbel `noise` to the logits samples from them."""
    data, rows = network.read(tokens), given.shape[1]

    def step(now: _Decoding) -> _Decoding:
        place = now.place
        logits, value, past = network.step(data, now.past, now.last, place)
        logits = jnp.where(table.allowed(now.state, place, variables), logits, -jnp.inf)
        word = jnp.argmax(logits + noise[place], -1).astype(jnp.int32)
        word = jnp.where(given[place] == FREE, word, given[place])
        new = word, jax.nn.softmax(logits), value
        written = tuple(old.at[place].set(each) for old, each in zip(now.written, new))
        return _Decoding(place + 1, table.after[now.state, word], word, past, written)

    start = jnp.full(rows, END, jnp.int32)
    empty = jnp.zeros_like(given), jnp.zeros_like(noise), jnp.zeros(given.shape, jnp.float32)
    first = _Decoding(jnp.int32(0), start, start, network.blank(rows), empty)
    return jax.lax.while_loop(lambda now: jnp.any(now.state != FINISHED), step, first).written


def write(
    network: Proposer,
    tokens: np.ndarray,
    variables: ArrayLike,
    temperatures: Sequence[float] | np.ndarray,
    rng: np.random.Generator,
    given: np.ndarray | None = None,
) -> Samples:
    """One circuit for each task and temperature; at 0 it takes the likeliest word each time.

    `given` has words that a circuit must start with, and then `FREE`.
    """
    shape = len(tokens), len(temperatures), LENGTH
    given = np.full(shape, FREE) if given is None else given
    noise = rng.gumbel(size=(LENGTH, *shape[:2], len(WORDS))) * np.reshape(temperatures, (-1, 1))
    found = _write(
        network,
        rules(),
        tokens.astype(np.float32),
        np.repeat(variables, shape[1]),
        given.reshape(-1, LENGTH).T.astype(np.int32),
        noise.reshape(LENGTH, -1, len(WORDS)).astype(np.float32),
    )
    return Samples(*(np.moveaxis(np.asarray(x), 0, 1).reshape(*shape, *x.shape[2:]) for x in found))
