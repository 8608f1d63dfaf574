"""The objective's term for the data, with the random effects integrated out.

That is Laplace's approximation with Fisher's information for the curvature, which pharmacometrics
calls FOCE with interaction (Wang 2007). For each block of effects L u, with the data's term l,

    -log p(data) = min_u [l(L u) + u'u / 2] + log det(I + L'HL) / 2.

The gradient follows the mode as it moves, which takes second derivatives of the model. All that are
needed lie along an effect. So one more solve for each random constant gives them, as differences
of its sensitivities, for all experiments and all unknowns at once.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .arrowhead import Arrowhead
from .data_term import DataTerm, DataValue
from .effect_derivatives import EffectDerivatives
from .likelihood import SMOOTH_STAND_INS
from .linear_mixed import LinearMixedModel
from .observations import Observations
from .point import Failure, Prediction
from .population import Population
from .transforms import ParameterSpace
from .unknowns import Unknowns

Solve = Callable[[np.ndarray], Prediction | Failure]
"""The model with its sensitivities, at the local values that the unknowns have."""

_NEAR = 1e-3  # the squared distance to a mode, in sds, from which one Newton step is taken unseen
_ROUGH_RTOL, _ROUGHLY_NEAR = 1e-6, 1e-2  # the same, for a solver that is so coarse
_FAR = 0.2  # and beyond which that step is not to be trusted
_MOST_SOLVES, _LEAST_LENGTH = 60, 1e-4  # in the search for modes
_LONGEST = 1.5  # of a step in an effect on a logarithmic scale
_STEP_RANGE, _STEP_FACTOR = (1e-3, 1e-2), 5  # of a difference, which is 5 sqrt(rtol) within these
_SECANT_RANGE = 5  # a curvature may be found so many times lower than Gauss-Newton has it
_ONLY_CLEARLY = 1e-6  # a relative change that counts as more than rounding


class _Conditional(NamedTuple):
    """The data's term at given effects, as a quadratic in the effects of each block."""

    x: np.ndarray
    prediction: Prediction
    data: DataValue
    effects: np.ndarray
    """Their sums, as `(experiments, random constants, 1)`; likewise the gradient."""
    gradient: np.ndarray
    matrix: np.ndarray
    loss: np.ndarray
    """Of each block."""


class MarginalTerm:
    def __init__(
        self,
        observations: Observations,
        unknowns: Unknowns,
        space: ParameterSpace,
        population: Population,
    ) -> None:
        """In `space` the noise sds are held: with effects they have no closed form."""
        self.unknowns, self.population, self.blocks = unknowns, population, population.blocks
        count = population.repeats[self.blocks.of_experiment]
        self.once = 1 / np.maximum(count, 1)
        weight = observations.weight * count[observations.experiment]
        families = tuple(
            (SMOOTH_STAND_INS.get(name, name), own) for name, own in observations.families
        )
        self.observations = observations._replace(weight=weight, families=families)
        self.data_term = DataTerm(self.observations, unknowns, space)

    def __call__(
        self, x: np.ndarray, prediction: Prediction, solve: Solve
    ) -> tuple[DataValue, Prediction] | Failure:
        """The term and the prediction at the modes. The search starts from those in `x`."""
        try:
            mode = self._modes(x, prediction, solve)
            return mode if isinstance(mode, Failure) else self._integrated(mode, solve)
        except np.linalg.LinAlgError:
            return Failure(lambda: "The likelihood has no finite curvature in the random effects.")

    def linearised(
        self, x: np.ndarray, prediction: Prediction, root: np.ndarray
    ) -> LinearMixedModel:
        """Around the effects in `x`, under the covariance `root` root'."""
        mean, sigma, tolerances, *_ = prediction
        data = self.data_term(x, mean, sigma, tolerances.rtol, expected=True)
        assert data.gauss_newton is not None
        parts = self.population, self.unknowns, self.observations
        return LinearMixedModel(*parts, x, prediction, data.sigma, data.gauss_newton, root)

    def pull(self, x: np.ndarray, prediction: Prediction) -> np.ndarray:
        """The negative gradient of the linearised data's term by the effects, where those are 0."""
        at = self._conditional(x, prediction)
        return self._pull(at, at.matrix)

    def _pull(self, at: _Conditional, matrix: np.ndarray) -> np.ndarray:
        return self.blocks.gathered(matrix @ at.effects - at.gradient)

    def _conditional(self, x: np.ndarray, prediction: Prediction) -> _Conditional:
        population, observations = self.population, self.observations
        data = self.data_term(x, prediction.mean, prediction.sigma, prediction.tolerances.rtol)
        assert data.gradient is not None and data.gauss_newton is not None
        assert data.gauss_newton.local is not None
        slopes = population.ties.local_slopes(x)[:, population.random, None]
        columns, scale = population.columns, slopes * self.once[:, None, None]
        terms = observations.terms(prediction.mean[:, 0], data.sigma) * observations.weight
        loss = np.bincount(observations.experiment, terms, len(self.once)) * self.once
        gradient = self.unknowns.split(data.gradient)[1][:, columns, None] * scale
        matrix = data.gauss_newton.local[:, columns[:, None], columns] * scale * slopes.mT
        is_finite = np.isfinite(loss + matrix.sum(axis=(1, 2)) + gradient.sum(axis=(1, 2)))
        kept = is_finite[:, None, None]
        return _Conditional(
            x,
            prediction,
            data,
            population.effects(x)[..., None],
            np.where(kept, gradient, 0.0),
            np.where(kept, matrix, 0.0),
            self.blocks.sums(np.where(is_finite, loss, np.inf)),
        )

    def _newton(
        self, at: _Conditional, matrix: np.ndarray, factor: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The matrix I + L'HL, and the u at which the quadratic with this H is least."""
        blocks = self.blocks
        inner = factor.mT @ blocks.gathered_matrix(matrix) @ factor + np.eye(factor.shape[-1])
        return inner, np.linalg.solve(inner, factor.mT @ self._pull(at, matrix))

    def _distance(self, at: _Conditional, effects: np.ndarray) -> np.ndarray:
        """How far the predictions of each block are from those with other `effects`, squared."""
        change = effects - at.effects
        return self.blocks.sums((change * (at.matrix @ change)).sum(axis=(1, 2)))

    def _modes(self, x: np.ndarray, prediction: Prediction, solve: Solve) -> _Conditional | Failure:
        """Gauss-Newton in all blocks at once, each of which halves its own steps."""
        population, blocks = self.population, self.blocks
        factor, u = blocks.tiled(population.root(x)), population.standardised(x)
        at, limit = self._conditional(x, prediction), _NEAR
        if prediction.tolerances.rtol >= _ROUGH_RTOL:
            limit = _ROUGHLY_NEAR
        # A start that Omega rules out, such as one with effects of no variance, is no rival.
        is_possible = self._distance(at, blocks.spread(factor @ u)) < _ONLY_CLEARLY
        best = np.where(is_possible, at.loss + (u**2).sum(axis=(1, 2)) / 2, np.inf)
        step, last_step, last_gradient = (np.zeros_like(u) for _ in range(3))
        length, taken, failure = np.ones(len(u)), np.ones(len(u), bool), None
        for _ in range(_MOST_SOLVES):
            if failure is None:
                inner, target = self._newton(at, at.matrix, factor)
                near = self._distance(at, blocks.spread(factor @ target)) < limit + self._noise(at)
                if (taken & (near | (length == 0))).all():
                    return at
                gradient = inner @ (u - target)
                inner = _with_secant(inner, last_step, gradient - last_gradient)
                step[taken] = self._shortened(-np.linalg.solve(inner, gradient), factor)[taken]
                last_gradient[taken] = gradient[taken]
            trial = u + length[:, None, None] * step
            moved = population.with_effects(x, blocks.spread(factor @ trial)[..., 0])
            found = solve(moved)
            if isinstance(found, Failure):
                if length.max() < _LEAST_LENGTH**0.5:
                    return found
                failure, length = found, length / 4
                continue
            at, failure = self._conditional(moved, found), None
            value = at.loss + (trial**2).sum(axis=(1, 2)) / 2
            taken = (value < best + _ONLY_CLEARLY + self._noise(at) ** 0.5) | (length == 0)
            last_step = (trial - u) * np.isfinite(best)[:, None, None]
            u[taken], best[taken] = trial[taken], value[taken]
            length = np.where(taken, np.minimum(2 * length, 1.0), length / 2)
            length[length < _LEAST_LENGTH] = 0
        return failure or at

    def _shortened(self, step: np.ndarray, factor: np.ndarray) -> np.ndarray:
        by_factors = (self.blocks.adds_to @ ~self.population.is_linear)[self.blocks.term]
        longest = (np.abs(factor @ step)[..., 0] * by_factors).max(axis=1)
        return step / np.maximum(longest / _LONGEST, 1)[:, None, None]

    def _noise(self, at: _Conditional) -> float:
        """The squared distance that the solver's error amounts to in one block."""
        return at.prediction.tolerances.rtol**2 * float(at.data.squared_means) / len(at.loss)

    def _integrated(self, at: _Conditional, solve: Solve) -> tuple[DataValue, Prediction] | Failure:
        """Take the last Newton step to the modes, and differentiate the term there."""
        population, blocks, x = self.population, self.blocks, at.x
        if not np.isfinite(at.loss).all():
            return at.data._replace(value=np.inf), at.prediction
        linear = self.linearised(x, at.prediction, population.root(x))
        factor, second = linear.factor, self._second_derivatives(at, linear, solve)
        if isinstance(second, Failure):
            return second

        # K is the whole curvature of the data's term. Away from a mode it may be indefinite.
        curvature = second.curvature
        inner, u = self._newton(at, curvature, factor)
        is_usable = np.linalg.eigvalsh(inner)[:, 0] > _ONLY_CLEARLY
        is_usable &= self._distance(at, blocks.spread(factor @ u)) < _FAR
        if not is_usable.all():
            own = is_usable[blocks.of_experiment, None, None]
            curvature = np.where(own, curvature, at.matrix)
            inner, u = self._newton(at, curvature, factor)
        step = blocks.spread(factor @ u) - at.effects
        gradient = at.gradient + curvature @ step
        change = (step * ((at.gradient + gradient) / 2 + second.pull)).sum(axis=(1, 2))
        values = at.loss + blocks.sums(change) + (u**2).sum(axis=(1, 2)) / 2
        value = population.repeats @ (values + linear.half_log_determinant)

        # With t the pull of the determinant on the effects, they give way by (K + Omega^-1)^-1 t.
        yielding = factor @ np.linalg.solve(inner, factor.mT @ blocks.gathered(second.pull))
        yielding = blocks.spread(yielding)
        assert at.data.gradient is not None
        total = at.data.gradient + second.gradient(step - yielding)
        total = population.ties.folded_gradient(x, total)
        # Omega has the gradient (Z'V^-1 Z - g g') / 2 - r g', with r = t - K (K + Omega^-1)^-1 t.
        g, r = blocks.gathered(gradient), blocks.gathered(second.pull - curvature @ yielding)
        by_covariance = linear.count * ((linear.precision - g @ g.mT) / 2 - r @ g.mT)
        directions = population.derivatives(x)
        total[population.places] = np.tensordot(blocks.tiled(directions), by_covariance, 3)

        shared = _for_descent(linear, directions, total)
        assert at.data.gauss_newton is not None
        _, cross, local = at.data.gauss_newton
        matrix = Arrowhead(shared, np.zeros_like(cross), np.zeros_like(local))
        prediction = second.moved(step)
        sigma = self.data_term.sigmas.estimate(
            x,
            prediction.mean[:, 0],
            None if prediction.sigma is None else prediction.sigma[:, 0],
            prediction.tolerances.rtol,
        )[1]
        x = population.with_effects(x, (at.effects + step)[..., 0])
        return DataValue(x, value, sigma, total, matrix, at.data.squared_means), prediction

    def _second_derivatives(
        self, at: _Conditional, linear: LinearMixedModel, solve: Solve
    ) -> EffectDerivatives | Failure:
        """From one solve for each random constant, with it nudged in every experiment."""
        population, root = self.population, self.population.root(at.x)
        share = np.clip(_STEP_FACTOR * at.prediction.tolerances.rtol**0.5, *_STEP_RANGE)
        # A linear effect has no natural size, so take the spread that it has or could hide.
        seen = at.matrix.diagonal(0, 1, 2).mean(axis=0)
        spread = np.vecdot(root, root) @ self.blocks.adds_to + 1 / np.where(seen > 0, seen, 1)
        found = EffectDerivatives(linear, at.data.sigma)
        for j, step in enumerate(share * np.where(population.is_linear, np.sqrt(spread), 1.0)):
            nudge = step * np.eye(len(spread))[j]
            x = population.with_effects(at.x, at.effects[..., 0] + nudge)
            prediction = solve(x)
            if isinstance(prediction, Failure):
                return prediction
            found.add(j, step, x, prediction)
        return found


def _with_secant(matrix: np.ndarray, step: np.ndarray, change: np.ndarray) -> np.ndarray:
    """The BFGS update, by the `change` of gradient over the last `step`, where that is credible."""
    expected = matrix @ step
    seen, assumed = step.mT @ change, step.mT @ expected
    is_used = (seen > assumed / _SECANT_RANGE) & (assumed > 0)
    seen, assumed = np.where(is_used, seen, np.inf), np.where(is_used, assumed, np.inf)
    return matrix + change @ change.mT / seen - expected @ expected.mT / assumed


def _for_descent(
    linear: LinearMixedModel, directions: np.ndarray, gradient: np.ndarray
) -> np.ndarray:
    """Fisher's information, scaled so that one step takes a noise sd all the way.

    An sd whose residuals have r times its variance should move by log(r) / 2 in its logarithm.
    Scoring moves it by (r - 1) / 2, and so would take a step for each factor of 1.6 downwards.
    """
    matrix, noise = linear.information_on_constants(), linear.noise
    index, scale = np.append(linear.population.places, noise), np.ones(len(matrix))
    matrix[np.ix_(index, index)] = linear.variance_information(directions)
    excess = -2 * gradient[noise] / (linear.x[noise] * matrix[noise, noise])  # r - 1
    excess = np.clip(np.nan_to_num(excess), -0.99, 100)
    scale[noise] = np.sqrt(np.where(np.abs(excess) > 1e-6, excess / np.log1p(excess), 1.0))
    return matrix * scale * scale[:, None]
