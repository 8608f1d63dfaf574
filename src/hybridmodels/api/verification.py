"""`hm.verify`."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from hybridmodels.proofs.claims import Verdict
from hybridmodels.proofs.opaque import OpaqueProver
from hybridmodels.proofs.prover import Prover
from hybridmodels.reporting.sections import Section
from hybridmodels.reporting.verdicts import calculus_text, verdicts
from hybridmodels.solvers import Solver

from .arguments import as_solver
from .opening import as_model, opened
from .pages import Described
from .provers import build_prover
from .result import Fit


@dataclass(frozen=True, repr=False)
class Verification(Described):
    """A verdict on each claim. `verification["A >= 0"]` or `verification[0]` is one of them."""

    claims: tuple[Verdict, ...]
    solver: Solver

    @property
    def proved(self) -> bool:
        """Whether every claim is."""
        return all(claim.proved for claim in self.claims)

    def __getitem__(self, key: str | int) -> Verdict:
        return {c.claim: c for c in self.claims}[key] if isinstance(key, str) else self.claims[key]

    def to_dict(self) -> dict[str, Any]:
        """What `hybridmodels verify --json` prints."""
        claims = [asdict(c) | {"assumptions": list(c.assumptions)} for c in self.claims]
        return {"claims": claims, "calculus": self.solver.calculus, "dt": self.solver.dt}

    def sections(self) -> list[Section]:
        return verdicts(self.claims, calculus_text(self.solver))

    def __repr__(self) -> str:
        found = [claim.verdict for claim in self.claims]
        counts = ", ".join(f"{found.count(word)} {word}" for word in dict.fromkeys(found))
        return f"<Verification: {counts or 'nothing to report'}>"


def verify(
    model: Any,
    claims: str | Iterable[str] | None = None,
    *,
    assume: str | Iterable[str] | None = None,
    calculus: str | None = None,
    dt: float | None = None,
    system_size: float | None = None,
) -> Verification:
    """Prove or refute claims about a fit, or about a model over the whole range of its unknowns.

    - `claims`: such as `"A + B <= 1"`, `"0 < w < 1"`, `"r increasing in S"` or `"A is bounded"`.
      Without any: conservation laws, non-negativity, boundedness, the range of each learned rate
      and the stability of steady states.
    - `assume`: what may be taken for granted about inputs and constants, as `"300 <= T <= 350"`.
    - `calculus`, `dt`, `system_size`: those of `Solver`. A fit remembers its own.

    Each verdict is `proved`, `refuted` with a witness, or `unknown`.
    """
    model = opened(model)
    solver = as_solver(model, None, calculus, dt, system_size)
    prover = prover_for(model, solver, as_texts(assume))
    asked = [prover.read(text) for text in as_texts(claims)]
    return Verification(tuple(map(prover.judge, asked) if asked else prover.structure()), solver)


def as_texts(texts: Any) -> tuple[Any, ...]:
    """An argument that may be None, one text or several, as a tuple."""
    if isinstance(texts, Iterable) and not isinstance(texts, str):
        return tuple(texts)
    return () if texts is None else (texts,)


def prover_for(subject: Any, solver: Solver, assume: Sequence[str] = ()) -> Prover | OpaqueProver:
    """For a fit, at its values and over its inputs; for a model, over its whole ranges."""
    fitted = subject.problem.columns if isinstance(subject, Fit) else None
    return build_prover(as_model(subject), solver, fitted, assume)
