"""A request's parameters once the action's defaults are merged in, and the part of them that is secret."""

import json
from collections.abc import Sequence
from hashlib import sha256
from typing import NamedTuple

from attune.common.errors import RefusedError
from attune.common.formats import jsontext
from attune.common.schema.pack_validation import validator_for
from attune.common.schema.secret_fields import Hidden, extract_secrets, secret_paths, with_values
from attune.common.schema.subschemas import Path
from attune.common.schema.validation import with_defaults
from attune.model.packs.action import Action
from attune.model.packs.http_credentials import conceal_with_credentials, makes_http_request
from attune.model.values import Parameters


class RenderedParameters(NamedTuple):
    """A request's parameters after validation."""

    passed: Parameters
    """The caller's values."""
    parameters: Parameters
    """The caller's values merged with the defaults."""
    secret: list[Path]
    """The places that the schema marks as secret, and those that a template made from a secret."""
    pasted: Parameters
    """The caller's values that a template has put into one of the action's `code_parameters`."""


def parse_parameters(text: str, depth: int) -> Parameters:
    """Parses parameters that were kept as text, and makes the checks that the rest of their request has passed."""
    try:
        parameters = jsontext.parse(text, depth, "The request")
    except ValueError:
        parameters = None
    if not isinstance(parameters, dict):
        raise RefusedError("The request: parameters must be an object.")
    jsontext.refuse_lone_surrogates(parameters, "parameters")
    return parameters


def passed_values(stored: str, secrets: Hidden, defaulted: Sequence[str]) -> Parameters:
    """Returns what the caller of a stored execution gave: its parameters with their secrets, less the defaults."""
    parameters = with_values(jsontext.load(stored), secrets)
    return {name: value for name, value in parameters.items() if name not in defaulted}


def passed_json(stored: str, secrets: Hidden, defaulted: Sequence[str]) -> str:
    return jsontext.dump(passed_values(stored, secrets, defaulted))


def passed_digest(stored: str, defaulted: Sequence[str]) -> str:
    """Returns a hash of what the caller of a stored execution gave, whatever its order and however it spelt a number.

    Secrets count as their masks, since the hash of a weak secret would give it away.
    """
    parameters = json.loads(stored, parse_float=_as_int_if_whole)
    passed = {name: value for name, value in parameters.items() if name not in defaulted}
    return sha256(json.dumps(passed, sort_keys=True).encode()).hexdigest()


def _as_int_if_whole(text: str) -> int | float:
    number = float(text)
    return int(number) if number.is_integer() else number


def shown_and_hidden(
    action: Action, parameters: Parameters, secret: Sequence[Path], secret_before: Sequence[Path]
) -> tuple[Parameters, Hidden]:
    """Splits the parameters into what the record shows, and what is stored encrypted.

    `secret_before` holds the places that were secret in the execution that this one reruns.
    """
    if makes_http_request(action):
        return conceal_with_credentials(parameters, secret, secret_before)
    return extract_secrets(parameters, [*secret_before, *secret])


def fill(action: Action, passed: Parameters, secret_before: Sequence[Path]) -> RenderedParameters:
    """Merges and checks the parameters of an action with no templates. It is meant to run under a time limit."""
    parameters = with_defaults(passed, action.parameters)
    secret = secret_paths(parameters, action.parameters)
    validate(action, parameters, secret, secret_before)
    return RenderedParameters(passed, parameters, secret, pasted={})


def validate(action: Action, parameters: Parameters, secret: Sequence[Path], secret_before: Sequence[Path]) -> None:
    """Refuses parameters that do not fit the action's schema, with a message that quotes no secret."""
    _, hidden = shown_and_hidden(action, parameters, secret, secret_before)
    validator = validator_for(jsontext.dump(action.parameters), "parameter")
    validator.check(parameters, action.ref, [path for path, _ in hidden])
