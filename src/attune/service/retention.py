"""Deletes logs and files once they are older than `artifacts.retention_days`. Records stay."""

import asyncio
from datetime import timedelta

from attune import spool
from attune.config import Settings
from attune.model.clock import now, timestamp
from attune.service.artifacts import remove_files
from attune.store import executions, files, workers
from attune.store.database import Database

_BATCH = 50


class Retention:
    def __init__(self, database: Database, settings: Settings) -> None:
        self._database = database
        self._days = settings.artifacts.retention_days
        self._base_dir = settings.artifacts_dir

    async def sweep(self) -> int:
        """Returns the number of executions that lost their artifacts."""
        cutoff = now() - timedelta(days=self._days)
        note = f"Its logs and files were deleted after artifacts.retention_days ({self._days:g})."
        swept: set[int] = set()
        # In small writes, so that running work is never held up for long.
        while rows := await self._database.read(files.expired, timestamp(cutoff), _BATCH):
            await asyncio.gather(*(self._database.write(remove_files, row.id, row.uuid, note) for row in rows))
            swept.update(row.id for row in rows)
        names = await self._database.read(workers.all_names)
        running = await self._database.read(executions.unfinished_ids)
        swept |= await asyncio.to_thread(spool.remove_older, self._base_dir, names, cutoff.timestamp(), running)
        return len(swept)
