"""Stores the waits of workflows and the events that they take, and finds each for the other."""

from collections import defaultdict
from collections.abc import Iterable
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from sqlalchemy import JSON, Integer, bindparam, cast, delete, func, insert, or_, select, text, update

from attune.common.formats import jsontext
from attune.model.rules.event_types import EXECUTION_FINISHED
from attune.server.automation.events.store import ROWS
from attune.server.automation.events.tables import event
from attune.server.automation.events.types import EventRow
from attune.server.automation.waits.conditions import Condition
from attune.server.automation.waits.tables import ANY_TYPE, event_listener, event_taken, event_wait, pending_offer
from attune.server.db.metadata import Text
from attune.server.db.prepared import PreparedStatement, in_ids, upsert
from attune.server.db.tables import execution
from attune.server.db.transaction import ReadTx, WriteTx
from attune.server.engine.workflows.tables import history_entry, workflow

CONSUMER = "waits"
"""The name under which the loop is woken that offers events."""
HEARS_ENDINGS = (
    "SELECT id FROM environment WHERE EXISTS (SELECT 1 FROM event_listener"
    f" WHERE environment_id = environment.id AND listening_key = '{EXECUTION_FINISHED}')"
)
"""The query for the environments in which a workflow listens for endings."""

listener = event_listener.c
w = event_wait.c
e = event.c
h = history_entry.c


class Listener(NamedTuple):
    pattern: str
    after_event_id: int
    since: str


class OpenWait(NamedTuple):
    """A wait that has no answer yet. `tables.py` explains the columns."""

    workflow_id: int
    position: int
    environment_id: int
    type: str
    after_event_id: int
    since: str
    shape: str
    values_hash: str
    is_searched: bool = False
    due: str | None = None
    data_key: str | None = None
    """The key of its workflow's history."""


# Listeners

_HEARING_ENDINGS = PreparedStatement(text(HEARS_ENDINGS))
_OF_WORKFLOW = PreparedStatement(
    select(*(listener[name] for name in Listener._fields)).where(listener.workflow_id == bindparam("workflow"))
)
_PATTERNS = select(listener.pattern).where(
    listener.environment_id == bindparam("environment"), listener.listening_key == bindparam("key")
)
_NEXT_PATTERN = PreparedStatement(
    _PATTERNS.where(listener.pattern > bindparam("after")).order_by(listener.pattern).limit(1)
)


def environments_hearing_endings(tx: ReadTx) -> set[int]:
    return {environment_id for (environment_id,) in _HEARING_ENDINGS.rows(tx)}


def listeners_of(tx: ReadTx, workflow_id: int) -> list[Listener]:
    return list(map(Listener._make, _OF_WORKFLOW.rows(tx, workflow=workflow_id)))


def patterns_fitting(tx: ReadTx, environment_id: int, event_type: str) -> list[str]:
    """Returns the types and patterns by which any workflow hears a type. It reads one row for each, and not all."""
    patterns = []
    for key in event_type, ANY_TYPE:
        last = ""
        while rows := _NEXT_PATTERN.rows(tx, environment=environment_id, key=key, after=last):
            ((last,),) = rows
            patterns.append(last)
    return [pattern for pattern in patterns if fnmatchcase(event_type, pattern)]


# Waits

_SET_WAIT = upsert("event_wait", ["workflow_id"], *OpenWait._fields[1:-2])
_OPEN_WAITS = (
    select(*(w[name] for name in OpenWait._fields[:-2]), h.due, workflow.c.data_key)
    .join_from(event_wait, history_entry, (h.workflow_id == w.workflow_id) & (h.position == w.position))
    .join(workflow, workflow.c.execution_id == w.workflow_id)
    .where(h.status.is_(None))
)
_OPEN_WAIT = PreparedStatement(_OPEN_WAITS.where(w.workflow_id == bindparam("workflow")))
_IS_NOT_TAKEN = (
    ~select(event_taken.c.event_id)
    .where(event_taken.c.event_id == bindparam("event"), event_taken.c.workflow_id == w.workflow_id)
    .exists()
)
_FITTING_WAITS = PreparedStatement(
    _OPEN_WAITS.where(
        *(w[name] == bindparam(name) for name in ("environment_id", "type", "shape", "values_hash")),
        w.after_event_id < bindparam("event"),
        or_(h.due.is_(None), h.due >= bindparam("time")),
        w.since <= func.coalesce(bindparam("ended", type_=Text), w.since),
        _IS_NOT_TAKEN,
    ).limit(bindparam("count", type_=Integer))
)
# Each step jumps in the index to the next shape, so the number of waits does not make this slower.
_SHAPES = PreparedStatement(
    text("""
        WITH RECURSIVE found(name) AS (
            SELECT min(shape) FROM event_wait WHERE environment_id = :environment AND type = :type
            UNION ALL
            SELECT (
                SELECT min(shape) FROM event_wait WHERE environment_id = :environment AND type = :type AND shape > name
            ) FROM found WHERE name IS NOT NULL
        )
        SELECT name FROM found WHERE name IS NOT NULL""")
)
_IS_THE_WAIT = (w.workflow_id == bindparam("workflow")) & (w.position == bindparam("at"))
_MARK_SEARCHED = PreparedStatement(update(event_wait).where(_IS_THE_WAIT).values(is_searched=True))
_REMOVE_WAIT = PreparedStatement(delete(event_wait).where(_IS_THE_WAIT))


def _awaited_among(hashes: Any) -> PreparedStatement:
    """Returns a query for those rows of a table function that an open wait has. It stops at one wait for each."""
    value = hashes.table_valued("value").c.value
    is_alike = (w[name] == bindparam(name) for name in ("environment_id", "type", "shape"))
    any_wait = _OPEN_WAITS.with_only_columns(w.workflow_id).where(*is_alike, w.values_hash == value).limit(1)
    return PreparedStatement(select(value).where(any_wait.scalar_subquery().is_not(None)))


_HASHES = bindparam("hashes", type_=Text)
_AWAITED_ON_POSTGRES = _awaited_among(func.json_array_elements_text(cast(_HASHES, JSON)))
_AWAITED_ON_SQLITE = _awaited_among(func.json_each(_HASHES))


def set_wait(tx: WriteTx, wait: OpenWait) -> None:
    """Stores a wait in the place of its workflow's last one."""
    _SET_WAIT.change(tx, wait._asdict())


def open_wait_of(tx: ReadTx, workflow_id: int) -> OpenWait | None:
    return next(map(OpenWait._make, _OPEN_WAIT.rows(tx, workflow=workflow_id)), None)


def shapes_waiting_for(tx: ReadTx, environment_id: int, event_type: str) -> list[str]:
    return [shape for (shape,) in _SHAPES.rows(tx, environment=environment_id, type=event_type)]


def awaited_among(tx: ReadTx, environment_id: int, event_type: str, conditions: Iterable[Condition]) -> set[Condition]:
    """Returns those of the conditions that an open wait for this type has."""
    hashes_by_shape = defaultdict(set)
    for shape, values_hash in conditions:
        hashes_by_shape[shape].add(values_hash)
    query = _AWAITED_ON_POSTGRES if tx.is_postgres else _AWAITED_ON_SQLITE
    return {
        Condition(shape, values_hash)
        for shape, hashes in hashes_by_shape.items()
        for (values_hash,) in query.rows(
            tx, environment_id=environment_id, type=event_type, shape=shape, hashes=jsontext.dump(list(hashes))
        )
    }


def waits_answered_by(tx: ReadTx, row: EventRow, condition: Condition, count: int) -> list[OpenWait]:
    """Returns up to `count` open waits with this condition that may take an event."""
    ended = _time_of_ending(tx, row)
    values = {
        "environment_id": row.environment_id,
        "type": row.type,
        "time": ended or row.time,
        "ended": ended,
        **condition._asdict(),
    }
    return list(map(OpenWait._make, _FITTING_WAITS.rows(tx, event=row.id, count=count, **values)))


def mark_searched(tx: WriteTx, wait: OpenWait) -> None:
    _MARK_SEARCHED.change(tx, {"workflow": wait.workflow_id, "at": wait.position})


# Events

_ADD_OFFER = PreparedStatement(insert(pending_offer).values(event_id=bindparam("event")))
_REMOVE_OFFERS = PreparedStatement(delete(pending_offer).where(in_ids(pending_offer.c.event_id)))
_OFFERED_IDS = select(pending_offer.c.event_id)
_NEXT_OFFERS = PreparedStatement(
    ROWS.where(e.id.in_(_OFFERED_IDS.order_by(pending_offer.c.event_id).limit(bindparam("count", type_=Integer))))
)
_ADD_TAKEN = PreparedStatement(insert(event_taken).values(event_id=bindparam("event"), workflow_id=bindparam("taker")))


def add_offers(tx: WriteTx, event_ids: list[int]) -> None:
    if event_ids:
        _ADD_OFFER.change(tx, *({"event": event_id} for event_id in event_ids))
        tx.wakeups.consumers.append(CONSUMER)


def next_offers(tx: ReadTx, count: int) -> list[EventRow]:
    return sorted(map(EventRow._make, _NEXT_OFFERS.rows(tx, count=count)))


def remove_offers(tx: WriteTx, event_ids: list[int]) -> None:
    _REMOVE_OFFERS.change(tx, {"ids": str(event_ids)})


def candidates_for(tx: ReadTx, wait: OpenWait, after_id: int, count: int) -> list[EventRow]:
    """Returns the next events of a wait's type that its workflow has not taken, and that may not have been offered."""
    t = event_taken.c
    is_taken = select(t.event_id).where(t.event_id == e.id, t.workflow_id == wait.workflow_id).exists()
    query = ROWS.where(e.environment_id == wait.environment_id, e.type == wait.type, e.id > after_id, ~is_taken)
    if wait.is_searched:
        query = query.where(e.id.in_(_OFFERED_IDS))
    return list(map(EventRow._make, tx.execute(query.order_by(e.id).limit(count))))


def is_in_time(tx: ReadTx, row: EventRow, wait: OpenWait) -> bool:
    ended = _time_of_ending(tx, row)
    return wait.since <= (ended or wait.since) and (wait.due is None or (ended or row.time) <= wait.due)


def _time_of_ending(tx: ReadTx, row: EventRow) -> str | None:
    """Returns when an ending happened, if the event is one. It becomes an event later, maybe when a server starts."""
    if row.type != EXECUTION_FINISHED or row.replay_of:
        return None
    return tx.execute(select(execution.c.finished).where(execution.c.id == row.execution_id)).scalar()


def note_taken(tx: WriteTx, event_id: int, wait: OpenWait) -> None:
    _ADD_TAKEN.change(tx, {"event": event_id, "taker": wait.workflow_id})
    _REMOVE_WAIT.change(tx, {"workflow": wait.workflow_id, "at": wait.position})


def takers(tx: ReadTx, event_ids: list[int]) -> dict[int, list[int]]:
    """Returns the IDs of the workflows that have taken each event."""
    query = select(event_taken).where(in_ids(event_taken.c.event_id))
    by_event = defaultdict(list)
    for event_id, workflow_id in sorted(tx.execute(query, {"ids": str(event_ids)})):
        by_event[event_id].append(workflow_id)
    return by_event


def still_wanted(tx: ReadTx, event_ids: list[int]) -> set[int]:
    """Returns those of these events that an unfinished workflow hears, and so may yet take."""
    earliest = select(listener.environment_id, listener.pattern, func.min(listener.after_event_id))
    listeners = tx.execute(earliest.group_by(listener.environment_id, listener.pattern)).all()
    if not listeners:
        return set()
    events = tx.execute(select(e.id, e.environment_id, e.type).where(in_ids(e.id)), {"ids": str(event_ids)})
    return {
        row.id
        for row in events
        for environment_id, pattern, after_id in listeners
        if row.id > after_id and row.environment_id == environment_id and fnmatchcase(row.type, pattern)
    }
