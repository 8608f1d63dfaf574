"""What a report was made from: the version, the options, and the inputs with their checksums."""

import hashlib
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import PureWindowsPath
from typing import Any, NamedTuple

import numpy as np

from hybridmodels.data import Dataset
from hybridmodels.models import Model
from hybridmodels.solvers import Solver

from .sections import Section

# Where no checksums name them, one file of a source such as "a/runs.xlsx, sheet 'x'".
_FILE = re.compile(r"(.+?\.\w+|.+)(?:, sheet ['\"].*?['\"]| with formulas)?(?:, |$)")


class Record(NamedTuple):
    """How a result was computed. Without a `version`, that was by the running one."""

    options: str
    version: str = ""


def options_text(options: Mapping[str, Any], solver: Solver | None = None) -> str:
    """Such as `seed=0, rtol=1e-08`, without what is None or False."""
    if solver:
        settings = "method", "rtol", "atol", "max_steps", "calculus", "dt"
        options = {**options, **{name: getattr(solver, name) for name in settings}}
    given = {name: x for name, x in options.items() if x is not None and x is not False}
    return ", ".join(f"{name}={_plain(x)}" for name, x in given.items())


def _plain(value: Any) -> str:
    """Code is only named, since its `repr` may hold an address or a path."""
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{key}: {_plain(x)}" for key, x in value.items()) + "}"
    if type(value) in (list, tuple):
        return f"[{', '.join(map(_plain, value))}]"
    if isinstance(value, str | int | float | np.generic):
        return str(value)
    return getattr(value, "__name__", type(value).__name__)


def record_section(record: Record, models: Iterable[Model], tables: Sequence[Dataset]) -> Section:
    """`tables` are the parts of one table, such as what was fitted and what was held out."""
    from importlib.metadata import version

    rows = [
        [system.source, "its text, as read", hashlib.sha256(system.text.encode()).hexdigest()]
        for model in models
        if (system := model.equations)
    ]
    running = version("hybridmodels")
    notes = [f"Computed by hybridmodels {record.version or running}."]
    if record.version not in ("", running):
        notes[0] += f" Reported by {running}."
    notes.append(f"Options: {record.options or 'not recorded'}.")
    for data in tables[:1]:
        rows += [[path, "the file", checksum] for path, checksum in data.checksums.items()]
        rows.append(["the table", "its numbers, as read", _checksum(tables)])
        notes += [f"The table was read with {options_text(data.read_with)}."] * bool(data.read_with)
    return Section("How this was made", ("input", "checksum of", "SHA-256"), rows, notes)


def _checksum(tables: Iterable[Dataset]) -> str:
    digest = hashlib.sha256()
    for data in tables:
        arrays = {"offsets": data.offsets, "time": data.time}
        for kind in ("columns", "below", "above"):
            arrays |= {f"{kind} {name}": x for name, x in sorted(getattr(data, kind).items())}
        digest.update(repr((data.names, sorted(data.labels.items()), list(arrays))).encode())
        for x in arrays.values():  # NaN has many bit patterns
            digest.update(np.where(np.isnan(x), np.nan, x).astype("<f8").tobytes())
    return digest.hexdigest()


def files_of(data: Dataset) -> str:
    """Where a table came from, for a title. A workbook of several sheets is named once."""
    if data.source.count(", sheet ") < 2:
        return data.source
    return ", ".join(data.checksums) or data.source


def short_names(paths: Iterable[str]) -> dict[str, str]:
    """For each path its file's name, with only such folders as tell it from another."""
    parts = {path: PureWindowsPath(path).parts for path in paths}  # which knows both slashes

    def name(own: tuple[str, ...]) -> str:
        others, count = set(parts.values()) - {own}, 1
        while count < len(own) and any(other[-count:] == own[-count:] for other in others):
            count += 1
        return "/".join(own[-count:]).lstrip("\\/")

    return {path: name(own) for path, own in parts.items()}


def without_folders(models: Iterable[Model], tables: Iterable[Dataset]) -> Callable[[str], str]:
    """A function that takes the folders of these inputs out of any text, such as a warning."""
    paths = {model.equations.source for model in models if model.equations}
    for data in tables:
        paths.update(data.checksums or _FILE.findall(data.source))
    names = {path: name for path, name in short_names(paths).items() if path != name}
    if not names:
        return str
    pattern = re.compile("|".join(map(re.escape, sorted(names, key=len, reverse=True))))
    return lambda text: pattern.sub(lambda match: names[match[0]], text)
