"""Keep compiled programs between processes, in a folder that only the user can write to."""

import contextlib
import hashlib
import os
import tempfile
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import jax
from jax.experimental.compilation_cache import compilation_cache
from platformdirs import user_cache_path

SIZE_LIMIT = 500_000_000  # bytes


@cache
def folder() -> Path | None:
    """Switch JAX's own cache on, and return the folder; None if there is no safe one."""
    if not jax.config.values["jax_enable_compilation_cache"]:
        return None
    path = user_cache_path("hybridmodels", appauthor=False)
    try:
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
        # Whoever can write there can run code in this process.
        if os.name == "posix" and (path.stat().st_uid != os.getuid() or path.stat().st_mode & 0o22):
            return None
        _prune(path)
    except OSError:
        return None
    if not jax.config.values["jax_compilation_cache_dir"] and os.access(path, os.W_OK):
        jax.config.update("jax_compilation_cache_dir", str(path))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.03)
        compilation_cache.reset_cache()
    return path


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
    root = Path(__file__).parents[1]
    parts = ("predictors", "equations", "dynamics", "discovery")
    stamps = [(p.name, p.stat().st_mtime_ns) for part in parts for p in (root / part).rglob("*.py")]
    return repr((sorted(stamps), jax.__version__, jax.default_backend()))


def traced_once(function: Callable[..., Any], args: Sequence[Any], description: str) -> Any:
    """`function`, without tracing it if that was done before. `description` must determine it."""
    path = folder()
    if path is None:
        return function
    shapes = [(arg.shape, str(arg.dtype)) for arg in args]
    digest = hashlib.sha256(repr((description, shapes, _code_version())).encode()).hexdigest()
    file = path / f"{digest}.export"
    with contextlib.suppress(OSError):
        checksum, content = (stored := file.read_bytes())[:32], stored[32:]
        if checksum == hashlib.sha256(content).digest():
            return jax.export.deserialize(bytearray(content)).call
    exported = jax.export.export(jax.jit(function))(*args)
    content = exported.serialize()
    with contextlib.suppress(OSError):
        with tempfile.NamedTemporaryFile(dir=path, delete=False) as temporary:
            temporary.write(hashlib.sha256(content).digest() + content)
        os.replace(temporary.name, file)
    return exported.call


def kept(function: Callable[..., Any]) -> Any:
    """`jax.jit` for a function of this package, with its trace kept between processes too."""

    @jax.jit
    def run(*args: Any) -> Any:
        leaves, tree = jax.tree.flatten(args)
        shapes = [jax.ShapeDtypeStruct(leaf.shape, leaf.dtype) for leaf in leaves]
        name = f"{function.__module__}.{function.__name__} {tree}"
        return traced_once(lambda *flat: function(*tree.unflatten(flat)), shapes, name)(*leaves)

    return run
