"""A cluster behind a real PgBouncer."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import httpx2
import psycopg
import pytest

from attune.server.db.backend import connected
from attune.server.db.postgres.backend import Postgres as Backend
from attune.server.db.postgres.pooler import SESSION_QUERY, sessions_of
from attune.server.db.postgres.url import options_from
from support import migrated
from support.cluster import LONG, Cluster
from support.pgbouncer import running_pgbouncer
from support.product import until, variables
from support.servers import Postgres, Standby, free_port


@pytest.fixture
def pgbouncer(postgres):
    # By turns, each transaction gets another session than the last.
    with running_pgbouncer(postgres, default_pool_size=3, server_round_robin=1) as running:
        yield running


def finding(machine, check, **options):
    return next(each for each in machine.json("doctor", **options) if each["check"] == check)


def test_a_cluster_runs_on_a_few_shared_sessions_and_leaves_nothing_in_them(tmp_path, postgres, pgbouncer):
    direct_url = postgres.new_database()
    with closing(Cluster(tmp_path, pooled_url := pgbouncer.url_for(direct_url))) as cluster:
        cluster.env |= variables(database__direct_url=direct_url)
        server, _ = cluster.start("w")
        server.call("PUT", "/secrets/token", {"value": "the-secret-value"})
        request = server.request_for({"a.sh": "echo $SECRET_TOKEN"})
        with ThreadPoolExecutor(6) as clients:
            records = list(clients.map(lambda _: server.call("POST", "/executions", request, wait=100), range(12)))
        assert [(each["status"], server.file(each)) for each in records] == [("succeeded", b"********\n")] * 12
        server.first_line(running := server.submit(LONG))
        assert server.cancel(running)["status"] == "cancelled"
        server.machine.cli("backup", backup := tmp_path / "backup")

        with psycopg.connect(direct_url) as database:
            others = "FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()"
            kinds = database.execute(f"SELECT query LIKE 'LISTEN %' {others} AND usename = user").fetchall()
        assert kinds.count((True,)) == 2 and kinds.count((False,)) <= 3
        with psycopg.connect(pooled_url, autocommit=True, prepare_threshold=None) as stranger:
            left = """SELECT name FROM pg_settings WHERE source = 'session' AND name <> 'application_name'
                UNION SELECT name FROM pg_prepared_statements WHERE name NOT LIKE 'PGBOUNCER%'
                UNION SELECT pg_listening_channels()"""
            assert [stranger.execute(left).fetchall() for _ in range(3)] == [[]] * 3

        copy_url = postgres.new_database()
        restorer = cluster.machine("restorer")
        restorer.env |= variables(database__url=pgbouncer.url_for(copy_url), database__direct_url="")
        assert "Set database.direct_url" in restorer.refusal("restore", backup)
        restorer.env |= variables(database__direct_url=copy_url)
        assert "run RECONNECT" in restorer.refusal("restore", backup)
        pgbouncer.command("RECONNECT")
        elsewhere = variables(database__direct_url=postgres.new_database())
        assert "lead to different databases" in restorer.refusal("restore", backup, env=elsewhere)
        restorer.cli("restore", backup)
        assert len(restorer.json("list", "--limit", 50)) == 13


def test_settings_with_which_no_wake_up_could_arrive_are_refused_and_doctor_tells(machine, postgres, pgbouncer):
    direct_url = migrated.postgres_database(postgres)
    pooled_url = pgbouncer.url_for(direct_url)
    machine.cli("list")
    assert "Give --to an address of PostgreSQL itself" in machine.refusal("db", "copy", "--to", pooled_url)
    machine.env |= variables(database__url=pooled_url)
    for setting, message in {
        None: "is a pooler in transaction mode, which cannot carry wake-ups. Set database.direct_url",
        pooled_url: "A pooler in transaction mode cannot carry wake-ups",
        postgres.url("postgres"): "lead to different databases",
    }.items():
        refusal = machine.refusal("worker", env=variables(database__direct_url=setting))
        assert message in refusal and postgres.password not in refusal
    assert "cannot carry wake-ups" in finding(machine, "wake-ups", status=1)["detail"]
    absent = f"attune@127.0.0.1:{free_port()}/attune"
    env = variables(database__direct_url=f"postgresql://{absent.replace('@', ':hunter2@')}")
    detail = finding(machine, "wake-ups", env=env, status=1)["detail"]
    assert detail.startswith(f"The database postgresql://{absent} is out of reach") and "hunter2" not in detail
    detail = finding(machine, "wake-ups", env=variables(database__direct_url=direct_url))["detail"]
    assert detail.startswith("through database.direct_url; database.url is a pooler in transaction mode")


@pytest.mark.parametrize(
    ("settings", "is_shared"),
    [
        ({"pool_mode": "session"}, False),
        ({}, True),
        ({"default_pool_size": 1}, True),
        ({"server_round_robin": 1}, True),
    ],
)
def test_only_a_pooler_in_transaction_mode_counts_as_one(postgres, settings, is_shared):
    with running_pgbouncer(postgres, **settings) as pgbouncer:
        url = pgbouncer.url_for(postgres.url("postgres"))
        with psycopg.connect(url, autocommit=True) as connection:
            ((session,),) = connection.execute(SESSION_QUERY).fetchall()
            sessions = sessions_of(url, connection.info.backend_pid, session)
    assert sessions.are_shared == is_shared


def test_in_session_mode_a_burst_of_reads_takes_turns_on_fewer_sessions(postgres):
    session_count, read_count = 6, 12
    all_are_taken = threading.Barrier(session_count - 1, timeout=60)

    def read(_):
        with backend.reading() as reader:
            # The first reads hold every session that the writer has left.
            if not has_been_full.is_set():
                all_are_taken.wait()
                has_been_full.set()
            return reader.exec_driver_sql("SELECT 1").scalar()

    has_been_full = threading.Event()
    with running_pgbouncer(postgres, pool_mode="session", default_pool_size=session_count) as pgbouncer:
        backend = Backend(options_from(pgbouncer.url_for("/postgres"), "The URL"), max_connections=20)
        with connected(backend), ThreadPoolExecutor(read_count) as threads:
            assert list(threads.map(read, range(read_count))) == [1] * read_count


@pytest.mark.long
def test_a_standby_behind_the_pooler_is_an_outage_until_it_is_promoted(tmp_path):
    with Postgres() as primary, running_pgbouncer(primary) as pgbouncer:
        direct_url = primary.new_database()
        with closing(Cluster(tmp_path, pgbouncer.url_for(direct_url))) as cluster:
            standby = Standby(primary)
            hosts = f":{primary.port},127.0.0.1:{standby.port}/"
            cluster.env |= variables(database__direct_url=direct_url.replace(f":{primary.port}/", hosts))
            server, _ = cluster.start("w")
            record = server.shell("true")
            with standby:
                primary.stop()
                file = pgbouncer.folder / "pgbouncer.ini"
                file.write_text(file.read_text().replace(f"port={primary.port}", f"port={standby.port}"))
                pgbouncer.command("RELOAD")
                until(lambda: "read-only" in httpx2.get(f"{server.url}/readyz", trust_env=False, timeout=60).text)
                server.refused(503, "GET", f"/executions/{record['id']}")
                standby.promote()
                pgbouncer.command("RECONNECT")
                until(lambda: httpx2.get(f"{server.url}/readyz", trust_env=False, timeout=60).is_success)
                assert server.shell("true")["status"] == "succeeded"
