"""`hybridmodels train`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from . import options


def train(
    out: Annotated[Path, Option(metavar="DIR", help="Where to keep the run; it is resumed there.")],
    rounds: Annotated[
        tuple[int, int, int] | None,
        Option(metavar="N N N", help="Of the curriculum, reward-ranked fine-tuning and self-play."),
    ] = None,
    width: Annotated[int | None, Option(metavar="N", help="Of the transformer.")] = None,
    layers: Annotated[int | None, Option(metavar="N", help="Of its decoder.")] = None,
    batch: Annotated[int | None, Option(metavar="N", help="Circuits in one step.")] = None,
    seed: options.Seed = 0,
    debug: options.Debug = False,
) -> None:
    """Train the proposer of `discover` anew. By default as for the weights that come with it."""
    from hybridmodels.discovery.proposer.training import phases
    from hybridmodels.reporting.progress import progress_bar

    given = {"rounds": rounds, "width": width, "layers": layers, "batch": batch, "seed": seed}
    recipe = phases.Recipe(**{name: value for name, value in given.items() if value is not None})
    with progress_bar(show=None) as tell:
        weights = phases.train(out, recipe, tell)
    print(f"Use the weights with: hybridmodels discover DATA --weights {weights}")
