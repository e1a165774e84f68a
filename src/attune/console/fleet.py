"""Workers, and the operations that run on many of them."""

import json

from fastapi import Response

from attune.console.pages import ROWS, go_to, link, page, page_router
from attune.console.visits import Admin, Operator, Viewer, posted

router = page_router()


@router.get("/workers")
async def list_workers(access: Viewer) -> Response:
    return await page(access, "workers", workers=await access.service.workers.listed(access.caller))


@router.post("/workers/{name}/drain")
async def drain(access: Admin, name: str) -> Response:
    await access.service.workers.set_draining(access.caller, name, "resume" not in posted(access))
    return go_to("/workers")


@router.get("/operations")
async def list_operations(access: Viewer, cursor: str = "") -> Response:
    found = await access.service.operations.listed(access.caller, cursor, ROWS + 1)
    following = found[ROWS - 1]["invoked"] if found[ROWS:] else None
    return await page(access, "operations", operations=found[:ROWS], cursor=cursor, following=following)


@router.get("/operations/{key}")
async def show_operation(access: Viewer, key: str) -> Response:
    operation = json.loads(await access.service.operations.get(access.caller, key))
    return await page(access, "operation", operation=operation)


@router.post("/operations/{key}/cancel")
async def cancel(access: Operator, key: str) -> Response:
    return shown_operation(await access.service.operations.cancel(access.caller, key))


@router.post("/operations/{key}/rerun")
async def rerun(access: Operator, key: str) -> Response:
    return shown_operation(await access.service.operations.rerun(access.caller, key))


def shown_operation(operation: str) -> Response:
    return go_to(link("/operations", json.loads(operation)["uuid"]))
