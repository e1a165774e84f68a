"""Every change in an execution's life. Each is one guarded statement, so a late or repeated call changes nothing."""

from functools import cache
from typing import Any

from sqlalchemy import Connection, and_, bindparam, case, false, func, insert, or_, select, update

from attune.model import jsontext
from attune.model.clock import now, timestamp
from attune.model.execution import Outcome, Report, cancelled_outcome
from attune.store import files, secrets, workers
from attune.store.prepared import Prepared
from attune.store.tables import action, execution, execution_secret, pack_config, pack_version

c = execution.c
_unfinished = c.finished.is_(None)
_unstarted = and_(_unfinished, c.started.is_(None))
_its_own = c.incarnation == bindparam("holder")


def _not_before(earlier: Any) -> Any:
    """Keeps a record's times in order when the clock is set back."""
    return case((earlier > bindparam("now"), earlier), else_=bindparam("now"))


_SUBMITTED = (
    *("uuid", "environment_id", "user", "invoked", "pack", "action", "pack_digest", "runner_type", "rerun_of"),
    *("reserved_for", "request", "given", "messages", "context", "parameters", "parameters_size"),
)
_INSERT = Prepared(insert(execution).values({name: bindparam(name) for name in _SUBMITTED}).returning(c.id))


def submit(connection: Connection, batches: list[list[dict[str, Any]]]) -> list[list[int]]:
    """A row with secret parameters has `seal`, which encrypts them with the key of the transaction that it is given."""
    return [[_insert(connection, row) for row in batch] for batch in batches]


def _insert(connection: Connection, row: dict[str, Any]) -> int:
    number: int = _INSERT.rows(connection, **row)[0][0]
    if seal := row.get("seal"):
        secrets.set_parameters(connection, number, seal(connection))
    return number


@cache
def _assign_among(runtimes: tuple[str, ...]) -> Prepared:
    """A statement for each set of runtimes: a prepared one cannot take a list."""
    waiting = (
        select(c.id)
        .where(
            _unfinished,
            c.incarnation.is_(None),
            c.reserved_for.is_not_distinct_from(bindparam("reservation")),
            c.environment_id == bindparam("environment"),
            or_(false(), *(c.runner_type == name for name in runtimes)),
        )
        .order_by(c.id)
        .limit(bindparam("count"))
    )
    return Prepared(update(execution).where(c.id.in_(waiting)).values(incarnation=bindparam("holder")))


def assign_oldest_waiting(
    connection: Connection, holder: str, environment: int, runtimes: list[str], reservation: str | None, count: int
) -> int:
    values = {"environment": environment, "holder": holder, "reservation": reservation, "count": count}
    return _assign_among(tuple(runtimes)).change(connection, values)


def take_back_unstarted(connection: Connection, holder: str) -> None:
    connection.execute(update(execution).where(_its_own, _unstarted).values(incarnation=None), {"holder": holder})


_ASSIGNED = Prepared(
    select(
        *(c.id, c.uuid, c.pack_digest, c.parameters, c.context, c.request, c.given),
        action.c.definition.label("action"),
        pack_version.c.definition.label("pack"),
        *(pack_config.c.config, execution_secret.c.parameters.label("sealed_parameters"), pack_config.c.sealed),
    )
    .select_from(execution)
    .join(pack_version, and_(pack_version.c.environment_id == c.environment_id, pack_version.c.digest == c.pack_digest))
    .join(
        action,
        and_(action.c.environment_id == c.environment_id, action.c.digest == c.pack_digest, action.c.ref == c.action),
    )
    .outerjoin(pack_config, and_(pack_config.c.environment_id == c.environment_id, pack_config.c.ref == c.pack))
    .outerjoin(execution_secret, execution_secret.c.execution_id == c.id)
    .where(_its_own, _unstarted)
)
_START = Prepared(
    update(execution).where(_its_own, _unstarted).values(started=_not_before(c.invoked), worker=bindparam("name"))
)


def start_assigned(connection: Connection, holder: str, name: str) -> list[tuple[Any, ...]]:
    if rows := _ASSIGNED.rows(connection, holder=holder):
        _START.change(connection, {"holder": holder, "name": name, "now": timestamp(now())})
    return sorted(rows)


_RUNNING_ON = Prepared(select(c.id).where(_its_own, _unfinished, c.started.is_not(None)))
_SET_MESSAGES = update(execution).where(c.id == bindparam("target"), _unfinished).values(messages=bindparam("text"))


def take_reports(connection: Connection, reports: list[tuple[str, Report]]) -> list[bool]:
    """Each comes with the incarnation that sent it. False for one whose execution is no longer the sender's."""
    senders = {sender for sender, _ in reports}
    held = {sender: {row[0] for row in _RUNNING_ON.rows(connection, holder=sender)} for sender in senders}
    accepted = [report.id in held[sender] for sender, report in reports]
    taken = [report for (_, report), wanted in zip(reports, accepted, strict=True) if wanted]
    files.append(connection, taken)
    if messages := [{"target": each.id, "text": jsontext.dump(each.messages)} for each in taken if each.messages]:
        connection.execute(_SET_MESSAGES, messages)
    finish(connection, [(each.id, each.outcome) for each in taken if each.outcome])
    return accepted


_FINISH = Prepared(
    update(execution)
    .where(c.id == bindparam("target"), _unfinished)
    .values(
        finished=_not_before(func.coalesce(c.started, c.invoked)),
        # A cancel that came too late did not cancel it.
        cancelled_by=case((bindparam("how") == "cancelled", c.cancelled_by)),
        stopped=bindparam("how"),
        **{
            name: bindparam(name)
            for name in ("return_code", "result", "result_size", "error", "error_kind", "duration_ms")
        },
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
        _FINISH.change(connection, *rows)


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
