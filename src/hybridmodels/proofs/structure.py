"""The verdicts on conservation laws and steady states, which no claim asks for."""

from collections.abc import Iterator
from fractions import Fraction

import numpy as np

from hybridmodels.expressions import Expr, Name, Num, to_text
from hybridmodels.expressions.builders import add, mul

from .arithmetic.custom import rational
from .arithmetic.floats import float_function
from .arithmetic.interval import point
from .arithmetic.regions import Region
from .claims import PROVED, UNKNOWN, Verdict
from .methods.knowledge import Knowledge
from .methods.stability import ReducedSystem, stack, steady_states
from .methods.trial_points import at
from .methods.witnesses import free_values
from .wording import is_short, values_text, weighted

_SCATTERED, _FEW = 8, 12  # random first guesses at a steady state, in models with few states
_NEGATIVE = 1e-6  # of an amount's size: a steady state further below 0 cannot be reached


def law_verdict(law: dict[str, Fraction], known: Knowledge) -> Verdict:
    """The verdict `proved` on a conservation law, given as weights by state, such as "A + B == 1".

    The total is a number if it prints exactly, and otherwise is written in the starting values.
    """
    dynamics = known.dynamics
    total = weighted({Name(state): c for state, c in law.items()})
    reason = "Its terms cancel exactly, whatever the rates."
    if any(jump.state in law for jump in dynamics.jumps):
        return Verdict(f"{total} is conserved between doses", PROVED, reason)
    starts = {s: dynamics.system.initial[s] for s in law if s in dynamics.system.initial}
    start = add(*(mul(rational(law[s]), dynamics.starts[s]) for s in starts))
    number = Region({}).expand(start).number
    if is_short(number):
        return Verdict(f"{total} == {to_text(Num(float(number or 0)))}", PROVED, reason)
    terms: dict[Expr, Fraction] = {}
    for state, expr in starts.items():
        steady = dynamics.moving.isdisjoint(dynamics.system.depends(expr))
        term = expr if steady and not isinstance(expr, Num) else Name(f"{state}(0)")
        terms[term] = terms.get(term, 0) + law[state]
    used = dynamics.names_in([start])
    assumed = [
        dynamics.notes[n] for n in dynamics.system.inputs if n in used & dynamics.notes.keys()
    ]
    return Verdict(f"{total} == {weighted(terms)}", PROVED, reason, assumptions=tuple(assumed))


def stability_verdicts(known: Knowledge) -> Iterator[Verdict]:
    """A verdict on each steady state that is found, with inputs held constant.

    The constants have their fitted values, or else their starting ones.
    """
    dynamics, states = known.dynamics, known.states
    unfitted = dynamics.system.learned.keys() - dynamics.networks.keys()
    run = None if unfitted or known.field.timed else next(known.search.runs(), None)
    if run is None or not dynamics.faithful or not np.isfinite(run.states).all():
        return
    space, rows = at(run.values), run.states
    start = stack([space.enclose(dynamics.starts[state]) for state in states])
    reduced = ReducedSystem(known.field, known.laws, space, point(rows[-1]) if run.doses else start)
    size = np.abs(rows if run.complete else rows[: 1 + len(rows) // 3]).max(0)
    size = np.where(size > 0, size, size.max() or 1.0)
    non_negative = np.array([known.region.span((state,)).lo >= 0 for state in states])
    shape = _SCATTERED if len(states) <= _FEW else 0, len(states)
    random_guesses = 2 * size * np.random.default_rng(0).uniform(non_negative - 1.0, 1, shape)
    slope = float_function(dynamics.field.values(), states, run.values)

    used = {
        name for rate in dynamics.system.rates.values() for name in dynamics.system.depends(rate)
    }
    chosen = {n: x for n, x in free_values(dynamics, run.values).items() if n in used}
    assumed: tuple[str, ...] = ()
    if chosen:
        assumed += (f"{values_text(chosen, len(chosen))}, held constant",)
    if dynamics.given.constants:
        assumed += ("the constants have their fitted values",)
    if known.laws:
        assumed += ("conserved sums keep their totals",)
    note = f" This is for {values_text(chosen)}." if chosen else ""
    reported_unproved = False
    for x, exists, stable in steady_states(
        reduced, slope, [rows[-1], rows[0], 0 * size, *random_guesses], size
    ):
        # Those that cannot be isolated are often a whole line of them, so one stands for all.
        if (x < -_NEGATIVE * size)[non_negative].any() or (reported_unproved and not exists):
            continue
        reported_unproved |= not exists
        place = values_text(dict(zip(states, np.where(non_negative, np.maximum(x, 0), x).tolist())))
        text = f"the steady state near {place} is "
        text += "unstable" if stable is False else "locally stable"
        if stable is None:
            reason = "Its linearisation does not decide: it is neutral, or a rate has a kink."
            yield Verdict(text, UNKNOWN, reason + note)
        else:
            reason = "It exists by Krawczyk's test, and a Lyapunov matrix settles its Jacobian."
            yield Verdict(text, PROVED, reason + note, assumptions=assumed)
