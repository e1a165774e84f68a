"""What all routes share: who is calling, bodies read within limits, and replies."""

import hmac
from dataclasses import dataclass
from http import HTTPStatus
from typing import Annotated, Any

from fastapi import Depends, Request, Response
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from attune.model import jsontext
from attune.model.action import Schema
from attune.model.caller import DEFAULT_ENVIRONMENT, ENVIRONMENT_HEADER, Caller
from attune.model.errors import AttuneError, RefusedError, TooLargeError, nearest, shorten
from attune.service.facade import Service

_bearer = HTTPBearer(auto_error=False)


@dataclass(frozen=True)
class Admin:
    user: str
    token: str


@dataclass(slots=True)
class Access:
    """A route reaches the service only through this, so none can forget to ask for a token."""

    service: Service
    caller: Caller
    request: Request

    def refuse_other_queries(self, known: set[str], noun: str = "query parameter") -> None:
        for name in self.request.query_params.keys() - known:
            raise RefusedError(f"There is no {noun} {shorten(name)!r}.{nearest(name, known)}")

    async def body(self, most: int, refusal: TooLargeError) -> bytes:
        declared = self.request.headers.get("content-length", "")
        if declared.isdigit() and int(declared) > most:
            raise refusal
        data = bytearray()
        async for chunk in self.request.stream():
            data += chunk
            if len(data) > most:
                raise refusal
        return bytes(data)

    async def json(self, envelope: int = 0, items: int = 1) -> Any:
        """`envelope` levels of nesting around the user's values are ours."""
        limits = self.service.limits
        # An escape can be six times the size of what it stands for. The exact size is checked once it is parsed.
        most = (6 if items == 1 else 16) * limits.parameters_size + 1024 * items + (1 << 20)
        data = await self.body(most, limits.exceeded("parameters_size", "The request"))
        try:
            return jsontext.parse(data.decode("utf-8-sig"), limits.depth, "The request", envelope)
        except ValueError as error:
            raise RefusedError(f"The request's body is not JSON: {error}", 400) from None


async def _authorise(
    request: Request, credentials: Annotated[HTTPAuthorizationCredentials | None, Depends(_bearer)]
) -> Access:
    service: Service = request.app.state.service
    admin: Admin = request.app.state.admin
    if credentials is None or not hmac.compare_digest(credentials.credentials.encode(), admin.token.encode()):
        cause = "The token is not this server's." if credentials else "This needs a token, as `Authorization: Bearer`."
        raise RefusedError(f"{cause} Set ATTUNE_TOKEN to the one in admin.token, in the server's home.", 401)
    environment = await service.environment(request.headers.get(ENVIRONMENT_HEADER, DEFAULT_ENVIRONMENT))
    return Access(service, Caller(admin.user, environment), request)


Authorised = Annotated[Access, Depends(_authorise)]


def reply(document: Any, status: int = 200) -> Response:
    return reply_text(jsontext.dump(document), status)


def reply_text(text: str, status: int = 200) -> Response:
    return Response(text, status, media_type="application/json")


def reply_list(items: list[Any]) -> Response:
    return reply({"items": items, "next": None})


def problem(error: AttuneError) -> Response:
    """An RFC 9457 problem document."""
    headers = {"WWW-Authenticate": "Bearer"} if error.status == HTTPStatus.UNAUTHORIZED else None
    return Response(jsontext.dump(error.as_problem()), error.status, headers, "application/problem+json")


def takes(schema: Schema, media_type: str = "application/json") -> dict[str, Any]:
    """Describes, for OpenAPI, a body that the route reads by itself."""
    return {"requestBody": {"required": True, "content": {media_type: {"schema": schema}}}}
