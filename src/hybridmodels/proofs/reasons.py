"""Why a claim about solutions is proved, refuted or left open, in words."""

from collections.abc import Collection, Sequence
from typing import Any

from hybridmodels.expressions import Name, names

from .arithmetic.regions import INF, Fact
from .dynamics import Dynamics
from .methods.knowledge import Knowledge, Proof
from .methods.witnesses import Witness, free_values, stand_in
from .wording import limit_text, range_text, values_text


def limits_on(states: Collection[str], known: Knowledge) -> list[str]:
    """The proved limits on sums that these states are part of, as text."""
    facts = [(f, p) for f, p in known.region.facts if not set(states).isdisjoint(p.names)]
    texts = [limit_text(poly, fact.relation, known.dynamics) for fact, poly in facts]
    return [text for text in texts if text]


def why_proved(fact: Fact, proof: Proof, known: Knowledge) -> str:
    """The sentence that says how a fact was proved."""
    dynamics = known.dynamics
    discrete, states = dynamics.calculus == "discrete", dynamics.field
    if proof.way == "tube":
        tail = (
            f" up to t = {proof.until:.3g}, and on a set that the solution cannot leave after that"
        )
        return (
            f"It holds on a rigorous enclosure of the solution{tail if proof.until < INF else ''}."
        )
    texts = [limit_text(known.region.expand(h.expr), h.relation, dynamics) for h in proof.helpers]
    texts = list(filter(None, texts))[:3]
    if proof.way == "invariant":
        kept = "every step keeps it" if discrete else "the rates never lead out of it"
        helped = f", since {' and '.join(texts)}" if texts else ""
        doses = " No dose breaks it." if dynamics.jumps else ""
        return f"It holds at the start, and {kept}{helped}.{doses}"
    states_read = [name for name in names(fact.expr) if name in states]
    if not states_read:
        return "It follows from the ranges of its parts."
    if known.region.expand(fact.expr) == {(states_read[0],): 1} and fact.relation == ">=":
        why = "no step takes it below 0" if discrete else "it cannot fall once it is 0"
        return f"It starts at 0 or above, and {why}."
    texts = texts or limits_on(states_read, known)[:2]
    texts += [range_text(name, known.region.span((name,))) for name in states_read[:3]]
    listed = "; ".join(dict.fromkeys(filter(None, texts)))
    when = "at every step" if discrete else "for all time"
    return f"It follows from what is proved {when}" + (f": {listed}." if listed else ".")


def why_open(facts: Sequence[Fact], known: Knowledge) -> str:
    """The sentence that says why facts were neither proved nor refuted, and what might help."""
    dynamics = known.dynamics
    non_negative = known.region.given(Fact(Name(state)) for state in dynamics.field)
    for state, rate in dynamics.field.items():
        if not non_negative.enclose(rate).defined:
            used = names(rate)
            unbounded_inputs = [
                n
                for n in dynamics.system.inputs
                if n in used and not non_negative.span((n,)).finite
            ]
            advice = f" Assume a range for {unbounded_inputs[-1]}." if unbounded_inputs else ""
            return f"The rate of {state} may be undefined, as by a division by zero.{advice}"
    if not all(non_negative.enclose(fact.expr).defined for fact in facts):
        return "It may be undefined, as by a division by zero. Try it multiplied out."
    if not dynamics.faithful:
        return "No proof was found from the bounds of the learned functions alone."
    if not known.thorough:
        return "No quick proof was found; verify tries harder."
    return "No proof was found, and no simulation broke it."


def witness_of(witness: Witness, dynamics: Dynamics) -> dict[str, Any]:
    """The `witness` of a verdict. Its `time`, `set` and any `seed` are arguments of `simulate`."""
    found = {"time": witness.now["t"], "set": free_values(dynamics, witness.values)} | (
        witness.path or {}
    )
    text = stand_in(dynamics, witness.values)
    states = {name: x for name, x in witness.now.items() if name != "t"}
    return found | ({"model": text} if text else {}) | {"states": states}


def circumstances(witness: Witness, dynamics: Dynamics) -> str:
    """The end of a sentence about a counterexample, such as " on path 2, with k = 0.5."

    If it rests on a negative input that has no data, a hint follows on how to rule that out.
    """
    system, used = dynamics.system, names(*dynamics.expressions)
    chosen = free_values(dynamics, witness.values)
    chosen |= {n: witness.values[n] for n in dynamics.levels.values() if n in witness.values}
    chosen = {name: x for name, x in chosen.items() if name in used} or chosen
    path = f" on path {witness.path['path']}" if witness.path else ""
    negative_inputs = [
        n for n in system.inputs if chosen.get(n, 0) < 0 and n not in dynamics.given.inputs
    ]
    hint = (
        f" If {negative_inputs[0]} is never negative, assume '{negative_inputs[0]} >= 0'."
        if negative_inputs
        else ""
    )
    values = f", with {values_text(chosen)}" if chosen else ""
    return f"{path}{values}.{hint}"
