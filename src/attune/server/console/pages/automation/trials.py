"""The page that tries a rule with a payload. It runs nothing and stores nothing."""

from typing import Annotated

from fastapi import Query, Response

from attune.common.errors import RefusedError
from attune.common.formats import jsontext, raw_json
from attune.common.formats.raw_json import RawJson
from attune.model.request import RequestJson
from attune.server.automation.matching.trials import TrialInput, payload_of_tick
from attune.server.automation.rules.types import RuleReply, TrialReply
from attune.server.console.auth import Operator, posted
from attune.server.console.pages.automation import payloads
from attune.server.console.rendering import ROWS, page
from attune.server.console.routing import page_router
from attune.server.http.context import RequestContext

router = page_router()


@router.get("/rules/{name}/test")
async def show_trial(ctx: Operator, name: str, event: Annotated[int, Query(ge=0, lt=1 << 63)] = 0) -> Response:
    """Shows the form. With `event`, the payload of that event fills it in."""
    rule = await ctx.services.rules.get(ctx.principal, name)
    if event:
        return await _form(ctx, rule, await payloads.to_edit(await ctx.services.event_log.get(ctx.principal, event)))
    return await _form(ctx, rule, jsontext.for_people(_sample_payload(rule)))


@router.post("/rules/{name}/test")
async def try_rule(ctx: Operator, name: str) -> Response:
    """Answers with a page and no redirect: nothing has changed, and a payload does not belong in an address."""
    rule = await ctx.services.rules.get(ctx.principal, name)
    text = posted(ctx).get("payload", "")
    try:
        payload = await payloads.from_field(ctx, text)
        trial = await ctx.services.trials.of_installed(ctx.principal, name, TrialInput(payload))
    except RefusedError as refusal:
        return await _form(ctx, rule, text, error=str(refusal))
    lacks_body = bool(rule["webhook_path"]) and not (isinstance(payload, dict) and "body" in payload)
    return await _form(ctx, rule, text, trial, lacks_body=lacks_body)


def _sample_payload(rule: RuleReply) -> object:
    """Returns the outline of the payloads that a rule's trigger makes."""
    if rule["schedule"]:
        due = rule["next"][0] if rule["next"] else rule["applied"]
        return payload_of_tick(rule["name"], due, bool(rule["stackstorm"]))
    if rule["webhook_path"]:
        return {"body": {}, "headers": {}, "query" if rule["webhook"] else "headers_lower": {}}
    return {}


async def _form(
    ctx: RequestContext,
    rule: RuleReply,
    payload: str,
    trial: TrialReply | None = None,
    error: str = "",
    lacks_body: bool = False,
) -> Response:
    values = {"rule": rule, "payload": payload, "trial": trial, "error": error, "lacks_body": lacks_body}
    requests = [_readable(request) for request in trial["requests"][:ROWS]] if trial else []
    return await page(ctx, "automation/trial", 422 if error else 200, most_shown=ROWS, requests=requests, **values)


def _readable(request: RequestJson) -> str:
    """Returns a request as indented JSON. Large parameters are not parsed for that, so they stay on one line."""
    return raw_json.dump(request) if isinstance(request["parameters"], RawJson) else jsontext.for_people(request)
