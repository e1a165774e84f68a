"""The interface that SQLite and PostgreSQL each implement, and the choice between them."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Protocol

from sqlalchemy import Connection, make_url
from sqlalchemy.exc import ArgumentError

from attune.common.errors import AttuneError, RefusedError
from attune.config import DEFAULT_DATABASE, Settings
from attune.server.db.pending_wakeups import PendingWakeups
from attune.server.db.sqlite.backend import SqliteFile


class Backend(Protocol):
    """What `Database` needs of one kind of database."""

    name: str
    """What messages call the database. It holds no password."""
    failures: tuple[type[Exception], ...]
    """The exceptions that its driver raises."""
    is_local: bool
    """Whether it is a file on this machine."""

    @property
    def poll_seconds(self) -> float:
        """How long the writer waits before it calls `poll` again."""

    def connect(self) -> Connection:
        """Opens a connection to pass to `writing`."""

    def writing(self, connection: Connection) -> AbstractContextManager[None]:
        """Begins a write transaction, and commits it at the end of the block."""

    def reading(self) -> AbstractContextManager[Connection]:
        """Begins a read transaction on a pooled connection. It sees one moment of the database throughout."""

    def reading_once(self) -> AbstractContextManager[Connection]:
        """Gives a connection for a small read. Its statements see one moment together only if the database is local."""

    def try_writing(self, connection: Connection) -> None:
        """Runs a statement that changes no data, and that fails if the database takes no writes."""

    def notify(self, connection: Connection, wakeups: PendingWakeups) -> None:
        """Sends a transaction's wake-ups to other processes. It is called just before the commit."""

    def poll(self, connection: Connection) -> bool:
        """Returns whether another process has written without being able to send wake-ups."""

    def explain(self, error: Exception) -> AttuneError:
        """Turns one of `failures` into an error for the user."""

    def suggests_outage(self, error: Exception) -> bool:
        """Returns whether an error suggests that workers could not write either."""

    def is_retryable(self, error: Exception) -> bool:
        """Returns whether an immediate retry may succeed, as after a deadlock or on a connection that broke idle."""

    def erase_old_pages(self) -> None:
        """Removes the copies of overwritten data that the database still keeps, as far as it can."""

    def close(self, connection: Connection | None) -> None:
        """Closes the pool, and the connection from `connect` if there is one."""


def backend_of(settings: Settings, bypass_pooler: bool = False) -> Backend:
    """Returns the backend that the settings name. PostgreSQL's driver is imported only if it is needed."""
    if settings.database.is_postgres:
        from attune.server.db.postgres.backend import Postgres
        from attune.server.db.postgres.url import usual_and_direct_options

        options, direct_options = usual_and_direct_options(settings)
        return Postgres(direct_options if bypass_pooler else options, settings.database.max_connections, direct_options)
    path = _sqlite_path(settings.database.url or DEFAULT_DATABASE)
    return SqliteFile(settings.home / path, settings.database.max_connections)


@contextmanager
def connected(backend: Backend) -> Iterator[Connection]:
    """Gives a connection for work on a database as a whole. It explains failures, and closes the backend at the end."""
    connection = None
    try:
        connection = backend.connect()
        yield connection
    except backend.failures as caught:
        # During a copy two backends are open, and each explains only its own driver's errors.
        if not isinstance(getattr(caught, "orig", caught), backend.failures):
            raise
        raise backend.explain(caught) from None
    finally:
        backend.close(connection)


def _sqlite_path(text: str) -> str:
    """Returns the path in a SQLite URL. A refusal never quotes the text, which may hold a password."""
    try:
        url = make_url(text)
    except (ArgumentError, ValueError):
        raise RefusedError(
            "The setting database.url is not a URL such as postgresql://user:password@host/attune"
            " or sqlite:////var/lib/attune.db."
        ) from None
    kind = url.get_backend_name()
    if kind != "sqlite":
        raise RefusedError(f"The setting database.url names {kind}, but Attune runs on SQLite and PostgreSQL.")
    if not url.database or url.database == ":memory:":
        raise RefusedError("The setting database.url must name a file, such as sqlite:////var/lib/attune.db.")
    return url.database
