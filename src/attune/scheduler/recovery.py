"""Ends the records of workers that are gone, so that nothing stays `running` without one."""

import asyncio
import logging
from pathlib import Path

from sqlalchemy import Connection

from attune import home
from attune.bus import Bus
from attune.guest.removal import remove_tree
from attune.isolation.strays import INCARNATION_VARIABLE, kill_strays
from attune.model.loops import outlasting_outages
from attune.model.worker import LOCK_FILE
from attune.store import transitions, workers
from attune.store.database import Database

log = logging.getLogger(__name__)

_TICK_SECONDS = 0.5
_MISSED_HEARTBEATS = 3


class Recovery:
    def __init__(self, database: Database, wakeups: Bus) -> None:
        self._database = database
        self._bus = wakeups
        # By incarnation and last heartbeat. Silence is counted in our own ticks, and only while the database takes
        # writes, so a clock that is set, our own suspension or an outage condemns no healthy worker.
        self._silences: dict[tuple[str, str], float] = {}

    async def run(self) -> None:
        while True:
            await asyncio.sleep(_TICK_SECONDS)
            try:
                with outlasting_outages("Looking for lost workers"):
                    await self.look()
            except OSError as error:
                log.warning("Could not look for lost workers: %s", error)

    async def look(self) -> None:
        incarnations = await self._database.read(workers.incarnations)
        silences = {}
        for each in incarnations:
            if not home.is_locked(Path(each.directory, LOCK_FILE)):
                # First, so that a record says `abandoned` only once its processes are gone.
                await asyncio.to_thread(_clear_away, each)
                reason = f"Its worker, {each.name}, died before it finished."
                await self._database.write(transitions.retire_worker, each.id, reason)
                self._bus.ring_all()
            # A temporary one is a user's own command, which Ctrl+Z may hold for as long as they like.
            elif not each.temporary:
                key = each.id, each.last_heartbeat
                silences[key] = silence = self._silences.get(key, -_TICK_SECONDS) + _TICK_SECONDS
                if silence > each.heartbeat_interval and await self._database.write(_judge, each, silence):
                    self._bus.ring_all()
        self._silences = silences


def _judge(connection: Connection, late: workers.Incarnation, silence: float) -> bool:
    """Returns whether it was given up. Its heartbeat may have been waiting for the same lock as we were."""
    beats = {each.id: each.last_heartbeat for each in workers.incarnations(connection)}
    lost = silence > _MISSED_HEARTBEATS * late.heartbeat_interval and beats.get(late.id) == late.last_heartbeat
    if lost:
        reason = f"Its worker, {late.name}, missed {_MISSED_HEARTBEATS} heartbeats."
        transitions.retire_worker(connection, late.id, reason)
    return lost


def _clear_away(dead: workers.Incarnation) -> None:
    kill_strays(INCARNATION_VARIABLE, dead.id)
    remove_tree(dead.directory)
