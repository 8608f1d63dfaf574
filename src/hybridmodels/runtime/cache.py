"""Keep compiled programs between processes, in a folder that only the user can write to."""

import contextlib
import hashlib
import os
import stat
from collections.abc import Callable, Sequence
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jax
from platformdirs import user_cache_path

from .settings import require_float64
from .unstable import keep_executables_in

SIZE_LIMIT = 500_000_000  # bytes
_LIBRARIES = ("jax", "jaxlib", "diffrax", "equinox", "lineax", "optimistix", "numpy")
_WORTH_KEEPING = 0.03  # seconds of compilation
_CHECKSUM = hashlib.sha256().digest_size


class _Store:
    """Files that begin with their checksum. A damaged one counts as missing, and is replaced.

    It has the interface of JAX's own store, which never replaces a truncated file.
    """

    def __init__(self, path: Path, suffix: str) -> None:
        self._path, self._suffix = path, suffix

    def get(self, key: str) -> bytes | None:
        try:
            stored = (self._path / f"{key}{self._suffix}").read_bytes()
        except OSError:
            return None
        content = stored[_CHECKSUM:]
        return content if stored[:_CHECKSUM] == hashlib.sha256(content).digest() else None

    def put(self, key: str, value: bytes) -> None:
        with contextlib.suppress(OSError):
            (self._path / f"{key}{self._suffix}").write_bytes(
                hashlib.sha256(value).digest() + value
            )


@cache
def folder() -> Path | None:
    """Switch JAX's own cache on, and return the folder; None if there is no safe one."""
    if not jax.config.values["jax_enable_compilation_cache"]:
        return None
    path = user_cache_path("hybridmodels", appauthor=False)
    try:
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
        # Whoever can write there can run code in this process.
        if _others_can_write(path):
            return None
        _prune(path)
    except OSError:
        return None
    if not jax.config.values["jax_compilation_cache_dir"] and os.access(path, os.W_OK):
        jax.config.update("jax_compilation_cache_dir", str(path))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", _WORTH_KEEPING)
        keep_executables_in(_Store(path, ".executable"))
    return path


def _others_can_write(path: Path) -> bool:
    if os.name != "posix":
        return False
    status = path.stat()
    return status.st_uid != os.getuid() or bool(status.st_mode & (stat.S_IWGRP | stat.S_IWOTH))


def _prune(path: Path) -> None:
    """Drop what was used longest ago. JAX's own limit would lock the folder at every read."""
    entries = sorted(os.scandir(path), key=lambda entry: -entry.stat().st_atime)
    total = 0
    for entry in entries:
        total += entry.stat().st_size
        if total > SIZE_LIMIT:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(entry)


@cache
def _code_version() -> str:
    """A digest of this package's source, the versions of the libraries, and the backend."""
    source = hashlib.sha256()
    # By content: installers and copies can give different files one time of modification.
    for file in sorted(Path(__file__).parents[1].rglob("*.py")):
        source.update(file.read_bytes())
    return repr((source.hexdigest(), [*map(version, _LIBRARIES)], jax.default_backend()))


def traced_once(function: Callable[..., Any], args: Sequence[Any], description: str) -> Any:
    """`function`, without tracing it if that was done before. `description` must determine it."""
    path = folder()
    if path is None:
        return function
    shapes = [(arg.shape, str(arg.dtype)) for arg in args]
    settings = sorted(jax.config.values.items())
    key = hashlib.sha256(
        repr((description, shapes, _code_version(), settings)).encode()
    ).hexdigest()
    store = _Store(path, ".export")
    content = store.get(key)
    if content is not None:
        return jax.export.deserialize(bytearray(content)).call
    exported = jax.export.export(jax.jit(function))(*args)
    store.put(key, bytes(exported.serialize()))
    return exported.call


def kept(function: Callable[..., Any]) -> Any:
    """`jax.jit` for a function of this package, with its trace kept between processes too."""

    @jax.jit
    def run(*args: Any) -> Any:
        require_float64()
        leaves, tree = jax.tree.flatten(args)
        shapes = [jax.ShapeDtypeStruct(leaf.shape, leaf.dtype) for leaf in leaves]
        name = f"{function.__module__}.{function.__name__} {tree}"
        return traced_once(lambda *flat: function(*tree.unflatten(flat)), shapes, name)(*leaves)

    return run
