"""The thread of a process that writes to the database. It commits the changes that arrive together as one group."""

import asyncio
import queue
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from typing import Any, Protocol

from sqlalchemy import Connection

from attune.common.clock import Clock
from attune.common.errors import StorageError, UnreachableError
from attune.model.events import InternalEvent
from attune.server.db.backend import Backend
from attune.server.db.pending_wakeups import PendingWakeups
from attune.server.db.transaction import WriteTx

BatchWrite = Callable[[WriteTx, list[Any]], list[Any]]
SetUp = Callable[[Connection], AbstractContextManager[None]]
"""Changes a setting of the connection for one transaction."""

_LARGEST_GROUP = 500
_TRIES = 3
_STOP_SECONDS = 5
_LONGEST_DEFERRAL_SECONDS = 1


class Dispatcher(Protocol):
    """Acts on a change of the queue within the commit that makes it, which saves a wake-up and a commit.

    A process has at most one, chosen by its role. This is no place for other work: it runs in other callers' commits,
    and its error fails their writes.
    """

    def before_commit(self, tx: WriteTx) -> None: ...


class EventStore(Protocol):
    def store_events(self, tx: WriteTx, events: Sequence[InternalEvent]) -> None:
        """Stores events that a transaction has emitted, in that transaction."""


@dataclass(slots=True)
class _Change:
    write: BatchWrite
    item: object
    future: asyncio.Future[Any]
    set_up: SetUp | None
    result: object = None
    error: Exception | None = None


class Writer:
    """Commits changes in groups, so that many callers share one flush to disk. Its thread starts at once."""

    def __init__(
        self,
        backend: Backend,
        connection: Connection,
        *,
        clock: Clock,
        dispatcher: Dispatcher | None,
        outbox: EventStore,
        explain: Callable[[Exception], Exception],
        on_commit: Callable[[PendingWakeups, Sequence[InternalEvent]], None],
    ) -> None:
        self.connection = connection
        self._backend = backend
        self._clock = clock
        self._dispatcher = dispatcher
        self._outbox = outbox
        self._explain = explain
        self._on_commit = on_commit
        self._loop = asyncio.get_running_loop()
        self._gathered: list[_Change] = []
        self._deferred: list[_Change] = []
        self._deferral_timer: asyncio.TimerHandle | None = None
        # None tells the thread to stop.
        self._handed_over: queue.SimpleQueue[list[_Change] | None] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._run, name="attune-writer", daemon=True)
        self._thread.start()

    # These methods run on the event loop.

    def submit(self, write: BatchWrite, item: object, set_up: SetUp | None = None) -> asyncio.Future[Any]:
        """Queues a change. One with a `set_up` gets a transaction of its own."""
        if not self._gathered:
            # The tasks that are ready run first, so that their changes join this one's commit.
            self._loop.call_soon(self._hand_over)
        change = _Change(write, item, self._loop.create_future(), set_up)
        self._gathered.append(change)
        return change.future

    def defer(self, write: BatchWrite, item: object) -> None:
        """Queues a change that joins the next commit, and that causes one only if none comes soon."""
        change = _Change(write, item, self._loop.create_future(), None)
        # Nobody waits for its result or its error.
        change.future.cancel()
        self._deferred.append(change)
        if self._deferral_timer is None:
            self._deferral_timer = self._loop.call_later(_LONGEST_DEFERRAL_SECONDS, self._hand_over)

    def stop(self) -> bool:
        """Commits the changes that are waiting, and returns whether the thread has ended in time."""
        self._hand_over()
        self._handed_over.put(None)
        self._thread.join(_STOP_SECONDS)
        return not self._thread.is_alive()

    def _hand_over(self) -> None:
        if self._deferral_timer:
            self._deferral_timer.cancel()
            self._deferral_timer = None
        if changes := self._deferred + self._gathered:
            self._handed_over.put(changes)
            self._deferred, self._gathered = [], []

    def _finish(self, changes: list[_Change], committed: WriteTx | None) -> None:
        for change in changes:
            if change.future.cancelled():
                continue
            if change.error:
                change.future.set_exception(change.error)
            else:
                change.future.set_result(change.result)
        if committed:
            self._on_commit(committed.wakeups, committed.events)

    # These methods run on the writer's thread.

    def _run(self) -> None:
        next_poll = time.monotonic() + self._backend.poll_seconds
        while True:
            group, is_last = self._next_group()
            if shared := [change for change in group if not change.set_up]:
                self._commit(shared)
            for change in group:
                if change.set_up:
                    with change.set_up(self.connection):
                        self._commit([change])
            if is_last:
                return
            if time.monotonic() >= next_poll:
                next_poll = time.monotonic() + self._backend.poll_seconds
                self._poll()

    def _next_group(self) -> tuple[list[_Change], bool]:
        """Returns the changes that arrived during the last commit, and whether the thread is to stop after them."""
        group: list[_Change] = []
        with suppress(queue.Empty):
            changes = self._handed_over.get(timeout=self._backend.poll_seconds)
            while changes is not None:
                group += changes
                if len(group) >= _LARGEST_GROUP:
                    return group, False
                changes = self._handed_over.get_nowait()
            return group, True
        return group, False

    def _poll(self) -> None:
        """Wakes every task if another process has written and has no way to say so."""
        # A failure here will show in the next read or write, where there is a caller to tell.
        with suppress(Exception):
            if self._backend.poll(self.connection):
                self._loop.call_soon_threadsafe(self._on_commit, PendingWakeups(everything=True), ())

    def _commit(self, group: list[_Change], tries_left: int = _TRIES) -> None:
        tx: WriteTx | None = None
        is_committing = False
        try:
            with self._backend.writing(self.connection):
                tx = WriteTx(self.connection, self._clock)
                self._apply(tx, group)
                is_committing = True
        except Exception as failure:
            if tx:
                tx.run_callbacks(committed=False)
            self._handle_failure(group, failure, is_committing, tries_left)
        else:
            tx.run_callbacks(committed=True)
            self._loop.call_soon_threadsafe(self._finish, group, tx)

    def _apply(self, tx: WriteTx, group: list[_Change]) -> None:
        batches: dict[BatchWrite, list[_Change]] = {}
        for change in group:
            batches.setdefault(change.write, []).append(change)
        for write, batch in batches.items():
            results = write(tx, [change.item for change in batch])
            for change, result in zip(batch, results, strict=True):
                change.result = result
        # On PostgreSQL this insert travels with the dispatcher's first query. After that it would cost a round trip.
        self._outbox.store_events(tx, tx.events)
        if tx.wakeups.queue and self._dispatcher:
            stored_count = len(tx.events)
            self._dispatcher.before_commit(tx)
            self._outbox.store_events(tx, tx.events[stored_count:])
        self._backend.notify(tx.connection, tx.wakeups)

    def _handle_failure(self, group: list[_Change], failure: Exception, is_committing: bool, tries_left: int) -> None:
        """Tries a group again, whole or change by change, or else fails its callers."""
        is_from_database = isinstance(failure, self._backend.failures)
        error = self._explain(failure) if is_from_database else failure
        is_outage = isinstance(error, UnreachableError) and not isinstance(error, StorageError)
        if is_from_database and not is_committing and tries_left > 1 and self._backend.is_retryable(failure):
            self._commit(group, tries_left - 1)
        elif len(group) > 1 and not is_outage:
            # One bad change must not fail the others.
            for change in group:
                self._commit([change])
        else:
            if is_outage and is_committing:
                error = UnreachableError(f"{error} The change may have been made all the same.")
            for change in group:
                change.error = error
            self._loop.call_soon_threadsafe(self._finish, group, None)
