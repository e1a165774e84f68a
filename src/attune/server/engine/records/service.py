"""The verbs that find executions, list them and wait for them."""

import asyncio
from collections.abc import Callable
from contextlib import aclosing, suppress
from dataclasses import replace
from functools import partial
from typing import Concatenate, ParamSpec, TypeVar

from attune.common.background import threads
from attune.common.background.pacer import Pacer
from attune.model.execution import UNFINISHED
from attune.model.principal import Principal, Right
from attune.server.db import topics
from attune.server.db.database import Database
from attune.server.db.transaction import ReadTx
from attune.server.db.wakeups import Wakeups
from attune.server.db.watches import Watches
from attune.server.engine.records import decryption, rendering, store
from attune.server.engine.records.access import parse_key, require_visible
from attune.server.engine.records.filters import Filter
from attune.server.engine.records.large_records import LARGE, LargeRecords, Room
from attune.server.engine.records.store import LARGEST_LISTED, ExecutionRows, RecordRows
from attune.server.engine.records.types import RecordPage, RecordReply
from attune.server.keys.service import KeyManager

P = ParamSpec("P")
Rows = TypeVar("Rows", bound=ExecutionRows)


class Records:
    """Reads executions. Each `key` is an execution's ID or UUID, as the caller wrote it."""

    def __init__(self, database: Database, wakeups: Wakeups, pacer: Pacer, room: Room, key_manager: KeyManager) -> None:
        self._database = database
        self._watches = Watches[RecordRows](wakeups)
        self._pacer = pacer
        self._large_records = LargeRecords(room)
        self._key_manager = key_manager

    async def get(self, principal: Principal, key: str, wait: float = 0) -> RecordReply:
        """Returns a whole record: at once, or when the execution has finished or `wait` seconds have passed."""
        principal.require(Right.LOOK)
        executions = await (self._after_waiting(principal, key, wait) if wait else self._read_small(principal, key))
        record = rendering.render_all(executions, principal.environment)[0]
        if not record["omitted"]:
            return record
        return await self._large_records.completed(principal, record, partial(self._read_large, principal, key))

    async def just_ended(self, principal: Principal, execution_id: int) -> RecordReply | None:
        """Returns a record with less work than `get`, or None unless it is finished, small and not encrypted."""
        principal.require(Right.LOOK)
        # A finished record and its files need not be read as of one moment, but a data key and the main key do.
        executions = await self._database.read_one_statement(store.brief, principal.environment.id, execution_id)
        row = require_visible(principal, str(execution_id), executions.rows[0] if executions.rows else None)
        if row.status in UNFINISHED or row.data_key:
            return None
        record = rendering.render_all(executions, principal.environment)[0]
        return None if record["omitted"] else record

    async def _after_waiting(self, principal: Principal, key: str, seconds: float) -> RecordRows:
        read = partial(self._read_small, principal, key)
        executions = await read()
        row = executions.rows[0]
        if row.status not in UNFINISHED:
            return executions
        # Who may see an execution follows from columns that never change, so those who wait can share each reading.
        readings = self._watches.follow(row.id, topics.end_of(row.id), read)
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds), aclosing(readings):
                async for executions in readings:
                    if executions.rows[0].status not in UNFINISHED:
                        return executions
        return await read()

    async def _read_small(self, principal: Principal, key: str) -> RecordRows:
        return await self._read_one(partial(store.brief, largest=LARGE), principal, key)

    async def _read_large(self, principal: Principal, key: str) -> RecordReply:
        # Other users' large records wait for this read, so it does not queue behind this user's other reads.
        async with self._pacer.turn(principal.user, goes_first=True):
            executions = await self._read_one(store.whole, principal, key)
            # Rendering decrypts the result.
            return (await threads.compute(rendering.render_all, executions, principal.environment))[0]

    async def brief(self, principal: Principal, key: str, largest: int = LARGEST_LISTED) -> RecordReply:
        """Returns a record as a listing shows it, without the fields that are longer than `largest`."""
        principal.require(Right.LOOK)
        executions = await self._read_one(partial(store.brief, largest=largest), principal, key)
        return rendering.render_all(executions, principal.environment)[0]

    async def by_ids(
        self, principal: Principal, ids: list[int], brief: bool = False, largest: int = LARGEST_LISTED
    ) -> dict[int, RecordReply]:
        """Returns the whole or brief records with these IDs, as far as they exist and the principal may see them."""
        principal.require(Right.LOOK)
        if brief:
            executions = await self._read(store.brief_by_ids, principal, ids, largest)
        else:
            executions = await self._read(store.whole_by_ids, principal, ids)
        return {
            row.id: record
            for row, record in zip(
                executions.rows, rendering.render_all(executions, principal.environment), strict=True
            )
            if principal.sees(row.id, row.action, row.parent, row.step_of)
        }

    async def page(self, principal: Principal, wanted: Filter, cursor: int | None, count: int) -> RecordPage:
        """Returns a page of a listing that has one filter. `Search.page` is quick with any number of them."""
        wanted = await self.within_rights(principal, wanted)
        # One more than is asked for tells whether there is a next page.
        executions = await self._read(store.page, principal, wanted, cursor, count + 1)
        records = rendering.render_all(executions, principal.environment)
        next_cursor = records[count - 1]["id"] if len(records) > count else None
        return RecordPage(records[:count], next_cursor)

    async def within_rights(self, principal: Principal, wanted: Filter) -> Filter:
        """Narrows a filter to what the principal may see. Refuses an action that asks for more than its children."""
        principal.require(Right.LOOK)
        if principal.execution_id:
            principal.require_own_children(await self._parent_in(principal, wanted))
        return replace(wanted, allowed=principal.allowed)

    async def progress(self, principal: Principal, key: str) -> ExecutionRows:
        """Returns one execution's state, files and data key, without reading its parameters or its result."""
        principal.require(Right.LOOK)
        return await self._read_one(store.progress, principal, key)

    async def progress_with_files(self, principal: Principal, ids: list[int]) -> ExecutionRows:
        """Does as `progress` does for many executions, as far as they exist and the principal may see them."""
        principal.require(Right.LOOK)
        executions = await self._read(store.progress_with_files, principal, ids)
        rows = [row for row in executions.rows if principal.sees(row.id, row.action, row.parent, row.step_of)]
        return replace(executions, rows=rows)

    async def id_of(self, principal: Principal, key: str) -> int:
        return (await self.progress(principal, key)).rows[0].id

    async def _parent_in(self, principal: Principal, wanted: Filter) -> int | None:
        """Returns the parent that every execution which passes the filter has, if the filter implies one."""
        if wanted.parent or not wanted.operation:
            return wanted.parent
        return await self._database.read(store.parent_of_operation, principal.environment.id, wanted.operation)

    async def _read_one(self, query: Callable[[ReadTx, int, int | str], Rows], principal: Principal, key: str) -> Rows:
        executions = await self._read(query, principal, parse_key(key))
        require_visible(principal, key, executions.rows[0] if executions.rows else None)
        return executions

    async def _read(
        self,
        query: Callable[Concatenate[ReadTx, int, P], Rows],
        principal: Principal,
        /,
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> Rows:
        """Runs a query of the store in the principal's environment, and adds the data keys of what it finds."""

        def read(tx: ReadTx) -> Rows:
            executions = query(tx, principal.environment.id, *args, **kwargs)
            decryption.add_data_keys(tx, self._key_manager, executions)
            return executions

        return await self._database.read(read)
