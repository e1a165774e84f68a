"""Wake-ups within one process. The database is the truth; a ring only says that it is worth a look."""

import asyncio
from collections.abc import Hashable, Iterator
from contextlib import contextmanager

QUEUE = "queue"
"""What can be placed has changed, other than by a submission or a finish in this process."""


def assigned_to(incarnation: str) -> Hashable:
    return "assigned", incarnation


def stops_for(incarnation: str) -> Hashable:
    return "stop", incarnation


def progress_of(execution_id: int) -> Hashable:
    """It started, said something, or finished."""
    return "progress", execution_id


def end_of(execution_id: int) -> Hashable:
    return "end", execution_id


class Bell:
    """Remembers a ring until the next wait, so listen first and look at the database second."""

    def __init__(self) -> None:
        self._rung = False
        self._waiter: asyncio.Future[None] | None = None

    def ring(self) -> None:
        self._rung = True
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)

    async def wait(self, seconds: float) -> None:
        if not self._rung:
            loop = asyncio.get_running_loop()
            self._waiter = loop.create_future()
            timer = loop.call_later(seconds, self.ring)
            try:
                await self._waiter
            finally:
                timer.cancel()
        self._rung = False


class Bus:
    def __init__(self) -> None:
        self.closing = False
        """Those who wait on a client's behalf should answer now."""
        self._bells: dict[Hashable, set[Bell]] = {}

    @contextmanager
    def listen(self, topic: Hashable) -> Iterator[Bell]:
        bell = Bell()
        self._bells.setdefault(topic, set()).add(bell)
        try:
            yield bell
        finally:
            self._bells[topic].remove(bell)
            if not self._bells[topic]:
                del self._bells[topic]

    def ring(self, topic: Hashable) -> None:
        for bell in self._bells.get(topic, ()):
            bell.ring()

    def announce_end(self, execution_id: int) -> None:
        for topic in progress_of(execution_id), end_of(execution_id):
            self.ring(topic)

    def ring_all(self) -> None:
        """For when anything may have changed, as after another process wrote."""
        for topic in self._bells:
            self.ring(topic)

    def close(self) -> None:
        self.closing = True
        self.ring_all()
