"""A `Model`: predictors and a function that simulates with them, from text or from Python."""

from .model import Model, read_model

__all__ = ["Model", "read_model"]
