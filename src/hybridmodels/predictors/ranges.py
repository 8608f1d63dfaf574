"""Check the bounds and warps that users give."""

import math
from typing import Any

import numpy as np

_DECADES = 30  # the ratio of its ends from which a range counts as spanning decades


def as_pairs(bounds: Any, what: str) -> np.ndarray:
    """Bounds as a checked array of rows `(lower, upper)`, with an infinity in place of None.

    `what` names them in an error.
    """
    cure = f"{what} must be (lower, upper), or one such pair for each value; got {bounds!r}."
    try:
        pairs = np.atleast_2d(np.array(bounds, dtype=object))
        if pairs.ndim != 2 or pairs.shape[1] != 2:
            raise ValueError
        pairs = np.where(np.equal(pairs, None), (-math.inf, math.inf), pairs).astype(float)  # pyright: ignore[reportCallIssue, reportArgumentType]
    except (TypeError, ValueError):
        raise ValueError(cure) from None
    for lower, upper in pairs:
        if lower > upper:
            raise ValueError(
                f"{what} ({lower:g}, {upper:g}) are reversed. Put the lower bound first: "
                f"({upper:g}, {lower:g})."
            )
        if not lower < upper:
            raise ValueError(
                f"{what} ({lower:g}, {upper:g}) leave no room. Give a lower bound below the upper "
                "one, and None for an open side."
            )
    return pairs


def check_warp(warp: str, lower: float, upper: float) -> None:
    """Refuse a scale other than "linear" or "log", and a log scale over bounds that reach 0."""
    if warp not in ("linear", "log"):
        raise ValueError(f"There is no warp {warp!r}. Use 'linear' or 'log'.")
    if warp == "log" and (lower < 0 or (lower == 0 and upper < math.inf)):
        raise ValueError(
            f"A log warp cannot reach or pass through zero, but the bounds are ({lower:g}, "
            f"{upper:g}). Use a positive lower bound, or warp='linear'."
        )


def spans_decades(lower: Any, upper: Any) -> Any:
    """Whether a range is searched by factors."""
    return (lower >= 0) & (upper > _DECADES * lower)
