"""How good a circuit is: fit its constants, then simulate a run that it has not seen."""

import contextlib
from collections.abc import Sequence

import numpy as np

from hybridmodels.discovery.library.forms import Variable
from hybridmodels.discovery.library.formula_space import FormulaSpace
from hybridmodels.discovery.library.interpreter import TooLong
from hybridmodels.discovery.library.terms import Formula
from hybridmodels.discovery.proposer.constants import Translator, fitted
from hybridmodels.discovery.proposer.sketches import Sketch, sketch_of
from hybridmodels.discovery.proposer.words import VARIABLES, Words
from hybridmodels.discovery.search.regression import Regression, Response

from .simulation import Simulation, program_for, simulate, timeline_for
from .tasks import Example

_DIGITS = 4  # of 1 - R^2, beyond which nothing more is gained
_PER_CONSTANT, _PER_WORD = 0.02, 0.001  # a constant must gain 17% in error; words only break ties


class Judge:
    """Rewards for one task, from 0 to 1. The other states of a system follow their true paths."""

    def __init__(self, task: Example) -> None:
        self.task, self.order = task, task.view.order
        self.known: dict[Sketch, float] = {}
        variables = [Variable(name, x.min(), x.max()) for name, x in zip(VARIABLES, task.points)]
        weights = task.view.weights / np.linalg.norm(task.view.weights @ task.rates)
        response = Response(task.points, task.rates[None], weights[None], np.zeros(len(weights)))
        space = FormulaSpace(variables, 1, ())
        self.translator, self.regression = (
            Translator(space),
            Regression(space, response, space.axes),
        )
        self.timeline = timeline_for(task.unseen_time, task.unseen[self.order : -1].T, [0], 64)

    def fit(self, sketch: Sketch) -> Formula | None:
        """The sketch with constants that fit the task's rates, if there are any."""
        terms = self.translator.terms(sketch, 0, range(len(self.task.points)))
        fit = fitted(self.regression, terms) if terms else None
        return Formula(fit.terms, tuple(fit.coefficients.tolist())) if fit else None

    def job(self, formula: Formula) -> Simulation:
        """The formula in the run that was not seen."""
        program = program_for(formula, 1, self.order, len(self.task.points))
        return Simulation(
            program, formula.constants, self.timeline, self.task.unseen[None, : self.order, 0]
        )

    def note(self, sketch: Sketch, formula: Formula, predicted: np.ndarray) -> None:
        """Keep the reward of a sketch, from its prediction of the run that was not seen."""
        truth = self.task.unseen[0 if self.order else -1]
        missed = np.mean((predicted[: len(truth)] - truth) ** 2) / truth.var()
        fidelity = min(-np.log10(missed) / _DIGITS, 1.0) if missed < 1 else 0.0
        self.known[sketch] = fidelity - _PER_CONSTANT * len(formula.constants)


@np.errstate(all="ignore")
def rewards(judges: Sequence[Judge], circuits: Sequence[Sequence[Words]]) -> np.ndarray:
    """A row for each judge's circuits. One that cannot be fitted or solved gets 0."""
    waiting, jobs = [], []
    for judge, own in zip(judges, circuits):
        for sketch in map(sketch_of, own):
            if sketch in judge.known:
                continue
            judge.known[sketch] = 0.0
            formula = judge.fit(sketch)
            if formula and judge.order:
                with contextlib.suppress(TooLong):
                    jobs.append(judge.job(formula))
                    waiting.append((judge, sketch, formula))
            elif formula:
                judge.note(sketch, formula, formula.at(judge.task.unseen[:-1], 1)[0])
    for (judge, sketch, formula), path in zip(waiting, simulate(jobs)):
        if path is not None:
            judge.note(sketch, formula, path[:, 0])
    table = [
        [judge.known[sketch_of(words)] - _PER_WORD * len(words) for words in own]
        for judge, own in zip(judges, circuits)
    ]
    return np.maximum(table, 0.0)
