from contextlib import closing

import pytest
from hypothesis import settings

from support.cluster import Cluster
from support.product import Machine, lack
from support.servers import INSTALL_LINE, Postgres, RabbitMq
from support.store import Store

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
        assert "Traceback" not in machine.log


@pytest.fixture(scope="session")
def postgres_of_the_session():
    if not Postgres.programs():
        lack(f"PostgreSQL is not installed: {INSTALL_LINE}")
    with Postgres() as running:
        yield running


@pytest.fixture(scope="session")
def rabbitmq_of_the_session():
    if not RabbitMq.program():
        lack(f"RabbitMQ is not installed: {INSTALL_LINE}")
    # So short that a test can outlast it.
    with RabbitMq("-rabbit consumer_timeout 500 -rabbit channel_tick_interval 100") as running:
        yield running


@pytest.fixture
def postgres(postgres_of_the_session):
    """A test may leave it stopped."""
    postgres_of_the_session.start()
    return postgres_of_the_session


@pytest.fixture
def rabbitmq(rabbitmq_of_the_session):
    rabbitmq_of_the_session.start()
    return rabbitmq_of_the_session


@pytest.fixture(params=["sqlite", "postgres"])
def database_url(request, tmp_path):
    """Of an empty database, of each kind in turn."""
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path}/attune.db"
    return request.getfixturevalue("postgres").new_database()


@pytest.fixture
def cluster(tmp_path, postgres):
    """On PostgreSQL alone, with nothing started."""
    with closing(Cluster(tmp_path, postgres.new_database())) as cluster:
        yield cluster


@pytest.fixture
def brokered(tmp_path, postgres, rabbitmq):
    with closing(Cluster(tmp_path, postgres.new_database(), rabbitmq.url)) as cluster:
        yield cluster


@pytest.fixture
def either(tmp_path, database_url):
    """A cluster on each kind of database in turn."""
    with closing(Cluster(tmp_path, database_url)) as cluster:
        yield cluster


@pytest.fixture
def store(tmp_path, database_url):
    with closing(Store(tmp_path, database_url)) as store:
        yield store
