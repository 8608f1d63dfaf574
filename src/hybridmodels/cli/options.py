"""The arguments and options that several commands share."""

import inspect
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from typer import Argument, Option

ModelFile = Annotated[
    Path,
    Argument(metavar="MODEL", help="A model file, SBML, or a PEtab problem.", show_default=False),
]
ModelOrFit = Annotated[
    Path, Argument(metavar="MODEL_OR_FIT", help="A model file or a saved fit.", show_default=False)
]
_DATA = Argument(metavar="DATA...", help="Tables, in text files or workbooks.", show_default=False)
DataFiles = Annotated[list[Path], _DATA]
OptionalData = Annotated[list[Path] | None, _DATA]

Out = Annotated[Path | None, Option(metavar="DIR", help="Write the results into this folder.")]
Seed = Annotated[int, Option(metavar="N", min=0, help="The seed of all random choices.")]
Starts = Annotated[
    int | None, Option(metavar="N", min=1, help="How many starts; by default, until several agree.")
]
Steps = Annotated[
    int | None,
    Option(metavar="N", min=0, help="The limit for each start; 0 scores the starting values."),
]
Set = Annotated[
    list[str] | None,
    Option("--set", metavar="NAME=VALUE", help="Set a constant, an input or a start, A(0)."),
]
Scheduler = Annotated[
    str | None, Option(metavar="ADDRESS", help="Run on the Dask cluster of this scheduler.")
]
Json = Annotated[bool, Option("--json", help="Print the result as JSON.")]
NoPlot = Annotated[bool, Option("--no-plot", help="Leave the plots out of --out.")]
Debug = Annotated[bool, Option("--debug", help="Show the traceback of an error.")]
Rtol = Annotated[
    float | None, Option(metavar="X", help="The solver's relative tolerance; 1e-8 by default.")
]

Calculus = Annotated[
    str | None,
    Option(metavar="NAME", help="ode, sde or discrete; by default a fit's own, or else ode."),
]
Dt = Annotated[float | None, Option(metavar="X", help="The step under sde and discrete.")]
Claims = Annotated[
    list[str] | None,
    Option("--claim", metavar="TEXT", help="Such as 'A + B <= 1' or 'r increasing in S'."),
]


def _table(name: str, metavar: str, text: str) -> Any:
    return Option(name, metavar=metavar, help=text, rich_help_panel="Reading the tables")


class Reading(NamedTuple):
    """The options of every command that takes tables."""

    column: Annotated[
        list[str] | None,
        _table("--column", "NAME=HEADER", "Read a column under this name, as in time=#1."),
    ] = None
    wells: Annotated[
        str | None, _table("--wells", "NAME", "Each column is an experiment that measured this.")
    ] = None
    origin: Annotated[
        str | None, _table("--origin", "DATE", "Time 0; or 'first', for each run's earliest row.")
    ] = None
    limit: Annotated[
        list[str] | None, _table("--limit", "NAME=VALUE", "The limit that <LOQ stands for.")
    ] = None
    skip: Annotated[
        list[str] | None, _table("--skip", "HEADER=TEXT", "Leave out the rows that have this.")
    ] = None
    sheet: Annotated[
        list[str] | None, _table("--sheet", "NAME", "A sheet, by name or number; by default all.")
    ] = None
    decimal: Annotated[
        str | None, _table("--decimal", "MARK", "'.' or ',', where 1,234 could be either.")
    ] = None
    dates: Annotated[str | None, _table("--dates", "ORDER", "day-first or month-first.")] = None


def reads_tables(command: Callable[..., Any]) -> Callable[..., Any]:
    """The command with an option for each field of `Reading`, which it takes as `reading`."""

    @wraps(command)
    def run(**given: Any) -> Any:
        reading = Reading(*(given.pop(name) for name in Reading._fields))
        if not given["data"] and any(x is not None for x in reading):
            name = next(name for name, x in reading._asdict().items() if x is not None)
            raise ValueError(f"--{name} says how to read a table, but none is given.")
        return command(**given, reading=reading)

    own = [x for x in inspect.signature(command).parameters.values() if x.name != "reading"]
    own += [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=kind)
        for name, kind in Reading.__annotations__.items()
    ]
    run.__signature__ = inspect.Signature(own)  # pyright: ignore[reportAttributeAccessIssue]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in own}
    return run
