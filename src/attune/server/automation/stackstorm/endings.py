"""The loop that makes StackStorm's actiontrigger and notifytrigger from the endings of executions.

It gets an ending only while a rule listens for one of the two. It has a loop of its own, because it reads logs and
renders templates, which must not hold up the follow-up of other endings.
"""

import logging
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from typing import NamedTuple

from attune.common import large_values
from attune.common.background.loops import Loop
from attune.common.errors import AttuneError, NotFoundError, UnreachableError, WrongKeyError
from attune.common.formats import raw_json
from attune.guest.conventions.stackstorm.notifications import Notification, Occasion
from attune.model.execution import STDERR, STDOUT
from attune.model.limits import MIB, Limits
from attune.model.packs.action import Action
from attune.model.principal import Principal
from attune.model.rules.stackstorm import ACTION_TRIGGER, NOTIFY_TRIGGER
from attune.server.automation.events.types import ATTUNE, Event
from attune.server.automation.matching.intake import Intake
from attune.server.automation.matching.slow_calls import SlowCalls
from attune.server.automation.matching.types import PreparedEvent
from attune.server.automation.rules import store as rule_store
from attune.server.automation.stackstorm import ending_payloads, store
from attune.server.automation.stackstorm.evaluator import StackStormEvaluator
from attune.server.automation.stackstorm.store import Cause
from attune.server.automation.triggers.endings import STACKSTORM_CONSUMER
from attune.server.catalog import store as catalog_store
from attune.server.db import topics
from attune.server.db.database import Database
from attune.server.db.transaction import ReadTx, WriteTx
from attune.server.db.wakeups import Wakeups
from attune.server.engine.artifacts.file_reader import ShortFile
from attune.server.engine.artifacts.service import Artifacts
from attune.server.engine.records.service import Records
from attune.server.engine.records.types import RecordReply
from attune.server.environments.service import Environments
from attune.server.keys.service import KeyManager
from attune.server.leadership.service import Leadership
from attune.server.outbox import store as outbox_store

log = logging.getLogger(__name__)

_INTERVAL_SECONDS = 5
_BATCH = 100
_BATCH_BYTES = 4 * MIB
_LONGEST_LOG = 2 * MIB


class _Ending(NamedTuple):
    """A finished execution, with what is to be said of it."""

    execution: Cause
    action: Action
    is_heard: bool
    """Whether a rule listens for the actiontrigger."""
    notifications: dict[Occasion, Notification]

    @property
    def has_logs(self) -> bool:
        """Whether its result includes its output, as that of a Python action does."""
        return self.action.convention == "stackstorm.python_script"


class _ReadTogether(NamedTuple):
    """The small records and the short logs of a batch, by the execution's ID. Any other is read by itself."""

    records: dict[int, RecordReply]
    logs: dict[tuple[int, str], ShortFile]


class StackStormEndings:
    """The outbox's consumer for the endings that `Endings` has passed on."""

    def __init__(
        self,
        database: Database,
        environments: Environments,
        records: Records,
        artifacts: Artifacts,
        intake: Intake,
        evaluator: StackStormEvaluator,
        slow_calls: SlowCalls,
        key_manager: KeyManager,
        limits: Limits,
    ) -> None:
        self._database = database
        self._environments = environments
        self._records = records
        self._artifacts = artifacts
        self._intake = intake
        self._evaluator = evaluator
        self._slow_calls = slow_calls
        self._key_manager = key_manager
        self._limits = limits

    def loop(self, wakeups: Wakeups, leadership: Leadership) -> Loop:
        wakes_on = wakeups.listen(topics.events_for(STACKSTORM_CONSUMER))
        return Loop("Making StackStorm's triggers", self.tick, _INTERVAL_SECONDS, wakes_on, leadership.is_leader)

    async def tick(self) -> float | None:
        """Makes the events for a batch of endings. Returns 0 if there were any."""
        execution_ids = await self._database.read(_next_endings)
        if not execution_ids:
            return None
        try:
            await self._database.write(self._commit, await self._events_unless_damaged(execution_ids))
        except (WrongKeyError, OSError) as error:
            # The endings wait for a server that has the key, or has processes to spare.
            raise UnreachableError(str(error)) from None
        return 0

    def _commit(self, tx: WriteTx, events_by_id: dict[int, list[PreparedEvent]]) -> None:
        ours = outbox_store.take_about(tx, STACKSTORM_CONSUMER, list(events_by_id))
        batches = [events for execution_id, events in events_by_id.items() if execution_id in ours]
        self._intake.insert(tx, [event for events in batches for event in events])

    async def _events_unless_damaged(self, execution_ids: list[int]) -> dict[int, list[PreparedEvent]]:
        """Returns the events of the first few endings, by their IDs. One whose record cannot be read has none."""
        outage_count = self._database.outage_count
        try:
            return await self._events_of_first(execution_ids)
        except Exception as error:
            if isinstance(error, UnreachableError | WrongKeyError | OSError):
                raise
            if self._database.is_outage(error, outage_count):
                raise
            # One damaged record must not stop the triggers of all others.
            if len(execution_ids) > 1:
                return await self._events_unless_damaged(execution_ids[: len(execution_ids) // 2])
            log.exception("Execution %d makes no trigger, since its record cannot be read", execution_ids[0])
            return {execution_ids[0]: []}

    async def _events_of_first(self, execution_ids: list[int]) -> dict[int, list[PreparedEvent]]:
        """Returns the events of as many of the endings as one commit should store."""
        endings = await self._database.read(_endings_to_tell, execution_ids)
        together = await self._read_together(list(endings.values()))
        events_by_id: dict[int, list[PreparedEvent]] = {}
        size = 0
        for execution_id in execution_ids:
            events: list[Event] = []
            # Its record may just have been pruned.
            with suppress(NotFoundError):
                events = await self._events_of(endings[execution_id], together) if execution_id in endings else []
            events_by_id[execution_id] = [await self._intake.prepare(event) for event in events]
            size += sum(len(event.payload or "") for event in events)
            if size > _BATCH_BYTES:
                break
        return events_by_id

    async def _read_together(self, endings: list[_Ending]) -> _ReadTogether:
        by_environment = defaultdict(list)
        for ending in endings:
            by_environment[ending.execution.environment_id].append(ending)
        together = _ReadTogether({}, {})
        for environment_id, of_environment in by_environment.items():
            reader = await self._reader_in(environment_id)
            records = await self._records.by_ids(reader, [each.execution.id for each in of_environment], brief=True)
            together.records.update({number: record for number, record in records.items() if not record["omitted"]})
            if with_logs := [each.execution.id for each in of_environment if each.has_logs]:
                together.logs.update(await self._artifacts.short_logs(reader, with_logs))
        return together

    async def _reader_in(self, environment_id: int) -> Principal:
        environment = await self._environments.with_id(environment_id)
        return Principal(kind="rule", user=ATTUNE, environment=environment, role="operator")

    async def _events_of(self, ending: _Ending, together: _ReadTogether) -> list[Event]:
        execution, action = ending.execution, ending.action
        reader = await self._reader_in(execution.environment_id)
        record = together.records.get(execution.id) or await self._records.get(reader, str(execution.id))
        logs = None
        if ending.has_logs:
            logs = [await self._start_of_log(record, name, reader, together) for name in (STDOUT, STDERR)]
        text = raw_json.dump(record)
        notifications = {}
        for occasion, written in ending.notifications.items():
            render = partial(ending_payloads.rendered, text, logs, action, written, self._limits)
            notifications[occasion] = await self._rendered(render, written, execution.id, reader)
        triggers = await large_values.apply(
            ending_payloads.triggers, text, logs, action, notifications, ending.is_heard
        )
        return [
            Event(
                environment_id=execution.environment_id,
                type=trigger,
                source=ATTUNE,
                payload=payload,
                is_confidential=self._key_manager.can_encrypt,
                execution_id=execution.id,
                chain=execution.authority.chain,
                initiators=execution.authority.all_initiators(execution.user),
            )
            for trigger, payload in triggers
        ]

    async def _rendered(
        self,
        render: Callable[[], tuple[Notification, list[str]]],
        written: Notification,
        execution_id: int,
        reader: Principal,
    ) -> Notification:
        from attune.common.time_limit import TooCostlyError

        try:
            rendered, problems = await self._slow_calls.call("It", render, self._evaluator.answer_for(reader, None))
        except TooCostlyError as error:
            rendered, problems = written, [str(error)]
        for problem in problems:
            log.warning("The notify of execution %d is sent unrendered. %s", execution_id, problem)
        return rendered

    async def _start_of_log(self, record: RecordReply, name: str, reader: Principal, together: _ReadTogether) -> str:
        if name not in record["files"]:
            return ""
        try:
            if short_log := together.logs.get((record["id"], name)):
                return await self._artifacts.text_of(short_log)
            return await self._artifacts.start_of_text(reader, str(record["id"]), name, _LONGEST_LOG)
        except WrongKeyError:
            raise
        except AttuneError as error:
            log.warning("The trigger of execution %s lacks its %s. %s", record["id"], name, error)
            return ""


def _next_endings(tx: ReadTx) -> list[int]:
    """Returns a batch of executions in the order of their endings. By its ID, a workflow would precede its tasks."""
    execution_ids = outbox_store.pending_subjects(tx, STACKSTORM_CONSUMER, _BATCH)
    times = store.finish_times(tx, execution_ids) if execution_ids else {}
    return sorted(execution_ids, key=lambda execution_id: times.get(execution_id, ""))


class _Lookups:
    """Reads each action and each workflow of a batch only once."""

    def __init__(self, tx: ReadTx) -> None:
        self.workflow = cache(partial(store.cause, tx))
        self._actions = cache(partial(catalog_store.actions, tx))

    def action_of(self, execution: Cause) -> Action | None:
        """Returns the definition that an execution has run."""
        return self._actions(execution.environment_id, execution.pack_digest, execution.action).get(execution.action)


def _endings_to_tell(tx: ReadTx, execution_ids: list[int]) -> dict[int, _Ending]:
    """Returns those of the endings that make an event, by their IDs."""
    types_heard, lookups = rule_store.endings_heard(tx), _Lookups(tx)
    endings = {}
    for execution in store.causes(tx, execution_ids):
        action = lookups.action_of(execution)
        if action is None:
            continue
        heard = types_heard.get(execution.environment_id, set())
        notify = _notify_of(lookups, execution, action) if NOTIFY_TRIGGER in heard else {}
        occasions = ending_payloads.occasions(execution.status)
        due = {occasion: notify[occasion] for occasion in occasions if occasion in notify}
        if ACTION_TRIGGER in heard or due:
            endings[execution.id] = _Ending(execution, action, ACTION_TRIGGER in heard, due)
    return endings


def _notify_of(lookups: _Lookups, execution: Cause, action: Action) -> dict[Occasion, Notification]:
    """Returns an execution's `notify`: its action's own, or else what its workflow has passed on to it.

    A context only names a task. The templates always come from a pack, since anybody may give a context.
    """
    own: dict[Occasion, Notification] = action.convention_options.get("notify", {})
    workflow = lookups.workflow(execution.workflow_id) if execution.workflow_id else None
    workflows_action = lookups.action_of(workflow) if workflow else None
    if workflow is None or workflows_action is None:
        return own
    options = workflows_action.convention_options
    task = execution.task
    is_orquesta = options.get("runner") == "orquesta"
    if not isinstance(task, str):
        return {} if task is False or is_orquesta else own
    inherited = options.get("task_notify", {}).get(task) or _notify_of(lookups, workflow, workflows_action)
    # An Orquesta workflow that notifies nobody silences its tasks, even those that it names.
    return {} if is_orquesta and not inherited else own or inherited
