"""`hm.design`."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from hybridmodels.decisions.design import Target, choose
from hybridmodels.decisions.experiments import DesignTemplate, read_range, sampling_times, settings
from hybridmodels.equations import did_you_mean
from hybridmodels.inference.constants import constant_places
from hybridmodels.inference.point import Failure
from hybridmodels.inference.problem import Problem
from hybridmodels.predictors import BoundedPredictor, learned_predictors
from hybridmodels.reporting.planning import plan_sections
from hybridmodels.reporting.sections import Section
from hybridmodels.solvers import SolveError
from hybridmodels.uncertainty.freedom import LEAST_DOF
from hybridmodels.uncertainty.information import noise_parameters
from hybridmodels.uncertainty.interval_warnings import about_runs
from hybridmodels.uncertainty.intervals import intervals
from hybridmodels.uncertainty.rate_bands import rate_errors

from .arguments import check_count
from .opening import opened
from .pages import Described
from .result import Fit

_MOST_DEFAULT_SAMPLES, _MOST_EXPERIMENTS = 12, 50
_RATE_POINTS = 60  # at which the band of a learned rate is judged
_SHRUNK = 1e-2  # an error along a flat direction that falls to this share has become a real one


class Proposal(NamedTuple):
    inputs: dict[str, float]
    times: list[float]
    gain: float
    """The information that it adds to the fit and to the proposals before it, in nats."""
    expected_se: dict[str, float | None]
    """Of each constant of interest, once this and those before it have been run."""


@dataclass(frozen=True, repr=False)
class Design(Described):
    """The next experiments, best first."""

    experiments: list[Proposal]
    about: list[str]
    like: str
    """The experiment that they copy in all that was not varied."""
    measure: list[str]
    se: dict[str, float | None]
    """The present standard errors."""
    warnings: list[str]

    def to_dict(self) -> dict[str, Any]:
        """What `hybridmodels design --json` prints."""
        return vars(self) | {"experiments": [each._asdict() for each in self.experiments]}

    def sections(self) -> list[Section]:
        return plan_sections(self.to_dict())

    def __repr__(self) -> str:
        return f"<Design: {len(self.experiments)} experiments about {', '.join(self.about)}>"


def design(
    fit: Any,
    vary: Mapping[str, Any] | None = None,
    *,
    about: str | Iterable[str] | None = None,
    experiments: int = 3,
    samples: int | None = None,
    like: str | None = None,
    seed: int = 0,
) -> Design:
    """Rank the experiments and sampling times that would add most to a fit.

    - `fit`: a `Fit`, or the path of a saved one.
    - `vary`: what the lab can set: inputs, fixed numbers, starts such as `"A(0)"`, and `"time"`.
      A tuple is a range, and a list gives the only possible values.
    - `about`: some constants, or some learned rates. By default all constants, or else all rates.
    - `experiments`, `samples`: how many to propose, and how many sampling times each may have.
    - `like`: the experiment whose other inputs and doses are kept; by default the largest.
    """
    fit = opened(fit)
    if not isinstance(fit, Fit):
        raise ValueError("A design starts from a fit. Pass what hm.fit returns, or a saved fit.")
    check_count("experiments", experiments, 1)
    check_count("samples", samples, 1)
    check_count("seed", seed, 0)
    if experiments > _MOST_EXPERIMENTS:
        raise ValueError(f"At most {_MOST_EXPERIMENTS} experiments are planned at once.")
    problem, vary = fit.problem, dict(vary or {})
    if fit.covariance.dof < LEAST_DOF:
        raise ValueError(
            "This fit has too few measurements to know its noise, which a design needs. State "
            "the noise in the model, as in 'noise all = normal(0.1)', and fit again."
        )
    times = sampling_times(problem, vary.pop("time", None))
    largest = np.bincount(problem.observations.experiment).argmax()
    like = problem.data.names[largest] if like is None else str(like)
    template = DesignTemplate.of(fit.covariance, list(vary), times, like)
    if samples is None:
        samples = min(_times_sampled(problem, like), _MOST_DEFAULT_SAMPLES, len(times)) or 1
    if samples > len(times):
        raise ValueError(f"There are {len(times)} times to choose from, too few for {samples}.")
    names, target = _target(fit, about, vary)

    usable, blocks, unsolved = _solve_all(template, settings(vary, np.random.default_rng(seed)))
    proposals = [
        Proposal(
            inputs=template.fixed | usable[choice.candidate],
            times=times[choice.times].tolist(),
            gain=choice.gain,
            expected_se=_expected_errors(fit, names, target, choice.factor, added),
        )
        for added, choice in enumerate(choose(blocks, target, experiments, samples), 1)
    ]
    present = {name: fit.uncertainty.parameters[name].se for name in names if target.jointly}
    warnings = _about_fit(fit) + unsolved + _about_outcome(proposals[-1])
    return Design(proposals, names, like, list(problem.noise), present, warnings)


def _times_sampled(problem: Problem, experiment: str) -> int:
    own = problem.observations.experiment == problem.data.names.index(experiment)
    return len(np.unique(problem.data.time[problem.observations.row[own]]))


def _solve_all(
    template: DesignTemplate, candidates: list[dict[str, float]]
) -> tuple[list[dict[str, float]], list[np.ndarray], list[str]]:
    """The settings that can be solved, the sensitivities of each, and a warning if others cannot.

    Those are arrays `(times, quantities, coordinates)`. If none can be solved, this raises.
    """
    usable, blocks, failures = [], [], []
    for setting in candidates:
        rows = template.rows(setting)
        if isinstance(rows, Failure):
            failures.append(rows)
        else:
            usable.append(setting)
            blocks.append(rows)
    if not failures:
        return usable, blocks, []
    share = f"{len(failures)} of {len(candidates)}"
    cause = f"{share} settings cannot be solved. {failures[0].reason()}"
    if not usable:
        raise SolveError(cause)
    return usable, blocks, [cause]


def _expected_errors(
    fit: Fit, names: list[str], target: Target, factor: np.ndarray, added: int
) -> dict[str, float | None]:
    """The standard error of each constant in `names` after `added` planned experiments.

    `factor` is a factor of the covariance then, in the whitened coordinates of `target.rows`. An
    error is None if its constant stays undetermined. A design for learned rates gives none.
    """
    if not target.jointly:
        return {}
    before = np.linalg.norm(target.rows, axis=1)
    after = np.linalg.norm(target.rows @ factor, axis=1)
    if fit.covariance.sandwich:  # what differences between runs add falls only with their number
        present = np.array([fit.uncertainty.parameters[n].se or 0.0 for n in names])
        count, between = len(fit.covariance.sandwich.axes), np.maximum(present**2 - before**2, 0)
        after = np.sqrt(after**2 + between * count / (count + added))
    identifiable = np.array([fit.uncertainty.parameters[n].identifiable for n in names], bool)
    sizes = np.abs([fit.parameters[name] for name in names])
    determined = identifiable | (after < _SHRUNK * before) | (after < sizes)
    return {name: float(se) if ok else None for name, se, ok in zip(names, after, determined)}


def _about_fit(fit: Fit) -> list[str]:
    """Warnings if the fit behind a design has not converged, or leaves some noise unknown."""
    found = [] if fit.converged else [f"The fit has not converged: {fit.status}."]
    found += about_runs(fit.covariance)
    if unknown := [n for n, dof in fit.covariance.dof_by_quantity.items() if dof < LEAST_DOF]:
        found.append(f"The noise of {', '.join(unknown)} is unknown, and was taken to be large.")
    return found


def _about_outcome(last: Proposal) -> list[str]:
    """A warning for the constants that stay undetermined even after the `last` proposal."""
    still_open = [name for name, se in last.expected_se.items() if se is None]
    if not still_open:
        return []
    return [
        f"No experiment in these ranges identifies {', '.join(still_open)}. Vary something else, "
        "or measure another quantity."
    ]


def _target(
    fit: Fit, about: str | Iterable[str] | None, vary: Mapping[str, Any]
) -> tuple[list[str], Target]:
    """The names of the constants or learned rates that a design is about, and their errors.

    Those are rows of a factor of their covariance: one for each constant, or one for each of a
    sample of points of a rate, over its inputs' spans and what the lab can `vary`.
    """
    problem, covariance = fit.problem, fit.covariance
    shared, is_noise = covariance.factor.shared, noise_parameters(problem, covariance.point)
    constants = {
        name: i
        for name, i in constant_places(problem).items()
        if i < len(shared) and not is_noise[i] and problem.space.free[i]
    }
    rates = dict(learned_predictors(fit.model.predictors))
    names = [about] if isinstance(about, str) else list(dict.fromkeys(about or ()))
    if not names:
        confounded = intervals(covariance).confounded
        names = [name for name in constants if name not in confounded] or list(rates)
    for name in names:
        if name not in constants and name not in rates:
            raise ValueError(
                f"{name!r} is not a shared constant or a learned rate. "
                f"{did_you_mean(name, [*constants, *rates])}"
                f"Choose from {', '.join([*constants, *rates]) or 'none'}."
            )
    if not names:
        raise ValueError("The fit has no shared constant or learned rate to design for.")
    if rates.keys().isdisjoint(names):
        return names, Target(shared[[constants[name] for name in names]], jointly=True)
    if not rates.keys() >= set(names):
        raise ValueError("Design either for constants or for learned rates, not both at once.")
    parts = []
    for name in names:
        rows = rate_errors(covariance, name, _latin_hypercube(rates[name], vary))[1]
        rows = rows.reshape(-1, len(shared))
        parts.append(rows / np.linalg.norm(rows))  # so that each rate counts alike
    return names, Target(np.vstack(parts), jointly=False)


def _latin_hypercube(rate: BoundedPredictor, vary: Mapping[str, Any]) -> dict[str, np.ndarray]:
    """Points over the span of each input of a learned rate, widened to all that can be set."""
    inputs = {}
    for j, key in enumerate(rate.input_keys):
        ends = list(rate.in_scaler.span(j))
        if key in vary:
            ends += read_range(key, vary[key]).tolist()
        spaced = np.geomspace if rate.in_scaler.warps[j] == "log" and min(ends) > 0 else np.linspace
        grid = spaced(min(ends), max(ends), _RATE_POINTS)
        inputs[key] = np.random.default_rng(j).permutation(grid)
    return inputs
