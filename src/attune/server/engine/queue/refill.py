"""Lets a cluster's worker fill the slots that it frees, in the commit that frees them.

With a backlog, finishing, assigning and starting then take one commit instead of three, and no slot stands empty while
a wake-up travels to the scheduler and back.
"""

from attune.model.workers.placement import STRATEGIES
from attune.server.db.transaction import WriteTx
from attune.server.engine.queue.local_worker import LocalWorker
from attune.server.engine.queue.placement import PlacementPass
from attune.server.engine.queue.roster import Roster
from attune.server.engine.queue.strategies import Strategy
from attune.server.engine.queue.turns import Turns
from attune.server.leadership import store as lease


class Refiller:
    """The dispatcher of a worker that never leads. It reads no other worker.

    It takes what the scheduler's last pass has left in the queue, since no worker was free for that. It leaves to the
    scheduler what is newer, what prefers labels that this worker lacks, and what has a limit that all workers share.
    """

    def __init__(self, local_worker: LocalWorker) -> None:
        self._local_worker = local_worker
        self._turns = Turns()
        # Any strategy will do for one worker.
        self._strategy = Strategy(STRATEGIES[0])
        self._may_have_backlog = False
        """Whether the worker has been full since a refill last left a slot free."""

    def before_commit(self, tx: WriteTx) -> None:
        instance_id = self._local_worker.instance_id
        has_freed_a_slot = tx.wakeups.ended or self._local_worker.ended_ids()
        if not instance_id or not has_freed_a_slot:
            return
        self._may_have_backlog |= self._local_worker.is_full()
        if not self._may_have_backlog and not tx.wakeups.queued:
            # The scheduler has left nothing for a worker that had room. To borrow its lease would only hold it up.
            tx.wakeups.queue = _concerns_other_workers(tx)
        elif last_pass := lease.borrow(tx):
            self._refill(tx, instance_id, last_pass)

    def _refill(self, tx: WriteTx, instance_id: str, last_pass: str) -> None:
        roster = Roster(self._local_worker, only_local=True)
        needs_another_pass = PlacementPass(tx, roster, self._turns, self._strategy, last_pass).run()
        tx.wakeups.queue = needs_another_pass or _concerns_other_workers(tx)
        instance = roster.last_seen(instance_id)
        is_full = instance is not None and instance.is_full
        self._may_have_backlog = is_full or needs_another_pass
        if is_full and not tx.wakeups.queue and instance_id in tx.wakeups.changed_workers:
            # To name it would wake the scheduler, which has nothing to give it.
            tx.wakeups.changed_workers.remove(instance_id)
        self._local_worker.start_local(tx)


def _concerns_other_workers(tx: WriteTx) -> bool:
    return tx.wakeups.submitted or tx.wakeups.queued
