"""Stores notices, each notifier's period, and what is remembered about a rule or an action."""

from collections.abc import Iterable, Sequence
from typing import Any

from sqlalchemy import and_, bindparam, delete, func, insert, select, update

from attune.common.formats import jsontext
from attune.server.automation.notifiers.messages.storms import Period
from attune.server.automation.notifiers.messages.types import Notice, NoticeTally, Recipient
from attune.server.automation.notifiers.tables import notice, notice_period, notice_subject
from attune.server.db.prepared import PreparedStatement, in_ids, upsert
from attune.server.db.transaction import ReadTx, WriteTx
from attune.server.pause.tables import IS_PAUSED

c = notice.c
p = notice_period.c
s = notice_subject.c

CONSUMER = "notices"
"""The name under which the messenger is woken."""

_ADD = PreparedStatement(insert(notice).values({column: bindparam(column.name) for column in c if column is not c.id}))
_NOTICES = select(c.id, *(c[name] for name in Notice._fields))
_HAS_HELD = select(c.id).where(c.is_held, c.environment_id == p.environment_id, c.notifier == p.notifier).exists()
_WITH_WORK = PreparedStatement(
    select(c.environment_id, c.notifier)
    .where(~c.is_held, ~IS_PAUSED)
    .union(select(p.environment_id, p.notifier).where(p.ends <= bindparam("now"), _HAS_HELD, ~IS_PAUSED))
)


def add(tx: WriteTx, environment_id: int, notifiers: Iterable[str], new: Notice) -> None:
    """Stores a notice for each of these notifiers."""
    columns = new._asdict() | {"environment_id": environment_id, "is_held": False, "time": tx.now()}
    columns["reason"] = new.reason and jsontext.dump(new.reason)
    if rows := [columns | {"notifier": name} for name in notifiers]:
        _ADD.change(tx, *rows)
        if CONSUMER not in tx.wakeups.consumers:
            tx.wakeups.consumers.append(CONSUMER)


def recipients_with_work(tx: ReadTx) -> list[Recipient]:
    """Returns those that have a new notice, or whose summary is due. In a pause, the notices wait."""
    return list(map(Recipient._make, _WITH_WORK.rows(tx, now=tx.now())))


def new_notices(tx: ReadTx, recipient: Recipient, count: int) -> dict[int, Notice]:
    """Returns a recipient's oldest notices that are not held, by their IDs."""
    query = _NOTICES.where(_is_for(recipient), ~c.is_held).order_by(c.id).limit(count)
    return {row.id: _notice_from(row) for row in tx.execute(query)}


def tallies(tx: ReadTx, recipient: Recipient) -> list[NoticeTally]:
    """Counts a recipient's held notices by topic. The topic with the latest notice comes last."""
    totals = (
        select(func.max(c.id).label("id"), func.count().label("number"), func.min(c.time).label("first"))
        .where(_is_for(recipient), c.is_held)
        .group_by(c.kind, c.subject)
        .subquery()
    )
    query = _NOTICES.add_columns(totals.c.number, totals.c.first, c.time).join(totals, totals.c.id == c.id)
    return [NoticeTally(row.number, row.first, row.time, _notice_from(row)) for row in tx.execute(query.order_by(c.id))]


def hold(tx: WriteTx, ids: Sequence[int]) -> None:
    tx.execute(update(notice).where(in_ids(c.id)).values(is_held=True), {"ids": str(list(ids))})


def remove(tx: WriteTx, ids: Sequence[int]) -> None:
    tx.execute(delete(notice).where(in_ids(c.id)), {"ids": str(list(ids))})


def remove_held(tx: WriteTx, recipient: Recipient) -> None:
    tx.execute(delete(notice).where(_is_for(recipient), c.is_held))


def _is_for(recipient: Recipient) -> Any:
    return and_(c.environment_id == recipient.environment_id, c.notifier == recipient.notifier)


def _notice_from(row: Any) -> Notice:
    reason = row.reason and jsontext.load(row.reason)
    return Notice(row.kind, row.subject, row.execution_id, row.operation, row.event_id, reason)


_SET_PERIOD = upsert("notice_period", Recipient._fields, "revision", *Period._fields)


def period_of(tx: ReadTx, recipient: Recipient) -> tuple[int, Period | None]:
    """Returns a recipient's latest period, after its revision. Whatever sends or holds a notice raises the revision."""
    row = tx.execute(select(notice_period).filter_by(**recipient._asdict())).first()
    if row is None:
        return 0, None
    return row.revision, Period(row.ends, row.seconds, row.sent_at_once, frozenset(jsontext.load(row.topics)))


def replace_period(tx: WriteTx, recipient: Recipient, revision: int, period: Period) -> bool:
    """Stores a recipient's period, unless another server has changed that since `revision`. Returns whether it did."""
    tx.lock_key(f"notifier {recipient.environment_id} {recipient.notifier}")
    if period_of(tx, recipient)[0] != revision:
        return False
    columns = period._asdict() | {"revision": revision + 1, "topics": jsontext.dump(sorted(period.topics))}
    _SET_PERIOD.change(tx, recipient._asdict() | columns)
    return True


_MEMORY = PreparedStatement(
    select(s.is_failing, s.blocking_event).where(
        s.environment_id == bindparam("environment_id"), s.subject == bindparam("subject")
    )
)
_SET_FAILING = upsert("notice_subject", ("environment_id", "subject"), "is_failing")
_SET_BLOCKING_EVENT = upsert("notice_subject", ("environment_id", "subject"), "blocking_event")


def is_failing_now(tx: ReadTx, environment_id: int, subject: str) -> bool:
    """Tells whether a subject has failed since its last success."""
    return any(is_failing for is_failing, _ in _MEMORY.rows(tx, environment_id=environment_id, subject=subject))


def set_failing(tx: WriteTx, environment_id: int, subject: str, is_failing: bool) -> None:
    """Notes whether a subject's latest run has failed."""
    _SET_FAILING.change(tx, {"environment_id": environment_id, "subject": subject, "is_failing": is_failing})


def note_blocking_run(tx: WriteTx, environment_id: int, subject: str, event_id: int) -> bool:
    """Notes that the run of this event has made a rule skip a tick. Returns whether it has blocked none before."""
    key = {"environment_id": environment_id, "subject": subject}
    is_first = all(blocking_event != event_id for _, blocking_event in _MEMORY.rows(tx, **key))
    if is_first:
        _SET_BLOCKING_EVENT.change(tx, key | {"blocking_event": event_id})
    return is_first
