"""Importing the package respects what the user has set."""

import os
import subprocess
import sys

import jax
import pytest

import hybridmodels as hm
from hybridmodels.runtime.settings import ONE_KERNEL, configure_jax

DECAY = "A' = -A\nA(0) = 1"


def run(script, **variables):
    command = [sys.executable, "-c", script]
    return subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)


def test_float32_stays_and_a_solve_says_why_it_cannot_run():
    script = f"""
import hybridmodels as hm, jax.numpy as jnp
print(jnp.ones(1).dtype)
hm.simulate(hm.Model.parse({DECAY!r}), times=[1])
"""
    ended = run(script, JAX_ENABLE_X64="0")
    assert ended.stdout == "float32\n"
    assert "JAX_ENABLE_X64=0 keeps JAX in float32. Unset" in ended.stderr.splitlines()[-1]


@pytest.mark.parametrize(
    "solve",
    [
        lambda: hm.Solver().solve(lambda t, y, _: -y, [1.0], [1.0]),
        lambda: hm.simulate(hm.Model.parse(DECAY), times=[1]),
    ],
)
def test_float64_that_is_switched_off_later_is_noticed(solve):
    with jax.enable_x64(False), pytest.raises(RuntimeError, match=r"switched off.*config\.update"):
        solve()


def test_a_file_of_flags_is_left_to_xla(tmp_path):
    (tmp_path / "flags").write_text(f"--xla_force_host_platform_device_count=3\n{ONE_KERNEL}\n")
    script = "import hybridmodels, jax; print(len(jax.devices('cpu')), jax.numpy.ones(1).dtype)"
    assert run(script, XLA_FLAGS=str(tmp_path / "flags")).stdout == "3 float64\n"


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("", ONE_KERNEL),
        (" --xla_dump_to=x", f"--xla_dump_to=x {ONE_KERNEL}"),
        ("--xla_backend_extra_options=own", "--xla_backend_extra_options=own"),
    ],
)
def test_our_flag_joins_those_of_the_user(before, after, monkeypatch):
    monkeypatch.setenv("XLA_FLAGS", before)
    configure_jax()
    assert os.environ["XLA_FLAGS"] == after
