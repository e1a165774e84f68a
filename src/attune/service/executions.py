"""Starting, finding, waiting for and cancelling executions. Records come back as JSON text."""

import json
import time
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection

from attune import bus
from attune.config import Settings
from attune.model.caller import Caller
from attune.model.errors import NotFoundError, RefusedError, shorten
from attune.model.execution import UNFINISHED, Filter
from attune.model.secret_fields import Hidden, with_values
from attune.model.subschemas import Path
from attune.service import records
from attune.service.catalog import Catalog
from attune.service.submission import Submission, check_shape
from attune.service.vault import Vault
from attune.store import executions, transitions, workers
from attune.store.database import Database
from attune.store.executions import Found

TICK_SECONDS = 5
"""How often those who wait look at the database although no bell rang."""


@dataclass(frozen=True)
class Reservation:
    """With no server, what is submitted is for this process's own worker."""

    incarnation: str
    runtimes: dict[str, str | None]
    """Each with the reason why it cannot be used, if there is one."""


class Executions:
    def __init__(
        self, database: Database, wakeups: bus.Bus, catalog: Catalog, vault: Vault, settings: Settings
    ) -> None:
        self.reservation: Reservation | None = None
        self._database = database
        self._bus = wakeups
        self._catalog = catalog
        self._vault = vault
        self._settings = settings

    async def submit(self, caller: Caller, request: Any, wait: float = 0) -> str:
        return await self._start(caller, await self._row(caller, request, {}), wait)

    async def submit_batch(self, caller: Caller, requests: Sequence[Any]) -> list[str]:
        """All of them, or none."""
        self._settings.limits.check("batch", len(requests), "The number of requests")
        rows = []
        submissions: dict[Any, Submission] = {}
        for index, request in enumerate(requests):
            try:
                rows.append(await self._row(caller, request, submissions))
            except RefusedError as refusal:
                raise type(refusal)(f"items[{index}]: {refusal}", refusal.status) from None
        return await self._accept(caller, rows) if rows else []

    async def rerun(self, caller: Caller, key: str, wait: float = 0) -> str:
        """What the caller left to the action's defaults is left to them again."""

        def earlier(connection: Connection) -> tuple[Any, Hidden]:
            row = _one(executions.whole(connection, caller.environment.id, parse_key(key)), key).rows[0]
            return row, self._vault.open(connection, row.sealed_parameters, f"A secret parameter of execution {row.id}")

        row, hidden = await self._database.read(earlier)
        given = json.loads(row.given)
        defaulted = given.pop("defaulted")
        passed = with_values(json.loads(row.parameters), hidden)
        parameters = {name: value for name, value in passed.items() if name not in defaulted}
        request = given | {"action": row.action, "parameters": parameters, "context": json.loads(row.context)}
        again = await self._row(caller, request, {}, [path for path, _ in hidden])
        return await self._start(caller, again | {"rerun_of": row.id}, wait)

    async def get(self, caller: Caller, key: str, wait: float = 0) -> str:
        """With `wait`, answers as soon as it has finished, or as it stands after that many seconds."""
        until = time.monotonic() + wait
        target = parse_key(key)
        if wait and not isinstance(target, int):
            target = (await self.progress(caller, key)).rows[0].id
        with self._bus.listen(bus.end_of(target)) as bell:  # type: ignore[arg-type]
            while True:
                found = await self._whole(caller, key)
                left = until - time.monotonic()
                if found.rows[0].status not in UNFINISHED or left <= 0 or self._bus.closing:
                    return records.render_all(found, caller.environment)[0]
                await bell.wait(min(left, TICK_SECONDS))

    async def cancel(self, caller: Caller, key: str, wait: float = 0) -> str:
        """One that has finished stays as it is."""
        target = (await self.progress(caller, key)).rows[0].id
        if holder := await self._database.write(transitions.cancel, target, caller.user):
            self._bus.ring(bus.stops_for(holder))
        else:
            self._bus.announce_end(target)
            self._bus.ring(bus.QUEUE)
        return await self.get(caller, str(target), wait)

    async def page(
        self, caller: Caller, wanted: Filter, cursor: int | None, count: int
    ) -> tuple[list[str], int | None]:
        """The records, and the cursor of the next page if there is one."""
        found = await self._find(executions.page, caller, wanted, cursor, count + 1)
        more, found.rows = len(found.rows) > count, found.rows[:count]
        return records.render_all(found, caller.environment), found.rows[-1].id if more else None

    async def progress(self, caller: Caller, key: str) -> Found:
        return _one(await self._find(executions.progress, caller, parse_key(key)), key)

    async def _whole(self, caller: Caller, key: str) -> Found:
        return _one(await self._find(executions.whole, caller, parse_key(key)), key)

    async def _find(self, query: Callable[..., Found], caller: Caller, *terms: Any) -> Found:
        return await self._database.read(
            lambda connection: self._vault.with_data_keys(connection, query(connection, caller.environment.id, *terms))
        )

    async def _start(self, caller: Caller, row: dict[str, Any], wait: float) -> str:
        if not wait:
            return (await self._accept(caller, [row]))[0]
        return await self.get(caller, str((await self._insert([row]))[0]), wait)

    async def _row(
        self, caller: Caller, request: Any, submissions: dict[Any, Submission], secret_before: Sequence[Path] = ()
    ) -> dict[str, Any]:
        check_shape(request)
        target = request["action"], request.get("pack_digest")
        if target not in submissions:
            version, action = await self._catalog.find(caller, *target)
            submissions[target] = Submission(caller, version, action, self._vault, self._settings)
            if problem := await self._catalog.config_problem(caller, version):
                raise RefusedError(problem)
            if self.reservation:
                absent = f"No {action.runner_type} runtime is installed."
                if reason := self.reservation.runtimes.get(action.runner_type, absent):
                    raise RefusedError(f"{action.ref} cannot run on this machine: {reason}")
        reserved_for = self.reservation and self.reservation.incarnation
        return submissions[target].row(request, secret_before) | {"reserved_for": reserved_for, "rerun_of": None}

    async def _insert(self, rows: list[dict[str, Any]]) -> list[int]:
        return await self._database.write_with_others(transitions.submit, rows)

    async def _accept(self, caller: Caller, rows: list[dict[str, Any]]) -> list[str]:
        """Stores them, and gives their records as they were at that moment."""
        takers = [] if self.reservation else await self._database.read(workers.incarnations)
        ids = await self._insert(rows)
        return [
            records.render(row | {"id": number, "status": "pending"}, caller.environment, [], takers)
            for row, number in zip(rows, ids, strict=True)
        ]


def parse_key(key: str) -> int | str:
    if key.isascii() and key.isdigit() and len(key) < 19:
        return int(key)
    try:
        return str(uuid.UUID(key))
    except ValueError:
        raise NotFoundError(
            f"{shorten(key)!r} is not an execution's number or UUID. `attune list` shows them."
        ) from None


def _one(found: Found, key: str) -> Found:
    if not found.rows:
        raise NotFoundError(f"There is no execution {key}. `attune list` shows them.")
    return found
