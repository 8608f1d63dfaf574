"""Experiments that could be run next, and what each of their measurements would tell."""

import itertools
import math
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from hybridmodels.data import Dataset
from hybridmodels.data.labels import read_labels
from hybridmodels.equations import System, did_you_mean
from hybridmodels.equations.declarations import EXPERIMENT
from hybridmodels.inference.forecast import Forecast
from hybridmodels.inference.likelihood import FAMILIES
from hybridmodels.inference.point import Failure
from hybridmodels.inference.problem import Problem
from hybridmodels.models import Model
from hybridmodels.models.effects import without_effects
from hybridmodels.simulation.overrides import as_inputs, override_inputs
from hybridmodels.uncertainty.cautions import label_columns
from hybridmodels.uncertainty.covariance import Covariance
from hybridmodels.uncertainty.covariance_factor import CovarianceFactor
from hybridmodels.uncertainty.mixed_covariance import covariance_root
from hybridmodels.uncertainty.new_runs import factor_for

_MOST = 125  # settings to compare
_LEVELS = (21, 7, 5)  # of each range, where one, two or three are varied
_FEWEST_LEVELS = 3  # where more are
_DECADES = 30  # a range whose ends differ by this factor is divided by factors
_TIMES = 40  # to choose from
_EARLIEST = 200  # times crowd towards the start down to this fraction of their range, at least
_UNKNOWN = 1e3  # times its size: the error beforehand of a constant of the new experiment alone
_MEASURABLE = 0.5  # of the least value or sigma so far; what lies far below could not be measured
_LEAST_COUNT = 1e-6  # a mean count below which nothing will be seen


def _tidy(values: np.ndarray, low: float, high: float) -> np.ndarray:
    """Distinct, inside the range, and with no more digits than a lab could set."""
    digits = 3 + max(0, round(math.log10(max(abs(low), abs(high)) / (high - low))))
    return np.unique(np.clip([float(f"{value:.{digits}g}") for value in values], low, high))


def read_range(name: str, given: Any) -> np.ndarray:
    """What the user gave for `name` as a checked array: a tuple's two ends, or the only values."""
    try:
        values = np.array([given] if isinstance(given, Real) else given, float)
    except (TypeError, ValueError):
        values = np.array([np.nan])
    ranged = isinstance(given, tuple)
    if values.ndim != 1 or not values.size or not np.isfinite(values).all():
        raise ValueError(f"{name} is to vary over {given!r}. Give finite numbers, such as (1, 5).")
    if ranged and (len(values) != 2 or not values[0] < values[1]):
        raise ValueError(f"The range of {name} is {given}. Give its lower end, then a higher one.")
    return values


def settings(vary: Mapping[str, Any], rng: np.random.Generator) -> list[dict[str, float]]:
    """The combinations of values to compare: a grid with its corners, or a random part of one.

    `vary` has for each name a range as a tuple, or else its only possible values.
    """
    ranges = sum(isinstance(given, tuple) for given in vary.values())
    count = _LEVELS[ranges - 1] if 0 < ranges <= len(_LEVELS) else _FEWEST_LEVELS
    levels = []
    for name, given in vary.items():
        values = read_range(name, given)
        if isinstance(given, tuple):
            low, high = values
            spaced = np.geomspace if 0 < _DECADES * low <= high else np.linspace
            values = np.unique([low, *_tidy(spaced(low, high, count)[1:-1], low, high), high])
        levels.append(values.tolist())
    if math.prod(map(len, levels)) <= _MOST:
        return [dict(zip(vary, row)) for row in itertools.product(*levels)]
    drawn = zip(*(rng.choice(values, _MOST).tolist() for values in levels))
    return [dict(zip(vary, row)) for row in dict.fromkeys(drawn)]


def sampling_times(problem: Problem, given: Any) -> np.ndarray:
    """The times from which a design may choose, in ascending order.

    `given` is a list of them, or a range as a tuple, in which they lie closer together near the
    start. None is the range up to the latest sample so far.
    """
    sampled = problem.data.time[problem.observations.row]
    if given is None:
        low = 0.0 if problem.model.states else float(sampled.min())
        given = (low, float(sampled.max())) if low < sampled.max() else low
    times = read_range("time", given)
    if problem.model.states and times.min() < 0:
        raise ValueError("Sampling times cannot be negative: the model starts at time 0.")
    if isinstance(given, tuple):
        low, high = times
        early = min([(high - low) / _EARLIEST, *(sampled - low)[sampled > low]])
        # Evenly spaced in the mean of a linear and a logarithmic scale.
        fine = np.append(0, np.geomspace(early, high - low, 1000))
        share = (fine / fine[-1] + np.log1p(fine / early) / np.log1p(fine[-1] / early)) / 2
        times = _tidy(low + np.interp(np.linspace(0, 1, _TIMES), share, fine), low, high)
    return np.unique(problem.solver.snap(times))


class DesignTemplate(NamedTuple):
    """The fitted model, and the experiment that new ones copy in all that is not varied."""

    covariance: Covariance
    model: Model
    template: Dataset
    """Its rows, then one for each of `times` in which every quantity is measured."""
    times: np.ndarray
    columns: list[str]
    """The varied names that are inputs. The others are constants of one experiment."""
    fixed: dict[str, float]
    """The inputs that have one value throughout the template."""
    known: CovarianceFactor
    """With the errors of the local values in a new run of the template's groups."""

    @staticmethod
    def of(
        covariance: Covariance, varied: Sequence[str], times: np.ndarray, like: str
    ) -> "DesignTemplate":
        """A copy of the experiment `like`, measured at `times`, in which `varied` can be set."""
        problem = covariance.problem
        model, columns = _settable(problem, problem.model_at(covariance.point.x), varied)
        copied = problem.data.select(like)
        table, fixed = _template_columns(problem, copied, len(times))
        time = np.append(copied.time, times)
        order = np.argsort(time, kind="stable")
        units = {name: copied.units.get(problem.columns.find(name) or name) for name in table}
        template = Dataset(
            names=("a new experiment",),
            offsets=np.array([0, len(time)]),
            time=time[order],
            columns={name: values[order] for name, values in table.items()},
            units={name: unit for name, unit in units.items() if unit},
            source="the design",
            dosing={item: name for item, name in copied.dosing.items() if name in table},
            compartments=copied.compartments,
            labels={name: (tuple(read_labels(copied, name)),) for name in label_columns(problem)},
        )
        model = without_effects(model, EXPERIMENT)
        original = problem.columns._replace(data=copied, inputs={})
        known = factor_for(covariance, Forecast(problem, covariance.point.x, original, "of groups"))
        return DesignTemplate(covariance, model, template, times, columns, fixed, known)

    def rows(self, setting: Mapping[str, float]) -> np.ndarray | Failure:
        """The sensitivities `(times, quantities, coordinates)` of a new experiment at `setting`.

        Each is the derivative of a measurement, in noise sds, by coordinates in which the fit's
        covariance is the unit matrix. Constants of the new experiment alone come last, with a very
        wide prior. A measurement that is not finite gets zeros.
        """
        covariance, fitted = self.covariance, self.covariance.problem
        inputs = {name: v for name, v in setting.items() if name in self.columns}
        data = override_inputs(self.model, self.template, inputs)
        problem = Problem.build(self.model, data, fitted.solver)
        x, problem = problem.unknowns.start.copy(), problem.with_effects_held()
        local = problem.unknowns.split(x)[1][0]  # a view of the experiment's own constants
        local[:] = [setting.get(e.name, v) for e, v in zip(problem.unknowns.local_entries, local)]
        if ties := problem.unknowns.ties:
            is_set = [entry.name in setting for entry in ties.entries]
            x[ties.typical_at[:, is_set]] = x[ties.local_at[:, is_set]]
        prediction = problem.predict(x)
        if isinstance(prediction, Failure):
            return prediction
        size, observations = problem.unknowns.model_size, problem.observations
        local_prior_sd = _UNKNOWN * np.maximum(
            np.abs(local), problem.unknowns.split(problem.space.scale)[1][0]
        )
        # Column 0 of a prediction is its value; derivatives by shared, then own constants follow.
        sensitivities = prediction.mean[:, 1 : size + 1] @ covariance.factor.shared[:size]
        following, own = self._local_rows(problem, local_prior_sd)
        by_local = prediction.mean[:, size + 1 :]
        sensitivities = np.hstack([sensitivities + by_local @ following, by_local @ own])
        block = np.zeros((len(self.times), len(fitted.noise), sensitivities.shape[1]))
        for q, name in enumerate(fitted.noise):
            own = observations.quantity == list(problem.noise).index(name)
            sigma = None if prediction.sigma is None else prediction.sigma[own, 0]
            with np.errstate(all="ignore"):
                rows = (
                    sensitivities[own]
                    * self._weight(q, prediction.mean[own, 0], sigma)[:, None] ** 0.5
                )
            block[:, q] = np.where(np.isfinite(rows).all(axis=1, keepdims=True), rows, 0.0)
        return block

    def _local_rows(self, new: Problem, prior_sd: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The errors of the `new` experiment's local values: by the fit's coordinates, and its own.

        Tied values follow their typical ones, and scatter as the runs of one group do.
        """
        covariance, ties, own = self.covariance, new.unknowns.ties, np.diag(prior_sd)
        following = np.zeros((len(own), len(covariance.factor.shared)))
        if ties is None:
            return following, own
        for entry, j in zip(ties.entries, ties.columns):
            if not entry.per_experiment:
                following[j], own[j] = self.known.cross[0, j], 0
        if (population := new.population) and covariance.variances:
            slopes = ties.local_slopes(new.unknowns.start)[0, population.random]
            is_new = np.array([[term.effect.per == EXPERIMENT] for term in population.terms])
            sums = population.blocks.adds_to * slopes * is_new
            unsure = self.known.local[0, population.columns]
            root = covariance_root(sums.T @ covariance.variances.matrix @ sums + unsure @ unsure.T)
            own[np.ix_(population.columns, population.columns)] = root
        return following, own

    def _weight(self, q: int, mean: np.ndarray, sigma: np.ndarray | None) -> np.ndarray:
        """The inverse variance of new measurements of quantity `q` with these means.

        It is lowered, or 0, for values far below any measured so far, or under a detection limit.
        """
        problem, point = self.covariance.problem, self.covariance.point
        noise, observations = list(problem.noise.values())[q], problem.observations
        own = observations.quantity == q
        if noise.expression is None:
            sigma = np.full(len(mean), point.sigma[own][0])
        assert sigma is not None
        family = FAMILIES[noise.family]
        weight = family.derivatives(mean, mean, sigma, None, expected=True).mean_weight
        # Relative noise would make a trace as telling as a peak, but nobody could measure it.
        if family.log_scale:
            weight = weight * (mean >= _MEASURABLE * observations.observed[own].min())
        elif family.has_scale:
            weight = weight * np.minimum(sigma / (_MEASURABLE * point.sigma[own].min()), 1) ** 2
        else:
            weight = weight * (mean > _LEAST_COUNT)
        lower, upper = observations.limits(q)
        weight = weight * ((mean > lower) & (mean < upper))
        return weight / self.covariance.inflation[own].mean()


def _template_columns(
    problem: Problem, old: Dataset, new_rows: int
) -> tuple[dict[str, np.ndarray], dict[str, float]]:
    """The columns of `old` with new rows that measure everything; and its constant inputs."""
    causes, empty = problem.inputs(of_noise=False), np.full(new_rows, np.nan)
    table, fixed = {}, {}
    for name in dict.fromkeys([*causes, *problem.inputs()]):
        values = old.columns[problem.columns.find(name) or name]
        if name not in causes:  # an error that is given row by row
            typical = np.nanmedian(problem.columns.input(name))
            table[name] = np.append(values, np.full(new_rows, typical))
            continue
        table[name] = np.append(values, empty)
        levels = np.unique(values[~np.isnan(values)])
        if len(levels) == 1:
            fixed[name] = float(levels[0])
    amount = old.dosing.get("AMT")
    for name in (name for name in causes if amount and problem.columns.find(name) == amount):
        table[str(amount)] = table.pop(name)
        table |= {c: np.append(old.columns[c], empty) for c in old.dosing.values() if c != amount}
    # A Python model may ask for these, although they do not matter.
    for name in problem.columns.dependencies.offered:
        if name in old.columns and name not in (*table, *problem.columns.measured.values()):
            table[name] = np.append(old.columns[name], empty)
    for name in problem.noise:
        table[name] = np.append(np.full(len(old.time), np.nan), np.ones(new_rows))
    return table, fixed


def _settable(problem: Problem, model: Model, varied: Sequence[str]) -> tuple[Model, list[str]]:
    """The model rewritten so that all that is `varied` can be set, and which of that is an input.

    Fixed numbers and starts such as `A(0)` become new inputs. Constants that are fitted per
    experiment need none. Any other name is refused.
    """
    system, inputs = model.equations, problem.inputs()
    local = [entry.name for entry in problem.unknowns.local_entries if entry.per_experiment]
    numbers = list(system.fixed) if system else []
    starts = _settable_starts(system, varied) if system else {}
    known = list(dict.fromkeys([*sorted(inputs), *local, *numbers, *starts]))
    for name in varied:
        if name not in known:
            cure = f"For its starting amount, vary '{name}(0)'. " if name in starts.values() else ""
            raise ValueError(
                f"{name!r} cannot be varied: it is not something that an experiment sets. "
                f"{cure or did_you_mean(name, known)}Choose from {', '.join([*known, 'time'])}."
            )
    columns = [name for name in varied if name not in local]
    return as_inputs(model, columns), columns


def _settable_starts(system: System, varied: Sequence[str]) -> dict[str, str]:
    """The states whose start is not fitted, by what users call that start: `A(0)`."""
    found = {}
    for state in (x for x in system.states if x not in system.algebraic_states):
        start = system.initial.get(state)
        fitted = [] if start is None else sorted(system.depends(start) & system.constants.keys())
        if not fitted:
            found[f"{state}(0)"] = state
        elif f"{state}(0)" in varied:
            raise ValueError(
                f"{state}(0) cannot be varied, since it is fitted through {fitted[0]!r}. With "
                f"'fit {fitted[0]} per experiment', you can vary {fitted[0]}."
            )
    return found
