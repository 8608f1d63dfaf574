"""The command line: one file for each command. None of them imports JAX until it has to compute."""

import atexit
import gc
import io
import sys
from typing import Annotated

import typer

from . import (
    compare,
    convert,
    design,
    discovery,
    fit,
    optimize,
    sample,
    show,
    simulate,
    train,
    verify,
)
from .errors import guarded

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)

for _command in (
    fit.fit,
    simulate.simulate,
    discovery.explain,
    discovery.discover,
    sample.sample,
    compare.compare,
    design.design,
    optimize.optimize,
    verify.verify,
    show.show,
    convert.convert,
    train.train,
):
    app.command(no_args_is_help=True)(guarded(_command))


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"hybridmodels {version('hybridmodels')}")
        raise typer.Exit


@app.callback()
def _top(
    version: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, help="Print the version."
        ),
    ] = False,
) -> None:
    """Fit kinetic models, learn their unknown rates, and say how sure you can be."""


def main() -> None:
    # Redirected on Windows, these would be in a code page that lacks κ.
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    # Searching JAX's modules for garbage, as they load and at exit, is a fifth of a small fit.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    app(prog_name="hybridmodels")
