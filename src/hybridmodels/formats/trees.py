"""Predictors as JSON and named arrays. A file can name our own classes, and no others."""

import dataclasses
import math
from typing import Any

import equinox as eqx
import jax
import numpy as np

from hybridmodels.predictors import (
    BoundedPredictor,
    BoundScaler,
    Frozen,
    KineticPredictor,
    MLPPredictor,
    NeuralNPolynomial,
    Parameter,
    unfrozen,
)
from hybridmodels.predictors.basis import KNOTS, Basis
from hybridmodels.predictors.effects import RandomEffect
from hybridmodels.predictors.kinetic import positions
from hybridmodels.predictors.networks import ACTIVATIONS
from hybridmodels.predictors.priors import WeightPrior

from .archive import ArchiveReader, ArchiveWriter, FormatError

# These names and those of the classes' fields are part of the format. New fields need defaults.
_CLASSES: dict[str, Any] = {
    "Parameter": Parameter,
    "RandomEffect": RandomEffect,
    "Frozen": Frozen,
    "BoundScaler": BoundScaler,
    "BoundedPredictor": BoundedPredictor,
    "Basis": Basis,
    "KineticPredictor": KineticPredictor,
    "MLPPredictor": MLPPredictor,
    "NeuralNPolynomial": NeuralNPolynomial,
}
_KINDS = {cls: kind for kind, cls in _CLASSES.items()} | {
    dict: "dict",
    list: "list",
    tuple: "tuple",
}
_ABSENT = object()


def _is_numbers(node: Any) -> bool:
    return eqx.is_array(node) and isinstance(node.dtype, np.dtype) and node.dtype.kind in "fiub"


def _parts(node: Any) -> dict[Any, Any]:
    """The children of a container or of one of our classes; the leaves of anything else."""
    if type(node) is dict:
        return node
    if type(node) in (list, tuple):
        return dict(enumerate(node))
    if type(node) in _KINDS:
        return {field.name: getattr(node, field.name) for field in dataclasses.fields(node)}
    return _leaves(node)[0]


def _leaves(node: Any) -> tuple[dict[str, Any], Any]:
    """The leaves of a pytree by their paths, with our classes as leaves; and its structure."""
    found, structure = jax.tree.flatten_with_path(node, lambda x: type(x) in _CLASSES.values())
    return {jax.tree_util.keystr(p, simple=True, separator="."): x for p, x in found}, structure


def encode(node: Any, writer: ArchiveWriter, name: str = "") -> Any:
    """A tree of predictors as JSON, with its arrays put into `writer`. `name` is its path."""
    if _is_numbers(node):
        member = writer.put(f"predictors/{name or 'value'}", node)
        return {"kind": "array", "array": member, "dtype": node.dtype.name}
    if isinstance(node, float) and not math.isfinite(node):
        return {"kind": "float", "value": repr(node)}
    if node is None or type(node) in (bool, int, float, str):
        return node
    parts = {key: part for key, part in _parts(node).items() if part is not node}
    if not all(type(key) in (str, int) for key in parts):
        raise FormatError(f"The predictors{_at(name)} cannot be saved. Use text as their keys.")
    saved = {key: encode(x, writer, f"{name}.{key}".lstrip(".")) for key, x in parts.items()}
    kind = _KINDS.get(type(node), "code")
    if kind in ("list", "tuple"):
        return {"kind": kind, "items": list(saved.values())}
    if kind == "dict":
        return {"kind": kind, "items": list(saved.items())}
    if kind == "code":
        return {"kind": kind, "fields": saved, "class": type(node).__name__}
    return {"kind": kind, "fields": saved}


def decode(saved: Any, reader: ArchiveReader, own: Any = _ABSENT, name: str = "") -> Any:
    """Rebuild a tree of predictors from its JSON, and from the arrays in `reader`.

    `own` is the user's object at the same path `name`. A file cannot build classes of theirs, so
    these take their structure from it, and their numbers from the file.
    """
    if not isinstance(saved, dict):
        return saved
    kind = saved["kind"]
    if kind == "float":
        return float(saved["value"])
    if kind == "array":
        array = reader.get(saved["array"])
        if _is_numbers(own) and own.ndim and own.shape != array.shape:
            raise FormatError(
                f"{name!r} has shape {array.shape} in {reader.path}, but {own.shape} in the "
                "predictors that were passed. Build them with the sizes that were fitted."
            )
        return array.astype(saved["dtype"]) if np.dtype(saved["dtype"]).kind in "iub" else array
    if kind != "Frozen" and isinstance(own, Frozen):  # the file says what was frozen
        own = unfrozen(own)
    elif kind == "Frozen" and not isinstance(own, Frozen):
        own = Frozen(own)
    given = {} if own is _ABSENT or kind == "Parameter" else _parts(own)

    def children(items: Any) -> dict[Any, Any]:
        """Decode pairs of a key and its JSON, each with the user's object under that key."""
        return {
            key: decode(x, reader, given.get(key, _ABSENT), f"{name}.{key}".lstrip("."))
            for key, x in items
        }

    if kind == "dict":
        return children(saved["items"])
    if kind in ("list", "tuple"):
        return (list if kind == "list" else tuple)(children(enumerate(saved["items"])).values())
    if kind == "code":
        _check_own(saved, reader, own, name)
        if not saved["fields"]:
            return own
        found = children(saved["fields"].items())
        return _leaves(own)[1].unflatten(found[key] for key in given)
    if kind not in _CLASSES:
        raise reader.newer(f"a predictor of the kind {kind!r}")
    return _build(_CLASSES[kind], children(saved["fields"].items()))


def _build(cls: Any, values: dict[str, Any]) -> Any:
    """One of our classes from the values of its fields."""
    node = object.__new__(cls)  # the constructors draw new weights
    for field in dataclasses.fields(cls):
        optional = field.default is not dataclasses.MISSING
        value = values.get(field.name, field.default) if optional else values[field.name]
        object.__setattr__(node, field.name, value)
    if cls is MLPPredictor and node.activation_name not in ACTIVATIONS:
        raise ValueError(f"there is no activation {node.activation_name!r}")
    if cls is KineticPredictor:
        _check_kinetic(node)
    if cls is BoundedPredictor:
        positions(node.vanishing, node.input_keys)
        if not (node.near is None or callable(node.near)):
            raise ValueError("a predictor's formula is no function")
    return node


def _check_kinetic(node: KineticPredictor) -> None:
    """Raise unless its parts suit each other."""
    basis, count = unfrozen(node.basis), node.in_size
    weights, names = np.asarray(unfrozen(node.weights)), [""] * len(basis.coordinates)
    own, paired, shared = basis.values.shape[2] - basis.paired, basis.paired, len(basis.competing)
    size = 1 + count * own + count * (count - 1) // 2 * paired**2 + shared + bool(shared)
    rows = basis.offset, basis.first, basis.spacing, basis.highest
    if not (
        weights.shape == (node.out_size, size)
        and basis.values.shape[:2] == (count, KNOTS)
        and min(own, paired) > 0
        and {np.shape(row) for row in rows} == {(count,)} == {(len(names),)}
        and {np.shape(part) for part in basis.prior} == {(size,)}
        and all(np.isfinite(part).all() for part in (*rows, basis.values, *basis.prior))
        and WeightPrior(*basis.prior).sd.min() > 0
    ):
        raise ValueError("the parts of a kinetic predictor disagree")
    if node.placed:
        positions([*node.increasing, *node.decreasing, *basis.competing], names)
        positions([*dict(node.temperatures or ())], names)


def _check_own(saved: dict[str, Any], reader: ArchiveReader, own: Any, name: str) -> None:
    """Refuse a user's object that is missing, or whose leaves are not those that were saved."""
    if own is _ABSENT:
        raise FormatError(
            f"{reader.path} has a class of your own{_at(name)}: {saved['class']}. Build the "
            "predictors as you did for the fit, and pass them to hm.load as predictors=."
        )
    given = {key for key, part in _parts(own).items() if part is not own}
    if different := sorted(given ^ saved["fields"].keys()):
        has, lacks = "the predictors passed", reader.path
        if different[0] not in given:
            has, lacks = lacks, has
        raise FormatError(
            f"The {saved['class']}{_at(name)} has {different[0]!r} in {has}, but not in {lacks}. "
            "Build the predictors as you did for the fit."
        )


def _at(name: str) -> str:
    return f" at {name!r}" if name else ""
