"""Print results, and check the folder that they go to."""

import gc
import json
import tempfile
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, Protocol

from hybridmodels.reporting.sections import Section, show
from hybridmodels.runtime.garbage import uncollected

from .errors import say

PATIENCE = 5.0  # seconds; work that is done sooner is not worth a checkpoint


class Printable(Protocol):
    """The result of a command."""

    def to_dict(self) -> dict[str, Any]: ...
    def sections(self) -> Sequence[Section]: ...


class Writable(Printable, Protocol):
    """The result of a command that has `--out`."""

    def write(self, folder: Path, *, plots: bool) -> object: ...


def print_json(result: Any) -> None:
    """Strict JSON: a number that is not finite becomes null."""
    from hybridmodels.formats.archive import strict

    print(json.dumps(strict(result), indent=2, allow_nan=False))


def print_result(result: Printable, as_json: bool) -> None:
    """Print a command's result to standard output, as JSON or as text."""
    if as_json:
        print_json(result.to_dict())
    else:
        show(result.sections())


def deliver(result: Writable, what: str, as_json: bool, out: Path | None, no_plot: bool) -> None:
    """Print a result, and write it to `--out` even if printing fails, as on a closed pipe."""
    try:
        print_result(result, as_json)
    finally:
        write_out(result, what, out, no_plot)


def write_out(result: Writable, what: str, out: Path | None, no_plot: bool) -> None:
    """Write the result into the folder `out`, if there is one, and say that `what` is there."""
    if out:
        with uncollected():
            result.write(out, plots=not no_plot)
            gc.freeze()  # with the next line: all is old now, and needs no search
            gc.unfreeze()
        say(f"Wrote {what} to {out}.")


def resumable(scheduler: str | None, out: Path | None) -> AbstractContextManager[Any]:
    """Work on the cluster, if there is one, and keep in `--out` what a long run has finished."""
    from hybridmodels.runtime.workers import running

    return running(scheduler, out and out / "checkpoint", PATIENCE)


def prepare_folder(folder: Path, names: Iterable[str], inputs: Iterable[Path | None]) -> None:
    """Before any long work: make `--out`, and see that files of these names can go there."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        cause = "it is a file" if isinstance(error, FileExistsError) else error.strerror
        raise ValueError(
            f"--out {folder} cannot be written to: {cause}. Choose another folder."
        ) from None
    given = [path for path in inputs if path]
    for target in (folder / name for name in names):
        if target.exists() and any(target.samefile(path) for path in given):
            raise ValueError(f"--out would overwrite the input {target}. Choose another folder.")
        if target.is_dir():
            raise ValueError(f"--out has to write {target}, which is a folder. Choose another.")
