"""Run independent jobs on a cluster, or on threads: compiled programs release the GIL."""

import os
import sys
import threading
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, nullcontext
from contextvars import ContextVar
from functools import cache, partial
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:  # slow to import, and seldom needed
    from distributed import Client

    from .checkpoints import Checkpoint, CheckpointFile
    from .cluster import RemoteJob

A = TypeVar("A")
B = TypeVar("B")

# Set around a whole command, like a Dask default client, so that no algorithm need pass it on.
_EXECUTOR: ContextVar["_Executor | None"] = ContextVar("executor", default=None)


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
    in_process = partial(job, **local)
    executor = _EXECUTOR.get()
    if executor is None:
        return run_all(in_process, items)
    return executor.run(job, in_process, items)


class _Executor:
    """A cluster or a checkpoint, or both. A job is sent and digested once for all its batches."""

    def __init__(self, client: "Client | None", checkpoint: "Checkpoint | None") -> None:
        self.client = client
        self.checkpoint = checkpoint
        self.job: Callable[..., Any] | None = None
        self.file: CheckpointFile | None = None
        self.remote: RemoteJob | None = None

    def run(
        self, job: Callable[..., B], in_process: Callable[[Any], B], items: Iterable[Any]
    ) -> Iterator[B]:
        """The results in order: read from the checkpoint, or else computed and written to it."""
        from .checkpoints import CheckpointFile

        if job is not self.job:
            self.job = job
            self.remote = None
            self.file = CheckpointFile(self.checkpoint, job) if self.checkpoint else None
        file = self.file
        numbered = dict(enumerate(items))
        done = file.read(numbered) if file else {}
        waiting = {i: item for i, item in numbered.items() if i not in done}

        def recorded(i: int, result: B) -> tuple[int, B]:
            if file:
                file.write(numbered[i], result)
            return i, result

        def finished() -> Generator[tuple[int, B]]:
            if self.client is None:
                yield from run_all(lambda i: recorded(i, in_process(waiting[i])), waiting)
                return
            from .cluster import RemoteJob

            if self.remote is None:
                self.remote = RemoteJob(self.client, partial(_with_serial_algebra, job))
            for i, result in self.remote.finishing(waiting):
                yield recorded(i, result)

        with closing(finished()) as results:
            for i in numbered:
                while i not in done:
                    number, result = next(results)
                    done[number] = result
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
        stack.callback(_EXECUTOR.reset, _EXECUTOR.set(_Executor(scheduler, kept)))
        yield kept


_LOCK = threading.Lock()
_LIMITS = []  # one for each `serial_algebra` that is open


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


def _with_serial_algebra(job: Callable[[A], B], item: A) -> B:
    with serial_algebra():
        return job(item)
