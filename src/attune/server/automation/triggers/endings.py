"""Follows up the endings of executions: tells rules and notifiers of them, and makes `execution.finished` events.

The commit that finishes an execution only adds a row to the outbox, and not even that if nothing cares. The loss of a
worker comes the same way, and becomes a `worker.lost` event.
"""

import asyncio
from collections import defaultdict
from typing import NamedTuple

from attune.common.background.loops import Loop
from attune.common.formats import jsontext
from attune.model.authority import Authority
from attune.model.events import ExecutionFinished, WorkerLost
from attune.model.execution import UNFINISHED, Status
from attune.model.packs.notify import CORE_NOTIFY
from attune.model.rules.event_types import EXECUTION_FINISHED, WORKER_LOST, WorkerLostPayload
from attune.model.workers.worker import MISSED_HEARTBEATS
from attune.server.automation.events.types import ATTUNE, Event
from attune.server.automation.matching import store as run_store
from attune.server.automation.matching.intake import Intake, prepared
from attune.server.automation.notifiers.messages.causes import Causes
from attune.server.automation.rules import store as rule_store
from attune.server.automation.rules.changes import RULES_CHANGED
from attune.server.automation.rules.tables import HEARS_ENDINGS
from attune.server.automation.rules.types import LastRun
from attune.server.automation.triggers import store
from attune.server.automation.triggers.store import EndedExecution
from attune.server.automation.waits import store as wait_store
from attune.server.db import topics
from attune.server.db.database import Database
from attune.server.db.transaction import ReadTx, WriteTx
from attune.server.db.wakeups import Wakeups
from attune.server.engine.queue import store as queue_store
from attune.server.leadership.service import Leadership
from attune.server.operations import store as operation_store
from attune.server.outbox import store as outbox_store
from attune.server.outbox.service import Subscription

SUBSCRIPTION = Subscription(
    "automation",
    wants=lambda event: isinstance(event, WorkerLost) or (isinstance(event, ExecutionFinished) and event.is_watched),
    wants_on_condition=lambda event: isinstance(event, ExecutionFinished) and not event.is_watched,
    condition=f"EXISTS (SELECT 1 FROM rule WHERE {HEARS_ENDINGS}) OR EXISTS ({wait_store.HEARS_ENDINGS})",
)

STACKSTORM_CONSUMER = "stackstorm"
"""The consumer to which endings are passed on, while a rule listens for one of StackStorm's triggers for them."""

_INTERVAL_SECONDS = 1
_BATCH = 500
# On a busy server, this pause lets endings gather, so that they share a transaction's statements.
_PAUSE_SECONDS = 0.02


class _EndedRun(NamedTuple):
    """An execution or an operation that has ended."""

    last: EndedExecution
    status: Status


class Endings:
    """The outbox's consumer for everything that rules have to know about endings."""

    def __init__(self, database: Database, intake: Intake) -> None:
        self._database = database
        self._intake = intake
        self._anything_listens = False

    def loop(self, wakeups: Wakeups, leadership: Leadership) -> Loop:
        wakes_on = wakeups.listen(topics.events_for(SUBSCRIPTION.consumer), topics.events_for(RULES_CHANGED))
        return Loop("Following up rules' runs", self._tick, _INTERVAL_SECONDS, wakes_on, only_if=leadership.is_leader)

    def waking_loop(self, wakeups: Wakeups) -> Loop:
        """Returns the loop that wakes the other at every ending, but only while something listens for endings.

        A commit does not know whether it has stored such an ending, and to look each time would cost every execution.
        """

        async def wake() -> None:
            wakeups.notify(topics.events_for(SUBSCRIPTION.consumer))

        wakes_on = wakeups.listen(topics.ENDINGS)
        return Loop("Hearing endings", wake, 60, wakes_on, only_if=lambda: self._anything_listens)

    def follow_up(self, tx: WriteTx) -> None:
        """Handles a batch of endings, and acknowledges them in the same transaction."""
        events = outbox_store.take(tx, SUBSCRIPTION.consumer, _BATCH)
        finished = {event.subject: event for event in events if isinstance(event, ExecutionFinished)}
        attempts = store.attempts(tx, list(finished))
        endings = [ended for ended in attempts if ended.retried_by is None]
        rules = {key: rule_store.named(tx, *key) for key in dict.fromkeys(map(_rule_of, endings)) if key}
        rule_store.lock(tx, (rule.id for rule in rules.values() if rule))

        runs = _ended_runs(tx, [ended for ended in endings if ended.is_watched])
        runs_by_rule = defaultdict(list)
        for run in runs:
            runs_by_rule[_rule_of(run.last)].append(run)
        for key, rule in rules.items():
            if rule and runs_by_rule[key]:
                _note_runs(tx, rule.id, runs_by_rule[key])
            _admit_next_run(tx, *key)
        _tell_notifiers(tx, runs)

        types_heard = rule_store.endings_heard(tx)
        # Under StackStorm, each try and each task of a workflow has an ending of its own.
        _pass_on_to_stackstorm(tx, [finished[ended.id] for ended in attempts if _is_for_stackstorm(ended, types_heard)])
        listening = {environment_id for environment_id, types in types_heard.items() if EXECUTION_FINISHED in types}
        listening |= wait_store.environments_hearing_endings(tx)
        heard = [ended for ended in endings if ended.environment_id in listening and _is_an_event(ended)]
        losses = [_event_of_loss(event) for event in events if isinstance(event, WorkerLost)]
        self._intake.insert(tx, [prepared(event) for event in (*map(_event_of, heard), *losses)])

    async def catch_up(self) -> None:
        """Follows up all the endings so far, even if this process is not the one that usually does."""
        last_id = await self._database.read(outbox_store.last_subject, SUBSCRIPTION.consumer)
        while last_id is not None:
            await self._database.write(self.follow_up)
            left = await self._database.read(outbox_store.pending_subjects, SUBSCRIPTION.consumer, 1)
            if not left or left[0] > last_id:
                return

    async def _tick(self) -> float | None:
        if not await self._database.read_one_statement(self._has_work):
            return None
        await self._database.write(self.follow_up)
        await asyncio.sleep(_PAUSE_SECONDS)
        return 0

    def _has_work(self, tx: ReadTx) -> bool:
        self._anything_listens = bool(rule_store.endings_heard(tx) or wait_store.environments_hearing_endings(tx))
        return outbox_store.has_pending(tx, SUBSCRIPTION.consumer)


def _is_for_stackstorm(ended: EndedExecution, types_heard: dict[int, set[str]]) -> bool:
    return bool(types_heard.get(ended.environment_id, set()) - {EXECUTION_FINISHED}) and not _is_attunes_own(ended)


def _pass_on_to_stackstorm(tx: WriteTx, endings: list[ExecutionFinished]) -> None:
    if endings:
        outbox_store.add(tx, [(STACKSTORM_CONSUMER, ending) for ending in endings])
        tx.wakeups.consumers.append(STACKSTORM_CONSUMER)


def _rule_of(ended: EndedExecution) -> tuple[int, str] | None:
    """Returns the environment's ID and the name of the rule that started an execution, if one did."""
    return (ended.environment_id, ended.rule) if ended.rule else None


def _ended_runs(tx: ReadTx, endings: list[EndedExecution]) -> list[_EndedRun]:
    """Returns the runs that these endings complete. An operation is one run, which ends with its last execution."""
    last_of_each_run = {ended.operation or ended.id: ended for ended in endings}
    return [
        _EndedRun(last, status)
        for last in last_of_each_run.values()
        if (status := _status_of_operation(tx, last.operation) if last.operation else last.status)
    ]


def _note_runs(tx: WriteTx, rule_id: int, runs: list[_EndedRun]) -> None:
    """Stores a rule's last run and last success."""
    last, status = max(runs, key=lambda run: run.last.finished)
    last_run = LastRun(execution=last.id, operation=last.operation, status=status, finished=last.finished)
    last_success = max((run.last.finished for run in runs if run.status == "succeeded"), default=None)
    rule_store.set_last_run(tx, rule_id, last_run, last_success)


def _tell_notifiers(tx: WriteTx, runs: list[_EndedRun]) -> None:
    """Stores the notices for runs. An operation's endings may come in several batches, and it is told of once."""
    causes = Causes(tx)
    for last, status in runs:
        if not last.operation or operation_store.claim_follow_up(tx, last.operation):
            causes.ending(last, status)


def _is_an_event(ended: EndedExecution) -> bool:
    """Tells whether an ending is heard. A step's is its workflow's to handle, and that ends only once."""
    return ended.step is None and not _is_attunes_own(ended)


def _is_attunes_own(ended: EndedExecution) -> bool:
    """Tells whether it is a message that Attune has sent by itself. A rule that heard it could cause the next one."""
    authority = Authority.from_stored(ended.authority)
    return ended.action == CORE_NOTIFY and authority.kind == "rule" and authority.chain is None


def _status_of_operation(tx: ReadTx, operation: str) -> Status | None:
    """Returns how an operation has ended, or None if it has not."""
    statuses = operation_store.counts(tx, operation).keys()
    if not statuses.isdisjoint(UNFINISHED):
        return None
    if statuses <= {"succeeded", "cancelled"}:
        return "cancelled" if "cancelled" in statuses else "succeeded"
    return "failed"


def _admit_next_run(tx: WriteTx, environment_id: int, rule_name: str) -> None:
    """Lets the next run begin that `overlap: queue` has held back. It does so even if the rule is gone by now."""
    run = run_store.next_in_line(tx, environment_id, rule_name)
    if run and run.operation:
        operation_store.release(tx, run.operation)
    elif run:
        queue_store.admit_held(tx, [run.id])


def _event_of(ended: EndedExecution) -> Event:
    authority = Authority.from_stored(ended.authority)
    return Event(
        environment_id=ended.environment_id,
        type=EXECUTION_FINISHED,
        source=ATTUNE,
        payload=None,
        execution_id=ended.id,
        chain=authority.chain,
        initiators=authority.all_initiators(ended.user),
    )


def _event_of_loss(lost: WorkerLost) -> Event:
    cause = "Its process died" if lost.is_dead else f"It missed {MISSED_HEARTBEATS} heartbeats"
    reason = f"{cause} on {lost.host}. Its last heartbeat was at {lost.last_heartbeat[:19]}Z."
    payload = WorkerLostPayload(worker=lost.worker, host=lost.host, last_heartbeat=lost.last_heartbeat, reason=reason)
    return Event(
        environment_id=lost.environment_id,
        type=WORKER_LOST,
        source=ATTUNE,
        payload=jsontext.dump(payload),
        is_confidential=False,
    )
