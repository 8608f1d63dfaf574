"""The arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

_TABLE = "Reading the table"

ModelFile = Annotated[
    Path,
    Argument(metavar="MODEL", help="A model file, SBML, or a PEtab problem.", show_default=False),
]
ModelOrFit = Annotated[
    Path, Argument(metavar="MODEL_OR_FIT", help="A model file or a saved fit.", show_default=False)
]
DataFile = Annotated[
    Path, Argument(metavar="DATA", help="A CSV, TSV or xlsx table.", show_default=False)
]
OptionalData = Annotated[Path | None, Argument(metavar="DATA", help="A CSV, TSV or xlsx table.")]

Out = Annotated[Path | None, Option(metavar="DIR", help="Write the results into this folder.")]
Seed = Annotated[int, Option(metavar="N", min=0, help="The seed of all random choices.")]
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

Sheet = Annotated[
    str | None,
    Option(metavar="NAME", help="A workbook's sheet, by name or number.", rich_help_panel=_TABLE),
]
Decimal = Annotated[
    str | None,
    Option(metavar="MARK", help="'.' or ',', where 1,234 could be either.", rich_help_panel=_TABLE),
]
Dates = Annotated[
    str | None, Option(metavar="ORDER", help="day-first or month-first.", rich_help_panel=_TABLE)
]
