"""Take predictors apart into the numbers that a fit moves, and put them together again."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import inf, prod
from typing import Any, NamedTuple

import equinox as eqx
import jax
import numpy as np

from hybridmodels.data import Dataset
from hybridmodels.data.labels import find_places, read_labels
from hybridmodels.equations.declarations import EXPERIMENT
from hybridmodels.predictors import Parameter, unfrozen
from hybridmodels.predictors.effects import EffectScale, RandomEffect
from hybridmodels.predictors.weights import is_unit, network_weights


class Entry(NamedTuple):
    """One trainable leaf."""

    name: str
    value: np.ndarray
    bounds: tuple[float, float] = (-inf, inf)
    warp: str | None = None
    network: bool = False  # weights, as against constants with a meaning
    per_experiment: bool = False
    experiments: tuple[str, ...] = ()
    per: str | None = None
    labels: tuple[str, ...] = ()
    random: tuple[RandomEffect, ...] = ()

    @property
    def effect_scale(self) -> EffectScale:
        return EffectScale.of(self.bounds, self.warp) if self.random else EffectScale("linear")

    def typical_in(self, data: Dataset) -> np.ndarray:
        """Its value in each experiment, without random effects; NaN under a label that is new."""
        labels = self.experiments or self.labels
        if not labels:
            return np.full(len(data), self.value)
        places = find_places(read_labels(data, self.per or EXPERIMENT), labels)
        return np.append(self.value, np.nan)[places]

    def effects_in(self, data: Dataset) -> np.ndarray:
        """The sum of its random effects in each experiment. Those of a new group are 0."""
        each = zip(self.random, self.known_groups(data))
        return sum((np.append(e.values, 0.0)[groups] for e, groups in each), np.zeros(len(data)))

    def known_groups(self, data: Dataset) -> list[np.ndarray]:
        """For each effect and experiment, the place of its group among the labels; -1 if it is new.

        An experiment of a new batch is new too, whatever its name.
        """
        found = [_known_groups(effect, data) for effect in self.random]
        of_groups = [own for e, own in zip(self.random, found) if e.per != EXPERIMENT and e.labels]
        is_new = np.any([own < 0 for own in of_groups], axis=0)
        return [
            np.where(is_new & (e.per == EXPERIMENT), -1, own) for e, own in zip(self.random, found)
        ]


def _known_groups(effect: RandomEffect, data: Dataset) -> np.ndarray:
    if not effect.labels or (effect.per == EXPERIMENT and not data.is_named):
        return np.full(len(data), -1)
    return find_places(read_labels(data, effect.per, required=False), effect.labels)


class _Static(NamedTuple):
    """A leaf that is no array, such as a function or a Python number."""

    leaf: Any


class _Fixed(NamedTuple):
    """A part that a fit leaves alone. Its arrays are arguments of a program, not part of it."""

    structure: Any
    leaves: tuple[Any, ...]  # None for each array


class _Fitted(NamedTuple):
    shape: tuple[int, ...]
    local: bool = False  # whether each experiment has its own
    bounds: tuple[float, float] | None = None  # None for a bare array, which is no `Parameter`
    warp: str | None = None


@dataclass(frozen=True)
class Skeleton:
    """Everything about predictors but their numbers. Equal skeletons share compiled programs."""

    structure: Any
    slots: tuple[_Static | _Fixed | _Fitted, ...]

    def build(self, shared: Any, local: Any, fixed: Sequence[Any]) -> Any:
        """The predictors of one experiment, from vectors of its values and the fixed arrays."""
        arrays = iter(fixed)
        shared_used = local_used = 0
        nodes = []
        for slot in self.slots:
            if isinstance(slot, _Static):
                nodes.append(slot.leaf)
                continue
            if isinstance(slot, _Fixed):
                leaves = [next(arrays) if leaf is None else leaf for leaf in slot.leaves]
                nodes.append(slot.structure.unflatten(leaves))
                continue
            size = prod(slot.shape)
            if slot.local:
                value = local[local_used : local_used + size].reshape(slot.shape)
                local_used += size
            else:
                value = shared[shared_used : shared_used + size].reshape(slot.shape)
                shared_used += size
            nodes.append(Parameter(value, slot.bounds, warp=slot.warp) if slot.bounds else value)
        return self.structure.unflatten(nodes)


class Values(NamedTuple):
    """Predictors taken apart. Experiments have `shared` values in common, and their own `local`."""

    skeleton: Skeleton
    shared: tuple[Entry, ...]
    local: tuple[Entry, ...]
    fixed: list[np.ndarray]

    def shared_vector(self) -> np.ndarray:
        return np.concatenate([np.zeros(0), *(entry.value.ravel() for entry in self.shared)])

    def local_matrix(self, data: Dataset) -> np.ndarray:
        """The per-experiment values as `(experiments, local)`.

        They are NaN where a constant has values by experiment or label, but none for this one.
        """
        matrix = np.empty((len(data), len(self.local)))
        for column, entry in zip(matrix.T, self.local):
            column[:] = entry.effect_scale.shifted(entry.typical_in(data), entry.effects_in(data))
        return matrix


def _is_trainable(node: Any) -> bool:
    return isinstance(node, Parameter) or eqx.is_inexact_array(node)


class _Leaf(NamedTuple):
    name: str
    node: Any
    is_weight: bool


def _leaves(predictors: Any) -> Iterator[_Leaf]:
    """The parts of the predictors in order, down to arrays and to what a fit takes whole.

    Each comes with its dotted name, and whether it is a network's weight.
    """
    weights = network_weights(predictors)
    for path, node in jax.tree.leaves_with_path(predictors, is_unit):
        name = jax.tree_util.keystr(path, simple=True, separator=".") or "value"
        yield _Leaf(name, node, path in weights)


def _has_own_values(node: Any) -> bool:
    return isinstance(node, Parameter) and bool(node.experiments or node.labels or node.random)


def _host(array: Any) -> Any:
    """A floating-point array as NumPy's float64, and any other as it is."""
    if not eqx.is_inexact_array(array):
        return array
    return np.asarray(array, float)


def split(predictors: Any) -> Values:
    """Take predictors apart, so that `skeleton.build` can put them together with other numbers."""
    slots, shared, local, fixed = [], [], [], []
    for name, node, is_weight in _leaves(predictors):
        if isinstance(node, Parameter):
            value = np.asarray(node.value, float)
            entry = Entry(
                name,
                value,
                node.bounds,
                node.warp,
                per_experiment=node.per_experiment,
                experiments=node.experiments,
                per=node.per,
                labels=node.labels,
                random=node.random,
            )
            (local if node.varies else shared).append(entry)
            shape = () if node.varies else value.shape
            slots.append(_Fitted(shape, node.varies, node.bounds, node.warp))
        elif _is_trainable(node):
            shared.append(Entry(name, _host(node), network=is_weight))
            slots.append(_Fitted(node.shape))
        elif is_unit(node) or eqx.is_array(node):
            part = unfrozen(node)
            if any(map(_has_own_values, jax.tree.leaves(part, is_leaf=is_unit))):
                raise ValueError(
                    f"{name!r} has a value for each experiment and cannot be frozen. "
                    "Put those values in a column of the data."
                )
            leaves, structure = jax.tree.flatten(part)
            fixed += [_host(x) for x in leaves if eqx.is_array(x)]
            statics = tuple(None if eqx.is_array(x) else x for x in leaves)
            slots.append(_Fixed(structure, statics))
        else:
            slots.append(_Static(node))
    skeleton = Skeleton(jax.tree.structure(predictors, is_leaf=is_unit), tuple(slots))
    return Values(skeleton, tuple(shared), tuple(local), fixed)


def refill(predictors: Any, shared: np.ndarray, local: Sequence[Entry]) -> Any:
    """The same predictors with new values, laid out as `split` gives them.

    `shared` is a flat vector.
    """
    entries = iter(local)
    used = 0

    def fill(node: Any) -> Any:
        """The node with the next values from `shared`, or the next entry of `local`."""
        nonlocal used
        if not _is_trainable(node):
            return node
        if isinstance(node, Parameter) and node.varies:
            entry = next(entries)
            return Parameter(
                entry.value,
                node.bounds,
                warp=node.warp,
                per_experiment=node.per_experiment,
                experiments=entry.experiments,
                per=node.per,
                labels=entry.labels,
                random=entry.random,
            )
        shape = np.shape(node.value if isinstance(node, Parameter) else node)
        used += prod(shape)
        value = np.array(shared[used - prod(shape) : used]).reshape(shape)
        return jax.tree.map(lambda _: value, node)

    return jax.tree.map(fill, predictors, is_leaf=is_unit)
