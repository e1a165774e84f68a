"""The SQLite backend: how the file is opened, and how processes take turns to write to it."""

import fcntl
import os
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Connection, Engine, create_engine, event
from sqlalchemy.exc import DBAPIError

from attune.common.errors import StorageError, UnreachableError
from attune.server.db.pending_wakeups import PendingWakeups
from attune.server.db.sqlite import driver as sqlite_driver
from attune.server.db.sqlite import free_space

# Held during each write, so that the process can put off its suspension until the write is over.
_not_suspendable = threading.RLock()

_LOCK_TIMEOUT_SECONDS = 30
_BUSY_SECONDS = 10
_POLL_SECONDS = 0.05
# A process that seems to have the file to itself polls less often, since waking up is most of what an idle one does.
_POLL_SECONDS_ALONE = 0.25
_ALONE_AFTER_SECONDS = 60
_TRANSIENT_ERRORS = ("SQLITE_BUSY", "SQLITE_LOCKED", "SQLITE_CANTOPEN", "SQLITE_PROTOCOL")


def suspend_only_between_writes() -> None:
    """Delays Ctrl+Z until the write in progress is over. Otherwise it would block every other process on the home."""

    def suspend(number: int, _: object) -> None:
        with _not_suspendable:
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)
            signal.signal(number, suspend)

    signal.signal(signal.SIGTSTP, suspend)


class SqliteFile:
    """The `Backend` for a SQLite file in WAL mode."""

    is_local = True

    def __init__(self, path: Path, max_connections: int) -> None:
        self.path = path
        self.name = str(path)
        self._driver = sqlite_driver.find()
        self.failures: tuple[type[Exception], ...] = (DBAPIError, self._driver.Error)
        self._data_version: Any = None
        self._has_company_until = 0.0
        self._loops_connection: Connection | None = None
        try:
            # SQLite gives its other files the mode of this one. An existing file is not touched, because closing it
            # would drop this process's locks on it.
            if not path.exists():
                path.touch(0o600)
            self._lock_file = os.open(f"{path}.lock", os.O_RDWR | os.O_CREAT, 0o600)
        except OSError as error:
            raise UnreachableError(f"The database {path} cannot be opened: {error.strerror}.") from None
        self.engine: Engine = create_engine(
            URL.create("sqlite", database=str(path)),
            module=self._driver,
            pool_size=max_connections + 2,
            hide_parameters=True,
            paramstyle="named",
            connect_args={"timeout": _BUSY_SECONDS, "isolation_level": None, "check_same_thread": False},
        )
        event.listen(self.engine, "connect", _configure)

    @contextmanager
    def _write_lock(self, timeout: float = _LOCK_TIMEOUT_SECONDS) -> Iterator[None]:
        """Keeps other Attune processes from writing or checkpointing.

        In SQLite up to 3.51.2, two processes that do so at once can, rarely, corrupt the write-ahead log.
        """
        deadline = time.monotonic() + timeout
        while True:
            with _not_suspendable:
                if self._try_lock():
                    try:
                        yield
                    finally:
                        fcntl.flock(self._lock_file, fcntl.LOCK_UN)
                    return
            if time.monotonic() > deadline:
                raise UnreachableError(f"The database {self.path} is held by another Attune process. Is one suspended?")
            time.sleep(0.001)

    def _try_lock(self) -> bool:
        try:
            fcntl.flock(self._lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True

    def connect(self) -> Connection:
        # Only one process at a time may switch a new file to WAL. An existing file is opened without waiting.
        with nullcontext() if self.path.stat().st_size else self._write_lock():
            connection = self.engine.connect()
        self.poll(connection)
        return connection

    @contextmanager
    def writing(self, connection: Connection) -> Iterator[None]:
        with self._write_lock():
            # Every commit asks this, and a descriptor is quicker than a path.
            has_little_room = free_space.has_little_room(self._lock_file)
            with connection.begin():
                connection.connection.cursor().execute("BEGIN IMMEDIATE")
                with free_space.limiting_growth(connection, self.path) if has_little_room else nullcontext():
                    yield
            if has_little_room:
                free_space.claim_room(connection)

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        with self.engine.connect() as connection:
            connection.begin()
            connection.connection.cursor().execute("BEGIN")
            yield connection

    @contextmanager
    def reading_once(self) -> Iterator[Connection]:
        """Gives the event loop's own connection. To take one from the pool would cost more than most of its queries."""
        connection = self._loops_connection = self._loops_connection or self.engine.connect()
        driver = connection.connection
        driver.cursor().execute("BEGIN")
        try:
            yield connection
        finally:
            driver.rollback()

    def try_writing(self, connection: Connection) -> None:
        """Rewrites the file's first page unchanged, which fails on a full disk and on a read-only one."""
        unchanged = connection.exec_driver_sql("PRAGMA user_version").scalar_one()
        connection.exec_driver_sql(f"PRAGMA user_version = {unchanged}")

    def notify(self, connection: Connection, wakeups: PendingWakeups) -> None:
        """Does nothing. Other processes notice a commit in `poll`."""

    @property
    def poll_seconds(self) -> float:
        return _POLL_SECONDS if time.monotonic() < self._has_company_until else _POLL_SECONDS_ALONE

    def poll(self, connection: Connection) -> bool:
        """Returns whether another process has written since the last call."""
        previous = self._data_version
        self._data_version = connection.connection.cursor().execute("PRAGMA data_version").fetchall()
        if previous in (None, self._data_version):
            return False
        self._has_company_until = time.monotonic() + _ALONE_AFTER_SECONDS
        return True

    def erase_old_pages(self) -> None:
        """Empties the write-ahead log, where overwritten data lingers."""
        with self._write_lock(), self.engine.connect() as connection:
            # A checkpoint waits for readers while every writer waits for it, so it must give up soon.
            connection.exec_driver_sql("PRAGMA busy_timeout = 300")
            try:
                connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").all()
            finally:
                connection.exec_driver_sql(f"PRAGMA busy_timeout = {1000 * _BUSY_SECONDS}")

    def suggests_outage(self, error: Exception) -> bool:
        return isinstance(getattr(error, "orig", error), self._driver.OperationalError)

    def is_retryable(self, error: Exception) -> bool:
        return False

    def explain(self, error: Exception) -> UnreachableError:
        cause = getattr(error, "orig", error)
        is_transient = getattr(cause, "sqlite_errorname", "").startswith(_TRANSIENT_ERRORS)
        error_type = UnreachableError if is_transient else StorageError
        return error_type(f"The database {self.path} failed: {cause}.")

    def close(self, connection: Connection | None) -> None:
        for own in filter(None, (connection, self._loops_connection)):
            own.close()
        # The last connection to close makes a checkpoint. If another process holds the lock, ours is not the last.
        with suppress(UnreachableError), self._write_lock(timeout=1):
            self.engine.dispose()
        self.engine.dispose()
        os.close(self._lock_file)


def _configure(connection: Any, _: object) -> None:
    connection.executescript(
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA foreign_keys = ON;"
        # A deleted secret, or a value under an old key, would otherwise stay in a free page.
        "PRAGMA secure_delete = ON;"
        # One large file would otherwise leave the log at its size for good.
        "PRAGMA journal_size_limit = 33554432"
    )
