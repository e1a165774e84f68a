"""Adds events to the outbox, and lets each consumer read and acknowledge its own."""

from collections.abc import Sequence
from functools import cache
from typing import get_args

from sqlalchemy import Integer, bindparam, delete, func, select, text

from attune.common.formats import jsontext
from attune.model.events import DurableEvent
from attune.server.db.prepared import PreparedStatement, in_ids, in_nearby_ids
from attune.server.db.transaction import ReadTx, WriteTx
from attune.server.outbox.tables import outbox

c = outbox.c

_EVENT_CLASSES: dict[str, type[DurableEvent]] = {
    event_class.TYPE: event_class for event_class in get_args(DurableEvent)
}

# The rows travel as one JSON array, so that a commit needs one statement however many executions it ends.
_ROWS_ON_POSTGRES = """SELECT value ->> 0, CAST(value ->> 1 AS bigint), value ->> 2, value ->> 3
    FROM json_array_elements(CAST(:rows AS json))"""
_ROWS_ON_SQLITE = """SELECT json_extract(value, '$[0]'), json_extract(value, '$[1]'), json_extract(value, '$[2]'),
    json_extract(value, '$[3]') FROM json_each(:rows)"""
_OF_CONSUMER = c.consumer == bindparam("consumer")
_SUBJECTS = PreparedStatement(
    select(c.subject).where(_OF_CONSUMER).order_by(c.subject).limit(bindparam("count", type_=Integer))
)
_ACKNOWLEDGE_ON_SQLITE = PreparedStatement(
    delete(outbox).where(_OF_CONSUMER, c.type == bindparam("type"), in_ids(c.subject))
)
# A worker's IDs lie far apart among those of all other workers, so each row is looked up by its whole key.
_ACKNOWLEDGE_ON_POSTGRES = PreparedStatement(
    text("""
        DELETE FROM outbox WHERE ctid = ANY(ARRAY(
            SELECT (SELECT ctid FROM outbox WHERE (consumer, subject, type) = (:consumer, CAST(id AS bigint), :type))
            FROM json_array_elements_text(CAST(:ids AS json)) AS id))""")
)
_DISCARD = PreparedStatement(delete(outbox).where(c.type.startswith("execution."), in_ids(c.subject)))


def add(tx: WriteTx, deliveries: Sequence[tuple[str, DurableEvent]], condition: str | None = None) -> None:
    """Stores each event for the consumer that it is paired with. With an SQL `condition`, only if that holds."""
    rows = [(consumer, event.subject, event.TYPE, event.payload()) for consumer, event in deliveries]
    _insertion(tx.is_postgres, condition).change(tx, {"rows": jsontext.dump(rows)})


@cache
def _insertion(is_postgres: bool, condition: str | None) -> PreparedStatement:
    rows = _ROWS_ON_POSTGRES if is_postgres else _ROWS_ON_SQLITE
    return PreparedStatement(
        text(f"INSERT INTO outbox (consumer, subject, type, payload) {rows} WHERE {condition or 'true'}")
    )


def has_pending(tx: ReadTx, consumer: str) -> bool:
    return bool(pending_subjects(tx, consumer, 1))


def pending_subjects(tx: ReadTx, consumer: str, count: int) -> list[int]:
    """Returns the lowest IDs that a consumer has an event about, and leaves the events pending."""
    return [subject for (subject,) in _SUBJECTS.rows(tx, consumer=consumer, count=count)]


def last_subject(tx: ReadTx, consumer: str) -> int | None:
    return tx.execute(select(func.max(c.subject)).where(c.consumer == consumer)).scalar()


def take(tx: WriteTx, consumer: str, count: int) -> list[DurableEvent]:
    """Returns a consumer's next events, which are acknowledged if this transaction commits.

    Events that another process is handling are skipped, so several processes can share one consumer's work.
    """
    query = select(c.subject, c.type, c.payload).where(c.consumer == consumer).order_by(c.subject).limit(count)
    rows = tx.execute(query.with_for_update(skip_locked=True)).all()
    for event_type in {row.type for row in rows}:
        acknowledge(tx, consumer, event_type, [row.subject for row in rows if row.type == event_type])
    return [_EVENT_CLASSES[row.type].from_stored(row.subject, jsontext.load(row.payload)) for row in rows]


def take_about(tx: WriteTx, consumer: str, subjects: list[int]) -> set[int]:
    """Acknowledges a consumer's events about these IDs, and returns the IDs that no other process had taken."""
    deletion = delete(outbox).where(c.consumer == consumer, in_nearby_ids(c.subject)).returning(c.subject)
    return set(tx.execute(deletion, {"ids": str(subjects)}).scalars())


def acknowledge(tx: WriteTx, consumer: str, event_type: str, subjects: list[int]) -> None:
    """Deletes the events that a consumer has handled."""
    statement = _ACKNOWLEDGE_ON_POSTGRES if tx.is_postgres else _ACKNOWLEDGE_ON_SQLITE
    statement.change(tx, {"consumer": consumer, "type": event_type, "ids": str(subjects)})


def discard_about_executions(tx: WriteTx, execution_ids: list[int]) -> None:
    """Deletes every consumer's events about executions whose records are being deleted."""
    _DISCARD.change(tx, {"ids": str(execution_ids)})
