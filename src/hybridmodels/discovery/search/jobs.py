"""Refits as independent jobs, for threads or a cluster."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple, Protocol

import numpy as np

from hybridmodels.discovery.library.formula_space import FormulaSpace
from hybridmodels.discovery.library.terms import Factor, Formula
from hybridmodels.runtime import cache
from hybridmodels.runtime.workers import share_out

from .ranking import FormulaFit
from .regression import Response

_LEEWAY = 100.0  # nats that a fit may lose from one stage to the next, and still be finished

_Coordinates = list[list[tuple[float, ...]]]
"""Of each factor of each term."""


class SearchTask(Protocol):
    """What is to be explained. Stages lead from an easy form of the fit to the real one."""

    space: FormulaSpace
    stages: int
    series: np.ndarray  # for each residual, the run of measurements that it is in

    @property
    def fingerprint(self) -> object:
        """All that a refit depends on, by which a checkpoint knows the task."""
        ...

    def linearise(self, fit: FormulaFit | None, stage: int) -> Response: ...

    def refit(
        self, formula: Formula, near: FormulaFit | None, stage: int, rival: float
    ) -> FormulaFit | None:
        """It changes only the formula's numbers, and does not look at the formula of `near`."""
        ...


class RefitJob(NamedTuple):
    """A fit that may stop short if the length `rival` is far ahead."""

    formula: Formula
    near: FormulaFit | None
    stage: int
    rival: float
    through: tuple[int, ...] = ()  # easier stages, to be fitted first


class Refits:
    """Runs jobs. Only numbers come back, since families are told apart by identity."""

    def __init__(self, task: SearchTask) -> None:
        self._work = partial(_refit, task)  # the same for every batch, so that it is sent once

    def __call__(self, jobs: Sequence[RefitJob]) -> Iterator[FormulaFit | None]:
        items = [job._replace(near=job.near and _without_terms(job.near)) for job in jobs]
        for job, found in zip(jobs, share_out(self._work, items)):
            yield None if found is None else _with_terms(job.formula, *found)


@np.errstate(all="ignore")
def _refit(task: SearchTask, job: RefitJob) -> tuple[FormulaFit, _Coordinates] | None:
    """Do a job, and give its fit as numbers alone."""
    cache.folder()
    formula, near = job.formula, job.near
    for stage in job.through:
        fit = near and task.refit(formula, near, stage, near.length + _LEEWAY)
        if fit:
            formula, near = fit.formula, fit
    fit = task.refit(formula, near, job.stage, job.rival)
    if fit is None:
        return None
    coordinates = [[factor.coordinates for factor in term.factors] for term in fit.formula.terms]
    return _without_terms(fit), coordinates


def _without_terms(fit: FormulaFit) -> FormulaFit:
    return fit._replace(formula=fit.formula._replace(terms=()))


def _with_terms(like: Formula, fit: FormulaFit, coordinates: _Coordinates) -> FormulaFit:
    """The fit with the terms of `like`, whose factors get these coordinates."""
    terms = tuple(
        term._replace(factors=tuple(Factor(f.family, new) for f, new in zip(term.factors, own)))
        for term, own in zip(like.terms, coordinates)
    )
    return fit._replace(formula=fit.formula._replace(terms=terms))
