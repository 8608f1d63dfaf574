"""Turn errors into a message and an exit code, for every command."""

import sys
import traceback
import warnings
from collections.abc import Callable
from functools import wraps
from typing import Any

import typer

from hybridmodels.reporting.sections import printable

FAILED, BAD_INPUT = 1, 2


def say(message: str) -> None:
    """Messages go to standard error, which leaves standard output to results."""
    print("\n".join(map(printable, message.split("\n"))), file=sys.stderr)


def guarded(command: Callable[..., int | None]) -> Callable[..., None]:
    """The command, with its errors as messages. It takes `debug`, and may return an exit code."""

    @wraps(command)
    def run(**options: Any) -> None:
        """Run the command, print any error as a message, and exit with the matching code."""
        try:
            with warnings.catch_warnings():
                if not options["debug"]:
                    warnings.showwarning = lambda message, *_, **__: say(f"Warning: {message}")
                code = command(**options)
        except (typer.Exit, BrokenPipeError):  # Typer ends quietly if a reader such as head leaves
            raise
        except KeyboardInterrupt as error:
            say(_with_notes("Interrupted.", error))
            code = FAILED
        except Exception as error:
            if options["debug"]:
                traceback.print_exc()
            say(_with_notes(f"Error: {describe(error)}", error))
            code = BAD_INPUT if isinstance(error, ValueError | OSError) else FAILED
        if code:
            raise typer.Exit(code)

    return run


def _with_notes(message: str, error: BaseException) -> str:
    return "\n".join([message, *getattr(error, "__notes__", ())])


def describe(error: Exception) -> str:
    """What to tell the user. An error of a kind that we never raise on purpose is our fault."""
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}."
    if isinstance(error, ValueError | OSError | RuntimeError):
        return str(error)
    if isinstance(error, MemoryError):
        return "There is not enough memory for this computation."
    return f"{type(error).__name__}: {error}\nThis is a fault in hybridmodels; --debug shows where."
