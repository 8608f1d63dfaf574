"""Tell this package's own predictors from those that run users' code."""

from typing import Any

import equinox as eqx
import jax


def has_users_code(predictors: Any) -> bool:
    """Whether any part is a function or a class from elsewhere, which may change at any time."""
    return any(map(_is_foreign, jax.tree.leaves(predictors, is_leaf=_is_foreign)))


def _is_foreign(node: Any) -> bool:
    """Whether a pytree node is neither plain data nor of one of this package's classes."""
    if type(node) in (dict, list, tuple, bool, int, float, str, type(None)) or eqx.is_array(node):
        return False
    return not type(node).__module__.startswith("hybridmodels.")
