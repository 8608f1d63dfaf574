"""What the benchmarks share."""

import os
import subprocess
import tempfile
import time
from pathlib import Path
from typing import NamedTuple


class Process(NamedTuple):
    seconds: float
    megabytes: float
    output: str
    processor: float  # seconds


def one_core():
    """For this process and its children, whose processor time is then also their duration."""
    os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])


def process(*command, cache=None, exits=(0,)):
    """Run a whole process. Its compilation cache is the folder `cache`, or else an empty one."""
    with tempfile.TemporaryDirectory() as empty:
        environment = os.environ | {"XDG_CACHE_HOME": cache or empty}
        start = time.perf_counter()
        child = subprocess.Popen(
            [*map(str, command)], stdout=subprocess.PIPE, env=environment, text=True
        )
        output = child.stdout.read()
        _, status, usage = os.wait4(child.pid, 0)
        seconds = time.perf_counter() - start
    if os.waitstatus_to_exitcode(status) not in exits:
        raise SystemExit(f"{command} failed")
    return Process(seconds, usage.ru_maxrss / 1024, output, usage.ru_utime + usage.ru_stime)


def first_and_repeat(*command, times=3):
    """The quickest run with an empty cache, and the quickest with a filled one."""
    first = min(process(*command) for _ in range(times))
    with tempfile.TemporaryDirectory() as cache:
        process(*command, cache=cache)
        return first, min(process(*command, cache=cache) for _ in range(times))


def steady(work, repeats=5):
    """The shortest time of several after a first call, and the result."""
    result, times = work(), []
    for _ in range(repeats):
        start = time.perf_counter()
        result = work()
        times.append(time.perf_counter() - start)
    return min(times), result


def clock():
    """Processor seconds, with those of finished children such as compilers."""
    return time.process_time() + sum(os.times()[2:4])


def timed(work):
    """The mean processor time of a call over a second or more, and the result."""
    start, count = clock(), 0
    while clock() < start + 1:
        result = work()
        count += 1
    return (clock() - start) / count, result


def from_scratch(python, *arguments, given=None):
    """Run a script in an empty folder, with an empty cache, one thread, and `python`'s tools."""
    with tempfile.TemporaryDirectory() as empty:
        tools = os.pathsep.join([str(Path(python).parent), os.environ["PATH"]])
        threads = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
        return subprocess.run(
            [python, *map(str, arguments)],
            cwd=empty, env=os.environ | {"XDG_CACHE_HOME": empty, "PATH": tools} | threads,
            input=given, capture_output=True, text=True,
        )  # fmt: skip
