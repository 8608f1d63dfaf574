"""`hybridmodels verify`."""

from typing import Annotated

from typer import Option

from . import inputs, options
from .outputs import print_result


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
    source, _ = inputs.read_model(model)

    from hybridmodels.api.verification import verify

    result = verify(
        source, claims, assume=assume, calculus=calculus, dt=dt, system_size=system_size
    )
    print_result(result, json)
