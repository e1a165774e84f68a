"""Inserts new executions, with the checks that only a transaction can make: parent, idempotency key and limit."""

from collections.abc import Collection, Sequence
from itertools import groupby

from attune.common.errors import RefusedError
from attune.common.formats import jsontext
from attune.common.schema.secret_fields import Hidden
from attune.model.packs.parameters import passed_digest, passed_values
from attune.model.request import digest_from_stored, given_from_stored
from attune.server.db.transaction import ReadTx, WriteTx
from attune.server.engine.lifecycle import transitions
from attune.server.engine.records import secrets_store
from attune.server.engine.submit import store
from attune.server.engine.submit.parsing import fields_of
from attune.server.engine.submit.store import RequestRow
from attune.server.engine.submit.types import EarlierExecution, Inserted, NewExecution, NewRow
from attune.server.engine.workflows import listening
from attune.server.keys.service import KeyManager

WORKERS = "workers"
"""What a refusal calls the difference between one execution and an operation, or between two operations' limits."""
_CANCELLED_BY_THE_LIMIT = "its concurrency limit"


def insert(tx: WriteTx, key_manager: KeyManager, executions: Sequence[NewExecution]) -> list[Inserted]:
    """Inserts the executions in their order. Neighbours that depend on no other row share one statement."""
    inserted: list[Inserted] = []
    for depends_on_other_rows, neighbours in groupby(executions, _depends_on_other_rows):
        if depends_on_other_rows:
            inserted += [_check_and_add(tx, key_manager, execution) for execution in neighbours]
        else:
            inserted += _add(tx, key_manager, list(neighbours))
    return inserted


def find_earlier(tx: WriteTx, key_manager: KeyManager, execution: NewExecution) -> EarlierExecution | None:
    """Returns the execution that has this one's idempotency key. If none has, no other transaction can take the key."""
    row = execution.row
    earlier = store.lock_idempotency_key(tx, row.idempotency_key) if row.idempotency_key else None
    if earlier is None:
        return None
    before = fields_of(earlier) | {"parent": earlier.parent, WORKERS: earlier.operation is not None}
    if earlier.operation:
        # The operation chose the worker. Its caller did not.
        del before["on"]
    again = fields_of(row) | {"parent": row.parent, WORKERS: row.operation is not None}
    differences = {name for name in before.keys() | again.keys() if before.get(name) != again.get(name)}
    if not _has_same_parameters(execution, earlier, decrypt_parameters(tx, key_manager, earlier)):
        differences.add("parameters")
    return EarlierExecution(earlier.id, earlier.operation, frozenset(differences))


def _has_same_parameters(execution: NewExecution, earlier: RequestRow, earlier_secrets: Hidden) -> bool:
    row, secrets = execution.row, execution.secret_parameters
    is_stored_alike = (earlier.parameters, earlier.given) == (row.parameters, row.given)
    if is_stored_alike and jsontext.dump(earlier_secrets) == jsontext.dump(secrets):
        # This is the usual case, and needs no parsing.
        return True
    # Large parameters are compared by their digests, since parsing them would hold up the writer. Small ones are
    # parsed, so that they still match after a new version of the pack has made one of them secret.
    has_digest = digest_from_stored(earlier.given) or digest_from_stored(row.given)
    comparable = _passed_by_digest if has_digest else _passed
    return comparable(earlier, earlier_secrets) == comparable(row, secrets)


def _passed(row: NewRow | RequestRow, secrets: Hidden) -> object:
    _, defaulted = given_from_stored(row.given)
    return passed_values(row.parameters, secrets, defaulted)


def _passed_by_digest(row: NewRow | RequestRow, secrets: Hidden) -> object:
    """Returns the digest of the caller's parameters, and their secrets by place. Large ones have the digest stored."""
    _, defaulted = given_from_stored(row.given)
    digest = digest_from_stored(row.given) or passed_digest(row.parameters, defaulted)
    return digest, {tuple(path): value for path, value in secrets if path[0] not in defaulted}


def refuse_reuse_of_key(earlier_id: int, differences: Collection[str]) -> None:
    """Refuses an idempotency key that comes again with a request that differs in these fields, if there are any."""
    if differences:
        raise RefusedError(
            f"That idempotency key was used for execution {earlier_id}, whose request differs in its"
            f" {' and '.join(sorted(differences))}. Use a new key.",
            409,
        )


def decrypt_parameters(tx: ReadTx, key_manager: KeyManager, row: RequestRow) -> Hidden:
    return key_manager.open(tx, row.sealed_parameters, f"A secret parameter of execution {row.id}")


def decrypt_inherited(tx: ReadTx, key_manager: KeyManager, sealed: str | None) -> list[str]:
    """Returns the secrets that a step's workflow has put into its parameters."""
    return [secret for _, secrets in key_manager.open(tx, sealed, "A secret of its workflow") for secret in secrets]


def _depends_on_other_rows(execution: NewExecution) -> bool:
    return bool(_needs_adoption(execution) or execution.row.idempotency_key or execution.cancels_when_full)


def _needs_adoption(execution: NewExecution) -> bool:
    """Tells whether it has a parent that has yet to be checked. Whoever inserts a step has locked its workflow."""
    return execution.row.parent is not None and execution.row.step is None


def _check_and_add(tx: WriteTx, key_manager: KeyManager, execution: NewExecution) -> Inserted:
    row = execution.row
    if row.parent and _needs_adoption(execution) and not transitions.adopt_child(tx, row.parent):
        raise RefusedError(f"Execution {row.parent} is ending, so it can start no other.", 409)
    if earlier := find_earlier(tx, key_manager, execution):
        refuse_reuse_of_key(earlier.id, earlier.differences)
        return Inserted(earlier.id, pending_since=None)
    must_cancel = execution.cancels_when_full and store.is_limit_reached(tx, row)
    (inserted,) = _add(tx, key_manager, [execution])
    if not must_cancel:
        return inserted
    reason = f"The concurrency limit of {row.limit_size} was reached, and the action says `when_full: cancel`."
    transitions.cancel(tx, inserted.id, _CANCELLED_BY_THE_LIMIT, reason)
    return Inserted(inserted.id, pending_since=None)


def _add(tx: WriteTx, key_manager: KeyManager, executions: Sequence[NewExecution]) -> list[Inserted]:
    now = tx.now()
    ids = store.add(tx, executions, now)
    for execution_id, execution in zip(ids, executions, strict=True):
        if execution.secret_parameters:
            # Encrypted only now, since the main key may have been rotated since the request was checked.
            secrets_store.set_parameters(tx, execution_id, key_manager.seal(tx, execution.secret_parameters))
        if event_types := listening.types_heard_by(execution.action):
            listening.begin(tx, execution_id, execution.row.environment_id, event_types)
        if execution.inherited_secrets:
            secrets_store.set_inherited(tx, execution_id, key_manager.seal(tx, [([], execution.inherited_secrets)]))
    return [Inserted(execution_id, now) for execution_id in ids]
