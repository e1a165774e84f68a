"""Rows as the records that callers see. A result is spliced in as stored, since parsing 16 MiB would stall a server."""

import json
from collections.abc import Mapping
from typing import Any

from attune.model import jsontext
from attune.model.caller import Environment
from attune.service import unsealing
from attune.store.executions import Found
from attune.store.workers import Incarnation

_COPIED = (
    *("id", "uuid", "action", "pack_digest", "user", "worker", "invoked", "started", "finished", "duration_ms"),
    *("status", "return_code", "error_kind", "cancelled_by", "rerun_of"),
)
_EMPTY_WHEN_OMITTED = {"parameters": "null", "context": "{}", "result": "null", "messages": "[]"}
# No execution of this release is placed by request, retried, started by another, or part of an operation.
_REQUEST: dict[str, Any] = {"on": None, "labels": {}, "prefer": {}, "priority": 0, "retries": 0}
_LINEAGE = {"attempt": 1, "retry_of": None, "parent": None, "operation": None}


def render_all(found: Found, environment: Environment) -> list[str]:
    return [
        render(unsealing.record(found, row), environment, list(found.files.get(row.id, ())), found.incarnations)
        for row in found.rows
    ]


def render(row: Mapping[str, Any], environment: Environment, files: list[str], incarnations: list[Incarnation]) -> str:
    omitted = [
        name for name in _EMPTY_WHEN_OMITTED if row.get(name) is None and (name != "result" or row.get("result_size"))
    ]
    record = {name: row.get(name) for name in _COPIED} | {
        "environment": environment.name,
        "environment_uuid": environment.uuid,
        "request": _REQUEST | json.loads(row["request"]),
        "files": files,
        "waiting_for": waiting_for(row, environment, incarnations),
        **_LINEAGE,
        "omitted": omitted,
    }
    spliced = "".join(f',"{name}":{row.get(name) or empty}' for name, empty in _EMPTY_WHEN_OMITTED.items())
    return f'{jsontext.dump(record)[:-1]}{spliced},"error":{row.get("error") or "null"}}}'


def waiting_for(row: Mapping[str, Any], environment: Environment, incarnations: list[Incarnation]) -> str | None:
    """Worked out when asked, so it cannot go stale. None if it is not pending, or is about to start."""
    if row["status"] != "pending" or row.get("incarnation") or row["reserved_for"]:
        return None
    workers = [
        each for each in incarnations if each.environment_id == environment.id and not each.temporary and each.slots
    ]
    able = [each for each in workers if row["runner_type"] in each.runtimes]
    if not workers:
        return "a worker: none is running"
    if not able:
        return f"a worker with {row['runner_type']}: none has it"
    return None if any(each.load < each.slots for each in able) else "a free slot"
