"""Runs background tasks, and lets them outlast an outage of the database or the server."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from typing import Any, NamedTuple, TypeVar

from attune.common.errors import StorageError, UnreachableError

log = logging.getLogger(__name__)
T = TypeVar("T")

_REPEAT_SECONDS = 30
_RETRY_SECONDS = 0.5


class _Warning(NamedTuple):
    """The last outage that was logged for a kind of work."""

    message: str
    logged_at: float


_last_warnings: dict[str, _Warning] = {}


@contextmanager
def suppress_outage(work: str) -> Iterator[None]:
    """Logs and swallows an outage in one round of a loop. Any other error ends the loop, and the service with it."""
    try:
        yield
    except UnreachableError as error:
        log_outage(work, error)


async def retry_until_reachable(work: str, attempt: Callable[[], Awaitable[T]]) -> T:
    """Repeats a step of a service's start until what it needs is in reach. A refused write is not repeated."""
    while True:
        try:
            return await attempt()
        except StorageError:
            raise
        except UnreachableError as error:
            log_outage(work, error)
        await asyncio.sleep(_RETRY_SECONDS)


async def wait_despite_cancel(future: asyncio.Future[T]) -> T:
    """Returns the result of work that is sure to end soon, even if the task that waits is cancelled meanwhile."""
    while not future.done():
        with suppress(asyncio.CancelledError):
            await asyncio.wait([future])
    return future.result()


def log_outage(work: str, error: Exception) -> None:
    """Logs an outage. The same message is not repeated for a while, or it would bury the rest of the log."""
    last = _last_warnings.get(work)
    if last is None or last.message != str(error) or time.monotonic() - last.logged_at > _REPEAT_SECONDS:
        _last_warnings[work] = _Warning(str(error), time.monotonic())
        log.warning("%s will be tried again: %s", work, error)


class Tasks:
    """The tasks of one `background_tasks` block."""

    def __init__(self, group: asyncio.TaskGroup) -> None:
        self.unfinished: set[asyncio.Task[None]] = set()
        self._group = group

    def start(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = self._group.create_task(work)
        self.unfinished.add(task)
        task.add_done_callback(self.unfinished.discard)
        return task


@asynccontextmanager
async def background_tasks() -> AsyncIterator[Tasks]:
    """Runs tasks for the length of a block. One that fails ends the block with its error, and the end cancels all."""
    try:
        async with asyncio.TaskGroup() as group:
            tasks = Tasks(group)
            yield tasks
            for task in tasks.unfinished:
                task.cancel()
    except BaseExceptionGroup as errors:
        raise errors.exceptions[0] from None
