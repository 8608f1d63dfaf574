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
        yield scheduler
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
        yield client
    finally:
        client.close()


def finishing(
    client: distributed.Client, job: Callable[[Any], Any], items: Mapping[int, Any]
) -> Iterator[tuple[int, Any]]:
    """The key and the result of each item, as they finish."""
    from .parcels import pack

    content, token, futures = pack(job), uuid4().hex, {}
    try:
        if not client.nthreads():
            warnings.warn("The cluster has no workers yet. Waiting for one.", stacklevel=1)
        # Scattered data would be lost with their worker. The scheduler can repeat a task.
        parcel = client.submit(bytes, content, key=f"parcel-{token}")
        tasks = client.map(
            _work, list(map(pack, items.values())), key=[f"job-{token}-{i}" for i in items],
            parcel=parcel, token=token, release=version("hybridmodels"),
        )  # fmt: skip
        futures = dict(zip(tasks, items))
        for future in distributed.as_completed(futures, loop=client.loop):
            yield futures[future], future.result()  # pyright: ignore[reportAttributeAccessIssue]
    except distributed.KilledWorker as error:
        raise ClusterError(
            "Several workers in turn ended while they held the same job. Give them more memory "
            "or time, and run again."
        ) from error
    except (CancelledError, distributed.comm.CommClosedError) as error:  # pyright: ignore[reportAttributeAccessIssue]
        raise ClusterError(
            "The scheduler was lost, or cancelled the work. Restart it, and run again."
        ) from error
    finally:
        for future in futures:
            future.release()  # which drops those that have not started


def _work(item: bytes, parcel: bytes, token: str, release: str) -> Any:
    from .parcels import unpack, unpack_once

    if (own := version("hybridmodels")) != release:
        raise ValueError(f"A worker has hybridmodels {own}. Install {release} on every worker.")
    with serial_algebra():
        return unpack_once(token, parcel)(unpack(item))
