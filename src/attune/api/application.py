from collections.abc import Awaitable, Callable
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from attune.api import catalog, datastore, executions, health, secrets, workers
from attune.api.plumbing import Admin, problem
from attune.model.errors import AttuneError, RefusedError
from attune.service.facade import Service


def create(service: Service, admin: Admin, check_readiness: Callable[[], Awaitable[None]]) -> FastAPI:
    application = health.create(check_readiness)
    application.state.service, application.state.admin = service, admin
    for router in executions.router, catalog.router, secrets.router, datastore.router, workers.router:
        application.include_router(router, prefix="/api/v1")
    for kind, explain in _EXPLANATIONS.items():
        application.add_exception_handler(kind, _answering_with(explain))
    return application


_EXPLANATIONS: dict[type[Exception], Callable[[Any], AttuneError]] = {
    AttuneError: lambda error: error,
    HTTPException: lambda error: RefusedError(f"{error.detail}. /openapi.json lists the routes.", error.status_code),
    RequestValidationError: lambda error: RefusedError(
        " ".join(f"{each['loc'][-1]}: {each['msg']}." for each in error.errors())
    ),
    ClientDisconnect: lambda _: RefusedError("The request was cut off.", 400),
    Exception: lambda error: AttuneError(f"The server failed with {type(error).__name__}. Its log has the details."),
}


def _answering_with(explain: Callable[[Any], AttuneError]) -> Callable[[Request, Exception], Awaitable[Response]]:
    async def answer(_: Request, error: Exception) -> Response:
        return problem(explain(error))

    return answer
