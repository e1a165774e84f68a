"""Runs a server's senders. A sender is a worker within the server that takes only one environment's `core.notify`.

So a notification needs none of the users' workers, and a notifier's URL never leaves a server. A sender starts when
there is something to send and stops when it has been idle for a while, so a server that sends nothing pays nothing.
"""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from attune.common.background.loops import Loop
from attune.common.background.tasks import Tasks, log_outage
from attune.common.errors import AttuneError
from attune.config import Settings
from attune.config.sections import WorkerSettings
from attune.model.workers.placement import SENDER, requirements_prefix
from attune.server.db import topics
from attune.server.db.database import Database
from attune.server.db.transaction import ReadTx
from attune.server.db.wakeups import Wakeups
from attune.server.engine.queue import lanes
from attune.server.leadership.service import Leadership
from attune.server.link.direct import DirectLink
from attune.server.services import Services
from attune.worker.worker import Worker

_INTERVAL_SECONDS = 2
_IDLE_SECONDS = 600
_SLOTS = 16
_SHUTDOWN_GRACE_SECONDS = 5


class Senders:
    """Starts a sender for each environment in which a notification waits."""

    def __init__(
        self, database: Database, wakeups: Wakeups, services: Services, settings: Settings, tasks: Callable[[], Tasks]
    ) -> None:
        self._database = database
        self._wakeups = wakeups
        self._services = services
        self._settings = settings
        self._tasks = tasks
        self._running: dict[int, asyncio.Task[None]] = {}
        self._is_stopping = asyncio.Event()

    def loop(self, leadership: Leadership) -> Loop:
        wakes_on = self._wakeups.listen(topics.events_for(SENDER))
        return Loop("Starting senders", self._tick, _INTERVAL_SECONDS, wakes_on, only_if=leadership.is_leader)

    async def stop(self) -> None:
        """Lets each sender finish what it is sending, and waits until all have stopped."""
        self._is_stopping.set()
        await asyncio.gather(*self._running.values())

    async def _tick(self) -> None:
        for environment_id in await self._database.read_one_statement(_environments_with_queued_notifications):
            if environment_id not in self._running and not self._is_stopping.is_set():
                self._running[environment_id] = self._tasks().start(self._run_sender(environment_id))

    async def _run_sender(self, environment_id: int) -> None:
        try:
            link = DirectLink(self._database, self._wakeups, None, self._services, self._settings.artifacts.encrypt)
            link.attach(await self._services.environments.with_id(environment_id), api_url=None)
            worker = Worker(_settings_of_a_sender(self._settings), link, temporary=False)
            async with worker.running():
                await self._wait_until_idle(worker)
        except (AttuneError, OSError) as error:
            log_outage("Starting a sender", error)
        finally:
            del self._running[environment_id]

    async def _wait_until_idle(self, worker: Worker) -> None:
        last_busy = time.monotonic()
        while time.monotonic() - last_busy < _IDLE_SECONDS and not self._is_stopping.is_set():
            with suppress(TimeoutError):
                await asyncio.wait_for(self._is_stopping.wait(), _INTERVAL_SECONDS)
            if worker.stats().busy:
                last_busy = time.monotonic()


def _environments_with_queued_notifications(tx: ReadTx) -> set[int]:
    return {lane.requirements.environment for lane in lanes.starting_with(tx, [requirements_prefix(SENDER)])}


def _settings_of_a_sender(settings: Settings) -> Settings:
    """Returns the settings without what confines users' actions, such as a sandbox. A sender runs no user's code."""
    worker = WorkerSettings(
        name=SENDER,
        host=settings.worker.host,
        max_concurrent_tasks=_SLOTS,
        heartbeat_interval=settings.worker.heartbeat_interval,
        shutdown_grace=_SHUTDOWN_GRACE_SECONDS,
        kill_grace=settings.worker.kill_grace,
        # Hiding files is not possible on every machine, and `attune notifier test` hides none either.
        privileged=["*"],
        passthrough_env=settings.worker.passthrough_env,
    )
    return replace(settings, worker=worker)
