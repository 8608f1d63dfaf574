"""What a worker of a cluster keeps from one job to the next."""

import threading
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import fields
from typing import Any, Generic, TypeVar

T = TypeVar("T")

_CAPACITY = 16


class WorkerCache(Generic[T]):
    """The first copy of each object that has arrived, by the token that its sender gave it.

    Compiled programs cannot travel. They stay with that copy, so later jobs compile nothing.
    """

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._kept: OrderedDict[str, T] = OrderedDict()

    def get(self, token: str, make: Callable[[], T]) -> T:
        """What is kept under `token`, or else `make()`. What was used longest ago is dropped."""
        with self._lock:
            if token not in self._kept:
                self._kept[token] = make()
            self._kept.move_to_end(token)
            if len(self._kept) > _CAPACITY:
                self._kept.popitem(last=False)
            return self._kept[token]


def init_arguments(instance: Any) -> dict[str, Any]:
    """The arguments from which a dataclass can be built again, without what it has cached."""
    return {field.name: getattr(instance, field.name) for field in fields(instance) if field.init}
