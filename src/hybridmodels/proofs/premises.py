"""What a model's predictors and its data settle, before anything is proved."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import numpy as np

from hybridmodels.data import DataError
from hybridmodels.equations import Constant, Learned, System
from hybridmodels.equations.declarations import Form
from hybridmodels.models import Model
from hybridmodels.models.depletion import Depletion
from hybridmodels.models.gates import gate_widths
from hybridmodels.predictors import BoundedPredictor, Frozen, Parameter, unfrozen
from hybridmodels.predictors.effects import EffectScale
from hybridmodels.predictors.kinetic import is_named_like_a_temperature
from hybridmodels.simulation.columns import Columns
from hybridmodels.simulation.inputs import read_input

from .arithmetic.learned_functions import PredictorOutput
from .dynamics import Given, Span


class PredictorParts(NamedTuple):
    """`values` and `outputs` are for the constants and functions that no fit will move.

    `outputs` also has the functions that are more than a network in bounds, for which no formula
    can stand in. `vanishing` has the inputs with which each function falls to 0.
    """

    constants: dict[str, Constant]
    learned: dict[str, Learned]
    values: dict[str, Span]
    local: list[str]
    outputs: dict[str, PredictorOutput]
    vanishing: dict[str, tuple[str, ...]]


def read_predictors(model: Model, settled: bool) -> PredictorParts:
    """The constants and learned functions in a model's predictors, with their bounds.

    The present values are recorded too for those that no fit will move: all if `settled`, and else
    only the frozen ones.
    """
    found = PredictorParts({}, {}, {}, [], {}, {})
    declared = model.equations.learned if model.equations else {}
    for name, part, final in _named(model.predictors, settled):
        if name in declared or isinstance(part, BoundedPredictor):
            inputs = declared[name].inputs if name in declared else part.input_keys
            outputs = {name: PredictorOutput(part)} if name in declared else _outputs(name, part)
            kind = declared[name].form.kind if name in declared else "kinetic"
            for label, output in outputs.items():
                # A trend in the text binds only the predictor that a fit builds from it.
                is_in_order = getattr(part, "input_keys", None) == inputs
                form = Form(kind, trends=output.trends if is_in_order else ())
                found.learned[label] = Learned(label, inputs, *output.bounds, form)
                found.vanishing[label] = output.vanishing
                if final or not output.is_bounded:
                    found.outputs[label] = output
        elif isinstance(part, Parameter) and (np.ndim(part.value) == 0 or part.varies):
            value, bounds = _with_effects(part)
            start = None if np.isnan(value).any() else float(value.flat[0])
            found.constants[name] = Constant(name, start, *bounds, part.varies)
            if final and start is not None:
                found.values[name] = float(value.min()), float(value.max())
                if part.varies:
                    found.local.append(name)
    return found


def _with_effects(part: Parameter) -> tuple[np.ndarray, tuple[float, float]]:
    """Values that span those of the fitted runs, and the range that any run keeps to."""
    value = np.asarray(part.value, float)
    if not part.random:
        return value, part.bounds
    scale = EffectScale.of(part.bounds, part.warp)
    ends = [sum(end((0.0, *effect.values)) for effect in part.random) for end in (min, max)]
    lower = 0.0 if scale.name == "log" else scale.lower
    return scale.shifted(value.reshape(-1, 1), np.array([0.0, *ends])), (lower, scale.upper)


def _named(node: Any, settled: bool, path: Any = ()) -> Iterator[tuple[str, Any, bool]]:
    """Walk a pytree of predictors, and yield (name, part, whether its values are final).

    The name is the `path` of keys joined by "_". Values are final if `settled`, or inside a
    `Frozen`.
    """
    if isinstance(node, Frozen):
        yield from _named(node.inner, settled=True, path=path)
        return
    is_leaf = isinstance(node, Parameter | BoundedPredictor)
    if path or is_leaf:
        name = jax.tree_util.keystr(path, simple=True, separator="_") or "rate"
        yield name, unfrozen(node), settled
    children = [] if is_leaf else jax.tree.flatten_with_path(node, lambda x: x is not node)[0]
    for keys, child in children:
        if keys:
            yield from _named(child, settled, path + keys)


def _outputs(name: str, predictor: BoundedPredictor) -> dict[str, PredictorOutput]:
    """Each output of a predictor, by the name that a claim uses for it."""
    count = getattr(predictor.inner, "out_size", len(predictor.out_scaler.warps))
    numbered = [f"{name}_{i + 1}" for i in range(count)] if count > 1 else [name]
    return {
        label: PredictorOutput(predictor, i)
        for i, label in enumerate(predictor.output_keys or numbered)
    }


@np.errstate(all="ignore")
def with_depletion(given: Given, model: Model) -> Given:
    """`given`, with how a text model's learned rates stop as amounts run out.

    Where a function has no predictor yet, that is what a fit to positive amounts would build.
    """
    system = model.equations
    assert system is not None
    unbuilt = [name for name in system.learned if name not in model.predictors]
    if not unbuilt:
        return replace(given, gates=gate_widths(system, model.predictors))
    depletion, vanishing = Depletion(system, {}), dict(given.vanishing)
    for name in unbuilt:
        vanishing[name] = tuple(
            key
            for key in depletion.vanishing(name)
            if key in system.species or not is_named_like_a_temperature(key)
        )
    gates = dict.fromkeys(depletion.used_when_empty(vanishing))
    return replace(given, vanishing=vanishing, gates=gates)


def with_inputs(given: Given, system: System, columns: Columns) -> Given:
    """`given`, with the range of each input in the data, and which of them are constant."""
    spans, steady, dosing = {}, [], {dose.column for dose in system.doses}
    for name in (name for name in system.inputs if columns.find(name) in columns.data.columns):
        cells = columns.input(name)
        cells = cells[~np.isnan(cells)].tolist()
        if name not in dosing and len(cells):
            try:
                constant = read_input(columns, name).constants() is not None
            except DataError:  # it is not needed in every experiment
                constant = False
            if constant:
                steady.append(name)
            elif name in system.held:  # it is 0 until its first value
                cells.append(0.0)
        if cells:
            spans[name] = min(cells), max(cells)
    return replace(given, inputs=spans, steady=steady)
