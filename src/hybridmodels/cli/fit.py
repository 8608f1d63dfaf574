"""`hybridmodels fit`."""

from typing import Annotated

from typer import Option

from hybridmodels.reporting.sections import show

from . import inputs, options
from .errors import FAILED
from .outputs import print_json


def fit(
    model: options.ModelFile,
    data: options.DataFile,
    starts: Annotated[
        int | None,
        Option(metavar="N", min=1, help="How many starts; by default, until several agree."),
    ] = None,
    steps: Annotated[
        int | None,
        Option(metavar="N", min=0, help="The limit for each start; 0 scores the starting values."),
    ] = None,
    seed: options.Seed = 0,
    rtol: options.Rtol = None,
    json: options.Json = False,
    sheet: options.Sheet = None,
    decimal: options.Decimal = None,
    dates: options.Dates = None,
    debug: options.Debug = False,
) -> int:
    """Estimate a model's constants and unknown rates from a table."""
    table = inputs.read_table(data, sheet, decimal, dates)
    source = inputs.read_model(model)

    from hybridmodels.api.fitting import fit
    from hybridmodels.fitting.marquardt import STEP_LIMIT

    result = fit(
        source, table, starts=starts, steps=steps, seed=seed, solver=inputs.solver_for(rtol)
    )
    if json:
        print_json(result.to_dict())
    else:
        show(result.sections())
    return 0 if result.converged or (steps is not None and result.status == STEP_LIMIT) else FAILED
