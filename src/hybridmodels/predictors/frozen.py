"""Keep part of a predictor out of the fit."""

from typing import Any

import equinox as eqx
import jax


class Frozen(eqx.Module):
    """A marker around values that a fit leaves alone. `simulate_fn` never sees it."""

    inner: Any

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return unfrozen(self.inner)(*args, **kwargs)


def freeze(part: Any) -> Any:
    """Mark a predictor, a layer or one array as fixed.

    For a part of a larger predictor: `eqx.tree_at(lambda p: p.inner, rate, replace_fn=hm.freeze)`.
    """
    return Frozen(part)


def unfrozen(tree: Any) -> Any:
    """The same pytree with every `Frozen` marker replaced by what it wraps."""

    def is_frozen(node: Any) -> bool:
        return isinstance(node, Frozen)

    return jax.tree.map(
        lambda node: unfrozen(node.inner) if is_frozen(node) else node, tree, is_leaf=is_frozen
    )
