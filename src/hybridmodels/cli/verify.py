"""`hybridmodels verify`."""

from typing import Annotated

from typer import Option

from hybridmodels.reporting.sections import show

from . import inputs, options
from .outputs import print_json


def verify(
    model: options.ModelOrFit,
    claims: options.Claims = None,
    assume: Annotated[
        list[str] | None,
        Option(metavar="TEXT", help="Take this for granted of inputs or constants: 'feed >= 0'."),
    ] = None,
    calculus: options.Calculus = None,
    dt: options.Dt = None,
    system_size: Annotated[
        float | None, Option(metavar="X", help="Under sde, give the reactions Langevin noise.")
    ] = None,
    json: options.Json = False,
    debug: options.Debug = False,
) -> None:
    """Prove or refute claims; without any, conservation, positivity, bounds and stability."""
    source = inputs.read_model_or_fit(model)

    from hybridmodels.api.verification import verify

    result = verify(
        source, claims, assume=assume, calculus=calculus, dt=dt, system_size=system_size
    )
    if json:
        print_json(result.to_dict())
    else:
        show(result.sections())
