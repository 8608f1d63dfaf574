"""What evaluating a `Problem` gives: a prediction, the objective at a point, or a failure."""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import numpy as np

from hybridmodels.simulation.program import Tolerances
from hybridmodels.solvers import SolveError

from .arrowhead import Arrowhead


class Prediction(NamedTuple):
    """A row for each observation: the value, then its sensitivities to shared and local values."""

    mean: np.ndarray
    sigma: np.ndarray | None  # where expressions give it
    tolerances: Tolerances
    """With the variant of the solver that proved necessary."""
    steps: int
    states: np.ndarray | None = None
    """At each row of the table, if the problem was built with `whole_paths`."""

    def values_only(self) -> "Prediction":
        sigma = None if self.sigma is None else self.sigma[:, :1]
        return self._replace(mean=self.mean[:, :1], sigma=sigma)


class Point(NamedTuple):
    """The objective at `x`."""

    x: np.ndarray
    value: float
    log_likelihood: float
    sigma: np.ndarray
    prediction: Prediction
    gradient: np.ndarray
    """Empty, like the matrix, if no derivatives were asked for."""
    gauss_newton: Arrowhead
    resolution: float
    """The gain that a shift of the size of the solver's error would promise."""

    @property
    def mean(self) -> np.ndarray:
        return self.prediction.mean[:, 0]

    def without_derivatives(self) -> "Point":
        """For keeping: Jacobians are large. The means go too."""
        prediction = self.prediction._replace(mean=np.zeros((0, 1)), sigma=None)
        sigma = self.sigma.copy()  # a view would keep that of all starts in its group
        return self._replace(prediction=prediction, gauss_newton=NO_MATRIX, sigma=sigma)


class Failure(NamedTuple):
    """Why there is no value here. Most are never read, so the text is made on demand."""

    reason: Callable[[], str]
    doubtful: bool = False
    """Whether the careful solver, which was ruled out, might give one."""


NO_GRADIENT, NO_MATRIX = np.zeros(0), Arrowhead(np.zeros((0, 0)))


_Result = TypeVar("_Result")


def solved(result: _Result | Failure) -> _Result:
    """A `Point` or a `Prediction` as it is. A `Failure` is raised."""
    if isinstance(result, Failure):
        raise SolveError(result.reason())
    return result
