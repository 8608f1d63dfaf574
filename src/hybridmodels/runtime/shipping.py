"""Send jobs to workers. Compiled programs cannot travel, so each worker keeps its own."""

import io
import threading
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import fields
from functools import cache
from pickle import PicklingError
from types import MethodType
from typing import Any
from uuid import uuid4
from weakref import WeakKeyDictionary

import cloudpickle
import jax

from hybridmodels.models import Model
from hybridmodels.simulation.program import Program

_MOST = 16  # of each kind that a worker keeps
_CACHED = type(cache(len))
_LOCK = threading.RLock()
_KEPT: dict[str, OrderedDict[str, Any]] = {k: OrderedDict() for k in ("job", "program", "model")}
_TOKENS: WeakKeyDictionary[Program, str] = WeakKeyDictionary()


class _Packer(cloudpickle.Pickler):
    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, Model):
            token = obj.compiled.setdefault(("token", obj.identity), uuid4().hex)
            return _model, (token, _arguments(obj) | {"compiled": {}})
        if isinstance(obj, Program):
            return _program, (_TOKENS.setdefault(obj, uuid4().hex), _arguments(obj))
        if isinstance(obj, _CACHED) and isinstance(obj.__wrapped__, MethodType):
            return cache, (obj.__wrapped__,)  # pickle would look it up by name
        if type(obj).__name__ == "_Missing" and type(obj).__module__.startswith("equinox."):
            return _sentinel, (type(obj),)
        return super().reducer_override(obj)


def pack(value: Any) -> bytes:
    file = io.BytesIO()
    try:
        _Packer(file).dump(value)
    except (TypeError, PicklingError) as error:
        raise ValueError(
            f"The model cannot be sent to the cluster: {error}. See that its functions use no "
            "open file, lock or connection."
        ) from error
    return file.getvalue()


def unpack(content: bytes) -> Any:
    """Only for what `pack` made in the user's own process; never for a file."""
    return cloudpickle.loads(content)


def unpack_once(token: str, content: bytes) -> Any:
    return _first("job", token, lambda: unpack(content))


def _arguments(value: Any) -> dict[str, Any]:
    return {field.name: getattr(value, field.name) for field in fields(value) if field.init}


def _first(kind: str, token: str, make: Callable[[], Any]) -> Any:
    with _LOCK:
        kept = _KEPT[kind]
        kept[token] = value = kept.pop(token) if token in kept else make()
        if len(kept) > _MOST:
            kept.popitem(last=False)
        return value


def _sentinel(kind: type) -> Any:
    """Equinox marks absent fields with one object, to which any copy unflattens."""
    return jax.tree.structure(kind()).unflatten(())


def _model(token: str, arguments: dict[str, Any]) -> Model:
    """A text model's programs are found by the identity of its functions, which each copy would
    change. Users' functions are taken as sent, with the present values of the globals they read.
    """
    first = _first("model", token, lambda: arguments)
    functions = ("simulate_fn", "y0", "observe") if arguments["equations"] else ()
    shared = {name: first[name] for name in (*functions, "compiled")}
    model = object.__new__(Model)  # it was checked where it was built
    vars(model).update(arguments | shared)
    return model


def _program(token: str, arguments: dict[str, Any]) -> Program:
    return _first("program", token, lambda: Program(**arguments))
