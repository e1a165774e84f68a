"""The PostgreSQL backend: its sessions, its clock and its errors."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from time import time
from typing import Any, cast

import psycopg
from psycopg import errors
from psycopg.conninfo import make_conninfo
from sqlalchemy import Connection, Engine, QueuePool, create_engine, event
from sqlalchemy.exc import DBAPIError

from attune.common.errors import AttuneError, RefusedError, StorageError, UnreachableError
from attune.server.db.pending_wakeups import PendingWakeups
from attune.server.db.postgres.notifications import Notifications, require_same_database
from attune.server.db.postgres.pipeline import Pipeline
from attune.server.db.postgres.pooler import SESSION_QUERY, Sessions, sessions_of
from attune.server.db.postgres.url import Options, name_of

SCHEMA = "attune"
_SESSION_SETTINGS = {
    "search_path": SCHEMA,
    # A process that is frozen in a transaction loses its locks after this long.
    "idle_in_transaction_session_timeout": "10s",
    "lock_timeout": "30s",
    # Every query is a walk along an index. The queue can grow from nothing to 100,000 before the statistics
    # notice, and a plan that was made for an empty table would then read it all.
    **dict.fromkeys(("enable_seqscan", "enable_bitmapscan", "enable_hashjoin", "enable_mergejoin", "jit"), "off"),
    "plan_cache_mode": "force_generic_plan",
}
# Behind a pooler in transaction mode, each transaction begins with this.
_TRANSACTION_SETTINGS = "SELECT current_setting('transaction_read_only') = 'on', " + ", ".join(
    f"set_config('{name}', '{value}', true)" for name, value in _SESSION_SETTINGS.items()
)
# The URL's own options override these. With these, a server that has vanished silently is noticed within half a minute.
_DEFAULT_OPTIONS = {
    "connect_timeout": 5,
    "tcp_user_timeout": 20_000,
    "keepalives_idle": 10,
    "keepalives_interval": 5,
    "application_name": "attune",
    "client_encoding": "utf8",
}
# This overrides the URL. A standby takes no writes and no LISTEN, and what is read from it may be out of date.
_ONLY_THE_PRIMARY = {"target_session_attrs": "read-write"}
_READ_ONLY = errors.ReadOnlySqlTransaction
# What the driver puts before libpq's words, which name the host and the failure themselves.
_DRIVERS_PREFIX = re.compile(r"^(- host: .*?: )?connection (failed|is bad): ")
# A process that has more idle readers than this closes them at its next poll.
_IDLE_READERS = 4
# These are prefixes of SQLSTATE codes.
_TRANSIENT_STATES = (
    "08",  # The connection failed.
    "25006",  # The server is read-only, as after a failover.
    "25P03",  # The session was idle in a transaction for too long.
    "40",  # A deadlock.
    "53300",  # The server is out of connections.
    "55P03",  # A lock was not to be had in time.
    "57",  # The server was shut down, or the statement was cancelled.
)
# The same without deadlocks, and with a lack of any resource (53) and a failing disk (58).
_OUTAGE_STATES = ("08", "25006", "25P03", "53", "55P03", "57", "58")
# libpq gives no SQLSTATE for a failure to connect, so only its text shows this. Without a match, only a hint is lost.
_MISSING_DATABASE = re.compile('database ".*" does not exist')


class Postgres:
    """The `Backend` for PostgreSQL. Each writer has a `Pipeline`, and reads go through a pool."""

    failures: tuple[type[Exception], ...] = (DBAPIError, psycopg.Error)
    is_local = False
    poll_seconds = 30.0

    def __init__(self, url_options: Options, max_connections: int, direct_options: Options | None = None) -> None:
        """`direct_options` are for the connection that listens, if it has to bypass a pooler."""
        self.name = name_of(url_options)
        self.sessions = Sessions.OWN
        """What the connection that writes has got."""
        self._direct_name = name_of(direct_options or url_options)
        self._max_connections = max_connections
        self._options = _DEFAULT_OPTIONS | url_options | _ONLY_THE_PRIMARY
        self._conninfo = _conninfo(url_options)
        self._writer = _create_engine(self._options, 1, "READ COMMITTED")
        event.listen(self._writer, "do_connect", _connect_to_write)
        event.listen(self._writer, "connect", self._configure_writer)
        self._readers = self._create_readers()
        self.notifications = Notifications(_conninfo(direct_options or url_options))

    @property
    def is_pooled(self) -> bool:
        """Whether the address is that of a pooler in transaction mode."""
        return self.sessions.are_shared

    def connect(self) -> Connection:
        return self._writer.connect()

    @contextmanager
    def writing(self, connection: Connection) -> Iterator[None]:
        driver = _driver(connection)
        try:
            with connection.begin():
                if connection.info["is_pooled"]:
                    _configure_transaction(driver)
                yield
        except BaseException as error:
            # A server that has become read-only keeps its connections open, while another may have taken its place.
            is_read_only = isinstance(_cause(error), _READ_ONLY)
            # Prepared statements bypass SQLAlchemy, so it does not know if one of them lost the connection.
            if driver.closed or is_read_only:
                connection.invalidate()
                self._readers.dispose()
            if is_read_only:
                self.notifications.reconnect()
            raise

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        # A read ends in a commit too, since a rollback makes the driver forget its prepared statements.
        with self._readers.connect() as connection, self.writing(connection):
            yield connection

    @contextmanager
    def reading_once(self) -> Iterator[Connection]:
        with self.reading() as connection:
            if connection.info["is_pooled"]:
                # The statement needs the settings of the transaction, which has begun.
                yield connection
                return
            driver = _driver(connection)
            driver.autocommit = True
            try:
                yield connection
            finally:
                if not driver.closed:
                    driver.autocommit = False

    def try_writing(self, connection: Connection) -> None:
        connection.exec_driver_sql("UPDATE lease SET holder = holder WHERE false")

    def notify(self, connection: Connection, wakeups: PendingWakeups) -> None:
        pipeline: Pipeline = connection.info["pipeline"]
        # Earlier statements must fail before the commit. An error that came with it would leave its outcome in doubt.
        pipeline.flush()
        self.notifications.send(pipeline, wakeups)

    def check_listening(self) -> None:
        """Raises an `AttuneError` unless the connection that listens would hear this database's notifications."""
        try:
            listener = self.notifications.connect_to_check()
        except psycopg.Error as failure:
            raise self.explain_direct(failure) from None
        try:
            with listener, self.reading() as connection:
                require_same_database(listener, _driver(connection))
        except self.failures as failure:
            raise self.explain(failure) from None

    def poll(self, connection: Connection) -> bool:
        """Closes spare readers, and measures the clock's offset. It returns False, since others send their wake-ups."""
        pool = cast(QueuePool, self._readers.pool)
        if pool.checkedin() > _IDLE_READERS:
            pool.dispose()
        with self.writing(connection):
            connection.info["clock_offset"] = _clock_offset(_driver(connection))
        return False

    def explain(self, error: Exception) -> AttuneError:
        return _explain(error, self.name)

    def explain_direct(self, error: Exception) -> AttuneError:
        """Explains a failure of the connection that listens, which may have an address of its own."""
        return _explain(error, self._direct_name)

    def suggests_outage(self, error: Exception) -> bool:
        cause = _cause(error)
        state = getattr(cause, "sqlstate", None)
        return state.startswith(_OUTAGE_STATES) if state else isinstance(cause, psycopg.OperationalError)

    def is_retryable(self, error: Exception) -> bool:
        cause = _cause(error)
        is_transient = isinstance(cause, psycopg.OperationalError | errors.IdleInTransactionSessionTimeout | _READ_ONLY)
        has_waited = isinstance(cause, errors.ConnectionTimeout | errors.LockNotAvailable)
        return is_transient and not has_waited

    def erase_old_pages(self) -> None:
        """Does nothing. PostgreSQL's vacuum removes old rows."""

    def close(self, connection: Connection | None) -> None:
        with suppress(*self.failures):
            if connection:
                connection.close()
        self._writer.dispose()
        self._readers.dispose()

    def _create_readers(self) -> Engine:
        # Others would wait for the sessions that spare readers keep from a pooler.
        most_kept = _IDLE_READERS if self.sessions is Sessions.LENT else self._max_connections
        readers = _create_engine(self._options, min(most_kept, self._max_connections), "REPEATABLE READ")
        event.listen(readers, "connect", self._configure_reader)
        return readers

    def _configure_writer(self, driver: Pipeline, record: Any) -> None:
        # A pooler may come back from a restart in another mode, so each new writer tests it.
        sessions = self._configure(driver, record, known=Sessions.OWN)
        driver.prepares = sessions is not Sessions.SHARED
        if sessions is not self.sessions:
            self.sessions = sessions
            old_readers, self._readers = self._readers, self._create_readers()
            old_readers.dispose()

    def _configure_reader(self, driver: psycopg.Connection, record: Any) -> None:
        # If the readers of a burst tested the pooler, they could take all its sessions and each wait for two more.
        if self._configure(driver, record, known=self.sessions).are_shared:
            # The driver drops its statements by a command that not every version of PgBouncer keeps track of.
            driver.prepare_threshold = None

    def _configure(self, driver: psycopg.Connection, record: Any, known: Sessions) -> Sessions:
        ((session,),) = driver.execute(SESSION_QUERY).fetchall()
        record.info["clock_offset"] = _clock_offset(driver)
        # This gives a pooler its session back, since the test may need it.
        driver.commit()
        sessions = sessions_of(self._conninfo, driver.info.backend_pid, session, known)
        record.info["is_pooled"] = sessions.are_shared
        if not sessions.are_shared:
            driver.execute("; ".join(f"SET {name} = '{value}'" for name, value in _SESSION_SETTINGS.items()))
            driver.commit()
        return sessions


def _explain(error: Exception, name: str) -> AttuneError:
    cause = _cause(error)
    state = getattr(cause, "sqlstate", None)
    if isinstance(cause, psycopg.DataError) and state is None:
        return RefusedError("A name or a filter holds a NUL character.")
    # Only the first line of a statement's error is kept, since the others may quote a row.
    detail = _as_sentences(str(cause).splitlines()[:1] if state else _connection_failures(cause))
    if state is None or state.startswith(_TRANSIENT_STATES):
        if _MISSING_DATABASE.search(detail):
            detail += " Create it, as with `createdb --owner USER NAME`."
        return UnreachableError(f"The database {name} is out of reach: {detail}")
    if isinstance(cause, errors.InsufficientPrivilege):
        detail += " Its user has to own it, or a schema named attune in it."
    return StorageError(f"The database {name} failed: {detail}")


def _conninfo(url_options: Options) -> str:
    options = _DEFAULT_OPTIONS | url_options | _ONLY_THE_PRIMARY
    return make_conninfo("", **{name: str(value) for name, value in options.items()})


def _create_engine(options: Mapping[str, object], pool_size: int, isolation_level: str) -> Engine:
    return create_engine(
        "postgresql+psycopg://",
        connect_args=options,
        isolation_level=isolation_level,
        pool_size=pool_size,
        max_overflow=-1,
        # The session that was used last has the statements prepared, and its process is still in the CPU's cache.
        pool_use_lifo=True,
        hide_parameters=True,
        use_native_hstore=False,
    )


def _cause(error: BaseException) -> BaseException:
    """Returns the driver's own error, which SQLAlchemy may have wrapped."""
    return getattr(error, "orig", error)


def _connection_failures(error: BaseException) -> list[str]:
    """Returns the lines in which libpq says why each host failed, and what would help."""
    # With several hosts, the driver gives the last failure, and then all of them after this heading.
    failures = str(error).rpartition("All failures were:")[2]
    return [_DRIVERS_PREFIX.sub("", line) for line in failures.splitlines()]


def _as_sentences(lines: list[str]) -> str:
    sentences = [" ".join(line.split()) for line in lines if line.strip()]
    return " ".join(text if text.endswith((".", "?")) else f"{text}." for text in sentences)


def _driver(connection: Connection) -> psycopg.Connection:
    driver: Any = connection.connection.driver_connection
    return driver  # type: ignore[no-any-return]


def _connect_to_write(_: object, record: Any, arguments: Any, options: Any) -> Pipeline:
    # The driver must not prepare statements itself, or at a rollback it would make the server forget ours too.
    pipeline = record.info["pipeline"] = Pipeline.connect(*arguments, **options, prepare_threshold=None)
    return pipeline


def _configure_transaction(driver: psycopg.Connection) -> None:
    if isinstance(driver, Pipeline):
        driver.later(_TRANSACTION_SETTINGS.encode())
        return
    # What a pooler tells a new connection of being writable may be true of an earlier server only.
    ((is_read_only, *_),) = driver.execute(_TRANSACTION_SETTINGS).fetchall()
    if is_read_only:
        raise _READ_ONLY("the pooler leads to a server that is read-only")


def _clock_offset(driver: psycopg.Connection) -> float:
    """Returns how many seconds the database's clock is ahead of ours. A difference within the round trip is 0."""
    asked_at = time()
    database_time: float = driver.execute("SELECT date_part('epoch', clock_timestamp())").fetchall()[0][0]
    answered_at = time()
    return database_time - min(max(database_time, asked_at), answered_at)
