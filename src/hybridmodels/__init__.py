"""Fit kinetic models, learn their unknown rates, and say how sure you can be."""

import os
import sys

# Kinetics needs float64. JAX reads the variable when it is first imported, which is left for
# later so that `hybridmodels --help` answers at once.
if "jax" in sys.modules:
    sys.modules["jax"].config.update("jax_enable_x64", True)
else:
    os.environ["JAX_ENABLE_X64"] = "1"

# Lets XLA compile a whole solve into one kernel, which is five times faster. Newer versions of JAX
# do so unasked. It takes effect unless JAX has already computed something.
if "xla_backend_extra_options" not in (_flags := os.environ.get("XLA_FLAGS", "")):
    _option = "xla_cpu_small_while_loop_byte_threshold=1000000000"
    os.environ["XLA_FLAGS"] = f"{_flags} --xla_backend_extra_options={_option}".strip()
