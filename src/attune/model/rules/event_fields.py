"""Finds the fields of an event's payload that a workflow's `where` names, and says when two values are equal."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from attune.common.errors import CorruptDataError

_MISSING = object()


def fits(payload: Any, where: Mapping[str, Any]) -> bool:
    values = values_in(payload, list(where))
    return values is not None and comparable(values) == comparable(list(where.values()))


def comparable_values_in(payload: str, names_by_shape: Sequence[Sequence[str]]) -> list[str | None]:
    """Returns `comparable` of `values_in` for each list of names, or None. Raises `CorruptDataError` for bad JSON."""
    try:
        parsed = json.loads(payload)
    except ValueError:
        raise CorruptDataError("The event's payload is damaged.") from None
    found = [values_in(parsed, names) for names in names_by_shape]
    return [None if values is None else comparable(values) for values in found]


def values_in(payload: Any, names: Sequence[str]) -> list[Any] | None:
    """Returns the values of these fields, or None if the payload lacks one. A missing field is not null."""
    values = [_field(payload, name) for name in names]
    return None if any(value is _MISSING for value in values) else values


def comparable(values: list[Any]) -> str:
    """Returns a text that is the same for values that are equal as JSON: 1 is 1.0, and neither `true` nor "1"."""
    return json.dumps(json.loads(json.dumps(values), parse_float=_whole_if_possible), sort_keys=True)


def _field(value: Any, name: str) -> Any:
    """Follows a dotted name through objects and lists. A key may itself hold dots, as many labels do."""
    children = {str(index): item for index, item in enumerate(value)} if isinstance(value, list) else value
    if not isinstance(children, dict):
        return _MISSING
    if name in children:
        return children[name]
    for end in (index for index, character in enumerate(name) if character == "."):
        if name[:end] in children and (found := _field(children[name[:end]], name[end + 1 :])) is not _MISSING:
            return found
    return _MISSING


def _whole_if_possible(text: str) -> float:
    number = float(text)
    return int(number) if number.is_integer() else number
