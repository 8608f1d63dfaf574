"""What `--out` and `write` do: replace the results in a folder, all of them or none."""

import errno
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from hybridmodels.formats.archive import write_atomically


def write_folder(
    folder: str | os.PathLike[str],
    names: Sequence[str],
    save: Callable[[Path], None],
    others: Callable[[], Mapping[str, bytes]],
) -> list[Path]:
    """Write the result itself with `save`, under the first of `names`, and the `others` by name.

    `names` are all that such a result can have. One that is left from an earlier run would pass for
    a part of this one, and is deleted. After a failure the folder is as it was, and the result is
    saved elsewhere.
    """
    folder = Path(folder)
    try:
        contents = others()
        with _staging(folder) as staging:
            save(staging / names[0])
            for name, content in contents.items():
                write_atomically(staging / name, content)
            _exchange(staging, folder, names)
    except BaseException as error:
        with suppress(Exception):  # the first error is the one to report
            rescued = Path(tempfile.mkdtemp(prefix="hybridmodels-"), names[0])
            save(rescued)
            error.add_note(f"The result could not be written to {folder}, and is in {rescued}.")
        raise
    return [folder / name for name in (names[0], *contents)]


@contextmanager
def _staging(folder: Path) -> Iterator[Path]:
    """A hidden folder on the same file system, from which files move without being copied."""
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(".partial", ".", folder) as staging:
        try:
            yield Path(staging)
        except OSError as error:
            if error.filename and Path(error.filename).parent == Path(staging):
                error.filename = str(folder / Path(error.filename).name)
            raise


def _exchange(staging: Path, folder: Path, names: Sequence[str]) -> None:
    """Replace the files `names` in `folder` by those in `staging`; after a failure, undo that.

    Every old file leaves before a new one arrives, so not even a kill can mix the two. The folder
    itself stays, since it may hold other files or be someone's working directory.
    """
    for place in (folder / name for name in names):
        if place.is_dir():
            raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), str(place))
    old = Path(tempfile.mkdtemp(".old", ".", folder))
    moves = [(folder / name, old / name) for name in names if os.path.lexists(folder / name)]
    moves += [(staging / name, folder / name) for name in names if (staging / name).exists()]
    begun = []
    try:
        for move in moves:
            begun.append(move)  # first, since Ctrl-C can come just after the move
            os.replace(*move)
    except BaseException:
        for source, target in reversed(begun):
            if not os.path.lexists(source):
                os.rename(target, source)
        old.rmdir()
        raise
    shutil.rmtree(old, ignore_errors=True)
