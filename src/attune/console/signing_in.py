import re

from fastapi import Request, Response

from attune.api.plumbing import identify
from attune.console.pages import go_to, page_router, render
from attune.console.visits import Viewer, form_of, posted, set_session
from attune.model.errors import ForbiddenError, UnauthorisedError

router = page_router()
# To a browser, //host and /\host are other sites.
_OWN_PAGE = re.compile(r"/(?![/\\])[!-~]*")


@router.get("/sign-in")
async def ask(request: Request, code: str = "", next: str = "") -> Response:  # noqa: A002
    if not code:
        return render(request, "sign_in", wanted=next, error=None)
    try:
        key = await request.app.state.service.sessions.start_by_link(code, request.app.state.owner)
    except UnauthorisedError as refusal:
        return render(request, "sign_in", refusal.status, wanted=next, error=str(refusal))
    return _signed_in(request, key, next)


@router.post("/sign-in")
async def sign_in(request: Request) -> Response:
    form = await form_of(request)
    token, wanted = form.get("token", "").strip(), form.get("next", "")
    try:
        key = await request.app.state.service.sessions.start(await identify(request, token), token)
    except (UnauthorisedError, ForbiddenError) as refusal:
        return render(request, "sign_in", refusal.status, wanted=wanted, error=str(refusal).partition(" Set ATTUNE")[0])
    return _signed_in(request, key, wanted)


@router.post("/sign-out")
async def sign_out(access: Viewer) -> Response:
    await access.service.sessions.end(access.token)
    set_session(access.request, response := go_to("/sign-in"), None)
    return response


@router.post("/environment")
async def change_environment(access: Viewer) -> Response:
    await access.service.sessions.move(access.caller, access.token, posted(access).get("name", ""))
    return go_to("/")


def _signed_in(request: Request, key: str, wanted: str) -> Response:
    set_session(request, response := go_to(wanted if _OWN_PAGE.fullmatch(wanted) else "/"), key)
    return response
