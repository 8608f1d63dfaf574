"""A time limit for proofs, which their loops check as they go."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

# Not an argument, since the loops that check it lie under arithmetic that knows of no prover.
_END = ContextVar("end", default=math.inf)


class OutOfTime(Exception):
    """Only within `time_limit`. The prover that was interrupted must not be used again."""


@contextmanager
def time_limit(seconds: float) -> Iterator[None]:
    token = _END.set(time.monotonic() + seconds)
    try:
        yield
    finally:
        _END.reset(token)


def check_time() -> None:
    if time.monotonic() >= _END.get():
        raise OutOfTime
