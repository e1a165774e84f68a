"""Builds the parts from the settings: as a server, or inside a command that has none to talk to."""

import asyncio
import logging
import os
import resource
import signal
import socket
import threading
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import Future
from contextlib import AsyncExitStack, asynccontextmanager, closing, contextmanager, suppress
from dataclasses import dataclass
from typing import Literal

import uvloop

from attune import home
from attune.api import application, listener
from attune.api.plumbing import Admin
from attune.bus import Bus
from attune.config import Settings
from attune.links.assignments import Assignments
from attune.links.direct import DirectLink
from attune.model.caller import DEFAULT_ENVIRONMENT, local_user
from attune.model.errors import RefusedError
from attune.model.loops import Tasks, background_tasks
from attune.scheduler.placement import place_for_ever
from attune.scheduler.recovery import Recovery
from attune.scheduler.upkeep import Upkeep
from attune.service.executions import Reservation
from attune.service.facade import Service
from attune.store.database import Database
from attune.store.sqlite import between_turns
from attune.worker.service import Worker

log = logging.getLogger(__name__)

_DESCRIPTORS = 16384


@dataclass
class Parts:
    service: Service
    upkeep: Upkeep
    worker: Worker | None
    tasks: Tasks


@asynccontextmanager
async def assemble(
    settings: Settings,
    worker_kind: Literal["resident", "temporary"] | None,
    door: tuple[socket.socket, str],
    is_server: bool = False,
) -> AsyncIterator[Parts]:
    """`door` is where the API listens, and its token. A background loop that dies ends the block."""
    if settings.message_queue.url:
        raise RefusedError("message_queue.url is set, but this release runs on one machine, with no broker.")
    wakeups = Bus()
    with closing(Database(settings, wakeups.ring_all)) as database:
        async with background_tasks() as tasks, AsyncExitStack() as stack:
            service = Service(database, wakeups, settings)
            if worker_kind or is_server:
                # With the wrong key it would take work that it cannot do, and store what nobody can read.
                await database.read(service.vault.ring_if_any)
            recovery = Recovery(database, wakeups)
            # Before the first request, so that no answer shows a dead worker's execution as running.
            await recovery.look()
            tasks.start(recovery.run())
            link = None
            if worker_kind:
                environment = await service.environment(DEFAULT_ENVIRONMENT)
                assignments = Assignments(service.vault, environment.id, settings.artifacts.encrypt)
                link = DirectLink(database, wakeups, environment, assignments)
            if worker_kind or is_server:
                tasks.start(place_for_ever(database, wakeups, link))
            # The API outlives the worker, so that followers see how the last executions end.
            api = await stack.enter_async_context(AsyncExitStack())
            stack.callback(wakeups.close)
            worker = None
            if link:
                worker = Worker(settings, link, temporary=worker_kind == "temporary")
                await stack.enter_async_context(worker.running())
                if worker_kind == "temporary":
                    service.executions.reservation = Reservation(worker.incarnation, worker.runtimes)
            routes = application.create(service, Admin(local_user(), door[1]))
            await api.enter_async_context(listener.serving(routes, door[0]))
            yield Parts(service, Upkeep(service.retention, service.rotation, settings.home), worker, tasks)


def _suspend_between_writes(number: int, _: object) -> None:
    """Ctrl+Z in the middle of a commit would hold up every other process on the home."""
    with between_turns:
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)
        signal.signal(number, _suspend_between_writes)


def serve(settings: Settings, host: str, port: int, with_worker: bool, on_ready: Callable[[str], None]) -> None:
    """Until SIGTERM or SIGINT. A second one stops the running actions without waiting for them."""
    home.create(settings.home)
    claim = home.claim_server(settings.home)
    signal.signal(signal.SIGTSTP, _suspend_between_writes)
    # Each running action takes seven descriptors, and the usual limit is 1,024.
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, _DESCRIPTORS)), hard))
    door = listener.bind(host, port), home.admin_token(settings.home)
    reachable = {"0.0.0.0": "127.0.0.1", "": "127.0.0.1", "::": "::1"}.get(host, host)
    url = f"http://{f'[{reachable}]' if ':' in reachable else reachable}:{door[0].getsockname()[1]}"

    async def main() -> None:
        stopping = asyncio.Event()
        worker: Worker | None = None

        def on_signal() -> None:
            if stopping.is_set() and worker:
                worker.stop_all()
            stopping.set()

        for number in signal.SIGTERM, signal.SIGINT:
            asyncio.get_running_loop().add_signal_handler(number, on_signal)
        async with assemble(settings, "resident" if with_worker else None, door, is_server=True) as parts:
            worker = parts.worker
            parts.tasks.start(parts.upkeep.run())
            home.announce_server(claim, url)
            on_ready(url)
            await stopping.wait()
            log.info("Shutting down.")

    uvloop.run(main())


@contextmanager
def embedded(settings: Settings, with_worker: bool) -> Iterator[tuple[str, str]]:
    """Runs the app on a thread, and gives its Unix socket and a token for it. Neither is ever in a file."""
    home.create(settings.home)
    signal.signal(signal.SIGTSTP, _suspend_between_writes)
    # An abstract name, since a home's path can be too long for a socket, and a killed command would leave a file.
    address, token = f"\0attune-{os.urandom(12).hex()}", os.urandom(24).hex()
    door = socket.create_server(address, family=socket.AF_UNIX)
    started: Future[Callable[[], object]] = Future()

    async def main() -> None:
        stopping, loop = asyncio.Event(), asyncio.get_running_loop()
        async with assemble(settings, "temporary" if with_worker else None, (door, token)) as parts:
            if with_worker:
                await parts.upkeep.sweep_if_due()
            started.set_result(lambda: loop.call_soon_threadsafe(stopping.set))
            await stopping.wait()

    def run() -> None:
        try:
            uvloop.run(main())
        except Exception as error:
            if started.done():
                raise
            started.set_exception(error)

    thread = threading.Thread(target=run, name="attune-app", daemon=True)
    thread.start()
    stop = started.result()
    try:
        yield address, token
    finally:
        # Its loop is closed if it has failed.
        with suppress(RuntimeError):
            stop()
        thread.join()
