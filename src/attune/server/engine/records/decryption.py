"""Decrypts what a worker sealed in a record. What cannot be decrypted says so in its place, and hides nothing else."""

import json
from functools import cache

from attune.common import large_values
from attune.common.errors import AttuneError, CorruptDataError, RefusedError
from attune.common.formats import jsontext
from attune.crypto.sealing import DataKey, is_sealed
from attune.model.workers.worker import REMOTE_PREFIX
from attune.server.db.transaction import ReadTx
from attune.server.engine.records.large_records import LARGE
from attune.server.engine.records.store import ExecutionRow, ExecutionRows, JsonColumns
from attune.server.engine.records.types import MessageReply
from attune.server.keys.service import KeyManager

_MAX_RESULT_DEPTH = 200


def add_data_keys(tx: ReadTx, key_manager: KeyManager, executions: ExecutionRows) -> None:
    """Decrypts the data keys of the encrypted executions. Call it in the transaction that read them."""
    keyring = cache(key_manager.keyring)
    for row in executions.rows:
        if row.data_key is not None:
            try:
                executions.keys[row.id] = keyring(tx).decrypt(row.data_key, f"What execution {row.id} left")
            except (RefusedError, CorruptDataError) as error:
                executions.keys[row.id] = error


def data_key(executions: ExecutionRows, row: ExecutionRow) -> DataKey | None:
    """Returns an execution's data key, or None if it ran unencrypted. Raises the reason if the key cannot be had."""
    key = executions.keys.get(row.id)
    if isinstance(key, AttuneError):
        raise key
    return DataKey(row.uuid, key) if key else None


def stored_messages(row: ExecutionRow) -> list[MessageReply]:
    stored: list[MessageReply] = json.loads(row.messages or "[]")
    return stored


def clear_message(executions: ExecutionRows, row: ExecutionRow, stored: MessageReply) -> MessageReply:
    return {**stored, "text": _readable(executions, row, "message", stored["text"])}


def messages(executions: ExecutionRows, row: ExecutionRow) -> list[MessageReply]:
    """Returns an execution's messages, decrypted."""
    return [clear_message(executions, row, stored) for stored in stored_messages(row)]


def decrypted(
    executions: ExecutionRows, row: ExecutionRow, stored: JsonColumns, finished: str | None
) -> tuple[JsonColumns, str | None]:
    """Returns an execution's JSON columns and its messages as they would be stored had it run unencrypted."""
    if row.id not in executions.keys and not is_sealed(stored.result or ""):
        return stored, row.messages
    clear_messages = messages(executions, row)
    result = None
    try:
        result = _result(executions, row, stored.result) if stored.result else None
    except AttuneError as problem:
        # Only a finished execution has a result.
        assert finished is not None
        clear_messages.append({"time": finished, "text": str(problem)})
    error = jsontext.dump(_readable(executions, row, "error", json.loads(stored.error))) if stored.error else None
    return stored._replace(result=result, error=error), jsontext.dump(clear_messages) if row.messages else None


def _result(executions: ExecutionRows, row: ExecutionRow, sealed: str) -> str:
    result = _decrypt(executions, row, "result", sealed)
    # A result is spliced into replies, and one that a remote worker has sealed could not be checked when it came.
    is_remote = row.incarnation and row.incarnation.startswith(REMOTE_PREFIX)
    if result and is_remote and not (result.isascii() and _is_json(result)):
        raise CorruptDataError("Its result is damaged: it is not JSON.")
    return result


def _is_json(result: str) -> bool:
    # A record with a large result is rendered on a thread, which may wait for a helper process. Others are not.
    if len(result) > LARGE:
        return large_values.apply_blocking(jsontext.is_json, result, _MAX_RESULT_DEPTH, "Its result")
    return jsontext.is_json(result, _MAX_RESULT_DEPTH, "Its result")


def _readable(executions: ExecutionRows, row: ExecutionRow, kind: str, text: str) -> str:
    """Returns a message or an error in the clear, or else the reason why it cannot be decrypted."""
    # What the server wrote itself, such as why an execution was abandoned, is not sealed.
    if row.id not in executions.keys or not is_sealed(text):
        return text
    try:
        return _decrypt(executions, row, kind, text)
    except AttuneError as error:
        return f"[attune: {error}]"


def _decrypt(executions: ExecutionRows, row: ExecutionRow, kind: str, sealed: str) -> str:
    key = data_key(executions, row)
    if key is None:
        raise CorruptDataError(f"Its {kind} is encrypted, and its data key is missing.")
    return key.open_text(kind, sealed)
