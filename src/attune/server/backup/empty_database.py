"""Opens the database that a restore goes into, and refuses one that is in use or is not empty."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from typing import Any

from sqlalchemy import Connection

from attune.common.errors import RefusedError
from attune.config import Settings
from attune.server import copying
from attune.server.db.backend import Backend, connected
from attune.server.db.transaction import ReadTx, WriteTx

# The sessions of a process that has just ended take a moment to go.
_PATIENCE_SECONDS = 1
_POLL_SECONDS = 0.05
_OTHER_SESSIONS = """
    SELECT 1 FROM pg_stat_activity
    WHERE datname = current_database() AND application_name = current_setting('application_name')
    AND pid <> pg_backend_pid()"""


@contextmanager
def writing_alone(settings: Settings, backend: Backend, connection: Connection) -> Iterator[WriteTx]:
    """Gives one transaction on an empty database that no other process of Attune has open."""
    refuse_a_pooler(backend, connection, "Set database.direct_url to an address of PostgreSQL itself.")
    # This refuses before a SQLite file's mode is touched. Only the check under the lock is certain.
    with connection.begin():
        _refuse_user_data(ReadTx(connection), settings, backend)
    exclusion = _only_connection_to_file(backend, connection) if backend.is_local else nullcontext()
    with exclusion, backend.writing(connection):
        tx = WriteTx(connection)
        copying.allow_long_transaction(tx)
        tx.lock_exclusive()
        if tx.is_postgres:
            refuse_other_sessions(tx, backend)
        _refuse_user_data(tx, settings, backend)
        _refuse_two_databases(settings)
        yield tx


def _refuse_user_data(tx: ReadTx, settings: Settings, backend: Backend) -> None:
    if copying.has_user_data(tx, backend.name):
        _refuse_two_databases(settings)
        remedy = "Set ATTUNE_HOME to a new home, or move this one away." if backend.is_local else "Create a new one."
        raise RefusedError(f"The database {backend.name} is not empty, and a restore overwrites nothing. {remedy}", 409)


def _refuse_two_databases(settings: Settings) -> None:
    """Refuses a `database.direct_url` that leads to another database than the one that servers would use.

    It must not come before `refuse_other_sessions`, since it renames the session that a pooler lends it.
    """
    if not (settings.database.is_postgres and settings.database.direct_url):
        return
    from attune.server.db.postgres.backend import Postgres
    from attune.server.db.postgres.url import usual_and_direct_options

    options, direct_options = usual_and_direct_options(settings)
    # A pooler keeps this session open. Under the usual name, it would make the next restore find the database in use.
    usual = Postgres(options | {"application_name": "attune restore"}, 1, direct_options)
    with connected(usual):
        usual.check_listening()


def _in_use(backend: Backend) -> RefusedError:
    remedy = "Stop its servers, workers and commands first."
    if not backend.is_local:
        remedy += " If they use PgBouncer, also run RECONNECT in its console, since it keeps their sessions open."
    return RefusedError(f"The database {backend.name} is in use. {remedy}", 409)


def refuse_a_pooler(backend: Backend, connection: Connection, remedy: str) -> None:
    """Refuses a connection through a pooler in transaction mode, whose sessions do not show who is connected."""
    if connection.info.get("is_pooled"):
        raise RefusedError(
            f"{backend.name} is a pooler in transaction mode, which hides whether the database is in use. {remedy}"
        )


def refuse_other_sessions(tx: WriteTx, backend: Backend) -> None:
    """Refuses a PostgreSQL database to which another process of Attune is connected."""
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while tx.connection.exec_driver_sql(_OTHER_SESSIONS).first():
        if time.monotonic() > deadline:
            raise _in_use(backend)
        time.sleep(_POLL_SECONDS)
        tx.connection.exec_driver_sql("SELECT pg_stat_clear_snapshot()")


@contextmanager
def _only_connection_to_file(backend: Backend, connection: Connection) -> Iterator[None]:
    """Keeps every other connection out of a SQLite file, and turns its write-ahead log off meanwhile.

    SQLite lets only the one remaining connection do that. The log would also need room for a second copy of the data.
    """
    driver: Any = connection.connection.driver_connection
    try:
        driver.executescript(
            f"PRAGMA busy_timeout = {1000 * _PATIENCE_SECONDS}; PRAGMA locking_mode = EXCLUSIVE;"
            # The cache, in KiB, holds the ends of the indexes that are being filled.
            "PRAGMA journal_mode = DELETE; PRAGMA cache_size = -65536"
        )
    except backend.failures as error:
        if getattr(error, "sqlite_errorname", "") != "SQLITE_BUSY":
            raise
        raise _in_use(backend) from None
    try:
        yield
    finally:
        # If this fails, as on a full disk, the next connection does it.
        with suppress(*backend.failures):
            driver.executescript("PRAGMA locking_mode = NORMAL; PRAGMA journal_mode = WAL")
