"""A fitted model without what it knows of single runs."""

from dataclasses import replace
from typing import Any

import jax

from hybridmodels.predictors import Parameter

from .model import Model


def without_effects(model: Model, per: str | None = None) -> Model:
    """With every group taken as new, so that its random effects are 0; or only those `per` this."""

    def forget(node: Any) -> Any:
        if not (isinstance(node, Parameter) and node.random):
            return node
        random = [
            replace(e, labels=(), values=()) if per in (None, e.per) else e for e in node.random
        ]
        kept = {"warp": node.warp, "per": node.per, "labels": node.labels}
        return Parameter(node.value, node.bounds, random=random, **kept)

    predictors = jax.tree.map(forget, model.predictors, is_leaf=lambda x: isinstance(x, Parameter))
    return replace(model, predictors=predictors)
