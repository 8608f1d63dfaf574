"""A problem with only some of its observations, which reuses the compiled programs."""

from dataclasses import replace

import numpy as np

from hybridmodels.simulation.batches import Bucket

from .problem import Problem


def restricted(problem: Problem, kept: np.ndarray) -> Problem:
    """The problem as if only the observations in the mask `kept` had been made.

    Unlike with a weight of 0, no experiment is solved beyond the last that it keeps. So the rest
    cost no time, and cannot make a solve fail. Unknowns that no experiment needs any more are held.
    """
    old, unknowns = problem.observations, problem.unknowns
    by_bucket = np.split(kept, np.cumsum([len(places) for places in old.mean_at])[:-1])

    def kept_places(places: list[np.ndarray]) -> list[np.ndarray]:
        return [own[mask] for own, mask in zip(places, by_bucket)]

    new = old.take(np.flatnonzero(kept))._replace(
        mean_at=kept_places(old.mean_at),
        sigma_at=None if old.sigma_at is None else kept_places(old.sigma_at),
    )
    ends = np.zeros(len(problem.data))
    np.maximum.at(ends, new.experiment, problem.data.time[new.row])
    buckets = [
        _shortened(bucket, ends[bucket.experiments], places)
        for bucket, places in zip(problem.program.buckets, new.mean_at)
    ]
    idle = np.zeros(len(unknowns), bool)
    unknowns.split(idle)[1][:] = np.bincount(new.experiment, minlength=len(ends))[:, None] == 0
    idle[unknowns.noise_sds] = ~np.isin(np.arange(len(unknowns.noise_sds)), new.noise_sd)
    if ties := unknowns.ties:
        idle[np.setdiff1d(ties.typical_at, ties.typical_at[new.experiment])] = True
    program = replace(problem.program, buckets=buckets)
    return replace(problem, observations=new, program=program).holding(idle)


def _shortened(bucket: Bucket, ends: np.ndarray, places: np.ndarray) -> Bucket:
    """With each experiment stopped at its end, and only the samples with these outputs wanted."""
    batch = bucket.batch
    is_read = np.zeros(batch.wanted.shape, bool)
    is_read.ravel()[places] = True
    wanted = batch.wanted & is_read.any(axis=-1, keepdims=True)
    ts = np.minimum(batch.ts, ends[:, None])
    return bucket._replace(batch=batch._replace(ts=ts, wanted=wanted))
