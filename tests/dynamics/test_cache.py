import os
import subprocess
import sys

import pytest

from hybridmodels.dynamics import cache

SCRIPT = """
import sys, hybridmodels as hm
found = hm.simulate(hm.Model.parse(f"A' = -{sys.argv[1]} * A\\nA(0) = 1"), times=[1])
print(round(found["A"][0], 6), "diffrax" in sys.modules)
"""


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return tmp_path / "hybridmodels"


@pytest.mark.skipif(sys.platform != "linux", reason="other systems keep caches elsewhere")
def test_a_second_process_traces_nothing_unless_the_model_or_the_file_changed(home):
    def run(k):
        return subprocess.check_output([sys.executable, "-c", SCRIPT, k], text=True).split()

    assert [run("1"), run("1")] == [["0.367879", "True"], ["0.367879", "False"]]
    assert home.stat().st_mode & 0o777 == 0o700
    [file] = home.glob("*.export")
    file.write_bytes(file.read_bytes()[:100])
    assert [run("1"), run("2")] == [["0.367879", "True"], ["0.135335", "True"]]


@pytest.mark.skipif(sys.platform != "linux", reason="other systems keep caches elsewhere")
def test_a_folder_that_others_can_write_to_is_not_used(home):
    home.mkdir()
    home.chmod(0o777)
    assert cache.folder.__wrapped__() is None


def test_what_was_used_longest_ago_goes_first(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "SIZE_LIMIT", 25)
    for age in (1, 2, 3):
        (tmp_path / str(age)).write_bytes(bytes(10))
        os.utime(tmp_path / str(age), (1000 - age, 1000 - age))
    cache._prune(tmp_path)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["1", "2"]
