"""One run whose conditions are JAX values, so that it can be differentiated by any of them.

A `Program` solves a table whose inputs are fixed. Here the inputs, the doses and the times are
arguments: for recipes, for endpoints, and for `Fit.function`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate, compress, pairwise
from math import prod
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from hybridmodels.data import DataError
from hybridmodels.expressions import Call, Expr, Name, is_call, nodes
from hybridmodels.models.dependencies import inputs_of
from hybridmodels.models.values import Values
from hybridmodels.runtime import unstable
from hybridmodels.solvers.schedule import Schedule
from hybridmodels.solvers.sensitivities import push_forward
from hybridmodels.solvers.solver import Solver
from hybridmodels.solvers.status import SolveError, SolveOutcome, Status, Variant, describe

from .batches import Batch, BatchLayout, dose_arrays
from .columns import Columns
from .compiler import TOLERANCES, Compiler
from .dose_tables import DoseArrays, has_last_dose, most_repeats, read_doses
from .inputs import read_input
from .kelvin import check_temperatures
from .outputs import MOST_FIRINGS, firing_times
from .regimens import given_doses

_MOST_LANDMARKS = 48
_BEYOND = 4  # times its length: how far a run can go on if its doses never end


class Course(NamedTuple):
    """An input that changes in time. Padding lies at an infinite time."""

    times: Any
    values: Any


class Conditions(NamedTuple):
    """What an experimenter sets in one run."""

    constant: dict[str, Any]
    varying: dict[str, Course]
    doses: tuple[DoseArrays, ...]


class Setting(NamedTuple):
    """All numbers of one run."""

    shared: Any
    local: Any
    conditions: Conditions


class Directions(NamedTuple):
    """By what a run is differentiated."""

    moving: tuple[bool, ...]  # for each leaf of a `Setting`
    matrix: np.ndarray  # a row for each direction, about as long as what it moves is large
    reverse: bool = False


def conditions_of(columns: Columns, outputs: Sequence[Expr], ends: np.ndarray) -> list[Conditions]:
    """Those of each experiment, all of one shape. Repeated doses go on to the times `ends`."""
    data, dependencies, model = columns.data, columns.dependencies, columns.model
    if model.equations:
        check_temperatures(model.equations, columns)
    constant, varying, everyone = {}, {}, np.arange(len(data))
    for name in inputs_read(columns, outputs):
        each = read_input(columns, name)
        if (values := each.constants()) is not None:
            constant[name] = values
            continue
        courses = list(map(each.course, everyone.tolist()))
        width = max(len(times) for times, _ in courses)
        varying[name] = Course(
            np.array([np.append(t, np.full(width - len(t), np.inf)) for t, _ in courses]),
            np.array([np.pad(x, (0, width - len(x)), "edge") for _, x in courses]),
        )
    check_may_vary(dependencies.as_constants, varying)
    doses = tuple(
        dose_arrays(
            dose.column and read_doses(columns, dose),
            dose.period and most_repeats(columns, dose, ends),
            everyone,
            len(data),
        )
        for dose in model.doses
    )
    leaves, structure = jax.tree.flatten(Conditions(constant, varying, doses))
    return [structure.unflatten([leaf[i] for leaf in leaves]) for i in everyone]


def conditions_and_reach(
    columns: Columns, outputs: Sequence[Expr], ends: np.ndarray
) -> tuple[list[Conditions], np.ndarray]:
    """As `conditions_of`, with the time up to which each can be solved.

    That has no limit, unless doses are repeated for ever: their number fixes the arrays.
    """
    if not all(has_last_dose(columns, dose) for dose in columns.model.doses):
        return conditions_of(columns, outputs, _BEYOND * ends), _BEYOND * ends
    endless = np.full(len(ends), np.inf)
    return conditions_of(columns, outputs, endless), endless


def inputs_read(columns: Columns, outputs: Sequence[Expr]) -> list[str]:
    """The inputs that the states and these outputs depend on, without the columns of doses."""
    dependencies = columns.dependencies
    return sorted(filter(dependencies.is_input, dependencies.solving)) + inputs_of(
        dependencies, outputs
    )


def check_may_vary(read_once: frozenset[str], varying: Sequence[str] | dict[str, Any]) -> None:
    for name in read_once.intersection(varying):
        raise DataError(
            f"{name!r} changes in time, so covariates[{name!r}] has no one value. Read "
            f"args[{name!r}] inside the vector field that solver.solve is given."
        )


def _straight_pieces(course: Course, held: bool, anchors: Array) -> Array:
    """For each anchor, the time, value and slope of the piece that holds from there on."""
    times, values = map(jnp.asarray, course)
    after = jnp.searchsorted(lax.stop_gradient(times), anchors, "right", method="compare_all")
    if held:
        zero = jnp.zeros(anchors.shape)
        return jnp.stack([zero, jnp.append(0.0, values)[after], zero], axis=1)
    is_real = jnp.isfinite(times)
    times = jnp.where(is_real, times, 0.0)
    slopes = jnp.diff(values) / jnp.where(is_real[1:], jnp.diff(times), jnp.inf)
    last = jnp.maximum(after - 1, 0)
    return jnp.stack([times[last], values[last], jnp.pad(slopes, 1)[after]], axis=1)


@dataclass(frozen=True, eq=False)
class Run:
    """A model's outputs under any `Setting` of the same shapes as `like`."""

    columns: Columns
    values: Values
    solver: Solver
    outputs: tuple[Expr, ...]
    like: Setting
    held: frozenset[str]
    """The varying inputs that keep their last value."""
    _compiled: dict[Any, Callable[..., Array]] = field(default_factory=dict, init=False)

    @cached_property
    def compiler(self) -> Compiler:
        dependencies, (constant, varying, _) = self.columns.dependencies, self.like.conditions
        measuring = frozenset().union(*map(dependencies.measuring, self.outputs))
        layout = BatchLayout(
            self.outputs,
            tuple(sorted(constant)),
            tuple(sorted(varying)),
            tuple(sorted(varying)) if measuring & varying.keys() else (),
            dependencies.offered,
            dependencies.code,
        )
        return Compiler(self.columns.model, self.values, layout, self.solver)

    # In JAX.

    def _inputs(self, conditions: Conditions) -> Schedule:
        names = self.compiler.layout.varying
        if not names:
            return Schedule(conditions.constant)
        courses = [conditions.varying[name] for name in names]
        knots = jnp.concatenate([course.times for course in courses])
        if len(courses) > 1:
            knots = knots[jnp.argsort(lax.stop_gradient(knots))]
        # No rate is to see what held before the start: its derivatives may not be numbers.
        anchors = jnp.maximum(jnp.append(0.0, lax.stop_gradient(knots)), 0.0)
        each = [_straight_pieces(x, name in self.held, anchors) for name, x in zip(names, courses)]
        knots = jnp.where(knots < 0, 0.0, knots)
        return Schedule(conditions.constant, names, knots, jnp.stack(each, axis=-1))

    def _batch(self, conditions: Conditions, ts: Array) -> Batch:
        layout, inputs = self.compiler.layout, self._inputs(conditions)
        at_samples = jax.vmap(lambda t: inputs.varying_at(t, inputs.piece_at(t)))
        return Batch(
            ts=ts,
            stop=None,
            wanted=np.ones((len(ts), len(self.outputs)), bool),
            constant=jnp.array([conditions.constant[name] for name in layout.constant], float),
            per_sample=at_samples(ts) if layout.per_sample else None,
            knots=inputs.knots,
            pieces=inputs.pieces,
            doses=conditions.doses,
        )

    def traced(
        self,
        setting: Setting,
        ts: Array,
        tolerances: Array,
        fixed: Sequence[Any],
        variant: Variant | None,
        reverse: bool = False,
    ) -> tuple[Array, Array]:
        """The outputs at the sorted times `ts`, and the `SolveOutcome` as an array."""
        batch = self._batch(setting.conditions, ts)
        return self.compiler.experiment(
            setting.shared,
            setting.local,
            fixed,
            batch,
            tolerances,
            variant=variant,
            reverse=reverse,
        )

    @cached_property
    def _switch_times(self) -> list[Expr]:
        """What the equations compare `t` with, where that has one value in a run."""
        system = self.columns.model.equations
        if system is None:
            return []
        known = {*system.constants, *system.definitions, *self.like.conditions.constant}
        tests = (
            x for e in system.expressions() for x in nodes(e) if is_call(x, "<", "<=", ">", ">=")
        )
        sides = (
            side for x in tests if isinstance(x, Call) and Name("t") in x.args for side in x.args
        )
        return [x for x in dict.fromkeys(sides) if system.depends(x) <= known]

    def _event_times(self, setting: Setting, fixed: Sequence[Any]) -> Array:
        model, inputs = self.columns.model, self._inputs(setting.conditions)
        found = [jnp.zeros(0) if inputs.knots is None else inputs.knots]
        unread = dict.fromkeys(self.compiler.layout.unread, np.float64("nan"))
        inputs = inputs._replace(constant=unread | inputs.constant)
        predictors = self.values.skeleton.build(setting.shared, setting.local, fixed)
        if self._switch_times:
            found += map(
                jnp.ravel,
                model.evaluate(self._switch_times, predictors, 0.0, None, inputs.constant),
            )
        if model.doses:
            batch = self._batch(setting.conditions, jnp.zeros(1))
            for given in given_doses(model, predictors, batch, inputs):
                found.append(given.times)
                found += [] if given.durations is None else [given.times + given.durations]
        return jnp.concatenate(found)

    # On flat arrays.

    def flat(self, setting: Setting) -> np.ndarray:
        return np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(setting)], dtype=float)

    @cached_property
    def _shapes(self) -> list[tuple[int, ...]]:
        return list(map(np.shape, jax.tree.leaves(self.like)))

    def directions(self, rows: np.ndarray, reverse: bool = False) -> Directions:
        """From changes of a `flat` setting. They may stop short of its end."""
        sizes = list(map(prod, self._shapes))
        rows = np.pad(rows, ((0, 0), (0, sum(sizes) - rows.shape[1])))
        moving = tuple(bool(x.any()) for x in np.split(rows, np.cumsum(sizes)[:-1], axis=1))
        return Directions(moving, rows[:, np.repeat(moving, sizes)], reverse)

    def moved(self, numbers: np.ndarray, directions: Directions, step: np.ndarray) -> np.ndarray:
        """The `flat` setting after so long a step along each direction."""
        found = numbers.copy()
        found[np.repeat(directions.moving, list(map(prod, self._shapes)))] += (
            step @ directions.matrix
        )
        return found

    @property
    def has_events(self) -> bool:
        return bool(
            self.like.conditions.varying or self.like.conditions.doses or self._switch_times
        )

    def events(self, numbers: np.ndarray, directions: Directions) -> np.ndarray:
        """The times at which something may jump or bend, each with its derivatives."""
        if not self.has_events:
            return np.zeros((0, 1 + len(directions.matrix)))
        row = np.append(np.zeros(TOLERANCES), numbers)
        found = self._call(None, row, directions._replace(reverse=False))[3:]
        return found.reshape(-1, 1 + len(directions.matrix))

    def landmarks(self, width: int) -> np.ndarray:
        """Times of the table, as fixed events: a formula in `t` may do anything between others."""
        dependencies = self.columns.dependencies
        read = dependencies.solving.union(*map(dependencies.measuring, self.outputs))
        times = np.unique(self.columns.data.time) if "t" in read else np.zeros(0)
        times = times[times > 0][:: 1 + len(times) // _MOST_LANDMARKS]
        return np.pad(times[:, None], ((0, 0), (0, width - 1)))

    def __call__(self, numbers: np.ndarray, directions: Directions, ts: np.ndarray) -> np.ndarray:
        """`(times, outputs, 1 + directions)`. A failure raises `SolveError`."""
        return self._solved(numbers, directions, ts, False).reshape(len(ts), len(self.outputs), -1)

    def firings(self, numbers: np.ndarray, directions: Directions, end: float) -> np.ndarray:
        """The times up to `end` at which `when` statements fire, each with its derivatives."""
        found = self._solved(numbers, directions._replace(reverse=False), np.array([end]), True)
        found = found.reshape(MOST_FIRINGS, -1)
        if np.isfinite(found[-1, 0]):
            raise SolveError(
                f"Events fire {MOST_FIRINGS:,} times by t = {found[-1, 0]:.6g}, which is too often "
                "for a peak, an area or a limit along the run. Take a shorter time."
            )
        return found[np.isfinite(found[:, 0])]

    def _solved(
        self, numbers: np.ndarray, directions: Directions, ts: np.ndarray, firings: bool
    ) -> np.ndarray:
        """The outputs or the `firings`, as a flat array, from the first variant that succeeds."""
        if self.solver.calculus != "ode":
            raise SolveError(f"That needs the calculus 'ode', not {self.solver.calculus!r}.")
        row = np.concatenate([(self.solver.rtol, self.solver.max_steps, 0), numbers, ts])
        variant = Variant.FAST
        while True:
            found = self._call(variant, row, directions, firings)
            outcome = SolveOutcome(*found[:3].tolist())
            if outcome.status == Status.SOLVED:
                return found[3:]
            if (needed := variant.after(outcome.status, retry=True)) == variant:
                raise SolveError(f"The solve failed {describe(outcome)}.")
            variant = needed

    def _call(
        self,
        variant: Variant | None,
        row: np.ndarray,
        directions: Directions,
        firings: bool = False,
    ) -> np.ndarray:
        """Call the program of this variant; without one, that for the times of events."""
        moving, matrix, reverse = directions
        key, args = (variant, firings, moving, reverse, len(row), len(matrix)), [row, matrix]
        args += self.values.fixed
        if key not in self._compiled:
            structure = jax.tree.structure(self.like), tuple(self._shapes), tuple(sorted(self.held))

            def program(reverse: bool) -> Callable[..., Array]:
                return lambda *args: self._trace(variant, firings, moving, reverse, *args)

            fast = variant is None or Variant.STIFF not in variant
            description = "run", structure, variant, firings, moving
            self._compiled[key] = self.compiler.program(description, program, args, reverse, fast)
        try:
            return np.asarray(self._compiled[key](*args))
        except unstable.ERRORS_AT_RUN_TIME as error:
            if not unstable.raised_in_callback(error):
                raise
            return np.array([Status.RAISED, np.nan, 0])

    def _trace(
        self,
        variant: Variant | None,
        firings: bool,
        moving: tuple[bool, ...],
        reverse: bool,
        row: Array,
        matrix: Array,
        *fixed: Array,
    ) -> Array:
        """The outcome, and then the values with their derivatives, as one flat array."""

        def as_leaves(numbers: Array, shapes: Sequence[tuple[int, ...]]) -> list[Array]:
            spans = pairwise(accumulate(map(prod, shapes), initial=0))
            head = numbers.shape[:-1]
            return [numbers[..., a:b].reshape(*head, *x) for (a, b), x in zip(spans, shapes)]

        size = sum(map(prod, self._shapes))
        tolerances, numbers, ts = jnp.split(row, [TOLERANCES, TOLERANCES + size])
        leaves = as_leaves(numbers, self._shapes)
        at = list(compress(leaves, moving))
        along = as_leaves(matrix, list(compress(self._shapes, moving)))

        def solve(*changed: Array) -> tuple[Array, Array]:
            new = iter(changed)
            own = [next(new) if moves else leaf for leaf, moves in zip(leaves, moving)]
            setting = jax.tree.structure(self.like).unflatten(own)
            if variant is None:
                return self._event_times(setting, fixed), jnp.zeros(3)
            if firings:
                predictors = self.values.skeleton.build(setting.shared, setting.local, fixed)
                model, layout = self.columns.model, self.compiler.layout
                batch = self._batch(setting.conditions, ts)
                return firing_times(
                    model, layout, self.solver, predictors, batch, tolerances, variant
                )
            return self.traced(setting, ts, tolerances, fixed, variant, reverse)

        def after(step: Array) -> tuple[Array, tuple[Array, Array]]:
            found = solve(*(x + jnp.tensordot(step, d, 1) for x, d in zip(at, along)))
            return found[0], found

        if not at:
            value, outcome = solve()
            slopes = jnp.zeros((*value.shape, len(matrix)))
        elif reverse:
            slopes, (value, outcome) = jax.jacrev(after, has_aux=True)(jnp.zeros(len(matrix)))
        else:
            value, slopes, outcome = push_forward(solve, tuple(at), tuple(along))
            slopes = jnp.moveaxis(slopes, 0, -1)
        return jnp.append(outcome, jnp.concatenate([value[..., None], slopes], axis=-1))
