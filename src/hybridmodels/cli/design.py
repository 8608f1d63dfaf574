"""`hybridmodels design`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from hybridmodels.reporting.sections import show

from . import inputs, options
from .outputs import print_json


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
    ranges = _read_ranges(vary or [])
    if not inputs.is_saved_fit(fit):
        raise ValueError(
            f"{fit} is not a saved fit. Run 'hybridmodels fit MODEL DATA --out DIR', and pass "
            "DIR/fit.hmfit."
        )

    from hybridmodels.api.planning import design

    result = design(
        fit, ranges, about=[name for given in about or () for name in given.split(",")],
        experiments=experiments, samples=samples, like=like, seed=seed,
    )  # fmt: skip
    if json:
        print_json(result.to_dict())
    else:
        show(result.sections())


def _read_ranges(texts: list[str]) -> dict[str, Any]:
    found = {}
    for text in texts:
        name, _, values = (part.strip() for part in text.rpartition("="))
        if name in found:
            raise ValueError(f"--vary gives {name!r} twice. Keep one.")
        try:
            numbers = map(float, (values if name else "").split(":" if ":" in values else ","))
            found[name] = tuple(numbers) if ":" in values else list(numbers)
        except ValueError:
            raise ValueError(
                f"--vary is {text!r}. Give a range as T=300:350, or values as T=300,325."
            ) from None
    return found
