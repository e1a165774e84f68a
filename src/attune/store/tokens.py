"""Tokens, of which only the hashes are stored, and what the tokens of running actions are checked against."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from sqlalchemy import Connection, bindparam, delete, insert, select

from attune.store.prepared import Prepared
from attune.store.tables import AnyRow, execution, incarnation, token


class Stored(NamedTuple):
    id: int
    environment_id: int
    user: str
    role: str
    allow: str
    grants: str
    expires: str | None


_STORED = select(*(token.c[name] for name in Stored._fields))
_BY_HASH = Prepared(_STORED.where(token.c.hash == bindparam("hash")))


def with_hash(connection: Connection, hashed: str) -> Stored | None:
    return next((Stored(*row) for row in _BY_HASH.rows(connection, hash=hashed)), None)


def with_id(connection: Connection, number: int) -> Stored | None:
    return next((Stored(*row) for row in connection.execute(_STORED.where(token.c.id == number))), None)


def of_environment(connection: Connection, environment: int) -> Sequence[AnyRow]:
    return connection.execute(select(token).filter_by(environment_id=environment).order_by(token.c.id)).all()


def add(connection: Connection, columns: dict[str, Any]) -> AnyRow:
    return connection.execute(insert(token).returning(token), columns).one()


def remove(connection: Connection, environment: int, number: int) -> AnyRow | None:
    return connection.execute(delete(token).filter_by(environment_id=environment, id=number).returning(token)).first()


def running(connection: Connection, number: int) -> AnyRow | None:
    """An execution that is running, with the key of its worker."""
    c = execution.c
    query = select(c.environment_id, c.user, c.authority, incarnation.c.token_key)
    query = query.join_from(execution, incarnation, incarnation.c.id == c.holder)
    return connection.execute(query.where(c.id == number, c.started.is_not(None))).first()
