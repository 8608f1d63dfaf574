"""Standard errors, 95% intervals and identifiability, from the curvature at the optimum."""

import math
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import numpy as np

from hybridmodels.equations import System
from hybridmodels.expressions import Expr, Name, Num, reduce_tree
from hybridmodels.inference.constants import (
    Derived,
    constant_places,
    derived_numbers,
    derived_values,
)
from hybridmodels.inference.problem import Problem

from .covariance import Covariance
from .covariance_factor import CovarianceFactor
from .information import noise_parameters
from .noise_sds import noise_bias, noise_sds


class Estimate(NamedTuple):
    """`se` and an open end of `ci95` are None. So is `identifiable`, if it is not known."""

    value: float
    se: float | None = None
    ci95: tuple[float | None, float | None] = (None, None)
    identifiable: bool | None = None
    method: str | None = None
    """Where the interval comes from: "curvature", "profile" or "bootstrap"."""

    def to_dict(self) -> dict[str, Any]:
        value = self.value if math.isfinite(self.value) else None
        return self._asdict() | {"value": value, "ci95": list(self.ci95)}


class Intervals(NamedTuple):
    parameters: dict[str, Estimate]
    derived: dict[str, Estimate]
    confounded: list[str]
    """The constants whose effect a learned function can take over."""
    dof: dict[str, float]
    """The degrees of freedom of each constant and derived value."""


def intervals(covariance: Covariance, unbounded: Collection[str] = ()) -> Intervals:
    """`unbounded` names constants that a profile has shown to be open."""
    problem, x, root = covariance.problem, covariance.point.x, covariance.factor
    space, places = problem.space, constant_places(problem)
    index = np.array(list(places.values()), int)
    values, declared = derived_values(problem, x), problem.unknowns.declared
    jacobian, experiment = _derived_jacobian(problem, x, values)
    if not places:
        return Intervals({}, {}, [], {})

    def rows_of(root: CovarianceFactor) -> tuple[np.ndarray, np.ndarray]:
        rows, own = root.of_unknowns(index)
        return np.vstack([rows, root.rows(jacobian, experiment)]), np.append(own, experiment)

    rows = rows_of(root)
    errors, loose = covariance.errors(*rows), root.is_open(*rows)
    se = errors.se
    confounded = np.zeros(len(se), bool)
    if (problem.unknowns.network & space.free).any():
        # An error that grows with the prior on the weights was set by that prior, not by data.
        firm, wide = (np.linalg.norm(rows_of(other)[0], axis=1) for other in covariance.loosened())
        confounded = (wide > 6 * firm) & ~loose
    loose |= confounded
    alone, sigmas = covariance.information.diagonal() ** 0.5, noise_sds(covariance)
    each = list(zip(se, errors.half_width, errors.known, loose))
    parameters, by_factors, noise = {}, set(), noise_parameters(problem, covariance.point)
    for (name, i), (error, half, known, flat) in zip(places.items(), each):
        value, lower, upper = float(x[i]), space.lower[i], space.upper[i]
        size = max(abs(value), space.scale[i] or 1.0 * (not space.log[i]))
        small = value == lower and error * alone[i] < 10  # zero, and known to be near it
        vast = error > upper - lower or (error > (10 if space.log[i] else 1e3) * size and not small)
        if i in sigmas and not flat:
            own = sigmas[i]
            parameters[name] = _estimate(*own) if own else Estimate(value)
        elif flat or (vast and known):
            parameters[name] = Estimate(value, identifiable=False)
        elif not known or not space.free[i]:
            measured = space.free[i] and problem.observations.readings.any()
            parameters[name] = Estimate(value, identifiable=True if measured else None)
        else:
            # A wide error is a factor if it comes from a trade with other constants.
            log = space.log[i] and (half < value or value * alone[i] * error > 10 * half)
            by_factors |= {declared[name]} if log else set()
            ends = _ends(value, half, log)
            if noise[i] and lower >= 0:  # a part of the noise, which the fit underestimates
                ends[1] *= noise_bias(covariance)
            parameters[name] = _estimate(value, error, np.clip(ends, lower, upper))

    derived, system = {}, problem.model.equations
    vague = {declared[name] for name, e in parameters.items() if not e.identifiable}
    for (name, own), (error, half, known, flat) in zip(values.items(), each[len(index) :]):
        assert system is not None
        expr, value = Name(own.name), own.value
        needs, positive = system.depends(expr) & system.constants.keys(), _positive(system, expr)
        # A combination may be sure although its parts are not, but then it is far surer than they.
        unsure = 10.0 if needs.isdisjoint(unbounded) else 0.2
        if flat or (needs & {*vague, *unbounded} and error > unsure * abs(value)):
            derived[name] = Estimate(value, identifiable=False)
        elif not (known and math.isfinite(value + error)):
            derived[name] = Estimate(value)
        else:
            log = positive and value > 0 and (half < value or needs <= by_factors)
            ends = np.maximum(_ends(value, half, log), 0 if positive else -np.inf)
            derived[name] = _estimate(value, error, ends)
    dof = dict(zip([*places, *values], errors.dof.tolist()))
    return Intervals(parameters, derived, [name for name, a in zip(places, confounded) if a], dof)


def _estimate(value: float, se: float, ends: Any) -> Estimate:
    return Estimate(value, float(se), (float(ends[0]), float(ends[1])), True, "curvature")


def _ends(value: float, half: float, log: Any) -> np.ndarray:
    both = np.array([-half, half])
    return value * np.exp(np.clip(both / value, -200, 200)) if log else value + both


def _derived_jacobian(
    problem: Problem, x: np.ndarray, values: Mapping[str, Derived]
) -> tuple[np.ndarray, np.ndarray]:
    """The derivatives of these derived values, by central differences, and their experiments."""
    unknowns = problem.unknowns
    shared, local = unknowns.split(np.arange(len(x)))
    jacobian = np.zeros((len(values), len(shared) + local.shape[1]))
    experiment = np.array([each.experiment or 0 for each in values.values()], int)
    steps = 1e-6 * np.where(
        x != 0, np.abs(x), np.where(problem.space.scale > 0, problem.space.scale, 1)
    )
    for column, moved in zip(jacobian.T, [*shared[:, None], *local.T] if values else []):
        if not unknowns.network[moved].any():
            step = np.zeros(len(x))
            step[moved] = steps[moved]
            up, down = (list(derived_numbers(problem, x + s).values()) for s in (step, -step))
            with np.errstate(invalid="ignore"):
                column[:] = np.subtract(up, down) / (2 * steps[moved][experiment % len(moved)])
    return jacobian, experiment


def _positive(system: System, expr: Expr) -> bool:
    """Whether its form alone keeps an expression of constants from being negative."""
    known = {name: c.lower >= 0 for name, c in system.constants.items()}

    def visit(node: Expr, args: list[bool]) -> bool:
        if isinstance(node, Num):
            return node.value >= 0
        if isinstance(node, Name):
            return known.get(node.name, system.fixed.get(node.name, -1) >= 0)
        if node.op == "log":
            return isinstance(node.args[0], Num) and node.args[0].value >= 1
        if node.op in ("^", "arrhenius"):
            return args[0]
        return node.op in ("exp", "sqrt", "abs", "pi") or (node.op in ("+", "*", "/") and all(args))

    for name, definition in system.definitions.items():
        if name in system.derived:
            known[name] = reduce_tree(definition, visit)
    return reduce_tree(expr, visit)
