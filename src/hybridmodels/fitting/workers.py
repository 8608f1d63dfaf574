"""Run independent jobs on all cores. Compiled programs release the GIL, so threads suffice."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

A, B = TypeVar("A"), TypeVar("B")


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
