"""Predictors that take a learned function's place: to watch it, or to run a formula instead."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from hybridmodels.data import Dataset
from hybridmodels.discovery.library.interpreter import Bytecode, run
from hybridmodels.inference.point import Failure
from hybridmodels.inference.problem import Problem
from hybridmodels.models import Model
from hybridmodels.models.compiled import Compiled
from hybridmodels.predictors import BoundScaler, Frozen, Parameter, unfrozen
from hybridmodels.predictors.bounded import SMOOTH
from hybridmodels.solvers import SolveError, Solver

_MOST_EXPERIMENTS = 48


class Signature(NamedTuple):
    """How a learned function is called, and what it returns."""

    inputs: tuple[str, ...]
    outputs: tuple[str, ...] | tuple[int, ...]  # a dict's keys, or an array's shape


class Visits(NamedTuple):
    """Where a function was evaluated while the experiments were simulated."""

    signature: Signature
    inputs: np.ndarray  # (calls, inputs)
    outputs: np.ndarray  # (calls, outputs)

    def output_names(self, name: str) -> list[str]:
        """For a function of this name: `r`, or `r.key` or `r[0]` for each of several outputs."""
        labels = self.signature.outputs
        if labels and isinstance(labels[0], str):
            return [f"{name}.{key}" for key in labels]
        count = self.outputs.shape[1]
        return [f"{name}[{i}]" for i in range(count)] if count > 1 else [name]


def replace_learned(predictors: Any, change: Callable[[str, Any], Any]) -> Any:
    """Apply `change(name, predictor)` to each module that can be called and is not held fixed."""

    def is_unit(node: Any) -> bool:
        return isinstance(node, eqx.Module) and callable(node)

    def visit(path: Any, node: Any) -> Any:
        if not is_unit(node) or isinstance(node, Parameter | Frozen | BoundScaler):
            return node
        return change(jax.tree_util.keystr(path, simple=True, separator=".") or "rate", node)

    return jax.tree_util.tree_map_with_path(visit, predictors, is_leaf=is_unit)


def _stacked(argument: Any, keys: tuple[str, ...]) -> Array:
    """The inputs along the last axis. They come by name, or as one vector."""
    if isinstance(argument, Mapping):
        return jnp.stack(jnp.broadcast_arrays(*(jnp.asarray(argument[k], float) for k in keys)), -1)
    return jnp.ravel(jnp.asarray(argument, float))


@dataclass(eq=False)
class _Calls:
    """What a `_Watched` function has been given and has returned, a row for each call."""

    signature: Signature | None = None
    rows: list[np.ndarray] = field(default_factory=list)


class _Watched(eqx.Module):
    """A learned function that reports each call, even from inside a compiled solve."""

    inner: Any
    note: Callable[[], _Calls] = eqx.field(static=True)

    def __call__(self, argument: Any) -> Any:
        inner, record = unfrozen(self.inner), self.note()
        result = inner(argument)
        if isinstance(argument, Mapping):
            keys = tuple(getattr(inner, "input_keys", argument))
        else:
            keys = tuple(f"x{i + 1}" for i in range(jnp.size(argument)))
        x = _stacked(argument, keys)
        if isinstance(result, Mapping):
            record.signature, y = Signature(keys, tuple(result)), _stacked(result, tuple(result))
        else:
            record.signature, y = Signature(keys, jnp.shape(result)[x.ndim - 1 :]), result
        x = x.reshape(-1, len(keys))
        both = jnp.hstack([x, jnp.reshape(y, (len(x), -1))])
        jax.debug.callback(lambda both: record.rows.append(np.array(both)), both)
        return result


def visits_of(model: Model, data: Dataset, solver: Solver) -> dict[str, Visits]:
    """Watch the learned functions through one simulation, which works for any `simulate_fn`."""
    records: dict[str, _Calls] = {}

    def watch(name: str, predictor: Any) -> _Watched:
        record = records[name] = _Calls()
        return _Watched(predictor, lambda: record)

    watched = replace(
        model, predictors=replace_learned(model.predictors, watch), compiled=Compiled()
    )
    if not records:
        return {}
    some = np.random.default_rng(0).permutation(len(data))[:_MOST_EXPERIMENTS]
    problem = Problem.build(watched, data.select(data.names[i] for i in sorted(some)), solver)
    prediction = problem.predict(problem.unknowns.start, derivatives=False)
    if isinstance(prediction, Failure):
        raise SolveError(prediction.reason())
    jax.effects_barrier()
    found = {}
    for name, record in records.items():
        if record.signature and record.rows:
            rows = np.vstack(record.rows)
            rows = np.unique(rows[np.isfinite(rows).all(1)], axis=0)
            found[name] = Visits(record.signature, *np.hsplit(rows, [len(record.signature.inputs)]))
    return found


class StandInState(NamedTuple):
    """What a stand-in computes. To probe, its tuning moves bumps and not constants."""

    program: Bytecode
    constants: np.ndarray
    fitting: np.ndarray  # 1, or 0 to probe
    bumps: np.ndarray  # (outputs, nodes, tuning)
    nodes: np.ndarray  # in the coordinates of `warped`
    warp: np.ndarray
    height: np.ndarray  # of a bump, for each output: a share of the value, and a constant


def warped(x: Any, warp: Any, xp: Any = np) -> Any:
    """Coordinates in which the visited inputs spread about evenly over a length of 1."""
    origin, knee, length = warp
    return xp.arcsinh((x - origin) / knee) / length


class StandIn(eqx.Module):
    """Any formula, behind the interface of the function that it replaces.

    It can add a small bump around each node, to show how the measurements would respond to a change
    of the function there.
    """

    tuning: Parameter
    state: Frozen  # of a `StandInState`
    signature: Signature = eqx.field(static=True)

    def __call__(self, argument: Any) -> Any:
        state, tuning = unfrozen(self.state), self.tuning()
        constants = state.constants + state.fitting * tuning

        def one(x: Array) -> Array:
            values = run(state.program._replace(length=None), jnp.concatenate([x, constants]))
            # The bumps are Shepard's weights: inverse distances to the fourth, which sum to 1.
            with jax.named_scope(SMOOTH):  # the solver would take each node for a pole
                fixed, size = jax.lax.stop_gradient((warped(x, state.warp, jnp), jnp.abs(values)))
                near = 1 / (jnp.sum((fixed - state.nodes) ** 2, axis=1) + 1e-12) ** 2
                bump = (near / near.sum()) @ state.bumps @ tuning
            return values + bump * (state.height[0] * size + state.height[1])

        x = _stacked(argument, self.signature.inputs)
        y = jnp.vectorize(one, signature="(i)->(o)")(x)
        labels = self.signature.outputs
        if labels and isinstance(labels[0], str):
            return {key: y[..., i] for i, key in enumerate(labels)}
        return y.reshape(*x.shape[:-1], *labels)
