"""The transformer: an encoder of the embedded data, and a decoder with policy and value heads."""

from os import PathLike
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.lib.npyio import NpzFile

from .embedding import FEATURES, KINDS, TOKENS
from .words import LENGTH, WORDS

WEIGHTS = Path(__file__).with_name("weights.npz")
HEAD = 32
KeysValues = tuple[Array, Array]  # keys and values, each (..., places, heads, HEAD)


def _matrix(key: Array, rows: int, columns: int, gain: float = 1.0) -> Array:
    """Random weights that multiply the size of a vector by about `gain`."""
    return gain / rows**0.5 * jax.random.normal(key, (rows, columns), jnp.float32)


def _rms_norm(x: Array) -> Array:
    return x * jax.lax.rsqrt(jnp.mean(x * x, -1, keepdims=True) + 1e-6)


class Attention(eqx.Module):
    """With one `shared` head of keys and values, a sampler has little to remember."""

    query: Array
    pair: Array
    out: Array

    def __init__(self, width: int, shared: bool, key: Array) -> None:
        a, b, c = jax.random.split(key, 3)
        self.query, self.out = _matrix(a, width, width), _matrix(b, width, width, 0.3)
        self.pair = _matrix(c, width, 2 * (HEAD if shared else width))

    def keys_and_values(self, x: Array) -> KeysValues:
        both = (x @ self.pair).reshape(*x.shape[:-1], 2, -1, HEAD)
        return both[..., 0, :, :], both[..., 1, :, :]

    def __call__(self, x: Array, memory: KeysValues, visible: Any = True) -> Array:
        """`x` is (batch, places, width). `visible` says which keys each place may see."""
        keys, values = memory
        queries = (x @ self.query).reshape(*x.shape[:2], keys.shape[2], -1, HEAD)
        scores = jnp.einsum("bqhgd,bkhd->bhgqk", queries, keys) * HEAD**-0.5
        shares = jax.nn.softmax(jnp.where(visible, scores, -1e9))
        return jnp.einsum("bhgqk,bkhd->bqhgd", shares, values).reshape(x.shape) @ self.out


class TransformerLayer(eqx.Module):
    own: Attention
    cross: Attention | None
    up: Array
    down: Array

    def __init__(self, width: int, decodes: bool, key: Array) -> None:
        a, b, c, d = jax.random.split(key, 4)
        self.own = Attention(width, decodes, a)
        self.cross = Attention(width, False, b) if decodes else None
        self.up, self.down = _matrix(c, width, 2 * width), _matrix(d, 2 * width, width, 0.3)

    def __call__(
        self, x: Array, own: KeysValues, visible: Any = True, data: KeysValues | None = None
    ) -> Array:
        """Attend to `own` and `data`, then feed forward. Adjacent rows may share their `data`."""
        x += self.own(_rms_norm(x), own, visible)
        if self.cross and data:
            by_task = _rms_norm(x).reshape(len(data[0]), -1, x.shape[-1])
            x += self.cross(by_task, data).reshape(x.shape)
        return x + jnp.square(jax.nn.relu(_rms_norm(x) @ self.up)) @ self.down


class Proposer(eqx.Module):
    """It has so many `layers` in the decoder, and one fewer in the encoder."""

    inlets: Array
    slots: Array
    encoder: list[TransformerLayer]
    words: Array
    places: Array
    decoder: list[TransformerLayer]
    policy: Array
    value: Array

    def __init__(self, width: int, layers: int, key: Array) -> None:
        keys = iter(jax.random.split(key, 2 * layers + 5))
        self.inlets = _matrix(next(keys), 3 * FEATURES, width, 1.5).reshape(3, FEATURES, width)
        self.slots = _matrix(next(keys), TOKENS, width)
        self.encoder = [TransformerLayer(width, False, next(keys)) for _ in range(layers - 1)]
        self.words = _matrix(next(keys), len(WORDS), width, 3.0)
        self.places = _matrix(next(keys), LENGTH, width, 2.0)
        self.decoder = [TransformerLayer(width, True, next(keys)) for _ in range(layers)]
        self.policy = _matrix(next(keys), width, len(WORDS), 0.1)
        self.value = _matrix(next(keys), width, 1, 0.1)

    def read(self, tokens: Array) -> list[KeysValues]:
        """Encode the data, as the keys and values that each layer of the decoder attends to."""
        parts = jnp.split(tokens, np.flatnonzero(np.diff(KINDS)) + 1, 1)
        x = jnp.concatenate([p @ inlet for p, inlet in zip(parts, self.inlets)], 1) + self.slots
        for layer in self.encoder:
            x = layer(x, layer.own.keys_and_values(_rms_norm(x)))
        return [layer.cross.keys_and_values(_rms_norm(x)) for layer in self.decoder if layer.cross]

    def _heads(self, x: Array) -> tuple[Array, Array]:
        x = _rms_norm(x)
        return x @ self.policy, (x @ self.value)[..., 0]

    def __call__(self, tokens: Array, words: Array) -> tuple[Array, Array]:
        """Before each of the words: the logits for it, and the reward to be expected."""
        length = words.shape[1]
        x = self.words[jnp.pad(words[:, :-1], ((0, 0), (1, 0)))] + self.places[:length]
        for layer, data in zip(self.decoder, self.read(tokens)):
            x = layer(x, layer.own.keys_and_values(_rms_norm(x)), np.tri(length, dtype=bool), data)
        return self._heads(x)

    def blank(self, rows: int) -> list[KeysValues]:
        """The `past` of `step`, before the first word."""
        zeros = jnp.zeros((rows, LENGTH, 1, HEAD), jnp.float32)
        return [(zeros, zeros)] * len(self.decoder)

    def step(
        self, data: list[KeysValues], past: list[KeysValues], last: Array, place: Array
    ) -> tuple[Array, Array, list[KeysValues]]:
        """As a call, for one place. `past` starts `blank`, and comes back with this word in it."""
        x, now = (self.words[last] + self.places[place])[:, None], []
        for layer, own, read in zip(self.decoder, past, data):
            keys, values = (
                jax.lax.dynamic_update_slice_in_dim(old, new, place, 1)
                for old, new in zip(own, layer.own.keys_and_values(_rms_norm(x)))
            )
            now.append((keys, values))
            x = layer(x, now[-1], jnp.arange(LENGTH) <= place, read)
        return *self._heads(x[:, 0]), now


def save(network: Proposer, path: Path, origin: str) -> None:
    """Plain arrays in half precision. `origin` is the command that made them."""
    leaves = {f"w{i}": np.asarray(w, np.float16) for i, w in enumerate(jax.tree.leaves(network))}
    size = network.slots.shape[1], len(network.decoder)
    aside = path.with_suffix(".next.npz")  # so that a failure leaves the old file whole
    np.savez(aside, size=size, vocabulary=WORDS, origin=origin, allow_pickle=False, **leaves)
    aside.replace(path)


def load(path: str | PathLike[str] = WEIGHTS) -> Proposer:
    try:
        with open(path, "rb") as stream, NpzFile(stream, allow_pickle=False) as file:
            if tuple(file["vocabulary"]) != WORDS:
                raise ValueError("it has other words")
            empty = eqx.filter_eval_shape(Proposer, *file["size"].tolist(), jax.random.key(0))
            tree = jax.tree.structure(empty)
            leaves = [file[f"w{i}"].astype(np.float32) for i in range(tree.num_leaves)]
    except (BadZipFile, KeyError, ValueError) as error:
        raise ValueError(
            f"{path} holds no weights of the proposer ({error}). Name a file such as "
            "self-play.npz, from the folder of hybridmodels train."
        ) from None
    return tree.unflatten(jax.device_put(leaves))
