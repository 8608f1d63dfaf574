import os
import subprocess
import sys

import pytest

from hybridmodels.runtime import cache

SCRIPT = """
import sys, hybridmodels as hm
found = hm.simulate(hm.Model.parse(f"A' = -{sys.argv[1]} * A\\nA(0) = 1"), times=[1])
print(round(found["A"][0], 6), "hybridmodels.solvers.methods" in sys.modules)
assert "diffrax" not in sys.modules
"""


OWN_MODULE = """
import equinox as eqx, numpy as np, hybridmodels as hm
class Share(eqx.Module):
    w: np.ndarray
    def __call__(self, x):
        return {body}
share = hm.BoundedPredictor(Share(np.array(0.5)), "x", (0, 1), hm.BoundScaler((None, None)))
print(hm.simulate(hm.iterate(lambda x, f=share: f(dict(x=x)) * x, 1.0, 1))["x"][-1])
"""


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return tmp_path / "hybridmodels"


@pytest.mark.skipif(sys.platform != "linux", reason="other systems keep caches elsewhere")
def test_a_second_process_traces_nothing_unless_the_model_or_the_file_changed(home):
    def run(k):
        command = [sys.executable, "-W", "error::UserWarning", "-c", SCRIPT, k]
        return subprocess.check_output(command, text=True).split()

    assert [run("1"), run("1")] == [["0.367879", "True"], ["0.367879", "False"]]
    assert home.stat().st_mode & 0o777 == 0o700
    files = [*home.glob("*.export"), max(home.glob("*.executable"), key=os.path.getsize)]
    for file in files:
        file.write_bytes(file.read_bytes()[:100])
    assert [run("1"), run("2")] == [["0.367879", "True"], ["0.135335", "True"]]
    assert [file.stat().st_size > 100 for file in files] == [True, True]


def test_a_second_process_sees_that_a_module_was_edited(home):
    def run(body):
        return float(subprocess.check_output([sys.executable, "-c", OWN_MODULE.format(body=body)]))

    assert [run("self.w"), run("self.w**2")] == [0.5, 0.25]


@pytest.mark.parametrize("library", ["diffrax", "equinox", "jaxlib"])
def test_another_version_of_a_library_gives_another_key(library, monkeypatch):
    before, installed = cache._code_version(), cache.version
    monkeypatch.setattr(cache, "version", lambda name: "0" if name == library else installed(name))
    assert cache._code_version.__wrapped__() != before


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
