"""Gives a pack's templates what they name in the database: its config, and entries of the datastore."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from sqlalchemy import Connection

from attune.model import jsontext
from attune.model.action import Action, Pack
from attune.model.caller import Caller
from attune.model.limits import Limits
from attune.model.schema import Checker, with_defaults
from attune.model.secret_fields import Hidden, secret_paths, with_values
from attune.model.subschemas import Path, Schema
from attune.packs.stackstorm import casts
from attune.service.configs import Configs
from attune.service.datastore import Datastore

if TYPE_CHECKING:
    from attune.packs.stackstorm.templates import Sources


class Filled(NamedTuple):
    """The parameters of a templated action, checked."""

    passed: dict[str, Any]
    parameters: dict[str, Any]
    secret: list[Path]
    pasted: dict[str, Any]
    """What the caller gave that a template has put into one of the action's `code_parameters`."""


class Lookups:
    """Each of these is for the database to run. Jinja is slow to import, and waits until a pack needs it."""

    def __init__(self, configs: Configs, datastore: Datastore, limits: Limits) -> None:
        self._configs = configs
        self._datastore = datastore
        self._limits = limits

    def fill(
        self, connection: Connection, caller: Caller, pack: Pack, action: Action, request: Any, secret: Sequence[Path]
    ) -> Filled:
        from attune.packs.stackstorm.templates import Defaults

        environment = caller.environment.id

        def config() -> tuple[dict[str, Any], list[Path]]:
            masked, hidden = self._configs.stored(connection, environment, pack)
            values, hidden = self.config(connection, environment, caller.user, pack, masked, hidden)
            return values, [*(path for path, _ in hidden), *secret_paths(values, pack.config)]

        passed = casts.accept(request.get("parameters") or {}, action, self._limits.depth)
        Checker(action.parameters, "parameter").check(passed, action.ref, secret)
        sources = self._sources(connection, environment, caller.user)
        sources.names["action_context"] = (request.get("context") or {}) | {"user": caller.user, "pack": pack.ref}
        (defaults := Defaults(action, passed, sources, self._limits.depth)).fill(config)
        jsontext.refuse_lone_surrogates(defaults.values, "parameters")
        given = passed | {"action_context": request.get("context")}
        used = {name for code in action.code_parameters for name in defaults.made_from.get(code, ())}
        derived = [path for path in defaults.secret if path[0] in defaults.values]
        return Filled(passed, defaults.values, derived, {name: given[name] for name in sorted(used & given.keys())})

    def config(
        self, connection: Connection, environment: int, user: str, pack: Pack, masked: dict[str, Any], hidden: Hidden
    ) -> tuple[dict[str, Any], Hidden]:
        """As an action gets it, and what of that is secret whatever the schema says."""
        values = with_values(masked, hidden)
        if pack.templated and "st2kv" in jsontext.dump(values):
            from attune.packs.stackstorm.templates import resolve_config

            for name, value in (values := dict(values)).items():
                sources = self._sources(connection, environment, user)
                values[name] = resolve_config(value, pack.config, sources, (name,))
                hidden = [*hidden, ((name,), None)] if sources.gave_secret and isinstance(value, str) else hidden
        return with_defaults(_with_parents(values, pack.config) if pack.templated else values, pack.config), hidden

    def _sources(self, connection: Connection, environment: int, user: str) -> "Sources":
        from attune.packs.stackstorm.templates import Sources

        return Sources(user, partial(self._datastore.value, connection, environment))


def _with_parents(values: dict[str, Any], schema: Schema) -> dict[str, Any]:
    """Each mapping that the schema describes is there, to hold its defaults, even if nothing is stored."""
    parents = {
        name: _with_parents(values.get(name) or part.get("default") or {}, part)
        for name, part in schema.get("properties", {}).items()
        if "object" in part.get("type", ())
        and (part.get("properties") or part.get("patternProperties") or part.get("additionalProperties"))
        and isinstance(values.get(name) or part.get("default") or {}, dict)
    }
    return values | parents
