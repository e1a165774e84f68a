"""Applies retention, and finishes a rotation that was killed, about once an hour, whoever shares the home."""

import asyncio
import logging
import time
from pathlib import Path

from attune import home
from attune.guest.removal import remove_tree
from attune.model.errors import AttuneError
from attune.model.loops import outlasting_outages
from attune.model.worker import LOCK_FILE, WORKERS_FOLDER
from attune.service.retention import Retention
from attune.service.rotation import Rotation

log = logging.getLogger(__name__)
_PERIOD_SECONDS = 3600


class Upkeep:
    def __init__(self, retention: Retention, rotation: Rotation, folder: Path) -> None:
        self._retention = retention
        self._rotation = rotation
        self._home = folder
        self._stamp = folder / "last-upkeep"

    async def run(self) -> None:
        while True:
            await self._sweep()
            await asyncio.sleep(_PERIOD_SECONDS)

    async def sweep_if_due(self) -> None:
        if not self._stamp.exists() or abs(time.time() - self._stamp.stat().st_mtime) > _PERIOD_SECONDS:
            await self._sweep()

    async def _sweep(self) -> None:
        try:
            await self._rotation.resume()
        except (AttuneError, OSError) as error:
            log.warning("The rotation of the encryption key is not finished yet: %s", error)
        try:
            with outlasting_outages("Deleting old artifacts"):
                await self._retention.sweep()
            await asyncio.to_thread(self._remove_dead_workers_folders)
            self._stamp.touch()
        except OSError as error:
            log.warning("Old artifacts could not be deleted: %s", error)

    def _remove_dead_workers_folders(self) -> None:
        """Of those that died before they registered. A young folder may be about to be locked."""
        for folder in (self._home / WORKERS_FOLDER).glob("*"):
            if time.time() - folder.stat().st_mtime > _PERIOD_SECONDS and not home.is_locked(folder / LOCK_FILE):
                remove_tree(folder)
