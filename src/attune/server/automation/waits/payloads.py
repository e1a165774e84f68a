"""Reads the payloads of the events that waits look at: the small ones together, and each large one by itself."""

from collections import defaultdict
from collections.abc import Sequence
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
from attune.server.environments import store as environment_store
from attune.server.keys.service import KeyManager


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
            records = self._whole_records(environment_id, found)
            self.small |= {event_id: records[ended] for event_id, ended in endings.items() if ended in records}

    def of(self, row: EventRow) -> str | None:
        """Returns an event's payload, or None if that is gone, or was encrypted with a main key that is lost."""
        if row.id in self.small:
            return self.small[row.id]
        try:
            payload = event_store.with_payload(self._tx, self._key_manager, row).payload
        except (CorruptDataError, NotFoundError):
            return None
        if payload is not None or row.execution_id is None:
            return payload
        found = execution_store.whole(self._tx, row.environment_id, row.execution_id)
        return self._whole_records(row.environment_id, found).get(row.execution_id)

    def conditions_met_by(self, payload: str | None, shapes: list[str]) -> list[Condition]:
        return [] if payload is None else conditions.met_by(payload, shapes, self._shared_key_of)

    def _whole_records(self, environment_id: int, found: RecordRows) -> dict[int, str]:
        """Returns the JSON of each record from which nothing was left out, by the execution's ID."""
        decryption.add_data_keys(self._tx, self._key_manager, found)
        records = rendering.render_all(found, self._environments(self._tx)[environment_id])
        return {record["id"]: raw_json.dump(record) for record in records if not record["omitted"]}
