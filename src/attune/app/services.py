"""`attune serve` and `attune worker`: until SIGTERM or SIGINT. A second one stops the running actions at once."""

import asyncio
import logging
import resource
import signal
import socket
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, nullcontext

import uvloop

from attune import home
from attune.api import listener
from attune.app.assembly import Assembly, Role, assemble
from attune.config import Settings
from attune.model.caller import local_user
from attune.model.errors import RefusedError
from attune.store.sqlite import suspend_only_between_writes

log = logging.getLogger(__name__)

_DESCRIPTORS = 16384
# A start that takes longer is waiting for its database, and should be able to say so on /readyz.
_USUAL_START_SECONDS = 3

Front = Callable[[Assembly], AbstractAsyncContextManager[None]]


def serve(settings: Settings, host: str, port: int, with_worker: bool, on_ready: Callable[[str], None]) -> None:
    from attune.api import application
    from attune.api.plumbing import Admin

    home.create(settings.home)
    claim = home.claim_server(settings.home)
    door, admin = listener.bind(host, port, "--host or --port"), Admin(local_user(), home.admin_token(settings.home))
    url = _url(host, door)

    def front(assembly: Assembly) -> AbstractAsyncContextManager[None]:
        return listener.serving(application.create(assembly.service, admin, assembly.check_readiness), door)

    def announce() -> None:
        home.announce_server(claim, url, settings.database_place)
        on_ready(url)

    _run(settings, Role("server", with_worker), front, announce)


def work(settings: Settings, on_ready: Callable[[str | None], None]) -> None:
    """`on_ready` is told where its health is served, if it is."""
    home.create(settings.home)
    host, port = settings.server.host, settings.worker.port
    door = None if port is None else listener.bind(host, port, "server.host or worker.port")

    def front(assembly: Assembly) -> AbstractAsyncContextManager[None]:
        if door is None:
            return nullcontext()
        from attune.api import health

        return listener.serving(health.create(assembly.check_readiness), door)

    url = _url(host, door) if door else None
    _run(settings, Role("worker", True), front, lambda: on_ready(url))


def _url(host: str, door: socket.socket) -> str:
    reachable = {"0.0.0.0": "127.0.0.1", "": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://{f'[{reachable}]' if ':' in reachable else reachable}:{door.getsockname()[1]}"


def _run(settings: Settings, role: Role, front: Front, on_ready: Callable[[], None]) -> None:
    lacks_key = settings.database.is_postgres and not settings.security.encryption_key
    if role.has_worker and settings.artifacts.encrypt and lacks_key:
        raise RefusedError("On PostgreSQL, artifacts.encrypt needs security.encryption_key.")
    suspend_only_between_writes()
    # Each running action takes seven descriptors, and the usual limit is 1,024.
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, _DESCRIPTORS)), hard))
    uvloop.run(_live(settings, role, front, on_ready))


async def _live(settings: Settings, role: Role, front: Front, on_ready: Callable[[], None]) -> None:
    ready, stopping = asyncio.Event(), asyncio.Event()

    async def run_parts(assembly: Assembly) -> None:
        async with assembly.running():
            assembly.tasks.start(assembly.upkeep.run_on_own_disk() if assembly.only_works else assembly.upkeep.run())
            ready.set()
            await stopping.wait()
            log.info("Shutting down.")

    async with assemble(settings, role) as assembly, AsyncExitStack() as stack:
        parts = assembly.tasks.start(run_parts(assembly))

        def on_signal() -> None:
            if not ready.is_set():
                parts.cancel()
            elif stopping.is_set() and assembly.worker:
                assembly.worker.stop_all()
            stopping.set()

        async def is_ready(seconds: float | None) -> bool:
            waiting = asyncio.ensure_future(ready.wait())
            await asyncio.wait([waiting, parts], timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
            waiting.cancel()
            return ready.is_set()

        for number in signal.SIGTERM, signal.SIGINT:
            asyncio.get_running_loop().add_signal_handler(number, on_signal)
        await is_ready(_USUAL_START_SECONDS)
        # The API outlives the worker, so that followers see how the last executions end.
        await stack.enter_async_context(front(assembly))
        if await is_ready(None):
            on_ready()
        await asyncio.wait([parts])
