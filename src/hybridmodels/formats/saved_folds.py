"""Cross-validation by refits in a saved fit. The linearised estimate is worked out again."""

from typing import Any

import numpy as np

from hybridmodels.inference.problem import Problem
from hybridmodels.uncertainty.cross_validation import REFITS, CrossValidation

from .archive import ArchiveReader, ArchiveWriter

_KEY = "cross_validation"


def write_refits(refits: CrossValidation | None, writer: ArchiveWriter) -> dict[str, Any]:
    """The document's entry, if any. For each quantity, arrays by row are put into `writer`."""
    if refits is None:
        return {}
    problem = refits.problem

    def put(part: str, values: np.ndarray) -> dict[str, str]:
        table = np.full((len(problem.noise), len(problem.data.time)), np.nan)
        table[problem.observations.quantity, problem.observations.row] = values
        return {n: writer.put(f"{_KEY}/{part}/{n}", x) for n, x in zip(problem.noise, table)}

    entry = {
        "predicted": put("predicted", refits.predicted),
        "inside": put("inside", refits.inside),
        "folds": refits.folds,
        "failed": dict(refits.failed),
        "unconverged": list(refits.unconverged),
    }
    return {_KEY: entry}


def read_refits(reader: ArchiveReader, problem: Problem) -> CrossValidation | None:
    if (saved := reader.document.get(_KEY)) is None:
        return None

    def get(part: str) -> np.ndarray:
        table = [reader.get(saved[part][name], problem.data.time.shape) for name in problem.noise]
        return np.array(table, float)[problem.observations.quantity, problem.observations.row]

    with reader.checking():
        failed = {name: str(reason) for name, reason in saved["failed"].items()}
        unconverged = list(map(str, saved["unconverged"]))
        predicted, inside, folds = get("predicted"), get("inside"), int(saved["folds"])
        return CrossValidation(problem, REFITS, predicted, inside, folds, failed, unconverged)
