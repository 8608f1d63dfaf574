"""Run jobs on a Dask cluster. Its scheduler imports this file, so JAX is left for later."""

import warnings
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import CancelledError
from contextlib import contextmanager
from importlib.metadata import version
from typing import Any
from uuid import uuid4

try:
    import distributed
except ModuleNotFoundError as error:
    raise ValueError(
        f"A cluster needs the package {error.name!r}, which is not installed. "
        "Install the extra: pip install 'hybridmodels[cluster]'."
    ) from error

from .worker_cache import WorkerCache

_TIMEOUT = 5  # seconds for the scheduler to answer
_JOBS: WorkerCache[Callable[[Any], Any]] = WorkerCache()


class ClusterError(RuntimeError):
    """The cluster could not finish the work."""


@contextmanager
def connected(scheduler: Any) -> Iterator[distributed.Client]:
    """A client for an address, or the user's own client, which then stays open."""
    if isinstance(scheduler, distributed.Client):
        if scheduler.status != "running":
            raise ValueError(f"The Dask client is {scheduler.status}. Connect a new one.")
        yield _with_workers(scheduler)
        return
    # Given no address, Dask would start a cluster of its own.
    if not (isinstance(scheduler, str) and scheduler.strip()):
        raise ValueError(
            "The scheduler must be an address such as tcp://HOST:8786, or a Dask client; "
            f"got {scheduler!r}."
        )
    try:
        client = distributed.Client(scheduler, timeout=_TIMEOUT, set_as_default=False)
    except (OSError, ValueError) as error:
        raise ValueError(
            f"No Dask scheduler answers at {scheduler}. Check that it is running, and give the "
            "address that it printed, such as tcp://HOST:8786."
        ) from error
    try:
        yield _with_workers(client)
    finally:
        client.close()


def _with_workers(client: distributed.Client) -> distributed.Client:
    """The client, once it has a worker, so that the wait counts against no time budget."""
    with _explained():
        if not client.nthreads():
            warnings.warn("The cluster has no workers yet. Waiting for one.", stacklevel=1)
            client.submit(int, pure=False).result()  # a task makes an adaptive cluster grow
    return client


@contextmanager
def _explained() -> Iterator[None]:
    """Turn Dask's errors into a `ClusterError` that names the cure."""
    try:
        yield
    except distributed.KilledWorker as error:
        raise ClusterError(
            "Several workers in turn ended while they held the same job. Give them more memory "
            "or time, and run again."
        ) from error
    except (CancelledError, distributed.comm.CommClosedError) as error:  # pyright: ignore[reportAttributeAccessIssue]
        raise ClusterError(
            "The scheduler was lost, or cancelled the work. Restart it, and run again."
        ) from error


class RemoteJob:
    """A job that is sent to the cluster once, for any number of batches."""

    def __init__(self, client: distributed.Client, job: Callable[[Any], Any]) -> None:
        from .shipping import pack

        self.client, self.token = client, uuid4().hex
        self.release = version("hybridmodels")
        with _explained():
            # Scattered data would be lost with their worker. The scheduler can repeat a task.
            self.content = client.submit(bytes, pack(job), key=f"shipped-{self.token}")

    def finishing(self, items: Mapping[int, Any]) -> Iterator[tuple[int, Any]]:
        """The key and the result of each item, as they finish."""
        from .shipping import pack

        batch, futures = uuid4().hex, {}
        try:
            with _explained():
                tasks = self.client.map(
                    _work,
                    list(map(pack, items.values())),
                    key=[f"job-{batch}-{i}" for i in items],
                    job=self.content,
                    token=self.token,
                    release=self.release,
                )
                futures = dict(zip(tasks, items))
                for future in distributed.as_completed(futures, loop=self.client.loop):
                    yield futures[future], future.result()  # pyright: ignore[reportAttributeAccessIssue]
        finally:
            for future in futures:
                future.release()  # which drops those that have not started


def _work(item: bytes, job: bytes, token: str, release: str) -> Any:
    """On a worker: the result of a pickled job for one pickled item."""
    from .shipping import unpack

    installed = version("hybridmodels")
    if installed != release:
        raise ValueError(
            f"A worker has hybridmodels {installed}. Install {release} on every worker."
        )
    return _JOBS.get(token, lambda: unpack(job))(unpack(item))
