"""Whether a model misses its data by more than noise, and where."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from hybridmodels.data.dataset import listing

from .metrics import r_squared
from .residual_tests import Evidence, Residuals, against_stated_noise, f_tests, runs

LEVEL = 0.01
"""The chance of a false alarm, which all tests of a fit share equally (Bonferroni)."""

_MOST_READINGS, _MOST_LOCAL = 1000, 30  # in the F tests; a miss that needs more shows in the runs
_NEGLIGIBLE = 1e-4  # of the values' size; smooth errors below it come from solvers, ours or theirs
_MOST_NAMED = 3  # rows, and quantities

# No test can tell a few values that zigzag from noise. But noise is not believed if it would have
# to be over 30% of the values' size, and leave two thirds of their variance unexplained.
_SMALL, _GROSS_ERROR, _GROSS_R2 = range(4, 13), 0.3, 1 / 3


class QuantityResiduals(NamedTuple):
    """The readings of one measured quantity."""

    name: str
    sample: Residuals
    observed: np.ndarray
    where: Callable[[int], str]
    """The place of a reading in the table."""
    hat_rows: Callable[[np.ndarray], np.ndarray] | None = None
    """The rows Z of the hat matrix Z Z' for some readings. Without them the tests see less."""
    spent: float = 0.0
    """Degrees of freedom that the fit took, beyond those that `hat_rows` shows."""
    local: int = 0
    """How many constants each experiment has to itself."""
    stated_dof: float | None = None
    """The degrees of freedom of the residuals, if the noise was stated."""
    constant_variance: bool = True
    """Whether its noise was taken to have one size, which was estimated."""
    distance: np.ndarray | None = None
    """What ranks the worst rows, if the scores are partly random."""


class WorstRow(NamedTuple):
    where: str
    time: float
    observed: float
    predicted: float


class Miss(NamedTuple):
    """The lack of fit of one quantity, by the test that shows it most clearly."""

    quantity: str
    test: str
    p_value: float | None
    """Of that test alone; None for a miss that shows by its size."""
    r2: float | None
    worst_rows: tuple[WorstRow, ...]
    ratio: float
    """Of the residuals to what the test held them against."""

    def to_dict(self) -> dict[str, Any]:
        found = self._asdict() | {"worst_rows": [row._asdict() for row in self.worst_rows]}
        return {key: value for key, value in found.items() if key != "ratio"}

    def __str__(self) -> str:
        how = {
            "size": f"are {self.ratio:.0%} of its values",
            "runs": "come in runs of one sign",
            "experiments": "differ between experiments",
            "replicates": f"are {self.ratio:.3g} times what the scatter of replicates allows",
            "stated noise": f"are {self.ratio:.3g} times the stated noise",
        }.get(self.test, f"show a {self.test}")
        figures = [] if self.r2 is None else [f"the fit's R^2 = {self.r2:.4g}"]
        if self.p_value is not None:
            figures.append(f"p = {self.p_value:.1g}" if self.p_value > 1e-12 else "p < 1e-12")
        rows = "; ".join(
            f"{row.where} ({row.observed:.4g} measured, {row.predicted:.4g} predicted)"
            for row in self.worst_rows
        )
        evidence = f"its residuals {how} ({', '.join(figures)})"
        return f"Lack of fit in {self.quantity}: {evidence}. Worst rows: {rows}."


def in_words(found: Sequence[Miss]) -> list[str]:
    """A sentence for each of the first few misses, and one that names the other quantities."""
    words = [str(miss) for miss in found[:_MOST_NAMED]]
    others = [miss.quantity for miss in found[_MOST_NAMED:]]
    return [*words, f"Lack of fit in {listing(others)} too."] if others else words


def misses(quantities: Iterable[QuantityResiduals], resolution: float = 0.0) -> list[Miss]:
    """The quantities that the model misses, the surest first.

    Errors below `resolution`, as a share of the values, may be the solver's.
    """
    tested = [(each, _evidence(each, max(resolution, _NEGLIGIBLE))) for each in quantities]
    tests, found = sum(len(evidence) for _, evidence in tested), []
    for each, evidence in tested:
        if not evidence:
            continue
        best = min(evidence, key=lambda one: one.p_value)
        if best.p_value < LEVEL / tests:  # Bonferroni's correction
            found.append(_miss(each, best))
        elif _is_gross(each):
            found.append(_miss(each, Evidence("size", 1.0, _relative_error(each))))
    return sorted(found, key=lambda miss: miss.p_value or 0.0)


def _relative_error(each: QuantityResiduals) -> float:
    """|observed - predicted| / |observed|."""
    error, size = each.observed - each.sample.predicted, each.observed @ each.observed
    return float(error @ error / size) ** 0.5 if size else np.inf


def _evidence(each: QuantityResiduals, resolution: float) -> list[Evidence]:
    """The results of all lack-of-fit tests that apply to the residuals of one quantity.

    Residuals whose relative size is below `resolution` are not searched for patterns.
    """
    sample, count = each.sample, len(each.observed)
    if not count:
        return []
    # Estimated noise matches the residuals, unless its range or its form keeps it from that.
    found = against_stated_noise(
        sample.score, count if each.stated_dof is None else each.stated_dof
    )
    if _relative_error(each) < resolution:
        return [] if each.stated_dof is None else found
    chosen = _readings_to_test(sample.experiment, each.local)
    part, spent = sample.take(chosen), each.spent * len(chosen) / count
    hat_rows = each.hat_rows(chosen) if each.hat_rows else np.zeros((len(chosen), 0))
    return found + runs(sample) + f_tests(part, hat_rows, spent, each.constant_variance)


def _readings_to_test(experiment: np.ndarray, local: int) -> np.ndarray:
    """The indices of the readings for the F tests: all, or a seeded sample of a large table.

    `experiment` is that of each reading, in order. Each experiment has `local` constants of its
    own, which add terms to the test, so with those only a few experiments are drawn.
    """
    chosen = np.arange(len(experiment))
    if not local and len(chosen) <= _MOST_READINGS:
        return chosen
    rng = np.random.default_rng(0)
    if local:
        experiments = experiment[np.flatnonzero(np.diff(experiment, prepend=-1))]
        chosen = chosen[
            np.isin(experiment, rng.permutation(experiments)[: 1 + _MOST_LOCAL // local])
        ]
    if len(chosen) > _MOST_READINGS:
        chosen = np.sort(rng.choice(chosen, _MOST_READINGS, replace=False))
    return chosen


def _is_gross(each: QuantityResiduals) -> bool:
    """Whether a few values are missed by more than any believable noise.

    Values of both signs never are: they may be noise around 0, of which no model explains anything.
    """
    observed = each.observed
    if (
        len(observed) not in _SMALL
        or not each.constant_variance
        or observed.min() < 0 < observed.max()
    ):
        return False
    r2 = r_squared(observed, each.sample.predicted)
    return r2 is not None and r2 < _GROSS_R2 and _relative_error(each) > _GROSS_ERROR


def _miss(each: QuantityResiduals, evidence: Evidence) -> Miss:
    """The record of a failed test, with the rows that are furthest off."""
    sample = each.sample
    count = min(_MOST_NAMED, len(sample.score))
    distance = np.abs(sample.score if each.distance is None else each.distance)
    worst: Sequence[int] = np.argpartition(-distance, count - 1)[:count].tolist()
    rows = tuple(
        WorstRow(
            each.where(i), *(float(x[i]) for x in (sample.time, each.observed, sample.predicted))
        )
        for i in sorted(worst, key=lambda i: -distance[i])
    )
    r2 = r_squared(each.observed, sample.predicted)
    p_value = None if evidence.test == "size" else evidence.p_value
    return Miss(each.name, evidence.test, p_value, r2, rows, evidence.ratio)
