from fastapi import APIRouter, Response

from attune.api import shapes
from attune.api.plumbing import (
    Admin,
    described,
    reply,
    reply_list,
)
from attune.service.datastore import ENTRY

router = APIRouter()


@router.get("/datastore", **described(shapes.listing(shapes.ENTRY)))
async def list_entries(access: Admin, prefix: str = "") -> Response:
    """No route gives an encrypted value."""
    return reply_list(await access.service.datastore.listed(access.caller, prefix))


@router.put("/datastore/entry", **described(shapes.ENTRY, takes=ENTRY))
async def set_entry(access: Admin) -> Response:
    return reply(await access.service.datastore.set(access.caller, await access.json()))


@router.get("/datastore/entry", **described(shapes.ENTRY))
async def show_entry(access: Admin, name: str) -> Response:
    """The name is no part of the path, since it may hold a slash."""
    return reply(await access.service.datastore.get(access.caller, name))


@router.delete("/datastore/entry", **described(shapes.ENTRY))
async def delete_entry(access: Admin, name: str) -> Response:
    return reply(await access.service.datastore.delete(access.caller, name))
