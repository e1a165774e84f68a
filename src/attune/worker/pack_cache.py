"""Pack versions on the worker's disk, fetched when first needed."""

import asyncio
import os
import tempfile
from functools import lru_cache
from pathlib import Path

from attune.guest.removal import remove_tree
from attune.model.errors import StorageError
from attune.packs import archive
from attune.worker.link import Link


@lru_cache(1024)
def path_below(folder: Path, name: str) -> Path:
    """Building a path, and then its text, is a twentieth of what the worker spends on an execution."""
    return folder / name


class PackCache:
    def __init__(self, root: Path, link: Link) -> None:
        self._root = root
        self._link = link
        self._fetching = asyncio.Lock()

    async def folder(self, digest: str) -> Path:
        folder = path_below(self._root, digest.removeprefix("sha256:")[:32])
        # Looked at each time, so the cache can be deleted under a running worker.
        if not os.path.isdir(folder):
            async with self._fetching:
                if not os.path.isdir(folder):
                    await asyncio.to_thread(self._unpack, await self._link.pack(digest), digest, folder)
        return folder

    def _unpack(self, data: bytes, digest: str, folder: Path) -> None:
        if archive.digest_of(data) != digest:
            raise StorageError(f"The stored pack {digest} is damaged. Change a file of it and install it again.")
        self._root.mkdir(parents=True, exist_ok=True)
        # Moved into place when whole, since other processes share the cache.
        partial = Path(tempfile.mkdtemp(prefix=".partial-", dir=self._root))
        try:
            archive.write_out(archive.open_files(data), partial)
            partial.rename(folder)
        except OSError:
            if not folder.is_dir():
                raise
        finally:
            remove_tree(partial)
