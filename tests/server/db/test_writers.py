"""A deferred change saves a commit, and a large one holds up no other. Neither is lost."""

import asyncio
from contextlib import closing

import psycopg
import pytest

from attune.model.outcome import Outcome, Report
from attune.server.db import writer
from support import migrated
from support.store import Store


def rename(tx, name):
    tx.connection.exec_driver_sql(f"UPDATE environment SET name = '{name}'")


def fail(*_):
    raise ValueError


def defer(store, change, name=None):
    async def deferring():
        store.database.write_deferred(change, name)

    store.run(deferring())


def names(tx):
    return tx.connection.exec_driver_sql("SELECT name FROM environment").scalars().all()


@pytest.fixture(autouse=True)
def with_no_time_limit(monkeypatch):
    monkeypatch.setattr(writer, "_LONGEST_DEFERRAL_SECONDS", 3600)


def test_a_deferred_change_joins_the_next_commit(store):
    defer(store, rename, "joined")
    commit_count = len(store.wakeups)
    assert store.read(names) == ["default"]
    assert store.write(names) == ["joined"]
    assert len(store.wakeups) == commit_count + 1


def test_a_deferred_change_gets_a_commit_of_its_own_if_none_comes(store, monkeypatch):
    async def renamed():
        while await store.database.read(names) != ["alone"]:
            await asyncio.sleep(0.01)
        return True

    monkeypatch.setattr(writer, "_LONGEST_DEFERRAL_SECONDS", 0)
    defer(store, rename, "alone")
    assert store.run(asyncio.wait_for(renamed(), 60))


def test_a_deferred_change_that_fails_fails_no_other_change(store):
    defer(store, fail)
    store.write(rename, "other")
    assert store.read(names) == ["other"]


def test_a_deferred_change_is_committed_when_the_database_is_closed(tmp_path):
    with closing(Store(tmp_path, "", with_pack=False)) as store:
        defer(store, lambda tx, _: tx.connection.exec_driver_sql("UPDATE lease SET holder = 'last'"))
    with closing(Store(tmp_path, "", with_pack=False)) as store:
        assert store.sql("SELECT holder FROM lease") == [("last",)]


def test_on_postgres_a_large_result_that_is_slow_to_store_holds_up_no_other(tmp_path, postgres):
    def report(number, result):
        outcome = Outcome(return_code=0, duration_ms=1, result=f'"{result}"')
        return store.services.reports.take("a", Report(number, "u", outcome=outcome))

    async def report_both():
        with psycopg.connect(url) as blocker:
            blocker.execute("SELECT FROM attune.execution WHERE id = 1 FOR UPDATE")
            storing_large = asyncio.create_task(report(1, large))
            while not blocker.execute("SELECT FROM pg_locks WHERE NOT granted").rowcount:
                await asyncio.sleep(0.01)
            assert await report(2, "small") and not storing_large.done()
        assert await storing_large

    url, large = migrated.postgres_database(postgres), "x" * (1 << 20)
    with closing(Store(tmp_path, url)) as store:
        store.register("a"), store.submit_all([{}] * 2), store.place(), store.start("a")
        store.run(asyncio.wait_for(report_both(), 20))
        assert [store.record(number)["result"] for number in (1, 2)] == [large, "small"]
        assert store.wakeups[-1].queue
