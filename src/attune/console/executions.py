import json
from typing import Annotated, Any, get_args

from fastapi import Query, Response

from attune.api import executions as api
from attune.api.plumbing import Access, Cursor, reply_text
from attune.console.pages import ROWS, go_to, link, page, page_router
from attune.console.visits import Operator, Viewer
from attune.model.clock import time_from
from attune.model.errors import NotFoundError, RefusedError
from attune.model.execution import STDERR, STDOUT, Filter, Status, statuses_named

router = page_router()
Record = dict[str, Any]

_MOST_CHILDREN = 100
_MOST_ATTEMPTS = 10
_SHOWN_OF_A_LOG = 256 * 1024
_LARGEST_SHOWN = 512 * 1024


@router.get("/executions")
async def listing(
    access: Viewer,
    status: Annotated[list[str] | None, Query()] = None,
    action: str = "",
    worker: str = "",
    user: str = "",
    since: str = "",
    until: str = "",
    operation: str = "",
    parent: Cursor = None,
    cursor: Cursor = None,
) -> Response:
    texts = {"action": action, "worker": worker, "user": user, "operation": operation}
    filters = {"status": status, "since": since, "until": until, "parent": parent}
    records, following, error, chosen = list[Record](), None, None, set[str]()
    try:
        wanted = Filter(
            statuses=(chosen := statuses_named(status or [])),
            since=time_from(since, "Since") if since else None,
            until=time_from(until, "Until") if until else None,
            parent=parent,
            **{name: text.strip() or None for name, text in texts.items()},  # type: ignore[arg-type]
        )
        records, following = await _records(access, wanted, cursor, ROWS)
    except RefusedError as refusal:
        error = str(refusal)
    values = {"records": records, "filters": filters | texts, "cursor": cursor, "following": following, "error": error}
    return await page(access, "executions", 422 if error else 200, statuses=get_args(Status), chosen=chosen, **values)


@router.get("/executions/{key}")
async def show(access: Viewer, key: str) -> Response:
    record = await _brief(access, key)
    if record["omitted"] and len(whole := await access.service.executions.get(access.caller, key)) < _LARGEST_SHOWN:
        record = json.loads(whole)
    files = await access.service.artifacts.list_files(access.caller, key)
    sizes = {each["name"]: each["size"] for each in files}
    skipped = [max(sizes.get(name, 0) - _SHOWN_OF_A_LOG, 0) for name in (STDOUT, STDERR)]
    children, more_children = await _records(access, Filter(parent=record["id"]), None, _MOST_CHILDREN)
    family = {"attempts": await _attempts(access, record), "children": children, "more_children": more_children}
    return await page(access, "execution", record=record, files=files, skipped=skipped, most=_SHOWN_OF_A_LOG, **family)


@router.get("/executions/{key}/record.json")
async def whole_record(access: Viewer, key: str) -> Response:
    response = reply_text(await access.service.executions.get(access.caller, key))
    response.headers.update({"X-Content-Type-Options": "nosniff", "Content-Disposition": "attachment"})
    return response


@router.get("/executions/{key}/logs")
async def follow(access: Viewer, key: str, start: str = "0:0:0") -> Response:
    return await api.log_events(access, key, start)


@router.get("/executions/{key}/files/{name:anything}")
async def download(access: Viewer, key: str, name: str) -> Response:
    return await api.download(access, key, name)


@router.post("/executions/{key}/cancel")
async def cancel(access: Operator, key: str) -> Response:
    return shown(await access.service.executions.cancel(access.caller, key))


@router.post("/executions/{key}/rerun")
async def rerun(access: Operator, key: str) -> Response:
    return shown(await access.service.executions.rerun(access.caller, key))


def shown(record: str) -> Response:
    return go_to(link("/executions", json.loads(record)["id"]))


async def _records(access: Access, wanted: Filter, cursor: int | None, count: int) -> tuple[list[Record], int | None]:
    texts, following = await access.service.executions.page(access.caller, wanted, cursor, count)
    return list(map(json.loads, texts)), following


async def _brief(access: Access, key: object) -> Record:
    """As it is listed, since a result of 16 MiB is no use in a page."""
    number = (await access.service.executions.progress(access.caller, str(key))).rows[0].id
    for record in (await _records(access, Filter(), number + 1, 1))[0]:
        if record["id"] == number:
            return record
    raise NotFoundError(f"Execution {number} has just been pruned.")


async def _attempts(access: Access, record: Record) -> list[Record]:
    """Those on either side of it, as far as they have not been pruned."""
    chain = [record]
    for end, neighbour in (0, "retry_of"), (-1, "retried_by"):
        for _ in range(_MOST_ATTEMPTS):
            try:
                if not chain[end][neighbour]:
                    break
                chain.insert(len(chain) if end else 0, await _brief(access, chain[end][neighbour]))
            except NotFoundError:
                break
    return chain
