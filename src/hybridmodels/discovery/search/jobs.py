"""Refits as independent jobs, for threads or a cluster."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np

from hybridmodels.discovery.library.formula_space import FormulaSpace
from hybridmodels.discovery.library.terms import Factor, Formula
from hybridmodels.runtime import cache
from hybridmodels.runtime.workers import share_out

from .ranking import FormulaFit
from .regression import Response


class SearchTask(Protocol):
    """What is to be explained. Stages lead from an easy form of the fit to the real one."""

    space: FormulaSpace
    stages: int
    series: np.ndarray  # for each residual, the run of measurements that it is in
    fingerprint: Any  # all that a refit depends on, by which a checkpoint knows the task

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
    """Only numbers come back from a job: families are told apart by identity, which copies lose."""

    def __init__(self, task: SearchTask) -> None:
        self._work = partial(_refit, task)  # the same for every batch, so that it is sent once

    def __call__(self, jobs: Sequence[RefitJob]) -> Iterator[FormulaFit | None]:
        items = [job._replace(near=job.near and _bare(job.near)) for job in jobs]
        for job, found in zip(jobs, share_out(self._work, items)):
            yield found and _dressed(job.formula, *found)


@np.errstate(all="ignore")
def _refit(
    task: SearchTask, job: RefitJob
) -> tuple[FormulaFit, list[list[tuple[float, ...]]]] | None:
    cache.folder()
    formula, near = job.formula, job.near
    for stage in job.through:
        if near and (fit := task.refit(formula, near, stage, near.length + 100)):
            formula, near = fit.formula, fit
    if (fit := task.refit(formula, near, job.stage, job.rival)) is None:
        return None
    return _bare(fit), [[f.coordinates for f in term.factors] for term in fit.formula.terms]


def _bare(fit: FormulaFit) -> FormulaFit:
    return fit._replace(formula=fit.formula._replace(terms=()))


def _dressed(
    like: Formula, bare: FormulaFit, coordinates: list[list[tuple[float, ...]]]
) -> FormulaFit:
    terms = tuple(
        term._replace(factors=tuple(Factor(f.family, new) for f, new in zip(term.factors, own)))
        for term, own in zip(like.terms, coordinates)
    )
    return bare._replace(formula=bare.formula._replace(terms=terms))
