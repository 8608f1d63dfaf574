"""How long a search may go on."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from hybridmodels.optimizers.levenberg_marquardt import INTERRUPTED
from hybridmodels.optimizers.refinement import Progress
from hybridmodels.runtime.deadline import time_limit

SECONDS = 45.0
_GRACE = 2.0  # seconds that proofs get however small the budget is


@dataclass
class Budget:
    """Its seconds are the only way in which the speed of the machine can change a result."""

    seconds: float = SECONDS
    fits: int | None = None
    progress: Progress = lambda what, done, total: None
    began: float = field(default_factory=time.monotonic)
    done: int = 0
    cut_by: str | None = None
    usable: float = 1.0  # the share that is not kept back for later
    _overtime: float = 0.0  # spent on proofs

    def __post_init__(self) -> None:
        if not self.seconds > 0:
            raise ValueError(
                f"The budget must be a positive number of seconds, not {self.seconds}."
            )

    def started(self, progress: Progress) -> "Budget":
        """The same limits, counted from now."""
        return Budget(self.seconds, self.fits, progress, time.monotonic())

    def count(self) -> None:
        """Note that one more formula has been refitted."""
        self.done += 1
        self.progress("formulas", self.done, self.fits)

    def spent(self, share: float = 1.0) -> bool:
        """Whether this share of what is usable has gone. If so, `cut_by` then says why."""
        share *= self.usable
        if self.cut_by != INTERRUPTED:
            if self.fits is not None and self.done >= share * self.fits:
                self.cut_by = f"stopped at its limit of {self.fits} formulas"
            elif time.monotonic() - self.began > share * self.seconds:
                self.cut_by = f"stopped at its budget of {self.seconds:g} s"
            else:
                return False
        return True

    @contextmanager
    def until_interrupted(self) -> Iterator[None]:
        """A first Ctrl-C ends the block and spends the budget, once there is a fit to show."""
        try:
            yield
        except KeyboardInterrupt:
            if self.cut_by == INTERRUPTED or not self.done:
                raise
            self.cut_by = INTERRUPTED

    @contextmanager
    def proving(self) -> Iterator[None]:
        """One candidate's proofs may take a third of the budget, and all may overrun by a tenth."""
        now = time.monotonic()
        left = 0.0 if self.cut_by == INTERRUPTED else max(self.began + self.seconds - now, 0.0)
        grace = max(self.seconds / 10, _GRACE) - self._overtime
        try:
            with time_limit(min(left + grace, max(self.seconds / 3, _GRACE))):
                yield
        finally:
            self._overtime += max(time.monotonic() - now - left, 0.0)
