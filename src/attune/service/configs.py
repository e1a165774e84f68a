"""Packs' config. Its secret keys are stored encrypted, beside the rest, which has a mask in their place."""

from typing import Any

from sqlalchemy import Connection

from attune.model.action import Pack
from attune.model.errors import DamageError, RefusedError, WrongKeyError
from attune.model.schema import Checker, with_defaults
from attune.model.secret import MASK
from attune.model.secret_fields import Hidden, conceal, secret_paths, value_at, with_values
from attune.model.subschemas import field_name
from attune.service.vault import Vault
from attune.store import packs


class Configs:
    """Each of these is for the database to run."""

    def __init__(self, vault: Vault) -> None:
        self._vault = vault

    def shown(self, connection: Connection, environment: int, pack: Pack) -> dict[str, Any]:
        values = with_defaults(packs.config(connection, environment, pack.ref)[0], pack.config)
        return conceal(values, secret_paths(values, pack.config))[0]

    def problem(self, connection: Connection, environment: int, pack: Pack) -> str | None:
        remedy = f"Set it with `attune pack config {pack.ref} FILE`."
        try:
            values = with_values(*self._stored(connection, environment, pack))
        except DamageError as error:
            return f"{error} {remedy}"
        except WrongKeyError as error:
            return str(error)
        problems = Checker(pack.config, "key").problems(with_defaults(values, pack.config))
        return f"The config of {pack.ref} does not fit: {' '.join(problems)} {remedy}" if problems else None

    def replace(self, connection: Connection, environment: int, pack: Pack, given: dict[str, Any]) -> dict[str, Any]:
        """A mask keeps the value that it stands for, so what was shown can be edited and sent back."""
        try:
            before = self._stored(connection, environment, pack)[1]
        except DamageError:
            before = []
        kept: Hidden = [(path, value) for path, value in before if value_at(given, path) == MASK]
        values = with_values(given, kept)
        for path in secret_paths(values, pack.config):
            if value_at(values, path) == MASK:
                raise RefusedError(
                    f"The config of {pack.ref}: {field_name(path)!r} is a mask, and has no value to keep."
                )
        Checker(pack.config, "key").check(with_defaults(values, pack.config), f"The config of {pack.ref}")
        self._store(connection, environment, pack, values, kept)
        return self.shown(connection, environment, pack)

    def seal_new_secrets(self, connection: Connection, environment: int, pack: Pack) -> bool:
        """A new version may call a key secret that the last did not. Returns whether this one does."""
        masked = packs.config(connection, environment, pack.ref)[0]
        if all(value_at(masked, path) == MASK for path in secret_paths(masked, pack.config)):
            return False
        try:
            masked, hidden = self._stored(connection, environment, pack)
        except DamageError:
            return False
        self._store(connection, environment, pack, with_values(masked, hidden), hidden)
        return True

    def _stored(self, connection: Connection, environment: int, pack: Pack) -> tuple[dict[str, Any], Hidden]:
        masked, sealed = packs.config(connection, environment, pack.ref)
        return masked, self._vault.open(connection, sealed, f"The config of {pack.ref}")

    def _store(self, connection: Connection, environment: int, pack: Pack, values: Any, earlier: Hidden) -> None:
        masked, hidden = conceal(values, [*secret_paths(values, pack.config), *(path for path, _ in earlier)])
        sealed = self._vault.seal(connection, hidden) if hidden else None
        packs.set_config(connection, environment, pack.ref, masked, sealed)
