"""`hybridmodels optimize`."""

from typing import Annotated

from typer import Option

from . import inputs, options
from .errors import FAILED, say
from .outputs import deliver, prepare_folder

_Texts = list[str] | None


@options.reads_tables
def optimize(
    model: options.ModelOrFit,
    data: options.OptionalData = None,
    maximize: Annotated[
        str | None, Option(metavar="EXPR", help="What is to be large at the end of the run.")
    ] = None,
    minimize: Annotated[str | None, Option(metavar="EXPR", help="Or what is to be small.")] = None,
    until: Annotated[float | None, Option(metavar="T", help="When the run ends.")] = None,
    vary: Annotated[
        _Texts,
        Option(metavar="NAME=LOW:HIGH", help="Such as T=300:350, 'A(0)=1:5' or until=10:40."),
    ] = None,
    stages: Annotated[
        _Texts, Option(metavar="NAME=N", help="Let a varied input change in N equal steps.")
    ] = None,
    subject_to: Annotated[
        _Texts, Option(metavar="CLAIM", help="Such as 'S <= 2', all along, or 'area(F) <= 5'.")
    ] = None,
    confidence: Annotated[
        float | None, Option(metavar="0.95", help="The probability with which each limit holds.")
    ] = None,
    settings: options.Set = None,
    like: Annotated[
        str | None, Option(metavar="NAME", help="The experiment whose other inputs are kept.")
    ] = None,
    starts: Annotated[int, Option(metavar="N", min=1, help="How many descents.")] = 4,
    steps: Annotated[
        int | None, Option(metavar="N", min=0, help="The limit for each descent.")
    ] = None,
    out: options.Out = None,
    seed: options.Seed = 0,
    rtol: options.Rtol = None,
    json: options.Json = False,
    no_plot: options.NoPlot = False,
    *,
    reading: options.Reading,
    debug: options.Debug = False,
) -> int:
    """Find the settings, starts, duration or profiles under which a model or a fit does best."""
    ranges = inputs.read_settings(vary, "--vary", _range, "Give a range, as T=300:350.")
    counts = inputs.read_settings(stages, "--stages", int, "Give a whole number, as F=10.")
    values = inputs.read_settings(settings, "--set")
    source, table = inputs.read_model(model, data, reading)

    from hybridmodels.api.optimizing import optimize
    from hybridmodels.api.recipe import FILES
    from hybridmodels.decisions.recipe_search import UNFINISHED

    if out:
        prepare_folder(out, FILES, [model, *(data or ())])
    result = optimize(
        source,
        table,
        maximize=maximize,
        minimize=minimize,
        until=until,
        vary=ranges,
        stages=counts,
        subject_to=subject_to,
        confidence=confidence,
        set=values,
        like=like,
        starts=starts,
        steps=steps,
        seed=seed,
        solver=inputs.solver_for(rtol, source),
    )
    deliver(result, "the recipe and its report", json, out, no_plot)
    if result.is_optimal or (steps is not None and result.status == UNFINISHED):
        return 0
    say(f"Error: the search ended as {result.status}. This is the best recipe that was found.")
    return FAILED


def _range(text: str) -> tuple[float, float]:
    low, high = map(float, text.split(":"))
    return low, high
