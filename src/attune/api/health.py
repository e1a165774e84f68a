"""What a load balancer or a probe asks, of a server or of a worker. Its health needs no token."""

from collections.abc import Awaitable, Callable
from typing import Any

from fastapi import FastAPI, Request, Response

from attune.api import shapes
from attune.api.plumbing import described, identify, problem, reply
from attune.model.caller import Right
from attune.model.errors import AttuneError, ForbiddenError
from attune.service.facade import Service
from attune.worker.service import Vitals

_ABOUT = "A token is for one environment. The server's own names one in the header `Attune-Environment`."
_OK = described(shapes.having(status=shapes.TEXT))


def create(check_readiness: Callable[[], Awaitable[None]]) -> FastAPI:
    # The stock documentation pages load their scripts from the internet.
    options: dict[str, Any] = {"docs_url": None, "redoc_url": None, "redirect_slashes": False}
    # FastAPI's own would record addresses and bodies, which hold secrets.
    options["telemetry"] = dict.fromkeys(("tracing", "metrics", "logs", "auto_configure"), False)
    application = FastAPI(title="Attune", version="1", description=_ABOUT, **options)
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


def add_metrics(application: FastAPI, vitals: Callable[[], Vitals | None], service: Service | None = None) -> None:
    """A server's say who runs what, so beyond its own machine they take a token, and are that one's environment's."""

    @application.get("/metrics", **described(shapes.TEXT, gives_as="text/plain"))
    async def scrape(request: Request) -> Response:
        """In Prometheus's format. From another machine, a server wants a viewer's token."""
        from attune.api import metrics

        if service is None:
            return metrics.reply(None, vitals())
        caller = None
        if (token := request.headers.get("authorization", "").partition(" ")[2]) or not _is_local(request):
            (caller := await identify(request, token)).require(Right.LOOK)
            if caller.parent:
                raise ForbiddenError("An action's token cannot read the metrics.")
        confined = caller if caller and not caller.has(Right.OWN) else None
        # The server's own worker is of one environment.
        return metrics.reply(await service.statistics.totals(confined), None if confined else vitals())


def _is_local(request: Request) -> bool:
    is_forwarded = any(name in request.headers for name in ("forwarded", "x-forwarded-for", "x-real-ip"))
    return not is_forwarded and request.client is not None and request.client.host in ("127.0.0.1", "::1")
