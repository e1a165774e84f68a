"""How records come to be: from a request, or as the retry of another."""

import json
import uuid
from typing import Any

from sqlalchemy import Connection, func, insert, literal, select, text

from attune.store import secrets
from attune.store.prepared import Prepared
from attune.store.tables import Text, execution, execution_secret
from attune.store.transaction import alone_with, alongside, moment, write_of

c = execution.c
_REPEATED = (
    *("environment_id", "user", "pack", "action", "pack_digest", "rerun_of", "demand", "rank", "limit_key"),
    *("limit_size", "reserved_for", "request", "given", "context", "parameters", "parameters_size"),
    *("parent", "operation", "authority"),
)
_SUBMITTED = (
    *_REPEATED,
    "uuid",
    "invoked",
    "attempt",
    "retry",
    "idempotency_key",
    "lane",
    "not_before",
    "start_by",
    "messages",
)
_INSERT = Prepared(
    text(f"""INSERT INTO execution ("{'", "'.join(_SUBMITTED)}") VALUES (:{", :".join(_SUBMITTED)}) RETURNING id""")
)


def add(connection: Connection, row: dict[str, Any]) -> int:
    """Fills in the row's times. Its `seal` encrypts its secret parameters with the key of this very transaction."""
    news = write_of(connection).news
    row["invoked"] = moment(connection)
    row["start_by"] = row["start_within"] and moment(connection, row["start_within"])
    number: int = _INSERT.rows(connection, **row)[0][0]
    if row["seal"]:
        secrets.set_parameters(connection, number, row["seal"](connection))
    news.queue, news.timers = True, news.timers or bool(row["start_by"])
    return number


def with_key(connection: Connection, idempotency_key: str) -> int | None:
    """If there is none, nobody else can add one before this transaction ends."""
    alone_with(connection, idempotency_key)
    return connection.execute(select(c.id).where(c.idempotency_key == idempotency_key)).scalar()


def is_full(connection: Connection, limit_key: str, limit_size: int) -> bool:
    """Counts those that wait too. Nobody else who asks can add one before this transaction ends."""
    alone_with(connection, limit_key)
    unfinished = select(c.id).where(c.limit_key == limit_key).limit(limit_size).subquery()
    return connection.execute(select(func.count()).select_from(unfinished)).scalar_one() >= limit_size


def add_retry(connection: Connection, failed: int, delay: float, retry: str | None) -> int:
    """Before the failed one is finished, while it still has all its columns."""
    request = json.loads(connection.execute(select(c.request).where(c.id == failed)).scalar_one())
    texts = {
        "uuid": str(uuid.uuid4()),
        "invoked": moment(connection),
        "not_before": moment(connection, delay),
        "start_by": moment(connection, delay + request["start_within"]) if "start_within" in request else None,
        "retry": retry,
        "messages": "[]",
    }
    columns = {name: c[name] for name in _REPEATED} | {"attempt": c.attempt + 1, "retry_of": c.id}
    values = select(*columns.values(), *(literal(each, Text) for each in texts.values())).where(c.id == failed)
    number: int = connection.execute(
        insert(execution).from_select([*columns, *texts], values).returning(c.id)
    ).scalar_one()
    alongside(connection)
    sealed = select(execution_secret.c.parameters).where(execution_secret.c.execution_id == failed)
    if parameters := connection.execute(sealed).scalar():
        secrets.set_parameters(connection, number, parameters)
    write_of(connection).news.timers = True
    return number
