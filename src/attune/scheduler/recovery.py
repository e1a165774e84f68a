"""Ends the records of workers that are gone, so that nothing stays `running` without one."""

import asyncio
import time
from collections.abc import Callable
from pathlib import Path

from attune import home
from attune.bus import Bus
from attune.isolation.strays import INCARNATION_VARIABLE, kill_strays
from attune.isolation.workspace import remove_tree
from attune.model.loops import outlasting_outages
from attune.model.worker import LOCK_FILE
from attune.store import transitions, workers
from attune.store.database import Database

_TICK_SECONDS = 0.5
_MISSED_HEARTBEATS = 3


class Recovery:
    def __init__(self, database: Database, wakeups: Bus, clock: Callable[[], float] = time.monotonic) -> None:
        self._database = database
        self._bus = wakeups
        self._clock = clock
        # Each one's last heartbeat, and when we first saw it. Silence is timed on our own clock, from our
        # own start, so neither a clock that is set nor an outage of the database condemns a healthy worker.
        self._heard: dict[str, tuple[str, float]] = {}
        self._last_look = clock()

    async def run(self) -> None:
        while True:
            await asyncio.sleep(_TICK_SECONDS)
            with outlasting_outages("Looking for lost workers"):
                await self.look()

    async def look(self) -> None:
        incarnations = await self._database.read(workers.incarnations)
        moment, heard = self._clock(), self._heard
        # If we were frozen or cut off ourselves, the silence was ours.
        if moment - self._last_look > 10 * _TICK_SECONDS:
            heard = {}
        self._last_look, self._heard = moment, {}
        for each in incarnations:
            beat, since = heard.get(each.id, (None, moment))
            self._heard[each.id] = each.last_heartbeat, since if beat == each.last_heartbeat else moment
            silence = moment - self._heard[each.id][1]
            if not home.is_locked(Path(each.directory, LOCK_FILE)):
                # First, so that no record says `abandoned` while a process of it lives.
                await asyncio.to_thread(_clear_away, each)
                await self._give_up(each, f"Its worker, {each.name}, died before it finished.")
            # A temporary one is a user's own command, which Ctrl+Z may hold for as long as they like.
            elif not each.temporary and silence > _MISSED_HEARTBEATS * each.heartbeat_interval:
                await self._give_up(each, f"Its worker, {each.name}, missed {_MISSED_HEARTBEATS} heartbeats.")

    async def _give_up(self, lost: workers.Incarnation, reason: str) -> None:
        await self._database.write(transitions.retire_worker, lost.id, reason)
        self._bus.ring_all()


def _clear_away(dead: workers.Incarnation) -> None:
    kill_strays(INCARNATION_VARIABLE, dead.id)
    remove_tree(dead.directory)
