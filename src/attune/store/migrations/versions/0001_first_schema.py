"""Environments, workers, packs, executions and their files, and secrets."""

import uuid
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

_ID = sa.BigInteger().with_variant(sa.Integer, "sqlite")


def _required(kind: Any, *names: str) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind, nullable=False) for name in names]


def _optional(kind: Any, *names: str) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind) for name in names]


def _in_environment() -> sa.ForeignKeyConstraint:
    return sa.ForeignKeyConstraint(["environment_id"], ["environment.id"])


def _of_pack_version(column: str) -> sa.ForeignKeyConstraint:
    return sa.ForeignKeyConstraint(["environment_id", column], ["pack_version.environment_id", "pack_version.digest"])


def upgrade() -> None:
    environment = op.create_table(
        "environment",
        sa.Column("id", sa.Integer, primary_key=True),
        *_required(sa.Text, "uuid", "name"),
        sa.UniqueConstraint("uuid"),
        sa.UniqueConstraint("name"),
    )
    op.bulk_insert(environment, [{"uuid": str(uuid.uuid4()), "name": "default"}])
    _create_workers()
    _create_packs()
    _create_executions()
    _create_files()
    _create_secrets()


def _create_workers() -> None:
    op.create_table(
        "worker",
        sa.Column("id", sa.Integer, primary_key=True),
        *_required(sa.Integer, "environment_id"),
        *_required(sa.Text, "name", "worker_type"),
        *_optional(sa.BigInteger, "runtime_id"),
        *_required(sa.Text, "host"),
        *_optional(sa.Integer, "port"),
        *_required(sa.Text, "status", "capabilities", "labels", "last_heartbeat"),
        sa.UniqueConstraint("environment_id", "name"),
        _in_environment(),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "incarnation",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("worker_id", sa.Integer, sa.ForeignKey("worker.id"), nullable=False),
        *_required(sa.Boolean, "temporary"),
        *_required(sa.Text, "directory", "runtimes"),
        *_required(sa.Integer, "slots"),
        *_required(sa.Float, "heartbeat_interval"),
        *_required(sa.Text, "last_heartbeat"),
    )


def _create_packs() -> None:
    op.create_table(
        "pack_version",
        *_required(sa.Integer, "environment_id"),
        *_required(sa.Text, "digest", "definition"),
        *_required(sa.LargeBinary, "archive"),
        sa.PrimaryKeyConstraint("environment_id", "digest"),
        _in_environment(),
    )
    op.create_table(
        "action",
        *_required(sa.Integer, "environment_id"),
        *_required(sa.Text, "digest", "ref", "definition"),
        sa.PrimaryKeyConstraint("environment_id", "digest", "ref"),
        _of_pack_version("digest"),
    )
    op.create_table(
        "pack",
        *_required(sa.Integer, "environment_id"),
        *_required(sa.Text, "ref", "digest", "installed"),
        sa.PrimaryKeyConstraint("environment_id", "ref"),
        _of_pack_version("digest"),
    )
    op.create_table(
        "pack_config",
        *_required(sa.Integer, "environment_id"),
        *_required(sa.Text, "ref", "config"),
        *_optional(sa.Text, "sealed"),
        sa.PrimaryKeyConstraint("environment_id", "ref"),
        _in_environment(),
    )


def _create_executions() -> None:
    status = """CASE
    WHEN finished IS NULL AND started IS NULL THEN 'pending'
    WHEN finished IS NULL THEN 'running'
    WHEN stopped IS NOT NULL THEN stopped
    WHEN return_code = 0 AND error IS NULL THEN 'succeeded'
    ELSE 'failed' END"""
    op.create_table(
        "execution",
        sa.Column("id", _ID, primary_key=True),
        *_required(sa.Text, "uuid"),
        *_required(sa.Integer, "environment_id"),
        *_required(sa.Text, "pack", "action", "pack_digest", "runner_type", "user"),
        *_optional(sa.BigInteger, "rerun_of"),
        *_optional(sa.Text, "reserved_for", "incarnation", "worker"),
        *_required(sa.Text, "invoked"),
        *_optional(sa.Text, "started", "finished"),
        *_optional(sa.BigInteger, "duration_ms"),
        *_optional(sa.Text, "cancelled_by", "stopped"),
        *_optional(sa.Integer, "return_code"),
        *_optional(sa.Text, "error_kind", "error"),
        sa.Column("status", sa.Text, sa.Computed(status, persisted=True), nullable=False),
        *_required(sa.Text, "request", "given"),
        *_required(sa.Integer, "parameters_size"),
        *_optional(sa.Integer, "result_size"),
        *_required(sa.Text, "messages", "context", "parameters"),
        *_optional(sa.Text, "result"),
        sa.UniqueConstraint("uuid"),
        _in_environment(),
        _of_pack_version("pack_digest"),
        sa.CheckConstraint(
            "started IS NULL OR (incarnation IS NOT NULL AND worker IS NOT NULL)", "started_by_a_worker"
        ),
        sa.CheckConstraint(
            "finished IS NOT NULL OR (stopped IS NULL AND return_code IS NULL AND error IS NULL AND result IS NULL)",
            "outcome_only_when_finished",
        ),
        sa.CheckConstraint("return_code IS NULL OR started IS NOT NULL", "returned_only_when_started"),
        sa.CheckConstraint("stopped = 'cancelled' OR stopped = 'timeout' OR stopped = 'abandoned'", "known_stop"),
        sa.CheckConstraint("stopped <> 'cancelled' OR cancelled_by IS NOT NULL", "cancelled_by_someone"),
        sqlite_autoincrement=True,
    )
    unfinished = sa.text("finished IS NULL")
    for name, columns in ("execution_unfinished", ["id"]), ("execution_placement", ["incarnation", "reserved_for"]):
        op.create_index(name, "execution", columns, sqlite_where=unfinished, postgresql_where=unfinished)


def _create_files() -> None:
    op.create_table(
        "file",
        sa.Column("execution_id", sa.BigInteger, sa.ForeignKey("execution.id"), primary_key=True),
        sa.Column("name", sa.Text, primary_key=True),
        *_optional(sa.BigInteger, "size"),
        *_required(sa.Text, "stored"),
    )
    op.create_index("ix_file_stored", "file", ["stored"])
    op.create_table(
        "segment",
        sa.Column("path", sa.Text, primary_key=True),
        sa.Column("offset", sa.BigInteger, primary_key=True),
        *_required(sa.Integer, "format"),
        *_required(sa.LargeBinary, "data"),
    )


def _create_secrets() -> None:
    op.create_table(
        "key",
        sa.Column("id", sa.Integer, primary_key=True),
        *_required(sa.Integer, "environment_id"),
        *_required(sa.Text, "owner_type", "owner", "name", "value", "encryption_key_hash", "updated", "updated_by"),
        sa.UniqueConstraint("environment_id", "owner", "name"),
        _in_environment(),
    )
    op.create_table(
        "main_key", sa.Column("id", sa.Integer, primary_key=True), *_required(sa.Text, "key_hash", "retired", "changed")
    )
    op.create_table(
        "execution_secret",
        sa.Column("execution_id", _ID, sa.ForeignKey("execution.id"), primary_key=True),
        *_optional(sa.Text, "data_key", "parameters"),
    )
