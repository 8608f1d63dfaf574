"""A progress bar on standard error."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from hybridmodels.optimizers.refinement import Progress


@contextmanager
def progress_bar(show: bool | None = None) -> Iterator[Progress]:
    """By default it is shown on a terminal only. It leaves nothing behind."""
    if not (sys.stderr.isatty() if show is None else show):
        yield lambda what, done, total: None
        return
    from rich import progress
    from rich.console import Console

    columns = (
        progress.TextColumn("{task.description}"),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeElapsedColumn(),
    )
    console = Console(stderr=True)
    with progress.Progress(*columns, console=console, transient=True, redirect_stdout=False) as bar:
        task = bar.add_task("compiling", total=None)

        def tell(what: str, done: int, total: int | None) -> None:
            bar.tasks[0].total = total  # `update` cannot take a total away
            bar.update(task, description=what, completed=done)

        yield tell
