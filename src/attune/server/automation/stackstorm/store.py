"""Reads what the events of StackStorm's triggers need to know of an execution."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from sqlalchemy import bindparam, func, select

from attune.common.formats import jsontext
from attune.model.authority import Authority
from attune.model.execution import Status
from attune.server.db.prepared import PreparedStatement, in_ids
from attune.server.db.tables import execution
from attune.server.db.transaction import ReadTx
from attune.server.engine.records.store import LARGEST_LISTED

c = execution.c

# The key of a step's context that names its task, or is false if the task notifies nobody.
_TASK_KEY = "st2_notify"


class Cause(NamedTuple):
    """An execution that an event comes from."""

    id: int
    environment_id: int
    action: str
    pack_digest: str
    status: Status
    user: str
    authority: Authority
    workflow_id: int | None
    """Its parent, if it is a step."""
    task: object
    """What its context says of its task. Anybody may give a context, so that can be any JSON."""


_CAUSES = select(
    c.id, c.environment_id, c.action, c.pack_digest, c.status, c.user, c.authority, c.step, c.parent, c.context
)
_CAUSE = PreparedStatement(_CAUSES.where(c.id == bindparam("id")))
_SMALL_CAUSES = PreparedStatement(_CAUSES.where(in_ids(c.id), func.length(c.context) <= LARGEST_LISTED))


def cause(tx: ReadTx, execution_id: int) -> Cause | None:
    return next(map(_cause_from, _CAUSE.rows(tx, id=execution_id)), None)


def causes(tx: ReadTx, execution_ids: list[int]) -> list[Cause]:
    """Returns those of the executions that still exist. Each that has a large context is read by itself."""
    small = {found.id: found for found in map(_cause_from, _SMALL_CAUSES.rows(tx, ids=str(execution_ids)))}
    return [found for each in execution_ids if (found := small.get(each) or cause(tx, each))]


def _cause_from(row: Sequence[Any]) -> Cause:
    *first, authority, step, parent, context = row
    workflow_id = None if step is None else parent
    return Cause._make([*first, Authority.from_stored(authority), workflow_id, jsontext.load(context).get(_TASK_KEY)])


def finish_times(tx: ReadTx, execution_ids: list[int]) -> dict[int, str]:
    rows = tx.execute(select(c.id, c.finished).where(in_ids(c.id)), {"ids": str(execution_ids)})
    return {row.id: row.finished for row in rows}
