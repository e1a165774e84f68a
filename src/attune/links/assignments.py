"""From the rows of executions that are starting to what their worker needs, with every secret resolved."""

import json
from typing import Any

from sqlalchemy import Connection

from attune.links.grants import grant
from attune.model.action import Action, Schema
from attune.model.errors import DamageError, RefusedError
from attune.model.retry import Retry
from attune.model.schema import with_defaults
from attune.model.secret import Grant
from attune.model.secret_fields import Hidden, conceal, secret_paths, with_values
from attune.model.subschemas import field_name
from attune.model.worker import Assignment
from attune.service.vault import Vault
from attune.store import packs, secrets

_MOST_GRANTS_KEPT = 64


class Assignments:
    def __init__(self, vault: Vault, environment: int, encrypt: bool) -> None:
        self._vault = vault
        self._environment = environment
        self._encrypt = encrypt
        # By the encrypted values, which a rotation changes too.
        self._grants: dict[object, Grant] = {}

    def of(self, connection: Connection, rows: list[tuple[Any, ...]]) -> list[Assignment]:
        """Within the commit that starts them. One whose secrets are out of reach is given a `refusal`."""
        grants: dict[str, Grant] = {}
        return [self._assignment(connection, row, grants) for row in rows]

    def _assignment(self, connection: Connection, row: tuple[Any, ...], grants: dict[str, Grant]) -> Assignment:
        number, uuid, digest, parameters, context, request, given, retry, limit, *stored = row
        definition, pack, config, *sealed = stored
        action, terms = packs.action_from(definition), json.loads(request)
        assignment = Assignment(
            id=number,
            uuid=uuid,
            action=action,
            pack_digest=digest,
            parameters=json.loads(parameters),
            context=json.loads(context),
            config=json.loads(config or "{}"),
            timeout=terms["timeout"],
            keep_processes=terms.get("keep_processes", False),
            working_dir=action.working_dir or json.loads(given).get("working_dir"),
            fenced=bool(limit or (retry and "abandoned" in Retry(**json.loads(retry)).when)),
        )
        try:
            if self._encrypt:
                assignment.data_key = self._vault.make_data_key(connection, number)
            self._reveal(connection, assignment, packs.pack_from(pack).config, *sealed)
            if definition not in grants:
                grants[definition] = self._grant(connection, action)
            assignment.grant = grants[definition]
        except (RefusedError, DamageError) as error:
            assignment.grant = Grant(refusal=f"It was not run. {error}")
        return assignment

    def _reveal(
        self, connection: Connection, assignment: Assignment, schema: Schema, parameters: str | None, config: str | None
    ) -> None:
        hidden = self._vault.open(connection, parameters, "A secret parameter")
        assignment.parameters = with_values(assignment.parameters, hidden)
        assignment.secret_fields = _named("The parameter", hidden)
        if schema or config:
            hidden = self._vault.open(connection, config, f"The config of {assignment.action.pack}")
            values = assignment.config = with_defaults(with_values(assignment.config, hidden), schema)
            # A default, or the version that runs, may add to what was stored as secret.
            paths = [*(path for path, _ in hidden), *secret_paths(values, schema)]
            assignment.secret_fields |= _named("The config key", conceal(values, paths)[1])

    def _grant(self, connection: Connection, action: Action) -> Grant:
        stored = secrets.in_scope(connection, self._environment, action.pack, action.ref)
        wanted = None if action.secrets is None else tuple(action.secrets)
        if (terms := (stored, wanted, tuple(action.required_secrets))) not in self._grants:
            if len(self._grants) >= _MOST_GRANTS_KEPT:
                self._grants.clear()
            self._grants[terms] = grant(self._vault.ring(connection) if stored else None, *terms)
        return self._grants[terms]


def _named(kind: str, hidden: Hidden) -> dict[str, Any]:
    return {f"{kind} {field_name(path)}": value for path, value in hidden}
