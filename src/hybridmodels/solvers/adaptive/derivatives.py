"""Give a value the derivatives of another."""

import jax
from jax import Array


@jax.custom_jvp
def value_of(known: Array, again: Array) -> Array:
    """`known`, with the derivatives of `again`, which is then worked out only for those."""
    return known


value_of.defjvp(lambda primals, tangents: (primals[0], tangents[1]))
