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

from .workers import serial_algebra

_TIMEOUT = 5  # seconds for the scheduler to answer


class ClusterError(RuntimeError):
    """The cluster could not finish the work."""


@contextmanager
def connected(scheduler: Any) -> Iterator[distributed.Client]:
    """A client that the user made stays open."""
    if isinstance(scheduler, distributed.Client):
        if scheduler.status != "running":
            raise ValueError(f"The Dask client is {scheduler.status}. Connect a new one.")
        yield _staffed(scheduler)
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
        yield _staffed(client)
    finally:
        client.close()


def _staffed(client: distributed.Client) -> distributed.Client:
    """Wait before any time budget runs. A task, unlike a wait, makes an adaptive cluster grow."""
    with _explained():
        if not client.nthreads():
            warnings.warn("The cluster has no workers yet. Waiting for one.", stacklevel=1)
            client.submit(int, pure=False).result()
    return client


@contextmanager
def _explained() -> Iterator[None]:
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


class Parcel:
    """A job that is sent to the cluster once, for any number of batches."""

    def __init__(self, client: distributed.Client, job: Callable[[Any], Any]) -> None:
        from .shipping import pack

        self.client, self.token = client, uuid4().hex
        self.release = version("hybridmodels")
        with _explained():
            # Scattered data would be lost with their worker. The scheduler can repeat a task.
            self.content = client.submit(bytes, pack(job), key=f"parcel-{self.token}")

    def finishing(self, items: Mapping[int, Any]) -> Iterator[tuple[int, Any]]:
        """The key and the result of each item, as they finish."""
        from .shipping import pack

        batch, futures = uuid4().hex, {}
        try:
            with _explained():
                tasks = self.client.map(
                    _work, list(map(pack, items.values())), key=[f"job-{batch}-{i}" for i in items],
                    parcel=self.content, token=self.token, release=self.release,
                )  # fmt: skip
                futures = dict(zip(tasks, items))
                for future in distributed.as_completed(futures, loop=self.client.loop):
                    yield futures[future], future.result()  # pyright: ignore[reportAttributeAccessIssue]
        finally:
            for future in futures:
                future.release()  # which drops those that have not started


def _work(item: bytes, parcel: bytes, token: str, release: str) -> Any:
    from .shipping import unpack, unpack_once

    if (own := version("hybridmodels")) != release:
        raise ValueError(f"A worker has hybridmodels {own}. Install {release} on every worker.")
    with serial_algebra():
        return unpack_once(token, parcel)(unpack(item))
