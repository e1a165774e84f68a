"""Reads a large document so that the users' own values in it stay JSON text. It is meant for a helper process."""

from collections.abc import Sequence
from typing import Any

from attune.common.errors import RefusedError, TooLargeError
from attune.common.formats import jsontext
from attune.common.formats.raw_json import RawJson

EACH_ITEM = "*"
"""The step of a place that stands for every item of a list."""
LONGEST_PARSED = 512
"""A value whose JSON is no longer than this is not worth a trip to a helper process."""

Place = Sequence[str]
"""The names that lead to a value in a document."""


def read_body(data: bytes, place: Place, depth: int, envelope: int, most_values: int) -> Any:
    """Parses a request's body, but for the value at the place. `most_values` limits the rest."""
    try:
        document = jsontext.parse(data.decode("utf-8-sig"), depth, "The request", envelope)
    except ValueError as error:
        raise not_json(error) from None
    _set_aside(document, place)
    if has_more_values_than(most_values, document):
        raise too_many_values(most_values)
    return document


def not_json(error: ValueError) -> RefusedError:
    return RefusedError(f"The request's body is not JSON: {error}", 400)


def too_many_values(limit: int) -> TooLargeError:
    return TooLargeError(f"The request has more than {limit:,} JSON values, not counting parameters and payloads.")


def _set_aside(document: Any, place: Place) -> None:
    """Replaces what is at the place by its `RawJson`, unless it is short. A document need not have that place."""
    step, *rest = place
    if step == EACH_ITEM:
        for item in document if isinstance(document, list) else ():
            _set_aside(item, rest)
    elif isinstance(document, dict) and step in document:
        if rest:
            _set_aside(document[step], rest)
        elif len(text := jsontext.dump(document[step])) > LONGEST_PARSED:
            document[step] = RawJson(text)


def has_more_values_than(limit: int, document: Any) -> bool:
    """Tells whether a document has more values than that. One that is set aside counts as one."""
    # The list grows while it is walked.
    values = [document]
    for value in values:
        if isinstance(value, (dict, list)):
            values.extend(value.values() if isinstance(value, dict) else value)
            if len(values) > limit:
                return True
    return False
