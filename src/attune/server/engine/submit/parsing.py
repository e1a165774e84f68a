"""Parses the JSON of a request, and rebuilds the JSON of a stored one."""

import json
from dataclasses import replace

from attune.common import large_values
from attune.common.errors import RefusedError
from attune.common.formats import jsontext
from attune.common.formats.raw_json import RawJson
from attune.common.schema.secret_fields import Hidden
from attune.common.schema.validation import Validator
from attune.model.packs.parameters import passed_json, passed_values
from attune.model.request import REQUEST_SCHEMA, ExecutionRequest, RequestJson, given_from_stored
from attune.server.engine.submit.store import RequestRow
from attune.server.engine.submit.types import NewRow

# The action has not been looked up yet, so any parameter may be secret, and no message may quote one.
_VALIDATOR = Validator(REQUEST_SCHEMA | {"allOf": [{"properties": {"parameters": {"secret": True}}}]}, "field")


def require_object(document: object) -> RequestJson:
    if not isinstance(document, dict):
        raise RefusedError('A request must be a JSON object, such as {"action": "core.noop"}.')
    return document


def parse_request(document: object) -> ExecutionRequest:
    """Returns the request in a user's JSON. Raises `RefusedError`, naming the field, if it is malformed."""
    fields = require_object(document)
    if isinstance(large := fields.get("parameters"), RawJson):
        # They are checked where they are parsed.
        return replace(parse_request(fields | {"parameters": None}), parameters=large)
    if jsontext.has_lone_surrogate(fields):
        for name, value in fields.items():
            jsontext.refuse_lone_surrogates(name, "The name of a field")
            jsontext.refuse_lone_surrogates(value, name)
    _VALIDATOR.check(fields, "The request")
    return ExecutionRequest.from_json(fields)


def fields_of(row: NewRow | RequestRow) -> RequestJson:
    """Returns what an execution's caller asked for, apart from the parameters."""
    options, _ = given_from_stored(row.given)
    return options | {"action": row.action, "context": json.loads(row.context)}


async def request_of(row: RequestRow, secret_parameters: Hidden) -> ExecutionRequest:
    """Returns an execution's request, without the parameters that its action's defaults added. Large ones stay text."""
    text = row.parameters
    _, defaulted = given_from_stored(row.given)
    if not large_values.is_large(text):
        return parse_request(fields_of(row) | {"parameters": passed_values(text, secret_parameters, defaulted)})
    if secret_parameters or defaulted:
        text = await large_values.in_a_process(passed_json, text, secret_parameters, defaulted)
    return parse_request(fields_of(row) | {"parameters": RawJson(text)})
