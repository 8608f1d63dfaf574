"""The modes of a posterior, in the unbounded coordinates that the sampler moves in."""

from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from hybridmodels.inference.arrowhead import Arrowhead
from hybridmodels.inference.priors import Prior, log_priors
from hybridmodels.inference.problem import Failure, Point, Problem
from hybridmodels.inference.transforms import ParameterSpace
from hybridmodels.optimizers.levenberg_marquardt import minimise
from hybridmodels.optimizers.multistart import threads_for
from hybridmodels.solvers import SolveError
from hybridmodels.uncertainty.covariance_factor import CovarianceFactor

_LINE, _EXP, _SOFTPLUS, _SIGMOID = range(4)
_MOST = 6  # optima of the likelihood to follow up
_HOPELESS = 15.0  # how far one may lie below the best, in log-posterior, and still be followed


class Box(NamedTuple):
    """`x = edge + width * g(u)`, where `g` is the identity, exp, softplus or sigmoid."""

    edge: Any
    width: Any
    kinds: Any

    @staticmethod
    def of(space: ParameterSpace, x: np.ndarray) -> "Box":
        """Softplus keeps the ridge straight where a constant trades off linearly, as Ea does."""
        low, high = np.isfinite(space.lower), np.isfinite(space.upper)
        kinds = np.select(
            [low & high, low & space.log, low | high], [_SIGMOID, _EXP, _SOFTPLUS], _LINE
        )
        edge = np.select([low, high], [space.lower, space.upper], 0.0)
        size = np.where(x != edge, np.abs(x - edge), np.where(space.scale > 0, space.scale, 1.0))
        size = np.where(kinds == _LINE, np.maximum(size, space.scale), size / 10)
        return Box(
            edge, np.select([low & high, high], [space.upper - space.lower, -size], size), kinds
        )

    def place(self, u: Any, xp: Any = np) -> tuple[Any, Any]:
        """`x`, and the logarithm of `g'(u)`: the change of variables, up to a constant."""
        g, log_slope = u, 0 * u
        if (own := self.kinds == _EXP).any():
            g, log_slope = xp.where(own, xp.exp(u * own), g), u * own
        if (self.kinds >= _SOFTPLUS).any():
            soft, sigmoid = xp.logaddexp(0, u), self.kinds == _SIGMOID
            g = xp.where(sigmoid, xp.exp(u - soft), xp.where(self.kinds == _SOFTPLUS, soft, g))
            log_slope = log_slope + (self.kinds >= _SOFTPLUS) * (u - soft) - sigmoid * soft
        return self.edge + self.width * g, log_slope

    @np.errstate(all="ignore")
    def inverse(self, x: np.ndarray) -> np.ndarray:
        """A value on a bound is moved just inside."""
        g = (x - self.edge) / self.width
        inside = np.where(g > 0, g, 1e-6)
        share = np.minimum(inside, 1 - 1e-6)
        ways = [g, np.log(inside), inside + np.log(-np.expm1(-inside)), np.log(share / (1 - share))]
        return np.choose(self.kinds, ways)


class Mode(NamedTuple):
    """The negative log-posterior near `x`, which here is in unbounded coordinates."""

    x: np.ndarray
    value: float
    gradient: np.ndarray
    gauss_newton: Arrowhead
    resolution: float
    point: Point

    def root(self, problem: Problem) -> CovarianceFactor:
        return CovarianceFactor.of(
            self.gauss_newton, np.ones(len(self.x), bool), len(problem.data), 1e-15
        )

    def log_mass(self, problem: Problem) -> float:
        """By Laplace's approximation."""
        root = self.root(problem)
        return (
            np.linalg.slogdet(root.shared)[1] + np.linalg.slogdet(root.local)[1].sum() - self.value
        )


def within_priors(problem: Problem, priors: Sequence[Prior]) -> Problem:
    """The problem with its ranges and starts cut to where the priors are not zero."""
    lower, upper, unknowns = (
        problem.space.lower.copy(),
        problem.space.upper.copy(),
        copy(problem.unknowns),
    )
    for prior in priors:
        lower[list(prior.places)], upper[list(prior.places)] = prior.lower, prior.upper
    start = unknowns.start
    with np.errstate(invalid="ignore"):
        inside = np.where(np.isfinite(upper - lower), (lower + upper) / 2, lower + np.abs(start))
    unknowns.start = np.where((start < lower) | (start > upper), inside, start)
    return replace(
        problem, unknowns=unknowns, space=problem.space._replace(lower=lower, upper=upper)
    )


def find_modes(
    problem: Problem, priors: Sequence[Prior], optima: Sequence[tuple[float, np.ndarray]]
) -> tuple[Box, list[tuple[float, Mode]]]:
    """From the likelihood's optima, best first. Each mode comes with its share of the mass."""
    space, noise_sds = problem.space, problem.unknowns.noise_sds
    lower, free = space.lower.copy(), space.free.copy()
    lower[noise_sds] = problem.sigmas.limits(problem.program.solver.rtol)[0]
    free[noise_sds] = False
    problem = replace(problem, space=space._replace(lower=lower, free=free))
    box, endless = Box.of(problem.space, optima[0][1]), np.full(len(lower), np.inf)
    steps = ParameterSpace(
        -endless, endless, endless > 0, endless < 0, np.full(len(lower), 1 / 0.3)
    )
    tolerance, failures = 0.1 if problem.unknowns.network.any() else 1e-4, []

    def cost(u: np.ndarray) -> np.ndarray:
        x, log_slope = box.place(u)
        return -log_priors(priors, x) - log_slope

    @np.errstate(all="ignore")
    def evaluate(u: np.ndarray) -> Mode | None:
        (x, log_slope), h = box.place(u), 1e-3
        prediction = problem.predict(x)
        point = (
            prediction if isinstance(prediction, Failure) else problem.score(x, prediction, True)
        )
        if isinstance(point, Failure):
            failures.append(point)
            return None
        slope, (here, up, down) = box.width * np.exp(log_slope), map(cost, (u, u + h, u - h))
        bend = point.gradient * slope * (box.place(u + h)[1] - box.place(u - h)[1]) / (2 * h)
        bend = np.maximum(bend + (up - 2 * here + down) / h**2, 1e-6)
        if not np.isfinite(bend).all():
            return None
        return Mode(
            u, point.value + here.sum(), point.gradient * slope + (up - down) / (2 * h),
            point.gauss_newton.scaled(slope).plus_diagonal(bend), point.resolution, point,
        )  # fmt: skip

    modes: list[Mode] = []
    tried: list[np.ndarray] = []

    def is_new(u: np.ndarray) -> bool:
        return all((u - m.x) @ m.gauss_newton.times(u - m.x) > 9 for m in modes)

    with np.errstate(all="ignore"):
        starts = [(value + cost(u).sum(), u) for value, x in optima for u in [box.inverse(x)]]
        best, own = box.inverse(optima[0][1]), box.inverse(problem.unknowns.start)
        own[noise_sds] = best[noise_sds]
        starts = [u for value, u in starts if not value > starts[0][0] + _HOPELESS]
        if cost(own).sum() < cost(best).sum() - 5:  # a prior at odds with the data may have a mode
            starts.insert(1, own)
    with threads_for(problem):
        # Networks have many optima that mean the same.
        for u in starts[:1] if problem.unknowns.network.any() else starts:
            if len(tried) < _MOST and all(np.abs(u - other).max() > 0.1 for other in tried):
                tried.append(u)
                mode = minimise(evaluate, u, steps, tolerance=tolerance).point
                modes += [mode] if mode and is_new(mode.x) else []
    if not modes:
        cause = failures[0].reason() if failures else "Look for a prior far from the best fit."
        raise SolveError(f"The posterior cannot be evaluated near the best fit. {cause}")
    masses = np.array([mode.log_mass(problem) for mode in modes])
    shares = np.exp(masses - masses.max())
    return box, sorted(zip((shares / shares.sum()).tolist(), modes), key=lambda pair: -pair[0])
