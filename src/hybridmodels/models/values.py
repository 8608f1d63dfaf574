"""Take predictors apart into the numbers that a fit moves, and put them together again."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import inf, prod
from typing import Any, NamedTuple

import equinox as eqx
import jax
import numpy as np

from hybridmodels.predictors import Parameter, unfrozen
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

    def local_matrix(self, experiments: Sequence[str]) -> np.ndarray:
        """The per-experiment values as `(experiments, local)`.

        They are NaN where a constant has values by experiment, but none for this one.
        """
        matrix = np.empty((len(experiments), len(self.local)))
        for column, entry in zip(matrix.T, self.local):
            own = dict(zip(entry.experiments, np.atleast_1d(entry.value)))
            column[:] = [own.get(name, np.nan) for name in experiments] if own else entry.value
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
            )
            (local if node.per_experiment else shared).append(entry)
            shape = () if node.per_experiment else value.shape
            slots.append(_Fitted(shape, node.per_experiment, node.bounds, node.warp))
        elif _is_trainable(node):
            shared.append(Entry(name, _host(node), network=is_weight))
            slots.append(_Fitted(node.shape))
        elif is_unit(node) or eqx.is_array(node):
            part = unfrozen(node)
            if any(getattr(x, "experiments", ()) for x in jax.tree.leaves(part, is_leaf=is_unit)):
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


def refill(predictors: Any, shared: np.ndarray, local: np.ndarray, names: Sequence[str]) -> Any:
    """The same predictors with new values, laid out as `split` gives them.

    `shared` is a flat vector, and `local` has a row for each experiment in `names`.
    """
    columns = iter(local.T)
    used = 0

    def fill(node: Any) -> Any:
        """The node with the next values from `shared`, or the next column of `local`."""
        nonlocal used
        if not _is_trainable(node):
            return node
        if isinstance(node, Parameter) and node.per_experiment:
            return Parameter(
                next(columns),
                node.bounds,
                warp=node.warp,
                per_experiment=True,
                experiments=tuple(names),
            )
        shape = np.shape(node.value if isinstance(node, Parameter) else node)
        used += prod(shape)
        value = np.array(shared[used - prod(shape) : used]).reshape(shape)
        return jax.tree.map(lambda _: value, node)

    return jax.tree.map(fill, predictors, is_leaf=is_unit)
