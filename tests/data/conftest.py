import pytest

from hybridmodels.data import read_data


@pytest.fixture
def read(tmp_path):
    """Read this text, or these bytes, as the file `runs.csv`."""

    def read(content, **options):
        path = tmp_path / "runs.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_data(path, **options)

    return read
