"""Move a solution as its noise really can, to tell a path's failure from an Euler overshoot.

Each source of noise acts along a fixed direction. While its amplitude is not 0 and the drift is
defined, it moves the states any distance along it, in as short a time as one likes, with a
probability above 0. So exact paths pass close to a solution of the drift that is interrupted by
such moves (the support theorem of Stroock and Varadhan).
"""

from collections.abc import Mapping

import numpy as np

from hybridmodels.proofs.arithmetic.custom import UNDEFINED
from hybridmodels.proofs.arithmetic.enclosures import enclose_all
from hybridmodels.proofs.arithmetic.interval import hull, point
from hybridmodels.proofs.dynamics import Dynamics

_PIECES = 64  # of a move, which ends with the last one that is certainly possible


def steer(
    dynamics: Dynamics, values: Mapping[str, float], t: float, y: np.ndarray, target: np.ndarray
) -> np.ndarray:
    """Move the states `y` at time t towards `target`, as far as the noise is proved able to.

    The move is split by least squares among the directions of the sources of noise. Each goes its
    share in turn, but stops where its amplitude may be 0 or the drift undefined. `values` has the
    constants and inputs.
    """
    states = dynamics.system.states
    directions = np.array([[float(n.change.get(s, 0)) for s in states] for n in dynamics.noises])
    distances = np.linalg.lstsq(directions.T, target - y)[0]
    for i, (noise, move) in enumerate(zip(dynamics.noises, distances[:, None] * directions)):
        # Langevin noise is the root of its reaction's rate, and vanishes with it.
        amplitude = dynamics.fluxes[i].rate if noise.rate == UNDEFINED else noise.rate
        points = y + np.linspace(0, 1, _PIECES + 1)[:, None] * move
        pieces = hull(point(points[:-1]), point(points[1:]))
        box = {name: point(x) for name, x in values.items()} | {"t": point(t)}
        box |= {state: pieces[:, j] for j, state in enumerate(states)}
        amplitude_range, *drift = enclose_all(
            [amplitude, *dynamics.field.values()], box.__getitem__
        )
        possible = np.broadcast_to(abs(amplitude_range).lo > 0, _PIECES)
        for rate in drift:
            possible = possible & np.isfinite(rate.hi - rate.lo)
        # It stops a piece short of an obstacle, which rounding may have put on the wrong side.
        reached = int(np.logical_and.accumulate(possible).sum())
        y = points[reached if reached == _PIECES else max(reached - 1, 0)]
    return y
