from typing import Annotated

from fastapi import APIRouter, Query, Response

from attune.api.plumbing import Authorised, reply, reply_list, takes
from attune.model.errors import RefusedError

router = APIRouter()

Wait = Annotated[float, Query(ge=0, le=86400, description="Seconds to wait until it holds no execution.")]


@router.get("/workers")
async def list_workers(access: Authorised) -> Response:
    return reply_list(await access.service.workers.listed(access.caller))


@router.get("/workers/{name}")
async def show_worker(access: Authorised, name: str, wait: Wait = 0) -> Response:
    return reply(await access.service.workers.get(access.caller, name, wait))


@router.post("/workers/{name}/drain")
async def drain_worker(access: Authorised, name: str) -> Response:
    """It finishes what it has started and is given nothing new, also after a restart."""
    return reply(await access.service.workers.set_draining(access.caller, name, True))


@router.post("/workers/{name}/resume")
async def resume_worker(access: Authorised, name: str) -> Response:
    return reply(await access.service.workers.set_draining(access.caller, name, False))


@router.patch("/workers/{name}/labels", openapi_extra=takes({"additionalProperties": {"type": ["string", "null"]}}))
async def label_worker(access: Authorised, name: str) -> Response:
    """Sets these labels, takes away those that are null, and leaves the rest."""
    if not isinstance(changes := await access.json(), dict):
        raise RefusedError('The labels must be a JSON object, such as {"role": "db"}.')
    return reply(await access.service.workers.label(access.caller, name, changes))
