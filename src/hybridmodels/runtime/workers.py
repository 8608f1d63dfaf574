"""Run independent jobs on a cluster, or on threads: compiled programs release the GIL."""

import os
import sys
import threading
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, nullcontext
from contextvars import ContextVar
from functools import cache, partial
from typing import Any, TypeVar

A = TypeVar("A")
B = TypeVar("B")

_PLACE: ContextVar["_Place | None"] = ContextVar("place", default=None)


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


def share_out(job: Callable[..., B], items: Iterable[Any], **local: Any) -> Iterator[B]:
    """As `run_all`, but on the cluster and with the checkpoint that `running` has set.

    `job` is a `partial` of a module's function, whose arguments and item determine the result.
    `local` arguments, such as a progress callback, are passed only within this process.
    """
    place, here = _PLACE.get(), partial(job, **local)
    return run_all(here, items) if place is None else place.run(job, here, items)


class _Place:
    """A client or a checkpoint, or both. Batches of the same job share their parcel and ledger."""

    def __init__(self, client: Any, checkpoint: Any) -> None:
        self.client, self.checkpoint = client, checkpoint
        self.job: Any = None
        self.ledger: Any = None
        self.parcel: Any = None

    def run(self, job: Any, here: Any, items: Iterable[Any]) -> Iterator[Any]:
        from .checkpoints import CheckpointFile

        if job is not self.job:
            self.job, self.parcel = job, None
            self.ledger = self.checkpoint and CheckpointFile(self.checkpoint, job)
        numbered, ledger = dict(enumerate(items)), self.ledger
        done = ledger.read(numbered) if ledger else {}
        waiting = {i: item for i, item in numbered.items() if i not in done}

        def noted(i: int, result: Any) -> tuple[int, Any]:
            if ledger:
                ledger.write(numbered[i], result)
            return i, result

        def finished() -> Generator[tuple[int, Any]]:
            if self.client is None:
                yield from run_all(lambda i: noted(i, here(waiting[i])), waiting)
            else:
                from .cluster import Parcel

                self.parcel = self.parcel or Parcel(self.client, job)
                yield from (noted(*pair) for pair in self.parcel.finishing(waiting))

        with closing(finished()) as results:
            for i in numbered:
                while i not in done:
                    done.update([next(results)])
                yield done.pop(i)


def running(scheduler: Any, checkpoint: Any, patience: float = 0.0) -> AbstractContextManager[Any]:
    """Say where `share_out` works and keeps results. Gives the `Checkpoint`, if there is one."""
    if scheduler is None and checkpoint is None:
        return nullcontext()
    return _running(scheduler, checkpoint, patience)


@contextmanager
def _running(scheduler: Any, checkpoint: Any, patience: float) -> Iterator[Any]:
    from .checkpoints import Checkpoint

    with ExitStack() as stack:
        if scheduler is not None:
            from .cluster import connected

            scheduler = stack.enter_context(connected(scheduler))
        kept = None if checkpoint is None else Checkpoint(checkpoint, patience)
        stack.callback(_PLACE.reset, _PLACE.set(_Place(scheduler, kept)))
        yield kept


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
