"""Prunes logs and files by `artifacts.*`, and whole records by `history.*`. What has not finished is never touched."""

import asyncio
import time
from collections.abc import AsyncIterator, Sequence
from typing import Any

from sqlalchemy import Connection

from attune import shelf, spool
from attune.config import Settings
from attune.model.clock import days_ago, timestamp
from attune.model.errors import size_text
from attune.model.limits import MIB
from attune.service.artifacts import remove_files
from attune.service.outside import Outside
from attune.store import digests, executions, files, history, operations, workers
from attune.store.database import Database
from attune.store.tables import AnyRow

# What one write may delete, so that running work is never held up for long.
_MOST_RECORDS = 1000
_MOST_WITH_FILES = 50
_MOST_BYTES = 32 * MIB


class Retention:
    def __init__(self, database: Database, outside: Outside, settings: Settings) -> None:
        self._outside = outside
        self._database = database
        self._settings = settings

    async def sweep(self, seconds: float) -> dict[str, Any]:
        """How many executions lost their record, how many only their artifacts, and whether time ran out."""
        until, records, stripped = time.monotonic() + seconds, 0, set[int]()

        environments = await asyncio.to_thread(shelf.prune, self._settings)

        def done(more: bool) -> dict[str, Any]:
            return {
                "records": records,
                "artifacts": len(stripped),
                "dependency_environments": environments,
                "more": more,
            }

        while await self._database.write(digests.coarsen):
            if time.monotonic() > until:
                return done(more=True)
        async for rows, note in self._due():
            for batch in await self._database.read(_in_light_batches, rows):
                uuids = {row.id: row.uuid for row in batch}
                if note:
                    stripped |= await self._database.write(remove_files, uuids, note)
                else:
                    records += await self._database.write(history.delete_records, uuids)
                places = [(row.worker, row.id) for row in batch if row.worker]
                await asyncio.to_thread(spool.remove_each, self._settings.artifacts_dir, places)
                await self._outside.discard()
                if time.monotonic() > until:
                    return done(more=True)
        await self._outside.discard()
        if records:
            await self._database.write(operations.forget_empty)
        stripped |= await self.sweep_disk()
        return done(more=False)

    async def sweep_disk(self) -> set[int]:
        """The workers' own copies on this machine, by their age."""
        names = await self._database.read(workers.all_names)
        running = await self._database.read(executions.held_ids)
        return await asyncio.to_thread(spool.prune, self._settings, names, running)

    async def _due(self) -> AsyncIterator[tuple[Sequence[AnyRow], str | None]]:
        """With what to note on those that only lose their files."""
        async for rows in self._old_records():
            yield rows, None
        days, size = self._settings.artifacts.retention_days, self._settings.artifacts.max_size
        cutoff = timestamp(days_ago(days))
        while rows := await self._database.read(history.with_old_files, cutoff, _MOST_WITH_FILES):
            yield rows, f"Its logs and files were deleted after artifacts.retention_days ({days:g})."
        if size:
            async for rows in self._past_the_size(size):
                yield rows, f"Its logs and files were deleted to keep within artifacts.max_size ({size_text(size)})."

    async def _old_records(self) -> AsyncIterator[Sequence[AnyRow]]:
        days, most = self._settings.history.retention_days, self._settings.history.max_records
        cutoff = "" if days is None else timestamp(days_ago(days))
        last_excess = (most and await self._database.read(history.newest_beyond, most)) or 0
        position, more = 0, bool(cutoff or last_excess)
        while more and (rows := await self._database.read(history.oldest, position, _MOST_RECORDS)):
            yield [row for row in rows if row.finished and (row.finished < cutoff or row.id <= last_excess)]
            position, more = rows[-1].id, rows[-1].invoked < cutoff or rows[-1].id < last_excess

    async def _past_the_size(self, size: int) -> AsyncIterator[Sequence[AnyRow]]:
        excess, position = await self._database.read(history.size_of_files) - size, 0
        while excess > 0 and (rows := await self._database.read(history.with_files, position, _MOST_WITH_FILES)):
            chosen, position = [], rows[-1].id
            for row in rows:
                if row.finished and excess > 0:
                    chosen.append(row)
                    excess -= row.size
            yield chosen


def _in_light_batches(connection: Connection, rows: Sequence[AnyRow]) -> list[list[AnyRow]]:
    sizes = files.sizes(connection, [row.id for row in rows])
    batches: list[list[AnyRow]] = []
    room = 0
    for row in rows:
        if (size := sum(sizes.get(row.id, {}).values())) > room or not batches:
            batches.append([])
            room = _MOST_BYTES
        batches[-1].append(row)
        room -= size
    return batches
