"""How background loops live and die."""

import asyncio
import logging
from collections.abc import AsyncIterator, Coroutine, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import Any

from attune.model.errors import UnreachableError

log = logging.getLogger(__name__)


@contextmanager
def outlasting_outages(work: str) -> Iterator[None]:
    """For one round of a background loop. Any other error ends the loop, and the service with it."""
    try:
        yield
    except UnreachableError as error:
        log.warning("%s will be tried again: %s", work, error)


class Tasks:
    def __init__(self, group: asyncio.TaskGroup) -> None:
        self.unfinished: set[asyncio.Task[None]] = set()
        self._group = group

    def start(self, work: Coroutine[Any, Any, None]) -> None:
        self.unfinished.add(task := self._group.create_task(work))
        task.add_done_callback(self.unfinished.discard)


@asynccontextmanager
async def background_tasks() -> AsyncIterator[Tasks]:
    """A task that fails ends the block with its error. The end of the block cancels the tasks."""
    try:
        async with asyncio.TaskGroup() as group:
            yield (tasks := Tasks(group))
            for task in tasks.unfinished:
                task.cancel()
    except BaseExceptionGroup as errors:
        raise errors.exceptions[0] from None
