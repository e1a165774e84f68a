from contextlib import closing

import pytest
from hypothesis import settings

from support.product import Machine

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=150)
settings.load_profile("seeded")


@pytest.fixture
def machine(tmp_path):
    """A new home, with nothing running."""
    with closing(Machine(tmp_path)) as machine:
        yield machine


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """Shared by the tests that neither stop it nor count its records."""
    with closing(Machine(tmp_path_factory.mktemp("shared"))) as machine:
        machine.env |= {"WORKERS_OWN": "private", "PASSED_ON": "shared"}
        running = machine.serve(worker__kill_grace=0.5, worker__passthrough_env="PASSED_ON")
        yield running
        running.stop()
        assert "Traceback" not in (machine.folder / "server.log").read_text()
