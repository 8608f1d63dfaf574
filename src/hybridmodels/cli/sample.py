"""`hybridmodels sample`."""

from typing import Annotated

from typer import Option

from . import inputs, options
from .errors import FAILED, say
from .outputs import deliver, prepare_folder, resumable


@options.reads_tables
def sample(
    model: options.ModelFile,
    data: options.OptionalData = None,
    out: options.Out = None,
    draws: Annotated[int, Option(metavar="N", help="Draws to keep from each chain.")] = 1000,
    warmup: Annotated[int, Option(metavar="N", help="Draws that tune each chain first.")] = 500,
    chains: Annotated[int, Option(metavar="N", help="How many chains.")] = 4,
    starts: Annotated[
        int | None, Option(metavar="N", min=1, help="How many starts search for modes.")
    ] = None,
    target_accept: Annotated[
        float, Option(metavar="X", help="Raise it towards 1 for fewer divergences.")
    ] = 0.8,
    seed: options.Seed = 0,
    scheduler: options.Scheduler = None,
    rtol: options.Rtol = None,
    calculus: options.Calculus = None,
    dt: options.Dt = None,
    json: options.Json = False,
    no_plot: options.NoPlot = False,
    *,
    reading: options.Reading,
    debug: options.Debug = False,
) -> int:
    """Draw from the posterior of a model's constants."""
    source, table = inputs.read_problem(model, data, reading)

    from hybridmodels.api.posterior import FILES
    from hybridmodels.api.sampling import sample

    if out:
        prepare_folder(out, FILES, [model, *(data or ())])
    with resumable(scheduler, out) as checkpoint:
        result = sample(
            source,
            table,
            draws=draws,
            warmup=warmup,
            chains=chains,
            starts=starts,
            target_accept=target_accept,
            seed=seed,
            solver=inputs.solver_for(rtol, source),
            calculus=calculus,
            dt=dt,
        )
    deliver(result, "the draws and their report", json, out, no_plot)
    if checkpoint:
        checkpoint.discard()
    if result.converged:
        return 0
    say("Error: the chains disagree, so these figures cannot be trusted. See the warnings.")
    return FAILED
