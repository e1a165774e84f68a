"""Encrypts the segments of an execution's files, and the texts of its record, with the execution's own key.

A segment is one Cobblestone-256 message that is bound to its execution, its file and its offset, and that says
whether it is the last. So none can be changed, moved, or dropped from the end unnoticed.
"""

import os
from base64 import b64decode, b64encode
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import AnyStr, NamedTuple

from attune.common.errors import CorruptDataError
from attune.model.outcome import Segment

_SEALED_PREFIX = "!"
"""The first character of a sealed text. No JSON starts with it, and no error or message that Attune writes."""
# `base64` holds Python's lock until it is done, so a thread converts a long text in pieces. They have no padding
# between them, since this is a multiple of both 3 and 4.
_BASE64_PIECE = 192 << 10


class OpenedSegment(NamedTuple):
    """The decrypted data of a segment, and whether its file ends with it."""

    data: bytes
    is_last: bool


def new_key() -> bytes:
    return os.urandom(32)


def is_sealed(text: str) -> bool:
    return text.startswith(_SEALED_PREFIX)


@dataclass(frozen=True)
class DataKey:
    """The key of the execution with this UUID."""

    uuid: str
    key: bytes = field(repr=False)

    def seal_segment(self, name: str, offset: int, data: bytes, last: bool) -> Segment:
        sealed = self._seal(bytes([last]) + data, f"{offset}/{name}")
        return Segment(name, offset, sealed, clear_size=len(data))

    def open_segment(self, name: str, offset: int, sealed: bytes) -> OpenedSegment:
        if_damaged = f"{name} is damaged at byte {offset:,}: the segment there was changed or cut short."
        clear = self._open(sealed, f"{offset}/{name}", if_damaged)
        return OpenedSegment(clear[1:], is_last=bool(clear[0]))

    def seal_text(self, kind: str, text: str) -> str:
        """Encrypts a text of the record. `kind` is result, error or message."""
        sealed = self._seal(text.encode(errors="surrogatepass"), kind)
        return "".join([_SEALED_PREFIX, *(b64encode(piece).decode() for piece in _pieces(sealed))])

    def open_text(self, kind: str, text: str) -> str:
        if_damaged = f"Its {kind} is damaged: what is stored was changed or cut short."
        try:
            sealed = b"".join(b64decode(piece) for piece in _pieces(text.removeprefix(_SEALED_PREFIX)))
        except ValueError:
            raise CorruptDataError(if_damaged) from None
        return self._open(sealed, kind, if_damaged).decode(errors="surrogatepass")

    def _seal(self, data: bytes, place: str) -> bytes:
        from cryptography.cobblestone import Cobblestone256Encryptor

        encryptor = Cobblestone256Encryptor(self.key, self._context(place))
        return encryptor.update(data) + encryptor.finalize()

    def _open(self, sealed: bytes, place: str, if_damaged: str) -> bytes:
        from cryptography.cobblestone import Cobblestone256Decryptor
        from cryptography.exceptions import InvalidTag

        decryptor = Cobblestone256Decryptor(self.key, self._context(place))
        try:
            return decryptor.update(sealed) + decryptor.finalize()
        except InvalidTag:
            raise CorruptDataError(if_damaged) from None

    def _context(self, place: str) -> bytes:
        return f"attune/1/{self.uuid}/{place}".encode()


def _pieces(data: AnyStr) -> Iterator[AnyStr]:
    return (data[start : start + _BASE64_PIECE] for start in range(0, len(data), _BASE64_PIECE))


def key_that_opens(keys: Sequence[DataKey], name: str, first_segment: bytes) -> DataKey:
    """Returns the key that a file was sealed with. If it is none of them, returns the first, which reports damage."""
    for key in keys:
        with suppress(CorruptDataError):
            key.open_segment(name, 0, first_segment)
            return key
    return keys[0]
