"""Parses the result that an action has returned or printed. A large one is parsed in a helper process."""

from typing import Any

from attune.common import large_values
from attune.common.background.tasks import wait_despite_cancel
from attune.common.errors import RefusedError
from attune.common.formats import jsontext, yamltext
from attune.common.formats.raw_json import RawJson
from attune.common.schema.scalars import typed

# YAML takes some twenty times as long as JSON.
_LONGEST_YAML_IN_PLACE = 16 << 10


class MalformedError(RefusedError):
    """A text is not in the format that it was read as."""


async def read(data: bytes, text_format: str, depth: int, subject: str) -> Any:
    """Returns the value of a text in `json`, `jsonl` or `yaml`. That of a large text is a `RawJson`, or None."""
    if text_format == "json":
        is_large = large_values.is_large(data)
    elif text_format == "jsonl":
        is_large = large_values.is_large(data) or data.count(b"\n") > large_values.MOST_VALUES_IN_PLACE
    else:
        is_large = len(data) > _LONGEST_YAML_IN_PLACE
    if not is_large:
        return _parse(data, text_format, depth, subject)
    reading = large_values.in_a_process(_parse_to_json, data, text_format, depth, subject)
    # The action has ended by itself, so a cancel comes too late, and must not cost it its result.
    return await wait_despite_cancel(reading)


def _parse(data: bytes, text_format: str, depth: int, subject: str) -> Any:
    try:
        if text_format == "json":
            return jsontext.parse(data.decode(), depth, subject)
        if text_format == "yaml":
            return typed(yamltext.load(data, subject, depth), {})
        lines = [line for line in data.decode().split("\n") if line.strip()]
        return [jsontext.parse(line, depth - 1, "A line that it printed") for line in lines]
    except ValueError as error:
        raise MalformedError(str(error)) from None


def _parse_to_json(data: bytes, text_format: str, depth: int, subject: str) -> RawJson[object] | None:
    value = _parse(data, text_format, depth, subject)
    try:
        return None if value is None else RawJson(jsontext.dump(value))
    except ValueError as error:
        raise MalformedError(str(error)) from None
