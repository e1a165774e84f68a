"""Runs the store's functions for asyncio: reads on a few threads, writes on one that commits them in groups."""

import asyncio
import queue
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Concatenate, ParamSpec, TypeVar

from sqlalchemy import Connection

from attune.config import Settings
from attune.model.errors import StorageError, UnreachableError
from attune.store import schema
from attune.store.sqlite import FAILURES, SqliteFile, path_of

P = ParamSpec("P")
T = TypeVar("T")
Item = TypeVar("Item")
Operation = Callable[[Connection, list[Any]], list[Any]]

_POLL_SECONDS = 0.05
_MOST_IN_A_GROUP = 500


@dataclass(slots=True)
class _Write:
    operation: Operation
    item: Any
    future: asyncio.Future[Any]
    answer: Any = None
    error: Exception | None = None


@dataclass(frozen=True)
class Sequel:
    """A change that is made in the same commit as any of the operations that it comes `after`."""

    after: frozenset[Operation]
    change: Callable[[Connection], Any]
    on_commit: Callable[[Any], None]


class Database:
    def __init__(self, settings: Settings, on_others_write: Callable[[], None]) -> None:
        self._file = SqliteFile(path_of(settings), settings.database.max_connections)
        try:
            self._connection = schema.open_up_to_date(self._file)
        except FAILURES as error:
            raise self._file.explain(error) from None
        self._loop = asyncio.get_running_loop()
        self._on_others_write = on_others_write
        self.sequel: Sequel | None = None
        self._writes: queue.SimpleQueue[_Write | None] = queue.SimpleQueue()
        self._readers = ThreadPoolExecutor(settings.database.max_connections, "attune-reader")
        self._seen = self._file.others_writes(self._connection)
        self._writer = threading.Thread(target=self._write_for_ever, name="attune-writer", daemon=True)
        self._writer.start()

    async def read(self, query: Callable[Concatenate[Connection, P], T], *args: P.args, **kwargs: P.kwargs) -> T:
        """The query sees one moment of the database throughout."""

        def run() -> T:
            try:
                with self._file.engine.connect() as connection:
                    self._file.begin_read(connection)
                    return query(connection, *args, **kwargs)
            except FAILURES as error:
                raise self._file.explain(error) from None

        return await self._loop.run_in_executor(self._readers, run)

    def write(
        self, change: Callable[Concatenate[Connection, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> asyncio.Future[T]:
        """Done once it is on disk. It is all or nothing, may be tried twice, and goes ahead even if cancelled."""
        return self.write_with_others(lambda connection, _: [change(connection, *args, **kwargs)], None)

    def write_with_others(self, change: Callable[[Connection, list[Item]], list[T]], item: Item) -> asyncio.Future[T]:
        """Like `write`, but the items that wait for the same commit are handed to `change` together."""
        write = _Write(change, item, self._loop.create_future())
        self._writes.put(write)
        return write.future

    async def erase_old_pages(self) -> None:
        """What has been overwritten lingers in the write-ahead log. If that is busy, it goes when next reused."""
        with suppress(UnreachableError, *FAILURES):
            await self._loop.run_in_executor(self._readers, self._file.empty_log)

    def close(self) -> None:
        self._writes.put(None)
        self._writer.join()
        self._readers.shutdown()
        self._connection.close()
        self._file.close()

    def _write_for_ever(self) -> None:
        next_poll = 0.0
        while True:
            # No timer: what arrived during the last commit forms the next.
            group: list[_Write | None] = []
            with suppress(queue.Empty):
                group.append(self._writes.get(timeout=_POLL_SECONDS))
                while len(group) < _MOST_IN_A_GROUP:
                    group.append(self._writes.get_nowait())
            if writes := [write for write in group if write]:
                self._commit(writes)
                self._loop.call_soon_threadsafe(_answer, writes)
            if len(writes) < len(group):
                return
            if time.monotonic() >= next_poll:
                next_poll = time.monotonic() + _POLL_SECONDS
                self._notice_others()

    def _commit(self, writes: list[_Write]) -> None:
        by_operation: dict[Operation, list[_Write]] = {}
        for write in writes:
            by_operation.setdefault(write.operation, []).append(write)
        try:
            with self._file.turn(), self._connection.begin():
                self._file.begin_write(self._connection)
                for operation, alike in by_operation.items():
                    answers = operation(self._connection, [write.item for write in alike])
                    for write, answer in zip(alike, answers, strict=True):
                        write.answer = answer
                sequel = self.sequel if self.sequel and not self.sequel.after.isdisjoint(by_operation) else None
                outcome = sequel and sequel.change(self._connection)
        except Exception as caught:
            error = self._file.explain(caught) if isinstance(caught, FAILURES) else caught
            outage = isinstance(error, UnreachableError) and not isinstance(error, StorageError)
            for write in writes:
                if outage or len(writes) == 1:
                    write.error = error
                else:
                    # One bad row must not fail the others.
                    self._commit([write])
        else:
            if sequel:
                self._loop.call_soon_threadsafe(sequel.on_commit, outcome)

    def _notice_others(self) -> None:
        # A failure here will show in the next read or write, where someone can be told.
        with suppress(Exception):
            if (seen := self._file.others_writes(self._connection)) != self._seen:
                self._seen = seen
                self._loop.call_soon_threadsafe(self._on_others_write)


def _answer(writes: list[_Write]) -> None:
    for write in writes:
        if write.future.cancelled():
            continue
        if write.error:
            write.future.set_exception(write.error)
        else:
            write.future.set_result(write.answer)
