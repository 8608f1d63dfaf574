"""Profiles and resamples in a saved fit. They take long to make, unlike its other intervals."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from hybridmodels.inference.problem import Problem
from hybridmodels.uncertainty.bootstrap import Bootstrap
from hybridmodels.uncertainty.intervals import Estimate
from hybridmodels.uncertainty.profiles import Profile

from .archive import ArchiveReader, ArchiveWriter


def write_intervals(
    profiles: Mapping[str, Profile], resampled: Bootstrap | None, writer: ArchiveWriter
) -> dict[str, Any]:
    """The profiles and the bootstrap as JSON. The resampled values are put into `writer`."""
    found: dict[str, Any] = {"profiles": {name: p.to_dict() for name, p in profiles.items()}}
    if resampled is not None:
        found["bootstrap"] = {
            "by": resampled.by,
            "failed": resampled.failed,
            "names": list(resampled.values),
            "values": writer.put("bootstrap", list(resampled.values.values())),
            "estimates": {name: e.to_dict() for name, e in resampled.estimates.items()},
        }
        if resampled.unknowns is not None:
            found["bootstrap"]["unknowns"] = writer.put("bootstrap unknowns", resampled.unknowns)
    return found


def read_intervals(
    reader: ArchiveReader, problem: Problem
) -> tuple[dict[str, Profile], Bootstrap | None]:
    """The profile likelihoods of a saved fit by constant, and its bootstrap if it has one."""

    def ends(entry: Mapping[str, Any]) -> tuple[float | None, float | None]:
        lower, upper = (None if end is None else float(end) for end in entry["ci95"])
        return lower, upper

    with reader.checking():
        stored = reader.document.get("profiles", {})
        profiles = {
            name: Profile(
                np.array(p["values"], float),
                np.array(p["rise"], float),
                float(p["threshold"]),
                ends(p),
                bool(p["failed"]),
            )
            for name, p in stored.items()
        }
        if (saved := reader.document.get("bootstrap")) is None:
            return profiles, None
        estimates = {
            name: Estimate(float(e["value"]), float(e["se"]), ends(e), True, "bootstrap")
            for name, e in saved["estimates"].items()
        }
        values = dict(zip(saved["names"], reader.get(saved["values"]), strict=True))
        unknowns = None
        if "unknowns" in saved:
            unknowns = reader.get(saved["unknowns"]).reshape(-1, len(problem.unknowns))
        return profiles, Bootstrap(
            str(saved["by"]), values, estimates, int(saved["failed"]), unknowns
        )
