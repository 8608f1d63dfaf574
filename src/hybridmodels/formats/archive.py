"""The container of a saved fit: a zip file of one JSON document and named float64 arrays."""

import io
import json
import os
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np

from . import DOCUMENT

FORMAT, VERSION = "hybridmodels fit", 2
"""The version rises only if an older release would misread the file. Additions do not raise it."""
MAX_BYTES, MAX_JSON_BYTES = 1_000_000_000, 100_000_000  # unpacked
_SIGNS_OF_DAMAGE = (
    zipfile.BadZipFile, zlib.error, EOFError, OSError, MemoryError, ArithmeticError,
    LookupError, AttributeError, TypeError, ValueError, RuntimeError,
)  # fmt: skip


class FormatError(ValueError):
    """A saved fit cannot be written or read. The message names the cause and the cure."""


def write_atomically(path: str | os.PathLike[str], content: bytes) -> None:
    """Write a file so that, whatever happens, it is either as it was or complete."""
    path = Path(path)
    temporary = path.parent / f".{os.urandom(8).hex()}.partial"
    try:
        with open(temporary, "xb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        os.replace(temporary, path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    finally:
        if temporary.exists():
            temporary.unlink()


class ArchiveWriter:
    """Gathers arrays, and then writes them with the document that refers to them."""

    def __init__(self) -> None:
        self.members: dict[str, bytes] = {}

    def put(self, name: str, array: Any) -> str:
        """Add an array, and return what the document calls it."""
        member = quote(name, safe="/ []").replace("..", "%2E%2E")
        while f"{member}.npy" in self.members:
            member += "_"
        content = io.BytesIO()
        np.save(content, np.asarray(array, "<f8"), allow_pickle=False)
        self.members[f"{member}.npy"] = content.getvalue()
        return f"{member}.npy"

    def write(self, path: str | os.PathLike[str], document: dict[str, Any]) -> None:
        """Write the zip file: `document` as JSON, and every array that was `put`."""
        whole = strict({"format": FORMAT, "version": VERSION} | document)
        members = {DOCUMENT: json.dumps(whole, indent=1).encode()} | self.members
        _check_size(path, len(members[DOCUMENT]), sum(map(len, members.values())))
        content = io.BytesIO()
        with zipfile.ZipFile(content, "w") as archive:
            for name, member in members.items():  # undated, so that equal fits give equal files
                archive.writestr(zipfile.ZipInfo(name), member, zipfile.ZIP_DEFLATED)
        write_atomically(path, content.getvalue())


def strict(value: Any) -> Any:
    """Plain values for JSON, which has no NaN or infinity: those become null."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: strict(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [strict(item) for item in value]
    return None if isinstance(value, float) and not np.isfinite(value) else value


def _check_size(path: str | os.PathLike[str], document: int, total: int) -> None:
    """Refuse an archive whose JSON `document`, or whose `total` unpacked, has too many bytes."""
    if total > MAX_BYTES or document > MAX_JSON_BYTES:
        raise FormatError(
            f"{path} is too large: a saved fit holds at most {MAX_BYTES // 10**6:,} MB unpacked, "
            f"{MAX_JSON_BYTES // 10**6} MB of it text. Fit fewer experiments at a time."
        )


class ArchiveReader:
    """A saved fit in memory, once it is checked: `document`, and arrays by `get`."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        """Read the whole file, and refuse one that is foreign, too large, damaged or too new."""
        self.path = os.fspath(path)
        foreign = FormatError(
            f"{self.path} is not a saved fit. Give a file from fit.save, or the fit.hmfit of --out."
        )
        with open(path, "rb") as file:
            if not b"PK\x03\x04".startswith(file.read(4)):
                raise foreign
            _check_size(self.path, 0, os.fstat(file.fileno()).st_size)
            with self.checking(), zipfile.ZipFile(file) as archive:
                sizes = {member.filename: member.file_size for member in archive.infolist()}
                if DOCUMENT not in sizes:
                    raise foreign
                _check_size(self.path, sizes[DOCUMENT], sum(sizes.values()))
                self._members = {name: archive.open(name).read(n + 1) for name, n in sizes.items()}
                self.document = json.loads(self._members[DOCUMENT])
                if not isinstance(self.document, dict) or self.document.get("format") != FORMAT:
                    raise foreign
                if self.document["version"] > VERSION:
                    raise self.newer(f"format version {self.document['version']}")

    def newer(self, what: str) -> FormatError:
        return FormatError(
            f"{self.path} has {what}, which needs a newer release. Upgrade hybridmodels to read it."
        )

    def get(self, member: str, shape: tuple[int, ...] | None = None) -> np.ndarray:
        """The float64 array stored as `member`, which must have `shape` if that is given."""
        array = np.lib.format.read_array(io.BytesIO(self._members[member]), allow_pickle=False)
        if array.dtype != np.float64 or shape not in (None, array.shape):
            raise ValueError(f"{member} has the wrong type or shape")
        return array

    @contextmanager
    def checking(self) -> Iterator[None]:
        """Turn any error inside the block into a FormatError that says the file is damaged."""
        try:
            yield
        except FormatError:
            raise
        except _SIGNS_OF_DAMAGE as error:
            detail = f"{error} is missing" if isinstance(error, KeyError) else str(error)[:200]
            if isinstance(error, zipfile.BadZipFile):
                detail = "its contents do not check out"
            raise FormatError(
                f"{self.path} is truncated or damaged ({detail}). Copy it again from the original, "
                "or repeat the fit."
            ) from error
