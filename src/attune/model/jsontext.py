"""JSON as we store and send it: compact, ASCII, finite, and of bounded depth."""

import json
import math
from collections.abc import Callable
from typing import Any

from attune.model.errors import RefusedError, TooLargeError

# ASCII escapes carry NUL and lone surrogates through any database and any encoder.
dump: Callable[[Any], str] = json.JSONEncoder(separators=(",", ":"), allow_nan=False).encode
_dump_readably = json.JSONEncoder(separators=(",", ":"), ensure_ascii=False).encode


def as_text(value: Any) -> str:
    """How a shell sees a value: strings as they are, null as empty, the rest as compact JSON."""
    return value if isinstance(value, str) else "" if value is None else _dump_readably(value)


def size_within(text: str, value: Any, limit: int) -> int:
    """The size to hold against a limit, given `dump(value)`. Our escapes do not count against the user."""
    return len(text) if len(text) <= limit else len(_dump_readably(value).encode(errors="surrogatepass"))


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text[:40]} is not a number that JSON can hold")
    return number


_decode = json.JSONDecoder(parse_float=_finite, parse_constant=_finite).decode


def parse(text: str, depth: int, subject: str, envelope: int = 0) -> Any:
    """Raises ValueError for what is not JSON. `envelope` levels of nesting are ours, and do not count."""
    try:
        value = _decode(text)
    except RecursionError:
        raise too_deep(subject, depth) from None
    if text.count("[") + text.count("{") > depth and _depth_of(value) > depth + envelope:
        raise too_deep(subject, depth)
    return value


def too_deep(subject: str, depth: int) -> TooLargeError:
    return TooLargeError(f"{subject} is nested deeper than limits.depth ({depth}).")


def _depth_of(value: Any) -> int:
    depth, level = 0, [value]
    while level := [each for each in level if isinstance(each, (dict, list))]:
        depth += 1
        level = [item for each in level for item in (each.values() if isinstance(each, dict) else each)]
    return depth


def refuse_lone_surrogates(value: Any, field: str) -> None:
    """They are what a command line makes of bytes that are not UTF-8; no schema check or process can take them."""
    if isinstance(value, str):
        try:
            value.encode()
        except UnicodeEncodeError:
            raise RefusedError(f"{field} is not valid Unicode text: it holds a lone surrogate.") from None
    elif isinstance(value, dict):
        for key, item in value.items():
            refuse_lone_surrogates(key, f"The name of {field}.{key}")
            refuse_lone_surrogates(item, f"{field}.{key}")
    elif isinstance(value, list):
        for index, item in enumerate(value):
            refuse_lone_surrogates(item, f"{field}[{index}]")
