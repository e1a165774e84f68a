"""A deferred change saves a commit, and is neither lost nor a danger to the changes that it joins."""

import asyncio
from contextlib import closing

import pytest

from attune.server.db import writer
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


def test_it_joins_the_next_commit(store):
    defer(store, rename, "joined")
    commit_count = len(store.wakeups)
    assert store.read(names) == ["default"]
    assert store.write(names) == ["joined"]
    assert len(store.wakeups) == commit_count + 1


def test_it_gets_a_commit_of_its_own_if_none_comes(store, monkeypatch):
    async def renamed():
        while await store.database.read(names) != ["alone"]:
            await asyncio.sleep(0.01)
        return True

    monkeypatch.setattr(writer, "_LONGEST_DEFERRAL_SECONDS", 0)
    defer(store, rename, "alone")
    assert store.run(asyncio.wait_for(renamed(), 60))


def test_its_failure_fails_no_other_change(store):
    defer(store, fail)
    store.write(rename, "other")
    assert store.read(names) == ["other"]


def test_it_is_committed_when_the_database_is_closed(tmp_path):
    with closing(Store(tmp_path, "", with_pack=False)) as store:
        defer(store, lambda tx, _: tx.connection.exec_driver_sql("UPDATE lease SET holder = 'last'"))
    with closing(Store(tmp_path, "", with_pack=False)) as store:
        assert store.sql("SELECT holder FROM lease") == [("last",)]
