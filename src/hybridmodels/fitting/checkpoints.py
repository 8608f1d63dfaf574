"""Keep the results of finished jobs as lines of JSON, under a digest of all that went into them."""

import base64
import contextlib
import hashlib
import json
import os
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import fields, is_dataclass
from functools import cached_property, lru_cache, partial
from importlib.metadata import version
from pathlib import Path
from types import FunctionType
from typing import Any

import jax
import numpy as np

from hybridmodels.dynamics.program import Effort, Program

from .marquardt import Descent
from .problem import Point, Prediction, Problem

_RECORDS = {kind.__name__: kind for kind in (Descent, Point, Prediction, Effort)}


class Checkpoint:
    """A folder with a file for each job. What finishes within `patience` seconds is not kept."""

    def __init__(self, folder: str | os.PathLike[str], patience: float = 0.0) -> None:
        self.folder, self.due = Path(folder), time.monotonic() + patience
        self.used: set[Path] = set()
        if not patience:
            try:
                self.folder.mkdir(parents=True, exist_ok=True)
                tempfile.TemporaryFile(dir=self.folder).close()
            except OSError as error:
                raise ValueError(
                    f"The checkpoint {folder} cannot be written to: {error.strerror}. "
                    "Choose another folder."
                ) from None

    def discard(self) -> None:
        """Delete what this run has read or written, and nothing else."""
        for file in self.used:
            file.unlink(missing_ok=True)
        if self.used:
            with contextlib.suppress(OSError):
                self.folder.rmdir()


class Ledger:
    """The results of one job. Nothing is digested until there is something to read or write."""

    def __init__(self, checkpoint: Checkpoint, job: Callable[..., Any]) -> None:
        self.checkpoint, self.job, self.lock = checkpoint, job, threading.Lock()

    @cached_property
    def file(self) -> Path:
        name = _digest((version("hybridmodels"), jax.__version__, self.job))
        self.checkpoint.used.add(file := self.checkpoint.folder / f"{name}.jsonl")
        return file

    def read(self, items: Mapping[int, Any]) -> dict[int, Any]:
        if not (any(self.checkpoint.folder.glob("*.jsonl")) and self.file.exists()):
            return {}
        kept = {}
        for line in self.file.read_bytes().splitlines():
            checksum, _, content = line.partition(b" ")
            if checksum == _checksum(content):  # a line that was cut off is computed again
                key, result = json.loads(content)
                kept[key] = result
        keys = {i: _digest(item) for i, item in items.items()}
        return {i: _decode(kept[key]) for i, key in keys.items() if key in kept}

    def write(self, item: Any, result: Any) -> None:
        if time.monotonic() < self.checkpoint.due:
            return
        content = json.dumps([_digest(item), _encode(result)]).encode()
        with self.lock:
            self.checkpoint.folder.mkdir(parents=True, exist_ok=True)
            with self.file.open("ab") as file:
                file.write(b"\n" + _checksum(content) + b" " + content)


def _checksum(content: bytes) -> bytes:
    return hashlib.sha256(content).hexdigest()[:16].encode()


def _encode(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        content = base64.b64encode(value.astype("<f8", casting="equiv").tobytes())
        return {"array": [content.decode(), value.shape]}
    if isinstance(value, dict):
        return {"dict": _encode(list(value.items()))}
    if isinstance(value, tuple):
        return {type(value).__name__: _encode(list(value))}
    if isinstance(value, list):
        return list(map(_encode, value))
    return value.item() if isinstance(value, np.generic) else value


def _decode(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_decode, value))
    if not isinstance(value, dict):
        return value
    ((kind, parts),) = value.items()
    if kind == "array":
        return np.frombuffer(base64.b64decode(parts[0]), "<f8").reshape(parts[1]).copy()
    if kind in _RECORDS:
        return _RECORDS[kind](*_decode(parts))
    return {"dict": dict, "tuple": tuple}[kind](_decode(parts))


def _digest(value: Any) -> str:
    digest = hashlib.sha256()
    for part in _parts(value):
        digest.update(len(part).to_bytes(8) + part)
    return digest.hexdigest()[:32]


def _parts(value: Any) -> Iterator[bytes]:
    """Equal in every process for equal values."""
    if isinstance(value, Problem):
        value = (
            _computation(value.program), str(value.model), value.noise, value.unknowns.index,
            value.unknowns.start, value.space, value.cells, value.penalty, value.anchor,
        )  # fmt: skip
    elif isinstance(value, partial):
        value = value.func, value.args, value.keywords
    elif isinstance(value, Mapping):
        value = list(value.items())
    elif is_dataclass(value) and value.__dataclass_params__.repr:  # pyright: ignore[reportAttributeAccessIssue]
        value = type(value).__name__, [getattr(value, field.name) for field in fields(value)]

    if isinstance(value, tuple | list):
        yield f"[{len(value)}".encode()
        for part in value:
            yield from _parts(part)
    elif isinstance(value, np.ndarray | np.generic | jax.Array | float):
        array = np.asarray(value)
        yield f"{array.dtype}{array.shape}".encode() + array.tobytes()
    elif isinstance(value, FunctionType) and "<" not in value.__qualname__:
        yield f"{value.__module__}.{value.__qualname__}".encode()
    elif isinstance(value, str) or " at 0x" not in repr(value):
        yield repr(value).encode()
    else:
        raise TypeError(f"{value!r} cannot be recognised in another process")


@lru_cache(maxsize=1)
def _computation(program: Program) -> str:
    """What JAX would compile, which also covers the variables that a Python model closes over."""
    values, solver = program.values, program.solver
    batch = jax.tree.map(lambda x: x[0], program.buckets[0].batch)
    lowered = jax.jit(partial(program.experiment, stiff=False, reverse=False)).lower(
        values.shared_vector(), np.zeros(len(values.local)), values.fixed, batch, np.zeros(2)
    )
    method = solver.method if isinstance(solver.method, str) else None
    return _digest((lowered.as_text(), values.fixed, program.buckets, program.effort, method))
