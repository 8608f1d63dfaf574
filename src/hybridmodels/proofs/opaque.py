"""A model written in Python: its predictors can be reasoned about, and its `simulate_fn` cannot."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from hybridmodels.equations import Constant, Learned, parse
from hybridmodels.equations.endpoints import has_endpoint

from .claims import UNKNOWN, Claim, Verdict, read_claim
from .dynamics import Given
from .prover import Prover

_OPAQUE = (
    "simulate_fn is Python code, so nothing is proved about what it computes. Claims on the "
    "predictors and constants can be; for the states, write the model as text."
)


class OpaqueProver:
    """A `Prover` for a model without equations. Claims on its states are left unknown."""

    def __init__(
        self,
        states: Sequence[str],
        constants: Mapping[str, Constant],
        learned: Mapping[str, Learned],
        given: Given,
    ) -> None:
        """Build a `Prover` on a system that has these constants and functions, and no equations."""
        inputs = tuple(dict.fromkeys(key for f in learned.values() for key in f.inputs))
        system = replace(
            parse("nothing = 0"),
            definitions={},
            fixed={},
            constants=constants,
            learned=learned,
            inputs=tuple(n for n in inputs if n not in {"t", *constants, *learned}),
        )
        self.states, self.prover = states, Prover(system, given)
        self.dynamics = self.prover.dynamics

    def read(self, text: str) -> Claim:
        return read_claim(text, None)

    def judge(self, claim: Claim) -> Verdict:
        """Judge a claim on constants and learned functions. One on states or time is unknown."""
        system = self.dynamics.system
        functions = [system.learned[name] for name in claim.names if name in system.learned]
        known = {*system.constants, *system.learned, *(key for f in functions for key in f.inputs)}
        in_time = claim.trend and claim.along not in known
        in_time = in_time or any(map(has_endpoint, claim.expressions))
        if in_time or not known.issuperset([*claim.names, *claim.domain]):
            return Verdict(claim.text, UNKNOWN, _OPAQUE, calculus=self.dynamics.calculus)
        about_functions = claim.comparisons or claim.trend
        return self.prover.on_a_box(claim) if about_functions else self.prover.judge(claim)

    def structure(self) -> list[Verdict]:
        """The verdicts on the learned functions, and "unknown" for the sign of each state."""
        unknown = [
            Verdict(
                f"{state} >= 0",
                UNKNOWN,
                _OPAQUE,
                calculus=self.dynamics.calculus,
                kind="non-negativity",
            )
            for state in self.states
        ]
        return [*self.prover.structure(), *unknown]
