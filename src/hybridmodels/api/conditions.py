"""Hold the candidates of `explain` and `discover` to claims."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from hybridmodels.data import Dataset
from hybridmodels.discovery.search.candidates import Accept
from hybridmodels.equations import ModelError, System
from hybridmodels.models import Model
from hybridmodels.models.values import split
from hybridmodels.proofs.claims import Claim, read_claim
from hybridmodels.proofs.dynamics import Given
from hybridmodels.proofs.functions import fitted_inputs, is_about_a_function
from hybridmodels.proofs.premises import with_inputs
from hybridmodels.proofs.prover import Prover
from hybridmodels.simulation.columns import read_columns
from hybridmodels.solvers import Solver

from .result import Fit
from .verification import as_texts, prover_for

_PATIENCE = 5  # failures, after which candidates get only the quick proofs


def check_claims(claims: object, model: Model) -> None:
    """Refuse a claim that cannot be read before anything is fitted."""
    texts = as_texts(claims)
    if texts:
        if model.equations is None:
            raise ModelError("Claims on candidates need a model's equations. Write it as text.")
        prover = prover_for(model, Solver())
        for text in texts:
            prover.read(text)


def for_a_fit(claims: object, fit: Fit, accept: Accept | None) -> Accept | None:
    """The test for the candidates of `explain`: `accept`, and proofs of the claims.

    A claim on a learned rate goes to its formula, over the inputs that it was fitted on.
    """
    texts = as_texts(claims)
    if not texts:
        return accept
    check_claims(texts, fit.model)
    prover = prover_for(fit, fit.solver)
    read = [
        replace(claim, domain=fitted_inputs(claim, prover.dynamics) | claim.domain)
        if is_about_a_function(claim, prover.dynamics)
        else claim
        for claim in map(prover.read, texts)
    ]
    return _proving(read, fit.data, fit.solver, accept)


def for_a_table(
    claims: object, table: Dataset, names: Collection[str], accept: Accept | None
) -> Accept | None:
    """The same for `discover`, whose candidates have the variables `names`."""
    known = [*names, *(f"{name}(0)" for name in names)]
    read = [read_claim(text, known) for text in as_texts(claims)]
    return _proving(read, table, Solver(), accept) if read else accept


def _proving(
    claims: Sequence[Claim], table: Dataset, solver: Solver, accept: Accept | None
) -> Accept:
    """A test that a model passes if `accept` does, and every claim is proved at its constants."""
    patience = _PATIENCE

    def meets(system: System) -> bool:
        """The text of a candidate has its fitted values as starts, but not those by experiment."""
        nonlocal patience
        if accept is not None and not accept(system):
            return False
        shared = [c for c in system.constants.values() if not c.varies]
        values = {c.name: (c.start, c.start) for c in shared if c.start is not None}
        model = Model.from_equations(system)
        columns = read_columns(model, split(model.predictors), table)
        given = with_inputs(Given(solver.calculus, solver.dt, constants=values), system, columns)
        prover = Prover(system, given, thorough=patience > 0)
        known = {"t", *prover.dynamics.names}
        met = all(known.issuperset(c.names) and prover.judge(c).proved for c in claims)
        patience -= not met
        return met

    return meets
