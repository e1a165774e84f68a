"""The schema. A change here needs a migration, and a test holds the two together.

Times are RFC 3339 text of fixed width. What users typed or actions said is ASCII-escaped JSON text,
which carries NUL and lone surrogates through any database.
"""

from typing import Any

from sqlalchemy import (
    BigInteger,
    Boolean,
    CheckConstraint,
    Column,
    Computed,
    Float,
    ForeignKey,
    ForeignKeyConstraint,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Row,
    Table,
    Text,
    UniqueConstraint,
    text,
)

REVISION = "0001"

AnyRow = Row[*tuple[Any, ...]]

metadata = MetaData()
# SQLite numbers rows by itself only in a column declared INTEGER.
_Id = BigInteger().with_variant(Integer, "sqlite")


def _required(name: str, kind: Any = Text) -> Column[Any]:
    return Column(name, kind, nullable=False)


def _environment_id(primary_key: bool = False) -> Column[int]:
    return Column("environment_id", Integer, ForeignKey("environment.id"), nullable=False, primary_key=primary_key)


def _of_pack_version(column: str = "digest") -> ForeignKeyConstraint:
    return ForeignKeyConstraint(["environment_id", column], ["pack_version.environment_id", "pack_version.digest"])


environment = Table(
    "environment",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("uuid", Text, nullable=False, unique=True),
    Column("name", Text, nullable=False, unique=True),
)

worker = Table(
    "worker",
    metadata,
    Column("id", Integer, primary_key=True),
    _environment_id(),
    _required("name"),
    _required("worker_type"),
    Column("runtime_id", BigInteger),
    _required("host"),
    Column("port", Integer),
    _required("status"),
    _required("capabilities"),
    _required("labels"),
    _required("last_heartbeat"),
    UniqueConstraint("environment_id", "name"),
    sqlite_autoincrement=True,
)

# One life of a worker. The row goes when that life ends.
incarnation = Table(
    "incarnation",
    metadata,
    Column("id", Text, primary_key=True),
    Column("worker_id", Integer, ForeignKey("worker.id"), nullable=False),
    _required("temporary", Boolean),
    _required("directory"),
    _required("runtimes"),
    _required("slots", Integer),
    _required("heartbeat_interval", Float),
    _required("last_heartbeat"),
)

# The archive never changes: the digest is its hash.
pack_version = Table(
    "pack_version",
    metadata,
    _environment_id(primary_key=True),
    Column("digest", Text, primary_key=True),
    _required("definition"),
    _required("archive", LargeBinary),
)

action = Table(
    "action",
    metadata,
    Column("environment_id", Integer, primary_key=True),
    Column("digest", Text, primary_key=True),
    Column("ref", Text, primary_key=True),
    _required("definition"),
    _of_pack_version(),
)

# Which version of each pack is installed.
pack = Table(
    "pack",
    metadata,
    Column("environment_id", Integer, primary_key=True),
    Column("ref", Text, primary_key=True),
    _required("digest"),
    _required("installed"),
    _of_pack_version(),
)

pack_config = Table(
    "pack_config",
    metadata,
    _environment_id(primary_key=True),
    Column("ref", Text, primary_key=True),
    # With masks in the place of what is in `sealed`.
    _required("config"),
    Column("sealed", Text),
)

# The stored secrets.
key = Table(
    "key",
    metadata,
    Column("id", Integer, primary_key=True),
    _environment_id(),
    _required("owner_type"),
    # The ref of the pack or action, or empty for the system.
    _required("owner"),
    _required("name"),
    _required("value"),
    _required("encryption_key_hash"),
    _required("updated"),
    _required("updated_by"),
    UniqueConstraint("environment_id", "owner", "name"),
)

# One row, from the first time that anything is encrypted.
main_key = Table(
    "main_key",
    metadata,
    Column("id", Integer, primary_key=True),
    _required("key_hash"),
    # While a rotation is under way: the earlier keys, encrypted by this one, with spaces between.
    _required("retired"),
    _required("changed"),
)

_STATUS = """CASE
    WHEN finished IS NULL AND started IS NULL THEN 'pending'
    WHEN finished IS NULL THEN 'running'
    WHEN stopped IS NOT NULL THEN stopped
    WHEN return_code = 0 AND error IS NULL THEN 'succeeded'
    ELSE 'failed' END"""
_UNFINISHED = text("finished IS NULL")

execution = Table(
    "execution",
    metadata,
    Column("id", _Id, primary_key=True),
    Column("uuid", Text, nullable=False, unique=True),
    _environment_id(),
    _required("pack"),
    _required("action"),
    _required("pack_digest"),
    _required("runner_type"),
    _required("user"),
    Column("rerun_of", BigInteger),
    # The one incarnation that may take it, and the one that it is assigned to.
    Column("reserved_for", Text),
    Column("incarnation", Text),
    Column("worker", Text),
    _required("invoked"),
    Column("started", Text),
    Column("finished", Text),
    Column("duration_ms", BigInteger),
    # On a running execution, this is the request to stop it.
    Column("cancelled_by", Text),
    Column("stopped", Text),
    Column("return_code", Integer),
    Column("error_kind", Text),
    Column("error", Text),
    Column("status", Text, Computed(_STATUS, persisted=True), nullable=False),
    _required("request"),
    # What `rerun` needs to tell the caller's choices from the action's defaults.
    _required("given"),
    _required("parameters_size", Integer),
    Column("result_size", Integer),
    # The large ones come last: SQLite reaches a column by walking past those before it.
    _required("messages"),
    _required("context"),
    _required("parameters"),
    Column("result", Text),
    _of_pack_version("pack_digest"),
    CheckConstraint("started IS NULL OR (incarnation IS NOT NULL AND worker IS NOT NULL)", "started_by_a_worker"),
    CheckConstraint(
        "finished IS NOT NULL OR (stopped IS NULL AND return_code IS NULL AND error IS NULL AND result IS NULL)",
        "outcome_only_when_finished",
    ),
    CheckConstraint("return_code IS NULL OR started IS NOT NULL", "returned_only_when_started"),
    CheckConstraint("stopped = 'cancelled' OR stopped = 'timeout' OR stopped = 'abandoned'", "known_stop"),
    CheckConstraint("stopped <> 'cancelled' OR cancelled_by IS NOT NULL", "cancelled_by_someone"),
    Index("execution_unfinished", "id", sqlite_where=_UNFINISHED, postgresql_where=_UNFINISHED),
    Index("execution_placement", "incarnation", "reserved_for", sqlite_where=_UNFINISHED, postgresql_where=_UNFINISHED),
    sqlite_autoincrement=True,
)

# Apart from the record, so that a rotation rewrites no result.
execution_secret = Table(
    "execution_secret",
    metadata,
    Column("execution_id", _Id, ForeignKey("execution.id"), primary_key=True),
    Column("data_key", Text),
    Column("parameters", Text),
)

file = Table(
    "file",
    metadata,
    Column("execution_id", BigInteger, ForeignKey("execution.id"), primary_key=True),
    Column("name", Text, primary_key=True),
    # Null until an attached file is whole.
    Column("size", BigInteger),
    Column("stored", Text, nullable=False, index=True),
)

segment = Table(
    "segment",
    metadata,
    # actions/{uuid}/{name}
    Column("path", Text, primary_key=True),
    Column("offset", BigInteger, primary_key=True),
    _required("format", Integer),
    _required("data", LargeBinary),
)
