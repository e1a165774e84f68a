"""What a load balancer or a probe asks, of a server or of a worker. It needs no token."""

from collections.abc import Awaitable, Callable
from typing import Any

from fastapi import FastAPI, Response

from attune.api import shapes
from attune.api.plumbing import described, problem, reply
from attune.model.errors import AttuneError

_ABOUT = "A token is for one environment. The server's own names one in the header `Attune-Environment`."
_OK = described(shapes.having(status=shapes.TEXT))


def create(check_readiness: Callable[[], Awaitable[None]]) -> FastAPI:
    # The stock documentation pages load their scripts from the internet.
    application = FastAPI(
        title="Attune", version="1", description=_ABOUT, docs_url=None, redoc_url=None, redirect_slashes=False
    )
    generate = application.openapi

    def openapi() -> dict[str, Any]:
        document = generate()
        document.setdefault("components", {}).setdefault("schemas", {}).update(shapes.NAMED)
        return document

    application.openapi = openapi  # type: ignore[method-assign]

    @application.get("/healthz", **_OK)
    async def healthz() -> Response:
        """The process answers."""
        return reply({"status": "ok"})

    @application.get("/readyz", **_OK)
    async def readyz() -> Response:
        """So do its database and its broker. If not, a 503 says which."""
        try:
            await check_readiness()
        except AttuneError as error:
            return problem(error)
        return reply({"status": "ok"})

    return application
