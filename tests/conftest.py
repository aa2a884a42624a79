import gc
import json
import signal
from types import SimpleNamespace

import pytest
from hypothesis import HealthCheck, settings
from skimage import data

from undula.cli import main

settings.register_profile(
    "quick",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=25,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")
gc.set_threshold(100_000)  # As the command line does.
# A job in a shell's background ignores Ctrl-C, and so would the processes that tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_collection_finish():
    """All that the tests import is loaded, and each full collection would walk it again."""
    gc.freeze()


@pytest.fixture(scope="session")
def photo():
    """A 96x128 corner of a real photograph."""
    return data.astronaut()[40:136, 160:288]


@pytest.fixture
def cli(capsys):
    """Run the command line in this process."""

    def run(*arguments):
        capsys.readouterr()
        status = main([str(argument) for argument in arguments])
        out, err = capsys.readouterr()
        results = [json.loads(line) for line in out.splitlines()] if "--json" in arguments else None
        return SimpleNamespace(status=status, out=out, err=err, results=results)

    return run
