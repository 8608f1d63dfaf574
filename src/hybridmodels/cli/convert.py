"""`hybridmodels convert`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from hybridmodels.formats import SBML_SUFFIXES, is_saved_fit

from . import inputs, options
from .errors import say

if TYPE_CHECKING:
    from hybridmodels.data import Dataset


def convert(
    source: Annotated[
        Path, Argument(metavar="SOURCE", help="A model, a saved fit, SBML, or a PEtab problem.")
    ],
    target: Annotated[
        Path | None,
        Argument(metavar="TARGET", help="SBML if it ends in .xml or .sbml, or else model text."),
    ] = None,
    table: Annotated[
        Path | None, Option(metavar="FILE", help="Write a PEtab problem's data to this CSV file.")
    ] = None,
    settings: Annotated[
        list[str] | None,
        Option("--set", metavar="NAME=VALUE", help="A constant or an input, for SBML."),
    ] = None,
    debug: options.Debug = False,
) -> None:
    """Print SBML or a PEtab problem as model text, or write a model or a fit as SBML."""
    from hybridmodels.api.exporting import write_sbml
    from hybridmodels.api.importing import PetabProblem
    from hybridmodels.api.opening import as_model

    values = inputs.read_settings(settings, "--set")
    found, _ = inputs.read_model(source)
    to_sbml = target is not None and target.suffix.lower() in SBML_SUFFIXES
    if values and not to_sbml:
        raise ValueError("--set is for writing SBML. Give a TARGET that ends in .xml.")
    if table and not isinstance(found, PetabProblem):
        raise ValueError(f"--table is for PEtab problems, and {source} is none. Leave it out.")
    if is_saved_fit(source) and not to_sbml:
        raise ValueError("A saved fit converts to SBML only. Give a TARGET that ends in .xml.")
    for path in filter(None, (target, table)):
        if path.exists() and path.samefile(source):
            raise ValueError(f"This would overwrite {source}. Choose another name.")
    if target is None:
        print(as_model(found), end="")
    elif to_sbml:
        write_sbml(found, target, values)
    else:
        target.write_text(str(as_model(found)), encoding="utf-8")
    if table and isinstance(found, PetabProblem):
        _write_table(found.data, table)
    if target or table:
        say(f"Wrote {' and '.join(str(path) for path in (target, table) if path)}.")


def _write_table(data: "Dataset", path: Path) -> None:
    """Write the data as CSV, with a column for the experiment, the time and each quantity."""
    import numpy as np

    from hybridmodels.reporting.spreadsheet import write_csv

    labels = np.repeat(data.names, np.diff(data.offsets)).tolist()
    columns = {name: x.tolist() for name, x in ({"time": data.time} | data.columns).items()}
    with path.open("w", encoding="utf-8", newline="") as file:
        write_csv(file, {"experiment": labels} | columns)
