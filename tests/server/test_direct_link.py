"""A direct worker is given each execution once, whatever becomes of the commit of its start."""

import asyncio
from contextlib import contextmanager

import pytest

from attune.common.errors import UnreachableError
from attune.server.db import topics
from attune.server.db.wakeups import Wakeups
from attune.server.link.direct import DirectLink
from support.store import registration_of


@pytest.mark.parametrize("has_taken_effect", [True, False])
def test_a_start_whose_commit_failed_is_handed_over_once(store, monkeypatch, has_taken_effect):
    wakeups, given, failures = Wakeups(), [], []
    writing = store.database.backend.writing

    @contextmanager
    def failing_once(connection):
        failure = UnreachableError("The change may have been made all the same.")
        with writing(connection):
            yield
            if not failures and not has_taken_effect:
                failures.append(failure)
                raise failure
        if not failures:
            failures.append(failure)
            raise failure

    async def register():
        link = DirectLink(store.database, wakeups, None, store.services, encrypt=False)
        link.attach(store.principal.environment, api_url=None)
        await link.register(registration_of("w"))
        return link

    async def take_work_until(number):
        taking = asyncio.create_task(link.take_work(lambda assignment: given.append(assignment.id)))
        async with asyncio.timeout(30):
            while number not in given:
                wakeups.notify(topics.assigned_to("w"))
                await asyncio.sleep(0.01)
        taking.cancel()

    link = store.run(register())
    first = store.submit()
    store.place()
    monkeypatch.setattr(store.database.backend, "writing", failing_once)
    store.run(take_work_until(first))
    second = store.submit()
    store.place()
    store.run(take_work_until(second))
    assert len(failures) == 1 and given == [first, second]
