from fastapi import APIRouter, Response

from attune.api.plumbing import Access, Authorised, reply, reply_list, takes
from attune.model.errors import RefusedError
from attune.packs import archive
from attune.service.catalog import describe_action

router = APIRouter()

_TAR = takes({"type": "string", "format": "binary"}, "application/x-tar")


@router.get("/packs")
async def list_packs(access: Authorised) -> Response:
    return reply_list(await access.service.catalog.packs(access.caller))


@router.post("/packs", status_code=201, openapi_extra=_TAR)
async def install_pack(access: Authorised, origin: str = "") -> Response:
    """`origin` is the folder that error messages name."""
    return reply(await access.service.catalog.install(access.caller, await _archive(access), origin), 201)


@router.post("/packs/snapshots", status_code=201, openapi_extra=_TAR)
async def snapshot_pack(access: Authorised, origin: str = "") -> Response:
    """Stores a pack, or one script, to be run by its digest. Installs nothing."""
    return reply(await access.service.catalog.snapshot(access.caller, await _archive(access), origin), 201)


@router.get("/packs/{ref}")
async def show_pack(access: Authorised, ref: str) -> Response:
    return reply(await access.service.catalog.pack(access.caller, ref))


@router.delete("/packs/{ref}")
async def remove_pack(access: Authorised, ref: str) -> Response:
    return reply(await access.service.catalog.remove(access.caller, ref))


@router.get("/packs/{ref}/config")
async def show_config(access: Authorised, ref: str) -> Response:
    return reply(await access.service.catalog.config(access.caller, ref))


@router.put("/packs/{ref}/config", openapi_extra=takes({"type": "object"}))
async def set_config(access: Authorised, ref: str) -> Response:
    if not isinstance(values := await access.json(), dict):
        raise RefusedError("A pack's config must be a JSON object.")
    return reply(await access.service.catalog.set_config(access.caller, ref, values))


@router.get("/actions")
async def list_actions(access: Authorised, pack: str | None = None) -> Response:
    return reply_list(await access.service.catalog.actions(access.caller, pack))


@router.get("/actions/{ref}")
async def show_action(access: Authorised, ref: str, pack_digest: str | None = None) -> Response:
    return reply(describe_action(*await access.service.catalog.find(access.caller, ref, pack_digest)))


async def _archive(access: Access) -> bytes:
    limits = access.service.limits
    return await access.body(archive.largest_size(limits), limits.exceeded("pack_size", "The pack"))
