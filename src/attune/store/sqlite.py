"""What is particular to SQLite: how it is opened, and how processes take turns at it."""

import fcntl
import os
import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Connection, Engine, create_engine, event, make_url
from sqlalchemy.exc import ArgumentError, DBAPIError

from attune.config import Settings
from attune.model.errors import RefusedError, StorageError, UnreachableError

between_turns = threading.RLock()
"""Whoever holds this knows that no other thread is in the middle of a write."""

_TURN_PATIENCE_SECONDS = 30
FAILURES = (DBAPIError, sqlite3.Error)
_PASSING = (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED, sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_PROTOCOL)


def path_of(settings: Settings) -> Path:
    if settings.database.url is None:
        return settings.home / "attune.db"
    try:
        url = make_url(settings.database.url)
    except (ArgumentError, ValueError):
        raise RefusedError("The setting database.url is not a URL such as sqlite:////var/lib/attune.db.") from None
    if url.get_backend_name() != "sqlite":
        raise RefusedError(f"database.url names {url.get_backend_name()}, but this release runs on SQLite alone.")
    if url.database in (None, "", ":memory:"):
        raise RefusedError("The setting database.url must name a file, such as sqlite:////var/lib/attune.db.")
    return settings.home / str(url.database)


class SqliteFile:
    def __init__(self, path: Path, max_connections: int) -> None:
        self.path = path
        try:
            # SQLite gives its other files the mode of this one. Opening one that exists would drop SQLite's locks.
            if not path.exists():
                path.touch(0o600)
            self._lock = os.open(f"{path}.lock", os.O_RDWR | os.O_CREAT, 0o600)
        except OSError as error:
            raise UnreachableError(f"The database {path} cannot be opened: {error.strerror}.") from None
        self.engine: Engine = create_engine(
            URL.create("sqlite", database=str(path)),
            pool_size=max_connections + 1,
            hide_parameters=True,
            paramstyle="named",
            connect_args={"timeout": 10, "isolation_level": None, "check_same_thread": False},
        )
        event.listen(self.engine, "connect", _configure)

    @contextmanager
    def turn(self, patience: float = _TURN_PATIENCE_SECONDS) -> Iterator[None]:
        """Around every write and checkpoint: up to 3.51.2, two processes at once can corrupt a WAL, if rarely."""
        give_up = time.monotonic() + patience
        while True:
            with between_turns:
                if self._try_lock():
                    try:
                        yield
                    finally:
                        fcntl.flock(self._lock, fcntl.LOCK_UN)
                    return
            if time.monotonic() > give_up:
                raise UnreachableError(f"The database {self.path} is held by another Attune process. Is one suspended?")
            time.sleep(0.001)

    def _try_lock(self) -> bool:
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True

    @staticmethod
    def begin_write(connection: Connection) -> None:
        connection.connection.cursor().execute("BEGIN IMMEDIATE")

    @staticmethod
    def begin_read(connection: Connection) -> None:
        connection.begin()
        connection.connection.cursor().execute("BEGIN")

    @staticmethod
    def others_writes(connection: Connection) -> Any:
        """Changes whenever another connection has committed."""
        return connection.connection.cursor().execute("PRAGMA data_version").fetchall()

    def empty_log(self) -> None:
        with self.turn(), self.engine.connect() as connection:
            connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").all()

    def explain(self, error: Exception) -> UnreachableError:
        cause = getattr(error, "orig", error)
        passing = getattr(cause, "sqlite_errorcode", 0) & 0xFF in _PASSING
        return (UnreachableError if passing else StorageError)(f"The database {self.path} failed: {cause}.")

    def close(self) -> None:
        # The last connection to close makes a checkpoint. If another process keeps the turn, ours is not the last.
        with suppress(UnreachableError), self.turn(patience=1):
            self.engine.dispose()
        self.engine.dispose()
        os.close(self._lock)


def _configure(connection: sqlite3.Connection, _: object) -> None:
    connection.executescript(
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA foreign_keys = ON;"
        # A deleted secret, or a value under an old key, would otherwise stay in a free page.
        "PRAGMA secure_delete = ON;"
        # One large file would otherwise leave the log at its size for good.
        "PRAGMA journal_size_limit = 33554432"
    )
