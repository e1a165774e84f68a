"""The link of a worker that reaches the database, and the broker if there is one, itself."""

import asyncio
import logging
import time
from collections import deque
from collections.abc import AsyncIterator, Callable, Hashable
from functools import partial
from typing import TYPE_CHECKING, Any

from attune.common.background.tasks import suppress_outage
from attune.common.errors import RefusedError
from attune.guest.workflow.protocol import WorkflowCall
from attune.model.outcome import Report
from attune.model.packs.notify import CORE_NOTIFY
from attune.model.principal import Environment
from attune.model.workers.placement import SENDER, SHUTTING_DOWN
from attune.model.workers.sensor_protocol import (
    Dispatch,
    EmitDelay,
    SensorReport,
    SensorTriggers,
    StateRequest,
    StateValue,
)
from attune.model.workers.worker import Assignment, Registration, shut_down
from attune.model.workers.workflow_protocol import WorkflowAnswer
from attune.server.automation.notifiers import delivery
from attune.server.broker import messages
from attune.server.catalog import store as catalog_store
from attune.server.db import topics
from attune.server.db.database import Database
from attune.server.db.pending_wakeups import PendingWakeups
from attune.server.db.transaction import ReadTx, WriteTx
from attune.server.db.wakeups import Wakeups
from attune.server.engine.records import store as execution_store
from attune.server.engine.submit.reservation import Reservation
from attune.server.engine.workers import release
from attune.server.engine.workers import store as worker_store
from attune.server.engine.workflows.calls.answers import Caller
from attune.server.link import action_service, pack_state
from attune.server.link.starting import Starter
from attune.server.services import Services

if TYPE_CHECKING:
    from attune.server.broker.connection import Broker

log = logging.getLogger(__name__)

_POLL_SECONDS = 2
_COMPARISON_SECONDS = 1
# The commit of an outcome also fills its slot. If the outcome takes longer than this, another commit does.
_REFILL_AFTER_SECONDS = 0.05


class DirectLink:
    """Implements the worker's `Link` on the database. It is also the `LocalWorker` of its process's dispatcher."""

    _registration: Registration

    def __init__(
        self, database: Database, wakeups: Wakeups, broker: "Broker | None", services: Services, encrypt: bool
    ) -> None:
        self._database = database
        self._wakeups = wakeups
        self._broker = broker
        self._services = services
        self._encrypt = encrypt
        self._loop = asyncio.get_running_loop()
        self._begin: Callable[[Assignment], None] | None = None
        """Hands an execution to the worker. It is None while the worker takes no work."""
        self._recently_assigned: deque[int] = deque(maxlen=1000)
        """The executions whose assignment is known here, so that the broker's message about them needs no action."""
        self._handed_over: set[tuple[int, int | None]] = set()
        """The executions that the worker has been given, each with its run number, until their outcomes are stored."""
        self._ended: dict[int, asyncio.TimerHandle] = {}
        """The executions that have given up their slots and whose outcomes are not stored, each with its refill."""
        self.reservation: Reservation | None = None
        """The worker itself, if it is a command's own. The steps of its workflows are reserved for it too."""
        self.on_workflow_call: Callable[[], None] = lambda: None
        """Lets the process hear of steps that end on other workers."""
        # Only the writer's thread uses these two.
        self._next_comparison = 0.0
        self._last_key_problem: str | None = None

    def attach(self, environment: Environment, api_url: str | None) -> None:
        """Says which environment the worker serves, and where its actions reach the API. Call it before `register`."""
        self._environment = environment
        self._starter = Starter(self._services, environment, self._encrypt)
        self._api_variables = {"ATTUNE_URL": api_url} if api_url else {}

    def on_wakeups(self, wakeups: PendingWakeups) -> None:
        """Notes the assignments that another process has told this one of through the database."""
        if self.instance_id:
            self._recently_assigned += wakeups.assigned.get(self.instance_id, ())

    # The methods of `LocalWorker`.

    @property
    def instance_id(self) -> str | None:
        return self._registered_id if self._begin else None

    def is_full(self) -> bool:
        return len(self._handed_over) >= self._registration.slots

    def ended_ids(self) -> list[int]:
        return list(self._ended)

    def start_local(self, tx: WriteTx) -> None:
        instance_id = self.instance_id
        # They start in this commit, so the worker needs no wake-up for them.
        if instance_id and (ids := tx.wakeups.assigned.pop(instance_id, None)):
            self._loop.call_soon_threadsafe(self._recently_assigned.extend, ids)
            self._start(tx)

    # The methods of `Link`.

    async def register(self, registration: Registration) -> None:
        self._registration = registration
        worker_id = await self._database.write(worker_store.register, self._environment.id, registration)
        if self._broker and not registration.temporary:
            self._broker.consume(worker_id, self._on_message)

    async def heartbeat(self) -> bool:
        def beat(tx: WriteTx) -> bool:
            return worker_store.heartbeat(tx, self._registered_id, self._key_problem(tx))

        return await self._database.write(beat)

    async def take_work(self, begin: Callable[[Assignment], None]) -> None:
        self._begin = begin
        async for _ in self._signals(topics.assigned_to(self._registered_id)):
            with suppress_outage("Taking work"):
                await self._database.write(self._take_work)

    def stop_signals(self) -> AsyncIterator[None]:
        return self._signals(topics.stops_for(self._registered_id))

    async def running(self) -> dict[int, str | None]:
        return await self._database.read(execution_store.running_on, self._registered_id)

    def free_slot(self, execution_id: int) -> None:
        # Past this bound a slot stays taken, so a worker that stores slowly does not pile up outcomes.
        if len(self._ended) < self._registration.slots:
            topic = topics.assigned_to(self._registered_id)
            self._ended[execution_id] = self._loop.call_later(_REFILL_AFTER_SECONDS, self._wakeups.notify, topic)

    async def report(self, report: Report) -> bool:
        is_ours = await self._services.reports.take(self._registered_id, report)
        if report.outcome:
            self._handed_over.discard((report.id, report.run_number))
            if refill := self._ended.pop(report.id, None):
                refill.cancel()
        return is_ours

    async def pack(self, digest: str) -> bytes:
        return await self._database.read(catalog_store.archive, self._environment.id, digest)

    async def datastore(self, execution_id: int, request: Any) -> Any:
        return await action_service.serve(self._services, self._environment.id, execution_id, request)

    async def state(self, execution_id: int, request: StateRequest) -> StateValue | None:
        datastore = self._services.datastore
        return await pack_state.serve(
            self._database, datastore, self._environment.id, self._registered_id, execution_id, request
        )

    async def emit(self, execution_id: int, payload: str, key: str, dispatch: Dispatch | None) -> EmitDelay | None:
        return await self._services.sensor_reports.emit(
            self._environment.id, self._registered_id, execution_id, payload, key, dispatch
        )

    async def sensor_triggers(self, execution_id: int, version: str) -> SensorTriggers:
        return await self._services.trigger_feed.after(self._environment.id, self._registered_id, execution_id, version)

    async def sensor_report(self, execution_id: int, report: SensorReport) -> None:
        await self._services.sensor_reports.take(self._registered_id, execution_id, report)

    async def workflow(self, execution_id: int, run_number: int, call: WorkflowCall) -> WorkflowAnswer:
        self.on_workflow_call()
        caller = Caller(self._registered_id, execution_id, run_number, self.reservation)
        return await self._services.workflow_calls.answer(caller, call)

    async def withdraw(self) -> None:
        self._begin = None
        await self._database.write(worker_store.pause_worker, self._registered_id, slots=SHUTTING_DOWN)

    async def deregister(self) -> None:
        reason = shut_down(self._registration.name)
        await self._database.write(release.retire_worker, self._registered_id, reason, lost=False)

    @property
    def _registered_id(self) -> str:
        return self._registration.instance_id

    def _on_message(self, body: bytes) -> None:
        """Makes the worker look at what the database has assigned to it. A message itself starts nothing."""
        ids = messages.scheduled_ids(body)
        if ids is None:
            log.warning("A message that is not an execution.scheduled was dropped (%d bytes).", len(body))
        elif not all(execution_id in self._recently_assigned for execution_id in ids):
            self._wakeups.notify(topics.assigned_to(self._registered_id))

    def _take_work(self, tx: WriteTx) -> None:
        self._start(tx)
        if self._ended:
            # Only this process's dispatcher knows that those slots are free.
            tx.wakeups.queue = True

    def _start(self, tx: WriteTx) -> None:
        """Starts what is assigned to the worker, and hands that to it once the transaction has committed."""
        begin = self._begin
        if begin is None:
            return
        if problem := self._key_problem(tx):
            worker_store.pause_worker(tx, self._registered_id, stalled=problem)
        unacknowledged = self._unacknowledged_starts(tx)
        started = self._starter.start(tx, self._registered_id, self._registration.name, unacknowledged, emit_again=True)
        if not started:
            return
        may_notify = self._registration.name == SENDER or self._registration.temporary
        for assignment in started:
            assignment.access |= self._api_variables
            if may_notify and assignment.action.ref == CORE_NOTIFY and not assignment.secrets.refusal:
                delivery.add_urls(tx, self._services.key_manager, self._environment, assignment)
        runs = [(assignment.id, assignment.run_number) for assignment in started]
        self._handed_over.update(runs)

        def hand_over() -> None:
            for assignment in started:
                begin(assignment)

        tx.on_commit(partial(self._loop.call_soon_threadsafe, hand_over))
        tx.on_failure(partial(self._handed_over.difference_update, runs))

    def _unacknowledged_starts(self, tx: ReadTx) -> set[int]:
        """Returns the executions that run here by the record, but that the worker has not been given.

        A commit whose reply was lost may have started them, and may have taken effect at any time since. So this
        compares again and again, though at most once a second.
        """
        if time.monotonic() < self._next_comparison:
            return set()
        self._next_comparison = time.monotonic() + _COMPARISON_SECONDS
        # The copy comes first: the event loop removes an ID once its outcome is stored.
        handed_over = self._handed_over.copy()
        held = execution_store.held_by(tx, self._registered_id)
        return {run.id for run in held if run.has_started and (run.id, run.run_number) not in handed_over}

    def _key_problem(self, tx: WriteTx) -> str | None:
        """Returns why the worker must take no work, if its main key has been rotated away by another process.

        With the old key it would fail every execution that has a secret.
        """
        key_manager = self._services.key_manager
        problem = None
        try:
            if not self._registration.temporary and key_manager.keyring_if_any(tx):
                # This keeps a rotation from committing between the check and the start.
                tx.lock_shared()
        except RefusedError:
            problem = f"The key in {key_manager.source} is not the one in use. Restart it with that."
        if problem and problem != self._last_key_problem:
            log.error("This worker takes no work. %s", problem)
        self._last_key_problem = problem
        return problem

    async def _signals(self, topic: Hashable) -> AsyncIterator[None]:
        """Yields at once, at each wake-up on a topic, and every few seconds in case a wake-up is lost."""
        with self._wakeups.listen(topic) as waiter:
            while True:
                yield
                await waiter.wait(_POLL_SECONDS)
