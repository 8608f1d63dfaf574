"""`hm.design`."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from hybridmodels.decisions.design import Target, choose
from hybridmodels.decisions.experiments import DesignTemplate, read_range, sampling_times, settings
from hybridmodels.equations import did_you_mean
from hybridmodels.inference.constants import constant_places
from hybridmodels.inference.problem import Failure
from hybridmodels.predictors import learned_predictors
from hybridmodels.reporting.planning import plan_sections
from hybridmodels.reporting.sections import Section, as_text
from hybridmodels.solvers import SolveError
from hybridmodels.uncertainty.bands import rate_errors
from hybridmodels.uncertainty.freedom import LEAST_DOF
from hybridmodels.uncertainty.information import noise_parameters
from hybridmodels.uncertainty.intervals import intervals

from .arguments import check_count
from .opening import opened
from .result import Fit

_SAMPLES, _MOST_EXPERIMENTS, _GRID = 12, 50, 60


class Proposal(NamedTuple):
    inputs: dict[str, float]
    times: list[float]
    gain: float
    """The information that it adds to the fit and to the proposals before it, in nats."""
    expected_se: dict[str, float | None]
    """Of each constant of interest, once this and those before it have been run."""


@dataclass(frozen=True, repr=False)
class Design:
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

    def __str__(self) -> str:
        return as_text(self.sections())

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
    if not isinstance(fit := opened(fit), Fit):
        raise ValueError("A design starts from a fit. Pass what hm.fit returns, or a saved fit.")
    check_count("experiments", experiments, 1)
    check_count("samples", samples, 1)
    check_count("seed", seed, 0)
    if experiments > _MOST_EXPERIMENTS:
        raise ValueError(f"At most {_MOST_EXPERIMENTS} experiments are planned at once.")
    problem, covariance, vary = fit.problem, fit.covariance, dict(vary or {})
    if covariance.dof < LEAST_DOF:
        raise ValueError(
            "This fit has too few measurements to know its noise, which a design needs. State "
            "the noise in the model, as in 'noise all = normal(0.1)', and fit again."
        )
    times = sampling_times(problem, vary.pop("time", None))
    largest = np.bincount(problem.observations.experiment).argmax()
    like = problem.data.names[largest] if like is None else str(like)
    bench = DesignTemplate.of(covariance, list(vary), times, like)
    if samples is None:
        own = problem.observations.experiment == problem.data.names.index(like)
        samples = min(len(np.unique(problem.data.time[problem.observations.row[own]])), _SAMPLES)
        samples = min(samples, len(times)) or 1
    if samples > len(times):
        raise ValueError(f"There are {len(times)} times to choose from, too few for {samples}.")
    names, target = _target(fit, about, vary)

    tried = [(each, bench.rows(each)) for each in settings(vary, np.random.default_rng(seed))]
    usable = [(each, rows) for each, rows in tried if not isinstance(rows, Failure)]
    warnings = [] if fit.converged else [f"The fit has not converged: {fit.status}."]
    if unknown := [n for n, dof in covariance.dof_by_quantity.items() if dof < LEAST_DOF]:
        warnings.append(f"The noise of {', '.join(unknown)} is unknown, and was taken to be large.")
    if failures := [rows for _, rows in tried if isinstance(rows, Failure)]:
        cause = f"{len(failures)} of {len(tried)} settings cannot be solved. {failures[0].reason()}"
        if not usable:
            raise SolveError(cause)
        warnings.append(cause)

    def errors(root: np.ndarray) -> dict[str, float | None]:
        """None for a constant that still moves along a direction which the data leave flat."""
        if not target.jointly:
            return {}
        now, before = (np.linalg.norm(rows, axis=1) for rows in (target.rows @ root, target.rows))
        known = [fit.uncertainty.parameters[name].identifiable for name in names]
        sizes = np.abs([fit.parameters[name] for name in names])
        fixed = np.array(known, bool) | (now < 1e-2 * before) | (now < sizes)
        return {name: float(se) if ok else None for name, se, ok in zip(names, now, fixed)}

    proposals = [
        Proposal(
            bench.fixed | usable[c.candidate][0], times[c.times].tolist(), c.gain, errors(c.factor)
        )
        for c in choose([rows for _, rows in usable], target, experiments, samples)
    ]
    if left := [name for name, se in proposals[-1].expected_se.items() if se is None]:
        warnings.append(
            f"No experiment in these ranges identifies {', '.join(left)}. Vary something else, "
            "or measure another quantity."
        )
    present = {name: fit.uncertainty.parameters[name].se for name in names if target.jointly}
    return Design(proposals, names, like, list(problem.noise), present, warnings)


def _target(fit: Fit, about: Any, vary: Mapping[str, Any]) -> tuple[list[str], Target]:
    problem, covariance = fit.problem, fit.covariance
    root, noise = covariance.factor, noise_parameters(problem, covariance.point)
    constants = {
        name: i
        for name, i in constant_places(problem).items()
        if i < len(root.shared) and not noise[i] and problem.space.free[i]
    }
    rates = dict(learned_predictors(fit.model.predictors))
    names: list[str] = [about] if isinstance(about, str) else list(dict.fromkeys(about or ()))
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
        return names, Target(root.shared[[constants[name] for name in names]], True)
    if not rates.keys() >= set(names):
        raise ValueError("Design either for constants or for learned rates, not both at once.")
    rows = []
    for name in names:
        inputs = {}
        for j, key in enumerate(rates[name].input_keys):
            ends = [
                *rates[name].in_scaler.span(j),
                *(read_range(key, vary[key]) if key in vary else ()),
            ]
            log = rates[name].in_scaler.warps[j] == "log" and min(ends) > 0
            grid = (np.geomspace if log else np.linspace)(min(ends), max(ends), _GRID)
            inputs[key] = np.random.default_rng(j).permutation(grid)  # a Latin hypercube
        rows.append(rate_errors(covariance, name, inputs)[1].reshape(-1, len(root.shared)))
    return names, Target(np.vstack([part / np.linalg.norm(part) for part in rows]), False)
