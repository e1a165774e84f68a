"""What the store needs of a database, and the way to the one that the settings name."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Protocol

from sqlalchemy import URL, Connection, make_url
from sqlalchemy.exc import ArgumentError

from attune.config import DEFAULT_DATABASE, Settings
from attune.model.errors import AttuneError, RefusedError
from attune.model.news import News
from attune.store.sqlite import SqliteFile


class Backend(Protocol):
    name: str
    """What a message calls it. It holds no password."""
    failures: tuple[type[Exception], ...]
    is_local: bool
    poll_seconds: float
    """How often the writer calls `poll`."""

    def connect(self) -> Connection:
        """For `writing`."""

    def writing(self, connection: Connection) -> AbstractContextManager[None]:
        """Commits at its end."""

    def reading(self) -> AbstractContextManager[Connection]:
        """Sees one moment of the database throughout."""

    def tell_others(self, connection: Connection, news: News) -> None:
        """Just before a commit."""

    def poll(self, connection: Connection) -> bool:
        """Whether others have written, and have no way to say so."""

    async def listen(self, as_server: bool, incarnation: str | None, hear: Callable[[News], None]) -> None:
        """To what others say, until cancelled."""

    def explain(self, error: Exception) -> AttuneError: ...

    def may_stop_heartbeats(self, error: Exception) -> bool:
        """Whether it is a sign that workers, too, could not write."""

    def may_pass_at_once(self, error: Exception) -> bool:
        """Whether it was only a deadlock, or a connection that had broken while it was idle."""

    def erase_old_pages(self) -> None: ...

    def close(self, connection: Connection | None) -> None: ...


def parse_url(text: str, subject: str) -> URL:
    """Its errors never quote the text, which may hold a password."""
    try:
        url = make_url(text)
    except (ArgumentError, ValueError):
        url = None
    # With an @ in the password, the rest of that would be taken for the host, and be shown.
    if url is None or (url.get_backend_name() != "sqlite" and "@" in f"{url.host}{url.database}"):
        raise RefusedError(
            f"{subject} is not a URL such as postgresql://user:password@host/attune or sqlite:////var/lib/attune.db."
            " In a password, write @ as %40 and / as %2F."
        )
    if url.get_backend_name() not in ("sqlite", "postgres", "postgresql"):
        raise RefusedError(f"{subject} names {url.get_backend_name()}, but Attune runs on SQLite and PostgreSQL.")
    return url


def backend_of(settings: Settings) -> Backend:
    url = parse_url(settings.database.url or DEFAULT_DATABASE, "The setting database.url")
    if settings.database.is_postgres:
        from attune.store.postgres import Postgres

        return Postgres(url, settings.database.max_connections)
    if url.database in (None, "", ":memory:"):
        raise RefusedError("The setting database.url must name a file, such as sqlite:////var/lib/attune.db.")
    return SqliteFile(settings.home / str(url.database), settings.database.max_connections)
