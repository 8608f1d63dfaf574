"""`hybridmodels simulate`."""

import sys
from typing import Annotated, Literal

from typer import Option

from . import inputs, options
from .outputs import print_json


@options.reads_tables
def simulate(
    model: options.ModelOrFit,
    data: options.OptionalData = None,
    times: Annotated[
        str | None, Option(metavar="1,2,3", help="The times; by default those of the table.")
    ] = None,
    settings: options.Set = None,
    level: Annotated[
        float | None, Option(metavar="0.95", help="Add NAME_lower and NAME_upper, for a fit.")
    ] = None,
    interval: Annotated[
        Literal["curve", "run", "measurement"] | None,
        Option(help="Bound the curve, a new run, or a new measurement."),
    ] = None,
    typical: Annotated[
        bool, Option("--typical", help="Leave out the random effects of fitted runs.")
    ] = False,
    rtol: options.Rtol = None,
    calculus: options.Calculus = None,
    dt: options.Dt = None,
    paths: Annotated[
        int | None, Option(metavar="N", min=1, help="How many paths under sde; 1 by default.")
    ] = None,
    system_size: Annotated[
        float | None,
        Option(metavar="X", help="Molecules in one unit of a species, for Langevin noise."),
    ] = None,
    seed: options.Seed = 0,
    json: options.Json = False,
    *,
    reading: options.Reading,
    debug: options.Debug = False,
) -> None:
    """Solve a saved fit, or a model at its starting values, and print CSV."""
    at = None if times is None else inputs.read_numbers(times, "--times")
    values = inputs.read_settings(settings, "--set")
    source, table = inputs.read_model(model, data, reading)

    from hybridmodels.api.simulation import simulate
    from hybridmodels.reporting.spreadsheet import write_csv

    result = simulate(
        source,
        table,
        times=at,
        set=values,
        solver=inputs.solver_for(rtol, source),
        calculus=calculus,
        dt=dt,
        system_size=system_size,
        paths=paths,
        seed=seed,
        typical=typical,
        level=level,
        interval=interval,
    )
    if json:
        print_json(result.to_dict())
    else:
        write_csv(sys.stdout, result.columns)
