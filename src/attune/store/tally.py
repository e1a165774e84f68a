"""How many executions ended, by time, action, status and duration. It is what the overview and the metrics read, so
neither grows slower with the history, nor forgets what is pruned from it."""

from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any, NamedTuple

from sqlalchemy import Connection, delete, func, select, text

from attune.model.histogram import bucket_of
from attune.store.prepared import Prepared
from attune.store.tables import execution, tally
from attune.store.transaction import alone_with, is_postgres

SLOT_SECONDS = 300
WAITED = "waited"
"""In the place of a status, for the rows that count the time in the queue. They have no action."""
NEVER_RAN = -1
"""In the place of a bucket."""
_HOUR = 3600
_FINE_SECONDS = 2 * _HOUR
_HOURLY_SECONDS = 8 * 24 * _HOUR

t = tally.c
_ADD = Prepared(
    text("""
        INSERT INTO tally (environment_id, slot, action, status, bucket, writer, count, total_ms)
        VALUES (:environment_id, :slot, :action, :status, :bucket, :writer, :count, :total_ms)
        ON CONFLICT (environment_id, slot, action, status, bucket, writer)
        DO UPDATE SET count = tally.count + excluded.count, total_ms = tally.total_ms + excluded.total_ms""")
)
_KEY = ("environment_id", "slot", "action", "status", "bucket")


class Ended(NamedTuple):
    environment_id: int
    action: str
    status: str
    duration_ms: int | None
    waited_ms: float | None


def add(connection: Connection, now: str, endings: Iterable[Ended]) -> None:
    slot, counted = int(datetime.fromisoformat(now).timestamp()) // SLOT_SECONDS * SLOT_SECONDS, []
    for environment, action, status, took, waited in endings:
        counted.append(
            (environment, slot, action, status, NEVER_RAN if took is None else bucket_of(took), 1, took or 0)
        )
        if waited is not None:
            counted.append((environment, slot, "", WAITED, bucket_of(waited), 1, round(waited)))
    # On PostgreSQL each connection has rows of its own, so that no two finishes wait for each other here.
    _add(connection, counted, connection.info["pipeline"].pgconn.backend_pid if is_postgres(connection) else 0)


def coarsen(connection: Connection, now: float) -> None:
    """Older counts are kept by the hour, and the oldest in one slot, for the totals."""
    alone_with(connection, "tally")
    is_due = (t.slot < now - _FINE_SECONDS) & ((t.slot % _HOUR != 0) | (t.writer != 0))
    is_due |= (t.slot > 0) & (t.slot < now - _HOURLY_SECONDS)
    rows = connection.execute(
        delete(tally).where(is_due).returning(*(t[name] for name in _KEY), t["count"], t.total_ms)
    )
    coarse = [
        (environment, 0 if slot < now - _HOURLY_SECONDS else slot // _HOUR * _HOUR, *rest)
        for environment, slot, *rest in rows
    ]
    _add(connection, coarse, 0)


def sums(
    connection: Connection, by: Sequence[str], environment: int | None, since: int = 0, allowed: str | None = None
) -> list[tuple[Any, ...]]:
    """Each has the columns `by`, then the count, then the milliseconds. `allowed` is as in a Filter."""
    columns = [t[name] for name in by]
    query = select(*columns, func.sum(t["count"]), func.sum(t.total_ms)).where(t.slot >= since).group_by(*columns)
    query = query if environment is None else query.where(t.environment_id == environment)
    query = query.where(t.action.regexp_match(allowed)) if allowed else query
    return [(*key, int(count), int(total)) for *key, count, total in connection.execute(query)]


def unfinished(connection: Connection, environment: int | None, allowed: str | None = None) -> Sequence[Any]:
    """For each environment and status: their number, and when the oldest was asked for."""
    c = execution.c
    query = select(c.environment_id, c.status, func.count(), func.min(c.invoked)).where(c.finished.is_(None))
    query = query if environment is None else query.where(c.environment_id == environment)
    query = query.where(c.action.regexp_match(allowed)) if allowed else query
    return connection.execute(query.group_by(c.environment_id, c.status)).all()


def _add(connection: Connection, counted: Iterable[tuple[Any, ...]], writer: int) -> None:
    merged: dict[tuple[Any, ...], tuple[int, int]] = {}
    for *place, count, total in counted:
        before = merged.get(key := tuple(place), (0, 0))
        merged[key] = before[0] + count, before[1] + total
    rows = [
        dict(zip(_KEY, key, strict=True), writer=writer, count=count, total_ms=total)
        for key, (count, total) in merged.items()
    ]
    _ADD.change(connection, *rows)
