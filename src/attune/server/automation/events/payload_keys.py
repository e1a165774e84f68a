"""Encrypts the keys of payloads with a few shared keys, so that a rotation of the main key rewrites no event.

Each payload has a data key of its own. A shared key encrypts that, and the main key encrypts the shared key. After each
change of the main key a new shared key is made, so an earlier main key opens no later event, even with an old backup.
"""

import os
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from typing import NamedTuple

from sqlalchemy import bindparam, insert, select

from attune.common.errors import CorruptDataError
from attune.crypto.cipher import Keyring
from attune.server.automation.events.tables import shared_event_key
from attune.server.db.prepared import PreparedStatement
from attune.server.db.transaction import ReadTx, WriteTx
from attune.server.keys.service import KeyManager

c = shared_event_key.c
_SUBJECT = "The event's payload"


class EncryptedDataKey(NamedTuple):
    """A payload's key, as its event stores it."""

    shared_key_id: int
    ciphertext: str


class SharedKey(NamedTuple):
    """The key that encrypts the data keys of new events."""

    id: int
    cipher: Keyring

    def encrypt(self, data_key: bytes) -> EncryptedDataKey:
        return EncryptedDataKey(self.id, self.cipher.encrypt(data_key))


_NEWEST = PreparedStatement(select(c.id, c.made_for, c.value).order_by(c.id.desc()).limit(1))
_VALUE = PreparedStatement(select(c.value).where(c.id == bindparam("id")))


def shared_key_for_writing(tx: WriteTx, key_manager: KeyManager) -> SharedKey:
    """Returns the shared key that was made for the main key in use, and makes it if there is none."""
    keyring = key_manager.keyring_for_writing(tx)
    for key_id, made_for, ciphertext in _NEWEST.rows(tx):
        # It may have been rotated to a main key that was then lost.
        with suppress(CorruptDataError):
            if made_for == keyring.hash:
                return SharedKey(key_id, Keyring(keyring.decrypt(ciphertext, _SUBJECT)))
    key = os.urandom(32)
    row = {"made_for": keyring.hash, "value": keyring.encrypt(key)}
    return SharedKey(tx.execute(insert(shared_event_key).returning(c.id), row).scalar_one(), Keyring(key))


def decrypt(data_key: EncryptedDataKey, shared_key_of: Callable[[int], bytes]) -> bytes:
    """Returns a payload's key. Raises `CorruptDataError` if the main key that protected it is lost."""
    return Keyring(shared_key_of(data_key.shared_key_id)).decrypt(data_key.ciphertext, _SUBJECT)


def shared_keys(tx: ReadTx, key_manager: KeyManager) -> Callable[[int], bytes]:
    """Returns a function that gives the shared key with an ID, and reads each only once."""
    return cache(partial(_shared_key, tx, key_manager))


def _shared_key(tx: ReadTx, key_manager: KeyManager, key_id: int) -> bytes:
    ((ciphertext,),) = _VALUE.rows(tx, id=key_id)
    return key_manager.keyring(tx).decrypt(ciphertext, _SUBJECT)
