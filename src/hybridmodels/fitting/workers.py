"""Run independent jobs on all cores. Compiled programs release the GIL, so threads suffice."""

import os
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeVar

A = TypeVar("A")
B = TypeVar("B")


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def run_all(job: Callable[[A], B], items: Iterable[A]) -> Iterator[B]:
    """The results in order. Jobs that have not started are dropped if the caller stops early."""
    items = list(items)
    if len(items) < 2 or cores() < 2:
        yield from map(job, items)
        return
    pool = ThreadPoolExecutor(min(cores(), len(items)))
    try:
        yield from pool.map(job, items)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


_LOCK, _LIMITS = threading.Lock(), []


@cache
def _libraries(with_scipy: bool) -> Any:  # SciPy loads a second BLAS
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


@contextmanager
def serial_algebra() -> Iterator[None]:
    """Keep BLAS to one thread. Its pool spins, and is 30 times slower once the cores are busy."""
    with _LOCK:
        _LIMITS.append(_libraries("scipy.linalg" in sys.modules).limit(limits=1, user_api="blas"))
    try:
        yield
    finally:
        with _LOCK:  # whichever thread leaves last restores what the first one found
            _LIMITS.pop().restore_original_limits()
