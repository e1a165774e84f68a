"""Reads something again after each wake-up, once for all the clients that follow it or wait for it."""

import asyncio
import time
from collections.abc import AsyncGenerator, Awaitable, Callable, Hashable
from contextlib import aclosing, suppress
from typing import Generic, TypeVar

from attune.common.background.pacer import end_turn
from attune.common.background.waiter import Waiter
from attune.server.db.wakeups import Wakeups

T = TypeVar("T")

_TICK_SECONDS = 5
"""How often whoever waits reads the database without having been woken, since a wake-up may be lost."""


class _Watch(Generic[T]):
    """The task that reads one thing, and its latest reading."""

    def __init__(self, wakeups: Wakeups, topic: Hashable, read: Callable[[], Awaitable[T]], interval: float) -> None:
        self.followers = 0
        self._reads_begun = self._reads_done = 0
        self._latest: T
        self._error: Exception | None = None
        self._waiter: Waiter | None = None
        self._has_news = asyncio.Event()
        self.task = asyncio.create_task(self._run(wakeups, topic, read, interval))

    async def readings(self) -> AsyncGenerator[T, None]:
        wanted = self._reads_begun + 1
        if self._waiter:
            self._waiter.notify()
        while self._reads_done >= wanted or not self.task.done():
            if self._reads_done >= wanted:
                wanted = self._reads_done + 1
                yield self._latest
            else:
                await self._has_news.wait()
        if self._error:
            raise self._error

    async def _run(self, wakeups: Wakeups, topic: Hashable, read: Callable[[], Awaitable[T]], interval: float) -> None:
        try:
            with wakeups.listen(topic) as self._waiter:
                while True:
                    is_last, began = wakeups.closing, time.monotonic()
                    self._reads_begun += 1
                    self._latest = await read()
                    self._reads_done += 1
                    if is_last:
                        return
                    self._has_news.set()
                    self._has_news.clear()
                    await self._waiter.wait(_TICK_SECONDS)
                    await asyncio.sleep(began + interval - time.monotonic())
        except Exception as error:
            self._error = error
        finally:
            self._has_news.set()


class Watches(Generic[T]):
    """The things of one kind that clients follow now. Each is read at most once in `interval` seconds."""

    def __init__(self, wakeups: Wakeups, interval: float = 0) -> None:
        self._wakeups = wakeups
        self._interval = interval
        self._by_key: dict[Hashable, _Watch[T]] = {}

    async def follow(self, key: Hashable, topic: Hashable, read: Callable[[], Awaitable[T]]) -> AsyncGenerator[T, None]:
        """Yields a reading that begins after this call, and then the latest whenever there is a newer one.

        All who follow a key get the results and the error of the first one's `read`, so each must check its own rights.
        The readings end when the process shuts down.
        """
        end_turn()
        watch = self._by_key.get(key)
        # During a shutdown, the watch may have begun its last reading before this call.
        if watch is None or watch.task.done() or self._wakeups.closing:
            watch = self._by_key[key] = _Watch(self._wakeups, topic, read, self._interval)
        watch.followers += 1
        try:
            async for reading in watch.readings():
                yield reading
        finally:
            watch.followers -= 1
            if not watch.followers:
                watch.task.cancel()
                if self._by_key.get(key) is watch:
                    del self._by_key[key]

    async def wait_until(
        self: "Watches[bool]", key: Hashable, topic: Hashable, is_met: Callable[[], Awaitable[bool]], seconds: float
    ) -> None:
        """Returns when a condition is met, when `seconds` have passed, or when the process shuts down."""
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds), aclosing(self.follow(key, topic, is_met)) as readings:
                async for is_met_now in readings:
                    if is_met_now:
                        return
