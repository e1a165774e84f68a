"""Many clients that follow a log or ask for a large record share what is read, and the memory for it is bounded."""

import asyncio
import json
import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from itertools import islice

import httpx2
import pytest

from attune.common.errors import NotFoundError
from attune.common.formats.raw_json import RawJson
from attune.model.outcome import Outcome, Report, Segment
from attune.server.db import topics
from attune.server.engine.artifacts import shared_files
from attune.server.engine.artifacts import store as artifact_store
from attune.server.engine.artifacts.log_stream import Position
from attune.server.engine.lifecycle import report_store
from attune.server.engine.records import large_records
from attune.server.engine.records import store as record_store
from support.product import until

MIB = 1 << 20


@pytest.fixture
def calls(monkeypatch):
    """The names of the queries that have been run, of those that cost much."""
    names = []

    def count(module, name):
        query = getattr(module, name)
        monkeypatch.setattr(module, name, lambda *args, **kwargs: names.append(name) or query(*args, **kwargs))

    count(artifact_store, "segments")
    count(record_store, "progress")
    count(record_store, "brief")
    count(record_store, "whole")
    return names


def started(store, count=1):
    numbers = [store.submit() for _ in range(count)]
    store.register("w")
    store.place()
    store.start("w")
    return numbers


class Log:
    def __init__(self, store):
        self._store, (self.number,), self.data = store, started(store), b""
        self._uuid = store.record(self.number)["uuid"]

    def add(self, data, outcome=None):
        segments = [
            Segment("stdout.log", len(self.data) + start, data[start : start + MIB])
            for start in range(0, len(data), MIB)
        ]
        self.data += data
        self._store.write(report_store.take_reports, [("w", Report(self.number, self._uuid, segments, None, outcome))])

    def follow(self, offset=0, principal=None):
        artifacts = self._store.services.artifacts
        return self._store.run(artifacts.follow(principal or self._store.principal, str(self.number), Position(offset)))

    def read(self, followers, size=None):
        """What each follower gets, until it has `size` bytes or the log ends."""

        async def read_one(events):
            data = b""
            while size is None or len(data) < size:
                event = await anext(events)
                if event and event.name == "end":
                    await events.aclose()
                    break
                if event:
                    piece = json.loads(event.json)["text"].encode(errors="surrogateescape")
                    assert len(piece) < 66_000
                    data += piece
            return data

        async def read_all():
            self._store.waiting_tasks.notify(topics.progress_of(self.number))
            return await asyncio.gather(*map(read_one, followers))

        return self._store.run(read_all())


def test_new_output_is_read_once_for_all_followers_and_each_needs_the_right(store, calls):
    log = Log(store)
    log.add(b"first\n")
    followers = [log.follow() for _ in range(20)]
    with pytest.raises(NotFoundError):
        log.follow(principal=replace(store.principal, allow=("other.*",)))
    assert log.read(followers, 6) == [b"first\n"] * 20 and calls.count("segments") == 1
    log.add("second \N{EURO SIGN}".encode()[:-1])
    calls.clear()
    assert log.read(followers, 7) == [b"second "] * 20 and calls.count("segments") == 1
    assert calls.count("progress") <= 2
    log.add(b"\xac\xe2", Outcome(return_code=0))
    assert log.read(followers) == [b"\xe2\x82\xac\xe2"] * 20


def test_followers_at_any_offset_and_one_that_stalls_lose_nothing_in_a_small_cache(store, monkeypatch):
    monkeypatch.setattr(shared_files, "_CACHE_SIZE", 3 * MIB // 2)
    log, chance = Log(store), random.Random(1)
    log.add(b"a")
    stalled = log.follow()
    assert log.read([stalled], 1) == [b"a"]
    log.add("\N{EURO SIGN}\n\N{GRINNING FACE}b".encode() * 250_000 + chance.randbytes(1000), Outcome(return_code=0))
    offsets = [0, MIB - 1, MIB, len(log.data), *(chance.randrange(len(log.data)) for _ in range(3))]
    assert log.read([log.follow(offset) for offset in offsets]) == [log.data[offset:] for offset in offsets]
    files = store.services.artifacts._files
    assert 0 < files._weight <= 3 * MIB // 2
    assert log.read([stalled]) == [log.data[1:]]
    assert not files._parts and not files._weight


def test_an_ending_is_read_once_for_all_who_wait_and_each_needs_the_right(store, calls):
    (number,) = started(store)

    async def scenario():
        def get(principal=store.principal, wait=60):
            return store.services.records.get(principal, str(number), wait)

        waiters = asyncio.gather(*(get() for _ in range(50)))
        with pytest.raises(NotFoundError):
            await get(replace(store.principal, allow=("other.*",)))
        # One who gives up takes nothing away from the others.
        assert (await get(wait=0.1))["status"] == "running"
        while calls.count("brief") < 53:
            await asyncio.sleep(0.01)
        report = Report(number, "u", outcome=Outcome(return_code=0))
        await store.database.write(report_store.take_reports, [("w", report)])
        calls.clear()
        store.waiting_tasks.notify(topics.end_of(number))
        assert [record["status"] for record in await waiters] == ["succeeded"] * 50
        assert calls.count("brief") <= 2

    store.run(scenario())


def test_waiters_share_one_copy_of_a_large_result_and_a_user_who_holds_too_much_waits(store, calls, monkeypatch):
    monkeypatch.setattr(large_records, "_ROOM_OF_A_USER", MIB)
    first, second = started(store, 2)
    for number in first, second:
        store.report("w", number, Outcome(return_code=0, result=json.dumps(str(number) * MIB)))

    async def scenario():
        def get(number, user="ana"):
            return store.services.records.get(replace(store.principal, user=user), str(number), wait=60)

        records = await asyncio.gather(*(get(first) for _ in range(10)))
        assert calls.count("whole") == 1 and len({id(record["result"]) for record in records}) == 1
        assert records[-1]["result"].value == str(first) * MIB and not records[-1]["omitted"]
        waiting = asyncio.create_task(get(second))
        await asyncio.wait([waiting], timeout=0.1)
        assert (await get(second, "ben"))["result"].value == str(second) * MIB and not waiting.done()
        for record in records:
            record.clear()
        assert (await waiting)["result"].value == str(second) * MIB

    store.run(scenario())


def test_unread_replies_delay_no_other_user_and_no_rule(store, monkeypatch):
    monkeypatch.setattr(large_records, "_LONGEST_WAIT_SECONDS", 600)
    first, second = started(store, 2)
    for number in first, second:
        store.report("w", number, Outcome(return_code=0, result=json.dumps(str(number) * MIB)))
    room, rule = store.services.room, replace(store.principal, kind="rule", user="rule:report")
    ben, cleo = (replace(store.principal, user=user) for user in ("ben", "cleo"))
    replies = {user: RawJson("") for user in ("ana", "dan", rule.user)}

    async def get(reader, number):
        record = await store.services.records.get(reader, str(number))
        assert record["result"].value == str(number) * MIB
        return record

    async def scenario():
        room.hold("ana", replies["ana"], 500 * MIB)
        await asyncio.gather(get(ben, first), get(ben, second))
        # With these, all room is taken. The rule's own action holds some of it.
        for user, reply in replies.items():
            room.hold(user, reply, 500 * MIB)
        assert not room.is_free_for(rule.user)
        (await get(rule, second)).clear()
        unread = await get(cleo, first)
        assert not room.is_free_for("cleo")
        unread.clear()
        await get(cleo, second)

    store.run(asyncio.wait_for(scenario(), 20))


_WITH_LITTLE_ROOM = """
from attune.server.engine.records import large_records
from attune.server.http import responses
large_records._ROOM_OF_A_USER, large_records._LONGEST_WAIT_SECONDS, responses.STALL_SECONDS = 1, 600, 1
"""


def test_a_large_reply_gives_its_room_back_when_it_is_read_abandoned_or_stalled(machine):
    machine.alter(_WITH_LITTLE_ROOM)
    server = machine.serve()
    record = server.python("def run(): return 'x' * 4_000_000")
    assert record["result"] == "x" * 4_000_000
    requests = [{"action": "core.echo", "parameters": {"message": "y" * 16_000}, "on": "absent"}] * 20
    server.call("POST", "/executions/batch", {"items": requests})

    def listed_parameters():
        return [each["parameters"] for each in server.call("GET", "/executions", limit=20)["items"]]

    with server.http.stream("GET", f"/executions/{record['id']}"):
        pass
    with server.http.stream("GET", f"/executions/{record['id']}") as stalled:
        assert listed_parameters() == listed_parameters() == [each["parameters"] for each in requests]
        with pytest.raises(httpx2.TransportError):
            stalled.read()
    assert "Traceback" not in machine.log


# The server checks tokens at once, collects no garbage, and tells when a reader leaves.
SERVER_ALTERATIONS = """
import contextlib, gc, sys
from attune.server.engine.artifacts.shared_files import SharedFiles
from attune.server.http import context
gc.enable, reading, context._RECHECK_SECONDS = gc.disable, SharedFiles.reading, 0

@contextlib.contextmanager
def telling(files, uuid):
    try:
        with reading(files, uuid):
            yield
    finally:
        print("A reader has left.", file=sys.stderr, flush=True)

SharedFiles.reading = telling
"""


def test_a_follower_that_hangs_up_is_forgotten_without_the_garbage_collector(altered_server):
    def leavers():
        return altered_server.machine.log.count("A reader has left.")

    record = altered_server.python("def run(): print('x' * 12_000_000)")
    expected = leavers() + 20
    with ExitStack() as connections:
        path = f"/executions/{record['id']}/logs"
        streams = [connections.enter_context(altered_server.http.stream("GET", path)).iter_bytes() for _ in range(20)]
        assert all(b"event: stdout" in next(stream) for stream in streams)
    until(lambda: leavers() == expected)


def test_streams_and_waits_end_when_their_token_loses_a_right(altered_server):
    viewer = altered_server.as_a("viewer")
    record = altered_server.submit({"action.sh": "while :; do echo line; sleep 0.1; done"})
    path = f"/executions/{record['id']}"
    with (
        ThreadPoolExecutor() as pool,
        viewer.http.stream("GET", "/events") as feed,
        viewer.http.stream("GET", f"{path}/logs") as log,
    ):
        waiting = pool.submit(viewer.http.get, f"{path}?wait=100")
        lines = log.iter_lines()
        assert len(list(islice((line for line in lines if line == "event: stdout"), 3))) == 3
        # This is what a person's next single sign-on does to the tokens of their earlier ones.
        altered_server.machine.sql("""UPDATE token SET allow = '["core.*"]'""")
        assert "event: end" not in list(lines)
        altered_server.cancel(record)
        assert b"cancelled" not in feed.read()
        assert waiting.result().status_code in (403, 404)
