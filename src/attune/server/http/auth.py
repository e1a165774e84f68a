"""Identifies who is calling. A route states the right that it needs by the annotation of its `ctx` parameter."""

import hmac
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial
from typing import Annotated
from urllib.parse import unquote

from fastapi import Depends, Request, params
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from attune.common.errors import (
    ForbiddenError,
    RefusedError,
    UnauthorisedError,
)
from attune.crypto import action_tokens
from attune.model.principal import DEFAULT_ENVIRONMENT, ENVIRONMENT_HEADER, Owner, Principal, Right
from attune.model.rules.stackstorm import TOKEN_NAMES
from attune.server.http.context import RequestContext
from attune.server.services import Services
from attune.server.tokens.service import hash_of

_bearer = HTTPBearer(auto_error=False)


async def identify(request: Request, token: str) -> Principal:
    """Returns the principal of the owner's token, of a running action's, or of a stored one."""
    services: Services = request.app.state.services
    owner: Owner | None = request.app.state.owner
    # The audit trail leaves out the refusal of a request that has brought no token.
    request.state.has_token = bool(token)
    environment_name = unquote(request.headers.get(ENVIRONMENT_HEADER, ""))
    if owner and hmac.compare_digest(token.encode(), owner.token.encode()):
        return owner.principal_in(await services.environments.named(environment_name or DEFAULT_ENVIRONMENT))
    execution_id = action_tokens.execution_named_in(token)
    if execution_id is not None:
        principal = await services.tokens.principal_of_action(token, execution_id)
    elif owner:
        principal = await services.tokens.principal_with_hash(hash_of(token), environment_name)
    else:
        raise UnauthorisedError("This address is only for the actions that run on this worker.")
    # The audit trail names the caller of a request that is refused, from here on.
    request.state.principal = principal
    if environment_name not in ("", principal.environment.name):
        environments = await services.environments.list_all(principal) if principal.has(Right.LOOK) else []
        names = [environment["name"] for environment in environments] or [principal.environment.name]
        raise ForbiddenError(f"This token is for the environment {' or '.join(names)}, and no other.")
    return principal


def _needing(right: Right | None) -> Callable[..., Awaitable[RequestContext]]:
    """Returns a dependency that refuses a caller without the right, before the body is read."""

    async def authorise(
        request: Request, credentials: Annotated[HTTPAuthorizationCredentials | None, Depends(_bearer)]
    ) -> RequestContext:
        if credentials is None:
            raise UnauthorisedError(
                "This needs a token, as `Authorization: Bearer`. Set ATTUNE_TOKEN to one from `attune token create`, or"
                " to that in admin.token, in the server's home. If the server has single sign-on, run `attune login`."
            )
        token = credentials.credentials
        return await admit(request, token, partial(identify, request, token), right)

    return authorise


_needing_to_run = _needing(Right.RUN)


async def authorise_operator(request: Request) -> RequestContext:
    """Does what the annotation `Operator` does, for a route that works out its own arguments."""
    return await _needing_to_run(request, await _bearer(request))


async def _authorise_as_stackstorm_does(
    request: Request, credentials: Annotated[HTTPAuthorizationCredentials | None, Depends(_bearer)]
) -> RequestContext:
    """Takes the token from any of the places where a sender that was set up for StackStorm puts it."""
    tokens = [place.get(name) for place in (request.headers, request.query_params) for name in TOKEN_NAMES]
    token = next(
        filter(None, [*tokens, credentials and credentials.credentials, request.cookies.get("auth-token")]), ""
    )
    if not token:
        raise UnauthorisedError(
            "This needs a token from `attune token create --grant events`, as the header or the query parameter"
            " St2-Api-Key or X-Auth-Token, or as `Authorization: Bearer`."
        )
    return await admit(request, token, partial(identify, request, token), Right.SEND_EVENTS)


async def admit(
    request: Request, token: str, identify_caller: Callable[[], Awaitable[Principal]], right: Right | None
) -> RequestContext:
    """Identifies the caller, checks the right, and returns the request's context. The console uses it too."""
    # The audit trail names the caller of a request that is refused.
    principal = request.state.principal = await identify_caller()
    request.state.connection.admit()
    if right:
        principal.require(right)
    if "\0" in request.scope["path"] or b"%00" in request.scope["query_string"]:
        raise RefusedError("A name or a filter holds a NUL character.")
    return RequestContext(request.app.state.services, principal, request, token, identify_caller)


def in_turn(authorise: Callable[..., Awaitable[RequestContext]]) -> params.Depends:
    """Returns a dependency that runs a route in a turn of its caller's, since any number of clients may poll it."""

    async def take_turn(ctx: Annotated[RequestContext, Depends(authorise)]) -> AsyncIterator[RequestContext]:
        async with ctx.services.pacer.turn(ctx.principal.user):
            yield ctx

    return params.Depends(take_turn, scope="function")


Anyone = Annotated[RequestContext, Depends(_needing(None))]
Viewer = Annotated[RequestContext, in_turn(_needing(Right.LOOK))]
Operator = Annotated[RequestContext, Depends(_needing_to_run)]
CodeSender = Annotated[RequestContext, Depends(_needing(Right.SEND_CODE))]
Installer = Annotated[RequestContext, Depends(_needing(Right.INSTALL))]
EventSender = Annotated[RequestContext, Depends(_needing(Right.SEND_EVENTS))]
StackStormSender = Annotated[RequestContext, Depends(_authorise_as_stackstorm_does)]
Admin = Annotated[RequestContext, Depends(_needing(Right.ADMINISTER))]
HomeOwner = Annotated[RequestContext, Depends(_needing(Right.OWN))]
RemoteWorker = Annotated[RequestContext, Depends(_needing(Right.WORK))]
