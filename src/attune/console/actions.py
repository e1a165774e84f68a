from typing import Annotated

from fastapi import Query, Response

from attune.api.plumbing import Access
from attune.console import run_form
from attune.console.executions import shown
from attune.console.fleet import shown_operation
from attune.console.pages import ROWS, page, page_router
from attune.console.visits import Form, Operator, Viewer, posted
from attune.model.action import Action
from attune.model.caller import Caller, Right
from attune.model.errors import ForbiddenError, RefusedError
from attune.service.permissions import check_parameters
from attune.service.submission import REQUEST

router = page_router()


@router.get("/actions")
async def search(access: Viewer, q: str = "", pack: str = "", start: Annotated[int, Query(ge=0)] = 0) -> Response:
    found = await access.service.catalog.search(access.caller, q, pack or None)
    values = {"actions": found[start : start + ROWS], "total": len(found), "start": start, "step": ROWS}
    return await page(access, "actions", q=q, pack=pack, **values)


@router.get("/actions/{ref}")
async def show(access: Viewer, ref: str) -> Response:
    return await _form(access, (await access.service.catalog.find(access.caller, ref))[1], {}, {})


@router.post("/actions/{ref}")
async def run(access: Operator, ref: str) -> Response:
    service, form = access.service, posted(access)
    _, action = await service.catalog.find(access.caller, ref)
    request, errors = run_form.request_from(form, action, service.limits)
    if errors:
        return await _form(access, action, form, run_form.errors_in(request, action, REQUEST) | errors)
    try:
        if "everywhere" in form:
            return shown_operation(await service.operations.start(access.caller, dict(request)))
        return shown(await service.executions.submit(access.caller, request))
    except RefusedError as refusal:
        return await _form(access, action, form, run_form.errors_in(request, action, REQUEST) or {"": str(refusal)})


async def _form(access: Access, action: Action, form: Form, errors: dict[str, str]) -> Response:
    fields, typed = run_form.fields_of(action), run_form.without_secrets(form, action, access.service.limits)
    is_blanked = any(form[key] for key in form.keys() - typed.keys())
    takes_others = action.parameters.get("additionalProperties") is not False
    values = {"action": action, "fields": fields, "typed": typed, "errors": errors, "takes_others": takes_others}
    barred = _why_barred(access.caller, action, fields)
    return await page(access, "action", 422 if errors else 200, is_blanked=is_blanked, barred=barred, **values)


def _why_barred(caller: Caller, action: Action, fields: list[run_form.Field]) -> str | None:
    """Whatever they might type into the form."""
    if not caller.has(Right.RUN):
        return "A viewer can look, and cannot run actions."
    schemas = action.parameters.get("properties", {})
    needed = [each.name for each in fields if each.required and "default" not in schemas[each.name]]
    try:
        check_parameters(caller, action, dict.fromkeys(needed), {})
    except ForbiddenError as refusal:
        return str(refusal)
    return None
