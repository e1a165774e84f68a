"""The dependency environments of one home, which its processes share.

Each has a slot: a folder that is locked shared by whoever uses or builds it, and dated by its last use.
"""

import fcntl
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from attune.config import Settings
from attune.guest.removal import remove_tree
from attune.model.clock import days_ago

_PRUNED = ".pruned-"


@contextmanager
def using(slot: Path) -> Iterator[None]:
    """Makes the slot if need be, and keeps it from being pruned."""
    descriptor = _hold(slot)
    try:
        os.utime(descriptor)
        yield
    finally:
        os.close(descriptor)


def prune(settings: Settings) -> int:
    """Removes those that nothing has used for long, and returns their number."""
    shelf, count = settings.dependencies_dir, 0
    cutoff = days_ago(settings.worker.dependency_retention_days).timestamp()
    for slot in shelf.glob("[!.]*"):
        # It is in use, or gone; or the disk is full, which must not end a worker.
        with suppress(OSError):
            descriptor = os.open(slot, os.O_RDONLY)
            try:
                if os.fstat(descriptor).st_mtime < cutoff:
                    fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    # Out of sight at a stroke, so that nobody finds half of it.
                    if _is_at(descriptor, slot):
                        slot.rename(tempfile.mkdtemp(prefix=_PRUNED, dir=shelf))
                        count += 1
            finally:
                os.close(descriptor)
    for remains in shelf.glob(f"{_PRUNED}*"):
        remove_tree(remains)
    return count


def _hold(slot: Path) -> int:
    while True:
        try:
            descriptor = os.open(slot, os.O_RDONLY)
        except FileNotFoundError:
            slot.mkdir(parents=True, exist_ok=True)
            continue
        fcntl.flock(descriptor, fcntl.LOCK_SH)
        if _is_at(descriptor, slot):
            return descriptor
        os.close(descriptor)


def _is_at(descriptor: int, path: Path) -> bool:
    try:
        return os.path.samestat(os.fstat(descriptor), os.stat(path))
    except FileNotFoundError:
        return False
