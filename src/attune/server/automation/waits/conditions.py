"""Turns a `where` into a hash, and a payload into the hashes that it would answer.

So an event finds its waits through an index, however many others there are. The hash has a key, since a value may be a
weak secret. That is a shared key of the event log, which outlasts a rotation of the main key.
"""

import hmac
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple, Self

from attune.common import large_values
from attune.common.errors import CorruptDataError, RefusedError
from attune.common.formats import jsontext
from attune.model.rules import event_fields
from attune.server.automation.events import payload_keys
from attune.server.db.transaction import WriteTx
from attune.server.keys.service import KeyManager

# A shape is a key of an index, and PostgreSQL takes no key that is much longer.
_LONGEST_NAMES = 1000


class Shape(NamedTuple):
    """What waits have in common whose `where` differs only in its values."""

    shared_key_id: int | None
    """None in a cluster that has no main key."""
    names: list[str]

    @classmethod
    def from_stored(cls, text: str) -> Self:
        return cls(*jsontext.load(text))


class Condition(NamedTuple):
    """A `where`, as its wait stores it."""

    shape: str
    values_hash: str


def of_where(tx: WriteTx, key_manager: KeyManager, where: object) -> Condition:
    if not isinstance(where, dict):
        raise RefusedError("`where` takes a dict of fields and their values.")
    names = sorted(where)
    if len(jsontext.dump(names)) > _LONGEST_NAMES:
        raise RefusedError(f"The names in `where` are past {_LONGEST_NAMES:,} characters in all.")
    key_id = payload_keys.shared_key_for_writing(tx, key_manager).id if key_manager.can_encrypt else None
    key = _key(payload_keys.shared_keys(tx, key_manager), key_id)
    values_hash = _hash(key, event_fields.comparable([where[name] for name in names]))
    return Condition(jsontext.dump(Shape(key_id, names)), values_hash)


def met_by(payload: str, shapes: list[str], shared_key_of: Callable[[int], bytes]) -> list[Condition]:
    """Returns the one condition of each shape that a payload's JSON meets, as far as it has the fields."""
    names_by_shape = [Shape.from_stored(text).names for text in shapes]
    values_by_shape = large_values.apply_blocking(event_fields.comparable_values_in, payload, names_by_shape)
    conditions = []
    for text, values in zip(shapes, values_by_shape, strict=True):
        key_id = Shape.from_stored(text).shared_key_id
        # If the main key is lost, so are the histories of these waits.
        with suppress(CorruptDataError):
            if values is not None:
                conditions.append(Condition(text, _hash(_key(shared_key_of, key_id), values)))
    return conditions


def _key(shared_key_of: Callable[[int], bytes], shared_key_id: int | None) -> bytes:
    shared_key = b"" if shared_key_id is None else shared_key_of(shared_key_id)
    return hmac.digest(shared_key, b"the conditions of waits", "sha256")


def _hash(key: bytes, comparable_values: str) -> str:
    return hmac.digest(key, comparable_values.encode(), "sha256")[:16].hex()
