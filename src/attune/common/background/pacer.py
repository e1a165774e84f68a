"""Keeps the work that clients can multiply at will, such as following and polling, to half of a process's time."""

import asyncio
import time
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from contextvars import ContextVar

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
        """Whether its task has ended it, or the pacer has gone on to the next."""

    def finish(self) -> None:
        self.is_over = True
        # The task's context refers to this turn, and a cycle would keep both until the next garbage collection.
        self.task = None
        self.end.notify()


_latest_turn = ContextVar[_Turn | None]("latest_turn", default=None)


def _own_turn() -> _Turn | None:
    """Returns the turn that the running task is in. A task inherits the variable, but not the turn."""
    turn = _latest_turn.get()
    return turn if turn and turn.task is asyncio.current_task() and not turn.is_over else None


def end_turn() -> None:
    """Ends the running task's turn, if it is in one. Call it before a wait that may be long."""
    if turn := _own_turn():
        turn.finish()


class Pacer:
    """Gives out turns one at a time, to each user in rotation.

    While tasks compete for turns, each turn is followed by a pause as long as the processor time that it took. So the
    event loop and the interpreter's lock are free for all other work at least half of the time. A task that has the
    pacer to itself never pauses.
    """

    def __init__(self) -> None:
        self._waiting: dict[str, deque[_Turn]] = {}
        self._giver: asyncio.Task[None] | None = None

    @asynccontextmanager
    async def turn(self, user: str, goes_first: bool = False) -> AsyncIterator[None]:
        """Runs a block in a turn, which also covers what follows the block up to the task's next wait.

        With `goes_first`, it comes before the other turns of the same user. This is no lock: a turn that waits for
        another machine, or that takes long, counts as over, and its block runs on beside the next turn. A block within
        a turn that is not over needs none of its own.
        """
        if _own_turn():
            yield
            return
        turn = _Turn()
        _latest_turn.set(turn)
        queue = self._waiting.setdefault(user, deque())
        queue.insert(0 if goes_first else len(queue), turn)
        if self._giver is None or self._giver.done():
            self._giver = asyncio.create_task(self._give_turns())
        try:
            await turn.start
            yield
        finally:
            turn.finish()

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
            turn.start.set_result(None)
            await _while_it_computes(turn)
            turn.is_over = True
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
