"""Runs a server or a worker until SIGTERM or SIGINT. A second signal stops the running actions at once."""

import asyncio
import logging
import signal
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from typing import Generic, Protocol, TypeVar

import uvloop

from attune.common import allocator, descriptors
from attune.common.background.tasks import Tasks
from attune.telemetry import tracing
from attune.worker.worker import Worker

log = logging.getLogger(__name__)

# A port may hold a quarter as many connections, and the usual limit is 1,024.
_DESCRIPTORS = 65536
# A start that takes longer is waiting for its database, and should be able to say so on /readyz.
_USUAL_START_SECONDS = 3


class Process(Protocol):
    """What `Application` and `RemoteApplication` have in common."""

    tasks: Tasks

    @property
    def worker(self) -> Worker | None: ...

    async def check_readiness(self) -> None: ...

    def running(self) -> AbstractAsyncContextManager[None]: ...

    def start_maintenance(self) -> None: ...


P = TypeVar("P", bound=Process)


def run_until_stopped(
    name: str,
    assembling: AbstractAsyncContextManager[P],
    serve_http: Callable[[P], AbstractAsyncContextManager[None]],
    on_ready: Callable[[P], Awaitable[None]],
) -> None:
    """Runs a process and its HTTP server. `name` is what its traces call it."""

    async def main() -> None:
        async with assembling as process:
            await _Lifetime(process).run(serve_http, on_ready)

    descriptors.raise_limit_to(_DESCRIPTORS)
    allocator.limit_unused_memory()
    with tracing.exporting(name):
        uvloop.run(main())


class _Lifetime(Generic[P]):
    def __init__(self, process: P) -> None:
        self._process = process
        self._is_ready = asyncio.Event()
        self._is_stopping = asyncio.Event()
        self._task = process.tasks.start(self._run_process())

    async def run(
        self, serve_http: Callable[[P], AbstractAsyncContextManager[None]], on_ready: Callable[[P], Awaitable[None]]
    ) -> None:
        for signal_number in signal.SIGTERM, signal.SIGINT:
            asyncio.get_running_loop().add_signal_handler(signal_number, self._on_signal)
        await self._wait_until_ready(_USUAL_START_SECONDS)
        # The HTTP server outlives the worker, so that followers see how the last executions end.
        async with serve_http(self._process):
            if await self._wait_until_ready(None):
                await on_ready(self._process)
            await asyncio.wait([self._task])

    async def _run_process(self) -> None:
        async with self._process.running():
            self._process.start_maintenance()
            self._is_ready.set()
            await self._is_stopping.wait()
            log.info("Shutting down.")

    def _on_signal(self) -> None:
        if not self._is_ready.is_set():
            self._task.cancel()
        elif self._is_stopping.is_set() and self._process.worker:
            self._process.worker.stop_all()
        self._is_stopping.set()

    async def _wait_until_ready(self, seconds: float | None) -> bool:
        """Returns whether the process is ready, as soon as it is, has ended, or has taken that long."""
        becomes_ready = asyncio.ensure_future(self._is_ready.wait())
        await asyncio.wait([becomes_ready, self._task], timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
        becomes_ready.cancel()
        return self._is_ready.is_set()
