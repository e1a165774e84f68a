"""Runs store functions for asyncio: reads on a few threads, and writes on the thread of the `Writer`."""

import asyncio
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Concatenate, ParamSpec, TypeVar

from sqlalchemy import Connection

from attune.common.clock import Clock, now
from attune.common.errors import AttuneError, StorageError, UnreachableError
from attune.config import Settings
from attune.model.events import InternalEvent
from attune.server.db import schema
from attune.server.db.backend import backend_of
from attune.server.db.pending_wakeups import PendingWakeups
from attune.server.db.transaction import ReadTx, WriteTx
from attune.server.db.writer import Dispatcher, EventStore, Writer

P = ParamSpec("P")
T = TypeVar("T")
Item = TypeVar("Item")

_CHECK_SECONDS = 5


class Database:
    """A process's access to the database. Until `open` has succeeded, every call raises `UnreachableError`.

    `on_commit` is called on the event loop after each commit, with the wake-ups and the events of its transaction.
    """

    def __init__(
        self,
        settings: Settings,
        outbox: EventStore,
        on_commit: Callable[[PendingWakeups, Sequence[InternalEvent]], None],
        clock: Clock = now,
    ) -> None:
        self.backend = backend_of(settings)
        self.outage_count = 0
        """Counts the signs of an outage, also of one that was over before any caller was refused."""
        self._outbox = outbox
        self._on_commit = on_commit
        self._clock = clock
        self._loop = asyncio.get_running_loop()
        self._readers = ThreadPoolExecutor(settings.database.max_connections, "attune-reader")
        self._writer: Writer | None = None
        self._second_writer: Writer | None = None
        self._starting_second_writer = asyncio.Lock()
        self._why_closed = f"The database {self.backend.name} is not open yet."

    async def open(self, dispatcher: Dispatcher | None = None) -> None:
        """Connects and brings the schema up to date. `dispatcher` takes part in every commit that changes the queue."""
        try:
            self._writer = await self._start_writer(self._connect, dispatcher)
        except AttuneError as error:
            self._why_closed = str(error)
            raise

    async def _start_writer(self, connect: Callable[[], Connection], dispatcher: Dispatcher | None) -> Writer:
        try:
            connection = await self._loop.run_in_executor(self._readers, connect)
        except self.backend.failures as failure:
            raise self.backend.explain(failure) from None
        return Writer(
            self.backend,
            connection,
            clock=self._clock,
            dispatcher=dispatcher,
            outbox=self._outbox,
            explain=self._explain,
            on_commit=self._on_commit,
        )

    async def read(self, query: Callable[Concatenate[ReadTx, P], T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Runs a query in a transaction of its own, on a reader's thread."""
        return await self._read_on_a_thread(self.backend.reading, lambda tx: query(tx, *args, **kwargs))

    async def read_one_statement(
        self, query: Callable[Concatenate[ReadTx, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Runs a query as `read_inline` does. On PostgreSQL it saves the round trips of a BEGIN and a COMMIT.

        A query may have further statements if they need not see the same moment as the first.
        """
        if self.backend.is_local:
            return await self.read_inline(query, *args, **kwargs)
        return await self._read_on_a_thread(self.backend.reading_once, lambda tx: query(tx, *args, **kwargs))

    async def _read_on_a_thread(
        self, connect: Callable[[], AbstractContextManager[Connection]], query: Callable[[ReadTx], T]
    ) -> T:
        def run(may_retry: bool) -> T:
            try:
                with connect() as connection:
                    return query(ReadTx(connection, self._clock))
            except self.backend.failures as failure:
                error = self._explain(failure)
                if may_retry and self.backend.is_retryable(failure):
                    return run(may_retry=False)
                raise error from None

        if self._writer is None:
            raise UnreachableError(self._why_closed)
        return await self._loop.run_in_executor(self._readers, run, True)

    async def read_inline(self, query: Callable[Concatenate[ReadTx, P], T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Runs a query for a row or two. On SQLite it runs on the event loop, since waking a thread would cost more."""
        if not self.backend.is_local or self._writer is None:
            return await self.read(query, *args, **kwargs)
        try:
            with self.backend.reading_once() as connection:
                return query(ReadTx(connection, self._clock), *args, **kwargs)
        except self.backend.failures as failure:
            raise self._explain(failure) from None

    def write(
        self, change: Callable[Concatenate[WriteTx, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> asyncio.Future[T]:
        """Makes a change, all or nothing, and returns a future that is done once the change is on disk.

        The change may be run more than once before it commits, so it should touch nothing but the transaction. It goes
        ahead even if the future is cancelled.
        """
        return self.write_batched(lambda tx, _: [change(tx, *args, **kwargs)], None)

    def write_batched(self, change: Callable[[WriteTx, list[Item]], list[T]], item: Item) -> asyncio.Future[T]:
        """Makes a change as `write` does, but passes it all the items that wait for the same commit.

        `change` returns one result for each item.
        """
        if self._writer is None:
            raise UnreachableError(self._why_closed)
        return self._writer.submit(change, item)

    async def write_large(self, change: Callable[[WriteTx, list[Item]], list[T]], item: Item) -> T:
        """Makes a change of many megabytes as `write_batched` does, but on PostgreSQL it holds up no other change.

        A second writer makes it, on another thread and with no dispatcher. SQLite takes only one write at a time.
        """
        if self.backend.is_local or self._writer is None:
            return await self.write_batched(change, item)
        async with self._starting_second_writer:
            self._second_writer = self._second_writer or await self._start_writer(self.backend.connect, None)
        result: T = await self._second_writer.submit(change, item)
        return result

    def write_deferred(self, change: Callable[[WriteTx, Item], object], item: Item) -> None:
        """Makes a change in the next commit that this process needs anyway, or after a second in one of its own.

        If it fails, it is dropped without a word. So it is only for a change whose loss makes some work be done again.
        """
        if self._writer:
            self._writer.defer(lambda tx, _: [change(tx, item)], None)

    def write_without_foreign_keys(self, change: Callable[[WriteTx], T]) -> asyncio.Future[T]:
        """Makes a change as `write` does, but SQLite checks no foreign key, so the change has to keep them itself.

        That is for deleting a row that a large table refers to with no index. PostgreSQL does check, since there
        another transaction may add such a reference at the same time.
        """
        if self._writer is None:
            raise UnreachableError(self._why_closed)
        set_up = _foreign_keys_off if self.backend.is_local else None
        return self._writer.submit(lambda tx, _: [change(tx)], None, set_up)

    def is_outage(self, error: Exception, earlier_count: int) -> bool:
        """Tells whether a write failed for a cause outside it, so that the same write may succeed later.

        A full disk and a row that the database will never take both raise `StorageError`. Only the first adds to
        `outage_count`, whose value from before the write is `earlier_count`.
        """
        if isinstance(error, StorageError):
            return self.outage_count != earlier_count
        return isinstance(error, UnreachableError)

    async def check_writable(self) -> None:
        """Raises `UnreachableError` unless a write succeeds now. Checks that wait for one commit share a statement."""
        try:
            async with asyncio.timeout(_CHECK_SECONDS):
                await self.write_batched(self._try_writing, None)
        except StorageError as error:
            # A probe expects 503, whatever the cause.
            raise UnreachableError(str(error)) from None
        except TimeoutError:
            raise UnreachableError(
                f"The database {self.backend.name} has not taken a write within {_CHECK_SECONDS} seconds."
            ) from None

    async def erase_old_pages(self) -> None:
        """Erases the old copies of overwritten data. If the database is too busy, they go when their room is reused."""
        with suppress(UnreachableError, *self.backend.failures):
            await self._loop.run_in_executor(self._readers, self.backend.erase_old_pages)

    def close(self) -> None:
        """Commits the changes that are waiting, and disconnects."""
        # A database that has frozen must not keep the process from exiting.
        if not all(writer.stop() for writer in (self._writer, self._second_writer) if writer):
            return
        self._readers.shutdown()
        if self._second_writer:
            with suppress(*self.backend.failures):
                self._second_writer.connection.close()
        self.backend.close(self._writer.connection if self._writer else None)

    def _connect(self) -> Connection:
        connection = self.backend.connect()
        try:
            schema.bring_up_to_date(self.backend, connection)
        except BaseException:
            connection.close()
            raise
        return connection

    def _try_writing(self, tx: WriteTx, checks: list[None]) -> list[None]:
        self.backend.try_writing(tx.connection)
        return checks

    def _explain(self, failure: Exception) -> Exception:
        """Returns the error that callers get for a driver's failure, and counts it if it is a sign of an outage."""
        if self.backend.suggests_outage(failure):
            self.outage_count += 1
        return self.backend.explain(failure)


@contextmanager
def _foreign_keys_off(connection: Connection) -> Iterator[None]:
    # SQLite ignores this setting within a transaction.
    connection.connection.cursor().execute("PRAGMA foreign_keys = OFF")
    try:
        yield
    finally:
        connection.connection.cursor().execute("PRAGMA foreign_keys = ON")
