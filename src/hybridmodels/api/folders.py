"""What `--out` and `write` do with plots."""

import warnings
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from hybridmodels.formats.archive import write_atomically
from hybridmodels.reporting.page import page
from hybridmodels.reporting.sections import Section


def write_report(
    folder: Path,
    tables: Mapping[str, bytes],
    title: str,
    sections: Iterable[Section],
    plots: Mapping[str, str],
    drawers: Mapping[str, Callable[[], Any]],
) -> list[Path]:
    """Write the tables, a file for each of the `drawers`, and a report with it all.

    `plots` has the title of every kind of plot. One that is left over from an earlier run would
    pass for a part of this one, and is deleted.
    """
    written, pictures, failures = [], {}, []

    def put(name: str, content: bytes) -> None:
        write_atomically(folder / name, content)
        written.append(folder / name)

    for name, content in tables.items():
        put(name, content)
    for kind in plots:
        (folder / f"{kind}.png").unlink(missing_ok=True)
    for kind, draw in drawers.items():
        from hybridmodels.reporting.canvas import as_png  # imports Matplotlib

        try:
            pictures[plots[kind]] = as_png(draw())
        except Exception as error:  # the other results are worth more than any one plot
            failures.append(f"The plot {kind!r} could not be drawn: {error}")
        else:
            put(f"{kind}.png", pictures[plots[kind]])
    missing = Section("Missing plots", notes=failures, warning=True)
    put("report.html", page(title, [*sections, missing], pictures))
    for failure in failures:
        warnings.warn(failure, stacklevel=4)
    return written
