"""What becomes of learned rates as the amounts that they use up run out.

The equations are tried at many random points, with one amount at a time set to 0.
"""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

import numpy as np

from hybridmodels.equations import System
from hybridmodels.expressions import Expr, Name, Num, fold, is_call, walk
from hybridmodels.expressions.vectorising import on_arrays
from hybridmodels.predictors import unfrozen

from .gates import WIDTH, is_learned, with_gate_widths

_POINTS = 64
_NIL = 1e-6  # of its usual size: what is left of 0 after rounding and a root

Point = dict[str, np.ndarray]
"""For each state, constant, input, learned function and `t`, an array of values."""


class Depletion:
    """`seen` has the values of some names in the data, and `sizes` the typical size of others.

    The names in `signed` are seen to go below 0. `spread` is that of the logarithms of sizes.
    """

    def __init__(
        self,
        system: System,
        sizes: Mapping[str, float],
        seen: Mapping[str, np.ndarray] = {},
        signed: Collection[str] = (),
        spread: float = 1.0,
    ) -> None:
        self.system, self.seen, self.signed = system, seen, signed
        rng = np.random.default_rng(0)
        self.point: Point = {}
        for name in ("t", *system.inputs, *system.states, *system.constants, *system.learned):
            values = sizes.get(name, 1.0) * rng.lognormal(0, spread, _POINTS)
            if name in seen and name not in system.states:
                values = rng.choice(seen[name], _POINTS)
            elif declared := system.constants.get(name) or system.learned.get(name):
                sign = rng.choice([-1, 1], _POINTS) if declared.lower < 0 else 1
                values = np.clip(sign * values, declared.lower, declared.upper)
            self.point[name] = values
        divisions = (n for e in system.expressions() for n in walk(e) if is_call(n, "/"))
        # A solution cannot pass a pole, so a volume that is divided by keeps its sign.
        self._divisors = {
            divisor.name
            for divisor in (division.args[1] for division in divisions)
            if isinstance(divisor, Name)
            and divisor.name in system.initial
            and (self._at(system.initial[divisor.name], self.point) > 0).all()
        }
        self.nonnegative = set(system.states)
        """The states that cannot go below 0, if learned rates stop when their inputs run out."""
        while falling := [s for s in system.states if s in self.nonnegative and self._falls(s)]:
            self.nonnegative.difference_update(falling)
            for state in falling:
                self.point[state] = self.point[state] * rng.choice([-1, 1], _POINTS)

    def can_be_negative(self, name: str) -> bool:
        return bool((self._at(Name(name), self.point) < 0).any())

    def vanishing(self, name: str) -> list[str]:
        """The inputs of a learned function that it would drive below 0, were it not 0 with them."""
        function, found, states = self.system.learned[name], [], set()
        if function.lower != 0 or function.corrects:
            return found
        for key, trend in zip(function.inputs, function.trends):
            for state in self.system.states if trend >= 0 and key not in self.signed else ():
                if state not in states and self._drains(name, key, state):
                    found.append(key)
                    states.add(state)
                    break
        return found

    def unprotected(self, predictors: Mapping[str, Any]) -> set[str]:
        """The species that a reaction with a learned rate still uses when there is none left."""
        vanishing = {}
        for name in self.system.learned:
            rate = unfrozen(predictors[name])
            vanishing[name] = [rate.input_keys[i] for i in getattr(rate, "vanishing", ())]
        return self.used_when_empty(vanishing)

    def used_when_empty(self, vanishing: Mapping[str, Iterable[str]]) -> set[str]:
        """As `unprotected`, from the inputs that each learned function vanishes with."""
        found = set()
        for reaction in self.system.reactions:
            if not is_learned(self.system, reaction):
                continue
            for sign, side in ((1, reaction.reactants), (-1, reaction.products)):
                for species in side:
                    empty = self._emptied(species, vanishing)
                    if (sign * self._at(reaction.rate, empty) > self._nil(reaction.rate)).any():
                        found.add(species)
        return found

    def _at(self, expr: Expr, point: Point) -> np.ndarray:
        values, needed = dict(point), self.system.depends(expr)
        for name, definition in self.system.definitions.items():
            if name in needed:
                values[name] = on_arrays(definition, values)
        return np.broadcast_to(on_arrays(expr, values), _POINTS)

    def _nil(self, expr: Expr) -> np.ndarray:
        return _NIL * np.abs(self._at(expr, self.point))

    def _emptied(self, state: str, vanishing: Mapping[str, Iterable[str]]) -> Point:
        """The points with a state at 0, and the learned functions that vanish then."""
        empty = self.point | {state: np.zeros(_POINTS)}
        for name, keys in vanishing.items():
            if any(not self._at(Name(key), empty).any() for key in keys):
                empty[name] = np.zeros(_POINTS)
        return empty

    def _falls(self, state: str) -> bool:
        """Whether a state can start or be set below 0, or go on falling at 0."""
        system = self.system
        if state in self.signed or state in system.species or state in self._divisors:
            return state in self.signed
        stopping = {name: f.inputs for name, f in system.learned.items() if f.lower == 0}
        start = self._at(system.initial.get(state, Num(0)), self.point)
        rate = self._at(system.rates[state], self._emptied(state, stopping))
        events = (dict(event.assignments) for event in system.events if state in event.targets)
        values = [self._at(assignments[state], self.point) for assignments in events]
        return any((each < 0).any() for each in (start, rate, *values))

    @np.errstate(all="ignore")
    def _drains(self, name: str, key: str, state: str) -> bool:
        """Whether the learned function `name` lowers its input `key` at 0, by way of `state`."""
        system, rate = self.system, self.system.rates[state]
        if state not in system.depends(Name(key)) or name not in system.depends(rate):
            return False
        # Such inputs as A / V and 1 - conversion are linear in the state.
        at_zero = self._at(Name(key), self.point | {state: np.zeros(_POINTS)})
        slope = (self._at(Name(key), self.point) - at_zero) / self.point[state]
        empty = self.point | {state: -at_zero / slope}
        is_root = np.abs(self._at(Name(key), empty)) <= _NIL * np.abs(at_zero)
        is_amount = key in self.seen or (state in self.nonnegative and not at_zero.any())
        if not (is_amount and is_root.all()):
            return False
        # A reactant is needed even where the reaction makes more of it than it takes.
        using = [r.rate for r in system.reactions if state in r.reactants and not at_zero.any()]
        if any((self._effect(name, each, empty) > 0).any() for each in using):
            return True
        change = slope * self._effect(name, rate, empty)
        return bool((change < 0).any() and not (change > 0).any())

    def _effect(self, name: str, expr: Expr, point: Point) -> np.ndarray:
        """What the learned function `name` adds to an expression; 0 for no more than rounding."""
        off = {name: np.zeros(_POINTS)}
        usual = self._at(expr, self.point) - self._at(expr, self.point | off)
        effect = self._at(expr, point) - self._at(expr, point | off)
        return np.where(np.abs(effect) > _NIL * np.nanmax(np.abs(usual), initial=0), effect, 0.0)


def with_needed_gates(
    system: System, predictors: Mapping[str, Any], widths: Mapping[str, float] = {}
) -> dict[str, Any]:
    """Predictors that were made without data, with the gates that they need beside `widths`."""
    known = system.fixed | {n: c.start for n, c in system.constants.items() if c.start}
    starts = (fold(system.initial.get(state, Num(0)), known) for state in system.states)
    size = max((abs(start or 0.0) for start in starts), default=0.0) or 1.0
    needed = Depletion(system, dict.fromkeys(system.states, size)).unprotected(predictors)
    return with_gate_widths(system, predictors, dict.fromkeys(needed, WIDTH * size) | {**widths})
