"""How many executions ended, by time, action, status and duration. It is what the overview and the metrics read, so
neither grows slower with the history, nor forgets what is pruned from it."""

from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any, NamedTuple

from sqlalchemy import Connection, delete, func, select, text

from attune.model.histogram import bucket_of
from attune.store.prepared import Prepared
from attune.store.tables import environment, execution, tally
from attune.store.transaction import alone_with, is_postgres, moment

SLOT_SECONDS = 300
WAITED = "waited"
"""In the place of a status, for the rows that count the time in the queue. They have no action."""
NEVER_RAN = -1
"""In the place of a bucket."""
_LATEST_COMMIT_SECONDS = 60
"""How long after its time an ending may still be on its way. A later one is missed until the next slot settles."""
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
    slot, counted = _slot_of(now), []
    for where, action, status, took, waited in endings:
        counted.append((where, slot, action, status, NEVER_RAN if took is None else bucket_of(took), 1, took or 0))
        if waited is not None:
            counted.append((where, slot, "", WAITED, bucket_of(waited), 1, round(waited)))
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
        (where, 0 if slot < now - _HOURLY_SECONDS else slot // _HOUR * _HOUR, *rest) for where, slot, *rest in rows
    ]
    _add(connection, coarse, 0)


class Scope(NamedTuple):
    environment: int | None
    """None for all."""
    since: int
    allowed: str | None
    """As in a Filter."""


class Sums:
    """Slots that are over do not change, so it adds those up once, and again only when another has joined them."""

    def __init__(self) -> None:
        self._settled: tuple[int, dict[object, list[tuple[Any, ...]]]] = 0, {}

    def by(self, connection: Connection, names: tuple[str, ...], scope: Scope) -> list[tuple[Any, ...]]:
        """Each has those columns, then the count, then the milliseconds. The same values may come twice."""
        edge = _slot_of(moment(connection, -_LATEST_COMMIT_SECONDS))
        # In one step, since each reader has a thread of its own.
        _, known = self._settled = self._settled if self._settled[0] == edge else (edge, {})
        if (names, scope) not in known:
            known[names, scope] = _sums(connection, names, scope, t.slot < edge)
        return known[names, scope] + _sums(connection, names, scope._replace(since=max(scope.since, edge)))


def _sums(connection: Connection, names: tuple[str, ...], scope: Scope, *more: Any) -> list[tuple[Any, ...]]:
    columns = [t[name] for name in names]
    # Without the first column of the key, the slots would not narrow the search.
    environments = select(environment.c.id) if scope.environment is None else [scope.environment]
    query = select(*columns, func.sum(t["count"]), func.sum(t.total_ms)).group_by(*columns)
    query = query.where(t.environment_id.in_(environments), t.slot >= scope.since, *more)
    query = query.where(t.action.regexp_match(scope.allowed)) if scope.allowed else query
    return [(*key, int(count), int(total)) for *key, count, total in connection.execute(query)]


def unfinished(connection: Connection, scope: Scope) -> Sequence[Any]:
    """For each environment and status: their number, and when the oldest was asked for."""
    c = execution.c
    query = select(c.environment_id, c.status, func.count(), func.min(c.invoked)).where(c.finished.is_(None))
    query = query if scope.environment is None else query.where(c.environment_id == scope.environment)
    query = query.where(c.action.regexp_match(scope.allowed)) if scope.allowed else query
    return connection.execute(query.group_by(c.environment_id, c.status)).all()


def _slot_of(time: str) -> int:
    return int(datetime.fromisoformat(time).timestamp()) // SLOT_SECONDS * SLOT_SECONDS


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
