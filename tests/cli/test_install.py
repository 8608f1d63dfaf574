"""The command, installed outside the checkout. It borrows the dependencies of this environment."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
pytestmark = pytest.mark.skipif(
    not (shutil.which("uv") and shutil.which("git")), reason="needs uv and git"
)


def call(*command, cwd):
    environment = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
    return subprocess.check_output([*map(str, command)], cwd=cwd, env=environment, text=True)


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_the_installed_command_fits_a_model(tmp_path, origin):
    source = tmp_path / "source"
    shutil.copytree(ROOT / "src", source / "src", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, source)
    if origin == "wheel":
        call("uv", "build", "--quiet", "--out-dir", tmp_path, cwd=source)  # by way of the sdist
        (package,) = tmp_path.glob("*.whl")
    else:
        author = ("-c", "user.name=Test", "-c", "user.email=test@example.org")
        for step in (("init", "-q"), ("add", "."), (*author, "commit", "-qm", "Test")):
            call("git", *step, cwd=source)
        package = f"git+{source.as_uri()}"
    call("uv", "venv", "--quiet", "--python", sys.executable, "env", cwd=tmp_path)
    call("uv", "pip", "install", "--quiet", "--python", "env", "--no-deps", package, cwd=tmp_path)
    paths = sysconfig.get_paths("venv", {"base": tmp_path / "env"})
    # A folder named in a .pth file is searched last, and its own .pth files are not read.
    Path(paths["purelib"], "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    assert Path(paths["purelib"], "hybridmodels").is_dir()

    (tmp_path / "m.model").write_text("A -> B : k * A\nA(0) = 8\nfit k\n")
    (tmp_path / "d.csv").write_text("time,A\n1,4.1\n1,3.9\n2,2\n3,1\n")
    command = Path(paths["scripts"], "hybridmodels")
    result = json.loads(call(command, "fit", "m.model", "d.csv", "--json", cwd=tmp_path))
    assert result["parameters"]["k"]["value"] == pytest.approx(0.693147, rel=1e-5)
