"""The proposer's part in `discover`: sample circuits once, and fit them in each round."""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from os import PathLike
from typing import NamedTuple

import numpy as np

from hybridmodels.discovery.library.terms import Direction, Term, Terms, structure_of
from hybridmodels.discovery.search.regression import (
    PER_CONSTANT,
    Regression,
    Response,
    Scored,
    finite,
)
from hybridmodels.discovery.search.subsets import best_subsets
from hybridmodels.discovery.tasks.odes import Trajectories
from hybridmodels.discovery.tasks.relations import Relation

from .constants import Translator, fitted
from .embedding import View, embed, own_first, view_of
from .network import WEIGHTS, load
from .sampling import write
from .sketches import sketch_of

TEMPERATURE = 1.2  # above 1, since variety counts for more than the likeliest circuit
_MIXTURE_BEAM, _MIXTURES = 40, 3  # the beam's width, and the sums of each size that are tuned
_STEMS = 4  # circuits of each species whose terms may be the rates of reactions


class Sampling(NamedTuple):
    """The first of the `samples` for each equation takes the likeliest word at every step.

    If `mixed`, sums of terms from several samples compete with the samples themselves.
    """

    weights: str | PathLike[str] | None = None
    seed: int = 0
    samples: int = 32
    mixed: bool = True


def _observed(task: Trajectories | Relation) -> tuple[View, np.ndarray, np.ndarray, np.ndarray]:
    """The view, the variables and the rates at its stops, and the noise of each equation."""
    if isinstance(task, Relation):
        view = view_of(np.empty(0), [slice(0, len(task.values))], 0)
        return view, task.points[:, view.stops], task.values[None, view.stops], np.zeros(1)
    smoothed = task.smoothed
    view = view_of(task.courses.time, smoothed.segments, task.courses.order)
    noise = smoothed.noise / (np.abs(smoothed.path).max(0)[: len(smoothed.noise)] + 1e-300)
    return view, smoothed.points(smoothed.path)[:, view.stops], smoothed.rates[view.stops].T, noise


class Proposals:
    """What the network proposes for each equation of a task."""

    @np.errstate(all="ignore")
    def __init__(self, task: Trajectories | Relation, sampling: Sampling) -> None:
        self.space, self._mixed = task.space, sampling.mixed
        view, points, rates, noise = _observed(task)
        orders = [own_first(i, len(rates), view.order, len(points)) for i in range(len(rates))]
        tokens = embed(view, points[np.array(orders)], rates, noise)
        network, rng = load(sampling.weights or WEIGHTS), np.random.default_rng(sampling.seed)
        temperatures = [0.0, *[TEMPERATURE] * (sampling.samples - 1)]
        translator, self._terms = Translator(self.space), []
        for i, order in enumerate(orders):  # one by one, so that all systems share one program
            (circuits,) = write(network, tokens[i, None], len(points), temperatures, rng).circuits
            sketches = dict.fromkeys(map(sketch_of, circuits))
            translated = (translator.terms(sketch, i, order) for sketch in sketches)
            self._terms.append([terms for terms in translated if terms])

    def __call__(
        self, response: Response, regression: Regression, group: Sequence[Direction]
    ) -> Scored:
        """The proposals for a group of directions, fitted in this round's regression."""
        space, whole = self.space, []
        if space.signed:
            whole = _ranked(regression, self._terms[space.axes.index(group[0])])
            sources = whole
        else:
            best = [
                _ranked(Regression(space, response, [axis]), own)[:_STEMS]
                for axis, own in zip(space.axes, self._terms)
            ]
            sources = filter(None, itertools.chain(*itertools.zip_longest(*best)))
        stems: dict[object, Term] = {}
        for _, terms in sources if self._mixed or not space.signed else ():
            stems = {term.shape: term for term in terms} | stems
        fits = filter(None, map(regression.tune, _mixtures(regression, group, stems.values())))
        return _best_first([*whole, *((regression.score(fit), fit.terms) for fit in fits)])


def _best_first(scored: Scored) -> Scored:
    """Sorted by score, with each structure once and none that is ruled out."""
    unique: dict[object, tuple[float, Terms]] = {}
    for pair in sorted((p for p in scored if p[0] < math.inf), key=lambda pair: pair[0]):
        unique.setdefault(structure_of(pair[1]), pair)
    return list(unique.values())


def _ranked(regression: Regression, proposed: Iterable[Terms]) -> Scored:
    """Fit and score formulas, whatever their signs: a species has losses as well as gains."""
    fits = filter(None, (fitted(regression, terms) for terms in proposed))
    return _best_first(
        [
            (float(regression.neg_log_likelihood(f.squares)) + regression.cost(f.terms), f.terms)
            for f in fits
        ]
    )


def _mixtures(
    regression: Regression, group: Sequence[Direction], stems: Iterable[Term]
) -> Iterator[Terms]:
    """The best sums of terms from several circuits. Reactions get their stoichiometry here."""
    space, terms, columns = regression.space, [], []
    for stem in stems:
        possible = space.signed or min(stem.powers) >= 0
        directions = space.directions(stem.powers, group) if possible else ()
        if directions:
            terms += [stem._replace(direction=direction) for direction in directions]
            columns += list(regression.columns_of(finite(stem.at(regression.points)), directions))
    if not terms:
        return
    columns = np.array(columns) / (np.linalg.norm(columns, axis=1, keepdims=True) + 1e-300)
    costs = np.array([space.cost([t]) + PER_CONSTANT * (1 + regression.inner([t])) for t in terms])
    subsets = best_subsets(
        columns,
        regression.target,
        costs,
        regression.neg_log_likelihood,
        space.signed,
        _MIXTURE_BEAM,
    )
    for rows in itertools.islice(subsets, space.most_terms):
        yield from (tuple(terms[i] for i in row) for row in rows[:_MIXTURES])
