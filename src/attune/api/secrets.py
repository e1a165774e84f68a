from typing import Any

from fastapi import APIRouter, Response

from attune.api.plumbing import Access, Authorised, reply, reply_list, takes
from attune.model import jsontext
from attune.model.action import Schema
from attune.model.schema import Checker, closed
from attune.model.secret import Scope

router = APIRouter()

_SECRET_TEXT = {"type": "string", "secret": True}
_VALUE = closed({"value": _SECRET_TEXT}, required=["value"])
_ROTATION = closed({"key": _SECRET_TEXT, "old_key_lost": {"type": "boolean"}})


@router.get("/secrets")
async def list_secrets(access: Authorised, pack: str | None = None, action: str | None = None) -> Response:
    """Names and scopes. No route gives a value."""
    access.refuse_other_queries({"pack", "action"})
    scope = None if pack is None and action is None else Scope.named(pack, action)
    return reply_list(await access.service.secrets.listed(access.caller, scope))


@router.post("/secrets/rotate", openapi_extra=takes(_ROTATION))
async def rotate(access: Authorised) -> Response:
    """`key` is the new key, and is given only if the present one is a setting."""
    body = await _body(access, _ROTATION)
    rotation = access.service.rotation
    return reply(await (rotation.give_up_lost_key() if body.get("old_key_lost") else rotation.rotate(body.get("key"))))


@router.put("/secrets/{name}", openapi_extra=takes(_VALUE))
async def set_secret(access: Authorised, name: str, pack: str | None = None, action: str | None = None) -> Response:
    """With neither `pack` nor `action`, it is for the whole system."""
    # A misspelt scope would give the secret to every action.
    access.refuse_other_queries({"pack", "action"})
    value = (await _body(access, _VALUE))["value"]
    return reply(await access.service.secrets.set(access.caller, Scope.named(pack, action), name, value))


@router.delete("/secrets/{name}")
async def delete_secret(access: Authorised, name: str, pack: str | None = None, action: str | None = None) -> Response:
    access.refuse_other_queries({"pack", "action"})
    return reply(await access.service.secrets.delete(access.caller, Scope.named(pack, action), name))


@router.get("/encryption")
async def show_encryption(access: Authorised) -> Response:
    """Where the main key comes from, and whether it is in use. A key that does not match is a 409."""
    return reply(await access.service.rotation.state())


async def _body(access: Access, schema: Schema) -> Any:
    jsontext.refuse_lone_surrogates(body := await access.json(), "The request")
    Checker(schema, "field").check(body, "The request")
    return body
