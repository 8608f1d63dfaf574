"""The trainable parts of a model: constants, networks, and the bounds around them."""

from .bounded import BoundedPredictor, BoundScaler, learned_predictors
from .frozen import Frozen, freeze, unfrozen
from .kinetic import KineticPredictor
from .networks import MLPPredictor, NeuralNPolynomial
from .origin import has_users_code
from .parameter import Parameter

__all__ = [
    "BoundScaler",
    "BoundedPredictor",
    "Frozen",
    "KineticPredictor",
    "MLPPredictor",
    "NeuralNPolynomial",
    "Parameter",
    "freeze",
    "has_users_code",
    "learned_predictors",
    "unfrozen",
]
