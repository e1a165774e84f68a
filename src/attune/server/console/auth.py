"""Identifies a visitor by the session cookie, and checks that a form comes from one of the console's own pages.

A page states the right that it needs by the annotation of its `ctx` parameter, as a route of the API does.
"""

import hmac
from collections.abc import Awaitable, Callable
from functools import partial
from hashlib import sha256
from typing import Annotated
from urllib.parse import parse_qsl, urlsplit

from fastapi import Depends, Request, Response

from attune.common.errors import ForbiddenError, RefusedError, TooLargeError, UnauthorisedError
from attune.model.limits import MIB
from attune.model.principal import DEFAULT_ENVIRONMENT, Right
from attune.server.console.addresses import ElsewhereError, asked_for, environment_named_by, link_in
from attune.server.http.auth import admit, in_turn
from attune.server.http.bodies import read_body
from attune.server.http.context import RequestContext
from attune.server.sessions.service import SESSION_SECONDS

Form = dict[str, str]
"""The fields of a submitted form, by name."""

# A visitor with no session sends only a token.
_LARGEST_SIGN_IN_FORM = 16 * 1024
_MOST_FIELDS = 100_000


def session_key(request: Request) -> str:
    return request.cookies.get(cookie_name(request, "session"), "")


def set_session(request: Request, response: Response, key: str | None, is_https: bool = False) -> None:
    """Sets the session cookie, or removes it if `key` is None. `is_https` says that the browser is known to use TLS.

    It is SameSite=Lax, so that a link from an alert opens its page. That is safe because no GET changes anything.
    """
    # A proxy that ends TLS may not say so, but a browser names the origin of a form.
    origin_scheme = request.headers.get("origin", "").partition("://")[0]
    is_secure = is_https or "https" in (request.url.scheme, request.headers.get("x-forwarded-proto"), origin_scheme)
    seconds = SESSION_SECONDS if key else 0
    name = cookie_name(request, "session")
    response.set_cookie(name, key or "", seconds, secure=is_secure, httponly=True, samesite="lax")


def csrf_token(key: str) -> str:
    return signature(key, "csrf")


def signature(key: str, text: str) -> str:
    """Signs a text with a session's key."""
    return hmac.new(key.encode(errors="surrogateescape"), text.encode(errors="surrogateescape"), "sha256").hexdigest()


def _is_from_another_site(request: Request) -> bool:
    """Returns whether another origin sent the request. SameSite alone would let in another port of the same host."""
    site = request.headers.get("sec-fetch-site")
    if site is not None:
        return site != "same-origin"
    origin = request.headers.get("origin")
    if not origin:
        return False
    # An origin is a scheme, a host and a port. `urlsplit` would raise for a malformed one.
    if origin.partition("://")[2] == request.url.netloc:
        return False
    # A proxy may send the server's own address as the host.
    public = urlsplit(request.app.state.services.public_url or "")
    return not public.netloc or origin != f"{public.scheme}://{public.netloc}".lower()


async def form_of(request: Request) -> Form:
    """Reads a submitted form, and refuses one that another site has sent."""
    if _is_from_another_site(request):
        raise ForbiddenError("That form was sent by another site.")
    limits = request.app.state.services.limits
    has_session = hasattr(request.state, "ctx")
    # Percent escapes make a text three times its size.
    max_size = 3 * limits.parameters_size + MIB if has_session else _LARGEST_SIGN_IN_FORM
    data = await read_body(request, max_size, limits.exceeded("parameters_size", "The form"))
    if data.count(b"&") >= _MOST_FIELDS:
        raise TooLargeError(f"The form has more than {_MOST_FIELDS:,} fields.")
    pairs = parse_qsl(data.decode(errors="replace"), keep_blank_values=True)
    # A browser sends each line end of a text area as CRLF.
    return {name: value.replace("\r\n", "\n") for name, value in pairs}


def cookie_name(request: Request, subject: str) -> str:
    """Names a cookie after the public URL or else the port, or two servers on one host would share their cookies.

    Behind a proxy, the header `Host` may name each server of a cluster in turn.
    """
    if public_url := request.app.state.services.public_url:
        return f"attune_{subject}_{sha256(public_url.rstrip('/').encode()).hexdigest()[:8]}"
    port = request.headers.get("host", "").rpartition(":")[2]
    return f"attune_{subject}_{port}" if port.isascii() and port.isdigit() else f"attune_{subject}"


async def _require_the_environment_of_the_address(ctx: RequestContext) -> None:
    """Keeps a session that is for one environment from showing or changing it under the address of another."""
    request = ctx.request
    own = ctx.principal.environment.name
    named = environment_named_by(request)
    if own == (named or DEFAULT_ENVIRONMENT):
        return
    if named is None and request.method == "GET":
        raise ElsewhereError(link_in(own, asked_for(request)))
    names = " and ".join(environment["name"] for environment in await ctx.services.environments.list_all(ctx.principal))
    raise ForbiddenError(
        f"That page is of the environment {named or DEFAULT_ENVIRONMENT}, and you are signed in to {names} only."
    )


async def _read_checked_form(request: Request, key: str) -> Form:
    """Reads a form, and refuses it unless it has the CSRF token of the session with this key."""
    form = await form_of(request)
    if not hmac.compare_digest(form.pop("csrf", "").encode(), csrf_token(key).encode()):
        raise ForbiddenError("That form is from another session. Load its page again.")
    # An action's parameters, whose fields start with "p.", are stored as JSON, which can hold a NUL.
    if any("\0" in value for name, value in form.items() if not name.startswith("p.")):
        raise RefusedError("A field holds a NUL character.")
    return form


def _needing(right: Right) -> Callable[[Request], Awaitable[RequestContext]]:
    """Returns a dependency that requires a session with the right, and for a POST reads and checks the form."""

    async def authorise(request: Request) -> RequestContext:
        key = session_key(request)
        if not key:
            raise UnauthorisedError("")
        state = request.app.state
        environment = environment_named_by(request) or DEFAULT_ENVIRONMENT
        identify = partial(state.services.sessions.principal_of, key, state.owner, environment)
        ctx = await admit(request, key, identify, right=None)
        # The context is stored before the right is checked, so that the page of a refusal has the menu.
        request.state.ctx = ctx
        await _require_the_environment_of_the_address(ctx)
        ctx.principal.require(right)
        if request.method == "POST":
            request.state.form = await _read_checked_form(request, key)
        return ctx

    return authorise


def posted(ctx: RequestContext) -> Form:
    """Returns the form of a POST, which has already been checked."""
    form: Form = ctx.request.state.form
    return form


Viewer = Annotated[RequestContext, in_turn(_needing(Right.LOOK))]
Operator = Annotated[RequestContext, Depends(_needing(Right.RUN))]
EventSender = Annotated[RequestContext, Depends(_needing(Right.SEND_EVENTS))]
Installer = Annotated[RequestContext, Depends(_needing(Right.INSTALL))]
Admin = Annotated[RequestContext, Depends(_needing(Right.ADMINISTER))]
