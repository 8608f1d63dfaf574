"""Take predictors apart into the numbers that a fit moves, and put them together again."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import inf, prod
from typing import Any, NamedTuple

import equinox as eqx
import jax
import numpy as np
from jax.tree_util import GetAttrKey, SequenceKey

from hybridmodels.predictors import MLPPredictor, Parameter, unfrozen
from hybridmodels.predictors.weights import is_unit, network_weights

GAIN = 256.0
"""The last layer of an `MLPPredictor` is fitted in units of this. It is then penalised least and
does most of the work, on features that stay smooth: that halves the error between the data, and
the number of steps. A power of two loses no digits."""


class Entry(NamedTuple):
    """One trainable leaf."""

    name: str
    value: np.ndarray
    bounds: tuple[float, float] = (-inf, inf)
    warp: str | None = None
    network: bool = False  # weights, as against constants with a meaning
    per_experiment: bool = False
    experiments: tuple[str, ...] = ()
    gain: float = 1.0  # the leaf is `value` times this


class _Slot(NamedTuple):
    kind: str  # static, fixed, shared or local
    detail: Any  # the leaf itself; its structure and static leaves; or its shape
    parameter: tuple[Any, ...] | None = None  # bounds and warp, if the leaf is a Parameter
    gain: float = 1.0


@dataclass(frozen=True)
class Skeleton:
    """Everything about predictors but their numbers. Equal skeletons share compiled programs."""

    structure: Any
    slots: tuple[_Slot, ...]

    def build(self, shared: Any, local: Any, fixed: Sequence[Any]) -> Any:
        """The predictors of one experiment."""
        arrays, nodes = iter(fixed), []
        vectors, used = {"shared": shared, "local": local}, {"shared": 0, "local": 0}
        for kind, detail, parameter, gain in self.slots:
            if kind == "static":
                nodes.append(detail)
            elif kind == "fixed":
                structure, statics = detail
                nodes.append(structure.unflatten(next(arrays) if s is None else s for s in statics))
            else:
                start = used[kind]
                used[kind] += prod(detail)
                value = vectors[kind][start : used[kind]].reshape(detail)
                value = value if gain == 1 else gain * value
                nodes.append(
                    Parameter(value, parameter[0], warp=parameter[1]) if parameter else value
                )
        return self.structure.unflatten(nodes)


class Values(NamedTuple):
    skeleton: Skeleton
    shared: tuple[Entry, ...]
    local: tuple[Entry, ...]
    fixed: list[np.ndarray]

    def shared_vector(self) -> np.ndarray:
        return np.concatenate([np.zeros(0), *(entry.value.ravel() for entry in self.shared)])

    def local_matrix(self, experiments: Sequence[str]) -> np.ndarray:
        """A row for each experiment. NaN where values were fitted, but not for that experiment."""
        matrix = np.empty((len(experiments), len(self.local)))
        for column, entry in zip(matrix.T, self.local):
            own = dict(zip(entry.experiments, np.atleast_1d(entry.value)))
            column[:] = [own.get(name, np.nan) for name in experiments] if own else entry.value
        return matrix


def _is_trainable(node: Any) -> bool:
    return isinstance(node, Parameter) or eqx.is_inexact_array(node)


def _leaves(predictors: Any) -> Iterator[tuple[str, Any, float]]:
    """Names, leaves and gains. Only the weights of networks have a gain above 0."""
    weights, last_layers = network_weights(predictors), set()
    for path, node in jax.tree.leaves_with_path(
        predictors, lambda x: is_unit(x) or isinstance(x, MLPPredictor)
    ):
        if isinstance(node, MLPPredictor):
            last = SequenceKey(len(node.weights) - 1)
            last_layers |= {(*path, GetAttrKey(part), last) for part in ("weights", "biases")}
    for path, node in jax.tree.leaves_with_path(predictors, is_unit):
        name = jax.tree_util.keystr(path, simple=True, separator=".") or "value"
        yield name, node, (GAIN if path in last_layers else 1.0) * (path in weights)


def _host(array: Any) -> Any:
    if not eqx.is_inexact_array(array):
        return array
    return np.asarray(array, float)


def split(predictors: Any) -> Values:
    slots, shared, local, fixed = [], [], [], []
    for name, node, gain in _leaves(predictors):
        if isinstance(node, Parameter):
            settings = node.bounds, node.warp
            value = np.asarray(node.value, float)
            entry = Entry(name, value, *settings, False, node.per_experiment, node.experiments)
            (local if node.per_experiment else shared).append(entry)
            slots.append(
                _Slot("local", (), settings)
                if node.per_experiment
                else _Slot("shared", value.shape, settings)
            )
        elif _is_trainable(node):
            network, gain = gain > 0, gain or 1.0
            shared.append(Entry(name, np.asarray(_host(node) / gain), network=network, gain=gain))
            slots.append(_Slot("shared", node.shape, gain=gain))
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
            slots.append(_Slot("fixed", (structure, statics)))
        else:
            slots.append(_Slot("static", node))
    skeleton = Skeleton(jax.tree.structure(predictors, is_leaf=is_unit), tuple(slots))
    return Values(skeleton, tuple(shared), tuple(local), fixed)


def refill(predictors: Any, shared: np.ndarray, local: np.ndarray, names: Sequence[str]) -> Any:
    """The same predictors with new values; `local` has a row for each named experiment."""
    columns, used, gains = iter(local.T), 0, (gain or 1.0 for *_, gain in _leaves(predictors))

    def fill(node: Any) -> Any:
        nonlocal used
        gain = next(gains)
        if not _is_trainable(node):
            return node
        if isinstance(node, Parameter) and node.per_experiment:
            return Parameter(
                next(columns), node.bounds, warp=node.warp, per_experiment=True,
                experiments=tuple(names),
            )  # fmt: skip
        shape = np.shape(node.value if isinstance(node, Parameter) else node)
        used += prod(shape)
        value = (gain * shared[used - prod(shape) : used]).reshape(shape)
        return jax.tree.map(lambda _: value, node)

    return jax.tree.map(fill, predictors, is_leaf=is_unit)
