import gc
import os
import signal
import tempfile
from contextlib import closing

import pytest
from hypothesis import settings
from hypothesis.internal.conjecture import providers

from support import migrated, web
from support.automation import Automation
from support.cluster import Cluster
from support.containers import Podman
from support.product import Machine, lack, need
from support.servers import INSTALL_LINE, Postgres, RabbitMq
from support.store import Store

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=150)
settings.load_profile("seeded")
# Hypothesis would draw from the constants of each module of ours that is loaded, and has no setting against that. A
# test's examples would then change with any change to the source, and with the tests that happened to run before it.
providers._get_local_constants = lambda: providers._local_constants

# Under `nohup`, the commands that tests start would ignore SIGHUP too. They do not inherit a handler.
if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN:
    signal.signal(signal.SIGHUP, lambda *_: None)
# So would SIGINT, if a script has started pytest in the background.
if signal.getsignal(signal.SIGINT) == signal.SIG_IGN:
    signal.signal(signal.SIGINT, signal.default_int_handler)

# Every other fixture starts Attune, a server or a browser.
QUICK_FIXTURES = {
    "request",
    "tmp_path",
    "tmp_path_factory",
    "monkeypatch",
    "caplog",
    "database_url",
    "store",
    "automation",
    "clock",
}


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Keeps the garbage collector away from the modules and the tests, which it would scan again and again."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Marks the tests that need no server as `quick`, unless they are marked as `slow`, and applies `long_with`."""
    for item in items:
        if any(marker.args[0] in item.callspec.id.split("-") for marker in item.iter_markers("long_with")):
            item.add_marker(pytest.mark.long)
        is_on_postgres = hasattr(item, "callspec") and item.callspec.params.get("database_url") == "postgres"
        if fixtures_of(item) <= QUICK_FIXTURES and not is_on_postgres and not item.get_closest_marker("slow"):
            item.add_marker(pytest.mark.quick)


def fixtures_of(item):
    """Returns the names of a test's fixtures. pytest lists the arguments of `parametrize` among them."""
    fixtures = set(item.fixturenames)
    for marker in item.iter_markers("parametrize"):
        names = marker.args[0]
        fixtures -= set(names.replace(",", " ").split() if isinstance(names, str) else names)
    return fixtures


@pytest.fixture
def machine(request, tmp_path):
    """A new home, with nothing running."""
    with closing(Machine(tmp_path)) as machine:
        # The tests of these two also ask whether a command has created the home.
        may_lack_a_home = request.node.nodeid.startswith(("tests/packs/", "tests/server/backup/"))
        if not starts_without_tables(request) and not may_lack_a_home:
            machine.home.mkdir(0o700)
            migrated.write_sqlite_database(machine.home / "attune.db")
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


@pytest.fixture(scope="module")
def altered_server(request, tmp_path_factory):
    """Shared by the tests of one module. It has first run the Python in that module's `SERVER_ALTERATIONS`."""
    with closing(Machine(tmp_path_factory.mktemp("altered"))) as machine:
        machine.alter(request.module.SERVER_ALTERATIONS)
        yield machine.serve()
        assert "Traceback" not in machine.log


@pytest.fixture(scope="module")
def browser():
    """A Chromium. It does not last the session, since Playwright keeps an event loop running in the test's thread."""
    from support.browser import chromium

    with chromium() as browser:
        yield browser


@pytest.fixture(scope="session")
def postgres_of_the_session():
    if not Postgres.programs():
        lack(f"PostgreSQL is not installed: {INSTALL_LINE}")
    # No test outlasts a crash of the machine, and autovacuum would keep visiting every finished test's database.
    with Postgres(fsync="off", full_page_writes="off", autovacuum="off") as running:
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


@pytest.fixture(scope="session")
def podman_of_the_session():
    for program in "podman", "runc", "busybox":
        need(program)
    with Podman() as running:
        yield running


@pytest.fixture
def podman(podman_of_the_session):
    podman_of_the_session.start()
    return podman_of_the_session


@pytest.fixture(scope="session")
def as_nobody():
    """The settings for that. Nobody else can enter pytest's own folders."""
    if os.geteuid() != 0:
        pytest.skip("worker.run_as takes root")
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        os.chmod(folder, 0o755)
        yield {"worker__run_as": "nobody", "worker__shared_dir": folder}


def starts_without_tables(request):
    """Tells whether a test may be about a first start. The others get a copy of a migrated database."""
    return request.node.nodeid.startswith(("tests/app/", "tests/cli/", "tests/server/db/"))


def new_postgres_database(request, postgres):
    return postgres.new_database() if starts_without_tables(request) else migrated.postgres_database(postgres)


@pytest.fixture(params=["sqlite", "postgres"])
def database_url(request, tmp_path):
    """Of a database with no records, of each kind in turn."""
    if request.param == "postgres":
        return new_postgres_database(request, request.getfixturevalue("postgres"))
    if not starts_without_tables(request):
        migrated.write_sqlite_database(tmp_path / "attune.db")
    return f"sqlite:///{tmp_path}/attune.db"


@pytest.fixture
def cluster(request, tmp_path, postgres):
    """On PostgreSQL alone, with nothing started."""
    with closing(Cluster(tmp_path, new_postgres_database(request, postgres))) as cluster:
        yield cluster


@pytest.fixture
def broker_cluster(request, tmp_path, postgres, rabbitmq):
    with closing(Cluster(tmp_path, new_postgres_database(request, postgres), rabbitmq.url)) as cluster:
        yield cluster


@pytest.fixture
def any_cluster(tmp_path, database_url):
    """A cluster on each kind of database in turn."""
    with closing(Cluster(tmp_path, database_url)) as cluster:
        yield cluster


@pytest.fixture
def store(tmp_path, database_url):
    with closing(Store(tmp_path, database_url)) as store:
        yield store


@pytest.fixture
def automation(tmp_path, database_url):
    with closing(Store(tmp_path, database_url, security__encryption_key="a key for tests")) as store:
        yield Automation(store)


@pytest.fixture
def index(machine):
    machine.env = {
        name: text for name, text in machine.env.items() if not name.upper().startswith(("PIP_", "UV_", "NPM_"))
    }
    with web.serving(index := web.Index()) as url:
        machine.env |= {"PIP_CONFIG_FILE": os.devnull, "PIP_INDEX_URL": f"{url}/simple"}
        machine.env |= {"UV_CACHE_DIR": str(machine.folder / "cache"), "UV_NO_CONFIG": "1"}
        yield index
        index.open.set()
