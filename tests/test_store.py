"""The schema, its constraints, and the guards on each transition, on a real SQLite file."""

import asyncio
import sqlite3
from contextlib import closing
from dataclasses import replace

import pytest
import sqlalchemy

from attune import config
from attune.model.execution import Outcome, Report, Segment
from attune.service import contents
from attune.store import files, tables, transitions
from attune.store.database import Database


@pytest.fixture
def queued(machine):
    """A database that holds two pending executions."""
    for _ in range(2):
        machine.cli("run", "core.noop", "--background")
    return machine


def on_database(machine, scenario):
    async def main():
        with closing(Database(config.load(None, machine.env), lambda: None)) as database:
            await scenario(database)

    asyncio.run(main())


async def start_all(database, holder):
    await database.write(transitions.assign_oldest_waiting, holder, 1, ["python"], None, 10)
    return [row[0] for row in await database.write(transitions.start_assigned, holder, "worker")]


def test_the_migrations_build_the_declared_schema(machine):
    def definitions(path):
        with closing(sqlite3.connect(path)) as database:
            rows = database.execute("SELECT name, sql FROM sqlite_master WHERE sql NOT LIKE '%alembic_version%'")
            return {name: sorted(line.strip(" \t,") for line in text.splitlines()) for name, text in rows}

    machine.cli("list")
    tables.metadata.create_all(engine := sqlalchemy.create_engine(f"sqlite:///{machine.folder}/declared.db"))
    engine.dispose()
    assert definitions(machine.home / "attune.db") == definitions(machine.folder / "declared.db")
    assert machine.sql("SELECT * FROM alembic_version") == [(tables.REVISION,)]
    assert machine.sql("PRAGMA journal_mode") == [("wal",)]


def test_a_newer_or_a_foreign_database_is_refused(machine):
    machine.cli("list")
    machine.sql("UPDATE alembic_version SET version_num = '9999'")
    assert "newer release" in machine.refusal("list")
    machine.sql("DROP TABLE alembic_version")
    assert "another program's" in machine.refusal("list")


@pytest.mark.parametrize(
    "change",
    ["status = 'succeeded'", "return_code = 0", "started = invoked", "finished = invoked, stopped = 'cancelled'"],
)
def test_the_database_refuses_a_record_that_would_lie(queued, change):
    with pytest.raises(sqlite3.DatabaseError, match=r"generated column|CHECK constraint"):
        queued.sql(f"UPDATE execution SET {change}")


def test_a_record_starts_once_and_finishes_once_and_only_for_its_holder(queued):
    async def scenario(database):
        def report(sender, outcome):
            return database.write_with_others(transitions.take_reports, (sender, Report(1, "u", outcome=outcome)))

        assert not await report("a", Outcome(return_code=9))
        assert await start_all(database, "a") == [1, 2]
        assert await start_all(database, "a") == await start_all(database, "b") == []
        assert not await report("b", Outcome(return_code=9))
        # A cancel that the action's own end overtakes.
        assert await database.write(transitions.cancel, 1, "late") == "a"
        assert await report("a", Outcome(return_code=0))
        assert not await report("a", Outcome(return_code=9))
        await database.write(transitions.retire_worker, "a", "gone")

    on_database(queued, scenario)
    assert queued.sql("SELECT status, return_code, cancelled_by FROM execution") == [
        ("succeeded", 0, None),
        ("abandoned", None, None),
    ]


def test_one_bad_write_does_not_fail_those_that_share_its_commit(queued):
    async def scenario(database):
        await start_all(database, "a")
        reports = [Report(1, "u", outcome=Outcome(stopped="nonsense")), Report(2, "u", outcome=Outcome(return_code=0))]
        with closing(sqlite3.connect(queued.home / "attune.db", isolation_level=None)) as other:
            # The first write waits for this lock, and the next two gather behind it.
            other.execute("BEGIN IMMEDIATE")
            writes = [database.write(lambda _: None)]
            writes += [database.write_with_others(transitions.take_reports, ("a", report)) for report in reports]
        _, bad, good = await asyncio.gather(*writes, return_exceptions=True)
        assert "known_stop" in str(bad) and good is True

    on_database(queued, scenario)
    assert queued.sql("SELECT status FROM execution") == [("running",), ("succeeded",)]


def test_a_file_is_listed_only_when_whole_and_a_piece_may_be_sent_again(queued):
    async def scenario(database):
        async def send(piece):
            await database.write(files.append, [Report(1, "u", [piece])])
            return await database.read(files.sizes, [1])

        first = Segment("f", 0, b"ab", readable=False)
        assert await send(first) == await send(replace(first, data=b"abc")) == {}
        assert await send(Segment("f", 3, b"de")) == {1: {"f": 5}}
        stretches = [await database.read(contents.read, contents.StoredFile("u", "f", 5), start) for start in (0, 1, 4)]
        assert stretches == [b"abcde", b"bcde", b"e"]

    on_database(queued, scenario)
