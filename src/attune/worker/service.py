"""A worker's life: it registers, keeps its heartbeat, takes work, and shuts down in order."""

import asyncio
import logging
import os
import uuid
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress

from attune import home
from attune.config import Settings
from attune.guest.removal import remove_tree
from attune.isolation.host import Host
from attune.isolation.workspace import Workspaces
from attune.model.errors import RefusedError
from attune.model.execution import Outcome, cancelled_outcome
from attune.model.loops import background_tasks, outlasting_outages
from attune.model.worker import LOCK_FILE, WORKERS_FOLDER, Assignment, Registration, shut_down
from attune.runtimes.registry import Registry
from attune.worker.executor import Equipment, Executor
from attune.worker.link import Link
from attune.worker.pack_cache import PackCache

log = logging.getLogger(__name__)

# After its actions are stopped, how long a worker that is shutting down tries to record them.
_LAST_REPORTS_SECONDS = 30


class Worker:
    def __init__(self, settings: Settings, link: Link, temporary: bool) -> None:
        self.incarnation = uuid.uuid4().hex[:16]
        self.runtimes: dict[str, str | None] = {}
        """Each with the reason why it cannot be used here, if there is one."""
        self._settings = settings
        self._link = link
        self._temporary = temporary
        self._directory = settings.home / WORKERS_FOLDER / self.incarnation
        self._executors: dict[int, Executor] = {}
        self._taking_work = True
        self._idle = asyncio.Event()
        self._idle.set()

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Leaving the block finishes what is in flight, within `shutdown_grace`."""
        async with AsyncExitStack() as stack:
            self._equipment = await self._equip(stack)
            await self._link.register(self._registration())
            stack.push_async_callback(self._deregister)
            async with background_tasks() as self._tasks:
                for loop in self._beat(), self._link.take_work(self._begin), self._obey_stops():
                    self._tasks.start(loop)
                yield
                await self._drain()

    def stop_all(self) -> None:
        reason = shut_down(self._settings.worker.name)
        for executor in self._executors.values():
            executor.stop(Outcome(stopped="abandoned", error=reason))

    async def _equip(self, stack: AsyncExitStack) -> Equipment:
        settings = self._settings
        try:
            self._directory.mkdir(0o700, parents=True)
            stack.callback(remove_tree, self._directory)
            # No child inherits it, so it is free exactly when this process is dead.
            lock = home.take_lock(self._directory / LOCK_FILE)
            assert lock is not None
            stack.callback(os.close, lock)
            (settings.artifacts_dir / settings.worker.name).mkdir(0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise RefusedError(f"The worker cannot write to {error.filename}: {error.strerror}.") from None
        host = Host(
            self._directory,
            self.incarnation,
            settings.limits,
            settings.worker.kill_grace,
            settings.worker.passthrough_env,
        )
        stack.push_async_callback(host.close)
        registry = Registry()
        await registry.setup()
        stack.push_async_callback(registry.cleanup)
        self.runtimes = await registry.survey()
        packs = PackCache(settings.home / "packs", self._link)
        return Equipment(settings, self._link, registry, host, packs, Workspaces(str(self._directory)))

    def _registration(self) -> Registration:
        worker = self._settings.worker
        return Registration(
            name=worker.name,
            incarnation=self.incarnation,
            temporary=self._temporary,
            directory=str(self._directory),
            worker_type=worker.worker_type,
            runtime_id=worker.runtime_id,
            host=worker.host,
            port=worker.port,
            runtimes=[name for name, problem in self.runtimes.items() if not problem],
            labels=worker.labels,
            slots=worker.max_concurrent_tasks,
            heartbeat_interval=worker.heartbeat_interval,
        )

    async def _beat(self) -> None:
        while True:
            await asyncio.sleep(self._settings.worker.heartbeat_interval)
            with outlasting_outages("The heartbeat"):
                if not await self._link.heartbeat() and self._taking_work:
                    log.warning("This worker was given up as lost, and is registering again.")
                    await self._link.register(self._registration())

    def _begin(self, assignment: Assignment) -> None:
        executor = self._executors[assignment.id] = Executor(assignment, self._equipment)
        self._idle.clear()
        self._tasks.start(self._execute(assignment.id, executor))

    async def _execute(self, execution_id: int, executor: Executor) -> None:
        try:
            await executor.execute()
        finally:
            del self._executors[execution_id]
            if not self._executors:
                self._idle.set()

    async def _obey_stops(self) -> None:
        async for _ in self._link.stop_signals():
            held = dict(self._executors)
            with outlasting_outages("Looking for cancelled executions"):
                running = await self._link.running() if held else {}
                for execution_id, executor in held.items():
                    if execution_id not in running:
                        executor.stop(Outcome(stopped="abandoned", error="Its worker had been given up as lost."))
                    elif user := running[execution_id]:
                        executor.stop(cancelled_outcome(user))

    async def _drain(self) -> None:
        self._taking_work = False
        with outlasting_outages("Handing back work"):
            await self._link.withdraw()
        if self._executors:
            grace = 0 if self._temporary else self._settings.worker.shutdown_grace
            if grace:
                log.info("Waiting up to %g s for %d running execution(s).", grace, len(self._executors))
            await self._until_idle(grace)
            self.stop_all()
            await self._until_idle(self._settings.worker.kill_grace + _LAST_REPORTS_SECONDS)

    async def _until_idle(self, seconds: float) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._idle.wait()

    async def _deregister(self) -> None:
        # Failing that, the next start finds our lock free and does the same.
        with outlasting_outages("Deregistering"):
            await self._link.deregister()
