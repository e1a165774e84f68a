"""Serves the application on a socket. Uvicorn's own loop wakes ten times a second and sleeps at exit; this does not."""

import asyncio
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from starlette.types import ASGIApp

from attune.model.errors import RefusedError

_LAST_REPLIES_SECONDS = 2


def bind(host: str, port: int, setting: str) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        cause = str(error.strerror).partition(" (while")[0]
        raise RefusedError(f"Cannot listen on {host}, port {port}: {cause}. Change {setting}.") from None


@asynccontextmanager
async def serving(application: ASGIApp, listener: socket.socket) -> AsyncIterator[None]:
    # A worker with no port does without it.
    import uvicorn

    config = uvicorn.Config(
        application,
        http="httptools",
        ws="none",
        lifespan="off",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        # Longer than clients keep an idle connection, or one could send a request as we close it.
        timeout_keep_alive=75,
    )
    config.load()
    server = uvicorn.Server(config)
    server.lifespan = config.lifespan_class(config)
    await server.startup(sockets=[listener])
    try:
        yield
    finally:
        for each in server.servers:
            each.close()
        state = server.server_state
        for connection in list(state.connections):
            connection.shutdown()
        if state.tasks:
            _, slow = await asyncio.wait(state.tasks, timeout=_LAST_REPLIES_SECONDS)
            for task in slow:
                task.cancel()
