"""`hybridmodels explain` and `hybridmodels discover`."""

import re
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from . import inputs, options
from .errors import FAILED
from .outputs import deliver, prepare_folder, resumable

Forms = Annotated[
    list[str] | None,
    Option("--form", metavar="EXPR", help="A further factor to try, such as '1 - exp(-S/K)'."),
]
Budget = Annotated[
    float | None, Option(metavar="SECONDS", help="When to stop searching; 45 by default.")
]
Steps = Annotated[int | None, Option(metavar="N", min=1, help="The most formulas to refit.")]


@options.reads_tables
def explain(
    model: options.ModelOrFit,
    data: options.OptionalData = None,
    forms: Forms = None,
    claims: options.Claims = None,
    budget: Budget = None,
    steps: Steps = None,
    out: options.Out = None,
    seed: options.Seed = 0,
    scheduler: options.Scheduler = None,
    json: options.Json = False,
    no_plot: options.NoPlot = False,
    *,
    reading: options.Reading,
    debug: options.Debug = False,
) -> int:
    """Read a model's learned rates back as formulas."""
    source, table = inputs.read_model(model, data, reading)
    _prepare(out, [model, *(data or ())])

    from hybridmodels.api.discovery import explain

    with resumable(scheduler, out) as checkpoint:
        result = explain(
            source,
            table,
            forms=forms or (),
            claims=claims or (),
            budget=budget,
            steps=steps,
            seed=seed,
        )
    return _deliver(result, checkpoint, json, out, no_plot)


@options.reads_tables
def discover(
    data: options.DataFiles,
    model: Annotated[
        Path | None,
        Option("--model", metavar="MODEL", help="What is known, with 'learn' for the rest."),
    ] = None,
    reactions: Annotated[
        bool, Option("--reactions", help="Find reactions, with their stoichiometry.")
    ] = False,
    order: Annotated[
        int,
        Option(
            metavar="0|1|2",
            min=0,
            max=2,
            help="0: the last column from the others. 1: x' = f. 2: x'' = f, from positions.",
        ),
    ] = 1,
    given: Annotated[
        list[str] | None,
        Option("--input", metavar="NAME", help="A column that drives the system, or t."),
    ] = None,
    doses: Annotated[
        list[str] | None,
        Option("--dose", metavar="TEXT", help="A bolus, such as 'add 10 to A at 2, 4'."),
    ] = None,
    noise: Annotated[
        list[str] | None,
        Option(metavar="[NAME=]MODEL", help="Noise that is known, such as 'A=lognormal(0.1)'."),
    ] = None,
    method: Annotated[
        str, Option(metavar="search|proposer|both", help="Where the candidates come from.")
    ] = "both",
    weights: Annotated[
        Path | None, Option(metavar="FILE", help="The proposer's, from hybridmodels train.")
    ] = None,
    forms: Forms = None,
    claims: options.Claims = None,
    budget: Budget = None,
    steps: Steps = None,
    out: options.Out = None,
    seed: options.Seed = 0,
    scheduler: options.Scheduler = None,
    json: options.Json = False,
    no_plot: options.NoPlot = False,
    *,
    reading: options.Reading,
    debug: options.Debug = False,
) -> int:
    """Find the equations or the reactions behind a table."""
    if model:
        known, table = inputs.read_model(model, data, reading)
    else:
        known, table = None, inputs.read_tables(data, reading, timeless=order == 0)
    _prepare(out, [model, *(data or ())])

    from hybridmodels.api.discovery import discover

    with resumable(scheduler, out) as checkpoint:
        result = discover(
            table,
            known,
            reactions=reactions,
            order=order,
            inputs=inputs.read_names(given),
            doses=doses or (),
            noise=_by_column(noise),
            forms=forms or (),
            claims=claims or (),
            method=method,
            budget=budget,
            steps=steps,
            weights=weights,
            seed=seed,
        )
    return _deliver(result, checkpoint, json, out, no_plot)


def _by_column(texts: list[str] | None) -> dict[str, str | float] | None:
    """Each `--noise` under its column, or under "all" if it names none. A number is an sd."""
    found: dict[str, str | float] = {}
    for text in texts or ():
        named = re.fullmatch(r"([^=(]+)=(.*)", text)
        name, model = (named[1].strip(), named[2]) if named else ("all", text)
        if name in found:
            raise ValueError(f"--noise is given twice for {name}. Keep one.")
        try:
            found[name] = float(model)
        except ValueError:
            found[name] = model.strip()
    return found or None


def _deliver(result: Any, checkpoint: Any, json: bool, out: Path | None, no_plot: bool) -> int:
    """A search that was cut short keeps its refits, for the next run to go on from."""
    from hybridmodels.optimizers.levenberg_marquardt import INTERRUPTED

    deliver(result, "the candidates", json, out, no_plot)
    if checkpoint and not result.findings.cut_by:
        checkpoint.discard()
    return FAILED if result.findings.cut_by == INTERRUPTED else 0


def _prepare(out: Path | None, read: list[Path | None]) -> None:
    if out:
        from hybridmodels.api.formulas import FILES

        prepare_folder(out, FILES, read)
