"""A model bound to data: the objective that every optimiser and the sampler minimise.

    -log p(data | unknowns)  -  log p(latent | precisions)  [-  log p(constants)]
          `data_term`                   `latent`

The last term is `objective_priors` in the fit of a PEtab problem, and `priors` when sampling.

`evaluate` gives it with a Gauss-Newton matrix, in NumPy. `traced.TracedObjective` is the same sum
as a JAX function.
"""

import math
from collections.abc import Collection, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from hybridmodels.data import Dataset
from hybridmodels.equations import Distribution
from hybridmodels.models import Model
from hybridmodels.models.dependencies import inputs_of
from hybridmodels.models.values import Entry, Values, refill, split
from hybridmodels.predictors.weights import weight_priors
from hybridmodels.simulation.calculi import check_fittable
from hybridmodels.simulation.columns import Columns, cells, read_columns, require_measurements
from hybridmodels.simulation.program import Program, Solved, Tolerances
from hybridmodels.solvers import Solver
from hybridmodels.solvers.status import MANY_STATES, Variant

from .arrowhead import Arrowhead
from .data_term import DataTerm, DataValue
from .latent import LatentNormal
from .learned import with_learned
from .marginal_term import MarginalTerm
from .noise import Noise, assign_noise, check_possible, noise_groups
from .objective_priors import ObjectivePrior, PriorTerm, informative
from .observations import Index, Observations, gather, places_of_states
from .point import NO_GRADIENT, NO_MATRIX, Failure, Point, Prediction
from .population import Population
from .scales import guess_sizes
from .sigmas import Sigmas
from .ties import Ties
from .transforms import ParameterSpace
from .unknowns import Unknowns

_MIXED_FLOOR = 10  # times the usual one: effects would otherwise fit away a rounding error
_WIDE = 1e3  # the ratio of the ends of a range
_MIXED_RESOLUTION = 1e-6  # the gain that errors in the gradient of the marginal term can promise


@dataclass(frozen=True, eq=False)
class Problem:
    """Unknowns in; the objective, its gradient and its Gauss-Newton matrix out.

    The `with_...` methods give variations of it, which all reuse its compiled programs.
    """

    columns: Columns
    noise: dict[str, Noise]
    """By measured quantity, in the order that `observations.quantity` counts them."""
    unknowns: Unknowns
    space: ParameterSpace
    observations: Observations
    latent: LatentNormal
    program: Program
    start_priors: Mapping[str, Distribution] = field(default_factory=dict)
    """From which the random starts of these constants are drawn."""
    states_at: np.ndarray | None = None
    """Where `Prediction.states` are among the program's outputs."""
    population: Population | None = None
    effects_held: bool = False
    """Whether random effects keep their `Ties.known_effects`, and are not integrated out."""
    objective_priors: Mapping[str, ObjectivePrior] | None = None
    """By constant. None unless it is a PEtab problem, whose fit applies those that it states."""
    prior_term: PriorTerm | None = None

    @staticmethod
    def build(
        model: Model,
        data: Dataset,
        solver: Solver | None = None,
        *,
        seed: int = 0,
        single_bucket: bool = False,
        whole_paths: bool = False,
        start_priors: Mapping[str, Distribution] | None = None,
        objective_priors: Mapping[str, ObjectivePrior] | None = None,
        visited: Mapping[str, np.ndarray] | None = None,
    ) -> "Problem":
        """`seed` and `visited` are for the rates that a text model learns, as in `with_learned`.

        `single_bucket` and `whole_paths` are as in `gather`.
        """
        check_fittable(solver and solver.calculus)
        values = split(model.predictors)
        if len(data) > 1 and not data.is_named:  # the fit will know them by their numbers
            data = replace(data, is_named=True)
        columns = read_columns(model, values, data, solver)
        require_measurements(columns)
        measured = {name: cells(data, column) for name, column in columns.measured.items()}
        measured = {name: x for name, x in measured.items() if not np.isnan(x).all()}
        guesses = {}
        if (system := model.equations) and _needs_guesses(model, values):
            guesses = guess_sizes(system, columns, measured)
            if system.learned.keys() - model.predictors.keys():
                model = with_learned(model, columns, guesses, seed, visited or {})
                values, columns = split(model.predictors), columns._replace(model=model)
        noise = assign_noise(columns, values, measured, informative(objective_priors))
        for name, own in noise.items():
            check_possible(columns, name, own.family, measured[name])
        noise_sds = list(dict.fromkeys(n.noise_sd for n in noise.values() if n.noise_sd))
        layout, buckets, observations = gather(
            columns, measured, noise, noise_sds, single_bucket, whole_paths
        )
        ties = Ties.of(values, data)
        population = ties and Population.of(ties, data)
        unknowns = Unknowns(values, noise_sds, data, guesses, ties, population)
        priors = weight_priors(model.predictors) if unknowns.network.any() else []
        latent = LatentNormal.of_weights(unknowns.network, priors)
        if model.prior_mean is not None and len(model.prior_mean) == unknowns.network.sum():
            latent.mean[unknowns.network] = model.prior_mean
        return Problem(
            columns=columns,
            noise=noise,
            unknowns=unknowns,
            space=unknowns.space,
            observations=observations,
            latent=latent,
            program=Program(model, values, layout, buckets, solver or Solver(), unknowns.typical),
            start_priors=start_priors or {},
            states_at=places_of_states(model.states, layout, buckets) if whole_paths else None,
            population=population,
            objective_priors=objective_priors,
            prior_term=PriorTerm.of(objective_priors, unknowns.index) if objective_priors else None,
        )

    # What it is made of.

    @property
    def model(self) -> Model:
        return self.columns.model

    @property
    def data(self) -> Dataset:
        return self.columns.data

    @property
    def solver(self) -> Solver:
        return self.program.solver

    @property
    def tolerances(self) -> Tolerances:
        """The solver's own, which evaluations take by default.

        A large model whose constants range over many decades is all but sure to turn stiff, and
        compiling the explicit method first would take half as long again.
        """
        own, space = self.program.tolerances, self.unknowns.space
        is_large = self.model.equations and len(self.model.states) >= MANY_STATES
        if is_large and self.solver.method == "auto":
            is_wide = (
                (space.lower > 0) & (space.upper < np.inf) & (space.upper > _WIDE * space.lower)
            )
            if 2 * is_wide.sum() >= len(is_wide):
                return own._replace(variant=Variant.STIFF)
        return own

    @property
    def values(self) -> Values:
        """The model's predictors as arrays, at their starting values."""
        return self.program.values

    @property
    def constant_inputs(self) -> Collection[str]:
        """The inputs that keep one value throughout each experiment."""
        return self.program.layout.constant

    @property
    def padded_groups(self) -> list[tuple[list[str], int]]:
        """The names of the experiments that are solved as one batch, and its number of times."""
        return [
            ([self.data.names[i] for i in bucket.experiments], bucket.real.shape[1])
            for bucket in self.program.buckets
        ]

    def check_code_unchanged(self) -> None:
        """Raise `SolveError` if a Python model has been edited since this was built."""
        self.program.compiler.check_unchanged()

    @cached_property
    def has_latent(self) -> bool:
        return bool(self.latent.members.any())

    @property
    def mixed(self) -> Population | None:
        """The random effects, if the objective has them integrated out."""
        return None if self.effects_held else self.population

    @cached_property
    def searched(self) -> ParameterSpace:
        """What an optimiser moves: all that is free but the noise sds, which `score` sets.

        Beside random effects it cannot, so they are moved too.
        """
        index = self.unknowns.noise_sds
        if self.mixed is None:
            return _holding(self.space, index)
        lower = self.space.lower.copy()
        lower[index] = self.sigmas.limits(_MIXED_FLOOR * self.solver.rtol)[0]
        return self.space._replace(lower=lower)

    @property
    def sigmas(self) -> Sigmas:
        return self._data_term.sigmas

    @cached_property
    def noise_groups(self) -> np.ndarray:
        """For each quantity, the group whose noise has constants in common; -1 if it is given."""
        return noise_groups(self.columns, self.noise, self.unknowns.places)

    def inputs(self, of_noise: bool = True) -> list[str]:
        """The names of all inputs that predictions read; with `of_noise`, those of sigmas too."""
        dependencies, outputs = self.columns.dependencies, self.program.layout.outputs
        names = sorted(filter(dependencies.is_input, dependencies.solving))
        names += inputs_of(dependencies, outputs if of_noise else outputs[: len(self.noise)])
        names += [dose.column for dose in self.model.doses if dose.column]
        return list(dict.fromkeys(names))

    def model_at(self, x: np.ndarray) -> Model:
        predictors = refill(self.model.predictors, self.unknowns.split(x)[0], self._local_at(x))
        mean = self.latent.mean[self.unknowns.network] if self.latent.is_estimated else None
        return replace(self.model, predictors=predictors, prior_mean=mean)

    def _local_at(self, x: np.ndarray) -> list[Entry]:
        """The constants that differ between experiments, with the values of `x`."""
        unknowns, names = self.unknowns, self.data.names
        own = zip(unknowns.local_entries, unknowns.split(x)[1].T)
        found = {e.name: e._replace(value=column, experiments=names) for e, column in own}
        fitted = list(zip(self.mixed.terms, self.mixed.fitted(x))) if self.mixed else []
        for entry in unknowns.ties.entries if unknowns.ties else ():
            value = x[unknowns.of_entry(entry.name)].reshape(entry.value.shape)
            random = tuple(effect for term, effect in fitted if term.constant == entry.name)
            entry = entry._replace(value=value, random=random or entry.random)
            if entry.per_experiment:
                entry = entry._replace(experiments=entry.labels, labels=())
            found[entry.name] = entry
        return list(found.values())

    # Variations.

    def with_space(self, **changes: np.ndarray) -> "Problem":
        """With other fields of `space`, such as `free` or `lower`."""
        return replace(self, space=self.space._replace(**changes))

    def holding(self, index: Index | int) -> "Problem":
        """With these unknowns kept at the values that they are given."""
        return replace(self, space=_holding(self.space, index))

    def with_start(self, start: np.ndarray) -> "Problem":
        unknowns = copy(self.unknowns)
        unknowns.start = start
        return replace(self, unknowns=unknowns)

    def with_observations(self, **changes: np.ndarray | None) -> "Problem":
        """With other fields of `observations`, such as `observed` or `exact`."""
        return replace(self, observations=self.observations._replace(**changes))

    def reweighted(self, factor: np.ndarray) -> "Problem":
        """With each observation counted so many times as often."""
        return self.with_observations(weight=self.observations.weight * factor)

    def with_effects_held(self, x: np.ndarray | None = None) -> "Problem":
        """With random effects kept as they are in `x`, or else as the model has them."""
        if self.population is None:
            return self
        unknowns, ties = copy(self.unknowns), self.population.ties
        if x is not None:
            unknowns.ties = ties._replace(known_effects=ties.effects(self.tied(x)))
        return replace(self.holding(self.population.places), unknowns=unknowns, effects_held=True)

    def with_effects_fitted(self) -> "Problem":
        """The reverse, but with their variances still held."""
        return replace(self, effects_held=False)

    def with_counts(self, count: np.ndarray) -> "Problem":
        """With each block of random effects, and its experiments, counted so many times."""
        assert self.population is not None
        return replace(self, population=self.population._replace(repeats=count))

    def with_latent(self, latent: LatentNormal) -> "Problem":
        return self if latent is self.latent else replace(self, latent=latent)

    def with_penalty(self, penalty: float) -> "Problem":
        """With each weight held near its start, by so many times its usual precision."""
        return self.with_latent(self.latent.fixed(penalty * self.latent.usual, self.unknowns.start))

    def with_frozen_values(self, predictors: Any) -> "Problem":
        """With the arrays that are not fitted taken from predictors of the same structure."""
        return replace(self, program=replace(self.program, values=split(predictors)))

    def with_variants(self, variants: Variant) -> "Problem":
        """With solves that fail where they would need any other variant of the solver."""
        return replace(self, program=replace(self.program, variants=variants))

    def with_note(self, note: str) -> "Problem":
        """With one more remark on the data, for the warnings of a fit."""
        data = replace(self.data, notes=(*self.data.notes, note))
        return replace(self, columns=self.columns._replace(data=data))

    def delayed(self, delay: float) -> "Problem":
        """With every sample taken so much later."""
        buckets = [
            bucket._replace(batch=bucket.batch._replace(ts=bucket.batch.ts + delay))
            for bucket in self.program.buckets
        ]
        return replace(self, program=replace(self.program, buckets=buckets))

    # The objective.

    def evaluate(
        self, x: np.ndarray, tolerances: Tolerances | None = None, derivatives: bool = True
    ) -> Point | Failure:
        prediction = self.predict(x, tolerances, derivatives or self.mixed is not None)
        return prediction if isinstance(prediction, Failure) else self.score(x, prediction)

    def predict(
        self, x: np.ndarray, tolerances: Tolerances | None = None, derivatives: bool = True
    ) -> Prediction | Failure:
        """The first half of `evaluate`: solve the model."""
        tolerances = tolerances or self.tolerances
        result = self.program(*self._arguments(x), tolerances, derivatives)
        return self._prediction(result, tolerances)

    @np.errstate(all="ignore")
    def score(
        self, x: np.ndarray, prediction: Prediction, expected: bool = False
    ) -> Point | Failure:
        """The second half: set each free noise sd to its best value, and sum the terms.

        With `expected`, the matrix is Fisher's information under every noise model. Random effects
        are moved to their modes, which takes further solves.
        """
        x, ties = self.tied(x), self.unknowns.ties
        if self.mixed is not None:
            return self._marginal(x, prediction)
        mean, sigma, tolerances, *_ = prediction
        data = self._data_term(x, mean, sigma, tolerances.rtol, expected)
        if ties and data.gradient is not None and data.gauss_newton is not None:
            gradient = ties.folded_gradient(x, data.gradient)
            data = data._replace(
                gradient=gradient, gauss_newton=ties.folded_matrix(x, data.gauss_newton)
            )
        return self._point(data, prediction, expected)

    def tied(self, x: np.ndarray) -> np.ndarray:
        """With each tied value following its typical one, unless it is a mode still to be found."""
        ties = self.unknowns.ties
        if ties is None:
            return x
        found = ties.with_effects(x, ties.known_effects)
        if self.mixed is not None:
            own = ties.local_at[:, self.mixed.random]
            found[own] = x[own]
        return found

    def _marginal(self, x: np.ndarray, prediction: Prediction) -> Point | Failure:
        solve = partial(self.predict, tolerances=prediction.tolerances)
        first = prediction if prediction.mean.shape[1] > 1 else solve(x)
        found = first if isinstance(first, Failure) else self.marginal_term(x, first, solve)
        point = found if isinstance(found, Failure) else self._point(*found)
        if isinstance(point, Failure):
            return point
        return point._replace(resolution=max(point.resolution, _MIXED_RESOLUTION))

    @cached_property
    def marginal_term(self) -> MarginalTerm:
        assert self.mixed is not None
        space = _holding(self.space, self.unknowns.noise_sds)
        return MarginalTerm(self.observations, self.unknowns, space, self.mixed)

    def evaluate_together(
        self, xs: Sequence[np.ndarray], tolerances: Sequence[Tolerances], width: int
    ) -> list[Point | Failure]:
        """`evaluate` for up to `width` starts at once, with one `rtol` and no tied values."""
        calls = [(*self._arguments(x), own) for x, own in zip(xs, tolerances)]
        results = map(self._prediction, self.program.together(calls, True, width), tolerances)
        found: dict[int, Point | Failure] = {}
        good: dict[int, Prediction] = {}
        for i, result in enumerate(results):
            if isinstance(result, Failure):
                found[i] = result
            else:
                good[i] = result
        if good:
            points = self._score_together([xs[i] for i in good], list(good.values()))
            found |= zip(good, points)
        return [found[i] for i in range(len(xs))]

    @np.errstate(all="ignore")
    def _score_together(
        self, xs: Sequence[np.ndarray], predictions: Sequence[Prediction]
    ) -> list[Point | Failure]:
        means = np.array([each.mean for each in predictions])
        given = None
        if self.observations.sigma_at:
            given = np.array([each.sigma for each in predictions])
        stack = self._data_term(np.array(xs), means, given, predictions[0].tolerances.rtol)
        assert stack.gradient is not None and stack.gauss_newton is not None
        matrices = map(Arrowhead, *(block for block in stack.gauss_newton if block is not None))
        fields = stack.x, stack.value, stack.sigma, stack.gradient, matrices, stack.squared_means
        return list(map(self._point, map(DataValue, *fields), predictions))

    @cached_property
    def _data_term(self) -> DataTerm:
        return DataTerm(self.observations, self.unknowns, self.space)

    def _arguments(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The shared and local values, as the program takes them."""
        return self.unknowns.split(self.tied(x))

    def _prediction(self, result: Solved, tolerances: Tolerances) -> Prediction | Failure:
        """Pick the rows of the observations out of a program's padded outputs."""
        if result.failure is not None:
            return Failure(lambda: result.why(self.data.names), result.doubtful)
        tables = [table.reshape(-1, table.shape[-1]) for table in result.outputs]
        observations = self.observations

        def take(places: list[np.ndarray]) -> np.ndarray:
            parts = [table.take(at, 0) for table, at in zip(tables, places)]
            return parts[0] if len(parts) == 1 else np.concatenate(parts)

        is_unpadded = len(tables) == 1 and len(tables[0]) == len(observations.observed)
        mean = tables[0] if is_unpadded else take(observations.mean_at)
        sigma = take(observations.sigma_at) if observations.sigma_at else None
        needed = Tolerances(*tolerances[:2], result.variant, lenient=tolerances.lenient)
        states = None
        if self.states_at is not None:
            states = np.concatenate([table[:, 0] for table in tables])[self.states_at]
        return Prediction(mean, sigma, needed, result.steps, states)

    def _point(
        self, data: DataValue, prediction: Prediction, expected: bool = False
    ) -> Point | Failure:
        """Add the terms of latent variables and of priors to that of the data."""
        x, value, sigma, gradient, matrix, squared_means = data
        if self.has_latent:
            value = value + self.latent.value(x)
            if gradient is not None and matrix is not None:
                gradient = gradient + self.latent.gradient(x)
                matrix = matrix.plus_diagonal(self.latent.precision)
        if self.prior_term is not None:
            value = value + self.prior_term.value(x)
            if gradient is not None and matrix is not None:
                slopes, diagonal = self.prior_term.derivatives(x, expected)
                gradient, matrix = gradient + slopes, matrix.plus_diagonal(diagonal)
        if not math.isfinite(value if matrix is None else value + matrix.diagonal().sum()):
            return Failure(lambda: self._why_not_finite(prediction, sigma))
        return Point(
            x,
            float(value),
            -float(data.value),
            sigma,
            prediction,
            NO_GRADIENT if gradient is None else gradient,
            NO_MATRIX if matrix is None else matrix,
            prediction.tolerances.rtol**2 * float(squared_means),
        )

    @np.errstate(all="ignore")
    def _why_not_finite(self, prediction: Prediction, sigma: np.ndarray) -> str:
        """Name the observation that spoils the objective, and the likely cause."""
        table, observations = prediction.mean, self.observations
        unsolved = ~np.isfinite(table[:, 0])
        broken = ~np.isfinite(observations.terms(table[:, 0], sigma) + table.sum(axis=1))
        if unsolved.any() or broken.any():
            i = int((unsolved if unsolved.any() else broken).argmax())
        else:  # the sums have overflowed
            i = int(np.abs(table).max(axis=1).argmax())
        name, value = list(self.noise)[observations.quantity[i]], table[i, 0]
        if not np.isfinite(value):
            cause = f"is {value}. Look for a division by zero or a logarithm of 0 or less"
        elif not np.isfinite(table[i]).all():
            cause = "has no finite derivative. Look for a division by zero, or a root of zero"
        else:
            cause = f"is {value:g}, which its noise model rules out, or its spread is not positive"
        return f"The model's {name!r} for {self.data.where(observations.row[i])} {cause}."


def _holding(space: ParameterSpace, index: Index | int) -> ParameterSpace:
    free = space.free.copy()
    free[index] = False
    return space._replace(free=free)


def _needs_guesses(model: Model, values: Values) -> bool:
    """Whether a text model has a rate yet to be made, or a constant whose start shows no size."""
    system = model.equations
    assert system is not None
    if system.learned.keys() - model.predictors.keys():
        return True
    starts = [entry.value for entry in (*values.shared, *values.local) if not entry.network]
    stated = [constant.start for constant in system.constants.values()]
    return not (all(stated) and all((np.abs(start) > 0).all() for start in starts))
