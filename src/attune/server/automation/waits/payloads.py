"""Reads the payloads of the events that waits look at: the small ones together, and each large one by itself."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from functools import cache

from attune.common.errors import CorruptDataError, NotFoundError
from attune.common.formats import raw_json
from attune.server.automation.events import payload_keys
from attune.server.automation.events import store as event_store
from attune.server.automation.events.types import EventRow
from attune.server.automation.waits import conditions
from attune.server.automation.waits.conditions import Condition
from attune.server.db.transaction import ReadTx
from attune.server.engine.records import decryption, rendering
from attune.server.engine.records import store as execution_store
from attune.server.engine.records.store import LARGEST_LISTED, RecordRows
from attune.server.engine.records.types import RecordReply
from attune.server.environments import store as environment_store
from attune.server.keys.service import KeyManager

log = logging.getLogger(__name__)


class Payloads:
    """The payloads of events within one transaction. That of an ending is the execution's record."""

    def __init__(self, tx: ReadTx, key_manager: KeyManager, rows: Sequence[EventRow]) -> None:
        """Reads the small payloads of these events."""
        self._tx = tx
        self._key_manager = key_manager
        self._shared_key_of = payload_keys.shared_keys(tx, key_manager)
        self._environments = cache(environment_store.by_id)
        self.small: dict[int, str] = {}
        """The payloads that have been read already, by the IDs of their events."""

        endings_by_environment = defaultdict[int, dict[int, int]](dict)
        for event_id, event in event_store.with_small_payloads(tx, key_manager, rows, LARGEST_LISTED).items():
            if event.payload is not None:
                self.small[event_id] = event.payload
            elif event.execution_id:
                endings_by_environment[event.environment_id][event_id] = event.execution_id
        for environment_id, endings in endings_by_environment.items():
            found = execution_store.brief_by_ids(tx, environment_id, list(endings.values()), LARGEST_LISTED)
            # If the JSON of one record is damaged, each is read by itself.
            with suppress(ValueError):
                records = self._rendered(environment_id, found)
                whole = {record["id"]: raw_json.dump(record) for record in records if not record["omitted"]}
                self.small |= {event_id: whole[ended] for event_id, ended in endings.items() if ended in whole}

    def of(self, row: EventRow) -> str | None:
        """Returns an event's payload, or None if it is gone, damaged, or encrypted with a main key that is lost."""
        if row.id in self.small:
            return self.small[row.id]
        try:
            payload = event_store.with_payload(self._tx, self._key_manager, row).payload
        except (CorruptDataError, NotFoundError):
            return None
        if payload is not None or row.execution_id is None:
            return payload
        found = execution_store.whole(self._tx, row.environment_id, row.execution_id)
        try:
            return next(map(raw_json.dump, self._rendered(row.environment_id, found)), None)
        except ValueError:
            _log_damage(row)
            return None

    def conditions_met_by(self, row: EventRow, payload: str | None, shapes: list[str]) -> list[Condition]:
        """Returns the conditions of these shapes that an event meets. `payload` is what `of` has returned for it."""
        try:
            return [] if payload is None else conditions.met_by(payload, shapes, self._shared_key_of)
        except CorruptDataError:
            _log_damage(row)
            return []

    def _rendered(self, environment_id: int, found: RecordRows) -> list[RecordReply]:
        decryption.add_data_keys(self._tx, self._key_manager, found)
        return rendering.render_all(found, self._environments(self._tx)[environment_id])


def _log_damage(row: EventRow) -> None:
    log.error("Event %d answers no wait, since its payload is not JSON.", row.id)
