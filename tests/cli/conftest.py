import pytest
from typer.testing import CliRunner

from hybridmodels.cli import app


@pytest.fixture(scope="session")
def run():
    """The command line, in this process. The result has `exit_code`, `stdout` and `stderr`."""
    return lambda *args: CliRunner().invoke(app, list(map(str, args)), catch_exceptions=False)
