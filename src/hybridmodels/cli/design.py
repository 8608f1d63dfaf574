"""`hybridmodels design`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from hybridmodels.formats import is_saved_fit

from . import inputs, options
from .outputs import print_result


def design(
    fit: Annotated[Path, Argument(metavar="FIT", help="A saved fit.", show_default=False)],
    vary: Annotated[
        list[str] | None,
        Option(
            metavar="NAME=LOW:HIGH",
            help="What the lab can set, such as T=300:350, T=300,325, 'A(0)=1:5' or time=0:60.",
        ),
    ] = None,
    about: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="A constant or learned rate; by default, all constants."),
    ] = None,
    experiments: Annotated[int, Option(metavar="N", min=1, help="How many to propose.")] = 3,
    samples: Annotated[
        int | None, Option(metavar="N", min=1, help="How many sampling times each may have.")
    ] = None,
    like: Annotated[
        str | None, Option(metavar="NAME", help="The experiment whose other inputs are kept.")
    ] = None,
    seed: options.Seed = 0,
    json: options.Json = False,
    debug: options.Debug = False,
) -> None:
    """Rank the next experiments and sampling times by what they would add to a fit."""
    cure = "Give a range as T=300:350, or values as T=300,325."
    ranges = inputs.read_settings(vary, "--vary", _range_or_values, cure)
    if not is_saved_fit(fit):
        raise ValueError(
            f"{fit} is not a saved fit. Run 'hybridmodels fit MODEL DATA --out DIR', and pass "
            "DIR/fit.hmfit."
        )

    from hybridmodels.api.planning import design

    result = design(
        fit,
        ranges,
        about=inputs.read_names(about),
        experiments=experiments,
        samples=samples,
        like=like,
        seed=seed,
    )
    print_result(result, json)


def _range_or_values(text: str) -> tuple[float, ...] | list[float]:
    return tuple(map(float, text.split(":"))) if ":" in text else list(map(float, text.split(",")))
