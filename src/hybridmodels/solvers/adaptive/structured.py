"""Give the stiff method the structure of a field, where that makes it quicker."""

from collections.abc import Callable, Sequence
from typing import Any

from jax import Array

from hybridmodels.solvers.methods import Method
from hybridmodels.solvers.schedule import Schedule, Stops, VectorField
from hybridmodels.solvers.sparse.network import SparseField
from hybridmodels.solvers.status import Variant

from .dynamics import Dynamics

DynamicsWith = Callable[[Sequence[Array]], Dynamics]

_FEWEST_STATES = 8  # with fewer, dense matrices are quicker
MANY_STATES = 20  # with fewer, the dense careful solver is too quick to be worth putting off


def sparse_method(
    f: VectorField,
    dynamics_with: DynamicsWith,
    constants: Sequence[Array],
    schedule: Schedule,
    stops: Stops,
    size: int,
    variant: Variant,
) -> tuple[DynamicsWith, Method] | None:
    """`dynamics_with` and the stiff method, for a field whose Jacobian has sparse factors.

    That method knows no `Regime`. Where one proves necessary, the solve asks for `Variant.DENSE`.
    """
    if not isinstance(f, SparseField) or size < _FEWEST_STATES:
        return None
    carefully = Variant.CAREFUL in variant
    puts_off_regimes = size >= MANY_STATES and Variant.DENSE not in variant
    if carefully and not puts_off_regimes and dynamics_with(constants).has_regimes:
        return None
    from hybridmodels.solvers.sparse.plan import plan_for
    from hybridmodels.solvers.sparse.rosenbrock import SparseRodas5P

    structure = f.structure()
    if (plan := plan_for(structure.network)) is None:
        return None

    def terms(t: Array, stop: Array, *columns: Any) -> Array:
        piece = stops.piece[stop] if schedule.varying and stops.piece is not None else None
        return structure.terms(t, schedule.named(schedule.varying_at(t, piece)), *columns)

    def with_structure(constants: Sequence[Array]) -> Dynamics:
        return dynamics_with(constants)._replace(structure=structure._replace(terms=terms))

    return with_structure, SparseRodas5P(plan, exact_damping=carefully)
