"""`hybridmodels fit`."""

from typing import Annotated, Literal

from typer import Option

from . import inputs, options
from .errors import FAILED, say
from .outputs import deliver, prepare_folder, resumable, write_out


@options.reads_tables
def fit(
    model: options.ModelFile,
    data: options.OptionalData = None,
    out: options.Out = None,
    starts: options.Starts = None,
    steps: options.Steps = None,
    shooting: Annotated[
        int | None,
        Option(metavar="N", min=1, help="First fit each experiment in N intervals."),
    ] = None,
    holdout: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="Leave this experiment out of the fit, and score it apart."),
    ] = None,
    cv: Annotated[
        bool, Option("--cv", help="Refit with each experiment left out, and score it.")
    ] = False,
    profile: Annotated[
        bool, Option("--profile", help="Take the intervals from profile likelihoods.")
    ] = False,
    bootstrap: Annotated[
        int | None, Option(metavar="N", min=2, help="Take the intervals from N resamples.")
    ] = None,
    resample: Annotated[
        Literal["residuals", "experiments"] | None,
        Option(help="What --bootstrap resamples; residuals, unless the runs are found to differ."),
    ] = None,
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
    """Estimate a model's constants and unknown rates from a table."""
    source, table = inputs.read_problem(model, data, reading)

    from hybridmodels.api.fitting import fit
    from hybridmodels.api.folds import check_enough_experiments
    from hybridmodels.optimizers.levenberg_marquardt import INTERRUPTED, STEP_LIMIT

    if out:
        from hybridmodels.api.reports import FILES

        prepare_folder(out, FILES, [model, *(data or ())])
    held_out = inputs.read_names(holdout, table.names)
    if cv:
        check_enough_experiments(len(set(table.names) - set(held_out)))
    with resumable(scheduler, out) as checkpoint:
        result = fit(
            source,
            table,
            starts=starts,
            steps=steps,
            shooting=shooting,
            seed=seed,
            holdout=held_out,
            solver=inputs.solver_for(rtol, source),
            calculus=calculus,
            dt=dt,
        )
        try:
            if cv and result.status != INTERRUPTED:
                result = result.cross_validate()
            if profile and result.status != INTERRUPTED:
                result = result.profile()
            if bootstrap and result.status != INTERRUPTED:
                result = result.bootstrap(bootstrap, resample, seed=seed)
        except BaseException:  # the fit itself may have taken long, and is kept
            write_out(result, "the fit, without what was left unfinished,", out, no_plot)
            raise
    deliver(result, "the fit and its report", json, out, no_plot)
    if checkpoint and result.status != INTERRUPTED:
        checkpoint.discard()
    if result.converged or (steps is not None and result.status == STEP_LIMIT):
        return 0
    say(f"Error: the fit has not converged: {result.status}. These are the best values so far.")
    return FAILED
