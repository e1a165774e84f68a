"""The directory of one life of a worker. The lock in it is free exactly when that life has ended."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from attune import home
from attune.guest.removal import remove_tree
from attune.model.worker import LOCK_FILE
from attune.worker import parcels


@contextmanager
def occupying(directory: Path, is_done_with: Callable[[], bool]) -> Iterator[None]:
    """What could not deregister or deliver leaves it behind, and whoever finds the lock free does the rest."""
    # Locked before it gets its name, or it could be taken for a dead worker's. No child inherits the lock.
    (unnamed := directory.with_name(f".{directory.name}")).mkdir(0o700, parents=True)
    lock = home.take_lock(unnamed / LOCK_FILE)
    assert lock is not None
    try:
        unnamed.rename(directory)
        yield
    finally:
        if is_done_with() and not parcels.waiting_in(directory):
            remove_tree(directory)
        os.close(lock)
