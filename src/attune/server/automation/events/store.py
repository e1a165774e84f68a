"""Stores events and their outcomes, and reads them back."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from hashlib import sha256
from typing import Any, NamedTuple

from sqlalchemy import Integer, bindparam, func, insert, select, text

from attune.common.errors import CorruptDataError, NotFoundError
from attune.common.formats import jsontext
from attune.model.principal import Chain
from attune.server.automation.events import payload_keys, payloads
from attune.server.automation.events.payload_keys import EncryptedDataKey
from attune.server.automation.events.tables import event, event_outcome
from attune.server.automation.events.types import Accepted, Event, EventRow, OutcomeRow, StoredPayload
from attune.server.automation.waits.tables import ANY_TYPE
from attune.server.db.prepared import PreparedStatement, in_ids
from attune.server.db.transaction import ReadTx, WriteTx
from attune.server.keys.service import KeyManager

c = event.c

_INSERTED = [name for name in c.keys() if name != "id"]  # noqa: SIM118
# This is part of the insert, so that asking costs PostgreSQL no round trip.
_MAY_BE_AWAITED = f"""EXISTS (
    SELECT 1 FROM event_listener WHERE environment_id = :environment_id AND listening_key IN (:type, '{ANY_TYPE}'))"""
_ADD = PreparedStatement(
    text(f"""
        INSERT INTO event ({", ".join(_INSERTED)}) VALUES ({", ".join(f":{name}" for name in _INSERTED)})
        ON CONFLICT DO NOTHING RETURNING id, {_MAY_BE_AWAITED}""")
)
_NEW_IDS = PreparedStatement(
    text("SELECT nextval(pg_get_serial_sequence('event', 'id')) FROM generate_series(1, CAST(:count AS integer))")
)
_ADD_WITH_ID = PreparedStatement(insert(event).values({column: bindparam(column.name) for column in c}))
_IS_LISTENED_FOR = PreparedStatement(text(f"SELECT {_MAY_BE_AWAITED}"))
_WITH_KEY = PreparedStatement(select(c.id).where(c.idempotency_key == bindparam("key")))
ROWS = select(*(c[name] for name in EventRow._fields))
_PAYLOAD_COLUMNS = c.payload, c.shared_key_id, c.data_key, c.initiators
_PAYLOAD = PreparedStatement(select(*_PAYLOAD_COLUMNS).where(c.id == bindparam("id")))
_SMALL_PAYLOADS = PreparedStatement(
    select(c.id, *_PAYLOAD_COLUMNS).where(
        in_ids(c.id), func.coalesce(func.length(c.payload), 0) <= bindparam("largest", type_=Integer)
    )
)
_ADD_OUTCOME = PreparedStatement(insert(event_outcome).values({name: bindparam(name) for name in OutcomeRow._fields}))


class NewEvent(NamedTuple):
    """An event, with its payload as it is to be stored."""

    event: Event
    payload: bytes | None
    data_key: EncryptedDataKey | None


def idempotency_key(*parts: object) -> str:
    """Returns a key as it is stored. The parts are the sender's key, and all that it has to be unique within."""
    return sha256(jsontext.dump(parts).encode()).hexdigest()[:40]


def add_all(tx: WriteTx, events: Sequence[NewEvent]) -> list[Accepted]:
    """Inserts events, except those whose idempotency key has been used. `Intake.insert` also tells the rules."""
    if not tx.is_postgres or len(events) < 2 or any(new.event.idempotency_key for new in events):
        return [_add(tx, new) for new in events]
    # With the IDs known beforehand, no insert has an answer to wait for, so they share a round trip.
    ids = sorted(event_id for (event_id,) in _NEW_IDS.rows(tx, count=len(events)))
    _ADD_WITH_ID.change(tx, *(_columns(tx, new) | {"id": event_id} for event_id, new in zip(ids, events, strict=True)))

    @cache
    def may_be_awaited(environment_id: int, event_type: str) -> bool:
        return bool(_IS_LISTENED_FOR.rows(tx, environment_id=environment_id, type=event_type)[0][0])

    return [
        Accepted(event_id, is_new=True, may_be_awaited=may_be_awaited(new.event.environment_id, new.event.type))
        for event_id, new in zip(ids, events, strict=True)
    ]


def _add(tx: WriteTx, new: NewEvent) -> Accepted:
    inserted = _ADD.rows(tx, **_columns(tx, new))
    if not inserted:
        ((earlier_id,),) = _WITH_KEY.rows(tx, key=new.event.idempotency_key)
        return Accepted(earlier_id, is_new=False)
    ((event_id, may_be_awaited),) = inserted
    return Accepted(event_id, is_new=True, may_be_awaited=bool(may_be_awaited))


def _columns(tx: WriteTx, stored: NewEvent) -> dict[str, object]:
    new, payload, data_key = stored
    return {
        "environment_id": new.environment_id,
        "type": new.type,
        "time": tx.now(),
        "source": new.source,
        "rule": new.rule,
        "execution_id": new.execution_id,
        "replay_of": new.replay_of,
        "is_forced": new.is_forced,
        "chain_id": new.chain.id if new.chain else None,
        "chain_rules": jsontext.dump(new.chain.rules) if new.chain else None,
        "initiators": jsontext.dump(sorted(new.initiators)) if new.initiators else None,
        "idempotency_key": new.idempotency_key,
        "shared_key_id": data_key and data_key.shared_key_id,
        "data_key": data_key and data_key.ciphertext,
        "payload": payload,
    }


def find(tx: ReadTx, environment_id: int, event_id: int) -> EventRow | None:
    row = tx.execute(ROWS.where(c.id == event_id, c.environment_id == environment_id)).first()
    return EventRow(*row) if row else None


def chain_of(row: EventRow) -> Chain | None:
    return Chain(row.chain_id, tuple(jsontext.load(row.chain_rules))) if row.chain_id and row.chain_rules else None


def with_payload(tx: ReadTx, key_manager: KeyManager, row: EventRow) -> Event:
    """Returns a stored event with its payload decrypted. Raises `CorruptDataError` if that cannot be done."""
    stored = _PAYLOAD.rows(tx, id=row.id)
    if not stored:
        raise NotFoundError(f"Event {row.id} has just been pruned.")
    return _decrypted(row, stored[0], payload_keys.shared_keys(tx, key_manager))


def with_small_payloads(
    tx: ReadTx, key_manager: KeyManager, rows: Sequence[EventRow], largest: int
) -> dict[int, Event]:
    """Returns stored events by their IDs, without those that are larger than `largest` bytes or cannot be read."""
    if not rows:
        return {}
    rows_by_id = {row.id: row for row in rows}
    shared_key_of = payload_keys.shared_keys(tx, key_manager)
    events = {}
    for event_id, *stored in _SMALL_PAYLOADS.rows(tx, ids=str(list(rows_by_id)), largest=largest):
        with suppress(CorruptDataError):
            events[event_id] = _decrypted(rows_by_id[event_id], stored, shared_key_of)
    return events


def _decrypted(row: EventRow, payload_columns: Sequence[Any], shared_key_of: Callable[[int], bytes]) -> Event:
    data, shared_key_id, data_key, initiators = payload_columns
    key = payload_keys.decrypt(EncryptedDataKey(shared_key_id, data_key), shared_key_of) if data_key else None
    return Event(
        environment_id=row.environment_id,
        type=row.type,
        source=row.source,
        payload=payloads.from_stored(StoredPayload(data, key)),
        is_confidential=key is not None,
        rule=row.rule,
        execution_id=row.execution_id,
        chain=chain_of(row),
        initiators=frozenset(jsontext.load(initiators or "[]")),
        replay_of=row.replay_of,
        is_forced=row.is_forced,
    )


def add_outcomes(tx: WriteTx, outcomes: Sequence[OutcomeRow]) -> None:
    rows = [outcome._asdict() | {"reason": outcome.reason and jsontext.dump(outcome.reason)} for outcome in outcomes]
    if rows:
        _ADD_OUTCOME.change(tx, *rows)


def outcomes_of(tx: ReadTx, event_ids: list[int]) -> dict[int, list[OutcomeRow]]:
    """Returns the outcomes of each event, by rule and item."""
    o = event_outcome.c
    query = select(*(o[name] for name in OutcomeRow._fields)).where(in_ids(o.event_id))
    by_event = defaultdict(list)
    for outcome in map(OutcomeRow._make, sorted(tx.execute(query, {"ids": str(event_ids)}))):
        by_event[outcome.event_id].append(outcome._replace(reason=outcome.reason and jsontext.load(outcome.reason)))
    return by_event


def starts_in_chain(tx: ReadTx, chain_id: str, rule_name: str) -> int:
    """Counts how often a rule has started its action for the events of one chain."""
    o = event_outcome.c
    has_started = select(o.item).where(o.event_id == c.id, o.rule == rule_name, o.verdict == "started").exists()
    return tx.execute(select(func.count()).select_from(event).where(c.chain_id == chain_id, has_started)).scalar_one()
