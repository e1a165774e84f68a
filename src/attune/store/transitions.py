"""Every change in an execution's life. Each is one guarded statement, so a late or repeated call changes nothing."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import Connection, and_, bindparam, case, func, insert, select, update

from attune.model import jsontext
from attune.model.clock import now, timestamp
from attune.model.execution import Outcome, Report, cancelled_outcome
from attune.store import files, workers
from attune.store.tables import AnyRow, action, execution, pack_config, pack_version

c = execution.c
_unfinished = c.finished.is_(None)
_unstarted = and_(_unfinished, c.started.is_(None))
_these = c.id.in_(bindparam("ids", expanding=True))
_its_own = c.incarnation == bindparam("holder")


def _not_before(earlier: Any) -> Any:
    """Keeps a record's times in order when the clock is set back."""
    return case((earlier > bindparam("now"), earlier), else_=bindparam("now"))


_INSERT = insert(execution).returning(c.uuid, c.id)


def submit(connection: Connection, batches: list[list[dict[str, Any]]]) -> list[list[int]]:
    ids: dict[str, int] = dict(connection.execute(_INSERT, [row for batch in batches for row in batch]).all())
    return [[ids[row["uuid"]] for row in batch] for batch in batches]


_NEXT_WAITING = (
    select(c.id)
    .where(
        _unfinished,
        c.incarnation.is_(None),
        c.reserved_for.is_not_distinct_from(bindparam("reservation")),
        c.environment_id == bindparam("environment"),
        c.runner_type.in_(bindparam("runtimes", expanding=True)),
    )
    .order_by(c.id)
    .limit(bindparam("count"))
)
_ASSIGN = update(execution).where(c.id.in_(_NEXT_WAITING)).values(incarnation=bindparam("holder"))


def assign_oldest_waiting(
    connection: Connection, holder: str, environment: int, runtimes: list[str], reservation: str | None, count: int
) -> int:
    values = {"environment": environment, "runtimes": runtimes, "reservation": reservation, "count": count}
    return connection.execute(_ASSIGN, values | {"holder": holder}).rowcount


def take_back_unstarted(connection: Connection, holder: str) -> None:
    connection.execute(update(execution).where(_its_own, _unstarted).values(incarnation=None), {"holder": holder})


_ASSIGNED = (
    select(
        *(c.id, c.uuid, c.pack_digest, c.parameters, c.context, c.request, c.given),
        action.c.definition.label("action"),
        pack_version.c.definition.label("pack"),
        pack_config.c.config,
    )
    .select_from(execution)
    .join(pack_version, and_(pack_version.c.environment_id == c.environment_id, pack_version.c.digest == c.pack_digest))
    .join(
        action,
        and_(action.c.environment_id == c.environment_id, action.c.digest == c.pack_digest, action.c.ref == c.action),
    )
    .outerjoin(pack_config, and_(pack_config.c.environment_id == c.environment_id, pack_config.c.ref == c.pack))
    .where(_its_own, _unstarted)
)
_START = update(execution).where(_its_own, _unstarted).values(started=_not_before(c.invoked), worker=bindparam("name"))


def start_assigned(connection: Connection, holder: str, name: str) -> Sequence[AnyRow]:
    if rows := connection.execute(_ASSIGNED, {"holder": holder}).all():
        connection.execute(_START, {"holder": holder, "name": name, "now": timestamp(now())})
    return sorted(rows, key=lambda row: row.id)


_RUNNING_AMONG = select(c.id, c.incarnation).where(_these, _unfinished, c.started.is_not(None))
_SET_MESSAGES = update(execution).where(c.id == bindparam("target"), _unfinished).values(messages=bindparam("text"))


def take_reports(connection: Connection, reports: list[tuple[str, Report]]) -> list[bool]:
    """Each comes with the incarnation that sent it. False for one whose execution is no longer the sender's."""
    holders: dict[int, str] = dict(connection.execute(_RUNNING_AMONG, {"ids": [r.id for _, r in reports]}).all())
    accepted = [holders.get(report.id) == sender for sender, report in reports]
    taken = [report for (_, report), wanted in zip(reports, accepted, strict=True) if wanted]
    files.append(connection, taken)
    if messages := [{"target": each.id, "text": jsontext.dump(each.messages)} for each in taken if each.messages]:
        connection.execute(_SET_MESSAGES, messages)
    finish(connection, [(each.id, each.outcome) for each in taken if each.outcome])
    return accepted


_FINISH = (
    update(execution)
    .where(c.id == bindparam("target"), _unfinished)
    .values(
        finished=_not_before(func.coalesce(c.started, c.invoked)),
        # A cancel that came too late did not cancel it.
        cancelled_by=case((bindparam("how") == "cancelled", c.cancelled_by)),
        stopped=bindparam("how"),
    )
)


def finish(connection: Connection, endings: list[tuple[int, Outcome]]) -> None:
    """The one way in which a record ends, whoever ends it. Callers have checked their right in this transaction."""
    moment = timestamp(now())
    rows = [
        {
            "target": target,
            "now": moment,
            "how": outcome.stopped,
            "return_code": outcome.return_code,
            "result": outcome.result,
            "result_size": outcome.result and len(outcome.result),
            "error": outcome.error and jsontext.dump(outcome.error),
            "error_kind": outcome.error_kind,
            "duration_ms": outcome.duration_ms,
        }
        for target, outcome in endings
    ]
    if rows:
        connection.execute(_FINISH, rows)


def cancel(connection: Connection, target: int, user: str) -> str | None:
    """Ends it if it has not started. Otherwise returns the incarnation that has to stop it, if any."""
    row = connection.execute(
        update(execution)
        .where(c.id == target, _unfinished)
        .values(cancelled_by=func.coalesce(c.cancelled_by, user))
        .returning(c.started, c.incarnation)
    ).first()
    if row and row.started is None:
        finish(connection, [(target, cancelled_outcome(user))])
    return row.incarnation if row and row.started else None


def retire_worker(connection: Connection, holder: str, reason: str) -> None:
    """Abandons what an incarnation had started, and what no other may take. The rest goes back to the queue."""
    take_back_unstarted(connection, holder)
    held = select(c.id, c.cancelled_by).where(_unfinished, (c.incarnation == holder) | (c.reserved_for == holder))
    endings = [
        (target, cancelled_outcome(user) if user else Outcome(stopped="abandoned", error=reason))
        for target, user in connection.execute(held)
    ]
    finish(connection, endings)
    workers.remove(connection, holder)


def add_message(connection: Connection, target: int, text: str) -> None:
    """For a finished execution: until then its worker writes the whole list."""
    stored = connection.execute(select(c.messages).where(c.id == target)).scalar_one()
    message = jsontext.dump({"time": timestamp(now()), "text": text})
    messages = f"[{message}]" if stored == "[]" else f"{stored[:-1]},{message}]"
    connection.execute(update(execution).where(c.id == target).values(messages=messages))
