"""Rows as the records that callers see. A result is spliced in as stored, since parsing 16 MiB would stall a server."""

import json
from collections.abc import Mapping
from typing import Any

from attune.model import jsontext
from attune.model.caller import Environment
from attune.service import unsealing
from attune.service.waiting import waiting_for
from attune.store.executions import Fleet, Found

_COPIED = (
    *("id", "uuid", "action", "pack_digest", "user", "worker", "invoked", "started", "finished", "duration_ms"),
    *("status", "return_code", "error_kind", "cancelled_by", "attempt", "retry_of", "retried_by", "rerun_of"),
    *("parent", "operation", "cpu_seconds", "peak_memory"),
)
_EMPTY_WHEN_OMITTED = {"parameters": "null", "context": "{}", "result": "null", "messages": "[]"}
_REQUEST: dict[str, Any] = {"on": None, "labels": {}, "prefer": {}, "priority": 0, "retries": 0}


def render_all(found: Found, environment: Environment) -> list[str]:
    return [
        render(unsealing.record(found, row), environment, list(found.files.get(row.id, ())), found.fleet)
        for row in found.rows
    ]


def render(row: Mapping[str, Any], environment: Environment, files: list[str], fleet: Fleet | None) -> str:
    omitted = [
        name for name in _EMPTY_WHEN_OMITTED if row.get(name) is None and (name != "result" or row.get("result_size"))
    ]
    record = {name: row.get(name) for name in _COPIED} | {
        "environment": environment.name,
        "environment_uuid": environment.uuid,
        "request": _REQUEST | json.loads(row["request"]),
        "files": files,
        "waiting_for": waiting_for(row, fleet),
        "omitted": omitted,
    }
    spliced = "".join(f',"{name}":{row.get(name) or empty}' for name, empty in _EMPTY_WHEN_OMITTED.items())
    return f'{jsontext.dump(record)[:-1]}{spliced},"error":{row.get("error") or "null"}}}'
