"""The scheduler, which assigns queued executions to workers while its process is the leader."""

import asyncio

from attune.common.background.loops import Loop
from attune.server.db import topics
from attune.server.db.database import Database
from attune.server.db.pending_wakeups import PendingWakeups
from attune.server.db.transaction import WriteTx
from attune.server.db.wakeups import Wakeups
from attune.server.engine.queue.local_worker import LocalWorker
from attune.server.engine.queue.placement import PlacementPass
from attune.server.engine.queue.roster import Roster
from attune.server.engine.queue.strategies import Strategy
from attune.server.engine.queue.turns import Turns
from attune.server.leadership.service import Leadership

_INTERVAL_SECONDS = 1


class Scheduler:
    """The dispatcher of a process that may lead.

    What this process submits or finishes is acted on in the same commit. What other processes do wakes its loop.
    """

    def __init__(
        self,
        database: Database,
        wakeups: Wakeups,
        leadership: Leadership,
        strategy: str,
        local_worker: LocalWorker | None,
    ) -> None:
        self._database = database
        self._wakeups = wakeups
        self._leadership = leadership
        self._strategy = Strategy(strategy)
        self._local_worker = local_worker
        self._roster = Roster(local_worker)
        self._turns = Turns()
        self._is_placing = False

    def before_commit(self, tx: WriteTx) -> None:
        if self._leadership.is_leader():
            self._place(tx)

    def on_wakeups(self, wakeups: PendingWakeups) -> None:
        """Notes which workers a commit has changed."""
        self._roster.on_wakeups(wakeups)

    def on_wakeups_of_others(self, wakeups: PendingWakeups) -> None:
        """Notes which workers another process has changed, and places again if a pass may have passed one over.

        A worker that knows of nothing to refill a slot with asks for no pass. Yet a submission may be left in the queue
        by a pass that has not heard of the free slot.
        """
        self.on_wakeups(wakeups)
        if any(map(self._may_count_as_full, wakeups.changed_workers)):
            self._wakeups.notify(topics.QUEUE)

    def _may_count_as_full(self, instance_id: str) -> bool:
        if self._is_placing:
            return True
        instance = self._roster.last_seen(instance_id)
        return instance is not None and (instance.load >= instance.slots or not instance.takes_work)

    def loop(self) -> Loop:
        return Loop("Scheduling", self._tick, _INTERVAL_SECONDS, wakes_on=self._wakeups.listen(topics.QUEUE))

    async def _tick(self) -> float | None:
        await self._database.write(self._place)
        if self._leadership.is_leader():
            return None
        # A server that stands by tries for the lease once a second, and not at every change of the queue.
        await asyncio.sleep(_INTERVAL_SECONDS)
        return 0

    def _place(self, tx: WriteTx) -> None:
        if not self._leadership.acquire(tx):
            self._roster.forget()
            return
        self._is_placing = True
        try:
            needs_another_pass = PlacementPass(tx, self._roster, self._turns, self._strategy).run()
        finally:
            self._is_placing = False
        tx.wakeups.queue = needs_another_pass
        if self._local_worker:
            self._local_worker.start_local(tx)
