"""The settings of JAX and XLA that hold for the whole process. What the user has set stays.

They are made through the environment, so that `hybridmodels --help` need not import JAX.
"""

import os
import sys

_FALSE = ("0", "false", "f", "no", "n", "off")  # as JAX reads its variables

ONE_KERNEL = (
    "--xla_backend_extra_options=xla_cpu_small_while_loop_byte_threshold=1000000000"
    ",xla_cpu_disable_loop_unrolling"
)
"""Lets XLA compile a whole solve into one kernel, which is five times faster. Newer versions of JAX
do so unasked. And a short loop that is not unrolled gets vector instructions, which makes sparse
sensitivities three times faster. It takes effect unless JAX has already computed something."""


def configure_jax() -> None:
    """Ask for float64, which kinetics needs, and for solves in one kernel."""
    if not _float64_is_refused():
        if "jax" in sys.modules:
            sys.modules["jax"].config.update("jax_enable_x64", True)
        else:
            os.environ["JAX_ENABLE_X64"] = "1"

    flags = os.environ.get("XLA_FLAGS", "").strip()
    # XLA takes anything but a flag for the name of a file of flags, and aborts if there is none.
    names_a_file = flags != "" and not flags.startswith("-")
    if not names_a_file and "xla_backend_extra_options" not in flags:
        os.environ["XLA_FLAGS"] = f"{flags} {ONE_KERNEL}".strip()


def require_float64() -> None:
    """Refuse to go on in float32, where tolerances such as 1e-8 cannot be met."""
    import jax

    if jax.enable_x64.value:
        return
    if _float64_is_refused():
        cause = f"JAX_ENABLE_X64={os.environ['JAX_ENABLE_X64']} keeps JAX in float32"
        cure = "Unset that variable or set it to 1, and start again"
    else:
        cause = "jax_enable_x64 has been switched off"
        cure = "Call jax.config.update('jax_enable_x64', True) first"
    raise RuntimeError(f"hybridmodels needs float64 for correct results, but {cause}. {cure}.")


def _float64_is_refused() -> bool:
    return os.environ.get("JAX_ENABLE_X64", "").lower() in _FALSE
