"""Give the stiff method the structure of a field, where that makes it quicker."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from hybridmodels.runtime.unstable import run_jaxpr
from hybridmodels.solvers.methods import Method
from hybridmodels.solvers.schedule import Schedule, Stops, VectorField, varying_inputs
from hybridmodels.solvers.sparse.network import SparseField, Structure
from hybridmodels.solvers.status import FEWEST_STATES, MANY_STATES, Variant

from .dynamics import Dynamics, DynamicsWith


def sparse_method(
    f: VectorField,
    dynamics_with: DynamicsWith,
    constants: Sequence[Array],
    schedule: Schedule,
    stops: Stops,
    size: int,
    variant: Variant,
) -> tuple[DynamicsWith, Sequence[Array], Method] | None:
    """`dynamics_with`, its constants and the stiff method, if the Jacobian has sparse factors.

    That method knows no `Regime`. Where one proves necessary, the solve asks for `Variant.DENSE`.
    """
    if not isinstance(f, SparseField) or size < FEWEST_STATES:
        return None
    carefully = Variant.CAREFUL in variant
    puts_off_regimes = size >= MANY_STATES and Variant.DENSE not in variant
    if carefully and not puts_off_regimes and dynamics_with(constants).has_regimes:
        return None
    from hybridmodels.solvers.sparse.plan import plan_for
    from hybridmodels.solvers.sparse.rosenbrock import SparseRodas5P

    network, parts, terms = f.structure()
    if (plan := plan_for(network)) is None or not network.blocks:
        return None

    def by_stop(t: Array, stop: Array, *columns: Any) -> list[Array]:
        return terms(t, schedule.named(varying_inputs(schedule, stops, t, stop)), *columns)

    columns = jax.eval_shape(network.columns, jnp.zeros(size), parts)
    traced = jax.make_jaxpr(by_stop)(jnp.zeros(()), jnp.zeros((), jnp.int32), *columns)
    first, last = len(constants), len(constants) + len(parts)

    def with_structure(constants: Sequence[Array]) -> Dynamics:
        def terms(*arguments: Any) -> list[Array]:
            return run_jaxpr(traced, constants[last:], *jax.tree.leaves(arguments))

        structure = Structure(network, [*constants[first:last]], terms)
        return dynamics_with(constants[:first])._replace(structure=structure)

    method = SparseRodas5P(plan, exact_damping=carefully)
    return with_structure, [*constants, *parts, *traced.consts], method
