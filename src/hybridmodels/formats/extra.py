"""The packages of the extra `petab`, and the way in which their formats refuse."""

import re
from importlib import import_module
from pathlib import Path
from typing import Any

from hybridmodels.equations import ModelError
from hybridmodels.runtime.garbage import uncollected

MAX_BYTES = 50_000_000


def optional(module: str) -> Any:
    """Import a module of the extra, or say how to install it."""
    try:
        with uncollected():  # petab loads SymPy, SciPy's statistics and Matplotlib
            return import_module(module)
    except ModuleNotFoundError as error:
        raise ValueError(
            f"SBML and PEtab need the package {error.name!r}, which is not installed. "
            "Install the extra: pip install 'hybridmodels[petab]'."
        ) from error


def unsupported(place: str, what: str, cure: str) -> ModelError:
    return ModelError(f"{place}: {what} is not supported. {cure}")


def is_remote(name: str) -> bool:
    """Whether a file name is an address, or a path on another machine."""
    return bool(re.match(r"\s*(\w[\w+.-]+:|[/\\]{2})", name))


def read_text(path: Path, most: int = MAX_BYTES) -> str:
    """The text of a UTF-8 file of at most `most` bytes."""
    with path.open("rb") as file:
        content = file.read(most + 1)
    if len(content) > most:
        raise ValueError(f"{path} is larger than {most:,} bytes. Check that it is the right file.")
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8 text. Unpack it, or save it as UTF-8.") from None
