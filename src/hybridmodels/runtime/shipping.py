"""Pickle jobs for the workers of a cluster.

A class that holds compiled programs, which cannot travel, defines `reduce_for_worker()`. It returns
a function and its arguments, as `__reduce__` does, and usually keeps the result in a `WorkerCache`.
"""

import io
from functools import cache
from pickle import PicklingError
from types import MethodType
from typing import Any

import cloudpickle

from .unstable import equinox_sentinel, is_equinox_sentinel

_CACHED_FUNCTION = type(cache(len))


class _Pickler(cloudpickle.Pickler):
    def reducer_override(self, obj: Any) -> Any:
        if hasattr(type(obj), "reduce_for_worker"):
            return obj.reduce_for_worker()
        if isinstance(obj, _CACHED_FUNCTION) and isinstance(obj.__wrapped__, MethodType):
            return cache, (obj.__wrapped__,)  # pickle would look it up by name
        if is_equinox_sentinel(obj):
            return equinox_sentinel, (type(obj),)
        return super().reducer_override(obj)


def pack(value: Any) -> bytes:
    file = io.BytesIO()
    try:
        _Pickler(file).dump(value)
    except (TypeError, PicklingError) as error:
        raise ValueError(
            f"The model cannot be sent to the cluster: {error}. See that its functions use no "
            "open file, lock or connection."
        ) from error
    return file.getvalue()


def unpack(content: bytes) -> Any:
    """Only for what `pack` made in the user's own process; never for a file."""
    return cloudpickle.loads(content)
