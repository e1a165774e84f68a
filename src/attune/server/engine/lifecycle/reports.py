"""Stores what workers report."""

from dataclasses import replace
from functools import partial

from attune.common.errors import CorruptDataError, RefusedError
from attune.common.formats import raw_json
from attune.common.large_values import MOST_BYTES_IN_PLACE
from attune.crypto.sealing import DataKey
from attune.model.execution import LATE_OUTCOME, SEGMENT_SIZE
from attune.model.outcome import Outcome, Report, Segment
from attune.server.db.database import Database
from attune.server.db.sqlite import reserve
from attune.server.db.transaction import WriteTx
from attune.server.engine.artifacts import store as artifact_store
from attune.server.engine.artifacts.external_store import ExternalArtifactStore
from attune.server.engine.lifecycle import locking, report_store
from attune.server.engine.records import secrets_store
from attune.server.keys.service import KeyManager


class Reports:
    """Stores reports. An outcome that comes after its record was abandoned is attached, and the status stands."""

    def __init__(self, database: Database, key_manager: KeyManager, external_store: ExternalArtifactStore) -> None:
        self._external_store = external_store
        self._database = database
        self._key_manager = key_manager

    async def take(self, sender: str, report: Report) -> bool:
        """Stores a report from the worker instance `sender`, and returns False if the execution is no longer its."""
        if report.run_number and report.segments and self._external_store.is_set:
            is_present = await self._database.read(report_store.is_of_the_present_run, sender, report)
            if not is_present:
                # All runs of a workflow write to one log, so the upload could replace what a later run has stored.
                report = replace(report, segments=[])
        report = await self._external_store.put(report)
        outcome = report.outcome
        has_large_result = outcome is not None and len(outcome.result or "") > MOST_BYTES_IN_PLACE
        commit = self._database.write_large if has_large_result else self._database.write_batched
        write = partial(commit, report_store.take_reports, (sender, report))
        # On a full disk, the room that is held back is for endings, and not for output.
        may_use_reserve = outcome is not None and not report.segments
        verdict = await (reserve.despite_a_full_disk(self._database, write) if may_use_reserve else write())
        # A worker that stopped the action only because it had been given up has nothing to add. Nor has a suspension.
        if verdict == "late" and outcome and outcome.stopped != "abandoned" and not outcome.is_suspension:
            await self._database.write(self._attach_late_outcome, report, outcome)
        return verdict == "taken"

    def _attach_late_outcome(self, tx: WriteTx, report: Report, outcome: Outcome) -> None:
        if not locking.lock(tx, [report.id]):
            return
        if LATE_OUTCOME in artifact_store.sizes(tx, [report.id]).get(report.id, ()):
            return
        try:
            key_bytes = secrets_store.data_key(tx, self._key_manager, report.id)
            key = DataKey(report.uuid, key_bytes) if key_bytes else None
            segments = _segments(_late_outcome_file(outcome, key), key)
            artifact_store.append(tx, [Report(report.id, report.uuid, segments)])
            where = f"{LATE_OUTCOME} has the details."
        except (RefusedError, CorruptDataError) as error:
            where = str(error)
        report_store.add_message(tx, report.id, f"Its worker later reported it as {outcome.status}. {where}")


def _late_outcome_file(outcome: Outcome, key: DataKey | None) -> bytes:
    """Returns the outcome as JSON, with its result and error decrypted. The file is then encrypted as a whole."""
    result, error = outcome.result, outcome.error
    if key and result:
        result = key.open_text("result", result)
    if key and error:
        error = key.open_text("error", error)
    document: dict[str, object] = {
        "status": outcome.status,
        "return_code": outcome.return_code,
        "error_kind": outcome.error_kind,
        "duration_ms": outcome.duration_ms,
        "error": error,
        "result": raw_json.RawJson(result or "null"),
    }
    return raw_json.dump(document).encode()


def _segments(data: bytes, key: DataKey | None) -> list[Segment]:
    pieces = [(offset, data[offset : offset + SEGMENT_SIZE]) for offset in range(0, len(data), SEGMENT_SIZE)]
    if key is None:
        return [Segment(LATE_OUTCOME, offset, piece) for offset, piece in pieces]
    return [key.seal_segment(LATE_OUTCOME, offset, piece, offset == pieces[-1][0]) for offset, piece in pieces]
