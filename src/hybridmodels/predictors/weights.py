"""Tell the weights of networks, which are penalised and not listed, from plain constants.

Only classes, names and shapes decide, so that the answer is the same before and after a fit.
"""

import re
from collections.abc import Iterator, Sequence
from typing import Any

import equinox as eqx
import jax
from jax.tree_util import GetAttrKey, SequenceKey

from .basis import Basis
from .bounded import BoundedPredictor, BoundScaler
from .frozen import Frozen
from .kinetic import KineticPredictor
from .networks import MLPPredictor, NeuralNPolynomial
from .parameter import Parameter
from .priors import SPREAD, WeightPrior

_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_NETWORK_WORDS = {"layer", "layers", "dense", "mlp", "perceptron", "nn", "net", "neural"}
_WEIGHT_WORDS = {"w", "ws", "weight", "weights", "kernel", "kernels"}
_BIAS_WORDS = {"b", "bs", "bias", "biases"}

Path = tuple[Any, ...]


def is_unit(node: Any) -> bool:
    """Whether a fit takes this whole, without looking at the arrays in it."""
    return isinstance(node, Parameter | Frozen | BoundScaler | Basis)


def network_weights(predictors: Any) -> set[Path]:
    """The key paths of the arrays that are weights.

    They are those beside a matrix inside a network, and elsewhere those that are named or shaped
    as layers are.
    """
    leaves = jax.tree.leaves_with_path(predictors, is_unit)
    arrays = [(path, x) for path, x in leaves if eqx.is_inexact_array(x) and x.ndim]
    if not any(x.ndim > 1 for _, x in arrays):
        return set()
    found = set(_in_modules(predictors, path=(), in_network=False))
    return found.union(_two_layers([(path, x) for path, x in arrays if path not in found]))


def weight_priors(predictors: Any) -> list[WeightPrior]:
    """The prior of each array of weights, in the order of the leaves.

    Our own predictors state theirs. In any other network each array is a block around 0.
    """
    stated: dict[Path, WeightPrior] = {}
    for path, node in jax.tree.leaves_with_path(
        predictors, lambda x: is_unit(x) or isinstance(x, MLPPredictor | KineticPredictor)
    ):
        if isinstance(node, KineticPredictor):
            stated[*path, GetAttrKey("weights")] = node.prior
        elif isinstance(node, MLPPredictor):
            for part, priors in node.priors.items():
                for i, prior in enumerate(priors):
                    stated[*path, GetAttrKey(part), SequenceKey(i)] = prior
    weights = network_weights(predictors)
    return [
        stated.get(path) or WeightPrior.of_block(x.size, 1.0, SPREAD)
        for path, x in jax.tree.leaves_with_path(predictors, is_unit)
        if path in weights
    ]


def _words(text: str) -> set[str]:
    """The words of a name in camelCase or snake_case, in lower case."""
    return {word.lower() for word in _WORD.findall(text)}


def _is_network(node: Any) -> bool:
    """Whether the node's class is one of our networks, one of Equinox's, or named like one."""
    ours = isinstance(node, BoundedPredictor | KineticPredictor | MLPPredictor | NeuralNPolynomial)
    stock = any(cls.__module__.startswith("equinox.nn") for cls in type(node).__mro__)
    return ours or stock or not _NETWORK_WORDS.isdisjoint(_words(type(node).__name__))


def _in_modules(node: Any, path: Path, in_network: bool) -> Iterator[Path]:
    """The key paths of the network weights in `node`, which stands at `path`, and in its modules.

    Inside a network, all arrays of a module that has a matrix are weights. Elsewhere their names
    decide.
    """
    in_network = in_network or _is_network(node)
    children = jax.tree.leaves_with_path(
        node, lambda x: is_unit(x) or (isinstance(x, eqx.Module) and x is not node)
    )
    arrays = [(path + keys, x) for keys, x in children if eqx.is_inexact_array(x) and x.ndim]
    if in_network and any(x.ndim > 1 for _, x in arrays):
        yield from (place for place, _ in arrays)
    else:
        yield from _named(arrays)
    for keys, child in children:
        if isinstance(child, eqx.Module) and not is_unit(child):
            yield from _in_modules(child, path + keys, in_network)


def _named(arrays: Sequence[tuple[Path, Any]]) -> Iterator[Path]:
    """The key paths of those arrays that are named as weights are, and of their biases.

    Such are `W1`, `kernel` or `layers[0][0]`. There are none unless some matrix is so named.
    """
    marks = _NETWORK_WORDS | _WEIGHT_WORDS
    words = [_words(jax.tree_util.keystr(path)) for path, _ in arrays]
    matrices = [x.ndim > 1 and bool(own & marks) for (_, x), own in zip(arrays, words)]
    for i, (path, x) in enumerate(arrays if any(matrices) else ()):
        # The keys of a dict are sorted, so there the order says nothing.
        ordered = i > 0 and not isinstance(path[-1], jax.tree_util.DictKey)
        follows = ordered and matrices[i - 1] and _is_bias(x, arrays[i - 1][1])
        if words[i] & (marks | _BIAS_WORDS) or follows:
            yield path


def _is_bias(vector: Any, matrix: Any) -> bool:
    return vector.ndim == 1 and matrix.ndim == 2 and len(vector) in matrix.shape


def _two_layers(arrays: Sequence[tuple[Path, Any]]) -> Iterator[Path]:
    """The key paths of any four arrays in a row that are shaped as a two-layer network's are.

    That is a matrix, its bias, a matrix that takes their output, and its bias, whatever the names.
    """
    for four in zip(arrays, arrays[1:], arrays[2:], arrays[3:]):
        first, hidden, second, output = (x for _, x in four)
        if (first.ndim, hidden.ndim, second.ndim, output.ndim) != (2, 1, 2, 1):
            continue
        inner, outer = len(hidden), len(output)
        from_left = (first.shape[0], *second.shape) == (inner, outer, inner)  # W @ x
        from_right = (first.shape[1], *second.shape) == (inner, inner, outer)  # x @ W
        if from_left or from_right:
            yield from (path for path, _ in four)
