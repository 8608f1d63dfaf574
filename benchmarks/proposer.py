"""Score the proposer on its frozen test sets, through the refits of `discover`.

python benchmarks/proposer.py                        # the weights in the package
python benchmarks/proposer.py RUN/untrained.npz RUN/curriculum.npz --samples 1 --samples 32
python benchmarks/proposer.py --method search --samples 32     # or both, or truth
"""

import time
from pathlib import Path
from typing import Annotated

import numpy as np
import proposer_tasks
import typer

import hybridmodels as hm
from hybridmodels.api.formulas import Discovery
from hybridmodels.discovery.methods import CandidateSource
from hybridmodels.discovery.proposer.constants import Translator, fitted
from hybridmodels.discovery.proposer.proposals import Sampling
from hybridmodels.discovery.search.budget import Budget
from hybridmodels.discovery.search.rounds import FormulaSearch
from hybridmodels.discovery.tasks.roles import Roles
from hybridmodels.discovery.tasks.systems import find_equations, find_relation
from hybridmodels.runtime.workers import serial_algebra


class Truth:
    """In the place of a method, it proposes the true structure: the ceiling for any method."""

    def __init__(self, task):
        self.sketches = [proposer_tasks.structure(task, text) for text in task["structure"]]

    def search(self, task, budget, admit):
        translator, order = Translator(task.space), range(len(task.space.variables))

        def propose(response, regression, group):
            i = group[0].index(1)
            terms = translator.terms(self.sketches[i], i, order)
            fit = terms and fitted(regression, terms)
            return [(regression.score(fit), fit.terms)] if fit else []

        return FormulaSearch(task, budget, admit, propose, screen=False)


def answer(task, method):
    """The first candidate. `hm.discover` does the same, with 32 samples, mixed."""
    data = hm.read_data({name: np.array(column) for name, column in task["table"].items()})
    roles, order = Roles(tuple(task["truth"]), tuple(task["unseen"]["inputs"]), ()), task["order"]
    with serial_algebra():
        if order:
            found = find_equations(data, roles, order, False, (), Budget(), method)
        else:
            found = find_relation(data, roles, (), Budget(), method)
    return next(
        iter(Discovery(found, "equations", derivatives=order > 0).to_dict()["candidates"]), None
    )


def main(
    weights: Annotated[list[Path] | None, typer.Argument()] = None,
    samples: Annotated[list[int] | None, typer.Option(help="1 and 32 by default.")] = None,
    tier: Annotated[list[str] | None, typer.Option(help="All by default.")] = None,
    method: str = "proposer",
    mixed: Annotated[
        bool, typer.Option(help="Mix the terms of samples, as discover does.")
    ] = False,
    tasks: Path = proposer_tasks.FROZEN,
    misses: Annotated[bool, typer.Option(help="Show the tasks that were not solved.")] = False,
):
    everything = proposer_tasks.read(tasks)
    for file in weights or [None]:
        for name in tier or proposer_tasks.TIERS:
            chosen = [task for task in everything if task["tier"] == name]
            for count in samples or (1, 32):
                began = time.process_time()
                how = method != "truth" and CandidateSource(method, Sampling(file, 0, count, mixed))
                answers = [answer(task, how or Truth(task)) for task in chosen]
                seconds = (time.process_time() - began) / len(chosen)
                scores = list(map(proposer_tasks.score, chosen, answers))
                correct, exact = np.mean(scores, 0)
                print(
                    f"{file.stem if file else method}, {name}, {count} samples: {correct:.1%} "
                    f"correct, {exact:.1%} exact, of {len(chosen)}; {seconds:.2f} s of CPU each",
                    flush=True,
                )
                for task, found, (right, _) in zip(chosen, answers, scores):
                    if misses and not right:
                        print(" ", task["truth"], "\n   ", found and found["equations"])


if __name__ == "__main__":
    typer.run(main)
