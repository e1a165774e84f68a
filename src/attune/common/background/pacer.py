"""Keeps the work that clients can multiply at will, such as following and polling, to half of a process's time."""

import asyncio
import time
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from attune.common.background.waiter import Waiter

# The event loop's timers are no finer than this.
_SHORTEST_PAUSE_SECONDS = 0.001
_LONGEST_TURN_SECONDS = 0.1
_CHECK_SECONDS = 0.01
# A turn during which the process uses less of a processor than this is waiting for another machine.
_LEAST_BUSY_SHARE = 0.2


class _Turn:
    def __init__(self) -> None:
        self.task = asyncio.current_task()
        self.start: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self.end = Waiter()
        self.is_over = False


class Pacer:
    """Gives out turns one at a time, to each user in rotation.

    While tasks compete for turns, each turn is followed by a pause as long as the processor time that it took. So the
    event loop and the interpreter's lock are free for all other work at least half of the time. A task that has the
    pacer to itself never pauses.
    """

    def __init__(self) -> None:
        self._waiting: dict[str, deque[_Turn]] = {}
        self._giver: asyncio.Task[None] | None = None
        self._current: _Turn | None = None

    @asynccontextmanager
    async def turn(self, user: str, goes_first: bool = False) -> AsyncIterator[None]:
        """Runs a block in a turn, which also covers what follows the block up to the task's next wait.

        With `goes_first`, it comes before the other turns of the same user. This is no lock: a turn that waits for
        another machine, or that takes long, runs on beside the next one. Until then, it covers the turns nested in it.
        """
        if self._current and self._current.task is asyncio.current_task() and not self._current.is_over:
            yield
            return
        turn = _Turn()
        queue = self._waiting.setdefault(user, deque())
        queue.insert(0 if goes_first else len(queue), turn)
        if self._giver is None or self._giver.done():
            self._giver = asyncio.create_task(self._give_turns())
        try:
            await turn.start
            yield
        finally:
            turn.is_over = True
            turn.end.notify()

    async def wait(self, user: str, goes_first: bool = False) -> None:
        """Waits for a turn, which lasts up to the task's next wait."""
        async with self.turn(user, goes_first):
            pass

    async def _give_turns(self) -> None:
        pause = 0.0
        while self._waiting:
            turn = self._next_turn()
            if turn.start.cancelled():
                continue
            has_competitors = bool(self._waiting)
            began = time.process_time()
            self._current = turn
            turn.start.set_result(None)
            await _while_it_computes(turn)
            self._current = None
            pause = pause + time.process_time() - began if has_competitors else 0
            if pause >= _SHORTEST_PAUSE_SECONDS:
                await asyncio.sleep(min(pause, _LONGEST_TURN_SECONDS))
                pause = 0

    def _next_turn(self) -> _Turn:
        user = next(iter(self._waiting))
        queue = self._waiting.pop(user)
        turn = queue.popleft()
        if queue:
            self._waiting[user] = queue
        return turn


async def _while_it_computes(turn: _Turn) -> None:
    deadline = time.monotonic() + _LONGEST_TURN_SECONDS
    while time.monotonic() < deadline:
        began = time.process_time()
        await turn.end.wait(_CHECK_SECONDS)
        if turn.is_over or time.process_time() - began < _LEAST_BUSY_SHARE * _CHECK_SECONDS:
            return
