"""Writes and reads JSON as Attune stores and sends it: compact, ASCII, finite, and of bounded depth."""

import json
import math
import re
from collections.abc import Callable
from itertools import accumulate
from json.encoder import c_make_encoder, encode_basestring, encode_basestring_ascii  # type: ignore[attr-defined]
from typing import Any

from attune.common.errors import RefusedError, TooLargeError, shorten

_SURROGATE = re.compile("[\ud800-\udfff]")
_DEPTH_CHANGES = {ord("["): 1, ord("{"): 1, ord("]"): -1, ord("}"): -1}
_ALL_BUT_BRACKETS = bytes(byte for byte in range(256) if byte not in _DEPTH_CHANGES)
_MEASURED_AT_ONCE = 1 << 16


def _dumper(quote: Callable[[str], str], allow_nan: bool) -> Callable[[Any], str]:
    """Returns a function that writes compact JSON.

    `JSONEncoder.encode` builds the same C encoder anew at each call, which is most of its time for a small value.
    """
    encode = c_make_encoder(None, json.JSONEncoder().default, quote, None, ":", ",", False, False, allow_nan)
    return lambda value: "".join(encode(value, 0))


dump = _dumper(encode_basestring_ascii, allow_nan=False)
"""Returns a value as compact JSON. Its ASCII escapes carry NUL and lone surrogates through any database or encoder."""

_dump_unescaped = _dumper(encode_basestring, allow_nan=True)
_decode_from_start = json.JSONDecoder().raw_decode


def load(text: str) -> Any:
    """Reads what `dump` has written, with no checks. JSON from a user goes through `parse`."""
    return _decode_from_start(text)[0]


def for_people(value: Any) -> str:
    """Returns a string as it is, and any other value as indented JSON."""
    return value if isinstance(value, str) else json.dumps(value, indent=2, ensure_ascii=False)


def as_text(value: Any) -> str:
    """Returns a value as a shell sees it: a string as it is, null as empty, and the rest as compact JSON."""
    if isinstance(value, str):
        return value
    return "" if value is None else _dump_unescaped(value)


def size_within(text: str, limit: int) -> int:
    """Returns the size of what `dump` has written, to compare with a limit. Our escapes never put a value past it."""
    if len(text) <= limit or "\\u" not in text:
        return len(text)
    return len(_dump_unescaped(load(text)).encode(errors="surrogatepass"))


def _finite_float(text: str) -> float:
    number = float(text)
    if not math.isfinite(number):
        raise ValueError(f"{text[:40]} is not a number that JSON can hold")
    return number


decode = json.JSONDecoder(parse_float=_finite_float, parse_constant=_finite_float).decode
"""Reads a user's JSON whose depth is known to be within the limit. Raises ValueError if it is not JSON."""


def parse(text: str, depth: int, subject: str, envelope: int = 0) -> Any:
    """Reads a user's JSON. Raises ValueError if it is not JSON, and TooLargeError if it is nested past `depth`.

    The outermost `envelope` levels are Attune's own, and do not count. The depth is measured after parsing, since
    callers also try texts that are not JSON, whose brackets mean nothing.
    """
    try:
        value = decode(text)
    except RecursionError:
        raise too_deep(subject, depth) from None
    check_depth(text, depth, subject, envelope)
    return value


def check_depth(text: str, depth: int, subject: str, envelope: int = 0) -> None:
    """Raises TooLargeError if JSON is nested past `depth`, not counting its outermost `envelope` levels."""
    has_enough_brackets = text.count("[") + text.count("{") > depth
    if has_enough_brackets and depth_of(text) > depth + envelope:
        raise too_deep(subject, depth)


def is_json(text: str, depth: int, subject: str = "The value") -> bool:
    """Tells whether `parse` would take a text. Raises TooLargeError as that does."""
    try:
        parse(text, depth, subject)
    except ValueError:
        return False
    return True


def too_deep(subject: str, depth: int) -> TooLargeError:
    return TooLargeError(f"{subject} is nested deeper than limits.depth ({depth}).")


def depth_of(text: str) -> int:
    """Returns how deeply the brackets of a text are nested, not counting those in double quotes."""
    gauge = DepthGauge()
    for start in range(0, len(text), _MEASURED_AT_ONCE):
        gauge.feed(text[start : start + _MEASURED_AT_ONCE].encode(errors="surrogatepass"))
    return gauge.deepest


class DepthGauge:
    """Measures the nesting and the number of values of JSON that arrives in pieces, without parsing it."""

    def __init__(self) -> None:
        self.deepest = 0
        self.value_count = 0
        """An empty list or mapping counts as two."""
        self._depth = 0
        self._in_string = False
        self._unfinished_escape = b""

    def feed(self, data: bytes) -> None:
        # With the escaped backslashes and then the escaped quotes gone, every quote starts or ends a string.
        unescaped = (self._unfinished_escape + data).replace(b"\\\\", b"").replace(b'\\"', b"")
        self._unfinished_escape = b"\\" if unescaped.endswith(b"\\") else b""
        parts = unescaped.split(b'"')
        outside_strings = parts[1::2] if self._in_string else parts[::2]
        quote_count = len(parts) - 1
        if quote_count % 2:
            self._in_string = not self._in_string

        structure = b"".join(outside_strings)
        brackets = structure.translate(None, _ALL_BUT_BRACKETS)
        self.value_count += structure.count(b",") + brackets.count(b"[") + brackets.count(b"{")
        depths = list(accumulate(map(_DEPTH_CHANGES.__getitem__, brackets), initial=self._depth))
        self._depth = depths[-1]
        self.deepest = max(self.deepest, max(depths))


def has_lone_surrogate(value: Any) -> bool:
    text = _dump_unescaped(value)
    return not text.isascii() and _SURROGATE.search(text) is not None


def refuse_lone_surrogates(value: Any, field: str) -> None:
    """Refuses a value that holds a lone surrogate, and names the place.

    A command line turns bytes that are not UTF-8 into lone surrogates. No schema check or process can take them.
    """
    if has_lone_surrogate(value):
        raise RefusedError(f"{_locate_surrogate(value, field)} is not valid Unicode text: it holds a lone surrogate.")


def _locate_surrogate(value: Any, field: str) -> str:
    """Returns the name of the innermost field that holds the first lone surrogate."""
    if not isinstance(value, (dict, list)):
        return field
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        is_in_key = isinstance(key, str) and has_lone_surrogate(key)
        if is_in_key or (isinstance(item, (str, dict, list)) and has_lone_surrogate(item)):
            inner_field = f"{field}.{shorten(key)}" if isinstance(key, str) else f"{field}[{key}]"
            return f"The name of {inner_field}" if is_in_key else _locate_surrogate(item, inner_field)
    return field
