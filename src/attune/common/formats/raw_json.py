"""JSON text that passes through a document without being parsed. Parsing a result of 16 MiB would stall a server."""

import json
import os
from functools import cached_property
from typing import Generic, TypeVar

T = TypeVar("T")

# The encoder writes this where each raw text belongs. It is random and is never sent, so no user's string can equal it.
_PLACEHOLDER = os.urandom(16).hex()
_ENCODED_PLACEHOLDER = f'"{_PLACEHOLDER}"'
_ENCODED_AT_ONCE = 1 << 18


class RawJson(Generic[T]):
    """A value of the type `T`, as valid JSON text."""

    def __init__(self, text: str) -> None:
        self.text = text

    @cached_property
    def value(self) -> T:
        """The parsed text. Do not change it, since it is parsed only once."""
        value: T = json.loads(self.text)
        return value


def of_string(text: str) -> RawJson[str]:
    """Encodes a long string in pieces, between which a thread lets others have Python's lock."""
    starts = range(0, len(text), _ENCODED_AT_ONCE)
    pieces = (json.dumps(text[start : start + _ENCODED_AT_ONCE])[1:-1] for start in starts)
    return RawJson("".join(['"', *pieces, '"']))


def dump(document: object) -> str:
    """Encodes a document as `jsontext.dump` does, with the text of each `RawJson` in it spliced in as it is."""
    return "".join(parts(document))


def parts(document: object) -> list[str]:
    """Returns the texts that `dump` joins. Those of the `RawJson` values are not copied."""
    raw_texts: list[str] = []

    def set_aside(raw: object) -> str:
        if not isinstance(raw, RawJson):
            raise TypeError(f"A {type(raw).__name__} cannot be encoded as JSON.")
        raw_texts.append(raw.text)
        return _PLACEHOLDER

    text = json.dumps(document, separators=(",", ":"), allow_nan=False, check_circular=False, default=set_aside)
    if not raw_texts:
        return [text]
    pieces = [""] * (2 * len(raw_texts) + 1)
    pieces[0::2] = text.split(_ENCODED_PLACEHOLDER)
    pieces[1::2] = raw_texts
    return pieces
