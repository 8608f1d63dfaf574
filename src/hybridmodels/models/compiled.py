"""What has been compiled for a model, or learned by tracing it."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from threading import Lock
from typing import Any

from .dependencies import Dependencies


@dataclass(eq=False)
class Compiled:
    """A cache that a model shares with every copy that differs only in its numbers.

    Each key holds all that its entry depends on, so an entry never goes out of date.
    """

    programs: dict[Hashable, Callable[..., Any]] = field(default_factory=dict)
    """Solves over a batch of experiments, with or without derivatives."""
    training_loops: dict[Hashable, Callable[..., Any]] = field(default_factory=dict)
    samplers: dict[Hashable, tuple[Callable[..., Any], Any]] = field(default_factory=dict)
    """Each loop of NUTS, and a state of the shapes that it takes."""
    dependencies: dict[Hashable, Dependencies] = field(default_factory=dict)
    tokens: dict[Hashable, str] = field(default_factory=dict)
    """By which the workers of a cluster know the model again."""
    lock: Lock = field(default_factory=Lock)
    """Held while a program is compiled, so that no other thread compiles the same."""
    needs_fresh_traces: bool = False
    """Whether the user's code has parts of which JAX would reuse an earlier trace."""

    def __reduce__(self) -> tuple[type, tuple[()]]:
        """Compiled code stays in its process."""
        return Compiled, ()
