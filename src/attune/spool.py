"""Where workers keep each execution's artifacts on their own disk: `{base_dir}/{worker}/execution_{id}/`."""

import os
import re
from collections.abc import Container
from contextlib import suppress
from pathlib import Path

from attune.config import Settings
from attune.guest.removal import remove_tree
from attune.model.clock import days_ago
from attune.model.errors import AttuneError

_FOLDER = re.compile(r"execution_(\d+)")


def folder_of(base_dir: Path, worker: str, execution_id: int) -> str:
    return f"{base_dir}/{worker}/execution_{execution_id}"


def remove(base_dir: Path, worker: str, execution_id: int) -> None:
    if not remove_tree(folder := folder_of(base_dir, worker, execution_id)):
        raise AttuneError(f"The worker's copy, {folder}, could not be deleted.")


def remove_each(base_dir: Path, places: list[tuple[str, int]]) -> None:
    """By worker and ID. One that cannot be deleted is left to `prune`."""
    for worker, execution_id in places:
        if os.path.lexists(folder := folder_of(base_dir, worker, execution_id)):
            remove_tree(folder)


def prune(settings: Settings, workers: list[str], sparing: Container[int]) -> set[int]:
    """Goes by the time of last change, and returns the IDs. Touches nothing else that shares the base folder."""
    cutoff, removed = days_ago(settings.artifacts.retention_days).timestamp(), set()
    for worker in workers:
        with suppress(OSError), os.scandir(settings.artifacts_dir / worker) as entries:
            for entry in entries:
                if (match := _FOLDER.fullmatch(entry.name)) and int(match[1]) not in sparing:
                    with suppress(FileNotFoundError):
                        if entry.stat().st_mtime < cutoff and remove_tree(entry.path):
                            removed.add(int(match[1]))
    return removed
