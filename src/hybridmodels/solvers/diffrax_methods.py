"""Diffrax's solvers in our loop, and our stiff method in Diffrax's."""

from collections.abc import Callable
from typing import Any, ClassVar

import diffrax
import jax.numpy as jnp
from jax import Array

from .methods import Method, Rodas5P, Step, polynomial
from .schedule import Rate


class FromDiffrax(Method):
    """Any Diffrax solver that has a fixed order and estimates its error."""

    def __init__(self, solver: diffrax.AbstractSolver) -> None:
        self._solver = solver

    def order(self, rate: Rate) -> int:
        order = self._solver.order(_term(rate))
        assert order is not None
        return order

    def init(self, rate: Rate, h: Array, y0: Array) -> Any:
        return self._solver.init(_term(rate), jnp.zeros(()), h, y0, None)

    def step(self, rate: Rate, h: Array, y0: Array, state: Any, stale: Array | bool) -> Step:
        y1, error, info, state, result = self._solver.step(
            _term(rate), jnp.zeros(()), h, y0, None, state, stale
        )
        assert error is not None
        succeeded = jnp.asarray(result == diffrax.RESULTS.successful)
        return Step(y1, error, info, state, damping=info.get("damping"), succeeded=succeeded)

    def between(self, dense: Any, h: Array, share: float) -> Array:
        return self._solver.interpolation_cls(t0=0.0, t1=h, **dense).evaluate(share * h)


def _term(rate: Rate) -> diffrax.ODETerm:
    return diffrax.ODETerm(lambda t, y, _: rate(t, y))  # pyright: ignore[reportArgumentType]


class _Polynomial(diffrax.AbstractLocalInterpolation):
    t0: Any
    t1: Any
    y0: Array
    y1: Array
    k: list[Array]

    def __init__(self, t0: Any, t1: Any, y0: Array, y1: Array, k: list[Array], **_: Any) -> None:
        self.t0, self.t1, self.y0, self.y1, self.k = t0, t1, y0, y1, k

    def evaluate(self, t0: Any, t1: Any = None, left: bool = True) -> Array:
        if t1 is not None:
            return self.evaluate(t1) - self.evaluate(t0)
        share = (t0 - self.t0) / jnp.where(self.t1 == self.t0, 1.0, self.t1 - self.t0)
        return polynomial(self.y0, self.y1, self.k, share)


class Rosenbrock(diffrax.AbstractAdaptiveSolver):
    """Rodas5P as a Diffrax solver: L-stable, stiffly accurate and of order 5, for stiff systems.

    Between steps it is of order 4.
    """

    term_structure: ClassVar = diffrax.AbstractTerm
    interpolation_cls: ClassVar[Callable[..., Any]] = _Polynomial

    def order(self, terms: Any) -> int:
        return 5

    def func(self, terms: Any, t0: Any, y0: Any, args: Any) -> Any:
        return terms.vf(t0, y0, args)

    def init(self, terms: Any, t0: Any, t1: Any, y0: Any, args: Any) -> None:
        return None

    def step(
        self, terms: Any, t0: Any, t1: Any, y0: Any, args: Any, solver_state: None, made_jump: Any
    ) -> Any:
        def rate(since: Array | float, y: Array) -> Array:
            return terms.vf(t0 + since, y, args)

        step = Rodas5P().step(rate, t1 - t0, y0, None, made_jump)
        info = {"y0": y0, "y1": step.y1, "k": step.dense[2], "damping": step.damping}
        return step.y1, step.error, info, None, diffrax.RESULTS.successful
