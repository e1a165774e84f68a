"""Wake-ups within one process. The database is the truth; a ring only says that it is worth a look."""

import asyncio
from collections.abc import Hashable, Iterator
from contextlib import contextmanager

from attune.model.news import News

QUEUE = "queue"
"""Something may be placeable that was not."""
TIMERS = "timers"
ENDINGS = "endings"
CHANGES = "changes"
"""Some execution may have come to be, started or ended."""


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
    def listen(self, *topics: Hashable) -> Iterator[Bell]:
        bell = Bell()
        for topic in topics:
            self._bells.setdefault(topic, set()).add(bell)
        try:
            yield bell
        finally:
            for topic in topics:
                self._bells[topic].remove(bell)
                if not self._bells[topic]:
                    del self._bells[topic]

    def ring(self, topic: Hashable) -> None:
        for bell in self._bells.get(topic, ()):
            bell.ring()

    def hear(self, news: News) -> None:
        topics: list[Hashable] = [
            *(topic for topic, rung in ((QUEUE, news.queue), (TIMERS, news.timers), (ENDINGS, news.ended)) if rung),
            *([CHANGES] if news.queue or news.progressed or news.ended or news.assigned else ()),
            *map(progress_of, (*news.progressed, *news.ended)),
            *map(end_of, news.ended),
            *map(stops_for, news.stops),
            *map(assigned_to, news.assigned),
        ]
        for topic in self._bells if news.everything else topics:
            self.ring(topic)

    def close(self) -> None:
        self.closing = True
        self.hear(News(everything=True))
