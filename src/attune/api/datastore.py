from fastapi import APIRouter, Response

from attune.api.plumbing import Authorised, reply, reply_list, takes
from attune.service.datastore import ENTRY

router = APIRouter()


@router.get("/datastore")
async def list_entries(access: Authorised, prefix: str = "") -> Response:
    """No route gives an encrypted value."""
    return reply_list(await access.service.datastore.listed(access.caller, prefix))


@router.put("/datastore/entry", openapi_extra=takes(ENTRY))
async def set_entry(access: Authorised) -> Response:
    return reply(await access.service.datastore.set(access.caller, await access.json()))


@router.get("/datastore/entry")
async def show_entry(access: Authorised, name: str) -> Response:
    """The name is no part of the path, since it may hold a slash."""
    return reply(await access.service.datastore.get(access.caller, name))


@router.delete("/datastore/entry")
async def delete_entry(access: Authorised, name: str) -> Response:
    return reply(await access.service.datastore.delete(access.caller, name))
