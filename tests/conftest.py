import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Keep compiled programs out of the developer's own cache folder."""
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def reference():
    """The folder of public reference data, which is not ours to redistribute."""
    folder = os.environ.get("HYBRIDMODELS_REFERENCE")
    if not folder:
        pytest.skip("HYBRIDMODELS_REFERENCE does not name the folder of reference data")
    return Path(folder)
