"""Fit kinetic models, learn their unknown rates, and say how sure you can be."""

import os
import sys

# Kinetics needs float64. JAX reads the variable when it is first imported, which is left for
# later so that `hybridmodels --help` answers at once.
if "jax" in sys.modules:
    sys.modules["jax"].config.update("jax_enable_x64", True)
else:
    os.environ["JAX_ENABLE_X64"] = "1"
