"""Endless training data: random systems, measured with noise, at irregular times, in any units."""

import math
from collections import defaultdict
from random import Random
from typing import Any, NamedTuple

import numpy as np

from hybridmodels.discovery.library.interpreter import TooLong
from hybridmodels.discovery.library.terms import Formula
from hybridmodels.discovery.proposer.embedding import View, embed, own_first, view_of
from hybridmodels.discovery.proposer.sketches import circuit_of, sketch_of_terms
from hybridmodels.discovery.proposer.words import LENGTH, Words
from hybridmodels.discovery.tasks.splines import smooth_rows

from .random_systems import REACH, SystemKind, draw_constants, draw_kind, draw_terms
from .simulation import Simulation, program_for, simulate, timeline_for

CHECK = 48  # stops in the run that is never measured
_DRAWS = 3  # of constants, for each structure
_FAINTEST = 0.03  # the share of a rate that each term must explain and no other can


class RunDesign(NamedTuple):
    """The runs of one batch, end to end. The last is for checking only."""

    time: np.ndarray
    offsets: np.ndarray
    inputs: np.ndarray  # (stops, inputs)

    @property
    def runs(self) -> list[slice]:
        return list(map(slice, self.offsets[:-2], self.offsets[1:-1]))

    @property
    def seen(self) -> int:
        return int(self.offsets[-2])


class DrawnSystem(NamedTuple):
    formula: Formula
    points: np.ndarray  # (variables, stops), without noise
    clear: list[int]  # the equations in which every term leaves a mark


class Example(NamedTuple):
    """One equation, with its own state first. `unseen` has the variables, then their rate."""

    tokens: np.ndarray
    circuit: Words
    view: View
    points: np.ndarray
    rates: np.ndarray
    unseen: np.ndarray
    unseen_time: np.ndarray


def draw_design(rng: np.random.Generator, kind: SystemKind, runs: int, samples: int) -> RunDesign:
    """Random sample times, crowded early or jittered, and inputs that are steady or wave."""
    span = math.exp(rng.uniform(*np.log((5, 14) if kind.order == 2 else (2.5, 12))))
    crowding, jitter = rng.choice([1.0, 1.0, 1.3, 1.7]), rng.choice([0.0, 0.4, 0.8])
    places = np.arange(samples) + jitter * rng.uniform(-0.5, 0.5, (runs, samples))
    places = (places - places[:, :1]) / np.ptp(places, axis=1, keepdims=True)
    times = [*places ** (crowding if kind.order == 1 else 1.0), np.linspace(0, 1, CHECK)]
    steady = runs > 2 and rng.random() < 0.4

    def drive(time: np.ndarray) -> np.ndarray:
        if not kind.order:
            return rng.uniform(-1, 1, len(time))
        speeds, phases = rng.uniform(2, 12, (2, 1)), rng.uniform(0, 2 * np.pi, (2, 1))
        return rng.uniform(-1, 1) + 0 * time if steady else np.sin(speeds * time + phases).mean(0)

    time = span * np.concatenate(times)
    swing = np.array([np.concatenate([*map(drive, times)]) for _ in range(kind.inputs)])
    inputs = kind.low + (REACH - kind.low) * (swing.reshape(-1, len(time)).T + 1) / 2
    return RunDesign(time, np.cumsum([0, *map(len, times)]), inputs)


@np.errstate(all="ignore")
def draw_systems(
    rng: np.random.Generator, kind: SystemKind, design: RunDesign, count: int
) -> list[DrawnSystem]:
    """Of `count` structures, the draws that stay bounded, move, and have a clear equation."""
    python, formulas, jobs = Random(int(rng.integers(2**62))), [], []
    timeline = timeline_for(design.time, design.inputs, design.offsets[:-1], 256)
    for _ in range(count):
        terms = draw_terms(python, kind)
        drawn = [draw_constants(python, kind, terms) for _ in range(_DRAWS)]
        if kind.order:
            try:
                program = program_for(drawn[0], kind.equations, kind.order, kind.variables)
            except TooLong:
                continue
            starts = rng.uniform(kind.low, REACH, (_DRAWS, len(design.offsets) - 1, kind.states))
            if kind.stage == "kinetic" and rng.random() < 0.3:  # products start from nothing
                starts[..., 1:] *= rng.random(kind.states - 1) < 0.5
            jobs += [Simulation(program, f.constants, timeline, x) for f, x in zip(drawn, starts)]
        formulas += drawn
    paths = simulate(jobs) if kind.order else [design.inputs[:, :0]] * len(formulas)
    systems = []
    for formula, path in zip(formulas, paths):
        if path is None or not _is_tame(path[: len(design.time)], kind, design):
            continue
        points = np.hstack([path[: len(design.time)], design.inputs]).T
        points = np.maximum(points, 0.0) if kind.amounts else points
        clear = _clear_equations(formula, points, kind, design)
        if clear:
            systems.append(DrawnSystem(formula, points, clear))
    return systems


def _is_tame(path: np.ndarray, kind: SystemKind, design: RunDesign) -> bool:
    """Whether it is bounded, and sampled closely enough to be followed."""
    if not kind.order:
        return True
    if not np.abs(path).max() < 8 * REACH or (kind.amounts and path.min() < -1e-4):
        return False
    jumps = np.abs(np.diff(path, axis=0))
    jumps[design.offsets[1:-1] - 1] = 0.0
    return bool(np.all(jumps.max(0) < 0.4 * np.ptp(path, axis=0)))


def _clear_equations(
    formula: Formula, points: np.ndarray, kind: SystemKind, design: RunDesign
) -> list[int]:
    """Those whose state moves, and in which each term explains a part that no other can."""
    values, clear = [term.at(points) for term in formula.terms], []
    for i in range(kind.equations):
        parts: dict[object, Any] = defaultdict(float)
        for term, coefficient, value in zip(*formula, values):
            if term.direction[i]:
                parts[term.shape] += term.direction[i] * coefficient * value
        columns = np.reshape([*parts.values()], (len(parts), points.shape[1]))
        rate = columns.sum(0)
        shown = points[i] if kind.order else rate
        moves = shown[design.seen :].std() > 0.05 * np.abs(shown).max()
        if not (parts and moves and np.isfinite(rate @ rate)):
            continue
        columns = columns[:, : design.seen] / np.linalg.norm(rate[: design.seen])
        gram = columns @ columns.T + 1e-9 * np.eye(len(columns))
        if np.isfinite(gram).all() and np.diag(np.linalg.pinv(gram)).max() < _FAINTEST**-2:
            clear.append(i)
    return clear


def draw_units(
    rng: np.random.Generator, kind: SystemKind, formula: Formula
) -> tuple[np.ndarray, float]:
    """A unit for each variable, and for time. Forms such as `sin(x)` fix their variables' units."""
    units = np.exp(rng.normal(0, rng.choice([0.3, 3.0]), kind.variables + 1))
    families = [factor.family for term in formula.terms for factor in term.factors]
    if any(not family.constants and family.form.text[:3] in ("sin", "cos") for family in families):
        units[:] = 1.0
    if kind.order == 2:
        units[kind.equations : kind.states] = units[: kind.equations] / units[-1]
    return units[:-1], float(units[-1])


def with_noise(rng: np.random.Generator, values: np.ndarray, level: float) -> np.ndarray:
    """Noise in proportion to each value, or to each row's standard deviation."""
    size = np.abs(values) if rng.random() < 0.5 else values.std(-1, keepdims=True)
    return values + level * size * rng.standard_normal(values.shape)


@np.errstate(all="ignore")
def draw_tasks(rng: np.random.Generator, stage: str, structures: int = 21) -> list[Example]:
    """The clear equations of one batch of systems, which share their times."""
    kind = draw_kind(Random(int(rng.integers(2**62))), stage)
    order, equations = kind.order, kind.equations
    runs = int(rng.choice([1, 2, 3, 4, 5, 6], p=[0.22, 0.15, 0.28, 0.1, 0.15, 0.1]))
    least = max(12 * max(order, 1), 30 // runs * (equations > 1))
    samples = round(math.exp(rng.uniform(np.log(least), np.log(min(200 // runs, 150)))))
    design = draw_design(rng, kind, runs, samples)
    systems = draw_systems(rng, kind, design, structures)
    if not systems:
        return []
    seen, view = design.seen, view_of(design.time, design.runs, order)
    clean = np.array([system.points for system in systems])
    truth = np.array([system.formula.at(system.points, equations) for system in systems])
    levels = np.exp(rng.uniform(np.log(1e-3), np.log(0.06), len(systems)))
    levels[rng.random(len(systems)) < 0.12] = 1e-6
    measured = (clean[:, :equations] if order else truth)[..., :seen]
    noisy = np.array([with_noise(rng, *pair) for pair in zip(measured, levels)])
    points, rates, noise = clean[..., :seen].copy(), noisy, np.zeros(noisy.shape[:2])
    if order:
        curves, noise = smooth_rows(design.time[:seen], design.runs, noisy.reshape(-1, seen))
        curves = curves.reshape(3, *noisy.shape)
        points[:, : kind.states], rates = np.hstack(list(curves[:order])), curves[order]
        points = np.maximum(points, 0.0) if kind.amounts else points
        noise = noise.reshape(noisy.shape[:2]) / np.abs(noisy).max(-1)
    rows, noises = [], []
    for n, system in enumerate(systems):
        units, second = draw_units(rng, kind, system.formula)
        for i in system.clear:
            own = own_first(i, equations, order, kind.variables)
            terms = [term for term in system.formula.terms if term.direction[i]]
            circuit, scale = circuit_of(sketch_of_terms(terms, own)), units[own, None]
            if len(circuit) < LENGTH:
                speed = units[i] / second**order
                unseen = np.vstack([clean[n, own, seen:] * scale, truth[n, i, seen:] * speed])
                at_stops = (points[n, own] * scale)[:, view.stops], rates[n, i, view.stops] * speed
                rows.append((circuit, view, *at_stops, unseen, design.time[seen:] * second))
                noises.append(noise[n, i])
    if not rows:
        return []
    points, rates = (np.array([row[k] for row in rows]) for k in (2, 3))
    tokens = embed(view, points, rates, np.array(noises))
    return [Example(own, *row) for own, row in zip(tokens, rows)]
