"""`hybridmodels compare`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from . import inputs, options
from .errors import FAILED, say
from .outputs import deliver, prepare_folder


@options.reads_tables
def compare(
    models: Annotated[
        list[Path], Argument(metavar="MODEL...", help="Two or more rivals.", show_default=False)
    ],
    data: Annotated[
        list[Path] | None, Option("--data", metavar="DATA", help="A table; repeat it for several.")
    ] = None,
    out: options.Out = None,
    starts: options.Starts = None,
    steps: options.Steps = None,
    cv: Annotated[
        bool, Option("--cv/--no-cv", help="Also refit with each experiment left out.")
    ] = True,
    seed: options.Seed = 0,
    rtol: options.Rtol = None,
    json: options.Json = False,
    no_plot: options.NoPlot = False,
    *,
    reading: options.Reading,
    debug: options.Debug = False,
) -> int:
    """Fit rival models to the same data, and rank them."""
    sources = [inputs.read_model(path)[0] for path in models]
    timeless = all(getattr(each, "model", each).timeless for each in sources)
    table = inputs.read_tables(data, reading, timeless) if data else None

    from hybridmodels.api.comparing import FILES, compare, names_of

    if out:
        prepare_folder(out, FILES, [*models, *(data or ())])
    result = compare(
        dict(zip(names_of(models), sources)),
        table,
        starts=starts,
        steps=steps,
        cv=cv,
        seed=seed,
        solver=inputs.solver_for(rtol),
    )
    deliver(result, "the comparison and its report", json, out, no_plot)
    if result.failed:
        say(f"Error: {', '.join(result.failed)} could not be fitted, and so is not ranked.")
    return FAILED if result.failed else 0
