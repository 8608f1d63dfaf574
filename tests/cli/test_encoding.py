import os
import subprocess
import sys


def test_standard_output_is_utf8_under_a_windows_code_page(tmp_path):
    (tmp_path / "m.model").write_text("κ = 2\nµ = exp(-κ * t)\n", "utf-8")
    command = [sys.executable, "-m", "hybridmodels", "convert", tmp_path / "m.model"]
    printed = subprocess.check_output(command, env=os.environ | {"PYTHONIOENCODING": "cp1252"})
    assert "κ = 2" in printed.decode("utf-8")
