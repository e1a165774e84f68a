"""From a request to the row that records it. Whatever is wrong is refused here, before anything is stored."""

import uuid
from collections.abc import Sequence
from functools import partial
from typing import Any

from attune.config import Settings
from attune.model import jsontext
from attune.model.action import LONGEST_TIMEOUT, Action, PackVersion
from attune.model.caller import Caller
from attune.model.clock import now, timestamp
from attune.model.errors import RefusedError
from attune.model.schema import Checker, closed, with_defaults
from attune.model.secret_fields import conceal, has_secret, secret_paths
from attune.model.subschemas import Path
from attune.model.variables import as_variables, refuse_unfit
from attune.service.vault import Vault

REQUEST = closed(
    {
        "action": {"type": "string", "description": "pack.action"},
        "parameters": {"type": ["object", "null"]},
        "context": {"type": ["object", "null"], "description": "Reaches the action as ATTUNE_CONTEXT_*."},
        "timeout": {"type": ["number", "null"], "exclusiveMinimum": 0, "maximum": LONGEST_TIMEOUT},
        "keep_processes": {"type": ["boolean", "null"]},
        "working_dir": {"type": ["string", "null"], "pattern": "^/[^\\x00]*$"},
        "pack_digest": {"type": ["string", "null"], "description": "A version to run in place of the installed one."},
    },
    required=["action"],
)
# Which of the parameters are secret is not known yet.
_REQUEST = Checker(REQUEST | {"allOf": [{"properties": {"parameters": {"secret": True}}}]}, "field")
_GIVEN = ("timeout", "keep_processes", "working_dir", "pack_digest")
_TAKE_NO_VARIABLES = ("python", "node")


def check_shape(request: Any) -> None:
    if not isinstance(request, dict):
        raise RefusedError('A request must be a JSON object, such as {"action": "core.noop"}.')
    for name, value in request.items():
        jsontext.refuse_lone_surrogates(name, "The name of a field")
        jsontext.refuse_lone_surrogates(value, name)
    _REQUEST.check(request, "The request")


class Submission:
    """Makes the rows for requests to one action."""

    def __init__(self, caller: Caller, version: PackVersion, action: Action, vault: Vault, settings: Settings) -> None:
        if action.unavailable:
            raise RefusedError(f"{action.ref} cannot be run: {action.unavailable}.")
        self._action = action
        self._vault = vault
        self._settings = settings
        self._has_secret = has_secret(action.parameters)
        self._checker = Checker(action.parameters, "parameter")
        self._common = {
            "environment_id": caller.environment.id,
            "user": caller.user,
            "pack": action.pack,
            "action": action.ref,
            "pack_digest": version.digest,
            "runner_type": action.runner_type,
            "messages": "[]",
        }

    def row(self, request: dict[str, Any], secret_before: Sequence[Path] = ()) -> dict[str, Any]:
        """What was secret in the execution that this one repeats stays so, whatever the action now says."""
        action, passed = self._action, request.get("parameters") or {}
        parameters = with_defaults(passed, action.parameters)
        text = jsontext.dump(parameters)
        limits = self._settings.limits
        size = jsontext.size_within(text, parameters, limits.parameters_size)
        limits.check("parameters_size", size, "The size of the parameters")
        self._checker.check(parameters, action.ref)
        if action.runner_type not in _TAKE_NO_VARIABLES or action.stdin_format == "dotenv":
            refuse_unfit("PARAM_", parameters, "parameter")
        given = {name: request[name] for name in _GIVEN if request.get(name) is not None}
        terms = {"timeout": given.get("timeout") or action.timeout or self._settings.worker.task_timeout}
        if given.get("keep_processes", action.keep_processes):
            terms["keep_processes"] = True
        paths = [*secret_before, *(secret_paths(parameters, action.parameters) if self._has_secret else ())]
        shown, hidden = conceal(parameters, paths)
        text = jsontext.dump(shown) if hidden else text
        return self._common | {
            "seal": partial(self._vault.seal, hidden=hidden) if hidden else None,
            "uuid": str(uuid.uuid4()),
            "invoked": timestamp(now()),
            "parameters": text,
            "parameters_size": len(text),
            "context": jsontext.dump(_context(request.get("context") or {})),
            "request": jsontext.dump(terms),
            "given": jsontext.dump(given | {"defaulted": [name for name in parameters if name not in passed]}),
        }


def _context(values: dict[str, Any]) -> dict[str, Any]:
    if values:
        refuse_unfit("ATTUNE_CONTEXT_", values, "context key")
        if too_large := as_variables("ATTUNE_CONTEXT_", values)[1]:
            raise RefusedError(f"The context key {too_large[0]!r} is too large for the environment. Use a parameter.")
    return values
