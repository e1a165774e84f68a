"""Which executions are on a page of a listing. Each query walks one index in the page's order, until that is full.

We choose that index. Without statistics, or with a plan that is made once for all values, a database may as well choose
one that has it read and sort a million rows.
"""

from dataclasses import replace
from typing import Any

from sqlalchemy import BigInteger, ColumnElement, Connection, Select, bindparam, literal, literal_column, select, tuple_

from attune.model.clock import timestamp
from attune.model.execution import UNFINISHED, Filter
from attune.store.tables import ENDED_BADLY, LISTED_IN, execution
from attune.store.transaction import is_postgres

c = execution.c
_EXACT = ("operation", "parent", "action", "worker", "user")
# These have few rows, whatever the history.
_SHORT = ("family", "unfinished")
_PAST_ALL = 2**63 - 1


def ids(connection: Connection, environment: int, wanted: Filter, cursor: int | None, count: int) -> list[int]:
    """The queue comes oldest first, and everything else newest first."""
    if (index := _index_for(wanted)) == "status" and len(wanted.statuses) > 1:
        parts = (
            ids(connection, environment, replace(wanted, statuses={each}), cursor, count) for each in wanted.statuses
        )
        return sorted((number for part in parts for number in part), reverse=True)[:count]
    key, last = _key(environment, wanted, index), cursor or _PAST_ALL
    query = select(c.id).where(*_conditions(wanted, index)).limit(count)
    if wanted.finished is False:
        query = query.where(*key, c.id > (cursor or 0)).order_by(c.id)
    elif index == "invoked":
        query = _before(connection, query.where(*key), cursor).order_by(c.invoked.desc(), c.id.desc())
    elif is_postgres(connection) and index not in _SHORT:
        # Told that they are equal, it would walk any index that is in the order of IDs, in the hope of matches.
        column, value = key[-1].left, key[-1].right
        query = query.where(*key[:-1], column >= value, tuple_(column, c.id) < tuple_(value, literal(last, BigInteger)))
        query = query.order_by(column.desc(), c.id.desc())
    else:
        query = query.where(*key, c.id < last).order_by(c.id.desc())
    return list(connection.execute(query).scalars())


def _index_for(wanted: Filter) -> str:
    """That of the filter which is likely to leave the fewest rows."""
    if wanted.operation is not None or wanted.parent is not None:
        return "family"
    if wanted.finished is False or (wanted.statuses and wanted.statuses <= set(UNFINISHED)):
        return "unfinished"
    if wanted.since or wanted.until:
        return "invoked"
    if wanted.statuses and "succeeded" not in wanted.statuses:
        return "status"
    return next((name for name in _EXACT if getattr(wanted, name) is not None), "environment")


def _key(environment: int, wanted: Filter, index: str) -> list[Any]:
    """The conditions that find the page's stretch of the index."""
    first: ColumnElement[int] = c.environment_id if index in _SHORT else literal_column(LISTED_IN)
    key = [first == bindparam("environment", environment)]
    if index == "status":
        return [*key, c.status == min(wanted.statuses)]
    return [*key, c[index] == getattr(wanted, index)] if index in _EXACT else key


def _conditions(wanted: Filter, index: str) -> list[Any]:
    def column(name: str) -> ColumnElement[Any]:
        """As an expression, it is of no use to an index."""
        return c[name] if name in (index, "operation", "parent") else c[name].concat(literal_column("''"))

    conditions: list[Any] = [
        column(name) == value for name in _EXACT if name != index and (value := getattr(wanted, name)) is not None
    ]
    # Said outright, since only that lets the database use an index of just those rows.
    if index == "unfinished" or wanted.finished is False:
        conditions.append(c.finished.is_(None))
    if index == "status":
        conditions.append(ENDED_BADLY)
    elif wanted.statuses:
        conditions.append(column("status").in_(sorted(wanted.statuses)))
    if wanted.finished:
        conditions.append(c.finished.is_not(None))
    if wanted.allowed:
        conditions.append(column("action").regexp_match(wanted.allowed))
    if wanted.since:
        conditions.append(column("invoked") >= timestamp(wanted.since))
    if wanted.until:
        conditions.append(column("invoked") < timestamp(wanted.until))
    return conditions


def _before(connection: Connection, query: Select[Any], cursor: int | None) -> Select[Any]:
    """In the order of time. If the cursor's record has been pruned, the one before it stands in."""
    if cursor is None:
        return query
    last = connection.execute(select(c.invoked, c.id).where(c.id <= cursor).order_by(c.id.desc()).limit(1)).first()
    return query.where(tuple_(c.invoked, c.id) <= tuple(last or ("", 0)), c.id != cursor)
