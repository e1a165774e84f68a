"""The loop that finds dead and lost workers, and ends their executions, so that none stays `running` without one."""

import logging
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from attune.common.background.loops import Loop
from attune.config import Settings
from attune.home import files as home_files
from attune.home import worker_directory
from attune.model.workers.placement import WorkerInstance
from attune.model.workers.worker import LOCK_FILE, MISSED_HEARTBEATS, REMOTE_PREFIX, WORKERS_FOLDER, died
from attune.server.db.database import Database
from attune.server.db.transaction import ReadTx, WriteTx
from attune.server.engine.lifecycle.reports import Reports
from attune.server.engine.queue import store as queue_store
from attune.server.engine.queue.store import UnstartedAssignment
from attune.server.engine.workers import release, store

log = logging.getLogger(__name__)

_TICK_SECONDS = 0.5
_LONGEST_UNSTARTED_SECONDS = 10
_UNRESPONSIVE = "It does not start the work that it is given."


class _Heartbeat(NamedTuple):
    instance_id: str
    time: str


class Rescuer:
    """Gives up a worker that is dead, as its lock file proves, or that has missed its heartbeats.

    It measures time by counting its own ticks, and starts again after any sign of an outage. So neither a clock that is
    set, nor its own suspension, nor a database that was away makes it give up a healthy worker.
    """

    def __init__(self, database: Database, reports: Reports, settings: Settings) -> None:
        self._database = database
        self._reports = reports
        self._settings = settings
        self._seconds_since: dict[_Heartbeat, float] = {}
        self._seconds_unstarted: dict[UnstartedAssignment, float] = {}
        self._known_outage_count = 0

    def loop(self) -> Loop:
        return Loop("Looking for lost workers", self._tick, _TICK_SECONDS, waits_first=True)

    async def catch_up(self) -> None:
        """Checks the workers once, and also recovers the dead ones in this home that the database no longer knows."""
        await self._check_workers()
        for directory in (self._settings.home / WORKERS_FOLDER).glob("[!.]*"):
            # What a remote worker has left is for its server, and its next start delivers that.
            if not directory.name.startswith(REMOTE_PREFIX) and not worker_directory.is_occupied(directory):
                await self._recover(directory, name="")

    async def _tick(self) -> None:
        try:
            await self._check_workers()
        except OSError as error:
            log.warning("Could not look for lost workers: %s", error)

    async def _check_workers(self) -> None:
        instances, unstarted = await self._database.read_one_statement(_instances_and_unstarted)
        if self._has_been_an_outage():
            self._known_outage_count = self._database.outage_count
            self._seconds_since = {}
            self._seconds_unstarted = {}
        services = []
        for instance in instances:
            if self._is_dead(instance):
                await self._recover(Path(instance.directory), instance.name)
            # A temporary worker is a user's own command, which Ctrl+Z may suspend for as long as they like.
            elif not instance.temporary:
                services.append(instance)
        self._count_tick(services, unstarted)
        slow_ids = {
            assignment.instance_id
            for assignment, seconds in self._seconds_unstarted.items()
            if seconds > _LONGEST_UNSTARTED_SECONDS
        }
        for instance in services:
            silence = self._seconds_since[_Heartbeat(instance.id, instance.last_heartbeat)]
            is_slow = instance.id in slow_ids
            # This writes even while there is nothing to change yet. If the worker's heartbeat is only waiting for a
            # lock, then so does this write, and no more ticks are counted against the worker.
            if silence > instance.heartbeat_interval or is_slow:
                await self._database.write(self._give_up_or_pause, instance, silence, is_slow)

    def _count_tick(self, instances: list[WorkerInstance], unstarted: list[UnstartedAssignment]) -> None:
        heartbeats = [_Heartbeat(instance.id, instance.last_heartbeat) for instance in instances]
        earlier = self._seconds_since
        self._seconds_since = {beat: earlier[beat] + _TICK_SECONDS if beat in earlier else 0 for beat in heartbeats}
        self._seconds_unstarted = {
            assignment: self._seconds_unstarted.get(assignment, 0) + _TICK_SECONDS for assignment in unstarted
        }

    def _give_up_or_pause(self, tx: WriteTx, worker: WorkerInstance, silence: float, is_slow: bool) -> None:
        if self._has_been_an_outage():
            return
        if silence > MISSED_HEARTBEATS * worker.heartbeat_interval:
            reason = f"Its worker, {worker.name}, missed {MISSED_HEARTBEATS} heartbeats."
            if release.retire_worker(tx, worker.id, reason, lost=True, heartbeat=worker.last_heartbeat):
                log.warning("The worker %s missed %d heartbeats, and is given up.", worker.name, MISSED_HEARTBEATS)
        elif is_slow:
            store.pause_worker(tx, worker.id, stalled=_UNRESPONSIVE)

    def _has_been_an_outage(self) -> bool:
        return self._known_outage_count != self._database.outage_count

    def _is_dead(self, worker: WorkerInstance) -> bool:
        """Returns whether nobody holds a worker's lock. In a cluster, a missing lock may be on another machine."""
        if worker.id.startswith(REMOTE_PREFIX):
            return False
        lock = Path(worker.directory, LOCK_FILE)
        with suppress(PermissionError):
            # The order matters: a worker that shuts down removes its lock file before it unlocks that.
            return not home_files.is_locked(lock) and (lock.exists() or not self._settings.is_cluster)
        return False

    async def _recover(self, directory: Path, name: str) -> None:
        """Stores the outcomes that a dead worker has left in its directory, and abandons its other executions."""
        instance_id = directory.name
        retire = partial(self._database.write, release.retire_worker, instance_id, died(name), lost=True)
        await worker_directory.recover_dead_worker(directory, partial(self._reports.take, instance_id), retire)


def _instances_and_unstarted(tx: ReadTx) -> tuple[list[WorkerInstance], list[UnstartedAssignment]]:
    instances = store.instances(tx)
    if not any(instance.load for instance in instances):
        return instances, []
    return instances, queue_store.unstarted_assignments(tx)
