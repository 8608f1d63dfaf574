"""Keep the results of finished jobs as lines of JSON, under a digest of all that went into them."""

import base64
import contextlib
import hashlib
import json
import os
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import fields, is_dataclass
from enum import IntFlag
from functools import cached_property, partial
from importlib.metadata import version
from pathlib import Path
from types import FunctionType
from typing import Any

import jax
import numpy as np


class Checkpoint:
    """A folder with a file for each job. What finishes within `patience` seconds is not kept."""

    def __init__(self, folder: str | os.PathLike[str], patience: float = 0.0) -> None:
        self.folder = Path(folder)
        self.due = time.monotonic() + patience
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


class CheckpointFile:
    """The results of one job. Nothing is digested until there is something to read or write."""

    def __init__(self, checkpoint: Checkpoint, job: Callable[..., Any]) -> None:
        self.checkpoint = checkpoint
        self.job = job
        self.lock = threading.Lock()

    @cached_property
    def file(self) -> Path:
        name = _digest((version("hybridmodels"), jax.__version__, self.job))
        file = self.checkpoint.folder / f"{name}.jsonl"
        self.checkpoint.used.add(file)
        return file

    @cached_property
    def _offsets(self) -> dict[str, int]:
        """Where in the file each result of an earlier run is. A damaged one is computed again."""
        offsets = {}
        offset = 0
        if any(self.checkpoint.folder.glob("*.jsonl")) and self.file.exists():
            with self.file.open("rb") as file:
                for line in file:
                    checksum, _, content = line.strip().partition(b" ")
                    if checksum == _checksum(content):
                        offsets[json.loads(content)[0]] = offset + len(checksum)
                    offset += len(line)
        return offsets

    def read(self, items: Mapping[int, Any]) -> dict[int, Any]:
        """The results that an earlier run has left for any of `items`, under the same keys."""
        if not self._offsets:
            return {}
        found = {}
        for i, item in items.items():
            offset = self._offsets.get(_digest(item))
            if offset is not None:
                with self.file.open("rb") as file:
                    file.seek(offset)
                    found[i] = _decode(json.loads(file.readline())[1])
        return found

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
    """A result as JSON, in which `{kind: parts}` stands for an array, a dict or a tuple."""
    if isinstance(value, np.ndarray):
        content = base64.b64encode(value.astype("<f8", casting="equiv").tobytes())
        return {"array": [content.decode(), value.shape]}
    if isinstance(value, dict):
        return {"dict": _encode(list(value.items()))}
    if isinstance(value, tuple):
        return {f"{type(value).__module__}:{type(value).__name__}": _encode(list(value))}
    if isinstance(value, list):
        return list(map(_encode, value))
    return value.item() if isinstance(value, np.generic) else value


def _decode(value: Any) -> Any:
    """The inverse of `_encode`."""
    if isinstance(value, list):
        return list(map(_decode, value))
    if not isinstance(value, dict):
        return value
    ((kind, parts),) = value.items()
    if kind == "array":
        return np.frombuffer(base64.b64decode(parts[0]), "<f8").reshape(parts[1]).copy()
    if kind in ("dict", "builtins:tuple"):
        return (dict if kind == "dict" else tuple)(_decode(parts))
    # A file can name only the package's own named tuples, which run no code.
    module, _, name = kind.partition(":")
    record = getattr(sys.modules.get(module), name, None)
    if not (module.startswith("hybridmodels.") and record and hasattr(record, "_make")):
        raise ValueError(f"The checkpoint holds an unknown {kind!r}. Delete it, and run again.")
    return record._make(_decode(parts))


def _digest(value: Any) -> str:
    digest = hashlib.sha256()
    for part in _parts(value):
        digest.update(len(part).to_bytes(8) + part)
    return digest.hexdigest()[:32]


def _parts(value: Any) -> Iterator[bytes]:
    """The bytes to hash for `value`, which are equal in every process for equal values.

    A dataclass stands for its fields, a container for its items, and the rest for its `repr`.
    An object for which that is wrong has an attribute `fingerprint`, which stands for it instead.
    """
    value = getattr(value, "fingerprint", value)
    if isinstance(value, partial):
        value = value.func, value.args, value.keywords
    elif isinstance(value, IntFlag):  # it comes back from a file as a number
        value = int(value)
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
